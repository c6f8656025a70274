"""openpi's server is not on PyPI, so these servers are scripted, on openpi-client's real codec."""

import asyncio
import logging
import socket
import time
from contextlib import contextmanager

import numpy as np
import pytest

from tests.remote.servers import connected, observe, peer, scripted
from udvla_bench import Chunk, UsageError
from udvla_policies.remote.connection import ServerError

wire = peer("openpi_client.msgpack_numpy")

ACTIONS = np.arange(70, dtype=np.float32).reshape(10, 7)
REPLY = wire.packb({"actions": ACTIONS, "server_timing": {"infer_ms": 1.0}})


async def answer(connection, request):
    await connection.send(REPLY)


@contextmanager
def openpi_server(respond=answer, metadata=None, **settings):
    requests = []

    async def handler(connection):
        await connection.send(wire.packb(metadata or {}))
        async for frame in connection:
            requests.append({**wire.unpackb(frame), "connection": connection.id})
            await respond(connection, requests[-1])

    with scripted(handler, **settings) as url:
        yield url, requests


def test_libero_requests_are_those_of_openpis_example():
    observation = observe()
    with openpi_server() as (url, requests), connected("openpi", url) as policy:
        (chunk,) = policy.act([observation])
    resize = peer("openpi_client.image_tools").resize_with_pad
    expected = {
        "observation/image": resize(observation.images["main"], 224, 224),
        "observation/wrist_image": resize(observation.images["wrist"], 224, 224),
        "observation/state": observation.state,
        "prompt": "open the drawer",
        "connection": requests[0]["connection"],
    }
    np.testing.assert_equal(requests, [expected])
    np.testing.assert_array_equal(chunk.actions, ACTIONS[:5])


def test_keys_and_sizes_can_be_mapped():
    async def respond(connection, request):
        await connection.send(wire.packb({"plan": ACTIONS}))

    keys = {
        "main_key": "top",
        "wrist_key": "none",
        "state_key": "",
        "prompt_key": "text",
        "actions_key": "plan",
    }
    with openpi_server(respond) as (url, requests), connected("openpi", url, "calvin", **keys) as policy:
        assert policy.needs.cameras == ("main",)
        (chunk,) = policy.act([observe("calvin")])
    assert requests[0].keys() == {"top", "text", "connection"}
    assert requests[0]["top"].shape == (200, 200, 3)
    np.testing.assert_array_equal(chunk.actions, ACTIONS)


def test_episodes_are_in_flight_together_and_each_subtask_has_its_own_connection():
    async def respond(connection, request):
        while len(requests) < 3:
            await asyncio.sleep(0.005)
        await connection.send(wire.packb({"actions": request["observation/state"][:7]}))

    with openpi_server(respond) as (url, requests), connected("openpi", url, timeout_s=10) as policy:
        chunks = policy.act([observe(rollout=n, state=np.full(8, n), instruction=str(n)) for n in range(3)])
        policy.act([observe(instruction="0")])
        policy.act([observe(subtask=1)])
    assert [chunk.actions[0, 0] for chunk in chunks] == [0, 1, 2]
    assert len({request["connection"] for request in requests if request["prompt"] == "0"}) == 1
    assert len({request["connection"] for request in requests}) == 4


async def raises(connection):
    await connection.send("Traceback ...\nKeyError: 'observation/joints'")
    await connection.close(1011)


async def late(connection):
    await asyncio.sleep(1.5)
    await connection.send(REPLY)


async def drops(connection):
    connection.transport.abort()


FAULTS = {
    "KeyError: 'observation/joints'": raises,
    "no reply in 1 s": late,
    "connection lost": drops,
    "Undecodable": lambda connection: connection.send(b"\xc1"),
    "without 'actions'": lambda connection: connection.send(wire.packb({})),
    "expected finite": lambda connection: connection.send(wire.packb({"actions": ACTIONS * np.nan})),
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_fault_is_an_error_for_its_episode_alone(message):
    async def respond(connection, request):
        await (FAULTS[message](connection) if request["prompt"] == "bad" else connection.send(REPLY))

    with openpi_server(respond) as (url, _), connected("openpi", url, timeout_s=1) as policy:
        bad, good = policy.act([observe(instruction="bad"), observe(rollout=1)])
        same_episode, next_attempt = policy.act([observe(), observe(rollout=2)])
    assert message in str(bad)
    assert list(map(type, (bad, good, same_episode, next_attempt))) == [
        ServerError,
        Chunk,
        ServerError,
        Chunk,
    ]


def test_a_second_reply_is_not_taken_for_the_next_answer():
    async def twice(connection, request):
        await connection.send(REPLY)
        await connection.send(REPLY)

    with openpi_server(twice) as (url, _), connected("openpi", url) as policy:
        policy.act([observe()])
        time.sleep(0.3)
        assert "out of sequence" in str(policy.act([observe()])[0])


def test_a_server_that_stops_reading_times_out():
    async def deaf(connection):
        await connection.send(wire.packb({}))
        connection.transport.pause_reading()
        await asyncio.Future()

    with scripted(deaf) as url, connected("openpi", url, image_size=1500, timeout_s=0.5) as policy:
        assert "no reply in 0.5 s" in str(policy.act([observe()])[0])


def test_a_run_is_tied_to_the_metadata_and_to_the_url_or_model_name():
    metadata = {"reset_pose": np.zeros(6)}
    with openpi_server(metadata=metadata) as (first, _), openpi_server(metadata=metadata) as (second, _):

        def fingerprints(**options):
            with (
                connected("openpi", first, **options) as one,
                connected("openpi", second, **options) as other,
            ):
                assert (one.info.fingerprint is None) == ("model" not in options)
                return {one.info.settings["server"], other.info.settings["server"]}

        assert (len(fingerprints()), len(fingerprints(model="pi0"))) == (2, 1)
        with connected("openpi", first) as policy:
            metadata["reset_pose"] += 1
            assert "no longer the server" in str(policy.act([observe()])[0])


def test_secrets_reach_the_server_and_nothing_else(monkeypatch, caplog):
    async def quotes(connection, request):
        await connection.send(f"{connection.request.headers['Authorization']} {connection.request.path}")

    monkeypatch.setenv("UDVLA_API_KEY", "s3cret\n")
    caplog.set_level(logging.DEBUG)
    quiet = logging.Logger("scripted", logging.CRITICAL)
    with (
        openpi_server(quotes, logger=quiet) as (url, _),
        connected("openpi", f"{url}/?token=s3same") as policy,
    ):
        (error,) = policy.act([observe()])
    assert str(error).endswith("Api-Key *** /?***")
    assert (
        "s3"
        not in f"{policy.info} {policy.options} {policy.options.model_dump()} {policy.endpoint} {caplog.text}"
    )


def test_redirects_are_not_followed():
    with openpi_server() as (target, _):

        def redirect(connection, request):
            response = connection.respond(302, "")
            response.headers["Location"] = target
            return response

        with openpi_server(process_request=redirect) as (url, _), pytest.raises(UsageError, match="HTTP 302"):
            connected("openpi", url)


@pytest.mark.parametrize("policy", ["openpi", "vla-eval"])
def test_an_unreachable_server_is_refused_before_the_run(policy):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(UsageError, match="cannot connect"):
            connected(policy, f"127.0.0.1:{unused.getsockname()[1]}")


def test_the_wrong_protocol_is_named():
    with openpi_server() as (url, _), pytest.raises(UsageError, match=r"not vla-eval's.*--policy"):
        connected("vla-eval", url)


@pytest.mark.parametrize(
    "url", ["", "ftp://s3cret", "ws://:1", "ws://127.0.0.1:s3cret", "ws://me:s3cret@127.0.0.1:0"]
)
def test_bad_urls_are_refused_without_an_echo(url):
    with pytest.raises(UsageError, match="url") as refusal:
        connected("openpi", url)
    assert "s3cret" not in str(refusal.value)
