"""What the gate found, as an exit code, a table and JUnit XML."""

from collections import Counter
from dataclasses import dataclass
from typing import Literal
from xml.etree import ElementTree

from udvla_bench.errors import ExitCode
from udvla_bench.tables.model import Column, Row, Table, one_line
from udvla_bench.tables.render import render_tables

Status = Literal["passed", "failed", "incomplete", "skipped"]
_JUNIT_TAGS = {"passed": "system-out", "failed": "failure", "incomplete": "error", "skipped": "skipped"}


@dataclass(frozen=True)
class Check:
    run: str
    measure: str
    status: Status
    finding: str
    marks: tuple[str, ...] = ()


@dataclass(frozen=True)
class Verdict:
    checks: tuple[Check, ...]

    @property
    def exit_code(self) -> int:
        """1 if anything dropped, else 3 if a run is incomplete, else 0."""
        statuses = {check.status for check in self.checks}
        if "failed" in statuses:
            return ExitCode.REGRESSION
        return ExitCode.INCOMPLETE if "incomplete" in statuses else 0

    def tables(self) -> list[Table]:
        outcomes: dict[int, str] = {ExitCode.REGRESSION: "regression", ExitCode.INCOMPLETE: "incomplete"}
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
