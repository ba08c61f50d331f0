"""Read the model's stream inside an attempt, and pass on what the consumer may have already.

Every chunk goes into the call's `StreamBuffer`. What happens next depends on `stream=`:

- "buffered" shows nothing. `stream_out` hands the chunks over once the answer has passed.
- "live" shows each chunk at once.
- "guarded", and "live" under a mask, show what a `StreamFilter` releases.

At the end the chunks are assembled into one answer, which the attempt checks as any other. In an
async call, other tasks get their turn throughout: reading pauses now and then even if the model's
chunks are all there, and a long stream is assembled in a thread.
"""

from __future__ import annotations

import contextlib
import functools
import inspect
import time
from collections.abc import Sequence
from typing import Any

from feedback_middleware._context.budget import Ledger
from feedback_middleware._loop.executor import Executor, OutOfTime
from feedback_middleware._loop.state import CallState
from feedback_middleware._loop.stream_buffer import StreamBuffer
from feedback_middleware._loop.stream_filter import StreamFilter
from feedback_middleware._support.text import MAX_BYTES, too_large
from feedback_middleware._types.records import Restart
from feedback_middleware.adapters import _api as adapters
from feedback_middleware.adapters._api import ChunksForCaller, Fault, Located, Reply
from feedback_middleware.exceptions import ResponseFailed
from feedback_middleware.telemetry._spans import CallTrace, Step

_EMPTY_CHUNK_BYTES = 10
#: How long reading may keep the event loop.
_TURN_SECONDS = 0.005


class StreamReader:
    """Reads the stream of one attempt."""

    def __init__(
        self,
        state: CallState,
        executor: Executor,
        ledger: Ledger,
        trace: CallTrace,
        buffer: StreamBuffer,
        step: Step,
    ) -> None:
        self._state, self._executor, self._ledger = state, executor, ledger
        self._trace, self._buffer, self._step = trace, buffer, step
        self._is_of_drafts = adapters.streams_drafts(state.invocation.function)
        self._size = 0
        #: The SDK's own error over a stream with no ending, where it raises one.
        self._no_ending: Exception | None = None
        self._begin()

    async def read(self, stream: object, *, is_wanted: bool) -> Reply:
        """With `is_wanted`, the caller is handed a stream of its own first."""
        try:
            return await self._assembled(*await self._read_and_close(stream, is_wanted))
        except Exception as error:
            if adapters.answer_in(error) is None:
                adapters.meter_unfinished(self._ledger, self._chunks)
                with contextlib.suppress(Exception):  # it must not hide the stream's own error
                    self._state.note_hosted_calls([self._so_far()])
            raise

    @property
    def _chunks(self) -> Sequence[Any]:
        return self._buffer.chunks_of(self._state.number) or ()

    def _so_far(self) -> Any:
        function = self._state.invocation.function
        try:
            return adapters.assemble(self._located, function)
        except ResponseFailed:  # the last chunk reports an error
            return adapters.assemble(self._located[:-1], function)

    def _begin(self) -> None:
        state, mode = self._state, self._state.plan.stream
        self._buffer.start(state.number)
        self._located: list[Located] = []
        self._for_caller = ChunksForCaller(state.invocation) if state.is_revised else None
        self._filter = None
        if mode == "guarded" or (mode == "live" and self._executor.mask is not None):
            self._filter = StreamFilter(state, self._executor, self._step)

    async def _read_and_close(self, stream: object, is_wanted: bool) -> tuple[Fault | None, bool]:
        executor, step, function = self._executor, self._step, self._state.invocation.function
        is_async = hasattr(type(stream), "__anext__") and (
            executor.is_async or not adapters.is_sync_stream(stream)
        )
        try:
            can_open = await executor.adopt_stream(function, is_async=is_async, is_wanted=is_wanted)
            if can_open and not self._buffer.is_open:
                await self._buffer.open()
            ending = await executor.read_model(step, self._drain(stream, is_async))
        except GeneratorExit:
            if not is_async:
                await _close(stream, can_await=False)
            raise
        except BaseException:
            await executor.read_model(step, _close(stream, executor.is_async))
            raise
        await executor.read_model(step, _close(stream, executor.is_async))
        return ending

    async def _assembled(self, violation: Fault | None, is_whole: bool) -> Reply:
        """After a violation, the answer may be only the text so far."""
        located, function = self._located, self._state.invocation.function
        if is_whole:
            work = functools.partial(adapters.assemble, located, function)
            answer = await self._executor.off_the_loop(located, work)
            if self._no_ending and (answer := adapters.as_broken_off(answer)) is None:
                raise self._no_ending
        else:
            self._ledger.charge_unknown()
            self._trace.mark_cut_short()
            answer = _first_text(located)
        return Reply(answer, chunks=self._chunks, is_verbatim=True, fault=violation)

    async def _drain(self, stream: Any, is_async: bool) -> tuple[Fault | None, bool]:
        """The result is a watching check's violation, and whether the stream was read whole."""
        executor = self._executor
        may_be_returned = self._state.plan.on_exhausted == "return_last"
        # A cap can count only a stream that has been read to its end.
        may_stop_early = not (may_be_returned or self._ledger.caps_usage)
        is_on_loop, turn_began = executor.is_on_event_loop(), time.monotonic()
        while True:
            if is_on_loop and time.monotonic() - turn_began > _TURN_SECONDS:
                await executor.sleep(0)
                turn_began = time.monotonic()
            try:
                chunk = await executor.in_time(anext(stream)) if is_async else next(stream)
            except (StopIteration, StopAsyncIteration):
                break
            except Exception as error:
                is_retried = self._state.plan.errors.is_transient
                if not adapters.is_missing_ending(error) or is_retried(error):
                    raise
                self._no_ending = error.with_traceback(None)
                break
            await self._take(chunk)
            if may_stop_early and self._filter and self._filter.violation:
                has_choices = self._has_choices() or adapters.asks_for_choices(self._state.call())
                # Only the whole answer can show the model the tools that have run.
                if not (has_choices or adapters.has_run_tools(self._so_far())):
                    return self._filter.violation, False
                may_stop_early = False
        if self._filter is None:
            return None, True
        # An answer that may be returned needs an output, so the checks must reject it whole.
        filtered = await self._filter.finish(is_checked=not may_be_returned)
        if self._filter.violation and self._has_choices():
            return None, True  # the checks find it again, and another choice may pass
        self._buffer.add_filtered(self._state.number, filtered)
        return None if may_be_returned else self._filter.violation, True

    def _has_choices(self) -> bool:
        """Whether the checks will judge each of several choices, as the filter did."""
        is_text = (
            self._state.plan.extract is None
            or self._state.plan.extract.function is adapters.text_of
        )
        return is_text and any(map(adapters.is_of_a_later_choice, self._located))

    async def _take(self, chunk: object) -> None:
        buffer, number = self._buffer, self._state.number
        self._admit(found := adapters.locate(chunk))
        if isinstance(chunk, Restart):  # from a live stream further in
            self._begin()
            await buffer.restart()
            return
        if self._for_caller is not None:
            if not (fitting := self._for_caller(chunk)):
                return
            if fitting[0] is not chunk:
                found = adapters.locate(chunk := fitting[0])
        buffer.add(number, chunk)
        self._located.append(found)
        released = [chunk] if self._filter is None else await self._filter.take(found)
        shows_chunks_early = buffer.is_open and self._state.plan.stream != "buffered"
        if shows_chunks_early:
            for cleared in released:
                await buffer.show(number, cleared)

    def _admit(self, chunk: Located) -> None:
        """A stream may never end, and never wait either."""
        least = 1 if isinstance(chunk.value, (str, bytes)) and chunk.value else _EMPTY_CHUNK_BYTES
        size = max(adapters.size_of(chunk), least)
        self._size = max(self._size + least, size) if self._is_of_drafts else self._size + size
        if self._size > MAX_BYTES:
            raise too_large()
        if time.monotonic() >= self._ledger.deadline and not self._executor.guard.is_acting:
            raise OutOfTime


def _first_text(chunks: Sequence[Any]) -> str:
    deltas = [delta for chunk in chunks for delta in adapters.deltas_of(chunk)]
    return "".join(delta.text for delta in deltas if delta.channel == deltas[0].channel)


async def _close(stream: object, can_await: bool) -> None:
    close = (can_await and getattr(stream, "aclose", None)) or getattr(stream, "close", None)
    if close is not None:
        # A failure to close must not hide the answer, or the error that ended the reading.
        with contextlib.suppress(Exception):
            if inspect.isawaitable(closing := close()) and can_await:
                await closing
