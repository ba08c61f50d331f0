"""The other names of a credential, which a Pydantic model declares.

A field is a credential if its name or any of its aliases is a credential's, or if its type is a
secret, as `SecretStr` is. Each of its names then counts as a credential's.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import sys
import typing
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from feedback_middleware._support.clients import is_credential_in_data
from feedback_middleware._support.objects import descends_from
from feedback_middleware.adapters._api import sdk_packages

#: From a name that is no credential's to one that is.
Aliases = Mapping[str, str]


@functools.lru_cache(maxsize=4096)
def aliases_of(kind: type) -> Aliases:
    """Those of a model's own fields."""
    aliases: dict[str, str] = {}
    for name, field in _fields_of(kind).items():
        names = [name, *_names_in(field.validation_alias), *_names_in(field.serialization_alias)]
        credentials = [each for each in names if is_credential_in_data(each)]
        if any(hasattr(each, "get_secret_value") for each in _classes_in(field.annotation)):
            credentials.append("secret")
        if credentials:
            aliases |= {each: credentials[0] for each in names if each not in credentials}
    return aliases


def aliases_within(annotations: Iterable[object]) -> Aliases:
    """Those of every model that these name, at any depth."""
    aliases: dict[str, str] = {}
    for annotation in annotations:
        for kind in _classes_in(annotation):
            aliases |= _aliases_below(kind)
    return aliases


@functools.lru_cache(maxsize=4096)
def _aliases_below(top: type) -> Aliases:
    aliases: dict[str, str] = {}
    seen, waiting = {top}, [top]
    while waiting:
        kind = waiting.pop()
        aliases |= aliases_of(kind)
        for field in _fields_of(kind).values():
            inner = set(_classes_in(field.annotation)) - seen
            seen |= inner
            waiting += inner
    return aliases


def _fields_of(kind: type) -> Mapping[str, Any]:
    """Of a model, and as Pydantic would read a program's dataclass, TypedDict or named tuple."""
    fields = getattr(kind, "__pydantic_fields__", None) or getattr(kind, "model_fields", None)
    if isinstance(fields, dict):
        return fields
    pydantic = sys.modules.get("pydantic.fields")
    is_record = dataclasses.is_dataclass(kind) or issubclass(kind, (dict, tuple))
    # An SDK has hundreds of TypedDicts, which would take long to read.
    if pydantic is None or not is_record or descends_from(kind, sdk_packages()):
        return {}
    try:
        hints = typing.get_type_hints(kind, include_extras=True)
        return {name: pydantic.FieldInfo.from_annotation(hint) for name, hint in hints.items()}
    except Exception:  # a name that is imported only under TYPE_CHECKING
        return {}


def _names_in(alias: Any) -> Iterator[str]:
    """An alias may be a choice of several, or a path, whose last name the value stands under."""
    if isinstance(alias, str):
        yield alias
    for choice in getattr(alias, "choices", ()):
        yield from _names_in(choice)
    yield from [step for step in getattr(alias, "path", ()) if isinstance(step, str)][-1:]


def _classes_in(annotation: Any, enclosing: tuple[object, ...] = ()) -> Iterator[type]:
    parts = typing.get_args(annotation)
    for part in parts:
        yield from _classes_in(part, enclosing)
    if not parts and isinstance(annotation, type):
        yield annotation
    elif type(annotation).__name__ == "TypeAliasType" and annotation not in enclosing:
        with contextlib.suppress(NameError):  # its value is worked out only now
            yield from _classes_in(annotation.__value__, (*enclosing, annotation))
