"""Finds reference data. Tests take every case file that is there, so that more can be dropped in."""

import os
from pathlib import Path

import pytest

GOLDEN_DIR = Path(os.environ["UDVLA_GOLDEN_DIR"]).resolve() if os.environ.get("UDVLA_GOLDEN_DIR") else None


def golden_cases(pattern):
    """Parameters for `pytest.mark.parametrize`: each file that matches `pattern` in the golden folder."""
    if GOLDEN_DIR is None:
        return [pytest.param(None, id="no-golden-data")]
    paths = sorted(GOLDEN_DIR.glob(pattern))
    assert paths, f"nothing matches {pattern} in {GOLDEN_DIR}"
    return [pytest.param(path, id=path.stem) for path in paths]
