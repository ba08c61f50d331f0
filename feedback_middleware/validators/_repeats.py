"""`not_repeated` and `stop_on_repeat`: notice a model that is going round in circles.

Rejected answers come from the call's history. Failed tool calls come from the conversation in its
arguments, in any provider's format.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

import tenacity

from feedback_middleware._callables.arguments import CONVERSATION_NAMES
from feedback_middleware._callables.callbacks import factory
from feedback_middleware._checks.check import Check
from feedback_middleware._support.objects import canonical
from feedback_middleware._types.failures import Rejection
from feedback_middleware._types.records import Attempt, AttemptHistory, Call
from feedback_middleware.adapters._api import (
    ToolCall,
    ToolResult,
    as_text,
    fingerprint,
    tool_events_in,
)
from feedback_middleware.exceptions import ConfigurationError, RetryableFailure
from feedback_middleware.validators._base import quoted
from feedback_middleware.validators._tools import calls_in, reject_calls

# Several providers have no error flag on a tool's result.
_READS_AS_ERROR = re.compile(
    r"""\s*(?:\w{0,40}(?:error|exception)\b|failed\b|traceback\b"""
    r"""|\{\s*["']error["']\s*:\s*["'{t])""",
    re.IGNORECASE,
)


@factory
def not_repeated(*, failed: Callable[[str], Any] | None = None) -> Check:
    """Not an answer that this call has rejected, nor a tool call that failed in the conversation.

    Args:
        failed: Says whether a tool's result with no error flag is a failure, given its text. By
            default, one that starts like an error is.
    """
    return _NotRepeated(failed or _READS_AS_ERROR.match)


@factory
def stop_on_repeat(n: int = 2) -> tenacity.stop.stop_base:
    """For `stop=`: give up once the same answer has been rejected several times.

    Args:
        n: How many rejections of one answer end the call.
    """
    if type(n) is not int or n < 2:
        raise ConfigurationError(f"stop_on_repeat(n) counts equal answers, so n >= 2; got {n!r}.")
    return _StopOnRepeat(n)


def _rejected(history: AttemptHistory) -> Iterator[Attempt]:
    for attempt in history:
        if isinstance(attempt.failure, RetryableFailure) and attempt.raw_output is not None:
            yield attempt


class _StopOnRepeat(tenacity.stop.stop_base):
    def __init__(self, times: int) -> None:
        self._times = times

    def __call__(self, retry_state: tenacity.RetryCallState) -> bool:
        history: Any = getattr(retry_state, "history", ())
        counts = Counter(fingerprint(attempt.raw_output) for attempt in _rejected(history))
        return max(counts.values(), default=0) >= self._times


class _NotRepeated(Check):
    name = "not_repeated"
    rule = "Do not repeat a tool call that failed. Change its arguments, or do something else."

    def __init__(self, is_failure: Callable[[str], Any]) -> None:
        self._is_failure = is_failure

    async def check(self, output: Any, history: AttemptHistory, call: Call) -> None:
        try:
            calls = calls_in(output, call)
        except RetryableFailure:  # other validators say what is wrong with it
            calls = []
        answer = fingerprint(call.raw_output) if history else None
        for attempt in _rejected(history):
            if fingerprint(attempt.raw_output) == answer:
                reason = as_text(getattr(attempt.failure, "feedback", ""))
                raise Rejection(
                    f"repeats the answer of attempt {attempt.attempt_number}",
                    feedback=f"This repeats an answer that was already rejected. {reason}",
                    wanted=getattr(attempt.failure, "wanted", None),
                )
        errors = self._failed_calls(call) if calls else {}
        problems = {
            position: Rejection(
                f"This exact call has already failed, with {quoted(errors[key], 200)}. "
                f"Change its arguments, or do something else.",
                wanted=self.rule,
            )
            for position, key in enumerate(map(_key, calls))
            if key in errors
        }
        reject_calls(calls, problems)

    def _failed_calls(self, call: Call) -> dict[tuple[str, str], str]:
        """The calls whose latest result was a failure, with that result."""
        names = (call.request_arg or "", *CONVERSATION_NAMES, *call.arguments)
        lists = (call.arguments.get(name) for name in names)
        conversation = next((given for given in lists if isinstance(given, (list, tuple))), ())
        unanswered: list[ToolCall] = []
        errors: dict[tuple[str, str], str] = {}
        for event in tool_events_in(conversation):
            if isinstance(event, ToolCall):
                unanswered.append(event)
            elif asked := _answered_by(event, unanswered):
                errors.pop(_key(asked), None)
                if event.is_error or self._is_failure(event.text):
                    errors[_key(asked)] = event.text
        return errors


def _answered_by(result: ToolResult, unanswered: list[ToolCall]) -> ToolCall | None:
    for index, call in enumerate(unanswered):
        if result.call in (None, call.id or call.name):
            return unanswered.pop(index)
    return None


def _key(call: ToolCall) -> tuple[str, str]:
    return call.name, canonical(call.arguments)
