"""The threads that write the largest cases after their calls have returned.

Only a program's own first process starts one, since Python waits for it there at exit. A fork may
end by `os._exit`, and a pool ends its workers by a signal.
"""

from __future__ import annotations

import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path

_NAME, _MOST_WRITERS = "save_cases writer", 16
#: For the call to return in, before it has to share the interpreter with its writer.
_HEAD_START_SECONDS = 0.01
_FORKED_WITHOUT_EXEC = 0x40  # Linux's PF_FORKNOEXEC


def start_writer(write: Callable[[], None]) -> bool:
    """If this gives False, the caller has to write."""
    is_exiting = not threading.main_thread().is_alive()
    if is_exiting or len(_writers()) >= _MOST_WRITERS or not _is_first_process():
        return False

    def run() -> None:
        time.sleep(_HEAD_START_SECONDS)
        write()

    try:
        threading.Thread(target=run, name=_NAME, daemon=False).start()
    except RuntimeError:  # no thread can be started
        return False
    return True


def wait_for_writers() -> None:
    for writer in _writers():
        writer.join()


def _writers() -> list[threading.Thread]:
    return [each for each in threading.enumerate() if each.name == _NAME and each.is_alive()]


def _is_first_process() -> bool:
    """A worker may import us only after it was forked, and only Linux tells of that."""
    multiprocessing = sys.modules.get("multiprocessing")
    if multiprocessing and multiprocessing.parent_process():
        return False
    try:
        flags = Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[6]
    except (OSError, IndexError):
        return False
    # A sandbox such as gVisor gives no flags for any process.
    return flags != b"0" and not int(flags) & _FORKED_WITHOUT_EXEC
