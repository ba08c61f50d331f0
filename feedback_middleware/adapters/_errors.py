"""Read providers' errors: which are transient, how long to wait, and which are a bad answer.

An error's status and codes decide, unless an `ErrorAdapter` knows better. Its causes are read too,
since frameworks wrap the SDKs' errors. The SDKs' `.parse()` helpers raise over a bad answer instead
of returning it, so `parse_failure_in` turns such an error into feedback. Over a refusal they raise
nothing, and an adapter's `parse_failure` calls `nothing_to_parse`.
"""

from __future__ import annotations

import contextlib
import json
import math
import time
from collections.abc import Iterator, Mapping
from typing import Any

from feedback_middleware._support.objects import field, is_from, is_model
from feedback_middleware._support.runtime import frames_of
from feedback_middleware._support.text import FEEDBACK_LIMIT, shortened
from feedback_middleware._types.failures import Rejection
from feedback_middleware.adapters._base import UNFINISHED, Adapter, Answer, ErrorAdapter
from feedback_middleware.adapters._read import answer_of
from feedback_middleware.adapters._registry import adapters_of
from feedback_middleware.exceptions import RetryableFailure

# By name, as httpx, httpx2, aiohttp, requests and urllib3 share no base class.
_NETWORK_ERRORS = frozenset(
    {
        "ConnectionError",
        "TimeoutError",
        "TimeoutException",
        "NetworkError",
        "RemoteProtocolError",
        "ClientConnectionError",
        "ClientPayloadError",
        "Timeout",
        "ChunkedEncodingError",
        "ProtocolError",
    }
)
_PERMANENT_ERRORS = frozenset(
    {"SSLCertVerificationError", "UnsupportedProtocol", "LocalProtocolError"}
)


def transient(error: BaseException) -> bool:
    """For `retry_on`: a rate limit, an overload, a timeout or a dropped connection.

    It is never true of a billing stop or a bad request.

    Args:
        error: What the model's function raised. Its causes are looked at too.
    """
    chain = list(causes(error))
    if any(map(_is_permanent, chain)):
        return False
    return next((verdict for link in chain if (verdict := _verdict(link)) is not None), False)


def _is_permanent(error: BaseException) -> bool:
    # Frameworks flatten the provider's codes into the message, so that is searched too.
    said = " ".join([*_codes(error), str(error)]) if status_of(error) == 429 else ""
    return bool(class_names(error) & _PERMANENT_ERRORS) or any(
        adapter.is_transient(error) is False or any(code in said for code in adapter.billing_codes)
        for adapter in adapters_of(ErrorAdapter)
    )


def _verdict(error: BaseException) -> bool | None:
    if any(adapter.is_transient(error) for adapter in adapters_of(ErrorAdapter)):
        return True
    for name in ("is_retryable", "retryable"):
        if isinstance(own_verdict := field(error, name), bool):
            return own_verdict
    if (status := status_of(error)) is not None:
        return status in (408, 409, 429) or (status >= 500 and status not in (501, 505))
    codes = set(_codes(error))
    is_transient = any(codes & adapter.transient_codes for adapter in adapters_of(ErrorAdapter))
    if is_transient or "stream_ended_early" in codes or class_names(error) & _NETWORK_ERRORS:
        return True
    return None


def server_delay(error: BaseException) -> float | None:
    for link in causes(error):
        asked = headers_of(link).get("retry-after")
        delays = [adapter.retry_delay(link) for adapter in adapters_of(ErrorAdapter)]
        for delay in (*delays, seconds(asked), _seconds_until(asked)):
            if delay is not None:
                return delay
    return None


def causes(error: BaseException | None) -> Iterator[BaseException]:
    for _ in range(10):
        if not isinstance(error, Exception):
            return
        yield error
        error = error.__cause__


def class_names(error: BaseException) -> set[str]:
    return {kind.__name__ for kind in type(error).__mro__}


def status_of(error: BaseException) -> int | None:
    """The HTTP status. An error in mid-stream gives it as its code, a number or a string."""
    found = (field(error, "status_code"), field(error, "response", "status_code"), *_codes(error))
    numbers = (int(s) for s in map(str, found) if len(s) == 3 and s.isascii() and s.isdigit())
    return next((status for status in numbers if 400 <= status < 600), None)


def headers_of(error: BaseException) -> dict[str, Any]:
    found = [field(error, "headers"), field(error, "response", "headers")]
    found += [adapter.error_headers(error) for adapter in adapters_of(ErrorAdapter)]
    return {str(k).lower(): v for h in found if isinstance(h, Mapping) for k, v in h.items()}


def _codes(error: BaseException) -> list[str]:
    found = [field(error, name) for name in ("code", "status", "type", "error_code")]
    found += [code for adapter in adapters_of(ErrorAdapter) for code in adapter.error_codes(error)]
    return [format(code) for code in found if isinstance(code, (str, int))]


def seconds(value: object, unit: float = 1.0) -> float | None:
    with contextlib.suppress(ValueError):
        delay = float(str(value).removesuffix("s")) * unit
        return delay if 0 <= delay < math.inf else None
    return None


def _seconds_until(date: object) -> float | None:
    from email.utils import mktime_tz, parsedate_tz

    parsed = parsedate_tz(date) if isinstance(date, str) else None
    with contextlib.suppress(ValueError, OverflowError):
        return None if parsed is None else max(mktime_tz(parsed) - time.time(), 0.0)
    return None


def unparsed_response(error: BaseException, adapter: Adapter) -> Any:
    """The response that this adapter's SDK was parsing when it met bad JSON, or bad fields."""
    found = (value for value in being_parsed(error, adapter) if hasattr(value, "usage"))
    return next(filter(adapter.owns, found), None)


def being_parsed(error: BaseException, adapter: Adapter) -> Iterator[Any]:
    """The SDK's objects in the SDK's own frames of a parsing error's traceback, innermost first.

    The error does not hold the response, and not every SDK has another way to it.
    """
    if not _is_invalid_json(error):
        return
    for frame in reversed(frames_of(error, adapter.packages)):
        values = list(frame.f_locals.values())
        yield from (v for v in values if is_from(v, adapter.packages) and is_model(v))


def parse_failure_in(error: BaseException) -> RetryableFailure | None:
    """What to tell the model, if a parsing helper raised this error over its answer."""
    if (complaint := complaint_in(error)) is not None:
        wanted = "Follow the required format exactly."
        said = shortened(f"The answer could not be used. {complaint}", FEEDBACK_LIMIT // 2)
        failure = Rejection(f"{said.strip()}\n{wanted}", wanted=wanted)
        failure.__cause__ = error
        return failure
    if not any(adapter.is_parse_failure(error) for adapter in adapters_of(ErrorAdapter)):
        return None
    return failure_to_parse(answer_of(answer_in(error)), error)


def is_missing_ending(error: BaseException) -> bool:
    return any(adapter.is_missing_ending(error) for adapter in adapters_of(ErrorAdapter))


def complaint_in(error: BaseException | None) -> str | None:
    """The server's words, if it sent this error in place of an answer that it found bad."""
    found = (adapter.complaint_in(error) for adapter in adapters_of(ErrorAdapter)) if error else ()
    return next((complaint for complaint in found if complaint is not None), None)


def failure_to_parse(answer: Answer, error: BaseException | None) -> RetryableFailure:
    """The feedback on an answer that gave no parsed value. `error` is the parser's, if any."""
    invalid = next(filter(_is_invalid_json, causes(error)), None)
    if answer.ending != "complete":
        failure = Rejection(UNFINISHED[answer.ending])
    elif invalid is not None:
        failure = Rejection(_faults(invalid), fields=_fields(invalid))
    else:
        failure = Rejection("The answer was not in the required format. Follow the schema exactly.")
    failure.__cause__ = error
    return failure


def nothing_to_parse(answer: Answer) -> RetryableFailure | None:
    """The feedback on a refused, filtered or empty answer, where a parsed value was asked for."""
    is_refused = answer.ending in ("refused", "filtered")
    is_empty = not (answer.tool_calls or answer.text.strip())
    return failure_to_parse(answer, None) if is_refused or is_empty else None


def _is_invalid_json(error: BaseException) -> bool:
    is_invalid = is_from(error, "pydantic") and "ValidationError" in class_names(error)
    return is_invalid or isinstance(error, json.JSONDecodeError)


def _fields(error: Any) -> list[str]:
    """The model's own fields that are at fault. A key further in may be the answer's text."""
    faults = [] if isinstance(error, json.JSONDecodeError) else error.errors(include_input=False)
    return [str(f["loc"][0]) for f in faults if f["loc"] and f["type"] != "extra_forbidden"]


def _faults(error: Any) -> str:
    """Each fault by its path, and without the value, which the echoed answer shows."""
    if isinstance(error, json.JSONDecodeError):
        return (
            f"The answer is not valid JSON: {error}. Answer with one JSON value and nothing else."
        )
    lines = [
        f"- {shortened('.'.join(map(str, fault['loc'])), 120) or 'the answer'}: "
        f"{shortened(fault['msg'].removeprefix('Value error, '), 240)}"
        for fault in error.errors(include_url=False, include_input=False)
    ]
    heading = "The JSON must be corrected in these places:"
    return shortened("\n".join([heading, *lines]), FEEDBACK_LIMIT)


def answer_in(error: BaseException | None) -> Any:
    """The answer that a parsing helper gave up on, if it can still be had."""
    found = (adapter.answer_in(error) for adapter in adapters_of(ErrorAdapter)) if error else ()
    return next((answer for answer in found if answer is not None), None)
