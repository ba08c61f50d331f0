"""Mistral's own SDK. Its format is Chat Completions, with thinking as blocks of the content."""

from __future__ import annotations

import importlib
import itertools
from collections.abc import Iterator
from typing import Any

from feedback_middleware._support.objects import field, is_from, items
from feedback_middleware._types.records import Call
from feedback_middleware.adapters._base import (
    Answer,
    Bill,
    Messages,
    Path,
    Piece,
    ToolCall,
    ToolResult,
    as_wire,
    text_in,
)
from feedback_middleware.adapters._conversation import Correction
from feedback_middleware.adapters._errors import class_names
from feedback_middleware.adapters._layout import Layout, marks, names
from feedback_middleware.adapters.openai_chat import OpenAIChat, chunk_pieces, joined_chunks


class Mistral(OpenAIChat):
    packages = ("mistralai.",)
    layout = OpenAIChat.layout | Layout(
        thinking_marks=marks("type", "thinking"),
        ignored=names("reference_ids document_url input_audio"),
        tokens=names("prompt_logprobs"),
        settings=names("agent_id guardrails http_headers prompt_mode"),
    )

    def owns(self, response: object) -> bool:
        if not is_from(response, self.packages) or _chunk_in(response) is not None:
            return False
        return hasattr(response, "choices") or hasattr(response, "prefix")

    def refuse_unusable(self, response: object) -> None:
        super().refuse_unusable(_as_chat(response))

    def read(self, response: object) -> Answer:
        return super().read(_as_chat(response))

    def bills(self, response: object, answer: Answer) -> list[Bill]:
        tier = {"service_tier": field(response, "usage", "service_tier")}
        bills = super().bills(response, answer)
        return [bill._replace(context=tier, seller="mistral") for bill in bills]

    def tool_events(self, message: object) -> Iterator[ToolCall | ToolResult]:
        """The adapter for Chat Completions reports these messages' calls already."""
        return iter(())

    def pieces_in(self, chunk: object) -> list[Piece] | None:
        if (inner := _chunk_in(chunk)) is None:
            return None
        return list(chunk_pieces(inner) if inner is chunk else chunk_pieces(inner, "data"))

    def choices_at(self, chunk: object) -> Path | None:
        return ("choices",) if _chunk_in(chunk) is chunk else ("data", "choices")

    def has_ending(self, chunk: object) -> bool:
        return super().has_ending(_chunk_in(chunk))

    def read_chunk(self, chunk: object) -> Answer | None:
        return None if (inner := _chunk_in(chunk)) is None else super().read(inner)

    def assemble(self, chunks: list[Any]) -> Any:
        whole = joined_chunks(list(map(_chunk_in, chunks)))
        self.refuse_unusable(whole)
        for message in (choice["message"] for choice in whole["choices"]):
            if isinstance(message.get("content"), list):
                message["content"] = self._with_thoughts_joined(message["content"])
        # The clients for Azure and for Google Cloud have classes of their own.
        models = importlib.import_module(type(chunks[-1]).__module__.rpartition(".")[0])
        blanks = {"id": "", "model": "", "created": 0, "usage": {}}
        return models.ChatCompletionResponse.model_validate({**blanks, **whole})

    def _with_thoughts_joined(self, blocks: list[Any]) -> list[Any]:
        """A stream sends a block for each token of thinking."""
        content = []
        for is_thinking, group in itertools.groupby(blocks, self.layout.is_thinking):
            run = list(group)
            if is_thinking:
                text = "".join(text_in(block["thinking"]) for block in run)
                run = [{**run[-1], "thinking": [{"type": "text", "text": text}]}]
            content += run
        return content

    def is_transient(self, error: BaseException) -> bool | None:
        is_silent = is_from(error, self.packages) and "NoResponseError" in class_names(error)
        return True if is_silent else None

    def recognises(self, message: object, call: Call) -> bool:
        return field(message, "prefix") is True

    def reply(
        self, messages: Messages, response: object, correction: Correction, signed: bool
    ) -> Messages:
        messages, prefix = _without_prefix(messages)
        follow_up = super().reply(messages, _as_chat(response), correction, signed)
        blocks = items(_as_chat(response), "choices", 0, "message", "content")
        if signed and (thoughts := [as_wire(b) for b in blocks if self.layout.is_thinking(b)]):
            echo = next(m for m in reversed(follow_up) if m["role"] == "assistant")
            said = [{"type": "text", "text": echo["content"]}] if "content" in echo else []
            echo["content"] = thoughts + said
        return follow_up + prefix

    def reply_to_text(self, messages: Messages, text: str, correction: Correction) -> Messages:
        messages, prefix = _without_prefix(messages)
        begun = text_in(field(prefix, 0, "content"))
        return (
            super().reply_to_text(messages, begun + text.removeprefix(begun), correction) + prefix
        )


def _chunk_in(chunk: object) -> Any:
    """The SDK wraps each chunk in an event, which a generator may have taken off."""
    if not is_from(chunk, Mistral.packages):
        return None
    inner = field(chunk, "data") or chunk
    return inner if type(inner).__name__ == "CompletionChunk" else None


def _as_chat(response: Any) -> Any:
    """A bare message, or the several messages of a turn in which the server ran tools, as one."""
    if hasattr(response, "prefix"):
        return {"choices": [{"message": response}]}
    choice = field(response, "choices", 0)
    if field(choice, "message") or not (turns := items(choice, "messages")):
        return response
    answered = {field(turn, "tool_call_id") or None for turn in turns} - {None}
    message = {
        "content": "".join(text_in(turn.content) for turn in turns if turn.role != "tool"),
        "tool_calls": [c for t in turns for c in items(t, "tool_calls") if c.id not in answered],
    }
    choices = [{"message": message, "finish_reason": choice.finish_reason}]
    return {"choices": choices, "model": response.model, "usage": response.usage}


def _without_prefix(messages: Messages) -> tuple[Messages, Messages]:
    """An answer repeats the prefix that it was given. A prefix may only be the last message."""
    has_prefix = bool(messages) and field(messages[-1], "prefix") is True
    return (messages[:-1], messages[-1:]) if has_prefix else (messages, [])


ADAPTER = Mistral()
