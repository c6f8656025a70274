"""Loading a LeRobot checkpoint with its processors: strictly, and running none of its own code."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from udvla_bench import UsageError
from udvla_bench.toolkit import describe_exception, fingerprint_files
from udvla_policies.sources import locate

_FILES = ("*.json", "*.safetensors", "tokenizer/*")
_PROCESSORS = ("policy_preprocessor.json", "policy_postprocessor.json")


@dataclass(frozen=True)
class Loaded:
    model: Any
    preprocess: Any
    postprocess: Any
    fingerprint: str
    """Covers the processors too, as they hold the normalisation."""


def load(checkpoint: str, device: str) -> Loaded:
    from lerobot.configs import PreTrainedConfig
    from lerobot.policies import get_policy_class, make_pre_post_processors

    folder = _model_folder(locate(checkpoint, _FILES, "--checkpoint "))
    try:
        config = PreTrainedConfig.from_pretrained(folder, trust_remote_code=False)
        config.device = device
        if hasattr(config, "pretrained_backbone_weights"):
            config.pretrained_backbone_weights = None  # They would be downloaded, and then overwritten.
        model = get_policy_class(config.type).from_pretrained(
            folder, config=config, strict=True, trust_remote_code=False
        )
        overrides = {
            "device_processor": {"device": device},
            "rename_observations_processor": {"rename_map": {}},
        }
        processors = make_pre_post_processors(
            config, pretrained_path=folder, preprocessor_overrides=overrides
        )
    except Exception as error:  # Each kind of policy fails in its own way.
        raise UsageError(
            f"LeRobot cannot load {checkpoint} whole: {describe_exception(error)}. "
            "Check that its files are complete, and that its kind's extra of LeRobot is installed."
        ) from None
    files = sorted({path for pattern in _FILES for path in folder.glob(pattern) if path.is_file()})
    return Loaded(model.eval(), processors[0], processors[1], fingerprint_files(files))


def _model_folder(folder: Path) -> Path:
    """`lerobot-train` keeps the model one level down in each checkpoint."""
    if (folder / "pretrained_model").is_dir():
        folder /= "pretrained_model"
    if missing := [name for name in ("config.json", *_PROCESSORS) if not (folder / name).is_file()]:
        raise UsageError(
            f"{folder} lacks {missing[0]}. Name a folder that LeRobot saved with its processors; "
            "its migration script adds them to older checkpoints."
        )
    return folder
