"""The ways to retry that are compared, and the tasks as cases for `replay`, which runs them."""

import sys
from typing import Any

from benchmarks.strategies.answers import Answers
from benchmarks.strategies.tasks import Task
from feedback_middleware import with_feedback
from feedback_middleware.adapters import text_of
from feedback_middleware.replay import replay
from feedback_middleware.replay._cases import Case
from feedback_middleware.replay._results import Trial
from feedback_middleware.replay._running import STRATEGIES

BLIND, BARE, DEFAULT = "blind", "bare", "auto"


def _append_bare_error(
    feedback: str, messages: list[Any], error: Any, history: Any, *, call: Any
) -> list[Any]:
    answer = text_of(history[-1].raw_output)
    return [
        *messages,
        {"role": "assistant", "content": answer},
        {"role": "user", "content": call.arguments["bare_error"](answer, error)},
    ]


ARMS = {**STRATEGIES, BARE: _append_bare_error}


def run_arms(
    arms: list[str], tasks: list[Task], answers: Answers, rounds: int, concurrency: int
) -> dict[str, list[tuple[Trial, ...]]]:
    """By arm, each task's calls."""
    complete = answers.caller()

    @with_feedback(max_attempts=3)
    async def ask(messages: list[Any], bare_error: Any) -> Any:
        return await complete(messages)

    cases: list[Any] = [
        Case(
            str(task.key),
            {"messages": task.messages, "bare_error": task.bare_error},
            task.is_right,
            options={"validators": task.validators},
        )
        for task in tasks
    ]
    strategies = {arm: ARMS[arm] for arm in arms}
    result = replay(ask, cases, strategies=strategies, repeat=rounds, concurrency=concurrency)
    if not result:
        sys.exit(str(result))
    return {arm: [case.trials for case in result.results(arm)] for arm in arms}
