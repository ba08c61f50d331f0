"""One call's part in the throttle: what it adds to its function's tallies, and what they allow it.

Nothing is withheld from a call, or counted, while it has an escalation to come, or once it has a
person's reason or the news of a rollback to pass on. A replay has no part at all. Nor has a call
in a provider's batch, which must go the same way after a restart.

Calls are evidence for each other only if they have the same labels, name and `max_attempts`, and
their check has the same rule. So one tenant's trouble, or one copy's, costs no other a retry.
"""

from __future__ import annotations

from typing import NamedTuple

from feedback_middleware._callables.callbacks import name_of
from feedback_middleware._context.budget import Ledger
from feedback_middleware._loop.asking import INVOKE
from feedback_middleware._loop.state import CallState
from feedback_middleware._strategies.rejections import needs_rejected_answer, rejecting_checks
from feedback_middleware._strategies.throttle import Cause, Tallies, Tally
from feedback_middleware._types.records import Attempt, Labels
from feedback_middleware.adapters import _api as adapters
from feedback_middleware.exceptions import RetryableFailure


class _Retrying(NamedTuple):
    """A cause that this call has met, and has not got past."""

    tally: Tally
    rescues_before: int
    since_attempt: int
    is_soft: bool


class CallThrottle:
    _is_exempt = _is_probe = _is_throttled = False
    #: The last attempt that was rejected or met a transient error. A cancelled one tells nothing.
    _last_failed = 0

    def __init__(self, state: CallState, ledger: Ledger, tallies: Tallies, labels: Labels) -> None:
        self._state, self._ledger, self._tallies, self._labels = state, ledger, tallies, labels
        escalations = state.plan.escalations
        #: The attempt from which the call's function and model stay as they are.
        self._first = escalations[-1][0] if escalations else 1
        self._retrying: dict[Cause, _Retrying] = {}
        self._latest: list[Tally] = []

    def count_failure(self) -> None:
        """The last attempt has failed."""
        attempt = self._state.history[-1]
        if self._ledger.batch_key or needs_rejected_answer(attempt.failure):
            self._is_exempt = True
        if self._is_exempt or attempt.attempt_number < self._first:
            self._latest = []
            return
        self._last_failed = attempt.attempt_number
        is_soft = self._state.failed_only_soft_checks(attempt)
        if is_soft:  # the call now has an answer to return
            self._count_rescues([c for c, each in self._retrying.items() if not each.is_soft])
        self._latest = [self._tallies.after_failure(cause) for cause in self._causes_of(attempt)]
        for tally in self._latest:
            retrying = _Retrying(tally, tally.rescues, attempt.attempt_number, is_soft)
            self._retrying.setdefault(tally.cause, retrying)
            if attempt.attempt_number == self._first:
                tally.count_first_attempt(has_passed=False)

    def hopeless_cause(self) -> Cause | None:
        """The cause for which this call gets no further attempt, if there is one."""
        throttling = [tally for tally in self._latest if tally.is_throttling]
        if not throttling or self._is_probe:
            return None
        if throttling[0].take_turn():
            self._is_probe = True
            return None
        self._is_throttled = True
        return throttling[0].cause

    def count_end(self) -> None:
        """No attempt follows."""
        if not self._tallies and not self._retrying:
            return
        history = self._state.history
        if self._is_exempt or self._ledger.batch_key or len(history) < self._first:
            return
        self._tallies.count_first_passes(self._causes_avoided_by(history[self._first - 1]))
        if history[-1].failure is None:
            self._count_rescues(list(self._retrying))
        elif not self._is_throttled and not self._state.held_out:
            for retrying in self._retrying.values():
                if retrying.since_attempt < self._last_failed:
                    retrying.tally.count_miss(retrying.rescues_before)

    def _count_rescues(self, causes: list[Cause]) -> None:
        for cause in causes:
            self._retrying.pop(cause).tally.count_rescue()

    def _causes_of(self, attempt: Attempt) -> list[Cause]:
        """A soft check counts only where no hard one rejected, as that may still be mended."""
        if not isinstance(attempt.failure, RetryableFailure):
            return [self._cause(attempt, None)]
        checks = rejecting_checks(attempt)
        if len(checks) > 1:
            soft = {check.name for check in self._state.plan.members if check.severity == "soft"}
            checks = [check for check in checks if check not in soft] or checks
        return [self._cause(attempt, check) for check in checks]

    def _causes_avoided_by(self, attempt: Attempt) -> list[Cause]:
        """Of those that have a tally."""
        tallied = self._tallies.checks()
        if attempt.failure is None:
            passed = list(filter(None, tallied))  # some have a verdict only when they reject
        elif isinstance(attempt.failure, RetryableFailure):
            verdicts = {INVOKE.name: "pass", **attempt.verdicts}
            passed = [check for check, verdict in verdicts.items() if verdict in ("pass", "fixed")]
        else:
            return []
        return [self._cause(attempt, check) for check in (None, *passed) if check in tallied]

    def _cause(self, attempt: Attempt, check: str | None) -> Cause:
        plan = self._state.plan
        model = self._model_asked_for() if check in (None, INVOKE.name) else attempt.model
        rule = hash(plan.rules.get(check or ""))  # its text may hold a call's private values
        variant = frozenset(self._labels.items()), plan.name, plan.max_attempts, rule
        return Cause(model, check, variant)

    def _model_asked_for(self) -> str | None:
        """For failures that come with no response. One that does may name its model otherwise."""
        sent = self._state.invocation
        for _, change in self._state.plan.escalations:
            if callable(change):
                return name_of(change)
            sent = sent.with_arguments(change)
        return adapters.model_of(adapters.Reply(None), sent)
