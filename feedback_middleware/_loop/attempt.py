"""One attempt: ask the model, extract a value from its reply, and validate that.

`attempt` adds an `Attempt` to the call's state however it ends. It returns if the answer passed,
if it was rejected, or if the error is one that `retry_on` names. Any other error rises.
"""

from __future__ import annotations

from feedback_middleware._callables.arguments import Invocation
from feedback_middleware._checks.runner import failure_of
from feedback_middleware._loop.asking import INVOKE, Ask
from feedback_middleware._loop.checking import CheckRunner
from feedback_middleware._loop.choices import judge_choices
from feedback_middleware._loop.content import capture_attempt
from feedback_middleware._loop.judging import judge
from feedback_middleware._loop.returned import check_returned_part
from feedback_middleware._loop.run import Run
from feedback_middleware._loop.sending import invocation_to_send
from feedback_middleware._loop.state import Draft
from feedback_middleware._types.failures import verdict_for
from feedback_middleware._types.records import Attempt
from feedback_middleware._types.steps import AgentStep
from feedback_middleware.adapters import _api as adapters


async def attempt(run: Run, ask: Ask) -> Attempt:
    state, trace, ledger = run.state, run.trace, run.ledger
    state.start_attempt()
    step = trace.start_attempt(state.number, state.revision.strategy, state.rejected_by)
    runner, draft = run.check_runner(step), Draft()
    try:
        state.receive(await _reply_to(invocation_to_send(state), ask, runner, draft))
        await _check(run, runner, draft)
    except BaseException as error:
        outcome = verdict_for(error)
        try:
            outcome = "transient" if run.plan.errors.is_transient(error) else outcome
        finally:
            state.end_attempt(draft, error, runner, ledger.take_recent())
            capture_attempt(trace, step, state)
            trace.end_attempt(outcome, error, ledger, draft.model)
        if outcome != "transient":
            raise
    else:
        failure = failure_of(draft.failed) if draft.failed else None
        state.end_attempt(draft, failure, runner, ledger.take_recent())
        capture_attempt(trace, step, state)
        trace.end_attempt("rejected" if draft.failed else "passed", failure, ledger, draft.model)
    return state.history[-1]


async def _reply_to(
    sent: Invocation, ask: Ask, runner: CheckRunner, draft: Draft
) -> adapters.Reply:
    try:
        reply = await ask(sent, runner.parent)
    except Exception as error:
        draft.model = adapters.model_of(adapters.identify(adapters.answer_in(error)), sent)
        if verdict_for(error) == "terminal":
            runner.end(runner.parent.without_span(), INVOKE, "terminal", error)
        raise
    draft.model = adapters.model_of(reply, sent)
    return reply


async def _check(run: Run, runner: CheckRunner, draft: Draft) -> None:
    state = run.state
    if state.reply.has_choices and state.reply.fault is None:
        await judge_choices(run, runner, draft)
    else:
        await judge(state, runner, draft)
    if isinstance(state.invocation.function, AgentStep):
        await check_returned_part(state, runner, draft, state.invocation.function)
    given, is_revised = state.invocation, state.is_revised
    draft.output = adapters.for_caller(draft.output, state.reply, given, is_revised=is_revised)
