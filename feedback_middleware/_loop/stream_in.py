"""Read a model's stream inside an attempt."""

from __future__ import annotations

import contextlib
import inspect
import io
import time
from collections.abc import Hashable, Iterator, Mapping
from typing import Any, NamedTuple

from feedback_middleware._checks.check import Chain, CheckSpec, members_of
from feedback_middleware._context.masking import Restorer
from feedback_middleware._loop.executor import Mode, OutOfTime
from feedback_middleware._loop.plan import Plan
from feedback_middleware._loop.state import Run
from feedback_middleware._support.text import MAX_BYTES, too_large
from feedback_middleware._types.records import Restart
from feedback_middleware.adapters._read import text_of
from feedback_middleware.adapters._streams import (
    assemble,
    deltas_of,
    must_hold,
    size_of,
    streams_drafts,
    with_deltas,
)
from feedback_middleware.telemetry._spans import Step

_EMPTY_CHUNK_BYTES = 10


def is_stream(value: Any) -> bool:
    return (hasattr(value, "__next__") or hasattr(value, "__anext__")) and not _only_looks_so(value)


def is_sync_stream(value: Any) -> bool:
    return hasattr(value, "__next__") and not _only_looks_so(value)


def _only_looks_so(value: Any) -> bool:
    """A file, a mock, or an object that answers for any attribute."""
    kind = type(value)
    is_iterator = hasattr(kind, "__next__") or hasattr(kind, "__anext__")
    return not is_iterator or issubclass(kind, io.IOBase) or kind.__module__ == "unittest.mock"


class Reading(NamedTuple):
    """What a stream came to. After a violation, `answer` may be only the text so far."""

    answer: Any
    #: What identifies the response, so that it is counted once.
    identity: Any
    violation: Violation | None = None


async def read_stream(run: Run, step: Step, stream: Any) -> Reading:
    """The stream is closed, however reading ends."""
    executor = run.executor
    is_async = hasattr(type(stream), "__anext__") and (
        executor.is_async or not is_sync_stream(stream)
    )
    chunks = run.buffer.start_keeping(run.state.number)
    try:
        await _hand_over(run, is_async)
        violation, is_whole = await executor.within(
            step, _drain(run, step, stream, is_async, chunks)
        )
    except GeneratorExit:
        if not is_async:
            await _close(stream, can_await=False)
        raise
    except BaseException:
        await executor.within(step, _close(stream, executor.is_async))
        raise
    await executor.within(step, _close(stream, executor.is_async))
    if not is_whole:
        run.ledger.charge_unknown()
        if run.trace:
            run.trace.mark_cut_short()
        return Reading(_first_text(chunks), None, violation)
    answer = assemble(chunks, run.state.invocation.function)
    return Reading(answer, chunks[-1] if chunks else answer, violation)


async def _hand_over(run: Run, is_async: bool) -> None:
    """Give the caller a stream of the same kind, if it wants one and has none yet."""
    executor = run.executor
    if (
        is_async
        and not executor.is_async
        and (run.returns != "output" or executor.mode is Mode.SYNC)
    ):
        await executor.go_async(run.state.invocation.function, may_decide=True)
    # A sync stream from an async function is drained now: a retry would have to be awaited.
    if run.returns == "output" and not run.buffer.is_open and (is_async or not executor.is_async):
        executor.decide(Mode.ASYNC if is_async else Mode.SYNC)
        await run.buffer.open()


async def _drain(
    run: Run, step: Step, stream: Any, is_async: bool, chunks: list[Any]
) -> tuple[Violation | None, bool]:
    """Read into `chunks`. The result is a guard's violation, and whether all has been read."""
    number, limits = run.state.number, _Limits(run)
    stream_filter = _stream_filter(run, step)
    may_be_returned = run.plan.on_exhausted == "return_last"
    # A cap can count only a stream that has been read to its end.
    may_stop_early = not (may_be_returned or run.ledger.caps_usage)
    while True:
        try:
            chunk = await run.executor.in_time(anext(stream)) if is_async else next(stream)
        except (StopIteration, StopAsyncIteration):
            break
        limits.admit(chunk)
        if isinstance(chunk, Restart):  # from a live stream further in
            chunks.clear()
            stream_filter = _stream_filter(run, step)
            if run.buffer.shown:
                await run.buffer.restart()
            continue
        chunks.append(chunk)
        leaving = [chunk] if stream_filter is None else await stream_filter.take(chunk)
        if stream_filter and stream_filter.violation and may_stop_early:
            return stream_filter.violation, False
        for cleared in leaving if run.buffer.is_open and run.plan.stream != "buffered" else ():
            if stream_filter is None or cleared != "":
                await run.buffer.show(number, cleared)
    if (
        stream_filter is None or may_be_returned
    ):  # then the checks reject it whole, so it has an output
        return None, True
    await stream_filter.finish()
    return stream_filter.violation, True


def _stream_filter(run: Run, step: Step) -> StreamFilter | None:
    is_masked_live = run.plan.stream == "live" and run.executor.mask is not None
    return StreamFilter(run, step) if run.plan.stream == "guarded" or is_masked_live else None


class _Limits:
    """A stream may never end, and never wait either."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._size = 0
        self._is_of_drafts = streams_drafts(run.state.invocation.function)

    def admit(self, chunk: Any) -> None:
        least = 1 if isinstance(chunk, (str, bytes)) and chunk else _EMPTY_CHUNK_BYTES
        size = max(size_of(chunk), least)
        self._size = max(self._size + least, size) if self._is_of_drafts else self._size + size
        if self._size > MAX_BYTES:
            raise too_large()
        if time.monotonic() >= self._run.ledger.deadline and not self._run.executor.guard.is_acting:
            raise OutOfTime


def _first_text(chunks: list[Any]) -> str:
    deltas = [delta for chunk in chunks for delta in deltas_of(chunk)]
    return "".join(delta.text for delta in deltas if delta.channel == deltas[0].channel)


async def _close(stream: Any, can_await: bool) -> None:
    close = (can_await and getattr(stream, "aclose", None)) or getattr(stream, "close", None)
    if close is not None:
        # A failure to close must not hide the answer, or the error that ended the reading.
        with contextlib.suppress(Exception):
            if inspect.isawaitable(closing := close()) and can_await:
                await closing


class Violation(NamedTuple):
    check: CheckSpec
    error: Exception


def watching_checks(plan: Plan) -> list[CheckSpec]:
    if plan.stream != "guarded":
        return []
    # After `extract`, a check such as `length` is about another value than the text.
    is_text = plan.extract is None or plan.extract.function is text_of
    return [check for check in members_of(plan.checks) if is_text or check.mandatory]


class _Channel:
    """One running text, such as that of one choice."""

    def __init__(self, run: Run) -> None:
        mask = run.executor.mask
        self.chain = Chain(watching_checks(run.plan), run.state.call())
        self.released: list[str] = []
        self._restorer = Restorer(mask) if mask else None

    async def feed(self, text: str, is_last: bool) -> str:
        if self._restorer is not None:
            text = self._restorer.feed(text, is_last=is_last)
        return await self.chain.feed(text, is_last=is_last)


class _Released(Mapping[Hashable, str]):
    """Each channel's text so far. It is joined only for the few chunks that repeat it."""

    def __init__(self, channels: Mapping[Hashable, _Channel]) -> None:
        self._channels = channels

    def __getitem__(self, channel: Hashable) -> str:
        return "".join(self._channels[channel].released)

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self._channels)

    def __len__(self) -> int:
        return len(self._channels)


class StreamFilter:
    """Of one attempt's stream."""

    def __init__(self, run: Run, step: Step) -> None:
        self._run, self._step = run, step
        self._channels: dict[Hashable, _Channel] = {}
        #: Chunks with no text, such as the end of a block. Text held back may belong before them.
        self._waiting: list[Any] = []
        self._is_holding = False
        self.violation: Violation | None = None

    async def take(self, chunk: Any) -> list[Any]:
        """The chunks that may leave, now that this one has come."""
        deltas = deltas_of(chunk)
        texts = [await self._feed(channel, text, is_last=False) for channel, text in deltas]
        self._is_holding = self._is_holding or self.violation is not None or must_hold(chunk)
        if self._is_holding:
            return []
        if not deltas and self._channels:
            self._waiting.append(chunk)
            return []
        so_far = _Released(self._channels)
        leaving = [with_deltas(waiting, [], so_far) for waiting in self._waiting]
        self._waiting = []
        for (channel, _), text in zip(deltas, texts, strict=True):
            self._channels[channel].released.append(text)
        return [*leaving, with_deltas(chunk, texts, so_far)]

    async def finish(self) -> None:
        """Have the checks read what they held back. It leaves with the rest, if all passes."""
        for channel in self._channels:
            await self._feed(channel, "", is_last=True)

    async def _feed(self, name: Hashable, text: str, *, is_last: bool) -> str:
        if self.violation is not None:
            return ""
        executor = self._run.executor
        executor.show_mask(True)
        try:
            if name not in self._channels:
                self._channels[name] = executor.call(self._step, _Channel, (self._run,))
            return str(
                await executor.run_ours(self._step, self._channels[name].feed(text, is_last))
            )
        except Exception as error:
            if name not in self._channels or (check := self._channels[name].chain.current) is None:
                raise
            self.violation = Violation(check, error)
            return ""
        finally:
            executor.show_mask(False)
