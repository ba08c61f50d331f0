"""The loop, written once. Sync, async and streaming calls are drivers of `execute`.

The rules that it keeps:

- The model is called at most `max_attempts` times, and not once a cap is reached.
- An answer that failed a hard check is returned only under "return_last".
- No attempt follows one in which an action ran and was not undone.
- An exception that no option names comes out unchanged.
- Every call ends once: its span, its metrics and `on_finish`.
"""

from __future__ import annotations

from typing import Any

from feedback_middleware._loop.attempt import attempt
from feedback_middleware._loop.deadline import OutOfTime
from feedback_middleware._loop.ending import Ending, deliver, give_up
from feedback_middleware._loop.errors import outcome_for
from feedback_middleware._loop.pacing import LoopState
from feedback_middleware._loop.revising import revise
from feedback_middleware._loop.run import Run
from feedback_middleware._loop.screening import make_replayable, screen_input
from feedback_middleware._loop.streaming import take_back_chunks
from feedback_middleware.exceptions import BudgetExceeded, RetryableFailure


async def execute(run: Run) -> Any:
    run.begin()
    try:
        ending = await _attempt_until_done(run)
    except BaseException as error:
        if isinstance(error, OutOfTime):
            ending = give_up(run, spent_cap=str(error))
        elif isinstance(error, BudgetExceeded) and (cap := run.scope.spent_cap()):
            ending = give_up(run, spent_cap=cap)  # a call further in met a cap that we share
        else:
            ending = Ending(outcome_for(error), run.trials[-1] if run.trials else None, error)
    return await deliver(run, ending)


async def _attempt_until_done(run: Run) -> Ending:
    make_replayable(run)
    if run.plan.input_stages and not run.scope.spent_cap():
        await screen_input(run)
    request, state = run.request, None

    while not (run.scope.is_capped and run.scope.spent_cap()):
        trial = await attempt(run, request)
        if trial.failure is None:
            return Ending("passed", trial, None)

        state = state or LoopState(run)
        pause = state.pause_after(trial)
        if pause is None or not run.start_retry():
            break
        if cap := run.scope.spent_cap(after_seconds=pause):
            return give_up(run, spent_cap=cap)

        await take_back_chunks(run)
        if isinstance(trial.failure, RetryableFailure):
            request = await revise(run, trial, trial.failure)
        if pause:
            await run.sleep(pause)

    return give_up(run, spent_cap=run.scope.spent_cap())
