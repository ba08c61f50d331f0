"""Decide what the next attempt sends.

After a transient error it is the same request, which names any tool that the provider has run.
After a rejection, `apply_feedback` builds it, unless the call is drawn for the holdout. A built-in
strategy takes the cheapest of the ways in `_strategies/ways.py`, and `learn` counts which worked.

A call in a provider's batch is made again after a restart, and must then send the same requests.
So it neither adds to the counts nor goes by them, and its key decides its draw.
"""

from __future__ import annotations

import random

from feedback_middleware._callables.callbacks import APPLY_FEEDBACK, Callback, name_of
from feedback_middleware._context.budget import Ledger
from feedback_middleware._loop.executor import Executor
from feedback_middleware._loop.state import CallState
from feedback_middleware._strategies import ways
from feedback_middleware._strategies.auto import Strategy
from feedback_middleware._strategies.learning import COUNTED, StrategyStats
from feedback_middleware._strategies.rejections import (
    each_once,
    last_whole_answer,
    must_append,
    with_hosted_calls,
)
from feedback_middleware._strategies.revision import Revision
from feedback_middleware._strategies.room import Room
from feedback_middleware._support.objects import copied
from feedback_middleware._types.failures import verdict_for
from feedback_middleware._types.records import AttemptHistory
from feedback_middleware.adapters._api import Conversation, as_text, encodable
from feedback_middleware.exceptions import (
    ConfigurationError,
    MissingApplyFeedbackError,
    RetryableFailure,
)
from feedback_middleware.telemetry._spans import CallTrace, Step

# Its own generator, so that the draw neither follows nor moves the application's seed.
_chance = random.SystemRandom()


class Reviser:
    def __init__(
        self,
        state: CallState,
        executor: Executor,
        trace: CallTrace,
        room: Room,
        ledger: Ledger,
        is_replay: bool,
    ) -> None:
        self._ledger = ledger
        self._plan, self._state, self._executor = state.plan, state, executor
        self._trace, self._room, self._is_replay = trace, room, is_replay

    async def revise(self, history: AttemptHistory) -> Revision:
        """What follows the last of these attempts, which has failed."""
        revision, failure = self._state.revision, history[-1].failure
        if isinstance(failure, RetryableFailure):
            step = self._trace.start_feedback(len(history), self._state.rejected_by)
            try:
                revision = await self._after_rejection(failure, history, step)
            except BaseException as error:
                step.end(error=error if verdict_for(error) else None)
                raise
            step.end({"feedback.strategy": revision.strategy})
        elif failure is not None and (hosted := _hosted_calls_of_last(history)):
            try:
                revision = revision._replace(request=self._naming(hosted, failure))
            except ConfigurationError:  # no place to say so, and the tools must not run again
                raise failure from failure.__cause__
        return self._room.applied_to(revision, history)

    def _naming(self, hosted: list[str], error: BaseException) -> object:
        """The same request, and that these tools have run."""
        conversation = Conversation(self._state.request, self._state.call())
        text = with_hosted_calls("", hosted).strip()
        if conversation.is_feedback_parameter:
            return conversation.put(each_once([conversation.value, text]))
        return conversation.put(conversation.after_error(error, text))

    def learn(self, history: AttemptHistory) -> None:
        """Count a first answer for `remind=`, and a retry for `auto`."""
        stats, last = self._plan.stats, history[-1]
        if stats is None or self._ledger.batch_key:
            return
        if self._is_replay and not stats.learns_in_replay:
            return
        is_counted = self._plan.remind is True or last.strategy in COUNTED
        if is_counted and (last.failure is None or isinstance(last.failure, RetryableFailure)):
            stats.learn(history)

    async def _after_rejection(
        self, failure: RetryableFailure, history: AttemptHistory, step: Step
    ) -> Revision:
        state, executor = self._state, self._executor
        state.replies.refresh()
        if self._plan.holdout and executor.call(step, self._is_held_out, (failure, history)):
            return Revision(state.request, "blind")
        self._trace.capture(step, "feedback", failure.feedback, as_text)
        callback = self._apply_feedback_for(failure)
        if isinstance(callback.function, Strategy):
            rejected = self._describe(failure, history, callback.function)
            revision: Revision = executor.call(step, ways.cheapest, (rejected,))
            return revision
        previous = copied(last_whole_answer(history).request)
        offered = (encodable(failure.feedback), previous, failure, history)
        request = await executor.run(step, callback, offered, state.call)
        if request is None:
            raise ConfigurationError(
                f"apply_feedback {name_of(callback.function)} returned None. It must return the "
                f"next request, even if it edited its copy in place."
            )
        return Revision(request, "custom")

    def _is_held_out(self, failure: RetryableFailure, history: AttemptHistory) -> bool:
        """A call is drawn once, at its first rejection. One that needs its feedback is left out."""
        state = self._state
        if must_append(failure, state.request, history, state.call()):
            state.set_held_out(None)
        elif state.rejections == 1:
            key = self._ledger.batch_key
            chance = _chance if key is None else random.Random(key)
            state.set_held_out(chance.random() < self._plan.holdout)
        return bool(state.held_out)

    def _apply_feedback_for(self, failure: RetryableFailure) -> Callback:
        if failure.apply_feedback:
            return Callback(failure.apply_feedback, APPLY_FEEDBACK)
        if self._plan.apply_feedback is None:
            raise MissingApplyFeedbackError(
                f"{self._state.rejected_by} asked {self._plan.name} for a retry, but there is no "
                f"apply_feedback. Pass apply_feedback=adapters.auto, or your own function."
            ) from failure
        return self._plan.apply_feedback

    def _describe(
        self, failure: RetryableFailure, history: AttemptHistory, strategy: Strategy
    ) -> ways.Rejected:
        plan, state = self._plan, self._state
        return ways.Rejected(
            failure=failure,
            history=history,
            reply=state.replies.all[-1],
            invocation=state.invocation,
            call=state.call(),
            strategy=strategy,
            stats=StrategyStats() if self._ledger.batch_key else plan.stats,
            rules=plan.rules,
            checks=plan.checks,
            escalations=[change for _, change in plan.escalations],
            room=self._room,
        )


def _hosted_calls_of_last(history: AttemptHistory) -> list[str]:
    """Each attempt lists those of the earlier ones first."""
    earlier = len(history[-2]._hosted) if len(history) > 1 else 0
    return list(dict.fromkeys(history[-1]._hosted[earlier:]))
