"""What one call writes: its row in the store, if it has one, and its events in the audit trail."""

from __future__ import annotations

import contextlib
import time
import uuid
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

from feedback_middleware.exceptions import StoreError
from feedback_middleware.oversight._records import Action, Approval, Decision, Entry, Key
from feedback_middleware.oversight._store.store import Store
from feedback_middleware.telemetry._backends import Instruments

if TYPE_CHECKING:
    from feedback_middleware.oversight._store.approvals import Approvals

T = TypeVar("T")
_PAUSE_SECONDS = 0.2


class ActionJournal:
    def __init__(self, queue: Store | None, audit: Store | None) -> None:
        #: Where its request or its key is.
        self.store = queue or audit
        self._audit = audit
        self._claim = uuid.uuid4().hex
        self.begin()

    def begin(self) -> None:
        self.id = uuid.uuid4().hex[:16]
        self.has_row = False
        #: Whether the store or the trail tells of something that giving up must take back.
        self.is_open = False
        self._is_caller = False

    @property
    def _approvals(self) -> Approvals:
        assert self.store is not None
        return self.store._approvals

    def get(self) -> Approval:
        return self._approvals.get(self.id)

    def ending(self) -> dict[str, Any]:
        return self._approvals.ending(self.id)

    def report(self, instruments: Instruments | None, action: str) -> None:
        from feedback_middleware.oversight._store import queries

        assert self.store is not None
        with contextlib.suppress(StoreError):  # metrics never stop a call
            queries.report(self.store._database, instruments, action)

    def adopt(self, id: str) -> None:
        self.id, self.has_row = id, True

    def join(self, key: Key) -> tuple[Approval, bool] | None:
        """The key's request, if it has one, and whether that has the same arguments."""
        found = self._approvals.join(key)
        if found is not None:
            approval, is_same = found
            self.adopt(approval.id)
            self.is_open = self._is_caller = is_same and approval.status in ("pending", "approved")
        return found

    def open(
        self, action: Action, timeout: float, requested: Entry, key: Key | None
    ) -> Approval | None:
        """Put a request in the queue. None if another call has taken the key."""
        self._approvals.expire()
        self.has_row = self.is_open = self._is_caller = True  # even if the commit's answer is lost
        approval = self._approvals.open(action, timeout, requested, key)
        if approval is None:
            self.begin()
        else:
            self.add_to_audit(requested)
        return approval

    def announce(self, entry: Entry) -> None:
        """Put in the trail something that must later be ended or withdrawn."""
        self.add_to_audit(entry)
        self.is_open = True

    def refuse(self, action: Action, decision: Decision, refusal: Entry, key: Key | None) -> None:
        """An approver outside the queue said no. A key remembers that."""
        self.has_row = bool(key and self._approvals.enter(action, refusal, key, decision, None))
        self.add_to_audit(refusal)
        self.is_open = False

    def acknowledge(self) -> None:
        """The call has heard that its request was refused."""
        self.is_open = False
        with contextlib.suppress(StoreError):  # then it is listed as decided once more
            self._approvals.acknowledge(self.id)

    def claim(self, started: Entry) -> bool:
        """Use up the request's approval. False if another call was first, or it has lapsed."""
        self.is_open = True
        self.is_open = self._retry_write(self._approvals.claim, started, self._claim)
        if self.is_open:
            self.add_to_audit(started)
        return self.is_open

    def enter(
        self, action: Action, decision: Decision | None, key: Key | None, started: Entry
    ) -> bool:
        """Record the intent of an action that is not in the queue. False if the key is taken."""
        if key is None:
            self.announce(started)
            return True
        was_open, self.has_row, self.is_open = self.is_open, True, True
        if not self._retry_write(
            self._approvals.enter, action, started, key, decision, self._claim
        ):
            self.has_row, self.is_open = False, was_open
            return False
        self.add_to_audit(started)
        return True

    def end(self, entry: Entry, ending: str | None) -> None:
        if self.has_row:
            self._retry_write(self._approvals.finish, entry, ending)
        self._retry_write(self.add_to_audit, entry)

    def keep(self) -> None:
        """From here on, giving up withdraws nothing."""
        self.is_open = False

    def void(self, entry: Entry) -> None:
        """Withdraw the request, whoever else wants it."""
        self.is_open = False
        if self._approvals.withdraw(entry, self._claim, self._is_caller, for_all=True):
            self.add_to_audit(entry)

    def withdraw(self, entry: Entry) -> None:
        if not self.is_open:
            return
        self.is_open = False
        if not self.has_row or self._retry_write(
            self._approvals.withdraw, entry, self._claim, self._is_caller
        ):
            self._retry_write(self.add_to_audit, entry)

    def add_event(self, entry: Entry) -> None:
        """Add an event that changes nothing to the request's trail."""
        self._approvals.append(entry)
        self.add_to_audit(entry)

    def add_to_audit(self, entry: Entry) -> None:
        """Write to the audit store, unless that holds the row, and so has the event already."""
        if self._audit is not None and not (self.has_row and self.store == self._audit):
            self._audit._approvals.append(entry)

    def _retry_write(self, write: Callable[..., T], *args: Any) -> T:
        """Outlast a restart of the server. Only for writes that are safe to repeat."""
        deadline = time.monotonic() + (self.store._database.timeout if self.store else 0)
        while True:
            try:
                return write(*args)
            except StoreError:
                if time.monotonic() + _PAUSE_SECONDS >= deadline:
                    raise
            time.sleep(_PAUSE_SECONDS)
