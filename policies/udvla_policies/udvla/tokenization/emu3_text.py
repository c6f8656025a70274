"""Emu3's text tokenizer: Qwen's byte-pair ranks, followed by Emu3's special tokens."""

import base64
import unicodedata
from pathlib import Path

import tiktoken

from udvla_policies.udvla.tokenization.base import TextTokenizer

_PIECES = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
_CONTROL_TOKENS = ["<|endoftext|>", "<|im_start|>", "<|im_end|>", *(f"<|extra_{n}|>" for n in range(205))]


class Emu3TextTokenizer(TextTokenizer):
    files = ("emu3.tiktoken", "emu3_vision_tokens.txt")

    def __init__(self, ranks: dict[bytes, int], vision_tokens: list[str]) -> None:
        self._ranks, self._vision_tokens = ranks, vision_tokens
        special = {
            name: index for index, name in enumerate(_CONTROL_TOKENS + vision_tokens, start=len(ranks))
        }
        self._encoding = tiktoken.Encoding(
            "emu3", pat_str=_PIECES, mergeable_ranks=ranks, special_tokens=special
        )
        self.size = len(ranks) + len(special)

    @classmethod
    def load(cls, folder: Path) -> "Emu3TextTokenizer":
        # tiktoken's own reader keeps a copy of the file by its path, and would miss a later change.
        ranks, vision_tokens = ((folder / name).read_text("utf-8-sig").splitlines() for name in cls.files)
        pairs = (line.split() for line in ranks if line)
        return cls(
            {base64.b64decode(token): int(rank) for token, rank in pairs}, list(filter(None, vision_tokens))
        )

    def save(self, folder: Path) -> None:
        ranks = [f"{base64.b64encode(token).decode()} {rank}" for token, rank in self._ranks.items()]
        for name, lines in zip(self.files, (ranks, self._vision_tokens), strict=True):
            (folder / name).write_text("\n".join(lines) + "\n", "utf-8")

    def encode(self, text: str) -> list[int]:
        text = unicodedata.normalize("NFC", text)
        if "<|" not in text:  # spares handing all 33,000 special tokens to the encoder
            return self._encoding.encode_ordinary(text)
        return self._encoding.encode(text, allowed_special="all")
