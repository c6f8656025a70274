"""Reading JSON and TOML files into checked models, and writing files safely."""

import glob
import json
import os
import re
from pathlib import Path
from typing import Any, TypeVar

import tomli
from pydantic import BaseModel, ValidationError

from udvla_bench.core.errors import UsageError
from udvla_bench.core.hashing import fingerprint
from udvla_bench.core.options import describe_problems

ModelT = TypeVar("ModelT", bound=BaseModel)

TYPED_FILE_BYTES = 4 << 20
"""The limit on a file that people type."""
_STORED_FILE_BYTES = 512 << 20


def read_text(path: Path, remedy: str, max_bytes: int) -> str:
    try:
        if path.stat().st_size > max_bytes:
            raise unreadable(path, f"it is over {max_bytes >> 20} MB", remedy)
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise unreadable(path, error.strerror, remedy) from None
    except UnicodeDecodeError:
        raise unreadable(path, "it is not UTF-8 text", "Save it as UTF-8.") from None


def read_fields(
    path: Path, remedy: str, *, newest: int | None = None, max_bytes: int = _STORED_FILE_BYTES
) -> dict[str, Any]:
    """The content of a .json file, or of any other as TOML. A `format_version` above `newest` is refused."""
    text, is_json = read_text(path, remedy, max_bytes), path.suffix.lower() == ".json"
    try:
        fields = json.loads(text) if is_json else tomli.loads(text)
    except (ValueError, RecursionError) as error:
        if is_json:
            raise unreadable(path, f"it is not valid JSON: {error}", remedy) from None
        advice = "Put text in straight quotes, and write paths with /."
        raise unreadable(path, f"it is not valid TOML: {error}", advice) from None
    if not isinstance(fields, dict):
        raise unreadable(path, "it is not a JSON object", remedy)
    version = fields.get("format_version")
    if newest is not None and isinstance(version, int) and version > newest:
        raise unreadable(
            path, f"it has format {version}, and this release reads {newest}", "Upgrade udvla-bench."
        )
    return fields


def validate(model: type[ModelT], fields: object, path: Path, remedy: str) -> ModelT:
    try:
        return model.model_validate(fields)
    except ValidationError as error:
        raise unreadable(path, describe_problems(error), remedy) from None


def read_model(
    model: type[ModelT],
    path: Path,
    remedy: str,
    *,
    newest: int | None = None,
    max_bytes: int = _STORED_FILE_BYTES,
) -> ModelT:
    """Raises `UsageError`, naming the file, the fault and `remedy`."""
    return validate(model, read_fields(path, remedy, newest=newest, max_bytes=max_bytes), path, remedy)


def unreadable(path: Path | str, problem: object, remedy: str) -> UsageError:
    return UsageError(f"Cannot read {path}: {problem}. {remedy}")


def write_model(path: Path, model: BaseModel) -> None:
    write_atomically(path, model.model_dump_json(indent=1).encode() + b"\n")


def write_atomically(path: Path, content: bytes) -> None:
    """Replace a file whole or not at all."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise unwritable(path, error) from None


def unwritable(path: Path, error: OSError) -> UsageError:
    return UsageError(f"Cannot write {path}: {error.strerror}. Fix that, and run the same command again.")


def file_stem(text: str) -> str:
    """A safe file name from anyone's text. Different texts keep different names."""
    stem = re.sub(r"[^A-Za-z0-9_-]+", "_", text).strip("_-")[:120]
    return stem if stem == text else f"{stem}_{fingerprint(text)[:6]}"


def readable_stem(label: str) -> str:
    """As `file_stem`, for a label, which keeps its look if it has only words, spaces and brackets."""
    return file_stem(re.sub(r"^(.+) \(([\w-]+)\)$", r"\1--\2", label).replace(" ", "-"))


def matching_paths(pattern: str) -> list[str]:
    """What a pattern with * or ? matches, with numbers in order. Anything else stands for itself."""
    if not re.search(r"[*?\[]", pattern) or Path(pattern).expanduser().exists():
        return [pattern]
    if not (paths := glob.glob(str(Path(pattern).expanduser()))):  # noqa: PTH207
        raise UsageError(f"Nothing matches {pattern}. Check the pattern and the working folder.")
    return sorted(paths, key=lambda path: re.sub(r"\d+", lambda digits: digits[0].zfill(20), path))
