"""Append to the audit trail, and read it. Arguments in `omit_from_audit=` never reach it."""

from __future__ import annotations

import json
import os
import socket
import time
from collections.abc import Collection, Iterator, Mapping
from datetime import datetime, timezone
from typing import Any

import sqlalchemy as sa

from feedback_middleware._support.text import printable
from feedback_middleware.oversight._records import (
    ENDS,
    OMITTED,
    OUTCOME_UNKNOWN,
    Entry,
    Event,
    as_json_data,
    local_user,
)
from feedback_middleware.oversight._store.database import Database
from feedback_middleware.oversight._store.schema import events

_PAGE = 1000
_COULD_QUOTE_ARGUMENTS = ("result", "note", "about", "message")


def append(connection: sa.Connection, entry: Entry) -> None:
    actor = entry.actor or f"{local_user()}@{socket.gethostname()}:{os.getpid()}"
    connection.execute(
        events.insert().values(
            time=time.time(),
            kind=entry.kind,
            action=printable(entry.action),
            action_id=entry.action_id,
            actor=printable(actor),
            trace_id=entry.trace_id,
            details=json.dumps(recorded_details(entry)),
        )
    )


def recorded_details(entry: Entry) -> Any:
    details = _without(entry.details, entry.omitted) if entry.omitted else entry.details
    return as_json_data({k: v for k, v in details.items() if v is not None})


def append_once(connection: sa.Connection, entry: Entry) -> None:
    """For a writer that tries again, and cannot know whether its last commit arrived."""
    is_it = (events.c.action_id == entry.action_id) & (events.c.kind == entry.kind)
    if entry.action_id is None or not connection.scalar(sa.select(sa.exists().where(is_it))):
        append(connection, entry)


def _without(details: Mapping[str, Any], omitted: Collection[str]) -> dict[str, Any]:
    kept = {key: value for key, value in details.items() if key not in _COULD_QUOTE_ARGUMENTS}
    if arguments := kept.get("arguments"):
        kept["arguments"] = {k: OMITTED if k in omitted else v for k, v in arguments.items()}
    return kept


def moment(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, timezone.utc)


def read(
    database: Database,
    equal: Mapping[str, str | None],
    since: datetime | None,
    until: datetime | None,
    last: int | None,
) -> Iterator[Event]:
    """Oldest first, a page to a transaction, so that a slow reader holds up no writer."""
    ends = events.alias()
    is_its_end = (ends.c.action_id == events.c.action_id) & ends.c.kind.in_([*ENDS, "withdrawn"])
    end = sa.select(ends.c.kind).where(is_its_end).limit(1).scalar_subquery()
    outcome = sa.case((events.c.kind == "started", sa.func.coalesce(end, OUTCOME_UNKNOWN)))
    columns = {**dict(events.c.items()), "outcome": outcome}
    conditions = [columns[k] == printable(v) for k, v in equal.items() if v is not None]
    conditions += [events.c.time >= since.timestamp()] if since else []
    conditions += [events.c.time < until.timestamp()] if until else []

    after = 0
    if last is not None:
        newest_first = (
            sa.select(events.c.number).where(*conditions).order_by(events.c.number.desc())
        )
        with database.transaction(writes=False) as connection:
            after = connection.scalar(newest_first.offset(last).limit(1)) or 0
    query = sa.select(events, outcome.label("outcome")).where(*conditions).order_by(events.c.number)
    while True:
        with database.transaction(writes=False) as connection:
            rows = connection.execute(query.where(events.c.number > after).limit(_PAGE)).all()
        for row in rows:
            yield Event(
                **{**row._asdict(), "time": moment(row.time), "details": json.loads(row.details)}
            )
        if len(rows) < _PAGE:
            return
        after = rows[-1].number
