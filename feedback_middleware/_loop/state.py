"""The state of one call.

`Run` holds the parts of a call, and is what the loop's functions pass to one another. `CallState`
owns the request and the attempts, and `StreamBuffer` owns the chunks. Only their own methods change
them.
"""

from __future__ import annotations

import math
import sys
import time
import traceback
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

from feedback_middleware._callables.arguments import Invocation
from feedback_middleware._callables.maybe_async import Signal
from feedback_middleware._checks.runner import FailedCheck, are_all_soft
from feedback_middleware._context.budget import Ledger
from feedback_middleware._context.scope import RetryGuard, Scope, current_scope
from feedback_middleware._loop.executor import CheckRunner, Executor, Mode
from feedback_middleware._loop.plan import Plan
from feedback_middleware._strategies.patches import Patch
from feedback_middleware._strategies.room import Room
from feedback_middleware._types.failures import chain_of
from feedback_middleware._types.records import (
    Attempt,
    AttemptHistory,
    Call,
    Phase,
    Request,
    Restart,
    StrategyName,
    Usage,
)
from feedback_middleware.adapters._api import Filtered, Response
from feedback_middleware.exceptions import RetryableFailure
from feedback_middleware.telemetry._backends import checked_labels
from feedback_middleware.telemetry._spans import Step, start_call

#: "output" is a plain call, "result" is `.full`, and "always" is `.full` that returns errors too.
ReturnMode = Literal["output", "result", "always"]

#: The caller should now be handed a stream. Each later signal carries one chunk.
STREAM_OPENED = Signal()
_NO_RESPONSE = Response(None)


class Run:
    """The parts of one call. Each owns its own state, and none is ever replaced."""

    def __init__(
        self, plan: Plan, invocation: Invocation, mode: Mode, returns: ReturnMode, called_at: int
    ) -> None:
        """`called_at` is the `tick` of the call, which may be awaited only later."""
        self.plan, self.returns = plan, returns
        self.state = CallState(invocation, plan)
        labels = plan.labels
        self.labels = (
            checked_labels(labels(self.state.call("input"))) if callable(labels) else labels
        )
        around = current_scope()
        self.ledger = Ledger(around.ledger, plan.caps, is_call=True, started=called_at)
        self.is_replay = around.is_replay
        scope = Scope(
            self.ledger,
            RetryGuard(around.guard),
            None,
            mode is Mode.ASYNC,
            self.state.responses,
            self.is_replay,
            around.masks_around,
            plan.errors.is_transient,
        )
        self.executor = Executor(plan.name, mode, scope)
        self.buffer = StreamBuffer()
        self.trace = start_call(plan.telemetry, plan.max_attempts, self.labels)
        self.started = time.monotonic()

    def check_runner(self, parent: Step, phase: Phase = "output") -> CheckRunner:
        return CheckRunner(self.executor, self.trace, parent, phase, self.state, self.plan.errors)


class CallState:
    """The request and the attempts of one call. Others only read its attributes."""

    #: Of the last answer: the JSON that `parse_as` read, if it can be patched, and its repairs.
    source: str | None = None
    repairs: tuple[str, ...] = ()
    #: What the request asks for, if that is only a part of an answer.
    patch: Patch | None = None
    #: Only once the token limit has been raised.
    room: Room | None = None

    def __init__(self, invocation: Invocation, plan: Plan) -> None:
        self.plan = plan
        #: The caller's arguments, as input validators left them.
        self.invocation = invocation
        self.input_verdicts: Mapping[str, str] = {}
        #: What the next attempt sends, and how feedback was put into it.
        self.request = invocation.request
        self.strategy: StrategyName | None = None
        #: Whether feedback or a reminder has made it differ from the caller's.
        self.is_revised = False
        #: The number of the attempt that is running, or was last, and its answer.
        self.number = 0
        self.response = _NO_RESPONSE
        self.model: str | None = None
        #: All answers so far. The scope shares this list, so checks need not find an owner again.
        self.responses: list[Response] = []
        #: The checks behind the latest rejection, joined by commas, and the answer that it refused.
        self.rejected_by = ""
        self.rejected_response: Response | None = None
        self.rejections = 0
        self.held_out: bool | None = None
        #: That of the last attempt.
        self.failure: BaseException | None = None
        self._history = plan.no_history
        #: By attempt, if it failed only soft checks: how many, and their mean score.
        self._soft_failures: dict[int, tuple[int, float]] = {}
        self._repaired: set[int] = set()
        #: One that the caller is handling. It is the context of every failure, and not ours.
        self._callers_error = sys.exc_info()[1]

    # Reading

    def history(self) -> AttemptHistory:
        """The attempts that have ended, as callbacks get them."""
        return self._history

    def call(self, phase: Phase = "output") -> Call:
        return self.invocation.as_call(self.response.raw, phase, self.plan.trusts_annotations)

    def ended_call(self) -> Call:
        """With what it takes to make the call again, and to redact what it saw."""
        given = Request(*self.invocation.args, **self.invocation.kwargs)
        return replace(self.call(), _given=given, _checks=tuple(self.plan.members))

    @property
    def last(self) -> Attempt | None:
        return self._history.last_attempt

    def failed_only_soft_checks(self, attempt: Attempt) -> bool:
        return attempt.attempt_number in self._soft_failures

    def best_soft_failure(self) -> Attempt | None:
        """Of the attempts that failed only soft checks: fewest, then best score, then latest."""
        ranks = [(-count, score, number) for number, (count, score) in self._soft_failures.items()]
        return self._history[max(ranks)[2] - 1] if ranks else None

    def was_repaired(self, attempt: Attempt) -> bool:
        return attempt.attempt_number in self._repaired

    # Changing

    def accept_input(self, invocation: Invocation) -> None:
        """Change what counts as the caller's own arguments."""
        self.invocation, self.request = invocation, invocation.request

    def set_input_verdicts(self, verdicts: Mapping[str, str]) -> None:
        self.input_verdicts = verdicts

    def set_held_out(self, held_out: bool | None) -> None:
        self.held_out = held_out

    def send_next(
        self, request: Any, strategy: StrategyName | None, patch: Patch | None = None
    ) -> None:
        self.patch = patch
        self.is_revised = self.is_revised or request is not self.request
        self.request, self.strategy = request, strategy

    def start_attempt(self) -> None:
        self.number, self.response, self.model = self.number + 1, _NO_RESPONSE, None
        self.source, self.repairs = None, ()

    def keep_reading(self, source: str | None, repairs: tuple[str, ...]) -> None:
        self.source, self.repairs = source, repairs

    def keep_room(self, room: Room) -> None:
        self.room = room

    def receive(self, response: Response, model: str | None) -> None:
        self.response, self.model = response, model
        self.responses.append(response)

    def end_attempt(
        self,
        output: Any,
        failure: Any,
        runner: CheckRunner,
        usage: Usage,
        failed: Sequence[FailedCheck] = (),
        is_repaired: bool = False,
    ) -> None:
        if self.failure is not None:
            _drop_frames(self.failure, self._callers_error)
        attempt = Attempt(
            self.request,
            self.response.raw,
            output,
            failure,
            self.number,
            self.strategy,
            runner.verdicts,
            usage,
            runner.bad_fields,
            self.model,
            self.repairs,
        )
        self.failure, attempts = failure, (*self._history.attempts, attempt)
        self._history = AttemptHistory(attempts, max_attempts=self.plan.max_attempts)
        if is_repaired:
            self._repaired.add(self.number)
        if failed:
            self.rejected_by = ",".join([check.name for check in failed])
            self.rejections, self.rejected_response = self.rejections + 1, self.response
            if are_all_soft(failed):
                score = -math.inf if failure.score is None else failure.score
                self._soft_failures[self.number] = len(failed), score

    def release(self) -> None:
        """The call has ended. A failure's frames lead back here, so this must not lead to it."""
        if isinstance(failure := self.failure, RetryableFailure):
            _note_origin(failure)
            _drop_frames(failure, self._callers_error)
        self._history, self.failure = self.plan.no_history, None
        self.responses.clear()  # a task that outlives the call still has the scope


def _drop_frames(failure: BaseException, callers_error: BaseException | None) -> None:
    """They hold the request in a reference cycle, which only the garbage collector would free."""
    is_alone = type(failure) is RetryableFailure and not (failure.__cause__ or failure.__context__)
    for error in [failure] if is_alone else chain_of(failure, up_to=callers_error):
        error.__traceback__ = None


def _note_origin(failure: RetryableFailure) -> None:
    """Keep, as text, where an exception that became feedback was raised."""
    cause = failure.__cause__
    if cause is not None and cause.__traceback__ is not None and hasattr(cause, "add_note"):
        frames = traceback.format_tb(cause.__traceback__, limit=-3)
        cause.add_note(f"It was raised here:\n{''.join(frames).rstrip()}")


class StreamBuffer:
    """The chunks that each attempt received, and those that the consumer has been given."""

    def __init__(self) -> None:
        #: Whether the caller holds a stream.
        self.is_open = False
        #: The chunks that the consumer has, and the number of the attempt that they are from.
        self.shown: list[Any] = []
        self.shown_attempt = 0
        self._chunks: dict[int, list[Any]] = {}
        self._filtered: dict[int, Filtered] = {}
        self._wrap: Callable[[Any], Any] | None = None

    # From the model

    def start(self, attempt_number: int) -> None:
        """An attempt's stream begins, or begins again."""
        self._chunks[attempt_number] = []

    def add(self, attempt_number: int, chunk: Any) -> None:
        self._chunks[attempt_number].append(chunk)

    def add_filtered(self, attempt_number: int, filtered: Filtered) -> None:
        self._filtered[attempt_number] = filtered

    def chunks_of(self, attempt_number: int) -> Sequence[Any] | None:
        """As the model sent them. None if that attempt gave no stream."""
        return self._chunks.get(attempt_number)

    def filtered_of(self, attempt_number: int) -> Filtered | None:
        return self._filtered.get(attempt_number)

    @property
    def carries_only_text(self) -> bool:
        kept = (chunk for chunks in self._chunks.values() for chunk in chunks)
        return all(isinstance(chunk, str) or chunk is None for chunk in kept)  # `delta.content`

    # To the consumer

    def use_wrapper(self, wrap: Callable[[Any], Any]) -> None:
        self._wrap = wrap

    def wrapped(self, stream: Any) -> Any:
        """The stream as the caller expects it: bare, or inside what the SDK had put it in."""
        return stream if self._wrap is None else self._wrap(stream)

    async def open(self) -> None:
        self.mark_open()
        await STREAM_OPENED

    def mark_open(self) -> None:
        self.is_open = True

    async def show(self, attempt_number: int, chunk: Any) -> None:
        self.shown.append(chunk)
        self.shown_attempt = attempt_number
        await Signal(chunk)

    async def restart(self) -> None:
        """Have the consumer discard what it was shown, if anything."""
        if self.shown:
            self.shown, self.shown_attempt = [], 0
            await Signal(Restart())
