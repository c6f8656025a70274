"""Every installed benchmark keeps the contract and works under Gymnasium, on its real simulator."""

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from tests.harness.plugins import HERE
from udvla_bench import UsageError, load_suite
from udvla_bench.core.entry_points import installed
from udvla_bench.testing import check_suite

# The original SimplerEnv drifts by up to 1.5 mm with what its process ran before.
TOLERANCE_BY_BACKEND = {"ms2": 5e-3}


# LIBERO's suites share a simulator that is slow to build, so two stand for the others.
SUITES = [name for name in installed("suite") if "libero" not in name or name in ("libero_goal", "libero_90")]


@pytest.fixture(scope="module", params=SUITES)
def suite_name(request):
    try:
        load_suite(request.param).prepare()
    except UsageError as error:
        pytest.skip(str(error))
    return request.param


def test_the_suite_keeps_the_contract(suite_name):
    backend = load_suite(suite_name).protocol.settings.get("backend")
    check_suite(suite_name, tolerance=TOLERANCE_BY_BACKEND.get(backend, 0))


@pytest.mark.filterwarnings("ignore:.*(infinity|symmetric and normalized)")
def test_the_suite_passes_gymnasiums_checker(suite_name):
    with gymnasium.make(f"udvla_bench.gym:{suite_name}", render_mode="rgb_array") as env:
        check_env(env.unwrapped, skip_render_check=suite_name != "tabletop")


def test_a_gymnasium_episode_follows_the_harness_rules():
    with gymnasium.make("udvla_bench.gym:tabletop", cameras=["wrist"]) as env:
        observation, info = env.reset(options={"episode": 7})
        assert (set(observation), info["episode"]) == ({"wrist", "state", "instruction"}, 7)
        with pytest.raises(ValueError, match="NaN"):
            env.step(np.full(7, np.nan))
        limit = load_suite("tabletop").protocol.step_limits["tabletop"]
        endings = [env.step(np.zeros(7))[1:4] for _ in range(limit)]
        assert endings == [(0, False, False)] * (limit - 1) + [(0, False, True)]


def test_the_check_catches_a_simulator_that_remembers():
    with pytest.raises(AssertionError, match="depends on the one before"):
        check_suite(f"{HERE}:Remembering")
