"""Send what is left when a process ends, within two seconds.

The SDK's own exit hook would wait out every retry against an endpoint that is down. And it never
runs in a pool's worker, which ends without `atexit`, or is terminated.
"""

from __future__ import annotations

import atexit
import multiprocessing
import multiprocessing.util
import os
import queue
import signal
import threading
import time
from collections.abc import Callable, Sequence

from feedback_middleware.telemetry._backends import before_first_call
from feedback_middleware.telemetry._forks import after_fork

_EXIT_SECONDS = 2.0
#: How long the handler gets to end the process with the usual exit code.
_HANDLER_SECONDS = 0.5

#: What the handler of SIGTERM waits for. A signal may come at any point, so none may take a lock.
before_termination: list[Callable[[], None]] = []


def is_handling_termination() -> bool:
    return isinstance(getattr(signal.getsignal(signal.SIGTERM), "__self__", None), _Flusher)


def flush_at_exit(shutdowns: Sequence[Callable[[], object]]) -> None:
    flusher = _Flusher(shutdowns)
    flusher.start()
    atexit.register(flusher.flush)
    after_fork(flusher.start)


class _Flusher:
    def __init__(self, shutdowns: Sequence[Callable[[], object]]) -> None:
        self._shutdowns = shutdowns

    def start(self) -> None:
        """Python 3.12 and later cannot start a thread during exit, so these wait from now."""
        self._exiting: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._deadline: float | None = None
        self._unfinished = list(self._shutdowns)
        for shutdown in self._shutdowns:
            threading.Thread(target=self._shut_down, args=[shutdown], daemon=True).start()
        if self._watch_worker not in before_first_call:
            before_first_call.append(self._watch_worker)

    def flush(self) -> None:
        """A signal may start it again at any point, so it takes no lock."""
        self._deadline = self._deadline or time.monotonic() + _EXIT_SECONDS
        for _ in self._shutdowns:
            self._exiting.put(None)
        while self._unfinished and time.monotonic() < self._deadline:
            time.sleep(0.005)

    def _shut_down(self, shutdown: Callable[[], object]) -> None:
        self._exiting.get()
        try:
            shutdown()
        finally:
            self._unfinished.remove(shutdown)

    def _watch_worker(self) -> None:
        """Only a worker that makes calls is touched, and no handler of its own is replaced."""
        if multiprocessing.parent_process() is None:
            return
        multiprocessing.util.Finalize(None, self.flush, exitpriority=0)
        is_main_thread = threading.current_thread() is threading.main_thread()
        is_unhandled = signal.getsignal(signal.SIGTERM) is signal.SIG_DFL
        # `with multiprocessing.Pool()` ends by terminating its workers, which are daemons.
        is_daemon = multiprocessing.current_process().daemon
        if is_daemon and is_main_thread and is_unhandled and os.name == "posix":
            self._handle_termination()

    def _handle_termination(self) -> None:
        """Python runs no handler while the main thread is in native code, so a thread helps."""
        signals, wakeup = os.pipe()
        os.set_blocking(wakeup, False)
        if (earlier := signal.set_wakeup_fd(wakeup, warn_on_full_buffer=False)) != -1:
            signal.set_wakeup_fd(earlier)  # an event loop has it
            os.close(signals)
            os.close(wakeup)
            return
        threading.Thread(target=self._kill_if_stuck, args=[signals], daemon=True).start()
        signal.signal(signal.SIGTERM, self._flush_and_end)
        after_fork(self._stop_handling)

    def _stop_handling(self) -> None:
        """A signal for the worker's own child would otherwise be heard by the worker."""
        if signal.getsignal(signal.SIGTERM) == self._flush_and_end:
            signal.set_wakeup_fd(-1)
            signal.signal(signal.SIGTERM, signal.SIG_DFL)

    def _kill_if_stuck(self, signals: int) -> None:
        while received := os.read(signals, 1):
            is_ours = signal.getsignal(signal.SIGTERM) == self._flush_and_end
            if received[0] == signal.SIGTERM and is_ours:
                self._finish()
                time.sleep(_HANDLER_SECONDS)
                os.kill(os.getpid(), signal.SIGKILL)

    def _flush_and_end(self, number: int, frame: object) -> None:
        signal.signal(number, signal.SIG_DFL)
        self._finish()
        os.kill(os.getpid(), number)

    def _finish(self) -> None:
        for wait in before_termination:
            wait()
        self.flush()
