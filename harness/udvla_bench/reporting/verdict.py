"""What the gate found, as an exit code, a table and JUnit XML."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from xml.etree import ElementTree

from udvla_bench.analysis.checks import Check
from udvla_bench.analysis.gate import SPEED_TOLERANCE, Pair, judge
from udvla_bench.core.errors import ExitCode, one_line
from udvla_bench.reporting.render import render_tables
from udvla_bench.reporting.table import Column, Row, Table

_JUNIT_TAGS = {"passed": "system-out", "failed": "failure", "incomplete": "error", "skipped": "skipped"}


@dataclass(frozen=True)
class Verdict:
    checks: tuple[Check, ...]

    @property
    def exit_code(self) -> int:
        """1 if anything dropped, else 3 if a run is incomplete, else 0."""
        statuses = {check.status for check in self.checks}
        if "failed" in statuses:
            return ExitCode.FOUND_FAULT
        return ExitCode.INCOMPLETE if "incomplete" in statuses else 0

    def tables(self) -> list[Table]:
        outcomes: dict[int, str] = {ExitCode.FOUND_FAULT: "regression", ExitCode.INCOMPLETE: "incomplete"}
        compared = any(check.status != "skipped" for check in self.checks)
        outcome = outcomes.get(self.exit_code, "passed" if compared else "nothing could be compared")
        columns = (Column("Run"), Column("Check"), Column("Result"), Column("Finding"))
        rows = tuple(Row((c.run, c.measure, c.status, c.finding), c.marks, c.run) for c in self.checks)
        note = "If nothing has changed, the chance that any check fails is at most 5%."
        return [Table(f"Gate: {outcome}", columns, rows, (note,))]

    def markdown(self) -> str:
        return render_tables(self.tables())

    def junit(self) -> str:
        counts = Counter(check.status for check in self.checks)
        totals = {"failures": counts["failed"], "errors": counts["incomplete"], "skipped": counts["skipped"]}
        root = ElementTree.Element("testsuites")
        attributes = {name: str(count) for name, count in ({"tests": len(self.checks)} | totals).items()}
        suite = ElementTree.SubElement(root, "testsuite", attributes, name="udvla-bench gate")
        for check in self.checks:
            case = ElementTree.SubElement(
                suite, "testcase", classname=one_line(check.run), name=check.measure
            )
            message = {} if check.status == "passed" else {"message": one_line(check.finding)}
            detail = ElementTree.SubElement(case, _JUNIT_TAGS[check.status], message)
            detail.text = "\n".join(map(one_line, (check.finding, *check.marks)))
        ElementTree.indent(root)
        return ElementTree.tostring(root, encoding="utf-8", xml_declaration=True).decode() + "\n"


def gate_runs(pairs: Sequence[Pair], speed_tolerance: float = SPEED_TOLERANCE) -> Verdict:
    """Judge each (run, baseline), both made by `run` or both by `speed`. A run of None is missing.

    Where nothing has changed, the chance of any failure is at most 5%. `speed_tolerance` is the share
    by which a policy may be slower, as timings drift between runs by more than they scatter within one.
    """
    return Verdict(tuple(judge(pairs, speed_tolerance)))
