"""The set-up of the run in which the OpenAI Agents SDK is asking a model.

With a timeout or an input queue, the runner makes the request in a task of its own, where its
frames cannot be seen. So the set-up is noted while they can, and found again by the run's owner.
"""

from __future__ import annotations

import weakref
from typing import Any, NamedTuple

from agents.models._run_context import get_model_run_owner

from feedback_middleware.frameworks._callers import callers_in

_TURNS = ("get_new_response", "run_single_turn_streamed")


class Setup(NamedTuple):
    config: Any
    session: object
    agent: Any
    #: Whether each request goes on from the last response, which the server holds.
    chains_responses: bool


_noted: weakref.WeakKeyDictionary[object, Setup] = weakref.WeakKeyDictionary()


def note_setup() -> Setup | None:
    """None if the runner's turn is not among the callers."""
    for frame in callers_in("agents.run_internal.run_loop"):
        if frame.f_code.co_name in _TURNS:
            names = frame.f_locals
            tracker = names["server_conversation_tracker"]
            chains = tracker is not None and tracker.auto_previous_response_id
            setup = Setup(names["run_config"], names["session"], names["public_agent"], chains)
            _noted[names["tool_use_tracker"]] = setup
            return setup
    return None


def current_setup() -> Setup | None:
    owner = get_model_run_owner()
    return note_setup() or (None if owner is None else _noted.get(owner))


def is_in_run() -> bool:
    """False where a program asks the model itself."""
    return get_model_run_owner() is not None
