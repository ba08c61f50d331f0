"""Read, take apart and copy SDK objects, dataclasses, dicts and lists alike.

`field` follows a path. `parts_of` is the one function that takes a value apart, and `with_parts`
puts a changed copy together. Nothing here changes the value that it is given.
"""

from __future__ import annotations

import copy
import dataclasses
import datetime
import decimal
import functools
import json
import reprlib
from collections import deque
from collections.abc import Callable, Mapping
from types import FunctionType, SimpleNamespace
from typing import Any, Generic, TypeGuard, TypeVar

from feedback_middleware._types.records import Request

T = TypeVar("T")

#: Gives a field by its name, or None.
Getter = Callable[[str], Any]

SCALARS = (str, bytes, int, float, type(None))
COLLECTIONS = (list, tuple, set, frozenset)
# No message is this deep, and Python's stack is not much deeper.
_DEEPEST_COPY = 100
_MOST_CLASSES = 4096
_NO_FIELDS: dict[str, Any] = {}
_METHODS = (FunctionType, classmethod, staticmethod)
_IMMUTABLE = frozenset([*SCALARS, bool, datetime.datetime, datetime.timedelta, decimal.Decimal])
#: A class with any of these has its own way to be made or copied.
_COPY_HOOKS = frozenset(
    ["__new__", "__copy__", "__reduce__", "__reduce_ex__", "__getstate__", "__setstate__"]
)


class computed_once(Generic[T]):
    """`functools.cached_property` without its lock, which a forked child could inherit held."""

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self._compute = compute

    def __get__(self, instance: object, owner: type) -> T:
        value = instance.__dict__[self._compute.__name__] = self._compute(instance)
        return value


def field(value: object, *path: str | int) -> Any:
    """Follow a path. None where it breaks off."""
    for key in path:
        if value is None:
            break
        value = _READERS[type(value)](value, key)
    return value


class _Readers(dict[type, Callable[[Any, Any], Any]]):
    """For each class, how to read a field that may be absent. Pydantic is slow to say that."""

    def __missing__(self, kind: type) -> Callable[[Any, Any], Any]:
        if len(self) >= _MOST_CLASSES:  # a program may make classes as it runs
            self.clear()
        if hasattr(kind, "__array__"):
            return self.setdefault(kind, _beside_columns)
        is_pydantics = (
            getattr(getattr(kind, "__getattr__", None), "__module__", "") == "pydantic.main"
        )
        reader = _model_reader(kind) if is_pydantics and not issubclass(kind, Mapping) else _part_of
        return self.setdefault(kind, reader)


_READERS = _Readers()


def _part_of(value: Any, key: str | int) -> Any:
    if isinstance(key, int):
        is_there = isinstance(value, (list, tuple)) and -len(value) <= key < len(value)
        return value[key] if is_there else None
    is_keyed = type(value) is dict or is_mapping(value)
    return value.get(key) if is_keyed else getattr(value, key, None)


def _beside_columns(table: Any, key: str | int) -> Any:
    """A table's `type` may be a column, which is no field, and has no truth value."""
    part = _part_of(table, key)
    return None if getattr(part, "ndim", 0) else part


def _model_reader(kind: type) -> Callable[[Any, Any], Any]:
    of_the_class = frozenset([*dir(kind), *getattr(kind, "__private_attributes__", ())])

    def part_of(model: Any, key: Any) -> Any:
        if key in of_the_class:
            return getattr(model, key, None)
        if key in (own := model.__dict__):
            return own[key]
        extras = getattr(model, "__pydantic_extra__", None)
        return extras.get(key) if extras else None

    return part_of


def getter_of(value: Any) -> Getter:
    """`field` for one name at a time. It is the cheaper way to read several fields of a value."""
    kind: type = type(value)
    fields: dict[str, Any] = value
    if _has_only_fields(kind):
        extras = value.__pydantic_extra__
        fields = extras | value.__dict__ if extras else value.__dict__
    elif value is None:
        fields = _NO_FIELDS
    elif kind is not dict:
        return functools.partial(_READERS[kind], value)
    return fields.get


@functools.lru_cache(maxsize=_MOST_CLASSES)
def _has_only_fields(kind: type) -> bool:
    """Whether it is a Pydantic model whose own classes add no property, nor any other value."""
    own = (vars(base) for base in kind.__mro__ if not base.__module__.startswith("pydantic."))
    public = (
        member
        for members in own
        for name, member in members.items()
        if not name.startswith(("_", "model_"))
    )
    return _READERS[kind] is not _part_of and all(isinstance(m, _METHODS) for m in public)


def is_mapping(value: object) -> TypeGuard[Mapping[Any, Any]]:
    """`isinstance`, without the cost of asking an abstract class about every part of a response."""
    kind: type = value.__class__
    return kind is dict or _is_mapping_class(kind)


@functools.lru_cache(maxsize=_MOST_CLASSES)
def _is_mapping_class(kind: type) -> bool:
    return issubclass(kind, Mapping)


def items(value: object, *path: str | int) -> list[Any]:
    found = field(value, *path) if path else value
    return list(found) if isinstance(found, (list, tuple)) else []


def count(value: object, *path: str) -> int:
    found = field(value, *path)
    return found if type(found) is int else 0


def is_boolean(value: object) -> bool:
    """Python's or NumPy's."""
    kind = type(value)
    return kind is bool or (kind.__module__ == "numpy" and kind.__name__ in ("bool", "bool_"))


def is_model(value: object) -> bool:
    """An instance of a Pydantic model."""
    return hasattr(type(value), "model_copy")


def is_record(value: object) -> bool:
    """An instance of a dataclass, of a Pydantic model, or of a class that is dumped like one."""
    return hasattr(type(value), "__dataclass_fields__") or hasattr(type(value), "model_dump")


def fields_of(value: Any) -> dict[Any, Any]:
    """What a mapping or an object holds by name. A model's unknown fields are included."""
    kind: type = type(value)
    if _has_only_fields(kind):
        return {**value.__dict__, **(value.__pydantic_extra__ or _NO_FIELDS)}
    if is_mapping(value):
        return dict(value)
    if is_model(value):
        return {**vars(value), **(value.model_extra or {})}
    if hasattr(type(value), "__dataclass_fields__"):
        names = (part.name for part in dataclasses.fields(value))
        return {name: getattr(value, name) for name in names if hasattr(value, name)}
    return dict(getattr(value, "__dict__", {}))


def parts_of(value: object) -> dict[Any, Any]:
    """Take any value apart by one level: a collection by position, and all else by name."""
    return dict(enumerate(value)) if isinstance(value, COLLECTIONS) else fields_of(value)


def updated(value: Any, /, **changes: Any) -> Any:
    """A copy with these fields set, whether or not the value is frozen."""
    if isinstance(value, Mapping):
        return {**value, **changes}
    if is_model(value):
        own = {name: changes.pop(name) for name in list(changes) if name.startswith("_")}
        twin, changes = value.model_copy(update=changes), own  # those are not to be serialised
    else:
        twin = copy.copy(value)
    extras = (twin.model_extra if is_model(twin) else None) or {}
    for name, change in changes.items():
        if name in extras:
            extras[name] = change
        elif name in getattr(twin, "__dict__", ()):
            vars(twin)[name] = change  # an ORM's setter would mark the original row as changed
        else:
            object.__setattr__(twin, name, change)
    return twin


def updated_at(value: Any, path: tuple[str | int, ...], new: object) -> Any:
    """A copy with `new` at the end of the path."""
    if not path:
        return new
    key = path[0]
    part = updated_at(field(value, key), path[1:], new)
    if isinstance(key, int):
        return [*value[:key], part, *value[key + 1 :]]
    return updated(value, **{key: part})


def class_of(value: object) -> type:
    """`type`, in a form that type checkers accept as the key of a cache."""
    return type(value)


def is_from(value: object, package: str | tuple[str, ...]) -> bool:
    """Whether its class, or a base of it, is from a module whose name begins so."""
    kind: type = type(value)
    return descends_from(kind, package)


@functools.lru_cache(maxsize=4096)
def descends_from(kind: type, package: str | tuple[str, ...]) -> bool:
    return any(base.__module__.startswith(package) for base in kind.__mro__)


def has_own_text(value: object) -> bool:
    """Whether `str` gives its value, as for dates, decimals, UUIDs and enums."""
    return any("__str__" in vars(kind) for kind in type(value).__mro__[:-1])


def copied(value: Any, enclosing: tuple[int, ...] = ()) -> Any:
    """Fresh lists, dicts and messages, all the way down. Texts and other objects are shared."""
    kind: type = type(value)
    if kind is dict and _IMMUTABLE.issuperset(map(type, value.values())):
        return value.copy()  # as most messages are
    if kind in _IMMUTABLE or isinstance(value, (str, int, float)):
        return value
    if (identity := id(value)) in enclosing or len(enclosing) > _DEEPEST_COPY:
        return value
    enclosing += (identity,)
    if kind is dict:
        return {k: v if type(v) is str else copied(v, enclosing) for k, v in value.items()}
    if kind is list or kind is tuple:
        return kind([copied(item, enclosing) for item in value])
    if len(enclosing) > 1 and (names := _plain_fields_of(kind)):
        own = vars(value).copy()
        for name, part in own.items():
            if part is not None and type(part) not in _IMMUTABLE and name in names:
                own[name] = copied(part, enclosing)
        twin: Any = object.__new__(kind)
        object.__setattr__(twin, "__dict__", own)
        return twin
    if isinstance(value, Request):
        return Request(*copied(value.args, enclosing), **copied(value.kwargs, enclosing))
    if isinstance(value, (list, dict, deque)):
        twin = copy.copy(value)
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            twin[key] = copied(item, enclosing)
        return twin
    is_part = len(enclosing) > 1 and not isinstance(value, type)
    if is_part and (is_record(value) or "content" in getattr(value, "__dict__", ())):
        twin = copy.copy(value)
        extras = (twin.model_extra if is_model(twin) else None) or {}
        for name, part in fields_of(value).items():
            if type(part) not in _IMMUTABLE and (new := copied(part, enclosing)) is not part:
                extras.update({name: new}) if name in extras else object.__setattr__(
                    twin, name, new
                )
        return twin
    return value


@functools.lru_cache(maxsize=_MOST_CLASSES)
def _plain_fields_of(kind: type) -> frozenset[str]:
    """The fields of a dataclass that is a mere `__dict__`, and so needs no slow `copy.copy`."""
    if not dataclasses.is_dataclass(kind):
        return frozenset()
    names = frozenset(part.name for part in dataclasses.fields(kind))
    for base in map(vars, kind.__mro__[:-1]):
        has_descriptors = any(hasattr(base.get(name), "__set__") for name in names)
        if has_descriptors or base.get("__slots__") or _COPY_HOOKS & base.keys():
            return frozenset()
    return names


def isolated(value: Any) -> Any:
    """A copy of all the data in a value. What is not data, such as a client, is shared."""
    if type(value) in (list, tuple):
        return type(value)([isolated(item) for item in value])
    if type(value) is dict:
        return {key: isolated(item) for key, item in value.items()}
    if isinstance(value, Request):
        return Request(*isolated(value.args), **isolated(value.kwargs))
    if is_record(value) or isinstance(
        value, (list, dict, set, tuple, bytearray, deque, SimpleNamespace)
    ):
        try:
            return copy.deepcopy(value)
        except Exception:  # it holds a lock or a connection
            return copy.copy(value)
    return value


def plain_data(value: object) -> Any:
    """One step from a parsed object towards JSON."""
    if hasattr(value, "model_dump") and not isinstance(value, type):
        return value.model_dump(mode="json", by_alias=True, warnings=False)
    if is_record(value):
        return fields_of(value)
    if isinstance(value, (set, frozenset)):
        return sorted(value, key=repr)
    if has_own_text(value):
        return str(value)
    raise TypeError(type(value).__name__)


def canonical(arguments: object) -> str:
    try:
        return json.dumps(arguments, ensure_ascii=False, sort_keys=True, default=repr)
    except TypeError:
        return repr(arguments)
    except RecursionError:
        return reprlib.repr(arguments)


def with_parts(value: object, parts: dict[Any, Any], changes: dict[Any, Any]) -> Any:
    """The value itself if nothing differs, else a copy."""
    changes = {key: part for key, part in changes.items() if part is not parts[key]}
    if not changes:
        return value
    if isinstance(value, Mapping):
        return {**parts, **changes}
    if isinstance(value, COLLECTIONS):
        return getattr(value, "_make", type(value))({**parts, **changes}.values())
    return updated(value, **changes)


def twin_of(original: object, subclass: Any) -> Any:
    """An object of that subclass which shares its attributes with the original, now and later."""
    twin = object.__new__(subclass)
    twin.__dict__ = original.__dict__
    return twin
