"""The folder of a run for which none was named."""

import itertools
import re
from pathlib import Path

from udvla_bench.records.run import load_run
from udvla_bench.records.schema import HEADER_FILE, RunHeader


def default_folder(root: Path, header: RunHeader, *, filmed: bool, resumable: bool) -> Path:
    """A folder under `root` whose run this one continues, or else a new one.

    A run is continued only if it holds no episode that was not asked for. A finished one is reused
    only if the weights have a fingerprint: a server or a function may be another model by now.
    """
    words = [header.suite.name, header.policy.name, header.identity[:8], *["video"] * filmed]
    stem = "-".join(re.sub(r"[^A-Za-z0-9_-]+", "_", word)[:40] for word in words)
    for number in itertools.count(1):
        folder = root / (stem if number == 1 else f"{stem}-{number}")
        if not (folder / HEADER_FILE).exists() or (resumable and _continues(header, folder)):
            break
    return folder


def _continues(header: RunHeader, folder: Path) -> bool:
    run = load_run(folder)
    if run.header.plan.joined(header.plan) != header.plan:
        return False
    return header.policy.fingerprint is not None or len(run.scored) < header.plan.size
