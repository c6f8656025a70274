"""Gives MkDocs the repository's root pages and the tables that they link, and fills in the reference."""

import os
import re
import subprocess
import sys
from importlib import import_module
from pathlib import Path

from mkdocs.structure.files import File

from udvla_bench.core.entry_points import built_in

ROOT = Path(__file__).parents[1]
ROOT_PAGES = {"index.md": "README.md", "changelog.md": "CHANGELOG.md", "contributing.md": "CONTRIBUTING.md"}


def on_files(files, config):
    for page, source in ROOT_PAGES.items():
        text = (ROOT / source).read_text().replace("](docs/", "](")
        for other, name in ROOT_PAGES.items():
            text = text.replace(f"]({name}", f"]({other}")
        files.append(File.generated(config, page, content=text))
        for table in re.findall(r"\]\((reports/.+?)\)", text):
            files.append(File.generated(config, table, abs_src_path=str(ROOT / table)))
    return files


def on_page_markdown(markdown, page, **_):
    if page.file.src_uri != "reference.md":
        return markdown
    markdown = markdown.replace("<!-- commands -->", "\n".join(map(command_help, built_in("command"))))
    for module in ("udvla_bench", "udvla_bench.toolkit"):
        entries = (f"::: {module}.{name}\n" for name in import_module(module).__all__)
        markdown = markdown.replace(f"<!-- {module} -->", "\n".join(entries))
    return markdown


def command_help(name):
    plain = os.environ | {"COLUMNS": "100", "NO_COLOR": "1", "TERM": "dumb"}
    text = subprocess.check_output(
        [sys.executable, "-m", "udvla_bench", name, "--help"], env=plain, text=True
    )
    return f"### {name}\n\n```text\n{text.strip()}\n```\n"
