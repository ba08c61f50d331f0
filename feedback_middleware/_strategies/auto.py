"""The default `apply_feedback`, its pinned forms, and reminders.

`Strategy.revise` picks how to give the feedback, and `Conversation` writes that in the provider's
format.

- "append" adds the rejected answer and the feedback to the last request.
- "keep_last" adds them to the first request, so that requests stop growing.
- "restate" adds what is wanted to the first request, and shows no rejected answer.
"""

from __future__ import annotations

from collections.abc import Mapping
from itertools import chain
from typing import Any, NamedTuple

from feedback_middleware._callables.arguments import FEEDBACK
from feedback_middleware._callables.callbacks import BuiltInCallback
from feedback_middleware._strategies.learning import BuiltInStrategy, StrategyStats
from feedback_middleware._strategies.rejections import (
    answer_given,
    as_words,
    correction_for,
    each_once,
    feedback_of,
    has_repeats,
    must_append,
    rejected_among,
    wanted_after,
)
from feedback_middleware._types.records import Attempt, AttemptHistory, Call
from feedback_middleware.adapters._api import Conversation, Response
from feedback_middleware.exceptions import ConfigurationError, RetryableFailure


class Revision(NamedTuple):
    """The next request, and the strategy that was really used."""

    request: Any
    strategy: BuiltInStrategy


class Strategy(BuiltInCallback):
    """An `apply_feedback` that picks the provider by the request's and the response's shape."""

    def __init__(self, strategy: BuiltInStrategy) -> None:
        self._strategy = strategy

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
        latest = Conversation(previous_request, call or Call({}))
        task = Conversation(history[0].request, latest.call) if history else latest
        call = latest.call
        if latest.is_feedback_parameter:
            given = task.value if history else call.arguments.get(FEEDBACK)
            earlier = (feedback_of(attempt.failure) for attempt in rejected[:-1])
            return Revision(latest.put(each_once([given, *earlier, as_words(feedback)])), "restate")

        response = answer_given(rejected[-1]) if rejected else Response(None)
        correction = correction_for(response, feedback, error, latest)
        if (request := latest.continued(response, correction)) is not None:
            return Revision(request, "append")

        strategy = self._strategy
        if strategy == "append":
            strategy = "restate" if has_repeats(rejected) else self._pick(rejected, stats)
            if strategy != "append" and must_append(error, previous_request, history, call):
                strategy = "append"
        if strategy == "restate":
            wanted = [wanted_after(attempt, rules or {}) for attempt in rejected]
            if not rejected or feedback is not getattr(rejected[-1].failure, "feedback", None):
                wanted[-1:] = [[as_words(feedback)]]  # a function around this one has reworded it
            request = task.restated(response, each_once(chain(*wanted)))
        elif strategy == "append":
            request = latest.appended(response, correction, signed=True)
        else:  # signed thinking is valid only after the very messages that it followed
            request = task.appended(response, correction, signed=False)
        return Revision(latest.put(request), strategy)

    def __repr__(self) -> str:
        return f"adapters.auto.{self._strategy}()"

    def _pick(self, rejected: list[Attempt], stats: StrategyStats | None) -> BuiltInStrategy:
        return self._strategy


class Auto(Strategy):
    """Append the rejected answer and the feedback, or restate where that has fixed more."""

    def append(self) -> Strategy:
        """The rejected answer and its feedback, until the model repeats itself. It never learns."""
        return Strategy("append")

    def keep_last(self) -> Strategy:
        """The task, the latest rejected answer and its feedback, so requests stop growing."""
        return Strategy("keep_last")

    def restate(self) -> Strategy:
        """The task with what is wanted in its last user turn, and no rejected answer."""
        return Strategy("restate")

    def _pick(self, rejected: list[Attempt], stats: StrategyStats | None) -> BuiltInStrategy:
        return stats.strategy_after(rejected[-1]) if stats and rejected else "append"

    def __repr__(self) -> str:
        return "adapters.auto"

    def __reduce__(self) -> str:
        return "auto"


auto = Auto("append")


def reminded(request: Any, rules: Mapping[str, str], stats: StrategyStats, call: Call) -> Any:
    """The request with reminders at its end, or the same object if none is due.

    `rules` maps the names of checks to their rules.
    """
    if not rules:
        return request
    text = each_once(rules[check] for check in stats.choose_reminders(rules))
    try:  # also with no text, so that a request with no place for it fails on the first call
        conversation = Conversation(request, call)
        if conversation.is_feedback_parameter:
            revised = conversation.put(each_once([conversation.value, text]))
        else:
            revised = conversation.put(conversation.ending_with(text))
    except ConfigurationError as error:
        raise ConfigurationError(
            f"remind=True cannot tell where rules go in a request of type "
            f"{type(request).__name__}. It knows strings and message lists. Name the right "
            f"parameter with request_arg=, or declare `feedback: str | None = None`."
        ) from error
    return revised if text else request
