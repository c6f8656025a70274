"""A hash of the code that a plugin runs, which comments and unrelated files do not change."""

import ast
import importlib.util
import inspect
import subprocess
import sysconfig
import textwrap
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

from udvla_bench.core.hashing import fingerprint

_OWN_PACKAGES = ("udvla_bench", "udvla_envs", "udvla_policies")
_MOST_BYTES = 2 << 20
"""Imports are followed, nearest first, until this much source is read."""
_DEFINITIONS = (ast.Module, ast.ClassDef, ast.FunctionDef, ast.AsyncFunctionDef)


def source_file(plugin: Any) -> Path | None:
    file = getattr(inspect.getmodule(_definition(plugin)), "__file__", None)
    return Path(file) if file and file.endswith(".py") and Path(file).is_file() else None


def code_fingerprint(plugin: Any, *, installed: bool) -> str | None:
    """Covers the plugin's file and all that it imports, at any depth, from its own package.

    Unless it is `installed`, other modules count too, but for libraries. A notebook's cell covers itself.
    """
    definition = _definition(plugin)
    if (file := source_file(plugin)) is None:
        try:
            return _parse(textwrap.dedent(inspect.getsource(definition)).encode())[0]
        except (OSError, TypeError):
            return None
    package = getattr(inspect.getmodule(definition), "__package__", None) or ""
    home = package.partition(".")[0]
    waiting, hashes, size = [(file, package)], {}, 0
    for path, within in waiting:
        if path in hashes or size > _MOST_BYTES:
            continue
        source = path.read_bytes()
        size += len(source)
        hashes[path], imports = _parse(source)
        for name in imports:
            with suppress(ImportError, ValueError):
                absolute = importlib.util.resolve_name(name, within)
                if (top := absolute.partition(".")[0]) == home or not (installed or top in _OWN_PACKAGES):
                    waiting += _files_of(absolute, even_of_a_library=top == home)
    return fingerprint(sorted(hashes.values()))


def git_revision(folder: Path) -> str | None:
    """The commit that `folder` is checked out at, with "-dirty" if tracked files differ from it."""
    command = ["git", "--no-optional-locks", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    try:
        return (
            subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=10).stdout.strip()
            or None
        )
    except (OSError, subprocess.TimeoutExpired):
        return None


def _definition(plugin: Any) -> Any:
    while isinstance(plugin, partial):
        plugin = plugin.func
    plugin = inspect.unwrap(plugin)
    return plugin if inspect.isclass(plugin) or inspect.isroutine(plugin) else type(plugin)


@lru_cache(1024)
def _parse(source: bytes) -> tuple[str, list[str]]:
    """A hash of the syntax tree without docstrings, and the names that may be imported modules."""
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError, RecursionError):
        return fingerprint(source.hex()), []
    imports: list[str] = []
    statements: list[Any] = [tree]
    for node in statements:
        if isinstance(node, ast.Import):
            imports += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            start = "." * node.level + (f"{node.module}." if node.module else "")
            imports += [start + alias.name for alias in node.names]
        elif isinstance(node, _DEFINITIONS):
            node.body = [each for each in node.body if not _is_docstring(each)]
        for block in ("body", "orelse", "handlers", "finalbody", "cases"):
            statements += getattr(node, block, ())
    return fingerprint(ast.dump(tree, annotate_fields=False)), imports


def _is_docstring(node: ast.stmt) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def _files_of(name: str, even_of_a_library: bool) -> Iterator[tuple[Path, str]]:
    """The file of each module along a dotted name, with the package that it is in. Imports nothing."""
    top, *rest = name.split(".")
    spec = importlib.util.find_spec(top)
    place = next(iter(spec.submodule_search_locations or ()), spec.origin) if spec else None
    if not place or (_is_library(str(place)) and not even_of_a_library):
        return
    path, package = Path(str(place).removesuffix(".py")), ""
    for part in (top, *rest):
        path = path / part if package else path
        if not path.is_dir():
            if (module := path.with_name(f"{path.name}.py")).is_file():
                yield module, package
            return
        package = f"{package}.{part}".lstrip(".")
        if (path / "__init__.py").is_file():
            yield path / "__init__.py", package


def _is_library(place: str) -> bool:
    return (
        "-packages/" in place
        or place.startswith(sysconfig.get_path("stdlib"))
        or not Path(place).is_absolute()
    )
