import http.client
import json
import socket
import subprocess
import warnings
from pathlib import Path

import msgpack
import numpy as np
import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from tests.remote.servers import PROGRAM, connected, observe, our_server, peer, scripted
from udvla_bench import UsageError, evaluate
from udvla_bench.running.serving.codec import MAX_FRAME_BYTES, OPENPI

POLICIES = Path(__file__).with_name("served.py")
MIRROR = ("--suite", "libero", "--policy", f"{POLICIES}:Mirror")
KEY = "s3cret-key"
REQUEST = {
    "observation/image": np.zeros((224, 224, 3), np.uint8),
    "observation/wrist_image": np.zeros((224, 224, 3), np.uint8),
    "observation/state": np.arange(8.0),
    "prompt": "open the drawer",
}


@pytest.fixture(scope="module")
def server():
    with our_server(*MIRROR, "--seed", "11", key=KEY) as (url, process):
        yield url
        process.terminate()
        log = process.communicate(timeout=30)[1]
        assert process.returncode == 0
        assert KEY not in log
        assert "Traceback" not in log


@pytest.fixture
def url(server, monkeypatch):
    monkeypatch.setenv("UDVLA_API_KEY", KEY)
    monkeypatch.setenv("no_proxy", "*")
    return server


def raw_connection(url):
    return connect(url, additional_headers={"Authorization": f"Api-Key {KEY}"})


@pytest.fixture
def client(url):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # its way of calling websockets
        stock = peer("openpi_client.websocket_client_policy").WebsocketClientPolicy(url, api_key=KEY)
    yield stock
    stock._ws.close()


def test_it_listens_on_loopback_and_answers_health_checks_without_a_key(url):
    assert url.startswith("ws://127.0.0.1:")
    client = http.client.HTTPConnection(url.removeprefix("ws://"))
    client.request("GET", "/healthz")
    assert client.getresponse().status == 200


@pytest.mark.parametrize("key", ["", KEY + "x", KEY[:-1]])
def test_a_wrong_key_is_refused(url, monkeypatch, key):
    monkeypatch.setenv("UDVLA_API_KEY", key)
    with pytest.raises(UsageError, match="HTTP 401; set UDVLA_API_KEY"):
        connected("openpi", url)


def test_the_real_openpi_client_is_served(client):
    assert (
        client.get_server_metadata()["udvla_bench"]["info"]["settings"]["served"]["name"]
        == "served.py:Mirror"
    )
    replies = [client.infer(request) for request in (REQUEST, REQUEST, {**REQUEST, "prompt": "close it"})]
    np.testing.assert_array_equal(replies[0]["actions"], np.tile(np.arange(7), (3, 1)))
    seen = [[reply["stats"][name] for name in ("seed", "step", "subtask", "height")] for reply in replies]
    assert seen == [[11, 0, 0, 256], [11, 3, 0, 256], [11, 6, 1, 256]]
    assert replies[0]["server_timing"]["infer_ms"] > 0


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"observation/image": np.zeros((3, 8, 8), np.uint8)}, "'observation/image'"),
        ({"observation/wrist_image": np.zeros((8, 8, 3))}, "uint8"),
        ({"observation/state": np.zeros(3)}, "'observation/state' must hold"),
        ({"prompt": None}, "'prompt'"),
        ({"prompt": "fail"}, "asked to fail"),
        ({"udvla_bench": {"seq": 1}}, "Malformed request"),
    ],
)
def test_the_real_openpi_client_is_told_what_went_wrong(client, changes, message):
    with pytest.raises(RuntimeError, match=message):
        client.infer({**REQUEST, **changes})


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (
            msgpack.packb({"a": {b"__ndarray__": 1, b"data": bytes(8), b"dtype": "O", b"shape": [1]}}),
            "refused",
        ),
        (b"\x91" * 5000, "nested"),
    ],
    ids=["object array", "deep nesting"],
)
def test_bad_frames_end_their_connection_only(url, frame, message):
    with raw_connection(url) as good, raw_connection(url) as bad:
        good.recv(), bad.recv()
        bad.send(frame)
        assert message in bad.recv(timeout=30)
        good.send(OPENPI.pack(REQUEST))
        assert OPENPI.unpack(good.recv(timeout=30))["actions"].shape == (3, 7)


def test_an_oversized_frame_is_refused_from_its_header(url):
    with raw_connection(url) as connection:
        connection.recv()
        connection.socket.sendall(b"\x82\xff" + (MAX_FRAME_BYTES + 1).to_bytes(8, "big") + bytes(4))
        with pytest.raises(ConnectionClosed, match="1009"):
            connection.recv(timeout=30)


def test_batches_seeds_statistics_and_predictions_survive(url):
    batch = [observe(rollout=n, seed=2**32 - 1 - n, wants_prediction=n == 0) for n in range(3)]
    with connected("openpi", url) as policy:
        assert policy.max_batch == 4
        *chunks, failed = policy.act([*batch, observe(rollout=3, instruction="fail")])
    assert [(c.stats["batch"], c.stats["seed"]) for c in chunks] == [(4, o.seed) for o in batch]
    np.testing.assert_array_equal(chunks[0].predicted["main"], 255 - batch[0].images["main"])
    assert chunks[1].predicted == {}
    assert "ValueError: asked to fail" in str(failed)


def test_clients_do_not_share_state_and_ended_episodes_are_dropped(url):
    with connected("openpi", url) as one, connected("openpi", url) as other:
        stats = [policy.act([observe()])[0].stats for policy in (one, one, other, one)]
        assert [s["calls"] for s in stats] == [1, 2, 1, 3]
        one.end_rollout(0)
        assert one.act([observe(rollout=1)])[0].stats["open"] == 2


def test_another_benchmark_or_idle_options_are_refused(url):
    with pytest.raises(UsageError, match="differs from this one in: benchmark"):
        connected("openpi", url, "calvin")
    with pytest.raises(UsageError, match="Leave out -P execute"):
        connected("openpi", url, execute=2)


def test_a_reply_with_the_wrong_number_is_an_error_and_so_are_the_connections_other_episodes(url):
    with raw_connection(url) as connection:
        greeting = connection.recv()

    async def stuck(connection):
        await connection.send(greeting)
        async for _ in connection:
            chunk = {"actions": np.zeros((1, 7)), "stats": {}, "predicted": {}}
            await connection.send(OPENPI.pack({"udvla_bench": {"seq": 1, "chunks": [chunk]}}))

    with scripted(stuck) as stuck_url, connected("openpi", stuck_url) as policy:
        assert policy.act([observe()])[0].actions.shape == (1, 7)
        assert "number 1 for 2" in str(policy.act([observe(rollout=1)])[0])
        assert "number 1 for 2" in str(policy.act([observe()])[0])


def test_a_port_in_use_is_bad_input():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        words = [PROGRAM, "serve", *MIRROR, "--port", str(taken.getsockname()[1])]
        done = subprocess.run(words, capture_output=True, text=True, timeout=120, check=False)
    assert (done.returncode, "Cannot listen" in done.stderr) == (2, True)


def records(run):
    lines = map(json.loads, (run.folder / "episodes.jsonl").read_text().splitlines())
    untimed = [{key: value for key, value in line.items() if "seconds" not in key} for line in lines]
    return sorted(untimed, key=lambda line: line["episode"])


def test_a_served_run_equals_a_local_one_and_notices_other_weights(tmp_path):
    weights = tmp_path / "weights"
    weights.write_text("first")
    name, settings = f"{POLICIES}:Wanderer", {"episodes": 3, "seed": 5}
    words = ("--suite", "tabletop", "--policy", name, "--checkpoint", str(weights))
    local = evaluate("tabletop", name, checkpoint=str(weights), workers=1, out=tmp_path / "local", **settings)
    with our_server(*words) as (url, process), connected("openpi", url, "tabletop") as policy:
        settings |= {"policy_options": {"url": url}, "out": tmp_path / "served"}
        served = evaluate("tabletop", "openpi", workers=2, **settings)
        assert records(served) == records(local)
        assert sum(record["score"] for record in records(local)) > 0
        for field in ("fingerprint", "training_split", "caveats"):
            assert getattr(served.header.policy, field) == getattr(local.header.policy, field)
        with pytest.raises(InvalidStatus, match="403"):
            connect(url, origin="https://example.org", proxy=None)

        process.kill()
        process.wait()
        weights.write_text("second")
        with our_server(*words, "--port", url.rpartition(":")[2]):
            assert "no longer the server" in str(policy.act([observe("tabletop")])[0])
            with pytest.raises(UsageError, match="the checkpoint's content"):
                evaluate("tabletop", "openpi", workers=1, **settings)
