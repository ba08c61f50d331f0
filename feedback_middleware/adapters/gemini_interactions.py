"""Gemini, through google-genai's `interactions.create`. A conversation is a list of steps.

For a long answer the SDK makes several requests, and one stream holds all their events.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any, Literal

from feedback_middleware._support.objects import count, field, is_from, items, updated, updated_at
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
    StreamAdapter,
    ToolCall,
    ToolResult,
    as_wire,
    author_by_role,
    parsed_arguments,
    response_failed,
    text_in,
)
from feedback_middleware.adapters._conversation import ConversationAdapter, Correction
from feedback_middleware.adapters._hosted import hosted_calls_in
from feedback_middleware.adapters._layout import COMMON, Layout, marks, names
from feedback_middleware.adapters._streams import Joiner
from feedback_middleware.exceptions import ConfigurationError

_ENDINGS: dict[Any, Finish] = {
    **dict.fromkeys(["completed", "requires_action"], "complete"),
    **dict.fromkeys(["incomplete", "budget_exceeded", "requires_continuation"], "cut_off"),
    BROKEN_OFF: BROKEN_OFF,
}
# These are sent as errors, though it is the answer that is at fault and not the server.
_FILTERS = "safety recitation language prohibited_content spii blocklist content_blocked"
_BAD_CALLS = "malformed_function_call malformed_tool_call unexpected_tool_call too_many_tool_calls"
_ENDINGS_BY_ERROR: dict[Any, Finish] = {
    **dict.fromkeys(_FILTERS.split(), "filtered"),
    **dict.fromkeys(_BAD_CALLS.split(), "malformed"),
}
_CONTENTS = ("text", "image", "audio", "video", "document")

_MEDIA = ("image", "audio", "video", "document")


class GeminiInteractions(StreamAdapter, ConversationAdapter, ErrorAdapter):
    layout = COMMON | Layout(
        thinking_marks=marks("type", "thought", "thought_summary", "thought_signature"),
        labels=names("event_type created updated agent service_tier resolution"),
        ignored=names("continuation_token continuation_ids step_usage total_usage"),
        echoed=names(
            "input system_instruction tools generation_config response_format response_modalities "
            "labels safety_settings agent_config environment webhook_config cached_content"
        ),
        references=names("uri"),
        instructions=names("system_instruction"),
        settings=names(
            "agent_config generation_config safety_settings previous_interaction_id "
            "continuation_token webhook_config"
        ),
    )
    transient_codes = names(
        "api_error service_unavailable gateway_timeout deadline_exceeded aborted "
        "rate_limit_exceeded too_many_requests"
    )

    def owns(self, response: object) -> bool:
        is_sdks = is_from(response, "google.genai") and hasattr(response, "steps")
        return is_sdks or field(response, "object") == "interaction"

    def refuse_unusable(self, response: object) -> None:
        status, error = field(response, "status"), _error(response)
        if status in ("queued", "in_progress"):
            raise ConfigurationError(
                f"The interaction is still {status}, so it holds no answer to check. Leave out "
                f"background=True, or wait for interactions.get() inside your function."
            )
        is_failed = error or status in ("failed", "cancelled") or not (status or _output(response))
        if is_failed and field(error, "code") not in _ENDINGS_BY_ERROR:
            raise response_failed(error or {"code": status, "message": "It gives no reason."})

    def read(self, response: object) -> Answer:
        steps, ending = _output(response), _ENDINGS.get(field(response, "status"), "unfinished")
        return Answer(
            _final_text(steps),
            tuple(_call(step) for step in steps if _is_call(step)),
            _ENDINGS_BY_ERROR.get(field(_error(response), "code"), ending),
            _usage(field(response, "usage")),
            field(response, "model"),
        )

    def bills(self, response: object, answer: Answer) -> list[Bill]:
        tier = {"service_tier": field(response, "service_tier")}
        kinds = [field(step, "type") for step in items(response, "steps")]
        uses = {"groundings": kinds.count("google_search_call")}
        return [Bill(answer.model, answer.usage or Usage(), {}, "google", context=tier, uses=uses)]

    def author_of(self, part: object) -> Author | None:
        # An application's own {"type": "thought"} is no step, so each must have a step's fields.
        kind = field(part, "type")
        if kind in ("user_input", "system_input", "model_output") and items(part, "content"):
            return author_by_role(kind)
        is_call = _is_call(part) and field(part, "id") and field(part, "name")
        if is_call or (kind == "thought" and field(part, "signature")):
            return "inside"
        return "tool" if str(kind).endswith("_result") and field(part, "call_id") else None

    def tool_events(self, message: object) -> Iterator[ToolCall | ToolResult]:
        if _is_call(message):
            yield _call(message)
        elif field(message, "type") == "function_result":
            result, is_error = field(message, "result"), bool(field(message, "is_error"))
            yield ToolResult(field(message, "call_id"), text_in(result) or str(result), is_error)

    def pieces_in(self, chunk: object) -> list[Piece] | None:
        return _pieces_in(chunk)

    def is_repeat(self, chunk: object) -> bool:
        return bool(field(chunk, "event_type") == "interaction.completed")

    def read_chunk(self, chunk: object) -> Answer | None:
        if self.pieces_in(chunk) is None:
            return None
        return self.read(field(chunk, "interaction") if self.is_repeat(chunk) else None)

    def assemble(self, chunks: list[Any]) -> Any:
        return _assembled(chunks)

    def is_transient(self, error: BaseException) -> bool | None:
        is_daily = field(error, "body", "error", "code") == "quota_exceeded"
        return False if is_daily and is_from(error, "google.genai") else None

    def recognises(self, message: object, call: Call) -> bool:
        is_input = call.request_arg == "input" and field(message, "type") in _CONTENTS
        return is_input or self.author_of(message) is not None

    def as_messages(self, request: object, call: Call) -> Messages | None:
        if isinstance(request, str):
            return [self.turn("user", request)] if call.request_arg == "input" else None
        parts = list(request) if isinstance(request, (list, tuple)) else [request]
        if any(self.author_of(part) for part in parts):
            return parts
        # The SDK takes a dict with only text for a text block.
        parts = [
            {"type": "text", **p} if isinstance(p, Mapping) and "text" in p else p for p in parts
        ]
        is_content = parts and all(field(part, "type") in _CONTENTS for part in parts)
        return [{"type": "user_input", "content": parts}] if is_content else None

    def turn(self, role: Literal["user", "assistant"], text: str) -> Any:
        kind = "user_input" if role == "user" else "model_output"
        return {"type": kind, "content": [{"type": "text", "text": text}]}

    def reply(
        self, messages: Messages, response: object, correction: Correction, signed: bool
    ) -> Messages:
        # Thoughts are kept even when not `signed`: a function call is refused without its own.
        steps = list(filter(_may_be_sent, _output(response)))
        has_said = any(_is_call(step) or field(step, "type") == "model_output" for step in steps)
        if not (has_said or hosted_calls_in(response)):
            return self.reply_to_text(messages, "", correction)
        results = [
            {
                "type": "function_result",
                "call_id": field(call, "id"),
                "is_error": True,
                "name": field(call, "name"),
                "result": correction.as_result(position, _broken(call)),
            }
            for position, call in enumerate(filter(_is_call, steps))
        ]
        echo = [step if _broken(step) is None else updated(step, arguments={}) for step in steps]
        return [*messages, *echo, *(results or [self.turn("user", correction.as_turn)])]

    def is_user_turn(self, message: object) -> bool:
        return bool(field(message, "type") == "user_input")

    def is_result(self, message: object) -> bool:
        is_text = isinstance(field(message, "result"), (str, list))
        return is_text and field(message, "type") == "function_result"

    def extended(self, message: object, text: str) -> Any:
        if self.is_result(message):
            result = super().extended({"content": field(message, "result")}, text)["content"]
            return updated(message, result=result)
        content = [*items(message, "content"), {"type": "text", "text": text}]
        return {"type": "user_input", "content": content}

    def is_server_held(self, arguments: Mapping[str, Any], function: object) -> bool:
        return bool(arguments.get("previous_interaction_id"))


def _output(response: object) -> list[Any]:
    """The steps of this turn. An interaction that was fetched again has its input too."""
    steps = items(response, "steps")
    inputs = [at for at, step in enumerate(steps) if field(step, "type") == "user_input"]
    return steps[inputs[-1] + 1 :] if inputs else steps


def _final_text(steps: list[Any]) -> str:
    """What was said before a search or another of the server's tools is not the answer."""
    texts: list[str] = []
    for step in reversed(steps):
        if field(step, "type") == "model_output":
            texts.append(text_in(field(step, "content")))
        elif any(texts) and field(step, "type") != "thought":
            break
    return "".join(reversed(texts))


def _error(response: object) -> Any:
    """`errors` may also list faults that a finished interaction got over."""
    errors = [] if field(response, "status") in _ENDINGS else items(response, "errors")
    errors += [field(place, "error") for place in (response, *_output(response))]
    return next(filter(None, errors), None)


def _is_call(step: object) -> bool:
    """OpenAI's Responses has an item of this type too, with a `call_id`."""
    return bool(field(step, "type") == "function_call" and not field(step, "call_id"))


def _call(step: object) -> ToolCall:
    return ToolCall(field(step, "name"), field(step, "arguments") or {}, field(step, "id"))


def _broken(step: object) -> str | None:
    """A stream's arguments that never became a JSON object."""
    given = field(step, "arguments")
    return given if _is_call(step) and isinstance(given, str) else None


def _may_be_sent(step: object) -> bool:
    if field(step, "type") == "model_output":
        return any(field(part, "text") != "" for part in items(step, "content"))
    return bool(field(step, "type") != "thought" or field(step, "signature"))


def _usage(usage: object) -> Usage | None:
    thoughts = count(usage, "total_thought_tokens")
    counted = Usage(
        count(usage, "total_input_tokens") + count(usage, "total_tool_use_tokens"),
        count(usage, "total_output_tokens") + thoughts,
        cache_read_tokens=count(usage, "total_cached_tokens"),
        reasoning_tokens=thoughts,
    )
    return counted if counted.total_tokens else None


ADAPTER = GeminiInteractions()


def _pieces_in(chunk: object) -> list[Piece] | None:
    kind, index = field(chunk, "event_type"), field(chunk, "index")
    if not isinstance(kind, str):
        return None
    if kind == "step.delta" and field(chunk, "delta", "type") == "text":
        return [Piece("text", ("delta", "text"), 0, index)]
    if kind == "step.delta":
        return [Piece("json", ("delta", "arguments"), ("arguments", index))]
    if kind == "step.start":
        places = range(len(items(chunk, "step", "content")))
        return [Piece("text", ("step", "content", at, "text"), 0, index) for at in places]
    is_ours = kind.startswith(("interaction.", "step.")) or is_from(chunk, "google.genai")
    return [] if is_ours or (kind == "error" and field(chunk, "error", "code")) else None


def _assembled(chunks: list[Any]) -> Any:
    """The interaction that these events add up to."""
    events = list(map(as_wire, chunks))
    whole = {**_envelope(events), "object": "interaction"}
    steps = _steps(events) or items(whole, "steps")
    if not is_from(chunks[-1], "google.genai"):
        return {**whole, "steps": steps}
    from google.genai.interactions import Interaction

    # The SDK's class cannot be built with arguments that are not an object, so those come after.
    broken = {at: s["arguments"] for at, s in enumerate(steps) if type(s.get("arguments")) is str}
    valid = [{**step, "arguments": {}} if at in broken else step for at, step in enumerate(steps)]
    interaction = Interaction.model_validate({**whole, "steps": valid})
    for at, arguments in broken.items():
        interaction = updated_at(interaction, ("steps", at, "arguments"), arguments)
    return interaction


def _envelope(events: list[Any]) -> dict[str, Any]:
    whole: dict[str, Any] = {}
    tokens: Counter[str] = Counter()
    has_ended = False
    for event in events:
        whole.update(event.get("interaction", {}))
        if event["event_type"] == "interaction.created":
            has_ended = False
        elif event["event_type"] == "interaction.completed":
            has_ended, usage = True, field(event, "interaction", "usage") or {}
            tokens.update({name: number for name, number in usage.items() if type(number) is int})
        elif event["event_type"] == "error":
            return {**whole, "status": "failed", "errors": [event.get("error", {})]}
    if not has_ended:
        whole = {"id": "", **whole, "status": BROKEN_OFF}
    return {**whole, "usage": {**whole.get("usage", {}), **tokens}}


def _steps(events: list[Any]) -> list[dict[str, Any]]:
    steps: list[tuple[dict[str, Any], list[Any]]] = []
    latest: dict[int, list[Any]] = {}
    for event in events:
        kind, index = event["event_type"], event.get("index")
        if kind == "step.start" or (kind == "step.delta" and index not in latest):
            latest[index] = []
            steps.append((event.get("step", {"type": "model_output"}), latest[index]))
        if kind == "step.delta":
            latest[index].append(event["delta"])
    return [_whole_step(start, deltas) for start, deltas in steps]


def _whole_step(start: dict[str, Any], deltas: list[Any]) -> dict[str, Any]:
    step, lists, arguments = dict(start), Joiner(), []
    lists.add({key: start[key] for key in ("content", "summary") if key in start})
    for delta in deltas:
        kind = delta.get("type")
        if kind == "text" or kind in _MEDIA:
            lists.add({"content": [delta]})
        elif kind == "thought_summary" and "content" in delta:
            lists.add({"summary": [delta["content"]]})
        elif kind == "arguments_delta":
            arguments.append(delta.get("arguments", ""))
        elif kind in ("thought_signature", start.get("type")):  # the latter is a server's tool
            step.update(delta, type=start.get("type"))
    if written := "".join(arguments):
        step["arguments"] = parsed_arguments(written)
    return {**step, **lists.result()}
