"""OpenAI Responses, and the events of its streams.

A conversation is a list of items. Each open call in a rejected response needs a result of its own
kind, and an item with an id is accepted only with the reasoning that led to it. A `program`
makes calls of its own, and their results name it as their `caller`.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, Literal

from feedback_middleware._callables.arguments import Invocation
from feedback_middleware._callables.maybe_async import receiver_from
from feedback_middleware._support.objects import count, field, getter_of, is_from, items, updated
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
)
from feedback_middleware.adapters._errors import being_parsed, nothing_to_parse, unparsed_response
from feedback_middleware.adapters._layout import COMMON, Layout, marks, names
from feedback_middleware.adapters._quirks import TypesItsText
from feedback_middleware.adapters.openai_chat import itemised, stated_cost, tier_of
from feedback_middleware.exceptions import ConfigurationError, RetryableFailure

_REQUESTS = ("mcp_approval_request",)
_PROGRAM_ITEMS = ("program", "program_output")
_REASONING_EVENTS = [
    f"response.reasoning{part}.{stage}"
    for part in ("", "_text", "_summary", "_summary_text", "_summary_part")
    for stage in ("added", "delta", "done")
]

FINAL_EVENTS = ("response.completed", "response.incomplete", "response.failed")


_BILLED_CALLS = {
    "web_search_call": "web_searches",
    "file_search_call": "storage_searches",
    "code_interpreter_call": "containers",
    "image_generation_call": "images",
}


class OpenAIResponses(StreamAdapter, ConversationAdapter, ErrorAdapter, TypesItsText):
    packages = (
        "openai.types.responses",
        "openai.lib.streaming.responses",
        "openai.lib._parsing._responses",
    )
    layout = COMMON | Layout(
        thinking_marks=marks("type", "reasoning", *_REASONING_EVENTS),
        labels=names("phase service_tier obfuscation reason detail server_label conversation"),
        ignored=names(
            "encrypted_content fingerprint image_url file_url file_data tools tool_usage moderation"
        ),
        echoed=names(
            "instructions metadata prompt reasoning text tool_choice truncation user conversation "
            "safety_identifier prompt_cache_key prompt_cache_options prompt_cache_retention "
            "prompt_cache_diagnostics access_programs input_transformations billing"
        ),
        media=names("result partial_image_b64"),
        data=names("parsed parsed_arguments input action operation variables"),
        settings=names("text_format previous_response_id"),
    )

    def owns(self, response: object) -> bool:
        is_sdks = is_from(response, self.packages) and type(response).__name__ == "Response"
        return is_sdks or field(response, "object") == "response"

    def refuse_unusable(self, response: object) -> None:
        status, error = field(response, "status"), field(response, "error")
        if status in ("failed", "cancelled") or (error and not items(response, "output")):
            raise response_failed(error or {"code": status, "message": "It gives no reason."})
        if status in ("queued", "in_progress"):
            raise ConfigurationError(
                f"The response is still {status}, so it holds no answer to check. Leave out "
                f"background=True, or wait for responses.retrieve() inside your function."
            )

    def read(self, response: object) -> Answer:
        output = items(response, "output")
        messages = [item for item in output if field(item, "type") == "message"]
        parts = [
            part
            for message in messages
            if field(message, "phase") != "commentary"
            for part in items(message, "content")
        ]
        ending: Finish = "complete"
        if any(field(part, "type") == "refusal" for part in parts):
            ending = "refused"
        elif field(response, "status") == "incomplete":
            is_filtered = field(response, "incomplete_details", "reason") == "content_filter"
            ending = "filtered" if is_filtered else "cut_off"
        elif field(response, "status") == BROKEN_OFF:
            ending = BROKEN_OFF
        elif field(response, "status") not in ("completed", None):
            ending = "unfinished"
        usage = field(response, "usage")
        return Answer(
            text_in(parts),
            tuple(map(tool_call_in, _open_calls(output))),
            ending,
            usage
            and Usage(
                count(usage, "input_tokens"),
                count(usage, "output_tokens"),
                stated_cost(usage),
                cache_read_tokens=count(usage, "input_tokens_details", "cached_tokens"),
                cache_write_tokens=count(usage, "input_tokens_details", "cache_write_tokens"),
                reasoning_tokens=count(usage, "output_tokens_details", "reasoning_tokens"),
            ),
            field(response, "model"),
        )

    def parse_failure(self, reply: Reply, sent: Invocation) -> RetryableFailure | None:
        if reply.answer is None or (failure := nothing_to_parse(reply.answer)) is None:
            return None
        is_parsed = hasattr(type(reply.raw), "output_parsed")
        return failure if is_parsed or is_type(sent.kwargs.get("text_format")) else None

    def bills(self, response: object, answer: Answer) -> list[Bill]:
        response = field(response, "response") or response  # a stream's last event
        data = itemised(field(response, "usage"), "input_tokens_details", "output_tokens_details")
        uses = hosted_uses(items(response, "output"))
        if (searches := field(response, "tool_usage", "web_search", "num_requests")) is not None:
            uses["web_searches"] = searches
        usage, tier = answer.usage or Usage(), tier_of(getter_of(response))
        return [Bill(answer.model, usage, data, "openai", "responses", tier, uses=uses)]

    def author_of(self, part: object) -> Author | None:
        kind = field(part, "type")
        if kind == "reasoning":
            return "inside" if field(part, "summary") is not None and field(part, "id") else None
        # A user's own {"type": "sales_call"} is not an item.
        if not isinstance(kind, str) or not (
            field(part, "call_id") or is_from(part, self.packages)
        ):
            return None
        if kind.endswith("_output"):
            return "tool"
        return "inside" if kind.endswith("_call") or kind == "program" else None

    def pieces_in(self, chunk: object) -> list[Piece] | None:
        return _pieces_in(chunk)

    def is_repeat(self, chunk: object) -> bool:
        return field(chunk, "type") in FINAL_EVENTS or field(chunk, "type").endswith(".done")

    def read_chunk(self, chunk: object) -> Answer | None:
        return None if self.pieces_in(chunk) is None else self.read(field(chunk, "response"))

    def assemble(self, chunks: list[Any]) -> Any:
        return _assembled(chunks)

    def answer_in(self, error: BaseException) -> Any:
        # `.stream()` parses a text as soon as it is done, which is before there is a response.
        texts = map(response_of_text, being_parsed(error, self))
        return unparsed_response(error, self) or next(filter(None, texts), None)

    def is_parse_failure(self, error: BaseException) -> bool:
        return self.answer_in(error) is not None

    def tool_events(self, message: object) -> Iterator[ToolCall | ToolResult]:
        kind = str(field(message, "type"))
        if kind.endswith("_call_output"):
            runs = [run for run in items(message, "output") if field(run, "outcome")]  # a shell's
            codes = (field(run, "outcome", "exit_code") for run in runs)  # a timeout has none
            is_error = field(message, "status") == "failed" or any(code != 0 for code in codes)
            said = "".join(field(run, key) or "" for run in runs for key in ("stdout", "stderr"))
            text = said or text_in(field(message, "output"))
            yield ToolResult(field(message, "call_id"), text, is_error)
        elif kind.endswith("_call") and field(message, "call_id"):
            yield tool_call_in(message)

    def recognises(self, message: object, call: Call) -> bool:
        if is_from(message, "openai.types.responses"):
            return True
        if not isinstance(message, Mapping):
            return False
        kind = str(message.get("type"))
        is_item = kind in ("message", "reasoning") or kind.endswith(("_call", "_call_output"))
        is_turn = call.request_arg == "input" and "role" in message
        return is_item or (is_turn and not _is_of_langchain(call))

    def as_messages(self, request: Any, call: Call) -> Messages | None:
        if _is_of_langchain(call):  # its parser's error holds our response, which it cannot send
            return None
        if call.request_arg == "input" and (isinstance(request, str) or not request):
            return [self.turn("user", request)] if request else []
        if not isinstance(request, (list, tuple)):
            return None
        is_ours = all(is_plain_message(i) or field(i, "type") is not None for i in request)
        return list(request) if is_ours else None

    def turn(self, role: Literal["user", "assistant"], text: str) -> Any:
        return {"type": "message", "role": role, "content": text}  # llama-server needs the type

    def is_result(self, message: object) -> bool:
        is_text = field(message, "type") in ("function_call_output", "custom_tool_call_output")
        return is_text and not field(message, "caller", "caller_id")

    def extended(self, message: object, text: str) -> Any:
        if not self.is_result(message):
            return super().extended(message, text)
        output = super().extended({"content": field(message, "output")}, text)["content"]
        return updated(message, output=output)

    def text_type(self, sibling: object) -> str | None:
        kind = field(sibling, "type")
        return "input_text" if kind in ("input_text", "input_image", "input_file") else None

    def reply(
        self, messages: Messages, response: object, correction: Correction, signed: bool
    ) -> Messages:
        output = [item for item in items(response, "output") if not _is_empty_message(item)]
        while output and field(output[-1], "type") == "reasoning":  # refused without a successor
            output.pop()
        reasoning = [item for item in output if field(item, "type") == "reasoning"]
        is_lost = field(response, "store") is False and not all(
            field(item, "encrypted_content") for item in reasoning
        )
        # A program must keep its id, and so the reasoning that led to it.
        has_program = any(field(item, "type") in _PROGRAM_ITEMS for item in output)
        if reasoning and (is_lost or not (signed or has_program)):
            # An item with an id is refused without the reasoning that led to it.
            open_calls = set(map(id, _open_calls(output)))
            kept = (item for item in output if _can_stand_alone(item, open_calls))
            output = [_without_id(item) for item in kept]
        echo = [_with_valid_arguments(item) for item in output] or [
            self.turn("assistant", NO_ANSWER)
        ]
        return [*messages, *echo, *self._feedback(response, correction)]

    def is_server_held(self, arguments: Mapping[str, Any], function: object) -> bool:
        if isinstance(extra := arguments.get("extra_body"), Mapping):
            arguments = {**arguments, **extra}
        conversation = arguments.get("conversation")
        is_id = isinstance(conversation, str) and conversation.startswith("conv")
        is_id = is_id and " " not in str(conversation)
        return bool(is_id or field(conversation, "id") or arguments.get("previous_response_id"))

    def continuation(
        self, request: object, response: Reply, correction: Correction, call: Call
    ) -> Any:
        raw, is_ours = response.raw, response.adapter is self
        is_held = call.arguments.get("conversation") and raw is not None
        if is_held and (is_ours or call.request_arg == "input"):
            return self._feedback(raw, correction)  # the server has the input and the output
        if is_ours and field(raw, "conversation"):
            return (
                correction.as_turn if isinstance(request, str) else self._feedback(raw, correction)
            )
        return None

    def _feedback(self, response: object, correction: Correction) -> Messages:
        calls = _open_calls(items(response, "output"))
        results = [
            _result(call, correction.as_result(i, _broken(call))) for i, call in enumerate(calls)
        ]
        return results or [self.turn("user", correction.as_turn)]


def _is_of_langchain(call: Call) -> bool:
    return receiver_from(call.function, "langchain") is not None


def tool_call_in(item: object) -> ToolCall:
    kind = field(item, "type")
    call_id = field(item, "call_id") or field(item, "id")
    if kind == "custom_tool_call":
        return ToolCall(field(item, "name"), field(item, "input"), call_id)
    if kind in ("function_call", *_REQUESTS):
        return ToolCall(field(item, "name"), parsed_arguments(field(item, "arguments")), call_id)
    details = field(item, "action") or field(item, "operation") or field(item, "arguments")
    return ToolCall(kind.removesuffix("_call"), _as_dict(details or {}), call_id)


def _open_calls(output: list[Any]) -> list[Any]:
    """The calls that the client must answer. The server answers its own in the same output."""
    kinds = [str(field(item, "type")) for item in output]
    pairs = list(zip(kinds, output, strict=True))
    answered = {None, *(field(item, "call_id") for kind, item in pairs if kind.endswith("_output"))}
    return [
        item
        for kind, item in pairs
        if kind in _REQUESTS or (kind.endswith("_call") and field(item, "call_id") not in answered)
    ]


def _result(call: object, text: str) -> dict[str, Any]:
    kind = field(call, "type")
    result = {"type": f"{kind}_output", "call_id": field(call, "call_id")}
    if caller := field(call, "caller"):
        result["caller"] = as_wire(caller)
    if kind in ("function_call", "custom_tool_call"):
        return {**result, "output": text}
    if kind == "apply_patch_call":
        return {**result, "status": "failed", "output": text}
    if kind == "shell_call":
        failed = {"stdout": "", "stderr": text, "outcome": {"type": "exit", "exit_code": 1}}
        return {**result, "output": [failed]}
    if kind == "local_shell_call":
        return {**result, "id": field(call, "call_id"), "output": text}
    if kind == "mcp_approval_request":
        refusal = {"approval_request_id": field(call, "id"), "approve": False, "reason": text}
        return {"type": "mcp_approval_response", **refusal}
    raise ConfigurationError(
        f"A rejected {kind} cannot be answered with text. Use apply_feedback=auto.restate()."
    )


def _is_empty_message(item: object) -> bool:
    said = (field(part, "text") or field(part, "refusal") for part in items(item, "content"))
    return field(item, "type") == "message" and not any(said)


def _can_stand_alone(item: object, open_calls: set[int]) -> bool:
    return field(item, "type") in ("message", *_PROGRAM_ITEMS) or id(item) in open_calls


def _without_id(item: object) -> dict[str, Any]:
    kind = field(item, "type")
    if kind == "message":
        said = (field(p, "text") or field(p, "refusal") or "" for p in items(item, "content"))
        phase = {"phase": field(item, "phase")} if field(item, "phase") else {}
        return {"type": "message", "role": "assistant", "content": "".join(said), **phase}
    needs_id = kind in (*_REQUESTS, *_PROGRAM_ITEMS)
    dropped = ("parsed_arguments",) if needs_id else ("parsed_arguments", "id")
    return {key: value for key, value in _as_dict(item).items() if key not in dropped}


def _as_dict(item: Any) -> dict[str, Any]:
    if isinstance(item, Mapping):
        return dict(item)
    return dict(item.model_dump(by_alias=True, exclude_none=True, warnings=False))


def _broken(item: object) -> str | None:
    is_function = field(item, "type") == "function_call"
    return broken_arguments(field(item, "arguments")) if is_function else None


def _with_valid_arguments(item: object) -> Any:
    """Servers that parse their history refuse arguments that are not a JSON object."""
    return item if _broken(item) is None else updated(item, arguments="{}")


ADAPTER = OpenAIResponses()


def _pieces_in(chunk: object) -> list[Piece] | None:
    kind = field(chunk, "type")
    if not isinstance(kind, str) or not kind.startswith("response."):
        is_error = (
            is_from(chunk, "openai.types.responses") or field(chunk, "sequence_number") is not None
        )
        return [] if kind in ("error", "keepalive") and is_error else None
    if kind.startswith("response.reasoning"):
        return []
    block = field(chunk, "output_index"), field(chunk, "content_index")
    if kind == "response.output_text.delta":
        return [Piece("text", ("delta",), 0, block), Piece("snapshot", ("snapshot",), 0)]
    if kind == "response.content_part.added" and field(chunk, "part", "type") == "output_text":
        return [Piece("text", ("part", "text"), 0, block)]
    if not kind.endswith(".delta"):
        return []
    running = Piece("json" if "arguments" in kind else "held", ("delta",), (kind, block))
    return [running, Piece("snapshot", ("snapshot",), (kind, block))]


def _assembled(chunks: list[Any]) -> Any:
    for chunk in reversed(chunks):
        if field(chunk, "type") == "error":
            raise response_failed(field(chunk, "error") or chunk)
        if field(chunk, "type") in FINAL_EVENTS:
            return _with_streamed_items(field(chunk, "response"), chunks)
    return _so_far(chunks)


def _so_far(events: list[Any]) -> Any:
    """The response of a stream that has no final event."""
    opening: Any = next(filter(None, (field(event, "response") for event in events)), None)
    output: dict[object, dict[str, Any]] = {}
    deltas: dict[object, list[str]] = {}
    for event in events:
        kind, index = field(event, "type"), field(event, "output_index")
        if kind in ("response.output_item.added", "response.output_item.done"):
            output[index], deltas[index] = as_wire(field(event, "item")), []
        elif kind in ("response.output_text.delta", "response.function_call_arguments.delta"):
            output.setdefault(index, {"type": "message", "role": "assistant"})
            deltas.setdefault(index, []).append(field(event, "delta"))
    for index, item in output.items():
        if (text := "".join(deltas[index])) and item["type"] == "message":
            item["content"] = [{"type": "output_text", "text": text, "annotations": []}]
        elif text:
            item["arguments"] = text
    whole = {**as_wire(opening or {}), "object": "response", "status": BROKEN_OFF}
    whole["output"] = list(output.values())
    return type(opening).construct(**whole) if is_from(opening, "openai.") else whole


def response_of_text(event: object) -> dict[str, Any] | None:
    if field(event, "type") != "response.output_text.done":
        return None
    content = [{"type": "output_text", "text": field(event, "text"), "annotations": []}]
    message = {"type": "message", "role": "assistant", "content": content}
    return {"object": "response", "output": [message]}


def _with_streamed_items(response: object, events: list[Any]) -> Any:
    """Some servers leave the last event's output empty. The consumer has had every item."""

    def name(item: object) -> Any:
        return field(item, "call_id") or field(item, "id")

    output = items(response, "output")
    known = set(map(name, output))
    done = (field(e, "item") for e in events if field(e, "type") == "response.output_item.done")
    # A proxy may give a message another id each time, so only calls are added to an output.
    lost = [i for i in done if name(i) not in known and (not output or field(i, "call_id"))]
    return updated(response, output=[*output, *lost]) if lost else response


def hosted_uses(output: list[Any]) -> dict[str, int]:
    """The calls of hosted tools that have a price of their own. To read a page is free."""
    uses: dict[str, int] = {}
    for item in output:
        kind = field(item, "type")
        if kind == "shell_call" and field(item, "environment", "container_id"):
            kind = "code_interpreter_call"
        use = _BILLED_CALLS.get(kind)
        if use and field(item, "action", "type") not in ("open_page", "find_in_page"):
            uses[use] = uses.get(use, 0) + 1
    return uses
