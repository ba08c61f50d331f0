"""Call a user's callback with just the arguments that it declares.

A `Role` lists the arguments on offer to one kind of callback. `Callback` inspects the function
once, refuses a signature that cannot work, and notes whether its annotation asks for text.
"""

from __future__ import annotations

import enum
import functools
import inspect
import re
import types
from collections.abc import Callable, Collection
from typing import Any, NamedTuple, TypeVar, cast, get_origin
from weakref import WeakKeyDictionary

from feedback_middleware._callables.arguments import Parameters, signature_of
from feedback_middleware._callables.maybe_async import is_async, layers_of
from feedback_middleware.exceptions import ConfigurationError

#: The module of `text_of` and its kin, which are plain functions.
_READERS = "feedback_middleware.adapters._read"
_TEXT = {"str", "Text", "LiteralString", "AnyStr"}
_BESIDE_TEXT = {"None", "NoneType", "Optional", "Union", "Annotated", "bytes"}
_BESIDE_TEXT |= {"list", "List", "tuple", "Tuple", "Sequence", "Iterable"}


# `run` and `arun` meet the same functions on every call.
_signatures: WeakKeyDictionary[Any, dict[Role, _Signature]] = WeakKeyDictionary()


class AcceptedInput(enum.IntEnum):
    ANYTHING = 0
    #: Such as `str | None` or `str | list[str]`. It cannot read a provider's response.
    TEXT_OR_THE_LIKE = 1
    ONLY_TEXT = 2


def accepted_input(annotation: object) -> AcceptedInput:
    """By its spelling, as an annotation may be a string that cannot be evaluated."""
    if annotation in (str, "str"):
        return AcceptedInput.ONLY_TEXT
    annotation = getattr(annotation, "__supertype__", annotation)  # a NewType
    spelled = annotation if isinstance(annotation, str) else inspect.formatannotation(annotation)
    spelled = re.sub(r"(Annotated\[[^,]*),.*", r"\1", spelled)
    names = {name.rpartition(".")[2] for name in re.findall(r"\w[\w.]*", spelled)}
    return (
        AcceptedInput.TEXT_OR_THE_LIKE
        if names & _TEXT and names <= _TEXT | _BESIDE_TEXT
        else AcceptedInput.ANYTHING
    )


class Role(NamedTuple):
    """A kind of callback, and the arguments on offer to it."""

    name: str
    offers: tuple[str, ...]
    minimum: int

    def __str__(self) -> str:
        optional = "".join(f"[, {name}]" for name in self.offers[self.minimum :])
        return f"{self.name}({', '.join(self.offers[: self.minimum])}{optional})"


VALIDATOR = Role("validator", ("output", "history"), 1)
EXTRACT = Role("extract", ("raw_output", "request", "history"), 1)
APPLY_FEEDBACK = Role("apply_feedback", ("feedback", "previous_request", "error", "history"), 2)
ON_FINISH = Role("on_finish", ("result",), 1)
BEFORE_SLEEP = Role("before_sleep", ("retry_state",), 1)
FALLBACK = Role("on_exhausted_retries", ("result",), 1)


F = TypeVar("F", bound=Callable[..., Any])

_factories: set[Callable[..., Any]] = set()


def factory(function: F) -> F:
    """For a function that makes a callback: explain an unknown option, and its use uncalled."""
    parameters = Parameters(function)

    @functools.wraps(function)
    def checked(*args: object, **options: object) -> Any:
        for unknown in (name for name in options if not parameters.accepts(name)):
            known = "".join(f", {name}=..." for name in parameters.defaults)
            raise ConfigurationError(
                f"{function.__name__}() has no option {unknown!r}. Write "
                f"{function.__name__}(...{known}). A rejected answer is retried by default."
            )
        return function(*args, **options)

    _factories.add(checked)
    return cast(F, checked)


class BuiltInCallback:
    """A callable of this package. All instances of a class have one signature."""


class _Signature(NamedTuple):
    positional: tuple[str, ...]
    by_name: tuple[tuple[str, int], ...]
    wants_call: bool
    is_async: bool
    #: By the annotation of its first parameter.
    takes: AcceptedInput = AcceptedInput.ANYTHING


class Callback:
    """A user's callable, called with just the arguments that it declares."""

    __slots__ = (
        "function",
        "is_async",
        "is_built_in",
        "role",
        "signature",
        "wants_only_one",
        "wants_text",
    )

    def __init__(self, function: Callable[..., Any], role: Role) -> None:
        is_ours = isinstance(function, BuiltInCallback)
        if is_ours or type(function) is types.FunctionType:
            known = _signatures.setdefault(type(function) if is_ours else function, {})
            signature = known.get(role) or known.setdefault(role, _inspect(function, role))
        else:
            signature = _inspect(function, role)
        self.function = function
        self.role = role
        self.is_built_in = is_ours or getattr(function, "__module__", None) == _READERS
        self.signature = signature
        self.wants_text = signature.takes is not AcceptedInput.ANYTHING
        self.wants_only_one = len(signature.positional) == 1 and not (
            signature.by_name or signature.wants_call
        )
        self.is_async = signature.is_async or getattr(function, "is_async", None) is True

    def __call__(self, offered: tuple[Any, ...], make_call: Callable[[], Any]) -> Any:
        signature = self.signature
        named = {"call": make_call()} if signature.wants_call else {}
        for name, index in signature.by_name:
            named[name] = offered[index]
        return self.function(*offered[: len(signature.positional)], **named)

    def refuse_arguments_of(self, parameters: Collection[str]) -> None:
        """Catch `def cited(answer, documents)`, which would silently be given the history."""
        wanted = zip(self.signature.positional, self.role.offers, strict=False)
        for name, offer in list(wanted)[self.role.minimum :]:
            if name != offer and name in parameters:
                raise ConfigurationError(
                    f"{self.role.name} {name_of(self.function)} would get the {offer} as `{name}`, "
                    f"not the function's argument of that name. Declare `*, call` in its place "
                    f"and read call.arguments[{name!r}]."
                )


def _refuse_type_as_extract(given: object) -> None:
    """Called with a response, a type would put it in its first field, and check nothing."""
    marks = ("model_fields", "__dataclass_fields__", "__required_keys__", "_fields")
    if get_origin(given) is not None:  # such as `list[Receipt]`
        name = inspect.formatannotation(given)
    elif isinstance(given, type) and any(hasattr(given, mark) for mark in marks):
        name = given.__name__
    else:
        return
    raise ConfigurationError(
        f"Write extract=validators.parse_as({name}). To call the type with the unparsed answer, "
        f"wrap it in a function."
    )


def _refuse_store_as_hook(given: object) -> None:
    is_class = isinstance(given, type)
    if (is_class or not callable(given)) and callable(getattr(given, "record", None)):
        raise ConfigurationError("on_finish takes a store's method, as in Store().record.")


def _inspect(function: Callable[..., Any], role: Role) -> _Signature:
    if role is EXTRACT:
        _refuse_type_as_extract(function)
    if role is ON_FINISH:
        _refuse_store_as_hook(function)
    if not callable(function):
        raise ConfigurationError(f"{role.name} must be callable, as {role}; got {function!r}.")
    if type(function) is types.FunctionType and function in _factories:
        raise ConfigurationError(f"Call {function.__name__} first: write {function.__name__}(...).")
    try:
        parameters = list(signature_of(function).parameters.values())
    except (TypeError, ValueError):  # builtins such as `int` have no signature
        return _Signature(role.offers[: role.minimum], (), False, False)

    def refuse(reason: str) -> ConfigurationError:
        return ConfigurationError(
            f"{role.name} {name_of(function)} {reason}. It is called as {role}; for the "
            f"function's arguments, declare `*, call` and read call.arguments."
        )

    slots = [p for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    count = max(sum(p.default is p.empty for p in slots), role.minimum)
    if count > len(role.offers):
        raise refuse(f"requires {count} positional arguments")
    if count > len(slots) and not any(p.kind is p.VAR_POSITIONAL for p in parameters):
        raise refuse(f"takes {len(slots)} positional argument(s), fewer than {role.minimum}")
    if any(p.name == "call" for p in slots[role.minimum : count]):
        raise refuse("takes `call` by position")

    named = [p for p in parameters if p.kind is p.KEYWORD_ONLY]
    named += [p for p in slots[count:] if p.kind is p.POSITIONAL_OR_KEYWORD]
    on_offer = role.offers[count:]
    for p in named:
        if p.default is p.empty and p.name != "call" and p.name not in on_offer:
            raise refuse(f"requires the keyword argument `{p.name}`")
    return _Signature(
        (*(p.name for p in slots[:count]), *role.offers[len(slots) : count]),
        tuple((p.name, role.offers.index(p.name)) for p in named if p.name in on_offer),
        any(p.name == "call" and p.kind is p.KEYWORD_ONLY for p in named),
        is_async(function),
        accepted_input(slots[0].annotation if slots else None),
    )


def name_of(function: Callable[..., Any], attribute: str = "__name__") -> str:
    for layer in layers_of(function):
        name = getattr(layer, attribute, None)
        if isinstance(name, str) and not name.endswith("__call__"):
            return name
    return type(getattr(function, "func", function)).__name__
