"""Risky actions wait for a person, are verified afterwards, and leave an audit trail."""

from feedback_middleware.exceptions import (
    ActionBlocked,
    ActionRejected,
    ActionRolledBack,
    AlreadyDecided,
    ApprovalPending,
    StoreError,
    UnknownApproval,
    VerificationFailed,
)
from feedback_middleware.oversight._approvers import ConsoleApprover, QueueApprover, notify_by
from feedback_middleware.oversight._decorator import human_review, with_oversight
from feedback_middleware.oversight._records import Action, Approval, Decision, Event, Risk
from feedback_middleware.oversight._risk import keyword_risk, llm_risk
from feedback_middleware.oversight._store.store import Store

__all__ = [
    "Action",
    "ActionBlocked",
    "ActionRejected",
    "ActionRolledBack",
    "AlreadyDecided",
    "Approval",
    "ApprovalPending",
    "ConsoleApprover",
    "Decision",
    "Event",
    "QueueApprover",
    "Risk",
    "Store",
    "StoreError",
    "UnknownApproval",
    "VerificationFailed",
    "human_review",
    "keyword_risk",
    "llm_risk",
    "notify_by",
    "with_oversight",
]
