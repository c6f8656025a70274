"""What makes a run the run that it is, and how two of them differ."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from udvla_bench.core.errors import UsageError
from udvla_bench.core.hashing import fingerprint
from udvla_bench.records.schema import Header, PluginRecord, PolicyRecord, SuiteRecord

_NAMES = {
    "policy.fingerprint": "the checkpoint's content",
    "policy.code": "the policy's code",
    "suite.code": "the suite's code",
    "suite.renderer": "the renderer",
}


class ChangedRun(UsageError):
    """A folder holds work that cannot be shown to be that of the present command."""

    def __init__(self, folder: Path, changes: Sequence[object], *, may_continue: bool) -> None:
        self.changes = "; ".join(map(str, changes[:6]))
        remedy = "If that is harmless, add --resume-anyway" if may_continue else "Undo that to resume it"
        super().__init__(
            f"{folder} holds other work. Changed: {self.changes}. {remedy}. To start again, choose another "
            "--out, or add --fresh to keep the old work under superseded/, or --replace to delete it."
        )


@dataclass(frozen=True)
class Change:
    field: str
    old: Any
    new: Any

    @property
    def name(self) -> str:
        return _NAMES.get(self.field, self.field)

    def __str__(self) -> str:
        return f"{self.name} ({self.old!r:.60} -> {self.new!r:.60})"


@dataclass(frozen=True)
class Changes:
    definition: list[Change]
    """What the user asked for differs, so this is another run."""
    contents: list[Change]
    """Code, weights or the simulator differ, which may or may not bear on a score."""
    upgraded: bool
    """Whether a newer or older release of a plugin stands in for the one that began the run."""

    @property
    def all(self) -> list[Change]:
        return self.definition + self.contents


def identity_of(suite: SuiteRecord, policy: PolicyRecord, seed: int) -> str:
    codes = [plugin.code for plugin in _plugins(suite, policy).values()]
    return fingerprint(_definition(suite, policy, seed), _contents(suite, policy), codes)


def compare_headers(old: Header, new: Header) -> Changes:
    """An upgrade changes code and adds settings as a matter of course, so neither counts then."""
    contents = list(differences(_contents(old.suite, old.policy), _contents(new.suite, new.policy)))
    upgraded, earlier = False, _plugins(old.suite, old.policy)
    for place, plugin in _plugins(new.suite, new.policy).items():
        before = earlier.get(place, plugin)
        if before.release != plugin.release or old.format_version == 1:  # format 1 hashed code another way
            upgraded = True
        elif before.code != plugin.code:
            contents.append(Change(f"{place}.code", before.code, plugin.code))
    if upgraded:
        contents = [
            each for each in contents if not (each.field.startswith("policy.settings") and each.old is None)
        ]
    if new.policy.cameras == ():
        contents = [each for each in contents if each.field != "suite.renderer"]
    asked_then, asked_now = (_definition(header.suite, header.policy, header.seed) for header in (old, new))
    return Changes(list(differences(asked_then, asked_now)), contents, upgraded)


def differences(old: Any, new: Any, path: str = "") -> Iterator[Change]:
    """Each leaf in which two nested mappings differ, by its dotted name. A missing one reads as None."""
    if isinstance(old, Mapping) and isinstance(new, Mapping):
        for key in {**old, **new}:
            yield from differences(old.get(key), new.get(key), f"{path}.{key}" if path else key)
    elif old != new:
        yield Change(path, old, new)


def _definition(suite: SuiteRecord, policy: PolicyRecord, seed: int) -> dict[str, Any]:
    def asked(plugin: SuiteRecord | PolicyRecord) -> dict[str, Any]:
        options = {name: value for name, value in plugin.options.items() if name != "training_split"}
        wrappers = [[wrapper.name, wrapper.options] for wrapper in plugin.wrappers]
        return {"name": plugin.name, "options": options, "wrappers": wrappers}

    tasks = [task.model_dump() for task in suite.tasks]
    return {
        "suite": {**asked(suite), "protocol": suite.protocol.rules(), "tasks": tasks},
        "policy": asked(policy),
        "seed": seed,
    }


def _contents(suite: SuiteRecord, policy: PolicyRecord) -> dict[str, Any]:
    return {
        "suite": {"versions": suite.versions, "renderer": suite.renderer},
        "policy": {"fingerprint": policy.fingerprint, "settings": policy.settings},
    }


def _plugins(suite: SuiteRecord, policy: PolicyRecord) -> dict[str, PluginRecord]:
    wrappers = {f"wrappers.{wrapper.name}": wrapper for wrapper in (*suite.wrappers, *policy.wrappers)}
    return {"suite": suite, "policy": policy, **wrappers}
