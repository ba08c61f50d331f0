"""Deliver a call's answer as a stream.

Once the call has its value, `StreamDelivery` works out what the consumer does not have yet. For a
buffered stream that is every chunk, restored and redacted here. For a guarded one it is what the
filter held back. If the consumer has chunks that cannot stand, a `Restart` comes first.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import Any

from feedback_middleware._callables.maybe_async import Signal, Steps
from feedback_middleware._checks.check import Chain, CheckSpec, members_of, watcher_of
from feedback_middleware._checks.runner import run_child
from feedback_middleware._context.budget import Ledger
from feedback_middleware._loop.delivery import Delivery
from feedback_middleware._loop.executor import Executor
from feedback_middleware._loop.privacy import ThinkingFilter
from feedback_middleware._loop.state import CallState
from feedback_middleware._loop.stream_buffer import STREAM_OPENED, StreamBuffer
from feedback_middleware._loop.stream_filter import watching_checks
from feedback_middleware._loop.streams import AsyncStream, Stream
from feedback_middleware._types.records import Attempt, Restart
from feedback_middleware.adapters._api import (
    Filtered,
    as_text,
    assemble,
    chunks_of_choices,
    rewritten_chunks,
    texts_in,
    tool_calls_of,
)
from feedback_middleware.exceptions import ConfigurationError
from feedback_middleware.telemetry._spans import Step


class StreamDelivery(Delivery):
    def __init__(self, ledger: Ledger, state: CallState, executor: Executor, step: Step) -> None:
        super().__init__(ledger)
        self._plan, self._state, self._executor, self._step = state.plan, state, executor, step
        self._thinking = ThinkingFilter(state, executor)
        self.buffer = StreamBuffer()

    @property
    def is_open(self) -> bool:
        return self.buffer.is_open

    def for_caller(self, signal: Signal, steps: Steps) -> Any:
        return self.opened(steps) if signal is STREAM_OPENED else signal.value

    def opened(self, steps: Steps) -> Any:
        """The stream that the caller reads, which runs the rest of the loop."""
        self.buffer.mark_open()
        return self.buffer.wrapped(AsyncStream(steps) if self._executor.is_async else Stream(steps))

    async def restart(self) -> None:
        await self.buffer.restart()

    def keep_choices(self, attempt_number: int, positions: list[int]) -> None:
        if (chunks := self.buffer.chunks_of(attempt_number)) is not None:
            self.buffer.replace(attempt_number, chunks_of_choices(chunks, positions))

    def has_words_of(self, attempt: Attempt) -> bool:
        return self.buffer.chunks_of(attempt.attempt_number) is not None

    async def of(self, attempt: Attempt, value: object, *, is_fallback: bool = False) -> Any:
        if not (self.is_open or self.has_words_of(attempt)):
            return await super().of(attempt, value)
        chunks = iter(await self._remaining_chunks(attempt, value, is_fallback))
        return chunks if self.is_open else self.buffer.wrapped(chunks)

    async def _remaining_chunks(
        self, attempt: Attempt, value: object, is_fallback: bool
    ) -> list[Any]:
        """What the consumer still has to get, so that it ends up with exactly `value`."""
        buffer, shown, number = self.buffer, self.buffer.shown, attempt.attempt_number
        is_begun = buffer.shown_attempt == number and not is_fallback
        chunks = None if is_fallback else await self._own_chunks(attempt, value)
        if chunks is None:
            if not (buffer.carries_only_text and isinstance(value, str)):
                raise ConfigurationError(
                    f"{self._plan.name} cannot stream its answer: it was repaired or replaced, or "
                    f"a policy read only what extract took from it. Only text can stand in for "
                    f"the original chunks. Yield and extract strings, do not stream, or use "
                    f".full()."
                )
            if (
                is_begun
                and buffer.filtered_of(number)
                and value.startswith(begun := assemble(shown))
            ):
                return list(filter(None, [value.removeprefix(begun)]))
            chunks = [value]
        elif is_begun and len(shown) <= len(chunks) and all(map(operator.is_, shown, chunks)):
            rest = chunks[len(shown) :]
            return await self._thinking.redacted_chunks(self._step, rest, attempt.raw_output)
        chunks = await self._thinking.redacted_chunks(self._step, chunks, attempt.raw_output)
        return [Restart(), *chunks] if shown else chunks

    async def _own_chunks(self, attempt: Attempt, value: object) -> Sequence[Any] | None:
        """The model's chunks, restored and redacted, if they can stand for the value."""
        buffer, number = self.buffer, attempt.attempt_number
        chunks, filtered = buffer.chunks_of(number), buffer.filtered_of(number)
        is_text, is_repaired = buffer.carries_only_text, self._state.was_fixed(attempt)
        # `extract` may parse the text for the validators; other text in its place is a replacement.
        is_replaced = isinstance(value, str) and (is_repaired or value != attempt.raw_output)
        if chunks is None or (is_text and is_replaced):
            return None
        fixing = [
            c for c in members_of(self._plan.checks) if attempt.verdicts.get(c.name) == "fixed"
        ]
        watchers = self._redacting_watchers()
        is_watchers_work = bool(fixing) and all(check in watchers for check in fixing)
        if is_repaired and not (is_watchers_work and _is_only_text(attempt.raw_output)):
            if is_text or not all(check.repairs for check in fixing):
                return None
            # If the checks redacted the whole otherwise than its flow, the stream starts over.
            for done in [filtered, None] if filtered else [None]:
                changed = await self._rewritten(chunks, done, fixing, watchers)
                joining = functools.partial(assemble, changed, self._state.invocation.function)
                if _say_the_same(await self._executor.off_the_loop(changed, joining), value):
                    return changed
            return None
        if self._holds_unread_text(attempt, value):
            return None
        mask = self._executor.mask
        if watchers or (mask and mask.placeholders):
            return await self._rewritten(chunks, filtered, [], watchers)
        return [*filtered.released, *chunks[filtered.released_count :]] if filtered else chunks

    def _redacting_watchers(self) -> list[CheckSpec]:
        """Those that have redacted all of the text, of which `extract` may have taken a part."""
        checks = watching_checks(self._plan) if self._plan.extract else []
        return [
            check for check in checks if check.repairs and watcher_of(check, self._state.call())
        ]

    def _holds_unread_text(self, attempt: Attempt, value: object) -> bool:
        """Whether a mandatory check has read only what `extract` took from the chunks."""
        if self._plan.extract is None or not any(check.mandatory for check in self._plan.checks):
            return False
        was_watched = self._plan.stream == "guarded" and _is_only_text(attempt.raw_output)
        return not was_watched and value != as_text(attempt.raw_output)

    async def _rewritten(
        self,
        chunks: Sequence[Any],
        filtered: Filtered | None,
        redacting: Sequence[CheckSpec],
        watchers: Sequence[CheckSpec],
    ) -> list[Any]:
        """A redaction may have to be awaited, so the texts are collected first."""
        changes: dict[str, str] = {}

        def rewrite() -> list[Any]:
            return rewritten_chunks(chunks, lambda text: changes.setdefault(text, text), filtered)

        result = await self._executor.off_the_loop(chunks, rewrite)
        mask, history, call = self._executor.mask, self._state.history, self._state.call()
        for text in changes:
            changed = mask.restore(text) if mask else text
            for check in redacting:
                redaction = run_child(check, changed, history, call)
                if repair := await self._executor.run_ours(self._step, redaction):
                    changed = repair.value
            if watchers:
                clearing = Chain(watchers, call).feed(changed, is_last=True)
                changed = await self._executor.run_ours(self._step, clearing)
            changes[text] = changed
        if any(changed != text for text, changed in changes.items()):
            result = await self._executor.off_the_loop(chunks, rewrite)
        return [chunk for chunk in result if chunk != ""]


def _is_only_text(raw_output: object) -> bool:
    return not tool_calls_of(raw_output) and "".join(texts_in(raw_output)) == as_text(raw_output)


def _say_the_same(answer: object, value: object) -> bool:
    """Text that a watcher held back may have moved to the next block."""
    said = as_text(value)
    others = set() if isinstance(value, str) else {*texts_in(answer)} - {*texts_in(value)}
    return as_text(answer) == said and all(text in said for text in others)
