"""Append a case to a file that many threads and processes share.

Writers take turns under a lock on the file, which the system releases if a process is killed. A
line that such a process left unfinished is closed, so that it cannot spoil the next one. Whoever
waits too long for the lock goes on without it, as a line is one write to the end of the file.
"""

from __future__ import annotations

import contextlib
import io
import json
import os
import stat
import sys
import time
import uuid
from collections.abc import Iterator
from typing import Any

from feedback_middleware.exceptions import StoreError
from feedback_middleware.replay._media import Media
from feedback_middleware.telemetry._backends import logger

_LARGEST_CASE = 20_000_000
_MOST_PIECES = 1024  # IOV_MAX
_LOCK_SECONDS = 1.0


def require_within_limit(size: int) -> None:
    if size > _LARGEST_CASE:
        raise StoreError(f"it is over the limit of {_LARGEST_CASE // 10**6} MB")


class CaseFile:
    def __init__(self, path: str, max_bytes: int) -> None:
        self.path, self._max_bytes = path, max_bytes
        #: The size at which the file last had no room. It has room again once it is smaller.
        self._full_at: int | None = None

    def is_full(self) -> bool:
        with contextlib.suppress(OSError):
            return self._full_at is not None and os.path.getsize(self.path) >= self._full_at
        return False

    def append(self, case: object) -> None:
        pieces = _pieces_of_line(case)
        require_within_limit(sum(map(len, pieces)))
        os.makedirs(os.path.dirname(self.path), exist_ok=True)
        with open(self.path, "a+b", buffering=0, opener=_open_privately) as file, in_turn(file):
            size = file.seek(0, os.SEEK_END)
            if size:
                file.seek(size - 1)
                if file.read(1) != b"\n":
                    pieces.insert(0, b"\n")
            length = sum(map(len, pieces))
            if size + length > self._max_bytes:
                self._full_at = size or None
                logger.warning("%s has reached max_bytes, so no more cases are saved.", self.path)
            elif (written := _write_at_once(file, pieces)) != length:
                if file.seek(0, os.SEEK_END) == size + written:  # nobody else has written
                    file.truncate(size)
                raise StoreError("the disk is full")


def _write_at_once(file: io.FileIO, pieces: list[bytes]) -> int:
    """Joining the pieces of a large case would take longer than writing them."""
    if sys.platform != "win32" and len(pieces) <= _MOST_PIECES:
        return os.writev(file.fileno(), pieces)
    return file.write(b"".join(pieces))


def _pieces_of_line(case: object) -> list[bytes]:
    """Media goes past the JSON encoder, which would take too long to copy it."""
    mark, media = uuid.uuid4().hex, []

    def set_aside(each: Media) -> str:
        media.append(each)
        return mark

    text = json.dumps(case, ensure_ascii=False, default=set_aside) + "\n"
    # Half an emoji cannot be UTF-8, and this writes it as JSON's own escape.
    first, *others = text.encode(errors="backslashreplace").split(mark.encode())
    pieces = [first]
    for each, following in zip(media, others, strict=True):
        pieces += [*each.pieces(), following]
    return pieces


def _open_privately(path: str, flags: int) -> int:
    descriptor = os.open(path, flags, 0o600)
    try:
        mode = os.fstat(descriptor).st_mode
        if not stat.S_ISREG(mode):
            raise StoreError("that is not a regular file")
        if mode & 0o077 and sys.platform != "win32":  # as after `touch`, or a checkout
            os.fchmod(descriptor, 0o600)
    except BaseException:
        os.close(descriptor)
        raise
    return descriptor


@contextlib.contextmanager
def in_turn(file: object) -> Iterator[None]:
    """The wait is bounded, so that a stopped or busy process cannot hold up the others' calls."""
    deadline, has_lock = time.monotonic() + _LOCK_SECONDS, False
    while not has_lock and time.monotonic() <= deadline:
        try:
            _set_lock(file, is_held=True)
            has_lock = True
        except (BlockingIOError, PermissionError):
            time.sleep(0.002)
    try:
        yield
    finally:
        if has_lock:  # closing would not do, if a child was forked meanwhile
            _set_lock(file, is_held=False)


def _set_lock(file: Any, *, is_held: bool) -> None:
    if sys.platform == "win32":
        import msvcrt

        file.seek(2**31 - 2)  # a locked byte cannot be read there, so it lies past the cases
        msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK if is_held else msvcrt.LK_UNLCK, 1)
    else:
        import fcntl

        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB if is_held else fcntl.LOCK_UN)
