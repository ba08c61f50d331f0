"""Each built-in check on hostile text of 20 kB and 200 kB. Linear time gives a ratio near 10."""

import contextlib
import functools
import json
import time
from collections.abc import Callable
from typing import Any

from benchmarks.growth import growth
from feedback_middleware import Call, FeedbackError, RetryableFailure, policies
from feedback_middleware import validators as v

UNITS = [
    *'1@{}["\\`<a \n$',
    *("4 ", "4111 ", "1.", "1-", "1:", "+1 ", "a@", "@a.", "a.", "DE89 ", "{}", "[1]", '{"a":1}'),
    *('{"a":', "{ x", "<think>", "ls;", "sk-", "eyJ", "token=", "a://", "crypto ", "é\u200b"),
    *("111 ", "1,", "a-\n", '{"a":1} x ', "[1]\n", ". PASS", "git -a ", ":[", "1 may "),
]
TEXTS: dict[str, Callable[[int], str]] = {
    **{repr(unit): lambda size, unit=unit: unit * (size // len(unit.encode())) for unit in UNITS},
    "a long list": lambda size: json.dumps([{"n": 10**6 + n} for n in range(size // 16)]),
}
QUOTES = v.quotes_from("source", fields="a")
QUOTED = {"a": [7, "a1", "2026-03-14"]}
CHECKS = {
    "parse_as": v.parse_as(list[dict[str, str]]),
    "conforms_to": v.conforms_to({"uniqueItems": True, "items": {"required": ["n"]}}),
    "has_fields": v.has_fields("a.b"),
    "quotes_from": lambda text: QUOTES(QUOTED, call=Call({"source": text})),
    "judge": lambda text: v.judge(lambda prompt: text, "Polite.")("Hello."),
    "contains": v.contains("refund", whole_words=True),
    "excludes": v.excludes("refund"),
    "one_of": v.one_of("yes", "no"),
    "length": v.length(max=9, unit="words"),
    "complete": v.complete(),
    "tool_calls": v.tool_calls({"cancel": {"type": "object"}}),
    "allowed_commands": v.allowed_commands("ls", "git", deny="git push"),
    "not_repeated": v.not_repeated(),
    "crypto": policies.crypto(action="redact"),
    "pii": policies.pii(action="redact"),
    "secrets": policies.secrets(action="redact"),
}


def milliseconds(check: Callable[[str], Any], make: Callable[[int], str], size: int) -> float:
    text, started = make(size), time.process_time()
    with contextlib.suppress(RetryableFailure, FeedbackError):
        check(text)
    return 1000 * (time.process_time() - started)


if __name__ == "__main__":
    print(
        "| Check | Slowest text | 20 kB | 200 kB | Highest ratio of any text |\n" + "|---" * 5 + "|"
    )
    for name, check in CHECKS.items():
        times = {
            label: growth(functools.partial(milliseconds, check, make), 20_000)
            for label, make in TEXTS.items()
        }
        slowest = max(times, key=lambda label: times[label][1])
        small, large, ratio = times[slowest]
        ratio = max((ratio for _, long, ratio in times.values() if long > 1), default=ratio)
        print(
            f"| {name} | `{slowest}` | {small:.1f} ms | {large:.1f} ms | {ratio:.1f} |", flush=True
        )
