"""`replay`: check the cases, run them in threads, and keep what has finished.

Everything that can be refused is refused before the first call of a model. The calling thread reads
the cases and owns the table of results, and each worker runs one case at a time, with all of its
repeats and strategies. An async function's calls go on to one event loop.
"""

from __future__ import annotations

import contextlib
import contextvars
import dataclasses
import os
import queue
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from feedback_middleware._context.scope import current_scope, replaying
from feedback_middleware._entry.batch import Progress
from feedback_middleware._strategies.auto import auto
from feedback_middleware._support.text import printable
from feedback_middleware.exceptions import ConfigurationError
from feedback_middleware.replay._calling import Target, resend, trial_for, trial_of
from feedback_middleware.replay._cases import BadCase, Case, Cases
from feedback_middleware.replay._results import (
    CaseResult,
    Heading,
    ResultTable,
    Trial,
    holds_results,
    read_results,
    write_results,
)
from feedback_middleware.replay._summary import BASELINE, TODAY, Replay
from feedback_middleware.replay._text import counted

Path = str | os.PathLike[str]
#: By run. None if a budget around the replay left nothing for the case.
Results = dict[str, CaseResult] | None

STRATEGIES: dict[str, Callable[..., Any]] = {
    "blind": resend,
    "auto": auto,
    "append": auto.append(),
    "keep_last": auto.keep_last(),
    "restate": auto.restate(),
    "patch": auto.patch(),
}
#: Whatever could reach a model, or wait for one.
_WITHOUT_A_MODEL = {
    **dict.fromkeys(("escalate", "budget", "stop", "wait"), None),
    "apply_feedback": resend,
    "remind": False,
    "retry_on": (),
    "stream": "buffered",
}
#: So many cases in a row that end in an error mean an outage or a wrong key.
_MOST_ERRORS = 10
_IDS_SHOWN = 3


class Interrupted(KeyboardInterrupt):
    """Ctrl-C. `replay` has what had finished."""

    def __init__(self, replay: Replay) -> None:
        super().__init__("The replay was interrupted.")
        self.replay = replay


def replay(
    function: Callable[..., Any],
    cases: Path | Iterable[Mapping[str, Any]],
    *,
    recorded: bool = False,
    baseline: Path | None = None,
    save: Path | None = None,
    repeat: int = 1,
    strategies: Iterable[str] | Mapping[str, Callable[..., Any]] = (),
    concurrency: int = 4,
    progress: bool | None = None,
) -> Replay:
    """Run cases through today's function, and compare the result with an earlier one.

    The result is false after a clear regression, a crashed check or a missing case, so a test can
    assert it. It is false too if a case does not give its `expected` value and no baseline has
    that case, unless the result is being saved as one.

    A replay runs no overseen action, calls no `on_finish`, counts in no metric and draws no
    holdout. It neither uses nor adds to what `auto` and reminders have learned. Each call keeps to
    the function's budget, and a `with Budget(...)` block caps the whole. It stops after ten errors
    in a row, and after Ctrl-C it still saves what has finished.

    Args:
        function: A function with `@with_feedback`, sync or async. A `functools.partial` of one
            gives it a client, or overrules a saved argument.
        cases: A file of JSON Lines, or dicts. Each has an `input`, and may have an `id` and an
            `expected` value.
        recorded: Run today's checks on the saved answers, and never call the function. An answer
            stays rejected if the function itself rejected it, or if a private policy did and its
            finding has been replaced.
        baseline: A file that `save` wrote, to compare with.
        save: A file in which to keep how each case ended. It holds no text from a call. A result
            that is false replaces no earlier one, and goes to the same name with ".new".
        repeat: How many times each case is run. It passes if most of its calls do.
        strategies: Ways to retry, each of which is compared with the first: "blind", "auto",
            "append", "keep_last", "restate" or "patch", or a dict from a name to an
            `apply_feedback`. "auto" starts with nothing learned, and reminders are off.
        concurrency: How many cases are in flight at once.
        progress: Whether to draw a bar on stderr. By default, only on a terminal.
    """
    for name, number in (("repeat", repeat), ("concurrency", concurrency)):
        if type(number) is not int or number < 1:
            raise ConfigurationError(f"{name} must be at least 1, as an int; got {number!r}.")
    ways = _strategies_from(strategies)
    if ways and (recorded or baseline or save):
        raise ConfigurationError(
            "Strategies are compared with one another, on a model. Leave out recorded, baseline "
            "and save."
        )
    target, table = Target(function), ResultTable()
    heading = Heading(target.name, bool(recorded), target.max_attempts)
    earlier = None if baseline is None else _read_baseline(os.fspath(baseline), table, heading)
    if save is not None:
        _require_room(os.fspath(save))
    with contextlib.closing(Cases(cases, target.name)) as source:
        notes = source.notes + _admit(source, target, table, recorded)
        if recorded or ways:
            notes += target.leave_out_samples()
        identified = zip(table.ids(), source, strict=True)
        to_run = (dataclasses.replace(case, id=id) for id, case in identified)
        work = _Work(target, ways, repeat, recorded)
        is_interrupted = False
        try:
            notes += _run(work, to_run, table, concurrency, Progress(table.count(), progress))
        except KeyboardInterrupt:
            is_interrupted = True
    result = Replay(table, heading, list(ways), earlier, notes, is_saved=save is not None)
    if save is not None:
        _save(result, os.fspath(save), heading)
    if is_interrupted:
        raise Interrupted(result)
    return result


# Before the first call


def _strategies_from(given: Any) -> dict[str, Callable[..., Any]]:
    names = [name.strip() for name in given.split(",")] if isinstance(given, str) else list(given)
    ways = dict(given) if isinstance(given, Mapping) else {n: STRATEGIES.get(n) for n in names}
    if len(ways) == 1 or None in ways.values():
        raise ConfigurationError(
            f"strategies takes two or more of {', '.join(STRATEGIES)}; got {names!r}."
        )
    return {name: way for name, way in ways.items() if way is not None}


def _read_baseline(path: str, table: ResultTable, heading: Heading) -> Heading:
    earlier = read_results(path, table, BASELINE)
    if earlier.recorded != heading.recorded:
        # The saved answers were kept because they failed, so any new ones would look better.
        raise ConfigurationError(
            f"The baseline {path} was saved {'with' if earlier.recorded else 'without'} "
            f"--recorded. Saved answers and new ones cannot be compared, so do the same now."
        )
    return earlier


def _require_room(path: str) -> None:
    folder = os.path.dirname(os.path.abspath(path))
    if os.path.isdir(path) or not (os.path.isdir(folder) and os.access(folder, os.W_OK)):
        raise ConfigurationError(f"Cannot save to {path}. Name a file in a folder that exists.")
    if os.path.exists(path) and not (
        os.path.isfile(path) and (os.path.getsize(path) == 0 or holds_results(path))
    ):
        raise ConfigurationError(f"{path} holds no replay's results, so it is not overwritten.")


def _admit(source: Cases, target: Target, table: ResultTable, recorded: bool) -> list[str]:
    """Give each case its id, and refuse any that cannot be run. The result is notes for people."""
    counts: Counter[str] = Counter()
    altered, left_out = _Arguments(), _Arguments()

    def accept(place: str, case: Case) -> None:
        id = printable(case.id) if case.id else table.numbered(case.default_id)
        if other := table.add_case(id, place, expects=case.expected is not None):
            raise BadCase(f"has the id {id!r}, as {other.lower()} does. Change or delete one.")
        if recorded and not case.answers:
            raise BadCase("has no saved answer to check. Run it without --recorded.")
        target.arguments(case, needs_all=not recorded)
        answers = case.answers if recorded else ()
        altered.add(id, target.not_overruled(case.altered))
        left_out.add(id, [] if recorded else target.not_overruled(case.left_out))
        counts["redacted"] += any(answer.is_redacted for answer in answers)
        counts["incomplete"] += any(answer.is_incomplete for answer in answers)

    source.check(accept)
    notes = {
        "Left out: {} that other functions saved.": source.of_others,
        "Placeholders stand for private values in the answers of {}.": counts["redacted"],
        "Only the text of a response could be saved in {}.": counts["incomplete"],
    }
    return [
        *(note.format(counted(count)) for note, count in notes.items() if count),
        *altered.notes("The input {} was altered to hide a private value in {}."),
        *left_out.notes("The input {} was not saved, and has its default in {}."),
    ]


class _Arguments:
    """Counts the cases in which something holds of each argument, and keeps their first ids."""

    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()
        self._ids: dict[str, list[str]] = {}

    def add(self, id: str, names: Iterable[str]) -> None:
        for name in names:
            self._counts[name] += 1
            if self._counts[name] <= _IDS_SHOWN:
                self._ids.setdefault(name, []).append(id)

    def notes(self, sentence: str) -> Iterator[str]:
        for name, count in self._counts.items():
            ids = ", ".join(self._ids[name]) + (" and others" if count > _IDS_SHOWN else "")
            yield sentence.format(repr(name), f"{counted(count)}: {ids}")


# Running


class _Work:
    """What is done with each case."""

    def __init__(
        self, target: Target, ways: Mapping[str, Callable[..., Any]], repeat: int, recorded: bool
    ) -> None:
        self._target, self._repeat, self._recorded = target, repeat, recorded
        # A plain replay learns nothing, so that no case's result depends on the others.
        self._variants = {
            name: target.variant({"apply_feedback": way, "remind": False}, learns=True)
            for name, way in ways.items()
        } or {TODAY: target.variant(_WITHOUT_A_MODEL if recorded else {})}

    def __call__(self, case: Case) -> Results:
        assert case.id is not None
        rounds = [self._round(case) for _ in range(self._repeat)]
        is_cut_short = any(t.outcome == "budget_exceeded" for trials in rounds for t in trials)
        if is_cut_short and _spent_cap():
            return None
        by_run = zip(self._variants, zip(*rounds, strict=True), strict=True)
        return {run: CaseResult(case.id, trials) for run, trials in by_run}

    def _round(self, case: Case) -> list[Trial]:
        target, (first, *others) = self._target, self._variants.values()
        try:
            if self._recorded:
                return [target.check_saved_answers(first, case)]
            result = target.call(first, case)
            return [
                trial_of(result, case),
                *(target.continue_from(result, o, case) for o in others),
            ]
        except BaseException as error:  # a worker has nobody to raise it to
            return [trial_for(error)] * len(self._variants)


def _spent_cap() -> str | None:
    ledger = current_scope().ledger
    return ledger.spent_cap() if ledger else None


def _run(
    work: _Work, cases: Iterator[Case], table: ResultTable, concurrency: int, progress: Progress
) -> list[str]:
    """The result says why it stopped early, if it did."""
    errors, stop = 0, None

    def until_stopped() -> Iterator[Case]:
        nonlocal stop
        for case in cases:
            if cap := _spent_cap():
                stop = f"It stopped, as it is over budget: {cap}."
            elif errors >= _MOST_ERRORS:
                stop = f"It stopped after {errors} errors in a row."
            if stop:
                return
            yield case

    with progress, contextlib.closing(_in_threads(work, until_stopped(), concurrency)) as finished:
        for results in filter(None, finished):
            for run, result in results.items():
                table.add(run, result)
            errors = errors + 1 if result.worst.outcome == "error" else 0
            progress.advance(not result.has_passed)
    return [stop] if stop else []


def _in_threads(work: _Work, cases: Iterator[Case], concurrency: int) -> Any:
    """Each result as it comes. The threads are daemons, so that Ctrl-C waits for no model."""
    waiting: queue.SimpleQueue[Case | None] = queue.SimpleQueue()
    finished: queue.SimpleQueue[Results] = queue.SimpleQueue()
    workers: list[threading.Thread] = []

    def serve() -> None:
        with replaying():
            while (case := waiting.get()) is not None:
                finished.put(contextvars.copy_context().run(work, case))

    running = 0
    try:
        for case in cases:
            if len(workers) < concurrency:
                context = contextvars.copy_context()
                workers.append(threading.Thread(target=context.run, args=[serve], daemon=True))
                workers[-1].start()
            waiting.put(case)
            running += 1
            while running == concurrency or not finished.empty():
                yield finished.get()
                running -= 1
        for _ in range(running):
            yield finished.get()
    finally:
        for _ in workers:
            waiting.put(None)
    for worker in workers:
        worker.join()


def _save(result: Replay, path: str, heading: Heading) -> None:
    """A run with problems replaces no earlier result, which may be the baseline that it failed."""
    if result.problems and os.path.exists(path) and os.path.getsize(path):
        result.notes.append(f"{path} is left as it was. This result is in {path}.new.")
        path += ".new"
    try:
        write_results(path, heading, result.results())
    except OSError as error:  # the calls are paid for, so the result is still handed over
        result.problems.append(f"It could not be saved to {printable(path)}: {error.strerror}.")
