"""Pydantic AI's own messages and responses, whichever provider is behind them.

A conversation is a list of `ModelRequest` and `ModelResponse`, each a list of parts. A request's
parts may have different authors, so it is the parts that say who wrote them.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, Literal

from feedback_middleware._support.objects import count, field, is_from, items, updated
from feedback_middleware._types.records import Call, Usage
from feedback_middleware.adapters._base import (
    BROKEN_OFF,
    Adapter,
    Answer,
    Author,
    Bill,
    Finish,
    Messages,
    ToolCall,
    ToolResult,
    broken_arguments,
    parsed_arguments,
    response_failed,
)
from feedback_middleware.adapters._conversation import ConversationAdapter, Correction
from feedback_middleware.adapters._hosted import hosted_calls_in
from feedback_middleware.adapters._layout import COMMON, Layout, marks, names

_ENDINGS: dict[str | None, Finish] = {
    **dict.fromkeys((None, "stop", "tool_call"), "complete"),
    "length": "cut_off",
    "content_filter": "filtered",
}
# These name a protocol that many speak, or a model for tests.
_NO_SELLERS = ("openai", "litellm", "function", "test")
_AUTHORS: dict[str, Author] = {
    "user-prompt": "person",
    "tool-return": "tool",
    "retry-prompt": "tool",
    "system-prompt": "system",
    "instruction": "system",
}


class PydanticAI(Adapter, ConversationAdapter):
    packages = ("pydantic_ai.messages",)
    is_framework = True
    thinking_paths = (("parts",),)
    layout = COMMON | Layout(
        thinking_marks=marks("part_kind", "thinking"),
        labels=names(
            "part_kind tool_kind tool_name model_name provider_name pricing_provider "
            "canonical_system history_digest outcome"
        ),
        ignored=names(
            "provider_url timestamp request_timestamp duration failed_attempts workspace_ref"
        ),
        json=names("args"),
    )

    def owns(self, response: object) -> bool:
        return is_from(response, self.packages) and field(response, "kind") == "response"

    def refuse_unusable(self, response: Any) -> None:
        # The framework has no word for some endings, and then keeps only the provider's.
        if (
            response.finish_reason or field(response, "provider_details", "finish_reason")
        ) == "error":
            raise response_failed({"code": "error", "message": "The server gave up part way."})

    def read(self, response: Any) -> Answer:
        ending = _ENDINGS.get(response.finish_reason, "unfinished")
        if field(response, "provider_details", "refusal"):
            ending = "refused"
        elif response.state == "incomplete":
            ending = BROKEN_OFF
        elif response.state != "complete":
            ending = "unfinished"
        usage = response.usage
        counted = Usage(
            usage.input_tokens,
            usage.output_tokens,
            None if field(usage, "cost") is None else float(usage.cost),
            cache_read_tokens=usage.cache_read_tokens,
            cache_write_tokens=usage.cache_write_tokens,
            reasoning_tokens=count(usage, "output_reasoning_tokens"),
        )
        return Answer(
            response.text or "",
            tuple(map(_tool_call_in, response.tool_calls)),
            ending,
            counted if counted.total_tokens else None,
            response.model_name,
            is_self_hosted=response.provider_name == "ollama",
        )

    def bills(self, response: Any, answer: Answer) -> list[Bill]:
        details = response.provider_details
        seller = field(response, "pricing_provider") or response.provider_name
        return [
            Bill(
                answer.model,
                answer.usage or Usage(),
                {},
                "",
                context={key: field(details, key) for key in ("service_tier", "speed")},
                seller=None if seller in _NO_SELLERS else seller,
                uses={"web_searches": count(response.usage, "web_searches")},
            )
        ]

    def id_of(self, response: Any) -> Any:
        return response.provider_response_id

    def author_of(self, part: object) -> Author | None:
        if not is_from(part, self.packages):
            return None
        return "inside" if self.owns(part) else _AUTHORS.get(field(part, "part_kind"))

    def tool_events(self, message: object) -> Iterator[ToolCall | ToolResult]:
        for part in items(message, "parts") if is_from(message, self.packages) else ():
            if part.part_kind == "tool-call":
                yield _tool_call_in(part)
            elif part.part_kind == "tool-return":
                is_error = part.outcome != "success"
                yield ToolResult(part.tool_call_id, part.model_response_str(), is_error)

    def recognises(self, message: object, call: Call) -> bool:
        return is_from(message, self.packages)

    def as_messages(self, request: Any, call: Call) -> Messages | None:
        is_list = isinstance(request, (list, tuple))
        is_ours = is_list and all(is_from(message, self.packages) for message in request)
        return list(request) if is_ours else None

    def turn(self, role: Literal["user", "assistant"], text: str) -> Any:
        from pydantic_ai.messages import ModelRequest, ModelResponse, TextPart, UserPromptPart

        if role == "user":
            return ModelRequest([UserPromptPart(text)])
        return ModelResponse([TextPart(text)])

    def is_user_turn(self, message: object) -> bool:
        return is_from(message, self.packages) and field(message, "kind") == "request"

    def is_signed(self, block: Any) -> bool:
        if not is_from(block, self.packages) or field(block, "part_kind") != "thinking":
            return False
        return bool(block.signature) and block.provider_name in ("anthropic", "bedrock")

    def extended(self, message: Any, text: str) -> Any:
        """The text joins the last prompt or result, as some servers refuse a turn after either."""
        from pydantic_ai.messages import UserPromptPart

        parts = list(message.parts)
        last = parts[-1] if parts else None
        kind = field(last, "part_kind")
        if last is not None and kind in ("user-prompt", "tool-return"):
            if isinstance(last.content, str):
                content: Any = f"{last.content}\n\n{text}"
            elif kind == "user-prompt" or isinstance(last.content, list):
                content = [*last.content, text]
            else:
                content = [last.content, text]
            return updated(message, parts=[*parts[:-1], updated(last, content=content)])
        return updated(message, parts=[*parts, UserPromptPart(text)])

    def reply(
        self, messages: Messages, response: Any, correction: Correction, signed: bool
    ) -> Messages:
        from pydantic_ai.messages import ModelRequest, ToolReturnPart

        calls = response.tool_calls
        if not (calls or (response.text or "").strip() or hosted_calls_in(response)):
            return self.reply_to_text(messages, "", correction)
        kept = (part for part in response.parts if signed or part.part_kind != "thinking")
        parts = [_as_echo(part, keeps_id=signed) for part in kept]
        while parts[-1].part_kind == "thinking":  # refused without a successor
            parts.pop()
        results = [
            ToolReturnPart(
                call.tool_name,
                correction.as_result(position, broken_arguments(call.args)),
                call.tool_call_id,
                outcome="failed",
            )
            for position, call in enumerate(calls)
        ]
        feedback = ModelRequest(results) if calls else self.turn("user", correction.as_turn)
        return [*messages, updated(response, parts=parts, state="complete"), feedback]


def _tool_call_in(part: Any) -> ToolCall:
    return ToolCall(part.tool_name, parsed_arguments(part.args), part.tool_call_id)


def _as_echo(part: Any, keeps_id: bool) -> Any:
    """Servers refuse arguments that are no JSON object, and an id without its reasoning."""
    if part.part_kind == "tool-call" and broken_arguments(part.args) is not None:
        part = updated(part, args="{}")
    is_droppable = part.part_kind in ("text", "tool-call") and not keeps_id
    return updated(part, id=None) if is_droppable else part


ADAPTER = PydanticAI()
