"""A recipe as a TOML file, whose optional [data] table says what to collect."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tomli
from filelock import FileLock

from udvla_bench import Collection, UsageError
from udvla_bench.toolkit import TYPED_FILE_BYTES, collect_exactly, fingerprint, parse_options, read_fields

_DATA_FOLDER = ".data"


@dataclass(frozen=True)
class RecipeFile:
    recipe: dict[str, Any]
    collection: Collection | None

    def data_folder(self, out: Path) -> Path:
        """Where the collection goes: beside the checkpoint's folder, so that its siblings share it."""
        return (
            out.expanduser().resolve().parent
            / _DATA_FOLDER
            / fingerprint(self._settings.model_dump(mode="json"))
        )

    def collect(self, out: Path) -> None:
        folder = self.data_folder(out)
        # Under a launcher every process comes here, and all but the first find the work done.
        with FileLock(folder.with_suffix(".lock")):
            collect_exactly(self._settings, folder)

    @property
    def _settings(self) -> Collection:
        if self.collection is None:
            raise UsageError(
                "The recipe has no [data] table to collect from. Name demonstrations with --data."
            )
        return self.collection


def read_recipe_file(path: Path, changes: Mapping[str, str]) -> RecipeFile:
    """`changes` maps dotted keys to TOML values, or to plain text."""
    fields = read_fields(path, "Name a recipe's TOML file.", max_bytes=TYPED_FILE_BYTES)
    for key, text in changes.items():
        _assign(fields, key, _value(text))
    data = fields.pop("data", None)
    if not isinstance(data, dict | None):
        raise UsageError(f"In {path}, [data] must be a table. Name a folder of demonstrations with --data.")
    return RecipeFile(fields, None if data is None else parse_options(Collection, data, "[data]"))


def _assign(fields: dict[str, Any], key: str, value: object) -> None:
    *tables, name = key.split(".")
    for table in tables:
        fields = fields.setdefault(table, {})
        if not isinstance(fields, dict):
            raise UsageError(f"--set {key}: {table} is not a table. Set {table} itself.")
    fields[name] = value


def _value(text: str) -> object:
    try:
        return tomli.loads(f"value = {text}")["value"]
    except (tomli.TOMLDecodeError, RecursionError):
        return text
