"""Opening and saving checkpoints.

A checkpoint is a Llama folder (`config.json`, safetensors) with `udvla.json` and the folders
`text_tokenizer`, `vision_tokenizer` and `action_tokenizer`. The authors' have only the first part:
the rest comes from `released`.
"""

import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from udvla_bench import Protocol, UsageError
from udvla_bench.toolkit import write_atomically
from udvla_policies.sources import locate
from udvla_policies.udvla.fast_download import download_fast
from udvla_policies.udvla.metadata import (
    METADATA_FILE,
    Metadata,
    damaged,
    read_json,
    read_metadata,
)
from udvla_policies.udvla.released import (
    RELEASES,
    TOKENIZER_HUB_IDS,
    FastFiles,
    released_description,
    released_mask,
    weights_caveats,
)
from udvla_policies.udvla.tokenization.base import Tokenizer, Tokenizers
from udvla_policies.udvla.tokenization.kinds import ROLES, Role, tokenizer_class

if TYPE_CHECKING:
    from torch import Tensor
    from transformers import LlamaForCausalLM

NANO = "nano"
NANO_FOLDER = Path(__file__).parent / NANO
"""Holds the shipped models, each under the name of the suite that it is for."""
_FLAG = "--checkpoint "


@dataclass(frozen=True)
class Checkpoint:
    """A checkpoint whose small files are at hand. Its weights and tokenizers are fetched on demand."""

    source: str
    folder: Path
    metadata: Metadata
    published_fast: FastFiles | None = None
    """The action tokenizer of weights that bring none."""
    subfolder: str = ""
    """Where `folder` lies in `source`, with a final slash."""

    def fetch_weights(self) -> Path:
        """The folder that `weights.load_llama` reads."""
        patterns = [self.subfolder + name for name in ("config.json", "model*.safetensors*")]
        return locate(self.source, patterns, _FLAG) / self.subfolder

    def tokenizer_folders(self, overrides: Mapping[Role, str | None] | None = None) -> dict[Role, Path]:
        """For each role the user's folder or Hub id, else the checkpoint's own, else the published one."""
        return {role: self._tokenizer_folder(role, (overrides or {}).get(role)) for role in reversed(ROLES)}

    def tokenizer_files(self, folders: Mapping[Role, Path]) -> list[Path]:
        return [folders[role] / name for role in ROLES for name in self._class(role).files]

    def load_tokenizers(self, folders: Mapping[Role, Path] | None = None) -> Tokenizers:
        folders = folders or self.tokenizer_folders()
        loaded: dict[str, Any] = {role: _load_tokenizer(self._class(role), folders[role]) for role in ROLES}
        vocabulary = self.metadata.vocabulary
        expected: dict[Role, int] = {"vision": vocabulary.image.count, "action": vocabulary.action.count}
        if self.metadata.tokenizers.text == "emu3":
            expected["text"] = vocabulary.size
        for role, size in expected.items():
            # Byte-pair training may stop short of the ids that were set aside for it.
            if loaded[role].size > size or (loaded[role].size < size and role != "action"):
                raise UsageError(
                    f"The tokenizer in {folders[role]} has {loaded[role].size} codes, and the checkpoint "
                    f"expects {size}. Give -P {role}_tokenizer= a whole copy of the right one."
                )
        return Tokenizers(**loaded)

    def _class(self, role: Role) -> type[Tokenizer]:
        return tokenizer_class(role, getattr(self.metadata.tokenizers, role))

    def _tokenizer_folder(self, role: Role, override: str | None) -> Path:
        name, files = f"{role}_tokenizer", self._class(role).files
        flag = f"-P {name}="
        if override is not None:
            folder = locate(override, files, flag)
        elif (self.folder / METADATA_FILE).exists() or (self.folder / name).is_dir():
            folder = locate(self.source, [f"{name}/*"], _FLAG) / name
        elif all((self.folder / file).exists() for file in files) and role == "text":
            folder = self.folder
        elif role in TOKENIZER_HUB_IDS:
            folder = locate(TOKENIZER_HUB_IDS[role], files, flag)
        elif self.published_fast:
            folder = download_fast(self.published_fast)
        else:
            raise UsageError(
                f"The authors published no action tokenizer for {self.metadata.benchmark}. "
                f"Give {flag}FOLDER, the one that these weights were trained with."
            )
        for file in files:
            if not (folder / file).is_file():
                raise UsageError(f"{folder} has no {file}. Give {flag} a folder with {' and '.join(files)}.")
        return folder


def resolve_source(named: str | None, protocol: Protocol) -> str:
    """The folder, Hub id or random shape that --checkpoint stands for on this suite."""
    if named is None and protocol.benchmark in RELEASES:
        return RELEASES[protocol.benchmark].names[0]
    if named is not None and (named != NANO or Path(named).is_dir()):
        return named
    if folder := nano_folder(protocol):
        return str(folder)
    if named is None:
        raise UsageError(
            f"No UD-VLA weights are published for {protocol.benchmark}. Name your own with --checkpoint."
        )
    shipped = ", ".join(sorted(path.name for path in NANO_FOLDER.iterdir()))
    raise UsageError(
        f"There are nano models for {shipped} only. Choose one of those suites, or train one: "
        "docs/training.md."
    )


def nano_folder(protocol: Protocol) -> Path | None:
    return next(
        (folder for folder in NANO_FOLDER.iterdir() if [folder.name] == list(protocol.step_limits)), None
    )


def open_checkpoint(source: str, benchmark: str) -> Checkpoint:
    """Open a folder or Hub id. `benchmark` selects the defaults of one in the authors' layout."""
    folder = locate(source, ["config.json", METADATA_FILE], _FLAG)
    if (folder / METADATA_FILE).exists():
        return Checkpoint(source, folder, read_metadata(folder))
    config = read_json(folder / "config.json") if (folder / "config.json").exists() else {}
    if config.get("model_type") != "Emu3":
        raise UsageError(
            f"{source} is not a UD-VLA checkpoint: it has no {METADATA_FILE} and no Emu3 config. "
            "Name the authors' weights, or a folder that `udvla-bench train` finished."
        )
    published_for = _published_for(source)
    metadata = released_description(published_for or benchmark, released_mask(config))
    if caveats := weights_caveats(config):
        metadata = metadata.model_copy(update={"caveats": caveats})
    elif published_for:
        metadata = metadata.model_copy(update={"training_split": RELEASES[published_for].training_split})
    release = RELEASES.get(metadata.benchmark)
    return Checkpoint(source, folder, metadata, release.fast if release else None)


def weight_files(folder: Path) -> list[Path]:
    index = folder / "model.safetensors.index.json"
    if index.exists():
        shards = read_json(index).get("weight_map")
        if not isinstance(shards, dict):
            raise damaged(index, "it has no weight_map")
        return [folder / Path(str(name)).name for name in sorted(set(shards.values()))]
    if not (folder / "model.safetensors").exists():
        raise UsageError(
            f"{folder} has no model.safetensors, and pickled weights are never loaded. "
            "Name a checkpoint in safetensors format."
        )
    return [folder / "model.safetensors"]


def save_checkpoint(
    folder: Path,
    model: "LlamaForCausalLM",
    metadata: Metadata,
    tokenizers: Tokenizers,
    state_dict: "dict[str, Tensor] | None" = None,
) -> None:
    """Write all that `run --checkpoint` needs. `state_dict` stands in for the model's: gathered, or cast.

    It is written beside what `folder` holds and then moved in, so that a full disk spoils no earlier
    checkpoint.
    """
    folder.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".saving-", dir=folder) as name:
        staged = Path(name)
        model.save_pretrained(staged, state_dict=state_dict, max_shard_size="5GB")
        save_encoding(staged, metadata, tokenizers)
        # Without its metadata a checkpoint is refused, so that goes first and comes back last.
        for stale in (folder / METADATA_FILE, *folder.glob("model*.safetensors*")):
            stale.unlink(missing_ok=True)
        for path in sorted(staged.iterdir(), key=lambda path: path.name == METADATA_FILE):
            shutil.rmtree(folder / path.name, ignore_errors=True)
            path.replace(folder / path.name)


def save_encoding(folder: Path, metadata: Metadata, tokenizers: Tokenizers) -> None:
    for role in ROLES:
        (folder / f"{role}_tokenizer").mkdir(exist_ok=True)
        getattr(tokenizers, role).save(folder / f"{role}_tokenizer")
    write_atomically(folder / METADATA_FILE, metadata.model_dump_json(indent=2).encode() + b"\n")


def _published_for(source: str) -> str | None:
    """The benchmark of the release that `source` is named after: as a Hub id, a copy or the Hub's cache."""
    for benchmark, release in RELEASES.items():
        for name in release.names:
            if (
                Path(source).name == Path(name).name
                or f"models--{name.replace('/', '--')}" in Path(source).parts
            ):
                return benchmark
    return None


def _load_tokenizer(kind: type[Tokenizer], folder: Path) -> Tokenizer:
    try:
        return kind.load(folder)
    except Exception as error:  # tokenizers raises a bare Exception
        raise damaged(folder, error) from None
