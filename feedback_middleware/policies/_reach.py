"""Tell whether other policies of the same name find all that one does, by their settings."""

from __future__ import annotations

import contextlib
import functools
import re
import types
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple


class Reach(NamedTuple):
    """The settings that decide what a policy finds, by which two of one name are compared."""

    #: Each setting that makes it find more, after the words that an error has for it.
    sought: Sequence[tuple[str, object]] = ()
    #: The entries of its `allow=`.
    allowed: Sequence[object] = ()

    def lacking_in(self, others: Sequence[Reach]) -> list[str]:
        """In words, what those would need to reach as far."""
        others = [o for o in others if all(_is_among(entry, self.allowed) for entry in o.allowed)]
        if not others:
            return ["with no more in allow="]
        theirs = [setting for other in others for setting in other.sought]
        return [
            words
            for words, ours in self.sought
            if not _is_among(ours, [value for named, value in theirs if named == words])
        ]


def _is_among(setting: object, others: Sequence[object]) -> bool:
    """Two functions are the same if one piece of code made them from the same constants."""
    if setting in others:
        return True
    ours = _parts_of(setting)
    return any(
        len(ours) == len(theirs) and all(map(_is_same_constant, ours, theirs))
        for theirs in map(_parts_of, others)
    )


def _is_same_constant(one: object, other: object) -> bool:
    """Two lists that are equal now may be filled differently."""
    return one is other or (isinstance(one, Hashable) and type(one) is type(other) and one == other)


def _parts_of(setting: Any) -> list[object]:
    if isinstance(setting, functools.partial):
        return [setting.func, *setting.args, *setting.keywords.items()]
    if isinstance(setting, types.FunctionType):
        defaults = [*(setting.__defaults__ or ()), *(setting.__kwdefaults__ or {}).values()]
        with contextlib.suppress(ValueError):  # a variable that it uses is not yet set
            enclosed = [cell.cell_contents for cell in setting.__closure__ or ()]
            return [setting.__code__, setting.__globals__, *defaults, *enclosed]
    # The methods of equal patterns are unequal, unless `re` has kept the first in its cache.
    owner = getattr(setting, "__self__", None)
    return [owner, setting.__name__] if isinstance(owner, re.Pattern) else [setting]
