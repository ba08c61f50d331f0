"""The store's tables, and the migrations between their versions.

A change to a table needs a new `VERSION` and a migration. `prepare` creates the tables or brings
them up to date, under a lock and in one transaction.
"""

from __future__ import annotations

import json
from typing import Any

import sqlalchemy as sa

from feedback_middleware.exceptions import StoreError
from feedback_middleware.oversight._records import restored
from feedback_middleware.oversight._store import search
from feedback_middleware.oversight._store.database import Database

VERSION = 3
metadata = sa.MetaData()

schema_version = sa.Table(
    "feedback_schema", metadata, sa.Column("version", sa.Integer, nullable=False)
)

# Times are seconds since the epoch. Free text is JSON, since PostgreSQL's text cannot hold NUL.
approvals = sa.Table(
    "feedback_approvals",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("action", sa.Text, nullable=False),
    sa.Column("risk", sa.Text, nullable=False),
    sa.Column("note", sa.Text),
    sa.Column("arguments", sa.Text),
    sa.Column("omitted", sa.Text, nullable=False),
    sa.Column("status", sa.Text, nullable=False),
    sa.Column("opened_at", sa.Double, nullable=False),
    sa.Column("expires_at", sa.Double, nullable=False),
    sa.Column("decision", sa.Text),
    sa.Column("decided_by", sa.Text),
    sa.Column("decided_at", sa.Double),
    sa.Column("reason", sa.Text),
    sa.Column("edits", sa.Text),
    sa.Column("trace_id", sa.Text),
    sa.Column("is_in_metrics", sa.Boolean, nullable=False, default=False, index=True),
    sa.Column("about", sa.Text),
    # By argument, what it takes to check an edit and to rebuild an object.
    sa.Column("forms", sa.Text),
    # When it stopped being pending. A keyed action that was never in the queue has none.
    sa.Column("settled_at", sa.Double),
    # How many calls have asked for the decision and not yet heard it or given up.
    sa.Column("callers", sa.Integer, nullable=False, server_default=sa.text("0")),
    # The token of the call that may act, which can thus ask again if a commit's answer is lost.
    sa.Column("claim", sa.Text),
    sa.Column("key_digest", sa.Text),
    sa.Column("fingerprint", sa.Text),
    # A keyed action's result or failure, for the calls that repeat it.
    sa.Column("ending", sa.Text),
    # The rest is new in version 3, and older rows have only the last two. See _keys.py, _origin.py
    # and search.py. `revises` is the id of a request that was rejected earlier in the same call.
    sa.Column("value_digest", sa.Text),
    sa.Column("origin", sa.Text),
    sa.Column("revises", sa.Text),
    sa.Column("search_text", sa.Text),
    sa.Column("search_while_open", sa.Text),
    sa.Index("feedback_approvals_by_key", "key_digest", unique=True),
    sa.Index("feedback_approvals_by_value", "value_digest", unique=True),
    sa.Index("feedback_approvals_by_person", "decided_by", "settled_at", "id"),
    sa.Index("feedback_approvals_by_past_action", "action", "settled_at", "id"),
    sa.Index("feedback_approvals_by_age", "status", "opened_at", "id"),
    sa.Index("feedback_approvals_by_action", "status", "action", "opened_at", "id"),
    sa.Index("feedback_approvals_by_risk", "status", "risk", "opened_at", "id"),
    sa.Index("feedback_approvals_by_both", "status", "action", "risk", "opened_at", "id"),
    sa.Index("feedback_approvals_by_expiry", "status", "expires_at"),
    sa.Index("feedback_approvals_by_callers", "status", "callers"),
    sa.Index("feedback_approvals_by_settling", "settled_at", "id"),
    sa.Index("feedback_approvals_by_outcome", "status", "settled_at", "id"),
)

events = sa.Table(
    "feedback_events",
    metadata,
    sa.Column("number", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True),
    sa.Column("time", sa.Double, nullable=False),
    sa.Column("kind", sa.Text, nullable=False),
    sa.Column("action", sa.Text, nullable=False),
    sa.Column("action_id", sa.Text),
    sa.Column("actor", sa.Text, nullable=False),
    sa.Column("trace_id", sa.Text),
    sa.Column("details", sa.Text, nullable=False),
    sa.Index("feedback_events_by_action_id", "action_id", "kind"),
    sa.Index("feedback_events_by_kind", "kind", "number"),
)

# SQLite's REPLACE deletes a row without running the trigger on DELETE.
NO_REPLACE = (
    "CREATE TRIGGER feedback_events_no_replace BEFORE INSERT ON feedback_events "
    "WHEN NEW.number > 0 AND EXISTS (SELECT 1 FROM feedback_events WHERE number = NEW.number) "
    "BEGIN SELECT RAISE(ABORT, 'the audit trail is append-only'); END"
)
APPEND_ONLY = {
    "sqlite": [
        f"CREATE TRIGGER feedback_events_no_{verb} BEFORE {verb} ON feedback_events "
        f"BEGIN SELECT RAISE(ABORT, 'the audit trail is append-only'); END"
        for verb in ("update", "delete")
    ]
    + [NO_REPLACE],
    "postgresql": [
        "CREATE OR REPLACE FUNCTION feedback_refuse() RETURNS trigger LANGUAGE plpgsql AS "
        "$$ BEGIN RAISE EXCEPTION 'the audit trail is append-only'; END $$",
        "CREATE TRIGGER feedback_events_append_only BEFORE UPDATE OR DELETE OR TRUNCATE "
        "ON feedback_events EXECUTE FUNCTION feedback_refuse()",
    ],
}


_LOCK = 0x66656564  # any number, as long as every process uses the same
_NEW_IN_2 = "about forms settled_at callers claim key_digest fingerprint ending".split()
_NEW_IN_3 = "value_digest origin revises search_text search_while_open".split()
_ROWS_AT_ONCE = 500


def prepare(database: Database, create: bool) -> None:
    with database.transaction(writes=False) as connection:
        version = _version(connection, database.name)
    if version == VERSION:
        return
    if version is None and not create:
        raise StoreError(f"There is no store in {database.name}. Check the URL.")
    try:
        _bring_up_to_date(database)
    except StoreError as error:
        if version is None:
            raise
        raise StoreError(
            f"The store has schema version {version}, and could not be moved to version "
            f"{VERSION}. Open it once as a user who may alter its tables. {error}"
        ) from error


def _bring_up_to_date(database: Database) -> None:
    with database.transaction(may_be_long=True) as connection:
        if not database.is_sqlite:
            connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_LOCK)))
        version = _version(connection, database.name)  # another process may have been first
        if version is None:
            metadata.create_all(connection)
            for statement in APPEND_ONLY[connection.dialect.name]:
                connection.exec_driver_sql(statement)
            connection.execute(schema_version.insert().values(version=VERSION))
        elif version < VERSION:
            if version == 1:
                _from_1_to_2(connection)
            _from_2_to_3(connection)
            for index in sorted(approvals.indexes, key=lambda index: str(index.name)):
                connection.execute(sa.schema.CreateIndex(index, if_not_exists=True))
            connection.execute(schema_version.update().values(version=VERSION))


def _version(connection: sa.Connection, name: str) -> int | None:
    if not sa.inspect(connection).has_table(schema_version.name):
        return None
    version: int | None = connection.scalar(sa.select(schema_version.c.version))
    if version not in range(1, VERSION + 1):
        raise StoreError(
            f"The store {name} has schema version {version}, and this release reads versions up "
            f"to {VERSION}. Upgrade feedback-middleware. Nothing was changed."
        )
    return version


def _from_1_to_2(connection: sa.Connection) -> None:
    """No event changes. Requests that version 1 has refused count as taken up."""
    column = approvals.c
    _add_columns(connection, _NEW_IN_2)

    its_events = sa.select(sa.func.max(events.c.time))
    last_event = its_events.where(events.c.action_id == column.id).scalar_subquery()
    settled_at = sa.func.coalesce(column.decided_at, last_event, column.opened_at)
    is_settled, is_open = column.status != "pending", column.status.in_(["pending", "approved"])
    connection.execute(approvals.update().where(is_settled).values(settled_at=settled_at))
    connection.execute(approvals.update().where(is_open).values(callers=1))

    for old in ("ix_feedback_approvals_status", "ix_feedback_events_action_id"):
        connection.exec_driver_sql(f"DROP INDEX IF EXISTS {old}")
    for index in sorted(events.indexes, key=lambda index: str(index.name)):
        connection.execute(sa.schema.CreateIndex(index, if_not_exists=True))
    if connection.dialect.name == "sqlite":
        connection.exec_driver_sql(NO_REPLACE)


def _from_2_to_3(connection: sa.Connection) -> None:
    """No event and no key changes. Each request gets its text for searching, from the trail."""
    _add_columns(connection, _NEW_IN_3)
    column, after = approvals.c, ""
    query = sa.select(column.id, column.action, column.about, column.arguments)
    query = query.where((column.status == "pending") | column.settled_at.is_not(None))
    update = approvals.update().where(column.id == sa.bindparam("of"))
    while rows := connection.execute(
        query.where(column.id > after).order_by(column.id).limit(_ROWS_AT_ONCE)
    ).all():
        values: dict[str, list[Any]] = {
            row.id: [row.id, row.action, restored(row.about)] for row in rows
        }
        for event in connection.execute(
            events.select().where(events.c.action_id.in_(list(values)))
        ):
            if event.kind in ("requested", "approved", "edited", "rejected", "abstained"):
                person = None if event.kind == "requested" else event.actor
                values[event.action_id] += [person, search.of_event(json.loads(event.details))]
        changes = [
            {
                "of": row.id,
                "search_text": search.searchable(values[row.id]),
                "search_while_open": row.arguments and search.searchable(restored(row.arguments)),
            }
            for row in rows
        ]
        connection.execute(update, changes)
        after = rows[-1].id


def _add_columns(connection: sa.Connection, names: list[str]) -> None:
    for name in names:
        definition = sa.schema.CreateColumn(approvals.c[name]).compile(connection)
        connection.exec_driver_sql(f"ALTER TABLE {approvals.name} ADD COLUMN {definition}")
