"""The ways to retry that are compared, and the tasks as cases for `replay`, which runs them."""

import sys
from collections import Counter
from typing import Any

from benchmarks.strategies.answers import THREE_ATTEMPTS, Answers
from benchmarks.strategies.tasks import Task
from feedback_middleware import with_feedback
from feedback_middleware.adapters import text_of
from feedback_middleware.replay import replay
from feedback_middleware.replay._cases import Case
from feedback_middleware.replay._results import Trial
from feedback_middleware.replay._running import STRATEGIES

BLIND, BARE, DEFAULT = "blind", "bare", "auto"
PINNED = ("append", "keep_last", "restate")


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
    samples: Counter[int | str] = Counter()

    @with_feedback(**THREE_ATTEMPTS)
    async def ask(messages: list[Any], bare_error: Any, task: int | str, attempt: int = 1) -> Any:
        samples[task] += attempt == 1  # a replay asks once in each round, for all the arms
        return await answers.complete(messages, attempt, samples[task])

    cases: list[Any] = [
        Case(
            str(task.key),
            {"messages": task.messages, "bare_error": task.bare_error, "task": task.key},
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
