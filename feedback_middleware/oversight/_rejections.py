"""What reviewers have rejected within one `with_feedback` call.

The call's guard keeps each rejection that had a reason. A model that asks for the identical action
hears that reason again, and the reviewer is not asked. A request for the same action with other
values is a revision, and is stored with the id of the request that it revises.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from feedback_middleware.oversight._arguments import about_of
from feedback_middleware.oversight._records import Action, Decision
from feedback_middleware.oversight._state import ActionRun


class Rejected(NamedTuple):
    identity: tuple[str, ...]
    id: str
    action: Action
    decision: Decision


def remember(run: ActionRun, action: Action, decision: Decision) -> None:
    if run.guard and run.guard.is_in_a_call and decision.kind == "rejected" and decision.reason:
        run.guard.add_rejection(Rejected(_identity(run), run.journal.id, action, decision))


async def identical_to(run: ActionRun, named: Mapping[str, Any]) -> Rejected | None:
    """An earlier rejection of all that the reviewer would see."""
    alike = [each for each in _of_this_action(run) if _are_equal(each.action.arguments, named)]
    about = await about_of(run) if alike else {}
    return next((each for each in alike if each.action.about == about), None)


def revised_by(run: ActionRun) -> str | None:
    """The id of this action's latest rejected request."""
    return next((each.id for each in reversed(_of_this_action(run))), None)


def _of_this_action(run: ActionRun) -> list[Rejected]:
    earlier = run.guard.rejections if run.guard else ()
    return [each for each in earlier if each.identity == _identity(run)]


def _identity(run: ActionRun) -> tuple[str, ...]:
    return run.origin.identity(run.invocation.receiver)


def _are_equal(one: Mapping[str, Any], other: Mapping[str, Any]) -> bool:
    try:
        return bool(dict(one) == dict(other))
    except Exception:  # such as arrays, so the reviewer is asked
        return False
