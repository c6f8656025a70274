"""One token for each word of the training instructions."""

import json
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from udvla_policies.udvla.tokenization.base import TextTokenizer

_UNKNOWN = 0


class WordTokenizer(TextTokenizer):
    files = ("words.json",)

    def __init__(self, words: Sequence[str]) -> None:
        self._codes = {word: code for code, word in enumerate(words, start=_UNKNOWN + 1)}
        self.size = len(words) + 1

    @classmethod
    def fit(cls, instructions: Iterable[str]) -> "WordTokenizer":
        return cls(sorted({word for text in instructions for word in _words(text)}))

    @classmethod
    def load(cls, folder: Path) -> "WordTokenizer":
        return cls(json.loads((folder / "words.json").read_bytes()))

    def save(self, folder: Path) -> None:
        (folder / "words.json").write_text(json.dumps(list(self._codes)) + "\n")

    def encode(self, text: str) -> list[int]:
        return [self._codes.get(word, _UNKNOWN) for word in _words(text)]


def _words(text: str) -> list[str]:
    return re.findall(r"\w+", text.casefold())
