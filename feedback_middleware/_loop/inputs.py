"""What happens to the caller's arguments once, before the first attempt.

The mask is set up, the input validators run, and under `remind=` rules are added to the request.
Policies get every argument that could reach the prompt, as the mask does.
"""

from __future__ import annotations

from typing import Any

from feedback_middleware._callables.arguments import CONVERSATION_NAMES, FEEDBACK, bound_by_position
from feedback_middleware._callables.runnables import runnable_of
from feedback_middleware._checks.check import CheckSpec, members_of, reads_all_arguments
from feedback_middleware._checks.runner import FailedCheck, are_all_soft, failure_of, run_checks
from feedback_middleware._loop.checking import CheckRunner
from feedback_middleware._loop.masking import create_mask
from feedback_middleware._loop.outgoing import (
    outgoing_of,
    refuse_escalations_without,
    with_outgoing,
)
from feedback_middleware._loop.run import Run
from feedback_middleware._loop.state import CallState
from feedback_middleware._strategies.auto import Strategy, reminded
from feedback_middleware._strategies.revision import Revision
from feedback_middleware._support.objects import COLLECTIONS, is_mapping, is_record
from feedback_middleware._types.records import Request
from feedback_middleware.adapters._api import (
    Conversation,
    hold_graph_streams,
    is_server_held,
    is_sync_stream,
    without_settings,
)
from feedback_middleware.exceptions import ConfigurationError, InputRejected
from feedback_middleware.telemetry._spans import Step


async def prepare_input(run: Run) -> None:
    state = run.state
    hold_graph_streams()
    _make_replayable(state)
    if not isinstance(state.request, (str, list)):
        _require_a_place_for_feedback(state)
    if run.plan.has_output_policy and is_server_held(state.request, state.call()):
        raise ConfigurationError(
            f"{run.plan.name} has an output policy, but what it rejects or redacts would stay in "
            f"a conversation that the server holds. Keep the history yourself, and send all of it."
        )
    if run.plan.input_checks and not run.ledger.spent_cap():
        runner = run.check_runner(run.trace.root, "input")
        state.set_input_verdicts(runner.verdicts)
        if mask := await create_mask(state, runner):
            run.executor.use_mask(mask)
            run.trace.use_mask(mask)
        await _screen(state, runner)
    if run.plan.remind:
        _remind(state, run.trace.root)


def _make_replayable(state: CallState) -> None:
    """An iterator would be empty on the second attempt."""
    request = state.request
    if isinstance(request, Request):
        once = [name for name in CONVERSATION_NAMES if is_sync_stream(request.kwargs.get(name))]
        lists = {name: list(request.kwargs[name]) for name in once}
        state.accept_input(state.invocation.with_request(request.replace(**lists)))
    elif is_sync_stream(request):
        state.accept_input(state.invocation.with_request(list(request)))


def _require_a_place_for_feedback(state: CallState) -> None:
    """Or the call would fail only at its first rejection, which may be in production."""
    plan, request = state.plan, state.request
    if isinstance(request, Request):
        given = (*request.args, *map(request.kwargs.get, CONVERSATION_NAMES))
        if not any(map(is_mapping, given)):
            return
    is_auto = plan.apply_feedback and isinstance(plan.apply_feedback.function, Strategy)
    has_checks = any(check.severity != "shadow" for check in members_of(plan.checks))
    can_reject = has_checks or plan.extract or plan.errors.feedback_on
    if not (is_auto and can_reject and plan.max_attempts > 1):
        return
    call = state.call()
    if not Conversation(request, call).is_variables:
        return
    if runnable_of(call.function) is not None or not is_server_held(request, call):
        raise ConfigurationError(
            f"adapters.auto cannot tell where feedback goes in the dict that {plan.name} is given, "
            f"as it holds no `messages`. Of a chain such as `prompt | model`, wrap only the "
            f"model's `invoke`. Or name the right parameter with request_arg=, declare `feedback: "
            f"str | None = None`, or pass your own apply_feedback=lambda feedback, request: ..."
        )


def _remind(state: CallState, step: Step) -> None:
    plan = state.plan
    unstated = {check.name for check in plan.members if check.severity == "shadow"}
    unstated |= {check.name for check in members_of(plan.input_checks)}
    if not (rules := {name: rule for name, rule in plan.rules.items() if name not in unstated}):
        return
    chosen = plan.stats.choose_reminders(rules) if plan.stats and plan.remind is True else [*rules]
    request = reminded(state.request, [rules[name] for name in chosen], state.call(), plan.remind)
    state.follow(Revision(request, None))
    if chosen:
        step.set("feedback.reminders", chosen)


async def _screen(state: CallState, runner: CheckRunner) -> None:
    failed: list[FailedCheck] = []
    for check in state.plan.input_checks:
        policies = [member for member in check.members if reads_all_arguments(member)]
        others = [member for member in check.members if member not in policies]
        if policies and not check.masks:
            failed += await _screen_outgoing(state, runner, _only(policies, check))
        if others:
            failed += await _screen_request(state, runner, _only(others, check))
        if not are_all_soft(failed):
            break
    if failed:
        failure = failure_of(failed)
        raise InputRejected(failure.message, feedback=failure.feedback) from failure


async def _screen_outgoing(
    state: CallState, runner: CheckRunner, check: CheckSpec
) -> list[FailedCheck]:
    given = state.invocation
    outgoing = without_settings(outgoing_of(given, with_defaults=False))
    repair, failed = await run_checks([check], outgoing, runner)
    if repair is not None:
        state.accept_input(with_outgoing(given, outgoing, repair.value))
        refuse_escalations_without(state.invocation.redacted, state.plan)
    return failed


async def _screen_request(
    state: CallState, runner: CheckRunner, check: CheckSpec
) -> list[FailedCheck]:
    given = state.invocation
    if given.binding.request_arg != FEEDBACK:
        repair, failed = await run_checks([check], state.request, runner)
        if repair is not None:
            state.accept_input(given.with_request(repair.value))
        return failed
    # A function that builds its own prompt has no request, and may put any argument in it.
    outgoing = outgoing_of(given, with_defaults=False)
    values: dict[Any, Any] = {**outgoing.kwargs, **dict(enumerate(outgoing.args))}
    fixed = bound_by_position(given.binding.function)  # no caller gives these, as with a default
    for key in [key for key, value in values.items() if key not in fixed and _holds_text(value)]:
        repair, failed = await run_checks([check], values[key], runner)
        if failed:
            return failed
        values[key] = values[key] if repair is None else repair.value
    args = [values.pop(position) for position in range(len(outgoing.args))]
    state.accept_input(with_outgoing(given, outgoing, Request(*args, **values)))
    return []


def _only(members: list[CheckSpec], check: CheckSpec) -> CheckSpec:
    return check if check.callback else check._replace(children=tuple(members))


def _holds_text(value: object) -> bool:
    """A string, or what may contain one: a collection, a dataclass or a Pydantic model."""
    waiting, seen = [value], set()
    while waiting:
        part = waiting.pop()
        if isinstance(part, (str, bytes, dict)) or is_record(part):
            return True
        if isinstance(part, COLLECTIONS) and id(part) not in seen:
            seen.add(id(part))
            waiting += part
    return False
