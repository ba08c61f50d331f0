"""One attempt: call the model, read its answer whole, extract a value and validate it.

`attempt` adds an `Attempt` to the call's state however it ends. It returns if the answer passed,
if it was rejected, or if the error is one that `retry_on` names. Any other error rises.

The function itself may reject its answer, by raising. That counts as a check named "invoke".
"""

from __future__ import annotations

from collections import deque
from collections.abc import Mapping
from typing import Any

from feedback_middleware._callables.arguments import CONVERSATION_NAMES, FEEDBACK, Invocation
from feedback_middleware._checks.check import CheckSpec
from feedback_middleware._checks.runner import FailedCheck, failed_check_for, failure_of, run_checks
from feedback_middleware._loop.executor import CheckRunner
from feedback_middleware._loop.extract import extract
from feedback_middleware._loop.privacy import mask_request, unmask_answer, without_private_thinking
from feedback_middleware._loop.state import CallState, Run
from feedback_middleware._loop.stream_in import Violation, read_stream
from feedback_middleware._support.objects import copied, is_model
from feedback_middleware._types.failures import verdict_for
from feedback_middleware._types.records import Request
from feedback_middleware.adapters._api import (
    Response,
    answer_in,
    as_text,
    for_caller,
    held_stream,
    identify,
    is_plain_message,
    is_stream,
    is_sync_stream,
    meter,
    meter_unfinished,
    model_of,
    parse_failure_of,
    retry_arguments,
    with_fresh_idempotency_key,
    with_start,
    without_echo,
)
from feedback_middleware.telemetry._spans import Step

_INVOKE = CheckSpec("invoke", None)
_PLACEHOLDERS = CheckSpec("placeholders", None)


async def attempt(run: Run) -> None:
    plan, state, trace = run.plan, run.state, run.trace
    state.start_attempt()
    step = trace.start_attempt(state.number, state.strategy, state.rejected_by)
    runner = run.check_runner(step)
    output, is_repaired = None, False
    try:
        failed = await _ask_model(run, step, runner)
        if plan.extract is None and _INVOKE.name not in runner.verdicts:
            output = state.response.raw
        elif not failed:
            output, failed = await extract(run, runner)
        if not failed:
            repair, failed = await run_checks(plan.checks, output, runner)
            if repair is not None:
                output, is_repaired = repair.value, repair.value is not output
        output = for_caller(output, state.response, state.invocation, is_revised=state.is_revised)
    except BaseException as error:
        outcome = verdict_for(error)
        try:
            outcome = "transient" if plan.errors.is_transient(error) else outcome
        finally:
            state.end_attempt(output, error, runner, run.ledger.take_recent())
            trace.end_attempt(outcome, error, run.ledger, state.model)
        if outcome != "transient":
            raise
    else:
        failure = failure_of(failed) if failed else None
        state.end_attempt(output, failure, runner, run.ledger.take_recent(), failed, is_repaired)
        if failure is not None and state.response.raw is not None:
            trace.capture(step, "output", state.response, as_text)
        trace.end_attempt("rejected" if failed else "passed", failure, run.ledger, state.model)


# Calling the model


async def _ask_model(run: Run, step: Step, runner: CheckRunner) -> list[FailedCheck]:
    """Put the answer in the state. The result is what rejects it before any validator runs."""
    ledger, mask, sent = run.ledger, run.executor.mask, _invocation_to_send(run)
    charges, failed, violation = ledger.charges, [], None
    if mask is not None:
        sent = await mask_request(run, step, mask, sent)
    try:
        answer = await run.executor.call_model(step, sent)
        response, violation = await _read_whole(run, step, sent, answer)
        run.executor.confirm_mode()
    except Exception as error:
        response = identify(answer_in(error))  # some errors carry the answer that caused them
        meter(ledger, response, response.raw, sent)
        if response.raw is None:
            meter_unfinished(ledger, run.buffer.chunks_of(run.state.number) or ())
        if not (failed := _failed_by_error(run, step, runner, error)):
            run.state.receive(Response(None), model_of(response, sent))
            raise
    if ledger.is_capped:
        ledger.require_measured(run.plan.name, charges)
    may_be_parsed = not (failed or violation or isinstance(response.raw, str))
    if may_be_parsed and (unparsed := parse_failure_of(response, sent, ledger.last_counted)):
        failed = _failed_by_error(run, step, runner, unparsed)
    if mask is not None:
        response, invented = unmask_answer(mask, response)
        if invented and not (failed or violation):
            runner.end(step.without_span(), _PLACEHOLDERS, "retry", invented)
            failed = [FailedCheck(_PLACEHOLDERS.name, invented)]
    if run.plan.has_private_checks:
        response = await without_private_thinking(run, step, response)
    run.state.receive(response, model_of(response, sent))
    return failed if violation is None else [_failed_by_violation(violation, runner)]


async def _read_whole(
    run: Run, step: Step, sent: Invocation, answer: Any
) -> tuple[Response, Violation | None]:
    """Read a stream to its end, find the answer's adapter, and count its usage."""
    if isinstance(answer, str) and not run.state.is_revised:
        return Response(answer), None  # text is whole, and tells nothing of tokens
    identity, violation = answer, None
    if run.plan.stream is not None and not isinstance(answer, str):
        if held := None if is_model(answer) else held_stream(answer):
            answer, wrap = held
            run.buffer.use_wrapper(wrap)
        if is_stream(answer):
            answer, identity, violation = await read_stream(run, step, answer)
    response = identify(answer)
    meter(run.ledger, response, identity, sent)
    response = with_start(response, run.state.request, run.state.rejected_response)
    # A stream's chunks stay as they are, and so does the answer to the user's own revision.
    is_ours = run.state.strategy != "custom" and run.buffer.chunks_of(run.state.number) is None
    given = run.state.invocation if is_ours else None
    response = without_echo(response, sent, is_retry=run.state.is_revised, given=given)
    if response.last_part is not None or response.is_echoed:
        run.ledger.mark_counted(response.raw)  # it is a copy, and shows the usage again
    return response, violation


def _failed_by_violation(violation: Violation, runner: CheckRunner) -> FailedCheck:
    if failed_check := failed_check_for(*violation, runner, runner.start(violation.check)):
        return failed_check
    raise violation.error


def _failed_by_error(
    run: Run, step: Step, runner: CheckRunner, error: Exception
) -> list[FailedCheck]:
    """Empty if the function's error is no rejection, and must rise."""
    failure = run.plan.errors.rejection_in(error, is_of_model=True)
    verdict = "retry" if failure else verdict_for(error)
    if verdict in ("retry", "terminal"):
        run.trace.capture(step, "message", failure or error, str)
        runner.end(step.without_span(), _INVOKE, verdict, failure or error)
    return [] if failure is None else [FailedCheck(_INVOKE.name, failure)]


# The function and the arguments to send


def _invocation_to_send(run: Run) -> Invocation:
    state = run.state
    given, request = state.invocation, state.request
    sent = (
        _with_own_messages(given, request)
        if run.plan.copies_messages
        else given.with_request(request)
    )
    return sent if state.number == 1 else _as_retry(run, sent)


def _as_retry(run: Run, sent: Invocation) -> Invocation:
    state = run.state
    run.ledger.forget_responses()  # a cache may hand out one object twice
    revision = state.rejections  # only after a transient error may the same answer come again
    if state.room is not None:
        sent = state.room.take(state.history()).applied(sent)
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
    needed |= retry_arguments(state.rejected_response, arguments)
    accepted = {name: needed[name] for name in filter(parameters.accepts, needed)}
    return sent.with_arguments(accepted) if accepted else sent


def _with_own_messages(invocation: Invocation, request: Any) -> Invocation:
    """The function may edit the messages or append its answer, which may then be rejected."""
    binding = invocation.binding
    if isinstance(request, (list, tuple, deque)):
        request = copied(request)
    elif type(request) is dict:
        request = request | lists if (lists := _copied_conversations(request)) else request
    elif isinstance(request, Request):
        names = [*binding.parameters.positions, *[""] * len(request.args)]
        args = [
            _copied_conversations({name: arg}).get(name, arg)
            for name, arg in zip(names, request.args, strict=False)
        ]
        request = Request(*args, **request.kwargs | _copied_conversations(request.kwargs))
    elif binding.request_arg == FEEDBACK:
        given = binding.parameters.given(invocation.args, invocation.kwargs)
        named = {name: given[name] for name in CONVERSATION_NAMES if name in given}
        invocation = invocation.with_arguments(_copied_conversations(named))
    return invocation.with_request(request)


def _copied_conversations(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Any other list may be where the caller collects something."""
    return {
        name: copied(value)
        for name, value in arguments.items()
        if type(value) is list
        and (name in CONVERSATION_NAMES or (value and is_plain_message(value[0])))
    }


def make_replayable(state: CallState) -> None:
    """An iterator would be empty on the second attempt."""
    request = state.request
    if isinstance(request, Request):
        once = [name for name in CONVERSATION_NAMES if is_sync_stream(request.kwargs.get(name))]
        lists = {name: list(request.kwargs[name]) for name in once}
        state.accept_input(state.invocation.with_request(request.replace(**lists)))
    elif is_sync_stream(request):
        state.accept_input(state.invocation.with_request(list(request)))
