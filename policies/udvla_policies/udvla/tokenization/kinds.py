"""The tokenizer classes by role and kind. Each is imported only when a checkpoint names it."""

import pkgutil
from typing import Literal

from udvla_bench.toolkit import unknown_name
from udvla_policies.udvla.tokenization.base import Tokenizer

Role = Literal["text", "vision", "action"]

_CLASSES: dict[Role, dict[str, str]] = {
    "text": {"emu3": "emu3_text:Emu3TextTokenizer", "words": "words:WordTokenizer"},
    "vision": {
        "emu3": "emu3_vision:Emu3VisionTokenizer",
        "patches": "patches:PatchTokenizer",
        "learned": "learned:LearnedTokenizer",
    },
    "action": {"fast": "fast:FastTokenizer", "dct_slots": "dct_slots:DctSlotTokenizer"},
}
ROLES = tuple(_CLASSES)


def tokenizer_class(role: Role, kind: str) -> type[Tokenizer]:
    if kind not in _CLASSES[role]:
        raise unknown_name(f"{role} tokenizer kind", kind, _CLASSES[role])
    return pkgutil.resolve_name(f"{__package__}.{_CLASSES[role][kind]}")
