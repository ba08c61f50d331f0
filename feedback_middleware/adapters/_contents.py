"""What any value holds, for the walk in `_rewrite`, and how to put a changed copy together.

Data is taken apart, whatever its container. What could be read only by running it or using it up
is refused. A request may also hold clients, which no model sees, and `is_client` tells those.
"""

from __future__ import annotations

import contextlib
import copy
import dataclasses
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
    is_from,
    is_model,
    is_record,
    parts_of,
    with_parts,
)
from feedback_middleware.adapters._registry import all_adapters
from feedback_middleware.exceptions import ConfigurationError

SEQUENCES = (list, tuple, deque, UserList)
CONTAINERS = (Mapping, *COLLECTIONS, deque, UserList)

_PLAIN = (str, bytes, dict, *COLLECTIONS)
_ATTRIBUTES = (property, functools.cached_property, types.MemberDescriptorType)
#: What a connection, a session, a cursor, a chain or a web request has, and data has not.
_CLIENT_METHODS = ("__enter__", "__aenter__", "execute", "invoke", "receive")
_CLIENT_FIELDS = {"api_key", "_api_key", "base_url", "_base_url"}


def is_client(value: Any) -> bool:
    """Whether an argument is something to work with, and nothing that a prompt is made from."""
    kind = type(value)
    if kind in _PLAIN or isinstance(value, (str, bytes, memoryview, int, float, BaseException)):
        return False
    if is_record(value):  # a framework's model is one, and has a client inside
        return hasattr(kind, "invoke") or {"api_key", "model"} <= fields_of(value).keys()
    if isinstance(value, io.IOBase):
        return value.closed or not value.readable()
    if isinstance(value, (Iterator, AsyncIterable, Awaitable)):
        return hasattr(kind, "execute")
    if callable(value) or inspect.ismodule(value) or isinstance(value, range):
        return True
    if _is_standard(kind) and not is_from(value, ("types", "argparse")):  # those have namespaces
        return not (has_own_text(value) or isinstance(value, Collection))  # a logger, a lock
    return (
        any(is_from(value, adapter.packages) for adapter in all_adapters())
        or any(hasattr(kind, method) for method in _CLIENT_METHODS)
        or not _CLIENT_FIELDS.isdisjoint(getattr(value, "__dict__", ()))
    )


def rebuilt(value: Any, parts: dict[Any, Any], changes: dict[Any, Any]) -> Any:
    """The value itself if nothing differs, else a copy, of the same type where one can be made."""
    if not (changes := {key: part for key, part in changes.items() if part is not parts[key]}):
        return value
    if isinstance(value, (dict, UserDict, deque, UserList)) and type(value) is not dict:
        twin = copy.copy(value)
        with contextlib.suppress(TypeError):  # it is frozen
            for key, part in changes.items():
                twin[key] = part
            return twin
    return with_parts(value, parts, changes)


class Contents(NamedTuple):
    """`fixed` is what the value also shows, and a copy cannot be given."""

    settable: dict[Any, Any]
    fixed: Iterable[Any] = ()


def contents_of(value: Any, *, on_input: bool) -> Contents:
    """All that a value holds. Raises if some could be read only by using it up or running it."""
    if isinstance(value, CONTAINERS):
        return Contents(dict(enumerate(value)) if isinstance(value, SEQUENCES) else parts_of(value))
    if on_input and isinstance(value, (io.StringIO, io.BytesIO)):
        return Contents({}, [value.getvalue()])
    if on_input and isinstance(value, (Iterator, AsyncIterable, Awaitable)):
        raise ConfigurationError(
            f"An argument holds a {type(value).__name__}, which cannot be checked or masked "
            f"without using it up. Read it first, and pass its text, its bytes or a list."
        )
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


def _contents_of_object(value: Any, on_input: bool) -> Contents:
    fixed: list[Any] = [str(value)] if has_own_text(value) else []
    if isinstance(value, Collection):
        fixed += value
    elif fixed and _is_standard(type(value)) and not isinstance(value, BaseException):
        return Contents({}, fixed)  # a date, a path, a decimal
    own = {} if inspect.ismodule(value) else fields_of(value)
    public = {name: part for name, part in own.items() if not name.startswith("_")}
    if on_input:
        public = {name: part for name, part in public.items() if not isinstance(part, Iterator)}
        own_classes = (kind for kind in type(value).__mro__ if not _is_standard(kind))
        if not fixed and any("__repr__" in vars(kind) for kind in own_classes):
            fixed.append(repr(value))  # which is how a prompt would show it
        return Contents(public, fixed + _attributes(value, True))
    fixed += _attributes(value, False)
    is_lazy = isinstance(value, Iterable) and not isinstance(value, Collection)
    shows_nothing = not (public or fixed or isinstance(value, (Collection, types.SimpleNamespace)))
    if callable(value) or shows_nothing or (is_lazy and not hasattr(value, "__fields__")):
        raise _unreadable(value, "Return a string, plain data or a supported provider's response")
    # A method may hand these out.
    return Contents(
        {name: p for name, p in own.items() if name in public or type(p) in _PLAIN}, fixed
    )


def _attributes(value: Any, on_input: bool) -> list[Any]:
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


def _unreadable(value: Any, fix: str) -> ConfigurationError:
    return ConfigurationError(
        f"Cannot read text from a {type(value).__name__}, so it cannot be checked. {fix}, or take "
        f"the answer out with extract=."
    )
