"""The `allow=` of `pii` and `secrets`: values that are neither findings nor masked.

Some are fixed, and others come from a function that is asked for each call. The policy's `Matcher`
says which spellings are one value.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any

from feedback_middleware._callables.maybe_async import is_async
from feedback_middleware._types.records import Call
from feedback_middleware.exceptions import ConfigurationError

Values = str | Iterable[str]
Allow = Values | Callable[[Call], Values | None] | None
#: From the allowed values to a test of a finding's text.
Matcher = Callable[[Sequence[str]], Callable[[str], bool]]


class AllowList:
    def __init__(self, allow: object, matcher: Matcher) -> None:
        entries = [] if allow is None else _listed(allow)
        self._functions = [entry for entry in entries if callable(entry)]
        self._values = _checked(entry for entry in entries if not callable(entry))
        self._matcher = matcher
        if any(map(is_async, self._functions)):
            raise ConfigurationError(
                "A function in allow= must be sync. Look the values up before the call, pass them "
                "as an argument, and read them from call.arguments."
            )

    def __bool__(self) -> bool:
        return bool(self._values or self._functions)

    @property
    def entries(self) -> list[object]:
        return [*self._values, *self._functions]

    def for_call(self, call: Call | None) -> Callable[[str], bool]:
        values = list(self._values)
        for function in self._functions if call is not None else ():
            # A customer may have no phone.
            values += _checked(v for v in _listed(function(call)) if v not in (None, ""))
        return self._matcher(values)


def exactly(values: Sequence[Hashable]) -> Callable[[str], bool]:
    return set(values).__contains__


def _listed(given: object) -> list[Any]:
    """A mapping is no list: in `{address: False}`, the key is not meant to be allowed."""
    is_one = callable(given) or isinstance(given, (str, bytes, Mapping))
    return list(given) if isinstance(given, Iterable) and not is_one else [given]


def _checked(values: Iterable[Any]) -> list[str]:
    listed = list(values)
    for value in listed:
        if not (isinstance(value, str) and value.strip()):
            what = "an empty string" if isinstance(value, str) else f"a {type(value).__name__}"
            raise ConfigurationError(
                f'allow= takes strings, such as "help@shop.example" or "@shop.example", or a '
                f"function from the Call to those; got {what}."
            )
    return [value.strip() for value in listed]
