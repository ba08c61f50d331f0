"""Read the model's stream inside an attempt, and pass on what the consumer may have already.

Every chunk goes into the call's `StreamBuffer`. What happens next depends on `stream=`:

- "buffered" shows nothing. `stream_out` hands the chunks over once the answer has passed.
- "live" shows each chunk at once.
- "guarded", and "live" under a mask, send each chunk through a `StreamFilter`. That restores
  placeholders, feeds the text to the checks that can watch a stream, and releases a copy of the
  chunk with the text that they have cleared.

The filter keeps two rules:

- Text leaves only once every watching check has cleared it, with its placeholders restored.
- Chunks leave in order. From the first that says more than its text, such as a tool call, none
  leaves until the whole answer has passed.

At the end the chunks are assembled into one answer, which the attempt checks as any other. In an
async call, other tasks get their turn throughout: reading pauses now and then even if the model's
chunks are all there, and a long stream is assembled in a thread.
"""

from __future__ import annotations

import contextlib
import inspect
import time
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from feedback_middleware._callables.maybe_async import Steps
from feedback_middleware._checks.check import Chain, CheckSpec, members_of
from feedback_middleware._context.masking import Restorer
from feedback_middleware._loop.executor import OutOfTime
from feedback_middleware._loop.plan import Plan
from feedback_middleware._loop.privacy import private_policies, redacted_thoughts
from feedback_middleware._loop.state import Run
from feedback_middleware._support.text import MAX_BYTES, too_large
from feedback_middleware._types.records import Restart
from feedback_middleware.adapters._api import (
    ChunksForCaller,
    Filtered,
    Located,
    assemble,
    blocks_of,
    deltas_of,
    has_thinking,
    is_sync_stream,
    locate,
    must_hold,
    size_of,
    streams_drafts,
    text_of,
    unsigned_thinking,
    with_deltas,
    with_thinking,
)
from feedback_middleware.telemetry._spans import Step

T = TypeVar("T")

_EMPTY_CHUNK_BYTES = 10
#: How long reading may keep the event loop, and how many chunks can be joined in about that time.
_TURN_SECONDS, _FEW_CHUNKS = 0.005, 100


class StreamResult(NamedTuple):
    """What a stream came to. After a violation, `answer` may be only the text so far."""

    answer: Any
    #: What identifies the response, so that it is counted once.
    identity: Any
    violation: Violation | None = None


async def read_stream(run: Run, step: Step, stream: Any) -> StreamResult:
    """The stream is closed, however reading ends."""
    executor, buffer, function = run.executor, run.buffer, run.state.invocation.function
    is_async = hasattr(type(stream), "__anext__") and (
        executor.is_async or not is_sync_stream(stream)
    )
    buffer.start(run.state.number)
    located: list[Located] = []
    try:
        is_wanted = run.returns == "output"
        can_open = await executor.adopt_stream(function, is_async=is_async, is_wanted=is_wanted)
        if can_open and not buffer.is_open:
            await buffer.open()
        draining = _drain(run, step, stream, is_async, located)
        violation, is_whole = await executor.read_model(step, draining)
    except GeneratorExit:
        if not is_async:
            await _close(stream, can_await=False)
        raise
    except BaseException:
        await executor.read_model(step, _close(stream, executor.is_async))
        raise
    await executor.read_model(step, _close(stream, executor.is_async))
    chunks = buffer.chunks_of(run.state.number) or ()
    if not is_whole:
        run.ledger.charge_unknown()
        run.trace.mark_cut_short()
        return StreamResult(_first_text(located), None, violation)
    answer = await off_the_loop(run, located, lambda: assemble(located, function))
    return StreamResult(answer, chunks[-1] if chunks else answer, violation)


async def off_the_loop(run: Run, chunks: Sequence[Any], work: Callable[[], T]) -> T:
    """Do work on all the chunks, in a thread if it would hold up an event loop."""
    if len(chunks) <= _FEW_CHUNKS or not _is_on_event_loop(run):
        return work()
    import asyncio

    return await asyncio.to_thread(work)


async def with_thinking_redacted(run: Run, step: Step, chunks: Sequence[Any]) -> list[Any]:
    if private_policies(run.plan):
        thoughts = await off_the_loop(run, chunks, lambda: unsigned_thinking(chunks))
        if changes := await redacted_thoughts(run, step, thoughts):
            return await off_the_loop(run, chunks, lambda: with_thinking(chunks, changes))
    return list(chunks)


def _is_on_event_loop(run: Run) -> bool:
    if not run.executor.is_async:
        return False
    import asyncio

    try:
        return asyncio.current_task() is not None
    except RuntimeError:  # another library's loop
        return False


async def _drain(
    run: Run, step: Step, stream: Any, is_async: bool, located: list[Located]
) -> tuple[Violation | None, bool]:
    """The result is a watching check's violation, and whether the stream was read to its end."""
    buffer, number, limits = run.buffer, run.state.number, _Limits(run)
    stream_filter = _stream_filter(run, step)
    for_caller = ChunksForCaller(run.state.invocation) if run.state.is_revised else None
    may_be_returned = run.plan.on_exhausted == "return_last"
    # A cap can count only a stream that has been read to its end.
    may_stop_early = not (may_be_returned or run.ledger.caps_usage)
    is_on_loop, turn_began = _is_on_event_loop(run), time.monotonic()
    while True:
        if is_on_loop and time.monotonic() - turn_began > _TURN_SECONDS:
            await run.executor.sleep(0)
            turn_began = time.monotonic()
        try:
            chunk = await run.executor.in_time(anext(stream)) if is_async else next(stream)
        except (StopIteration, StopAsyncIteration):
            break
        limits.admit(found := locate(chunk))
        if isinstance(chunk, Restart):  # from a live stream further in
            buffer.start(number)
            located.clear()
            stream_filter = _stream_filter(run, step)
            await buffer.restart()
            for_caller = ChunksForCaller(run.state.invocation) if for_caller else None
            continue
        if for_caller is not None:
            if not (fitting := for_caller(chunk)):
                continue
            if fitting[0] is not chunk:
                found = locate(chunk := fitting[0])
        buffer.add(number, chunk)
        located.append(found)
        released = [chunk] if stream_filter is None else await stream_filter.take(found)
        if stream_filter and stream_filter.violation and may_stop_early:
            return stream_filter.violation, False
        for cleared in released if buffer.is_open and run.plan.stream != "buffered" else ():
            await buffer.show(number, cleared)
    if stream_filter is None:
        return None, True
    # An answer that may be returned needs an output, so the checks must reject it whole.
    buffer.add_filtered(number, await stream_filter.finish(is_checked=not may_be_returned))
    return None if may_be_returned else stream_filter.violation, True


def _stream_filter(run: Run, step: Step) -> StreamFilter | None:
    is_masked_live = run.plan.stream == "live" and run.executor.mask is not None
    return StreamFilter(run, step) if run.plan.stream == "guarded" or is_masked_live else None


class _Limits:
    """A stream may never end, and never wait either."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._size = 0
        self._is_of_drafts = streams_drafts(run.state.invocation.function)

    def admit(self, chunk: Located) -> None:
        least = 1 if isinstance(chunk.value, (str, bytes)) and chunk.value else _EMPTY_CHUNK_BYTES
        size = max(size_of(chunk), least)
        self._size = max(self._size + least, size) if self._is_of_drafts else self._size + size
        if self._size > MAX_BYTES:
            raise too_large()
        if time.monotonic() >= self._run.ledger.deadline and not self._run.executor.guard.is_acting:
            raise OutOfTime


def _first_text(chunks: Sequence[Any]) -> str:
    deltas = [delta for chunk in chunks for delta in deltas_of(chunk)]
    return "".join(delta.text for delta in deltas if delta.channel == deltas[0].channel)


async def _close(stream: Any, can_await: bool) -> None:
    close = (can_await and getattr(stream, "aclose", None)) or getattr(stream, "close", None)
    if close is not None:
        # A failure to close must not hide the answer, or the error that ended the reading.
        with contextlib.suppress(Exception):
            if inspect.isawaitable(closing := close()) and can_await:
                await closing


# Guarded and masked streams


class Violation(NamedTuple):
    check: CheckSpec
    error: Exception


def watching_checks(plan: Plan) -> list[CheckSpec]:
    if plan.stream != "guarded":
        return []
    # After `extract`, a check such as `length` is about another value than the text.
    is_text = plan.extract is None or plan.extract.function is text_of
    return [check for check in members_of(plan.checks) if is_text or check.mandatory]


class _Released(Mapping[Hashable, str]):
    """Each channel's text so far. It is joined only for the few chunks that repeat it."""

    def __init__(self, channels: Mapping[Hashable, _Channel]) -> None:
        self._channels = channels

    def __getitem__(self, channel: Hashable) -> str:
        return self._channels[channel].released_text

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self._channels)

    def __len__(self) -> int:
        return len(self._channels)


class _Channel:
    """One running text, such as that of one choice."""

    def __init__(self, run: Run) -> None:
        mask = run.executor.mask
        self.chain = Chain(watching_checks(run.plan), run.state.call())
        self._restorer = Restorer(mask) if mask else None
        #: For each delta: its text with the placeholders restored, and what the checks cleared.
        self._restored: list[str] = []
        self._cleared: list[str] = []
        #: What was still held back when the stream ended.
        self._last_restored = self._last_cleared = ""
        self._released_count = 0

    @property
    def released_text(self) -> str:
        return "".join(self._cleared[: self._released_count])

    async def feed(self, text: str, is_checked: bool) -> str:
        if self._restorer is not None:
            text = self._restorer.feed(text, is_last=False)
        self._restored.append(text)
        self._cleared.append("")
        if is_checked:
            self._cleared[-1] = await self.chain.feed(text, is_last=False)
        return self._cleared[-1]

    def release(self) -> None:
        """All that has been cleared so far has left."""
        self._released_count = len(self._cleared)

    async def finish(self, is_checked: bool) -> None:
        if self._restorer is not None:
            self._last_restored = self._restorer.feed("", is_last=True)
        if is_checked:
            self._last_cleared = await self.chain.feed(self._last_restored, is_last=True)
        else:  # no check that could redact is allowed then, so the rest is what the model wrote
            whole = "".join([*self._restored, self._last_restored])
            self._last_cleared = whole[len("".join(self._cleared)) :]

    def divided(self) -> tuple[list[str], str]:
        """The final text of each delta, and the tail that was held back from the released ones.

        Held deltas keep their own text where they can, so that none moves to another block.
        """
        count = self._released_count
        released, held = self._cleared[:count], self._restored[count:]
        unreleased = "".join([*self._cleared[count:], self._last_cleared])
        if held:
            held[-1] += self._last_restored
        tail = unreleased[: len(unreleased) - len("".join(held))]
        if tail + "".join(held) != unreleased or (tail and not released):  # some was redacted
            held, tail = self._cleared[count:], ""
            held[-1] += self._last_cleared
        if tail:
            released[-1] += tail
        return [*released, *held], tail


class StreamFilter:
    """Decides, chunk by chunk, what the consumer of one attempt's stream may have already."""

    def __init__(self, run: Run, step: Step) -> None:
        self._run, self._step = run, step
        self._channels: dict[Hashable, _Channel] = {}
        #: For each of the model's chunks, the channel of each of its deltas.
        self._seen: list[list[Hashable]] = []
        self._located: list[Located] = []
        #: By channel, the block that its text is in, and that text's name in `_channels`.
        self._blocks: dict[Hashable, tuple[Hashable, Hashable]] = {}
        self._released: list[Any] = []
        self._released_count = 0
        #: By channel, the last released chunk that had text. A copy of it can carry more.
        self._carriers: dict[Hashable, Any] = {}
        #: Chunks with no text, such as the end of a block. Text held back may belong before them.
        self._waiting: list[Located] = []
        self._is_holding = False
        #: Thinking then waits for the text that follows it, so that it is redacted as a whole.
        self._guards_thinking = bool(private_policies(run.plan))
        self.violation: Violation | None = None

    async def take(self, chunk: Located) -> list[Any]:
        """The chunks that may leave, now that this one has come."""
        placed = zip(deltas_of(chunk), blocks_of(chunk), strict=True)
        deltas = [(self._name_of(delta.channel, block), delta.text) for delta, block in placed]
        self._seen.append([name for name, _ in deltas])
        self._located.append(chunk)
        texts = []
        for name, text in deltas:
            if name not in self._channels:
                self._channels[name] = self._run.executor.call(self._step, _Channel, (self._run,))
            channel = self._channels[name]
            texts.append(await self._watch(channel, channel.feed(text, self.violation is None)))
        self._is_holding = self._is_holding or self.violation is not None or must_hold(chunk)
        if self._is_holding:
            return []
        thinks = self._guards_thinking and has_thinking(chunk)
        if not deltas and (self._channels or self._waiting or thinks):
            self._waiting.append(chunk)
            return []

        so_far = _Released(self._channels)
        leaving = await off_the_loop(
            self._run, self._waiting, lambda: [with_deltas(c, [], so_far) for c in self._waiting]
        )
        for name, _ in deltas:
            self._channels[name].release()
            self._carriers[name] = chunk
        leaving.append(with_deltas(chunk, texts, so_far))
        if self._waiting or thinks:
            leaving = await with_thinking_redacted(self._run, self._step, leaving)
        leaving = [cleared for cleared in leaving if cleared != ""]
        self._released += leaving
        self._waiting, self._released_count = [], len(self._seen)
        return leaving

    def _name_of(self, channel: Hashable, block: Hashable) -> Hashable:
        """A block after a tool call is a text of its own, so that none of either moves past it."""
        last_block, name = self._blocks.setdefault(channel, (block, channel))
        if block not in (None, last_block):
            name = (channel, block) if self._is_holding else name
            self._blocks[channel] = block, name
        return name

    async def finish(self, *, is_checked: bool) -> Filtered:
        """Have the checks read what they held back. It leaves with the rest, if all passes."""
        for channel in self._channels.values():
            await self._watch(channel, channel.finish(is_checked and self.violation is None))
        divided = {name: channel.divided() for name, channel in self._channels.items()}
        whole = {name: "".join(texts) for name, (texts, _) in divided.items()}
        released = list(self._released)
        for name, (_, tail) in divided.items():
            if tail:
                names = [delta.channel for delta in deltas_of(self._carriers[name])]
                texts = [tail if at == names.index(name) else "" for at in range(len(names))]
                so_far = {**whole, name: self._channels[name].released_text + tail}
                released.append(with_deltas(self._carriers[name], texts, so_far))
        upcoming = {name: iter(texts) for name, (texts, _) in divided.items()}
        deltas = [[next(upcoming[name]) for name in names] for names in self._seen]
        return Filtered(released, self._released_count, deltas, self._located)

    async def _watch(self, channel: _Channel, steps: Steps) -> Any:
        """Run a step of the channel. What a check raises there becomes the violation."""
        try:
            return await self._run.executor.run_ours(self._step, steps)
        except Exception as error:
            if channel.chain.current is None:
                raise
            self.violation = Violation(channel.chain.current, error)
            return ""
