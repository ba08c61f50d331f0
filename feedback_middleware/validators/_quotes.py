"""`quotes_from`: extracted values really stand in the text that they came from.

Texts are compared without white space, letter case and typography, and numbers by their value.
"""

from __future__ import annotations

import enum
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from decimal import Decimal
from typing import Any

from feedback_middleware._callables.callbacks import factory
from feedback_middleware._checks.check import Check
from feedback_middleware._support.objects import fields_of, is_record
from feedback_middleware._types.failures import Rejection
from feedback_middleware._types.records import AttemptHistory, Call
from feedback_middleware.adapters._api import texts_in, tool_calls_of
from feedback_middleware.exceptions import ConfigurationError, RetryableFailure
from feedback_middleware.validators._base import answer_text, as_list, is_written, listed, quoted
from feedback_middleware.validators._schema_feedback import (
    WHOLE_VALUE,
    Problem,
    bullets,
    dotted,
    with_wanted,
)
from feedback_middleware.validators._structured import json_in

Place = tuple[tuple[Any, ...], Any]
_ABSENT: Any = object()
# Models straighten the typography of what they copy, and drop what they cannot see.
_PLAIN = str.maketrans(
    "\u2018\u2019\u201c\u201d\u2010\u2013\u2014\u2212",
    "''\"\"----",
    "\u00ad\u200b\u200c\u200d\u200e\u200f\u2060\ufeff",
)
_STARTS_AS_JSON = re.compile(r'(?:```\w*\s*)?(?:\{|\[\s*["{])')
_NUMBER = re.compile(r"[0-9]{1,3}(?:,[0-9]{3})+(?![0-9])(?:\.[0-9]+)?|[0-9]+(?:\.[0-9]+)?")


@factory
def quotes_from(argument: str, fields: str | Iterable[str] | None = None) -> Check:
    """The values of these fields occur in an argument's text, white space and letter case aside.

    Args:
        argument: The name of the function's parameter that holds the source.
        fields: Dotted paths such as "claims.quote", which go through every item of a list. By
            default, every text in a parsed value, or the whole of an answer that is text.
    """
    if not (isinstance(argument, str) and argument):
        raise ConfigurationError(f"quotes_from() takes a parameter's name first; got {argument!r}.")
    return _QuotesFrom(argument, [] if fields is None else as_list("quotes_from", (fields,)))


class _QuotesFrom(Check):
    name = "quotes_from"
    rule: str

    def __init__(self, argument: str, fields: list[str]) -> None:
        self._argument, self._fields = argument, fields
        what = f"the values of {listed(fields)}" if fields else "your answer"
        self.rule = f"Copy {what} word for word from the text that you were given."

    async def check(self, output: Any, history: AttemptHistory, call: Call) -> None:
        source = _Source(self._source_text(call))
        try:
            data = self._data(output, call)
        except RetryableFailure as failure:
            raise with_wanted(failure, self.rule) from None
        problems = []
        for path in self._fields or [""]:
            for steps, value in _places(data, path.split(".") if path else [], ()):
                is_asked = bool(path) or isinstance(value, str)
                if is_asked and (fault := source.fault_in(value)):
                    problems.append(Problem(dotted(steps), fault, path or WHOLE_VALUE))
        if problems:
            faults = bullets("These must be quotations:", problems)
            fields = (problem.field for problem in problems)
            feedback = f"{faults}\n{self.rule}"
            raise Rejection(faults, feedback=feedback, wanted=self.rule, fields=fields)

    def _source_text(self, call: Call) -> str:
        if self._argument not in call.arguments:
            raise ConfigurationError(
                f"quotes_from({self._argument!r}) needs an argument of that name, but the call has "
                f"{listed(call.arguments) or 'none'}."
            )
        return "\n".join(texts_in(call.arguments[self._argument], on_input=True, whose="all"))

    def _data(self, output: Any, call: Call) -> Any:
        if not is_written(output):
            texts_in(output)  # for its limits on size and depth
            return output
        text = answer_text(output, call).strip()
        if self._fields or tool_calls_of(output) or _STARTS_AS_JSON.match(text):
            return json_in(output, call).value
        return text.strip('"\u201c\u201d')


class _Source:
    def __init__(self, text: str) -> None:
        self._text = _comparable(text)
        self._numbers = {Decimal(number.replace(",", "")) for number in _NUMBER.findall(text)}

    def fault_in(self, value: Any) -> str | None:
        if value is _ABSENT:
            return "is missing. Give null if the text has none"
        if isinstance(value, (int, float, Decimal)) and not isinstance(value, bool):
            is_there = Decimal(str(value)).copy_abs() in self._numbers  # 1200.5 is "1,200.50"
        else:
            is_there = value is None or _comparable(str(value)) in self._text
        return None if is_there else f"{quoted(value, 120)} is not in the text"


def _comparable(text: str) -> str:
    return "".join(unicodedata.normalize("NFKC", text).translate(_PLAIN).casefold().split())


def _places(value: Any, names: list[str], steps: tuple[Any, ...]) -> Iterator[Place]:
    """Each single value at or below this path."""
    value = _one_level(value)
    if isinstance(value, list):
        is_chosen = bool(names) and (names[0] == "*" or names[0].isdecimal())
        for position, item in enumerate(value):
            if not is_chosen or names[0] in ("*", str(position)):
                yield from _places(item, names[is_chosen:], (*steps, position))
    elif isinstance(value, dict):
        for key in value if not names or names[0] == "*" else names[:1]:
            yield from _places(value.get(key, _ABSENT), names[1:], (*steps, key))
    else:
        yield steps, _ABSENT if names and value is not None else value


def _one_level(value: Any) -> Any:
    """A record as a dict under its fields' own names, and any collection as a list."""
    if isinstance(value, enum.Enum):
        return value.value
    if isinstance(value, tuple) and hasattr(value, "_asdict"):
        return value._asdict()
    if isinstance(value, (tuple, set, frozenset)):
        return list(value)
    return fields_of(value) if is_record(value) or isinstance(value, Mapping) else value
