"""Keep what happens inside a call out of the streams of the LangGraph node that makes it.

Those streams are callback handlers, which hear of each token of any model that the node asks. They
would show an answer before it is checked. So in the node's callbacks, each is replaced by a twin
that hears nothing while a call's function or checks run. The callbacks are changed in place, since
a node may hand its `config` to the model by itself. Models still stream as they would have.
"""

from __future__ import annotations

import functools
import sys
from typing import Any

from feedback_middleware._context.scope import current_scope
from feedback_middleware._support.objects import twin_of


class _DeafInCalls:
    __slots__ = ()

    #: Each call has its own `Replies`. These are of the one that the node runs in, if any.
    _replies_around: object

    @property
    def _is_deaf(self) -> bool:
        return current_scope().replies is not self._replies_around

    def tap_output_iter(self, run_id: object, output: object) -> Any:
        return output if self._is_deaf else super().tap_output_iter(run_id, output)  # type: ignore[misc]

    def tap_output_aiter(self, run_id: object, output: object) -> Any:
        return output if self._is_deaf else super().tap_output_aiter(run_id, output)  # type: ignore[misc]


def hold_graph_streams() -> list[Any]:
    """Call this before a call starts. It gives the node's stream handlers, if there are any."""
    configs = sys.modules.get("langchain_core.runnables.config")
    variable = getattr(configs, "var_child_runnable_config", None)
    config = variable and variable.get()
    callbacks = config and config.get("callbacks")
    if not callbacks:
        return []
    streams = [h for h in getattr(callbacks, "handlers", ()) if hasattr(h, "tap_output_aiter")]
    twins = {id(h): _deaf_twin(h) for h in streams if not isinstance(h, _DeafInCalls)}
    if twins:
        for name in ("handlers", "inheritable_handlers"):
            setattr(callbacks, name, [twins.get(id(h), h) for h in getattr(callbacks, name)])
    return [twins.get(id(handler), handler) for handler in streams]


def _deaf_twin(handler: object) -> object:
    twin = twin_of(handler, _deaf_kind(type(handler)))  # type: ignore[arg-type]
    twin._replies_around = current_scope().replies
    return twin


@functools.cache
def _deaf_kind(kind: type) -> type:
    def ignoring(name: str) -> property:
        return property(lambda self: self._is_deaf or getattr(super(deaf, self), name))

    events = ("llm", "chat_model", "chain", "agent", "retriever", "retry")
    ignored = {f"ignore_{event}": ignoring(f"ignore_{event}") for event in events}
    deaf: Any = type(
        kind.__name__, (_DeafInCalls, kind), {"__slots__": ["_replies_around"], **ignored}
    )
    return deaf  # type: ignore[no-any-return]
