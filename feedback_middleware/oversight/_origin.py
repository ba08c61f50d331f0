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

import functools
import gc
import hashlib
import inspect
import json
import re
import uuid
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from feedback_middleware._callables.callbacks import name_of
from feedback_middleware._callables.maybe_async import layers_of
from feedback_middleware._support.clients import is_credential
from feedback_middleware.oversight._bound import (
    LEVELS,
    LeavesOut,
    beside_self,
    data_among,
    described,
    described_by_name,
    digest_of,
    held_by,
)
from feedback_middleware.oversight._contents import bound_to, credentials_of, data_of, mark_of
from feedback_middleware.oversight._receiver import identity_of
from feedback_middleware.oversight._store.store import Store

_BOUND_OTHERWISE = "another {}, which is bound to other values"
#: Which names a digest leaves out. A key outlasts a credential, and a plain digest of one could be
#: guessed. The second is only for reading the stamps that earlier releases wrote.
_FORMATS: tuple[LeavesOut, ...] = (is_credential, re.compile("(?i)passw|secret|token|key$").search)

_living: weakref.WeakValueDictionary[str, Origin] = weakref.WeakValueDictionary()


class _Seals(NamedTuple):
    """What a request in a queue also keeps, since it may be resumed by other code."""

    bound_credentials: str
    credentials: str
    #: Of the very object that asked.
    mark: str
    data: str
    #: A `name:seal` for its contents and for each helper, with commas between them.
    held: str = ""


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
        return _slow_digest(digest_of(digest), self.token.split()[0]) if digest else "none"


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
        self._digests = [digest_of(described_by_name(self._bound, LEVELS, f)) for f in _FORMATS]
        others = beside_self(self._bound, function)
        self._bound_data = digest_of(data_among(others))
        self._bound_credentials = credentials_of(others) if store else ""
        self._held = held_by(function) if store else {}
        self._token = uuid.uuid4().hex
        _living[self._token] = self

    def identity(self, receiver: object) -> tuple[str, ...]:
        """The same for a function that each attempt defines anew."""
        return self._name, *self._stamp(receiver)[:-1], digest_of(identity_of(receiver))

    def stamp(self, receiver: object) -> str:
        owner = digest_of(identity_of(self.object_of(receiver)))
        token = f"{self._token} {self._bound_data} {owner}"
        return json.dumps(self._stamp(receiver)._replace(token=token))

    def sealed(self, stamp: str, receiver: object) -> str:
        plain, owner = _Stamp(*json.loads(stamp)), self.object_of(receiver)
        seals = _Seals(
            bound_credentials=plain.seal(self._bound_credentials),
            credentials=plain.seal(credentials_of(owner)),
            mark=mark_of(owner),
            data=plain.seal(data_of(owner)),
            held=",".join(f"{name}:{plain.seal(held)}" for name, held in self._held.items()),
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
            return theirs.whole_owner != digest_of(identity_of(ours))
        if theirs.owner_class != type(receiver).__name__:  # it has moved, and says so with `name=`
            return False
        return theirs.owner not in [digest_of(described(receiver, LEVELS, f)) for f in _FORMATS]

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
            owners = [digest_of(described(receiver, LEVELS, f)) for f in _FORMATS]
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
        if seals.bound_credentials != theirs.seal(self._bound_credentials):
            return True
        # A worker may be given other functions to work with, so only namesakes are compared.
        sealed = dict(each.split(":") for each in seals.held.split(",") if each)
        shared = sealed.keys() & self._held.keys()
        return any(sealed[name] != theirs.seal(self._held[name]) for name in shared)

    def _stamp(self, receiver: object) -> _Stamp:
        kind = receiver if isinstance(receiver, type) else type(receiver)
        owner = digest_of(described(receiver, LEVELS, is_credential))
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
