"""Read, join and rewrite any provider's stream.

An adapter says only where the text lies in each chunk, as a list of `Piece`. From that, this file
gives a chunk's new text, tells whether it must wait for the checks, and makes copies with other
text. `assemble` has the adapter build the whole response, and makes sure that no streamed text is
missing from it. Each function takes a chunk or, to save finding its text again, a `Located`.
`Joiner` helps adapters add up deltas in linear time.
"""

from __future__ import annotations

import functools
import io
import itertools
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

from feedback_middleware._support.objects import (
    class_of,
    descends_from,
    field,
    is_model,
    updated,
    updated_at,
)
from feedback_middleware._support.text import MAX_BYTES
from feedback_middleware.adapters._base import BROKEN_OFF, Path, Piece, StreamAdapter
from feedback_middleware.adapters._quirks import HoldsStreams, ParsesValues
from feedback_middleware.adapters._registry import adapters_of, any_layout, find_owner
from feedback_middleware.adapters._rewrite import (
    Chunks,
    rewritten,
    texts_across,
    texts_in,
)
from feedback_middleware.adapters._walk import AnswerWalk, Change
from feedback_middleware.exceptions import ConfigurationError, TerminalFailure

_RUNNING = ("text", "json", "held")
_NOT_TEXT = ("copy", "start")

_SAID_ONCE = ("role", "id", "type", "name", "format", "call_id")


class Delta(NamedTuple):
    channel: Hashable
    text: str


class _Rest(NamedTuple):
    """What a chunk holds beside its pieces."""

    texts: Sequence[str]
    has_thinking: bool
    has_tokens: bool


_NOTHING_ELSE = _Rest((), False, False)


class Located:
    """A chunk, its adapter, and where its text lies."""

    __slots__ = ("_others", "adapter", "pieces", "value")

    def __init__(self, value: Any, adapter: StreamAdapter | None, pieces: list[Piece]) -> None:
        self.value, self.adapter, self.pieces = value, adapter, pieces
        self._others: _Rest | None = None

    @property
    def others(self) -> _Rest:
        if self._others is None:
            walk = AnswerWalk()
            # Emptying the pieces would copy the chunk, which costs more than all else.
            is_only_text = self.adapter and all(piece.kind == "text" for piece in self.pieces)
            (self.with_pieces([]) if is_only_text else self).rest(walk)
            texts = walk.texts
            if is_only_text:
                for own in map(self.at, self.pieces):
                    if own in texts:
                        texts.remove(own)
            others = _Rest(texts, walk.has_thinking, walk.has_tokens)
            self._others = others if any(others) else _NOTHING_ELSE
        return self._others

    def with_pieces(self, pieces: list[Piece]) -> Located:
        twin = Located(self.value, self.adapter, pieces)
        twin._others = self._others
        return twin

    def at(self, piece: Piece) -> Any:
        return field(self.value, *piece.path)

    def rest(self, walk: AnswerWalk) -> Any:
        """The chunk with its pieces emptied, after the walk has been over all else in it."""
        value = self.value
        for piece in self.pieces:
            if piece.kind != "start":
                value = updated_at(value, piece.path, _emptied(self.at(piece)))
        if self.adapter is None:
            return walk.data(value)
        return walk.envelope(value, self.adapter.layout_of(self.value) or any_layout())


def locate(chunk: object) -> Located:
    if isinstance(chunk, Located):
        return chunk
    if isinstance(chunk, str):
        return Located(chunk, None, [Piece("text", ())])
    kind: type = type(chunk)
    for adapter in _likeliest_first(kind):
        if (pieces := adapter.pieces_in(chunk)) is not None:
            found = ((piece, field(chunk, *piece.path)) for piece in pieces)
            there = [p for p, at in found if isinstance(at, str) or (p.kind in _NOT_TEXT and at)]
            return Located(chunk, adapter, there)
    return Located(chunk, None, [])


@functools.lru_cache(maxsize=1024)
def _likeliest_first(kind: type) -> list[StreamAdapter]:
    return sorted(adapters_of(StreamAdapter), key=lambda a: not descends_from(kind, a.packages))


def _all_located(chunks: Sequence[Any]) -> list[Located]:
    """With each piece's block filled in."""
    blocks: dict[Hashable, Hashable] = {}
    located = []
    for chunk in map(locate, chunks):
        blocks.update((p.channel, p.block) for p in chunk.pieces if p.block is not None)
        pieces = [
            piece._replace(block=blocks.get(piece.channel)) if piece.block is None else piece
            for piece in chunk.pieces
            if piece.kind != "start"
        ]
        located.append(chunk if pieces == chunk.pieces else chunk.with_pieces(pieces))
    return located


def _emptied(value: object) -> Any:
    return "" if isinstance(value, str) else [] if isinstance(value, list) else None


def deltas_of(chunk: object) -> list[Delta]:
    """The answer's new text in a chunk."""
    located = locate(chunk)
    pieces = (piece for piece in located.pieces if _is_delta(located, piece))
    return [Delta(piece.channel, located.at(piece)) for piece in pieces]


def blocks_of(chunk: Located) -> list[Hashable]:
    """The block of each of its deltas, where the chunk names one."""
    return [piece.block for piece in chunk.pieces if _is_delta(chunk, piece)]


def must_hold(chunk: object) -> bool:
    """Whether a chunk says more than its deltas, and so must wait for the whole answer's checks."""
    located = locate(chunk)
    if located.adapter is None:
        return not (located.value is None or isinstance(located.value, str))
    kinds = {piece.kind for piece in located.pieces if located.at(piece)}
    is_last_text = "text" in kinds and located.adapter.has_ending(located.value)
    return bool(located.others.texts or kinds & {"json", "held"} or is_last_text)


def has_thinking(chunk: object) -> bool:
    located = locate(chunk)
    return located.adapter is not None and located.others.has_thinking


def size_of(chunk: object) -> int:
    """About how many bytes a chunk adds to the answer."""
    located = locate(chunk)
    value, adapter = located.value, located.adapter
    if isinstance(value, (bytes, bytearray)):
        return len(value)
    texts = [located.at(piece) for piece in located.pieces if piece.kind in _RUNNING]
    if not (isinstance(value, str) or (adapter and adapter.is_repeat(value))):
        try:
            texts += located.others.texts
        except TerminalFailure:
            return MAX_BYTES + 1
        except Exception:  # what cannot be read is refused later
            pass
    return sum(len(text.encode(errors="replace")) for text in texts)


def _is_delta(located: Located, piece: Piece) -> bool:
    return piece.kind == "text" and bool(located.at(piece))


def with_deltas(chunk: object, texts: Sequence[str], so_far: Mapping[Hashable, str]) -> Any:
    """A copy that holds these texts in place of its deltas, and nothing that spells the old ones.

    `so_far` has each channel's released text, these texts included. Only snapshots look it up.
    """
    located, walk = locate(chunk), AnswerWalk()
    walk.drops_tokens = True
    deltas = [piece for piece in located.pieces if _is_delta(located, piece)]
    is_only_deltas = located.adapter and deltas == located.pieces and not located.others.has_tokens
    copy = located.value if is_only_deltas else located.rest(walk)
    for piece, text in zip(deltas, texts, strict=True):
        if field(copy, *piece.path) != text:
            copy = updated_at(copy, piece.path, text)
    for piece in located.pieces:
        if piece.kind == "snapshot":
            copy = updated_at(copy, piece.path, so_far.get(piece.channel, ""))
    return copy


class _WholeText(NamedTuple):
    """One whole text, and the chunk and path of each of its pieces."""

    kind: str
    texts: list[str]
    places: list[tuple[int, Path]]

    def walked(self, walk: AnswerWalk) -> str:
        whole = "".join(self.texts)
        return str(walk.json(whole)) if self.kind == "json" else walk.text(whole)


def _runs(chunks: list[Located]) -> list[_WholeText]:
    runs: dict[Hashable, _WholeText] = {}
    for number, chunk in enumerate(chunks):
        for piece in chunk.pieces:
            if piece.kind in _RUNNING:
                run = runs.setdefault(piece.run, _WholeText(piece.kind, [], []))
                run.texts.append(chunk.at(piece))
                run.places.append((number, piece.path))
    return list(runs.values())


def _last_copies(chunks: list[Located]) -> dict[Hashable, Any]:
    pieces = ((chunk, piece) for chunk in chunks for piece in chunk.pieces)
    return {p.run: c.at(p) for c, p in pieces if p.kind == "copy" and p.channel is not None}


def _walk_copy(copy: object, walk: AnswerWalk) -> Any:
    return walk.json(copy) if isinstance(copy, (str, dict)) else walk.data(copy)


# Rewriting a whole stream


class Filtered(NamedTuple):
    """A stream whose answer text was restored and checked as it arrived."""

    #: The chunks that could leave at once, then copies that carry the text held back from them.
    released: list[Any]
    #: How many of the model's chunks those stand for.
    released_count: int
    #: For each of the model's chunks, what its deltas became.
    deltas: list[list[str]]
    located: list[Located]


def rewritten_chunks(
    chunks: Sequence[Any], change: Change, filtered: Filtered | None = None
) -> list[Any]:
    """Chunks of the same types, in which `change` has been applied to each whole text.

    What has been `filtered` is taken as it is, so only the rest of the held chunks is changed.
    """
    located = _all_located(chunks if filtered is None else filtered.located)
    other_texts: list[str] = []

    def noted(text: str) -> str:
        other_texts.append(text)
        return change(text)

    cleared = _cleared_deltas(located, filtered)
    new: dict[tuple[int, Path], str] = {}
    is_changed = False
    done: dict[str, str] = {}
    for run in _runs(located):
        if run.kind == "text" and filtered is not None:
            texts = [cleared.get(place, "") for place in run.places]
            done["".join(run.texts)] = "".join(texts)
        else:
            texts = _spread(run.walked(AnswerWalk(noted)), run.texts)
        new.update(zip(run.places, texts, strict=True))
        is_changed = is_changed or "".join(texts) != "".join(run.texts)
    copies = {}
    for key, last in _last_copies(located).items():
        copies[key] = _walk_copy(last, AnswerWalk(noted))
        is_changed = is_changed or copies[key] is not last

    result = [] if filtered is None else list(filtered.released)
    so_far: dict[Hashable, list[str]] = {}
    for number, chunk in enumerate(located):
        running = [piece for piece in chunk.pieces if piece.kind in _RUNNING]
        for piece in running:
            so_far.setdefault(piece.run, []).append(new[number, piece.path])
        if filtered is not None and number < filtered.released_count:
            continue
        walk = AnswerWalk(noted)
        walk.drops_tokens = is_changed
        copy = chunk.rest(walk)
        for piece in chunk.pieces:
            if piece in running:
                copy = updated_at(copy, piece.path, new[number, piece.path])
            elif not is_changed:
                copy = updated_at(copy, piece.path, chunk.at(piece))
            elif piece.kind == "snapshot":
                copy = updated_at(copy, piece.path, "".join(so_far.get(piece.run, ())))
            elif piece.run in copies:
                copy = updated_at(copy, piece.path, copies[piece.run])
        result.append(copy)
    if other_texts:
        _require_rewritten(located, result, change, done)
    return result


def _cleared_deltas(
    chunks: list[Located], filtered: Filtered | None
) -> dict[tuple[int, Path], str]:
    cleared = {}
    for number, texts in enumerate(filtered.deltas if filtered else ()):
        pieces = (piece for piece in chunks[number].pieces if _is_delta(chunks[number], piece))
        cleared.update({(number, p.path): text for p, text in zip(pieces, texts, strict=True)})
    return cleared


def _spread(whole: str, old: list[str]) -> list[str]:
    """Cut a text where the old one was cut, as far as the two begin alike."""
    ends, end, is_alike = [], 0, True
    for text in old:
        is_alike = is_alike and whole.startswith(text, end)
        end = end + len(text) if is_alike else len(whole)
        ends.append(end)
    return [whole[start:end] for start, end in itertools.pairwise([0, *ends[:-1], len(whole)])]


def _require_rewritten(
    old: list[Any], new: list[Any], change: Change, done: dict[str, str]
) -> None:
    """A text may be split over chunks in a way that no adapter has described.

    `done` maps each text that was filtered as it arrived to what it became.
    """
    before, after = assemble(old), assemble(new)
    raw, cleared = "".join(done), "".join(done.values())

    def once(text: str) -> str:
        return "" if text in done or text == raw else change(text)

    expected = {*texts_in(rewritten(before, once)), *map(once, texts_across(before))}
    others = (t for t in (*texts_in(after), *texts_across(after)) if t not in expected)
    if any(text not in cleared and change(text) != text for text in others):
        raise ConfigurationError(
            "A text that must be changed is split over chunks that cannot be rewritten. Yield the "
            "provider's own chunks or only text, or read the answer with .full()."
        )


def streams_drafts(function: Callable[..., Any]) -> bool:
    """Whether each chunk of this function's stream replaces the one before."""
    return any(adapter.streams_drafts(function) for adapter in adapters_of(ParsesValues))


# Joining


def assemble(chunks: Sequence[Any], function: Any = None) -> Any:
    """Text is joined, and a provider's chunks become its response. Anything else is `Chunks`."""
    values = [chunk.value if isinstance(chunk, Located) else chunk for chunk in chunks]
    if all(isinstance(value, str) or value is None for value in values):  # `delta.content`
        return "".join(filter(None, values))
    if all(isinstance(value, bytes) for value in values):
        return b"".join(values)
    if streams_drafts(function):
        return values[-1]
    located = _all_located(chunks)
    adapters = {chunk.adapter for chunk in located if chunk.adapter}
    if len(adapters) != 1 or any(isinstance(value, str) and value.strip() for value in values):
        return Chunks(values)
    [adapter] = adapters
    own = [chunk.value for chunk in located if chunk.adapter]
    response = adapter.assemble(adapter.as_settled_by(function, own))
    if response is None:
        return Chunks(values)
    # The consumer gets the chunks and the checks get the response, so it must hold all their text.
    known = {*texts_in([response]), adapter.read(response).text}
    lost = [text for text in dict.fromkeys(_streamed_texts(located)) if text not in known]
    return updated(response, other_streamed_text=lost) if lost else response


def as_broken_off(response: object) -> Any:
    """An assembled response that reads as having no ending, or None if it cannot be made to."""
    if not isinstance(adapter := find_owner(response), StreamAdapter):
        return None
    marked = adapter.broken_off(response)
    return marked if adapter.read(marked).ending == BROKEN_OFF else None


def _streamed_texts(chunks: list[Located]) -> list[str]:
    found: list[str] = []
    for run in _runs(chunks):
        run.walked(walk := AnswerWalk())
        found += walk.texts
    for copy in _last_copies(chunks).values():
        _walk_copy(copy, walk := AnswerWalk())
        found += walk.texts
    for chunk in chunks:
        found += chunk.others.texts
    return found + texts_across(Chunks(chunk.value for chunk in chunks if not chunk.adapter))


class Joiner:
    """Strings run on, dicts merge, and a list's items merge by their `index`."""

    def __init__(self) -> None:
        self._fields: dict[str, Any] = {}

    def add(self, delta: Mapping[str, Any]) -> None:
        for key, value in delta.items():
            known = self._fields.get(key)
            if isinstance(value, Mapping):
                self._fields[key] = known = known if isinstance(known, Joiner) else Joiner()
                known.add(value)
            elif isinstance(value, list) or (isinstance(value, str) and key not in _SAID_ONCE):
                self._fields[key] = known = known if isinstance(known, _Series) else _Series()
                known.add(value)
            elif value or key not in self._fields:
                self._fields[key] = value

    def get(self, key: str) -> Any:
        return self._fields.get(key)

    def result(self) -> dict[str, Any]:
        return {key: _result(value) for key, value in self._fields.items()}


class _Series:
    """A string, or a list. A field that is sent as both becomes a list of blocks."""

    def __init__(self) -> None:
        self._items: list[Any] = []
        self._by_index: dict[Hashable, Joiner] = {}
        self._text: list[str] = []
        self._is_list = False

    def add(self, value: str | list[Any]) -> None:
        if isinstance(value, str):
            self._text.append(value)
            return
        self._is_list = self._is_list or bool(value) or not self._text
        for item in value:
            if (
                isinstance(item, Mapping)
                and item.keys() == {"type", "text"}
                and item["type"] == "text"
            ):
                self._text.append(item["text"])
            else:
                self._end_text()
                self._add_item(item)

    def _add_item(self, item: object) -> None:
        if not isinstance(item, Mapping) or item.get("index") is None:
            self._items.append(item)
            return
        known = self._by_index.get(item["index"])
        # Some servers give every parallel call index 0, and tell them apart by id.
        if known is None or (item.get("id") and known.get("id") not in (None, "", item["id"])):
            known = self._by_index[item["index"]] = Joiner()
            self._items.append(known)
        known.add(item)

    def _end_text(self) -> None:
        if text := "".join(self._text):
            self._items.append({"type": "text", "text": text})
        self._text = []

    def result(self) -> str | list[Any]:
        if not self._is_list:
            return "".join(self._text)
        self._end_text()
        return [_result(item) for item in self._items]


def _result(value: object) -> Any:
    return value.result() if isinstance(value, (Joiner, _Series)) else value


# Finding a stream


class FoundStream(NamedTuple):
    stream: Any
    #: If the result only held the stream: puts ours in its place.
    wrap: Callable[[Any], Any] | None = None


def stream_in(result: object) -> FoundStream | None:
    """The stream that a function's result is, or holds."""
    if isinstance(result, str):
        return None
    if not is_model(result):
        for holder in adapters_of(HoldsStreams):
            if (stream := holder.stream_in(result)) is not None:
                return FoundStream(stream, functools.partial(holder.with_stream, result))
    elif not _is_iterator_class(class_of(result)):  # Pydantic is slow to deny an attribute
        return None
    return FoundStream(result) if is_stream(result) else None


def is_stream(value: object) -> bool:
    return (hasattr(value, "__next__") or hasattr(value, "__anext__")) and not _only_looks_so(value)


def is_sync_stream(value: object) -> bool:
    return hasattr(value, "__next__") and not _only_looks_so(value)


def _only_looks_so(value: object) -> bool:
    """A file, a mock, or an object that answers for any attribute."""
    kind = class_of(value)
    is_other = issubclass(kind, io.IOBase) or kind.__module__ == "unittest.mock"
    return is_other or not _is_iterator_class(kind)


@functools.lru_cache(maxsize=1024)
def _is_iterator_class(kind: type) -> bool:
    return hasattr(kind, "__next__") or hasattr(kind, "__anext__")
