"""Count a response's tokens and cost against the calls and budgets around it.

A response counts once, by its identity. Its cost is what a budget's `price=` gives, or else what
the response states, or else the list price of genai-prices, if that is installed. The
list price is worked out only when somebody reads the cost. If a part of the bill has no listed
price, such as a service tier or a hosted tool, the cost is unknown.
"""

from __future__ import annotations

import contextlib
import functools
import re
from collections.abc import Callable, Sequence
from datetime import datetime, timezone
from typing import Any

from feedback_middleware._callables.arguments import Invocation
from feedback_middleware._context.budget import Ledger
from feedback_middleware._context.scope import current_scope
from feedback_middleware._support.objects import field
from feedback_middleware._types.records import Usage
from feedback_middleware.adapters._base import (
    STOPPED_SHORT,
    Adapter,
    Answer,
    Bill,
    Reply,
    StreamAdapter,
)
from feedback_middleware.adapters._registry import adapters_of, model_in, owner_of
from feedback_middleware.exceptions import ConfigurationError

_USUAL_TERMS = {"", "default", "standard", "auto", "on_demand", "global", "not_available"}
_TOTALS = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens")
_SEARCHES = ("web_searches", "storage_searches")
# Open weights, under the names that hosts give them. Their maker's price is not the host's.
_SOLD_BY_MANY = re.compile(
    r"(openai/)?gpt-oss|(google/)?gemma|(deepseek-ai|mistralai|moonshotai|zai-org|minimaxai)/",
    re.IGNORECASE,
)


def record_usage(response: Any, *, model: str | None = None) -> None:
    """Count a provider's response, or a `Usage`, in every enclosing call and budget.

    Call it in a function that returns only text or a parsed object. A response counts once,
    even if it is also returned.

    Args:
        response: The provider's response, or a `Usage`. In a generator of text, pass the stream's
            last chunk, and the one that says how it ended, if that is another.
        model: The name to price it by, in place of the one that the response gives.
    """
    ledger = current_scope().ledger
    reader = _reader_of_chunk(response)
    adapter = owner_of(response)
    if not (reader or adapter or isinstance(response, Usage)):
        raise ConfigurationError(
            f"record_usage cannot read a {type(response).__name__}. Pass the provider's whole "
            f"response, or Usage(input_tokens=..., output_tokens=...)."
        )
    if ledger is None:
        return
    if reader:
        _charge(ledger, *reader, response, model)
        # An event that ends a stream may hold the whole response, with the tools that have run.
        whole = field(response, "response") or field(response, "interaction")
        if whole is not None and reader[1].usage is not None:
            ledger.mark_counted(whole)
        if _tells_the_ending(*reader, response):
            ledger.mark_counted(reader[1])
    elif adapter:
        _charge_once(ledger, adapter, adapter.read(response), response, response, model)
    else:
        bills, at = [Bill(model, response, {}, "")], datetime.now(timezone.utc)
        ledger.charge(response, model, lambda: _list_price(bills, at))


def meter(ledger: Ledger, reply: Reply, sent: Invocation | None = None) -> None:
    """Count a response, unless it has been counted, and raise if it is no answer.

    The arguments that were `sent` name the model where the response does not.
    """
    adapter, answer = reply.adapter, reply.answer
    if adapter is not None and answer is not None:
        model = None if answer.model or sent is None else model_in(sent.argument)
        identity = reply.chunks[-1] if reply.chunks else reply.raw
        _charge_once(ledger, adapter, answer, reply.raw, identity, model)
        reply.refuse_unusable()


def meter_unfinished(ledger: Ledger, chunks: Sequence[Any]) -> None:
    """Count the last usage that a stream reported before it failed."""
    for chunk in reversed(chunks):
        owner = owner_of(chunk)
        reader = _reader_of_chunk(chunk) or (owner and (owner, owner.read(chunk)))
        if reader and reader[1].usage is not None:
            return _charge(ledger, *reader, chunk, None)
    return None


def _reader_of_chunk(chunk: object) -> tuple[StreamAdapter, Answer] | None:
    answers = ((adapter, adapter.read_chunk(chunk)) for adapter in adapters_of(StreamAdapter))
    return next(((adapter, answer) for adapter, answer in answers if answer), None)


def _tells_the_ending(adapter: StreamAdapter, answer: Answer, chunk: object) -> bool:
    """A chunk that has only the usage does not, though it reads as complete."""
    is_whole_response = answer.usage is not None and adapter.is_repeat(chunk)
    return answer.ending in STOPPED_SHORT or is_whole_response or adapter.has_ending(chunk)


def _charge_once(
    ledger: Ledger,
    adapter: Adapter,
    answer: Answer,
    response: object,
    identity: object,
    model: str | None,
) -> None:
    names = [identity] if (inner := adapter.inner(response)) is None else [identity, inner]
    if not any(map(ledger.has_counted, names)):
        for name in names:  # even with no usage, as the call reads its ending and its tools there
            ledger.mark_counted(name)
        _charge(ledger, adapter, answer, response, model)


def _charge(
    ledger: Ledger, adapter: Adapter, answer: Answer, response: object, model: str | None
) -> None:
    usage, name = answer.usage, model or answer.model
    if usage is None:
        return
    if answer.is_self_hosted or not isinstance(name, str):
        ledger.charge(usage, name, lambda: None)
        return
    # The bills are taken now, as the response may be edited before anyone reads its cost.
    bills = adapter.bills(response, answer) or [Bill(name, usage, {}, "")]
    if name != answer.model:
        bills = [b._replace(model=name) if b.model == answer.model else b for b in bills]
    at = datetime.now(timezone.utc)
    ledger.charge(usage, name, lambda: _list_price(bills, at))


def load_prices() -> None:
    """The first price takes a fraction of a second, whichever model it is for."""
    _list_price([Bill("gpt-4o", Usage(), {}, "")], datetime.now(timezone.utc))


def _list_price(bills: Sequence[Bill], at: datetime) -> float | None:
    """The cost of the bills, at the prices of that moment. None if any part of it is unknown."""
    if not all(isinstance(bill.model, str) for bill in bills) or not (prices := _genai_prices()):
        return None
    try:
        return float(sum(_price(prices, bill, at) for bill in bills))
    except (LookupError, ValueError):
        return None


def _price(prices: Any, bill: Bill, at: datetime) -> Any:
    """genai-prices passes over what it has no price for, and here that is a `LookupError`."""
    terms = _special_terms(bill)
    price = functools.partial(prices.calc_price, _tokens(prices, bill), genai_request_timestamp=at)
    found = _as_sold(functools.partial(price, price_context=terms), bill)
    for term in terms:
        others = {key: value for key, value in terms.items() if key != term}
        without = _as_sold(functools.partial(price, price_context=others), bill)
        if without.model_price == found.model_price:
            raise LookupError(f"No price is listed for {term}={terms[term]}.")
    for use, times in (bill.uses or {}).items():
        if times and getattr(found.model_price, f"{use}_kcount", None) is None:
            raise LookupError(f"No price is listed for {use}.")
    return found.total_price


def _special_terms(bill: Bill) -> dict[str, str]:
    """Those that change the price, in genai-prices' words."""
    terms = {}
    for key, value in (bill.context or {}).items():
        if isinstance(value, str) and value not in _USUAL_TERMS:
            terms["processing" if value == "batch" else key] = value
    return terms


def _as_sold(price: Callable[..., Any], bill: Bill) -> Any:
    assert bill.model is not None
    if bill.seller:
        with contextlib.suppress(LookupError):  # its name for a model may include the maker's
            return price(bill.model, provider_id=bill.seller)
    elif _SOLD_BY_MANY.match(bill.model):
        raise LookupError(f"The response does not say who sold {bill.model}.")
    maker, _, name = bill.model.removeprefix("models/").rpartition("/")
    return price(name, provider_id=bill.seller or maker or None)


def _tokens(prices: Any, bill: Bill) -> Any:
    """All that has a price of its own, such as audio and searches, around our own totals."""
    counts = {name: getattr(bill.usage, name) for name in _TOTALS}
    counts |= {name: times for name in _SEARCHES if (times := (bill.uses or {}).get(name))}
    if bill.data:
        with contextlib.suppress(LookupError, ValueError):  # a dialect that leaves a count out
            found = prices.extract_usage(
                bill.data, provider_id=bill.provider, api_flavor=bill.flavor
            )
            for name, count in counts.items():
                setattr(found.usage, name, count)
            return found.usage
    # It is slow to work out that a count which is left out is 0.
    return prices.Usage(**dict.fromkeys(_SEARCHES, 0) | counts)


@functools.cache
def _genai_prices() -> Any:
    try:
        import genai_prices
    except ImportError:
        return None
    return genai_prices
