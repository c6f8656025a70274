"""Reading a CSV of trials, as spreadsheets and people save it."""

import csv
import io
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

from udvla_bench.core.errors import UsageError
from udvla_bench.core.files import read_text

MAX_BYTES = 64 << 20
MAX_TITLE_LINES = 30
MAX_HEADER_LENGTH = 20_000
DELIMITERS = ",;\t|"
COLUMNS = {
    "task": ("task", "task_name"),
    "task_id": ("task_id",),
    "success": ("success", "succeeded", "is_success", "outcome", "result"),
    "score": ("score", "completed_subtasks"),
    "episode": ("episode", "episode_id", "episode_idx", "trial", "trial_id", "chain"),
    "repeat": ("repeat",),
    "group": ("group", "setting", "condition", "suite", "task_group"),
    "policy": ("policy", "model", "method"),
    "grasp": ("grasp",),
    "steps": ("steps",),
    "status": ("status",),
}
_ROLES = {name: role for role, names in COLUMNS.items() for name in names}
_YES = ("true", "t", "yes", "y", "success", "succeeded", "pass", "passed", "✓", "✔")
_NO = ("false", "f", "no", "n", "failure", "fail", "failed", "✗", "✘")
_WORDS = dict.fromkeys(_YES, 1) | dict.fromkeys(_NO, 0)
_FINISHED = (
    "",
    "ok",
    "done",
    "finished",
    "complete",
    "completed",
    "scored",
    "valid",
    "terminated",
    "truncated",
)
"""Statuses of a trial that ran to its end. With any other word it may have crashed."""
_CRASH_COLUMNS = re.compile(
    r"failure_reason|(error|exception|crash)(_(message|type|reason))?|crashed|traceback"
)
_NOTHING = ("", "-", "0", "none", "null", "nan", "na", "n/a", "false", "no")
_DECIMAL = re.compile(r"\+?\d{1,15}([.,]\d{1,2}|[.,]\d{4,20}|([.,]\d{1,20})?[eE]\+?\d{1,2})?")
# Three digits after a separator are thousands, but 1.000 could be either.
_THOUSANDS = re.compile(r"[1-9]\d{0,2}(?![.,]000$)([., ]\d{3}){1,4}")
_SUMMARY = re.compile(r"((grand |sub)?totals?|sum|average|mean):?", re.IGNORECASE)
_INVISIBLE = dict.fromkeys([0x200B, 0x200E, 0x200F, 0xFEFF])


@dataclass(frozen=True)
class Trial:
    """Names are empty, and numbers None, where the file has no such column."""

    line: int
    policy: str
    group: str
    task: str
    task_id: str
    """Only where the file has names too."""
    episode: int | None
    repeat: int | None
    score: int | None
    """None for a trial that ended in an error."""
    error: str | None
    steps: int | None
    grasp: int | None


@dataclass(frozen=True)
class TrialFile:
    path: Path
    trials: list[Trial]
    ignored_columns: list[str]


class _BadRow(Exception):
    pass


def place_in(path: Path, line: int) -> str:
    return f"{'trial' if path.suffix.lower() == '.json' else 'line'} {line}"


def bad_line(path: Path, line: int, problem: object) -> UsageError:
    return UsageError(f"{path}, {place_in(path, line)}: {problem}")


def read_trials(path: Path, chain_length: int, *, needs_task: bool) -> TrialFile:
    """Raises `UsageError`, naming the line, for anything whose meaning is not plain."""
    text = read_text(path, "Name a CSV file, without the columns that are not needed.", MAX_BYTES)
    outcomes = ("score",) if chain_length > 1 else ("success", "score")
    header_line, delimiter, header = _find_header(path, text, outcomes, needs_task)
    roles = _roles(path, header_line, header)
    outcome = next(role for role in outcomes if role in roles)
    crash_columns = [
        index for index, name in enumerate(header) if _CRASH_COLUMNS.fullmatch(_plain_name(name))
    ]
    rows = []
    for line, cells in _rows(path, text, delimiter):
        if line <= header_line or _is_filler(cells, header):
            continue
        if any(cells[len(header) :]):
            problem = f"it has more cells than the header. Put quotes around text that holds '{delimiter}'."
            raise bad_line(path, line, problem)
        cells += [""] * (len(header) - len(cells))
        crashes = [
            f"{header[i]} is '{cells[i][:80]}'" for i in crash_columns if cells[i].casefold() not in _NOTHING
        ]
        rows.append((line, {role: cells[index] for role, index in roles.items()}, crashes))
    # "failed" may be the task's failure or the program's. It is the task's only where no other word says so.
    status_is_outcome = not any(row.get("status", "").casefold() in _FINISHED[1:] for _, row, _ in rows)
    trials = []
    for line, row, crashes in rows:
        try:
            error = next(iter(crashes), None) or _status_error(row, outcome, status_is_outcome)
            trials.append(_trial(line, row, outcome, chain_length, error))
        except _BadRow as problem:
            raise bad_line(path, line, problem) from None
    if not trials:
        raise UsageError(f"{path} has no trials under its header. Give each trial a row.")
    used = {index for role, index in roles.items() if role == outcome or role not in ("success", "score")}
    used.update(crash_columns)
    return TrialFile(path, _one_spelling(trials), [n for i, n in enumerate(header) if n and i not in used])


def _rows(path: Path, text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Each row's first line and its tidied cells."""
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    line = 1
    try:
        for cells in reader:
            # An unclosed quote would take the trials below it for part of one cell.
            below = [part for cell in cells if "\n" in cell for part in cell.split("\n")[1:]]
            if any(part.count(delimiter) >= max(len(cells) - 1, 1) for part in below):
                raise csv.Error("a quoted cell runs on into the rows below")
            yield line, [_tidy(cell) for cell in cells]
            line = reader.line_num + 1
    except csv.Error as error:
        raise bad_line(path, line, f"{error}. Check its quotes.") from None


def _tidy(cell: str) -> str:
    return " ".join(unicodedata.normalize("NFC", cell).translate(_INVISIBLE).split())


def _plain_name(name: str) -> str:
    return "_".join(re.findall(r"[^\W_]+", re.sub(r"\([^()]*\)", "", name).casefold()))


def _role(name: str) -> str | None:
    return _ROLES.get(_plain_name(name))


def _find_header(
    path: Path, text: str, outcomes: tuple[str, ...], needs_task: bool
) -> tuple[int, str, list[str]]:
    """The first line that names the columns, below any title, and the delimiter with which it does."""
    for number, line in enumerate(islice(io.StringIO(text), MAX_TITLE_LINES), start=1):
        start = line[:MAX_HEADER_LENGTH]
        rows = {d: next(_rows(path, start.rstrip("\n"), d), (1, []))[1] for d in DELIMITERS}
        delimiter = max(rows, key=lambda d: sum(_role(cell) is not None for cell in rows[d]))
        roles = set(map(_role, rows[delimiter]))
        if roles.intersection(outcomes) and (roles & {"task", "task_id"} or not needs_task):
            return number, delimiter, rows[delimiter]
    wanted = ("'task' and " if needs_task else "") + " or ".join(f"'{name}'" for name in outcomes)
    raise UsageError(
        f"{path}, line 1: no header row names the columns {wanted}. "
        "Add one, with commas, semicolons or tabs between the names."
    )


def _roles(path: Path, line: int, header: list[str]) -> dict[str, int]:
    roles: dict[str, int] = {}
    for index, name in enumerate(header):
        if role := _role(name):
            if role in roles:
                raise bad_line(
                    path, line, f"'{header[roles[role]]}' and '{name}' both give the {role}. Rename one."
                )
            roles[role] = index
    if "task" not in roles and "task_id" in roles:
        roles["task"] = roles.pop("task_id")
    return roles


def _is_filler(cells: list[str], header: list[str]) -> bool:
    """An empty row, a comment, or the header again, as where files were joined."""
    return not any(cells) or cells == header or (cells[0].startswith(("#", "```")) and not any(cells[1:]))


def _status_error(row: Mapping[str, str], outcome: str, status_is_outcome: bool) -> str | None:
    status = row.get("status", "").casefold()
    if row[outcome].casefold() == "error":
        return f"{outcome} is 'error'"
    if status in _FINISHED or status in _YES or (status in _NO and status_is_outcome):
        return None
    return f"status is '{row['status'][:80]}'"


def _trial(line: int, row: Mapping[str, str], outcome: str, chain_length: int, error: str | None) -> Trial:
    for role in ("policy", "group", "task"):
        if _SUMMARY.fullmatch(row.get(role, "")):
            raise _BadRow(f"'{row[role]}' looks like a summary and not a trial. Delete the row.")
    for role in ("policy", "group", "task", "episode", "repeat"):
        if row.get(role) == "":
            raise _BadRow(
                f"the {role} is empty. Fill it in on every row, or delete the row if it is no trial."
            )
    return Trial(
        line=line,
        policy=row.get("policy", ""),
        group=row.get("group", ""),
        task=row.get("task", ""),
        task_id=row.get("task_id", ""),
        episode=_number(row, "episode"),
        repeat=_number(row, "repeat"),
        score=None if error else _outcome(row, outcome, chain_length),
        error=error,
        steps=_number(row, "steps"),
        grasp=_outcome(row, "grasp", 1) if "grasp" in row and not error else None,
    )


def _whole_number(text: str) -> int | None:
    if _THOUSANDS.fullmatch(text):
        return int(re.sub(r"\D", "", text))
    if _DECIMAL.fullmatch(text) and (value := float(text.replace(",", "."))).is_integer() and value < 1e15:
        return int(value)
    return None


def _number(row: Mapping[str, str], role: str) -> int | None:
    if not row.get(role):
        return None
    if (number := _whole_number(row[role])) is None:
        raise _BadRow(f"the {role} is '{row[role][:40]}'. Write a whole number from 0, without separators.")
    return number


def _outcome(row: Mapping[str, str], role: str, highest: int) -> int:
    text, number = row[role], _whole_number(row[role])
    if number is not None and number <= highest:
        return number
    if highest == 1 and text.casefold() in _WORDS:
        return _WORDS[text.casefold()]
    allowed = "1 or 0 (or yes or no)" if highest == 1 else f"0 to {highest}"
    hint = " Scores of chains need --chain-length." if number and highest == 1 and role == "score" else ""
    found = f"'{text[:40]}'" if text else "empty"
    raise _BadRow(f"the {role} is {found}. Write {allowed}, or 'error' for a trial without a result.{hint}")


def _one_spelling(trials: list[Trial]) -> list[Trial]:
    """Names that differ only in case, width or a final full stop are one name, as most often spelt."""

    def commonest(names: Iterable[str]) -> dict[str, str]:
        chosen: dict[str, str] = {}
        return {
            name: chosen.setdefault(unicodedata.normalize("NFKC", name).casefold().rstrip("."), name)
            for name, _ in Counter(names).most_common()
        }

    policies = commonest(trial.policy for trial in trials)
    groups = commonest(trial.group for trial in trials)
    tasks = commonest(trial.task for trial in trials)
    return [replace(t, policy=policies[t.policy], group=groups[t.group], task=tasks[t.task]) for t in trials]
