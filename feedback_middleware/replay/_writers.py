"""The threads that redact and write large cases after their calls have returned, one for each file.

One is started only in a process that will wait for it. A process does so at exit, unless it is a
fork, which may end by `os._exit`. The forks of `multiprocessing` and gunicorn are known to wait.
Wrapping `os._exit` would not do for the others: a busy uWSGI worker ends in C, and joins nothing.
A `multiprocessing.Pool` ends its workers with SIGTERM, so there that signal waits too.

A writer holds a shared lock on the file's folder, by which a reader in any process can wait for it.
"""

from __future__ import annotations

import contextlib
import faulthandler
import os
import signal
import sys
import threading
import time
import traceback
from collections import deque
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from feedback_middleware._support.runtime import fork_safe_lock
from feedback_middleware.telemetry._exit import before_termination, is_handling_termination

if sys.platform != "win32":
    import fcntl

#: A call does so much work itself.
MOST_SECONDS_IN_CALL = 0.012
_MOST_BYTES_WAITING, _MOST_JOBS_WAITING = 300_000_000, 1000
_PATIENCE_SECONDS = 5.0
#: How many times its estimate a job may take, on a text that is full of findings.
_SLOWEST = 30
#: For the call to return in, before it has to share the interpreter with its writer.
_HEAD_START_SECONDS = 0.01
#: The modules whose forks wait for their threads.
_ORDERLY_FORKERS = {"multiprocessing.popen_fork", "multiprocessing.forkserver", "gunicorn.arbiter"}
_FORKED_WITHOUT_EXEC = 0x40  # Linux's PF_FORKNOEXEC

_lock = fork_safe_lock()


class Job(NamedTuple):
    write: Callable[[], None]
    size: int
    #: An estimate of how long it takes.
    seconds: float


class _Writer(threading.Thread):
    """It does its jobs in order, and ends when it has none."""

    def __init__(self, path: str, job: Job) -> None:
        super().__init__(name="save_cases writer", daemon=False)
        self.path, self.jobs = path, deque([job])
        self._has_ended, self._ending = False, threading.Lock()
        self._announcement = contextlib.ExitStack()

    def begin(self) -> bool:
        os.makedirs(os.path.dirname(self.path), exist_ok=True)
        # A writer that is refused the lock does not start, as no reader would know of it.
        if not self._announcement.enter_context(_folder_lock(self.path, is_shared=True)):
            with contextlib.suppress(RuntimeError):  # the interpreter is exiting
                self.start()
                return True
        self._announcement.close()
        return False

    def take(self, job: Job) -> bool:
        with self._ending:
            if not self._has_ended:
                self.jobs.append(job)
            return not self._has_ended

    def run(self) -> None:
        with self._announcement:
            time.sleep(_HEAD_START_SECONDS)
            while not self._has_ended:
                while self.jobs:
                    self.jobs[0].write()
                    self.jobs.popleft()
                with self._ending:
                    self._has_ended = not self.jobs


def leave_to_writer(job: Job, path: str) -> bool:
    """If this gives False, the caller has to write.

    A busy writer takes small jobs too, as a call would wait for it after each system call.
    """
    with _lock:
        writers = [writer for writer in _writers() if writer.path == path]
        is_large = job.seconds > MOST_SECONDS_IN_CALL
        if not (is_large or writers):
            return False
        sizes = [each.size for each in _jobs()]
        if len(sizes) >= _MOST_JOBS_WAITING or sum(sizes) > _MOST_BYTES_WAITING:
            return False
        if not _process.will_wait():
            return False
        if any(writer.take(job) for writer in writers):
            return True
        return is_large and _Writer(path, job).begin()


def wait_for_writers(path: str | os.PathLike[str]) -> bool:
    """Whether every earlier case is known to be written. A busy service may always have a writer.

    So it waits for the jobs that this process has now, and only a while for any others.
    """
    earlier = set(_jobs())
    while earlier := earlier.intersection(_jobs()):
        time.sleep(0.005)
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while time.monotonic() <= deadline:
        with _folder_lock(path, is_shared=False) as is_busy:
            if not is_busy:
                return True
        time.sleep(0.005)
    return False


def _writers() -> list[_Writer]:
    return [each for each in threading.enumerate() if isinstance(each, _Writer) and each.is_alive()]


def _jobs() -> list[Job]:
    return [job for writer in _writers() for job in writer.jobs.copy()]


def _let_writers_finish(seconds: float = _PATIENCE_SECONDS) -> None:
    """Bounded, as a writer may need a lock that the waiting code holds, such as a log's."""
    deadline = time.monotonic() + seconds
    while _writers() and time.monotonic() <= deadline:
        time.sleep(0.005)


@contextlib.contextmanager
def _folder_lock(path: str | os.PathLike[str], *, is_shared: bool) -> Iterator[bool]:
    """It gives whether someone else is in the way. Where there are no such locks, nobody is."""
    is_busy = False
    with contextlib.ExitStack() as held:
        if sys.platform != "win32":
            try:
                folder = os.open(os.path.dirname(os.path.realpath(path)), os.O_RDONLY)
                held.callback(os.close, folder)
                fcntl.flock(folder, (fcntl.LOCK_SH if is_shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
                held.callback(fcntl.flock, folder, fcntl.LOCK_UN)  # a fork may share the descriptor
            except OSError as error:
                is_busy = isinstance(error, BlockingIOError)
        yield is_busy


class _Process:
    """How this process is going to end."""

    def __init__(self) -> None:
        self._joins_threads = not _is_a_fork() or bool(_ORDERLY_FORKERS & _main_threads_modules())
        self._hold: _SigtermHold | None = None
        before_termination.append(self._finish_writers)
        if sys.platform != "win32":
            # A scan imports modules, whose locks a fork would find held for ever.
            os.register_at_fork(before=_let_writers_finish, after_in_child=self._after_fork)

    def _after_fork(self) -> None:
        forker = sys._getframe().f_back
        self._joins_threads = bool(forker and forker.f_globals.get("__name__") in _ORDERLY_FORKERS)
        if self._hold is not None:  # the thread that would pass the signal on is gone
            self._hold.release()
            self._hold = None

    def _finish_writers(self) -> None:
        self._joins_threads = False  # so that no other job is taken
        _let_writers_finish(_PATIENCE_SECONDS + _SLOWEST * sum(job.seconds for job in _jobs()))

    def will_wait(self) -> bool:
        if not (self._joins_threads and threading.main_thread().is_alive()):
            return False
        multiprocessing = sys.modules.get("multiprocessing")
        if not (multiprocessing and multiprocessing.current_process().daemon):
            return True
        if sys.platform == "win32" or not _is_sigterm_unhandled():
            return is_handling_termination()
        self._hold = self._hold or _SigtermHold()
        self._hold.take()
        return True


class _SigtermHold:
    """Puts SIGTERM off while there are writers, and no longer.

    Passing it on takes the interpreter's lock, which a task that is stuck in native code may keep.
    `faulthandler` is here only to write to a pipe when the signal comes. A handler in Python would
    run on the main thread, which can miss a signal as it begins to wait for its next task.
    """

    def __init__(self) -> None:
        reading, self._writing = os.pipe()
        os.set_blocking(self._writing, False)
        self._is_held = False
        threading.Thread(target=self._end_after_writers, args=[reading], daemon=True).start()

    def take(self) -> None:
        """Under `_lock`, as a writer is about to start."""
        if not self._is_held:
            threading.Thread(target=self._release_after_writers, daemon=True).start()
            self._is_held = True
        # A handler that came and went has displaced this one, which only registering anew restores.
        faulthandler.unregister(signal.SIGTERM)
        faulthandler.register(signal.SIGTERM, self._writing, all_threads=False)

    def release(self) -> None:
        if self._is_held and _is_sigterm_unhandled():  # a newer handler would be removed with it
            faulthandler.unregister(signal.SIGTERM)
        self._is_held = False

    def _release_after_writers(self) -> None:
        while True:
            with _lock:
                if not (writers := _writers()):
                    self.release()
                    return
            for writer in writers:
                writer.join()

    def _end_after_writers(self, pipe: int) -> None:
        os.read(pipe, 1)
        with _lock:  # so that no other starts
            for writer in _writers():
                writer.join()
            self.release()
            os.kill(os.getpid(), signal.SIGTERM)


def _is_sigterm_unhandled() -> bool:
    return signal.getsignal(signal.SIGTERM) is signal.SIG_DFL


def _is_a_fork() -> bool:
    """A worker may import the application only after it was forked. Only Linux tells."""
    try:
        flags = Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[6]
    except (OSError, IndexError):
        return False
    # A sandbox such as gVisor gives no flags, so any process there may be one.
    return flags == b"0" or bool(int(flags) & _FORKED_WITHOUT_EXEC)


def _main_threads_modules() -> set[object]:
    """Those whose functions it is in. A fork never returns from the one that made it."""
    innermost = sys._current_frames().get(threading.main_thread().ident or 0)
    frames = traceback.walk_stack(innermost) if innermost else ()
    return {frame.f_globals.get("__name__") for frame, _ in frames}


_process = _Process()
