"""Putting what is about to run into the words of a record."""

import contextlib
import os
import platform
from collections.abc import Iterator
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

from udvla_bench.core import machine
from udvla_bench.core.entry_points import installed
from udvla_bench.core.finding import file_of
from udvla_bench.core.hashing import fingerprint, fingerprint_files
from udvla_bench.core.options import Options
from udvla_bench.core.plugins import PolicyChoice, SuiteChoice, WrapperChoice
from udvla_bench.core.policy import Policy
from udvla_bench.core.suite import Installation
from udvla_bench.core.wrappers import unwrapped
from udvla_bench.records.folders import RACE_FOLDER, RUN_FOLDER, STUDY_FOLDER
from udvla_bench.records.identity import identity_of
from udvla_bench.records.schema import Hardware, Header, PluginRecord, PolicyRecord, SuiteRecord
from udvla_bench.records.source_code import code_fingerprint, git_revision, source_file

_PACKAGES = ("udvla-bench", "numpy", "scipy", "torch", "transformers", "mujoco", "pybullet", "sapien")
_CACHES = (".git", ".cache", "__pycache__")


def make_header(
    suite: SuiteRecord, policy: PolicyRecord, *, seed: int = 0, label: str | None = None
) -> Header:
    """The header of what is run now, on this machine."""
    return Header(
        identity=identity_of(suite, policy, seed),
        label=label or default_label(policy),
        suite=suite,
        policy=policy,
        seed=seed,
        packages=_package_versions(),
        revision=git_revision(Path()),
        hardware=Hardware(cpu=machine.cpu_name(), cores=machine.core_count(), gpus=machine.gpu_names()),
    )


def default_label(policy: PolicyRecord) -> str:
    checkpoint = f" ({Path(policy.checkpoint).name})" if policy.checkpoint else ""
    return policy.name + checkpoint + "".join(f" + {wrapper_text(wrapper)}" for wrapper in policy.wrappers)


def wrapper_text(wrapper: PluginRecord) -> str:
    """As it is typed on the command line."""
    return ",".join(
        [wrapper.name, *(f"{name}={value}" for name, value in wrapper.options.items() if _is_shown(value))]
    )


def _is_shown(option: object) -> bool:
    """Tables that a wrapper has read from a file are recorded, but too long to show."""
    return option is not None and not isinstance(option, dict)


def describe_suite(choice: SuiteChoice, installation: Installation) -> SuiteRecord:
    plain, wrappers = unwrapped(choice.suite), _describe_wrappers("suite wrapper", choice.wrappers)
    return SuiteRecord(
        **_describe_plugin("suite", choice.name, type(plain), plain.options),
        protocol=choice.suite.protocol,
        tasks=tuple(choice.suite.tasks),
        wrappers=wrappers,
        versions=dict(installation.versions),
        renderer=installation.renderer,
        caveats=(
            *installation.caveats,
            *(f"suite changed by {wrapper_text(wrapper)}" for wrapper in wrappers),
        ),
    )


def describe_policy(choice: PolicyChoice, policy: Policy[Any], checkpoint_files: Path | None) -> PolicyRecord:
    """A policy that does not say what its checkpoint holds gets the hash of `checkpoint_files`."""
    info = policy.info.model_dump()
    info["checkpoint"] = info["checkpoint"] or choice.request.checkpoint
    if not info["fingerprint"] and checkpoint_files and checkpoint_files.exists():
        info["fingerprint"] = fingerprint_files(sorted(_weight_files(checkpoint_files)))
    if policy.needs.expert:
        info["caveats"] = tuple(dict.fromkeys([*info["caveats"], "privileged state"]))
    named, file = choice.request.policy, source_file(choice.source)
    if isinstance(named, str):
        origin = fingerprint(str(file)) if file_of(named) else None
    else:
        origin = fingerprint(platform.node(), os.getpid(), id(getattr(named, "__self__", named)))
    return PolicyRecord(
        **_describe_plugin("policy", choice.name, choice.source, choice.options),
        **info,
        wrappers=_describe_wrappers("policy wrapper", choice.wrappers),
        cameras=policy.needs.cameras_of(policy.setup.protocol),
        origin=origin,
        revision=git_revision(file.parent) if file else None,
    )


def _describe_wrappers(kind: str, wrappers: tuple[WrapperChoice, ...]) -> tuple[PluginRecord, ...]:
    return tuple(
        PluginRecord(**_describe_plugin(kind, each.name, each.source, each.options)) for each in wrappers
    )


def _describe_plugin(kind: str, name: str, source: Any, options: Options) -> dict[str, Any]:
    entry = installed(kind).get(name)
    release = entry.dist.version if entry and entry.dist and entry.load() is source else None
    code = code_fingerprint(source, installed=release is not None)
    return {"name": name, "options": options.model_dump(mode="json"), "code": code, "release": release}


def _weight_files(checkpoint: Path) -> Iterator[Path]:
    """Links are followed. Runs that were written into the checkpoint's folder are no part of it."""
    if checkpoint.is_file():
        yield checkpoint
    visited = set()
    for name, folders, files in os.walk(checkpoint, followlinks=True):
        folder = Path(name)
        if (
            folder.resolve() in visited
            or folder.name in _CACHES
            or (folder != checkpoint and _is_output(folder))
        ):
            folders.clear()
        else:
            visited.add(folder.resolve())
            yield from (folder / file for file in files if (folder / file).is_file())


def _is_output(folder: Path) -> bool:
    return any(kind.is_in(folder) for kind in (RUN_FOLDER, RACE_FOLDER, STUDY_FOLDER))


@cache
def _package_versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for package in _PACKAGES:
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return versions
