"""One attempt: ask the model, extract, validate, and add it to the state."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from feedback_middleware._callables.arguments import CONVERSATION_NAMES, Binding, Invocation
from feedback_middleware._callables.maybe_async import is_awaitable
from feedback_middleware._checks.check import CheckSpec
from feedback_middleware._checks.runner import FailedCheck, failed_check_for, failure_of, run_checks
from feedback_middleware._loop.executor import CheckRunner, Mode
from feedback_middleware._loop.privacy import mask_request, unmask_answer
from feedback_middleware._loop.state import Run
from feedback_middleware._loop.stream_in import Violation, is_stream, read_stream
from feedback_middleware._types.failures import verdict_for
from feedback_middleware._types.records import Request
from feedback_middleware.adapters._base import is_plain_message
from feedback_middleware.adapters._errors import with_fresh_idempotency_key
from feedback_middleware.adapters._read import answer_in, as_text, retry_arguments, whole_answer
from feedback_middleware.adapters._streams import held_stream
from feedback_middleware.adapters._usage import meter, meter_unfinished
from feedback_middleware.telemetry._spans import NO_STEP, Step

_EXTRACT = CheckSpec("extract", None)

_INVOKE, _PLACEHOLDERS = CheckSpec("invoke", None), CheckSpec("placeholders", None)


async def attempt(run: Run) -> None:
    """Add an attempt to the state. Unless it passed, was rejected or was transient, raise."""
    plan, state, trace = run.plan, run.state, run.trace
    state.start_attempt()
    step = (
        trace.start_attempt(state.number, state.strategy, state.rejected_by) if trace else NO_STEP
    )
    runner = CheckRunner(run.executor, trace, step, "output", state, plan.errors)
    output, is_repaired = None, False
    try:
        failed = await ask_model(run, step, runner)
        if plan.extract is None and "invoke" not in runner.verdicts:
            output = state.raw_output
        elif not failed:
            output, failed = await _extract(run, runner)
        if not failed:
            repair, failed = await run_checks(plan.checks, output, runner)
            if repair is not None:
                output, is_repaired = repair.value, repair.value is not output
    except BaseException as error:
        outcome = verdict_for(error)
        try:
            outcome = "transient" if plan.errors.is_transient(error) else outcome
        finally:
            state.add(output, error, runner, run.ledger.take_recent())
            if trace:
                trace.end_attempt(outcome, error, run.ledger)
        if outcome != "transient":
            raise
    else:
        failure = failure_of(failed) if failed else None
        state.add(output, failure, runner, run.ledger.take_recent(), failed, is_repaired)
        if trace:
            if failure is not None and state.raw_output is not None:
                trace.capture(step, "output", state.raw_output, as_text)
            trace.end_attempt("rejected" if failed else "passed", failure, run.ledger)


async def _extract(run: Run, runner: CheckRunner) -> tuple[Any, list[FailedCheck]]:
    state, step = run.state, runner.start(_EXTRACT)
    assert run.plan.extract is not None
    offered = (state.raw_output, state.request, state.history())
    try:
        output = await run.executor.run(step, run.plan.extract, offered, runner.call)
    except BaseException as error:
        if failed_check := failed_check_for(_EXTRACT, error, runner, step):
            return None, [failed_check]
        raise
    runner.end(step, _EXTRACT, "pass")
    return output, []


async def ask_model(run: Run, step: Step, runner: CheckRunner) -> list[FailedCheck]:
    """Note the answer in the state. The result is what rejects it before any validator runs."""
    executor, ledger, sent = run.executor, run.ledger, invocation_to_send(run)
    charges, failed, violation = ledger.charges, [], None
    if executor.mask is not None:
        sent = await mask_request(run, step, executor.mask, sent)
        executor.show_mask(False)
    try:
        answer = executor.call(step, sent.function, sent.args, sent.kwargs)
        if is_awaitable(answer):
            answer = await executor.awaited(step, sent.function, answer, may_decide=True)
        if not isinstance(answer, str):  # text is whole, and tells nothing of tokens
            answer, violation = await _read_whole(run, step, sent, answer)
        if not executor.is_async:
            executor.decide(Mode.SYNC)
    except Exception as error:
        meter(ledger, error, error, sent.arguments)  # some carry the answer that caused them
        if answer_in(error) is None and (chunks := run.buffer.chunks_of(run.state.number)):
            meter_unfinished(ledger, chunks)
        if not (failed := _misses_in(run, step, runner, error)):
            raise
        answer = answer_in(error)
    finally:
        if executor.mask is not None:
            executor.show_mask(True)
    if ledger.is_capped:
        ledger.require_measured(run.plan.name, charges)
    if executor.mask is not None:
        answer, unknown = unmask_answer(executor.mask, answer)
        if unknown and not (failed or violation):
            runner.end(step.without_span(), _PLACEHOLDERS, "retry", unknown)
            failed = [FailedCheck(_PLACEHOLDERS.name, unknown)]
    run.state.note_answer(answer)
    return failed if violation is None else [_miss_at(violation, runner)]


async def _read_whole(
    run: Run, step: Step, sent: Invocation, answer: Any
) -> tuple[Any, Violation | None]:
    identity, violation = answer, None
    if run.plan.stream is not None:
        if held := held_stream(answer):
            answer, holder = held
            run.buffer.note_holder(holder)
        if is_stream(answer):
            answer, identity, violation = await read_stream(run, step, answer)
    meter(run.ledger, answer, identity, sent.arguments)
    return whole_answer(answer, run.state.request, run.state.rejected_answer), violation


def _miss_at(violation: Violation, runner: CheckRunner) -> FailedCheck:
    if failed_check := failed_check_for(*violation, runner, runner.start(violation.check)):
        return failed_check
    raise violation.error


def _misses_in(run: Run, step: Step, runner: CheckRunner, error: Exception) -> list[FailedCheck]:
    """Empty if the function's error is no rejection, and must rise."""
    failure = run.plan.errors.rejection_in(error, is_of_model=True)
    verdict = "retry" if failure else verdict_for(error)
    if verdict in ("retry", "terminal"):
        if run.trace:
            run.trace.capture(step, "message", failure or error, str)
        runner.end(step.without_span(), _INVOKE, verdict, failure or error)
    return [] if failure is None else [FailedCheck(_INVOKE.name, failure)]


def invocation_to_send(run: Run) -> Invocation:
    state = run.state
    sent = state.invocation.with_request(_with_own_lists(state.request, state.invocation.binding))
    return sent if state.number == 1 else _as_retry(run, sent)


def _as_retry(run: Run, sent: Invocation) -> Invocation:
    state = run.state
    run.ledger.forget_responses()  # a cache may hand out one object twice
    revision = state.rejections  # only after a transient error may the same answer come again
    for start, change in run.plan.escalations:
        if start <= state.number:
            sent = sent.with_function(change) if callable(change) else sent.with_arguments(change)
            revision += 1
    if type(state.request) is dict and revision:  # the function may spread it into the SDK's call
        renewed = with_fresh_idempotency_key(state.request, revision)
        sent = sent.with_request(sent.request | renewed) if renewed else sent
    parameters = sent.binding.parameters
    if not (sent.kwargs or parameters.defaults or parameters.is_variadic):
        return sent  # it takes no settings
    arguments = parameters.defaults | sent.kwargs
    needed = with_fresh_idempotency_key(arguments, revision) if revision else {}
    needed |= retry_arguments(state.rejected_answer, arguments)
    accepted = {name: needed[name] for name in filter(parameters.accepts, needed)}
    return sent.with_arguments(accepted) if accepted else sent


def _with_own_lists(request: Any, binding: Binding) -> Any:
    """The function may append its answer to the conversation, and that answer may be rejected."""
    if type(request) is list:
        return request.copy()
    if type(request) is dict:
        return request | lists if (lists := _copied_conversations(request)) else request
    if not isinstance(request, Request):
        return request
    names = [*binding.parameters.positions, *[""] * len(request.args)]
    args = [
        _copied_conversations({name: arg}).get(name, arg)
        for name, arg in zip(names, request.args, strict=False)
    ]
    return Request(*args, **request.kwargs | _copied_conversations(request.kwargs))


def _copied_conversations(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Any other list may be where the caller collects something."""
    return {
        name: value.copy()
        for name, value in arguments.items()
        if type(value) is list
        and (name in CONVERSATION_NAMES or (value and is_plain_message(value[0])))
    }
