"""Read a JSON document, and edit it without changing the parts that are not edited.

`walk` and `levels` are the ways through all of a document.
`loads` and `dumps` keep every number as it was written, where a float would round it. `locate`
follows a dotted path such as "items.17.amount" into such a document.
"""

from __future__ import annotations

import contextlib
import functools
import json
import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, NamedTuple

from feedback_middleware._support.objects import SCALARS, is_mapping

Path = tuple[Any, ...]
#: The path that has no steps.
WHOLE_VALUE = "(the whole value)"
_MOST_EXACT_DIGITS = 15


@dataclass(frozen=True, slots=True)
class _Number:
    written: str


class RoundedFloat(float):
    """A number with more digits than a float holds. `dumps` writes them all."""

    written = ""


def read_float(written: str) -> float:
    """For `parse_float`, where the reader needs real floats."""
    number = float(written)
    if len(written) <= _MOST_EXACT_DIGITS or repr(number) == written:
        return number
    rounded = RoundedFloat(number)
    rounded.written = written
    return rounded


loads = json.JSONDecoder(strict=False, parse_float=_Number).decode
_encode = json.JSONEncoder(ensure_ascii=False).encode


def dumps(data: object) -> str:
    if isinstance(data, dict):
        return "{" + ", ".join([f"{dumps(key)}: {dumps(part)}" for key, part in data.items()]) + "}"
    if isinstance(data, list):
        return "[" + ", ".join([dumps(item) for item in data]) + "]"
    if isinstance(data, (_Number, RoundedFloat)):
        return data.written
    return str(data) if type(data) is int else _encode(data)


def with_numbers_quoted(source: str, is_wanted: Callable[[Path], bool]) -> str:
    """The document with a string for each number at such a path that a float would hold."""
    data = loads(source)
    numbers = [(path, part) for path, part in walk(data) if isinstance(part, _Number)]
    wanted = [(path, number) for path, number in numbers if is_wanted(path)]
    for path, number in wanted:
        if not path:
            return dumps(number.written)
        functools.reduce(operator.getitem, path[:-1], data)[path[-1]] = number.written
    return dumps(data) if wanted else source


def walk(data: object) -> Iterator[tuple[Path, Any]]:
    """The value and all that is inside it, each with its path, in the order in which they stand."""
    waiting: list[tuple[Path, Any]] = [((), data)]
    while waiting:
        path, part = place = waiting.pop()
        yield place
        if isinstance(part, (list, tuple)):
            waiting += [((*path, at), item) for at, item in enumerate(part)][::-1]
        elif not isinstance(part, (str, int, float)) and is_mapping(part):
            waiting += [((*path, key), item) for key, item in part.items()][::-1]


def levels(data: object) -> Iterator[list[Any]]:
    """What `walk` gives, by depth and with no paths, which cost more than all the rest."""
    level: list[Any] = [data]
    while level:
        yield level
        inner: list[Any] = []
        for part in level:
            if isinstance(part, SCALARS):
                continue
            if isinstance(part, (list, tuple)):
                inner += part
            elif is_mapping(part):
                inner += part.values()
        level = inner


def scalars_in(data: object) -> Iterator[Any]:
    return (part for _, part in walk(data) if not isinstance(part, (dict, list, tuple)))


def is_same(one: object, other: object) -> bool:
    """Whether two loaded values are the same JSON. 7.50 is 7.5, but `true` is not 1."""
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(is_same(one[key], other[key]) for key in one)
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(is_same, one, other))
    if type(one) is type(other) and one == other:
        return True
    if {type(one), type(other)} <= {int, _Number}:
        with contextlib.suppress(ArithmeticError):  # an exponent beyond all measure
            return Decimal(dumps(one)) == Decimal(dumps(other))
    return False


class Place(NamedTuple):
    """`steps` lead as far as the path could be followed, and `unknown` are its other names."""

    steps: Path
    unknown: tuple[str, ...]


def locate(data: Any, path: str) -> Place:
    """A name that leads nowhere is passed over. It may be a missing key, or a union's member.

    The tag of a tagged union is no such name: it is the value of one of the object's fields.
    """
    names = [] if path == WHOLE_VALUE else path.split(".")
    steps, unknown, at = [], [], 0
    while at < len(names):
        step: Any = None
        if isinstance(data, dict):  # a key may have dots of its own
            keys = (".".join(names[at:end]) for end in range(at + 1, min(len(names), at + 9) + 1))
            step = next((key for key in keys if key in data), None)
        elif isinstance(data, list) and names[at].isdecimal() and len(names[at]) < 10:
            step = int(names[at]) if int(names[at]) < len(data) else None
        if step is not None:
            steps.append(step)
            data = data[step]
        elif not (isinstance(data, dict) and names[at] in data.values()):
            unknown.append(names[at])
        at += str(step).count(".") + 1
    return Place(tuple(steps), tuple(unknown))
