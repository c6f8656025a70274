"""Checks the manual's links, and runs the `sh` and `python` blocks of pages that need no outside simulator.

A block with a title is saved as that file.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").glob("*.md"))]
RUNNABLE = ["tutorial.md", "running.md", "plugins.md", "studies.md", "robustness.md"]
BLOCK = re.compile(r'^```(\w*)(?: title="(.+?)")?\n(.*?)^```', re.MULTILINE | re.DOTALL)
INTERPRETERS = {"sh": ["bash", "-euc"], "python": [sys.executable, "-c"]}


@pytest.mark.parametrize("page", RUNNABLE)
def test_the_commands_of_a_page_run(page, tmp_path):
    env = {**os.environ, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    ran = 0
    for language, title, code in BLOCK.findall((ROOT / "docs" / page).read_text()):
        if title:
            (tmp_path / title).write_text(code)
        elif language in INTERPRETERS:
            done = subprocess.run([*INTERPRETERS[language], code], cwd=tmp_path, env=env, capture_output=True)
            assert done.returncode == 0, f"{code}\n{done.stderr.decode()}"
            ran += 1
    assert ran


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_manual_builds_with_its_reference(tmp_path):
    subprocess.run([sys.executable, "-m", "mkdocs", "build", "--site-dir", tmp_path], cwd=ROOT, check=True)
    reference = (tmp_path / "reference.html").read_text()
    assert "--resume-anyway" in reference and "Run a policy on a suite, or resume" in reference
