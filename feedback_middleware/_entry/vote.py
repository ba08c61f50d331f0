"""The vote among the samples of one call: how many to start, and how the call ends.

The rules that it keeps:

- Only a sample that passed has a vote. One that ran out of attempts or of budget has none, and any
  other failure ends the call, as it would without samples.
- No more samples run at once than the leading answer still needs, unless one is enough.
- All samples share one span, one ledger with the function's caps, and a guard against actions.
"""

from __future__ import annotations

import dataclasses
import threading
from collections.abc import Callable, Iterator
from contextvars import Context, copy_context
from typing import Any, NamedTuple

from opentelemetry.context import attach

from feedback_middleware._context.budget import Ledger
from feedback_middleware._context.scope import RetryGuard, current_scope, scope_variable
from feedback_middleware._entry.agreement import are_equal, key_of
from feedback_middleware._loop.endings import RAISED_BY_FULL
from feedback_middleware._loop.plan import Plan
from feedback_middleware._loop.run import ReturnMode
from feedback_middleware._types.failures import outcome_for
from feedback_middleware._types.records import RunResult
from feedback_middleware.exceptions import BudgetExceeded, NoAgreement
from feedback_middleware.telemetry._spans import FAILED_OUTCOMES, start_root

Result = RunResult[Any]


class Rules(NamedTuple):
    samples: int
    agree: int
    key: Callable[[Any], object] | None


class _Answer(NamedTuple):
    key: object
    #: The samples that gave it, in the order in which they ended.
    results: list[Result]


class Vote:
    """Only the caller's thread or task changes it. Its `with` block is its span."""

    def __init__(self, rules: Rules, plan: Plan, called_at: int) -> None:
        self._rules = rules
        self._is_over = threading.Event()
        #: For each sample. A stream is left unread, so that it can be told from a whole answer.
        self.plan = plan._replace(stream=None, is_cancelled=self._is_over.is_set)
        around = current_scope()
        self._ledger = Ledger(around.ledger, plan.caps, is_call=True, started=called_at)
        self._guard = RetryGuard(around.guard, is_of_samples=True)
        self._scope = around._replace(ledger=self._ledger, guard=self._guard)
        attributes = {"feedback.function.name": plan.name}
        self._step = start_root(plan.telemetry.tracer(), "with_samples", plan.name, attributes)
        self._started = self._ended = 0
        self._results: list[Result] = []
        self._answers: list[_Answer] = []
        self._over_budget: Result | None = None
        #: The winner, or a failure that ends the call.
        self._decisive: Result | None = None
        self._ending: Result | None = None

    def __enter__(self) -> Vote:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.stop()
        if self._ending is not None:
            outcome, error = self._ending.outcome, self._ending.final_failure
        else:
            outcome = "error" if error is None else outcome_for(error)
        attributes = {
            "feedback.outcome": outcome,
            "feedback.samples.ran": self._started,
            "feedback.samples.agreed": self._agreed,
        }
        self._step.end(attributes, error if outcome in FAILED_OUTCOMES else None)

    def stop(self) -> None:
        """No sample starts another attempt."""
        self._is_over.set()

    def close(self) -> None:
        """The last sample has ended. What outlives it is free of the caps, and may act."""
        self._ledger.close()
        self._guard.end(has_failed=False)

    # Starting

    @property
    def _agreed(self) -> int:
        return max((len(answer.results) for answer in self._answers), default=0)

    @property
    def _running(self) -> int:
        return self._started - self._ended

    @property
    def _left_to_start(self) -> int:
        return 0 if self._over_budget else self._rules.samples - self._started

    @property
    def is_settled(self) -> bool:
        most_votes = self._agreed + self._running + self._left_to_start
        return self._decisive is not None or most_votes < self._rules.agree

    def to_start(self) -> Iterator[Context]:
        """A context for each sample that is due."""
        needed = self._rules.agree - self._agreed - self._running
        for _ in range(self._left_to_start if self._rules.agree == 1 else needed):
            context = copy_context()
            context.run(scope_variable.set, self._scope)
            if self._step.context is not None:
                context.run(attach, self._step.context)
            self._started += 1
            yield context

    # Counting

    def count(self, get_result: Callable[[], Result]) -> None:
        """A sample has ended. Once the call is decided, even its error goes unseen."""
        self._ended += 1
        if self._decisive is not None:
            return
        result = get_result()
        self._results.append(result)
        if result.outcome == "passed":
            self._add_vote(result)
        elif result.outcome == "budget_exceeded":
            self._over_budget = result
        elif result.outcome not in ("exhausted", "degraded") and not self._is_outage(result):
            self._decisive = result

    def _add_vote(self, result: Result) -> None:
        try:
            alike = self._alike(result.output)
        except Exception as error:  # as a result, so that a batch still learns what was spent
            self._decisive = dataclasses.replace(
                result, output=None, raw_output=None, final_failure=error, outcome="error"
            )
            return
        alike.append(result)
        if len(alike) == self._rules.agree:
            self._decisive = alike[0]

    def _is_outage(self, result: Result) -> bool:
        failure = result.final_failure
        if result.outcome != "error" or failure is None:
            return False
        return self.plan.errors.is_transient(failure)

    def _alike(self, output: object) -> list[Result]:
        """The samples that have given this answer so far."""
        key = None if self._rules.agree == 1 else key_of(output, self._rules.key)
        for answer in self._answers:
            if are_equal(answer.key, key):
                return answer.results
        self._answers.append(_Answer(key, []))
        return self._answers[-1].results

    # Ending

    def for_caller(self, returns: ReturnMode) -> Any:
        """Return or raise what follows from the vote, as the loop does for one call."""
        self.stop()
        result = self._decisive or self._over_budget or self._without_agreement()
        usage = self._ledger.usage
        # A request that was cut short, or is still running, has not said what it costs.
        cost = None if self._running else usage.cost
        result = dataclasses.replace(result, usage=dataclasses.replace(usage, cost=cost))
        self._ending, failure = result, result.final_failure
        if result.outcome == "budget_exceeded" and isinstance(failure, BudgetExceeded):
            failure.result = result
        if failure is None and self._ledger.charges:
            self._ledger.mark_counted(result.output)  # a repaired copy still shows the usage
        if returns == "always" or (returns == "result" and result.outcome not in RAISED_BY_FULL):
            return result
        if failure is not None:
            raise failure
        return result.output

    def _without_agreement(self) -> Result:
        results, rules = self._results, self._rules
        if all(map(self._is_outage, results)):
            return results[-1]
        passed = sum(result.outcome == "passed" for result in results)
        error = NoAgreement(
            f"{self.plan.name} needs {rules.agree} of {rules.samples} samples to pass and agree. "
            f"Of {len(results)} that ended, {passed} passed and {self._agreed} agreed.",
            results=results,
        )
        failures = [result.final_failure for result in results if result.final_failure]
        error.__cause__ = failures[-1] if failures else None
        return dataclasses.replace(
            results[-1],
            output=None,
            raw_output=None,
            final_failure=error,
            exhausted=True,
            outcome="exhausted",
        )
