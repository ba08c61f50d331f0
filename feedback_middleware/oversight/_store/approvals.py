"""The life of an approval request in the store.

    pending ─┬─ approved ─┬─ outcome unknown ─┬─ succeeded, failed, rolled_back, verification_failed
             │            │                   └─ withdrawn, if its caller gave up before it ran
             │            └─ expired, withdrawn
             └─ rejected, abstained, expired, withdrawn

Each move is an UPDATE that names the status it leaves, in one transaction with its event. Of
any number of racing processes, exactly one makes it. A key belongs to one row, until that is
withdrawn. A keyed action that does not go through the queue enters as already claimed or refused.
"""

from __future__ import annotations

import json
import time
import types
from collections.abc import Callable, Mapping
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

from feedback_middleware._support.text import printable
from feedback_middleware.exceptions import AlreadyDecided, UnknownApproval
from feedback_middleware.oversight._records import (
    OMITTED,
    OUTCOME_UNKNOWN,
    Action,
    Approval,
    Decision,
    Entry,
    Key,
    Risk,
    Taken,
    local_user,
    raise_if_too_deep,
    raise_if_too_large,
    restored,
    stored,
)
from feedback_middleware.oversight._store import search, trail
from feedback_middleware.oversight._store.database import Database
from feedback_middleware.oversight._store.schema import approvals
from feedback_middleware.oversight._store.trail import moment
from feedback_middleware.oversight._typed.edits import checked_edits

_OPEN = ("pending", "approved")
_EXPIRED_AT_ONCE = 200
_column = approvals.c

#: What a request loses once it can no longer run.
ERASED = {"arguments": None, "edits": None, "note": None, "forms": None, "search_while_open": None}


class Approvals:
    def __init__(self, database: Database) -> None:
        self._database = database

    def append(self, entry: Entry) -> None:
        with self._database.transaction() as connection:
            trail.append_once(connection, entry)

    def open(
        self, action: Action, timeout: float, entry: Entry, key: Key | None
    ) -> Approval | None:
        """None if the key is taken."""
        row = {**new_row(action, entry, key, timeout), "callers": 1}
        recorded = trail.recorded_details(entry)
        row["revises"] = recorded.get("revises")
        row["search_text"] = search.searchable(
            row["id"], row["action"], action.about, search.of_event(recorded)
        )
        # Stored data may be spelled otherwise than the trail has it, and the page shows that.
        known = set(row["search_text"].splitlines(keepends=True))
        shown = search.searchable(action.arguments).splitlines(keepends=True)
        row["search_while_open"] = "".join(line for line in shown if line not in known)
        as_read = types.SimpleNamespace(**row, decision=None, decided_at=None)
        return approval_of(as_read) if self._insert(row, entry) else None

    def enter(
        self, action: Action, entry: Entry, key: Key, decision: Decision | None, claim: str | None
    ) -> bool:
        """Take a key outside the queue, to act or to record a refusal. False if it is taken."""
        bare = Action(action.name, {}, action.risk, about=action.about)
        row = {**new_row(bare, entry, key, 0), **ERASED, "is_in_metrics": True}
        row |= decision_columns(decision) if decision else {}
        row |= {"status": OUTCOME_UNKNOWN if claim else entry.kind, "claim": claim}
        return self._insert(row, entry) or self._holds(entry, claim)

    def join(self, key: Key, other_owner: Callable[[str | None], str | None]) -> Taken | None:
        """The key's request. It gains a caller if its function and arguments are the same."""
        has_key = _column.key_digest.in_(sorted(key.digests)) | (
            _column.value_digest.in_([key.digest, key.value_digest])
        )
        # An older store may have a request for each spelling of a number.
        query = (
            approvals.select().where(has_key).order_by((_column.key_digest == key.digest).desc())
        )
        with self._database.transaction() as connection:
            row = connection.execute(query.with_for_update()).first()
            if row is None:
                return None
            is_same, owner = row.fingerprint in key.fingerprints, other_owner(row.origin)
            if is_same and not owner and row.status in _OPEN:
                update = approvals.update().where(_column.id == row.id)
                connection.execute(update.values(callers=_column.callers + 1))
        return Taken(self._current(row), is_same, owner)

    def get(self, id: str) -> Approval:
        return self._current(self._row(id))

    def stamp(self, id: str) -> str | None:
        return self._row(id).origin  # type: ignore[no-any-return]

    def ending(self, id: str) -> dict[str, Any]:
        return restored(self._row(id).ending)

    def expire(self) -> None:
        is_overdue = _column.status.in_(_OPEN) & (_column.expires_at <= time.time())
        overdue = approvals.select().where(is_overdue).limit(_EXPIRED_AT_ONCE)
        while True:
            with self._database.transaction(writes=False) as connection:
                found = connection.execute(overdue).all()
            if not found:
                return
            with self._database.transaction() as connection:
                for row in sorted(found, key=lambda row: row.id):  # one order, so no deadlock
                    _expire(connection, row)

    def decide(self, id: str, decision: Decision) -> Approval:
        row = self._row(id)
        action = approval_of(row).action
        raise_if_too_deep(decision.arguments or {})
        edits = checked_edits(action, decision) if row.status == "pending" else {}
        if edits:
            raise_if_too_large({**action.arguments, **edits})
        changes = {**decision_columns(decision), "edits": stored(edits) if edits else None}
        now = changes["settled_at"] = changes["decided_at"]
        changes["expires_at"] = now + (row.expires_at - row.opened_at)  # time to make use of it
        is_approval = decision.kind in ("approved", "edited")
        changes |= {"status": "approved"} if is_approval else {"status": decision.kind, **ERASED}

        private = [name for name in edits if action._forms.get(name, {}).get("is_private")]
        recorded = edits | dict.fromkeys(private, OMITTED)
        details = {"reason": decision.reason, "arguments": recorded or None}
        entry = entry_of(row, decision.kind, details, decision.by or local_user())
        said = search.searchable(entry.actor, search.of_event(trail.recorded_details(entry)))
        changes["search_text"] = _column.search_text + said
        is_made = self._move(
            entry, (_column.status == "pending") & (_column.expires_at > now), changes
        )
        approval = self.get(id)
        if not is_made:
            made = approval.decision
            state = f"was {made.kind} by {made.by}" if made else f"is {approval.status}"
            raise AlreadyDecided(f"Approval {id} is no longer pending: it {state}.")
        return approval

    def acknowledge(self, id: str) -> None:
        """A caller has heard that the request was refused or has expired."""
        with self._database.transaction() as connection:
            connection.execute(approvals.update().where(_column.id == id).values(callers=0))

    def claim(self, started: Entry, claim: str) -> bool:
        """Use the approval up, and record the intent. Only the caller that gets True may act."""
        is_usable = (_column.status == "approved") & (_column.expires_at > time.time())
        changes = {"status": OUTCOME_UNKNOWN, "claim": claim, "callers": 0, **ERASED}
        return self._move(started, is_usable, changes) or self._holds(started, claim)

    def finish(self, end: Entry, ending: str | None) -> None:
        self._move(end, _column.status == OUTCOME_UNKNOWN, {"status": end.kind, "ending": ending})

    def withdraw(self, entry: Entry, claim: str, is_caller: bool, for_all: bool = False) -> bool:
        """A caller gives up before it has acted. The request stands if others still want it."""
        is_open = _column.status.in_(_OPEN)
        is_unwanted = (_column.status == OUTCOME_UNKNOWN) & (_column.claim == claim)
        if is_caller or for_all:
            is_unwanted |= is_open if for_all else is_open & (_column.callers <= 0)
        settled_at = sa.case((_column.status == "pending", time.time()), else_=_column.settled_at)
        freed = {"key_digest": None, "value_digest": None}
        changes = {"status": "withdrawn", "settled_at": settled_at, **freed}
        with self._database.transaction() as connection:
            if is_caller:
                leave = approvals.update().where(_column.id == entry.action_id, _column.callers > 0)
                connection.execute(leave.values(callers=_column.callers - 1))
            return _move(connection, entry, is_unwanted, {**changes, **ERASED})

    def _insert(self, row: Mapping[str, Any], entry: Entry) -> bool:
        insert = (sqlite.insert if self._database.is_sqlite else postgresql.insert)(approvals)
        if_free = insert.values(row).on_conflict_do_nothing()
        with self._database.transaction() as connection:
            is_made = connection.execute(if_free.execution_options(preserve_rowcount=True)).rowcount
            if is_made:
                trail.append(connection, entry)
        return bool(is_made)

    def _holds(self, entry: Entry, claim: str | None) -> bool:
        is_ours = (_column.id == entry.action_id) & (_column.claim == claim)
        with self._database.transaction(writes=False) as connection:
            return bool(claim and connection.scalar(sa.select(sa.exists().where(is_ours))))

    def _move(self, entry: Entry, condition: object, changes: Mapping[str, Any]) -> bool:
        with self._database.transaction() as connection:
            return _move(connection, entry, condition, changes)

    def _current(self, row: Any) -> Approval:
        if row.status in _OPEN and row.expires_at <= time.time():
            with self._database.transaction() as connection:
                _expire(connection, row)
            row = self._row(row.id)
        return approval_of(row)

    def _row(self, id: str) -> Any:
        with self._database.transaction(writes=False) as connection:
            row = connection.execute(approvals.select().where(_column.id == printable(id))).first()
        if row is None:
            raise UnknownApproval(f"There is no approval {id!r} in {self._database.name}.")
        return row


def _move(
    connection: sa.Connection, entry: Entry, condition: Any, changes: Mapping[str, Any]
) -> bool:
    update = approvals.update().where(_column.id == entry.action_id, condition)
    is_made = connection.execute(update.values(dict(changes))).rowcount == 1
    if is_made:
        trail.append(connection, entry)
    return is_made


def _expire(connection: sa.Connection, row: Any) -> None:
    changes = {"status": "expired", "settled_at": row.settled_at or row.expires_at, **ERASED}
    entry = entry_of(row, "expired", {"was": row.status})
    _move(connection, entry, _column.status == row.status, changes)


def new_row(action: Action, entry: Entry, key: Key | None, timeout: float) -> dict[str, Any]:
    now = time.time()
    return {
        "id": entry.action_id,
        "action": printable(action.name),
        "risk": str(action.risk),
        "note": json.dumps(action.note),
        "about": stored(action.about),
        "arguments": stored(action.arguments),
        "forms": stored(action._forms),
        "omitted": json.dumps(list(entry.omitted)),
        "status": "pending",
        "opened_at": now,
        "expires_at": now + timeout,
        "trace_id": entry.trace_id,
        "key_digest": key and key.digest,
        "value_digest": key and key.value_digest,
        "fingerprint": key and key.fingerprint,
        "origin": entry.origin,
    }


def decision_columns(decision: Decision) -> dict[str, Any]:
    return {
        "decision": decision.kind,
        "decided_by": printable(decision.by or local_user()),
        "decided_at": time.time(),
        "reason": json.dumps(decision.reason),
    }


def approval_of(row: Any) -> Approval:
    action = Action(
        row.action,
        restored(row.arguments),
        Risk[row.risk.upper()],
        json.loads(row.note or '""'),
        restored(row.about),
        restored(row.forms),
    )
    decision = row.decision and Decision(
        row.decision, row.decided_by, json.loads(row.reason), row.edits and restored(row.edits)
    )
    return Approval(
        row.id,
        action,
        row.status,
        moment(row.opened_at),
        moment(row.expires_at),
        decision,
        row.decided_at and moment(row.decided_at),
        row.trace_id,
    )


def entry_of(row: Any, kind: str, details: Mapping[str, Any], actor: str | None = None) -> Entry:
    return Entry(kind, row.action, row.id, row.trace_id, details, json.loads(row.omitted), actor)
