"""Keep private values from the model, with the call's `Mask`.

`create_mask` finds and numbers them once. `mask_request` and `unmask_reply` then run around each
call of the model. The call's state holds the real values throughout, and only the function sees
placeholders.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping, Sized

from feedback_middleware._callables import runnables
from feedback_middleware._callables.arguments import Invocation, Kwargs, bound_by_name
from feedback_middleware._checks.check import CheckSpec
from feedback_middleware._checks.runner import failed_check_for
from feedback_middleware._context.masking import PLACEHOLDER, Mask
from feedback_middleware._loop.checking import CheckRunner
from feedback_middleware._loop.outgoing import (
    outgoing_of,
    refuse_escalations_without,
    with_outgoing,
)
from feedback_middleware._loop.privacy import policies_in
from feedback_middleware._loop.state import CallState
from feedback_middleware._support.clients import is_credential
from feedback_middleware._support.text import shortened
from feedback_middleware._types.failures import Rejection
from feedback_middleware._types.records import Request
from feedback_middleware.adapters._api import (
    Fault,
    Reply,
    as_text,
    is_server_held,
    masked,
    outgoing_in,
    restored,
    rewritten_schemas,
    texts_in,
)
from feedback_middleware.exceptions import ConfigurationError

_PLACEHOLDERS = CheckSpec("placeholders", None)
_LIST_LIMIT = 500
#: The endings of settings that tell the provider who is calling. No model reads them.
_ABOUT_THE_CALLER = ("user", "metadata", "headers", "_id", "_identifier")
_NAME = re.compile(r"[A-Z][A-Z0-9_]*_[0-9]+")


async def create_mask(state: CallState, runner: CheckRunner) -> Mask | None:
    """Find and number the request's values, before any check can send them to a model."""
    checks = [check for check in state.plan.input_checks if check.masks]
    if not checks:
        return None
    request, mask = outgoing_of(state.invocation), Mask()
    outgoing = outgoing_in(request, mask.messages_read)
    if outgoing.is_compacted or is_server_held(state.request, state.call()):
        does = "compacts" if outgoing.is_compacted else "holds"
        raise ConfigurationError(
            f"{state.plan.name} cannot mask a conversation that the server {does}, as its earlier "
            f'placeholders are forgotten. Send the whole conversation, or use action="redact".'
        )
    for check in checks:
        [policy], step = policies_in([check]), runner.start(check)
        try:
            locate = runner.run(step, policy.locator, (runner.call(),))
            locating = mask.add_locator(locate, outgoing.texts)
            has_found = await runner.executor.run_ours(step, locating)
        except BaseException as error:
            failed_check_for(check, error, runner, step)
            raise
        runner.end(step, check, "fixed" if has_found else "pass")
    mask.start(outgoing.texts, outgoing.thinking, outgoing.own_texts)
    if state.plan.escalations:
        refuse_escalations_without(_masked_defaults(state.invocation, mask), state.plan)
    return mask


def _masked_defaults(given: Invocation, mask: Mask) -> Kwargs:
    """The defaults and bound keywords that hold a value, and that the call does not overrule."""
    parameters = given.binding.parameters
    passed = parameters.given(given.args, given.kwargs)
    found = {}
    for name, default in (parameters.defaults | bound_by_name(given.binding.function)).items():
        if name not in passed:
            texts = outgoing_in(Request(**{name: default}), mask.messages_read).texts
            if any(mask.holds_a_value(text) for _, text in texts):
                found[name] = default
    return found


def _with_masked_defaults(escalated: Invocation, mask: Mask) -> Invocation:
    """Pass those for which the escalation has no value, or it may fall back on the real one."""
    own = outgoing_of(escalated.as_received()).kwargs
    defaults = _masked_defaults(escalated, mask).items()
    lacking = {name: value for name, value in defaults if not _can_stand_for(own.get(name), value)}
    return escalated.with_arguments(lacking)


def _can_stand_for(own: object, default: object) -> bool:
    """False for what only says that nothing was given, such as None, "" or an SDK's `omit`."""
    return len(own) > 0 if isinstance(own, Sized) else type(own) is type(default)


async def mask_request(sent: Invocation, mask: Mask, name: str) -> Invocation:
    if sent.is_substituted:
        sent = _with_masked_defaults(sent, mask)
    received = sent.as_received()
    request = outgoing_of(received)
    written: set[str] = set()

    def noting(hide: Callable[[str], str]) -> Callable[[str], str]:
        def hide_and_note(text: str) -> str:
            if (hidden := hide(text)) != text:
                written.add(hidden)
            return hidden

        return hide_and_note

    # As a rule, a first attempt has no text but the caller's, and so needs only one pass.
    hidden = masked(request, mask.messages_read, noting(mask.hide_first), mask.hide_known)
    if not mask.are_first(hidden.before):
        await mask.read(hidden.before)
        hidden = masked(request, mask.messages_read, noting(mask.hide), mask.hide_known)
    left = hidden.after - written
    if any(map(mask.holds_a_value, left)):
        raise ConfigurationError(
            f"{name} cannot mask a value that is a number, an enum, a property or a "
            f"message's name, as no placeholder fits there. Pass it as a string, in a list, a "
            f"dict or a message's content, or leave it out."
        )
    received = with_outgoing(received, request, hidden.request)
    if mask.placeholders and _sends_a_value_by_itself(received, mask):
        raise ConfigurationError(
            f"{name} cannot mask a value in a setting, or in a schema that is bound deep in a "
            f"chain, as with include_raw=True, fallbacks that differ or a configurable model. Give "
            f"a schema to a plain model's bind_tools or with_structured_output and wrap that "
            f"invoke, or give an agent a FeedbackMiddleware. If the value is public, name it in "
            f"the policy's allow=."
        )
    return sent.with_call(received.args, received.kwargs)


def _sends_a_value_by_itself(sent: Invocation, mask: Mask) -> bool:
    if (runnable := runnables.runnable_of(sent.binding.function)) is None:
        return False
    overruled = frozenset(runnables.bound_schemas_of(runnable))
    settings = runnables.settings_in(runnable, sent.arguments.get("config"), overruled)
    if setting_with_a_value(settings, mask):
        return True
    schemas = list(runnables.unbound_schemas_in(runnable))
    return rewritten_schemas(schemas, mask.hide_known) is not schemas


def setting_with_a_value(settings: Iterable[object], mask: Mask) -> str | None:
    """Its name, in these mappings that go into a request as they are."""
    for given in settings:
        if not isinstance(given, Mapping):
            continue
        for name, part in given.items():
            if str(name).endswith(_ABOUT_THE_CALLER) or is_credential(str(name)):
                continue
            if name == "extra_body":
                if inner := setting_with_a_value([part], mask):
                    return inner
                continue
            is_words = name != "tools"  # a hosted tool's filters must reach the provider
            if rewritten_schemas(part, mask.hide_known, is_words) is not part:
                return str(name)
    return None


def unmask_reply(reply: Reply, mask: Mask) -> Reply:
    """The reply with its values back, and a fault if a placeholder stands for none."""
    if not mask.placeholders:
        return reply
    raw, last_part = (restored(part, mask.restore) for part in (reply.raw, reply.last_part))
    reply = reply._replace(raw=raw, last_part=last_part)
    unknown = _unknown_placeholders_in(reply, mask)
    if not unknown or reply.fault is not None:
        return reply
    # The placeholders of the request are no values, so they reach the model as they are.
    known = shortened(", ".join(mask.placeholders), _LIST_LIMIT)
    wanted = f"Copy placeholders exactly as the request has them, and invent none: {known}."
    message = f"These placeholders stand for nothing: {shortened(', '.join(unknown), _LIST_LIMIT)}."
    invented = Rejection(message, feedback=f"{message} {wanted}", wanted=wanted)
    return reply._replace(fault=Fault(_PLACEHOLDERS, invented))


def _unknown_placeholders_in(reply: Reply, mask: Mask) -> list[str]:
    """Those that the model invented or mangled. What the request itself had is none of them."""
    pattern = _placeholder_pattern(mask.kinds) if mask.kinds else PLACEHOLDER
    texts = [*texts_in(reply.raw), as_text(reply)]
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
