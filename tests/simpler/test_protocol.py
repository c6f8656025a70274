import numpy as np
import pytest

from udvla_bench import UsageError, load_suite
from udvla_envs.simpler.tasks import TASKS, ms2_eggplant_layout, training_layout


def protocol(**options):
    return load_suite("simpler_widowx", options).protocol


def test_the_default_is_the_official_evaluation():
    suite = load_suite("simpler_widowx")
    assert suite.protocol.success_rule == "last_step"
    assert suite.protocol.step_limits == {"spoon": 60, "carrot": 60, "stack": 60, "eggplant": 120}
    assert [task.episodes for task in suite.tasks] == [24] * 4


def test_whatever_changes_a_score_changes_the_protocol():
    port = protocol(backend="ms3")
    assert protocol(backend="ms2") != port
    assert protocol(backend="ms3", eggplant_layouts="ms2") != port
    assert protocol(backend="ms2", eggplant_layouts="ms2") == protocol(backend="ms2")
    assert set(protocol(step_limit="150").step_limits.values()) == {150}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"backend": "ms4"}, "'ms2' or 'ms3'"),
        ({"backnd": "ms3"}, "Did you mean 'backend'"),
        ({"step_limit": "0"}, "step_limit"),
        ({"step_limit": "1e12"}, "step_limit"),
        ({"eggplant_layouts": "ms3"}, "'own' or 'ms2'"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(UsageError, match=message):
        protocol(**options)


def test_ms2_eggplant_layouts_cover_eight_cells_at_three_yaws():
    layouts = [ms2_eggplant_layout(episode_id) for episode_id in range(24)]
    assert len(set(layouts)) == 24
    assert len({layout.source for layout in layouts}) == 8
    assert (*layouts[14].source, layouts[14].yaw) == pytest.approx((-0.095, 0.191, -np.pi / 4))


@pytest.mark.parametrize("task", TASKS.values(), ids=TASKS)
def test_training_layouts_follow_the_seed_and_keep_the_objects_apart(task):
    layouts = [training_layout(task, seed) for seed in range(100)]
    assert len(set(layouts)) == 100
    assert training_layout(task, 7) == layouts[7]
    assert min(np.linalg.norm(np.subtract(layout.source, layout.target)) for layout in layouts) >= 0.14
