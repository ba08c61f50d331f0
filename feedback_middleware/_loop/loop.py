"""The loop, written once.

`execute` is one coroutine. `call_sync` steps it with no event loop, `call_async` awaits it, and a
stream steps it from chunk to chunk. Tenacity makes attempts until one passes or a `stop` says that
none may follow, which gives an `Ending`. `finish` then returns or raises the result.

The rules that it keeps:

- The model is called at most `max_attempts` times, and not once a cap is reached.
- An answer that failed a hard check is returned only under "return_last".
- No attempt follows one in which an action ran and was not undone.
- An exception that no option names comes out unchanged.
- Every call ends once, with one outcome for its span, its metrics and `on_finish`.
"""

from __future__ import annotations

from typing import Any

from feedback_middleware._callables.arguments import Invocation
from feedback_middleware._callables.maybe_async import GO_ASYNC, Steps, astep, step
from feedback_middleware._context.budget import tick
from feedback_middleware._loop.asking import asking
from feedback_middleware._loop.attempt import attempt
from feedback_middleware._loop.endings import Ending, finish, finish_abandoned
from feedback_middleware._loop.executor import Mode
from feedback_middleware._loop.inputs import prepare_input
from feedback_middleware._loop.plan import Plan
from feedback_middleware._loop.retry import Retries
from feedback_middleware._loop.run import ReturnMode, Run


async def execute(run: Run) -> Any:
    """The whole call. The result is what its caller gets."""
    try:
        await prepare_input(run)
        ending = await _attempt_until_done(run)
    except GeneratorExit as error:
        finish_abandoned(run, error)
        raise
    except BaseException as error:
        ending = Ending.after_error(run, error)
    try:
        return await finish(run, ending)
    finally:
        del ending  # or its failure's traceback would hold this frame, and so itself


async def _attempt_until_done(run: Run) -> Ending:
    ask, retries = asking(run), Retries(run)

    async def try_once() -> Ending | None:
        """None asks for a retry. No error is raised, as tenacity would keep its frames."""
        if run.plan.is_cancelled and run.plan.is_cancelled():
            return Ending.cancelled(run)
        if cap := run.ledger.spent_cap():
            return Ending.given_up(run, cap)
        try:
            latest = await attempt(run, ask)
        except GeneratorExit:
            raise
        except BaseException as error:
            return Ending.after_error(run, error)
        retries.reviser.learn(run.state.history)
        if latest.failure is None:
            return Ending("passed", latest, None)
        del latest  # or its failure's traceback would hold this frame, and so itself
        if run.plan.is_cancelled and run.plan.is_cancelled():  # before any pause or revision
            return Ending.cancelled(run)
        return None

    return await retries.until_done(try_once) or Ending.given_up(run, retries.spent_cap())


# The drivers


def call_sync(
    plan: Plan, invocation: Invocation, returns: ReturnMode, mode: Mode = Mode.SYNC
) -> Any:
    """The call's value. If the function turns out to be async, an awaitable of it."""
    run = Run(plan, invocation, mode, returns, tick())
    steps = execute(run)
    signal = step(steps)
    if signal is not GO_ASYNC:
        return run.delivery.for_caller(signal, steps)
    if mode is Mode.ASYNC_GENERATOR:  # its caller expects a stream, and nothing to await
        return run.deliver_as_stream().opened(steps)
    return _continue_async(run, steps)


async def call_async(
    plan: Plan, invocation: Invocation, returns: ReturnMode, called_at: int | None = None
) -> Any:
    run = Run(plan, invocation, Mode.ASYNC, returns, tick() if called_at is None else called_at)
    return await _continue_async(run, execute(run))


async def _continue_async(run: Run, steps: Steps) -> Any:
    signal = await astep(steps)
    return run.delivery.for_caller(signal, steps)
