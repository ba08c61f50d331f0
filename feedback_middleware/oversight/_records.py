"""The records of oversight, and how their values are stored and shown.

Storing is exact or refused: `stored` tags the types that JSON lacks, and that encoding is part of
the store's format. Showing never fails and is harmless: `as_json_data` gives any value as JSON
data, for a reviewer or the trail.
"""

from __future__ import annotations

import base64
import dataclasses
import datetime
import enum
import functools
import getpass
import json
import math
import uuid
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any, Literal, NamedTuple

from feedback_middleware._support.clients import is_credential_in_data
from feedback_middleware._support.objects import (
    COLLECTIONS,
    fields_of,
    is_model,
    is_record,
    parts_of,
)
from feedback_middleware._support.text import MAX_BYTES, printable
from feedback_middleware.exceptions import ConfigurationError

OUTCOME_UNKNOWN = "outcome unknown"
OMITTED = "[omitted]"
#: The events that close a "started" one.
ENDS = ("succeeded", "failed", "rolled_back", "verification_failed")
#: How deeply a request's arguments may be nested. Showing them must fit on Python's stack.
MOST_LEVELS = 50
DecisionKind = Literal["approved", "edited", "rejected", "abstained"]

#: The types that JSON holds as text. Python 3.10 does not read "Z" as UTC.
FROM_TEXT: dict[type, Callable[[str], Any]] = {
    Decimal: Decimal,
    uuid.UUID: uuid.UUID,
    datetime.datetime: lambda text: datetime.datetime.fromisoformat(text.replace("Z", "+00:00")),
    datetime.date: datetime.date.fromisoformat,
    datetime.time: datetime.time.fromisoformat,
}
# Stored as {"$type": name, "value": ...}. Nothing stored is ever run or imported.
_TAG = "$type"
_HOLDERS = (dict, *COLLECTIONS)
_READERS: dict[str, Callable[[Any], Any]] = {
    **{kind.__name__: read for kind, read in FROM_TEXT.items()},
    **{kind.__name__: kind for kind in (tuple, set, frozenset, dict)},
    "bytes": base64.b64decode,
    "timedelta": lambda parts: datetime.timedelta(*parts),
}


class Risk(enum.IntEnum):
    LOW = 1
    MEDIUM = 2
    HIGH = 3

    def __str__(self) -> str:
        return self.name.lower()

    def __format__(self, format_spec: str) -> str:
        return format(str(self), format_spec)


@dataclass(frozen=True, slots=True)
class Action:
    """A call that is about to be made.

    `note` tells the reviewer why it has this risk, and `about` what it belongs to.
    """

    name: str
    arguments: Mapping[str, Any]
    risk: Risk = Risk.HIGH
    note: str = ""
    about: Mapping[str, Any] = field(default_factory=dict)
    #: By argument, what is needed to check an edit.
    _forms: Mapping[str, Mapping[str, Any]] = field(default_factory=dict, repr=False, compare=False)


@dataclass(frozen=True, slots=True)
class Decision:
    kind: DecisionKind
    by: str | None = None
    reason: str | None = None
    arguments: Mapping[str, Any] | None = None

    @classmethod
    def approve(cls, *, by: str | None = None) -> Decision:
        return cls("approved", by)

    @classmethod
    def edit(cls, arguments: Mapping[str, Any], *, by: str | None = None) -> Decision:
        """Approve with these arguments changed. The others stay as they were shown."""
        if not isinstance(arguments, Mapping):
            raise ConfigurationError("Decision.edit takes a dict from argument name to value.")
        return cls("edited", by, arguments=dict(arguments))

    @classmethod
    def reject(cls, reason: str | None = None, *, by: str | None = None) -> Decision:
        """With a reason, the model is told it and may try again. Without, the call ends."""
        return cls("rejected", by, (reason or "").strip() or None)

    @classmethod
    def abstain(cls, *, by: str | None = None) -> Decision:
        return cls("abstained", by)

    def applied_to(self, shown: Mapping[str, Any]) -> dict[str, Any]:
        """The arguments that this decision lets run."""
        if unknown := sorted((self.arguments or {}).keys() - shown.keys()):
            raise ConfigurationError(f"Cannot edit {unknown}: the arguments are {list(shown)}.")
        return {**shown, **(self.arguments or {})}


@dataclass(frozen=True, slots=True)
class Approval:
    """A request in the store. Its arguments are erased once it can no longer run.

    `status` is pending, approved, rejected, abstained, expired, withdrawn, "outcome unknown",
    succeeded, failed, rolled_back or verification_failed.
    """

    id: str
    action: Action
    status: str
    opened_at: datetime.datetime
    expires_at: datetime.datetime
    decision: Decision | None = None
    decided_at: datetime.datetime | None = None
    trace_id: str | None = None

    @property
    def about(self) -> Mapping[str, Any]:
        """What `with_oversight(about=...)` gave. Unlike the arguments, it is never erased."""
        return self.action.about


@dataclass(frozen=True, slots=True)
class Event:
    """One line of the audit trail. The events of one action share an `action_id`.

    On a "started" event, `outcome` is how the action ended, or "outcome unknown".
    """

    number: int
    time: datetime.datetime
    kind: str
    action: str
    action_id: str | None
    actor: str
    trace_id: str | None
    details: Mapping[str, Any]
    outcome: str | None = None


class Entry(NamedTuple):
    """An event on its way into the trail. `omitted` names the arguments to keep out."""

    kind: str
    action: str
    action_id: str | None
    trace_id: str | None
    details: Mapping[str, Any]
    omitted: Collection[str] = ()
    actor: str | None = None
    #: The function's stamp, for a row that this event opens.
    origin: str | None = None


class Key(NamedTuple):
    """Digests of an action's name and key, and of the arguments that it was called with.

    The first three are stored. A stored one that is among the last two means the same.
    """

    digest: str
    value_digest: str
    fingerprint: str
    digests: frozenset[str]
    fingerprints: frozenset[str]


class Taken(NamedTuple):
    """The request that a key belongs to. `other_owner` names its function, if that is another."""

    approval: Approval
    has_same_arguments: bool
    other_owner: str | None


def local_user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container whose user has no name
        return "unknown"


# Storing values


def stored(values: Mapping[str, Any]) -> str:
    encoded = {}
    for name, value in values.items():
        try:
            encoded[name] = _encode(value)
        except (TypeError, ValueError, RecursionError) as error:
            raise ConfigurationError(
                f"The value of `{name}` cannot be stored faithfully: it holds {error}. Pass plain "
                f"data (JSON values, Decimal, UUID, date, bytes, tuple, set), such as an id."
            ) from None
    return json.dumps(list(encoded.items()))


def restored(text: str | None) -> dict[str, Any]:
    def read(value: dict[str, Any]) -> Any:
        if _TAG not in value:
            return value
        found = _READERS[value[_TAG]](value["value"])
        return found.replace(fold=1) if "fold" in value else found

    return dict(json.loads(text or "[]", object_hook=read))


def is_too_deep(value: object) -> bool:
    level = {id(value): value}
    for _ in range(MOST_LEVELS + 1):
        holders = [part for part in level.values() if isinstance(part, _HOLDERS) or is_record(part)]
        level = {id(part): part for holder in holders for part in parts_of(holder).values()}
    return bool(level)


def raise_if_too_deep(values: Mapping[str, Any]) -> None:
    for name, value in values.items():
        if is_too_deep(value):
            raise ConfigurationError(
                f"`{name}` is nested more than {MOST_LEVELS} levels deep, which is the limit for a "
                f"request. Flatten it, or pass an id."
            )


def raise_if_too_large(values: Mapping[str, Any]) -> None:
    """Refuse a request that no reviewer could open."""
    raise_if_too_deep(values)
    sizes = {
        name: len(json.dumps(_encode(value), ensure_ascii=False).encode(errors="replace"))
        for name, value in values.items()
        if is_storable(value)
    }
    if sum(sizes.values()) > MAX_BYTES:
        raise ConfigurationError(
            f"`{max(sizes, key=sizes.__getitem__)}` is too large: the limit for a request is 10 MB "
            f"in all. Pass an id or a link in its place."
        )


def is_storable(value: object) -> bool:
    try:
        _encode(value)
    except (TypeError, ValueError, RecursionError):
        return False
    return True


def canonical_json(value: object) -> str:
    """The same text for the same data in every process, whatever the order of a dict or set."""

    def in_order(part: dict[str, Any]) -> dict[str, Any]:
        if part.get(_TAG) in ("set", "frozenset", "dict"):
            part["value"].sort(key=json.dumps)
        return dict(sorted(part.items()))

    return json.dumps(json.loads(json.dumps(_encode(value)), object_hook=in_order))


def _encode(value: Any) -> Any:
    kind = type(value)  # exactly: a subclass would come back as something else
    if kind is int:
        str(value)  # Python refuses to print one of thousands of digits
    if value is None or kind in (str, int, bool) or (kind is float and math.isfinite(value)):
        return value
    if kind is list:
        return [_encode(item) for item in value]
    if kind is dict and _TAG not in value and all(type(key) is str for key in value):
        return {key: _encode(item) for key, item in value.items()}
    inner: Any
    if kind is dict:
        inner = [[_encode(key), _encode(item)] for key, item in value.items()]
    elif kind in (tuple, set, frozenset):
        inner = [_encode(item) for item in value]
    elif kind is bytes:
        inner = base64.b64encode(value).decode()
    elif kind is datetime.timedelta:
        inner = [value.days, value.seconds, value.microseconds]
    elif kind in (Decimal, uuid.UUID, datetime.date):
        inner = str(value)
    elif kind in (datetime.datetime, datetime.time) and _has_fixed_offset(value.tzinfo):
        inner = value.isoformat()
        if value.fold:  # the second time that the clocks showed it
            return {_TAG: kind.__name__, "value": inner, "fold": 1}
    else:
        raise TypeError(f"a {kind.__name__}" if kind is not float else f"{value}")
    return {_TAG: kind.__name__, "value": inner}


def _has_fixed_offset(zone: datetime.tzinfo | None) -> bool:
    """A named zone would lose its rules."""
    return zone is None or zone.utcoffset(None) is not None


# Showing values


def as_json_data(value: object, *, whole: bool = False, enclosing: tuple[int, ...] = ()) -> Any:
    """Any value as JSON data. What its `repr` leaves out may be a credential, and stays out.

    `whole` is for a reviewer, who must see every public field. It is never stored or sent on.
    """
    try:
        return _as_data(value, whole, enclosing)
    except Exception:
        if whole:  # nobody may approve what they cannot see
            raise
        return f"<{type(value).__name__} that cannot be shown>"


def _as_data(value: object, whole: bool, enclosing: tuple[int, ...]) -> Any:
    if isinstance(value, enum.Enum) or id(value) in enclosing:
        return repr(value)
    if isinstance(value, int):
        str(value)  # Python refuses to print one of thousands of digits
    if isinstance(value, (str, int, type(None))) or (type(value) is float and math.isfinite(value)):
        return value
    inner = functools.partial(as_json_data, whole=whole, enclosing=(*enclosing, id(value)))
    if isinstance(value, Mapping):
        has_plain_keys = all(isinstance(key, str) for key in value)
        return {k if has_plain_keys else repr(k): inner(v) for k, v in value.items()}
    if isinstance(value, (list, tuple, set, frozenset)):
        return [inner(item) for item in value]
    if hasattr(value, "tolist") and hasattr(value, "shape"):  # arrays print with "..."
        return inner(value.tolist())
    if isinstance(value, tuple(FROM_TEXT)):
        return str(value)
    fields = _shown_fields(value, whole)
    return {type(value).__name__: inner(fields)} if fields else repr(value)


def _shown_fields(value: Any, whole: bool) -> dict[str, Any]:
    """Its public fields or, without `whole`, only those that its `repr` shows."""
    if callable(value):
        return {}
    if dataclasses.is_dataclass(value):
        hidden = {f.name for f in dataclasses.fields(value) if not (f.repr or whole)}
        return {name: part for name, part in fields_of(value).items() if name not in hidden}
    if whole:
        extras = (value.model_extra if is_model(value) else None) or {}
        return {k: v for k, v in fields_of(value).items() if k[0] != "_" or k in extras}
    return dict(value.__repr_args__()) if hasattr(value, "__repr_args__") else {}


def for_a_model(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """As JSON data, less what is named like a credential, which is the application's own."""

    def cleared(name: str, part: Any) -> Any:
        # An object stands under its class's name.
        is_object = name[:1].isupper() and isinstance(part, dict)
        if is_credential_in_data(name) and not is_object:
            return OMITTED
        if isinstance(part, dict):
            return {key: cleared(key, item) for key, item in part.items()}
        return [cleared("", item) for item in part] if isinstance(part, list) else part

    return {
        name: cleared(name, value if isinstance(value, Decimal) else as_json_data(value))
        for name, value in arguments.items()
    }


def shown(value: object, *, whole: bool = False) -> str:
    """One line. Strings are quoted, and whatever could fool a terminal or an eye is escaped."""
    if isinstance(value, Decimal):
        return str(value)
    return printable(json.dumps(as_json_data(value, whole=whole), ensure_ascii=False))


def describe_action(action: Action) -> str:
    lines = [f"Action: {printable(action.name)}", f"Risk:   {action.risk}"]
    if action.note:
        lines.append(f"Note:   {printable(action.note)}")
    if action.about:
        lines.append(f"About:  {shown(action.about)}")
    for name, value in action.arguments.items():
        lines.append(f"  {printable(name)} = {shown(value, whole=True)}")
    return "\n".join(lines)
