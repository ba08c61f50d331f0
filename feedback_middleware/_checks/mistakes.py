"""Catch the validators that people write by mistake, above all those that pass bad answers.

`refuse_mistaken` runs at decoration, and refuses a type and a validator that returns its verdict.

`"word" in response` is false whatever the answer says. A validator whose code has such a test
gets a copy of the response, or of the messages, on which that test raises. Every other validator
gets the value itself. `add_hint` explains the errors that ordinary validators crash with.
"""

from __future__ import annotations

import copy
import functools
import types
from collections.abc import Mapping
from typing import Any

from feedback_middleware._callables.arguments import parameters_of
from feedback_middleware._callables.bytecode import discarded_calls, returns_a_verdict
from feedback_middleware._callables.callbacks import is_factory, name_of
from feedback_middleware._support.objects import is_record
from feedback_middleware._types.failures import is_a_judges
from feedback_middleware.adapters._api import as_text, holds_a_response
from feedback_middleware.exceptions import (
    ConfigurationError,
    RetryableFailure,
    TerminalFailure,
    _OwnError,
)

_FIELDS = ("error", "usage", "choices", "message", "content", "tool_calls", "refusal", "output")
_READ_THE_TEXT = (
    "Read its text with adapters.text_of(response), or set extract=adapters.text_of. For "
    "messages too, validators.check(), contains() and excludes() read the text."
)


def refuse_mistaken(validator: Any) -> None:
    name = name_of(validator)
    if isinstance(validator, str):
        raise ConfigurationError(
            f"A validator must be callable. Write validators.contains({validator!r}) for "
            f"words that must occur, or validators.judge(llm, {validator!r}) for a rule."
        )
    if isinstance(validator, type):
        raise ConfigurationError(
            f"{name} is a class, not a validator. For an answer of that type, write "
            f"extract=validators.parse_as({name}). If it is a validator's class, pass {name}()."
        )
    function = validator.func if isinstance(validator, functools.partial) else validator
    function = getattr(function, "__func__", function)
    for called in discarded_calls(function):
        if isinstance(called, type) and issubclass(called, (RetryableFailure, TerminalFailure)):
            fix = f"Write raise {called.__name__}(...)."
        elif is_factory(called):
            fix = f"List it by itself: validators=[{called.__name__}(...)]."
        else:
            continue
        raise ConfigurationError(
            f"The validator {name} makes a {called.__name__} and drops it. {fix}"
        )
    if _is_annotated_bool(validator) or returns_a_verdict(function):
        test = name if name.isidentifier() else "lambda answer: ..."
        raise ConfigurationError(
            f"The validator {name} returns a value, but a validator must return None, and raise "
            f'RetryableFailure("what is wanted") to reject. For a pattern, write '
            f"validators.matches(pattern). For a test that gives True or False, write "
            f'validators.check({test}, "what is wanted"). To repair, return Fixed(value).'
        )


def _is_annotated_bool(validator: Any) -> bool:
    return callable(validator) and parameters_of(validator).returns in (bool, "bool")


def with_membership_refused(value: Any) -> Any:
    """A copy on which `"word" in value` raises, if that test would not read the value's text."""
    if isinstance(value, (list, tuple)):
        is_blind = any(isinstance(item, Mapping) or is_record(item) for item in value)
    else:
        is_blind = is_record(value) or holds_a_response(value)
    kind: type = type(value)
    return _as_instance_of(_refusing(kind), value) if is_blind else value


def with_own_class(value: Any) -> Any:
    """Undo `with_membership_refused`, for a repair that was made from the copy."""
    original = vars(type(value)).get("_stands_in_for")
    return value if original is None else _as_instance_of(original, value)


def _as_instance_of(kind: Any, value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple.__new__(kind, value)
    if {kind, type(value)} & {list, dict}:
        return kind(value)
    twin = copy.copy(value)
    object.__setattr__(twin, "__class__", kind)
    return twin


@functools.lru_cache(maxsize=256)
def _refusing(kind: Any) -> type:
    has_keys = hasattr(kind, "__contains__") and not issubclass(kind, (list, tuple))

    def contains(self: Any, sought: Any) -> bool:
        is_there = kind.__contains__(self, sought) if hasattr(kind, "__contains__") else False
        if is_there or not isinstance(sought, str):
            return bool(is_there)
        # `"usage" in response` is a fair question. It is a mistake only if the answer has the word.
        if has_keys and (
            sought in _FIELDS or sought.casefold() not in as_text(with_own_class(self)).casefold()
        ):
            return False
        raise ConfigurationError(
            f"A validator tests whether a text is `in` a {kind.__name__}, which is false "
            f"whatever the text in it says. {_READ_THE_TEXT}"
        )

    def fill(members: dict[str, Any]) -> None:
        members.update(__contains__=contains, __module__=kind.__module__, __slots__=())

    subclass = types.new_class(kind.__name__, (kind,), exec_body=fill)
    type.__setattr__(subclass, "_stands_in_for", kind)
    return subclass


def add_hint(error: BaseException, name: str, value: Any) -> None:
    """A note under the traceback of a validator's crash. The error itself stays as it is."""
    if isinstance(error, _OwnError) or is_a_judges(error):
        return
    if isinstance(error, (AssertionError, ValueError)):
        hint = (
            f"If this means that the answer is bad, raise RetryableFailure in {name}, or add "
            f"feedback_on={type(error).__name__}. The model is then told, and tries again."
        )
    elif isinstance(error, (AttributeError, TypeError)) and holds_a_response(value):
        hint = f"{name} was given a {type(value).__name__}, which is not text. {_READ_THE_TEXT}"
    else:
        return
    notes = vars(error).setdefault("__notes__", [])  # Python 3.10 has no `add_note`
    notes += [] if hint in notes else [hint]
