import importlib.util
import os
import shutil
import sys

import pytest

from tests.calvin.checkouts import PINNED_ROOT, ROOT, needs_checkout, needs_pinned_checkout
from tests.harness.support import cli
from udvla_bench import UsageError, load_suite
from udvla_bench.toolkit import run_isolated
from udvla_envs.calvin.checkout import KNOWN_COMMITS, find_checkout, identify_commit
from udvla_envs.calvin.rendering import DEVICE_VARIABLE, choose_device


@pytest.fixture
def skeleton(tmp_path):
    """mees/calvin with a submodule that has the main module's name and nothing else."""
    module = tmp_path / "calvin/calvin_env/calvin_env/envs/play_table_env.py"
    module.parent.mkdir(parents=True)
    module.touch()
    return module.parents[2]


@pytest.mark.parametrize("named", ["~/calvin/calvin_env/", "~/calvin", "calvin/calvin_env/calvin_env"])
def test_the_checkout_is_found_from_the_folders_that_users_name(named, skeleton, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("CALVIN_ENV_ROOT", named)
    assert find_checkout() == skeleton


def test_an_importable_checkout_needs_no_variable(skeleton, monkeypatch):
    (skeleton / "calvin_env/__init__.py").write_text("raise SystemExit('imported')")
    monkeypatch.delenv("CALVIN_ENV_ROOT", raising=False)
    monkeypatch.syspath_prepend(skeleton)
    assert find_checkout() == skeleton


def test_a_copy_without_its_assets_is_refused(skeleton):
    with pytest.raises(UsageError, match=r"lacks .*CALVIN_ENV_ROOT"):
        identify_commit(skeleton)


@pytest.mark.skipif(importlib.util.find_spec("pybullet") is None, reason="needs the calvin extra")
def test_a_wrong_folder_is_one_short_message(tmp_path, monkeypatch):
    monkeypatch.setenv("CALVIN_ENV_ROOT", str(tmp_path / "nowhere"))
    done = cli("run", "--suite", "calvin", "--policy", "expert", cwd=tmp_path)
    assert done.returncode == 2
    assert "nowhere" in done.stderr
    assert "github.com/mees/calvin_env" in done.stderr
    assert "Traceback" not in done.stderr
    assert not list(tmp_path.iterdir())


def test_no_checkout_names_the_remedy(monkeypatch):
    monkeypatch.delenv("CALVIN_ENV_ROOT", raising=False)
    monkeypatch.setitem(sys.modules, "calvin_env", None)
    with pytest.raises(UsageError, match=r"not found.*set CALVIN_ENV_ROOT"):
        find_checkout()


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "pybullet", None)
    with pytest.raises(UsageError, match=r"pybullet is not installed.*\[calvin\]"):
        load_suite("calvin").prepare()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"chains": "500"}, "generated_500"),
        ({"renderer": "osmesa"}, "'egl' or 'tiny'"),
        ({"step_limit": "0"}, "step_limit"),
        ({"action": "absolute"}, "Did you mean 'actions'"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(UsageError, match=message):
        load_suite("calvin", options)


def test_each_option_that_changes_a_score_changes_the_protocol():
    changes = [
        {},
        {"chains": "udvla_500"},
        {"actions": "absolute"},
        {"renderer": "tiny"},
        {"step_limit": 720},
    ]
    assert len({load_suite("calvin", options).protocol.model_dump_json() for options in changes}) == 5


def test_the_device_is_the_first_visible_gpu_unless_the_user_chose(monkeypatch):
    monkeypatch.setattr(os, "environ", {})
    choose_device({}, gpu=1)
    assert DEVICE_VARIABLE not in os.environ
    choose_device({0: 3, 1: 2}, gpu=None)
    assert os.environ[DEVICE_VARIABLE] == "3"
    choose_device({0: 3, 1: 2}, gpu=1)
    assert os.environ[DEVICE_VARIABLE] == "3"


@needs_checkout
def test_a_failed_egl_start_is_refused_and_never_replaced_by_tinyrenderer(tmp_path, monkeypatch):
    monkeypatch.setenv("__EGL_VENDOR_LIBRARY_FILENAMES", str(tmp_path / "no-driver.json"))
    with pytest.raises(UsageError, match=r"EGL did not start.*libegl-mesa0.*renderer=tiny"):
        load_suite("calvin").prepare()


def modules_after_prepare():
    load_suite("calvin").prepare()
    return {"calvin_env", "pybullet", "hydra", "scipy"} & set(sys.modules)


@needs_checkout
def test_the_main_process_never_imports_the_simulator():
    assert run_isolated(modules_after_prepare) == set()


@needs_checkout
def test_a_copy_without_git_is_recognised_and_an_edit_is_marked(tmp_path, monkeypatch):
    copy = shutil.copytree(
        ROOT, tmp_path / "copy", ignore=shutil.ignore_patterns(".git", "calvin_table_[ABC]")
    )
    monkeypatch.setenv("CALVIN_ENV_ROOT", str(copy))
    suite = load_suite("calvin", {"renderer": "tiny"})
    assert suite.prepare().versions["calvin_env"] in KNOWN_COMMITS.values()
    rules = copy / "conf/tasks/new_playtable_tasks.yaml"
    rules.write_text(rules.read_text().replace("0.12", "0.02"))
    installation = suite.prepare()
    assert installation.versions["calvin_env"].startswith("modified-")
    assert "modified calvin_env" in installation.caveats


@needs_checkout
@needs_pinned_checkout
def test_the_pinned_commit_is_recognised(monkeypatch):
    monkeypatch.setenv("CALVIN_ENV_ROOT", PINNED_ROOT)
    assert identify_commit(find_checkout()) == "1431a46"
