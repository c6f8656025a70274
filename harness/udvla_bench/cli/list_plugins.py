from typing import Annotated, Any

from typer import Argument

from udvla_bench.core.entry_points import installed, load_entry_point
from udvla_bench.core.errors import UsageError, unknown_name

_KINDS = {
    "suite": "Suites",
    "policy": "Policies",
    "policy wrapper": "Policy wrappers",
    "suite wrapper": "Suite wrappers",
}


def list_plugins(
    name: Annotated[str | None, Argument(help="A suite, policy or wrapper, to see its options.")] = None,
) -> None:
    """List the suites, policies and wrappers, or the options of one."""
    if name is None:
        for kind, title in _KINDS.items():
            if installed(kind):
                _print_table(title, [(each, _summary(kind, each)) for each in installed(kind)])
        print("`udvla-bench list NAME` shows the options of one.")
        return
    kinds = [kind for kind in _KINDS if name in installed(kind)]
    if not kinds:
        raise unknown_name(
            "suite, policy or wrapper", name, [each for kind in _KINDS for each in installed(kind)]
        )
    for kind in kinds:
        _print_options(load_entry_point(kind, name), f"Options of the {kind} {name}")
    if "suite" in kinds:
        _print_suite(name)


def _print_suite(name: str) -> None:
    from udvla_bench.core.conventions import with_columns
    from udvla_bench.core.plugins import load_suite

    suite = load_suite(name)
    for title, parts in (("Action", suite.protocol.action.parts), ("State", suite.protocol.state_parts)):
        rows = [
            (
                f"[{columns.start}:{columns.stop}]",
                part.title,
                ", ".join(
                    f"{k}={v}"
                    for k, v in part.model_dump(
                        exclude={"name", "size", "arm"}, exclude_defaults=True
                    ).items()
                ),
            )
            for part, columns in with_columns(parts)
        ]
        _print_table(title, rows or [("not described",)])
    _print_table("Tasks", [(str(task.id), task.name, f"{task.episodes} episodes") for task in suite.tasks])


def _summary(kind: str, name: str) -> str:
    try:
        return (load_entry_point(kind, name).__doc__ or "").strip().partition("\n")[0]
    except UsageError as error:
        return str(error)


def _print_options(plugin: Any, title: str) -> None:
    fields = plugin.options_type.model_fields if hasattr(plugin, "options_type") else {}
    rows = [
        (
            name,
            "required" if field.is_required() else str(field.get_default(call_default_factory=True)),
            " ".join((field.description or "").split()),
        )
        for name, field in fields.items()
    ]
    _print_table(title, rows or [("none", "", "")])


def _print_table(title: str, rows: list[Any]) -> None:
    from rich.console import Console
    from rich.table import Table

    console = Console(markup=False, highlight=False)
    table = Table(box=None, show_header=False)
    for _ in rows[0] if rows else ():
        table.add_column(overflow="fold")
    for row in rows:
        table.add_row(*row)
    console.print(title, style="bold")
    console.print(table, "")
