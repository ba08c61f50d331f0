"""Write arguments and answers as JSON that people can edit, and read them back.

Plain data stays plain. Anything else becomes an object that names its class under "$python", beside
its fields or its "$value". Only data is written: `to_json` refuses a client or a connection, and
marks media and whatever is named like a credential. `from_json` builds only records, enums and the
standard types listed here, so a file cannot name a function to be run.
"""

from __future__ import annotations

import base64
import contextlib
import dataclasses
import enum
import functools
import importlib
import math
import sys
from collections import deque
from collections.abc import Callable, Mapping
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from itertools import repeat
from pathlib import Path, PurePath
from types import SimpleNamespace
from typing import Any
from uuid import UUID

from feedback_middleware._support.clients import is_client, is_client_class
from feedback_middleware._support.objects import class_of, fields_of, is_model
from feedback_middleware._support.text import MAX_DEPTH
from feedback_middleware.replay._aliases import aliases_of
from feedback_middleware.replay._credentials import holds_credential
from feedback_middleware.replay._media import SHORTEST_TEXT, is_media_field, media_in

CLASS, VALUE = "$python", "$value"
HIDDEN = "[REDACTED]"

#: By class: how to write a value, and how to read it back. A subclass comes before its base.
_AS_TEXT: dict[type, tuple[Callable[[Any], Any], Callable[[Any], Any]]] = {
    datetime: (datetime.isoformat, datetime.fromisoformat),
    date: (date.isoformat, date.fromisoformat),
    time: (time.isoformat, time.fromisoformat),
    timedelta: (timedelta.total_seconds, lambda seconds: timedelta(seconds=seconds)),
    Decimal: (str, Decimal),
    UUID: (str, UUID),
    PurePath: (str, Path),
    float: (str, float),  # JSON has no NaN and no infinity
    bytes: (bytes.decode, str.encode),
}
_COLLECTIONS = (tuple, set, frozenset, deque)
_READERS: dict[str, Callable[[Any], Any]] = {
    **{kind.__name__: read for kind, (_, read) in _AS_TEXT.items()},
    **{kind.__name__: kind for kind in (*_COLLECTIONS, dict)},
    "base64": base64.b64decode,
}


class NotData(Exception):
    """The value is, or holds, something that no file should: a client, a function, an open file."""


@dataclasses.dataclass(frozen=True)
class Emptied:
    """Stands where a credential stood."""

    stand_in: str | None


def to_json(value: object, depth: int = 0, *, in_media_field: bool = False) -> Any:
    if depth > MAX_DEPTH // 2:
        raise NotData
    # Most values are of these few kinds, and the tests below would take most of a call's time.
    if type(value) is str:
        return media_in(value, in_media_field=in_media_field) or value
    if value is None or type(value) is int or (type(value) is float and math.isfinite(value)):
        return value
    if type(value) is list:
        return [item if type(item) is int else to_json(item, depth + 1) for item in value]
    if type(value) is dict:
        return _mapping(value, depth)
    if _is_plain_model(class_of(value)):
        return _fields(value, depth)
    if is_client(value):
        raise NotData
    if isinstance(value, enum.Enum):
        return {CLASS: _name_of(class_of(value)), VALUE: to_json(value.value, depth + 1)}
    if media := media_in(value, in_media_field=in_media_field):
        return media if isinstance(value, str) else {CLASS: "base64", VALUE: media}
    if isinstance(value, (str, int)) or (isinstance(value, float) and math.isfinite(value)):
        return value
    for kind, (write, _) in _AS_TEXT.items():
        if isinstance(value, kind):
            try:
                return {CLASS: kind.__name__, VALUE: to_json(write(value), depth)}
            except UnicodeDecodeError:  # no policy can read it
                raise NotData from None
    if isinstance(value, list):
        return to_json(list(value), depth)
    if isinstance(value, tuple) and hasattr(value, "_asdict"):
        return {CLASS: _name_of(class_of(value)), **_entries(value, value._asdict(), depth)}
    for kind in _COLLECTIONS:
        if isinstance(value, kind):
            return {CLASS: kind.__name__, VALUE: to_json(list(value), depth)}
    if isinstance(value, Mapping):
        return _mapping(value, depth)
    return _fields(value, depth)


@functools.lru_cache(maxsize=4096)
def _is_plain_model(kind: type) -> bool:
    return hasattr(kind, "model_copy") and not (is_client_class(kind) or issubclass(kind, Mapping))


def _fields(value: object, depth: int) -> dict[str, Any]:
    return {CLASS: _name_of(class_of(value)), **_entries(value, _fields_to_save(value), depth)}


def _mapping(value: Mapping[Any, Any], depth: int) -> dict[str, Any]:
    entries = _entries(value, value, depth)
    if CLASS in entries or not all(map(isinstance, entries, repeat(str))):
        return {CLASS: "dict", VALUE: [[to_json(k, depth + 1), v] for k, v in entries.items()]}
    if type(value) is not dict and isinstance(value, dict) and hasattr(type(value), "__getattr__"):
        return {CLASS: _name_of(class_of(value)), **entries}
    return entries


def _entries(owner: object, entries: Mapping[Any, Any], depth: int) -> dict[Any, Any]:
    saved: dict[Any, Any] = {}
    aliases = aliases_of(class_of(owner))
    for name, value in entries.items():
        telling_name = aliases.get(name, name)
        # Inside data, a plain "key" is one half of a pair.
        if telling_name != "key" and holds_credential(telling_name, value):
            saved[name] = Emptied(HIDDEN if isinstance(value, str) else None)
        elif type(value) is str and len(value) < SHORTEST_TEXT:
            saved[name] = value
        else:
            saved[name] = to_json(value, depth + 1, in_media_field=is_media_field(name, entries))
    return saved


def _fields_to_save(value: Any) -> dict[str, Any]:
    if not is_model(value):
        is_dataclass = dataclasses.is_dataclass(value) and not isinstance(value, type)
        if not (is_dataclass or type(value) is SimpleNamespace):
            raise NotData
        return fields_of(value)
    # An SDK's response has dozens of fields that the server never sent.
    given = value.model_fields_set
    return {
        name: part
        for name, part in fields_of(value).items()
        if (part is not None or name in given) and not name.startswith("_")
    }


@functools.lru_cache(maxsize=4096)
def _name_of(kind: type) -> str:
    """A generic model is saved without its parameters, as each part names its own class."""
    return f"{kind.__module__}:{kind.__qualname__.partition('[')[0]}"


def from_json(data: object, main: str) -> Any:
    """A record whose class is gone comes back as a dict. `main` stands in for `__main__`."""
    if isinstance(data, list):
        return [from_json(item, main) for item in data]
    if not isinstance(data, dict):
        return data
    parts = {key: from_json(part, main) for key, part in data.items() if key != CLASS}
    if CLASS not in data:
        return parts
    kind = None if data[CLASS] in _READERS else _class_named(data[CLASS], main)
    if VALUE in parts:
        is_enum = kind is not None and issubclass(kind, enum.Enum)
        read = kind if is_enum else _READERS.get(data[CLASS])
        with contextlib.suppress(ValueError, ArithmeticError):  # a placeholder may stand there
            return read(parts[VALUE]) if read else parts[VALUE]
        return parts[VALUE]
    return parts if kind is None else _record(kind, parts)


def _record(kind: Any, fields: dict[str, Any]) -> Any:
    """Nothing is validated again, as a placeholder is no valid address."""
    pydantic = sys.modules.get("pydantic")
    if pydantic is not None and issubclass(kind, pydantic.BaseModel):
        # Pydantic's own method, as an SDK's may expect the fields as they came over the wire.
        return pydantic.BaseModel.model_construct.__func__(kind, **fields)
    if issubclass(kind, tuple) and hasattr(kind, "_make"):
        return kind._make(fields.values())
    if kind is SimpleNamespace:
        return SimpleNamespace(**fields)
    if issubclass(kind, dict):
        entries = dict.__new__(kind)
        dict.update(entries, fields)
        return entries
    if not hasattr(kind, "__dataclass_fields__"):
        return fields
    record = object.__new__(kind)
    for name, part in fields.items():
        object.__setattr__(record, name, part)
    return record


def _class_named(name: str, main: str) -> type | None:
    module, _, path = name.partition(":")
    module = main if module == "__main__" else module
    package = module.partition(".")[0]
    found: Any = sys.modules.get(module)
    # An SDK may load its types on first use. A file imports nothing that the program does not use.
    is_in_use = package in sys.modules and package not in sys.stdlib_module_names
    if found is None and is_in_use and "__main__" not in module:
        with contextlib.suppress(ImportError):
            found = importlib.import_module(module)
    for part in path.split("."):
        found = getattr(found, part, None)
    return found if isinstance(found, type) else None
