"""`quotes_from`: extracted values really stand in the text that they came from.

Texts are compared without white space, letter case and typography, and a match may not cut a word,
a number or a code in two. Numbers and dates are compared by their value, as `_notation` reads them.
"""

from __future__ import annotations

import bisect
import contextlib
import dataclasses
import datetime
import enum
import re
import types
import typing
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from decimal import Decimal
from typing import Any

from feedback_middleware._callables.callbacks import factory
from feedback_middleware._checks.check import Check
from feedback_middleware._support.documents import WHOLE_VALUE
from feedback_middleware._support.objects import computed_once, field, fields_of, is_record
from feedback_middleware._support.text import REDACTED
from feedback_middleware._types.failures import Rejection
from feedback_middleware._types.records import AttemptHistory, Call
from feedback_middleware.adapters._api import sources_in, texts_in, tool_calls_of
from feedback_middleware.exceptions import ConfigurationError, RetryableFailure
from feedback_middleware.validators._base import (
    answer_text,
    as_list,
    is_written,
    listed,
    naming_on_final,
    quoted,
)
from feedback_middleware.validators._notation import TIGHT_SPACE, Held, dates_in, numbers_in
from feedback_middleware.validators._schema_feedback import (
    Problem,
    bullets,
    dotted,
    with_wanted,
)
from feedback_middleware.validators._structured import TypeSchema, json_in

Place = tuple[tuple[Any, ...], Any]
_ABSENT: Any = object()
#: Stands where a text was left out of a source, so that no quotation runs across the gap.
_LEFT_OUT = "\ufffc"
# Models straighten the typography of what they copy, and drop what they cannot see.
_PLAIN = str.maketrans(
    "\u2018\u2019\u201c\u201d\u2010\u2011\u2012\u2013\u2212\uff0d\u066b\u066c\u00a0\u2007\u2009\u202f",
    "''\"\"------.," + TIGHT_SPACE * 4,
    "\u200b\u200c\u200d\u200e\u200f\u2060\ufeff",
) | {0x2014: " - "}  # a long dash is never a minus, and joins nothing
_SOFT_HYPHEN = re.compile(r"\u00ad(?:[ \t]*\r?\n\s*)?")
_BEFORE_A_POWER = re.compile(r"(?<=\d)(?=[\u00b2\u00b3\u00b9\u2070-\u2079])")
_STARTS_AS_JSON = re.compile(r'(?:```\w*\s*)?(?:\{|\[\s*["{])')
_BRACKETS = re.compile(r"\[(?:\*?|(\d+))\]")
_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?")
_DATE = re.compile(r"(?P<date>\d{4}-\d\d-\d\d)(?:[T ](?P<time>\d\d:\d\d)(?::00)?)?")

# Latin, Greek and Cyrillic. Other scripts join words without spaces, or add prefixes to them.
_LETTER = r"[a-z\u00df-\u00f6\u00f8-\u024f\u0370-\u052f\u1e00-\u1fff]"
_DIGIT = re.compile(r"\d")
_GAP = re.compile(rf"\s+|(?<={_LETTER})-\s*(?={_LETTER})")
_ENDS_A_LINE = re.compile(r"-[ \t]*[\r\n]")
_INSIDE_WORD = re.compile(rf"(?<={_LETTER}){_LETTER}")
_CODE_BEGAN = re.compile(r"(?:(?<=[a-z\d])|(?<=[a-z\d][-/_])|(?<=\d\.))[a-z\d]")
_CODE_GOES_ON = re.compile(r"(?<=[a-z\d])(?:[-/_]?[a-z\d]|\.\d)")
_ADDRESS_BEGAN = re.compile(r"(?:(?<=[a-z\d_])|(?<=[a-z\d][.+-]))[a-z\d]")
_ADDRESS_GOES_ON = re.compile(r"[.-]?[a-z\d]")
_UNIT = re.compile(r"[-/][a-z]{2}")


@factory
def quotes_from(
    argument: str, fields: str | Iterable[str] | None = None, *, source: str | None = None
) -> Check:
    """The values of these fields occur in an argument's text, white space and letter case aside.

    Args:
        argument: The name of the function's parameter that holds the source.
        fields: Dotted paths such as "claims.quote", which go through every item of a list. By
            default, every text in a parsed value, or the whole of an answer that is text.
        source: The path of the field that says where a quotation is from, such as "claims.chunk".
            It holds a key of the argument, an item's `id`, or an index from 0 if the items have no
            ids. The quotation must be in that item, and may not be empty. The item's id and the
            names of its fields are no quotations.
    """
    if not (isinstance(argument, str) and argument):
        raise ConfigurationError(f"quotes_from() takes a parameter's name first; got {argument!r}.")
    paths = [] if fields is None else as_list("quotes_from", (fields,))
    for path in (*paths, source):
        if isinstance(path, str) and _BRACKETS.search(path):
            plain = _BRACKETS.sub(lambda index: f".{index[1]}" if index[1] else "", path)
            raise ConfigurationError(
                f"A path of quotes_from() has only dots, and goes through every item of a list. "
                f"Write {plain.lstrip('.')!r} for {path!r}."
            )
    return _QuotesFrom(argument, paths) if source is None else _Cited(argument, paths, source)


class _QuotesFrom(Check):
    name = "quotes_from"
    rule: str

    def __init__(self, argument: str, fields: list[str]) -> None:
        self._argument, self._fields, self._paths = argument, fields, fields
        what = f"the values of {listed(fields)}" if fields else "your answer"
        self.rule = f"Copy {what} word for word from the text that you were given."

    def require_argument(self, names: Collection[str]) -> None:
        if self._argument not in names:
            raise ConfigurationError(
                f"quotes_from({self._argument!r}) needs an argument of that name, but the call has "
                f"{listed(names) or 'none'}."
            )

    def require_fields(self, extract: object) -> None:
        """No feedback could make the model give a field that `parse_as` then drops."""
        schema = getattr(extract, "_schema", None)
        if not isinstance(schema, TypeSchema):
            return
        for path in self._paths:
            if lack := _lack_in(schema.kind, path.split(".")):
                raise ConfigurationError(
                    f"quotes_from() names the field {path!r}, but {lack}. Correct the path, or "
                    f"add the field to the type."
                )

    async def check(self, output: object, history: AttemptHistory, call: Call) -> None:
        self.require_argument(call.arguments)
        try:
            data = self._data(output, call)
        except RetryableFailure as failure:
            raise naming_on_final(with_wanted(failure, self.rule), call) from None
        problems = list(dict.fromkeys(self._problems(data, call.arguments[self._argument])))
        if problems:
            faults = bullets("These must be quotations:", problems)
            fields = (problem.field for problem in problems)
            feedback = f"{faults}\n{self.rule}"
            places = (problem.path for problem in problems)
            rejection = Rejection(
                faults, feedback=feedback, wanted=self.rule, fields=fields, places=places
            )
            raise naming_on_final(rejection, call)

    def _problems(self, data: object, given: object) -> Iterator[Problem]:
        source = _Source("\n".join(sources_in(given)))
        for path in self._fields or [""]:
            for steps, value in _places(data, path.split(".") if path else [], ()):
                is_asked = bool(path) or isinstance(value, str)
                if is_asked and (fault := source.fault_in(value)):
                    yield Problem(dotted(steps), fault, path or WHOLE_VALUE)

    def _data(self, output: object, call: Call) -> Any:
        if not is_written(output):
            texts_in(output)  # for its limits on size and depth
            return output
        text = answer_text(output, call).strip()
        if self._fields or tool_calls_of(output):
            return json_in(output, call).value
        if _STARTS_AS_JSON.match(text):
            value, source = json_in(output, call)
            # Prose after the JSON makes the answer a text, all of which must be quoted.
            if not text.partition(source)[2].strip("` \t\r\n"):
                return value
        return text.strip('"\u201c\u201d')


class _Cited(_QuotesFrom):
    """Each quotation is looked for only in the document that the answer cites for it."""

    def __init__(self, argument: str, fields: list[str], source: object) -> None:
        super().__init__(argument, fields)
        holder = source[: source.rfind(".") + 1] if isinstance(source, str) else ""
        is_beside = all(path.startswith(holder) and path != source for path in fields)
        if not (isinstance(source, str) and source and fields and is_beside):
            raise ConfigurationError(
                f"source must be the path of a field beside the quotations, as in "
                f'fields=["claims.quote"], source="claims.chunk"; got {source!r}.'
            )
        self._source, self._paths = source, [*fields, source]
        self.rule += f" In {quoted(source)}, name the one source that has the quotation."

    def _problems(self, data: object, given: object) -> Iterator[Problem]:
        documents = _Documents(self._argument, given)
        names = self._source.split(".")
        citations = dict(_places(data, names, ()))
        for path in self._fields:
            for steps, value in _places(data, path.split("."), (), with_empty_lists=True):
                beside = ((*steps[:end], names[-1]) for end in reversed(range(len(steps))))
                place = next((place for place in beside if place in citations), None)
                if place is not None:
                    yield from self._faults(
                        documents, (steps, value), path, place, citations[place]
                    )
                elif steps not in citations:  # the source is a list, or an object
                    fault = f"needs the name of one source in {quoted(names[-1])}"
                    yield Problem(dotted(steps[:-1]), fault, self._source)
                elif value is not None:
                    yield Problem(dotted(steps), "must hold quotations and their sources", path)

    def _faults(
        self, documents: _Documents, quote: Place, path: str, place: tuple[Any, ...], cited: object
    ) -> Iterator[Problem]:
        steps, value = quote
        if value is _ABSENT or value is None or not re.search(r"[^\W_]", str(value)):
            yield Problem(dotted(steps), "is empty. Give a quotation, or leave the item out", path)
        elif (document := documents.named(cited)) is None:
            known = listed(documents.names) or "the sources, and there are none"
            yield Problem(dotted(place), f"must be one of {known}", self._source)
        elif fault := document.fault_in(value, f"the source {quoted(cited)}"):
            # Either may be wrong, so a patch must be free to change both.
            yield Problem(dotted(steps), fault, path)
            yield Problem(dotted(place), "must name the source of the quotation", self._source)


class _Documents:
    """The items of an argument, by the names under which an answer cites them."""

    def __init__(self, argument: str, given: object) -> None:
        named: Iterable[tuple[object, object]]
        if isinstance(given, Mapping):
            named = given.items()
        elif isinstance(given, Sequence) and not isinstance(given, (str, bytes)):
            ids = [field(item, "id") for item in given]
            named = enumerate(given) if None in ids else zip(ids, given, strict=True)
        else:
            raise ConfigurationError(
                f"With source=, the argument {argument!r} of quotes_from() must be a mapping or a "
                f"list of documents, and not a {type(given).__name__}."
            )
        self._texts: dict[str, list[str]] = {}
        for name, item in named:
            texts = sources_in(item, for_names=_LEFT_OUT)
            if not isinstance(item, str):  # LangChain's documents hold the name of their class
                labels = {*sources_in([name, field(item, "id")]), type(item).__name__}
                texts = [_LEFT_OUT if text in labels else text for text in texts]
            # What a detector has replaced backs no claim.
            if {*texts} - {_LEFT_OUT} != {REDACTED} and name != REDACTED:
                kept = (_LEFT_OUT if text == REDACTED else text for text in texts)
                self._texts.setdefault(str(_one_level(name)), []).extend(kept)
        self._read: dict[str, _Source] = {}

    @property
    def names(self) -> list[str]:
        return list(self._texts)

    def named(self, cited: object) -> _Source | None:
        name = str(cited)
        if name in self._texts and name not in self._read:
            self._read[name] = _Source("\n".join(self._texts[name]))
        return self._read.get(name)


class _Source:
    def __init__(self, text: str) -> None:
        self._text = _Text(text)
        self._numbers, self._inside_number = numbers_in(self._text.plain)

    @computed_once
    def _dates(self) -> Held:
        return dates_in(self._text.plain)

    def fault_in(self, value: object, called: str = "the text") -> str | None:
        if value is _ABSENT:
            return "is missing. Give null if the text has none"
        if value is None:
            return None
        written = str(value).strip()
        is_number = isinstance(value, (int, float, Decimal)) and not isinstance(value, bool)
        meant: Any = None
        held = self._numbers
        if is_number or _NUMBER.fullmatch(written):
            meant = Decimal(written) if Decimal(written).is_finite() else None
        elif (date := _DATE.fullmatch(written)) and self._has_time(date["time"]):
            with contextlib.suppress(ValueError):
                meant, held = datetime.date.fromisoformat(date["date"]), self._dates
        if meant in held.values or (not is_number and self._has_text(written)):
            return None
        if meant in held.doubtful:
            return (
                f"{quoted(value, 120)} is only one way to read what the text has. Copy that as it "
                f"is written, or give null"
            )
        return f"{quoted(value, 120)} is not in {called}"

    def _has_time(self, time: str | None) -> bool:
        return time in (None, "00:00") or bool(
            re.search(rf"(?<![\d:])0?{str(time).removeprefix('0')}(?!\s?pm)", self._text.plain)
        )

    def _has_text(self, written: str) -> bool:
        quote, source = _Text(written), self._text
        at = source.letters.find(quote.letters)
        while quote.letters and at >= 0:
            start, end = source.place_of(at), source.place_of(at + len(quote.letters) - 1) + 1
            if self._is_whole(start, end) and source.has_the_gaps_of(quote, at):
                return True
            at = source.letters.find(quote.letters, at + 1)
        return not quote.letters

    def _is_whole(self, start: int, end: int) -> bool:
        """Whether this part of the source cuts no word, number or code in two."""
        text = self._text.plain
        if _INSIDE_WORD.match(text, start) or _INSIDE_WORD.match(text, end):
            return False
        words = text[start:end].split()
        if (
            _DIGIT.search(text, start, end)
            and self._inside_number[start] | self._inside_number[end]
        ):
            return False
        if "@" in words[0] and _ADDRESS_BEGAN.match(text, start):
            return False
        if "@" in words[-1] and _ADDRESS_GOES_ON.match(text, end):
            return False
        if _DIGIT.search(words[0]) and _CODE_BEGAN.match(text, start):
            return ":" in words[0] and text[start - 1] == "-"  # as in "10:00-12:00"
        if _DIGIT.search(words[-1]) and _CODE_GOES_ON.match(text, end):
            # "$50/month" and "10:00-12:00" are no codes.
            is_amount = not re.search(_LETTER, words[-1]) and _UNIT.match(text, end)
            return bool(is_amount) or (":" in words[-1] and text[end] == "-")
        return True


class _Text:
    """A text as its `letters`, which are all its characters but the gaps between words."""

    def __init__(self, text: str) -> None:
        text = _BEFORE_A_POWER.sub("^", _SOFT_HYPHEN.sub("", text).translate(_PLAIN))
        self.plain = unicodedata.normalize("NFKC", text).casefold()
        #: For each word, where it starts among the letters, and in the plain text.
        self._starts, self._places = [0], [0]
        self._gaps: dict[int, str] = {}
        for gap in _GAP.finditer(self.plain):
            self._starts.append(self._starts[-1] + gap.start() - self._places[-1])
            self._places.append(gap.end())
            self._gaps[self._starts[-1]] = gap[0]
        self.letters = _GAP.sub("", self.plain)

    def place_of(self, letter: int) -> int:
        word = bisect.bisect_right(self._starts, letter) - 1
        return self._places[word] + letter - self._starts[word]

    def has_the_gaps_of(self, quote: _Text, at: int) -> bool:
        """A hyphen counts unless it ends a line. "1 2" is not "12", but an IBAN may be spaced."""
        is_long_code = re.search(r"\d{8}", quote.letters) is not None
        for position in range(1, len(quote.letters)):
            ours, theirs = self._gaps.get(at + position, ""), quote._gaps.get(position, "")
            if ("-" in ours) != ("-" in theirs) and not _ENDS_A_LINE.match(ours):
                return False
            is_in_digits = quote.letters[position - 1 : position + 1].isdecimal()
            if is_in_digits and bool(ours) != bool(theirs) and not is_long_code:
                return False
        return True


def _places(
    value: object, names: list[str], steps: tuple[Any, ...], with_empty_lists: bool = False
) -> Iterator[Place]:
    """Each single value at or below this path."""
    value = _one_level(value)
    if with_empty_lists and not names and value == []:
        yield steps, value
    elif isinstance(value, list):
        is_chosen = bool(names) and (names[0] == "*" or names[0].isdecimal())
        for position, item in enumerate(value):
            if not is_chosen or names[0] in ("*", str(position)):
                yield from _places(item, names[is_chosen:], (*steps, position), with_empty_lists)
    elif isinstance(value, dict):
        for key in value if not names or names[0] == "*" else names[:1]:
            yield from _places(value.get(key, _ABSENT), names[1:], (*steps, key), with_empty_lists)
    else:
        yield steps, _ABSENT if names and value is not None else value


def _lack_in(kind: Any, names: list[str]) -> str | None:
    """Why `_places` can find this path in no value of this type. None if it may."""
    origin, inner = typing.get_origin(kind), typing.get_args(kind)
    if not names:
        return None
    if origin is typing.Annotated:
        is_converted = any(hasattr(note, "func") for note in inner[1:])  # by a Pydantic validator
        return None if is_converted else _lack_in(inner[0], names)
    if origin in (list, tuple, set, frozenset, Sequence):
        names = names[1:] if names[0] == "*" or names[0].isdecimal() else names
    elif origin not in (typing.Union, types.UnionType):
        fields = _declared_fields(kind)
        if not fields or names[0] == "*":
            return None
        if names[0] in fields:
            return _lack_in(fields[names[0]], names[1:])
        return f"{kind.__name__} has only {listed(fields)}"
    lacks = [_lack_in(option, names) for option in inner if option not in (type(None), ...)]
    return lacks[0] if lacks and all(lacks) else None


def _declared_fields(kind: Any) -> dict[str, Any]:
    """Their types by name, if a value can have no other fields."""
    if not isinstance(kind, type):
        return {}
    record: Any = kind
    config = getattr(kind, "model_config", None) or getattr(kind, "__pydantic_config__", {})
    if config.get("extra") == "allow":
        return {}
    if hasattr(kind, "model_fields"):
        fields = {name: info.rebuild_annotation() for name, info in record.model_fields.items()}
        for validator in record.__pydantic_decorators__.field_validators.values():
            if validator.info.mode != "before":  # it may return another type
                fields.update((name, Any) for name in validator.info.fields if name in fields)
        return fields
    if not (dataclasses.is_dataclass(kind) or hasattr(kind, "__required_keys__")):
        return {}
    try:
        return typing.get_type_hints(kind)
    except (NameError, TypeError):  # it names a class that is local to a function
        return {}


def _one_level(value: object) -> Any:
    """A record as a dict under its fields' own names, and any collection as a list."""
    if isinstance(value, enum.Enum):
        return value.value
    if isinstance(value, tuple) and hasattr(value, "_asdict"):
        return value._asdict()
    if isinstance(value, (tuple, set, frozenset)):
        return list(value)
    return fields_of(value) if is_record(value) or isinstance(value, Mapping) else value
