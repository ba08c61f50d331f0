"""The function and the arguments that an attempt sends.

They are the caller's, with the request of the latest `Revision`, and with what `escalate` and the
provider ask of a retry. The function gets its own copy of the messages.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Mapping
from typing import Any

from feedback_middleware._callables.arguments import CONVERSATION_NAMES, FEEDBACK, Invocation
from feedback_middleware._loop.state import CallState
from feedback_middleware._support.objects import copied
from feedback_middleware._types.records import Request
from feedback_middleware.adapters import _api as adapters


def invocation_to_send(state: CallState) -> Invocation:
    if state.plan.copies_messages:
        sent = _with_own_messages(state.invocation, state.request)
    else:
        sent = state.invocation.with_request(state.request)
    if state.revision.change_arguments is not None:
        sent = state.revision.change_arguments(sent)
    return sent if state.number == 1 else _as_retry(sent, state)


def _as_retry(sent: Invocation, state: CallState) -> Invocation:
    version = state.rejections  # only after a transient error may the same answer come again
    for start, change in state.plan.escalations:
        if start <= state.number:
            sent = sent.with_function(change) if callable(change) else sent.with_arguments(change)
            version += 1
    if type(state.request) is dict and version:  # the function may spread it into the SDK's call
        renewed = adapters.with_fresh_idempotency_key(state.request, version)
        sent = sent.with_request(sent.request | renewed) if renewed else sent
    parameters = sent.as_received().binding.parameters
    if not (sent.kwargs or parameters.defaults or parameters.is_variadic):
        return sent  # it takes no settings
    arguments = parameters.defaults | sent.kwargs
    needed = adapters.with_fresh_idempotency_key(arguments, version) if version else {}
    needed |= adapters.retry_arguments(state.rejected_reply, arguments)
    accepted = {name: needed[name] for name in filter(parameters.accepts, needed)}
    return sent.with_arguments(accepted) if accepted else sent


def _with_own_messages(invocation: Invocation, request: object) -> Invocation:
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
        and (name in CONVERSATION_NAMES or (value and adapters.is_plain_message(value[0])))
    }
