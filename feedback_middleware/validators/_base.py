"""What the built-in validators share.

`read_answer` gives any output as text and tool calls, within the size limits. Reasoning that a
model writes between tags is not its answer, and `without_thinking` removes it. `Requirement` is the
base of the checks whose feedback is one sentence.
"""

from __future__ import annotations

import json
import re
from collections.abc import Collection, Iterable, Iterator
from typing import Any, TypeVar

from feedback_middleware._checks.check import Check
from feedback_middleware._support.text import FEEDBACK_LIMIT, shortened, within_size
from feedback_middleware._types.failures import Rejection
from feedback_middleware._types.records import Call
from feedback_middleware._types.steps import AgentStep
from feedback_middleware.adapters._api import (
    UNFINISHED,
    Answer,
    identify,
    is_response,
    last_turn_in,
    texts_in,
    tool_calls_of,
    usable_answer_of,
)
from feedback_middleware.exceptions import ConfigurationError, RetryableFailure

Failure = TypeVar("Failure", bound=RetryableFailure)

_MAY_HOLD_TURNS = (list, tuple, dict)
_WRITTEN = (str, bytes, type(None))
_WANTED_INSTEAD = {
    "refused": "Answer the parts of the request that you can.",
    "filtered": "Answer in words that a content filter will accept.",
    "malformed": "Follow the required format exactly.",
}

_TAG = re.compile(
    r"</?(?:seed:)?(?P<name>think|thinking|thought|reasoning)>|\[/?THINK\]|◁/?think▷", re.IGNORECASE
)
# These are ordinary XML too, so they count only at the start of the text.
_ONLY_WHEN_LEADING = ("thought", "reasoning")
# A tag is only spoken of in a JSON string, in a code block, or between quotes of its own.
_TAG_OR_QUOTATION = re.compile(
    r"""
      (?:\A|[:\[,{])\s{0,99}"[^"\\]*(?:\\.[^"\\]*)*"(?=\s{0,99}(?:[,:}\]]|\Z))
    | ^```\w*\r?\n(?:(?!```).)*^```[ \t]*\r?$
    | (?P<quote>[`"'])</?\w{1,9}>(?P=quote)(?!`)
    | """
    + f"(?P<tag>{_TAG.pattern})",
    re.VERBOSE | re.DOTALL | re.MULTILINE | re.IGNORECASE,
)
_as_json = json.JSONEncoder(ensure_ascii=False, default=str).encode
_SPACE = re.compile(r"[\s\ufeff]*")


def read_answer(output: object, call: Call) -> Answer:
    """The output as an answer, if it is within the limits."""
    if isinstance(output, str):
        return Answer(within_size(output))
    if call.phase == "input":
        return Answer(within_size("\n".join(texts_in(output, on_input=True))))
    answer = usable_answer_of(output)
    within_size(answer.text)
    return answer


def answer_text(output: object, call: Call) -> str:
    """The text less a model's reasoning. A person's request and parsed data have none."""
    if call.phase == "input":
        return read_answer(output, call).text
    reply = identify(output := models_turn(output, call))
    if reply.final_text is None:
        text = read_answer(output, call).text
        if not is_written(output):
            return text
        answer = without_thinking(text)
        reply.final_text = text if answer == text else answer.lstrip()
    return reply.final_text


def models_turn(output: object, call: Call) -> Any:
    """The answer, if the function returns the whole conversation, or a state that holds it."""
    if not isinstance(output, _MAY_HOLD_TURNS):
        return output
    if call.phase == "input" or output is not call.raw_output:
        return output
    if (last := last_turn_in(output)) is None:
        return output
    return last if is_response(last) else "\n".join(texts_in([last], on_input=True, whose="all"))


def is_written(output: object) -> bool:
    """Text as the model wrote it, and not data that was parsed from it."""
    return isinstance(output, _WRITTEN) or is_response(output)


def require_finished(output: object, call: Call) -> None:
    """Ask the provider's response, which knows even when `extract` has mapped it to text."""
    responses = [output] if output is call.raw_output else [output, call.raw_output]
    for response in responses:
        answer = identify(response).answer
        ending = answer.ending if answer else call._text_ending
        if ending is not None and ending != "complete":
            wanted = _WANTED_INSTEAD.get(ending, "Give a short, complete answer.")
            raise Rejection(UNFINISHED[ending], wanted=wanted)


def output_tools_of(call: Call) -> Collection[str]:
    """The names of the tools through which a framework takes its structured output."""
    return call.arguments.get("output_tools") or ()


def naming_on_final(failure: Failure, call: Call) -> Failure:
    """If a check of text failed on an agent's step, say so to people. The feedback stays."""
    if call.phase == "output" and (calls := tool_calls_of(call.raw_output)):
        is_final = any(tool_call.name in output_tools_of(call) for tool_call in calls)
        if isinstance(call.function, AgentStep):
            is_final = is_final or bool(call.function.finals(call.raw_output))
        hint = " (This answer calls a tool. To check only final answers, use on_final(validator).)"
        if not is_final:
            failure.message = f"{failure.message}{hint}"
            failure.args = (failure.message,)
    return failure


def quoted(value: object, limit: int = 80) -> str:
    text = shortened(value, limit) if isinstance(value, str) else value
    return shortened(_as_json(text), limit * 2)


def listed(values: Iterable[Any]) -> str:
    return shortened(", ".join(map(quoted, values)), FEEDBACK_LIMIT // 2)


def as_list(name: str, values: tuple[Any, ...], kind: type = str) -> list[Any]:
    """Accept both `f("a", "b")` and `f(["a", "b"])`."""
    is_one_list = len(values) == 1 and isinstance(values[0], Iterable)
    given = list(values[0] if is_one_list and not isinstance(values[0], str) else values)
    if not given or not all(isinstance(value, kind) for value in given):
        raise ConfigurationError(f"{name}() needs one or more {kind.__name__} values; got {given}.")
    if kind is str and not all(given):
        raise ConfigurationError(f"{name}() cannot take an empty string.")
    return given


class Requirement(Check):
    def __init__(self, name: str, must: str, feedback: str | None) -> None:
        """`must` ends that sentence. The user's `feedback` replaces all of it."""
        self.name = name
        self.rule = feedback or f"The answer must {must}"
        self._must, self._feedback = must, feedback

    def failure(self, call: Call, must: str | None = None, found: str = "") -> Rejection:
        """`must` is the part that was missed, if not all. `found` says what was there instead."""
        subject = "request" if call.phase == "input" else "answer"
        wanted = f"The {subject} must {must or self._must}"
        # What starts with a semicolon goes on with the same sentence.
        joined = wanted.removesuffix(".") + found if found[:1] == ";" else f"{wanted} {found}"
        message = joined if found else wanted
        return Rejection(message, feedback=self._feedback or None, wanted=self._feedback or wanted)


def without_thinking(text: str) -> str:
    """The text less its reasoning and byte-order mark. Reasoning that never ends takes the rest."""
    if not has_thinking_tag(text):
        return text.lstrip("\ufeff")
    text = _after_opening_blocks(text)
    kept: list[str] = []
    position = 0
    for tag in _tags_in(text):
        if tag.start() < position:
            continue
        if _closes(tag):  # some chat templates write the opening tag themselves
            kept, position = [], tag.end()
        elif end := _end_of_block(text, tag):
            kept.append(text[position : tag.start()])
            position = end
        else:
            is_mention = text[tag.start() - 1] != "\n"
            return "".join(kept) + text[position : None if is_mention else tag.start()]
    return "".join(kept) + text[position:]


def without_leading_thinking(text: str) -> str:
    """For code, in which a tag may stand anywhere, and not a character may be lost."""
    text = _after_opening_blocks(text)
    tag = next(_tags_in(text), None)
    if tag is None or not _closes(tag):
        return text
    before, after = text[: tag.start()], text[tag.end() :]
    is_set_apart = before[-1:] in ".!?\n" and after[:1] in "\r\n"
    return after if is_set_apart or after.lstrip(" ").startswith("```") else text


def has_thinking_tag(text: str) -> bool:
    return _TAG.search(text) is not None


def with_tags_defused(text: str) -> str:
    """For a judge's prompt. Were it to quote a closing tag, what follows would be its verdict."""
    return _TAG.sub(lambda tag: f"{tag[0][0]} {tag[0][1:]}" if _closes(tag) else tag[0], text)


def _after_opening_blocks(text: str) -> str:
    position = 0
    while (space := _SPACE.match(text, position)) and (tag := _TAG.match(text, space.end())):
        position = tag.end() if _closes(tag) else _end_of_block(text, tag) or len(text)
    return text[position:].lstrip("\ufeff")


def _tags_in(text: str) -> Iterator[re.Match[str]]:
    for found in _TAG_OR_QUOTATION.finditer(text) if has_thinking_tag(text) else ():
        if found["tag"] and _name(found) not in _ONLY_WHEN_LEADING:
            yield found


def _end_of_block(text: str, opening: re.Match[str]) -> int | None:
    tags = _TAG.finditer(text, opening.end())
    return next((t.end() for t in tags if _closes(t) and _name(t) == _name(opening)), None)


def _closes(tag: re.Match[str]) -> bool:
    return tag[0][1] == "/"


def _name(tag: re.Match[str]) -> str:
    return (tag["name"] or "think").lower()
