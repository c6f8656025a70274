import copy
import subprocess
import sys

import numpy as np
import pytest

from tests.simpler.installed import BACKENDS, prepared_suite
from udvla_bench import UsageError, load_suite
from udvla_bench.toolkit import Installation
from udvla_envs.simpler import packages
from udvla_envs.simpler.assets import find_ms2_assets, find_ms3_assets
from udvla_envs.simpler.tasks import TASKS
from udvla_envs.simpler.vulkan import VulkanDevice, parse_ms2_log

URDF = '<robot><link><mesh filename="meshes/base.obj"/></link></robot>'
SCAN = "x" * 200_000


def write(path, text="x"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def write_assets(root, stages, robot):
    for model in ["sink", *(name for task in TASKS.values() for name in (task.source, task.target))]:
        write(root / "custom/models" / model / "collision.obj")
        write(root / "custom/models" / model / "textured.dae", SCAN)
    for name in ("real_inpainting/bridge_real_eval_1.png", "real_inpainting/bridge_sink.png"):
        write(root / name)
    for name in ("custom/info_bridge_custom_v0.json", "custom/info_bridge_custom_baked_tex_v0.json"):
        write(root / name)
    for name in ("bridge_table_1_v1.glb", "bridge_table_1_v2.glb"):
        write(root / stages / name, SCAN)
    write(robot / "wx250s.urdf", URDF)
    write(robot / "meshes/base.obj")


@pytest.fixture
def ms3_data(tmp_path, monkeypatch):
    monkeypatch.setenv("MS_ASSET_DIR", str(tmp_path))
    data = tmp_path / "data"
    write_assets(data / "tasks/bridge_v2_real2sim_dataset", "stages", data / "robots/widowx")
    return data


@pytest.fixture
def ms2_package(tmp_path, monkeypatch):
    package = tmp_path / "mani_skill2_real2sim"
    write(package / "__init__.py", "")
    monkeypatch.syspath_prepend(tmp_path)
    return package


@pytest.mark.parametrize(
    "name",
    ["bridge_table_1_v2.glb", "bridge_sink.png", "collision.obj", "textured.dae", "wx250s.urdf", "base.obj"],
)
@pytest.mark.parametrize("damage", [lambda path: path.unlink(), lambda path: path.write_text("")])
def test_a_missing_or_empty_asset_is_named_with_the_download_command(ms3_data, name, damage):
    damage(next(ms3_data.rglob(name)))
    with pytest.raises(UsageError, match=rf"(?s){name} is missing.*download_asset -y bridge_v2_real2sim"):
        find_ms3_assets()


def test_a_truncated_robot_is_refused(ms3_data):
    write(ms3_data / "robots/widowx/wx250s.urdf", URDF[:20])
    with pytest.raises(UsageError, match=r"wx250s\.urdf is damaged"):
        find_ms3_assets()


@pytest.mark.parametrize("pattern", ["bridge_table_1_v1.glb", "eggplant/textured.dae"])
def test_stand_ins_are_told_from_scans(ms3_data, pattern):
    assert not find_ms3_assets().stand_ins
    write(next(ms3_data.rglob(pattern)), "a box")
    assert find_ms3_assets().stand_ins


def test_ms2_assets_come_from_its_variable_and_else_from_its_checkout(ms2_package, tmp_path, monkeypatch):
    robot = ms2_package / "assets/descriptions/widowx_description"
    write_assets(tmp_path / "data", "hab2_bench_assets/stages", robot)
    monkeypatch.delenv("MS2_REAL2SIM_ASSET_DIR", raising=False)
    assert find_ms2_assets(ms2_package).scene_root == tmp_path / "data/hab2_bench_assets"
    monkeypatch.setenv("MS2_REAL2SIM_ASSET_DIR", str(tmp_path / "elsewhere"))
    with pytest.raises(UsageError, match=r"elsewhere.*Set MS2_REAL2SIM_ASSET_DIR"):
        find_ms2_assets(ms2_package)


def test_ms2_is_the_default_where_installed_and_is_refused_under_numpy_2(ms2_package, monkeypatch):
    suite = load_suite("simpler_widowx")
    assert suite.protocol.settings == {"backend": "ms2"}
    monkeypatch.setattr(np, "__version__", "2.1.0")
    with pytest.raises(UsageError, match=r"numpy 2\.1\.0.*pip install numpy==1\.26\.4"):
        suite.prepare()


def test_without_ms2_the_port_is_the_default_and_asking_for_ms2_gives_the_remedy(monkeypatch):
    monkeypatch.setattr(packages, "ms2_folder", lambda: None)
    assert load_suite("simpler_widowx").protocol.settings == {"backend": "ms3"}
    with pytest.raises(UsageError, match=r"not installed.*pip install -e.*-S backend=ms3"):
        load_suite("simpler_widowx", {"backend": "ms2"}).prepare()


@pytest.mark.parametrize("backend", BACKENDS)
def test_another_sapien_or_port_release_is_refused(backend, monkeypatch):
    suite = copy.copy(prepared_suite(backend))
    monkeypatch.setattr(packages.metadata, "version", lambda package: "9.0")
    with pytest.raises(UsageError, match=r"found 9\.0\. Run: pip install"):
        suite.prepare()


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_machine_without_a_vulkan_driver_is_told_how_to_get_one(backend, tmp_path, monkeypatch):
    suite = copy.copy(prepared_suite(backend))
    monkeypatch.delenv("VK_DRIVER_FILES", raising=False)
    monkeypatch.setenv("VK_ICD_FILENAMES", str(tmp_path / "no_driver.json"))
    with pytest.raises(UsageError, match=r"(?s)cannot start its Vulkan renderer.*mesa-lavapipe"):
        suite.prepare()


@pytest.mark.parametrize("backend", BACKENDS)
def test_software_vulkan_stand_ins_and_other_limits_are_caveats(backend):
    suite = copy.copy(prepared_suite(backend, step_limit=26))
    installation = suite.prepare()
    assert "changed step limit" in installation.caveats
    assert ("software Vulkan" in installation.caveats) == ("llvmpipe" in installation.renderer)
    assert ("stand-in assets" in installation.caveats) == suite.assets.stand_ins


@pytest.mark.parametrize(
    ("picked", "device", "software"),
    [
        (0, VulkanDevice("llvmpipe (LLVM 15.0.6, 256 bits)", cuda=False), True),
        (1, VulkanDevice("NVIDIA GeForce RTX 4090", cuda=True), False),
    ],
)
def test_the_device_that_sapien_2_picked_is_read_from_its_log(picked, device, software):
    log = (
        " Id                                    name   Present Supported    PciBus    CudaId     RayTracing\n"
        "  0        llvmpipe (LLVM 15.0.6, 256 bits)         0         1         0 No Device              0\n"
        "  1                 NVIDIA GeForce RTX 4090         0         1        3b         0              1\n"
        f"[svulkan2] [info] Vulkan picked device: {picked}\n"
    )
    assert parse_ms2_log(log) == device
    assert Installation(renderer=device.name).draws_in_software == software


def test_the_protocol_needs_no_simulator_import():
    code = (
        "import sys; from udvla_bench import load_suite; load_suite('simpler_widowx').protocol;"
        "sys.exit(bool({'sapien', 'torch', 'scipy', 'cv2'} & set(sys.modules)))"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
