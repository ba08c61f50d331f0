"""Read calls one at a time, from a store or from results, into a report."""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any, TypeVar

from feedback_middleware._types.records import RunResult
from feedback_middleware.exceptions import ConfigurationError
from feedback_middleware.oversight import Store
from feedback_middleware.oversight._store.store import call_details
from feedback_middleware.report._figures import Details, FunctionFigures, count_call, is_readable
from feedback_middleware.report._text import report_text

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Report:
    """Print it, or read the figures in `functions`, which has the busiest function first.

    `unlabelled` counts the calls that a filter by label left out because an earlier release
    recorded them. `unreadable` counts the records that were left out as damaged.
    """

    functions: dict[str, FunctionFigures]
    unlabelled: int = 0
    unreadable: int = 0

    def as_dict(self) -> dict[str, Any]:
        """The same figures as JSON data."""
        data: dict[str, Any] = _as_data(self)
        for name, figures in self.functions.items():
            data["functions"][name]["holdout"]["gain"] = _as_data(figures.holdout.gain)
            data["functions"][name]["for_the_prompt"] = figures.for_the_prompt
        return data

    def __str__(self) -> str:
        return report_text(self.functions, self.unlabelled, self.unreadable)


def summarise(
    results_or_store: Iterable[RunResult[Any]] | Store,
    *,
    since: datetime | None = None,
    function: str | None = None,
    labels: Mapping[str, object] | None = None,
) -> Report:
    """Sum up, for each function, how its calls ended and what each of its checks cost.

    Args:
        results_or_store: A `Store` that `on_finish=store.record` has filled, or the results of
            `.full()`, a batch or `on_finish`. They are read once, and not kept.
        since: Count only the calls recorded from this time on. It needs a store.
        function: Count only the calls of the function of this name.
        labels: Count only the calls that have all of these labels.
    """
    if not isinstance(since, datetime | None):
        raise ConfigurationError("since must be a datetime, such as now - timedelta(days=7).")
    if not isinstance(function, str | None):
        raise ConfigurationError("function must be a function's name, as a string.")
    if not isinstance(labels, Mapping | None):
        raise ConfigurationError('labels must be a dict, such as {"tenant": "acme"}.')
    wanted = {key: str(value) for key, value in (labels or {}).items()}

    functions: defaultdict[str, FunctionFigures] = defaultdict(FunctionFigures)
    unlabelled = unreadable = 0
    for name, call, trace_id in _calls(results_or_store, since, function):
        if not is_readable(call):
            unreadable += 1
        elif wanted and "labels" not in call:
            unlabelled += 1
        elif not wanted or wanted.items() <= {k: str(v) for k, v in call["labels"].items()}.items():
            count_call(functions[name], call, trace_id)
    for figures in functions.values():
        _put_in_order(figures)
    return Report(_largest_first(functions, lambda figures: figures.calls), unlabelled, unreadable)


def _calls(
    source: Iterable[RunResult[Any]] | Store, since: datetime | None, function: str | None
) -> Iterator[tuple[str, Details, str | None]]:
    if isinstance(source, Store):
        for event in source._read(since, None, None, kind="call", action=function):
            yield event.action, event.details, event.trace_id
        return
    if since is not None:
        raise ConfigurationError("since needs a Store: a result does not say when it ended.")
    for result in source if isinstance(source, Iterable) else [source]:
        if not isinstance(result, RunResult):
            raise ConfigurationError(
                f"summarise() takes a Store, as in Store(path), or the RunResults that .full() "
                f"and batches give, but it met a {type(result).__name__}."
            )
        if function in (None, result.name):
            yield result.name or "", call_details(result), result.trace_id


def _put_in_order(figures: FunctionFigures) -> None:
    figures.checks = _largest_first(figures.checks, lambda c: (c.retries.tokens, c.rejections))
    figures.shadows = _largest_first(figures.shadows, lambda s: s.would_reject)
    figures.input_shadows = _largest_first(figures.input_shadows, lambda s: s.would_reject)
    figures.strategies = _largest_first(figures.strategies, lambda s: s.retries)


def _largest_first(named: Mapping[str, T], size: Callable[[T], Any]) -> dict[str, T]:
    return dict(sorted(named.items(), key=lambda item: size(item[1]), reverse=True))


def _as_data(value: Any) -> Any:
    """`dataclasses.asdict` would rebuild a `Counter` as a count of its pairs."""
    if dataclasses.is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        return {key: _as_data(item) for key, item in value.items()}
    return value
