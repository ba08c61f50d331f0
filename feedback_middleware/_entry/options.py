"""Check the options, and compile them into a `Plan`.

`make_plan` serves the decorator, the runner and `verify` alike. It tests each value, describes and
names the validators, and refuses combinations that could return a bad answer.
"""

from __future__ import annotations

import functools
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, Literal, Protocol, TypedDict, cast

from opentelemetry.metrics import MeterProvider
from opentelemetry.trace import TracerProvider
from tenacity import RetryCallState
from tenacity.retry import retry_base
from tenacity.stop import stop_base
from tenacity.wait import wait_base

from feedback_middleware._callables.arguments import parameters_of
from feedback_middleware._callables.callbacks import (
    APPLY_FEEDBACK,
    BEFORE_SLEEP,
    EXTRACT,
    FALLBACK,
    ON_FINISH,
    Callback,
    Role,
    name_of,
)
from feedback_middleware._callables.maybe_async import is_async
from feedback_middleware._checks.check import (
    CheckSpec,
    Extractor,
    Validator,
    built_ins_in,
    describe,
    members_of,
    severity_of_complete,
    watcher_of,
)
from feedback_middleware._context.budget import NO_CAPS, Budget
from feedback_middleware._entry.strategies import (
    DEFAULT_ATTEMPTS,
    as_error_rules,
    is_strategy,
    max_attempts_of,
)
from feedback_middleware._loop.extract import Parser
from feedback_middleware._loop.plan import ErrorRules, Plan
from feedback_middleware._strategies.auto import Patching
from feedback_middleware._strategies.learning import StrategyStats
from feedback_middleware._support.objects import COLLECTIONS
from feedback_middleware._types.records import AttemptHistory, Call, RunResult
from feedback_middleware.exceptions import ConfigurationError
from feedback_middleware.telemetry._backends import FunctionTelemetry, checked_labels

ErrorRule = type[Exception] | Callable[[BaseException], bool] | retry_base
OnFinish = Callable[[RunResult[Any]], Any]


class Options(TypedDict, total=False):
    """All options but `extract` and `request_arg`. `with_feedback` explains them."""

    labels: Mapping[str, Any] | Callable[[Call], Mapping[str, Any]] | None
    input_validators: Iterable[Validator]
    budget: Budget | None
    remind: bool | Literal["always"]
    escalate: Mapping[int, Mapping[str, Any] | Callable[..., Any]] | None
    stream: Literal["buffered", "live", "guarded"]
    validators: Iterable[Validator]
    feedback_on: ErrorRule | Iterable[ErrorRule]
    retry_on: ErrorRule | Iterable[ErrorRule]
    max_attempts: int
    stop: Callable[[Any], bool | Awaitable[bool]] | None
    wait: Callable[[Any], float | Awaitable[float]] | None
    before_sleep: Callable[[RetryCallState], object] | None
    throttle: bool
    holdout: float
    apply_feedback: Callable[..., Any] | None
    on_exhausted_retries: Literal["raise", "return_last"] | Callable[[RunResult[Any]], Any]
    on_finish: OnFinish | Sequence[OnFinish] | None
    name: str | None
    capture_content: bool | None
    tracer_provider: TracerProvider | None
    meter_provider: MeterProvider | None


def _is_count(value: object) -> bool:
    return isinstance(value, int) and not isinstance(value, bool) and value >= 1


#: What other libraries call an option.
_ELSEWHERE = {
    **dict.fromkeys(
        ("response_model", "output_type", "schema"), "extract=validators.parse_as(Type)"
    ),
    **dict.fromkeys(("max_retries", "retries", "num_reasks"), "max_attempts=3, the first included"),
    "retry": "retry_on=",
    "retry_error_callback": "on_exhausted_retries=lambda result: value",
    "fallback": "on_exhausted_retries=lambda result: value",
}
_KNOWN = frozenset({*Options.__annotations__, "extract"})
#: What each simple option must be, in words and as a test. The others are tested as they compile.
_WANTED: dict[str, tuple[str, Callable[[Any], bool]]] = {
    "name": ("a string", lambda value: not value or isinstance(value, str)),
    "max_attempts": ("at least 1, as an int", _is_count),
    "stream": (
        '"buffered", "live" or "guarded"',
        lambda value: value in ("buffered", "live", "guarded"),
    ),
    "budget": ("a Budget", lambda value: value is None or isinstance(value, Budget)),
    "stop": ("a tenacity stop strategy", functools.partial(is_strategy, stop_base)),
    "wait": ("a tenacity wait strategy", functools.partial(is_strategy, wait_base)),
    "before_sleep": ("a hook such as before_sleep_log(...)", functools.partial(is_strategy, None)),
    "throttle": ("True or False", lambda value: isinstance(value, bool)),
    "remind": (
        'True or False, or "always"',
        lambda value: isinstance(value, bool) or value == "always",
    ),
    "holdout": (
        "a share from 0 to 1, such as 0.1",
        lambda value: type(value) in (int, float) and 0 <= value <= 1,
    ),
    "escalate": ("a dict", lambda value: not value or isinstance(value, Mapping)),
    "on_exhausted_retries": (
        '"raise", "return_last" or a function',
        lambda value: callable(value) or value in ("raise", "return_last"),
    ),
}


def refuse_unknown_options(options: Iterable[str]) -> None:
    for option in (option for option in options if option not in _KNOWN):
        import difflib

        guess = difflib.get_close_matches(option, _KNOWN, n=1)
        hint = f"Did you mean {guess[0]}?" if guess else f"Known: {', '.join(sorted(_KNOWN))}."
        hint = f"Write {_ELSEWHERE[option]}." if option in _ELSEWHERE else hint
        raise ConfigurationError(f"There is no option {option!r}. {hint}")


def _refuse_wrong_values(options: Mapping[str, Any]) -> None:
    refuse_unknown_options(options)
    for option, value in options.items():
        if option in _WANTED:
            wanted, fits = _WANTED[option]
            _require(fits(value), option, wanted, value)


def with_lists_kept(options: Mapping[str, Any]) -> dict[str, Any]:
    """Options that can be compiled again: an iterator of validators would be empty by then."""
    lists = (n for n in ("validators", "input_validators", "on_finish") if n in options)
    once = (n for n in lists if isinstance(options[n], list) or hasattr(options[n], "__next__"))
    return {**options, **{name: tuple(options[name]) for name in once}}


def _one_or_many(given: object) -> tuple[Any, ...]:
    return () if given is None else tuple(given) if isinstance(given, (list, tuple)) else (given,)


def _error_rules(option: str, given: object) -> tuple[Any, ...]:
    listed = given if isinstance(given, COLLECTIONS) else [given]
    rules = tuple(rule for each in listed for rule in as_error_rules(each))
    for rule in rules:
        if isinstance(rule, type):
            is_error = isinstance(rule, type) and issubclass(rule, BaseException)
            _require(is_error, option, "exception types", rule)
        else:
            is_predicate = callable(rule) and not type(rule).__module__.startswith("tenacity")
            wanted = "exception types, a retry_if_exception..., or a sync test of an exception"
            _require(is_predicate and not is_async(rule), option, wanted, rule)
    return rules


def escalations(escalate: Mapping[int, Any], max_attempts: int) -> tuple[tuple[int, Any], ...]:
    for number, change in escalate.items():
        is_reachable = _is_count(number) and 2 <= number <= max_attempts
        _require(
            is_reachable, "A key of escalate", f"from 2 to max_attempts={max_attempts}", number
        )
        is_change = callable(change) or isinstance(change, Mapping)
        _require(is_change, f"escalate[{number}]", "a dict of arguments, or a function", change)
    return tuple(sorted(escalate.items()))


def _require(holds: bool, option: str, wanted: str, given: object) -> None:
    if not holds:
        raise ConfigurationError(f"{option} must be {wanted}; got {given!r}.")


def make_plan(
    function: Callable[..., Any],
    options: Mapping[str, Any],
    stats: StrategyStats | None = None,
    telemetry: type[FunctionTelemetry] = FunctionTelemetry,
) -> Plan:
    if not callable(function):
        raise ConfigurationError(
            f"Expected the function that calls the model; got {function!r}. Put @with_feedback on "
            f"`def ask(messages): return client.chat.completions.create(...)`."
        )
    _refuse_wrong_values(options)
    get = options.get

    def callback(option: str, role: Role) -> Callback | None:
        return None if get(option) is None else Callback(options[option], role)

    name = get("name") or name_of(function, "__qualname__").rpartition("<locals>.")[2]
    max_attempts = max_attempts_of(get("max_attempts", DEFAULT_ATTEMPTS), get("stop"))
    on_exhausted = get("on_exhausted_retries", "raise")
    labels = get("labels") or {}
    labels = labels if callable(labels) and not is_async(labels) else checked_labels(labels)
    checks, input_checks = _named_apart(
        _described(get("validators", ()), "validators"),
        _described(get("input_validators", ()), "input_validators"),
    )
    members = members_of((*checks, *input_checks))
    rules = {member.name: member.rule for member in members if member.rule}
    if isinstance(extract := get("extract"), Extractor) and extract.rule:
        rules["extract"] = extract.rule
    if any(member.masks for member in members):
        rules["placeholders"] = "Copy each placeholder exactly as it is written, and invent none."
    rejecting = [member.name for member in members if member.severity != "shadow"]
    rejecting += ["invoke"] if extract is None else ["invoke", "extract"]
    listed_complete = severity_of_complete(checks)
    if listed_complete is None and "complete" not in rejecting:
        rejecting.append("complete")
    plan = Plan(
        name=name,
        labels=labels,
        caps=options["budget"]._caps if get("budget") else NO_CAPS,
        input_checks=input_checks,
        remind=get("remind", False),
        escalations=escalations(get("escalate") or {}, max_attempts),
        stream=get("stream", "buffered"),
        extract=callback("extract", EXTRACT),
        checks=checks,
        trusts_annotations=True,
        errors=ErrorRules(*(_error_rules(n, get(n, ())) for n in ("feedback_on", "retry_on"))),
        max_attempts=max_attempts,
        no_history=AttemptHistory(max_attempts=max_attempts),
        stop=get("stop"),
        wait=get("wait"),
        before_sleep=callback("before_sleep", BEFORE_SLEEP),
        throttle=get("throttle", True),
        holdout=get("holdout", 0.0),
        apply_feedback=callback("apply_feedback", APPLY_FEEDBACK),
        on_exhausted=(Callback(on_exhausted, FALLBACK) if callable(on_exhausted) else on_exhausted),
        on_finish=tuple(Callback(each, ON_FINISH) for each in _one_or_many(get("on_finish"))),
        rules=rules,
        stats=stats,
        has_output_policy=any(c.mandatory and c.severity != "shadow" for c in members_of(checks)),
        has_private_checks=any(member.is_private or member.masks for member in members),
        listed_complete=listed_complete,
        telemetry=telemetry(
            name,
            rejecting,
            get("capture_content"),
            get("tracer_provider"),
            get("meter_provider"),
            {} if callable(labels) else labels,
        ),
    )
    _refuse_what_cannot_work(plan)
    return plan


def _described(validators: object, option: str) -> list[CheckSpec]:
    if isinstance(validators, str) or not isinstance(validators, Iterable):
        raise ConfigurationError(f"{option} takes a list. Write {option}=[my_validator].")
    return [describe(validator) for validator in validators]


def _named_apart(*lists: list[CheckSpec]) -> list[tuple[CheckSpec, ...]]:
    """A name that is taken gets a number. Shadow checks come last, so they rename no other."""
    taken: list[str] = []

    def renamed(check: CheckSpec, in_shadow: bool) -> CheckSpec:
        if check.callback is None:
            return check._replace(children=tuple(renamed(m, in_shadow) for m in check.children))
        if (check.severity == "shadow") != in_shadow:
            return check
        name = check.name
        while name in ("<lambda>", "extract", "invoke") or name in taken:
            name = f"{name.strip('<>')}_{len(taken) + 1}"
        taken.append(name)
        return check if name == check.name else check._replace(name=name)

    enforced = [[renamed(check, False) for check in checks] for checks in lists]
    return [tuple(renamed(check, True) for check in checks) for checks in enforced]


def _refuse_what_cannot_work(plan: Plan) -> None:
    if plan.remind is True and plan.stats is None:
        raise ConfigurationError(
            "remind=True goes by earlier calls, which run() lacks. Use a Runner or the decorator, "
            'or remind="always".'
        )
    is_patching = plan.apply_feedback and isinstance(plan.apply_feedback.function, Patching)
    if is_patching and not (plan.extract and isinstance(plan.extract.function, Parser)):
        raise ConfigurationError(
            "auto.patch() merges a reply into the parsed answer, so it needs extract=parse_as(...)."
        )
    for check in members_of(plan.input_checks):
        if check.severity == "soft":
            raise ConfigurationError(
                f"soft({check.name}) cannot check the input, which is never retried. Remove soft()."
            )
    for check in members_of(plan.checks):
        if check.masks:
            raise ConfigurationError(
                f'{check.name} has action="mask", which keeps values from the model. List it in '
                f'input_validators, or use action="redact" on the answer.'
            )
        if check.mandatory and plan.on_exhausted == "return_last":
            raise ConfigurationError(
                f'on_exhausted_retries="return_last" would return what {check.name} rejected. '
                f'Use "raise", or a function that gives a safe fallback.'
            )
        if check.mandatory and plan.stream == "guarded" and not watcher_of(check, Call({})):
            raise ConfigurationError(
                f'stream="guarded" would show text before {check.name} has read it, as that needs '
                f'the whole answer. Use stream="buffered", or give a Policy of your own a window=.'
            )
        if check.mandatory and plan.stream == "live":
            raise ConfigurationError(
                f'stream="live" would show chunks before {check.name} has read them. '
                f'Use stream="guarded" or stream="buffered".'
            )


class _NamesItsSources(Protocol):
    """A check that names an argument and fields of the answer, as `quotes_from` does."""

    def require_argument(self, names: Collection[str]) -> None: ...
    def require_fields(self, extract: object) -> None: ...


def refuse_unknown_names(plan: Plan, function: Callable[..., Any]) -> None:
    """Or the model would be paid for answers that cannot pass. A shadow check stops nothing."""
    enforced = [check for check in members_of(plan.checks) if check.severity != "shadow"]
    for built_in in built_ins_in(enforced):
        if hasattr(built_in, "require_fields"):
            check, parameters = cast(_NamesItsSources, built_in), parameters_of(function)
            # A wrapper shows the signature of what it wraps, and may take more.
            if not (parameters.takes_any_keyword or hasattr(function, "__wrapped__")):
                check.require_argument(parameters.named)
            check.require_fields(plan.extract and plan.extract.function)


def async_parts(plan: Plan) -> list[str]:
    """The names of the callbacks that are known to need awaiting."""
    others = [plan.extract, plan.apply_feedback, plan.before_sleep, plan.on_exhausted]
    others += plan.on_finish
    functions = (plan.stop, plan.wait, *(change for _, change in plan.escalations))
    return [
        *(check.name for check in plan.members if check.is_async),
        *(name_of(c.function) for c in others if isinstance(c, Callback) and c.is_async),
        *(name_of(function) for function in functions if callable(function) and is_async(function)),
    ]


def refuse_async_parts(plan: Plan, fix: str) -> None:
    for part in async_parts(plan):
        raise ConfigurationError(f"{part} is async, but {plan.name} is called sync. {fix}")
