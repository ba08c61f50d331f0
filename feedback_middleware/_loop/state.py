"""The request and the attempts of one call. Only `CallState`'s own methods change them."""

from __future__ import annotations

import math
import sys
import traceback
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from feedback_middleware._callables.arguments import Invocation
from feedback_middleware._checks.runner import FailedCheck, are_all_soft
from feedback_middleware._context.scope import Replies
from feedback_middleware._loop.checking import CheckRunner
from feedback_middleware._loop.plan import Plan
from feedback_middleware._strategies.revision import Revision
from feedback_middleware._types.failures import chain_of
from feedback_middleware._types.records import Attempt, AttemptHistory, Call, Phase, Request, Usage
from feedback_middleware.adapters._api import Reply, calls_run_before, hosted_calls_in
from feedback_middleware.exceptions import RetryableFailure

_NO_REPLY = Reply(None)


@dataclass(slots=True)
class Draft:
    """What an attempt has come to so far. It is recorded however the attempt ends."""

    model: str | None = None
    output: Any = None
    #: The JSON that `parse_as` read, and the repairs that it made.
    source: str | None = None
    repairs: tuple[str, ...] = ()
    #: Whether a check has put another value in the output's place.
    is_fixed: bool = False
    failed: Sequence[FailedCheck] = ()


class CallState:
    #: Whether feedback or a reminder has made the request differ from the caller's.
    is_revised = False
    #: The number of the attempt that is running, or was last, and its answer.
    number = 0
    reply = _NO_REPLY
    #: The checks behind the latest rejection, joined by commas, and the answer that it refused.
    rejected_by = ""
    rejected_reply: Reply | None = None
    rejections = 0
    held_out: bool | None = None
    #: Why the throttle has withheld a retry, if it has.
    throttled: str | None = None
    _call: Call | None = None
    #: Tools that the provider has run in any attempt, where no reply may show them.
    _hosted: tuple[str, ...] = ()

    def __init__(self, invocation: Invocation, plan: Plan) -> None:
        self.plan = plan
        #: The caller's arguments, as input validators left them.
        self.invocation = invocation
        self.input_verdicts: Mapping[str, str] = {}
        #: What the next attempt sends.
        self.revision = Revision(invocation.request, None)
        self.replies = Replies()
        #: The attempts that have ended, as callbacks get them.
        self.history = plan.no_history
        #: By attempt, if it failed only soft checks: how many, and their mean score.
        self._soft_failures: dict[int, tuple[int, float]] = {}
        self._fixed: set[int] = set()
        #: One that the caller is handling. It is the context of every failure, and not ours.
        self._callers_error = sys.exc_info()[1]

    # Reading

    @property
    def request(self) -> Any:
        return self.revision.request

    def call(self, phase: Phase = "output") -> Call:
        if self._call is None or self._call.phase != phase:
            trusts_annotations = self.plan.trusts_annotations
            self._call = self.invocation.as_call(self.reply.raw, phase, trusts_annotations)
            if self.reply.text_ending is not None:
                self._call = replace(self._call, _text_ending=self.reply.text_ending)
        return self._call

    def ended_call(self) -> Call:
        """With what it takes to make the call again, and to redact what it saw."""
        given = Request(*self.invocation.args, **self.invocation.kwargs)
        extract = self.plan.extract and self.plan.extract.function
        checks = tuple(self.plan.members)
        return replace(self.call(), _given=given, _checks=checks, _extract=extract)

    @property
    def last(self) -> Attempt | None:
        return self.history.last_attempt

    def failed_only_soft_checks(self, attempt: Attempt) -> bool:
        return attempt.attempt_number in self._soft_failures

    def best_soft_failure(self) -> Attempt | None:
        """Of the attempts that failed only soft checks: fewest, then best score, then latest."""
        ranks = [(-count, score, number) for number, (count, score) in self._soft_failures.items()]
        return self.history[max(ranks)[2] - 1] if ranks else None

    def was_fixed(self, attempt: Attempt) -> bool:
        return attempt.attempt_number in self._fixed

    # Changing

    def accept_input(self, invocation: Invocation) -> None:
        """Change what counts as the caller's own arguments."""
        self.invocation, self._call = invocation, None
        self.revision = Revision(invocation.request, None)

    def set_input_verdicts(self, verdicts: Mapping[str, str]) -> None:
        self.input_verdicts = verdicts

    def set_held_out(self, held_out: bool | None) -> None:
        self.held_out = held_out

    def mark_throttled(self, reason: str) -> None:
        """The last failure gets it as a note, since a provider's error must keep its message."""
        self.throttled = reason
        notes = vars(self.history[-1].failure).setdefault("__notes__", [])
        if reason not in notes:
            notes.append(reason)

    def follow(self, revision: Revision) -> None:
        self.is_revised = self.is_revised or revision.request is not self.request
        self.revision = revision

    def start_attempt(self) -> None:
        self.number, self.reply, self._call = self.number + 1, _NO_REPLY, None

    def note_hosted_calls(self, responses: Sequence[object]) -> None:
        self._hosted += tuple(name for response in responses for name in hosted_calls_in(response))

    def note_calls_before(self, error: BaseException) -> None:
        self._hosted += tuple(calls_run_before(error))

    def receive(self, reply: Reply) -> None:
        self.reply, self._call = reply, None
        self.replies.add(reply)

    def end_attempt(self, draft: Draft, failure: Any, runner: CheckRunner, usage: Usage) -> Attempt:
        if (earlier := self.last) is not None and earlier.failure is not None:
            _drop_frames(earlier.failure, self._callers_error)
        attempt = Attempt(
            self.request,
            self.reply.raw,
            draft.output,
            failure,
            self.number,
            self.revision.strategy,
            runner.verdicts,
            usage,
            runner.bad_fields,
            draft.model,
            draft.repairs,
            draft.source,
            self._hosted,
        )
        attempts = (*self.history.attempts, attempt)
        self.history = AttemptHistory(attempts, max_attempts=self.plan.max_attempts)
        if draft.is_fixed:
            self._fixed.add(self.number)
        if draft.failed:
            self.rejected_by = ",".join([check.name for check in draft.failed])
            self.rejections, self.rejected_reply = self.rejections + 1, self.reply
            if are_all_soft(draft.failed):
                score = -math.inf if failure.score is None else failure.score
                self._soft_failures[self.number] = len(draft.failed), score
        return attempt

    def release(self) -> None:
        """The call has ended. A failure's frames lead back here, so this must not lead to it."""
        if (last := self.last) is not None and isinstance(last.failure, RetryableFailure):
            _note_origin(last.failure)
            _drop_frames(last.failure, self._callers_error)
        self.history = self.plan.no_history
        self.reply, self.rejected_reply = _NO_REPLY, None
        self.replies.clear()  # a task that outlives the call still has the scope


def _drop_frames(failure: BaseException, callers_error: BaseException | None) -> None:
    """They hold the request in a reference cycle, which only the garbage collector would free."""
    for error in chain_of(failure, up_to=callers_error):
        error.__traceback__ = None


def _note_origin(failure: RetryableFailure) -> None:
    """Keep, as text, where an exception that became feedback was raised."""
    cause = failure.__cause__
    if cause is not None and cause.__traceback__ is not None and hasattr(cause, "add_note"):
        frames = traceback.format_tb(cause.__traceback__, limit=-3)
        cause.add_note(f"It was raised here:\n{''.join(frames).rstrip()}")
