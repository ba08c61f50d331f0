"""Which provider errors pass with time, and how long the server asked us to wait."""

from __future__ import annotations

import contextlib
import math
import time
from collections.abc import Iterator, Mapping
from typing import Any

from feedback_middleware.adapters._adapter import field, items

_BILLING_CODES = (
    "insufficient_quota",
    "credit_balance_exhausted",
    "spend_limit_exceeded",
    "spend_limit_reached",
    "billing_not_active",
    "billing_error",
)
# Errors that arrive after HTTP 200 have only a code.
_PASSING_CODES = frozenset(
    {
        "overloaded_error",
        "api_error",
        "rate_limit_error",
        "timeout_error",
        "server_error",
        "server_is_overloaded",
        "rate_limit_exceeded",
        "stream_ended_early",
    }
)
# By name, as httpx, httpx2, aiohttp, requests and the SDKs share no base class.
_NETWORK_ERRORS = frozenset(
    {
        "ConnectionError",
        "TimeoutError",
        "APIConnectionError",
        "TimeoutException",
        "NetworkError",
        "RemoteProtocolError",
        "ClientConnectionError",
        "ClientPayloadError",
        "Timeout",
        "ChunkedEncodingError",
    }
)
_PERMANENT_ERRORS = frozenset(
    {
        "JSONSchemaValidationError",  # LiteLLM gives a bad answer status 500
        "BudgetExceededError",
        "SSLCertVerificationError",
        "UnsupportedProtocol",
    }
)


def transient(error: BaseException) -> bool:
    """For `retry_on`: a rate limit, an overload, a timeout or a dropped connection.

    Never a billing stop or a bad request.
    """
    chain = list(_causes(error))
    if any(_names(link) & _PERMANENT_ERRORS or _is_billing_stop(link) for link in chain):
        return False
    for link in chain:
        should_retry = _headers(link).get("x-should-retry")
        status = _status(link)
        if status is not None:
            is_passing = status in (408, 409, 429) or (status >= 500 and status not in (501, 505))
            return should_retry == "true" or (is_passing and should_retry != "false")
        if _names(link) & _NETWORK_ERRORS or _PASSING_CODES.intersection(_codes(link)):
            return True
    return False


def server_delay(error: BaseException) -> float | None:
    for link in _causes(error):
        headers = _headers(link)
        delays = [
            _seconds(headers.get("retry-after-ms"), 0.001),
            _seconds(headers.get("retry-after")),
            _seconds_until(headers.get("retry-after")),
            *(_seconds(field(detail, "retryDelay")) for detail in _google_details(link)),
        ]
        for delay in delays:
            if delay is not None:
                return delay
    return None


def with_fresh_idempotency_key(kwargs: dict[str, Any], revision: int) -> dict[str, Any]:
    """A new body under the old key would be refused, or answered with the rejected answer."""
    headers = kwargs.get("extra_headers")
    if not isinstance(headers, Mapping):
        return kwargs
    renewed = {
        name: f"{value}-{revision}"
        for name, value in headers.items()
        if name.lower() == "idempotency-key" and isinstance(value, str)
    }
    return {**kwargs, "extra_headers": {**headers, **renewed}}


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    for _ in range(10):
        if not isinstance(error, Exception):
            return
        yield error
        error = error.__cause__


def _names(error: BaseException) -> set[str]:
    return {kind.__name__ for kind in type(error).__mro__}


def _status(error: BaseException) -> int | None:
    paths = (("status_code",), ("code",), ("status",), ("response", "status_code"))
    found = (field(error, *path) for path in paths)
    return next((int(s) for s in found if isinstance(s, int) and 400 <= s < 600), None)


def _headers(error: BaseException) -> dict[str, Any]:
    paths = (("headers",), ("response", "headers"), ("litellm_response_headers",))
    found = (field(error, *path) for path in paths)
    return {str(k).lower(): v for h in found if isinstance(h, Mapping) for k, v in h.items()}


def _codes(error: BaseException) -> list[str]:
    places = (error, field(error, "body"), field(error, "body", "error"))
    places += (field(error, "body", "error", "details"),)  # type: ignore[assignment]
    found = (field(place, key) for place in places for key in ("type", "code", "error_code"))
    return [code for code in found if isinstance(code, str)]


def _google_details(error: BaseException) -> list[Any]:
    return items(error, "details", "error", "details")


def _is_billing_stop(error: BaseException) -> bool:
    # Frameworks flatten the provider's codes into the message, so that is searched too.
    said = " ".join([*_codes(error), str(error)]) if _status(error) == 429 else ""
    if any(code in said for code in _BILLING_CODES):
        return True
    return any(
        "PerDay" in str(field(violation, "quotaId")) or str(field(violation, "quotaValue")) == "0"
        for detail in _google_details(error)
        for violation in items(detail, "violations")
    )


def _seconds(value: Any, unit: float = 1.0) -> float | None:
    with contextlib.suppress(ValueError):
        seconds = float(str(value).removesuffix("s")) * unit
        return seconds if 0 <= seconds < math.inf else None
    return None


def _seconds_until(date: Any) -> float | None:
    from email.utils import mktime_tz, parsedate_tz

    parsed = parsedate_tz(date) if isinstance(date, str) else None
    with contextlib.suppress(ValueError, OverflowError):
        return None if parsed is None else max(mktime_tz(parsed) - time.time(), 0.0)
    return None
