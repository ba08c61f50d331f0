"""A replay as it reads in a terminal, and as JUnit XML for CI."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from typing import IO, TYPE_CHECKING
from xml.etree import ElementTree

from feedback_middleware._support.text import printable
from feedback_middleware.replay._comparison import DROP_TO_SEE, SHARES, Comparison
from feedback_middleware.replay._results import CaseResult
from feedback_middleware.report._text import listed, table

if TYPE_CHECKING:
    from feedback_middleware.replay._summary import Replay

_CASES_SHOWN = 5
_VERDICTS = {
    "regression": "Clearly worse than {}.",
    "improvement": "Clearly better than {}.",
    "no clear change": "No clear change from {}.",
    "too few cases": "Too few cases to tell it from {}: a drop of "
    f"{100 * DROP_TO_SEE:.0f} points could go unseen. Add cases, or repeat them.",
}


def counted(cases: int) -> str:
    return f"{cases:,} case{'s' * (cases != 1)}"


def replay_text(replay: Replay) -> str:
    sections = (_endings, _failures, _baseline, _strategies, _notes)
    blocks = ("\n".join(f"  {line}".rstrip() for line in part(replay)) for part in sections)
    mode = ", on their saved answers" * replay.recorded
    heading = f"{printable(replay.function)}: {counted(replay.cases)}{mode}\n"
    ending = " ".join(["FAILED:", *replay.problems]) if replay.problems else ""
    return heading + "\n\n".join(filter(None, [*blocks, ending]))


def _endings(replay: Replay) -> Iterator[str]:
    figures = replay.figures
    if replay.strategies or not figures.means:
        return
    failures = figures.outcomes.copy()
    del failures["passed"]
    yield f"{figures.passed:,} passed and {figures.failed:,} failed."
    if failures:
        yield f"Calls that did not pass: {printable(listed(failures))}."
    if figures.rejected_by:
        yield f"Calls with a rejection, by check: {printable(listed(figures.rejected_by))}."
    if replay.comparison is None:
        means = _known(figures.means).items()
        yield f"Per call: {', '.join(f'{_label(m)} {_amount(m, mean)}' for m, mean in means)}."


def _failures(replay: Replay) -> Iterator[str]:
    if replay.comparison is not None:
        yield from _some("Broken", map(_explained, replay.broken()))
        yield from _some("Failed, and new", map(_explained, replay._wrong_and_new()))
        yield from _some("Fixed", (printable(result.id) for result in replay.fixed()))
    elif not replay.strategies:
        failed = (r for r in replay.results() if r.is_judged and not r.has_passed)
        yield from _some("Failed", map(_explained, failed))
    yield from _some("Not judged", map(_explained, replay.unjudged()))
    yield from _some("Missing", map(printable, replay.missing()))


def _some(title: str, lines: Iterator[str]) -> Iterator[str]:
    first = list(islice(lines, _CASES_SHOWN))
    rest = sum(1 for _ in lines)
    if first:
        yield f"{title}, {counted(len(first) + rest)}:"
        yield from (f"  {line}" for line in [*first, *[f"and {rest:,} more"] * bool(rest)])


def _explained(result: CaseResult) -> str:
    return printable(f"{result.id}  {result.worst.outcome}: {result.worst.reason}")


def _baseline(replay: Replay) -> Iterator[str]:
    if (comparison := replay.comparison) is None or not comparison.cases:
        return
    yield from _compared(comparison, "the baseline", "BASELINE", "NOW")
    if new := replay.figures.passed + replay.figures.failed - comparison.cases:
        yield f"Not compared: {counted(new)} for which the baseline has no result."


def _strategies(replay: Replay) -> Iterator[str]:
    leads = [(name, lead) for name, lead in replay.leads.items() if lead.cases]
    for number, (name, lead) in enumerate(leads):
        first = printable(next(iter(replay.strategies)))
        yield from [""] * (number > 0)
        yield from _compared(lead, first, first, name)


def _compared(comparison: Comparison, rival: str, before: str, after: str) -> Iterator[str]:
    rows = [["PER CALL", before, after, "CHANGE", "90% INTERVAL" * (not comparison.is_exact)]]
    changes = comparison.changes
    for measure in _known({measure: c.before + c.after for measure, c in changes.items()}):
        old, new, low, high = changes[measure]
        interval = f"{_change(measure, low)} to {_change(measure, high)}"
        figures = _amount(measure, old), _amount(measure, new), _change(measure, new - old)
        rows.append([_label(measure), *figures, interval * (not comparison.is_exact)])
    yield from table(rows)
    yield _VERDICTS[comparison.verdict].format(rival)


def _notes(replay: Replay) -> Iterator[str]:
    yield from map(printable, replay.notes)
    if replay.comparison is None and not replay.strategies:
        yield "There is no baseline, so nothing counts as a regression."


def _known(means: Mapping[str, float | None]) -> dict[str, float]:
    """A function that reports no usage is not shown as free."""
    return {m: v for m, v in means.items() if v is not None and (v or m not in ("tokens", "cost"))}


def _label(measure: str) -> str:
    return measure.replace("_", " ")


def _amount(measure: str, amount: float) -> str:
    if measure in SHARES:
        return f"{amount:.1%}"
    return {"tokens": f"{amount:,.0f}", "cost": f"${amount:.6f}"}.get(measure, f"{amount:.2f}")


def _change(measure: str, amount: float) -> str:
    if measure in SHARES:
        return f"{100 * amount:+.1f}"
    return f"{'-' if amount < 0 else '+'}{_amount(measure, abs(amount))}"


def write_junit(replay: Replay, file: IO[str]) -> None:
    """A test for each case, and one for the whole. It fails only where the exit code is 1.

    So a case that fails is marked as skipped, unless it is among the reasons for that code.
    """
    marks = [mark for _, mark, _ in _tests(replay) if mark in ("failure", "error")]
    totals = {
        "name": printable(replay.function),
        "tests": str(sum(1 for _ in _tests(replay))),
        "failures": str(marks.count("failure")),
        "errors": str(marks.count("error")),
    }
    empty = ElementTree.tostring(ElementTree.Element("testsuite", totals), "unicode")
    print(f'<?xml version="1.0" encoding="utf-8"?>\n{empty.removesuffix(" />")}>', file=file)
    for name, mark, message in _tests(replay):
        test = ElementTree.Element("testcase", classname=totals["name"], name=printable(name))
        if mark:
            ElementTree.SubElement(test, mark, message=printable(message))
        print(ElementTree.tostring(test, "unicode"), file=file)
    print("</testsuite>", file=file)


def _tests(replay: Replay) -> Iterable[tuple[str, str, str]]:
    """The name, mark and message of each."""
    is_worse = replay.comparison is not None and replay.comparison.verdict == "regression"
    at_fault = {result.id for result in replay._wrong_and_new()}
    if is_worse:
        at_fault |= {result.id for result in replay.broken()}
    for result in replay.results():
        mark = "error" if not result.is_judged else "" if result.has_passed else "skipped"
        if result.id in at_fault:
            mark = "failure"
        yield result.id, mark, f"{result.worst.outcome}: {result.worst.reason}"
    for id in replay.missing():
        yield id, "error", "The case was not run."
    yield "(the replay as a whole)", "failure" * bool(replay.problems), " ".join(replay.problems)
