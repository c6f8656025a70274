from typing import Annotated, Any

from typer import Argument

from udvla_bench.entry_points import installed, load_entry_point
from udvla_bench.errors import UsageError, unknown_name


def list_plugins(
    name: Annotated[str | None, Argument(help="A suite or policy, to see its options and tasks.")] = None,
) -> None:
    """List the suites and policies, or the options and tasks of one."""
    if name is None:
        for kind, title in (("suite", "Suites"), ("policy", "Policies")):
            _print_table(title, [(each, _summary(kind, each)) for each in installed(kind)])
        print("`udvla-bench list NAME` shows the options of one.")
    elif name in installed("suite"):
        from udvla_bench.plugins import load_suite

        _print_options(load_entry_point("suite", name), f"Options of {name} (-S)")
        tasks = load_suite(name).tasks
        _print_table("Tasks", [(str(task.id), task.name, f"{task.episodes} episodes") for task in tasks])
    elif name in installed("policy"):
        _print_options(load_entry_point("policy", name), f"Options of {name} (-P)")
    else:
        raise unknown_name("suite or policy", name, [*installed("suite"), *installed("policy")])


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
