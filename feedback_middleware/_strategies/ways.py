"""The ways in which a built-in strategy revises a request, the cheapest first.

A way is a function from a `Rejected` to a `Revision`, or to None if it does not suit the cause. To
add one, list it in `cheapest`, and its name in `StrategyName`.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from feedback_middleware._callables.arguments import Invocation
from feedback_middleware._checks.check import CheckSpec, members_of
from feedback_middleware._strategies import rejections
from feedback_middleware._strategies.auto import Strategy, patch_request
from feedback_middleware._strategies.learning import StrategyStats
from feedback_middleware._strategies.patches import faulty_entries, patch_for
from feedback_middleware._strategies.revision import Revision
from feedback_middleware._strategies.room import Room
from feedback_middleware._types.failures import failures_in, places_of
from feedback_middleware._types.records import Attempt, AttemptHistory, Call
from feedback_middleware.adapters import _api as adapters
from feedback_middleware.exceptions import RetryableFailure


class Rejected(NamedTuple):
    """All that a way may go by. The last attempt of `history` gave `reply`, and drew `failure`."""

    failure: RetryableFailure
    history: AttemptHistory
    reply: adapters.Reply
    #: The caller's own arguments.
    invocation: Invocation
    call: Call
    strategy: Strategy
    stats: StrategyStats | None
    rules: Mapping[str, str]
    checks: Sequence[CheckSpec]
    escalations: Sequence[Mapping[str, Any] | Callable[..., Any]]
    room: Room

    @property
    def last(self) -> Attempt:
        return self.history[-1]

    @property
    def has_patched(self) -> bool:
        return "patch" in [attempt.strategy for attempt in self.history]

    def must_append(self) -> bool:
        return rejections.must_append(self.failure, self.last.request, self.history, self.call)


def cheapest(rejected: Rejected) -> Revision:
    return _again(rejected) or _more_room(rejected) or _patch(rejected) or _whole_answer(rejected)


def _again(rejected: Rejected) -> Revision | None:
    """The same request, as a stream that broke off is no fault of the model's."""
    answer = rejected.reply.answer
    if answer is None or answer.ending != adapters.BROKEN_OFF:
        return None
    if rejected.last.strategy == "patch" or rejected.must_append():
        return None
    return Revision(rejected.last.request, "resend")


def _more_room(rejected: Rejected) -> Revision | None:
    """The same request with a higher token limit."""
    reply, given = rejected.reply, rejected.invocation
    if reply.answer is None or reply.answer.ending != "cut_off":
        return None
    if rejected.last.strategy == "patch" or not adapters.needs_more_room(reply):
        return None
    rejecting = rejections.rejecting_checks(rejected.last)
    if any(check.mandatory and check.name in rejecting for check in members_of(rejected.checks)):
        return None  # what a policy found would be there at any length
    limit = adapters.token_limit_in(given.arguments, given.binding.request_arg)
    if limit is None or _is_escalated(limit.path[0], rejected) or rejected.must_append():
        return None
    if not rejected.room.grow(limit, rejected.history, adapters.sdk_ceiling(reply)):
        return None
    return Revision(rejected.last.request, "more_room")


def _is_escalated(argument: str, rejected: Rejected) -> bool:
    """Whether `escalate` sets this argument, or calls a function that may not take it."""
    given = rejected.invocation
    is_passed = argument in given.binding.parameters.given(given.args, given.kwargs)
    for change in rejected.escalations:
        if callable(change) and not is_passed:
            return True
        if not callable(change) and argument in change:
            return True
    return False


def _patch(rejected: Rejected) -> Revision | None:
    """A request for only the faulty entries. A call has one at most."""
    source, last = rejected.last._source, rejected.last
    if source is None or rejected.has_patched:
        return None
    if not rejected.strategy.would_patch(source, last, rejected.stats) or rejected.must_append():
        return None
    if (patch := patch_for(source, rejected.failure)) is None:
        return None
    faults = rejections.feedback_of(rejected.failure)
    if last.verdicts.get("extract") == "retry":  # its heading and its shape are of the whole answer
        faults = faults.removesuffix(rejected.rules["extract"]).partition("\n")[2].strip()
    request = patch_request(patch.question(faults), rejected.history, rejected.call)
    return Revision(request, "patch", merge=patch.merged)


def _whole_answer(rejected: Rejected) -> Revision:
    """A patch that failed is left out of the conversation, but for the faults that it showed."""
    history, whole = rejected.history, rejections.last_whole_answer(rejected.history)
    failure = whole.failure
    assert isinstance(failure, RetryableFailure)
    failures, feedback = [failure], failure.feedback
    if whole is not rejected.last and rejected.last._source is not None:
        failures.append(rejected.failure)
        said = (rejections.feedback_of(each) for each in failures)
        feedback = rejections.each_once(line for text in said for line in text.split("\n"))
    if rejected.has_patched:
        kept = (attempt for attempt in history if attempt.strategy != "patch")
        history = AttemptHistory(kept, max_attempts=history.max_attempts)
    placed = [part for each in failures for part in failures_in(each) if places_of(part)]
    entries = faulty_entries(whole._source, placed) if placed else None
    offered = (adapters.encodable(feedback), whole.request, failure, history)
    hosted = rejections.hosted_calls_among(rejected.history)
    return rejected.strategy.revise(
        *offered, rejected.call, rejected.stats, rejected.rules, entries, hosted
    )
