"""The parts of one call. Each owns its own state, and none is ever replaced."""

from __future__ import annotations

import sys
import time
import traceback
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, Literal

from feedback_middleware._callables.arguments import Invocation
from feedback_middleware._callables.maybe_async import Signal
from feedback_middleware._checks.runner import FailedCheck, are_all_soft
from feedback_middleware._context.budget import Ledger
from feedback_middleware._context.scope import RetryGuard, Scope, current_scope
from feedback_middleware._loop.executor import CheckRunner, Executor, Mode
from feedback_middleware._loop.plan import Plan
from feedback_middleware._types.failures import chain_of
from feedback_middleware._types.records import (
    Attempt,
    AttemptHistory,
    Call,
    Labels,
    Phase,
    Restart,
    StrategyName,
    Usage,
)
from feedback_middleware.exceptions import RetryableFailure
from feedback_middleware.telemetry._backends import checked_labels
from feedback_middleware.telemetry._spans import NO_STEP, CallTrace, Step, start_call

#: "output" is a plain call, "result" is `.full`, and "always" is `.full` that returns errors too.
ReturnMode = Literal["output", "result", "always"]

#: The caller should now be handed a stream. Each later signal carries one chunk.
STREAM_OPENED = Signal()


@dataclass(slots=True)
class Run:
    plan: Plan
    returns: ReturnMode
    state: CallState
    executor: Executor
    ledger: Ledger
    buffer: StreamBuffer
    #: None while OpenTelemetry has no provider.
    trace: CallTrace | None
    labels: Labels
    started: float

    @property
    def root(self) -> Step:
        return NO_STEP if self.trace is None else self.trace.root

    def runner(self, parent: Step, phase: Phase = "output") -> CheckRunner:
        return CheckRunner(self.executor, self.trace, parent, phase, self.state, self.plan.errors)


def begin(plan: Plan, invocation: Invocation, mode: Mode, returns: ReturnMode) -> Run:
    state, labels = CallState(invocation, plan), plan.labels
    if callable(labels):
        labels = checked_labels(labels(state.call("input")))
    around = current_scope()
    ledger = Ledger(around.ledger, plan.caps, True)
    executor = Executor(
        plan.name, mode, Scope(ledger, RetryGuard(around.guard), None, mode is Mode.ASYNC)
    )
    trace = start_call(plan.telemetry, plan.max_attempts, labels)
    return Run(
        plan, returns, state, executor, ledger, StreamBuffer(), trace, labels, time.monotonic()
    )


class CallState:
    """Its attributes are for reading."""

    #: The caller's arguments, as input validators left them.
    invocation: Invocation
    #: What the next attempt sends, and how feedback was put into it.
    request: Any
    strategy: StrategyName | None = None
    #: The number of the attempt that is running, or was last.
    number = 0
    #: The checks behind the latest rejection, joined by commas, and how many rejections there were.
    rejected_by = ""
    rejections = 0
    rejected_answer: Any = None
    held_out: bool | None = None
    input_verdicts: Mapping[str, str] = MappingProxyType({})
    #: The running attempt's answer, or else the last one's.
    raw_output: Any = None
    #: How the last attempt ended.
    output: Any = None
    failure: BaseException | None = None
    _soft_failures: Mapping[int, int] = MappingProxyType({})
    _repaired: frozenset[int] = frozenset()

    def __init__(self, invocation: Invocation, plan: Plan) -> None:
        self.invocation = invocation
        self.request = invocation.binding.request_of(invocation.args, invocation.kwargs)
        self.plan = plan
        #: One that the caller is handling. It is the context of every failure, and not ours.
        self._callers_error = sys.exc_info()[1]
        self._history = plan.no_history
        #: The fields of the attempts that are not in it yet. Most calls never read their history.
        self._unread: list[tuple[Any, ...]] = []

    # Reading

    def history(self) -> AttemptHistory:
        """The attempts that have ended, as callbacks get them."""
        if self._unread:
            attempts = [*self._history.attempts, *(Attempt(*fields) for fields in self._unread)]
            self._history = AttemptHistory(attempts, max_attempts=self.plan.max_attempts)
            self._unread = []
        return self._history

    def call(self, phase: Phase = "output") -> Call:
        return self.invocation.as_call(self.raw_output, phase, self.plan.trusts_annotations)

    @property
    def last(self) -> Attempt | None:
        return self.history().last_attempt

    def failed_only_soft_checks(self, attempt: Attempt) -> bool:
        return attempt.attempt_number in self._soft_failures

    def best_soft_failure(self) -> Attempt | None:
        """Of the attempts that missed only soft checks, the latest of those that missed fewest."""
        best = min(
            reversed(list(self._soft_failures)), key=self._soft_failures.__getitem__, default=None
        )
        return None if best is None else self.history()[best - 1]

    def was_repaired(self, attempt: Attempt) -> bool:
        return attempt.attempt_number in self._repaired

    # Changing

    def accept_input(self, invocation: Invocation) -> None:
        """Change what counts as the caller's own arguments."""
        self.invocation, self.request = invocation, invocation.request

    def note_input_verdicts(self, verdicts: Mapping[str, str]) -> None:
        self.input_verdicts = verdicts

    def send_next(self, request: Any, strategy: StrategyName | None) -> None:
        self.request, self.strategy = request, strategy

    def start_attempt(self) -> None:
        self.number, self.raw_output = self.number + 1, None

    def note_answer(self, raw_output: Any) -> None:
        self.raw_output = raw_output

    def note_draw(self, held_out: bool | None) -> None:
        self.held_out = held_out

    def add(
        self,
        output: Any,
        failure: BaseException | None,
        runner: CheckRunner,
        usage: Usage,
        failed: Sequence[FailedCheck] = (),
        is_repaired: bool = False,
    ) -> None:
        """The running attempt has ended."""
        if self.failure is not None:
            _drop_frames(self.failure, self._callers_error)
        self.output, self.failure = output, failure
        told = self.strategy, runner.verdicts, usage, runner.bad_fields
        self._unread.append((self.request, self.raw_output, output, failure, self.number, *told))
        if is_repaired:
            self._repaired |= {self.number}
        if failed:
            self.rejected_by = ",".join([failed_check.name for failed_check in failed])
            self.rejections, self.rejected_answer = self.rejections + 1, self.raw_output
            if are_all_soft(failed):
                self._soft_failures = {**self._soft_failures, self.number: len(failed)}

    def release(self) -> None:
        """The call has ended. A failure's frames lead back here, so this must not lead to it."""
        if isinstance(self.failure, RetryableFailure):
            _note_origin(self.failure)
            _drop_frames(self.failure, self._callers_error)
        self._history, self._unread, self.failure = self.plan.no_history, [], None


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
    """Its attributes are for reading."""

    #: Whether the caller holds a stream, and whether there is one on either side.
    is_open = False
    is_used = False
    #: The chunks that the consumer has, and the number of the attempt that they are from.
    shown: list[Any] | tuple[()] = ()
    shown_attempt = 0
    _chunks: Mapping[int, list[Any]] = MappingProxyType({})
    _holder: Callable[[Any], Any] | None = None

    def wrap(self, stream: Any) -> Any:
        """The stream as the caller expects it: bare, or inside what the SDK had put it in."""
        return stream if self._holder is None else self._holder(stream)

    def note_holder(self, holder: Callable[[Any], Any]) -> None:
        self._holder = holder

    async def open(self) -> None:
        self.note_opened()
        await STREAM_OPENED

    def note_opened(self) -> None:
        self.is_open = self.is_used = True

    def start_keeping(self, attempt_number: int) -> list[Any]:
        """The list for this attempt's chunks, as the model sends them."""
        self.is_used = True
        self._chunks = {**self._chunks, attempt_number: []}
        return self._chunks[attempt_number]

    def chunks_of(self, attempt_number: int) -> list[Any] | None:
        return self._chunks.get(attempt_number)

    @property
    def carries_only_text(self) -> bool:
        kept = (chunk for chunks in self._chunks.values() for chunk in chunks)
        return all(isinstance(chunk, str) or chunk is None for chunk in kept)  # `delta.content`

    async def show(self, attempt_number: int, chunk: Any) -> None:
        self.shown = self.shown or []
        self.shown.append(chunk)
        self.shown_attempt = attempt_number
        await Signal(chunk)

    async def restart(self) -> None:
        """Have the consumer discard what it was shown."""
        self.shown, self.shown_attempt = (), 0
        await Signal(Restart())
