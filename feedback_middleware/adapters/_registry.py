"""Find the providers' modules, on first use."""

from __future__ import annotations

import functools
import importlib
from typing import Any

from feedback_middleware.adapters._adapter import Adapter

PLAIN = Adapter()


@functools.cache
def all_adapters() -> tuple[Adapter, ...]:
    import pkgutil

    package = importlib.import_module(__package__)
    names = sorted(m.name for m in pkgutil.iter_modules(package.__path__) if m.name[0] != "_")
    return tuple(importlib.import_module(f"{__package__}.{name}").ADAPTER for name in names)


def owner_of(response: Any) -> Adapter | None:
    if response is None or isinstance(response, (str, bytes, int, float)):
        return None
    return next((adapter for adapter in all_adapters() if adapter.owns(response)), None)
