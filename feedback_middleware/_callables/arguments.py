"""A function's parameters, and the arguments of one call of it.

`Parameters` reads the signature once. `Binding` adds which parameter holds the request, which
`infer_request_arg` decides at decoration. `Invocation` is one call, which the loop copies with
another request for each attempt.
"""

from __future__ import annotations

import copy
import functools
import inspect
import sys
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, replace
from types import FunctionType, MappingProxyType
from typing import Any
from weakref import WeakKeyDictionary

from feedback_middleware._callables.maybe_async import layers_of
from feedback_middleware._support.objects import computed_once
from feedback_middleware._types.records import Call, Phase, Request
from feedback_middleware.exceptions import ConfigurationError

WHOLE_CALL = "*"
FEEDBACK = "feedback"
#: In order of preference.
CONVERSATION_NAMES = ("messages", "input", "contents", "prompt")
#: Those, and the names under which an application keeps earlier turns.
NAMES_OF_TURNS = frozenset(CONVERSATION_NAMES) | {
    "history",
    "chat_history",
    "message_history",
    "conversation_history",
    "conversation",
}

Args = tuple[Any, ...]
Kwargs = dict[str, Any]
_P = inspect.Parameter
_ANYTHING = inspect.Signature([_P("args", _P.VAR_POSITIONAL), _P("kwargs", _P.VAR_KEYWORD)])

#: A decorated function hides its `feedback` parameter from frameworks, but not from our decorators.
sees_feedback = ContextVar("sees_feedback", default=False)


def signature_of(function: Callable[..., Any]) -> inspect.Signature:
    """Its annotations may name what is imported only under TYPE_CHECKING."""
    if sys.version_info >= (3, 14):
        from annotationlib import Format

        return inspect.signature(function, annotation_format=Format.FORWARDREF)
    return inspect.signature(function)


class Parameters:
    """A function's parameters, without `self` or `cls` if `skip_first`."""

    def __init__(self, function: Callable[..., Any], skip_first: bool = False) -> None:
        token = sees_feedback.set(True)
        try:
            signature = signature_of(function)
        except (TypeError, ValueError):  # builtins such as `int` have none
            signature = _ANYTHING
        finally:
            sees_feedback.reset(token)
        declared = list(signature.parameters.values())
        self.returns = signature.return_annotation
        if skip_first and declared and declared[0].kind is not _P.VAR_POSITIONAL:
            del declared[0]
        self.signature = inspect.Signature(declared)
        self.named = {
            p.name: p for p in declared if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
        }
        self.positions = {p.name: i for i, p in enumerate(declared) if p.kind < p.VAR_POSITIONAL}
        self.defaults = {n: p.default for n, p in self.named.items() if p.default is not p.empty}
        self.takes_any_keyword = any(p.kind is p.VAR_KEYWORD for p in declared)
        self.is_variadic = len(declared) > len(self.named)

    def accepts(self, name: str) -> bool:
        return name in self.named or self.takes_any_keyword

    def given(self, args: Args, kwargs: Kwargs) -> Kwargs:
        return dict(zip(self.positions, args, strict=False), **kwargs)

    def by_name(self, args: Args, kwargs: Kwargs) -> Kwargs:
        return self.defaults | self.given(args, kwargs)

    def replaced(
        self, args: Args, kwargs: Kwargs, values: Mapping[str, Any]
    ) -> tuple[Args, Kwargs]:
        positional, kwargs = list(args), dict(kwargs)
        for name, value in values.items():
            position = self.positions.get(name)
            if position is not None and position < len(positional):
                positional[position] = value
            elif position is not None and self.named[name].kind is _P.POSITIONAL_ONLY:
                skipped = list(self.positions)[len(positional) : position]
                positional += [*map(self.defaults.get, skipped), value]
            else:
                kwargs[name] = value
        return tuple(positional), kwargs


# `run` and `arun` meet the same functions on every call.
_known: WeakKeyDictionary[Any, Parameters] = WeakKeyDictionary()


def parameters_of(function: Callable[..., Any]) -> Parameters:
    if type(function) is not FunctionType:
        return Parameters(function)
    return _known.get(function) or _known.setdefault(function, Parameters(function))


def takes_receiver(function: Callable[..., Any]) -> bool:
    return next(iter(Parameters(function).positions), None) in ("self", "cls")


def _in_place_of(original: Parameters, function: Callable[..., Any], args: Args) -> Parameters:
    """The arguments keep their names, and the defaults are those of the function that gets them.

    One that takes `**kwargs` may pass them on to the original, and so has its defaults too.
    """
    own, given = parameters_of(function), list(original.given(args, {}))
    renamed, later = list(own.positions)[: len(given)], list(own.positions)[len(given) :]
    in_use = {*own.named, *bound_by_position(function)} - {*renamed}
    names = [f"{name}_" if name in in_use else name for name in given] + later
    merged = copy.copy(own)
    merged.positions = {name: position for position, name in enumerate(names)}
    merged.defaults = {name: value for name, value in own.defaults.items() if name not in renamed}
    if own.takes_any_keyword:
        taken = {*own.named, *given}
        merged.defaults |= {n: value for n, value in original.defaults.items() if n not in taken}
    return merged


def bound_by_name(function: object) -> Kwargs:
    """The keywords of each partial in it, also under a decorator."""
    bound: Kwargs = {}
    for layer in layers_of(function):
        if isinstance(layer, functools.partial):
            bound = layer.keywords | bound
    return bound


def bound_by_position(function: object) -> Kwargs:
    """The other arguments of those partials, without `self`. No call can overrule them."""
    bound: Kwargs = {}
    for layer in layers_of(function):
        if isinstance(layer, functools.partial) and layer.args:
            names = dict(enumerate(parameters_of(layer.func).positions))
            bound |= {names.get(at, f"args[{at}]"): arg for at, arg in enumerate(layer.args)}
    return {name: arg for name, arg in bound.items() if name not in ("self", "cls")}


class Binding:
    """Where the request is in the calls of one function."""

    def __init__(
        self,
        function: Callable[..., Any],
        request_arg: str | None,
        skip_first: bool = False,
        parameters: Parameters | None = None,
    ) -> None:
        if parameters is not None:
            self.parameters = parameters
        self.function = function
        self.request_arg = request_arg
        self._skip_first = skip_first
        #: Where the request is among the positional arguments, if it can be one.
        self.position = sys.maxsize
        if request_arg not in (None, WHOLE_CALL):
            self.position = self.parameters.positions.get(request_arg or "", sys.maxsize)

    @computed_once
    def parameters(self) -> Parameters:
        return Parameters(self.function, True) if self._skip_first else parameters_of(self.function)

    def request_of(self, args: Args, kwargs: Kwargs) -> Any:
        name = self.request_arg
        if self.position < len(args):
            return args[self.position]
        if name is None or name == WHOLE_CALL:
            return args[0] if name is None else Request(*args, **kwargs)
        if name not in kwargs and name not in self.parameters.defaults:
            self.parameters.signature.bind(*args, **kwargs)  # the TypeError that Python would give
        return kwargs.get(name, self.parameters.defaults.get(name))


def infer_request_arg(
    name: str, function: Callable[..., Any], parameters: Parameters, request_arg: str | None
) -> str:
    if request_arg is None:
        fixed = function.keywords if isinstance(function, functools.partial) else ()
        free = [parameter for parameter in parameters.named if parameter not in fixed]
        usual = [usual for usual in (FEEDBACK, *CONVERSATION_NAMES) if usual in parameters.named]
        if usual or len(free) == 1:
            return (usual or free)[0]
        only_settings = parameters.takes_any_keyword and not parameters.positions
        if parameters.is_variadic and (not free or only_settings):
            return WHOLE_CALL
        problem = "Cannot tell which parameter holds the request"
    elif isinstance(request_arg, str) and (
        request_arg == WHOLE_CALL or parameters.accepts(request_arg)
    ):
        return request_arg
    else:
        problem = f"There is no parameter {request_arg!r}"
    raise ConfigurationError(
        f"{problem} in {name}({', '.join(parameters.named)}). If the function builds its own "
        f"prompt, declare `feedback: str | None = None` and put that in the prompt. If a parameter "
        f'is the prompt, name it with request_arg=. Use request_arg="*" for the whole call.'
    )


@dataclass(slots=True)
class Invocation:
    """It is never changed: each `with_` method makes another."""

    binding: Binding
    #: With its `receiver` bound, if it has one.
    function: Callable[..., Any]
    args: Args
    kwargs: Kwargs
    receiver: Any = None
    #: Whether `function` stands in for the one that `binding` describes.
    is_substituted: bool = False
    #: The keywords that overrule a partial's own, since a policy has redacted those.
    redacted: tuple[str, ...] = ()

    @property
    def request(self) -> Any:
        return self.binding.request_of(self.args, self.kwargs)

    @property
    def arguments(self) -> Kwargs:
        """By name, defaults included."""
        return self.binding.parameters.by_name(self.args, self.kwargs)

    def argument(self, name: str) -> Any:
        """One of the `arguments`, or None."""
        parameters = self.binding.parameters
        if (position := parameters.positions.get(name, sys.maxsize)) < len(self.args):
            return self.args[position]
        return self.kwargs[name] if name in self.kwargs else parameters.defaults.get(name)

    def with_call(self, args: Args, kwargs: Kwargs) -> Invocation:
        rest = self.receiver, self.is_substituted, self.redacted
        return Invocation(self.binding, self.function, args, kwargs, *rest)

    def with_request(self, request: object) -> Invocation:
        binding, args, kwargs = self.binding, self.args, self.kwargs
        if isinstance(request, Request):
            args, kwargs = request.args, self._with_redacted(request.kwargs)
        elif (position := binding.position) < len(args):
            args = (*args[:position], request, *args[position + 1 :])
        elif binding.request_arg is None or binding.request_arg == WHOLE_CALL:
            args, kwargs = (request,), self._with_redacted({})
        else:
            args, kwargs = binding.parameters.replaced(args, kwargs, {binding.request_arg: request})
        return self.with_call(args, kwargs)

    def _with_redacted(self, kwargs: Kwargs) -> Kwargs:
        kept = {name: self.kwargs[name] for name in self.redacted if name in self.kwargs}
        return kept | kwargs if kept else kwargs

    def with_arguments(self, values: Mapping[str, Any]) -> Invocation:
        return self.with_call(*self.binding.parameters.replaced(self.args, self.kwargs, values))

    def with_function(self, function: Callable[..., Any]) -> Invocation:
        if self.receiver is not None and takes_receiver(function):
            function = functools.partial(function, self.receiver)
        return replace(self, function=function, is_substituted=True)

    def as_received(self) -> Invocation:
        """With the defaults and bound values of the function that is really called."""
        if not self.is_substituted:
            return self
        parameters = _in_place_of(self.binding.parameters, self.function, self.args)
        name, position = self.binding.request_arg, self.binding.position
        if position < len(self.args):
            name = list(parameters.positions)[position]
        binding = Binding(self.function, name, parameters=parameters)
        return Invocation(binding, self.function, self.args, self.kwargs)

    def as_call(self, raw_output: object, phase: Phase, trusts_annotations: bool = True) -> Call:
        arguments, name = MappingProxyType(self.arguments), self.binding.request_arg
        return Call(arguments, raw_output, phase, name, self.function, trusts_annotations)
