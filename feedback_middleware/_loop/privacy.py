"""What is checked before a request leaves, and what is kept from the model and from errors.

- `screen_input` runs once, before the first attempt. It sets up the mask and runs the input
  validators. Policies get every argument that could reach the prompt, as the mask does.
- `mask_request` and `unmask_answer` run around each call of the model. The call's state holds the
  real values throughout, and only the function sees placeholders.
- `without_private_thinking` removes personal data and secrets from a response's thinking.
- `redact_errors` and `redacted_rules` remove them from exception messages and from rules.
  Applications log and store those, and another check's message may quote the answer.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Iterable, Sequence
from typing import Any

from feedback_middleware._callables.arguments import (
    CONVERSATION_NAMES,
    FEEDBACK,
    WHOLE_CALL,
    Invocation,
)
from feedback_middleware._checks.check import CheckSpec, built_ins_in, members_of, redact
from feedback_middleware._checks.runner import (
    FailedCheck,
    are_all_soft,
    failed_check_for,
    failure_of,
    run_checks,
)
from feedback_middleware._context.masking import PLACEHOLDER, ContentPolicy, Locator, Mask
from feedback_middleware._loop.executor import CheckRunner, Executor
from feedback_middleware._loop.plan import Plan
from feedback_middleware._loop.state import Run
from feedback_middleware._support.objects import COLLECTIONS, is_record
from feedback_middleware._support.text import shortened
from feedback_middleware._types.failures import Rejection, chain_of
from feedback_middleware._types.records import Request
from feedback_middleware.adapters._api import (
    Response,
    Thought,
    as_text,
    is_server_held,
    outgoing_in,
    restored,
    rewritten,
    texts_in,
    unsigned_thinking,
    with_thinking,
    without_settings,
)
from feedback_middleware.exceptions import (
    ConfigurationError,
    InputRejected,
    RetryableFailure,
    TerminalFailure,
)
from feedback_middleware.telemetry._spans import Step

_LIST_LIMIT = 500

_NAME = re.compile(r"[A-Z][A-Z0-9_]*_[0-9]+")

_WITHHELD = "[withheld]"
# A value that we, or Pydantic, have quoted in part. No rule knows a finding that is cut in two.
_CUT_QUOTE = re.compile(
    r'"(?:[^"\\\n]|\\.){0,400}… \[[0-9,]+ characters in all\]"?'
    r"|(?<=input_value=)[^\n]{0,60}\.\.\.[^\n]{0,60}(?=, input_type=)"
)


async def screen_input(run: Run) -> None:
    """Once, before the first attempt: set up the mask, and run the input validators."""
    state, runner = run.state, run.check_runner(run.trace.root, "input")
    state.set_input_verdicts(runner.verdicts)
    await _create_mask(run, runner)
    failed: list[FailedCheck] = []
    for check in run.plan.input_checks:
        policies = [member for member in check.members if _policies_in([member])]
        others = [member for member in check.members if member not in policies]
        if policies and not check.masks:
            failed += await _screen_outgoing(run, runner, _only(policies, check))
        if others:
            failed += await _screen_request(run, runner, _only(others, check))
        if not are_all_soft(failed):
            break
    if failed:
        failure = failure_of(failed)
        raise InputRejected(failure.message, feedback=failure.feedback) from failure


async def _screen_outgoing(run: Run, runner: CheckRunner, check: CheckSpec) -> list[FailedCheck]:
    given = run.state.invocation
    outgoing = without_settings(_outgoing(given, with_defaults=False))
    repair, failed = await run_checks([check], outgoing, runner)
    if repair is not None:
        run.state.accept_input(_with_outgoing(given, outgoing, repair.value))
    return failed


async def _screen_request(run: Run, runner: CheckRunner, check: CheckSpec) -> list[FailedCheck]:
    state, given = run.state, run.state.invocation
    if given.binding.request_arg != FEEDBACK:
        repair, failed = await run_checks([check], state.request, runner)
        if repair is not None:
            state.accept_input(given.with_request(repair.value))
        return failed
    # A function that builds its own prompt has no request, and may put any argument in it.
    outgoing = _outgoing(given, with_defaults=False)
    values: dict[Any, Any] = {**outgoing.kwargs, **dict(enumerate(outgoing.args))}
    for key in [key for key, value in values.items() if _holds_text(value)]:
        repair, failed = await run_checks([check], values[key], runner)
        if failed:
            return failed
        values[key] = values[key] if repair is None else repair.value
    args = [values.pop(position) for position in range(len(outgoing.args))]
    state.accept_input(_with_outgoing(given, outgoing, Request(*args, **values)))
    return []


def _only(members: list[CheckSpec], check: CheckSpec) -> CheckSpec:
    return check if check.callback else check._replace(children=tuple(members))


def _policies_in(checks: Sequence[CheckSpec]) -> list[ContentPolicy]:
    return [check for check in built_ins_in(checks) if isinstance(check, ContentPolicy)]


def _outgoing(invocation: Invocation, *, with_defaults: bool = True) -> Request:
    """Every argument that could end up in the prompt. A default is the application's own text.

    A request that is not named as a conversation comes last and without its name, which may be
    that of a setting.
    """
    binding, args = invocation.binding, invocation.args
    if binding.request_arg is None:
        return Request(*args, **invocation.kwargs)
    parameters, function = binding.parameters, binding.function
    bound = function.keywords if isinstance(function, functools.partial) else {}
    named = {**bound, **parameters.given(args, invocation.kwargs)}
    if with_defaults or binding.request_arg in parameters.defaults:
        defaults = parameters.defaults.items()
        named = {n: v for n, v in defaults if with_defaults or n == binding.request_arg} | named
    request = [named.pop(binding.request_arg)] if _has_unnamed_request(invocation) else []
    return Request(*args[len(parameters.positions) :], *request, **named)


def _with_outgoing(invocation: Invocation, old: Request, new: Request) -> Invocation:
    changes = {name: value for name, value in new.kwargs.items() if value is not old.kwargs[name]}
    pairs = list(zip(old.args, new.args, strict=True))
    if _has_unnamed_request(invocation):
        changes[str(invocation.binding.request_arg)] = pairs.pop()[1]
    args = list(invocation.args)
    for position, (before, after) in enumerate(pairs, start=len(args) - len(pairs)):
        args[position] = args[position] if after is before else after
    return invocation.with_call(tuple(args), invocation.kwargs).with_arguments(changes)


def _has_unnamed_request(invocation: Invocation) -> bool:
    name = invocation.binding.request_arg
    return name not in (None, WHOLE_CALL, FEEDBACK, *CONVERSATION_NAMES)


# Masking


async def _create_mask(run: Run, runner: CheckRunner) -> None:
    """Find and number the request's values, before any check can send them to a model."""
    checks = [check for check in run.plan.input_checks if check.masks]
    if not checks:
        return
    request, mask = _outgoing(run.state.invocation), Mask()
    outgoing = outgoing_in(request)
    if outgoing.is_compacted or is_server_held(run.state.request, run.state.call()):
        does = "compacts" if outgoing.is_compacted else "holds"
        raise ConfigurationError(
            f"{run.plan.name} cannot mask a conversation that the server {does}, as its earlier "
            f'placeholders are forgotten. Send the whole conversation, or use action="redact".'
        )
    for check in checks:
        [policy], step = _policies_in([check]), runner.start(check)
        try:
            locate = run.executor.call(step, policy.locator, (runner.call(),))
            has_found = await run.executor.run_ours(step, mask.add_locator(locate, outgoing.texts))
        except BaseException as error:
            failed_check_for(check, error, runner, step)
            raise
        runner.end(step, check, "fixed" if has_found else "pass")
    own_texts = texts_in(request, on_input=True, whose="person")
    mask.start(outgoing.texts, outgoing.thinking, own_texts)
    run.executor.use_mask(mask)
    run.trace.use_mask(mask)


async def mask_request(run: Run, step: Step, mask: Mask, sent: Invocation) -> Invocation:
    request = _outgoing(sent)
    await run.executor.run_ours(step, mask.read(outgoing_in(request).texts))
    written: set[str] = set()

    def hide(text: str) -> str:
        if (hidden := mask.hide(text)) != text:
            written.add(hidden)
        return hidden

    masked: Request = rewritten(request, hide, on_input=True, whose="all")
    left = {*texts_in(masked, on_input=True, whose="all")} - written
    if any(map(mask.holds_a_value, left)):
        raise ConfigurationError(
            f"{run.plan.name} cannot mask a value that is a number, an enum, a property or a "
            f"message's name, as no placeholder fits there. Pass it as a string, in a list, a "
            f"dict or a message's content, or leave it out."
        )
    return _with_outgoing(sent, request, masked)


def unmask_answer(mask: Mask, response: Response) -> tuple[Response, Rejection | None]:
    """The answer with its values back, and a failure if a placeholder stands for none."""
    if not mask.placeholders:
        return response, None
    raw, last_part = (restored(part, mask.restore) for part in (response.raw, response.last_part))
    whole = response._replace(raw=raw, last_part=last_part)
    unknown = _unknown_placeholders_in(whole, mask)
    if not unknown:
        return whole, None
    # The placeholders of the request are no values, so they reach the model as they are.
    known = shortened(", ".join(mask.placeholders), _LIST_LIMIT)
    wanted = f"Copy placeholders exactly as the request has them, and invent none: {known}."
    message = f"These placeholders stand for nothing: {shortened(', '.join(unknown), _LIST_LIMIT)}."
    return whole, Rejection(message, feedback=f"{message} {wanted}", wanted=wanted)


def _unknown_placeholders_in(response: Response, mask: Mask) -> list[str]:
    """Those that the model invented or mangled. What the request itself had is none of them."""
    pattern = _placeholder_pattern(mask.kinds) if mask.kinds else PLACEHOLDER
    texts = [*texts_in(response.raw), as_text(response)]
    found = dict.fromkeys(like for text in texts for like in pattern.findall(text))
    if not found:
        return []
    given = {like for text in mask.first_texts for like in pattern.findall(text)}
    given.update([name for like in given for name in _NAME.findall(like)])
    return [like for like in found if like not in given]


def _placeholder_pattern(kinds: list[str]) -> re.Pattern[str]:
    """Any placeholder, and those of these kinds as models misspell or escape them."""
    kind = "|".join(kinds)
    opening, closing = r"(?:[<\[{]|&lt;|\\u003c|%3c)", r"(?:[>\]}]|&gt;|\\u003e|%3e)"
    gap = r"[ _\\\u200b-]"
    loose_kind = "|".join("-?".join(name) for name in kinds)
    bracketed = rf"(?i:{opening} ?(?:{loose_kind}){gap}{{0,3}}[0-9]{{1,9}} ?{closing})"
    bare = rf"\b(?:{kind})\\*_[0-9]{{1,9}}"
    return re.compile(f"{PLACEHOLDER.pattern}|{bracketed}|<(?:{kind})>|{bare}")


# Thinking


def private_policies(plan: Plan) -> list[ContentPolicy]:
    """Those whose findings the caller must not get."""
    if not (binding := members_of(check for check in plan.checks if check.is_private)):
        return []
    found = _policies_in([check for check in binding if check.severity != "shadow"])
    return [policy for policy in found if policy.is_private]


async def redacted_thoughts(run: Run, step: Step, thoughts: Sequence[Thought]) -> list[Thought]:
    """Those that hold a private finding, without it. That needs no retry."""
    changes = []
    for thought in thoughts:
        text = thought.text
        for policy in private_policies(run.plan):
            locate = run.executor.call(step, policy.locator, (run.state.call(),))
            text = await run.executor.run_ours(step, _redacted(locate, text))
        if text != thought.text:
            changes.append(thought._replace(text=text))
    return changes


async def without_private_thinking(run: Run, step: Step, response: Response) -> Response:
    if response.adapter is None or not private_policies(run.plan):
        return response
    changes = await redacted_thoughts(run, step, unsigned_thinking([response.raw]))
    return response._replace(raw=with_thinking([response.raw], changes)[0]) if changes else response


async def _redacted(locate: Locator, text: str) -> str:
    pieces, position = [], 0
    for _, start, end in await locate(text, ""):
        pieces += [text[position:start], "[REDACTED]"]
        position = end
    return "".join([*pieces, text[position:]])


# Errors and rules


def _private_checks(plan: Plan) -> list[CheckSpec]:
    return [m for m in plan.members if m.severity != "shadow" and (m.is_private or m.masks)]


async def _shown(private: list[CheckSpec], executor: Executor, step: Step, text: str) -> str:
    text = _CUT_QUOTE.sub(_WITHHELD, executor.mask.hide(text) if executor.mask else text)
    try:
        return str(await executor.run_ours(step, redact(private, text)))
    except Exception:
        return _WITHHELD


async def redacted_rules(run: Run) -> dict[str, str]:
    """For the call's result. A check that is made for one call may name its values in its rule."""
    private, rules = _private_checks(run.plan), dict(run.plan.rules)
    fixed = {"placeholders", *(check.name for check in private if not check.children)}
    for name in rules.keys() - fixed if private else ():
        rules[name] = await _shown(private, run.executor, run.trace.root, rules[name])
    return rules


async def redact_errors(
    failures: Iterable[BaseException | None], plan: Plan, executor: Executor, step: Step
) -> None:
    """Remove private findings from these failures, and from those that they came from."""
    private = _private_checks(plan)
    shown = functools.partial(_shown, private, executor, step)

    async def would_print_one(error: BaseException | None) -> bool:
        others = (str(link) for link in chain_of(error) if not _is_ours(link))
        return any([await shown(text) != text for text in others])

    errors = {id(e): e for failure in failures for e in chain_of(failure)} if private else {}
    for error in errors.values():
        if not isinstance(error, (RetryableFailure, TerminalFailure)):
            continue
        if (text := await shown(str(error))) != str(error):
            error.message, error.args = text, (text,)
        # Someone else's error cannot be rewritten, and a traceback would print it.
        if not _is_ours(error.__cause__) and await would_print_one(error.__cause__):
            error.__cause__ = None
        if not _is_ours(error.__context__) and await would_print_one(error.__context__):
            error.__context__ = None


def _is_ours(error: BaseException | None) -> bool:
    return isinstance(error, (RetryableFailure, TerminalFailure))


def _holds_text(value: Any) -> bool:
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
