"""Checks on an answer's text: what it contains, its form, its length, and whether it is finished.

`excludes` and `length` can also watch a guarded stream.
"""

from __future__ import annotations

import enum
import json
import numbers
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any, Literal

from feedback_middleware._callables.callbacks import factory, name_of
from feedback_middleware._callables.maybe_async import is_async, resolve
from feedback_middleware._checks.check import Check, Watcher
from feedback_middleware._checks.views import view_of
from feedback_middleware._context.scope import current_scope
from feedback_middleware._support.documents import scalars_in
from feedback_middleware._support.objects import is_boolean
from feedback_middleware._support.words import WORD_END, WORD_START, count_words
from feedback_middleware._types.failures import Rejection
from feedback_middleware._types.records import AttemptHistory, Call
from feedback_middleware.adapters._api import (
    identify,
    is_response,
    require_known,
    texts_across,
    texts_in,
)
from feedback_middleware.exceptions import ConfigurationError
from feedback_middleware.validators._base import (
    Requirement,
    answer_text,
    as_list,
    has_thinking_tag,
    is_written,
    listed,
    models_turn,
    naming_on_final,
    quoted,
    read_answer,
    require_finished,
    without_thinking,
)

Unit = Literal["characters", "words", "lines", "items"]
_LONGEST_TAG = len("</seed:reasoning>")


@factory
def contains(
    *texts: object, ignore_case: bool = True, whole_words: bool = False, feedback: str | None = None
) -> Check:
    """Every one of these texts is in the answer.

    Args:
        texts: The texts, one by one or as a list.
        ignore_case: Whether capital and small letters count as the same.
        whole_words: Whether "cat" counts only as a word, and not within "category".
        feedback: What to tell the model, in place of the built-in wording.
    """
    patterns = _patterns(as_list("contains", texts), ignore_case, whole_words)
    return _Contains(patterns, feedback)


@factory
def excludes(
    *texts: object, ignore_case: bool = True, whole_words: bool = False, feedback: str | None = None
) -> Check:
    """None of these texts is in the answer.

    Args:
        texts: The texts, one by one or as a list.
        ignore_case: Whether capital and small letters count as the same.
        whole_words: Whether "cat" counts only as a word, and not within "category".
        feedback: What to tell the model, in place of the built-in wording.
    """
    patterns = _patterns(as_list("excludes", texts), ignore_case, whole_words)
    return _Excludes(patterns, whole_words, feedback)


def _patterns(texts: list[str], ignore_case: bool, whole_words: bool) -> dict[str, re.Pattern[str]]:
    start, end = (WORD_START, WORD_END) if whole_words else ("", "")
    flags = re.IGNORECASE if ignore_case else 0
    return {text: re.compile(start + re.escape(text) + end, flags) for text in texts}


class _Contains(Requirement):
    def __init__(self, patterns: dict[str, re.Pattern[str]], feedback: str | None) -> None:
        super().__init__("contains", f"include {listed(patterns)}.", feedback)
        self._patterns = patterns
        self._seeks_a_tag = any(map(has_thinking_tag, patterns))

    async def check(self, output: object, history: AttemptHistory, call: Call) -> None:
        output = models_turn(output, call)
        skips_thinking = is_written(output) and not self._seeks_a_tag
        said = answer_text(output, call) if skips_thinking else _said(output, call)
        if missing := [text for text, sought in self._patterns.items() if not sought.search(said)]:
            raise naming_on_final(self.failure(call, f"include {listed(missing)}."), call)


class _Excludes(Requirement):
    def __init__(
        self, patterns: dict[str, re.Pattern[str]], whole_words: bool, feedback: str | None
    ) -> None:
        super().__init__("excludes", f"not contain {listed(patterns)}.", feedback)
        self._patterns, self._whole_words = patterns, whole_words
        self._beginnings = [
            (len(text), _beginning(text, pattern.flags, whole_words))
            for text, pattern in patterns.items()
        ]

    async def check(self, output: object, history: AttemptHistory, call: Call) -> None:
        if call.phase == "input" or isinstance(output, (str, bytes, type(None))):
            texts = [read_answer(output, call).text]
        elif is_response(output):  # the caller gets its tool arguments and other choices too
            texts = [read_answer(output, call).text, *texts_in(output)]
        else:
            texts = [_said(output, call), *_left_out_of_json(output, call)]
        self.refuse_in("\n".join(texts), call)

    def watch(self, call: Call) -> Watcher:
        return _ExcludesWatcher(self, call)

    def refuse_in(self, text: str, call: Call, start: int = 0, may_go_on: bool = False) -> None:
        # A word at the very end may yet turn out to be longer.
        undecided = len(text) if may_go_on and self._whole_words else None
        present = []
        for sought, pattern in self._patterns.items():
            if (found := pattern.search(text, start)) and found.end() != undecided:
                present.append(sought)
        if present:
            raise self.failure(call, f"not contain {listed(present)}.")

    def undecided_from(self, text: str, start: int) -> int:
        """Where the end of the text begins to spell an excluded one."""
        found = (p.search(text, max(start, len(text) - size)) for size, p in self._beginnings)
        return min((at.start() for at in found if at), default=len(text))


def _beginning(text: str, flags: int, whole_words: bool) -> re.Pattern[str]:
    """Matches any start of this text that stands at the very end of another."""
    edge = WORD_START if whole_words else ""
    rest = "".join(rf"(?:{re.escape(char)}|\Z)" for char in text[1:])
    return re.compile(rf"{edge}{re.escape(text[0])}{rest}\Z", flags)


class _ExcludesWatcher:
    def __init__(self, excludes: _Excludes, call: Call) -> None:
        self._excludes, self._call = excludes, call
        self._last_released = (
            ""  # a letter and its accent, which say whether a word starts after them
        )
        self._held = ""

    async def feed(self, text: str, *, is_last: bool) -> str:
        start, text = len(self._last_released), self._last_released + self._held + text
        self._excludes.refuse_in(text, self._call, start, may_go_on=not is_last)
        end = len(text) if is_last else self._excludes.undecided_from(text, start)
        self._last_released, self._held = text[max(end - 2, 0) : end], text[end:]
        return text[start:end]


def _said(output: object, call: Call) -> str:
    text = read_answer(output, call).text
    if is_written(output) or call.phase == "input":
        return text
    # JSON's escapes and keys are not what was said.
    values = (v if isinstance(v, str) else json.dumps(v) for v in scalars_in(json.loads(text)))
    return "\n".join([*values, *texts_across(output)])


def _left_out_of_json(output: object, call: Call) -> list[str]:
    """Every text of parsed data but its keys. The caller gets more than its JSON shows."""
    keys: set[str] = set()
    json.loads(read_answer(output, call).text, object_hook=keys.update)
    return [text for text in texts_in(output) if text not in keys]


@factory
def matches(pattern: str | re.Pattern[str], feedback: str | None = None) -> Check:
    """The regular expression is found in the answer.

    Args:
        pattern: What to search for. Anchor it to match the whole answer.
        feedback: What to tell the model. By default it is shown the pattern.
    """
    return _Matches(pattern, feedback)


@factory
def one_of(*choices: object, feedback: str | None = None) -> Check:
    """The answer is exactly one of these, apart from white space around it.

    Args:
        choices: The accepted answers, one by one, or as a list or an `Enum`.
        feedback: What to tell the model, in place of the built-in wording.
    """
    return _OneOf(choices, feedback)


@factory
def check(predicate: Callable[[Any], Any], feedback: str | Callable[[Any], str]) -> Check:
    """The predicate holds.

    Args:
        predicate: A sync or async function of a response's text, or of any other output as it is.
            It returns a boolean, a pattern's match or None, or a container, true unless empty.
        feedback: What would be accepted, as text or as a function of the same value.
    """
    return _Predicate(predicate, feedback)


@factory
def complete() -> Check:
    """The answer is not empty, cut off, refused or filtered."""
    return _Complete()


class _Matches(Requirement):
    def __init__(self, pattern: str | re.Pattern[str], feedback: str | None) -> None:
        try:
            self._pattern = re.compile(pattern)
        except (re.error, TypeError) as error:
            raise ConfigurationError(f"matches() needs a regular expression: {error}.") from error
        super().__init__("matches", f"match the pattern {self._pattern.pattern}", feedback)
        self._seeks_a_tag = has_thinking_tag(str(self._pattern.pattern).replace("\\", ""))

    async def check(self, output: object, history: AttemptHistory, call: Call) -> None:
        if self._seeks_a_tag:
            text = read_answer(models_turn(output, call), call).text
        else:
            text = answer_text(output, call)
        if not self._pattern.search(text):
            raise naming_on_final(self.failure(call), call)


class _OneOf(Requirement):
    def __init__(self, choices: Any, feedback: str | None) -> None:
        self._choices = [_plain(choice) for choice in as_list("one_of", choices, object)]
        wanted = f"be exactly one of {listed(self._choices)}, with nothing else."
        super().__init__("one_of", wanted, feedback)

    async def check(self, output: object, history: AttemptHistory, call: Call) -> None:
        text = answer_text(_plain(output), call).strip()
        if text not in (read_answer(choice, Call({})).text for choice in self._choices):
            raise naming_on_final(self.failure(call, found=f"It was {quoted(text)}."), call)


def _plain(value: object) -> Any:
    return value.value if isinstance(value, enum.Enum) else value


class _Predicate(Check):
    takes_objects = True

    def __init__(self, predicate: Callable[[Any], Any], feedback: object) -> None:
        if not callable(predicate) or not (
            feedback and (callable(feedback) or isinstance(feedback, str))
        ):
            raise ConfigurationError(
                "check() takes a predicate, and feedback for when it is false."
            )
        self.name = name_of(predicate).replace("<lambda>", "check")
        self.is_async = is_async(predicate)
        self.rule = None if callable(feedback) else feedback
        self._predicate, self._feedback = predicate, feedback

    async def check(self, output: object, history: AttemptHistory, call: Call) -> None:
        is_text = isinstance(output, str) or is_response(output)
        value = answer_text(output, call) if is_text else output
        if not is_text:
            current_scope().replies.expire()
        verdict = await resolve(self._predicate(view_of(value)))
        if mistake := _mistake_in(verdict):
            raise ConfigurationError(f"The predicate of {self.name} returned {mistake}")
        if not verdict:
            feedback = self._feedback
            said = feedback(value) if callable(feedback) else feedback
            raise naming_on_final(Rejection(said, wanted=self.rule), call)


def _mistake_in(verdict: object) -> str | None:
    """Unless it is a boolean, a match, None or a container: what it is, and what to write."""
    kind = type(verdict)
    is_match = kind.__name__ == "Match" and kind.__module__ in ("re", "_regex", "regex")
    if verdict is None or is_match or is_boolean(verdict):
        return None
    if isinstance(verdict, Check):
        return f"the validator {verdict.name}. List that in validators= itself."
    if callable(verdict):
        return "a function, which is always true. Call it, as in `text.isdigit()`."
    if isinstance(verdict, Iterator):
        return "an iterator, which is always true. Write `all(...)` or `any(...)` around it."
    if isinstance(verdict, numbers.Number):
        return (
            "a number, which says neither yes nor no. Compare it, as in `score >= 0.8`. In place "
            'of `text.find("word")`, write `"word" in text`.'
        )
    if isinstance(verdict, enum.Enum):
        return f"a member of {kind.__name__}. Compare it with the member that means yes."
    is_record = hasattr(kind, "_fields") or hasattr(kind, "__array__")
    if is_record or not isinstance(verdict, Collection):
        return f"a {kind.__name__}, which is no verdict. Return one bool, as in `result.passed`."
    parts = verdict.values() if isinstance(verdict, Mapping) else verdict
    if not isinstance(verdict, (str, bytes)) and any(map(is_boolean, parts)):
        return (
            f"a {kind.__name__}, which is true whatever it holds. Return one bool, as "
            f"`all(...)` does, and give the reason as check()'s feedback."
        )
    return None


class _Complete(Check):
    name = "complete"
    judges_ending = True
    rule = "Give a complete answer, and keep it short enough to finish."

    async def check(self, output: object, history: AttemptHistory, call: Call) -> None:
        require_known(output)
        require_finished(output, call)
        answer = read_answer(output, call)
        if not answer.tool_calls and not without_thinking(answer.text).strip():
            raise Rejection(
                "The answer was empty. Give a full answer.", wanted="Give a full answer."
            )


@factory
def length(
    *,
    min: int | None = None,
    max: int | None = None,
    unit: Unit | None = None,
    feedback: str | None = None,
) -> Check:
    """The answer's length is within bounds.

    Args:
        min: The least length that passes.
        max: The greatest length that passes.
        unit: What to count. By default, a list's items or a text's characters.
        feedback: What to tell the model, in place of the built-in wording.
    """
    bounds = [bound for bound in (min, max) if bound is not None]
    if not bounds or not all(type(b) is int and b >= 0 for b in bounds) or bounds[0] > bounds[-1]:
        raise ConfigurationError("length() needs min=, max= or both, with 0 <= min <= max.")
    if unit not in (None, "characters", "words", "lines", "items"):
        raise ConfigurationError(f"unit must be characters, words, lines or items; got {unit!r}.")
    return _Length(min, max, unit, feedback)


class _Length(Requirement):
    def __init__(
        self, least: int | None, most: int | None, unit: Unit | None, feedback: str | None
    ) -> None:
        self._least, self._most, self._unit = least, most, unit
        super().__init__("length", self._bounds(unit or "characters (items, if a list)"), feedback)

    async def check(self, output: Any, history: AttemptHistory, call: Call) -> None:
        output = output if self._unit == "items" else models_turn(output, call)
        text = answer_text(output, call)
        is_collection = (
            isinstance(output, (list, tuple, set, dict)) and not identify(output).adapter
        )
        unit = self._unit or ("items" if is_collection and call.phase != "input" else "characters")
        if unit == "items" and not is_collection:
            raise ConfigurationError(
                'length(unit="items") needs a list. Use extract=parse_as(...).'
            )
        self.refuse_size(len(output) if unit == "items" else _size(text, unit), unit, call)

    def watch(self, call: Call) -> Watcher | None:
        if self._most is None or self._unit == "items":
            return None
        return _LengthWatcher(self, self._unit or "characters", call)

    def refuse_size(self, size: int, unit: Unit, call: Call, may_go_on: bool = False) -> None:
        is_short = size < (self._least or 0) and not may_go_on
        if is_short or (self._most is not None and size > self._most):
            had = "more" if may_go_on else size
            failure = self.failure(call, self._bounds(unit), found=f"; it had {had}.")
            raise naming_on_final(failure, call) if is_short else failure

    def _bounds(self, unit: str) -> str:
        """Both, so that the next answer does not miss the other."""
        bounds = {"at least": self._least or None, "at most": self._most}
        said = [f"{words} {n} {unit}" for words, n in bounds.items() if n is not None]
        return f"have {' and '.join(said) or 'any length'}."


class _LengthWatcher:
    """It holds nothing back, as text within the limit can never become the excess."""

    def __init__(self, length: _Length, unit: Unit, call: Call) -> None:
        self._length, self._unit, self._call = length, unit, call
        self._size = 0
        self._last = ""  # enough to say whether a word, a line or a tag goes on
        self._has_reasoning = False

    async def feed(self, text: str, *, is_last: bool) -> str:
        seen = self._last + text
        self._size += _size(seen, self._unit) - _size(self._last, self._unit)
        self._last = seen[-_LONGEST_TAG:]
        # Only the whole text shows how much of it is the answer.
        self._has_reasoning = self._has_reasoning or has_thinking_tag(seen)
        if not self._has_reasoning:
            self._length.refuse_size(self._size, self._unit, self._call, may_go_on=not is_last)
        return text


def _size(text: str, unit: Unit) -> int:
    if unit == "words":
        return count_words(text)
    return len(text.splitlines() if unit == "lines" else text)
