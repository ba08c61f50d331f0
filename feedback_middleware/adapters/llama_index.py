"""LlamaIndex LLMs.

A response wraps the provider's own, which alone says how the answer ended. Each chunk repeats the
whole answer so far.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, Literal

from feedback_middleware._support.objects import (
    count,
    field,
    is_from,
    is_model,
    items,
    updated,
    updated_at,
)
from feedback_middleware._types.records import Call, Usage
from feedback_middleware.adapters._base import (
    Answer,
    Author,
    Bill,
    Messages,
    Piece,
    StreamAdapter,
    ToolCall,
    ToolResult,
    author_by_role,
    broken_arguments,
    parsed_arguments,
)
from feedback_middleware.adapters._conversation import ConversationAdapter, Correction, unsigned
from feedback_middleware.adapters._layout import COMMON, Layout, marks, names
from feedback_middleware.adapters._registry import (
    adapters_of,
    all_adapters,
    any_layout,
    identify,
    owner_of,
)
from feedback_middleware.adapters._streams import assemble


class LlamaIndex(StreamAdapter, ConversationAdapter):
    packages = ("llama_index.core.base.llms",)
    is_framework = True
    thinking_paths = (("blocks",), ("message", "blocks"))
    layout = COMMON | Layout(
        thinking_marks=marks("block_type", "thinking"),
        labels=names("block_type image_mimetype document_mimetype"),
        references=names("path"),
        media=names("image audio video"),
        thinking=names("thinking_delta"),
        json=names("tool_kwargs"),
    )

    def owns(self, response: object) -> bool:
        return is_from(response, "llama_index") and hasattr(response, "delta")

    def inner(self, response: Any) -> Any:
        return response.raw

    def refuse_unusable(self, response: Any) -> None:
        if provider := owner_of(response.raw):
            provider.refuse_unusable(response.raw)

    def read(self, response: Any) -> Answer:
        # Only the provider's own response says how the answer ended.
        provider = owner_of(response.raw)
        raw = provider.read(response.raw) if provider else Answer("")
        counts = response.additional_kwargs
        reported = Usage(count(counts, "prompt_tokens"), count(counts, "completion_tokens"))
        return raw._replace(
            text=field(response, "message", "content") or field(response, "text") or "",
            tool_calls=tool_calls_in(field(response, "message")),
            usage=raw.usage or (reported if reported.total_tokens else None),
            model=raw.model or field(response.raw, "model"),
        )

    def bills(self, response: Any, answer: Answer) -> list[Bill]:
        inner = identify(response.raw)
        if inner.adapter is None or inner.answer is None or inner.answer.usage is None:
            return []
        return inner.adapter.bills(inner.raw, inner.answer)

    def layout_of(self, value: object) -> Layout | None:
        if super().layout_of(value) is None:
            return None
        raw = field(value, "raw")
        is_parsed = is_model(raw) and not any(a.layout_of(raw) for a in all_adapters())
        return any_layout() | Layout(data=names("raw")) if is_parsed else any_layout()

    def author_of(self, part: object) -> Author | None:
        return author_by_role(field(part, "role")) if is_from(part, self.packages) else None

    def pieces_in(self, chunk: Any) -> list[Piece] | None:
        if not self.owns(chunk):
            return None
        if chunk.delta is None:  # a whole answer, or a draft of one
            return []
        pieces = [
            Piece("text", ("delta",), 0),
            Piece("snapshot", ("text",), 0),
            Piece("copy", ("raw",)),
            Piece("copy", ("message", "additional_kwargs", "tool_calls"), "calls"),
        ]
        for at, block in enumerate(items(chunk, "message", "blocks")):
            if block.block_type == "text":
                pieces.append(Piece("snapshot", ("message", "blocks", at, "text"), 0))
            elif block.block_type == "tool_call":
                path = "message", "blocks", at, "tool_kwargs"
                pieces.append(Piece("copy", path, ("call", block.tool_call_id or at)))
        return pieces

    def has_ending(self, chunk: Any) -> bool:
        providers = (a for a in adapters_of(StreamAdapter) if a.pieces_in(chunk.raw) is not None)
        return any(provider.has_ending(chunk.raw) for provider in providers)

    def unsigned_chunk(self, chunk: object, left_out: list[int]) -> Any:
        return unsigned(chunk)

    def is_signed(self, block: object) -> bool:
        is_thinking = field(block, "block_type") == "thinking"
        return is_thinking and bool(field(block, "additional_information", "signature"))

    def has_own_messages(self, message: object) -> bool:
        return is_from(message, "llama_index")

    def assemble(self, chunks: list[Any]) -> Any:
        # Each chunk holds the whole answer so far, but only its own piece of the raw stream.
        pieces = [_without_calls(chunk.raw) for chunk in chunks if chunk.raw is not None]
        raw = assemble(pieces) if pieces else None
        return updated(chunks[-1], raw=raw) if owner_of(raw) else chunks[-1]

    def tool_events(self, message: Any) -> Iterator[ToolCall | ToolResult]:
        if is_from(message, "llama_index"):
            yield from tool_calls_in(message)
            if call_id := field(message, "additional_kwargs", "tool_call_id"):
                yield ToolResult(call_id, message.content or "")

    def recognises(self, message: object, call: Call) -> bool:
        return is_from(message, "llama_index") and hasattr(message, "blocks")

    def as_messages(self, request: Any, call: Call) -> Messages | None:
        is_list = isinstance(request, (list, tuple))
        return list(request) if is_list and all(self.recognises(m, call) for m in request) else None

    def turn(self, role: Literal["user", "assistant"], text: str) -> Any:
        from llama_index.core.llms import ChatMessage

        return ChatMessage(role=role, content=text)

    def extended(self, message: Any, text: str) -> Any:
        from llama_index.core.llms import TextBlock

        return updated(message, blocks=[*message.blocks, TextBlock(text=f"\n\n{text}")])

    def reply(
        self, messages: Messages, response: object, correction: Correction, signed: bool
    ) -> Messages:
        from llama_index.core.llms import ChatMessage

        answer, echo = self.read(response), field(response, "message")
        if echo is None or not (answer.tool_calls or answer.text.strip()):
            return self.reply_to_text(messages, answer.text, correction)
        if not signed:
            echo = updated(echo, blocks=[b for b in echo.blocks if b.block_type != "thinking"])
        calls = [block for block in echo.blocks if block.block_type == "tool_call"]
        broken = [broken_arguments(call.tool_kwargs) for call in calls]
        if any(text is not None for text in broken):
            echo = _with_valid_arguments(echo)
        results = [
            ChatMessage(
                role="tool",
                content=correction.as_result(i, broken[i]),
                additional_kwargs={"tool_call_id": call.id},
            )
            for i, call in enumerate(answer.tool_calls)
        ]
        return [*messages, echo, *(results or [self.turn("user", correction.as_turn)])]


def _with_valid_arguments(message: Any) -> Any:
    """Servers that parse their history refuse arguments that are not a JSON object."""
    blocks = [
        updated(block, tool_kwargs="{}") if broken_arguments(field(block, "tool_kwargs")) else block
        for block in message.blocks
    ]
    others = {key: part for key, part in message.additional_kwargs.items() if key != "tool_calls"}
    return updated(message, blocks=blocks, additional_kwargs=others)


def tool_calls_in(message: object) -> tuple[ToolCall, ...]:
    return tuple(
        ToolCall(block.tool_name, parsed_arguments(block.tool_kwargs), block.tool_call_id)
        for block in items(message, "blocks")
        if block.block_type == "tool_call"
    )


def _without_calls(raw: object) -> Any:
    """LlamaIndex adds a call's later pieces to its first in place, so joining would repeat them."""
    path = "choices", 0, "delta", "tool_calls"
    return updated_at(raw, path, None) if field(raw, *path) else raw


ADAPTER = LlamaIndex()
