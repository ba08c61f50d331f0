"""`with_feedback`, and the function that it returns.

At decoration, `FeedbackCalls` compiles the options into a `Plan`, finds the request parameter, and
refuses options that do not fit the function. At each call, it makes an `Invocation` and hands that
to the loop's sync or async driver. `CheckedFunction` is the wrapper, with `.full` and
`.with_options`.
"""

from __future__ import annotations

import copy
import dataclasses
import functools
import inspect
import re
import types
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, NoReturn, TypeVar, cast, overload

from opentelemetry.metrics import MeterProvider
from opentelemetry.trace import TracerProvider
from tenacity import RetryCallState

from feedback_middleware._callables.arguments import (
    CONVERSATION_NAMES,
    FEEDBACK,
    WHOLE_CALL,
    Args,
    Binding,
    Invocation,
    Kwargs,
    Parameters,
    infer_request_arg,
    takes_receiver,
)
from feedback_middleware._callables.callbacks import APPLY_FEEDBACK, BuiltInCallback, Callback
from feedback_middleware._callables.maybe_async import is_async, layers_of, may_be_async
from feedback_middleware._callables.wrapping import BoundWrapper, Decorated, Wrapper, unwrapped
from feedback_middleware._checks.check import Validator, members_of
from feedback_middleware._context.budget import Budget, refuse_sending_under_a_budget, tick
from feedback_middleware._entry.options import (
    ErrorRule,
    OnFinish,
    Options,
    make_plan,
    refuse_async_parts,
    refuse_unknown_names,
    refuse_unknown_options,
    with_lists_kept,
)
from feedback_middleware._entry.strategies import DEFAULT_ATTEMPTS
from feedback_middleware._loop.executor import Mode
from feedback_middleware._loop.loop import call_async, call_sync
from feedback_middleware._loop.plan import Plan
from feedback_middleware._loop.run import ReturnMode
from feedback_middleware._strategies.auto import Strategy, auto
from feedback_middleware._strategies.learning import StrategyStats
from feedback_middleware._types.records import Call, RunResult
from feedback_middleware.exceptions import ConfigurationError

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from feedback_middleware._entry.signatures import Checked, Decorator, ExtractingDecorator

# The last word of a name that stands for a prompt's source, and is not the prompt.
_REFERENCES = frozenset(
    "id ids uuid guid pk key keys ref sku slug number path paths file filename filepath dir "
    "directory folder url urls uri link address addr".split()
)

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])


def _explaining_mistakes(function: F) -> F:
    """Name the fix, where Python would say only that an argument is unexpected."""

    @functools.wraps(function)
    def checked(*given: object, **options: object) -> Any:
        if len(given) > 1 or any(_is_an_option(target) for target in given):
            raise ConfigurationError(
                "with_feedback takes only keyword options. Write @with_feedback(validators=[...]), "
                "or with_feedback(validators=[...])(function)."
            )
        refuse_unknown_options(options.keys() - {"request_arg"})
        return function(*given, **options)

    return cast(F, checked)


def _is_an_option(target: object) -> bool:
    is_function = callable(target) or isinstance(target, classmethod)
    return not is_function or isinstance(target, (BuiltInCallback, type))


@overload
def with_feedback(function: F, /) -> Checked[F]: ...
@overload
def with_feedback(
    *, extract: None = None, request_arg: str | None = None, **options: Unpack[Options]
) -> Decorator: ...
@overload
def with_feedback(
    *,
    extract: Callable[..., Awaitable[T]],
    request_arg: str | None = None,
    **options: Unpack[Options],
) -> ExtractingDecorator[T]: ...
@overload
def with_feedback(
    *, extract: Callable[..., T], request_arg: str | None = None, **options: Unpack[Options]
) -> ExtractingDecorator[T]: ...
@_explaining_mistakes
def with_feedback(
    function: Callable[..., Any] | None = None,
    /,
    *,
    validators: Iterable[Validator] = (),
    input_validators: Iterable[Validator] = (),
    extract: Callable[..., Any] | None = None,
    feedback_on: ErrorRule | Iterable[ErrorRule] = (),
    apply_feedback: Callable[..., Any] | None = auto,
    request_arg: str | None = None,
    max_attempts: int = DEFAULT_ATTEMPTS,
    retry_on: ErrorRule | Iterable[ErrorRule] = (),
    stop: Callable[[Any], bool | Awaitable[bool]] | None = None,
    wait: Callable[[Any], float | Awaitable[float]] | None = None,
    before_sleep: Callable[[RetryCallState], object] | None = None,
    throttle: bool = True,
    escalate: Mapping[int, Mapping[str, Any] | Callable[..., Any]] | None = None,
    budget: Budget | None = None,
    stream: Literal["buffered", "live", "guarded"] = "buffered",
    remind: bool | Literal["always"] = False,
    holdout: float = 0.0,
    on_exhausted_retries: Literal["raise", "return_last"]
    | Callable[[RunResult[Any]], Any] = "raise",
    on_finish: OnFinish | Sequence[OnFinish] | None = None,
    name: str | None = None,
    labels: Mapping[str, Any] | Callable[[Call], Mapping[str, Any]] | None = None,
    capture_content: bool | None = None,
    tracer_provider: TracerProvider | None = None,
    meter_provider: MeterProvider | None = None,
) -> Any:
    """Check a function's answer, tell the model what was wrong, and retry.

    The decorated function returns the first answer that passes. Its `.full(...)` returns a
    `RunResult`, and its `.with_options(...)` is a copy with other options.

    Args:
        function: The function that calls the model, if `@with_feedback` has no parentheses.
        validators: Run in order on the answer. One rejects it by raising `RetryableFailure`.
        input_validators: Run once on the request. A rejection raises `InputRejected`.
        extract: Maps the raw response to the value that is validated and returned.
        feedback_on: Exception types, or a predicate, whose errors go to the model as feedback.
        apply_feedback: Builds the next request from the feedback.
        request_arg: The parameter that holds the request, or "*" for the whole call. By default
            it is found by its name.
        max_attempts: The most calls of the model, for whatever reason. If it is left out, a
            `stop_after_attempt` in `stop` sets it.
        retry_on: Exception types, a predicate such as `transient`, or one of tenacity's
            `retry_if_exception...`, after which the same request is sent again.
        stop: A tenacity strategy that may end the retries before `max_attempts`.
        wait: A tenacity strategy for the pause between attempts. By default, only a transient
            error is waited out.
        before_sleep: A tenacity hook, such as `before_sleep_log(...)`, called before each retry.
        throttle: Withhold most retries while they have stopped rescuing this function's calls,
            as in an outage.
        escalate: From an attempt's number to the arguments to change, or the function to call,
            from then on.
        budget: A `Budget` of tokens, dollars or seconds for each call.
        stream: "buffered" yields chunks once the answer has passed, "guarded" as soon as the
            checks have cleared them, and "live" at once.
        remind: Add to the first request the rules that have often rejected first answers.
            "always" adds every rule.
        holdout: The share of the calls that need a retry which get no feedback, so that the
            report can tell what feedback gains.
        on_exhausted_retries: "raise", "return_last", or a function from the `RunResult` to a
            fallback.
        on_finish: A function, or a list of them, that gets every call's `RunResult`.
        name: The function's name in telemetry.
        labels: A dict, or a function from the `Call` to one, for its span, metrics and record.
        capture_content: Put requests, answers and feedback into spans, and messages into logs.
        tracer_provider: Used in place of OpenTelemetry's global one.
        meter_provider: Likewise, for metrics.
    """
    options = with_lists_kept(locals())
    del options["function"]
    return functools.partial(decorate, options) if function is None else decorate(options, function)


def decorate(options: Mapping[str, Any], target: Any) -> Any:
    return CheckedFunction(target, FeedbackCalls(target, options))


class FeedbackCalls(Decorated):
    #: Of a copy: the function that `with_options` was called on, and the options that it got.
    origin: tuple[Any, dict[str, Any]] | None = None

    def __init__(self, target: object, options: Mapping[str, Any]) -> None:
        super().__init__(target)
        self.target = target
        self._stats = StrategyStats()
        self._parameters = Parameters(self.function, self.has_receiver)
        self._mode = _mode_of(self.function)
        self._may_be_async = may_be_async(self.function)
        self._is_async = self._mode is Mode.ASYNC
        self._binding = self._method_binding = Binding(self.function, None)
        self._compile(options)

    def _compile(self, options: Mapping[str, Any]) -> None:
        self._options, given = options, options.get("request_arg")
        of_the_loop = {name: value for name, value in options.items() if name != "request_arg"}
        self._plan = plan = make_plan(self.function, of_the_loop, self._stats)
        request_arg = infer_request_arg(plan.name, self.function, self._parameters, given)
        if request_arg != self._binding.request_arg:
            self._binding = Binding(self.function, request_arg, self.has_receiver)
            self._method_binding = Binding(self.function, request_arg, skip_first=True)
        # Without such a default, it is the caller who has to fill it.
        default = self._parameters.defaults.get(FEEDBACK, ...)
        is_optional = default is None or isinstance(default, str)
        self.hides_feedback = is_optional and request_arg in (FEEDBACK, WHOLE_CALL)
        if self._mode is Mode.UNDECIDED:
            refuse_async_parts_of_sync(plan, self._may_be_async)
        refuse_misread_arguments(plan, self._parameters, request_arg)
        refuse_unknown_names(plan, self.function)
        is_guessed = given is None and isinstance(options["apply_feedback"], Strategy)
        if is_guessed and _holds_no_prompt(self._parameters, request_arg):
            self._plan = _without_feedback(plan, request_arg)

    def changed(self, wrapper: object, changes: Mapping[str, Any]) -> FeedbackCalls:
        """A copy that shares what has been learned."""
        twin = copy.copy(self)
        twin.origin = wrapper, with_lists_kept(changes)
        twin._compile({**self._options, **twin.origin[1]})
        return twin

    @property
    def plan(self) -> Plan:
        return self._plan

    @property
    def options(self) -> Mapping[str, Any]:
        return self._options

    def with_stats(self, stats: StrategyStats, changes: Mapping[str, Any]) -> FeedbackCalls:
        """For a replay: a copy with other options, which shares nothing that has been learned."""
        twin = copy.copy(self)
        twin._stats = stats
        twin._compile({**self._options, **changes})
        return twin

    def decorate_again(self) -> Callable[[Any], Any]:
        return functools.partial(decorate, self._options)

    def call(
        self,
        function: Callable[..., Any],
        receiver: Any,
        args: Args,
        kwargs: Kwargs,
        returns: ReturnMode = "output",
    ) -> Any:
        invocation = self._invocation_of(function, receiver, args, kwargs)
        if self._is_async or (self._mode is Mode.ASYNC_GENERATOR and returns != "output"):
            return call_async(self._plan, invocation, returns, tick())
        return call_sync(self._plan, invocation, returns, self._mode)

    def _invocation_of(
        self, function: Callable[..., Any], receiver: Any, args: Args, kwargs: Kwargs
    ) -> Invocation:
        binding = self._binding if receiver is None else self._method_binding
        if args and type(args[0]) is types.FunctionType and binding.position == 0:
            self._refuse_use_as_a_decorator()
        if "messages" in kwargs and self._is_passed_on(binding, args, kwargs):
            binding = Binding(self.function, WHOLE_CALL, self.has_receiver or receiver is not None)
        return Invocation(binding, function, args, kwargs, receiver)

    def _refuse_use_as_a_decorator(self) -> None:
        """`@with_feedback(my_validator)` decorates the validator, and then calls it."""
        if not (self._plan.checks or self._plan.extract):
            raise ConfigurationError(
                f"{self._plan.name} was given a function as its prompt. If it is a validator, "
                f"write @with_feedback(validators=[{self._plan.name}])."
            )

    def _is_passed_on(self, binding: Binding, args: Args, kwargs: Kwargs) -> bool:
        """In `parse(response_format, **kwargs)`, the only named parameter is not the request."""
        is_guessed = not (
            self._options.get("request_arg") or binding.request_arg in CONVERSATION_NAMES
        )
        return is_guessed and isinstance(binding.request_of(args, kwargs), type)


def _mode_of(function: Callable[..., Any]) -> Mode:
    if is_async(function):
        return Mode.ASYNC
    is_generator = any(map(inspect.isasyncgenfunction, layers_of(function)))
    return Mode.ASYNC_GENERATOR if is_generator else Mode.UNDECIDED


def call_decorated(wrapper: object, returns: ReturnMode, args: Args, kwargs: Kwargs) -> Any:
    calls, function, receiver, args = unwrapped(wrapper, args)
    return calls.call(function, receiver, args, kwargs, returns)


def with_calls(wrapper: Any, calls: FeedbackCalls) -> Any:
    """Another wrapper of the same function, bound as this one is."""
    unbound = getattr(wrapper, "_self_parent", None) or wrapper
    twin = CheckedFunction(unbound.__wrapped__, calls)
    if unbound is wrapper:
        return twin
    receiver = getattr(wrapper.__wrapped__, "__self__", None)
    owner = receiver if isinstance(receiver, type) else type(wrapper._self_instance)
    return twin.__get__(wrapper._self_instance, owner)


class _Methods:
    __slots__ = ()

    def full(self, /, *args: object, **kwargs: object) -> Any:
        """Make the call, and return its `RunResult`."""
        return call_decorated(self, "result", args, kwargs)

    def with_options(self, /, **options: object) -> Any:
        """A copy of this function with some of `with_feedback`'s options changed."""
        wrapper: Any = self
        return with_calls(wrapper, wrapper._self_wrapper.changed(self, options))

    def __reduce_ex__(self, protocol: Any) -> Any:
        """A copy has the original's name, under which pickle would find the original."""
        refuse_sending_under_a_budget()
        wrapper: Any = self
        origin = wrapper._self_wrapper.origin
        return super().__reduce_ex__(protocol) if origin is None else (_copy_of, origin)


def _copy_of(original: Any, options: Mapping[str, Any]) -> Any:
    return original.with_options(**options)


class CheckedMethod(_Methods, BoundWrapper):
    pass


class CheckedFunction(_Methods, Wrapper):
    __bound_function_wrapper__ = CheckedMethod

    def __getattr__(self, name: str) -> Any:
        """Any public method of a wrapped object could call its model, and go round the checks."""
        found = super().__getattr__(name)
        # A function has no such methods. Those of another decorator, as `.resume`, are its own.
        is_an_object = not inspect.isroutine(self.__wrapped__)
        if name.startswith("_") or not (is_an_object and inspect.ismethod(found)):
            return found

        def refuse(*args: object, **kwargs: object) -> NoReturn:
            raise ConfigurationError(
                f"with_feedback checks only the call of this object itself, and not .{name}(). "
                f"Wrap the method: with_feedback(...)(the_object.{name}). If it calls no "
                f"model, call it on the object itself."
            )

        return refuse


def refuse_async_parts_of_sync(plan: Plan, may_be_async: bool) -> None:
    if may_be_async:  # a lambda's first answer tells, but the input is checked before that
        plan = plan._replace(checks=(), extract=None, apply_feedback=None, escalations=())
        plan = plan._replace(on_finish=(), on_exhausted="raise", stop=None, wait=None)
        plan = plan._replace(before_sleep=None)
    refuse_async_parts(plan, "Declare the function with `async def`, or make the callback sync.")


def _holds_no_prompt(parameters: Parameters, request_arg: str) -> bool:
    """Whether the parameter is named or typed like an id, a path or a record."""
    if request_arg in (*CONVERSATION_NAMES, FEEDBACK, WHOLE_CALL):
        return False
    kind = getattr(parameters.named.get(request_arg), "annotation", None)
    words = re.findall("[A-Z]?[a-z]+|[A-Z]+(?![a-z])", request_arg) or [""]
    return (
        words[-1].lower() in _REFERENCES
        or getattr(kind, "__name__", kind) in ("int", "UUID", "uuid.UUID", "Path", "pathlib.Path")
        or hasattr(kind, "model_fields")
        or dataclasses.is_dataclass(kind)
    )


def _without_feedback(plan: Plan, request_arg: str) -> Plan:
    """Refuse now if a check may reject. Otherwise refuse if the function itself ever does."""

    def refuse(feedback: object, previous_request: object) -> NoReturn:
        raise ConfigurationError(
            f"Feedback cannot be added to `{request_arg}`, the only parameter of {plan.name}. "
            f"Declare `feedback: str | None = None` and put it in your prompt, or decorate the "
            f"function that takes the prompt. If `{request_arg}` is the prompt, say so with "
            f"request_arg={request_arg!r}."
        )

    may_reject = any(check.severity != "shadow" for check in members_of(plan.checks))
    if plan.max_attempts > 1 and (may_reject or plan.extract or plan.errors.feedback_on):
        refuse(None, None)
    return plan._replace(apply_feedback=Callback(refuse, APPLY_FEEDBACK))


def refuse_misread_arguments(plan: Plan, parameters: Parameters, request_arg: str) -> None:
    for check in (relative for member in plan.members for relative in member.family()):
        if check.callback is not None:
            check.callback.refuse_arguments_of(parameters.named)
    for callback in filter(None, (plan.extract, plan.apply_feedback)):
        callback.refuse_arguments_of(parameters.named.keys() - {request_arg})
    for number, change in plan.escalations:
        if isinstance(change, Mapping):
            unknown = [n for n in change if not parameters.accepts(n) or n == request_arg]
            problem = "cannot be overridden: it is the request, or no parameter"
        else:
            other = Parameters(change, takes_receiver(change))
            fits = request_arg == WHOLE_CALL or other.accepts(request_arg)
            fits = fits or (request_arg in parameters.positions and bool(other.positions))
            unknown = [] if fits or other.is_variadic else [request_arg]
            problem = "is not a parameter of that function, which gets the same arguments"
        if unknown:
            raise ConfigurationError(
                f"In escalate[{number}] of {plan.name}({', '.join(parameters.named)}), "
                f"`{unknown[0]}` {problem}."
            )
