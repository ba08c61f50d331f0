"""Judge a response that has several choices, so that each one that the caller gets has passed.

Each is judged as if it were the only one. Those that fail are left out, and the attempt passes if
one is left. Where none can be left out, the worst decides.

A user's own `extract` may compare the choices, so it gets all that are finished at once, and the
validators check what it gives. If that is a response again, they check each of its choices.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from feedback_middleware._checks.runner import are_all_soft
from feedback_middleware._loop import judging
from feedback_middleware._loop.asking import INVOKE
from feedback_middleware._loop.checking import CheckRunner
from feedback_middleware._loop.plan import Plan
from feedback_middleware._loop.run import Run
from feedback_middleware._loop.state import CallState, Draft
from feedback_middleware.adapters import _api as adapters
from feedback_middleware.adapters._api import Reply


class _Judged(NamedTuple):
    position: int
    reply: Reply
    draft: Draft
    verdicts: dict[str, str]
    bad_fields: dict[str, tuple[str, ...]]

    @property
    def faults(self) -> float:
        """How many soft checks it failed. One hard check counts for more than all of those."""
        return len(self.draft.failed) if are_all_soft(self.draft.failed) else math.inf


async def judge_choices(run: Run, runner: CheckRunner, draft: Draft) -> None:
    state, extract = run.state, run.plan.extract
    whole = state.reply
    choices = [_with_fault(run, choice) for choice in adapters.each_choice(whole, state.invocation)]
    can_leave_out = adapters.can_leave_out_choices(whole, state.request)
    # Of a stream the caller gets the chunks, whatever `extract` gives.
    gets_response = extract is None or whole.chunks is not None
    is_extracted = False
    if not gets_response and extract is not None and not extract.is_built_in:
        choices = _receive_finished(state, choices, can_leave_out)
        whole, cut_off = state.reply, judging.cut_off_in(state.reply, run.plan)
        await judging.take_output(state, runner, draft, is_cut_off=cut_off is not None)
        given = whole._replace(raw=draft.output)
        is_response = adapters.find_owner(given.raw) is whole.adapter
        if draft.failed or not (is_response and given.has_choices):
            return await judging.validate(state, runner, draft, cut_off)
        # It may be a changed copy, or have been edited in place.
        whole, choices = given, adapters.each_choice(given, state.invocation)
        is_extracted = gets_response = True

    judged = []
    verdicts = runner.verdicts
    for position, choice in enumerate(choices):
        state.receive(choice)
        runner.verdicts, runner.bad_fields = dict(verdicts), {}
        own = Draft(output=choice.raw if is_extracted else None)
        if is_extracted:
            await judging.validate(state, runner, own, judging.cut_off_in(choice, run.plan))
        else:
            await judging.judge(state, runner, own)
        judged.append(_Judged(position, choice, own, runner.verdicts, runner.bad_fields))
        if not own.failed and not gets_response and can_leave_out:
            break  # the caller gets one choice's value

    kept = judged
    if can_leave_out:
        fewest = min(each.faults for each in judged)
        kept = [each for each in judged if each.faults == fewest]
    _settle(run, whole, kept, len(kept) == len(choices), runner, draft)
    return None


def _with_fault(run: Run, choice: Reply) -> Reply:
    failure = adapters.parse_failure_of(choice, run.state.invocation, run.ledger)
    return choice if failure is None else choice._replace(fault=adapters.Fault(INVOKE, failure))


def _receive_finished(state: CallState, choices: list[Reply], can_leave_out: bool) -> list[Reply]:
    """Make the call's reply that of its finished choices, or else of one that is rejected."""
    finished, others = [], []
    for choice in choices:
        if choice.fault is None and _is_finished(choice, state.plan, can_leave_out):
            finished.append(choice)
        else:
            others.append(choice)
    if others and not (finished and can_leave_out):
        state.receive(others[0])
        return others[:1]
    if others:
        raw = adapters.joined_choices(state.reply, [choice.raw for choice in finished])
        state.receive(state.reply._replace(raw=raw))
    return finished


def _is_finished(choice: Reply, plan: Plan, can_leave_out: bool) -> bool:
    """A listed `complete()` would see only how the first choice ended, so this stands in for it."""
    if plan.listed_complete is None:
        return adapters.cut_off_failure(choice) is None
    if plan.listed_complete == "shadow" or (plan.listed_complete == "soft" and not can_leave_out):
        return True
    return choice.answer is not None and choice.answer.ending == "complete"


def _settle(
    run: Run, whole: Reply, kept: list[_Judged], is_all: bool, runner: CheckRunner, draft: Draft
) -> None:
    """Record the attempt as if the model had given only these choices."""
    worst = max(kept, key=lambda each: each.faults)
    fixed = [each for each in kept if each.draft.is_fixed]
    draft.source, draft.repairs = worst.draft.source, worst.draft.repairs
    draft.failed, draft.is_fixed = worst.draft.failed, bool(fixed)
    runner.verdicts, runner.bad_fields = worst.verdicts, worst.bad_fields
    for name, verdict in (item for each in fixed for item in each.verdicts.items()):
        if verdict == "fixed" and runner.verdicts.get(name) == "pass":
            runner.verdicts[name] = verdict

    reply = whole
    if not is_all:
        raw = adapters.joined_choices(whole, [each.reply.raw for each in kept])
        reply = whole._replace(raw=raw)
        run.delivery.keep_choices(run.state.number, [each.position for each in kept])
    outputs = [each.draft.output for each in kept]
    if any(adapters.find_owner(output) is not whole.adapter for output in outputs):
        draft.output = outputs[0]
    else:
        draft.output = adapters.joined_choices(whole, outputs) if fixed else reply.raw
    # Feedback follows the first choice of a reply, so that must be the one that it is about.
    run.state.receive(reply if worst is kept[0] else worst.reply)
