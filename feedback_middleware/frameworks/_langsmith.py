"""Refuse a run of a LangChain agent that LangSmith would record with its private values.

LangSmith gets the agent's state, which has the real values. So do the texts of errors and
interrupts, and only a client's anonymizer can hide those. It also gets a run's metadata,
into which LangChain copies what is `configurable`.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

import langsmith
from langchain_core.runnables import config as configs
from langchain_core.tracers import LangChainTracer
from langchain_core.tracers.context import tracing_v2_callback_var
from langgraph.graph.state import CompiledStateGraph
from langsmith import run_trees, utils

from feedback_middleware.frameworks._steps import CheckedSteps

_REMEDY = (
    "Make a client that hides errors and interrupts too: client = langsmith.Client("
    "hide_inputs=True, hide_outputs=True, "
    'anonymizer=lambda data: {"error": "hidden"} if "error" in data else data). '
    "Call langsmith.configure(client=client) before you make the agent, and give no tracer "
    "another client."
)
#: The metadata that the frameworks add, less that in which LangGraph's server names the user.
_THEIR_KEYS = re.compile(r"ls_|lc_|checkpoint_|langgraph_(?!auth_)")


def guard_runs(steps: CheckedSteps, builder: Any) -> None:
    """Make the graph that this builder compiles check each run before it starts its trace.

    A graph gives its input to its tracers before it calls any hook of a middleware, so the check
    has to be in the graph. No other graph is changed, and a copy of this one keeps its class.
    """
    if "compile" in vars(builder):
        return
    compile_plainly = builder.compile

    class GuardedGraph(CompiledStateGraph):  # type: ignore[misc]
        def _defaults(self, config: Any, **settings: object) -> Any:
            """Each way to run a graph begins here, with all of its configs merged."""
            _refuse_run(steps, config)
            return super()._defaults(config, **settings)

        def bulk_update_state(self, config: Any, supersteps: Any) -> Any:
            """Each edit of the state comes here, and is traced as a run of its own."""
            _refuse_run(steps, configs.ensure_config(configs.merge_configs(self.config, config)))
            return super().bulk_update_state(config, supersteps)

        async def abulk_update_state(self, config: Any, supersteps: Any) -> Any:
            _refuse_run(steps, configs.ensure_config(configs.merge_configs(self.config, config)))
            return await super().abulk_update_state(config, supersteps)

    def compile_guarded(*args: object, **kwargs: object) -> Any:
        graph = compile_plainly(*args, **kwargs)
        graph.__class__ = GuardedGraph
        return graph

    builder.compile = compile_guarded


def refuse_tracing(steps: CheckedSteps) -> None:
    """For tracing that the environment or a `with` block has turned on."""
    if not all(map(_hides, _clients_in_context())):
        raise steps.leak("LangSmith", _REMEDY)


def refuse_tracers(steps: CheckedSteps, callbacks: Any) -> None:
    if not all(_hides(tracer.client) for tracer in _tracers_in(callbacks)):
        raise steps.leak("LangSmith", _REMEDY)


def _refuse_run(steps: CheckedSteps, config: Any) -> None:
    refuse_tracing(steps)  # first, as the next line would make the default client
    manager = configs.get_callback_manager_for_config(config)
    refuse_tracers(steps, manager)
    for tracer in _tracers_in(manager):
        metadata = {**(tracer.tracing_metadata or {}), **manager.metadata}
        for key, value in tracer.client._hide_run_metadata(metadata).items():
            if not _THEIR_KEYS.match(key) and steps.may_be_private(str(value), key):
                raise steps.leak(
                    f"LangSmith, through {key!r} in the run's config or metadata,",
                    "Add hide_metadata=True to its client, or give tools the value by context=.",
                )


def _tracers_in(callbacks: Any) -> list[Any]:
    """The callbacks are a list, a manager or None. A manager may keep some for its children."""
    handlers = callbacks or ()
    if hasattr(callbacks, "handlers"):
        handlers = [*callbacks.handlers, *callbacks.inheritable_handlers]
    return [handler for handler in handlers if isinstance(handler, LangChainTracer)]


def _clients_in_context() -> Iterator[Any]:
    """None stands for the default client, if that has not been made yet."""
    context = langsmith.get_tracing_context()
    parent = context["parent"]
    if tracer := tracing_v2_callback_var.get():
        yield tracer.client
    elif utils.tracing_is_enabled():
        yield parent.client if parent else context["client"] or run_trees._CLIENT
    for replicas in (context["replicas"], parent and parent.replicas):
        yield from (replica["client"] for replica in replicas or () if replica.get("client"))


def _hides(client: Any) -> bool:
    """An anonymizer that looks for patterns may not know ours, so it has to drop any text."""
    if client is None or client._hide_inputs is not True or client._hide_outputs is not True:
        return False
    text = "what went wrong"
    return text not in str(client._hide_run_error(text))
