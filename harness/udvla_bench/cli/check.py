import shlex
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option

from udvla_bench.cli import arguments
from udvla_bench.core.errors import ExitCode

if TYPE_CHECKING:
    from udvla_bench.reporting.table import Table
    from udvla_bench.running.wiring.checking import WiringReport
    from udvla_bench.running.wiring.mending import ActionMend, ImageMend

_SLIPS = {
    "turn": "turned images",
    "flip": "flipped images",
    "bgr": "red and blue exchanged",
    "swap": "swapped cameras",
    "scale": "the scale of the {}",
    "axes": "the axes of the {}",
    "format": "the format of the {}",
    "closed": "the sense of the {}",
}


def check(
    suite: arguments.SuiteName,
    policy: arguments.PolicyName,
    checkpoint: arguments.Checkpoint = None,
    policy_options: arguments.PolicyOptions = None,
    suite_options: arguments.SuiteOptions = None,
    policy_wrappers: arguments.PolicyWrappers = None,
    data: Annotated[
        Path | None, Option(help="Demonstrations to compare with, in place of the expert.")
    ] = None,
    moments: Annotated[int, Option(min=16, max=10_000, help="How many to show the policy.")] = 64,
    picture: Annotated[Path, Option(help="Where to save what the policy saw.")] = Path("runs/check.png"),
    workers: arguments.Workers = None,
) -> None:
    """Look for wiring mistakes, such as an inverted gripper, and exit with 1 if there is one."""
    given = dict(locals())
    from udvla_bench.core.errors import UsageError
    from udvla_bench.core.process import ProcessError
    from udvla_bench.core.progress import say
    from udvla_bench.reporting.render import print_tables
    from udvla_bench.running.wiring.checking import check_wiring

    with redirect_stdout(sys.stderr), arguments.simulators(given, "check") as simulators:
        try:
            report = check_wiring(simulators, arguments.policy_request(given), data, moments)
        except ProcessError as error:
            raise UsageError(f"The check could not finish: {error}") from None
    if report.picture:
        picture.parent.mkdir(parents=True, exist_ok=True)
        picture.write_bytes(report.picture)
        say(f"What the policy saw is in {picture}.")
    print_tables([_table(report)])
    print("", *_verdict(report), sep="\n")
    raise Exit(ExitCode.FOUND_FAULT if report.mends else 0)


def _table(report: "WiringReport") -> "Table":
    from udvla_bench.reporting.table import Column, Figure, Row, Table, only_if

    rows = []
    for given, best in zip(report.as_given.parts, report.best.parts, strict=True):
        figures = (
            [Figure(given.agreement()), Figure(best.agreement(best.mend))] if given.is_judged else [None] * 2
        )
        marks = only_if(not given.is_judged, "not judged: the expert hardly changes it")
        rows.append(Row((given.part.title, *figures[: 2 if report.mends else 1]), tuple(marks)))
    columns = (Column("Part"), Column("Agreement", 2), *only_if(report.mends, Column("When mended", 2)))
    title = f"Agreement with the expert in {len(report.best.motion_losses)} moments"
    return Table(
        title, columns, tuple(rows), ("1 is the expert's own action, and 0 no better than a blind guess.",)
    )


def _verdict(report: "WiringReport") -> list[str]:
    if report.mends:
        return [_finding(mend) for mend in report.mends]
    if report.is_too_weak:
        return [
            "The policy agrees too little with the expert to be judged, and none of the usual slips explains "
            "that. It may be untrained, or do the task another way: try --data with its own demonstrations."
        ]
    return ["No wiring mistake was found."]


def _finding(mend: "ImageMend | ActionMend") -> str:
    options = mend.model_dump(exclude_defaults=True)
    causes = [text.format(options.get("part")) for name, text in _SLIPS.items() if name in options]
    words = [
        "actions" if "part" in options else "images",
        *(f"{name}={value}" for name, value in options.items()),
    ]
    return f"Mistake: {' and '.join(causes)}. Mend it with: --policy-wrapper {shlex.quote(','.join(words))}"
