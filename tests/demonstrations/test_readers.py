import numpy as np
import pytest

from tests.demonstrations.layouts import LIBERO_TASKS, SPANS, write_calvin, write_libero
from udvla_bench import UsageError, open_demonstrations


@pytest.mark.parametrize("spans", [SPANS, np.array(SPANS), [tuple(map(np.int64, span)) for span in SPANS]])
def test_calvin_annotations_become_trajectories_with_relative_actions(tmp_path, spans):
    steps = write_calvin(tmp_path / "task_ABC_D" / "training", spans)
    data = open_demonstrations(tmp_path / "task_ABC_D")
    assert (data.split, data.protocol.action.convention) == ("ABC->D", "calvin_relative")
    assert data.cameras == {"main": (20, 20), "wrist": (8, 8)}
    first, second = data.read()
    assert (first.subtask, second.instruction) == ("open_drawer", "turn on the led")
    span = [steps[number] for number in range(104, 116)]
    np.testing.assert_array_equal(second.actions, np.float32([step["rel_actions"] for step in span[:-1]]))
    np.testing.assert_array_equal(second.states, [step["robot_obs"] for step in span])
    np.testing.assert_array_equal(second.images["main"], [step["rgb_static"] for step in span])
    np.testing.assert_array_equal(second.images["wrist"], [step["rgb_gripper"] for step in span])


def test_a_renamed_calvin_folder_keeps_its_fingerprint_and_claims_no_split(tmp_path):
    write_calvin(tmp_path / "task_D_D" / "training")
    before = open_demonstrations(tmp_path / "task_D_D")
    after = open_demonstrations((tmp_path / "task_D_D").rename(tmp_path / "mine"))
    assert (after.fingerprint, after.split) == (before.fingerprint, None)
    write_calvin(tmp_path / "other", [(100, 108), (104, 114)])
    assert open_demonstrations(tmp_path / "other").fingerprint != before.fingerprint


def test_missing_and_damaged_calvin_files_are_named(tmp_path):
    write_calvin(tmp_path)
    step = tmp_path / "episode_0000110.npz"
    step.write_bytes(step.read_bytes()[:300])
    with pytest.raises(UsageError, match=f"{step.name} is damaged"):
        list(open_demonstrations(tmp_path).read())
    step.unlink()
    with pytest.raises(UsageError, match=f"{step.name} is missing"):
        open_demonstrations(tmp_path)
    (tmp_path / "lang_annotations" / "auto_lang_ann.npy").unlink()
    with pytest.raises(UsageError, match=r"auto_lang_ann\.npy is missing"):
        open_demonstrations(tmp_path)


def test_calvin_annotations_cannot_run_code(tmp_path):
    class Opens:
        def __reduce__(self):
            return open, (str(tmp_path / "made"), "w")

    write_calvin(tmp_path, spans=Opens())
    with pytest.raises(UsageError, match="open, which is not plain data"):
        open_demonstrations(tmp_path)
    assert not (tmp_path / "made").exists()


@pytest.fixture
def h5py():
    return pytest.importorskip("h5py", reason="h5py is not installed")


def test_libero_demonstrations_read_as_evaluation_would_show_them(tmp_path, h5py):
    written = write_libero(tmp_path / "libero_goal")
    data = open_demonstrations(tmp_path)
    assert (data.split, data.protocol.action.convention) == ("libero_goal", "libero_delta")
    trajectories = list(data.read())
    assert {t.subtask: t.instruction for t in trajectories} == LIBERO_TASKS
    for t, arrays in zip(trajectories, written, strict=True):
        np.testing.assert_array_equal(t.actions, np.float32(arrays["actions"][:-1]))
        np.testing.assert_array_equal(t.states, np.c_[arrays["obs/ee_states"], arrays["obs/gripper_states"]])
        np.testing.assert_array_equal(t.images["main"], np.rot90(arrays["obs/agentview_rgb"], 2, (1, 2)))
        np.testing.assert_array_equal(t.images["wrist"], np.rot90(arrays["obs/eye_in_hand_rgb"], 2, (1, 2)))


def test_a_damaged_libero_file_is_named(tmp_path, h5py):
    write_libero(tmp_path / "suite", demos=2)
    path = tmp_path / "suite" / "put_the_bowl_on_the_plate_demo.hdf5"
    before = open_demonstrations(path).fingerprint
    with h5py.File(path, "r+") as file:
        file["data/demo_1/actions"][0, 0] = np.nan
    assert open_demonstrations(path).fingerprint != before
    with pytest.raises(UsageError, match=f"{path.name} is damaged.*finite"):
        list(open_demonstrations(tmp_path / "suite").read())
    path.write_bytes(path.read_bytes()[:2000])
    with pytest.raises(UsageError, match=f"{path.name} is damaged"):
        open_demonstrations(tmp_path / "suite")


def test_other_paths_are_refused(tmp_path):
    (tmp_path / "task_D_D.zip").touch()
    for name, message in [("", "holds no"), ("task_D_D.zip", "unpacked"), ("absent", "does not exist")]:
        with pytest.raises(UsageError, match=message):
            open_demonstrations(tmp_path / name)
