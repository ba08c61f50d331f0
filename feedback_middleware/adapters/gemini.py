"""Gemini, through google-genai's `generate_content` and `chats`.

The SDK runs Python functions by itself, in rounds. What it has run is never said not to have run,
and an answer needs more than the text of those rounds. Where that cannot be known, the call fails.
"""

from __future__ import annotations

import enum
import itertools
import json
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Literal

from feedback_middleware._callables.arguments import Invocation
from feedback_middleware._callables.maybe_async import layers_of, receiver_from
from feedback_middleware._support.objects import count, field, is_from, items, updated, updated_at
from feedback_middleware._support.runtime import frames_of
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
    is_type,
    response_failed,
)
from feedback_middleware.adapters._conversation import ConversationAdapter, Correction
from feedback_middleware.adapters._errors import failure_to_parse, nothing_to_parse, seconds
from feedback_middleware.adapters._hosted import hosted_calls_in
from feedback_middleware.adapters._layout import COMMON, Layout, marks, names
from feedback_middleware.exceptions import ResponseFailed, RetryableFailure

_ENDINGS: dict[Any, Finish] = {
    None: "complete",
    "STOP": "complete",
    "FINISH_REASON_UNSPECIFIED": "complete",
    "MAX_TOKENS": "cut_off",
    BROKEN_OFF: BROKEN_OFF,
    "MALFORMED_FUNCTION_CALL": "malformed",
    "MALFORMED_RESPONSE": "malformed",
    "UNEXPECTED_TOOL_CALL": "malformed",
    "TOO_MANY_TOOL_CALLS": "malformed",
    "CONTINUATION": "unfinished",
    "OTHER": "unfinished",
}
#: The SDK's default for `maximum_remote_calls`.
_MOST_ROUNDS = 10


class Gemini(StreamAdapter, ConversationAdapter, ErrorAdapter):
    packages = ("google.genai",)
    choices_field = "candidates"
    layout = COMMON | Layout(
        thinking_marks=marks("thought", True),
        labels=names("model_version language outcome"),
        ignored=names(
            "thought_signature sdk_http_response usage_metadata create_time safety_ratings "
            "continuation_token search_entry_point model_status"
        ),
        echoed=names("automatic_function_calling_history"),
        references=names("file_uri"),
        data=names("args response parsed"),
        tokens=names("logprobs_result"),
        instructions=names("system_instruction"),
        settings=names(
            "http_options response_schema response_json_schema response_mime_type tool_config "
            "safety_settings thinking_config cached_content response_modalities speech_config"
        ),
    )

    def owns(self, response: object) -> bool:
        return is_from(response, "google.genai") and hasattr(response, "prompt_feedback")

    def refuse_unusable(self, response: Any) -> None:
        # The SDK drops an error that comes with status 200, and leaves this.
        if not (response.candidates or response.prompt_feedback or response.usage_metadata):
            raise response_failed({"code": "no_candidates", "message": "It holds no answer."})

    def read(self, response: Any) -> Answer:
        parts = _parts(response)
        reason = field(response, "candidates", 0, "finish_reason")
        # The list of reasons grows, mostly by new filters.
        ending = _ENDINGS.get(getattr(reason, "value", reason), "filtered")
        if ending != BROKEN_OFF and field(response, "prompt_feedback", "block_reason"):
            ending = "filtered"
        usage = response.usage_metadata
        thoughts = count(usage, "thoughts_token_count")
        return Answer(
            "".join(part.text for part in parts if part.text and not part.thought),
            tuple(tool_call_in(part.function_call) for part in parts if part.function_call),
            ending,
            usage
            and Usage(
                count(usage, "prompt_token_count") + count(usage, "tool_use_prompt_token_count"),
                count(usage, "candidates_token_count") + thoughts,
                cache_read_tokens=count(usage, "cached_content_token_count"),
                reasoning_tokens=thoughts,
            ),
            response.model_version,
        )

    def parse_failure(self, reply: Reply, sent: Invocation) -> RetryableFailure | None:
        response, answer = reply.raw, reply.answer
        config = None if response is None else sent.arguments.get("config")
        is_ignored = field(config, "automatic_function_calling", "ignore_call_history")
        # With no history, only what is said after the last call shows that a last round came.
        if not is_ignored or field(_said_in([_content_of(response)]), -1, "function_call"):
            _refuse_unknown_runs(response, sent.function, config)
        schema = _schema_in(config)
        if schema is None or answer is None or response.parsed is not None:
            return None
        is_json = field(config, "response_mime_type") == "application/json"
        if (failure := nothing_to_parse(answer)) or answer.tool_calls or not is_json:
            return failure
        try:  # the SDK keeps its error to itself, and does not parse a stream at all
            _parsed(answer.text, schema)
        except ValueError as error:
            return failure_to_parse(answer, error)
        return None

    def parsed_anew(self, response: Any, sent: Invocation) -> Any:
        schema = _schema_in(sent.arguments.get("config"))
        if schema is None and response.parsed is not None:  # the function has set it itself
            schema = type(response.parsed)
        if schema is None:
            return response
        try:
            return updated(response, parsed=_parsed(self.read(response).text, schema))
        except ValueError:
            return updated(response, parsed=None)

    def bills(self, response: Any, answer: Answer) -> list[Bill]:
        if (usage := answer.usage) is None:
            return []
        counts = response.usage_metadata.model_dump(mode="json", by_alias=True, exclude_none=True)
        data = {"modelVersion": None, "usageMetadata": counts}
        # A search is billed by the query or by the prompt, and the first of each day are free.
        grounded = (field(each, "grounding_metadata") for each in items(response, "candidates"))
        uses = {"groundings": sum(bool(field(each, "web_search_queries")) for each in grounded)}
        return [Bill(response.model_version, usage, data, "google", uses=uses)]

    def author_of(self, part: object) -> Author | None:
        if field(part, "function_response"):
            return "tool"
        role = field(part, "role")
        is_turn = _is_turn(part) and (role or is_from(part, self.packages) or _is_bare_turn(part))
        return author_by_role(role or "user") if is_turn else None

    def pieces_in(self, chunk: object) -> list[Piece] | None:
        if not self.owns(chunk):
            return None
        return [
            Piece("text", ("candidates", at, "content", "parts", i, "text"), candidate.index or 0)
            for at, candidate in enumerate(items(chunk, "candidates"))
            for i, part in enumerate(items(candidate, "content", "parts"))
            if not part.thought
        ] + [Piece("copy", ("parsed",), "parsed")]

    def has_ending(self, chunk: object) -> bool:
        return any(candidate.finish_reason for candidate in items(chunk, "candidates"))

    def as_settled_by(self, function: object, chunks: list[Any]) -> list[Any]:
        if (chat := _chat_of(function)) is None:
            return chunks
        from google.genai.types import Candidate

        # A chat's chunks have no history, but the chat keeps the content of each.
        history = chat.get_history()
        contents = [_content_of(chunk) for chunk in chunks]
        answered = history[: _last_sent_in(history) + 1]
        dropped = _dropped_rounds(contents, history)
        if not (interim := _places_of(answered, contents) + _places_of(dropped, contents)):
            return chunks
        shown = [*answered, *dropped] if _places_of(history, contents) else dropped
        if dropped:
            results = [{"function_response": {"name": call.name}} for call in _calls_in(dropped)]
            shown = [*shown, _as_turn(results)]
        # From here on they get a history, as those of `generate_content_stream` do.
        last_round = min(_places_of(history[len(answered) :], contents), default=max(interim) + 1)
        later = [updated(chunks[0], candidates=[Candidate()]), *chunks[last_round:]]
        return chunks[:last_round] + [
            updated(chunk, automatic_function_calling_history=shown) for chunk in later
        ]

    def assemble(self, chunks: list[Any]) -> Any:
        last = chunks[-1]
        usage = next((c.usage_metadata for c in reversed(chunks) if c.usage_metadata), None)
        is_blocked = field(last, "prompt_feedback", "block_reason")
        if is_blocked and not any(chunk.candidates for chunk in chunks):  # in its first round
            return last
        by_index: dict[int, list[Any]] = {}
        last_rounds: dict[int, int] = {}
        had_history = False
        for chunk in chunks:
            # Once the SDK has run the calls of one answer, it streams the next, with a history.
            has_history = bool(chunk.automatic_function_calling_history)
            for candidate in items(chunk, "candidates"):
                pieces = by_index.setdefault(candidate.index or 0, [])
                has_ended = has_history and pieces and pieces[-1].finish_reason
                has_ended_in_calls = has_ended and _calls_in(piece.content for piece in pieces)
                if has_history and pieces and (has_ended_in_calls or not had_history):
                    pieces[:] = map(_as_answered, pieces)
                    last_rounds[candidate.index or 0] = len(pieces)
                pieces.append(candidate)
                had_history = has_history
        for index, pieces in by_index.items():
            latest = [piece.content for piece in pieces if piece.content][-1:]
            if _places_of(items(last, "automatic_function_calling_history"), latest):
                pieces[:] = map(_as_answered, pieces)  # the last round had no candidate
                last_rounds[index] = len(pieces)
        candidates = [
            _whole_candidate(pieces, last_rounds.get(index, 0))
            for index, pieces in sorted(by_index.items())
        ]
        return updated(last, candidates=candidates or [_whole_candidate([])], usage_metadata=usage)

    def is_transient(self, error: BaseException) -> bool | None:
        violations = (v for detail in _details(error) for v in items(detail, "violations"))
        is_used_up = any(
            "PerDay" in str(field(v, "quotaId")) or str(field(v, "quotaValue")) == "0"
            for v in violations
        )
        return False if is_used_up else None

    def retry_delay(self, error: BaseException) -> float | None:
        delays = (seconds(field(detail, "retryDelay")) for detail in _details(error))
        return next((delay for delay in delays if delay is not None), None)

    def tool_events(self, message: object) -> Iterator[ToolCall | ToolResult]:
        for part in items(message, "parts"):
            if call := field(part, "function_call"):
                yield tool_call_in(call)
            if result := field(part, "function_response"):
                error = field(result, "response", "error")
                said = str(error or field(result, "response"))
                yield ToolResult(field(result, "id") or field(result, "name"), said, bool(error))

    def recognises(self, message: object, call: Call) -> bool:
        is_part = call.request_arg == "contents" and field(message, "role") is None
        return _is_turn(message) or is_from(message, "google.genai") or is_part

    def as_messages(self, request: object, call: Call) -> Messages | None:
        parts = list(request) if isinstance(request, (list, tuple)) else [request]
        is_ours = all(self.recognises(part, call) or isinstance(part, str) for part in parts)
        if isinstance(request, str) and call.request_arg != "contents":
            return None
        return parts if is_ours else None

    def turn(self, role: Literal["user", "assistant"], text: str) -> Any:
        return {"role": "model" if role == "assistant" else role, "parts": [{"text": text}]}

    def reply(
        self, messages: Messages, response: Any, correction: Correction, signed: bool
    ) -> Messages:
        # Signatures are kept even when not `signed`: a function call is refused without its own.
        parts = [part for part in _parts(response) if signed or not part.thought]
        has_said = any(part.function_call or (part.text and not part.thought) for part in parts)
        by_itself = updated(response, automatic_function_calling_history=None)
        if not (has_said or hosted_calls_in(by_itself)):
            return self.reply_to_text(messages, "", correction)
        echo = updated(response.candidates[0].content, parts=parts, role="model")
        return [*messages, echo, {"role": "user", "parts": self._feedback(response, correction)}]

    def restate(self, messages: Messages, text: str) -> Messages:
        if self._ends_in_bare_part(messages):
            return [*messages, text]
        return super().restate(messages, text)

    def end_with(self, messages: Messages, text: str) -> Messages:
        if self._ends_in_bare_part(messages):
            return [*messages, text]
        return super().end_with(messages, text)

    def _ends_in_bare_part(self, messages: Messages) -> bool:
        """Bare parts merge into one user turn, which may not hold both results and text."""
        return bool(messages) and not (_is_turn(messages[-1]) or self.is_result(messages[-1]))

    def is_result(self, message: object) -> bool:
        return bool(field(field(message, "parts", -1) or message, "function_response"))

    def is_user_turn(self, message: object) -> bool:
        if not _is_turn(message):
            return isinstance(message, str)
        is_results = any(field(part, "function_response") for part in items(message, "parts"))
        return field(message, "role") in ("user", None) and not is_results

    def extended(self, message: Any, text: str) -> Any:
        if isinstance(message, str):
            return f"{message}\n\n{text}"
        if self.is_result(message):
            part = ("parts", len(items(message, "parts")) - 1) if _is_turn(message) else ()
            path = (*part, "function_response", "response")
            result = field(message, *path) or {}
            key = next(key for n in itertools.count() if (key := "note" + "_" * n) not in result)
            return updated_at(message, path, {**result, key: text})
        if isinstance(message, Mapping):
            return {**message, "parts": [*message["parts"], {"text": text}]}
        from google.genai.types import Part

        return updated(message, parts=[*message.parts, Part(text=text)])

    def has_own_messages(self, message: object) -> bool:
        return field(message, "parts") is not None

    def is_server_held(self, arguments: Mapping[str, Any], function: object) -> bool:
        return _chat_of(function) is not None

    def continuation(
        self, request: object, response: Reply, correction: Correction, call: Call
    ) -> Any:
        if response.adapter is not self:
            return None
        if (chat := _chat_of(call.function)) is not None:
            if (turn := _forgotten_by(chat)) is None:
                parts = self._feedback(response.raw, correction)
            else:
                parts = self.extended(turn, correction.as_turn).parts
            _require_pairs(chat, parts)
            if turn is not None and isinstance(request, str) and not self.is_result(turn):
                return None  # a text can quote the answer too
            return parts  # a chat takes no list of turns
        _refuse_unknown_runs(response.raw, call.function, call.arguments.get("config"))
        # The SDK ran tools by itself. Without these turns, it would run them again.
        ran = items(response.raw, "automatic_function_calling_history")
        has_run = any(field(p, "function_response") for turn in ran for p in items(turn, "parts"))
        if has_run and self.as_messages(request, call) is not None:
            return self.reply(ran, response.raw, correction, signed=True)
        return None

    def resumption(self, error: BaseException, text: str, call: Call) -> Any:
        chat = _chat_of(call.function)
        if chat is None or not _calls_in(_last_answer_in(chat.get_history(curated=True))):
            return None
        # A chat records results only once they are answered. Until then, only its frame has them.
        frames = frames_of(error, "google.genai.chats")
        unsent = next((frame.f_locals.get("user_input") for frame in frames), None)
        parts = self.extended(unsent, text).parts if self.is_result(unsent) else []
        _require_pairs(chat, parts, error)
        return parts

    def _feedback(self, response: object, correction: Correction) -> list[Any]:
        from google.genai.types import FunctionResponse, Part

        results = [
            FunctionResponse(
                name=call.name, id=call.id, response={"error": correction.as_result(i)}
            )
            for i, call in enumerate(self.read(response).tool_calls)
        ]
        return [Part(function_response=result) for result in results] or [
            Part(text=correction.as_turn)
        ]


def tool_call_in(call: object) -> ToolCall:
    return ToolCall(field(call, "name"), field(call, "args") or {}, field(call, "id"))


def _content_of(response: object) -> Any:
    return field(response, "candidates", 0, "content")


def _parts(response: object) -> list[Any]:
    return items(_content_of(response), "parts")


def _is_turn(message: object) -> bool:
    return isinstance(field(message, "parts"), list)


def _is_bare_turn(message: object) -> bool:
    """Someone's own record may have a list of `parts` too."""
    return (
        isinstance(message, Mapping)
        and len(message) == 1
        and bool(field(message, "parts", 0, "text"))
    )


def _schema_in(config: object) -> Any:
    return field(config, "response_schema") or field(config, "response_json_schema")


def _parsed(text: str, schema: Any) -> Any:
    import pydantic

    if isinstance(schema, type) and issubclass(schema, enum.Enum) and not text.startswith('"'):
        return schema(text)
    return pydantic.TypeAdapter(schema).validate_json(text) if is_type(schema) else json.loads(text)


def _details(error: BaseException) -> list[Any]:
    return items(error, "details", "error", "details")


def _chat_of(function: object) -> Any:
    """The chat whose method this is, or None."""
    return receiver_from(function, "google.genai.chats")


def _last_sent_in(history: list[Any]) -> int:
    return max((at for at, turn in enumerate(history) if turn.role != "model"), default=0)


def _forgotten_by(chat: Any) -> Any:
    """Its last message or tool results, if the answer to them was empty or broken off."""
    history, kept = chat.get_history(), chat.get_history(curated=True)
    is_kept = not history or (kept and kept[-1] is history[-1])
    if is_kept:
        return None
    # Results cannot be sent again if it has forgotten their calls too.
    has_calls = _calls_in(_last_answer_in(kept))
    return history[_last_sent_in(history)] if has_calls else _since_the_person(history)[0]


def _last_answer_in(history: list[Any]) -> list[Any]:
    return history[_last_sent_in(history) + 1 :]


def _as_turn(parts: list[Any]) -> Any:
    from google.genai.types import Content

    return Content(role="user", parts=parts)


def _calls_in(turns: Iterable[object]) -> list[Any]:
    parts = (part for turn in turns for part in items(turn, "parts"))
    return [part.function_call for part in parts if part.function_call]


def _results_in(turn: object) -> int:
    return sum(bool(field(part, "function_response")) for part in items(turn, "parts"))


def _since_the_person(history: list[Any]) -> list[Any]:
    own = (at for at, turn in enumerate(history) if turn.role != "model" and not _results_in(turn))
    return history[max(own, default=0) :]


def _places_of(turns: list[Any], contents: list[Any]) -> list[int]:
    ids = set(map(id, turns))
    return [at for at, content in enumerate(contents) if id(content) in ids]


def _dropped_rounds(contents: list[Any], history: list[Any]) -> list[Any]:
    """If a round ends in a chunk with no content, a sync chat runs its calls and keeps nothing."""
    end = max((at for at, content in enumerate(contents) if content is None), default=0)
    kept = set(map(id, history))
    dropped = [content for content in contents[:end] if content and id(content) not in kept]
    return dropped if _calls_in(dropped) else []


def _require_pairs(chat: Any, parts: list[Any], cause: BaseException | None = None) -> None:
    """With these parts as its next message, each call in the chat must have one result."""
    unanswered = 0
    for turn in [*_since_the_person(chat.get_history(curated=True)), _as_turn(parts)]:
        if turn.role == "model":
            unanswered += len(_calls_in([turn]))
        elif _results_in(turn) == unanswered:
            unanswered = 0
        else:
            raise ResponseFailed(
                "Gemini's chat has lost a function's call or its result, so it cannot be asked "
                "again. The function may have run. Start a new chat, and tell it what was done.",
                code="history_lost",
            ) from cause


def _refuse_unknown_runs(response: object, function: object, config: object) -> None:
    """Only a history shows that calls were run. It may be turned off, or a stream's not come."""
    tools, settings = items(config, "tools"), field(config, "automatic_function_calling")
    own = {getattr(tool, "__name__", "") for tool in tools if callable(tool)}
    if not own or field(settings, "disable"):
        return
    if any(field(tool, "function_declarations") or field(tool, "mcp_servers") for tool in tools):
        return  # the SDK then runs nothing
    called = {getattr(layer, "__name__", None) for layer in layers_of(function)}
    if "generate_content_stream" in called:
        names = own & {call.name for call in _calls_in([_content_of(response)])}
    elif "generate_content" in called and field(settings, "ignore_call_history"):
        names = own
    else:
        return
    history = _since_the_person(items(response, "automatic_function_calling_history"))
    rounds = 1 + sum(bool(_results_in(turn)) for turn in history)
    most = field(settings, "maximum_remote_calls")
    if names and rounds < (_MOST_ROUNDS if most is None else most):
        raise ResponseFailed(
            f"Gemini's SDK may have run {', '.join(sorted(names))}, but the answer shows no "
            f"result, so the model is not asked again. Leave out any ignore_call_history.",
            code="history_lost",
        )


def _as_answered(piece: Any) -> Any:
    """Without its calls, which are not open any more, and its ending, which is not the stream's."""
    said = [part for part in items(piece, "content", "parts") if not part.function_call]
    content = piece.content and updated(piece.content, parts=said)
    return updated(piece, content=content, finish_reason=None)


def _whole_candidate(pieces: list[Any], last_round: int = 0) -> Any:
    """The pieces before `last_round` are of rounds whose calls the SDK has run."""
    from google.genai.types import Candidate, Content

    # An ending that more text follows was that of an earlier request.
    said = [at for at, piece in enumerate(pieces) if _has_text(piece)]
    ended = [piece for piece in pieces[max(said, default=0) :] if piece.finish_reason]
    contents = [piece.content for piece in pieces]
    is_only_interim = _said_in(contents[:last_round]) and not _said_in(contents[last_round:])
    if not ended or (is_only_interim and ended[-1].finish_reason != "MAX_TOKENS"):
        ended = [updated(pieces[-1] if pieces else Candidate(), finish_reason=BROKEN_OFF)]
    parts: list[Any] = []
    streamed = (part for piece in pieces for part in items(piece, "content", "parts"))
    for is_text, group in itertools.groupby(streamed, _is_bare_text):
        run = list(group)  # a signature stays on the part that it came with
        parts += [updated(run[-1], text="".join(part.text for part in run))] if is_text else run
    return updated(ended[-1], content=Content(role="model", parts=parts))


def _said_in(turns: list[Any]) -> list[Any]:
    """The parts that can be an answer, which thinking and white space cannot."""
    parts = (part for turn in turns for part in items(turn, "parts") if not part.thought)
    return [part for part in parts if part.function_call or (part.text or "").strip()]


def _has_text(piece: object) -> bool:
    return any(part.text for part in items(piece, "content", "parts"))


def _is_bare_text(part: Any) -> bool:
    return part.text is not None and not part.thought and not part.thought_signature


ADAPTER = Gemini()
