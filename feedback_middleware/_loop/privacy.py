"""What is checked before a request leaves, and what is kept from the model and from errors.

- `screen_input` runs once, before the first attempt. It sets up the mask and runs the input
  validators.
- `mask_request` and `unmask_answer` run around each call of the model. The call's state holds the
  real values throughout, and only the function sees placeholders.
- `redact_errors` removes personal data and secrets from exception messages. Applications log those,
  and another check's message may quote the answer.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any

from feedback_middleware._callables.arguments import FEEDBACK, Invocation
from feedback_middleware._checks.check import Check, redact
from feedback_middleware._checks.runner import failed_check_for, failure_of, run_checks
from feedback_middleware._context.masking import PLACEHOLDER, Mask, NamedText
from feedback_middleware._loop.executor import CheckRunner, Executor
from feedback_middleware._loop.plan import Plan
from feedback_middleware._loop.state import Run
from feedback_middleware._support.objects import COLLECTIONS, is_record
from feedback_middleware._support.text import shortened
from feedback_middleware._types.failures import Rejection, chain_of
from feedback_middleware._types.records import Fixed, Request
from feedback_middleware.adapters._api import (
    Response,
    as_text,
    is_server_held,
    named_texts_in,
    rewritten,
    texts_in,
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
    if state.invocation.binding.request_arg == FEEDBACK:
        await _screen_every_argument(run, runner)
    elif repair := await _screen(run, runner, state.request):
        state.accept_input(state.invocation.with_request(repair.value))


async def _screen_every_argument(run: Run, runner: CheckRunner) -> None:
    """A function that builds its own prompt may put any of them in it."""
    state, given = run.state, run.state.invocation
    parameters = given.binding.parameters
    for name, value in parameters.given(given.args, given.kwargs).items():
        if _holds_text(value) and (repair := await _screen(run, runner, value)):
            state.accept_input(state.invocation.with_arguments({name: repair.value}))
    for index in range(len(parameters.positions), len(given.args)):
        args, kwargs = state.invocation.args, state.invocation.kwargs
        if _holds_text(args[index]) and (repair := await _screen(run, runner, args[index])):
            args = (*args[:index], repair.value, *args[index + 1 :])
            state.accept_input(state.invocation.with_call(args, kwargs))


async def _screen(run: Run, runner: CheckRunner, value: Any) -> Fixed[Any] | None:
    checks = [check for check in run.plan.input_checks if not check.masks]
    repair, failed = await run_checks(checks, value, runner)
    if failed:
        failure = failure_of(failed)
        raise InputRejected(failure.message, feedback=failure.feedback) from failure
    return repair


# Masking


async def _create_mask(run: Run, runner: CheckRunner) -> None:
    """Find and number the request's values, before any check can send them to a model."""
    checks = [check for check in run.plan.input_checks if check.masks]
    if not checks:
        return
    if is_server_held(run.state.request, run.state.call()):
        raise ConfigurationError(
            f"{run.plan.name} cannot mask a conversation that the server holds, as its earlier "
            f'placeholders are forgotten. Send the whole conversation, or use action="redact".'
        )
    outgoing, mask = _outgoing(run.state.invocation), Mask()
    texts = _named_texts(outgoing)
    for check in checks:
        assert check.callback is not None and isinstance(check.callback.function, Check)
        step = runner.start(check)
        try:
            adding = mask.add_locator(check.callback.function.locate, texts)
            has_found = await run.executor.run_ours(step, adding)
        except BaseException as error:
            failed_check_for(check, error, runner, step)
            raise
        runner.end(step, check, "fixed" if has_found else "pass")
    own_texts = texts_in(outgoing, on_input=True, whose="person")
    mask.start([text for name, text in texts if not name], own_texts)
    run.executor.use_mask(mask)
    run.trace.use_mask(mask)


async def mask_request(run: Run, step: Step, mask: Mask, sent: Invocation) -> Invocation:
    outgoing = _outgoing(sent)
    await run.executor.run_ours(step, mask.read(_named_texts(outgoing)))
    hidden: Request = rewritten(outgoing, mask.hide, on_input=True, whose="all")
    if any(map(mask.holds_a_value, texts_in(hidden, on_input=True, whose="all"))):
        raise ConfigurationError(
            f"{run.plan.name} cannot mask a value that is a number, an enum or a property, as no "
            f"placeholder fits there. Pass it as a string."
        )
    return _with_outgoing(sent, outgoing, hidden)


def unmask_answer(mask: Mask, response: Response) -> tuple[Response, Rejection | None]:
    """The answer with its values back, and a failure if a placeholder stands for none."""
    if not mask.placeholders:
        return response, None
    raw, last_part = (rewritten(part, mask.restore) for part in (response.raw, response.last_part))
    restored = response._replace(raw=raw, last_part=last_part)
    unknown = _unknown_placeholders_in(restored, mask)
    if not unknown:
        return restored, None
    # The placeholders of the request are no values, so they reach the model as they are.
    known = shortened(", ".join(mask.placeholders), _LIST_LIMIT)
    wanted = f"Copy placeholders exactly as the request has them, and invent none: {known}."
    message = f"These placeholders stand for nothing: {shortened(', '.join(unknown), _LIST_LIMIT)}."
    return restored, Rejection(message, feedback=f"{message} {wanted}", wanted=wanted)


def _named_texts(outgoing: Request) -> list[NamedText]:
    """A rule may know a value only by its key, as in `{"password": ...}`."""
    bare = [("", text) for text in texts_in(outgoing, on_input=True, whose="all")]
    return [*bare, *named_texts_in(outgoing, on_input=True, whose="all")]


def _outgoing(invocation: Invocation) -> Request:
    """Every argument that could end up in the prompt."""
    binding, args = invocation.binding, invocation.args
    if binding.request_arg is None:
        return Request(*args)
    unnamed = args[len(binding.parameters.positions) :]
    named = invocation.arguments.items()
    return Request(
        *unnamed, **{n: v for n, v in named if n == binding.request_arg or _holds_text(v)}
    )


def _with_outgoing(invocation: Invocation, old: Request, new: Request) -> Invocation:
    named_args = invocation.args[: len(invocation.args) - len(old.args)]
    changes = {name: value for name, value in new.kwargs.items() if value is not old.kwargs[name]}
    return invocation.with_call((*named_args, *new.args), invocation.kwargs).with_arguments(changes)


def _unknown_placeholders_in(restored: Response, mask: Mask) -> list[str]:
    """Those that the model invented or mangled. What the request itself had is none of them."""
    pattern = _placeholder_pattern(mask.kinds)
    texts = [*texts_in(restored.raw), as_text(restored)]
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


# Errors


async def redact_errors(
    failures: Iterable[BaseException | None], plan: Plan, executor: Executor, step: Step
) -> None:
    """Remove private findings from these failures, and from those that they came from."""
    private = [m for m in plan.members if m.severity != "shadow" and (m.is_private or m.masks)]

    async def shown(text: str) -> str:
        text = _CUT_QUOTE.sub(_WITHHELD, executor.mask.hide(text) if executor.mask else text)
        try:
            return str(await executor.run_ours(step, redact(private, text)))
        except Exception:
            return _WITHHELD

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
    if isinstance(value, COLLECTIONS):
        return any(_holds_text(item) for item in value)
    return isinstance(value, (str, bytes, dict)) or is_record(value)
