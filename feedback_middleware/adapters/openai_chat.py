"""OpenAI Chat Completions, the servers compatible with it, and LiteLLM.

Those servers differ in their words for an ending, in how they count tokens, and in the fields that
they need sent back. Streams are plain chunks, or the events that `.stream()` adds to them.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Hashable, Iterator
from typing import Any

from feedback_middleware._callables.arguments import Invocation
from feedback_middleware._support.objects import (
    Getter,
    class_of,
    count,
    descends_from,
    field,
    fields_of,
    getter_of,
    is_from,
    is_mapping,
    is_model,
    items,
    updated_at,
)
from feedback_middleware._types.records import NO_USAGE, Usage
from feedback_middleware.adapters._base import (
    BROKEN_OFF,
    Answer,
    Bill,
    ErrorAdapter,
    Finish,
    Messages,
    Path,
    Piece,
    Reply,
    StreamAdapter,
    ToolCall,
    ToolResult,
    as_wire,
    broken_arguments,
    is_type,
    parsed_arguments,
    response_failed,
    text_in,
)
from feedback_middleware.adapters._conversation import (
    NO_ANSWER,
    ConversationAdapter,
    Correction,
    is_plain_message,
    unsigned,
)
from feedback_middleware.adapters._errors import (
    class_names,
    headers_of,
    nothing_to_parse,
    seconds,
    unparsed_response,
)
from feedback_middleware.adapters._layout import COMMON, Layout, names
from feedback_middleware.adapters._streams import Joiner
from feedback_middleware.exceptions import ConfigurationError, RetryableFailure

#: The words for a finished answer, on any server that speaks this format.
GOOD_ENDINGS = names(
    "stop eos eos_token end end_turn stop_sequence tool_calls tool_call tool_use function_call "
    "complete completed finish_reason_unspecified"
)

LAYOUT = COMMON | Layout(
    labels=names(
        "system_fingerprint service_tier obfuscation provider native_finish_reason stop_reason "
        "format detail"
    ),
    ignored=names(
        "image_url file_data prompt_filter_results content_filter_results moderation x_groq "
        "extra_content thought_signature thought_signatures cache_control _hidden_params "
        "_response_headers"
    ),
    echoed=names("metadata prompt_text"),
    thinking=names("reasoning reasoning_content reasoning_details thinking_blocks"),
    data=names("parsed parsed_arguments input"),
    settings=names(
        "tool_choice stop response_format extra_query api_version stream_options functions "
        "function_call reasoning_effort service_tier logit_bias prompt_cache_key "
        "custom_llm_provider"
    ),
    instructions=names("prediction"),
    groups=names("extra_body"),
)

_ENDINGS: dict[str, Finish] = {
    **dict.fromkeys(["", *GOOD_ENDINGS], "complete"),
    **dict.fromkeys(["length", "max_tokens"], "cut_off"),
    **dict.fromkeys(["model_length", "model_context_window_exceeded"], "context_full"),
    **dict.fromkeys(["content_filter", "safety", "recitation", "sensitive"], "filtered"),
    BROKEN_OFF: BROKEN_OFF,
    "refusal": "refused",
    "malformed_function_call": "malformed",
}
_SERVER_FAILURES = ("error", "abort", "insufficient_system_resource", "network_error")
# Some servers need these back, and others refuse any key that they did not send.
_EXTRAS = ("reasoning_content", "reasoning_details", "thinking_blocks", "provider_specific_fields")
# Claude's thinking, as LiteLLM and OpenRouter give it in a message or a delta.
_THINKING: tuple[Path, ...] = (
    ("thinking_blocks",),
    ("provider_specific_fields", "thinking_blocks"),
    ("reasoning_details",),
)
_NO_KEY = ("Missing credentials", "api_key client option must be set")
_SDKS = ("openai.", "anthropic.", "groq.", "google.genai")
_MESSAGE_KEYS = names("role content refusal tool_calls function_call audio annotations")

# What the events of `.stream()` add to the chunks, by the start of their type.
_HELPER_PIECES = {
    "content.delta": [
        Piece("text", ("delta",), "content"),
        Piece("snapshot", ("snapshot",), "content"),
        Piece("copy", ("parsed",), "parsed"),
    ],
    "refusal.delta": [
        Piece("held", ("delta",), "refusal"),
        Piece("snapshot", ("snapshot",), "refusal"),
    ],
    "logprobs.": [Piece("copy", (name,)) for name in ("content", "refusal", "snapshot")],
    "content.done": [],
    "refusal.done": [],
    "tool_calls.function.arguments.done": [],
}


def is_error_body(response: object) -> bool:
    """What a gateway sends with status 200 when the model behind it has failed."""
    if not (is_mapping(response) and response.keys() <= {"error", "user_id", "id"}):
        return False
    code = field(response, "error", "code")
    is_status = str(code)[0] in "45" and len(str(code)) == 3 and str(code).isdigit()
    return is_status or names("message type code") <= fields_of(response.get("error")).keys()


def _counts_in(get: Getter) -> Any:
    return get("usage") or field(get("x_groq"), "usage")


def _usage_from(counts: object) -> Usage | None:
    get = getter_of(counts)
    of_prompt = getter_of(get("prompt_tokens_details"))
    found = (
        get("prompt_tokens"),
        get("completion_tokens"),
        get("total_tokens"),
        field(get("completion_tokens_details"), "reasoning_tokens"),
        of_prompt("cached_tokens") or get("prompt_cache_hit_tokens"),
        of_prompt("cache_write_tokens") or get("cache_creation_input_tokens"),
    )
    prompt, completion, total, reasoning, cached, written = [
        number if type(number) is int else 0 for number in found
    ]
    if not (prompt or completion or total):
        return None
    # xAI and Gemini leave reasoning out of completion_tokens, which only the total shows.
    completion += reasoning if reasoning > completion and not total else 0
    has_cost = get("cost") is not None or get("cost_in_usd_ticks") is not None
    cost = stated_cost(fields_of(counts)) if has_cost else None
    return Usage(prompt, max(completion, total - prompt), cost, cached, written, reasoning)


def itemised(counts: object, *details: str) -> dict[str, Any]:
    """A bill's `data`. It is empty where these details count nothing but what the cache gave."""
    get = getter_of(counts)
    for name in details:
        for kind, tokens in fields_of(get(name) or {}).items():
            if tokens and kind != "cached_tokens":
                return {"model": None, "usage": as_wire(counts)}
    return {}


def stated_cost(usage: object) -> float | None:
    """In dollars, as OpenRouter, Perplexity and xAI give it."""
    cost = field(usage, "cost", "total_cost") or field(usage, "cost")
    if ticks := count(usage, "cost_in_usd_ticks"):
        cost = ticks / 1e10
    if type(cost) not in (int, float) or not 0 <= cost < float("inf"):
        return None
    # With one's own key at OpenRouter, `cost` is only its fee.
    upstream = field(usage, "is_byok") and field(usage, "cost_details", "upstream_inference_cost")
    return float(cost + (upstream or 0))


class OpenAIChat(StreamAdapter, ConversationAdapter, ErrorAdapter):
    packages: tuple[str, ...] = ("openai.", "litellm", "groq.")
    layout = LAYOUT
    choices_field = "choices"
    thinking_paths = (*_THINKING, *(("choices", 0, "message", *path) for path in _THINKING))
    transient_codes = names("server_error server_is_overloaded rate_limit_exceeded") | {
        *_SERVER_FAILURES
    }
    billing_codes = names(
        "insufficient_quota credit_balance_exhausted spend_limit_exceeded billing_not_active"
    )

    def owns(self, response: object) -> bool:
        return (
            field(response, "object") == "chat.completion"
            or field(response, "choices", 0, "message", "role") == "assistant"
            or (is_from(response, self.packages) and type(response).__name__ == "ChatCompletion")
            or _is_bare_message(response)
            or is_error_body(response)
            or _is_stream_helper(class_of(response))
        )

    def refuse_unusable(self, response: object) -> None:
        if _is_stream_helper(class_of(response)):
            raise ConfigurationError(
                "A .stream() helper is a context manager, and so is with_streaming_response. It "
                "cannot be validated or retried. Use create(..., stream=True), or a generator "
                "that yields from inside the `with` block."
            )
        get = getter_of(response)
        if get("role") and _is_bare_message(response):
            return
        if error := get("error"):
            raise response_failed(error)
        for of_choice in map(getter_of, items(get("choices"))):
            if error := of_choice("error"):
                raise response_failed(error)
            if (reason := _reason(of_choice)) in _SERVER_FAILURES:
                raise response_failed({"code": reason, "message": "The server gave up part way."})
        if get("choices") is None:
            raise response_failed({"code": "no_choices", "message": "It holds no answer."})

    def read(self, response: object) -> Answer:
        get = getter_of(response)
        of_choice = getter_of(_first(get("choices")))
        of_message = getter_of(of_choice("message") or _message(response))
        ending = _ENDINGS.get(_reason(of_choice), "unfinished")
        return Answer(
            _text_of(of_message),
            tool_calls_in(of_message),
            "refused" if of_message("refusal") else ending,
            _usage_from(_counts_in(get)),
            get("model"),
        )

    def parse_failure(self, reply: Reply, sent: Invocation) -> RetryableFailure | None:
        if reply.answer is None or (failure := nothing_to_parse(reply.answer)) is None:
            return None
        is_parsed = is_model(message := _message(reply.raw)) and "parsed" in vars(message)
        return failure if is_parsed or is_type(sent.kwargs.get("response_format")) else None

    def bills(self, response: object, answer: Answer) -> list[Bill]:
        get = getter_of(response)
        if chunk := get("chunk"):
            return self.bills(chunk, answer)
        data = itemised(_counts_in(get), "prompt_tokens_details", "completion_tokens_details")
        seller = "groq" if get("x_groq") else None
        # These models search on every call, for a fee that the response does not count.
        uses = {"built_in_searches": 1} if "-search-" in str(answer.model) else None
        usage = answer.usage or NO_USAGE
        return [Bill(answer.model, usage, data, "openai", "chat", tier_of(get), seller, uses)]

    def layout_of(self, value: object) -> Layout | None:
        if not is_mapping(value):
            return super().layout_of(value)
        if is_error_body(value):
            return None
        if _is_bare_message(value):  # it may be someone's own
            own = value.keys() - _MESSAGE_KEYS - self.layout.thinking - {*_EXTRAS}
            return dataclasses.replace(self.layout, data=self.layout.data | own)
        return super().layout_of(value)

    def tool_events(self, message: object) -> Iterator[ToolCall | ToolResult]:
        if field(message, "role") in ("tool", "function") and is_plain_message(message):
            names = (field(message, key) for key in ("tool_call_id", "tool_name", "name"))
            yield ToolResult(next(filter(None, names), None), text_in(field(message, "content")))
        elif is_plain_message(message):
            yield from tool_calls_in(getter_of(message))

    def reply(
        self, messages: Messages, response: object, correction: Correction, signed: bool
    ) -> Messages:
        get = getter_of(_message(response))
        text, calls = _text_of(get), items(get("tool_calls"))
        echo: dict[str, Any] = {"role": "assistant", "content": text}
        for name in _EXTRAS:
            if (extra := get(name)) is None:
                continue
            extra, is_bound = as_wire(extra), name != "reasoning_content" and not signed
            is_given = extra or extra == ""  # DeepSeek needs even an empty one back
            if is_given and not (is_bound and (name != "reasoning_details" or not calls)):
                echo[name] = extra
        echo = echo if signed else unsigned(echo)
        if calls:
            echo["tool_calls"] = [echoed_call(call) for call in calls]
            results = [
                tool_result(call, correction, position) for position, call in enumerate(calls)
            ]
        elif legacy := get("function_call"):
            echo["function_call"] = echoed_call({"function": legacy})["function"]
            said = correction.as_result(0, broken_arguments(field(legacy, "arguments")))
            results = [{"role": "function", "name": field(legacy, "name"), "content": said}]
        else:
            text = text if text.strip() else get("refusal") or NO_ANSWER
            *before, plain, feedback = self.reply_to_text(messages, text, correction)
            return [*before, {**echo, **plain}, feedback]
        if not text:
            del echo["content"]
        return [*messages, echo, *results]

    def is_signed(self, block: object) -> bool:
        """An item of OpenRouter's `reasoning_details`. LiteLLM's blocks are Anthropic's own."""
        is_detail = str(field(block, "type")).startswith("reasoning.")
        return is_detail and str(field(block, "format")).startswith("anthropic")

    def pieces_in(self, chunk: object) -> list[Piece] | None:
        return _pieces_in(chunk)

    def has_ending(self, chunk: object) -> bool:
        return any(_reason(getter_of(c)) for c in items(field(chunk, "chunk") or chunk, "choices"))

    def is_repeat(self, chunk: object) -> bool:
        return str(field(chunk, "type")).endswith(".done")

    def unsigned_chunk(self, chunk: object, left_out: list[int]) -> Any:
        for path in (("choices", 0, "delta", *path) for path in _THINKING):
            if blocks := items(chunk, *path):  # a signature comes only with the last piece
                kept = unsigned(blocks) if "reasoning_details" in path else []
                chunk = updated_at(chunk, path, kept or None)
        return chunk

    def read_chunk(self, chunk: object) -> Answer | None:
        if is_from(chunk, "openai.lib.streaming.chat"):
            return self.read(field(chunk, "chunk"))
        return self.read(chunk) if is_chunk(chunk) else None

    def assemble(self, chunks: list[Any]) -> Any:
        chunks = [c for chunk in chunks if is_chunk(c := field(chunk, "chunk") or chunk)]
        if not chunks:
            return None
        whole = joined_chunks(chunks)
        if error := field(whole, "x_groq", "error"):
            raise response_failed({"code": "error", "message": error})
        self.refuse_unusable(whole)
        # LiteLLM's own builder would invent an ending, and run several choices together.
        first, *others = whole["choices"]
        has_one_ending = not others and _reason(first.get) != BROKEN_OFF
        if is_from(chunks[-1], "litellm") and has_one_ending:
            import litellm

            return litellm.stream_chunk_builder(chunks)
        if is_from(chunks[-1], "openai."):
            from openai.types.chat import ChatCompletion

            return ChatCompletion.construct(**whole)
        return whole

    def is_transient(self, error: BaseException) -> bool | None:
        kinds, should_retry = class_names(error), headers_of(error).get("x-should-retry")
        # LiteLLM gives status 500 to a bad answer, to its own budget and to a missing key.
        lacks_key = is_from(error, "litellm") and any(words in str(error) for words in _NO_KEY)
        if lacks_key or kinds & {"JSONSchemaValidationError", "BudgetExceededError"}:
            return False
        if should_retry in ("true", "false"):
            return bool(should_retry == "true")
        return True if "APIConnectionError" in kinds else None

    def error_codes(self, error: BaseException) -> Iterator[Any]:
        for place in (field(error, "body"), field(error, "body", "error")):
            yield from (field(place, "type"), field(place, "code"))

    def error_headers(self, error: BaseException) -> Any:
        return field(error, "litellm_response_headers")

    def retry_delay(self, error: BaseException) -> float | None:
        return seconds(headers_of(error).get("retry-after-ms"), 0.001)

    def answer_in(self, error: BaseException) -> Any:
        if (refusal := _failed_generation_in(error)) is not None:
            return field(refusal, "failed_generation")
        return field(error, "completion") or unparsed_response(error, self)

    def is_missing_ending(self, error: BaseException) -> bool:
        return is_from(error, "litellm") and "ended before a finish_reason" in str(error)

    def complaint_in(self, error: BaseException) -> str | None:
        refusal = _failed_generation_in(error)
        return None if refusal is None else str(field(refusal, "message") or "")

    def is_parse_failure(self, error: BaseException) -> bool:
        stopped = {"LengthFinishReasonError", "ContentFilterFinishReasonError"}
        return bool(class_names(error) & stopped) or unparsed_response(error, self) is not None


def _failed_generation_in(error: BaseException) -> Any:
    """Groq checks calls and JSON itself, and answers a bad one with an error that holds it."""
    places = (field(error, "body"), field(error, "body", "error"))
    return next((at for at in places if isinstance(field(at, "failed_generation"), str)), None)


def tool_calls_in(of_message: Getter) -> tuple[ToolCall, ...]:
    calls = []
    for call in items(of_message("tool_calls")):
        if custom := field(call, "custom"):
            calls.append(ToolCall(field(custom, "name"), field(custom, "input"), field(call, "id")))
        else:
            arguments = parsed_arguments(field(call, "function", "arguments"))
            calls.append(ToolCall(field(call, "function", "name"), arguments, field(call, "id")))
    if legacy := of_message("function_call"):
        calls.append(ToolCall(field(legacy, "name"), parsed_arguments(field(legacy, "arguments"))))
    return tuple(calls)


@functools.lru_cache(maxsize=1024)
def _is_stream_helper(kind: type) -> bool:
    """That of `.stream()`, or of `with_streaming_response`, which asks only when it is entered."""
    if kind.__name__.partition("[")[0].endswith("StreamManager"):
        return True
    is_manager = hasattr(kind, "__enter__") or hasattr(kind, "__aenter__")
    return is_manager and not hasattr(kind, "close") and descends_from(kind, _SDKS)


def _is_bare_message(response: object) -> bool:
    if is_mapping(response):
        is_chat = response.keys() & {"content", "tool_calls"} and "type" not in response
        return bool(is_chat) and response.get("role") == "assistant"
    is_ours = is_from(response, ("openai.types.chat", "litellm", "groq.types.chat"))
    return is_ours and field(response, "role") == "assistant"


def _first(choices: object) -> Any:
    return choices[0] if isinstance(choices, (list, tuple)) and choices else None


def _message(response: object) -> Any:
    get = getter_of(response)
    if get("role") and _is_bare_message(response):
        return response
    return getter_of(_first(get("choices")))("message")


def _text_of(of_message: Getter) -> str:
    return text_in(of_message("content")) or field(of_message("audio"), "transcript") or ""


def _reason(of_choice: Getter) -> str:
    reason = of_choice("finish_reason")
    # LiteLLM also makes "stop" of an error, and of any word that is new to it.
    if reason == "stop" and (own := of_choice("provider_specific_fields")):
        reason = field(own, "native_finish_reason") or reason
    return str(getattr(reason, "value", reason) or "").lower()


def echoed_call(call: object) -> dict[str, Any]:
    """Servers that parse their history refuse arguments that are not a JSON object."""
    echo: dict[str, Any] = as_wire(call)
    echo.pop("index", None)
    if function := echo.get("function"):
        function.pop("parsed_arguments", None)
        given = function.get("arguments")
        if not given or broken_arguments(given) is not None or not str(given).strip():
            function["arguments"] = "{}"
    return echo


def tool_result(call: object, correction: Correction, position: int) -> dict[str, Any]:
    said = correction.as_result(position, broken_arguments(field(call, "function", "arguments")))
    return {"role": "tool", "tool_call_id": field(call, "id"), "content": said}


ADAPTER = OpenAIChat()


def is_chunk(chunk: object) -> bool:
    """Azure's filter notes have an empty `object`, and no delta."""
    kind, choices = field(chunk, "object"), field(chunk, "choices")
    if kind == "chat.completion.chunk" or field(choices, 0, "delta") is not None:
        return True
    is_sdks = is_model(chunk) and type(chunk).__name__ == "ChatCompletionChunk"
    is_note = not kind and isinstance(choices, list) and (kind == "" or field(chunk, "usage"))
    return bool(is_sdks or (is_note and not field(choices, 0, "message")) or is_error_body(chunk))


def _pieces_in(chunk: Any) -> list[Piece] | None:
    if is_chunk(chunk):
        return list(chunk_pieces(chunk))
    if not is_from(chunk, "openai.lib.streaming.chat"):
        return None
    if chunk.type == "chunk":
        return [*chunk_pieces(chunk.chunk, "chunk"), Piece("copy", ("snapshot",), "snapshot")]
    if chunk.type == "tool_calls.function.arguments.delta":
        return [
            Piece("json", ("arguments_delta",), ("arguments", chunk.index)),
            Piece("snapshot", ("arguments",), ("arguments", chunk.index)),
            Piece("copy", ("parsed_arguments",), ("parsed", chunk.index)),
        ]
    return next((p for kind, p in _HELPER_PIECES.items() if chunk.type.startswith(kind)), None)


def chunk_pieces(chunk: object, *path: str) -> Iterator[Piece]:
    """`path` leads to the chunk, if it is wrapped in an event."""
    for position, choice in enumerate(items(chunk, "choices")):
        index = field(choice, "index") or 0
        at: Path = (*path, "choices", position, "delta")
        for key, part in fields_of(field(choice, "delta")).items():
            if not part:
                continue
            if key == "content" and isinstance(part, list):
                texts = (i for i, block in enumerate(part) if field(block, "type") == "text")
                yield from (Piece("text", (*at, key, i, "text"), index) for i in texts)
            elif key == "content":
                yield Piece("text", (*at, key), index)
            elif key == "tool_calls":
                for i, call in enumerate(part):
                    channel, block = (index, key, field(call, "index")), field(call, "id") or None
                    yield Piece("json", (*at, key, i, "function", "arguments"), channel, block)
                    yield Piece(
                        "held", (*at, key, i, "custom", "input"), (channel, "custom"), block
                    )
            else:
                yield from _other_pieces(key, part, (*at, key), (index, key))


def _other_pieces(key: str, part: object, path: Path, channel: Hashable) -> Iterator[Piece]:
    """A refusal, a transcript, or a field that is not known yet."""
    treatment = LAYOUT.treatment(key, part, {})
    if treatment not in ("envelope", "json") or key == "name":
        return
    if isinstance(part, str):
        yield Piece("json" if treatment == "json" else "held", path, channel)
    for name, inner in fields_of(part).items():
        yield from _other_pieces(name, inner, (*path, name), (channel, name))


def joined_chunks(chunks: list[Any]) -> dict[str, Any]:
    """The response that these chunks add up to, as plain data."""
    messages: dict[int, Joiner] = {}
    choices: dict[int, dict[str, Any]] = {}
    whole: dict[str, Any] = {}
    for chunk in map(as_wire, chunks):
        for part in chunk.pop("choices", ()):
            index, delta = part.get("index", 0), part.pop("delta", {})
            choice = choices.setdefault(index, {"index": index, "finish_reason": BROKEN_OFF})
            choice.update((k, part[k]) for k in ("finish_reason", "error") if part.get(k))
            messages.setdefault(index, Joiner()).add(delta)
        whole.update((key, value) for key, value in chunk.items() if value)
    choices = choices or {0: {"index": 0, "finish_reason": BROKEN_OFF}}
    for index, choice in choices.items():
        choice["message"] = {**messages.get(index, Joiner()).result(), "role": "assistant"}
    in_order = [choice for _, choice in sorted(choices.items())]
    return {**whole, "object": "chat.completion", "choices": in_order}


def tier_of(get: Getter) -> dict[str, Any]:
    """OpenAI's answers do not say that they came from a batch, so `batched` notes it in `usage`."""
    tier = field(get("usage"), "service_tier") or get("service_tier")
    return {"service_tier": tier}
