"""How each case ended, where a replay keeps that, and the file that `save=` writes.

`ResultTable` holds results in a temporary SQLite database, so memory does not follow the number of
cases. A file of results is JSON Lines: a heading, and then one line for each case. It holds ids,
names and numbers, and no text from a call, so it can be committed.
"""

from __future__ import annotations

import json
import os
import sqlite3
import weakref
from collections.abc import Iterable, Iterator
from math import inf
from typing import Any, NamedTuple

from feedback_middleware.exceptions import ConfigurationError

FORMAT_VERSION = 1
_KIND = "replay results"
#: Outcomes that say nothing of the answer: a check crashed, or the function raised.
UNJUDGED = ("crashed", "error")


class Trial(NamedTuple):
    """One call. Its outcome is the call's, or "wrong" for a valid answer that was not expected."""

    outcome: str
    attempts: int
    rejections: int
    rejected_by: tuple[str, ...]
    tokens: int
    cost: float | None
    #: Why it did not pass. It may quote the answer, so it is never saved.
    reason: str = ""

    @property
    def has_passed(self) -> bool:
        return self.outcome == "passed"


class CaseResult(NamedTuple):
    id: str
    trials: tuple[Trial, ...]

    @property
    def has_passed(self) -> bool:
        """In more than half of its calls."""
        return 2 * sum(trial.has_passed for trial in self.trials) > len(self.trials)

    @property
    def is_judged(self) -> bool:
        return not any(trial.outcome in UNJUDGED for trial in self.trials)

    @property
    def worst(self) -> Trial:
        return min(self.trials, key=lambda trial: (trial.outcome not in UNJUDGED, trial.has_passed))


class Heading(NamedTuple):
    function: str
    recorded: bool
    max_attempts: int


class ResultTable:
    """The ids of a replay's cases in order, and their results in each run, which has a name."""

    def __init__(self) -> None:
        self._database = sqlite3.connect("", check_same_thread=False)
        weakref.finalize(self, self._database.close)
        self._database.executescript("""
            PRAGMA cache_size = -500;
            CREATE TABLE cases (id TEXT UNIQUE, place TEXT, expects INTEGER);
            CREATE TABLE inputs (id TEXT PRIMARY KEY, seen INTEGER);
            CREATE TABLE results (run TEXT, id TEXT, trials TEXT, PRIMARY KEY (run, id));
        """)

    def add_case(self, id: str, place: str, *, expects: bool) -> str | None:
        """The place of an earlier case with this id, if there is one."""
        row = id, place, expects
        if self._database.execute("INSERT OR IGNORE INTO cases VALUES (?, ?, ?)", row).rowcount:
            return None
        return str(self._one("SELECT place FROM cases WHERE id = ?", id))

    def expects(self, id: str) -> bool:
        """Whether the case has an expected value."""
        return bool(self._one("SELECT expects FROM cases WHERE id = ?", id))

    def numbered(self, id: str) -> str:
        """The id the first time, and then with a number, for cases that have the same input."""
        seen = (self._one("SELECT seen FROM inputs WHERE id = ?", id) or 0) + 1
        self._database.execute("REPLACE INTO inputs VALUES (?, ?)", (id, seen))
        return id if seen == 1 else f"{id}-{seen}"

    def count(self) -> int:
        return int(self._one("SELECT count(*) FROM cases"))

    def ids(self) -> Iterator[str]:
        return (id for (id,) in self._database.execute("SELECT id FROM cases ORDER BY rowid"))

    def add(self, run: str, result: CaseResult) -> None:
        row = run, result.id, json.dumps(result.trials)
        self._database.execute("INSERT INTO results VALUES (?, ?, ?)", row)

    def results(self, run: str) -> Iterator[CaseResult]:
        """Those of the cases that have one, in the order of the cases."""
        return (result for id in self.ids() if (result := self.get(run, id)))

    def get(self, run: str, id: str) -> CaseResult | None:
        trials = self._one("SELECT trials FROM results WHERE run = ? AND id = ?", run, id)
        if trials is None:
            return None
        unpacked = (Trial(*trial) for trial in json.loads(trials))
        return CaseResult(id, tuple(t._replace(rejected_by=tuple(t.rejected_by)) for t in unpacked))

    def ids_without_a_case(self, run: str) -> Iterator[str]:
        query = "SELECT id FROM results WHERE run = ? AND id NOT IN (SELECT id FROM cases)"
        return (id for (id,) in self._database.execute(query, (run,)))

    def _one(self, query: str, *values: str) -> Any:
        row = self._database.execute(query, values).fetchone()
        return row and row[0]


def write_results(path: str, heading: Heading, results: Iterable[CaseResult]) -> None:
    """The file is replaced in one step, so a failure leaves the old one whole."""
    draft = f"{path}.{os.getpid()}.tmp"
    try:
        with open(draft, "w", encoding="utf-8") as file:
            start = {"kind": _KIND, "version": FORMAT_VERSION, **heading._asdict()}
            print(json.dumps(start), file=file)
            for result in results:
                trials = [dict(zip(Trial._fields[:-1], t, strict=False)) for t in result.trials]
                print(json.dumps({"id": result.id, "trials": trials}), file=file)
        os.replace(draft, path)
    finally:
        if os.path.exists(draft):
            os.remove(draft)


def holds_results(path: str) -> bool:
    with open(path, "rb") as file:
        return _KIND.encode() in file.readline(200)


def read_results(path: str, table: ResultTable, run: str) -> Heading:
    """Put a saved file's results in the table."""
    number = 1
    try:
        with open(path, encoding="utf-8-sig") as file:
            heading = _heading_from(json.loads(file.readline()), path)
            for line in file:
                number += 1
                if line.strip():
                    table.add(run, _result_from(json.loads(line)))
    except OSError as error:
        raise ConfigurationError(
            f"Cannot read the baseline {path}: {error.strerror}. Make one with --save."
        ) from None
    except (KeyError, TypeError, ValueError, RecursionError, sqlite3.IntegrityError):
        raise ConfigurationError(
            f"Line {number} of the baseline {path} is not as --save writes it. Save it again."
        ) from None
    return heading


def _heading_from(data: Any, path: str) -> Heading:
    if data["kind"] == _KIND and data["version"] != FORMAT_VERSION:
        raise ConfigurationError(
            f"The baseline {path} has format version {data['version']!r}, and this release reads "
            f"version {FORMAT_VERSION}. Upgrade feedback-middleware."
        )
    return Heading(str(data["function"]), bool(data["recorded"]), int(data["max_attempts"]))


def _result_from(data: Any) -> CaseResult:
    trials = tuple(Trial(**trial) for trial in data["trials"])
    amounts = (n for t in trials for n in (t.attempts, t.rejections, t.tokens, t.cost or 0))
    if not (trials and isinstance(data["id"], str) and all(0 <= n < inf for n in amounts)):
        raise ValueError
    return CaseResult(data["id"], tuple(t._replace(rejected_by=(*t.rejected_by,)) for t in trials))
