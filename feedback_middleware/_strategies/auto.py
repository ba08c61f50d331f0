"""The default `apply_feedback`, and its pinned forms."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import chain
from typing import Any, NamedTuple

from feedback_middleware._callables.arguments import FEEDBACK
from feedback_middleware._strategies.learning import BuiltInStrategy, StrategyStats, must_append
from feedback_middleware._strategies.rejections import (
    answer_given,
    as_words,
    correction_for,
    each_once,
    feedback_of,
    has_repeats,
    rejected_among,
    wanted_after,
)
from feedback_middleware._support.objects import field
from feedback_middleware._types.records import Attempt, AttemptHistory, Call
from feedback_middleware.adapters._conversation import (
    ConversationSlot,
    appended,
    continued,
    escaped,
    format_of,
    restated,
)
from feedback_middleware.exceptions import ConfigurationError, RetryableFailure


class Revision(NamedTuple):
    """The next request, and the way in which the feedback was really put."""

    request: Any
    strategy: BuiltInStrategy


class Strategy:
    """An `apply_feedback` that picks the provider by the request's and the response's shape."""

    def __init__(self, mode: BuiltInStrategy) -> None:
        self._mode = mode

    def __call__(
        self,
        feedback: Any,
        previous_request: Any,
        error: RetryableFailure | None = None,
        history: AttemptHistory | None = None,
        *,
        call: Call | None = None,
    ) -> Any:
        """The request that follows `previous_request`, whose answer drew this `feedback`.

        `error` is the rejection, `history` ends with the rejected attempt, and `call` has the
        caller's arguments. Called in this way, it has no counts to go by.
        """
        return self.revise(feedback, previous_request, error, history, call, None).request

    def revise(
        self,
        feedback: Any,
        previous_request: Any,
        error: RetryableFailure | None,
        history: AttemptHistory | None,
        call: Call | None,
        stats: StrategyStats | None,
        rules: Mapping[str, str] | None = None,
    ) -> Revision:
        """As calling it, with the function's `stats` and its checks' `rules` to go by."""
        rejected = rejected_among(history)
        slot = ConversationSlot(previous_request, call or Call({}))
        task = ConversationSlot(history[0].request, slot.call).value if history else slot.value
        call = slot.call
        if slot.is_feedback_parameter:
            given = task if history else call.arguments.get(FEEDBACK)
            earlier = (feedback_of(attempt.failure) for attempt in rejected[:-1])
            return Revision(slot.put(each_once([given, *earlier, as_words(feedback)])), "restate")

        response = answer_given(rejected[-1]) if rejected else None
        correction = correction_for(response, feedback, error, call)
        if (request := continued(slot, response, correction)) is not None:
            return Revision(request, "append")

        strategy = self._mode
        if strategy == "append" and not must_append(error, previous_request, history, call):
            strategy = "restate" if has_repeats(rejected) else self._pick(rejected, call, stats)
        if strategy == "restate":
            wanted = [wanted_after(attempt, rules or {}) for attempt in rejected]
            if not rejected or feedback is not getattr(rejected[-1].failure, "feedback", None):
                wanted[-1:] = [[as_words(feedback)]]  # a function around this one has reworded it
            request = restated(task, response, each_once(chain(*wanted)), call)
        elif strategy == "append":
            request = appended(slot.value, response, correction, call, signed=True)
        else:  # signed thinking is valid only after the very messages that it followed
            request = appended(task, response, correction, call, signed=False)
        return Revision(slot.put(request), strategy)

    def _pick(
        self, rejected: list[Attempt], call: Call, stats: StrategyStats | None
    ) -> BuiltInStrategy:
        return self._mode


class Auto(Strategy):
    """Append the rejected answer and the feedback, or restate where that has mended more."""

    def append(self) -> Strategy:
        """The rejected answer and its feedback, until the model repeats itself. It never learns."""
        return Strategy("append")

    def keep_last(self) -> Strategy:
        """The task, the latest rejected answer and its feedback, so requests stop growing."""
        return Strategy("keep_last")

    def restate(self) -> Strategy:
        """The task with what is wanted in its last user turn, and no rejected answer."""
        return Strategy("restate")

    def _pick(
        self, rejected: list[Attempt], call: Call, stats: StrategyStats | None
    ) -> BuiltInStrategy:
        return stats.strategy_after(rejected[-1], call) if stats and rejected else "append"


auto = Auto("append")


def reminded(request: Any, rules: Mapping[str, str], stats: StrategyStats, call: Call) -> Any:
    """The request with reminders at its end, or the same object if none is due.

    `rules` maps the names of checks to their rules.
    """
    if not rules:
        return request
    text = each_once(rules[check] for check in stats.choose_reminders(rules))
    try:  # also with no text, so that a request with no place for it fails on the first call
        slot = ConversationSlot(request, call)
        revised = slot.put(_ending_with(text, slot))
    except ConfigurationError as error:
        raise ConfigurationError(
            f"remind=True cannot tell where rules go in a request of type "
            f"{type(request).__name__}. It knows strings and message lists. Name the right "
            f"parameter with request_arg=, or declare `feedback: str | None = None`."
        ) from error
    return revised if text else request


def _ending_with(text: str, slot: ConversationSlot) -> Any:
    if slot.is_feedback_parameter:
        return each_once([slot.value, text])
    text = escaped(text, None, slot.call)
    if isinstance(slot.value, str):
        return f"{slot.value}\n\n{text}"
    adapter, messages = format_of(slot.value, slot.call)
    # Only the last turn may change, or the provider's cache of the turns before it is lost.
    last = -2 if field(messages, -1, "role") == "assistant" else -1  # a prefill stays last
    return [*messages[:last], *adapter.restate(messages[last:], text)]
