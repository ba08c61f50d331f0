"""The objects that a function's code refers to, found without running it."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from types import CodeType, MethodType
from typing import Any

from feedback_middleware._callables.maybe_async import layers_of


def refers_to(function: object, other: object) -> bool:
    """Whether it names the other, or a function that the other wraps."""
    layers = {id(getattr(layer, "__func__", layer)) for layer in layers_of(other)}
    named = named_by(function, is_opaque=lambda value: False)
    return any(id(each.__func__ if type(each) is MethodType else each) in layers for each in named)


def named_by(function: object, is_opaque: Callable[[object], bool]) -> list[object]:
    """What it is bound to, its globals, and those attributes of these that its code names."""
    values: list[Any] = []
    names: set[str] = set()
    for layer in layers_of(function):
        values.append(layer)
        if isinstance(layer, functools.partial):
            values += [*layer.args, *layer.keywords.values()]
        elif hasattr(layer, "__globals__"):
            names.update(own := _names_in(layer.__code__))
            values += map(layer.__globals__.get, own)
            values += [*(layer.__defaults__ or ()), *(layer.__kwdefaults__ or {}).values()]
            for cell in layer.__closure__ or ():
                with contextlib.suppress(ValueError):  # it is assigned later
                    values.append(cell.cell_contents)
    named: dict[int, object] = {}
    while values:
        value = values.pop()
        if value is not None and id(value) not in named:
            named[id(value)] = value
            if type(value) is MethodType:
                values.append(value.__self__)
            elif not is_opaque(value):
                with contextlib.suppress(Exception):  # it has no attributes of its own
                    # LangGraph keeps a conditional edge in a named tuple.
                    held = value._asdict() if hasattr(type(value), "_asdict") else vars(value)
                    values += [type(value), *map(held.get, names)]
    return list(named.values())


def _names_in(code: CodeType) -> list[str]:
    inner = (constant for constant in code.co_consts if isinstance(constant, CodeType))
    return [*code.co_names, *(name for each in inner for name in _names_in(each))]
