"""Other wordings of a suite's instructions."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, model_validator

from udvla_bench import Episode, Options, Subtask, Suite, SuiteWrapper, UsageError
from udvla_bench.toolkit import TYPED_FILE_BYTES, derive_seed, fingerprint, read_fields

_REMEDY = 'Give each instruction a line such as: "open the drawer" = ["pull the drawer open"]'
Wordings = Annotated[list[Annotated[str, Field(pattern=r"\S")]], Field(min_length=1)]


class InstructionOptions(Options):
    file: Path | None = Field(None, exclude=True)
    """TOML or JSON: one or more other wordings for each instruction, or for each task's name."""
    wordings: dict[str, Wordings] = Field(min_length=1)
    """What the file holds. The record keeps it, so that the run can be verified without the file."""
    digest: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _read_the_file(cls, fields: Any) -> Any:
        if fields.get("file") is None:
            if "wordings" not in fields:
                raise ValueError("give file=PATH")
            return fields
        found = read_fields(Path(fields["file"]).expanduser(), _REMEDY, max_bytes=TYPED_FILE_BYTES)
        wordings = {_plain(key): [value] if isinstance(value, str) else value for key, value in found.items()}
        if len(wordings) < len(found):
            raise ValueError(f"{fields['file']} has an instruction twice, in different spellings")
        return {**fields, "wordings": wordings, "digest": fingerprint(repr(sorted(wordings.items())))[:6]}


class OtherInstructions(SuiteWrapper[InstructionOptions]):
    """Replaces each instruction with one of a file's wordings, chosen by the episode's seed."""

    options_type = InstructionOptions

    def __init__(self, options: InstructionOptions, suite: Suite[Any]) -> None:
        super().__init__(options, suite)
        self._wordings = {_plain(key): value for key, value in options.wordings.items()}

    def instruction(self, subtask: Subtask, episode: Episode) -> str:
        wordings = self._wordings.get(_plain(subtask.instruction)) or self._wordings.get(_plain(subtask.name))
        if not wordings:  # Keeping the original would pass for robustness.
            raise UsageError(
                f"The instructions' file lacks '{subtask.instruction}' ({subtask.name}). Add it."
            )
        return wordings[derive_seed("wording", episode.seed, subtask.name) % len(wordings)].strip()


def _plain(text: str) -> str:
    return " ".join(text.casefold().replace("_", " ").split()).rstrip(".")
