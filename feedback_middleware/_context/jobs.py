"""A thread, or a pool's job, belongs to the code that started or submitted it, as a task does.

Python does not record who that was. So once oversight is imported or a `Budget` block is entered,
the standard threads, processes, pools and futures are wrapped, as tracing libraries do.

- A job is given the attempt's guard and masks, and the ledger if that is inside a block.
- A thread or a callback is given no mask, since it may take other people's work from a queue.
- A thread pool's own threads belong to nobody, except that a script's block counts what they do.
- Another process cannot reach the attempt's guard, so it is only told that it works for an attempt.

What a thread is given stands in its context. Work that brings a context of its own, as anyio's and
an event loop's does, never sees it.
"""

from __future__ import annotations

import contextlib
import functools
import os
import sys
import threading
import types
from collections.abc import Callable, Iterator
from contextvars import Context, ContextVar
from typing import Any

from feedback_middleware._context.scope import Scope, current_scope, entered_scope
from feedback_middleware._support.runtime import fork_safe_lock

#: True on a thread that a masked call started, and in the threads and jobs that it starts.
lacks_masks = ContextVar("feedback_middleware.lacks_masks", default=False)
_starts_workers = ContextVar("feedback_middleware.starts_workers", default=False)

#: The methods of multiprocessing's pools that take a job. `apply` calls the first.
_SUBMITTING = "apply_async map map_async starmap starmap_async imap imap_unordered"
#: An attribute of a `Process`, which every start method carries into the child.
_FOR_AN_ATTEMPT = "_feedback_middleware_for_an_attempt"
_LOKY = "joblib.externals.loky.process_executor"
_lock = fork_safe_lock()
_is_following = _is_following_joblib = False


def follow_threads() -> None:
    global _is_following
    if _is_following:
        return
    import concurrent.futures
    from multiprocessing.pool import Pool
    from multiprocessing.process import BaseProcess

    executor = concurrent.futures.ThreadPoolExecutor
    # Python 3.14 has this subclass, whose jobs are pickled.
    of_interpreters = getattr(concurrent.futures, "InterpreterPoolExecutor", ())

    def submit(plain: Any, pool: Any, job: Any, /, *args: object, **kwargs: object) -> Any:
        if not isinstance(pool, of_interpreters):
            job = _as_job(job)
        return _starting_workers(plain, pool, job, *args, **kwargs)

    with _lock:
        if not _is_following:
            _wrap(threading.Thread, "start", _start)
            _wrap(BaseProcess, "start", _start_process)
            _wrap(executor, "submit", submit)
            _wrap(concurrent.futures.ProcessPoolExecutor, "submit", _submit_to_processes)
            _wrap(concurrent.futures.Future, "add_done_callback", _add_done_callback)
            _wrap(Pool, "__init__", _start_pool)
            for name in _SUBMITTING.split():
                _wrap(Pool, name, _submit_to_pool)
            if hasattr(os, "register_at_fork"):
                os.register_at_fork(after_in_child=lambda: _mark_this_process(_is_for_an_attempt()))
            _is_following = True


def follow_joblib() -> None:
    """Once it is imported. Its workers last, so they must not belong to their first attempt."""
    global _is_following_joblib
    pool = getattr(sys.modules.get(_LOKY), "ProcessPoolExecutor", None)
    if _is_following_joblib or pool is None:
        return

    def submit(plain: Any, pool: Any, /, fn: Any, *args: object, **kwargs: object) -> Any:
        return _submit_to_processes(plain, pool, fn, *args, **kwargs)  # `fn=` may be a keyword

    with _lock:
        if not _is_following_joblib:
            _wrap(pool, "submit", submit)
            if hasattr(pool, "_adjust_process_count"):  # for a larger `n_jobs`
                _wrap(pool, "_adjust_process_count", _starting_processes)
            _is_following_joblib = True


def is_in_a_script() -> bool:
    """On the main thread, with no event loop: no other request is served meanwhile."""
    with contextlib.suppress(KeyError, RuntimeError):
        return not sys.modules["asyncio"].get_running_loop()
    return threading.current_thread() is threading.main_thread()


def _wrap(kind: type, name: str, wrapper: Callable[..., Any]) -> None:
    plain = getattr(kind, name)

    @functools.wraps(plain)
    def method(*args: object, **kwargs: object) -> Any:
        return wrapper(plain, *args, **kwargs)

    setattr(kind, name, method)


def _inherited() -> Scope | None:
    scope = current_scope()
    # A call's own `budget=` must not depend on whether anything has made us wrap the pools.
    ledger = scope.ledger if scope.ledger and scope.ledger.is_in_a_block else None
    if ledger is None and scope.guard is None:
        return None
    return Scope(ledger, scope.guard, masks_around=scope.masks_around)


@contextlib.contextmanager
def _set(variable: ContextVar[bool], value: bool) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


# Pools


def _starting_workers(plain: Callable[..., Any], /, *args: object, **kwargs: object) -> Any:
    with _set(_starts_workers, True):
        return plain(*args, **kwargs)


def _has_threads(pool: object) -> bool:
    return isinstance(pool, sys.modules["multiprocessing.pool"].ThreadPool)


def _start_pool(plain: Any, pool: Any, /, *args: object, **kwargs: object) -> Any:
    starting = _starting_workers if _has_threads(pool) else _starting_processes
    return starting(plain, pool, *args, **kwargs)


def _submit_to_pool(plain: Any, pool: Any, func: Any, *rest: object, **named: object) -> Any:
    # Callbacks are the caller's code too, and joblib submits most of its jobs from one.
    rest = (*rest[:2], *map(_as_callback, rest[2:]))
    named |= {name: _as_callback(named[name]) for name in named if name.endswith("callback")}
    job = _as_job(func) if _has_threads(pool) else _as_process_job(func)
    return plain(pool, job, *rest, **named)


def _add_done_callback(plain: Any, future: Any, fn: Any) -> Any:
    # A finished future calls it here and now, and asyncio's only hands a result to its loop.
    is_asyncios = getattr(fn, "__module__", None) == "asyncio.futures"
    if is_asyncios or (job := _as_callback(fn)) is fn or future.done():
        return plain(future, fn)
    # A future keeps its callbacks for good, so this one lets go of the call as it runs.
    waiting = [job]
    return plain(future, lambda done: waiting.pop()(done))


def _as_callback(given: Any) -> Any:
    return _as_job(given, gets_masks=False) if callable(given) else given


def _as_job(job: Callable[..., Any], *, gets_masks: bool = True) -> Callable[..., Any]:
    if (scope := _inherited()) is None:
        return job
    if scope.ledger is not None:
        scope = scope._replace(ledger=scope.ledger.for_a_job())
    if scope.masks_around and not gets_masks:
        return functools.partial(_run_in, scope._replace(masks_around=()), True, job)
    return functools.partial(_run_in, scope, lacks_masks.get(), job)


def _run_in(scope: Scope, is_lacking: bool, job: Any, /, *args: object, **kwargs: object) -> Any:
    # A wrapper of `submit` that copies the context may have brought `_starts_workers` along.
    with entered_scope(scope), _set(lacks_masks, is_lacking), _set(_starts_workers, False):
        return job(*args, **kwargs)


# Processes


def is_away_from_its_attempt() -> bool:
    """Whether this process works for an attempt that runs in another."""
    return getattr(sys.modules["multiprocessing"].current_process(), _FOR_AN_ATTEMPT, False)


def _mark_this_process(is_for_an_attempt: bool) -> None:
    setattr(sys.modules["multiprocessing"].current_process(), _FOR_AN_ATTEMPT, is_for_an_attempt)


def _is_for_an_attempt() -> bool:
    guard = current_scope().guard
    return bool(guard and (guard.is_in_a_call or guard.is_abandoned)) or is_away_from_its_attempt()


def _start_process(plain_start: Callable[..., None], process: object) -> None:
    setattr(process, _FOR_AN_ATTEMPT, _is_for_an_attempt())
    return plain_start(process)


def _starting_processes(plain: Callable[..., Any], /, *args: object, **kwargs: object) -> Any:
    """A pool belongs to no attempt. It keeps the ledger, as its threads pickle under the caps."""
    scope = current_scope()._replace(guard=None, masks_around=())
    with entered_scope(scope), _set(lacks_masks, False):
        return plain(*args, **kwargs)


def _submit_to_processes(plain: Any, pool: Any, fn: Any, /, *args: object, **kwargs: object) -> Any:
    return _starting_processes(plain, pool, _as_process_job(fn), *args, **kwargs)


def _as_process_job(job: Callable[..., Any]) -> Callable[..., Any]:
    return functools.partial(_run_for_an_attempt, job) if _is_for_an_attempt() else job


def _run_for_an_attempt(job: Any, /, *args: object, **kwargs: object) -> Any:
    _mark_this_process(True)
    try:
        return job(*args, **kwargs)
    finally:
        _mark_this_process(False)


# Threads


def _start(plain_start: Callable[..., None], thread: threading.Thread) -> None:
    has_own_context = isinstance(vars(thread).get("_context"), Context)  # `context=` of Python 3.14
    inherited = _inherited() or Scope()
    if has_own_context or not (inherited.ledger or inherited.guard or _starts_workers.get()):
        return plain_start(thread)
    scope = Scope(inherited.ledger and inherited.ledger.for_a_thread(), inherited.guard)
    is_lacking = bool(inherited.masks_around) or lacks_masks.get()
    if _starts_workers.get():
        scope, is_lacking = Scope(scope.ledger if is_in_a_script() else None), False
    # From Python 3.14 on, `start` may copy the context, with all of the call's data.
    with entered_scope(Scope()), _set(lacks_masks, False), _set(_starts_workers, False):
        if not (scope.ledger or scope.guard):
            return plain_start(thread)
        return _start_in(scope, is_lacking, plain_start, thread)


def _start_in(
    scope: Scope, is_lacking: bool, plain_start: Callable[..., None], thread: threading.Thread
) -> None:
    plain_run, attributes = thread.run, vars(thread)
    had_own_run = "run" in attributes

    def restore() -> None:
        attributes.pop("run", None)
        if had_own_run:
            attributes["run"] = plain_run

    def run(_: threading.Thread) -> None:
        restore()
        _run_in(scope, is_lacking, plain_run)

    attributes["run"] = types.MethodType(run, thread)  # other wrappers of `start` expect a method
    try:
        return plain_start(thread)
    except RuntimeError:  # it has not started
        restore()
        raise
