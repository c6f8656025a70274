"""The machines, workers and policy processes that several runs can share."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property, partial
from typing import Any

from udvla_bench.core.acting import global_generators_kept
from udvla_bench.core.errors import UsageError, require_extra
from udvla_bench.core.finding import file_of, find_plugin
from udvla_bench.core.plugins import PolicyRequest
from udvla_bench.core.process import Process, ProcessError
from udvla_bench.core.suite import Protocol
from udvla_bench.records.identity import ChangedRun
from udvla_bench.running.cluster import Cluster, ThisMachine, launch_policy_process
from udvla_bench.running.policy_host import LoadedPolicy, PolicyHost, ThisProcess
from udvla_bench.running.pool import Pool
from udvla_bench.running.replica import Replica
from udvla_bench.running.settings import Placement

_CLOSE_TIMEOUT_S = 5


class Replicas:
    """All copies of one policy."""

    def __init__(self, replicas: list[Replica], timeout_s: float) -> None:
        self.all, self._timeout_s = replicas, timeout_s

    def check(self, protocol: Protocol) -> Sequence[str]:
        """Import the policy and let it check the machine, which comes before all costly work."""
        return self._on_each(PolicyHost.check, protocol)[0]

    def load(self, protocol: Protocol) -> LoadedPolicy:
        loaded: list[LoadedPolicy] = self._on_each(PolicyHost.load, protocol)
        if any(_described(other) != _described(loaded[0]) for other in loaded):
            raise UsageError("The policy's replicas differ. Give every node the same code and checkpoint.")
        self.policy = min(loaded, key=lambda each: each.max_batch)
        return self.policy

    def serving(self, slot: int) -> Replica | None:
        """None if the policy is gone. One that cannot interleave serves its own slot only."""
        live = [replica for replica in self.all if not replica.lost]
        if len(live) < len(self.all) and not (live and self.policy.interleaves):
            return None
        return live[slot % len(live)]

    def _on_each(self, method: Any, protocol: Protocol) -> list[Any]:
        def call(replica: Replica) -> Any:
            return replica.process.call(
                method, protocol, replica.gpu, timeout_s=self._timeout_s, downloads=True
            )

        try:
            if len(self.all) == 1:
                return [call(self.all[0])]
            return [future.result() for future in [each.executor.submit(call, each) for each in self.all]]
        except ProcessError as error:
            slow = (
                " If it is just slow, raise --policy-timeout." if error.reason.startswith("no answer") else ""
            )
            raise UsageError(f"The policy failed to load: {error}.{slow}") from None


class Resources:
    def __init__(self, placement: Placement, *, isolate_policies: bool = False) -> None:
        """With `isolate_policies`, installed policies get their own process, as those in files do."""
        self.placement = placement
        self.pool = Pool()
        self._isolate_policies = isolate_policies
        self._spare: list[tuple[Process, int | None]] = []
        """The processes of the last installed policy, which may still hold its weights."""

    @cached_property
    def cluster(self) -> Cluster:
        if self.placement.ray_address is None:
            return ThisMachine(self.placement.gpus)
        require_extra("ray", "ray")
        from udvla_bench.running.ray_cluster import RayCluster

        return RayCluster(self.placement.ray_address, self.placement.gpus)

    @contextmanager
    def replicas(self, request: PolicyRequest, timeout_s: float) -> Iterator[Replicas]:
        """Places for the policy, which is not yet imported there."""
        named = [request.policy, *(each.split(",")[0] for each in request.wrappers if isinstance(each, str))]
        is_installed = isinstance(request.policy, str) and not any(map(file_of, named))
        with ExitStack() as cleanup:
            replicas = []
            for process, gpu in self._processes(request, is_installed):
                if isinstance(process, ThisProcess):
                    cleanup.enter_context(global_generators_kept())
                    replica = Replica(process, gpu, self.pool.calling_thread, timeout_s)
                else:
                    replica = Replica(process, gpu, cleanup.enter_context(ThreadPoolExecutor(1)), timeout_s)
                cleanup.callback(self._finish, replica, keep=is_installed)
                replicas.append(replica)
            try:
                for replica in replicas:
                    replica.process.build(partial(PolicyHost, request), timeout_s + _CLOSE_TIMEOUT_S)
                yield Replicas(replicas, timeout_s)
            except BaseException as error:
                # After any other failure a call may be under way, whose reply would answer the next one.
                for replica in () if isinstance(error, ChangedRun) else replicas:
                    replica.stop()
                raise

    def close(self) -> None:
        self.pool.close()
        self._drop_spare()
        if "cluster" in vars(self):
            self.cluster.close()

    def __enter__(self) -> "Resources":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _processes(self, request: PolicyRequest, is_installed: bool) -> list[tuple[Process, int | None]]:
        gpus = self.placement.gpus
        if gpus is None and not file_of(request.policy):
            isolated = self._isolate_policies and isinstance(request.policy, str)
            if not (isolated and getattr(find_plugin("policy", request.policy), "own_process", True)):
                return [(ThisProcess(), None)]
        if is_installed and len(self._spare) == (gpus or 1):
            processes, self._spare = self._spare, []
            return processes
        self._drop_spare()
        if gpus is None:
            return [(launch_policy_process(), None)]
        if gpus > (found := self.cluster.count_gpus()):
            raise UsageError(f"--gpus {gpus} asks for more GPUs than the {found} visible. Ask for fewer.")
        return [self.cluster.launch_replica(number) for number in range(gpus)]

    def _finish(self, replica: Replica, keep: bool) -> None:
        """Close the policy, without waiting for one that is busy or gone."""
        process, is_sound = replica.process, not replica.lost
        if isinstance(process, ThisProcess):
            replica.stop()
            process.call(PolicyHost.close)
            return
        if is_sound:
            closing = replica.executor.submit(process.call, PolicyHost.close, timeout_s=_CLOSE_TIMEOUT_S)
            is_sound = False
            with suppress(Exception):
                closing.result(_CLOSE_TIMEOUT_S)
                is_sound = True
        replica.stop()
        if is_sound and keep:
            self._spare.append((process, replica.gpu))
        else:
            process.close()

    def _drop_spare(self) -> None:
        for process, _ in self._spare:
            process.close()
        self._spare = []


def _described(policy: LoadedPolicy) -> dict[str, Any]:
    return policy.record.model_dump(exclude={"origin", "revision"})
