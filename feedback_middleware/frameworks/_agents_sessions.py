"""Refuse the sessions of the OpenAI Agents SDK that would send private values to OpenAI.

The runner stores a run's input before it calls a hook or reads anything from a model, so the check
has to be in the session. It does nothing outside a run, or in a run with no private policy.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import Any

import wrapt
from agents import OpenAIConversationsSession, OpenAIResponsesCompactionSession, SessionABC

from feedback_middleware.frameworks._callers import callers_in
from feedback_middleware.frameworks._steps import CheckedSteps

_SENT_TO_OPENAI = (OpenAIConversationsSession, OpenAIResponsesCompactionSession)
#: Each run, new or resumed, is inside one of these whenever it uses its session.
_RUNS = ("_run_impl", "start_streaming")


@functools.cache
def guard_sessions(private_steps_of: Callable[[object], CheckedSteps | None]) -> None:
    """The function gives the steps of a model that keeps private values, and else None."""

    def guard(method: Any, session: object, args: Any, kwargs: Any) -> Any:
        for model in _models_of_run():
            if steps := private_steps_of(model):
                refuse_session(steps, session)
        return method(*args, **kwargs)

    # The SDK compares `get_items` with its original, which wrapt's wrapper still equals.
    for kind in _SENT_TO_OPENAI:
        for name in ("get_items", "add_items"):  # a run calls one of them before it compacts
            wrapt.wrap_function_wrapper(kind, name, guard)


def refuse_session(steps: CheckedSteps, session: Any) -> None:
    while isinstance(session, SessionABC):
        if isinstance(session, _SENT_TO_OPENAI):
            raise steps.leak(
                f"OpenAI, through {type(session).__name__},",
                "Keep the history on your side, as with session=SQLiteSession(...).",
            )
        # An encrypted session is compacted in plain text.
        session = vars(session).get("underlying_session")


def _models_of_run() -> Iterator[object]:
    """Each model that the calling run may come to ask."""
    runs = (frame for frame in callers_in("agents.run") if frame.f_code.co_name in _RUNS)
    if (run := next(runs, None)) is None:
        return
    names = run.f_locals
    if names["run_config"].model is not None:
        yield names["run_config"].model
        return
    state = names["run_state"]
    waiting, seen = [names["starting_agent"], state and state._current_agent], set()
    while waiting:
        agent = waiting.pop()
        if agent is not None and id(agent) not in seen:
            seen.add(id(agent))
            yield agent.model
            waiting += map(target_of, agent.handoffs)


def target_of(handoff: Any) -> Any:
    """An agent is its own target. None if a function of the user's own chooses it."""
    if not hasattr(handoff, "_agent_ref"):
        return handoff
    return handoff._agent_ref() if handoff._agent_ref else None
