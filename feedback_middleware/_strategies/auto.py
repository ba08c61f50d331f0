"""The default `apply_feedback`, its pinned forms, and reminders.

`Strategy.revise` picks how to give the feedback, and `Conversation` writes that in the provider's
format.

- "append" adds the rejected answer and the feedback to the last request.
- "keep_last" adds them to the first request, so that requests stop growing.
- "restate" adds what is wanted to the first request, and shows no rejected answer.
- "resend" sends the first request again, unchanged.

Where `Strategy.would_patch`, `patch_request` asks for a part of the answer in place of these.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from typing import Any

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
    hosted_calls_among,
    needs_appending,
    rejected_among,
    states_what_is_wanted,
    wanted_after,
    with_entries,
    with_hosted_calls,
)
from feedback_middleware._strategies.revision import Revision
from feedback_middleware._types.records import Attempt, AttemptHistory, Call
from feedback_middleware.adapters._api import Conversation, Reply, is_deterministic
from feedback_middleware.exceptions import ConfigurationError, RetryableFailure

#: In characters. A shorter answer costs little more to write again than one entry does.
_LONG_ANSWER = 600
_ALL: tuple[BuiltInStrategy, ...] = ("append", "restate", "resend")
_WITHOUT_THE_ANSWER = _ALL[1:]


class Strategy(BuiltInCallback):
    """An `apply_feedback` that picks the provider by the request's and the response's shape."""

    _learns = False

    def __init__(self, strategy: BuiltInStrategy) -> None:
        self._strategy = strategy

    def __call__(
        self,
        feedback: object,
        previous_request: object,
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
        entries: Mapping[str, str] | None = None,
        hosted: Sequence[str] | None = None,
    ) -> Revision:
        """As calling it, with the function's `stats` and its checks' `rules` to go by.

        `entries` are the faulty items of the answer's lists, by path, for the feedback to quote.
        `hosted` are the tools that the provider ran, by default those that `history` shows.
        """
        rejected, rules = rejected_among(history), rules or {}
        stats = stats if self._learns else None
        hosted = hosted_calls_among(history) if hosted is None else hosted
        stats = None if hosted else stats
        latest = Conversation(previous_request, call or Call({}))
        first = history[0].request if history else previous_request
        task = Conversation(first, latest.call)
        call = latest.call
        if latest.is_feedback_parameter:
            choice = _pick(_WITHOUT_THE_ANSWER, rejected, call, stats, rules)
            may_resend = choice == "resend" and not hosted
            if may_resend and not needs_appending(error, previous_request, history, call):
                return Revision(first, "resend")
            given = task.value if history else call.arguments.get(FEEDBACK)
            earlier = (feedback_of(attempt.failure) for attempt in rejected[:-1])
            text = each_once([given, *earlier, with_entries(as_words(feedback), entries)])
            return Revision(latest.put(with_hosted_calls(text, hosted)), "restate")

        response = answer_given(rejected[-1]) if rejected else Reply(None)
        said = with_hosted_calls(with_entries(feedback, entries), hosted)
        correction = correction_for(response, said, error, latest)
        if (request := latest.continued(response, correction)) is not None:
            return Revision(request, "append")

        strategy = "append" if hosted else self._strategy
        if strategy == "append" and not hosted:
            allowed = _WITHOUT_THE_ANSWER if has_repeats(rejected) else _ALL
            strategy = _pick(allowed, rejected, call, stats, rules)
            if strategy != "append" and needs_appending(error, previous_request, history, call):
                strategy = "append"
        if strategy == "resend":
            return Revision(first, strategy)
        if strategy == "restate":
            wanted = [wanted_after(attempt, rules) for attempt in rejected]
            if not rejected or feedback is not getattr(rejected[-1].failure, "feedback", None):
                wanted[-1:] = [[as_words(feedback)]]  # a function around this one has reworded it
            text = each_once(chain(*wanted))
            is_only_the_shape = text == rules.get("extract")  # it speaks of no entry
            request = task.restated(
                response, with_entries(text, {} if is_only_the_shape else entries)
            )
        elif strategy == "append":
            request = latest.appended(response, correction, signed=True)
        else:  # signed thinking is valid only after the very messages that it followed
            request = task.appended(response, correction, signed=False)
        return Revision(latest.put(request), strategy)

    def would_patch(self, source: str, rejected: Attempt, stats: StrategyStats | None) -> bool:
        """Whether to ask for only the faulty entries of this JSON, if they can be found."""
        return False

    def __repr__(self) -> str:
        return f"adapters.auto.{self._strategy}()"


class Patching(Strategy):
    def would_patch(self, source: str, rejected: Attempt, stats: StrategyStats | None) -> bool:
        return True

    def __repr__(self) -> str:
        return "adapters.auto.patch()"


class Auto(Strategy):
    """Patch a long answer. Else append, restate or resend, whichever fixes most per token."""

    _learns = True

    def patch(self) -> Strategy:
        """Only the faulty entries of what `parse_as` read. Where that fails, it appends."""
        return Patching("append")

    def append(self) -> Strategy:
        """The rejected answer and its feedback, until the model repeats itself. It never learns."""
        return Strategy("append")

    def keep_last(self) -> Strategy:
        """The task, the latest rejected answer and its feedback, so requests stop growing."""
        return Strategy("keep_last")

    def restate(self) -> Strategy:
        """The task with what is wanted in its last user turn, and no rejected answer."""
        return Strategy("restate")

    def would_patch(self, source: str, rejected: Attempt, stats: StrategyStats | None) -> bool:
        return len(source) >= _LONG_ANSWER and (not stats or stats.is_patch_worthwhile(rejected))

    def __repr__(self) -> str:
        return "adapters.auto"

    def __reduce__(self) -> str:
        return "auto"


auto = Auto("append")


def _pick(
    allowed: Sequence[BuiltInStrategy],
    rejected: list[Attempt],
    call: Call,
    stats: StrategyStats | None,
    rules: Mapping[str, str],
) -> BuiltInStrategy:
    """The best of these by the counts, or with no counts the first."""
    if not (stats and rejected):
        return allowed[0]
    last, is_stated = rejected[-1], states_what_is_wanted(rejected[-1], rules)
    strategy = stats.strategy_after(last, allowed, is_stated=is_stated)
    if strategy == "resend" and is_deterministic(call, last.raw_output):
        others = [other for other in allowed if other != "resend"]
        return stats.strategy_after(last, others, is_stated=is_stated)
    return strategy


def patch_request(question: str, history: AttemptHistory, call: Call) -> Any:
    """The first request with the question in its last user turn, and no rejected answer."""
    task = Conversation(history[0].request, call)
    if task.is_feedback_parameter:
        return task.put(each_once([task.value, question]))
    return task.put(task.restated(answer_given(history[-1]), question))


def reminded(request: Any, rules: Iterable[str], call: Call, option: object) -> Any:
    """The request with these rules at its end, or else the same object. `option` is `remind`."""
    text = each_once(rules)
    try:  # also with no text, so that a request with no place for it fails on the first call
        conversation = Conversation(request, call)
        if conversation.is_feedback_parameter:
            revised = conversation.put(each_once([conversation.value, text]))
        else:
            revised = conversation.put(conversation.ending_with(text))
    except ConfigurationError as error:
        raise ConfigurationError(
            f"remind={option!r} cannot tell where rules go in a request of type "
            f"{type(request).__name__}. It knows strings and message lists. Name the right "
            f"parameter with request_arg=, or declare `feedback: str | None = None`."
        ) from error
    return revised if text else request
