"""Every installed policy keeps the contract."""

from contextlib import ExitStack

import numpy as np
import pytest

from tests.harness.plugins import Blind
from tests.remote.servers import our_server, peer, vla_eval_server
from udvla_bench import Chunk
from udvla_bench.core.entry_points import installed
from udvla_bench.testing import check_policy


def required_options(name, folder, servers):
    if name == "replay":
        np.savez(folder / "actions.npz", actions=np.ones((4, 7)))
        return {"actions": folder / "actions.npz"}
    if name == "openpi":
        return {"url": servers.enter_context(our_server("--suite", "tabletop", "--policy", "random"))[0]}
    if name == "vla-eval":

        class Brightness(peer("vla_eval.model_servers.predict").PredictModelServer):
            def predict(self, observation, context):
                return {"actions": np.full(7, observation["images"]["main"].mean() / 255)}

        return {"url": servers.enter_context(vla_eval_server(Brightness()))}
    return {}


# Those two have no weights for the tabletop, and are checked with their own tests.
@pytest.mark.parametrize("name", sorted(installed("policy").keys() - {"univla", "lerobot"}))
def test_the_policy_keeps_the_contract(name, tmp_path):
    with ExitStack() as servers:
        check_policy(name, "tabletop", options=required_options(name, tmp_path, servers))


def test_the_check_catches_a_policy_that_shares_one_generator():
    class Sharing(Blind):
        max_batch = 4
        generator = np.random.default_rng(0)

        def act(self, observations):
            return [Chunk(self.generator.random((2, 7))) for _ in observations]

    with pytest.raises(AssertionError, match="depend on the batch or on earlier episodes"):
        check_policy(Sharing, "tabletop")
