"""LIBERO-PRO on our simulator, against its own code, which the folder of its task files also holds."""

import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.libero.support import needs_libero, physics_state, prepared
from udvla_bench import Episode, UsageError, load_suite
from udvla_bench.analysis.protocols import flatten
from udvla_bench.reporting.published.loading import load_quotes
from udvla_bench.toolkit import run_isolated

FILES = os.environ.get("LIBERO_PRO_FILES")
needs_pro = pytest.mark.skipif(not FILES, reason="LIBERO_PRO_FILES is not set (see docs/libero.md)")
ACTIONS = (np.random.default_rng(0).normal(0, 0.6, (20, 7)) + np.array([0.5, 0, -1.5, 0, 0, 0, 0])).astype(
    np.float32
)
SAMPLE = [
    ("object", "_object", "libero_goal", 7),
    ("object", "_object", "libero_object", 4),
    ("position", "_swap", "libero_spatial", 2),
    ("semantic", "_lan", "libero_10", 2),
    ("task", "_task", "libero_goal", 7),
]
EPISODE = 1


def task_of(group, task_id):
    return load_suite(group).tasks[task_id]


def own_loop(tasks):
    sys.path.insert(0, FILES)
    os.environ.update(MUJOCO_GL="egl", PYOPENGL_PLATFORM="egl")
    import libero.libero
    from libero.libero.envs.env_wrapper import OffScreenRenderEnv

    root, results = Path(libero.libero.__file__).parent, []
    assert root.is_relative_to(FILES)
    for folder, name in tasks:
        definition = root / "bddl_files" / folder / f"{name}.bddl"
        env = OffScreenRenderEnv(bddl_file_name=str(definition), use_camera_obs=False)
        env.seed(0)
        for _ in range(EPISODE + 1):
            env.reset()
        env.set_init_state(
            np.load(root / "init_files" / folder / f"{name}.pruned_init.npz")["states"][EPISODE]
        )
        for _ in range(10):
            env.step([0] * 6 + [-1])
        rows = [(env.step(action.tolist())[2], env.get_sim_state()) for action in ACTIONS]
        results.append((rows, env.sim.model.body_pos.copy(), env.language_instruction))
        env.close()
    return results


def our_loop(suites, tasks):
    results = []
    for suite, task in zip(suites, tasks, strict=True):
        simulator = suite.make_simulator(())
        simulator.reset(Episode(task, EPISODE, seed=0))
        rows = [(simulator.step(action, False), physics_state(simulator)) for action in ACTIONS]
        results.append((rows, simulator.scene.model.body_pos.copy(), simulator.begin_subtask(0).instruction))
    return results


@needs_libero
@needs_pro
def test_each_variants_states_equal_its_own_loops_and_the_changed_sentence_arrives():
    tasks = [task_of(group, task_id) for *_, group, task_id in SAMPLE]
    suites = [prepared(f"libero_pro_{variant}") for variant, *_ in SAMPLE]
    suites.append(prepared("libero_pro_task", sentence="original"))
    *ours, withheld = run_isolated(our_loop, suites, [*tasks, tasks[-1]], timeout_s=600)
    places = [(task.group + suffix, task.name) for task, (_, suffix, *_) in zip(tasks, SAMPLE, strict=True)]
    theirs = run_isolated(own_loop, places, timeout_s=600)
    for (rows, fixtures, _), (their_rows, their_fixtures, _) in zip(ours, theirs, strict=True):
        np.testing.assert_array_equal(fixtures, their_fixtures)
        np.testing.assert_array_equal([state for _, state in rows], [state for _, state in their_rows])
        assert [success for success, _ in rows] == [success for success, _ in their_rows]
    assert [sentence for *_, sentence in ours[3:]] == [sentence for *_, sentence in theirs[3:]]
    assert [result[2] for result in (ours[0], ours[4], withheld)] == [
        "turn on the stove",
        "turn off the stove",
        "turn on the stove",
    ]
    assert suites[-1].prepare().caveats == ("the changed sentence is withheld",)


@needs_libero
@needs_pro
def test_another_copy_of_the_task_files_is_refused_unless_only_its_line_ends_differ(tmp_path):
    for kind in ("bddl_files", "init_files"):
        for folder in Path(FILES, "libero/libero", kind).glob("*_swap"):
            shutil.copytree(folder, tmp_path / kind / folder.name)
    edited = next(tmp_path.glob("bddl_files/libero_goal_swap/turn_on*"))
    edited.write_bytes(edited.read_bytes().replace(b"\n", b"\r\n"))
    prepared("libero_pro_position", files=tmp_path)
    edited.write_text(edited.read_text().replace("Turnon", "Turnoff"))
    with pytest.raises(UsageError, match=r"libero_goal_swap files .* differ"):
        prepared("libero_pro_position", files=tmp_path)
    edited.unlink()
    with pytest.raises(UsageError, match=r"turn_on_the_stove\.bddl is missing"):
        prepared("libero_pro_position", files=tmp_path)


@pytest.mark.parametrize(
    ("suite", "options", "scores"),
    [
        ("libero_pro_position", {}, [0, 0, 21]),
        ("libero_pro_task", {"sentence": "original"}, [0, 0, 1]),
        ("libero_pro_task", {}, []),
    ],
)
def test_published_rows_stand_only_beside_the_protocol_that_they_ran_under(suite, options, scores):
    fields = dict(flatten(load_suite(suite, options).protocol.model_dump(mode="json")))
    fitting = [quote.result for quote in load_quotes() if quote.fits(fields)]
    assert [result.score for result in fitting] == scores
    assert all(bool(result.note) == bool(options) for result in fitting)
