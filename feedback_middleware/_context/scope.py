"""What the running code is inside of: a `Scope`, held in one context variable.

The executor sets the scope while it runs a user's function or callback. That is how `record_usage`
finds the ledger, and how an overseen action finds the `RetryGuard` of the attempt that called it.

The guard keeps two rules:

- An attempt in which an action has started, and was not undone, is not retried.
- Code that an abandoned attempt left running starts no action.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, NamedTuple

from feedback_middleware._support.runtime import fork_safe_lock

if TYPE_CHECKING:
    from feedback_middleware._context.budget import Ledger
    from feedback_middleware._context.masking import Mask

_lock = fork_safe_lock()


class Replies:
    """The answers of one call, each as a `Reply`, so that its built-in checks share one reading.

    A user's code may edit an answer. So from when any starts, until the loop next runs code of its
    own, no reading is shared.
    """

    are_shared = True
    #: How many of a user's checks are under way. Those of a group wait side by side.
    _editors = 0

    def __init__(self) -> None:
        self.all: list[Any] = []

    def add(self, reply: object) -> None:
        self.all.append(reply)
        self.are_shared = True

    def expire(self) -> None:
        """A user's code is about to run."""
        self.are_shared = False

    def start_editing(self) -> None:
        self._editors += 1
        self.expire()

    def end_editing(self) -> None:
        self._editors -= 1

    def refresh(self) -> None:
        """The loop is about to read the latest answer. It is read anew if it may have changed."""
        if self.all and not (self.are_shared or self._editors):
            self.add(self.all.pop().unread())

    def clear(self) -> None:
        self.all.clear()


class Scope(NamedTuple):
    #: Of the innermost call or `with Budget(...)` block.
    ledger: Ledger | None = None
    #: Of the innermost attempt.
    guard: RetryGuard | None = None
    #: Of the call whose checks are running. The function itself is on the model's side of it.
    mask: Mask | None = None
    #: Whether the enclosing call has an event loop, so that nothing here should block.
    is_async: bool = False
    #: The answers that the enclosing call has had.
    replies: Replies = Replies()
    #: In a replay, no action runs, and nothing is recorded or learned. Nested calls inherit it.
    is_replay: bool = False
    #: Of the calls whose functions this runs in, innermost first. For actions and spans.
    masks_around: tuple[Mask, ...] = ()
    #: The enclosing call's `retry_on`, by which a judge is asked again too.
    is_transient: Callable[[BaseException], bool] | None = None

    def with_guard(self, guard: RetryGuard) -> Scope:
        return Scope(self.ledger, guard, *self[2:])


_NO_SCOPE = Scope()
scope_variable: ContextVar[Scope] = ContextVar("feedback_middleware", default=_NO_SCOPE)
current_scope = scope_variable.get


@contextlib.contextmanager
def entered_scope(scope: Scope) -> Iterator[None]:
    token = scope_variable.set(scope)
    try:
        yield
    finally:
        scope_variable.reset(token)


class StartedAction:
    """An action that a retry would repeat, unless it was undone."""

    def __init__(self, name: str, *, is_running: bool = True) -> None:
        self.name = name
        self._is_running = is_running
        self._is_undone = False

    @property
    def is_running(self) -> bool:
        return self._is_running

    @property
    def is_undone(self) -> bool:
        return self._is_undone

    def mark_undone(self) -> None:
        """It was rolled back, or never began."""
        self._is_undone = True

    def mark_ended(self) -> None:
        self._is_running = False


class RetryGuard:
    """One attempt's. `parent` is that of the attempt in which its call was made."""

    _actions: tuple[StartedAction, ...] = ()
    _rejections: tuple[Any, ...] = ()
    _listeners: tuple[Callable[[], None], ...] = ()
    _is_abandoned = False
    _has_ended = False

    def __init__(self, parent: RetryGuard | None, *, is_of_samples: bool = False) -> None:
        self.parent = parent
        #: Then it belongs to no attempt, and is there to refuse actions.
        self.is_of_samples = is_of_samples

    def _outwards(self) -> Iterator[RetryGuard]:
        guard: RetryGuard | None = self
        while guard is not None:
            yield guard
            guard = guard.parent

    def is_within(self, other: RetryGuard) -> bool:
        return other in self._outwards()

    @property
    def is_abandoned(self) -> bool:
        """Whether this attempt, or one around it, has failed. Nobody wants its actions now."""
        return any(guard._is_abandoned for guard in self._outwards())

    @property
    def is_in_a_call(self) -> bool:
        """False for a thread or a task that has outlived every call around it."""
        return not all(guard._has_ended for guard in self._outwards())

    @property
    def is_in_a_sample(self) -> bool:
        """Whether other samples of the same call are doing what this attempt does."""
        return any(guard.is_of_samples and not guard._has_ended for guard in self._outwards())

    @property
    def is_acting(self) -> bool:
        return any(action.is_running for action in self._actions)

    @property
    def standing_actions(self) -> list[str]:
        return [action.name for action in self._actions if not action.is_undone]

    @property
    def rejections(self) -> tuple[Any, ...]:
        """What reviewers have rejected in the outermost call that is still going on."""
        running = [guard for guard in self._outwards() if not guard._has_ended]
        return running[-1]._rejections if running else ()

    def add_rejection(self, rejection: object) -> None:
        with _lock:
            for guard in self._outwards():
                guard._rejections += (rejection,)

    def forget_rejections(self) -> None:
        self._rejections = ()

    def admit(self, action: StartedAction) -> bool:
        """Tell every enclosing attempt of the action. False if it may not start."""
        with _lock:
            if self.is_abandoned:
                return False
            for guard in self._outwards():
                if not guard._has_ended:
                    guard._actions += (action,)
        return True

    @contextlib.contextmanager
    def on_abandoned(self, listener: Callable[[], None]) -> Iterator[None]:
        """In this block, `listener` is called once `is_abandoned` holds. It must not block."""
        with _lock:
            for guard in self._outwards():
                guard._listeners += (listener,)
            if self.is_abandoned:
                listener()
        try:
            yield
        finally:
            with _lock:
                for guard in self._outwards():
                    guard._listeners = tuple(x for x in guard._listeners if x is not listener)

    def successor(self) -> RetryGuard | None:
        """Abandon this attempt for another, unless that could repeat an action."""
        with _lock:
            if self.standing_actions:
                return None
            self._abandon()
        following = RetryGuard(self.parent)
        following._rejections = self._rejections
        return following

    def end(self, *, has_failed: bool) -> None:
        """This was the last attempt of its call."""
        self._has_ended = True
        if has_failed:
            with _lock:
                self._abandon()

    def _abandon(self) -> None:
        self._is_abandoned = True
        for listener in self._listeners:
            listener()


_replays: set[object] = set()


@contextlib.contextmanager
def replaying() -> Iterator[None]:
    """The calls in this block belong to a replay."""
    _replays.add(token := object())
    try:
        with entered_scope(current_scope()._replace(is_replay=True)):
            yield
    finally:
        _replays.discard(token)


def is_replaying() -> bool:
    """Anywhere in this process, as a thread that a replayed function starts has no scope."""
    return current_scope().is_replay or bool(_replays)
