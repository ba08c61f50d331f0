"""Count tokens, cost and time, and cap them.

Each call, and each `with Budget(...)` block, has a `Ledger`. Ledgers form a chain from the
innermost to the outermost. A charge is added to all of them, and a cap that any of them has reached
stops the next attempt. `Budget` itself holds only the caps, so one can serve many tasks at once.
"""

from __future__ import annotations

import dataclasses
import itertools
import math
import os
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from feedback_middleware._context.jobs import follow_threads, is_in_a_script
from feedback_middleware._context.scope import current_scope, scope_variable
from feedback_middleware._support.runtime import fork_safe_lock
from feedback_middleware._types.records import NO_USAGE, Usage, priced_later, tokens_of, total_of
from feedback_middleware.exceptions import ConfigurationError

Price = Callable[[Usage, str | None], Any]
Parts = tuple[Usage, ...]

_lock = fork_safe_lock()
#: Orders the starts of calls and the ends of blocks. A clock could give both the same time.
tick = itertools.count().__next__
# A process pool pickles on a thread of its own, which may be older than the block.
_blocks_of_the_script: set[Ledger] = set()
_PER_PROCESS = (
    "A `with Budget(...)` block counts in one process only, so each worker process would {}. "
    "Give the function budget=, which caps each call, or use threads, as run_batch does."
)
# A block can outlive millions of responses, so it remembers only the latest ones.
_RESPONSES_REMEMBERED = 256
_MOST_PARTS = 8


class Budget:
    """Caps on tokens, US dollars and seconds. No attempt starts once one is reached.

    As `budget=` it caps each call afresh. As `with Budget(...) as spent:` it caps all calls
    made inside, also on the threads that it starts and in the jobs that it gives a thread pool.

    Args:
        max_tokens: The most input and output tokens together.
        max_cost: The most US dollars.
        max_seconds: The most time. It cancels an async attempt, and stops any stream.
        price: `price(usage, model)` gives one response's cost, in place of the list price.
    """

    def __init__(
        self,
        *,
        max_tokens: int | None = None,
        max_cost: float | None = None,
        max_seconds: float | None = None,
        price: Price | None = None,
    ) -> None:
        limits = {"max_tokens": max_tokens, "max_cost": max_cost, "max_seconds": max_seconds}
        for name, limit in limits.items():
            is_number = hasattr(limit, "__float__") and not isinstance(limit, bool)
            if limit is not None and not (is_number and limit >= 0):
                raise ConfigurationError(f"{name} must be a number, 0 or more; got {limit!r}.")
        if price is not None and not callable(price):
            raise ConfigurationError("price must be a function: price(usage, model) -> cost.")
        self._caps = Caps(max_tokens, max_cost, max_seconds, price)

    def __repr__(self) -> str:
        given = (f"{k}={v!r}" for k, v in self._caps._asdict().items() if v is not None)
        return f"Budget({', '.join(given)})"

    def __enter__(self) -> Spent:
        # The state lives in the context, so one Budget can serve many tasks at once.
        ledger = Ledger(current_scope().ledger, self._caps)
        scope_variable.set(current_scope()._replace(ledger=ledger))
        follow_threads()
        if is_in_a_script():
            _blocks_of_the_script.add(ledger)
        return Spent(ledger)

    def __exit__(self, *exc_info: object) -> None:
        ledger = current_scope().ledger
        if ledger is not None and ledger.caps is self._caps:
            ledger.end_block()
            _blocks_of_the_script.discard(ledger)
            scope_variable.set(current_scope()._replace(ledger=ledger.parent))


def refuse_sending_under_a_budget() -> None:
    """For a function that is being pickled."""
    ledgers = filter(None, [current_scope().ledger, *_blocks_of_the_script.copy()])
    if any(ledger.is_in_a_capped_block for ledger in ledgers):
        raise ConfigurationError(_PER_PROCESS.format("be free of its caps"))


class Spent:
    """What a `with Budget(...)` block has used so far."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger

    @property
    def usage(self) -> Usage:
        return self._ledger.usage


class Caps(NamedTuple):
    max_tokens: int | None = None
    max_cost: float | None = None
    max_seconds: float | None = None
    price: Price | None = None

    @property
    def limit_usage(self) -> bool:
        return self.max_tokens is not None or self.max_cost is not None


NO_CAPS = Caps()


class Ledger:
    """One call's, or one `with Budget(...)` block's. A charge goes to those around it too."""

    #: How many responses have been charged.
    charges = 0
    postponed = 0.0
    #: The journal's key for the call's first request in a provider's batch. Made again after a
    #: restart, such a call must go the same way, so neither chance nor other calls may steer it.
    batch_key: str | None = None
    #: How many of those requests an earlier run has reported, and whether any other was made.
    _repeats = 0
    _has_new_request = False
    #: Each tells a journal that one of this call's own requests is reported.
    _receipts: tuple[Callable[[], None], ...] = ()
    _is_open = True
    #: Each is kept in parts, since to add them up would price them.
    _usage: Parts = ()
    _recent: Parts = ()
    _unreported: Parts = ()
    _lacks_a_cost = False
    _deadline = _ended = math.inf
    _process = 0
    _seen: dict[int, Any] | None = None
    #: The key in `_seen` of the latest response that did not come from a thread.
    _last_id = 0
    #: Of a thread, or of a job that one submitted. It may be doing another person's work.
    _is_for_anyone = False

    def __init__(
        self,
        parent: Ledger | None,
        caps: Caps = NO_CAPS,
        is_call: bool = False,
        started: float = math.inf,
    ) -> None:
        """`started` is the `tick` of a call or a batch. A block that had ended by then is void."""
        self.parent = parent
        self.caps = caps
        self._is_call = is_call
        around = parent
        while around is not None and not around._is_open:
            around = around.parent
        self._started: float = started if around is None else min(started, around._started)
        #: Whether this ledger, or one around it, was given caps.
        self.is_capped: bool = caps is not NO_CAPS or (parent is not None and parent.is_capped)
        if caps is not NO_CAPS:
            self._process = os.getpid()
        if caps.max_seconds is not None:
            self._deadline = time.monotonic() + caps.max_seconds

    def _outwards(self) -> list[Ledger]:
        """A task may outlive the call that started it. An ended call binds and counts nothing."""
        found = []
        ledger: Ledger | None = self
        while ledger is not None:
            if ledger._is_open and ledger._ended >= self._started:
                found.append(ledger)
            ledger = ledger.parent
        return found

    def end_block(self) -> None:
        """It binds no call that starts from now on. Those that have started keep its caps."""
        self._ended, self._seen = tick(), None

    def close(self) -> None:
        self._is_open, self._seen = False, None

    @property
    def is_in_a_block(self) -> bool:
        return any(not each._is_call and each.caps is not NO_CAPS for each in self._outwards())

    def for_a_job(self) -> Ledger:
        """A pool's job keeps the caps even if its turn comes after the block has ended."""
        job = Ledger(self._holder, started=min(self._started, tick()))
        job._is_for_anyone = self._is_for_anyone
        return job

    def for_a_thread(self) -> Ledger:
        """A thread may live on to serve others, so it is free of a block once that has ended."""
        ledger = Ledger(self._holder)
        ledger._started, ledger._is_for_anyone = math.inf, True
        return ledger

    @property
    def _is_a_link(self) -> bool:
        """Of a thread, a job or a batch. It may last for good, so it holds no response."""
        return self.parent is not None and self.caps is NO_CAPS and not self._is_call

    @property
    def _holder(self) -> Ledger:
        """Its call or block. Or a timer that starts the next would build an endless chain."""
        ledger = self
        while ledger.parent and ledger._is_a_link:
            ledger = ledger.parent
        return ledger

    # Counting

    @property
    def usage(self) -> Usage:
        usage = total_of(self._usage)
        return dataclasses.replace(usage, cost=None) if self._lacks_a_cost else usage

    @property
    def price(self) -> Price | None:
        """That of the innermost budget that has one."""
        return next((ledger.caps.price for ledger in self._outwards() if ledger.caps.price), None)

    def has_counted(self, response: object) -> bool:
        ledger = self
        if self._is_a_link:
            ledger = next((each for each in self._outwards() if not each._is_a_link), self)
        return id(response) in (ledger._seen or ())

    @property
    def last_counted(self) -> Any:
        """The latest response of this attempt, such as one given to `record_usage`."""
        return (self._seen or {}).get(self._last_id)

    @property
    def counted(self) -> list[Any]:
        """All the responses of this attempt so far. The garbage collector may ask, so no lock."""
        return list((self._seen or {}).copy().values())

    def mark_counted(self, response: object) -> None:
        is_own = True
        with _lock:
            for ledger in self._outwards():
                if is_own:
                    ledger._last_id, is_own = id(response), not ledger._is_for_anyone
                if ledger._is_a_link:
                    continue
                seen = ledger._seen = ledger._seen or {}
                seen[id(response)] = response  # held, so that the id is not reused
                if len(seen) > _RESPONSES_REMEMBERED:
                    del seen[next(iter(seen))]

    def forget_responses(self) -> None:
        self._seen, self._last_id = None, 0

    def charge(self, usage: Usage, model: str | None, estimate: Callable[[], float | None]) -> None:
        """Add one response's usage. `estimate` prices it if no budget and no response does."""
        ledgers = self._outwards()
        priced: dict[Price | None, Usage] = {}
        for ledger in ledgers:
            if (price := ledger.caps.price) and price not in priced:
                priced[price] = _priced(usage, price(usage, model))
        if priced:
            usage = next(iter(priced.values()))
        elif usage.cost is None and self._is_call and ledgers == [self]:
            usage = priced_later(tokens_of(usage), estimate)  # few calls are asked for their cost
        elif usage.cost is None:
            usage = _priced(usage, estimate())
        is_reported = False
        with _lock:
            for ledger in ledgers:
                own = priced.get(ledger.caps.price, usage) if priced else usage
                ledger._usage = _plus(ledger._usage, own)
                ledger._recent = _plus(ledger._recent, own)
                ledger.charges += 1
                if ledger._is_call and not is_reported:  # the innermost call reports it
                    ledger._unreported, is_reported = _plus(ledger._unreported, usage), True

    def note_batched(self, key: str, *, is_repeat: bool) -> None:
        for ledger in self._outwards():
            if ledger._is_call:
                ledger.batch_key = ledger.batch_key or key
                ledger._repeats += is_repeat
                ledger._has_new_request |= not is_repeat

    @property
    def is_repeat(self) -> bool:
        """Whether the call has only read from a journal what an earlier run has reported."""
        return self._repeats > 0 and self.charges <= self._repeats and not self._has_new_request

    def when_reported(self, receipt: Callable[[], None]) -> None:
        if call := next((ledger for ledger in self._outwards() if ledger._is_call), None):
            call._receipts += (receipt,)

    def note_reported(self) -> None:
        for receipt in self._receipts:
            receipt()

    def charge_unknown(self) -> None:
        """A stream was closed before it said what it had used."""
        for ledger in self._outwards():
            ledger._lacks_a_cost = True

    def take_recent(self) -> Usage:
        """All that was charged since this was last asked."""
        parts, self._recent = self._recent, ()
        return total_of(parts)

    def take_unreported(self) -> Usage:
        """Likewise, less what calls further in report to the metrics themselves."""
        with _lock:
            parts, self._unreported = self._unreported, ()
        return total_of(parts)

    # Capping

    @property
    def deadline(self) -> float:
        deadline, postponed = math.inf, 0.0
        for ledger in self._outwards():
            postponed += ledger.postponed
            deadline = min(deadline, ledger._deadline + postponed)
        return deadline

    def postpone(self, seconds: float) -> None:
        """For what runs under this ledger, these seconds count against no `max_seconds`."""
        self.postponed += seconds

    def _capping_usage(self) -> list[Ledger]:
        ledgers = self._outwards() if self.is_capped else ()
        return [ledger for ledger in ledgers if ledger.caps.limit_usage]

    @property
    def caps_usage(self) -> bool:
        return bool(self._capping_usage())

    @property
    def is_in_a_capped_block(self) -> bool:
        return any(not ledger._is_call for ledger in self._capping_usage())

    def require_measured(self, who: str, charges_before: int) -> None:
        """Refuse an answer that a cap cannot count, or that cap would never trip."""
        for ledger in self._capping_usage():
            if self.charges == charges_before:
                raise ConfigurationError(
                    f"{who} answered without usage, so its Budget cannot count it. Call "
                    f"record_usage(response) inside it, or return the provider's response. An "
                    f"OpenAI stream needs stream_options={{'include_usage': True}}."
                )
            if ledger._cannot_keep_max_cost():
                raise ConfigurationError(
                    f"The cost of {who}'s answer is unknown, so max_cost cannot count it. Give "
                    f"Budget(price=...), or record_usage(Usage(..., cost=...)), or for a public "
                    f"model: pip install 'feedback-middleware[prices]'."
                )

    def spent_cap(self, after_seconds: float = 0.0) -> str | None:
        """The cap that forbids another attempt, in words."""
        if not self.is_capped:
            return None
        for ledger in self._capping_usage():
            if ledger._process != os.getpid():  # a fork has copied the total so far
                raise ConfigurationError(_PER_PROCESS.format("spend all of it again"))
            caps, usage = ledger.caps, ledger.usage
            if caps.max_tokens is not None and usage.total_tokens >= caps.max_tokens:
                return f"max_tokens={caps.max_tokens} is reached ({usage.total_tokens} used)"
            if caps.max_cost is not None and (usage.cost or 0) >= caps.max_cost:
                return f"max_cost={caps.max_cost} is reached (${usage.cost or 0:.6g} spent)"
            if ledger._cannot_keep_max_cost():
                return f"max_cost={caps.max_cost} cannot be kept: an answer's cost was unknown"
        if time.monotonic() + after_seconds >= self.deadline:
            return "max_seconds leaves no time for an attempt"
        return None

    def _cannot_keep_max_cost(self) -> bool:
        return self.caps.max_cost is not None and self.usage.cost is None and self.usage != NO_USAGE


def _plus(parts: Parts, usage: Usage) -> Parts:
    return (*parts, usage) if len(parts) < _MOST_PARTS else (sum(parts, NO_USAGE), usage)


def _priced(usage: Usage, cost: Any) -> Usage:
    if cost is not None and not 0 <= float(cost) < math.inf:
        raise ConfigurationError(f"A price must be a cost of 0 or more, or None; got {cost!r}.")
    return dataclasses.replace(usage, cost=None if cost is None else float(cost))
