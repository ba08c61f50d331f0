"""The list of adapters, and `identify`, which finds the one that owns a value.

The providers' modules load on first use. The loop identifies each answer once and keeps the
`Reply` in the scope, where checks and strategies find it again.
"""

from __future__ import annotations

import functools
import importlib
import operator
from collections.abc import Callable
from typing import Any, TypeVar

from feedback_middleware._context.scope import current_scope
from feedback_middleware._support.objects import SCALARS, descends_from, is_from
from feedback_middleware.adapters._base import Adapter, Reply
from feedback_middleware.adapters._layout import Layout

T = TypeVar("T")

# The first to claim a value gets it.
_ORDER = (
    # Frameworks, which wrap the providers' responses and take over their names for arguments.
    "instructor",
    "langchain",
    "llama_index",
    "pydantic_ai",
    # Providers whose responses say what they are.
    "anthropic",
    "bedrock",
    "cohere",
    "gemini_interactions",  # its steps resemble Gemini's parts and the items of Responses
    "gemini",
    "mistral",
    "ollama",
    "openai_completions",
    "openai_responses",
    # Last, as many others resemble it.
    "openai_chat",
)


@functools.cache
def all_adapters() -> tuple[Adapter, ...]:
    return tuple(importlib.import_module(f"{__package__}.{name}").ADAPTER for name in _ORDER)


def adapters_of(kind: Callable[..., T]) -> tuple[T, ...]:
    """The adapters that implement one of the optional interfaces, such as `StreamAdapter`."""
    return _adapters_of(kind)


@functools.cache
def _adapters_of(kind: Any) -> tuple[Any, ...]:
    return tuple(adapter for adapter in all_adapters() if isinstance(adapter, kind))


@functools.cache
def any_layout() -> Layout:
    """For a message that may be in any provider's format, or a framework's around any."""
    return functools.reduce(operator.or_, (adapter.layout for adapter in all_adapters()))


def identify(value: object) -> Reply:
    """The value with its owner. The running call has found that already for its own answers."""
    if isinstance(value, Reply):
        return value
    if isinstance(value, SCALARS):
        return Reply(value)
    replies = current_scope().replies
    earlier: list[Reply] = replies.all
    for known in earlier[::-1]:
        if known.raw is value:
            return known if replies.are_shared else known.unread()
    adapter = find_owner(value)
    for known in reversed(earlier):
        # A redacted copy continues the same prefill as its original.
        if (
            adapter
            and known.adapter is adapter
            and adapter.id_of(value) == adapter.id_of(known.raw)
        ):
            return Reply(value, adapter, known.prefill)
    return Reply(value, adapter)


def owner_of(value: object) -> Adapter | None:
    return identify(value).adapter


def find_owner(value: object) -> Adapter | None:
    if isinstance(value, SCALARS):
        return None
    kind: type = type(value)
    for adapter in _likeliest_first(kind):
        if adapter.owns(value):
            return adapter
    return None


@functools.lru_cache(maxsize=1024)
def _likeliest_first(kind: type) -> list[Adapter]:
    """An SDK's object is offered first to the adapters of that SDK."""
    return sorted(all_adapters(), key=lambda adapter: not descends_from(kind, adapter.packages))


def is_from_an_sdk(value: object) -> bool:
    return is_from(value, sdk_packages())


@functools.cache
def sdk_packages() -> tuple[str, ...]:
    return tuple(package for adapter in all_adapters() for package in adapter.packages)


def model_in(argument: Callable[[str], Any]) -> str | None:
    """The model that a call asks for. `argument` gives one of its arguments by name."""
    for name in _model_arguments():
        if isinstance(model := argument(name), str):
            return model
    return None


@functools.cache
def _model_arguments() -> tuple[str, ...]:
    return tuple(dict.fromkeys(adapter.model_argument for adapter in all_adapters()))
