"""`Replay`, which is what a replay gives: its figures, its comparisons and its problems.

It reads the table of results once for its sums, and again whenever it is asked for cases.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

from feedback_middleware.replay._comparison import MEASURES, Comparison, mean_of
from feedback_middleware.replay._results import CaseResult, Heading, ResultTable
from feedback_middleware.replay._text import counted, replay_text

#: The names of runs in the table. Any other is a strategy's.
TODAY, BASELINE = "", "(baseline)"


@dataclass(slots=True)
class Figures:
    """One run's. `outcomes` and `rejected_by` count calls, and the rest count cases."""

    passed: int = 0
    failed: int = 0
    crashed: int = 0
    errors: int = 0
    outcomes: Counter[str] = field(default_factory=Counter)
    rejected_by: Counter[str] = field(default_factory=Counter)
    #: The mean per call of each measure, over the cases that were judged. None is unknown.
    means: dict[str, float | None] = field(default_factory=dict)


def _figures_of(results: Iterator[CaseResult], most_attempts: int) -> Figures:
    figures = Figures()
    sums: dict[str, float | None] = dict.fromkeys(MEASURES, 0.0)
    for result in results:
        figures.outcomes.update(trial.outcome for trial in result.trials)
        figures.rejected_by.update(name for trial in result.trials for name in trial.rejected_by)
        if not result.is_judged:
            figures.crashed += result.worst.outcome == "crashed"
            figures.errors += result.worst.outcome == "error"
            continue
        figures.passed += result.has_passed
        figures.failed += not result.has_passed
        for measure, total in sums.items():
            mean = mean_of(measure, result, most_attempts)
            sums[measure] = None if total is None or mean is None else total + mean
    if judged := figures.passed + figures.failed:
        figures.means = {name: total and total / judged for name, total in sums.items()}
    return figures


class Replay:
    """Print it, or assert it: it is true unless it has `problems`.

    `figures` are those of today's function, or of the last strategy. `comparison` sets them against
    the baseline, if there is one. `strategies` has each strategy's figures, and `leads` compares
    each with the first.
    """

    def __init__(
        self,
        table: ResultTable,
        heading: Heading,
        strategies: Sequence[str],
        baseline: Heading | None,
        notes: Sequence[str],
        *,
        is_saved: bool,
    ) -> None:
        self._table, self._runs = table, [*strategies] or [TODAY]
        self.function, self.recorded, most = heading
        self.notes = list(notes)
        self._is_a_gate = not (is_saved or strategies)
        self.cases = table.count()
        by_run = {run: _figures_of(table.results(run), most) for run in self._runs}
        self.figures = by_run[self._runs[-1]]
        self.strategies = by_run if strategies else {}
        self.leads = {
            run: self._compared(strategies[0], run, Comparison(most)) for run in strategies[1:]
        }
        self.comparison: Comparison | None = None
        if baseline is not None:
            comparison = Comparison(min(most, baseline.max_attempts), is_exact=self.recorded)
            self.comparison = self._compared(BASELINE, TODAY, comparison)
        self.problems = list(self._problems(list(by_run.values())))

    def __bool__(self) -> bool:
        return not self.problems

    def __str__(self) -> str:
        return replay_text(self)

    __repr__ = __str__  # it is what pytest shows of a failed assertion

    def results(self, strategy: str | None = None) -> Iterator[CaseResult]:
        """How each case that was run ended, in the order of the cases."""
        return self._table.results(strategy or self._runs[-1])

    def fixed(self) -> Iterator[CaseResult]:
        """The cases that pass, and failed in the baseline."""
        pairs = self._pairs(BASELINE, TODAY)
        return (after for before, after in pairs if after.has_passed and not before.has_passed)

    def broken(self) -> Iterator[CaseResult]:
        """The cases that fail, and passed in the baseline."""
        pairs = self._pairs(BASELINE, TODAY)
        return (after for before, after in pairs if before.has_passed and not after.has_passed)

    def missing(self) -> Iterator[str]:
        """The ids of the cases that were not run: the baseline's, or those left after a stop."""
        left = (id for id in self._table.ids() if not self._table.get(self._runs[-1], id))
        return chain(self._table.ids_without_a_case(BASELINE), left)

    def unjudged(self) -> Iterator[CaseResult]:
        """The cases in which a check crashed or the function raised, under any strategy."""
        return (r for run in self._runs for r in self._table.results(run) if not r.is_judged)

    def as_dict(self) -> dict[str, Any]:
        """The same as JSON data."""
        comparison = self.comparison and {
            **_comparison_data(self.comparison),
            "fixed": [result.id for result in self.fixed()],
            "broken": [result.id for result in self.broken()],
        }
        return {
            "function": self.function,
            "recorded": self.recorded,
            "cases": self.cases,
            **_figures_data(self.figures),
            "missing": list(self.missing()),
            "unjudged": {result.id: result.worst.reason for result in self.unjudged()},
            "comparison": comparison,
            "strategies": {name: _figures_data(each) for name, each in self.strategies.items()},
            "leads": {name: _comparison_data(lead) for name, lead in self.leads.items()},
            "notes": self.notes,
            "problems": self.problems,
        }

    def _wrong_and_new(self) -> Iterator[CaseResult]:
        """The cases that did not give their expected value, with no baseline to excuse that."""
        if not self._is_a_gate:
            return
        for result in self.results():
            if result.is_judged and not result.has_passed and self._table.expects(result.id):
                before = self._table.get(BASELINE, result.id)
                if not (before and before.is_judged):
                    yield result

    def _pairs(self, first: str, second: str) -> Iterator[tuple[CaseResult, CaseResult]]:
        for after in self._table.results(second):
            before = self._table.get(first, after.id)
            if before and before.is_judged and after.is_judged:
                yield before, after

    def _compared(self, first: str, second: str, comparison: Comparison) -> Comparison:
        for before, after in self._pairs(first, second):
            comparison.add(before, after)
        return comparison

    def _problems(self, runs: list[Figures]) -> Iterator[str]:
        if self.comparison and self.comparison.verdict == "regression":
            yield "It is clearly worse than the baseline."
        if self.comparison and not self.comparison.cases:
            yield "No case has a result both here and in the baseline."
        if wrong := sum(1 for _ in self._wrong_and_new()):
            yield (
                f"The expected value was not given in {counted(wrong)} that no baseline has. To "
                f"accept today's failures, keep them with --save and pass that file as --baseline."
            )
        if crashed := max(figures.crashed for figures in runs):
            yield f"A check crashed in {counted(crashed)}."
        if errors := max(figures.errors for figures in runs):
            yield f"No answer could be judged in {counted(errors)}."
        if missing := sum(1 for _ in self.missing()):
            yield f"{counted(missing)} {'is' if missing == 1 else 'are'} missing."


def _figures_data(figures: Figures) -> dict[str, Any]:
    return {name: getattr(figures, name) for name in Figures.__dataclass_fields__}


def _comparison_data(comparison: Comparison) -> dict[str, Any]:
    changes = {measure: change._asdict() for measure, change in comparison.changes.items()}
    return {"verdict": comparison.verdict, "cases": comparison.cases, "changes": changes}
