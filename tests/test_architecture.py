"""What import-linter cannot hold."""

import re
from pathlib import Path

import udvla_bench
from udvla_bench import toolkit

ROOT = Path(__file__).parents[1]
NAMES = re.compile(r"calvin|libero|widowx|simpler_?env|tabletop|ud-vla|jd3p|jacobi|emu3", re.IGNORECASE)


def test_the_harness_names_no_benchmark_and_no_model():
    files = [path for suffix in ("py", "html", "js") for path in (ROOT / "harness").rglob(f"*.{suffix}")]
    assert files and [str(path) for path in files if NAMES.search(path.read_text())] == []


def test_every_public_name_loads_and_those_at_the_top_are_in_the_manual():
    manual = "".join(path.read_text() for path in (ROOT / "docs").glob("*.md"))
    assert all(hasattr(module, name) for module in (udvla_bench, toolkit) for name in module.__all__)
    assert [name for name in udvla_bench.__all__ if not re.search(rf"\b{name}\b", manual)] == []
