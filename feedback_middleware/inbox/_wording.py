"""The store's terms, in a reviewer's words."""

from __future__ import annotations

import functools
import json
import re
from collections.abc import Collection, Mapping
from datetime import datetime, timezone
from typing import Any, NamedTuple

from feedback_middleware.inbox._changes import ABSENT, changes_in, compared
from feedback_middleware.oversight._records import (
    OMITTED,
    OUTCOME_UNKNOWN,
    Approval,
    Event,
    as_json_data,
    is_too_deep,
)
from feedback_middleware.oversight._store.pages import WENT_WRONG, Arguments, went_wrong
from feedback_middleware.oversight._store.search import words_in

_SUMMARY_VALUES, _SUMMARY_LENGTH = 4, 90
_SOON_SECONDS = 600
_NUMBER = re.compile(r"-?\d+(?:\.\d+)?(?:E[+-]\d+)?")

DECISIONS = {
    "approved": "approved",
    "edited": "edited and approved",
    "rejected": "rejected",
    "abstained": "abstained",
}
_EVENTS = {
    "requested": "Approval requested",
    "notify_failed": "The notification failed",
    "edited": "Edited and approved",
    "started": "Action started",
    "succeeded": "Action succeeded",
    "failed": "Action failed",
    "rolled_back": "Action undone",
    "verification_failed": "Action failed its check",
}


class Status(NamedTuple):
    label: str
    tone: str
    meaning: str


STATUSES = {
    OUTCOME_UNKNOWN: Status(
        "Outcome unknown",
        "alarm",
        "The action started, and no end was recorded. Its process has stopped, or it is taking "
        "long. It will not run again, so check by hand whether it took effect.",
    ),
    "succeeded": Status("Done", "good", "The action ran and succeeded."),
    "approved": Status("Not run yet", "info", "The application has yet to run the action."),
    "rejected": Status("Rejected", "plain", "The action did not run."),
    "abstained": Status("Abstained", "plain", "The action did not run."),
    "expired": Status("Expired", "warn", "Time ran out, so the action did not run."),
    "withdrawn": Status("Withdrawn", "plain", "The application took the request back."),
    "failed": Status("Failed", "bad", "The action started and ended with an error."),
    "rolled_back": Status("Undone", "warn", "The action ran, failed its check and was undone."),
    "verification_failed": Status(
        "Failed its check", "bad", "The action ran, failed its check and was not undone."
    ),
}
_RUNNING = Status("Running", "info", "The action has started, and has yet to report its end.")
_NEVER_RAN = "Approved, never ran"
#: The choices of the history's filter.
OUTCOMES = {WENT_WRONG: "Approved, then went wrong"} | {k: v.label for k, v in STATUSES.items()}


def event(kind: str) -> str:
    return _EVENTS.get(kind) or label(kind)


@functools.cache
def badges_by_word() -> dict[str, set[str]]:
    """For each word with which a row tells a risk, a status or a decision, which those are."""
    labels = [(name, status.label) for name, status in STATUSES.items()]
    labels += [(risk, f"{risk} risk") for risk in ("low", "medium", "high")]
    labels += [(kind, f"{event(kind)} by") for kind in DECISIONS]
    labels += [
        (OUTCOME_UNKNOWN, _RUNNING.label),
        ("withdrawn", _NEVER_RAN),
        ("expired", _NEVER_RAN),
    ]
    badges: dict[str, set[str]] = {}
    for name, text in labels:
        for word in words_in(text):
            badges.setdefault(word, set()).add(name)
    return badges


def status_of(approval: Approval, running: Collection[str] = ()) -> Status:
    if approval.status == OUTCOME_UNKNOWN and approval.id in running:
        return _RUNNING
    if went_wrong(approval) and approval.status in ("withdrawn", "expired"):
        return Status(_NEVER_RAN, "bad", STATUSES[approval.status].meaning)
    return STATUSES[approval.status]


def details(event: Event, arguments: Arguments) -> dict[str, Any]:
    """What an event adds to the page, which shows the request's arguments and risk already."""
    known = ["arguments", "about", "risk", "was", "revises"]
    ran_with = list((arguments.asked | arguments.edits).values())
    if (
        len(ran_with) == 1
        and isinstance(ran_with[0], str)
        and event.details.get("result") == ran_with[0]
    ):
        known.append("result")  # as of a `human_review`
    return {name: value for name, value in event.details.items() if name not in known}


class Edit(NamedTuple):
    """Without `before` and `after`, the name says all there is to say."""

    name: str
    before: str = ""
    after: str = ""


def changed(arguments: Arguments) -> list[Edit]:
    """The first few changes of an edit."""
    asked, edits = arguments
    omitted = [name for name in edits if edits[name] == OMITTED]
    lines = [Edit(f"{label(name)}, which the trail omits") for name in omitted]
    for path, (before, after) in changes_in(compared(asked, asked | edits)):
        if after == OMITTED:
            continue
        name = " ".join([label(path[0]), *map(str, path[1:])])
        old, new = _in_a_sentence(before), _in_a_sentence(after)
        if max(len(old), len(new)) <= _SUMMARY_LENGTH:
            lines.append(Edit(name, old, new))
        else:
            lines.append(Edit(f"{name}, which is too long to show here"))
    more = len(lines) - _SUMMARY_VALUES
    return lines[:_SUMMARY_VALUES] + ([Edit(f"{more:,} more")] if more > 0 else [])


def _in_a_sentence(data: object) -> str:
    """Text gets quotes. The trail has a `Decimal` as text too."""
    if isinstance(data, str) and not _NUMBER.fullmatch(data):
        return f"“{data}”"
    return "nothing" if data is ABSENT else _in_a_line(data) or "nothing"


def label(name: object) -> str:
    """A name from the code as words: "send_email" is "Send email"."""
    words = re.sub(r"(?<=[^\W_])_(?=[^\W_])", " ", str(name))
    return words[:1].upper() + words[1:]


def summary(values: Mapping[str, Any] | None) -> list[tuple[str, str]]:
    """The first few values, each cut to fit a line of a list. An ellipsis stands for the rest."""
    first = list((values or {}).items())[:_SUMMARY_VALUES]
    texts = [
        (label(name), "…" if is_too_deep(value) else _in_a_line(as_json_data(value)))
        for name, value in first
    ]
    lines = [
        (name, text if len(text) <= _SUMMARY_LENGTH else f"{text[:_SUMMARY_LENGTH].rstrip()}…")
        for name, text in texts
    ]
    if len(values or {}) > _SUMMARY_VALUES:
        lines.append(("", "…"))
    return lines


def _in_a_line(data: object, *, is_inner: bool = False) -> str:
    if isinstance(data, dict):
        parts = [f"{key}: {_in_a_line(value, is_inner=True)}" for key, value in data.items()]
    elif isinstance(data, list):
        parts = [_in_a_line(item, is_inner=True) for item in data]
    else:
        return data if isinstance(data, str) else json.dumps(data)
    return f"({', '.join(parts)})" if is_inner else ", ".join(parts)


def time_left(until: datetime) -> str:
    minutes = int(_seconds_until(until) // 60)
    if minutes < 1:
        return "Under a minute left"
    if minutes < 120:
        return f"{minutes} min left"
    return f"{minutes // 60} hours left" if minutes < 48 * 60 else f"{minutes // 1440:,} days left"


def is_soon(until: datetime) -> bool:
    return _seconds_until(until) < _SOON_SECONDS


def _seconds_until(time: datetime) -> float:
    return (time - datetime.now(timezone.utc)).total_seconds()
