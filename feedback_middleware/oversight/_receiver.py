"""The object whose method an action is: what tells it from others, and what a reviewer sees of it.

Its identity is its texts, its ids, the names in a field such as `user`, and the fields that hold
its constructor's arguments. Any other number is taken for a counter, unless the constructor keeps
an argument under another name and does not annotate it as a text or a client, as any number could
then be that one. A list or a dict may be a cache, so it counts in full only if the constructor
requires it. A row of SQLAlchemy's is told by its primary key, since its fields come and go.
"""

from __future__ import annotations

import contextlib
import datetime
import enum
import numbers
import os
import re
import uuid
from collections.abc import Collection, Mapping
from typing import Any

from feedback_middleware._callables.arguments import Parameters
from feedback_middleware._support.clients import is_client, is_client_class, is_credential
from feedback_middleware._support.objects import field, fields_of
from feedback_middleware._support.text import shortened
from feedback_middleware.policies import secrets

_TEXTS = (str, uuid.UUID, os.PathLike)
_VALUES = (numbers.Number, enum.Enum, datetime.date, datetime.time, datetime.timedelta, range)
_ID = re.compile(r"(?i)(?:id|number|\bpk)$")
_NAME = re.compile(r"(?i)(?:id|number|\bpk|name|owner|user|customer|account|tenant|email)$")
_LEVELS = 2
_LONGEST_SHOWN = 200
_SECRETS = secrets()


class _Unshown(str):
    """It tells objects apart, but may be private, so only a digest of it is kept."""


def identity_of(receiver: object) -> dict[str, Any]:
    """By field, plain data that is the same in every process."""
    if receiver is None or isinstance(receiver, type):
        return {}
    if isinstance(receiver, enum.Enum):
        return {"name": receiver.name}
    # Any entry of a dict may be state, as in a cache.
    return _identity(receiver, _LEVELS - 1 if type(receiver) is dict else _LEVELS)


async def shown_fields(receiver: object) -> dict[str, Any]:
    """The trail keeps them, so a text is among them only if it names the object or is printed."""
    return await _shown(identity_of(receiver), _printed(receiver))


async def _shown(identity: Mapping[str, Any], printed: str) -> dict[str, Any]:
    shown: dict[str, Any] = {}
    for name, value in identity.items():
        if isinstance(value, dict):
            if inner := await _shown(value, printed):
                shown[name] = inner
        elif not isinstance(value, str):
            shown[name] = value
        elif not isinstance(value, _Unshown) or (printed and value in printed):
            shown[name] = shortened(await _SECRETS.redact(str(value)), _LONGEST_SHOWN)
    return shown


def _identity(value: object, levels: int, *, is_required: bool = False) -> dict[str, Any]:
    try:
        fields = _fields(value)
        if key := field(fields.get("sa_instance_state"), "key", 1):
            return {"id": ", ".join(map(str, key))}
        given, required, first = _given(value, fields, is_outermost=levels == _LEVELS)
    except Exception:  # such as a framework's proxy, outside a request
        return {}
    if isinstance(value, tuple) or (is_required and isinstance(value, dict)):
        given = set(fields)
    identity: dict[str, Any] = {}
    for name, part in fields.items():
        if is_credential(name) or part is None:
            continue
        is_naming = name == first or bool(_NAME.search(name))
        is_telling = name in given or bool(_ID.search(name))
        told: Any = None
        if isinstance(part, _TEXTS):
            if is_naming or is_telling or levels == _LEVELS:
                told = str(part) if is_naming else _Unshown(part)
        elif isinstance(part, _VALUES):
            if is_telling:
                told = _plain(part) if _may_be_printed(value, name) else _Unshown(_plain(part))
        elif isinstance(part, bytes):
            if is_telling:
                told = part.hex() if _ID.search(name) else _Unshown(part.hex())
        elif isinstance(part, (list, set, frozenset)):
            if name in required:
                told = _listed(part, is_shown=name.lower().endswith("ids"))
        elif levels and not (is_client(part) or isinstance(part, type)):
            if is_telling:
                told = _identity(part, levels - 1, is_required=name in required) or None
            elif is_naming:
                told = _names_in(part, name) or None
        if told is not None:
            identity[name] = told
    return identity


def _names_in(part: object, under: str) -> dict[str, Any]:
    """Of an object that was set later, as a session's `user` is. Its other fields may change."""
    if isinstance(part, dict) and not _NAME.fullmatch(under):  # a table, such as `tokens_by_user`
        return {}
    return {name: told for name, told in _identity(part, 0).items() if _NAME.search(name)}


def _given(
    value: object, fields: Mapping[str, Any], *, is_outermost: bool
) -> tuple[set[str], set[str], str | None]:
    """The fields that may hold the constructor's arguments, its required ones, and its first."""
    parameters = Parameters(type(value))
    names = [name.lstrip("_") for name in parameters.named]
    required = {name.lstrip("_") for name in parameters.named if name not in parameters.defaults}
    first = None
    if names and names[0] in required:
        first = names[0] if names[0] in fields else next(iter(fields), None)
    given, required = {*names, *filter(None, [first])}, {*required, *filter(None, [first])}
    is_renamed = any(
        name not in fields and not is_credential(name) and _may_be_a_value(parameter.annotation)
        for name, parameter in zip(names, parameters.named.values(), strict=True)
    )
    if is_outermost and (is_renamed or parameters.is_variadic):
        given |= {name for name, part in fields.items() if isinstance(part, (*_VALUES, tuple))}
    return given, required, first


def _may_be_a_value(annotation: object) -> bool:
    """False if it says that the argument is a text or a client."""
    if isinstance(annotation, type):
        kind: type = annotation
        return not (is_client_class(kind) or issubclass(kind, _TEXTS))
    return annotation != "str"


def _plain(value: object) -> int | str:
    if isinstance(value, enum.Enum):
        return value.name
    return value if isinstance(value, int) else str(value)


def _listed(items: Collection[object], *, is_shown: bool) -> str | None:
    """A list of numbers or of ids is shown. One of other texts may be a conversation."""
    told = [
        str(_plain(item) if isinstance(item, (*_TEXTS, *_VALUES)) else _identity(item, 0) or "")
        for item in items
    ]
    text = ", ".join(sorted(filter(None, told)))
    is_shown = is_shown or all(isinstance(item, _VALUES) for item in items)
    return (text if is_shown else _Unshown(text)) or None


def _may_be_printed(value: object, name: str) -> bool:
    """False for a field that a dataclass or a Pydantic model declares with `repr=False`."""
    kind = type(value)
    declared = getattr(kind, "__dataclass_fields__", None) or getattr(kind, "model_fields", None)
    return not isinstance(declared, dict) or getattr(declared.get(name), "repr", True)


def _fields(value: object) -> dict[str, Any]:
    """Without leading underscores. Reading another kind of mapping could be a request."""
    if isinstance(value, tuple):
        names = getattr(value, "_fields", None) or (f"{at} id" for at in range(len(value)))
        return dict(zip(names, value, strict=True))
    if isinstance(value, Mapping) and not isinstance(value, dict):
        return {}
    fields = fields_of(value)
    for kind in type(value).__mro__:
        slots = vars(kind).get("__slots__", ())
        for name in [slots] if isinstance(slots, str) else slots:
            if not name.startswith("__"):
                fields[name] = getattr(value, name, None)
            elif not name.endswith("__"):  # a private slot, as in MongoDB's ObjectId
                fields[name] = getattr(value, f"_{kind.__name__.lstrip('_')}{name}", None)
    return {name.lstrip("_"): part for name, part in fields.items() if isinstance(name, str)}


def _printed(value: object) -> str:
    with contextlib.suppress(Exception):
        if type(value).__repr__ is not object.__repr__:
            return repr(value)
    return ""
