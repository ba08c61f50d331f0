"""Describe what a function is bound to, in a way that is the same in every process.

That is the values in its closure and its partials, and those of the functions among them. Its
decorators may differ from one process to the next, so only their texts and ids count.
"""

from __future__ import annotations

import contextlib
import enum
import functools
import hashlib
import inspect
import json
import os
import uuid
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterator, Mapping
from datetime import date, datetime
from decimal import Decimal
from types import FunctionType, MethodType
from typing import Any, TypeGuard

from feedback_middleware._callables.callbacks import name_of
from feedback_middleware._callables.maybe_async import layers_of
from feedback_middleware._callables.wrapping import Wrapper
from feedback_middleware._support.clients import is_client, is_credential
from feedback_middleware._support.objects import fields_of
from feedback_middleware.oversight._contents import (
    bound_to,
    credentials_of,
    readable_data_of,
)
from feedback_middleware.oversight._receiver import identity_of

LEVELS = 3
_NAMES = (str, uuid.UUID, os.PathLike)
_COLLECTIONS = (list, tuple, deque, set, frozenset, dict, defaultdict, OrderedDict)
#: Bound values of these types are compared by all that they hold.
_CONTENTS = (*_COLLECTIONS, float, Decimal, date, datetime, bytes)
#: Tells the names that a description leaves out.
LeavesOut = Callable[[str], object]


def digest_of(data: object) -> str:
    return hashlib.sha256(json.dumps(data, sort_keys=True).encode()).hexdigest()[:16]


def beside_self(bound: dict[str, Any], function: object) -> dict[str, Any]:
    """A method's `self` is compared apart, and a decorator's is nobody's. Any other stays."""
    layers = layers_of(function)
    methods = {str(at) for at, layer in enumerate(layers) if inspect.ismethod(layer)}
    left_out = {f"{at} self" for at in methods | _decorators_in(function)}
    return {name: value for name, value in bound.items() if name not in left_out}


def _decorators_in(function: object) -> set[str]:
    """The numbers of those layers, with which the names of their bound values begin."""
    *outer, _ = layers_of(function)
    return {str(at) for at, layer in enumerate(outer) if inspect.isfunction(layer)}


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


def own_values(function: Callable[..., Any]) -> dict[str, Any]:
    """What it is bound to, without what its decorators are."""
    decorators = _decorators_in(function)
    return {k: v for k, v in bound_to(function).items() if k.partition(" ")[0] not in decorators}


def contents_digest(bound: dict[str, Any]) -> str:
    contents = {name: value for name, value in bound.items() if type(value) in _CONTENTS}
    return readable_data_of(contents) if contents else ""


def helpers_among(bound: dict[str, Any]) -> dict[str, str]:
    """For each function among them or further in, a digest of its name and of its own values."""
    helpers: dict[str, str] = {}
    read: dict[int, str] = {}  # many paths may lead to one function
    places = [("", bound, LEVELS)]
    for path, values, levels in places:
        for name, value in _functions_in(values) if levels else ():
            place = f"{path} {name} {name_of(value, '__qualname__')}"
            if id(value) not in read:
                inner = own_values(value)
                held = [data_among(inner), contents_digest(inner), credentials_of(inner)]
                read[id(value)] = digest_of(held) if any(held) else ""
                places.append((place, inner, levels - 1))
            helpers[digest_of(place)] = read[id(value)]
    return helpers


def _functions_in(bound: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """Those among them, and those in their attributes, where a framework's tool keeps its own."""
    for name, value in bound.items():
        if _is_helper(value):
            yield name, value
            continue
        with contextlib.suppress(Exception):  # such as a framework's proxy, outside a request
            if not (inspect.ismodule(value) or isinstance(value, type)):
                attributes = vars(value).copy().items()
                yield from ((f"{name}.{key}", part) for key, part in attributes if _is_helper(part))


def _is_helper(value: object) -> bool:
    """A function, also under a decorator that makes an object of it, as `functools.cache` does."""
    if _is_function(value) or issubclass(type(value), Wrapper):
        return True
    return _is_function(inspect.getattr_static(value, "__wrapped__", None))


def _is_function(value: object) -> TypeGuard[Callable[..., Any]]:
    return type(value) in (FunctionType, MethodType, functools.partial)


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
    if _is_function(value):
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
