"""A walk that does not take a message apart again, as an agent sends each one at every step.

A message is written out as bytes, which is far quicker than walking it. The first walk notes where
each of its texts lies in those bytes, and later ones cut the texts out again. So only a digest and
offsets are kept, and a message that was edited is a new one.

Only plain data and the SDKs' own records are written out. Any other message is walked every time,
and so is a huge one, and one with a text that is not in the bytes, such as a long number's digits.
"""

from __future__ import annotations

import datetime
import decimal
import enum
import functools
import json
import pickle
from collections.abc import Callable
from operator import attrgetter
from types import SimpleNamespace
from typing import Any, Literal, NamedTuple

from feedback_middleware._support.remembered import Remembered
from feedback_middleware._support.text import MAX_BYTES, too_large
from feedback_middleware.adapters._layout import Layout
from feedback_middleware.adapters._registry import sdk_packages
from feedback_middleware.adapters._request_walk import RequestWalk
from feedback_middleware.adapters._walk import AS_KEY, Change

#: Looking for each text takes a pass over the message.
_MOST_TEXTS = 200
#: A call keeps what it has written, and a part that is shared is written wherever it stands.
_MOST_BYTES = 1_000_000
_SCALARS = {str, bytes, int, float, bool, type(None)}
#: Their own pickles hold all that they show.
_VALUES = (datetime.datetime, datetime.date, datetime.timedelta, decimal.Decimal)
#: The one name that a message does not hold itself.
_OF_A_KEY = AS_KEY.encode()

_Named = tuple[str, str]
#: The start and end of a text's name and of the text, and whether it has JSON's escapes there, is
#: the person's own, and is the model's thinking.
_Place = tuple[int, int, int, int, bool, bool, bool]

_known: Remembered[tuple[_Place, ...]] = Remembered()


class _Reading(NamedTuple):
    """The texts of a message."""

    named: list[_Named]
    own: list[_Named]
    thinking: list[str]
    #: In bytes of UTF-8.
    size: int


class KnownMessagesWalk(RequestWalk):
    """`in_call` has the messages that one call has read, by their bytes. The walk adds to it."""

    def __init__(
        self,
        whose: Literal["all", "person"],
        in_call: dict[bytes, Any],
        change: Change | None = None,
    ) -> None:
        super().__init__(whose, change)
        self._writer = _Writer()
        self._in_call: dict[bytes, _Reading | None] = in_call
        #: By identity. Each holds its object, so that no other can take its id.
        self._readings: dict[int, tuple[object, _Reading | None]] = {}
        self._layouts: dict[int, tuple[object, Layout | None]] = {}

    def texts_again(self, request: object, whose: Literal["all", "person"]) -> set[str]:
        """A second walk, straight after this one, so that no message can have been edited."""
        walk = KnownMessagesWalk(whose, self._in_call)
        walk._readings, walk._layouts = self._readings, self._layouts
        walk.request(request)
        return set(walk.texts)

    def _layout_of(self, value: object) -> Layout | None:
        """Asking every adapter is most of what a row of someone's data costs."""
        if id(value) not in self._layouts:
            self._layouts[id(value)] = value, super()._layout_of(value)
        return self._layouts[id(value)][1]

    def data(
        self, value: object, depth: int = 0, may_hold_envelopes: bool = True, name: str = ""
    ) -> Any:
        if depth != 1 or not may_hold_envelopes or type(value) in _SCALARS:
            return super().data(value, depth, may_hold_envelopes, name)
        if (entry := self._readings.get(id(value))) is None:
            entry = self._readings[id(value)] = value, self._reading_of(value)
        reading = entry[1]
        if reading is None or (self._change and _would_change(self._change, reading)):
            return super().data(value, depth, may_hold_envelopes, name)
        self.named += reading.named if self.whose == "all" else reading.own
        self.thinking.update(reading.thinking)
        self._size += reading.size
        if self._size > MAX_BYTES:
            raise too_large()
        return value

    def _reading_of(self, value: object) -> _Reading | None:
        """None for what is no message, or has to be walked."""
        if (written := self._writer.write(value)) is None:
            return None
        if written not in self._in_call:
            places = _known.get(written)
            reading = self._walked(value, written) if places is None else _cut_out(places, written)
            self._in_call[written] = reading
        return self._in_call[written]

    def _walked(self, value: object, written: bytes) -> _Reading | None:
        if self._layout_of(value) is None:
            return None
        everyone, person = RequestWalk("all"), RequestWalk("person")
        everyone.data(value, 1)
        if everyone.has_summary:
            return None
        person.data(value, 1)
        own, thinking = set(person.texts), everyone.thinking
        reading = _Reading(
            everyone.named,
            [named for named in everyone.named if named[1] in own],
            [text for text in everyone.texts if text in thinking],
            everyone._size,
        )
        if len(reading.named) <= _MOST_TEXTS:
            _note(reading, written)
        return reading


def _would_change(change: Change, reading: _Reading) -> bool:
    """If so, only a real walk can make the copy."""
    for _, text in reading.named:  # noqa: SIM110 - any() takes twice as long
        if change(text) != text:
            return True
    return False


def _note(reading: _Reading, written: bytes) -> None:
    places = []
    for name, text in reading.named:
        of_name, of_text = _span_of(name, written), _span_of(text, written)
        if is_escaped := of_text is None:
            of_text = _span_of(json.dumps(text, ensure_ascii=False)[1:-1], written)
            of_text = of_text or _span_of(json.dumps(text)[1:-1], written)
        if of_name is None or of_text is None:
            return
        is_own, is_thinking = (name, text) in reading.own, text in reading.thinking
        places.append((*of_name, *of_text, is_escaped, is_own, is_thinking))
    if _cut_out(tuple(places), written) == reading:  # JSON joins the halves of a surrogate pair
        _known.add(written, tuple(places))


def _span_of(text: str, written: bytes) -> tuple[int, int] | None:
    try:
        encoded = text.encode()
    except UnicodeEncodeError:
        return None
    start = written.find(encoded)
    return None if start < 0 else (start, start + len(encoded))


def _cut_out(places: tuple[_Place, ...], written: bytes) -> _Reading:
    named, own, thinking, size = [], [], [], 0
    for name_start, name_end, start, end, is_escaped, is_own, is_thinking in places:
        text = written[start:end].decode()
        if is_escaped:
            text = json.loads(f'"{text}"')
        size += len(text.encode(errors="replace")) if is_escaped else end - start
        named.append((written[name_start:name_end].decode(), text))
        if is_own:
            own.append(named[-1])
        if is_thinking:
            thinking.append(text)
    return _Reading(named, own, thinking, size)


class _Instance(NamedTuple):
    """What is written in place of an object."""

    class_name: str
    state: object


class _Writer:
    """Pickles a message, as nothing else goes through one as quickly. It is never unpickled."""

    def __init__(self) -> None:
        self._pieces: list[bytes] = []
        self._pickler: pickle.Pickler | None = None

    def write(self, message: object) -> bytes | None:
        """None if a walk might read more of it than can be written."""
        try:
            self._pickler = self._pickler or self._new_pickler()
            self._pieces[:] = [_OF_A_KEY]
            self._pickler.dump(message)
        except Exception:  # another class, a cycle, a test that has replaced `datetime`
            self._pickler = None
            self._pieces.clear()
            return None
        return b"".join(self._pieces)

    def _new_pickler(self) -> pickle.Pickler:
        add = functools.partial(_add_piece, self._pieces)
        pickler = pickle.Pickler(SimpleNamespace(write=add), protocol=5)
        pickler.dispatch_table = _Reducers()  # type: ignore[assignment]
        # Only these get into the memo, as they are frequent and slow to write. So no message refers
        # to an earlier one, and equal values are written alike.
        pickler.dump((_Instance, *_VALUES, datetime.timezone.utc))
        pickler.fast = True
        return pickler


def _add_piece(pieces: list[bytes], piece: bytes) -> None:
    """The pickler hands over a piece at every 64 KiB, so this stops it early."""
    pieces.append(piece)
    if sum(map(len, pieces)) > _MOST_BYTES:
        raise OverflowError


@functools.lru_cache(maxsize=1024)
def _reducer_of(kind: type) -> Callable[[Any], object]:
    if kind in _VALUES:
        return kind.__reduce__
    name, state_of = f"{kind.__module__}.{kind.__qualname__}", _state_reader_of(kind)
    return lambda value: (_Instance, (name, state_of(value)))


class _Reducers:
    """Answers for every class, so that the pickler never asks an object to pickle itself."""

    __getitem__ = staticmethod(_reducer_of)


def _state_reader_of(kind: type) -> Callable[[Any], object]:
    """What gives all that an instance holds."""
    if issubclass(kind, datetime.tzinfo):
        return repr
    if kind.__module__.partition(".")[0] in _sdks():
        if issubclass(kind, enum.Enum):
            return attrgetter("name")
        if hasattr(kind, "__pydantic_private__"):
            return attrgetter("__dict__", "__pydantic_extra__", "__pydantic_private__")
        has_slots = any(vars(base).get("__slots__") for base in kind.__mro__)
        if hasattr(kind, "__dataclass_fields__") and not has_slots:
            return vars
    raise TypeError(kind)


@functools.cache
def _sdks() -> set[str]:
    return {name.partition(".")[0] for name in sdk_packages()}
