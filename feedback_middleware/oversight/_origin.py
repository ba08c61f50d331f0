"""Tell apart two functions that have the same name, such as `billing.cancel` and `shipping.cancel`.

Keys and approvals belong to an action's name. Each request also keeps a stamp of the function that
made it, and a function with another stamp is refused. It is not run under a key of its own, since
it may be the same function after a move, and the action would then run twice. A function that was
given `name=` says which action it is, but resumes only an approval for the values it is bound to.

An approval of a method is for one object, whatever the action's name. Only the very object that
asked is trusted to have changed nothing but its counters and caches. Any other must hold all the
same data.
"""

from __future__ import annotations

import contextlib
import enum
import functools
import gc
import hashlib
import inspect
import json
import os
import re
import uuid
import weakref
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterator, Mapping
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path
from types import FunctionType, MethodType
from typing import Any, NamedTuple, TypeGuard

from feedback_middleware._callables.callbacks import name_of
from feedback_middleware._callables.maybe_async import layers_of
from feedback_middleware._callables.wrapping import Wrapper
from feedback_middleware._support.clients import is_client, is_credential
from feedback_middleware._support.objects import fields_of
from feedback_middleware.oversight._contents import (
    bound_to,
    credentials_of,
    data_of,
    mark_of,
    readable_data_of,
)
from feedback_middleware.oversight._receiver import identity_of
from feedback_middleware.oversight._store.store import Store

_LEVELS = 3
_BOUND_OTHERWISE = "another {}, which is bound to other values"
_NAMES = (str, uuid.UUID, os.PathLike)
_COLLECTIONS = (list, tuple, deque, set, frozenset, dict, defaultdict, OrderedDict)
#: Bound values of these types are compared by all that they hold.
_CONTENTS = (*_COLLECTIONS, float, Decimal, date, datetime, bytes)
#: Which names a digest leaves out. A key outlasts a credential, and a plain digest of one could be
#: guessed. The second is only for reading the stamps that earlier releases wrote.
_LeavesOut = Callable[[str], object]
_FORMATS: tuple[_LeavesOut, ...] = (is_credential, re.compile("(?i)passw|secret|token|key$").search)

_living: weakref.WeakValueDictionary[str, Origin] = weakref.WeakValueDictionary()


class _Seals(NamedTuple):
    """What a request in a queue also keeps, since it may be resumed by other code."""

    #: Of the credentials and other contents that it is bound to.
    bound: str
    credentials: str
    #: Of the very object that asked.
    mark: str
    data: str
    #: A `name:seal` for each function that it is bound to, with commas between them.
    helpers: str = ""


class _Stamp(NamedTuple):
    """It is stored, so it is part of the store's format."""

    #: The function's module and qualified name.
    place: str
    #: A digest of what it is bound to, such as its factory's arguments.
    bound: str
    #: Of a method's `self`: its class, and a digest of the fields that name it.
    owner_class: str
    owner: str
    #: Finds the function itself, for as long as it lives in this process. After spaces follow two
    #: digests that earlier releases neither write nor read: of its bound data, and of its object.
    #: Then come any seals, for which the first word is the salt.
    token: str

    @property
    def bound_data(self) -> str | None:
        return self.token.split()[1] if " " in self.token else None

    @property
    def whole_owner(self) -> str | None:
        return self.token.split()[2] if " " in self.token else None

    @property
    def seals(self) -> _Seals | None:
        words = self.token.split()[3:]
        return _Seals(*words) if words else None

    def seal(self, digest: str) -> str:
        return _slow_digest(_digest(digest), self.token.split()[0]) if digest else "none"


class Origin:
    """Made at decoration, so that state which changes later does not change it."""

    def __init__(
        self,
        function: Callable[..., Any],
        name: str,
        store: Store | None,
        *,
        is_named: bool,
        is_for_any_object: bool,
    ) -> None:
        self._is_for_any_object = is_for_any_object
        methods = filter(inspect.ismethod, layers_of(function))
        self._bound_object = next((method.__self__ for method in methods), None)
        self._name, self._store, self._is_named = name, store, is_named
        self._place = _place_of(function)
        self._bound = bound_to(function)
        self._digests = [_digest(_described_by_name(self._bound, _LEVELS, f)) for f in _FORMATS]
        beside_self = _beside_self(self._bound, function)
        self._bound_data = _digest(_data_among(beside_self))
        own = _own_values(function) if store else {}
        credentials = credentials_of(beside_self) if store else ""
        self._bound_contents = credentials + _contents_digest(own)
        self._helpers = _helpers_among(own)
        self._token = uuid.uuid4().hex
        _living[self._token] = self

    def identity(self, receiver: object) -> tuple[str, ...]:
        """The same for a function that each attempt defines anew."""
        return self._name, *self._stamp(receiver)[:-1], _digest(identity_of(receiver))

    def stamp(self, receiver: object) -> str:
        token = f"{self._token} {self._bound_data} {_digest(identity_of(self.object_of(receiver)))}"
        return json.dumps(self._stamp(receiver)._replace(token=token))

    def sealed(self, stamp: str, receiver: object) -> str:
        plain, owner = _Stamp(*json.loads(stamp)), self.object_of(receiver)
        seals = _Seals(
            bound=plain.seal(self._bound_contents),
            credentials=plain.seal(credentials_of(owner)),
            mark=mark_of(owner),
            data=plain.seal(data_of(owner)),
            helpers=",".join(f"{name}:{plain.seal(held)}" for name, held in self._helpers.items()),
        )
        return json.dumps(plain._replace(token=" ".join([plain.token, *seals])))

    def object_of(self, receiver: object) -> object:
        """What an approval is for, also if the decorator was given a bound method. Or None."""
        if self._is_for_any_object:
            return None
        return self._bound_object if receiver is None else receiver

    def is_of_another_object(self, stamp: str | None, receiver: object) -> bool:
        """A stamp from before version 3 does not tell."""
        if stamp is None or (ours := self.object_of(receiver)) is None:
            return False
        theirs = _Stamp(*json.loads(stamp))
        if seals := theirs.seals:
            if seals.mark == mark_of(ours):
                if seals.credentials != theirs.seal(credentials_of(ours)):
                    return True
            elif seals.data != theirs.seal(data_of(ours)):
                return True
        if theirs.whole_owner:
            return theirs.whole_owner != _digest(identity_of(ours))
        if theirs.owner_class != type(receiver).__name__:  # it has moved, and says so with `name=`
            return False
        return theirs.owner not in [_digest(_described(receiver, _LEVELS, f)) for f in _FORMATS]

    @property
    def bound_values(self) -> list[object]:
        return list(self._bound.values())

    def other_owner(self, stamp: str | None, receiver: object, *, of_key: bool) -> str | None:
        """In words, the function that made the stamp, unless it is this one."""
        if self._is_named:
            if of_key or stamp is None or self._is_for_any_object:
                return None
            theirs = _Stamp(*json.loads(stamp))
            return _BOUND_OTHERWISE.format(theirs.place) if self._has_other_data(theirs) else None
        if not self._other_owner(stamp, receiver, of_key):
            return None
        gc.collect()  # a function that is defined for each request must not meet its own remains
        return self._other_owner(stamp, receiver, of_key)

    def _other_owner(self, stamp: str | None, receiver: object, of_key: bool) -> str | None:
        if stamp is None:  # from before version 3, so it could be that of any namesake
            places = (other._place for other in self._namesakes() if not self._is_at(other._place))
            return next((f"{place} or {self._place}" for place in places if of_key), None)
        theirs, ours = _Stamp(*json.loads(stamp)), self._stamp(receiver)
        if not self._is_at(theirs.place):
            return theirs.place
        if theirs.owner_class != ours.owner_class:
            return f"{theirs.place} of a {theirs.owner_class}"
        if of_key:
            owners = [_digest(_described(receiver, _LEVELS, f)) for f in _FORMATS]
            is_alike = (theirs.bound, theirs.owner) in zip(self._digests, owners, strict=True)
            maker = _living.get(theirs.token.partition(" ")[0], self)
            is_other = not (is_alike and self._is_bound_as(maker))
        elif self._has_other_data(theirs):
            is_other = True
        else:  # a worker may resume with clients of its own, unless it has the very function
            is_other = theirs.bound not in self._digests and any(
                theirs.bound in other._digests for other in self._namesakes()
            )
        return _BOUND_OTHERWISE.format(theirs.place) if is_other else None

    def _has_other_data(self, theirs: _Stamp) -> bool:
        if theirs.bound_data not in (None, self._bound_data):
            return True
        if (seals := theirs.seals) is None:
            return False
        if seals.bound != theirs.seal(self._bound_contents):
            return True
        # A worker may be given other functions to work with, so only namesakes are compared.
        sealed = dict(each.split(":") for each in seals.helpers.split(",") if each)
        shared = sealed.keys() & self._helpers.keys()
        return any(sealed[name] != theirs.seal(self._helpers[name]) for name in shared)

    def _stamp(self, receiver: object) -> _Stamp:
        kind = receiver if isinstance(receiver, type) else type(receiver)
        owner = _digest(_described(receiver, _LEVELS, is_credential))
        return _Stamp(self._place, self._digests[0], kind.__name__, owner, self._token)

    def _namesakes(self) -> list[Origin]:
        living = (reference() for reference in _living.valuerefs())
        return [o for o in living if o and (o._name, o._store) == (self._name, self._store)]

    def _is_at(self, place: str) -> bool:
        """A script knows only the end of the name under which others import it."""
        shorter, longer = sorted((f".{place}", f".{self._place}"), key=len)
        return longer.endswith(shorter)

    def _is_bound_as(self, other: Origin) -> bool:
        try:
            return self._bound == other._bound
        except Exception:  # such as an array
            return False


def _digest(described: object) -> str:
    return hashlib.sha256(json.dumps(described, sort_keys=True).encode()).hexdigest()[:16]


@functools.lru_cache(maxsize=256)
def _slow_digest(digest: str, salt: str) -> str:
    """As for a password, so that the store is no quick way to try guesses at one."""
    return hashlib.scrypt(digest.encode(), salt=salt.encode(), n=2**13, r=8, p=1, dklen=8).hex()


def _place_of(function: Any) -> str:
    routines = [layer for layer in layers_of(function) if inspect.isroutine(layer)] or [function]
    module = getattr(routines[0], "__module__", None)
    if module in ("__main__", "__mp_main__"):  # its own script, which a worker's is not
        script = getattr(routines[-1], "__globals__", {}).get("__file__")
        module = Path(script or "__main__").stem
    return f"{module}.{name_of(function, '__qualname__')}"


def _beside_self(bound: dict[str, Any], function: object) -> dict[str, Any]:
    """A method's `self` is compared apart, and a decorator's is nobody's. Any other stays."""
    layers = layers_of(function)
    methods = {str(at) for at, layer in enumerate(layers) if inspect.ismethod(layer)}
    left_out = {f"{at} self" for at in methods | _decorators_in(function)}
    return {name: value for name, value in bound.items() if name not in left_out}


def _decorators_in(function: object) -> set[str]:
    """The numbers of those layers, with which the names of their bound values begin."""
    *outer, _ = layers_of(function)
    return {str(at) for at, layer in enumerate(outer) if inspect.isfunction(layer)}


def _data_among(bound: dict[str, Any]) -> dict[str, Any]:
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


def _own_values(function: Callable[..., Any]) -> dict[str, Any]:
    """What it is bound to, without what its decorators are."""
    decorators = _decorators_in(function)
    return {k: v for k, v in bound_to(function).items() if k.partition(" ")[0] not in decorators}


def _contents_digest(bound: dict[str, Any]) -> str:
    contents = {name: value for name, value in bound.items() if type(value) in _CONTENTS}
    return readable_data_of(contents) if contents else ""


def _helpers_among(bound: dict[str, Any]) -> dict[str, str]:
    """For each function among them or further in, a digest of its name and of its own values."""
    helpers: dict[str, str] = {}
    read: dict[int, tuple[dict[str, Any], str]] = {}  # many paths may lead to one function
    places = [("", bound, _LEVELS)]
    for path, values, levels in places:
        for name, value in _functions_in(values) if levels else ():
            if id(value) not in read:
                inner = _own_values(value)
                held = [_data_among(inner), _contents_digest(inner), credentials_of(inner)]
                read[id(value)] = inner, _digest(held) if any(held) else ""
            place = f"{path} {name} {name_of(value, '__qualname__')}"
            inner, helpers[_digest(place)] = read[id(value)]
            places.append((place, inner, levels - 1))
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


def _described_by_name(
    values: dict[str, Any], levels: int, leaves_out: _LeavesOut
) -> dict[str, Any]:
    return {k: _described(v, levels, leaves_out) for k, v in values.items() if not leaves_out(k)}


def _described(value: object, levels: int, leaves_out: _LeavesOut) -> Any:
    try:
        return _what_names(value, levels, leaves_out)
    except Exception:  # such as a framework's proxy, outside a request
        return None


def _what_names(value: object, levels: int, leaves_out: _LeavesOut) -> Any:
    """What is the same in every process. Lists and counters are state, and are left out."""
    if isinstance(value, int):
        return hex(value)  # Python refuses to print one of thousands of decimal digits
    if isinstance(value, (*_NAMES, enum.Enum)):
        return str(value)
    if isinstance(value, type) or inspect.ismodule(value):
        return value.__name__
    if _is_function(value):
        inner = _described_by_name(bound_to(value), levels - 1, leaves_out) if levels else None
        return [name_of(value, "__qualname__"), inner]
    if inspect.isbuiltin(value) or isinstance(value, (list, dict, set)):
        return None
    if isinstance(value, tuple):
        return [_described(item, levels - 1, leaves_out) for item in value] if levels else None
    if isinstance(value, Mapping):  # reading one could be a request to a server
        return type(value).__name__
    naming = {
        str(name): part
        for name, part in fields_of(value).items()
        if isinstance(part, _NAMES) or (type(part) is int and str(name).endswith(("id", "number")))
    }
    return [type(value).__name__, _described_by_name(naming, 0, leaves_out)]
