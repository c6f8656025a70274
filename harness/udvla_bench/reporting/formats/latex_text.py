"""Anyone's text as ASCII that pdflatex sets as it is, and about how wide that comes out."""

import re
import unicodedata
from functools import cache

from udvla_bench.core.errors import one_line

_SYMBOLS = {char: "\\" + char for char in "&%$#_{}"} | {
    "\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "<": r"\textless{}",
    ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}", "*": "{*}", "`": r"\`{}", '"': "''",
    "−": "$-$", "–": "--", "—": "---", "×": r"$\times$", "→": r"$\rightarrow$", "±": r"$\pm$",
    "·": r"$\cdot$", "‘": "`", "’": "'", "“": "``", "”": "''",
    "ß": r"\ss{}", "ø": r"\o{}", "Ø": r"\O{}", "ł": r"\l{}",
    "Ł": r"\L{}", "æ": r"\ae{}", "α": r"$\alpha$", "β": r"$\beta$", "γ": r"$\gamma$", "λ": r"$\lambda$",
    "μ": r"$\mu$", "π": r"$\pi$", "σ": r"$\sigma$", "τ": r"$\tau$", "Δ": r"$\Delta$",
}  # fmt: skip
_ACCENTS = dict(
    zip("\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030c\u0327", "`'^~=u.\"rvc", strict=True)
)


def escape(text: str) -> str:
    unligatured = re.sub("-(?=-)", "-\0", unicodedata.normalize("NFKC", one_line(text)))
    return "".join(map(_character, unligatured))


@cache
def _character(char: str) -> str:
    if char == "\0":
        return "{}"
    if char in _SYMBOLS or char.isascii():
        return _SYMBOLS.get(char, char)
    base, *accents = list(unicodedata.normalize("NFD", char))
    if base.isascii() and base.isalpha() and len(accents) == 1 and accents[0] in _ACCENTS:
        return f"\\{_ACCENTS[accents[0]]}{{{base}}}"
    return f"{{[}}U+{ord(char):04X}{{]}}"  # pdflatex has no glyph for it.


def width_pt(text: str) -> float:
    """In Computer Modern at 8 pt, erring wide. Times and its like are narrower."""
    return sum(map(_character_pt, text))


@cache
def _character_pt(char: str) -> float:
    if not (char.isascii() or char in _SYMBOLS or unicodedata.normalize("NFD", char)[0].isascii()):
        return 40  # It is written out as its code point.
    for characters, width in (
        (" .,:;!'[]il", 2.6),
        ("()fjrstI-", 3.4),
        ("0123456789acegoz/–", 4.3),
        ("mwMW%→", 8.6),
    ):
        if char in characters:
            return width
    return 4.8 if char.islower() else 6.7
