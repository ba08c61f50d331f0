"""The inbox's queries: a page of the requests that wait, or of those that no longer do.

A page is read in the order of an index, and the reading stops when the page is full. So only a
search, or a test that the database cannot make, takes longer as the store grows. A reviewer's text
reaches the database only as a parameter.
"""

from __future__ import annotations

import itertools
import json
from collections.abc import Callable, Collection, Iterator
from typing import Any, NamedTuple

import sqlalchemy as sa

from feedback_middleware._support.text import printable
from feedback_middleware.oversight._records import Approval
from feedback_middleware.oversight._store import search
from feedback_middleware.oversight._store.approvals import approval_of
from feedback_middleware.oversight._store.schema import approvals, events
from feedback_middleware.oversight._store.store import Store

PAGE_SIZE = 25
#: As a filter's status: it was approved, and then it failed, was undone or never ran.
WENT_WRONG = "went wrong"

_column = approvals.c
_ROWS_AT_ONCE = 500
_FAILED = ("failed", "verification_failed", "rolled_back")
_UNUSED = ("withdrawn", "expired")
_APPROVALS = ("approved", "edited")


class Filter(NamedTuple):
    """An empty field matches everything. `since` and `until` are in seconds since the epoch."""

    words: str = ""
    action: str = ""
    risk: str = ""
    status: str = ""
    decided_by: str = ""
    since: float | None = None
    until: float | None = None
    keep: Callable[[Approval], bool] | None = None


class Page(NamedTuple):
    """`previous` and `next` are the `after` of those pages: "" for the first, None for no page."""

    approvals: list[Approval]
    previous: str | None
    next: str | None


class Arguments(NamedTuple):
    asked: dict[str, Any]
    edits: dict[str, Any]


def waiting(store: Store, wanted: Filter, after: str = "") -> Page:
    """Pending requests, oldest first, from the one after the request whose id is `after`."""
    store._approvals.expire()
    return _Listing(store, wanted, is_closed=False).page(after)


def closed(store: Store, wanted: Filter, after: str = "") -> Page:
    """Requests that no longer wait, newest first."""
    store._approvals.expire()
    return _Listing(store, wanted, is_closed=True).page(after)


def next_waiting(store: Store, wanted: Filter, after: str) -> Approval | None:
    """The first that matches after that request, or else before it."""
    store._approvals.expire()
    listing = _Listing(store, wanted, is_closed=False)
    start = listing.place_of(after)
    return next(listing.read(start), None) or next(listing.read(None, stop=start), None)


def count_waiting(store: Store, wanted: Filter) -> int:
    """Whatever `keep` says."""
    return _count(store, *_Listing(store, wanted, is_closed=False).conditions)


def count_closed(store: Store, wanted: Filter) -> int:
    return _count(store, *_Listing(store, wanted, is_closed=True).conditions)


def went_wrong(approval: Approval) -> bool:
    was_approved = approval.decision is not None and approval.decision.kind in _APPROVALS
    return approval.status in _FAILED or (was_approved and approval.status in _UNUSED)


def waiting_actions(store: Store) -> list[str]:
    return _distinct(store, _column.action, _column.status == "pending")


def all_actions(store: Store) -> list[str]:
    return _distinct(store, _column.action)


def reviewers(store: Store) -> list[str]:
    return _distinct(store, _column.decided_by)


def revised(store: Store, ids: Collection[str]) -> dict[str, str]:
    """For each of these requests that revises a rejected one, that one's id."""
    query = sa.select(_column.id, _column.revises).where(_column.id.in_(ids))
    with store._database.transaction(writes=False) as connection:
        return {row.id: row.revises for row in connection.execute(query) if row.revises}


def recorded_arguments(store: Store, ids: Collection[str]) -> dict[str, Arguments]:
    """By request, its arguments and their edits, from the trail. The request erases its own."""
    found = {id: Arguments({}, {}) for id in ids}
    # The kind is tested here, or SQLite might choose the index of kinds and read all of it.
    query = sa.select(events).where(events.c.action_id.in_(ids))
    with store._database.transaction(writes=False) as connection:
        for row in connection.execute(query):
            if row.kind in ("requested", "edited"):
                asked, edits = found[row.action_id]
                arguments = json.loads(row.details).get("arguments", {})
                (edits if row.kind == "edited" else asked).update(arguments)
    return found


def _count(store: Store, *conditions: Any) -> int:
    query = sa.select(sa.func.count()).select_from(approvals).where(*conditions)
    with store._database.transaction(writes=False) as connection:
        return connection.scalar(query) or 0


def _distinct(store: Store, column: Any, *conditions: Any) -> list[str]:
    """One step along an index for each name, where DISTINCT would read every request."""
    names: list[str] = []
    first = sa.select(sa.func.min(column)).where(*conditions)
    with store._database.transaction(writes=False) as connection:
        name = connection.scalar(first)
        while name is not None:
            names.append(name)
            name = connection.scalar(first.where(column > name))
    return names


class _Listing:
    """A page starts after a request, not at an offset, so decisions before it do not shift it."""

    def __init__(self, store: Store, wanted: Filter, *, is_closed: bool) -> None:
        self._database, self._keep, self._is_closed = store._database, wanted.keep, is_closed
        time = _column.settled_at if is_closed else _column.opened_at
        self._order = (time, _column.id)
        status = wanted.status if is_closed else "pending"
        equal = {"action": wanted.action, "risk": wanted.risk, "decided_by": wanted.decided_by}
        self.conditions: list[Any] = [_column[k] == printable(v) for k, v in equal.items() if v]
        if status == WENT_WRONG:
            self.conditions += [
                _column.status.in_(_FAILED + _UNUSED),
                _column.decision.in_(_APPROVALS),
            ]
        elif status:
            self.conditions.append(_column.status == printable(status))
        self.conditions += [time.is_not(None)] if is_closed else []
        self.conditions += [] if wanted.since is None else [time >= wanted.since]
        self.conditions += [] if wanted.until is None else [time < wanted.until]
        self.conditions += map(self._holds, set(search.folded(wanted.words).split()))

    def _holds(self, word: str) -> Any:
        find = sa.func.instr if self._database.is_sqlite else sa.func.strpos
        is_found = find(_column.search_text, word) > 0
        return (
            is_found if self._is_closed else is_found | (find(_column.search_while_open, word) > 0)
        )

    def page(self, after: str) -> Page:
        start, previous = self.place_of(after), None
        found = list(itertools.islice(self.read(start), PAGE_SIZE + 1))
        if start is not None and not found:  # past the end, start again
            return self.page("")
        if start is not None:
            earlier = list(itertools.islice(self.read(start, is_backwards=True), PAGE_SIZE + 1))
            previous = (
                earlier[PAGE_SIZE].id if len(earlier) > PAGE_SIZE else "" if earlier else None
            )
        following = found[PAGE_SIZE - 1].id if len(found) > PAGE_SIZE else None
        return Page(found[:PAGE_SIZE], previous, following)

    def place_of(self, id: str) -> Any:
        query = sa.select(*self._order).where(
            _column.id == printable(id), self._order[0].is_not(None)
        )
        with self._database.transaction(writes=False) as connection:
            return connection.execute(query).first() if id else None

    def read(
        self, start: Any, *, stop: Any = None, is_backwards: bool = False
    ) -> Iterator[Approval]:
        """From just after `start`, or backwards from `start` itself. `keep` holds no lock."""
        is_descending = self._is_closed != is_backwards
        order = [column.desc() if is_descending else column for column in self._order]
        here, count, is_inclusive = sa.tuple_(*self._order), PAGE_SIZE + 1, is_backwards
        matching = approvals.select().where(*self.conditions).order_by(*order)
        matching = matching if stop is None else matching.where(here < sa.tuple_(*stop))
        while True:
            query = matching.limit(count)
            if start is not None:
                there = sa.tuple_(*start)
                low, high = (here, there) if is_descending else (there, here)
                query = query.where(low <= high if is_inclusive else low < high)
            with self._database.transaction(writes=False) as connection:
                rows = connection.execute(query).all()
            yield from filter(self._keep, map(approval_of, rows))
            if len(rows) < count:
                return
            start = [getattr(rows[-1], column.name) for column in self._order]
            count, is_inclusive = _ROWS_AT_ONCE, False
