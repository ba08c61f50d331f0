"""The values that one call keeps from its model, and the placeholders that stand for them.

The rules that it keeps:

- A value gets its number where a rule first finds it. Nothing later in the request changes that,
  so a conversation keeps its numbers as it grows.
- Restoring masked text gives back the very text that was masked. So text that already looks like a
  placeholder keeps that number from any value, or gets a placeholder itself if it comes too late.
- A value is escaped where it seems to stand in a JSON string. Whoever then parses the text asks
  `unescaped_in`, and rejects an answer from which a value would come back changed.
- Feedback and errors quote an answer, and may cut it anywhere. So in any text but the request's
  own, a part of a value is hidden as well.
- The mapping is in this object alone, which lives as long as its call.
"""

from __future__ import annotations

import json
import re
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol, runtime_checkable

from feedback_middleware._context.scope import current_scope
from feedback_middleware._types.records import Call

Place = tuple[str, int, int]
#: A text, after the name of the key or field that it stands under, if any.
NamedText = tuple[str, str]
Locator = Callable[[str, str], Awaitable[Sequence[Place]]]

PLACEHOLDER = re.compile(r"<[A-Z][A-Z0-9_]{0,60}_[0-9]{1,9}>")
_BEGUN_PLACEHOLDER = re.compile(r"<[A-Z0-9_]{0,71}\Z")

_TOKEN = re.compile(r'[\\"{}\[\],:]|[^\\"{}\[\],:]+')

#: So many characters in a row are taken for a value's, wherever they stand. Fewer may be chance.
_TELLING = 8
#: A text is sampled for values: so many characters at every `_STRIDE`th place. One such sample lies
#: within any `_TELLING` characters.
_SAMPLE = 4
_STRIDE = _TELLING - _SAMPLE + 1
#: Beside the mark of a cut, even so few are.
_TELLING_AT_A_CUT = 2
_CUT = re.compile(r"(?:…|\.\.\.)\n?")
_WORD_START, _IN_WORD = re.compile(r"(?<![0-9A-Za-z])."), re.compile("[0-9A-Za-z]")
#: The kinds of a part of a value, and of text that only looks like a placeholder.
_PART, _LOOKALIKE = "PART", "TEXT"


@runtime_checkable
class ContentPolicy(Protocol):
    """What the loop needs of a policy, beyond what every check has."""

    is_private: bool

    def locator(self, call: Call) -> Locator:
        """Finds the kind and place of each value that is not allowed in this call."""


class _Value(NamedTuple):
    """One value, as it is spelled in plain text and inside a JSON string."""

    plain: str
    in_json: str


class Mask:
    def __init__(self) -> None:
        self._locators: list[Locator] = []
        #: What the rules have read, and what they found in a text under each name, and under any.
        self._read: set[NamedText] = set()
        self._texts_read: set[str] = set()
        self._found: dict[NamedText, list[Place]] = defaultdict(list)
        self._places: dict[str, list[Place]] = defaultdict(list)
        self._placeholders: dict[_Value, str] = {}
        self._values: dict[str, _Value] = {}
        #: Those that JSON must escape, and that were restored somewhere as they are.
        self._unescaped: set[_Value] = set()
        self._counts: Counter[str] = Counter()
        self._known = Spellings()
        self._parts: _Parts | None = None
        #: What looks like a placeholder, and is none.
        self._taken: set[str] = set()
        #: Each text of the caller's request, as the model gets it.
        self._first: dict[str, str] = {}
        self._with_lookalikes: list[str] = []
        self.first_texts: Sequence[str] = ()
        #: The request's values, and those of them that the person's own turns gave.
        self.given = Spellings()
        self._own_values: set[str] = set()
        #: Kept for the walks over the request, so that each attempt need not read it anew.
        self.messages_read: dict[bytes, Any] = {}

    # Before the first attempt

    async def add_locator(self, locate: Locator, texts: Iterable[NamedText]) -> bool:
        """Whether it finds anything in the request's texts."""
        self._locators.append(locate)
        has_found = False
        for named in dict.fromkeys(texts):
            has_found |= self._note(named, await locate(named[1], named[0]))
        return has_found

    def start(
        self, texts: Sequence[NamedText], thinking: Collection[str], own_texts: Iterable[str]
    ) -> None:
        """Number the values in the request's texts, in their order.

        `thinking` are those that the model wrote with the placeholders, and that were never
        restored. `own_texts` are the person's own turns.
        """
        lookalikes: dict[str, list[Place]] = {}
        self._taken.clear()
        for name, text in dict.fromkeys(texts):
            if text not in lookalikes and text not in thinking:
                lookalikes[text] = list(self._reserve_lookalikes(text)) if "<" in text else []
            if found := self._found.get((name, text)):
                self._replaced(text, _without_overlaps(found))
        self.first_texts = list(lookalikes)
        self._with_lookalikes = [text for text, late in lookalikes.items() if late]
        own = set(own_texts)
        for text in dict.fromkeys(text for _, text in texts):
            places = self._all_places(text)
            if places and text in own:
                self._own_values.update(text[start:end] for _, start, end in places)
            if late := lookalikes.get(text):
                places = _without_overlaps([*places, *late])
            self._first[text] = self._replaced(text, places) if places else text
        # A value that was given inside JSON may come back outside it, and the other way round.
        for value in [value for value in self._placeholders if self._own_values & set(value)]:
            self._own_values.update(value)
        for spelling, kind in self._known.kinds.items():
            self.given.add(spelling, kind)

    def _reserve_lookalikes(self, text: str) -> Iterator[Place]:
        """The places of those that come too late, as a value has their number."""
        for match in PLACEHOLDER.finditer(text):
            if match[0] in self._values:
                yield _LOOKALIKE, *match.span()
            else:
                self._taken.add(match[0])

    # On the way out

    async def read(self, texts: Iterable[NamedText]) -> None:
        """Find the values in texts that are about to leave. Call it before `hide`."""
        for named in [named for named in dict.fromkeys(texts) if named not in self._read]:
            for locate in self._locators:
                self._note(named, await locate(named[1], named[0]))

    def holds_a_value(self, text: str) -> bool:
        if text in self._first:
            return self._first[text] != text and bool(self._all_places(text))
        return text in self._texts_read and bool(self._all_places(text))

    def hide(self, text: str) -> str:
        """The text with a placeholder for each value, or part of one, that it is known to hold."""
        if text in self._first:
            return self._first[text]
        for first in self._with_lookalikes:  # feedback may have been added to it
            if first in text:
                return self._first[first].join(map(self.hide, text.split(first)))
        if not self._known.kinds:
            return text
        if self._parts is None:
            self._parts = _Parts(self._known.kinds, self._first.values())
        hidden = self._replaced(text, self._all_places(text))
        return self._replaced(hidden, _without_overlaps(self._parts.places_in(hidden)))

    def are_first(self, texts: Iterable[NamedText]) -> bool:
        """Whether these are all texts of the caller's request, under names that were read."""
        distinct = set(texts)
        return distinct <= self._read and all(text in self._first for _, text in distinct)

    def hide_first(self, text: str) -> str:
        """As `hide` for a text of the caller's request. Any other stays as it is."""
        return self._first.get(text, text)

    def hide_known(self, text: str) -> str:
        """For a text that no rule reads: only whole values that were found elsewhere are hidden."""
        return self._replaced(text, _outside_placeholders([*self._known.places_in(text)], text))

    # On the way back

    @property
    def placeholders(self) -> list[str]:
        return list(self._values)

    @property
    def kinds(self) -> list[str]:
        return [kind for kind in self._counts if kind not in (_PART, _LOOKALIKE)]

    @property
    def spellings(self) -> dict[str, str]:
        """Every value that has been found so far, with its kind."""
        return dict(self._known.kinds)

    def is_own_value(self, text: str) -> bool:
        return text in self._own_values

    def restore(self, text: str, strings: JsonStrings | None = None) -> str:
        """`strings` carries on from the earlier pieces of the same text."""
        pieces, position, strings = [], 0, strings or JsonStrings()
        for match in PLACEHOLDER.finditer(text):
            if value := self._values.get(match[0]):
                strings.read(text[position : match.start()])
                spelling = value.in_json if strings.is_inside else value.plain
                if spelling != value.in_json:
                    self._unescaped.add(value)
                pieces += [text[position : match.start()], spelling]
                strings.read(match[0])
                position = match.end()
        strings.read(text[position:])
        return "".join([*pieces, text[position:]])

    def unescaped_in(self, text: str) -> list[int]:
        """Where restored text holds a value that JSON must escape, without those escapes."""
        starts: list[int] = []
        for plain, in_json in list(self._unescaped):
            rest = text.replace(in_json, "\uffff" * len(in_json))
            starts += [match.start() for match in re.finditer(re.escape(plain), rest)]
        return starts

    def has_apostrophe_in(self, text: str) -> bool:
        """Whether restored text holds a value that would end a string in single quotes."""
        return any("'" in value.in_json and value.in_json in text for value in self._placeholders)

    def _note(self, named: NamedText, located: Sequence[Place]) -> bool:
        """Whether what a rule has located in the text is a value."""
        text = named[1]
        if "<" in text:
            self._taken.update(set(PLACEHOLDER.findall(text)) - self._values.keys())
        self._read.add(named)
        self._texts_read.add(text)
        if not (found := located and _outside_placeholders(located, text)):
            return False
        self._found[named] += found
        self._places[text] += found
        for kind, value, _, _ in _values_at(text, found):
            for spelling in value:
                if self._known.add(spelling, kind):
                    self._parts = None
        return True

    def _replaced(self, text: str, places: Sequence[Place]) -> str:
        if not places:
            return text
        pieces, position = [], 0
        for kind, value, start, end in _values_at(text, places):
            pieces += [text[position:start], self._placeholder_for(kind, value)]
            position = end
        return "".join([*pieces, text[position:]])

    def _placeholder_for(self, kind: str, value: _Value) -> str:
        while value not in self._placeholders:
            self._counts[kind] += 1
            if (placeholder := f"<{kind}_{self._counts[kind]}>") not in self._taken:
                self._placeholders[value], self._values[placeholder] = placeholder, value
        return self._placeholders[value]

    def _all_places(self, text: str) -> list[Place]:
        """What the rules found here, and the values that they found anywhere else.

        A rule may know a value only by its label, and a model repeats it without.
        """
        places = [*self._places.get(text, ()), *self._known.places_in(text)]
        return _outside_placeholders(places, text)


class Spellings:
    """Strings, each of some kind, which one pass over a text finds however many they are."""

    def __init__(self) -> None:
        self.kinds: dict[str, str] = {}
        self._lengths_by_opening: dict[str, set[int]] = defaultdict(set)
        self._samples: set[str] = set()
        self._short_lengths: set[int] = set()

    def add(self, spelling: str, kind: str) -> bool:
        """Whether it is new."""
        if not spelling or spelling in self.kinds:
            return False
        self.kinds[spelling] = kind
        if len(spelling) < _TELLING:
            self._short_lengths.add(len(spelling))
        else:
            self._lengths_by_opening[spelling[:_TELLING]].add(len(spelling))
            self._samples.update(spelling[at : at + _SAMPLE] for at in range(_STRIDE))
        return True

    def places_in(self, text: str) -> Iterator[Place]:
        """They may overlap. A short one must be a whole word, so "Al" is not found in "Also"."""
        for at in range(_STRIDE - 1, len(text) - _SAMPLE + 1, _STRIDE) if self._samples else ():
            if text[at : at + _SAMPLE] in self._samples:
                yield from self._places_from(range(at - _STRIDE + 1, at + 1), text)
        for word in _WORD_START.finditer(text) if self._short_lengths else ():
            for end in (word.start() + length for length in self._short_lengths):
                kind = self.kinds.get(text[word.start() : end])
                if kind and end <= len(text) and not _IN_WORD.match(text, end):
                    yield kind, word.start(), end

    def _places_from(self, starts: range, text: str) -> Iterator[Place]:
        for start in starts:
            for length in self._lengths_by_opening.get(text[start : start + _TELLING], ()):
                if start + length <= len(text) and text[start : start + length] in self.kinds:
                    yield self.kinds[text[start : start + length]], start, start + length


class _Parts:
    """Finds parts of values, in any letter case. What the `shown` texts say is no secret."""

    def __init__(self, values: Iterable[str], shown: Iterable[str]) -> None:
        spellings = {_lowered(value) for value in values}
        # A validator may quote a card or a phone number by its digits alone.
        spellings |= {re.sub("[ ().+-]", "", s) for s in spellings if not re.search("[a-z]", s)}
        self._stretches = {
            s[at : at + _TELLING] for s in spellings for at in range(len(s) - _TELLING + 1)
        }
        for text in map(_lowered, shown):
            starts = _starts_of(self._stretches, text)
            self._stretches -= {text[at : at + _TELLING] for at in starts}
        sizes = range(_TELLING_AT_A_CUT, _TELLING)
        self._openings = {s[:size] for s in spellings for size in sizes}
        self._endings = {s[-size:] for s in spellings for size in sizes}

    def places_in(self, text: str) -> Iterator[Place]:
        # No part may take in a piece of a placeholder.
        text = _lowered(PLACEHOLDER.sub(lambda match: "\uffff" * len(match[0]), text))
        yield from ((_PART, at, at + _TELLING) for at in _starts_of(self._stretches, text))
        for cut in _CUT.finditer(text):
            left, right = cut.span()
            for size in range(_TELLING_AT_A_CUT, _TELLING):
                start, end = left - size, right + size
                opens = start >= 0 and _WORD_START.match(text, start)
                if opens and text[start:left] in self._openings:
                    yield _PART, start, left
                ends = end <= len(text) and not _IN_WORD.match(text, end)
                if ends and text[right:end] in self._endings:
                    yield _PART, right, end


def _starts_of(stretches: Collection[str], text: str) -> list[int]:
    places = range(len(text) - _TELLING + 1) if stretches else ()
    return [at for at in places if text[at : at + _TELLING] in stretches]


def _lowered(text: str) -> str:
    """Letter for letter: the dotted I would become two."""
    return text.replace("\u0130", "i").lower()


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


def _outside_placeholders(places: Sequence[Place], text: str) -> list[Place]:
    if not places:
        return []
    inside = {at for match in PLACEHOLDER.finditer(text) for at in range(*match.span())}
    return _without_overlaps(place for place in places if not inside.issuperset(range(*place[1:])))


def _without_overlaps(places: Iterable[Place]) -> list[Place]:
    """In order, with overlapping places made one."""
    joined: list[Place] = []
    for kind, start, end in sorted(places, key=lambda place: (place[1], -place[2])):
        if joined and start < joined[-1][2]:
            joined[-1] = (*joined[-1][:2], max(end, joined[-1][2]))
        else:
            joined.append((kind, start, end))
    return joined


def _values_at(text: str, places: Sequence[Place]) -> Iterator[tuple[str, _Value, int, int]]:
    position, strings = 0, JsonStrings()
    for kind, start, end in places:
        strings.read(text[position:start])
        yield kind, _value_of(text[start:end], strings.is_inside), start, end
        strings.read("<>")  # as `restore` will read the placeholder
        position = end


def _value_of(spelling: str, is_in_json: bool) -> _Value:
    if not is_in_json:
        return _Value(spelling, json.dumps(spelling, ensure_ascii=False)[1:-1])
    try:
        return _Value(json.loads(f'"{spelling}"'), spelling)
    except ValueError:
        return _Value(spelling, spelling)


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
