"""Put one case through the function, and judge how the call ended.

`Target` calls the real loop. To check saved answers, or to continue from another strategy's first
answer, it hands the loop a stand-in for the function, with the same options around it.
"""

from __future__ import annotations

import asyncio
import copy
import dataclasses
import enum
import functools
import json
import os
import threading
import typing
import unicodedata
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from datetime import date, time
from decimal import Decimal
from typing import Any

from feedback_middleware._callables.arguments import Args, Kwargs, Parameters
from feedback_middleware._callables.maybe_async import is_awaitable
from feedback_middleware._callables.wrapping import unwrapped
from feedback_middleware._checks.check import members_of
from feedback_middleware._context.scope import current_scope
from feedback_middleware._entry.decorator import CheckedFunction, CheckedMethod, FeedbackCalls
from feedback_middleware._entry.samples import SampledCalls
from feedback_middleware._strategies.learning import StrategyStats
from feedback_middleware._support.objects import canonical, copied, fields_of, has_own_text
from feedback_middleware._support.runtime import fork_safe_lock
from feedback_middleware._support.text import shortened
from feedback_middleware._types.failures import chain_of
from feedback_middleware._types.records import NO_USAGE, Request, RunResult, Usage
from feedback_middleware.adapters._api import Answer, as_text, identify, is_response, record_usage
from feedback_middleware.exceptions import ConfigurationError, RetryableFailure
from feedback_middleware.oversight import ActionBlocked
from feedback_middleware.replay._cases import BadCase, Case, SavedAnswer, faulting_checks
from feedback_middleware.replay._results import Trial
from feedback_middleware.replay._values import from_json

_LONGEST_REASON = 300
_INVOKE = "invoke"  # the name under which the function's own rejections are counted
_COMPLETE = "complete"

_lock = fork_safe_lock()


def resend(feedback: object, request: object) -> Any:
    """Stands for "blind", which the holdout does. It is called only where that may not be drawn."""
    return "" if request is None else request


class Target:
    """A decorated function, perhaps inside partials, whose keywords overrule a case's."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._fixed = Request()
        while type(function) is functools.partial:
            fixed = {**function.keywords, **self._fixed.kwargs}
            self._fixed = Request(*function.args, *self._fixed.args, **fixed)
            function = function.func
        if type(function) not in (CheckedFunction, CheckedMethod):
            raise ConfigurationError(
                f"A replay takes the function that @with_feedback gives, or a functools.partial of "
                f"it; got a {type(function).__name__}."
            )
        self._calls: FeedbackCalls
        self._calls, self._function, self._receiver, rest = unwrapped(function, self._fixed.args)
        self._parameters = Parameters(self._function)
        self._fixed = Request(**self._parameters.given(rest, self._fixed.kwargs))
        self._module = getattr(function, "__module__", None) or ""
        self._types = annotations_of(self._function)
        plan = self._calls.plan
        self.name, self.max_attempts = plan.name, plan.max_attempts
        self._private = {check.name for check in members_of(plan.checks) if check.is_private}
        names = [check.name for check in members_of(plan.checks)]
        self._has_own_complete = plan.listed_complete is None and _COMPLETE in names

    def leave_out_samples(self) -> list[str]:
        """Saved answers and strategies are those of one call. The result is notes for people."""
        if not isinstance(self._calls, SampledCalls):
            return []
        self._calls = self._calls.one_sample()
        return ["Each case was run as one sample, with no vote."]

    def variant(self, options: Mapping[str, Any], *, learns: bool = False) -> FeedbackCalls:
        """It starts with nothing learned, and holds out either every call or none."""
        holdout = float(options.get("apply_feedback") is resend)
        stats = StrategyStats(learns_in_replay=learns)
        return self._calls.with_stats(stats, {"holdout": holdout, "on_finish": None, **options})

    # Arguments

    def arguments(self, case: Case, *, needs_all: bool = True) -> tuple[Args, Kwargs]:
        """Fresh ones for each call. Without `needs_all`, None stands for what was not saved."""
        try:
            given = from_json(case.input, self._module)
            named = self._by_name(copied(given), is_saved=case.function is not None)
            named = {name: _as_type(value, self._types.get(name)) for name, value in named.items()}
        except (AttributeError, TypeError, ValueError, RecursionError) as error:
            said = shortened(str(error), _LONGEST_REASON)
            raise BadCase(f"has an input that does not fit {self.name}: {said}") from None
        parameters, named = self._parameters, named | self._fixed.kwargs
        rest = named.pop("*", ())
        for name in [n for n in parameters.named if n not in named | parameters.defaults]:
            if name not in case.left_out:
                raise BadCase(f"has no {name!r} in its input, which {self.name} needs.")
            if needs_all:
                raise BadCase(
                    f"was saved without {name!r}, which is a key, a client or no data. Replay "
                    f"functools.partial({self.name}, {name}=...) instead."
                )
            named[name] = None
        if rest:
            named = parameters.defaults | named
            return (*(named.pop(name) for name in parameters.positions), *rest), named
        return parameters.replaced((), {}, named)

    def _by_name(self, given: object, *, is_saved: bool) -> Kwargs:
        """An object holds arguments by name. Anything else is the one argument that is needed."""
        parameters = self._parameters
        if isinstance(given, Request):
            rest = given.args[len(parameters.positions) :]
            return {**parameters.given(given.args, given.kwargs), "*": rest}
        free = [name for name in parameters.named if name not in self._fixed.kwargs]
        needed = [name for name in free if name not in parameters.defaults] or free[:1]
        if isinstance(given, dict):
            unknown = [name for name in given if name != "*" and not parameters.accepts(name)]
            if not unknown:
                return given
            is_record = len(needed) == 1 and _takes_an_object(self._types.get(needed[0]))
            if is_saved or len(unknown) < len(given) or not is_record:
                raise BadCase(
                    f"has {unknown[0]!r} in its input, which is no parameter of "
                    f"{self.name}({', '.join(parameters.named)})."
                )
        if len(needed) > 1:
            raise BadCase(f"needs an object as its input, with the keys {', '.join(needed)}.")
        return {needed[0]: given} if needed else {"*": [given]}

    def not_overruled(self, names: Iterable[str]) -> list[str]:
        """Of these arguments, those for which no partial gives a value."""
        return [name for name in names if name not in self._fixed.kwargs]

    # Calls

    def call(self, calls: FeedbackCalls, case: Case) -> RunResult[Any]:
        return self._call(calls, self._function, case, self.arguments(case))

    def check_saved_answers(self, calls: FeedbackCalls, case: Case) -> Trial:
        """Each answer is an attempt, until one passes."""
        answers, kept = iter(case.answers), []

        def answer_again(*args: object, **kwargs: object) -> Any:
            saved = next(answers)
            answer = _counted(from_json(saved.value, self._module), saved.usage)
            self._tell_ending(answer, saved.rejected_by)
            if names := self._cannot_be_checked_again(saved):
                kept.extend(names)
                raise RetryableFailure(f"{', '.join(names)} rejected it when it was saved.")
            return answer

        count = min(len(case.answers), self.max_attempts)
        calls = calls.with_stats(StrategyStats(), {"max_attempts": count})
        result = self._call(calls, answer_again, case, self.arguments(case, needs_all=False))
        trial = trial_of(result, case)
        names = [*(name for name in trial.rejected_by if name != _INVOKE), *kept]
        return trial._replace(rejected_by=tuple(dict.fromkeys(names)))

    def _tell_ending(self, answer: object, rejected_by: Sequence[str]) -> None:
        """Text does not show that it was cut off, so the loop has to be told."""
        ledger = current_scope().ledger
        was_cut_off = _COMPLETE in rejected_by and not self._has_own_complete
        if ledger and was_cut_off and isinstance(answer, str) and answer.strip():
            ledger.mark_counted(Answer(answer, ending="cut_off"))

    def _cannot_be_checked_again(self, saved: SavedAnswer) -> list[str]:
        """The function's own rejection, and that of a policy whose finding was replaced."""
        lost = {_INVOKE, *(self._private if saved.is_redacted else ())}
        return [name for name in saved.rejected_by if name in lost]

    def continue_from(self, first: RunResult[Any], calls: FeedbackCalls, case: Case) -> Trial:
        """A call whose first answer is that of `first`. Only its retries reach the model."""
        rejected = next((a for a in first.history if isinstance(a.failure, RetryableFailure)), None)
        if rejected is None:
            return trial_of(first, case)
        unused = [rejected]

        def answer(*args: object, **kwargs: object) -> Any:
            if not unused:
                return self._function(*args, **kwargs)
            raw = _counted(unused.pop().raw_output, rejected.usage)
            self._tell_ending(raw, faulting_checks(rejected))
            if _INVOKE in rejected.verdicts:
                assert rejected.failure is not None
                raise rejected.failure.__cause__ or copy.copy(rejected.failure)
            return raw

        functools.update_wrapper(answer, self._function)
        result = self._call(calls, answer, case, self.arguments(case))
        usage = sum((attempt.usage for attempt in result.history[1:]), rejected.usage)
        return trial_of(dataclasses.replace(result, usage=usage), case)

    def _call(
        self,
        calls: FeedbackCalls,
        function: Callable[..., Any],
        case: Case,
        arguments: tuple[Args, Kwargs],
    ) -> RunResult[Any]:
        if case.options:
            calls = calls.changed(None, case.options)
        result = calls.call(function, self._receiver, *arguments, "always")
        return typing.cast("RunResult[Any]", _awaited(result) if is_awaitable(result) else result)


def _counted(answer: object, usage: Usage) -> Any:
    """The loop counts a response's usage itself, and that of text has to be told."""
    if usage != NO_USAGE and identify(answer).adapter is None:
        record_usage(usage)
    return answer


def _awaited(awaitable: Awaitable[Any]) -> Any:
    async def wait() -> Any:
        return await awaitable

    with _lock:
        loop = _event_loop(os.getpid())
    return asyncio.run_coroutine_threadsafe(wait(), loop).result()  # it takes our context along


@functools.cache
def _event_loop(process: int) -> asyncio.AbstractEventLoop:
    """One for all replays, as an async client's connections belong to the loop that opened them."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="replay event loop", daemon=True).start()
    return loop


# Objects that people write for parameters with a class


def annotations_of(function: Callable[..., Any]) -> dict[str, Any]:
    try:
        return typing.get_type_hints(function)
    except Exception:  # a name that is imported only under TYPE_CHECKING
        return {name: p.annotation for name, p in Parameters(function).named.items()}


def _takes_an_object(kind: object) -> bool:
    kind = typing.get_origin(kind) or kind
    is_record = hasattr(kind, "model_validate") or dataclasses.is_dataclass(kind)
    return is_record or (isinstance(kind, type) and issubclass(kind, Mapping))


def _as_type(value: object, kind: object) -> Any:
    if type(value) is dict and hasattr(kind, "model_validate"):
        return kind.model_validate(value)
    if type(value) is dict and isinstance(kind, type) and dataclasses.is_dataclass(kind):
        inner = annotations_of(kind)
        return kind(**{name: _as_type(part, inner.get(name)) for name, part in value.items()})
    if type(value) is list and typing.get_origin(kind) is list:
        return [_as_type(item, typing.get_args(kind)[0]) for item in value]
    return value


# Judging


def trial_of(result: RunResult[Any], case: Case) -> Trial:
    outcome, failure = str(result.outcome), result.final_failure
    verdicts = [result.input_verdicts, *(attempt.verdicts for attempt in result.history)]
    crashed = [name for each in verdicts for name, verdict in each.items() if verdict == "error"]
    reason = "" if failure is None else str(failure)
    if outcome in ("error", "paused", "cancelled"):
        outcome = "crashed" if crashed else "error"
        reason = f"{crashed[-1] if crashed else 'the function'} raised {failure!r}"
    elif any(isinstance(e, ActionBlocked) and e.outcome == "replay" for e in chain_of(failure)):
        outcome = "error"  # the call might have passed, had its action run
    elif outcome == "passed" and not _is_expected(result.output, case.expected):
        wanted = "" if callable(case.expected) else f", and {canonical(case.expected)} was expected"
        outcome, reason = "wrong", f"It gave {shortened(as_text(result.output), 120)!r}{wanted}."
    rejected = [a for a in result.history if isinstance(a.failure, RetryableFailure)]
    names = (name for a in result.history for name in faulting_checks(a) if name not in crashed)
    return Trial(
        outcome,
        len(result.history),
        len(rejected),
        tuple(dict.fromkeys(names)),
        result.usage.total_tokens,
        result.usage.cost,
        shortened(reason, _LONGEST_REASON),
    )


def trial_for(error: BaseException) -> Trial:
    """For what fails outside the loop, such as a function that gives the labels."""
    return Trial("error", 0, 0, (), 0, None, shortened(repr(error), _LONGEST_REASON))


def _is_expected(output: object, expected: object) -> bool:
    if expected is None:
        return True
    if callable(expected):
        verdict = expected(output)
        return bool(_awaited(verdict) if is_awaitable(verdict) else verdict)
    output = as_text(output) if is_response(output) else output
    if isinstance(output, str) and isinstance(expected, (Mapping, list, int, float)):
        try:
            output = json.loads(output)
        except (ValueError, RecursionError):
            return False
    return _matches(output, expected)


def _matches(value: Any, expected: Any) -> bool:
    """An expected object names only the fields that matter."""
    if isinstance(value, enum.Enum) and not isinstance(expected, enum.Enum):
        value = value.value
    if isinstance(expected, Mapping):
        fields = {str(name): part for name, part in fields_of(value).items()}
        if not expected:
            return isinstance(value, Mapping) and not value
        return all(str(k) in fields and _matches(fields[str(k)], v) for k, v in expected.items())
    if isinstance(expected, list) and isinstance(value, (set, frozenset)):
        value, expected = sorted(value, key=str), sorted(expected, key=str)
    if isinstance(expected, list):
        is_as_long = isinstance(value, (list, tuple)) and len(value) == len(expected)
        return is_as_long and all(map(_matches, value, expected))
    if isinstance(expected, str) and (has_own_text(value) or type(value) in (int, float)):
        text = value.isoformat() if isinstance(value, (date, time)) else str(value)
        return _plain(text) == _plain(expected)
    if isinstance(value, Decimal) and isinstance(expected, float):
        expected = Decimal(str(expected))
    return bool(value == expected) and isinstance(value, bool) == isinstance(expected, bool)


def _plain(text: str) -> str:
    """Without the differences that nobody can see."""
    return unicodedata.normalize("NFC", text).replace("\r\n", "\n").replace("\xa0", " ").strip()
