"""`on_argument` and `on_tool_results`, and the rule for which words of a request are the person's.

A finding anywhere else, as in a retrieved document, is neither quoted to the person nor blamed on
them. They are told `NOT_THEIRS`, and only the error's message has the cause.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from feedback_middleware._callables.arguments import (
    CONVERSATION_NAMES,
    FEEDBACK,
    NAMES_OF_TURNS,
    WHOLE_CALL,
)
from feedback_middleware._callables.callbacks import factory
from feedback_middleware._checks.check import (
    Check,
    CheckSpec,
    Validator,
    built_ins_in,
    reads_all_arguments,
)
from feedback_middleware._checks.combinators import with_each
from feedback_middleware._checks.runner import run_child
from feedback_middleware._support.objects import field, fields_of, is_record
from feedback_middleware._support.untrusted import Untrusted, untrusted
from feedback_middleware._types.records import AttemptHistory, Call, Fixed, Request
from feedback_middleware.adapters._api import (
    passages_in,
    role_of,
    texts_in,
    with_passages_replaced,
    with_tool_results,
)
from feedback_middleware.exceptions import ConfigurationError, InputRejected, RetryableFailure
from feedback_middleware.validators._base import listed

NOT_THEIRS = "This request cannot be answered, because some material that it needs cannot be used."

_ASKING = (*CONVERSATION_NAMES, "question", "query", "message")


@factory
def on_argument(name: str, check: Validator) -> Check:
    """Limit an input check to one argument.

    All of it is read, even a document that is shaped like a system or assistant turn. Such turns
    are passed over only in a conversation, named `messages`, `input`, `contents`, `prompt`,
    `conversation`, `history`, `chat_history`, `message_history` or `conversation_history`.

    Args:
        name: The name of the function's parameter.
        check: Any validator, policy or `all_of`. It is given that argument's value.
    """
    if not (isinstance(name, str) and name):
        raise ConfigurationError(f"on_argument() takes a parameter's name first; got {name!r}.")
    return _around_each(check, lambda inner: _OnArgument(inner, name))


@factory
def on_tool_results(check: Validator) -> Check:
    """Limit an input check to what tools have returned in the conversation.

    Args:
        check: Any validator, policy or `all_of`. A validator is given the text of each result.
    """
    return _around_each(check, _OnToolResults)


def _around_each(check: Validator, wrapper: Callable[[CheckSpec], Check]) -> Check:
    def wrapped(member: CheckSpec) -> CheckSpec:
        outer = wrapper(member._replace(severity="hard")).describe()
        return outer._replace(severity=member.severity, sample=member.sample)

    return with_each(check, wrapped, in_shadow_too=True)


class _OnSource(Check):
    reads_all_arguments = True
    _called: str

    def __init__(self, inner: CheckSpec) -> None:
        if inner.masks:
            raise ConfigurationError(
                f"{inner.name} masks a value wherever it stands; list it outside {self._called}()."
            )
        self.name, self.children = inner.name, (inner,)
        self._holds_a_policy = reads_all_arguments(inner)

    def _require_input(self, output: object, call: Call) -> None:
        if call.phase != "input" or not isinstance(output, Request):
            raise ConfigurationError(
                f"{self._called}() checks a call's arguments. List it in input_validators=, and "
                f"inside no other on_argument() or on_tool_results()."
            )

    async def _run_on_others_words(
        self, value: object, history: AttemptHistory, call: Call, source: str
    ) -> Fixed[Any] | None:
        try:
            return await run_child(self.children[0], value, history, call)
        except (RetryableFailure, InputRejected) as failure:
            raise InputRejected(f"In {source}: {failure.message}", feedback=NOT_THEIRS) from failure


class _OnArgument(_OnSource):
    _called = "on_argument"

    def __init__(self, inner: CheckSpec, argument: str) -> None:
        super().__init__(inner)
        self._argument = argument
        #: A plain validator reads the value in its own way.
        self._is_read_by_us = any(not each.children for each in built_ins_in([inner]))
        self._takes_objects = any(each.takes_objects for each in built_ins_in([inner]))

    async def check(self, output: Any, history: AttemptHistory, call: Call) -> Fixed[Any] | None:
        self._require_input(output, call)
        name = self._argument
        if name not in call.arguments:
            raise ConfigurationError(
                f"on_argument({name!r}) needs an argument of that name, but the call has "
                f"{listed(call.arguments) or 'none'}."
            )
        value = call.arguments[name]
        # To a policy, a name such as `password` is a label. One such as `system` would hide it.
        labelled = Request(**{name: value})
        is_text = self._holds_a_policy and isinstance(value, str)
        is_labelled = is_text and bool(texts_in(labelled, on_input=True))
        given = labelled if is_labelled else self._whole(value)
        # Only a policy can tell whose words it has found among documents that look like turns.
        is_mixed = isinstance(given, Untrusted) and not self._holds_a_policy
        if name in _asking_names(call.arguments, call.request_arg) and not is_mixed:
            repair = await run_child(self.children[0], given, history, call)
        else:
            repair = await self._run_on_others_words(given, history, call, f"the argument {name}")
        if repair is None:
            return None
        repaired = repair.value.kwargs[name] if is_labelled else repair.value
        if isinstance(repaired, Untrusted):
            repaired = repaired.value
        return Fixed(output.replace(**{name: repaired}))

    def _whole(self, value: object) -> object:
        """The value, marked if a check would otherwise pass over a part of it."""
        if self._argument in NAMES_OF_TURNS or not self._is_read_by_us:
            return value
        marked = untrusted(value)
        if self._takes_objects and type(marked) is Untrusted:  # the mark would hide the object
            return value
        is_same = texts_in(marked, on_input=True) == texts_in(value, on_input=True)
        return value if is_same else marked


class _OnToolResults(_OnSource):
    _called = "on_tool_results"

    async def check(self, output: object, history: AttemptHistory, call: Call) -> Fixed[Any] | None:
        self._require_input(output, call)
        results: list[Any] = []

        def note(result: object) -> object:
            results.append(result)
            return result

        with_tool_results(output, note)
        if self._holds_a_policy:
            repair = await self._run_on_others_words(results, history, call, "a tool's result")
            repaired = results if repair is None else repair.value
        else:
            repaired = [await self._checked(result, history, call) for result in results]
        if all(new is old for new, old in zip(repaired, results, strict=True)):
            return None
        in_order = iter(repaired)
        return Fixed(with_tool_results(output, lambda _: next(in_order)))

    async def _checked(self, result: object, history: AttemptHistory, call: Call) -> object:
        [passage] = passages_in(result)
        text = passage.text
        repair = await self._run_on_others_words(text, history, call, "a tool's result")
        if repair is None or repair.value == text:
            return result
        if len(passage.named) != 1 or not isinstance(repair.value, str):
            raise ConfigurationError(
                f"{self.name} returned Fixed, which can replace only a tool's result that is one "
                f'text, by another. Use a Policy with action="redact".'
            )
        return with_passages_replaced(result, {0}, repair.value)


def own_words(request: object, call: Call) -> set[str]:
    """The texts that the person wrote."""
    if call.request_arg in (None, WHOLE_CALL) and not _asking_names(call.arguments, None):
        return set(texts_in(request, on_input=True, whose="person"))
    return _own_words_in(call.arguments, call.request_arg)


def _own_words_in(arguments: Mapping[Any, Any], request_arg: str | None) -> set[str]:
    words: set[str] = set()
    for name in _asking_names(arguments, request_arg):
        value = arguments[name]
        if (isinstance(value, Mapping) or is_record(value)) and role_of(value) is None:
            words |= _own_words_in(fields_of(value), None)
        else:
            words.update(texts_in(value, on_input=True, whose="person"))
    return words


def _asking_names(arguments: Mapping[Any, Any], request_arg: str | None) -> list[Any]:
    """Each conversation, and what is named as a question, or the request, or the only text."""
    others = [name for name in arguments if name != FEEDBACK]
    conversations = [name for name in others if role_of(field(arguments[name], 0))]
    texts = [name for name in others if isinstance(arguments[name], str)]
    if named := [name for name in others if name in _ASKING]:
        return [*conversations, *named]
    if request_arg in others:
        return [*conversations, request_arg]
    if len(others) == 1:
        return others
    return [*conversations, *texts] if len(texts) == 1 else conversations
