import pytest

from tests.harness.support import NOISY, SPIED, events, results, run
from tests.harness.toys import DOT
from udvla_bench import Simulators, UsageError, evaluate


def test_warm_simulators_serve_several_policies_with_the_results_of_cold_ones(tmp_path):
    log, policies = tmp_path / "log", {"a": NOISY, "b": "random", "c": NOISY}
    with Simulators(SPIED, suite_options={"log": log}, workers=1) as simulators:
        for name, policy in policies.items():
            evaluate(simulators, policy, episodes=3, out=tmp_path / name, progress=False)
        with pytest.raises(UsageError, match="to Simulators"):
            evaluate(simulators, "random", workers=2)
    assert len(events(log, "built")) == 1
    assert results(tmp_path / "c") == results(run(tmp_path / "cold", episodes=3).folder)


def test_simulators_outlive_an_interrupted_evaluation(tmp_path):
    def interrupted(observation):
        raise KeyboardInterrupt

    with Simulators(DOT, workers=1) as simulators:
        with pytest.raises(KeyboardInterrupt):
            evaluate(simulators, interrupted, episodes=2, out=tmp_path / "a", progress=False)
        assert evaluate(simulators, "expert", episodes=2, out=tmp_path / "b", progress=False).score == 100


def test_a_run_has_its_headline_and_a_flat_summary(tmp_path):
    chains = run(tmp_path, episodes=4)
    summary, scores = chains.summary(), chains.episodes["score"]
    assert chains.interval[0] < chains.score == summary["score"] == pytest.approx(scores.mean())
    assert summary["in_a_row/2"] == pytest.approx(100 * (scores >= 2).mean())
    assert all(isinstance(value, int | float) for value in summary.values())
