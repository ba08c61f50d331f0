"""The calls that are under way, for an action on a thread that was not given their masks.

In a script, a thread borrows the masks of the call that started it. Elsewhere it may be doing
another person's work, so it borrows none, and an action on it must not run with a placeholder.
The same holds for another process, always.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING

from feedback_middleware._context.jobs import (
    follow_joblib,
    is_away_from_its_attempt,
    is_in_a_script,
    lacks_masks,
)
from feedback_middleware._context.scope import RetryGuard, Scope, current_scope, scope_variable

if TYPE_CHECKING:
    from feedback_middleware._context.masking import Mask


class Attempts:
    """Those of one call."""

    #: Set once oversight is imported. Until then there is no action, and no call pays for this.
    are_wanted = False
    #: The masks around the call's function. Its checks, and a stream's consumer, are outside them.
    masks: tuple[Mask, ...] = ()
    lends_masks = False

    def __init__(self) -> None:
        self.thread = threading.current_thread()
        self._guards: list[RetryGuard] = []

    def begin(self, scope: Scope) -> None:
        assert scope.guard is not None
        follow_joblib()
        self._guards.append(scope.guard)
        self.masks = scope.masks_around
        self.lends_masks = bool(self.masks) and is_in_a_script()
        _under_way[self] = None

    def leave_function(self) -> None:
        self.lends_masks = False

    def end(self) -> None:
        _under_way.pop(self, None)
        for guard in self._guards:  # a thread may hold it for good, and these have arguments
            guard.forget_rejections()

    def has(self, guard: RetryGuard | None) -> bool:
        """Whether code under this guard runs inside one of them."""
        return guard is not None and any(map(guard.is_within, self._guards))


#: In the order in which they began.
_under_way: dict[Attempts, None] = {}


def _forget_masks() -> None:
    """A forked worker would put the first person's values into everybody's placeholders."""
    _under_way.clear()
    if (scope := current_scope()).masks_around:
        scope_variable.set(scope._replace(masks_around=()))
        lacks_masks.set(True)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_masks)


def surroundings_of(scope: Scope) -> tuple[Scope, Callable[[str], bool] | None]:
    """The scope with the masks that it borrows, and a test for placeholders that it must refuse."""
    thread = threading.current_thread()
    is_lacking = lacks_masks.get() or is_away_from_its_attempt()
    calls = [call for call in _under_way.copy() if call.thread is not thread]
    around = [call for call in calls if call.has(scope.guard)]
    if around and scope.masks_around and not is_lacking:
        return scope, None
    if is_lacking:
        lender = next((call for call in reversed(around) if call.lends_masks), None)
        # The thread could be taking work from any other masked call, with the same placeholders.
        rivals = (call for call in calls if call.masks and call not in around)
        if lender is None or not all(lender.has(call._guards[0]) for call in rivals):
            return scope, lambda placeholder: True  # its call may have ended, so any could be one
        scope = scope._replace(masks_around=scope.masks_around + lender.masks)
    others = [mask for call in calls for mask in call.masks]
    if not others:
        return scope, None
    return scope, lambda placeholder: any(placeholder in mask.placeholders for mask in others)
