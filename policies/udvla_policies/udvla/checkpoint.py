"""Opening and saving checkpoints.

A checkpoint is a Llama folder (`config.json`, safetensors) with `udvla.json` and the folders
`text_tokenizer`, `vision_tokenizer` and `action_tokenizer`. The authors' have only the first part:
the rest comes from `released`.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from udvla_bench import UsageError
from udvla_policies.udvla.description import (
    DESCRIPTION_FILE,
    Description,
    damaged,
    read_description,
    read_json,
)
from udvla_policies.udvla.released import RELEASES, TOKENIZER_HUB_IDS, released_description, released_mask
from udvla_policies.udvla.sources import download_fast, locate
from udvla_policies.udvla.tokenization.base import Tokenizer, Tokenizers
from udvla_policies.udvla.tokenization.kinds import ROLES, Role, tokenizer_class

if TYPE_CHECKING:
    from torch import Tensor
    from transformers import LlamaForCausalLM

NANO_FOLDER = Path(__file__).parent / "nano"
_FLAG = "--checkpoint "
_RELEASED_WIDTH = 4096


@dataclass(frozen=True)
class Checkpoint:
    """A checkpoint whose small files are at hand. Its weights and tokenizers are fetched on demand."""

    source: str
    folder: Path
    description: Description

    def fetch_weights(self) -> Path:
        """The folder that `weights.load_llama` reads."""
        return locate(self.source, ["config.json", "model*.safetensors*"], _FLAG)

    def tokenizer_folders(self, overrides: Mapping[Role, str | None] | None = None) -> dict[Role, Path]:
        """For each role the user's folder or Hub id, else the checkpoint's own, else the published one."""
        return {role: self._tokenizer_folder(role, (overrides or {}).get(role)) for role in reversed(ROLES)}

    def tokenizer_files(self, folders: Mapping[Role, Path]) -> list[Path]:
        return [folders[role] / name for role in ROLES for name in self._class(role).files]

    def load_tokenizers(self, folders: Mapping[Role, Path] | None = None) -> Tokenizers:
        folders = folders or self.tokenizer_folders()
        loaded: dict[str, Any] = {role: _load_tokenizer(self._class(role), folders[role]) for role in ROLES}
        vocabulary = self.description.vocabulary
        expected: dict[Role, int] = {"vision": vocabulary.image.count, "action": vocabulary.action.count}
        if self.description.tokenizers.text == "emu3":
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
        return tokenizer_class(role, getattr(self.description.tokenizers, role))

    def _tokenizer_folder(self, role: Role, override: str | None) -> Path:
        name, files = f"{role}_tokenizer", self._class(role).files
        flag = f"-P {name}="
        if override is not None:
            folder = locate(override, files, flag)
        elif (self.folder / DESCRIPTION_FILE).exists() or (self.folder / name).is_dir():
            folder = locate(self.source, [f"{name}/*"], _FLAG) / name
        elif all((self.folder / file).exists() for file in files) and role == "text":
            folder = self.folder
        elif role in TOKENIZER_HUB_IDS:
            folder = locate(TOKENIZER_HUB_IDS[role], files, flag)
        elif self.description.benchmark in RELEASES:
            folder = download_fast(RELEASES[self.description.benchmark])
        else:
            raise UsageError(
                f"The authors published no action tokenizer for {self.description.benchmark}. "
                f"Give {flag}FOLDER, the one that these weights were trained with."
            )
        for file in files:
            if not (folder / file).is_file():
                raise UsageError(f"{folder} has no {file}. Give {flag} a folder with {' and '.join(files)}.")
        return folder


def default_source(benchmark: str) -> str:
    if benchmark == "tabletop":
        return str(NANO_FOLDER)
    if benchmark not in RELEASES:
        raise UsageError(f"No UD-VLA weights are published for {benchmark}. Name your own with --checkpoint.")
    return RELEASES[benchmark].names[0]


def open_checkpoint(source: str, benchmark: str) -> Checkpoint:
    """Open a folder or Hub id. `benchmark` selects the defaults of one in the authors' layout."""
    folder = locate(source, ["config.json", DESCRIPTION_FILE], _FLAG)
    if (folder / DESCRIPTION_FILE).exists():
        return Checkpoint(source, folder, read_description(folder))
    config = read_json(folder / "config.json") if (folder / "config.json").exists() else {}
    if config.get("model_type") != "Emu3":
        raise UsageError(
            f"{source} is not a UD-VLA checkpoint: it has no {DESCRIPTION_FILE} and no Emu3 config. "
            "Name the authors' weights, or a folder that `udvla-bench train` finished."
        )
    published_for = _published_for(source)
    description = released_description(published_for or benchmark, released_mask(config))
    if config.get("hidden_size") != _RELEASED_WIDTH:
        description = description.model_copy(update={"caveats": ("test weights, not the 8B model",)})
    elif published_for:
        description = description.model_copy(
            update={"training_split": RELEASES[published_for].training_split}
        )
    return Checkpoint(source, folder, description)


def save_checkpoint(
    folder: Path,
    model: "LlamaForCausalLM",
    description: Description,
    tokenizers: Tokenizers,
    state_dict: "dict[str, Tensor] | None" = None,
) -> None:
    """Write all that `run --checkpoint` needs. `state_dict` stands in for the model's: gathered, or cast.

    The description goes last, so that a save cut short is refused rather than run.
    """
    folder.mkdir(parents=True, exist_ok=True)
    for stale in (DESCRIPTION_FILE, "model.safetensors.index.json"):
        (folder / stale).unlink(missing_ok=True)
    model.save_pretrained(folder, state_dict=state_dict, max_shard_size="5GB")
    for role in ROLES:
        (folder / f"{role}_tokenizer").mkdir(exist_ok=True)
        getattr(tokenizers, role).save(folder / f"{role}_tokenizer")
    (folder / DESCRIPTION_FILE).write_text(description.model_dump_json(indent=2) + "\n", "utf-8")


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
