"""The report as it reads in a terminal."""

from __future__ import annotations

import textwrap
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import astuple
from typing import TYPE_CHECKING

from feedback_middleware._support.text import printable
from feedback_middleware.report._figures import (
    FEWEST_CALLS,
    NEITHER_PASSED_NOR_FAILED,
    Arm,
    FunctionFigures,
    Spending,
)

if TYPE_CHECKING:
    from feedback_middleware.report._summarise import Report

_WIDTH = 88
_FIELDS_SHOWN = 3
_FIXES = {"patch": "patched", "more_room": "given more room"}
_WHOLE = "asked for again"
_NO_CALLS = "No calls to report on. A function records them with on_finish=store.record."


def report_text(report: Report) -> str:
    parts = [
        _function(name, figures, _groups(report.by or "", report.groups.get(name, {})))
        for name, figures in report.functions.items()
    ]
    if unlabelled := report.unlabelled:
        parts.append(
            f"Left out: {_calls(unlabelled)} that an earlier release recorded, with no labels."
        )
    if unreadable := report.unreadable:
        parts.append(
            f"Left out: {_calls(unreadable)} whose record cannot be read, as when its cost is "
            f"no number."
        )
    return "\n\n".join(parts) or _NO_CALLS


def _function(name: str, figures: FunctionFigures, groups: Iterator[str]) -> str:
    details = (part(figures) for part in (_checks, _fixes, _shadows, _feedback, _advice, _gaps))
    sections = (_endings(figures), groups, *details)
    blocks = ("\n".join(f"  {line}".rstrip() for line in lines) for lines in sections)
    heading = f"{printable(name) or '(no name)'}: {_calls(figures.calls)}\n"
    return heading + "\n\n".join(filter(None, blocks))


def _endings(figures: FunctionFigures) -> Iterator[str]:
    others = {name: n for name in NEITHER_PASSED_NOR_FAILED if (n := figures.outcomes[name])}
    failures = Counter({k: n for k, n in figures.outcomes.items() if k not in ("passed", *others)})
    counts = {"passed first": figures.passed_first, "rescued": figures.rescued}
    yield from table(
        [name, _share(count, figures.calls), f"{count:,}", listed(failures) * (name == "failed")]
        for name, count in {**counts, "failed": figures.failed, **others}.items()
    )
    total, retries = figures.total, figures.retries
    if total.tokens or total.cost:
        used = f"Used {_spent(total)}"
        yield f"{used}." if figures.undetailed else f"{used}; retries took {_spent(retries)}."


def _groups(by: str, groups: Mapping[str, FunctionFigures]) -> Iterator[str]:
    rows = [
        [
            name,
            f"{group.calls:,}",
            *(_share(n, group.calls) for n in (group.passed_first, group.rescued, group.failed)),
            f"{group.total.tokens / group.calls:,.0f}" if group.total.tokens else "-",
            _dollars(group.total) or "-",
            _most_rejecting(group),
        ]
        for name, group in groups.items()
    ]
    if rows:
        heading = ["CALLS", "PASSED FIRST", "RESCUED", "FAILED", "TOKENS A CALL", "COST"]
        remark = "REJECTED FIRST" * any(row[-1] for row in rows)
        yield from table([[by.upper(), *heading, remark], *rows])


def _most_rejecting(figures: FunctionFigures) -> str:
    counts = Counter({name: check.first_rejections for name, check in figures.checks.items()})
    most = (+counts).most_common(_FIELDS_SHOWN)
    return ", ".join(f"{name} {_share(count, figures.first_answers)}" for name, count in most)


def _checks(figures: FunctionFigures) -> Iterator[str]:
    rows = [
        [
            name,
            f"{check.rejections:,}",
            _share(check.first_rejections, figures.first_answers),
            f"{check.retries.tokens:,.0f}" if figures.total.tokens else "-",
            _dollars(check.retries) or "-",
            listed(check.fields, _FIELDS_SHOWN),
        ]
        for name, check in figures.checks.items()
    ]
    for name, count in figures.input_rejections.most_common():
        rows.append([f"{name} (input)", f"{count:,}", "-", "-", "-", ""])
    if rows:
        heading = ["CHECK", "REJECTED", "OF FIRST ANSWERS", "RETRY TOKENS", "COST"]
        yield from table([[*heading, "FIELDS" * any(row[-1] for row in rows)], *rows])


def _fixes(figures: FunctionFigures) -> Iterator[str]:
    """If every answer was asked for again, the table of checks has said it all."""
    repairs, rows = figures.repairs, []
    if repairs.answers:
        counts = [f"{repairs.answers:,}", _share(repairs.passed, repairs.answers)]
        rows.append(["repaired", *counts, "0", "0", "-", listed(repairs.kinds)])
    for fix in (*_FIXES.values(), _WHOLE):
        ways = [way for name, way in figures.strategies.items() if _FIXES.get(name, _WHOLE) == fix]
        if count := sum(way.retries for way in ways):
            used = Spending(*map(sum, zip(*(astuple(way.used) for way in ways), strict=True)))
            tokens = [f"{n:,.0f}" if n else "-" for n in (used.tokens, used.tokens / count)]
            passed = _share(sum(way.passed for way in ways), count)
            rows.append([fix, f"{count:,}", passed, *tokens, _dollars(used) or "-", ""])
    if any(row[0] != _WHOLE for row in rows):
        yield from table([["FIX", "ANSWERS", "PASSED", "TOKENS", "EACH", "COST", ""], *rows])


def _shadows(figures: FunctionFigures) -> Iterator[str]:
    on_input = {f"{name} (input)": shadow for name, shadow in figures.input_shadows.items()}
    rows = [
        [
            name,
            f"{shadow.would_reject:,} of {_calls(shadow.checked)}",
            _share(shadow.would_reject, shadow.checked),
            f"{shadow.crashed:,}",
            "; ".join(
                filter(
                    None,
                    [
                        listed(shadow.fields, _FIELDS_SHOWN),
                        shadow.trace_id and f"trace {shadow.trace_id}",
                    ],
                )
            ),
        ]
        for name, shadow in {**figures.shadows, **on_input}.items()
    ]
    if rows:
        yield from table([["SHADOW CHECK", "WOULD REJECT", "SHARE", "CRASHED", ""], *rows])


def _feedback(figures: FunctionFigures) -> Iterator[str]:
    feedback, held_out = figures.holdout.feedback, figures.holdout.held_out
    if gain := figures.holdout.gain:
        verdict = (
            "helps" if gain.low > 0 else "harms" if gain.high < 0 else "makes no clear difference"
        )
        yield (
            f"Feedback {verdict}: {100 * gain.estimate:+.0f} points over the holdout "
            f"(95% interval {100 * gain.low:+.0f} to {100 * gain.high:+.0f})."
        )
        yield f"It rescued {_rescued(feedback)}, and resending unchanged {_rescued(held_out)}."
    elif feedback.calls or held_out.calls:
        yield "Feedback against the holdout: too few calls to tell."
        yield (
            f"Each needs {FEWEST_CALLS} retried calls. Feedback has {feedback.calls:,}, "
            f"and the holdout {held_out.calls:,}."
        )
    elif figures.strategies:
        yield "To measure what feedback gains over a plain retry, give with_feedback holdout=0.1."


def _advice(figures: FunctionFigures) -> Iterator[str]:
    if figures.for_the_prompt:
        yield "Put in the prompt:"
    for name in figures.for_the_prompt:
        rule = figures.checks[name].rule or "(Say in your own words what this check wants.)"
        line = f"{printable(name)}: {printable(' '.join(rule.split()))}"
        yield from _wrapped(line, initial_indent="  ", subsequent_indent="    ")


def _gaps(figures: FunctionFigures) -> Iterator[str]:
    if figures.undetailed:
        yield from _wrapped(
            f"An earlier release recorded {_calls(figures.undetailed)}, with no verdicts, fields, "
            f"strategies, labels or usage by attempt. Such a call counts only in the endings and "
            f"the total used, and as rescued if it passed after any retry."
        )
    if figures.total.cost and figures.total.unpriced_tokens:
        yield "A cost with + leaves out answers whose price is unknown."


def table(rows: Iterable[Sequence[str]]) -> Iterator[str]:
    """A name on the left, figures aligned on the right, and a remark at the end."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for name, *numbers, remark in cells:
        yield "  ".join([name.ljust(widths[0]), *map(str.rjust, numbers, widths[1:]), remark])


def _wrapped(text: str, initial_indent: str = "", subsequent_indent: str = "") -> list[str]:
    """Only at spaces, so that a rule can be copied."""
    return textwrap.wrap(
        text,
        _WIDTH,
        initial_indent=initial_indent,
        subsequent_indent=subsequent_indent,
        break_long_words=False,
        break_on_hyphens=False,
    )


def _calls(count: int) -> str:
    return f"{count:,} call{'s' * (count != 1)}"


def _share(part: int, whole: int) -> str:
    """Rounding never turns a few into none, or nearly all into all."""
    if not whole:
        return "-"
    share = part / whole
    return "<0.1%" if 0 < share < 0.001 else ">99.9%" if 0.999 < share < 1 else f"{share:.1%}"


def listed(counts: Counter[str], most: int | None = None) -> str:
    return ", ".join(f"{name} {count:,}" for name, count in counts.most_common(most))


def _rescued(arm: Arm) -> str:
    return f"{arm.rate:.0%} of {_calls(arm.calls)}"


def _spent(spending: Spending) -> str:
    dollars = _dollars(spending)
    return f"{spending.tokens:,.0f} tokens" + (f" ({dollars})" if dollars else "")


def _dollars(spending: Spending) -> str:
    """An unknown cost is not shown as nothing spent."""
    if not spending.cost:
        return ""
    amount = f"{spending.cost:,.2f}" if spending.cost >= 0.01 else f"{spending.cost:.6f}"
    return f"${amount}{'+' * bool(spending.unpriced_tokens)}"
