"""Finds a plugin's class or function: by entry point, or in a user's file."""

import importlib.util
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

from udvla_bench.core.entry_points import load_entry_point
from udvla_bench.core.errors import UsageError, describe_exception, one_line, unknown_name
from udvla_bench.core.hashing import fingerprint


def short_name(plugin: object) -> str:
    """The name that records give a plugin: without the folder, so that moving its file changes nothing."""
    if isinstance(plugin, str):
        return one_line(Path(plugin).name)
    return getattr(plugin, "__name__", type(plugin).__name__)


def file_of(plugin: object) -> Path | None:
    """The file that "path/to/file.py:name" names. None for any other way to give a plugin."""
    if not isinstance(plugin, str):
        return None
    file = plugin if plugin.endswith(".py") else plugin.rpartition(":")[0]
    return Path(file).expanduser().resolve() if file.endswith(".py") else None


def find_plugin(kind: str, plugin: object) -> Any:
    """What a name or "path/to/file.py:name" stands for. Anything but text is the plugin itself."""
    if not isinstance(plugin, str):
        return plugin
    if plugin.endswith(".py"):
        raise UsageError(f"Say which {kind} in {plugin} to use: {plugin}:NAME")
    if (path := file_of(plugin)) is None:
        return load_entry_point(kind, plugin)
    module, (file, _, attribute) = _import_file(path), plugin.rpartition(":")
    if not hasattr(module, attribute):
        own = [
            key for key, value in vars(module).items() if getattr(value, "__module__", "") == module.__name__
        ]
        raise unknown_name(f"{kind} in {file},", attribute, own)
    return getattr(module, attribute)


def _import_file(path: Path) -> ModuleType:
    """Run the file as `python FILE` would, but for its `__name__`."""
    import cloudpickle

    if not path.is_file():
        raise UsageError(f"There is no file {path}. Check the path before the colon.")
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    name = _module_name(path)
    module = importlib.util.module_from_spec(importlib.util.spec_from_file_location(name, path))  # type: ignore[arg-type]
    sys.modules[name] = module
    arguments, sys.argv = sys.argv, [str(path)]  # for files that parse their arguments on import
    try:
        # Not the loader's cached bytecode, which misses an edit that keeps the size within one second.
        exec(compile(path.read_bytes(), path, "exec"), vars(module))
    except UsageError:
        raise
    except (Exception, SystemExit) as error:
        raise UsageError(
            f"{path} failed to import: {describe_exception(error)}. Run it with python for the traceback."
        ) from error
    finally:
        sys.argv = arguments
    cloudpickle.register_pickle_by_value(module)
    return module


def _module_name(path: Path) -> str:
    """The file's own name, under which spawned helpers can import it, unless that means another module."""
    if path.stem.isidentifier():
        imported = sys.modules.get(path.stem)
        spec = getattr(imported, "__spec__", None) if imported else importlib.util.find_spec(path.stem)
        if spec and spec.origin and Path(spec.origin).resolve() == path:
            return path.stem
    return f"{path.stem.replace('.', '_')}_{fingerprint(str(path))}"
