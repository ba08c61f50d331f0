"""A digest of all that an object holds, which is the same for an equal one in any process.

An object holds its attributes, and one that is written in C also what `copy` would take from it. A
function holds what it is bound to. A client holds only its URL, its credentials and its settings,
and a row only its primary key. What cannot be read is equal only to itself.

A pending approval keeps these digests, so they are part of the store's format.
"""

from __future__ import annotations

import contextlib
import copyreg
import datetime
import enum
import functools
import hashlib
import inspect
import logging
import numbers
import os
import re
import sys
import threading
import uuid
import weakref
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from types import CodeType, MappingProxyType, MemberDescriptorType, NoneType
from typing import Any, NamedTuple

from feedback_middleware._callables.callbacks import name_of
from feedback_middleware._callables.maybe_async import layers_of
from feedback_middleware._support.clients import is_client, may_hold_credential
from feedback_middleware._support.objects import descends_from, field, is_from

_PRINTED = (numbers.Number, uuid.UUID, datetime.date, datetime.time, datetime.timedelta)
_SINGLE = (str, bytes, os.PathLike, enum.Enum, *_PRINTED)
_LISTS = (list, tuple, deque)
_SETS = (set, frozenset)
_DICTS = (dict, MappingProxyType)
#: The fields of a client whose entries are read as its own.
_OPTIONS = re.compile(r"(?:headers|params|query|options|^kw)$")
#: These settings go by what is installed, or change with use.
_OF_THE_LIBRARY = re.compile(
    r"(?i)user.agent|x-goog-api-client|accept-encoding|^_version$|lc_versions|api_mapping"
    r"|^_?cookies$|_transaction$"
)
#: Locks, threads and pools, which are nobody's. Their numbers go by the load or the machine.
_PLUMBING = ("_thread", "threading", "asyncio", "concurrent", "ssl", "itertools")
_BOOKKEEPING = ("__pydantic_fields_set__", "_sa_instance_state")
#: Their classes, such as `RunResult`, hold the application's data.
_RECORDS = ("feedback_middleware._types.records", "feedback_middleware.oversight._records")
_ROWS = ("sqlite3.Row", "sqlalchemy.engine.row.Row", "sqlalchemy.engine.row.RowMapping")
_TOOL_FUNCTIONS = ("func", "afunc", "coroutine")
_CREDENTIAL_LEVELS = 6
_SETTING_LEVELS = 3
_LONGEST_UNHASHED = 64

_marks: dict[int, str] = {}


def mark_of(value: object) -> str:
    """The same only for this very object, and never for a later one at its address."""
    if id(value) not in _marks:
        try:
            weakref.finalize(value, _marks.pop, id(value), None)
        except TypeError:  # it has slots, so it is known only by its data
            return uuid.uuid4().hex
    return _marks.setdefault(id(value), uuid.uuid4().hex)


def data_of(value: object) -> str:
    return _Reader(value).whole()


def readable_data_of(value: object) -> str:
    """A client counts by its login, a tool by its function, and the unreadable by its class."""
    return _LenientReader(value).whole()


def is_row(value: object) -> bool:
    """A row of a query's result."""
    kind = type(value)
    return f"{kind.__module__}.{kind.__name__}" in _ROWS


def attributes_of(value: object) -> dict[str, Any]:
    """Of a client, only the function that it runs, if it is a LangChain tool or the like."""
    fields = _fields(value)
    return {n: fields[n] for n in _TOOL_FUNCTIONS if n in fields} if is_client(value) else fields


def credentials_of(value: object) -> str:
    """Of its clients, and of the fields that are named like a credential. Empty if it has none."""
    return _Reader(value).credentials(value, _CREDENTIAL_LEVELS)


def bound_to(function: Callable[..., Any]) -> dict[str, Any]:
    """What the function has besides its arguments and its module."""
    bound: dict[Any, Any] = {}
    for number, layer in enumerate(layers_of(function)):
        found: dict[Any, Any] = {}
        if isinstance(layer, functools.partial):
            found = dict(enumerate(layer.args)) | layer.keywords
        elif inspect.ismethod(layer):
            found = {"self": layer.__self__}
        elif inspect.isfunction(layer):
            for name, cell in zip(layer.__code__.co_freevars, layer.__closure__ or (), strict=True):
                with contextlib.suppress(ValueError):  # it is assigned later
                    found[name] = cell.cell_contents
            if "<" in layer.__qualname__:  # a factory or a loop may bind through a default
                found |= dict(enumerate(layer.__defaults__ or ())) | (layer.__kwdefaults__ or {})
        bound |= {f"{number} {name}": value for name, value in found.items()}
    return bound


class _Reader:
    """It reads a shared part once, and keeps it, so that its id stays its own."""

    def __init__(self, root: object) -> None:
        self._root = root
        # A credential may point back to the object, and does not change with its counters.
        self._read: dict[object, tuple[object, str]] = {id(root): (root, "root")}

    def whole(self) -> str:
        del self._read[id(self._root)]
        return self.data(self._root)

    def data(self, value: Any, depth: int = 0) -> str:
        if value is None:
            return ""
        if type(value) in (int, bool):
            return hex(value)  # Python refuses to print one of thousands of decimal digits
        if type(value) is str and len(value) < _LONGEST_UNHASHED:
            return ascii(value)
        if id(value) not in self._read:
            self._read[id(value)] = value, f"level {depth}"  # for a part that points back to it
            try:
                self._read[id(value)] = value, _digest(self._parts(value, depth + 1))
            except Exception:  # such as an open file, or a framework's proxy outside a request
                self._read[id(value)] = value, self._unreadable(value)
        return self._read[id(value)][1]

    def credentials(self, value: Any, levels: int) -> str:
        if not levels or type(value) in (str, int, float, *_LISTS, *_SETS):
            return ""  # an entry in a log is not the object's credential
        if (place := (id(value), levels)) not in self._read:
            try:
                self._read[place] = value, _digest(self._credentials_in(value, levels))
            except Exception:  # it has no fields to go by
                self._read[place] = value, ""
        return self._read[place][1]

    def _credentials_in(self, value: Any, levels: int) -> list[Any]:
        if not isinstance(value, _DICTS):
            if _is_code(value) or _is_the_same_for_all(value):
                return []
            if value is not self._root and is_client(value):
                return self._login_of(value)
            value = _fields(value)
        found = []
        for name, part in list(value.items()):
            if isinstance(name, str) and may_hold_credential(name):
                digest = self.data(part)
            else:
                digest = self.credentials(part, levels - 1)
            if digest:
                found.append((self.data(name), digest))
        return sorted(found)

    def _parts(self, value: Any, depth: int) -> object:
        if type(value) in (dict, list):  # as most of a large object is
            return [type(value).__name__, self._entries(value, depth)]
        if isinstance(value, enum.Enum):
            return ["enum", value.name or value.value]
        if isinstance(value, threading.local):
            return self._unreadable(value)
        if _is_code(value):
            return ["code", self.data(_code_of(value), depth)]
        if _is_the_same_for_all(value):
            return None
        if value is not self._root and _is_plumbing(value):
            return [type(value).__name__]
        if value is not self._root and is_client(value) and not _is_opaque(value):
            return [self._login_of(value), _cookies_of(value), self._rest_of(value, depth)]
        fields = [(name, self.data(part, depth)) for name, part in sorted(_fields(value).items())]
        # The object's own class may have moved, and is compared apart.
        kind = "" if value is self._root else type(value).__name__
        return [kind, self._entries(value, depth), [pair for pair in fields if pair[1]]]

    def _rest_of(self, client: object, depth: int) -> object:
        return sorted((path, self.data(part)) for path, part in _settings_of(client))

    def _unreadable(self, value: object) -> str:
        return mark_of(value)

    def _entries(self, value: Any, depth: int) -> list[Any]:
        if isinstance(value, _LISTS):
            return [self.data(item, depth) for item in list(value)]
        if isinstance(value, _SETS):
            return sorted(self.data(item, depth) for item in list(value))
        if isinstance(value, _DICTS):
            pairs = list(value.items())
            return sorted((self.data(key, depth), self.data(part, depth)) for key, part in pairs)
        if isinstance(value, str):
            return [str.__str__(value)]
        if isinstance(value, bytes):
            return [hashlib.sha256(value).hexdigest()]
        if isinstance(value, _SINGLE):
            return [os.fspath(value) if isinstance(value, os.PathLike) else str(value)]
        if isinstance(value, CodeType):
            return [self.data([value.co_code, value.co_names, value.co_consts], depth)]
        return [self.data(_reduced(value), depth)] if _layout_of(value.__class__).is_native else []

    def _login_of(self, client: object) -> list[str]:
        """The URLs and credentials of a client and of those inside it."""
        clients, seen, found = [client], {id(client)}, set()
        for each in clients:
            for name, part in _options_of(each):
                if name.endswith("url") or may_hold_credential(name):
                    # A session's `hash_key` is a number, and cookies change with use.
                    if not (isinstance(part, int) or name.endswith("cookies")):
                        found.add(self.data(part))
                elif id(part) not in seen and is_client(part) and not _is_code(part):
                    seen.add(id(part))
                    clients.append(part)
        return sorted(filter(None, found))


class _LenientReader(_Reader):
    def _parts(self, value: Any, depth: int) -> object:
        if is_row(value):  # its fields lead to the whole schema, or are hidden in C
            value = list(value.values() if isinstance(value, Mapping) else value)
        return super()._parts(value, depth)

    def _rest_of(self, client: object, depth: int) -> object:
        return self.data(attributes_of(client), depth)

    def _unreadable(self, value: object) -> str:
        return type(value).__name__


def _digest(parts: object) -> str:
    text = ascii(parts) if parts else ""
    return text if len(text) < _LONGEST_UNHASHED else hashlib.sha256(text.encode()).hexdigest()


def _is_the_same_for_all(value: object) -> bool:
    """The environment, loggers, and our own stores, approvers and checks, but not our records."""
    module = type(value).__module__
    is_ours = module.startswith("feedback_middleware.") and module not in _RECORDS
    return is_ours or value is os.environ or isinstance(value, logging.Logger)


def _is_plumbing(value: object) -> bool:
    return type(value).__module__.partition(".")[0] in _PLUMBING and is_client(value)


def _is_opaque(client: Any) -> bool:
    """Written in C, as some connections are, so its fields do not say what it is connected to."""
    return _layout_of(client.__class__).is_native


def _is_code(value: object) -> bool:
    is_a_function = inspect.isroutine(value) or isinstance(value, functools.partial)
    return is_a_function or isinstance(value, type) or inspect.ismodule(value)


def _is_nameless(function: Any) -> bool:
    """No name tells one lambda from another, nor one compiled template."""
    return function.__name__ == "<lambda>" or function.__module__ not in sys.modules


def _code_of(value: Any) -> list[object]:
    if isinstance(value, type) or inspect.ismodule(value):
        return [value.__name__]
    parts: list[object] = [bound_to(value)]
    for layer in layers_of(value):
        parts += [name_of(layer, "__qualname__"), getattr(layer, "__self__", None)]
        if not _is_code(layer):  # an object that can be called
            parts.append(layer)
        elif inspect.isfunction(layer) and _is_nameless(layer):
            parts.append(layer.__code__)
    return parts


def _options_of(client: object) -> Iterator[tuple[str, object]]:
    for name, part in _fields(client).items():
        if _OPTIONS.search(name) and isinstance(part, Mapping):
            yield from ((str(key), entry) for key, entry in part.items())
        else:
            yield name, part


def _settings_of(client: object) -> Iterator[tuple[str, object]]:
    """The texts and numbers that its constructor keeps, its headers, and those of inner clients."""
    places: list[tuple[str, Any, int]] = [("", client, _SETTING_LEVELS)]
    seen = {id(client)}
    for path, value, levels in places:
        if isinstance(value, _LISTS):
            parts: dict[Any, Any] = dict(enumerate(value))
        elif isinstance(value, _DICTS) or (_OPTIONS.search(path) and isinstance(value, Mapping)):
            parts = dict(value.items())
        else:
            given = _layout_of(value.__class__).parameters
            parts = {
                name: part
                for name, part in sorted(_fields(value).items())
                if name.lstrip("_") in given or _OPTIONS.search(name) or _is_part_of(value, part)
            }
        for name, part in parts.items():
            if not isinstance(name, (str, int, NoneType)) or _OF_THE_LIBRARY.search(str(name)):
                continue
            if id(part) in seen:
                continue
            if isinstance(part, _SINGLE):
                yield f"{path}.{name}", part
            elif _is_code(part) or _is_the_same_for_all(part) or _is_plumbing(part):
                continue
            elif is_client(part) or (levels == _SETTING_LEVELS and type(part) in (dict, *_LISTS)):
                # Plain data that a client was given, such as a filter, counts at any depth.
                seen.add(id(part))
                places.append((f"{path}.{name}", part, _SETTING_LEVELS))
            elif levels > 1:
                places.append((f"{path}.{name}", part, levels - 1))


def _is_part_of(client: object, part: object) -> bool:
    """A client of the same package. Any other, such as a lock or a tracer, is its own affair."""
    return is_client(part) and is_from(client, type(part).__module__.partition(".")[0])


def _cookies_of(client: object) -> list[str]:
    """Not those of a client inside it, as an SDK is given new ones by any load balancer."""
    fields = _fields(client)
    jar: Any = fields.get("cookies") or getattr(fields.get("_cookies"), "jar", None)
    if not is_from(jar, "http.cookiejar"):
        return []
    return sorted(f"{cookie.domain} {cookie.name}={cookie.value}" for cookie in jar)


def _fields(value: Any) -> dict[str, Any]:
    if is_from(value, "sqlalchemy.sql.schema"):  # a table fills with caches as it is used
        return {"name": str.__str__(str(value))}
    if is_from(value, "django.db.models.base") and value.pk is not None:
        return {"id": value.pk}
    if is_from(value, "psycopg._connection_base"):
        return {"dsn": value.info.dsn}
    fields = dict(getattr(value, "__dict__", ()))
    if key := field(fields, "_sa_instance_state", "key", 1):
        return {"id": key}
    if is_from(value, "sqlalchemy.engine.base") and "pool" in fields:  # `connect_args` end up there
        fields["connect_params"] = bound_to(value.pool._creator).get("0 cparams")
    layout = _layout_of(value.__class__)
    fields |= {name: getattr(value, name, None) for name in layout.slots}
    return {name: part for name, part in fields.items() if name not in layout.left_out}


class _Layout(NamedTuple):
    slots: list[str]
    #: A cached property follows from the other fields, and only one of two may have filled it.
    left_out: set[str]
    #: Of its constructor, and of those of its bases.
    parameters: set[str]
    #: Whether it has memory that no attribute shows. Pickle asks the same.
    is_native: bool


@functools.lru_cache(maxsize=1024)
def _layout_of(kind: type) -> _Layout:
    slots, left_out = [], set(_BOOKKEEPING)
    parameters = set(getattr(kind, "__pydantic_fields__", ()))
    if descends_from(kind, "requests."):  # a session is given its settings afterwards
        parameters.update(getattr(kind, "__attrs__", ()))
    for base in kind.__mro__:
        for name, member in vars(base).items():
            if isinstance(member, functools.cached_property):
                left_out.add(name)
            elif isinstance(member, MemberDescriptorType) and "__slots__" in vars(base):
                # A path's slots are caches, and a UUID's say how it was made.
                if base.__module__.partition(".")[0] not in ("pathlib", "uuid"):
                    slots.append(name)
            elif name == "__init__" and inspect.isfunction(member):
                parameters.update(inspect.signature(member).parameters)
    pointers = len(slots) + (kind.__dictoffset__ > 0) + (kind.__weakrefoffset__ > 0)
    size = object.__basicsize__ + pointers * tuple.__itemsize__
    is_native = kind.__basicsize__ > size or kind.__itemsize__ > 0
    return _Layout(slots, left_out, parameters, is_native)


def _reduced(value: Any) -> list[object]:
    reduce = copyreg.dispatch_table.get(type(value))
    parts = reduce(value) if reduce else value.__reduce_ex__(4)
    return [list(part) if isinstance(part, Iterator) else part for part in parts]
