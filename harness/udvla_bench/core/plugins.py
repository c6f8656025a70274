"""Builds suites and policies from their names, options and wrappers."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from udvla_bench.core.errors import UsageError
from udvla_bench.core.finding import find_plugin, short_name
from udvla_bench.core.options import Options, parse_assignments, parse_options
from udvla_bench.core.policy import Chunk, Observation, Policy, PolicySetup
from udvla_bench.core.suite import Protocol, Suite
from udvla_bench.core.wrappers import Converted, PolicyWrapper, SuiteWrapper

PolicyLike = str | type[Policy] | Callable[[Observation], Any]
"""A plugin's name, "path/to/file.py:name", a policy class, or a function of one observation."""

WrapperLike = str | type | tuple[str | type, Mapping[str, Any]]
"""A wrapper's name with its options, as in "execute,first=5"; its class; or either with a mapping."""


@dataclass(frozen=True)
class WrapperChoice:
    name: str
    source: Any
    options: Options


def choose_wrapper(kind: str, base: type, wrapper: WrapperLike) -> WrapperChoice:
    named, values = wrapper if isinstance(wrapper, tuple) else (wrapper, {})
    if isinstance(named, str):
        named, *assignments = map(str.strip, named.split(","))
        values = {**parse_assignments(assignments), **values}
    source, name = find_plugin(kind, named), short_name(named)
    if not (inspect.isclass(source) and issubclass(source, base)):
        raise UsageError(f"{name} is not a {kind}. Name a subclass of udvla_bench.{base.__name__}.")
    options_type = source.options_type  # type: ignore[attr-defined]
    return WrapperChoice(name, source, parse_options(options_type, values, f"wrapper {name}"))


@dataclass(frozen=True)
class SuiteChoice:
    """A suite inside its wrappers, and how it was asked for."""

    name: str
    suite: Suite[Any]
    wrappers: tuple[WrapperChoice, ...] = ()


def choose_suite(
    suite: str | Suite[Any], options: Mapping[str, Any] | None = None, wrappers: Sequence[WrapperLike] = ()
) -> SuiteChoice:
    name = short_name(suite)
    if isinstance(suite, str):
        source = find_plugin("suite", suite)
        if not (inspect.isclass(source) and issubclass(source, Suite)):
            raise UsageError(f"{suite} is not a suite. Name a subclass of udvla_bench.Suite.")
        suite = source(parse_options(source.options_type, options or {}, f"suite {name}"))
    elif options:
        raise UsageError("suite_options go with a suite's name. A Suite object already has its options.")
    assert isinstance(suite, Suite)
    chosen = tuple(choose_wrapper("suite wrapper", SuiteWrapper, wrapper) for wrapper in wrappers)
    for wrapper in chosen:
        suite = wrapper.source(wrapper.options, suite)
    return SuiteChoice(name, suite, chosen)


def load_suite(
    name: str, options: Mapping[str, Any] | None = None, *, wrappers: Sequence[WrapperLike] = ()
) -> Suite[Any]:
    """Build the suite that a plugin's name or "path/to/file.py:name" gives. It is not yet prepared."""
    return choose_suite(name, options, wrappers).suite


def load_policy(
    policy: PolicyLike,
    suite: str | Protocol,
    *,
    checkpoint: str | None = None,
    options: Mapping[str, Any] | None = None,
    wrappers: Sequence[WrapperLike] = (),
    gpu: int | None = None,
) -> Policy[Any]:
    """Load a policy in this process for a suite, given by name or by its protocol.

    Raises `UsageError` if the suite does not meet its needs.
    """
    protocol = load_suite(suite).protocol if isinstance(suite, str) else suite
    choice = PolicyRequest(policy, checkpoint, options or {}, wrappers).choose()
    choice.check(protocol, gpu)
    return choice.load(protocol, gpu)


@dataclass(frozen=True)
class PolicyRequest:
    """A policy as the user asked for it, with nothing imported yet."""

    policy: PolicyLike
    checkpoint: str | None = None
    options: Mapping[str, Any] = field(default_factory=dict)
    wrappers: Sequence[WrapperLike] = ()
    """The first is innermost."""

    def choose(self) -> "PolicyChoice":
        source, name = find_plugin("policy", self.policy), short_name(self.policy)
        if not (issubclass(source, Policy) if inspect.isclass(source) else callable(source)):
            raise UsageError(
                f"{name} is not a policy. Give a udvla_bench.Policy subclass, or a function of one "
                "observation."
            )
        policy_type: Any = source if inspect.isclass(source) else _FunctionPolicy
        if self.checkpoint is not None and not policy_type.takes_checkpoint:
            raise UsageError(f"Policy {name} takes no checkpoint. Leave out --checkpoint.")
        options = parse_options(policy_type.options_type, self.options, f"policy {name}")
        wrappers = tuple(choose_wrapper("policy wrapper", PolicyWrapper, each) for each in self.wrappers)
        return PolicyChoice(self, name, source, options, wrappers)


@dataclass(frozen=True)
class PolicyChoice:
    """A policy found and its options checked, with no weights loaded yet."""

    request: PolicyRequest
    name: str
    source: Any
    """The class or function."""
    options: Options
    wrappers: tuple[WrapperChoice, ...]

    def check(self, protocol: Protocol, gpu: int | None) -> Sequence[str]:
        return self.source.check(self.options, self._setups(protocol, gpu)[0]) if self._is_class else ()

    def load(self, protocol: Protocol, gpu: int | None) -> Policy[Any]:
        setup, *outer = self._setups(protocol, gpu)
        policy = self.source(self.options, setup) if self._is_class else _FunctionPolicy(self.source, setup)
        policy.setup = setup
        self._check_needs(policy, setup.protocol)
        if policy.needs.action or policy.needs.state:
            policy = Converted(self.name, policy)
        for wrapper, around in zip(self.wrappers, outer, strict=True):
            policy = wrapper.source(wrapper.options, around, policy)
        return policy

    @property
    def _is_class(self) -> bool:
        return inspect.isclass(self.source)

    def _setups(self, protocol: Protocol, gpu: int | None) -> list[PolicySetup]:
        """That of the policy, and then that of each wrapper."""
        setups = [PolicySetup(protocol, self.request.checkpoint, gpu)]
        for wrapper in reversed(self.wrappers):
            inner = wrapper.source.inner_protocol(wrapper.options, setups[0].protocol)
            setups.insert(0, replace(setups[0], protocol=inner))
        return setups

    def _check_needs(self, policy: Policy[Any], protocol: Protocol) -> None:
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


class _FunctionPolicy(Policy[Options]):
    """A function of one observation.

    It may have the attributes `needs` and `interleaves`, as a class does.
    """

    def __init__(self, function: Callable[[Observation], Any], setup: PolicySetup) -> None:
        super().__init__(Options(), setup)
        self._function = function
        self.needs = getattr(function, "needs", self.needs)
        self.interleaves = getattr(function, "interleaves", False)

    def act(self, observations: Sequence[Observation]) -> list[Chunk]:
        results = map(self._function, observations)
        return [result if isinstance(result, Chunk) else Chunk(result) for result in results]
