"""A bounded memory of what was worked out from texts. It holds none of the texts themselves."""

from __future__ import annotations

import hashlib
import os
from collections import OrderedDict
from collections.abc import Sized
from typing import Generic, TypeVar

T = TypeVar("T")

_MOST_ENTRIES = 50_000
#: A result with more items than this counts as several entries.
_ITEMS_IN_AN_ENTRY = 4


class Remembered(Generic[T]):
    """The latest results, each under a keyed digest. Threads may share it."""

    def __init__(self) -> None:
        self._keyed = hashlib.blake2b(os.urandom(16), digest_size=16)
        self._results: OrderedDict[bytes, T] = OrderedDict()
        self._entries = 0

    def get(self, text: str | bytes) -> T | None:
        digest = self._digest(text)
        try:
            self._results.move_to_end(digest)
        except KeyError:
            return None
        return self._results.get(digest)

    def add(self, text: str | bytes, result: T) -> None:
        digest = self._digest(text)
        if digest in self._results:
            return
        self._results[digest] = result
        self._entries += _entries_in(result)
        try:
            while self._entries > _MOST_ENTRIES:
                _, oldest = self._results.popitem(last=False)
                self._entries -= _entries_in(oldest)
        except KeyError:  # threads that add at once may have miscounted
            self._entries = 0

    def _digest(self, text: str | bytes) -> bytes:
        hashed = self._keyed.copy()
        hashed.update(text.encode("utf-8", "surrogatepass") if isinstance(text, str) else text)
        return hashed.digest()

    def __reduce__(self) -> tuple[type, tuple[()]]:
        """A copy for another process starts empty."""
        return Remembered, ()


def _entries_in(result: object) -> int:
    return 1 + len(result) // _ITEMS_IN_AN_ENTRY if isinstance(result, Sized) else 1
