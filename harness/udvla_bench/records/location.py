"""The folder of a run for which none was named."""

import itertools
import re
from contextlib import suppress
from pathlib import Path

from udvla_bench.core.errors import UsageError
from udvla_bench.records.identity import compare_headers
from udvla_bench.records.run import RunRecord, read_header
from udvla_bench.records.schema import Header, RunHeader


def new_folder(root: Path, header: Header) -> Path:
    stem = f"{_prefix(header)}{header.identity[:8]}"
    folders = (root / (stem if number == 1 else f"{stem}-{number}") for number in itertools.count(1))
    return next(folder for folder in folders if not folder.exists())


def earlier_runs(root: Path, header: Header) -> list[RunRecord]:
    """Those under `root` that were asked for in the same way, newest first."""
    runs = []
    for folder in root.glob(f"{_prefix(header)}*"):
        with suppress(UsageError):
            stored = read_header(folder)
            if isinstance(stored, RunHeader) and not compare_headers(stored, header).definition:
                runs.append(RunRecord(folder, stored))
    return sorted(runs, key=lambda run: (run.header.created, len(run.folder.name), run.folder), reverse=True)


def _prefix(header: Header) -> str:
    return "".join(
        re.sub(r"[^A-Za-z0-9_-]+", "_", word)[:40] + "-" for word in (header.suite.name, header.policy.name)
    )
