"""The immutable records that a call hands to its callbacks and its caller."""

from __future__ import annotations

import math
import numbers
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeVar, overload

from feedback_middleware.exceptions import ConfigurationError

T = TypeVar("T")

Outcome = Literal[
    "passed",
    "degraded",
    "exhausted",
    "terminal",
    "input_rejected",
    "budget_exceeded",
    "paused",
    "cancelled",
    "error",
]
Phase = Literal["input", "output", "verify"]
StrategyName = Literal[
    "append", "keep_last", "restate", "resend", "patch", "more_room", "blind", "custom"
]
Labels = Mapping[str, str | int | float | bool]


def _is_amount(value: Any) -> bool:
    return hasattr(value, "__float__") and 0 <= float(value) < math.inf


class _PricedLater:
    """Lets `cost` stay unset until it is first read. Most calls never read it."""

    __slots__ = ("_price",)

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> float | None:
            if name != "cost":
                raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
            if (price := self._price) is not None:  # or another thread has just priced it
                object.__setattr__(self, "cost", price())
                object.__setattr__(self, "_price", None)
            return self.cost


@dataclass(frozen=True, slots=True)
class Usage(_PricedLater):
    """Tokens and cost in US dollars. An unknown cost is None, never zero.

    `input_tokens` includes the cached ones, and `output_tokens` the reasoning ones.
    """

    input_tokens: int = 0
    output_tokens: int = 0
    cost: float | None = None
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0

    def __post_init__(self) -> None:
        # Checked here, as a Decimal or a NaN would spoil every sum that it goes into.
        for name in ("input_tokens", "output_tokens"):
            tokens = getattr(self, name)
            if not (tokens >= 0 if type(tokens) is int else _is_amount(tokens)):
                raise ConfigurationError(f"{name} must be a number, 0 or more; got {tokens!r}.")
        if self.cost is not None and isinstance(self.cost, (numbers.Number, str)):
            if not _is_amount(self.cost):
                raise ConfigurationError(
                    f"A cost must be US dollars, 0 or more, or None if unknown; got {self.cost!r}."
                )
            object.__setattr__(self, "cost", float(self.cost))

    @property
    def total_tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    def __add__(self, other: Usage) -> Usage:
        if self == NO_USAGE:
            return other
        if other == NO_USAGE:
            return self
        return Usage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            None if self.cost is None or other.cost is None else self.cost + other.cost,
            self.cache_read_tokens + other.cache_read_tokens,
            self.cache_write_tokens + other.cache_write_tokens,
            self.reasoning_tokens + other.reasoning_tokens,
        )


NO_USAGE = Usage()
_TOKENS = (
    "input_tokens",
    "output_tokens",
    "cache_read_tokens",
    "cache_write_tokens",
    "reasoning_tokens",
)
tokens_of = operator.attrgetter(*_TOKENS)


def priced_later(tokens: Sequence[int], price: Callable[[], float | None]) -> Usage:
    """A usage with these `tokens_of` another, and a cost that `price` gives when it is read."""
    usage = object.__new__(Usage)
    for name, value in zip((*_TOKENS, "_price"), (*tokens, price), strict=True):
        object.__setattr__(usage, name, value)
    return usage


def total_of(parts: Sequence[Usage]) -> Usage:
    """Their sum, which prices none of them yet."""
    if len(parts) < 2:
        return parts[0] if parts else NO_USAGE
    tokens = [sum(counts) for counts in zip(*map(tokens_of, parts), strict=True)]
    return priced_later(tokens, lambda: sum(parts, NO_USAGE).cost)


@dataclass(frozen=True, slots=True, init=False)
class Request:
    """A whole call: its positional and keyword arguments."""

    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    def __init__(self, /, *args: Any, **kwargs: Any) -> None:
        object.__setattr__(self, "args", args)
        object.__setattr__(self, "kwargs", kwargs)

    def replace(self, /, **kwargs: Any) -> Request:
        """A copy with these keyword arguments set."""
        return Request(*self.args, **{**self.kwargs, **kwargs})


@dataclass(frozen=True, slots=True)
class Attempt:
    """One call of the model. `failure` is None if its answer passed.

    `strategy` says how feedback was put into its request, and is None before any rejection.
    `verdicts` and `bad_fields` go by validator name. `usage` includes that of judges.
    `model` is the name that the response gives, or else the one that the call asked for.
    `repairs` are the kinds of repair that `parse_as` made. If `strategy` is "patch", `raw_output`
    is the reply with the entries asked for, and `output` is the whole value.
    """

    request: Any
    raw_output: Any
    output: Any
    failure: Exception | None
    attempt_number: int
    # Left out of comparisons, which programs make with attempts of their own.
    strategy: StrategyName | None = field(default=None, compare=False)
    verdicts: Mapping[str, str] = field(default_factory=dict, compare=False)
    usage: Usage = field(default=NO_USAGE, compare=False)
    bad_fields: Mapping[str, tuple[str, ...]] = field(default_factory=dict, compare=False)
    model: str | None = field(default=None, compare=False)
    repairs: tuple[str, ...] = field(default=(), compare=False)
    #: The JSON that `parse_as` read, if a part of it can be asked for again.
    _source: str | None = field(default=None, repr=False, compare=False)
    #: The tools that the provider ran for responses that the function counted and did not return.
    _hosted: tuple[str, ...] = field(default=(), repr=False, compare=False)


@dataclass(frozen=True, slots=True, init=False)
class AttemptHistory(Sequence[Attempt]):
    """The finished attempts of one call, oldest first."""

    max_attempts: int
    attempts: tuple[Attempt, ...]

    def __init__(self, attempts: Iterable[Attempt] = (), *, max_attempts: int) -> None:
        object.__setattr__(self, "attempts", tuple(attempts))
        object.__setattr__(self, "max_attempts", max_attempts)

    @property
    def last_attempt(self) -> Attempt | None:
        return self.attempts[-1] if self.attempts else None

    def __len__(self) -> int:
        return len(self.attempts)

    def __iter__(self) -> Iterator[Attempt]:
        return iter(self.attempts)

    @overload
    def __getitem__(self, index: int) -> Attempt: ...
    @overload
    def __getitem__(self, index: slice) -> tuple[Attempt, ...]: ...
    def __getitem__(self, index: int | slice) -> Attempt | tuple[Attempt, ...]:
        return self.attempts[index]


@dataclass(frozen=True, slots=True)
class RunResult(Generic[T]):
    """How a call ended. Unless `outcome` is "passed" or "degraded", `output` may be rejected.

    `input_verdicts` and `rules` go by validator name. `held_out` is True if the call was drawn
    for the holdout, False if it could have been, and otherwise None.
    """

    output: T | None
    raw_output: Any
    last_request: Any
    history: AttemptHistory
    final_failure: BaseException | None
    exhausted: bool
    outcome: Outcome = None  # type: ignore[assignment]
    usage: Usage = NO_USAGE
    trace_id: str | None = None
    name: str | None = None
    labels: Labels = field(default_factory=dict, compare=False)
    input_verdicts: Mapping[str, str] = field(default_factory=dict, compare=False)
    rules: Mapping[str, str] = field(default_factory=dict, compare=False)
    held_out: bool | None = field(default=None, compare=False)

    def __post_init__(self) -> None:
        if self.outcome is None:  # agent-feedback's constructor has no outcome
            failed = "exhausted" if self.exhausted else "terminal"
            object.__setattr__(self, "outcome", "passed" if self.final_failure is None else failed)


@dataclass(frozen=True, slots=True)
class Call:
    """What a callback gets by declaring a keyword-only `call`.

    `arguments` are the caller's, as input validators left them: feedback is never in them.
    `request_arg` names the one that is the request, or is "*" for the whole call.
    """

    arguments: Mapping[str, Any]
    raw_output: Any = None
    phase: Phase = "output"
    request_arg: str | None = None
    function: Callable[..., Any] | None = None
    #: False under `run`, as agent-feedback's programs may annotate any value as `str`.
    _trusts_annotations: bool = field(default=True, repr=False, compare=False)
    #: If `raw_output` is only the text of a response that stopped short, how that ended.
    _text_ending: str | None = field(default=None, repr=False, compare=False)
    #: Only once the call has ended: the arguments without defaults, the checks and `extract`.
    _given: Request | None = field(default=None, repr=False, compare=False)
    _checks: tuple[Any, ...] = field(default=(), repr=False, compare=False)
    _extract: object = field(default=None, repr=False, compare=False)


@dataclass(frozen=True, slots=True)
class Fixed(Generic[T]):
    """Returned by a validator to pass a repaired value on."""

    value: T


@dataclass(frozen=True, slots=True)
class Restart:
    """In a live or guarded stream: discard every chunk so far."""
