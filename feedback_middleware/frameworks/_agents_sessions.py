"""Refuse the sessions of the OpenAI Agents SDK that would send private values to OpenAI.

The runner stores a run's input before it calls a hook or reads anything from a model, so the check
has to be in the session. It is put there when the first model with a private policy is made. From
then on it refuses a run that has such a model, or has code of the user's own that could hide one.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import wrapt
from agents import (
    MultiProvider,
    OpenAIConversationsSession,
    OpenAIResponsesCompactionSession,
    SessionABC,
)

from feedback_middleware.exceptions import ConfigurationError
from feedback_middleware.frameworks._callers import callers_in
from feedback_middleware.frameworks._steps import CheckedSteps

_SENT_TO_OPENAI = (OpenAIConversationsSession, OpenAIResponsesCompactionSession)
#: Each run, new or resumed, is inside one of these whenever it uses its session.
_RUNS = ("_run_impl", "start_streaming")
_REMEDY = "Keep the history on your side, as with session=SQLiteSession(...)."


class Wrapper(NamedTuple):
    """One of our models, and the models or names that it may ask."""

    steps: CheckedSteps
    models: list[object]


_Opener = Callable[[object], Wrapper | None]


@functools.cache
def guard_sessions(opened: _Opener) -> None:
    """The function gives None for a model that is not ours."""

    def guard(method: Any, session: object, args: Any, kwargs: Any) -> Any:
        parts = list(_parts_of_run(opened))
        for part in parts:
            if isinstance(part, CheckedSteps) and part.keeps_values:
                refuse_session(part, session)
        for part in parts:
            if isinstance(part, str):
                raise ConfigurationError(
                    f"A FeedbackModel in this process keeps private values, and {part} may lead "
                    f"to it. OpenAI, through {type(session).__name__}, would get them first, as "
                    f"they are. {_REMEDY} Or give this run only the SDK's own models, providers "
                    f"and handoff(agent)."
                )
        return method(*args, **kwargs)

    # The SDK compares `get_items` with its original, which wrapt's wrapper still equals.
    for kind in _SENT_TO_OPENAI:
        for name in ("get_items", "add_items"):  # a run calls one of them before it compacts
            wrapt.wrap_function_wrapper(kind, name, guard)


def refuse_session(steps: CheckedSteps, session: Any) -> None:
    while isinstance(session, SessionABC):
        if isinstance(session, _SENT_TO_OPENAI):
            raise steps.leak(f"OpenAI, through {type(session).__name__},", _REMEDY)
        # An encrypted session is compacted in plain text.
        session = vars(session).get("underlying_session")


def _parts_of_run(opened: _Opener) -> Iterator[CheckedSteps | str]:
    """Each of our models that the calling run may ask, and in words each part that is opaque."""
    runs = (frame for frame in callers_in("agents.run") if frame.f_code.co_name in _RUNS)
    if (run := next(runs, None)) is None:
        return
    names = run.f_locals
    config, state = names["run_config"], names["run_state"]
    if config.model is not None:
        yield from _parts_of_model(config.model, config.model_provider, opened)
        return
    waiting, seen = [names["starting_agent"], state and state._current_agent], set()
    while waiting:
        agent = waiting.pop()
        if agent is None or id(agent) in seen:
            continue
        seen.add(id(agent))
        yield from _parts_of_model(agent.model, config.model_provider, opened)
        for handoff in agent.handoffs:
            waiting.append(target := target_of(handoff))
            if target is not handoff and (target is None or _has_own_function(handoff)):
                yield f"the function of the handoff {handoff.tool_name!r}"


def _parts_of_model(model: object, provider: Any, opened: _Opener) -> Iterator[CheckedSteps | str]:
    if wrapper := opened(model):
        yield wrapper.steps
        for inner in wrapper.models:
            yield from _parts_of_model(inner, provider, opened)
        return
    if model is None or isinstance(model, str):
        model = _provider_for(model, provider)
    if not _is_the_sdks(type(model)):
        yield type(model).__name__


def _provider_for(name: str | None, provider: Any) -> object:
    """The one that would make the model. It is not asked for it, as that may have effects."""
    while type(provider) is MultiProvider:
        prefix, name = provider._get_prefix_and_model_name(name)
        mapped = provider.provider_map.get_provider(prefix) if provider.provider_map else None
        provider = provider.openai_provider if mapped is None else mapped
    return provider


def _has_own_function(handoff: Any) -> bool:
    function = handoff.on_invoke_handoff
    return not (isinstance(function, functools.partial) and _is_the_sdks(function.func))


def _is_the_sdks(code: object) -> bool:
    return str(getattr(code, "__module__", "")).startswith("agents.")


def target_of(handoff: Any) -> Any:
    """An agent is its own target. None if a function of the user's own chooses it."""
    if not hasattr(handoff, "_agent_ref"):
        return handoff
    return handoff._agent_ref() if handoff._agent_ref else None
