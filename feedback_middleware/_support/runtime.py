"""The package's version, optional imports, and a lock that is safe across `os.fork()`."""

from __future__ import annotations

import importlib
import os
import threading
import traceback
from contextlib import AbstractContextManager
from types import FrameType
from typing import Any

from feedback_middleware.exceptions import MissingExtraError

__version__ = "0.4.0"


def import_extra(module: str, extra: str, needed_by: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f"{needed_by} needs {module}. Install it: pip install 'feedback-middleware[{extra}]'"
        ) from error


def fork_safe_lock() -> AbstractContextManager[bool]:
    """For a module's lifetime. A child starts with it free, and a finaliser may re-enter it."""
    lock = threading.RLock()
    if hasattr(os, "register_at_fork"):  # as the standard library does for its own locks
        os.register_at_fork(after_in_child=lock._at_fork_reinit)  # type: ignore[attr-defined]
    return lock


def frames_of(error: BaseException, packages: str | tuple[str, ...]) -> list[FrameType]:
    """The frames of these packages in the error's traceback, outermost first."""
    frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
    return [frame for frame in frames if frame.f_globals.get("__name__", "").startswith(packages)]
