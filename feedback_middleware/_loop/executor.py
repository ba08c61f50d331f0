"""Run other people's code for a call: in its mode, its scope and its time.

The span and the scope are current only while that code runs. The loop holds neither between steps,
so it can be handed to another task or to a stream's consumer.

A call's mode changes only in `Executor`, in these ways:

    From             To             When
    UNDECIDED        ASYNC          the first answer has to be awaited
    UNDECIDED        SYNC           the first answer has arrived without that
    ASYNC_GENERATOR  ASYNC          anything has to be awaited
    either           SYNC or ASYNC  the caller is handed a stream of that kind
    any              SYNC           the garbage collector ends an abandoned call
"""

from __future__ import annotations

import contextlib
import enum
import math
import time
import types
from collections.abc import Awaitable, Callable, Iterator, Sized
from typing import Any, TypeVar

from opentelemetry.context import attach, detach

from feedback_middleware._callables.arguments import Args, Invocation, Kwargs
from feedback_middleware._callables.callbacks import Callback, name_of
from feedback_middleware._callables.maybe_async import GO_ASYNC, Steps, discard, drive, is_awaitable
from feedback_middleware._context.attempts import Attempts
from feedback_middleware._context.budget import Caps, Ledger
from feedback_middleware._context.masking import Mask
from feedback_middleware._context.scope import RetryGuard, Scope, scope_variable
from feedback_middleware.exceptions import BudgetExceeded, ConfigurationError
from feedback_middleware.telemetry._spans import Step

T = TypeVar("T")

_RECHECK_SECONDS = 0.05
#: So many can be joined in a few milliseconds.
_FEW_CHUNKS = 100


class Mode(enum.Enum):
    SYNC = enum.auto()
    ASYNC = enum.auto()
    #: A plain function, which shows by its first answer whether it is async, as a lambda may be.
    UNDECIDED = enum.auto()
    #: It is called without `await`, and has an event loop from the first read of its stream.
    ASYNC_GENERATOR = enum.auto()


class Executor:
    """Runs other people's code for one call. It alone changes the mode and the scope."""

    _attempts: Attempts | None = None

    def __init__(self, name: str, mode: Mode, scope: Scope, *, has_deadline: bool = True) -> None:
        """`scope` is what that code sees around it. Its ledger has the deadline."""
        self._name = name
        self._mode = mode
        self._scope = scope
        self._has_deadline = has_deadline
        self.replies = scope.replies

    # The mode

    @property
    def is_async(self) -> bool:
        return self._scope.is_async

    async def go_async(self, culprit: Any, *, may_decide: bool) -> None:
        """Hand the rest of the call to the caller to await, if it can."""
        mode = self._mode
        if not (mode is Mode.ASYNC_GENERATOR or (may_decide and mode is Mode.UNDECIDED)):
            raise ConfigurationError(
                f"{name_of(culprit)} is async, but {self._name} was called as a sync function. "
                f"Make both async (without the decorator, use arun), or both sync."
            )
        self._switch_to(Mode.ASYNC)
        await GO_ASYNC

    async def adopt_stream(self, source: object, *, is_async: bool, is_wanted: bool) -> bool:
        """The model has given a stream. True if the caller can be given one of the same kind."""
        if is_async and not self.is_async and (not is_wanted or self._mode is Mode.SYNC):
            await self.go_async(source, may_decide=True)
        # A sync stream from an async function is read at once: a retry would have to be awaited.
        can_hand_over = is_wanted and (is_async or not self.is_async)
        if can_hand_over:
            self._switch_to(Mode.ASYNC if is_async else Mode.SYNC)
        return can_hand_over

    def confirm_mode(self) -> None:
        """An answer has arrived whole. If it needed no event loop, the call is sync for good."""
        if not self.is_async:
            self._switch_to(Mode.SYNC)

    def leave_event_loop(self) -> None:
        """Nobody will await this call again."""
        self._switch_to(Mode.SYNC)

    def _switch_to(self, mode: Mode) -> None:
        self._mode = mode
        if self.is_async != (mode is Mode.ASYNC):
            self._scope = self._scope._replace(is_async=mode is Mode.ASYNC)

    # The scope

    @property
    def guard(self) -> RetryGuard:
        """That of the current attempt."""
        assert self._scope.guard is not None
        return self._scope.guard

    @property
    def mask(self) -> Mask | None:
        return self._scope.mask

    def use_mask(self, mask: Mask) -> None:
        self._scope = self._scope._replace(mask=mask)

    def start_retry(self) -> bool:
        """False if another attempt could repeat an action."""
        if (guard := self.guard.successor()) is not None:
            self._scope = self._scope.with_guard(guard)
        return guard is not None

    def end_last_attempt(self, *, has_failed: bool) -> None:
        self.guard.end(has_failed=has_failed)
        if self._attempts is not None:
            self._attempts.end()

    def finish_attempts(self) -> None:
        """What runs from now on belongs to no attempt, and has no deadline."""
        self._has_deadline = False
        self._scope = self._scope.with_guard(RetryGuard(self.guard.parent))

    @contextlib.contextmanager
    def in_shadow(self) -> Iterator[tuple[Executor, Ledger]]:
        """For code whose usage, time and actions must not count for the call."""
        ledger, started = self._scope.ledger or Ledger(None), time.monotonic()
        own = Ledger(None, Caps(max_seconds=ledger.deadline - started, price=ledger.price), True)
        guard = None
        if self._scope.guard is not None and self._scope.guard.is_in_a_sample:
            guard = RetryGuard(None, is_of_samples=True)  # or each sample's check would act
        executor = Executor(self._name, self._mode, self._scope._replace(ledger=own, guard=guard))
        try:
            yield executor, own
        finally:
            own.close()
            if guard is not None:
                guard.end(has_failed=False)
            ledger.postpone(time.monotonic() - started)
            self._switch_to(executor._mode)

    # Running the model's function. It does not see the mask, as it is on the model's side of it.

    def call_model(self, step: Step, sent: Invocation) -> Awaitable[Any]:
        if Attempts.are_wanted:
            return self._call_model_watching_threads(step, sent)
        return self._call_model(step, sent)

    async def _call_model_watching_threads(self, step: Step, sent: Invocation) -> Any:
        attempts = self._attempts = self._attempts or Attempts()
        attempts.begin(self._scope_of_model())
        try:
            return await self._call_model(step, sent)
        finally:
            attempts.leave_function()

    async def _call_model(self, step: Step, sent: Invocation) -> Any:
        scope = self._scope_of_model()
        scope.replies.expire()
        answer = _call_in(scope, step, sent.function, sent.args, sent.kwargs)
        if not is_awaitable(answer):
            return answer
        if not scope.is_async:
            await self._require_event_loop(sent.function, answer, may_decide=True)
            scope = self._scope_of_model()
        answer = await _await_in(scope, step, self.in_time(answer))
        if isinstance(answer, types.CoroutineType):
            discard(answer)
            raise ConfigurationError(
                f"{self._name} returned a coroutine, not an answer. Write `return await ...`."
            )
        return answer

    def read_model(self, step: Step, reading: Awaitable[T]) -> Awaitable[T]:
        """Await the reading or closing of the model's stream. That keeps the deadline itself."""
        return _await_in(self._scope_of_model(), step, reading)

    def _scope_of_model(self) -> Scope:
        scope = self._scope
        if scope.mask is None:
            return scope
        return scope._replace(mask=None, masks_around=(scope.mask, *scope.masks_around))

    # Running callbacks

    def call(
        self, step: Step, function: Callable[..., Any], args: Args, kwargs: Kwargs | None = None
    ) -> Any:
        """What the function returns, which may still have to be awaited."""
        return _call_in(self._scope, step, function, args, kwargs)

    async def settle(
        self, step: Step, source: object, value: Any, *, may_decide: bool = False
    ) -> Any:
        """What `source` returned, awaited if need be. With `may_decide`, it may decide the mode."""
        if not is_awaitable(value):
            return value
        await self._require_event_loop(source, value, may_decide=may_decide)
        return await _await_in(self._scope, step, self.in_time(value))

    def run(self, step: Step, function: Callable[..., Any], /, *args: object) -> Awaitable[Any]:
        """Call a callback. Await the result for its value."""
        source = function.function if isinstance(function, Callback) else function
        if not (isinstance(function, Callback) and function.is_built_in):
            self._scope.replies.expire()
        return self.settle(step, source, self.call(step, function, args))

    def run_ours(self, step: Step, steps: Steps) -> Awaitable[Any]:
        """Run a coroutine of this package's that calls callbacks, and waits only if they do."""
        return self.settle(step, drive, self.call(step, drive, (steps,)))

    # Waiting

    def in_time(self, awaitable: Awaitable[Any]) -> Awaitable[Any]:
        ledger = self._scope.ledger
        if not (self._has_deadline and ledger and ledger.is_capped) or ledger.deadline == math.inf:
            return awaitable
        return _until(awaitable, ledger.deadline, self._scope.guard)

    async def sleep(self, seconds: float) -> None:
        if self.is_async:
            import asyncio

            await asyncio.sleep(seconds)
        else:
            time.sleep(seconds)

    def is_on_event_loop(self) -> bool:
        if not self.is_async:
            return False
        import asyncio

        try:
            return asyncio.current_task() is not None
        except RuntimeError:  # another library's loop
            return False

    async def off_the_loop(self, chunks: Sized, work: Callable[[], T]) -> T:
        """Do work on all the chunks, in a thread if it would hold up an event loop."""
        if len(chunks) <= _FEW_CHUNKS or not self.is_on_event_loop():
            return work()
        import asyncio

        return await asyncio.to_thread(work)

    async def _require_event_loop(
        self, source: object, awaitable: object, *, may_decide: bool
    ) -> None:
        if not self.is_async:
            try:
                await self.go_async(source, may_decide=may_decide)
            except BaseException:
                discard(awaitable)
                raise


def _call_in(
    scope: Scope, step: Step, function: Callable[..., Any], args: Args, kwargs: Kwargs | None
) -> Any:
    span_token = None if step.context is None else attach(step.context)
    token = scope_variable.set(scope)
    try:
        return function(*args, **kwargs) if kwargs else function(*args)
    finally:
        scope_variable.reset(token)
        if span_token is not None:
            detach(span_token)


async def _await_in(scope: Scope, step: Step, awaitable: Awaitable[Any]) -> Any:
    span_token = None if step.context is None else attach(step.context)
    token = scope_variable.set(scope)
    is_collected = False
    try:
        return await awaitable
    except GeneratorExit:
        is_collected = True  # by the garbage collector, in a context that is not ours
        raise
    finally:
        if not is_collected:
            scope_variable.reset(token)
            if span_token is not None:
                detach(span_token)


async def _until(awaitable: Awaitable[Any], deadline: float, guard: RetryGuard | None) -> Any:
    """Await in this task, and cancel at the deadline, but not in the midst of an action.

    `asyncio.timeout` cannot wait for the action, and Python 3.10 lacks it.
    """
    import asyncio

    task = asyncio.current_task()
    assert task is not None
    expired = False
    timer: asyncio.TimerHandle

    def expire() -> None:
        nonlocal expired, timer
        if guard is not None and guard.is_acting:
            timer = task.get_loop().call_later(_RECHECK_SECONDS, expire)
        else:
            expired = True
            task.cancel()

    timer = task.get_loop().call_later(deadline - time.monotonic(), expire)
    cancellations = getattr(task, "cancelling", int)
    earlier = cancellations()
    try:
        return await awaitable
    except asyncio.CancelledError:
        if expired and cancellations() <= earlier + 1:
            raise OutOfTime from None
        raise
    finally:
        timer.cancel()
        if expired and hasattr(task, "uncancel"):
            task.uncancel()


class OutOfTime(BudgetExceeded):
    """Never leaves the loop, which ends the call with a plain BudgetExceeded."""

    def __init__(self) -> None:
        super().__init__("max_seconds ran out during an attempt")
