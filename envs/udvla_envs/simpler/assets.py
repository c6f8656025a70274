"""Finds each backend's asset files where the simulator will look, without importing it."""

import os
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

from udvla_bench import UsageError
from udvla_envs.simpler.tasks import TASKS

_STAGES = ("bridge_table_1_v1.glb", "bridge_table_1_v2.glb")
_PHOTOS = ("bridge_real_eval_1.png", "bridge_sink.png")
_CATALOGUES = ("info_bridge_custom_v0.json", "info_bridge_custom_baked_tex_v0.json")
_MODELS = ("sink", *(model for task in TASKS.values() for model in (task.source, task.target)))
_VISUALS = ("textured.obj", "textured.dae", "textured.glb")
# The real stages and the real eggplant are scans of several megabytes.
_STAND_IN_BYTES = 100_000


@dataclass(frozen=True)
class Assets:
    stages: tuple[Path, ...]
    files: tuple[Path, ...]
    """The stages, photos, object meshes and robot, in a fixed order."""
    stand_ins: bool

    @property
    def scene_root(self) -> Path:
        return self.stages[0].parent.parent


def find_ms2_assets(package: Path) -> Assets:
    """`package` is the folder of mani_skill2_real2sim."""
    root = Path(os.environ.get("MS2_REAL2SIM_ASSET_DIR", _default_ms2_root(package))).absolute()
    # The port's copy of the assets, which serves too, has no hab2_bench_assets level.
    stages = root / "stages" if (root / "stages").is_dir() else root / "hab2_bench_assets/stages"
    remedy = (
        "Set MS2_REAL2SIM_ASSET_DIR to the `data` folder of a complete checkout of "
        "https://github.com/simpler-env/ManiSkill2_real2sim."
    )
    return _check(root, stages, package / "assets/descriptions/widowx_description/wx250s.urdf", remedy)


def _default_ms2_root(package: Path) -> str:
    checkout = package.parent / "data"
    return str(checkout) if checkout.exists() else os.environ.get("MS2_ASSET_DIR", "data")


def find_ms3_assets() -> Assets:
    data = Path(os.environ.get("MS_ASSET_DIR", Path.home() / ".maniskill")).absolute() / "data"
    root = data / "tasks/bridge_v2_real2sim_dataset"
    remedy = (
        "Set MS_ASSET_DIR to the folder above `data`, or download the assets:\n"
        "  python -m mani_skill.utils.download_asset -y bridge_v2_real2sim\n"
        "  python -m mani_skill.utils.download_asset -y widowx250s"
    )
    return _check(root, root / "stages", data / "robots/widowx/wx250s.urdf", remedy)


def _check(root: Path, stage_folder: Path, urdf: Path, remedy: str) -> Assets:
    """SAPIEN only logs a mesh that it cannot read, and goes on without that body."""
    models = root / "custom/models"
    stages = tuple(stage_folder / name for name in _STAGES)
    files = (
        *stages,
        *(root / "real_inpainting" / name for name in _PHOTOS),
        *(root / "custom" / name for name in _CATALOGUES),
        *(models / model / "collision.obj" for model in _MODELS),
        *(_visual(models / model) for model in _MODELS),
        urdf,
    )
    _require(files, remedy)
    try:
        meshes = sorted(
            {urdf.parent / mesh.attrib["filename"] for mesh in ElementTree.parse(urdf).iter("mesh")}
        )
    except ElementTree.ParseError as error:
        raise UsageError(f"The WidowX asset {urdf} is damaged: {error}. {remedy}") from None
    _require(tuple(meshes), remedy)
    stand_ins = any(path.stat().st_size < _STAND_IN_BYTES for path in (*stages, _visual(models / "eggplant")))
    return Assets(stages, (*files, *meshes), stand_ins)


def _visual(model: Path) -> Path:
    """The file that the simulators choose; the usual one if there is none."""
    return next((model / name for name in _VISUALS if (model / name).exists()), model / "textured.dae")


def _require(files: tuple[Path, ...], remedy: str) -> None:
    missing = [path for path in files if not path.is_file() or path.stat().st_size == 0]
    if missing:
        others = f", as are {len(missing) - 1} more" if len(missing) > 1 else ""
        raise UsageError(f"The WidowX asset {missing[0]} is missing or empty{others}. {remedy}")
