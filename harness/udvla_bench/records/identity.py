"""What makes a run the run that it is, and how two of them differ."""

import contextlib
import inspect
import platform
import sys
from collections.abc import Iterator, Mapping
from datetime import datetime, timezone
from importlib import metadata
from pathlib import Path
from typing import Any

from udvla_bench import machine
from udvla_bench.hashing import fingerprint, fingerprint_files
from udvla_bench.plugins import PolicyChoice
from udvla_bench.policy import Policy
from udvla_bench.records.schema import Hardware, Plan, PolicyRecord, RunHeader, SuiteRecord
from udvla_bench.suite import Installation, Suite

_PACKAGES = ("udvla-bench", "numpy", "scipy", "torch", "transformers", "mujoco", "pybullet", "sapien")


def make_header(
    suite: SuiteRecord, policy: PolicyRecord, plan: Plan, *, seed: int = 0, label: str | None = None
) -> RunHeader:
    """The header of a run made now, on this machine."""
    checkpoint = f" ({Path(policy.checkpoint).name})" if policy.checkpoint else ""
    return RunHeader(
        identity=fingerprint(identity_fields(suite, policy, seed)),
        label=label or policy.name + checkpoint,
        created=datetime.now(timezone.utc).replace(microsecond=0),
        suite=suite,
        policy=policy,
        seed=seed,
        plan=plan,
        packages=_package_versions(),
        hardware=Hardware(cpu=machine.cpu_name(), cores=machine.core_count(), gpus=machine.gpu_names()),
    )


def describe_suite(name: str, suite: Suite, installation: Installation) -> SuiteRecord:
    return SuiteRecord(
        name=name,
        options=suite.options.model_dump(mode="json"),
        protocol=suite.protocol,
        tasks=tuple(suite.tasks),
        versions=dict(installation.versions),
        renderer=installation.renderer,
        caveats=installation.caveats,
    )


def describe_policy(choice: PolicyChoice, policy: Policy) -> PolicyRecord:
    """A policy that does not say what its checkpoint holds gets the hash of the files named."""
    info = policy.info.model_dump()
    info["checkpoint"] = info["checkpoint"] or choice.checkpoint
    if not info["fingerprint"] and choice.checkpoint and (path := Path(choice.checkpoint)).exists():
        info["fingerprint"] = fingerprint_files(filter(Path.is_file, [path, *sorted(path.rglob("*"))]))
    if policy.needs.expert:
        info["caveats"] = tuple(dict.fromkeys([*info["caveats"], "privileged state"]))
    options = choice.options.model_dump(mode="json")
    return PolicyRecord(name=choice.name, options=options, code=_code_fingerprint(choice.source), **info)


def identity_fields(suite: SuiteRecord, policy: PolicyRecord, seed: int) -> dict[str, Any]:
    return {
        "suite": suite.model_dump(mode="json", exclude={"renderer"}),
        "policy": policy.model_dump(mode="json", exclude={"checkpoint"}),
        "seed": seed,
    }


def identity_changes(old: RunHeader, new: RunHeader) -> list[str]:
    """A phrase for each field that keeps `new` from continuing `old`."""
    before, after = (identity_fields(header.suite, header.policy, header.seed) for header in (old, new))
    names = {"policy.fingerprint": "the checkpoint's content", "policy.code": "the policy's code"}
    return [
        f"{names.get(field, field)} ({was!r:.60} -> {now!r:.60})"
        for field, was, now in differences(before, after)
    ]


def differences(old: Any, new: Any, path: str = "") -> Iterator[tuple[str, Any, Any]]:
    """The dotted name and both values of each leaf in which two nested mappings differ."""
    if isinstance(old, Mapping) and isinstance(new, Mapping):
        for key in {**old, **new}:
            yield from differences(old.get(key), new.get(key), f"{path}.{key}" if path else key)
    elif old != new:
        yield path, old, new


def _code_fingerprint(source: Any) -> str | None:
    """Hashes a plugin's whole package, or a loose file with the neighbours that are imported."""
    module = inspect.getmodule(source) or inspect.getmodule(type(source))
    if not (file := getattr(module, "__file__", None)) or not Path(file).is_file():
        return None
    folder = Path(file).parent
    if (folder / "__init__.py").exists():
        return fingerprint_files(sorted(folder.rglob("*.py")))
    return fingerprint_files([Path(file), *sorted(_imported_from(folder) - {Path(file)})])


def _imported_from(folder: Path) -> set[Path]:
    if folder.name == "site-packages":
        return set()
    files = {
        name: getattr(module, "__dict__", {}).get("__file__") for name, module in list(sys.modules.items())
    }
    return {
        Path(file)
        for name, file in files.items()
        if isinstance(file, str)
        and file.endswith(".py")
        and file.startswith(str(folder / name.partition(".")[0]))
    }


def _package_versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for package in _PACKAGES:
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return versions
