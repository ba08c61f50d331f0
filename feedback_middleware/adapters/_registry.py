"""The adapters, in the order in which they are asked. Their modules load on first use."""

from __future__ import annotations

import functools
import importlib
import operator
from typing import Any

from feedback_middleware.adapters._base import Adapter
from feedback_middleware.adapters._layout import Layout

PLAIN = Adapter()

# The first to claim a value gets it.
_ORDER = (
    # Frameworks, which wrap the providers' responses and take over their names for arguments.
    "instructor",
    "langchain",
    "llama_index",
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


@functools.cache
def adapters_with(method: str) -> tuple[Adapter, ...]:
    """Those that have this method of their own, for a question asked of every part of a value."""
    inherited = getattr(Adapter, method)
    return tuple(a for a in all_adapters() if getattr(type(a), method) is not inherited)


@functools.cache
def any_layout() -> Layout:
    """For a message that may be in any provider's format, or a framework's around any."""
    return functools.reduce(operator.or_, (adapter.layout for adapter in all_adapters()))


def owner_of(response: Any) -> Adapter | None:
    if response is None or isinstance(response, (str, bytes, int, float)):
        return None
    return next((adapter for adapter in all_adapters() if adapter.owns(response)), None)
