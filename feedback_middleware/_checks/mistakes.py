"""Catch the validators that people write by mistake, above all those that pass bad answers.

`refuse_mistaken` runs at decoration, and refuses a type and a validator that returns its verdict.
`add_hint` explains the errors that ordinary validators crash with.
"""

from __future__ import annotations

import functools
from typing import Any

from feedback_middleware._callables.arguments import parameters_of
from feedback_middleware._callables.bytecode import returns_a_verdict
from feedback_middleware._callables.callbacks import name_of
from feedback_middleware._checks.views import READ_THE_TEXT
from feedback_middleware._types.failures import is_a_judges
from feedback_middleware.adapters._api import holds_a_response
from feedback_middleware.exceptions import ConfigurationError, _OwnError

_PARSE_IT = "To check the fields of a JSON answer, set extract=validators.parse_as(YourType)."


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
    if _is_annotated_bool(validator) or returns_a_verdict(function):
        test = name if name.isidentifier() else "lambda answer: ..."
        raise ConfigurationError(
            f"The validator {name} returns a value, but a validator must return None, and raise "
            f'RetryableFailure("what is wanted") to reject. For a pattern, write '
            f"validators.matches(pattern). For a test that gives True or False, write "
            f'validators.check({test}, "what is wanted"). To repair, return Fixed(value).'
        )


def _is_annotated_bool(validator: object) -> bool:
    return callable(validator) and parameters_of(validator).returns in (bool, "bool")


def add_hint(error: BaseException, name: str, value: object) -> None:
    """A note under the traceback of a validator's crash. The error itself stays as it is."""
    if isinstance(error, _OwnError) or is_a_judges(error):
        return
    if isinstance(error, (AssertionError, ValueError)):
        hint = (
            f"If this means that the answer is bad, raise RetryableFailure in {name}, or add "
            f"feedback_on={type(error).__name__}. The model is then told, and tries again."
        )
    elif isinstance(error, (AttributeError, TypeError)) and holds_a_response(value):
        given = f"{name} was given a {type(value).__name__}, which is not text."
        hint = f"{given} {READ_THE_TEXT}\n{_PARSE_IT}"
    elif isinstance(value, str) and _sought_a_field(error, value):
        hint = f"{name} was given text. {_PARSE_IT}"
    else:
        return
    notes = vars(error).setdefault("__notes__", [])  # Python 3.10 has no `add_note`
    notes += [] if hint in notes else [hint]


def _sought_a_field(error: BaseException, text: str) -> bool:
    """As `text.total` and `text["total"]` do."""
    if isinstance(error, AttributeError):
        return error.obj is text
    return isinstance(error, TypeError) and str(error).startswith("string indices")
