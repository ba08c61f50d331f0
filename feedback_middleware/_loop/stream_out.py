"""The streams that callers read, and the chunks that they get last.

Each read of a `Stream` or an `AsyncStream` runs the loop as far as the next chunk. The loop runs in
a private context, so the consumer's current span never changes, whichever task or thread reads or
closes the stream.

Once the call has its value, `remaining_chunks` works out what the consumer does not have yet. For a
buffered stream that is every chunk, restored and redacted here. For a guarded one it is what the
filter held back. If the consumer has chunks that cannot stand, a `Restart` comes first.
"""

from __future__ import annotations

import contextlib
import functools
import inspect
import operator
from collections.abc import Iterator, Sequence
from contextvars import copy_context
from typing import Any

from feedback_middleware._callables.maybe_async import Finished, Signal, Steps, astep, step
from feedback_middleware._checks.check import Chain, CheckSpec, members_of, watcher_of
from feedback_middleware._checks.runner import run_child
from feedback_middleware._loop.state import Run
from feedback_middleware._loop.stream_in import (
    off_the_loop,
    watching_checks,
    with_thinking_redacted,
)
from feedback_middleware._types.records import Attempt, Restart
from feedback_middleware.adapters._api import (
    Filtered,
    as_text,
    assemble,
    rewritten_chunks,
    texts_in,
    tool_calls_of,
)
from feedback_middleware.exceptions import ConfigurationError

_closing: set[Any] = set()


class StreamClosed(BaseException):
    """Thrown into the loop when the consumer stops. Unlike GeneratorExit, it allows awaiting."""


def _stop_iteration_error(error: Exception) -> RuntimeError:
    return RuntimeError(
        f"A check or callback of this stream raised {type(error).__name__}, as a bare next() "
        f"does. The answer has not passed."
    )


class _Reader:
    def __init__(self, steps: Steps) -> None:
        self._steps = steps
        self._context = copy_context()
        #: The chunks that are left, once the loop has ended.
        self._rest: Iterator[Any] | None = None

    def _take(self, signal: Signal) -> list[Any]:
        """The live chunk that the signal carries, if any."""
        if not isinstance(signal, Finished):
            self._rest = None
            return [signal.value]
        # A fallback for a stream that never opened is a bare value.
        self._rest = signal.value if isinstance(signal.value, Iterator) else iter([signal.value])
        return []


class Stream(_Reader):
    def __iter__(self) -> Stream:
        return self

    def __next__(self) -> Any:
        if self._rest is None:
            self._rest = iter(())  # stays so if the loop raises
            try:
                signal = self._context.run(step, self._steps)
            except StopIteration as error:
                raise _stop_iteration_error(error) from error
            for chunk in self._take(signal):
                return chunk
        return next(self._rest)

    def close(self) -> None:
        is_running, self._rest = self._rest is None, iter(())
        if is_running:
            with contextlib.suppress(StreamClosed):
                self._context.run(step, self._steps, StreamClosed())

    def __enter__(self) -> Stream:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def __del__(self) -> None:
        # The collector may have closed parts of the loop already, so nothing can be thrown in.
        if self._rest is None:
            self._context.run(self._steps.close)


class AsyncStream(_Reader):
    _is_busy = False

    def __aiter__(self) -> AsyncStream:
        return self

    async def __anext__(self) -> Any:
        self._refuse_if_busy()
        if self._rest is None:
            for chunk in self._take(await self._advance()):
                return chunk
        for chunk in self._rest or ():
            return chunk
        raise StopAsyncIteration

    async def aclose(self) -> None:
        self._refuse_if_busy()
        if self._rest is None:
            with contextlib.suppress(StreamClosed):
                await self._advance(StreamClosed())
        self._rest = iter(())

    close = aclose  # the name on the OpenAI and Anthropic streams

    async def __aenter__(self) -> AsyncStream:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.aclose()

    async def _advance(self, throw: BaseException | None = None) -> Signal:
        self._is_busy, self._rest = True, iter(())  # stays so if the loop raises
        try:
            return await astep(self._steps, self._context, throw)
        except StopAsyncIteration as error:
            raise _stop_iteration_error(error) from error
        finally:
            self._is_busy = False

    async def _close_if_whole(self) -> None:
        """In a reference cycle, the collector has closed the loop by now."""
        if inspect.getcoroutinestate(self._steps) != inspect.CORO_CLOSED:
            await self.aclose()

    def _refuse_if_busy(self) -> None:
        if self._is_busy:
            raise RuntimeError("Another task is reading this stream. Cancel that task instead.")

    def __del__(self) -> None:
        if self._rest is not None:
            return
        import asyncio

        try:
            task = asyncio.get_running_loop().create_task(self._close_if_whole())
        except RuntimeError:  # no event loop is left to close the connection; end the spans
            self._context.run(self._steps.close)
        else:
            _closing.add(task)
            task.add_done_callback(_closing.discard)


# The last chunks


async def remaining_chunks(run: Run, attempt: Attempt, value: Any, is_fallback: bool) -> list[Any]:
    """What the consumer still has to get, so that it ends up with exactly `value`."""
    buffer, shown, number = run.buffer, run.buffer.shown, attempt.attempt_number
    is_begun = buffer.shown_attempt == number and not is_fallback
    chunks = None if is_fallback else await _own_chunks(run, attempt, value)
    if chunks is None:
        if not (buffer.carries_only_text and isinstance(value, str)):
            raise ConfigurationError(
                f"{run.plan.name} cannot stream its answer: it was repaired or replaced, or a "
                f"policy read only what extract took from it. Only text can stand in for the "
                f"original chunks. Yield and extract strings, do not stream, or use .full()."
            )
        if is_begun and buffer.filtered_of(number) and value.startswith(begun := assemble(shown)):
            return list(filter(None, [value.removeprefix(begun)]))
        chunks = [value]
    elif is_begun and len(shown) <= len(chunks) and all(map(operator.is_, shown, chunks)):
        return await with_thinking_redacted(run, run.trace.root, chunks[len(shown) :])
    chunks = await with_thinking_redacted(run, run.trace.root, chunks)
    return [Restart(), *chunks] if shown else chunks


async def _own_chunks(run: Run, attempt: Attempt, value: Any) -> Sequence[Any] | None:
    """The model's chunks, restored and redacted, if they can stand for the value."""
    buffer, number = run.buffer, attempt.attempt_number
    chunks, filtered = buffer.chunks_of(number), buffer.filtered_of(number)
    is_text, is_repaired = buffer.carries_only_text, run.state.was_repaired(attempt)
    # `extract` may parse the text for the validators; other text in its place is a replacement.
    is_replaced = isinstance(value, str) and (is_repaired or value != attempt.raw_output)
    if chunks is None or (is_text and is_replaced):
        return None
    fixing = [c for c in members_of(run.plan.checks) if attempt.verdicts.get(c.name) == "fixed"]
    watchers = _redacting_watchers(run)
    is_watchers_work = bool(fixing) and all(check in watchers for check in fixing)
    if is_repaired and not (is_watchers_work and _is_only_text(attempt.raw_output)):
        if is_text or not all(check.repairs for check in fixing):
            return None
        # If the checks redacted the whole answer otherwise than its flow, the stream starts over.
        for done in [filtered, None] if filtered else [None]:
            changed = await _rewritten(run, chunks, done, fixing, watchers)
            joining = functools.partial(assemble, changed, run.state.invocation.function)
            if _say_the_same(await off_the_loop(run, changed, joining), value):
                return changed
        return None
    if _holds_unread_text(run, attempt, value):
        return None
    mask = run.executor.mask
    if watchers or (mask and mask.placeholders):
        return await _rewritten(run, chunks, filtered, [], watchers)
    return [*filtered.released, *chunks[filtered.released_count :]] if filtered else chunks


def _redacting_watchers(run: Run) -> list[CheckSpec]:
    """Those that have redacted all of the text, of which `extract` may have taken only a part."""
    checks = watching_checks(run.plan) if run.plan.extract else []
    return [check for check in checks if check.repairs and watcher_of(check, run.state.call())]


def _holds_unread_text(run: Run, attempt: Attempt, value: Any) -> bool:
    """Whether a mandatory check has read only what `extract` took from the chunks."""
    if run.plan.extract is None or not any(check.mandatory for check in run.plan.checks):
        return False
    was_watched = run.plan.stream == "guarded" and _is_only_text(attempt.raw_output)
    return not was_watched and value != as_text(attempt.raw_output)


def _is_only_text(raw_output: Any) -> bool:
    return not tool_calls_of(raw_output) and "".join(texts_in(raw_output)) == as_text(raw_output)


async def _rewritten(
    run: Run,
    chunks: Sequence[Any],
    filtered: Filtered | None,
    redacting: Sequence[CheckSpec],
    watchers: Sequence[CheckSpec],
) -> list[Any]:
    """A redaction may have to be awaited, so the texts are collected first and changed after."""
    changes: dict[str, str] = {}

    def rewrite() -> list[Any]:
        return rewritten_chunks(chunks, lambda text: changes.setdefault(text, text), filtered)

    result = await off_the_loop(run, chunks, rewrite)
    mask, history, call = run.executor.mask, run.state.history(), run.state.call()
    for text in changes:
        changed = mask.restore(text) if mask else text
        for check in redacting:
            redaction = run_child(check, changed, history, call)
            if repair := await run.executor.run_ours(run.trace.root, redaction):
                changed = repair.value
        if watchers:
            clearing = Chain(watchers, call).feed(changed, is_last=True)
            changed = await run.executor.run_ours(run.trace.root, clearing)
        changes[text] = changed
    if any(changed != text for text, changed in changes.items()):
        result = await off_the_loop(run, chunks, rewrite)
    return [chunk for chunk in result if chunk != ""]


def _say_the_same(answer: Any, value: Any) -> bool:
    """Text that a watcher held back may have moved to the next block."""
    said = as_text(value)
    others = set() if isinstance(value, str) else {*texts_in(answer)} - {*texts_in(value)}
    return as_text(answer) == said and all(text in said for text in others)
