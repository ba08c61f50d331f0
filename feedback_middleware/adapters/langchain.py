"""LangChain chat models.

A message may hold any provider's blocks and words for an ending, so it is read with the layouts of
all providers.
"""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from typing import Any, Literal

from feedback_middleware._callables.arguments import Invocation
from feedback_middleware._callables.maybe_async import receivers_of
from feedback_middleware._callables.runnables import runnable_of, settings_in
from feedback_middleware._support.objects import (
    count,
    field,
    fields_of,
    getter_of,
    is_from,
    items,
    updated,
)
from feedback_middleware._types.records import Call, Usage
from feedback_middleware.adapters._base import (
    BROKEN_OFF,
    Answer,
    Author,
    Bill,
    ErrorAdapter,
    Finish,
    Messages,
    Piece,
    Reply,
    StreamAdapter,
    ToolCall,
    ToolResult,
    author_by_role,
    broken_arguments,
    response_failed,
)
from feedback_middleware.adapters._conversation import ConversationAdapter, Correction, unsigned
from feedback_middleware.adapters._errors import class_names, failure_to_parse, nothing_to_parse
from feedback_middleware.adapters._hosted import hosted_calls_in
from feedback_middleware.adapters._layout import COMMON, Layout, names
from feedback_middleware.adapters._registry import any_layout
from feedback_middleware.adapters.openai_chat import GOOD_ENDINGS, tier_of
from feedback_middleware.adapters.openai_responses import hosted_uses
from feedback_middleware.exceptions import ConfigurationError, RetryableFailure

_REASON_KEYS = (
    "normalized_finish_reason",
    "finish_reason",
    "stop_reason",
    "stopReason",
    "done_reason",
    "status",
)
_ENDINGS: dict[str, Finish] = {
    **dict.fromkeys(GOOD_ENDINGS, "complete"),
    **dict.fromkeys(["length", "max_tokens", "max_output_tokens", "incomplete"], "cut_off"),
    **dict.fromkeys(
        ["model_length", "context_exceeded", "model_context_window_exceeded"], "context_full"
    ),
    BROKEN_OFF: BROKEN_OFF,
    **dict.fromkeys(["content_filter", "safety", "recitation"], "filtered"),
    "refusal": "refused",
    "malformed_function_call": "malformed",
}

# It reports Anthropic's cache writes under these, and then sets `cache_creation` to 0.
_LIFETIMES = ("ephemeral_5m_input_tokens", "ephemeral_1h_input_tokens")
_CLAUDE_PROVIDERS = ("anthropic", "bedrock", "bedrock_converse")
_THINKING = ("thinking", "redacted_thinking", "reasoning", "reasoning_content")


class LangChain(StreamAdapter, ConversationAdapter, ErrorAdapter):
    packages = ("langchain_core.messages", "langchain_core.prompt_values")
    is_framework = True
    thinking_paths = (("raw", "content"), ("additional_kwargs", "thinking_blocks"))
    layout = COMMON | Layout(
        labels=names(
            "finish_state model_name "
            "model_provider normalized_finish_reason chunk_position output_version index"
        ),
        ignored=names(
            "usage_metadata token_usage headers parsing_error "
            "__gemini_function_call_thought_signatures__"
        ),
        media=names("base64"),
        data=names("parsed artifact"),
        json=names("args partial_json"),
    )

    def owns(self, response: object) -> bool:
        message = _message(response)
        return is_from(message, "langchain_core.messages") and hasattr(message, "tool_calls")

    def inner(self, response: object) -> Any:
        return response["raw"] if isinstance(response, Mapping) else None

    def refuse_unusable(self, response: object) -> None:
        reasons = set(_reasons(_message(response)))
        if reasons & {"queued", "in_progress"}:
            raise ConfigurationError(
                "The response is still being made, so it holds no answer to check. Leave out "
                "background=True."
            )
        if reasons & {"error", "failed"}:
            raise response_failed({"code": "error", "message": "The server gave up part way."})

    def read(self, response: object) -> Answer:
        message = _message(response)
        metadata, usage = message.response_metadata, message.usage_metadata
        endings = [_ENDINGS.get(reason, "unfinished") for reason in _reasons(message)]
        # The framework's own word for an ending comes first, and knows more providers than we do.
        ending = endings[0] if endings else "complete"
        if not endings and _lacks_ending(message):
            ending = BROKEN_OFF
        is_refusal = message.additional_kwargs.get("refusal") or any(
            field(block, "type") == "refusal" for block in items(message, "content")
        )
        return Answer(
            str(message.text),
            tool_calls_in(message),
            "refused" if is_refusal else ending,
            usage and _usage(usage),
            metadata.get("model_name") or metadata.get("model"),
            is_self_hosted=metadata.get("model_provider") == "ollama",
        )

    def parse_failure(self, reply: Reply, sent: Invocation) -> RetryableFailure | None:
        response, answer = reply.raw, reply.answer
        if answer is None:  # a parser's value where the model made no call
            is_parsed = any(map(_ends_in_a_parser, receivers_of(sent.function)))
            return failure_to_parse(Answer(""), None) if is_parsed else None
        if not isinstance(response, Mapping):
            is_parsed = "parsed" in response.additional_kwargs
            return nothing_to_parse(answer) if is_parsed else None
        if "parsed" not in response or response["parsed"] is not None:
            return None
        error = response.get("parsing_error")
        return None if answer.tool_calls and error is None else failure_to_parse(answer, error)

    def bills(self, response: object, answer: Answer) -> list[Bill]:
        """A cache write costs more the longer it lasts, and a service tier has its own prices."""
        message = _message(response)
        details = field(message.usage_metadata, "input_token_details")
        written = {name: count(details, name) for name in _LIFETIMES}
        counts = {"input_tokens": 0, "output_tokens": 0, "cache_creation": written}
        data = {"model": None, "usage": counts} if any(written.values()) else {}
        metadata = message.response_metadata
        terms = {key: field(metadata, "usage", key) for key in ("speed", "inference_geo")}
        seller = "groq" if metadata.get("model_provider") == "groq" else None
        uses = hosted_uses(items(message, "content"))
        if searches := count(metadata, "usage", "server_tool_use", "web_search_requests"):
            uses["web_searches"] = searches
        usage, context = answer.usage or Usage(), tier_of(getter_of(metadata)) | terms
        return [Bill(answer.model, usage, data, "anthropic", "default", context, seller, uses)]

    def layout_of(self, value: object) -> Layout | None:
        return super().layout_of(value) and any_layout()

    def author_of(self, part: Any) -> Author | None:
        if isinstance(part, tuple):
            return author_by_role(part[0]) if len(part) == 2 else None
        if not is_from(part, "langchain_core.messages"):
            return None
        return author_by_role(field(part, "role") or part.type.lower().removesuffix("messagechunk"))

    def pieces_in(self, chunk: object) -> list[Piece] | None:
        if isinstance(chunk, Mapping) or not self.owns(chunk):
            return None
        pieces = [Piece("text", ("content",), 0)]
        for at, block in enumerate(items(chunk, "content")):
            index = field(block, "index")
            if isinstance(block, str):
                pieces.append(Piece("text", ("content", at), 0))
            elif field(block, "type") == "text":
                pieces.append(Piece("text", ("content", at, "text"), 0, index))
            for key in ("partial_json", "arguments", "args"):
                pieces.append(Piece("json", ("content", at, key), (key, index)))
        calls = items(chunk, "tool_call_chunks")
        for at, call in enumerate(calls):
            channel = "call", call["index"]
            pieces.append(
                Piece("json", ("tool_call_chunks", at, "args"), channel, call["id"] or None)
            )
        if any(broken_arguments(call["args"]) is not None for call in calls):
            # Guesses at half a call. Adding the chunks up makes them anew.
            guesses = [
                ("tool_calls",),
                ("invalid_tool_calls",),
                ("additional_kwargs", "tool_calls"),
            ]
            pieces += [Piece("copy", path) for path in guesses]
        return pieces

    def has_ending(self, chunk: object) -> bool:
        return bool(_reasons(chunk))

    def unsigned_chunk(self, chunk: Any, left_out: list[int]) -> Any:
        if chunk.response_metadata.get("model_provider") not in _CLAUDE_PROVIDERS:
            return chunk
        # A signature comes only with the last piece.
        blocks = items(chunk, "content")
        kept = [b for b in blocks if field(field(b, "value") or b, "type") not in _THINKING]
        return chunk if len(kept) == len(blocks) else updated(chunk, content=kept)

    def is_parse_failure(self, error: BaseException) -> bool:
        return is_from(error, "langchain_core") and "ModelRefusalError" in class_names(error)

    def error_codes(self, error: BaseException) -> Iterator[Any]:
        if type(error) is ValueError:  # which it makes of an error that came with status 200
            yield field(error.args, 0, "code") if isinstance(field(error.args, 0), dict) else None

    def answer_in(self, error: BaseException) -> Any:
        found = (field(error, name) for name in ("raw_message", "llm_output"))
        return next((answer for answer in found if answer is not None), None)

    def assemble(self, chunks: list[Any]) -> Any:
        if chunks[1:] and not all(hasattr(chunk, "tool_call_chunks") for chunk in chunks):
            return None  # whole messages, which do not add up
        from langchain_core.messages import message_chunk_to_message

        whole = message_chunk_to_message(chunks[0] + chunks[1:] if chunks[1:] else chunks[0])
        # These always say how an answer ended. LangChain insists on it only at their own address.
        is_strict = whole.response_metadata.get("model_provider") in ("openai", "anthropic")
        has_stopped = field(chunks[-1], "chunk_position") == "last"
        if is_strict and has_stopped and set(_reasons(whole)) <= {"in_progress"}:
            return self.broken_off(whole)
        return whole

    def broken_off(self, response: Any) -> Any:
        metadata = {**response.response_metadata, "finish_reason": BROKEN_OFF, "status": None}
        return updated(response, response_metadata=metadata)

    def is_missing_ending(self, error: BaseException) -> bool:
        return is_from(error, "langchain_core") and "IncompleteStreamError" in class_names(error)

    def tool_events(self, message: Any) -> Iterator[ToolCall | ToolResult]:
        if self.owns(message):
            yield from tool_calls_in(message)
        elif is_from(message, "langchain_core") and field(message, "type") == "tool":
            yield ToolResult(message.tool_call_id, str(message.text), message.status == "error")

    def recognises(self, message: object, call: Call) -> bool:
        is_pair = isinstance(message, tuple) and len(message) == 2 and isinstance(message[0], str)
        return is_pair or is_from(message, "langchain_core")

    def is_server_held(self, arguments: Mapping[str, Any], function: object) -> bool:
        """By the settings of any chat model for OpenAI that the runnable may ask."""
        if (runnable := runnable_of(function)) is None:
            return False
        return any(map(_asks_for_history, settings_in(runnable, arguments.get("config"))))

    def as_messages(self, request: object, call: Call) -> Messages | None:
        if hasattr(request, "to_messages"):
            return list(request.to_messages())
        is_native = call.request_arg == "input"
        if isinstance(request, str):
            return [self.turn("user", request)] if is_native else None
        if not isinstance(request, (list, tuple)):
            return None
        if not (is_native or any(self.recognises(message, call) for message in request)):
            return None
        from langchain_core.messages import convert_to_messages

        return list(convert_to_messages(request))

    def turn(self, role: Literal["user", "assistant"], text: str) -> Any:
        from langchain_core.messages import AIMessage, HumanMessage

        return HumanMessage(text) if role == "user" else AIMessage(text)

    def is_signed(self, block: object) -> bool:
        """Claude's thinking, in the standard form of a block and in that of `langchain-aws`."""
        kind, extras = field(block, "type"), field(block, "extras")
        if kind == "non_standard":
            return bool(field(block, "value", "type") == "redacted_thinking")
        if kind == "reasoning":
            return bool(field(extras, "signature"))
        return kind == "reasoning_content" and bool(field(block, kind, "signature"))

    def reply(
        self, messages: Messages, response: object, correction: Correction, signed: bool
    ) -> Messages:
        from langchain_core.messages import ToolMessage

        echo, answer = _message(response), self.read(response)
        if not (answer.tool_calls or answer.text.strip() or hosted_calls_in(response)):
            return self.reply_to_text(messages, "", correction)
        # Added-up chunks can hold empty strings, which Anthropic refuses as empty blocks.
        parts = items(echo, "content")
        kept = [part for part in (parts if signed else unsigned(parts)) if part != ""]
        if len(kept) < len(parts):
            echo = updated(echo, content=kept)
        broken = [_broken(call.arguments) for call in answer.tool_calls]
        if any(text is not None for text in broken):
            echo = _with_valid_arguments(echo)
        results = [
            ToolMessage(
                correction.as_result(i, broken[i]),
                tool_call_id=call.id or "",
                name=call.name,
                status="error",
            )
            for i, call in enumerate(answer.tool_calls)
        ]
        return [*messages, echo, *(results or [self.turn("user", correction.as_turn)])]


def tool_calls_in(message: object) -> tuple[ToolCall, ...]:
    # The invalid ones are sent back too, so they need results as well.
    calls = [*items(message, "tool_calls"), *items(message, "invalid_tool_calls")]
    return tuple(ToolCall(call["name"] or "", call["args"], call["id"]) for call in calls)


def _asks_for_history(settings: Mapping[str, Any]) -> bool:
    """A step of the user's own may have a `conversation` too, which is then a list."""
    given = {**settings, **fields_of(settings.get("extra_body"))}
    conversation = given.get("conversation")
    id = conversation if isinstance(conversation, str) else field(conversation, "id")
    return bool(id or given.get("previous_response_id") or given.get("use_previous_response_id"))


def _ends_in_a_parser(runnable: object) -> bool:
    """Through the last step of a chain, and what `with_retry` and the like put around it."""
    if is_from(runnable, "langchain_core.output_parsers"):
        return True
    if not is_from(runnable, ("langchain_core.runnables", "langchain_openai")):
        return is_from(runnable, "langchain_anthropic") and not hasattr(runnable, "bind_tools")
    parts = fields_of(runnable)
    inner = (parts.get(name) for name in ("last", "bound", "runnable", "parser"))
    return any(map(_ends_in_a_parser, inner))


def _broken(arguments: object) -> str | None:
    text = arguments if isinstance(arguments, str) else json.dumps(arguments, default=str)
    return broken_arguments(text)


def _with_valid_arguments(message: Any) -> Any:
    """Servers that parse their history refuse arguments that are not a JSON object."""
    calls = [
        {
            "type": "tool_call",
            "id": call.id,
            "name": call.name,
            "args": call.arguments
            if isinstance(call.arguments, dict) and not _broken(call.arguments)
            else {},
        }
        for call in tool_calls_in(message)
    ]
    others = {key: part for key, part in message.additional_kwargs.items() if key != "tool_calls"}
    content = [_with_valid_json(block) for block in items(message, "content")] or message.content
    return updated(
        message, content=content, tool_calls=calls, invalid_tool_calls=[], additional_kwargs=others
    )


def _with_valid_json(block: Any) -> Any:
    """The provider's own block for a call holds the arguments once more, and may be sent too."""
    keys = [key for key in ("partial_json", "arguments") if broken_arguments(field(block, key))]
    return {**block, **dict.fromkeys(keys, "{}")} if keys else block


def _reasons(message: Any) -> list[str]:
    metadata = message.response_metadata
    found = [field(metadata, "incomplete_details", "reason"), *map(metadata.get, _REASON_KEYS)]
    words = (str(getattr(reason, "value", reason)).lower() for reason in found if reason)
    # Adding chunks up makes "stopstop" of a reason that the server sent twice.
    return [word[: (word + word).index(word, 1)] for word in words]


def _lacks_ending(message: Any) -> bool:
    """`invoke` streams by itself inside a graph. These two always have a key for the ending."""
    metadata = message.response_metadata
    is_strict = message.type == "ai" and metadata.get("model_provider") in ("openai", "anthropic")
    return is_strict and not any(key in metadata for key in _REASON_KEYS)


def _usage(usage: object) -> Usage:
    inputs = field(usage, "input_token_details") or {}
    outputs = field(usage, "output_token_details") or {}

    def detail(details: Mapping[str, Any], name: str) -> int:
        """OpenAI's service tier is put before the name, as in `flex_cache_read`."""
        return sum([n for key, n in details.items() if key.endswith(name) and type(n) is int])

    by_lifetime = sum([detail(inputs, name) for name in _LIFETIMES])
    return Usage(
        count(usage, "input_tokens"),
        count(usage, "output_tokens"),
        cache_read_tokens=detail(inputs, "cache_read"),
        cache_write_tokens=max(detail(inputs, "cache_creation"), by_lifetime),
        reasoning_tokens=detail(outputs, "reasoning"),
    )


def _message(response: object) -> Any:
    """`with_structured_output(include_raw=True)` wraps the message in a dict."""
    return response.get("raw") if isinstance(response, Mapping) else response


ADAPTER = LangChain()
