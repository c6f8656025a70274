import threading

import pytest

from tests.harness.plugins import HERE
from tests.harness.support import events, lines, results, run, wait_until
from udvla_bench.core import machine
from udvla_bench.running.cluster import workers_that_fit
from udvla_envs.tabletop.suite import Tabletop

PLACED = f"{HERE}:Placed"


def places(result, kind):
    return {name for record in result.records for name in record.decode if name.startswith(kind)}


def test_the_default_worker_count_follows_cores_and_memory():
    assert workers_that_fit(8, 100 * Tabletop.worker_memory_gb, Tabletop) == 8
    assert workers_that_fit(8, 3.5 * Tabletop.worker_memory_gb, Tabletop) == 3


def test_each_gpu_gets_a_replica_and_the_renderers_of_its_workers(tmp_path, monkeypatch):
    monkeypatch.setattr(machine, "gpu_names", lambda: ("one", "two"))
    log = tmp_path / "log"
    spread = run(tmp_path / "two", PLACED, episodes=4, workers=2, gpus=2, suite_options={"log": log})
    assert places(spread, "gpu") == {"gpu 0", "gpu 1"}
    assert len(places(spread, "pid")) == 2
    renderer_of = {pid: gpu for (_, gpu), pid in events(log, "built")}
    for (_, episode), pid in events(log, "reset"):
        assert f"gpu {renderer_of[pid]}" in spread.records[episode].decode
    assert results(spread.folder) == results(run(tmp_path / "one", PLACED, episodes=4).folder)


@pytest.fixture
def two_nodes(monkeypatch):
    """Each node claims a GPU, which Ray only counts, so that each also gets a policy replica."""
    for name, value in {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}.items():
        monkeypatch.setenv(name, value)
    utilities = pytest.importorskip("ray.cluster_utils", reason="the ray extra is not installed")
    # Ray's API server reports to its makers even with usage statistics off, and nothing here needs it.
    monkeypatch.setattr("ray._private.node.Node.start_api_server", lambda *_, **__: None)
    cluster = utilities.Cluster(shutdown_at_exit=False)
    node = {"num_cpus": 1, "num_gpus": 1, "node_ip_address": "127.0.0.1", "object_store_memory": 100 * 2**20}
    try:
        cluster.add_node(include_dashboard=False, **node)
        yield cluster, cluster.add_node(**node)
    finally:
        cluster.shutdown()


def test_ray_gives_the_same_records_also_when_a_node_is_killed(tmp_path, two_nodes):
    cluster, second_node = two_nodes
    expected = results(run(tmp_path / "local", PLACED, episodes=30).folder)
    on_ray = {"episodes": 30, "workers": 2, "ray_address": cluster.address}

    log = tmp_path / "log"
    run(tmp_path / "whole", PLACED, suite_options={"log": log}, **on_ray)
    assert results(tmp_path / "whole") == expected
    assert len({pid for _, pid in events(log, "reset")}) == 2

    def kill_node_midway():
        wait_until(lambda: len({tuple(line["decode"]) for line in lines(tmp_path / "killed")}) == 2, 300)
        second_node.kill_all_processes(check_alive=False)

    killer = threading.Thread(target=kill_node_midway)
    killer.start()
    run(tmp_path / "killed", PLACED, gpus=2, **on_ray)
    killer.join()
    assert results(tmp_path / "killed") == expected
    assert any(line["status"] == "error" for line in lines(tmp_path / "killed"))
