"""Who takes part, from the policies, checkpoints and patterns that the user named."""

import os
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from udvla_bench.core.errors import UsageError, one_line
from udvla_bench.core.files import matching_paths, readable_stem
from udvla_bench.core.finding import short_name
from udvla_bench.core.options import parse_assignments
from udvla_bench.core.plugins import PolicyLike, PolicyRequest, WrapperLike
from udvla_bench.running.diagnosis import validate_policy

MAX_CONTESTANTS = 64


@dataclass(frozen=True)
class Contestant:
    label: str
    request: PolicyRequest

    @property
    def folder_name(self) -> str:
        return readable_stem(self.label)


def gather_contestants(
    policies: Sequence[PolicyLike] | Mapping[str, PolicyLike],
    checkpoints: Sequence[str | Path],
    options: Mapping[str, Any],
    wrappers: Sequence[WrapperLike],
) -> list[Contestant]:
    """Each policy with each checkpoint, or once if it takes none. The keys of a mapping are labels."""
    weights = [path for pattern in checkpoints for path in matching_paths(str(pattern))]
    contestants = []
    for label, policy, own_options in _named(policies):
        request = PolicyRequest(policy, None, {**options, **own_options}, wrappers)
        if validate_policy(request) and weights:
            contestants += [
                Contestant(f"{label} ({name})", PolicyRequest(policy, path, request.options, wrappers))
                for path, name in zip(weights, _distinct_names(weights), strict=True)
            ]
        else:
            contestants.append(Contestant(label, request))
    if weights and not any(each.request.checkpoint for each in contestants):
        raise UsageError("None of the policies takes a checkpoint. Leave out --checkpoint.")
    if not 2 <= len(contestants) <= MAX_CONTESTANTS:
        raise UsageError(
            f"A race takes 2 to {MAX_CONTESTANTS} contestants, and this has {len(contestants)}. "
            "Name them with --policy and --checkpoint, each as often as needed."
        )
    for folder, count in Counter(each.folder_name.lower() for each in contestants).items():
        if count > 1:
            raise UsageError(f"{count} contestants are named {folder}. Name each once, or give them labels.")
    return contestants


def _named(
    policies: Sequence[PolicyLike] | Mapping[str, PolicyLike],
) -> list[tuple[str, PolicyLike, dict[str, str]]]:
    """Label, policy and its own options."""
    if isinstance(policies, Mapping):
        return [(label, *found) for label, policy in policies.items() for found in _expanded(policy)]
    found = [each for policy in policies for each in _expanded(policy)]
    names = [short_name(policy) for policy, _ in found]
    files = list(dict.fromkeys(policy for policy, _ in found if isinstance(policy, str) and ".py:" in policy))
    name_of = dict(zip(files, _distinct_names(files), strict=True))
    return [
        (",".join([name_of.get(str(policy), name), *(f"{k}={v}" for k, v in own.items())]), policy, own)
        for name, (policy, own) in zip(names, found, strict=True)
    ]


def _expanded(policy: PolicyLike) -> list[tuple[PolicyLike, dict[str, str]]]:
    """Text may hold a pattern for the file, and options after commas: "udvla,steps=18"."""
    if not isinstance(policy, str):
        return [(policy, {})]
    name, *assignments = re.split(r",(?=[\w-]+=)", policy)
    file, colon, attribute = name.rpartition(":")
    names = [f"{path}:{attribute}" for path in matching_paths(file)] if colon else [name]
    return [(each, parse_assignments(assignments)) for each in names]


def _distinct_names(paths: Sequence[str]) -> list[str]:
    """The last part of each path or, where some are alike, all that follows their common folder."""
    names = [Path(path).name for path in paths]
    if len(set(names)) < len(set(paths)):
        whole = [Path(path).absolute() for path in paths]
        names = [str(path.relative_to(os.path.commonpath(whole))) for path in whole]
    return list(map(one_line, names))
