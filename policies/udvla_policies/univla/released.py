"""What UniVLA's four checkpoints leave unsaid. The figures are those of baaivision/UniVLA at fbde41b."""

from dataclasses import dataclass
from pathlib import Path

from udvla_bench import UsageError
from udvla_policies.sources import locate
from udvla_policies.udvla.checkpoint import Checkpoint
from udvla_policies.udvla.metadata import Camera, CodeRange, DecodingDefaults, Metadata, read_json
from udvla_policies.udvla.released import FastFiles, released_description, released_mask, weights_caveats
from udvla_policies.udvla.tokenization.emu3_text import Emu3TextTokenizer

HUB_ID = "Yuqi1997/UniVLA"
_FAST_URL = (
    "https://raw.githubusercontent.com/baaivision/UniVLA/fbde41b3eaead4908df5658dca94bdfc624422dd/pretrain/"
)
_CALVIN_FAST = FastFiles(
    f"{_FAST_URL}fast_calvin_norm_a10_s50", "04ccd7e8aca912c04727c410066f33a3d7a595261ede907e25006051efb06922"
)
_UNIVERSAL_FAST = FastFiles(
    f"{_FAST_URL}fast",
    "6507dd709287fd018882120c0071787f1f62bad9f180f1e8c5235bda1b71fa78",
    "f40cfbb1020858fe1d48c0f946b0c1315a90d6e84aa82710036f24f4c167706a",
)
_BRIDGE_FAST = FastFiles(
    f"{_FAST_URL}fast_bridge_t5_s50",
    "c04085ca06e0ffd584613cb862aa906b0741408eab01da602ee02b0a83a170c7",
    "c046d7e60cf0993e389edceb900e65115b66da3537e04a7de5eb40d0257c06d5",
)
_PIXELS_PER_CODE = 8


@dataclass(frozen=True)
class Variant:
    subfolder: str
    benchmark: str
    training_split: str
    history: bool
    """Whether the prompt holds the last call's frames and tokens."""
    sides: dict[str, int]
    """In pixels, by camera."""
    horizon: int
    token_limit: int
    """With EOA."""
    action_codes: int
    fast: FastFiles

    @property
    def metadata(self) -> Metadata:
        shared = released_description(self.benchmark, "causal")
        first = shared.vocabulary.action.first
        codes = {
            "action": CodeRange(first=first, count=self.action_codes, step=-1),
            "extra_action_ids": (first - self.action_codes,),
        }
        cameras = {
            name: Camera(size=(side, side), grid=(side // _PIXELS_PER_CODE, side // _PIXELS_PER_CODE))
            for name, side in self.sides.items()
        }
        return shared.model_copy(
            update={
                "vocabulary": shared.vocabulary.model_copy(update=codes),
                "cameras": cameras,
                "actions": shared.actions.model_copy(
                    update={"horizon": self.horizon, "slots": self.token_limit}
                ),
                "visual_target": "none",
                "decoding": DecodingDefaults(window=1),
            }
        )


_BOTH = {"main": 200, "wrist": 200}
# fmt: off
VARIANTS = (
    Variant("UNIVLA_CALVIN_ABCD_VIDEO_BS192_8K", "calvin", "ABCD->D", True, {"main": 200, "wrist": 80},
            10, 100, 1024, _CALVIN_FAST),
    Variant("UNIVLA_LIBERO_VIDEO_BS192_8K", "libero", "LIBERO", True, _BOTH, 10, 80, 2048, _UNIVERSAL_FAST),
    Variant("UNIVLA_LIBERO_IMG_BS192_8K", "libero", "LIBERO", False, _BOTH, 10, 80, 2048, _UNIVERSAL_FAST),
    Variant("UNIVLA_SIMPLER_BRIDGE_VIDEO_BS128_20K", "simpler_widowx", "Bridge", True, {"main": 256},
            5, 100, 1024, _BRIDGE_FAST),
)
# fmt: on


def choose_variant(source: str, benchmark: str, history: bool | None) -> Variant:
    """By the folder's name or the option. Of a whole repository, by default the one with history."""
    named = next((each for each in VARIANTS if each.subfolder == Path(source).name), None)
    if named and history not in (None, named.history):
        raise UsageError(
            f"{source} was trained {'with' if named.history else 'without'} history. Leave out -P history."
        )
    if named:
        return named
    fitting = [each for each in VARIANTS if each.benchmark == benchmark and history in (None, each.history)]
    if not fitting:
        raise UsageError(
            f"UniVLA has no such checkpoint for {benchmark}. It runs on calvin, libero and simpler_widowx, "
            "and without history on libero only."
        )
    if len(fitting) > 1 and (Path(source).expanduser() / "config.json").exists():
        raise UsageError(
            f"Nothing in {source} tells whether it was trained with history. Give -P history=true or false."
        )
    return fitting[0]


def open_variant(source: str, variant: Variant) -> Checkpoint:
    """Only the variant's own sub-folder of a repository is downloaded."""
    is_one_checkpoint = (Path(source).expanduser() / "config.json").exists()
    subfolder = "" if is_one_checkpoint else f"{variant.subfolder}/"
    small_files = [subfolder + name for name in ("config.json", *Emu3TextTokenizer.files)]
    folder = locate(source, small_files, "--checkpoint ") / subfolder
    config = read_json(folder / "config.json")
    if config.get("model_type") != "Emu3" or released_mask(config) != "causal":
        raise UsageError(f"{folder} is not a UniVLA checkpoint. UD-VLA's weights run with --policy udvla.")
    caveats = weights_caveats(config)
    split = variant.training_split if folder.name == variant.subfolder and not caveats else None
    metadata = variant.metadata.model_copy(update={"caveats": caveats, "training_split": split})
    return Checkpoint(source, folder, metadata, variant.fast, subfolder)
