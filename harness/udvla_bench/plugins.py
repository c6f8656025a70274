"""Finds suites, policies, trainers and commands: by entry point, or in a user's file."""

import importlib.util
import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

import cloudpickle

from udvla_bench.entry_points import load_entry_point
from udvla_bench.errors import UsageError, describe_exception, unknown_name
from udvla_bench.hashing import fingerprint
from udvla_bench.options import Options, parse_options
from udvla_bench.policy import Chunk, Observation, Policy, PolicySetup
from udvla_bench.suite import Protocol, Suite

PolicyLike = str | type[Policy] | Callable[[Observation], Any]
"""A plugin's name, "path/to/file.py:name", a policy class, or a function of one observation."""


def load_suite(name: str, options: Mapping[str, Any] | None = None) -> Suite:
    """Build the suite that a plugin's name or "path/to/file.py:name" gives. It is not yet prepared."""
    suite_type = find_plugin("suite", name)
    if not (inspect.isclass(suite_type) and issubclass(suite_type, Suite)):
        raise UsageError(f"{name} is not a suite. Name a subclass of udvla_bench.Suite.")
    return suite_type(parse_options(suite_type.options_type, options or {}, f"suite {short_name(name)}"))


def load_policy(
    policy: PolicyLike,
    protocol: Protocol,
    *,
    checkpoint: str | None = None,
    options: Mapping[str, Any] | None = None,
    gpu: int | None = None,
) -> Policy:
    """Load a policy for a suite's protocol, refusing it if its needs are not met."""
    return choose_policy(policy, checkpoint, options or {}).load(protocol, gpu)


@dataclass(frozen=True)
class PolicyChoice:
    """A policy found and its options checked, with nothing loaded yet."""

    name: str
    source: Any
    """The class or function."""
    options: Options
    checkpoint: str | None

    def load(self, protocol: Protocol, gpu: int | None) -> Policy:
        setup = PolicySetup(protocol, self.checkpoint, gpu)
        is_class = inspect.isclass(self.source)
        policy = self.source(self.options, setup) if is_class else FunctionPolicy(self.source, setup)
        self._check_needs(policy, protocol)
        return policy

    def _check_needs(self, policy: Policy, protocol: Protocol) -> None:
        missing = [camera for camera in policy.needs.cameras or () if camera not in protocol.cameras]
        if missing:
            raise UsageError(
                f"Policy {self.name} needs the camera {', '.join(missing)}, but {protocol.benchmark} has "
                f"only {', '.join(protocol.cameras)}. Use a policy or checkpoint made for this suite."
            )
        if policy.needs.action_convention not in (None, protocol.action.convention):
            raise UsageError(
                f"Policy {self.name} gives {policy.needs.action_convention} actions, but this suite takes "
                f"{protocol.action.convention}. Use a matching checkpoint, or see the suite's options with "
                "`udvla-bench list`."
            )


def choose_policy(policy: PolicyLike, checkpoint: str | None, options: Mapping[str, Any]) -> PolicyChoice:
    source: Any = find_plugin("policy", policy) if isinstance(policy, str) else policy
    name = short_name(policy)
    is_class = inspect.isclass(source)
    if not (issubclass(source, Policy) if is_class else callable(source)):
        raise UsageError(
            f"{name} is not a policy. Give a udvla_bench.Policy subclass, or a function of one observation."
        )
    policy_type = source if is_class else FunctionPolicy
    if checkpoint is not None and not policy_type.takes_checkpoint:
        raise UsageError(f"Policy {name} takes no checkpoint. Leave out --checkpoint.")
    parsed = parse_options(policy_type.options_type, options, f"policy {name}")
    return PolicyChoice(name, source, parsed, checkpoint)


class FunctionPolicy(Policy[Options]):
    def __init__(self, function: Callable[[Observation], Any], setup: PolicySetup) -> None:
        super().__init__(Options(), setup)
        self._function = function

    def act(self, observations: Sequence[Observation]) -> list[Chunk]:
        results = map(self._function, observations)
        return [result if isinstance(result, Chunk) else Chunk(result) for result in results]


def short_name(plugin: object) -> str:
    """The name that records give a plugin: without the folder, so that moving its file changes nothing."""
    if isinstance(plugin, str):
        return Path(plugin).name
    return getattr(plugin, "__name__", type(plugin).__name__)


def find_plugin(kind: str, name: str) -> Any:
    if name.endswith(".py"):
        raise UsageError(f"Say which {kind} in {name} to use: {name}:NAME")
    file, _, attribute = name.rpartition(":")
    if not file.endswith(".py"):
        return load_entry_point(kind, name)
    module = _import_file(Path(file).expanduser().resolve())
    if not hasattr(module, attribute):
        own = [
            key for key, value in vars(module).items() if getattr(value, "__module__", "") == module.__name__
        ]
        raise unknown_name(f"{kind} in {file},", attribute, own)
    return getattr(module, attribute)


def _import_file(path: Path) -> ModuleType:
    if not path.is_file():
        raise UsageError(f"There is no file {path}. Check the path before the colon.")
    name = f"{path.stem.replace('.', '_')}_{fingerprint(str(path))}"
    module = importlib.util.module_from_spec(importlib.util.spec_from_file_location(name, path))  # type: ignore[arg-type]
    sys.modules[name] = module
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    try:
        # Not the loader's cached bytecode, which misses an edit that keeps the size within one second.
        exec(compile(path.read_bytes(), path, "exec"), vars(module))
    except UsageError:
        raise
    except Exception as error:
        raise UsageError(
            f"{path} failed to import: {describe_exception(error)}. Run it with python for the traceback."
        ) from error
    cloudpickle.register_pickle_by_value(module)
    return module
