"""OpenAI's legacy `completions.create`, which continues a prompt. Local servers have it too."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from feedback_middleware._support.objects import field, fields_of, is_from, items
from feedback_middleware._types.records import Call
from feedback_middleware.adapters._base import (
    Answer,
    Messages,
    Piece,
    ToolCall,
    ToolResult,
    as_wire,
    stream_ended_early,
)
from feedback_middleware.adapters._layout import Layout, names
from feedback_middleware.adapters.openai_chat import OpenAIChat, joined_chunks


class OpenAICompletions(OpenAIChat):
    """It is read as a chat response. A chunk has the same shape as a response."""

    packages = ("openai.types.completion",)
    layout = OpenAIChat.layout | Layout(tokens=names("prompt_logprobs token_ids"))

    def owns(self, response: Any) -> bool:
        kind = type(response).__name__
        if is_from(response, self.packages):  # Azure's filter notes do not say what they are
            return kind == "Completion"
        choice = field(response, "choices", 0)
        is_chat = kind.startswith("Chat") or field(choice, "message") or field(choice, "delta")
        return field(response, "object") == "text_completion" and not is_chat

    def read(self, response: Any) -> Answer:
        return super().read(_as_chat(response, "message"))

    def tool_events(self, message: Any) -> Iterator[ToolCall | ToolResult]:
        """A prompt has no calls."""
        return iter(())

    def pieces_in(self, chunk: Any) -> list[Piece] | None:
        if not self.owns(chunk):
            return None
        return [
            Piece("text", ("choices", position, "text"), field(choice, "index") or 0)
            for position, choice in enumerate(items(chunk, "choices"))
        ]

    def read_chunk(self, chunk: Any) -> Answer | None:
        return None

    def assemble(self, chunks: list[Any]) -> Any:
        whole = joined_chunks([_as_chat(as_wire(chunk), "delta") for chunk in chunks])
        whole["object"] = "text_completion"
        self.refuse_unusable(whole)
        if not whole["choices"] or not all(c["finish_reason"] for c in whole["choices"]):
            raise stream_ended_early()
        for choice in whole["choices"]:
            choice["text"] = choice.pop("message").get("content", "")
        is_sdks = is_from(chunks[-1], self.packages)
        return type(chunks[-1]).construct(**whole) if is_sdks else whole

    def as_messages(self, request: Any, call: Call) -> Messages | None:
        """The feedback is written into the prompt, as for any function of a string."""
        return None


def _as_chat(response: Any, key: str) -> dict[str, Any]:
    choices = [
        {**fields_of(choice), key: {"content": field(choice, "text") or ""}}
        for choice in items(response, "choices")
    ]
    return {**fields_of(response), "choices": choices}


ADAPTER = OpenAICompletions()
