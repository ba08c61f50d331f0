"""Refuse a run of the OpenAI Agents SDK in which private values would leave by another way.

An input policy guards the requests that pass through `FeedbackModel`. The SDK also gives the
conversation, or a part of it, to its traces and to other agents.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from agents import RunConfig
from agents.tracing import (
    TraceProvider,
    get_current_trace,
    get_trace_processors,
    get_trace_provider,
)
from agents.tracing.traces import NoOpTrace

from feedback_middleware._support.objects import field
from feedback_middleware.adapters._api import texts_in
from feedback_middleware.frameworks._agents_run import Setup, is_in_run
from feedback_middleware.frameworks._agents_sessions import Wrapper, target_of
from feedback_middleware.frameworks._steps import CheckedSteps


def refuse_traces(steps: CheckedSteps, tools: list[Any], tracing: Any) -> None:
    # A resumed run has a `RunConfig` of its own, and runs its tools before any model.
    if is_in_run() and _may_pause(tools, set()):
        provider = get_trace_provider()
        can_tell = type(provider).is_disabled is not TraceProvider.is_disabled  # that one says yes
        is_traced = not can_tell or (get_trace_processors() and not provider.is_disabled())
        if is_traced and RunConfig().trace_include_sensitive_data:
            raise steps.leak(
                "the SDK's traces of a run that is resumed after an approval",
                "In every process that starts or resumes one, set "
                'os.environ["OPENAI_AGENTS_TRACE_INCLUDE_SENSITIVE_DATA"] = "false".',
            )
    trace = get_current_trace()
    is_recorded = trace is not None and not isinstance(trace, NoOpTrace) and get_trace_processors()
    if is_recorded and tracing.include_data():
        raise steps.leak(
            "the SDK's traces of tools",
            "Run it with run_config=RunConfig(trace_include_sensitive_data=False).",
        )


def _may_pause(tools: list[Any], seen: set[int]) -> bool:
    """Whether one of the tools may wait for an approval, or is an agent that may."""
    for tool in tools:
        if getattr(tool, "needs_approval", False) and not getattr(tool, "on_approval", None):
            return True
        agent = getattr(tool, "_agent_instance", None)
        if agent is not None and id(agent) not in seen:
            seen.add(id(agent))
            # The tools of its servers and of its handoffs are known only once it runs.
            if agent.mcp_servers or agent.handoffs or _may_pause(agent.tools, seen):
                return True
    return False


def refuse_bare_agents(
    steps: CheckedSteps,
    setup: Setup,
    tools: list[Any],
    handoffs: list[Any],
    opened: Callable[[object], Wrapper | None],
) -> None:
    """A handoff's target gets the conversation, and an agent that is a tool gets its arguments."""
    others = list(_targets(handoffs, setup.config))
    if steps.masks_values:  # otherwise the arguments are as the model wrote them
        others += _agents_among(tools, setup.config)
    for model, agent in others:
        theirs = opened(model)
        if missing := steps.policies_missing_from(theirs.steps.input_checks if theirs else ()):
            raise steps.leak(
                f"the model of the agent {agent},",
                f"Give it model=FeedbackModel(..., input_validators=[...]) too, with the same "
                f"policies. It lacks {', '.join(missing)}.",
            )


def _targets(handoffs: list[Any], config: Any) -> Iterator[tuple[object, str]]:
    if config.model is not None:
        return  # a model that is given for the run serves every agent
    for target in map(target_of, handoffs):
        if target is not None:  # else a function of the user's own chooses it
            yield target.model, f"{target.name!r}, after a handoff"


def _agents_among(tools: list[Any], config: Any) -> Iterator[tuple[object, str]]:
    for tool in tools:
        if (agent := getattr(tool, "_agent_instance", None)) is None:
            continue
        model = tool._resolve_agent_tool_run_config(config).model
        if model is None or model is not config.model:
            yield model or agent.model, f"{agent.name!r}, which is a tool"


def refuse_variables(steps: CheckedSteps, prompt: object) -> None:
    """In an attempt. OpenAI's server fills a stored prompt with them, beside the messages."""
    for name, value in (field(prompt, "variables") or {}).items():
        is_private = any(steps.may_be_private(text, name) for text in texts_in(value))
        if is_private or steps.holds_masked(value):
            raise steps.leak(
                f"OpenAI, through the prompt's variable {name!r},",
                "Write it into the agent's instructions=, which are masked.",
            )
