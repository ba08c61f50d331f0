"""Describe what a function is bound to, in a way that is the same in every process.

That is the values in its closure and its partials, and those of the functions among them. Its
decorators may differ from one process to the next, so only their texts and ids count.

Keys and pending approvals keep these digests, so they are part of the store's format.
"""

from __future__ import annotations

import contextlib
import datetime
import enum
import functools
import hashlib
import inspect
import json
import numbers
import os
import uuid
from collections.abc import Callable, Iterator, Mapping
from types import FunctionType, MethodType
from typing import Any

from feedback_middleware._callables.arguments import bound_by_name
from feedback_middleware._callables.callbacks import name_of
from feedback_middleware._callables.maybe_async import layers_of
from feedback_middleware._support.clients import is_client, is_credential
from feedback_middleware._support.objects import fields_of
from feedback_middleware.oversight._contents import (
    attributes_of,
    bound_to,
    credentials_of,
    is_row,
    readable_data_of,
)
from feedback_middleware.oversight._receiver import identity_of

LEVELS = 3
_ATTRIBUTE_LEVELS = 2
_NAMES = (str, uuid.UUID, os.PathLike)
#: A bound value of these kinds, or from these modules, is compared by all that it holds. Other
#: collections, such as tables, fill caches as they are read.
_CONTENTS = (list, set, dict, numbers.Number, datetime.date, datetime.timedelta)
_OF_CONTENTS = ("builtins", "collections", "datetime", "pydantic.networks")
#: Tells the names that a description leaves out.
LeavesOut = Callable[[str], object]


def digest_of(data: object) -> str:
    return hashlib.sha256(json.dumps(data, sort_keys=True).encode()).hexdigest()[:16]


def beside_self(bound: dict[str, Any], function: object) -> dict[str, Any]:
    """A method's `self` is compared apart, and a decorator's is nobody's. A closure's stays."""
    *outer, innermost = layers_of(function)
    own = f"{len(outer)} self" if inspect.isfunction(innermost) else None
    return {k: v for k, v in bound.items() if k == own or not k.endswith(" self")}


def data_among(bound: dict[str, Any]) -> dict[str, Any]:
    """What could say whom a factory made the function for."""
    data = {}
    for name, value in bound.items():
        if is_credential(name):
            continue
        with contextlib.suppress(Exception):  # such as a framework's proxy, outside a request
            if isinstance(value, (*_NAMES, int, enum.Enum)):
                data[name] = _what_names(value, 0, is_credential)
            elif not (callable(value) or is_client(value)) and (identity := identity_of(value)):
                data[name] = identity
    return data


def held_by(function: Callable[..., Any]) -> dict[str, str]:
    """Digests of its own contents and of each helper's values, by a digest of where they are."""
    own = _own_values(function)
    held = {"own": _contents_of(own)}
    if "self" in (keywords := bound_by_name(function)):  # which `beside_self` leaves out
        held["self"] = digest_of([data_among(keywords), credentials_of(keywords)])
    read: dict[int, str] = {}  # many paths may lead to one helper
    places = [("", own, LEVELS)]
    for path, values, levels in places:
        for name, helper in _helpers_in(values, _ATTRIBUTE_LEVELS) if levels else ():
            with contextlib.suppress(Exception):  # such as a framework's proxy, outside a request
                named = helper if _is_or_wraps_a_function(helper) else type(helper)
                place = f"{path} {name} {name_of(named, '__qualname__')}"
                if id(helper) not in read:
                    read[id(helper)], inner = _read_helper(helper)
                    places.append((place, inner, levels - 1))
                held[digest_of(place)] = read[id(helper)]
    return held


def _read_helper(helper: Any) -> tuple[str, dict[str, Any]]:
    """A digest of its values, and those among which its own helpers may be."""
    if not _is_or_wraps_a_function(helper):
        return digest_of(identity_of(helper)), {}
    own = _own_values(helper)
    if inspect.isbuiltin(helper):
        own = {"self": helper.__self__}
    named = data_among(beside_self(bound_to(helper), helper) | own)
    held = [named, _contents_of(own), credentials_of(own)]
    return digest_of(held) if any(held) else "", own


def _own_values(function: Callable[..., Any]) -> dict[str, Any]:
    """What it is bound to, without what its decorators are."""
    *outer, _ = layers_of(function)
    decorators = {str(at) for at, layer in enumerate(outer) if inspect.isfunction(layer)}
    return {k: v for k, v in bound_to(function).items() if k.partition(" ")[0] not in decorators}


def _contents_of(bound: dict[str, Any]) -> str:
    contents = {name: value for name, value in bound.items() if _is_content(value)}
    return readable_data_of(contents) if contents else ""


def _is_content(value: object) -> bool:
    kind = type(value)
    if not (issubclass(kind, _CONTENTS) or kind.__module__ in _OF_CONTENTS or is_row(value)):
        return False
    return not (value is None or callable(value) or inspect.ismodule(value))


def _helpers_in(values: dict[str, Any], levels: int) -> Iterator[tuple[str, Any]]:
    """The functions and callable objects among them, or in their attributes."""
    for name, value in values.items():
        with contextlib.suppress(Exception):  # such as a framework's proxy, outside a request
            if isinstance(value, type) or inspect.ismodule(value):
                continue
            is_function = _is_or_wraps_a_function(value)
            if is_function or (callable(value) and not is_client(value)):
                yield name, value
            if levels and not is_function:
                parts = {f"{name}.{key}": part for key, part in attributes_of(value).items()}
                yield from _helpers_in(parts, levels - 1)


def _is_or_wraps_a_function(value: object) -> bool:
    """A decorator may make an object of it, as `functools.cache` does."""
    wrapped = inspect.getattr_static(value, "__wrapped__", None)  # a lazy object must stay unloaded
    kinds = (FunctionType, MethodType, functools.partial)
    return type(value) in kinds or inspect.isbuiltin(value) or wrapped is not None


def described_by_name(values: dict[str, Any], levels: int, leaves_out: LeavesOut) -> dict[str, Any]:
    return {k: described(v, levels, leaves_out) for k, v in values.items() if not leaves_out(k)}


def described(value: object, levels: int, leaves_out: LeavesOut) -> Any:
    try:
        return _what_names(value, levels, leaves_out)
    except Exception:  # such as a framework's proxy, outside a request
        return None


def _what_names(value: object, levels: int, leaves_out: LeavesOut) -> Any:
    """What is the same in every process. Lists and counters are state, and are left out."""
    if isinstance(value, int):
        return hex(value)  # Python refuses to print one of thousands of decimal digits
    if isinstance(value, (*_NAMES, enum.Enum)):
        return str(value)
    if isinstance(value, type) or inspect.ismodule(value):
        return value.__name__
    if inspect.isfunction(value) or inspect.ismethod(value) or type(value) is functools.partial:
        inner = described_by_name(bound_to(value), levels - 1, leaves_out) if levels else None
        return [name_of(value, "__qualname__"), inner]
    if inspect.isbuiltin(value) or isinstance(value, (list, dict, set)):
        return None
    if isinstance(value, tuple):
        return [described(item, levels - 1, leaves_out) for item in value] if levels else None
    if isinstance(value, Mapping):  # reading one could be a request to a server
        return type(value).__name__
    naming = {
        str(name): part
        for name, part in fields_of(value).items()
        if isinstance(part, _NAMES) or (type(part) is int and str(name).endswith(("id", "number")))
    }
    return [type(value).__name__, described_by_name(naming, 0, leaves_out)]
