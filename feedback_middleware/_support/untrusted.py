"""Which arguments are documents, which a check reads whole, whatever they look like.

A request's walk passes over system and assistant turns, and a document may be shaped like one. So
under `on_argument` only its name makes an argument a conversation. `untrusted` marks any other.
"""

from __future__ import annotations

from typing import Any


class Untrusted:
    value: Any


class _List(Untrusted, list[Any]):
    pass


class _Tuple(Untrusted, tuple[Any, ...]):
    pass


class _Dict(Untrusted, dict[Any, Any]):
    pass


def untrusted(value: object) -> Untrusted:
    """A list, a tuple or a dict is still one, for a metric that is handed the value itself."""
    marked = Untrusted()
    if isinstance(value, list):
        marked = _List(value)
    elif isinstance(value, tuple):
        marked = _Tuple(value)
    elif isinstance(value, dict):
        marked = _Dict(value)
    marked.value = value
    return marked
