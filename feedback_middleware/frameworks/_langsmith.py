"""Refuse a run of a LangChain agent that LangSmith would record with its private values.

LangSmith gets the agent's state, which has the real values. So do the texts of errors and
interrupts, and only a client's anonymizer can hide those. It also gets a run's metadata,
into which LangChain copies what is `configurable`, and its tags and name, which no client hides.
"""

from __future__ import annotations

import contextvars
import re
from collections.abc import Iterator, Mapping
from typing import Any

import langsmith
from langchain_core.runnables import RunnableWithFallbacks
from langchain_core.runnables import config as configs
from langchain_core.tracers import LangChainTracer
from langchain_core.tracers.context import tracing_v2_callback_var
from langgraph.constants import TAG_HIDDEN, TAG_NOSTREAM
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
#: What the frameworks add to a run. A policy could take their ids, numbers and names for values.
_THEIR_KEYS = {
    "checkpoint_id",
    "checkpoint_ns",
    "langgraph_api_url",
    "langgraph_checkpoint_ns",
    "langgraph_node",
    "langgraph_path",
    "langgraph_step",
    "langgraph_triggers",
    "lc_agent_name",
    "lc_tool_call_id",
    "lc_versions",
    "ls_dispatched_via",
    "ls_integration",
    "ls_method",
}
_THEIR_TAGS = re.compile(
    r"(?:seq:step|graph:step|branch|condition|retry:attempt):\d{1,4}|branch:default"
    rf"|map:key:[^\W\d]\w*|{TAG_HIDDEN}|{TAG_NOSTREAM}"
)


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


def refuse_parts(steps: CheckedSteps, callbacks: Any, model: object, tools: list[Any]) -> None:
    """Each model and each tool add tags and metadata of their own to the trace."""
    tracers = _tracers_in(callbacks)
    for tool in tools:
        own = getattr(tool, "callbacks", None)
        refuse_tracers(steps, own)
        _refuse_part(steps, [*tracers, *_tracers_in(own)], tool)
    for asked in (model, *steps.stronger_models):
        _refuse_part(steps, tracers, asked)


def _refuse_part(steps: CheckedSteps, tracers: list[Any], part: object) -> None:
    if not tracers:
        return
    own = getattr(part, "__dict__", {})
    _refuse_labels(steps, tracers, own)
    if "bound" in own:  # as `with_config` gives
        _refuse_labels(steps, tracers, own["config"])
        _refuse_part(steps, tracers, own["bound"])
    elif isinstance(part, RunnableWithFallbacks):
        for model in part.runnables:
            _refuse_part(steps, tracers, model)


def _refuse_run(steps: CheckedSteps, config: Any) -> None:
    refuse_tracing(steps)  # first, as the next line would make the default client
    manager = configs.get_callback_manager_for_config(config)
    refuse_tracers(steps, manager)
    if not (tracers := _tracers_in(manager)):
        return
    # A thread that a tool starts has none of the run's context, and so gets the default client.
    if contextvars.Context().run(utils.tracing_is_enabled) and not _hides(run_trees._CLIENT):
        raise steps.leak("LangSmith", _REMEDY)
    tags = [*manager.tags, *manager.inheritable_tags]
    _refuse_labels(steps, tracers, {**config, "tags": tags, "metadata": manager.metadata})
    for tracer in tracers:
        _refuse_labels(steps, [tracer], {"tags": tracer.tags, "metadata": tracer.tracing_metadata})


def _refuse_labels(steps: CheckedSteps, tracers: list[Any], config: Mapping[str, Any]) -> None:
    """An error does not quote a tag or a key that may be the value itself."""
    tags = (str(tag) for tag in config.get("tags") or ())
    names = [("a tag", tag) for tag in tags if not _THEIR_TAGS.fullmatch(tag)]
    if config.get("run_name"):
        names.append(("run_name", str(config["run_name"])))
    for place, text in names:
        if steps.may_be_private(text, ""):
            raise steps.leak(
                f"LangSmith, through {place},",
                "No client hides that. Move it to metadata=, and give the client "
                "hide_metadata=True.",
            )
    for client in {*(tracer.client for tracer in tracers), *_clients_of_replicas()}:
        for key, value in client._hide_run_metadata(dict(config.get("metadata") or {})).items():
            if key in _THEIR_KEYS:
                continue
            if steps.may_be_private(str(key), ""):
                place = "a key"
            elif steps.may_be_private(str(value), str(key)):
                place = repr(key)
            else:
                continue
            raise steps.leak(
                f"LangSmith, through {place} in the run's config or metadata,",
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
    yield from _clients_of_replicas()


def _clients_of_replicas() -> Iterator[Any]:
    context = langsmith.get_tracing_context()
    parent = context["parent"]
    for replicas in (context["replicas"], parent and parent.replicas):
        yield from (replica["client"] for replica in replicas or () if replica.get("client"))


def _hides(client: Any) -> bool:
    """An anonymizer that looks for patterns may not know ours, so it has to drop any text."""
    if client is None or client._hide_inputs is not True or client._hide_outputs is not True:
        return False
    text = "what went wrong"
    return text not in str(client._hide_run_error(text))
