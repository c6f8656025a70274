"""Finds LIBERO-PRO's task files and checks them, as its published copies disagree."""

import hashlib
import os
from collections.abc import Sequence
from pathlib import Path

from udvla_bench import Task, UsageError
from udvla_bench.toolkit import describe_download_failure, fingerprint
from udvla_envs.libero.assets import checksums
from udvla_envs.libero.catalog import tasks_of
from udvla_envs.libero.task_files import TaskFiles, read_starts

HUB_DATASET = "zhouxueyang/LIBERO-Pro"
_REMEDY = (
    "Name the folder that holds its bddl_files and init_files with -S files=FOLDER or LIBERO_PRO_FILES. "
    "docs/libero.md says where to get them."
)


def checked_files(named: Path | None, groups: Sequence[str], suffix: str) -> TaskFiles:
    """From the folder that the user named, or a checkout above it, or else from the Hub."""
    chosen = named or os.environ.get("LIBERO_PRO_FILES")
    root = Path(chosen).expanduser().absolute() if chosen else _download(suffix)
    files = TaskFiles(inner if (inner := root / "libero" / "libero").is_dir() else root, suffix)
    for group in groups:
        if content_fingerprint(files, tasks_of(group)) != checksums()["pro_task_files"][group + suffix]:
            raise UsageError(
                f"The {group}{suffix} files in {root} differ from the pinned LIBERO-PRO's. {_REMEDY}"
            )
    return files


def content_fingerprint(files: TaskFiles, tasks: Sequence[Task]) -> str:
    """Of the words and the numbers, as copies differ in line ends and in how they store the starts."""
    digests = []
    for task in tasks:
        if missing := [path for path in (files.definition(task), files.starts(task)) if not path.is_file()]:
            raise UsageError(f"LIBERO-PRO's {missing[0]} is missing. {_REMEDY}")
        words = b" ".join(files.definition(task).read_bytes().split())
        digests.append(hashlib.sha256(words + read_starts(files.starts(task)).tobytes()).hexdigest())
    return fingerprint(digests)


def _download(suffix: str) -> Path:
    from huggingface_hub import snapshot_download

    try:
        return Path(str(snapshot_download(HUB_DATASET, repo_type="dataset", allow_patterns=f"*{suffix}/*")))
    except Exception as error:  # The client's errors and those of its transport share no other base.
        raise UsageError(
            f"LIBERO-PRO cannot be fetched from {HUB_DATASET} ({describe_download_failure(error)}). {_REMEDY}"
        ) from None
