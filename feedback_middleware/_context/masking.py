"""The values that one call keeps from its model, and the placeholders that stand for them.

The rules that it keeps:

- A value gets its number when it first appears, and never a placeholder that the text has too.
- Restoring masked text gives back the very text that was masked.
- The mapping is in this object alone, which lives as long as its call.
"""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import NamedTuple

from feedback_middleware._context.scope import current_scope

Place = tuple[str, int, int]
#: A text, after the name of the key or field that it stands under, if any.
NamedText = tuple[str, str]
Locator = Callable[[str, str], Awaitable[Sequence[Place]]]

PLACEHOLDER = re.compile(r"<[A-Z][A-Z0-9_]{0,60}_[0-9]{1,9}>")
_BEGUN_PLACEHOLDER = re.compile(r"<[A-Z0-9_]{0,71}\Z")

_TOKEN = re.compile(r'[\\"{}\[\],:]|[^\\"{}\[\],:]+')


class _Value(NamedTuple):
    """One value, as it is spelled in plain text and inside a JSON string."""

    plain: str
    in_json: str


class Mask:
    def __init__(self) -> None:
        self._locators: list[Locator] = []
        self._read: set[NamedText] = set()
        self._places: dict[str, list[Place]] = {}
        self._placeholders: dict[_Value, str] = {}
        self._values: dict[str, _Value] = {}
        self._counts: Counter[str] = Counter()
        #: The kind of each spelling that has been found, and a pattern of them all.
        self._kinds: dict[str, str] = {}
        self._known: re.Pattern[str] | None = None
        #: What looks like a placeholder, and is none.
        self._taken: set[str] = set()
        self.first_texts: Sequence[str] = ()
        self._own_values: set[str] = set()

    # Before the first attempt

    async def add_locator(self, locate: Locator, texts: Iterable[NamedText]) -> bool:
        """Whether it finds anything in the request's texts."""
        self._locators.append(locate)
        self._read.update(unread := dict.fromkeys(texts))
        return any([await self._read_with(locate, *named) for named in unread])

    def start(self, texts: Sequence[str], own_texts: Iterable[str]) -> None:
        """Number the values in the request's texts. `own_texts` are the person's own turns."""
        self.first_texts = texts
        for text in texts:
            self.hide(text)
        for text in own_texts:
            self._own_values.update(text[start:end] for _, start, end in self._all_places(text))
        # A value that was given inside JSON may come back outside it, and the other way round.
        for value in [value for value in self._placeholders if self._own_values & set(value)]:
            self._own_values.update(value)

    # On the way out

    async def read(self, texts: Iterable[NamedText]) -> None:
        """Find the values in texts that are about to leave. Call it before `hide`."""
        for named in [named for named in dict.fromkeys(texts) if named not in self._read]:
            for locate in self._locators:
                await self._read_with(locate, *named)
            self._read.add(named)

    def holds_a_value(self, text: str) -> bool:
        return text in self._places and bool(self._all_places(text))

    def hide(self, text: str) -> str:
        """The text with a placeholder for each value that it is known to hold."""
        pieces, position, strings = [], 0, JsonStrings()
        for kind, start, end in self._all_places(text):
            strings.read(text[position:start])
            value = _value_of(text[start:end], strings.is_inside)
            pieces += [text[position:start], self._placeholder_for(kind, value)]
            strings.read(pieces[-1])
            position = end
        return "".join([*pieces, text[position:]])

    # On the way back

    @property
    def placeholders(self) -> list[str]:
        return list(self._values)

    @property
    def kinds(self) -> list[str]:
        return list(self._counts)

    def is_own_value(self, text: str) -> bool:
        return text in self._own_values

    def restore(self, text: str, strings: JsonStrings | None = None) -> str:
        """`strings` carries on from the earlier pieces of the same text."""
        pieces, position, strings = [], 0, strings or JsonStrings()
        for match in PLACEHOLDER.finditer(text):
            if value := self._values.get(match[0]):
                strings.read(text[position : match.start()])
                spelling = value.in_json if strings.is_inside else value.plain
                pieces += [text[position : match.start()], spelling]
                strings.read(match[0])
                position = match.end()
        strings.read(text[position:])
        return "".join([*pieces, text[position:]])

    async def _read_with(self, locate: Locator, name: str, text: str) -> bool:
        self._taken.update(set(PLACEHOLDER.findall(text)) - self._values.keys())
        found = _outside_placeholders(await locate(text, name), text)
        self._places.setdefault(text, []).extend(found)
        for kind, start, end in found:
            self._learn(kind, text[start:end])
        return bool(found)

    def _learn(self, kind: str, spelling: str) -> None:
        if spelling not in self._kinds:
            self._kinds[spelling] = kind
            self._known = None

    def _placeholder_for(self, kind: str, value: _Value) -> str:
        while value not in self._placeholders:
            self._counts[kind] += 1
            if (placeholder := f"<{kind}_{self._counts[kind]}>") not in self._taken:
                self._placeholders[value], self._values[placeholder] = placeholder, value
                for spelling in value:
                    self._learn(kind, spelling)
        return self._placeholders[value]

    def _all_places(self, text: str) -> list[Place]:
        """What the rules found here, and the values that they found anywhere else.

        A rule may know a value only by its label, and a model repeats it without.
        """
        if not self._kinds:
            return []
        if self._known is None:
            spellings = sorted(self._kinds, key=len, reverse=True)
            self._known = re.compile("|".join(map(_as_a_whole, spellings)))
        again = [(self._kinds[match[0]], *match.span()) for match in self._known.finditer(text)]
        return _outside_placeholders([*self._places.get(text, ()), *again], text)


class Restorer:
    """Restores one running text. It holds back what could still become a placeholder."""

    def __init__(self, mask: Mask) -> None:
        self._mask = mask
        self._strings = JsonStrings()
        self._held = ""

    def feed(self, text: str, *, is_last: bool) -> str:
        text = self._held + text
        begun = None if is_last else _BEGUN_PLACEHOLDER.search(text)
        self._held = begun[0] if begun else ""
        return self._mask.restore(text[: len(text) - len(self._held)], self._strings)


def _as_a_whole(spelling: str) -> str:
    """A pattern by which "Al" is not found in "Also". A long value is no part of a word."""
    if len(spelling) >= 8:
        return re.escape(spelling)
    return rf"(?<![0-9A-Za-z]){re.escape(spelling)}(?![0-9A-Za-z])"


def _outside_placeholders(places: Sequence[Place], text: str) -> list[Place]:
    """In order, with overlapping places made one, and none that lies inside a placeholder."""
    inside = {at for match in PLACEHOLDER.finditer(text) for at in range(*match.span())}
    joined: list[Place] = []
    for kind, start, end in sorted(places, key=lambda place: (place[1], -place[2])):
        if inside.issuperset(range(start, end)):
            continue
        if joined and start < joined[-1][2]:
            joined[-1] = (*joined[-1][:2], max(end, joined[-1][2]))
        else:
            joined.append((kind, start, end))
    return joined


def _value_of(spelling: str, is_in_json: bool) -> _Value:
    if not is_in_json:
        return _Value(spelling, json.dumps(spelling, ensure_ascii=False)[1:-1])
    try:
        return _Value(json.loads(f'"{spelling}"'), spelling)
    except ValueError:
        return _Value(spelling, spelling)


def is_own_value(text: str) -> bool:
    """Whether the person's own turns gave this value, in a call that masks it."""
    mask = current_scope().mask
    return mask is not None and mask.is_own_value(text)


async def mask_text(text: str) -> str:
    """Text that a check is about to send to a model or a store, under the call's mask if any."""
    if (mask := current_scope().mask) is None:
        return text
    await mask.read([("", text)])
    return mask.hide(text)


def restore_text(text: str) -> str:
    mask = current_scope().mask
    return text if mask is None else mask.restore(text)


class JsonStrings:
    """Reads a text piece by piece. How it is cut makes no difference."""

    def __init__(self) -> None:
        self.is_inside = False
        self._depth = 0
        self._is_escaped = False
        self._may_open = False

    def read(self, text: str) -> None:
        for token in _TOKEN.findall(text):
            if self._is_escaped:
                self._is_escaped = False
            elif self.is_inside:
                self._is_escaped = token == "\\"
                self.is_inside = token != '"'
            elif not token.isspace():
                self.is_inside = token == '"' and self._may_open
                self._depth = max(self._depth + (token in ("{", "[")) - (token in ("}", "]")), 0)
                self._may_open = self._depth > 0 and token in ("{", "[", ",", ":")
