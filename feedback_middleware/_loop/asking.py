"""`ask`: call the model's function, and give its answer as a `Reply`.

Each feature wraps that one step, and `asking` puts together those that the call uses. From the
inside out:

    called      calls the function
    streamed    reads a stream to its end, and shows the chunks that may be shown
    read        finds the adapter that owns the answer
    metered     counts its tokens
    continued   adds the start that the request gave, and takes out an echo of the prompt
    rejecting   turns the function's own rejection into the reply's `fault`
    capped      refuses an answer that a budget cannot count
    unheld      refuses, beside a policy, an answer that has joined a conversation on the server
    masked      puts placeholders into the request, and the values back into the reply
    (thinking)  takes private findings out of the model's thinking
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable

from feedback_middleware._callables.annotations import rules_out_none
from feedback_middleware._callables.arguments import Invocation
from feedback_middleware._checks.check import CheckSpec
from feedback_middleware._context.budget import Ledger
from feedback_middleware._loop.executor import Executor
from feedback_middleware._loop.masking import mask_request, unmask_reply
from feedback_middleware._loop.plan import ErrorRules, Plan
from feedback_middleware._loop.privacy import ThinkingFilter
from feedback_middleware._loop.run import Run
from feedback_middleware._loop.state import CallState
from feedback_middleware._loop.stream_in import StreamReader
from feedback_middleware._types.failures import Rejection, verdict_for
from feedback_middleware.adapters import _api as adapters
from feedback_middleware.adapters._api import Fault, Reply
from feedback_middleware.exceptions import ConfigurationError, ResponseFailed
from feedback_middleware.telemetry._spans import CallTrace, Step

Ask = Callable[[Invocation, Step], Awaitable[Reply]]

#: The function itself may reject its answer, by raising. That counts as a check of this name.
INVOKE = CheckSpec("invoke", None)


def asking(run: Run) -> Ask:
    plan, executor, ledger = run.plan, run.executor, run.ledger
    ask = _called(executor)
    if plan.stream is not None:
        ask = _streamed(ask, run)
    ask = _continued(_metered(_read(ask, executor), run.state, ledger), run.state, ledger)
    ask = _rejecting(ask, plan.errors, ledger, run.trace)
    if ledger.is_capped:
        ask = _capped(ask, ledger, plan)
    if plan.has_output_policy or executor.mask is not None:
        ask = _unheld(ask, plan.name)
    if executor.mask is not None:
        ask = _masked(ask, executor, plan.name)
    if plan.has_private_checks:
        ask = _without_private_thinking(ask, ThinkingFilter(run.state, executor))
    return ask


def _called(executor: Executor) -> Ask:
    async def called(sent: Invocation, step: Step) -> Reply:
        return Reply(await executor.call_model(step, sent))

    return called


def _streamed(ask: Ask, run: Run) -> Ask:
    """Only its answer shows whether a function streams."""

    async def streamed(sent: Invocation, step: Step) -> Reply:
        reply = await ask(sent, step)
        if (found := adapters.stream_in(reply.raw)) is None:
            return reply._replace(is_verbatim=True) if run.delivery.is_open else reply
        buffer = run.deliver_as_stream().buffer
        buffer.use_wrapper(found.wrap)
        reader = StreamReader(run.state, run.executor, run.ledger, run.trace, buffer, step)
        return await reader.read(found.stream, is_wanted=run.returns == "output")

    return streamed


def _read(ask: Ask, executor: Executor) -> Ask:
    async def read(sent: Invocation, step: Step) -> Reply:
        reply = await ask(sent, step)
        executor.confirm_mode()
        adapter = adapters.find_owner(reply.raw)
        return reply if adapter is None else reply._replace(adapter=adapter)

    return read


def _metered(ask: Ask, state: CallState, ledger: Ledger) -> Ask:
    async def metered(sent: Invocation, step: Step) -> Reply:
        ledger.forget_responses()  # a cache may hand out one object twice
        try:
            reply = await ask(sent, step)
        except Exception as error:  # some errors carry the answer that caused them
            state.note_calls_before(error)
            adapters.meter(ledger, adapters.identify(adapters.answer_in(error)), sent)
            raise
        finally:
            if counted := ledger.counted:  # by `record_usage`, or by a call inside the function
                state.note_hosted_calls(counted)
        try:
            adapters.meter(ledger, reply, sent)
        except ResponseFailed:  # it may have failed after its tools ran
            state.note_hosted_calls([reply])
            raise
        if isinstance(reply.raw, str) and (recorded := ledger.last_counted) is not None:
            return adapters.with_ending_of(reply, recorded)
        return reply

    return metered


def _continued(ask: Ask, state: CallState, ledger: Ledger) -> Ask:
    async def continued(sent: Invocation, step: Step) -> Reply:
        reply = adapters.with_start(await ask(sent, step), state.request, state.rejected_reply)
        # A stream's chunks stay as they are, and so does the answer to the user's own revision.
        is_ours = reply.chunks is None and state.revision.strategy != "custom"
        given = state.invocation if is_ours else None
        reply = adapters.without_echo(reply, sent, is_retry=state.is_revised, given=given)
        if reply.last_part is not None or reply.is_echoed:
            ledger.mark_counted(reply.raw)  # it is a copy, and shows the usage again
        return reply

    return continued


def _rejecting(ask: Ask, errors: ErrorRules, ledger: Ledger, trace: CallTrace) -> Ask:
    async def rejecting(sent: Invocation, step: Step) -> Reply:
        try:
            reply = await ask(sent, step)
        except Exception as error:
            failure = errors.rejection_in(error, is_of_model=True)
            if failure is None:
                if verdict_for(error) == "terminal":
                    trace.capture(step, "message", error, str)
                raise
            reply = adapters.identify(adapters.answer_in(error))
        else:
            if reply.fault is not None:
                return reply
            may_resend = _broke_off(reply) and not adapters.hosted_calls_in(reply)
            if may_resend and errors.is_transient(outage := adapters.stream_ended_early()):
                raise outage
            if reply.has_choices:  # each is judged by itself
                return reply
            failure = adapters.parse_failure_of(reply, sent, ledger)
            if failure is None and reply.raw is None and rules_out_none(sent.function):
                failure = _no_value()
            if failure is None:
                return reply
        trace.capture(step, "message", failure, str)
        return reply._replace(fault=Fault(INVOKE, failure))

    return rejecting


def _no_value() -> Rejection:
    wanted = "Give a full answer, in the required format."
    return Rejection(
        "The function returned None, which its return annotation rules out. If None is a good "
        "answer, add `| None` to the annotation.",
        feedback=f"The answer held nothing that could be used. {wanted}",
        wanted=wanted,
    )


def _broke_off(reply: Reply) -> bool:
    return reply.answer is not None and reply.answer.ending == adapters.BROKEN_OFF


def _capped(ask: Ask, ledger: Ledger, plan: Plan) -> Ask:
    may_be_returned = plan.listed_complete in ("soft", "shadow")

    async def capped(sent: Invocation, step: Step) -> Reply:
        charges = ledger.charges
        reply = await ask(sent, step)
        # No usage comes with these two, and the function is not to blame.
        if _broke_off(reply) and not may_be_returned:
            return reply
        if reply.fault and adapters.complaint_in(reply.fault.error.__cause__) is not None:
            return reply
        ledger.require_measured(plan.name, charges)
        return reply

    return capped


def _unheld(ask: Ask, name: str) -> Ask:
    """Where the function names the conversation by itself, only its answer shows that."""

    async def unheld(sent: Invocation, step: Step) -> Reply:
        reply = await ask(sent, step)
        if adapters.is_in_a_conversation(reply):
            raise ConfigurationError(
                f"{name} has a policy, which cannot reach a conversation that the server holds. "
                f"Leave out conversation=, keep the history yourself, and send all of it."
            )
        return reply

    return unheld


def _masked(ask: Ask, executor: Executor, name: str) -> Ask:
    mask = executor.mask
    assert mask is not None

    async def masked(sent: Invocation, step: Step) -> Reply:
        hidden = await executor.run_ours(step, mask_request(sent, mask, name))
        return unmask_reply(await ask(hidden, step), mask)

    return masked


def _without_private_thinking(ask: Ask, thinking: ThinkingFilter) -> Ask:
    async def filtered(sent: Invocation, step: Step) -> Reply:
        reply = await ask(sent, step)
        if reply.adapter is None and type(reply.raw) is not list:  # as `response.content` is
            return reply
        raw = await thinking.redacted(step, reply.raw)
        return reply if raw is reply.raw else reply._replace(raw=raw)

    return filtered
