"""What any value holds, for a `Walk`, and how to put a changed copy together.

Data is taken apart, whatever its container. What could be read only by running it or using it up
is refused.
"""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import datetime
import functools
import inspect
import io
import sys
import types
from collections import UserDict, UserList, deque
from collections.abc import AsyncIterable, Awaitable, Collection, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from feedback_middleware._support.objects import (
    COLLECTIONS,
    fields_of,
    has_own_text,
    is_model,
    parts_of,
    with_parts,
)
from feedback_middleware.exceptions import ConfigurationError

SEQUENCES = (list, tuple, deque, UserList)
CONTAINERS = (Mapping, *COLLECTIONS, deque, UserList)

_PLAIN = (str, bytes, dict, *COLLECTIONS)
_ATTRIBUTES = (property, functools.cached_property, types.MemberDescriptorType)
#: Their time zones are named by an offset or by the standard list, and so hold nobody's words.
_ZONE_PACKAGES = ("zoneinfo", "pytz", "dateutil", "pendulum", "pydantic_core")


def rebuilt(value: object, parts: dict[Any, Any], changes: dict[Any, Any]) -> Any:
    """The value itself if nothing differs, else a copy, of the same type where one can be made."""
    if not (changes := {key: part for key, part in changes.items() if part is not parts[key]}):
        return value
    try:
        if isinstance(value, (dict, UserDict, deque, UserList)) and type(value) is not dict:
            twin = copy.copy(value)
            with contextlib.suppress(TypeError):  # it is frozen
                for key, part in changes.items():
                    twin[key] = part
                return twin
        return with_parts(value, parts, changes)
    except (TypeError, AttributeError, copy.Error) as error:
        raise ConfigurationError(
            f"A {type(value).__name__} holds a text that must be replaced, but it cannot be "
            f"copied. Use a string, a dict or a dataclass in its place, or give it a `__copy__`."
        ) from error


class Contents(NamedTuple):
    """`read_only` holds text that can be checked but not replaced, such as properties."""

    settable: dict[Any, Any]
    read_only: Iterable[Any] = ()


def contents_of(value: Any, *, on_input: bool) -> Contents:
    """All that a value holds. Raises if some could be read only by using it up or running it."""
    if isinstance(value, CONTAINERS):
        return Contents(dict(enumerate(value)) if isinstance(value, SEQUENCES) else parts_of(value))
    if on_input and _is_empty_of_text(value):
        return Contents({})
    if on_input and isinstance(value, (io.StringIO, io.BytesIO)):
        return Contents({}, [value.getvalue()])
    if on_input and isinstance(value, (Iterator, AsyncIterable, Awaitable)):
        raise ConfigurationError(
            f"An argument holds a {type(value).__name__}, which cannot be checked or masked "
            f"without using it up. Read it first, and pass its text, its bytes or a list. If no "
            f"prompt is made from it, pass a function that gives it, as in `source=lambda: source`."
        )
    _load_columns(value)
    if is_model(value) or dataclasses.is_dataclass(value):
        # It may also have been given attributes that it does not declare.
        parts = {**parts_of(value), **getattr(value, "__dict__", {})}
        return Contents(parts, _attributes(value, on_input))
    if isinstance(value, (Iterator, AsyncIterable, Awaitable)):
        raise _unreadable(value, "Read it to its end first, and pass on its text or a list")
    if hasattr(value, "status_code") and hasattr(value, "headers") and not hasattr(value, "body"):
        raise ConfigurationError(
            f"A {type(value).__name__} is an HTTP response, whose body would go unread. Take the "
            f"answer out with extract=, such as extract=lambda response: response.json()."
        )
    if hasattr(type(value), "__array__"):  # printing it would leave rows out
        array = value.__array__()
        return Contents({}, [] if array.dtype.kind in "bcf" else [array.tolist(), str(value)])
    if hasattr(type(value), "__array_interface__"):  # an image
        return Contents({})
    return _contents_of_object(value, on_input)


def _is_empty_of_text(value: object) -> bool:
    if isinstance(value, io.IOBase):
        return value.closed or not value.readable()
    return isinstance(value, range)


def _load_columns(value: object) -> None:
    """After a commit, a row of SQLAlchemy's holds nothing until its columns are asked for."""
    mapper = getattr(type(value), "__mapper__", None)
    for column in getattr(mapper, "column_attrs", ()):
        with contextlib.suppress(Exception):  # then it gives the caller nothing either
            getattr(value, column.key)


def _contents_of_object(value: object, on_input: bool) -> Contents:
    read_only: list[Any] = [str(value)] if has_own_text(value) else []
    if isinstance(value, Collection):
        read_only += value
    elif read_only and _is_standard(type(value)) and not isinstance(value, BaseException):
        zone = _zone_of(value) if on_input else []
        return Contents({}, read_only + zone)  # a date, a path, a decimal
    own = {} if inspect.ismodule(value) else fields_of(value)
    public = {name: part for name, part in own.items() if not name.startswith("_")}
    if on_input:
        own_classes = (kind for kind in type(value).__mro__ if not _is_standard(kind))
        if not read_only and any("__repr__" in vars(kind) for kind in own_classes):
            read_only.append(repr(value))  # which is how a prompt would show it
        return Contents(public, read_only + _attributes(value, True))
    read_only += _attributes(value, False)
    is_lazy = isinstance(value, Iterable) and not isinstance(value, Collection)
    shows_nothing = not (
        public or read_only or isinstance(value, (Collection, types.SimpleNamespace))
    )
    if callable(value) or shows_nothing or (is_lazy and not hasattr(value, "__fields__")):
        raise _unreadable(value, "Return a string, plain data or a supported provider's response")
    # A method may hand these out.
    return Contents(
        {name: p for name, p in own.items() if name in public or type(p) in _PLAIN}, read_only
    )


def _zone_of(value: object) -> list[str]:
    """A time's `repr` shows its zone, and a prompt shows that of whatever is in a list."""
    zone = getattr(value, "tzinfo", None)
    if zone is None or type(zone).__module__.startswith(_ZONE_PACKAGES):
        return []
    if type(zone) is datetime.timezone and str(zone) == str(type(zone)(zone.utcoffset(None))):
        return []  # it has no name but its offset
    return [repr(zone)]


def shown_of_private(value: object, sdks: tuple[str, ...]) -> list[Any]:
    """No SDK sends a model's private attributes, but a class of one's own may show them."""
    if not getattr(type(value), "__private_attributes__", None):
        return []
    shown = []
    for base in type(value).__mro__[:-1]:
        if base.__module__.startswith(("pydantic.", *sdks)):
            continue
        for name, member in vars(base).items():
            with contextlib.suppress(Exception):  # then it gives the caller nothing either
                if name in ("__repr__", "__str__"):
                    shown.append(member(value))
                elif isinstance(member, _ATTRIBUTES) and not name.startswith("_"):
                    shown.append(getattr(value, name))
    return [part for part in shown if isinstance(part, _PLAIN)]


def _attributes(value: object, on_input: bool) -> list[Any]:
    """The values of its public properties and slots."""
    kind: type = type(value)
    found = []
    for name in _attribute_names(kind):
        with contextlib.suppress(Exception):  # then it gives the caller nothing either
            found.append(getattr(value, name))
    if on_input:
        return [part for part in found if isinstance(part, _PLAIN)]
    # An address's `parent` has a parent, and so on for ever.
    return [part for part in found if type(part) is not type(value) or not has_own_text(part)]


@functools.lru_cache(maxsize=1024)
def _attribute_names(kind: type) -> tuple[str, ...]:
    bases = (base for base in kind.__mro__ if not _is_standard(base))
    declared = {field.name for field in getattr(kind, "__dataclass_fields__", {}).values()}
    return tuple(
        name
        for base in bases
        if base.__name__ != "BaseModel"
        for name, member in vars(base).items()
        if isinstance(member, _ATTRIBUTES) and not name.startswith("_") and name not in declared
    )


def _is_standard(kind: type) -> bool:
    return kind.__module__.partition(".")[0] in sys.stdlib_module_names


def _unreadable(value: object, fix: str) -> ConfigurationError:
    return ConfigurationError(
        f"Cannot read text from a {type(value).__name__}, so it cannot be checked. {fix}, or take "
        f"the answer out with extract=."
    )
