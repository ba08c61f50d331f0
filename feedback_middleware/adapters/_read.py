"""Read text, tool calls and usage from whatever a function returned.

Each function takes a raw value or a `Reply`, and asks the adapter that owns it. Text is its own
answer, and data is read as JSON. `require_known` refuses what may hold an ending or a tool call
that no adapter can find.
"""

from __future__ import annotations

import inspect
import json
import re
import reprlib
from collections import deque
from collections.abc import Mapping
from typing import Any

from feedback_middleware._callables.arguments import Invocation
from feedback_middleware._context.budget import Ledger
from feedback_middleware._support.objects import (
    COLLECTIONS,
    canonical,
    fields_of,
    has_own_text,
    is_record,
    items,
    parts_of,
    plain_data,
    updated,
)
from feedback_middleware._types.failures import Rejection
from feedback_middleware._types.records import Usage
from feedback_middleware.adapters._base import (
    BROKEN_OFF,
    STOPPED_SHORT,
    UNFINISHED,
    Answer,
    Reply,
    StreamAdapter,
    ToolCall,
    refuse_http_response,
    role_of,
    stream_ended_early,
)
from feedback_middleware.adapters._quirks import ParsesValues
from feedback_middleware.adapters._registry import (
    all_adapters,
    identify,
    is_from_an_sdk,
    model_in,
    owner_of,
)
from feedback_middleware.adapters._request_walk import author_of
from feedback_middleware.adapters._rewrite import (
    Chunks,
    decoded,
    refuse_unusable,
    texts_in,
)
from feedback_middleware.adapters._walk import AnswerWalk
from feedback_middleware.exceptions import ConfigurationError, RetryableFailure

_ENDING = re.compile("(finish|stop|done)_?reason", re.IGNORECASE)
_TOKENS = re.compile("(input|output|prompt|completion|total)_?token", re.IGNORECASE)
_LEVELS = 4


def text_of(response: object) -> str:
    """The text that the model wrote.

    Args:
        response: A provider's response. A string is its own text, and a parsed value's is its JSON.
    """
    reply = identify(response)
    return (reply.answer or answer_of(reply)).text


def tool_calls_of(response: object) -> list[ToolCall]:
    """The tool calls that the model asks for.

    Args:
        response: A provider's response. Anything else has none.
    """
    answer = identify(response).answer
    return list(answer.tool_calls) if answer else []


def usage_of(response: object) -> Usage | None:
    """The tokens that a response reports, and its cost if it states one. None if it reports none.

    Args:
        response: A provider's response.
    """
    answer = identify(response).answer
    return answer.usage if answer else None


def alternatives_of(response: object) -> list[Any]:
    """A response for each choice after the first. The caller gets those too."""
    reply = identify(response)
    if reply.adapter is None or (name := reply.adapter.choices_field) is None:
        return []
    return [updated(reply.raw, **{name: [choice]}) for choice in items(reply.raw, name)[1:]]


def answer_of(value: object) -> Answer:
    """Any answer, as checks read it: a response, with its prefill; text; or data, as JSON."""
    reply = identify(value)
    if (answer := reply.answer) is not None:
        return answer._replace(text=reply.prefill + answer.text) if reply.prefill else answer
    raw = reply.raw
    if raw is None or isinstance(raw, (str, bytes)):
        return Answer(decoded(raw) if isinstance(raw, bytes) else raw or "")
    if inspect.iscoroutine(raw):
        raise ConfigurationError("The function returned a coroutine. Is an `await` missing in it?")
    try:
        return Answer(json.dumps(raw, ensure_ascii=False, default=plain_data))
    except (TypeError, ValueError) as error:
        raise ConfigurationError(
            f"Cannot read text from a {type(raw).__name__}. Return a string, plain data or "
            f"a supported provider's response, or map it to one with extract=."
        ) from error


def usable_answer_of(value: object) -> Answer:
    """As `answer_of`, but it raises if the value is no answer, or is too large or deep to check."""
    reply = identify(value)
    if reply.usable is not None:
        return reply.usable
    if (answer := reply.answer) is None or not is_response(reply):
        texts_in(value)
        return answer_of(reply)
    reply.refuse_unusable()
    for call in answer.tool_calls:
        AnswerWalk().json(call.arguments)
    reply.usable = answer_of(reply)
    return reply.usable


def last_turn_in(value: object) -> Any:
    """The model's last message, if this is a whole conversation or a state that holds one."""
    messages: Any = value.get("messages") if isinstance(value, dict) else value
    if type(messages) not in (list, tuple) or not messages or role_of(messages[-1]) != "model":
        return None
    return messages[-1] if "person" in map(role_of, messages) else None


def with_ending_of(text: Reply, recorded: object) -> Reply:
    """Text ends as the response given to `record_usage` did, if it is that response's text.

    Any other text may come from a function that has gone on from there, or asked someone else.
    A chunk has only a part of the text, so streamed text ends as the last one with an ending did.
    Where chunks are shaped as responses, that part must have been yielded, or be the text's end.
    """
    answer = recorded if isinstance(recorded, Answer) else identify(recorded).answer
    if answer is None or answer.ending not in STOPPED_SHORT:
        return text
    whole, part = text.raw.strip(), answer.text.strip()
    is_its_text = whole == part
    if text.chunks is not None and answer is recorded:
        is_its_text = True
    elif text.chunks is not None and (part or _may_be_a_chunk(recorded)):
        is_its_text = whole.endswith(part) or answer.text in text.chunks
    return text._replace(text_ending=answer.ending) if is_its_text else text


def _may_be_a_chunk(response: object) -> bool:
    adapter = owner_of(response)
    return isinstance(adapter, StreamAdapter) and adapter.pieces_in(response) is not None


def cut_off_failure(reply: Reply) -> Rejection | None:
    """The rejection of an answer that stopped before the model had finished it."""
    answer = reply.answer
    if answer is None and not isinstance(reply.raw, str):
        answer = identify(last_turn_in(reply.raw)).answer
    ending = reply.text_ending if answer is None else answer.ending
    if ending is None or ending not in STOPPED_SHORT:
        return None
    feedback = UNFINISHED[ending]
    if ending == BROKEN_OFF:
        cause, wanted = stream_ended_early(), "Give a complete answer."
        return Rejection(str(cause), feedback=feedback, wanted=wanted)
    message = f"{feedback} (Raise the limit or, to accept such answers, list shadow(complete()).)"
    return Rejection(message, feedback=feedback, wanted="Give a short, complete answer.")


def parse_failure_of(reply: Reply, sent: Invocation, ledger: Ledger) -> RetryableFailure | None:
    """What to tell the model, if a parsing helper gave no value and raised nothing.

    A function that returns only the parsed value returns None then. The last response that it gave
    to `record_usage`, if any, is read in its place.
    """
    response = identify(ledger.last_counted) if reply.raw is None else reply
    if response.adapter is not None:
        return response.adapter.parse_failure(response, sent)
    if reply.raw is not None:
        return None
    failures = (adapter.parse_failure(reply, sent) for adapter in all_adapters())
    return next(filter(None, failures), None)


def model_of(response: Reply, sent: Invocation) -> str | None:
    """The model that the response names, or else the one that the call asked for."""
    if response.answer and isinstance(name := response.answer.model, str):
        return name
    return model_in(sent.argument)


def is_response(value: object) -> bool:
    """A provider's response, and not the application's own value that a framework parsed."""
    reply = identify(value)
    adapter = reply.adapter
    if adapter is not None and adapter.is_framework and isinstance(adapter, ParsesValues):
        return not adapter.is_parsed_value(reply.raw)
    return adapter is not None


def is_providers(value: Any) -> bool:
    """A provider's response, an SDK's own model, or a plain list with one or a message in it."""
    if type(value) in (list, tuple, deque):
        return any(map(_is_message, value))
    if type(value) is dict:
        return is_response(value)
    is_of_an_sdk = any(type(value).__module__.startswith(a.packages) for a in all_adapters())
    return is_response(value) or (is_of_an_sdk and is_record(value))


def _is_message(item: object) -> bool:
    if isinstance(item, (str, int, float, list)):
        return False
    if type(item) is dict and item.keys() - {"role"} == {"content"}:
        return True
    if type(item) in (dict, tuple):
        return author_of(item) is not None or is_response(item)
    return is_providers(item)


def as_text(value: object) -> str:
    """Everything that the model said, tool calls included. Never fails."""
    try:
        answer = answer_of(value)
    except (ConfigurationError, RecursionError):
        return reprlib.repr(identify(value).raw)
    calls = (f"{call.name}({canonical(call.arguments)})" for call in answer.tool_calls)
    return "\n".join(filter(None, (answer.text, *calls)))


def fingerprint(value: object) -> str:
    """Equal for two answers that differ only in white space or tool-call ids."""
    return " ".join(as_text(value).split())


def require_known(output: object) -> None:
    """For a check on tool calls or on how an answer ended.

    It passes text, a response that an adapter owns, and the application's own data.
    """
    refuse_unusable(output)
    if isinstance(output, Chunks):
        raise ConfigurationError(
            "The stream's chunks cannot be joined into one answer, so this check cannot read them. "
            "Yield text or one provider's own chunks, or join them with extract=."
        )
    if owner_of(output) is None and (found := _envelope_in(output, _LEVELS)) is not None:
        if is_from_an_sdk(found):
            refuse_http_response(found)
        place = "is" if found is output else "holds"
        raise ConfigurationError(
            f"The answer {place} a {type(found).__name__} whose ending and tool calls this check "
            f"cannot find. Return a supported provider's response by itself, or take the text or "
            f"the calls out with extract=."
        )


def holds_a_response(value: Any) -> bool:
    """Whether this is, or holds, a provider's response or a part of one."""
    parts = [value, *value] if type(value) in (list, tuple) else [value]
    return any(_is_envelope(part, fields_of(part)) for part in parts if _may_be_envelope(part))


def _may_be_envelope(value: object) -> bool:
    return not (value is None or isinstance(value, (str, bytes, int, float, list, tuple)))


def _envelope_in(value: object, levels: int) -> Any:
    if value is None or isinstance(value, (str, bytes, int, float)):
        return None
    parts = parts_of(value)
    if not isinstance(value, COLLECTIONS):
        is_data = isinstance(value, Mapping) or is_record(value) or has_own_text(value)
        if (levels == _LEVELS and not is_data) or _is_envelope(value, parts):
            return value
    found = (_envelope_in(part, levels - 1) for part in parts.values()) if levels else ()
    return next((part for part in found if part is not None), None)


def _is_envelope(value: object, parts: dict[Any, Any]) -> bool:
    if adapter := owner_of(value):
        return adapter.layout_of(value) is not None
    counts = (
        key for name, part in parts.items() if "usage" in str(name) for key in fields_of(part)
    )
    return (
        any(_ENDING.fullmatch(str(name)) for name in parts)
        or any(_TOKENS.match(str(key)) for key in counts)
        or (is_from_an_sdk(value) and not _is_call(parts))
    )


def _is_call(parts: dict[Any, Any]) -> bool:
    """An SDK's object for one tool call, which `extract=` may have taken out."""
    return "function" in parts or (
        "name" in parts and bool({"arguments", "args", "input"} & {*parts})
    )
