"""Do samples that agree catch wrong answers? A plain call against `agree=2`, on BFCL.

Set OPENAI_BASE_URL and OPENAI_API_KEY. docs/samples.md has the method.
"""

import argparse
import asyncio
import itertools
import random
from collections.abc import Callable
from contextvars import ContextVar
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from benchmarks.strategies import bfcl, report
from benchmarks.strategies.answers import THREE_ATTEMPTS, Answers
from benchmarks.strategies.tasks import REPORTED, Task, part_of
from feedback_middleware import RunResult, with_feedback, with_samples
from feedback_middleware.validators import parse_as

SAMPLES = 5
_sample: ContextVar[int] = ContextVar("sample")
_arguments_in = parse_as({"type": "object"})


class Score(NamedTuple):
    """One task's means, over its calls."""

    right: float
    wrong: float
    no_answer: float
    tokens: float


def function_for(task: Task, answers: Answers) -> Any:
    """Its calls are numbered, so that both ways get the same first samples."""
    numbers = itertools.count(1)

    @with_feedback(validators=task.validators, **THREE_ATTEMPTS)
    async def ask(messages: list[Any], attempt: int = 1) -> Any:
        if attempt == 1:
            _sample.set(next(numbers))
        return await answers.complete(messages, attempt, _sample.get())

    return ask


def score_of(task: Task, results: list[RunResult[Any]]) -> Score:
    assert task.is_right is not None
    passed = [result.output for result in results if result.outcome == "passed"]
    right, calls = sum(map(task.is_right, passed)), len(results)
    tokens = fmean(result.usage.total_tokens for result in results)
    return Score(right / calls, (len(passed) - right) / calls, 1 - len(passed) / calls, tokens)


async def measure(task: Task, answers: Answers, turn: asyncio.Semaphore) -> tuple[Score, Score]:
    """Every vote needs two samples, so both are scored as plain calls."""
    plain = function_for(task, answers)
    voted = with_samples(SAMPLES, agree=2, key=_arguments_in)(function_for(task, answers))
    async with turn:
        alone = [await plain.full(task.messages) for _ in range(2)]
        return score_of(task, alone), score_of(task, [await voted.full(task.messages)])


def with_interval(figure: Callable[[list[Any]], float], by_task: list[Any]) -> str:
    """In per cent, with a 95% bootstrap interval over the tasks."""
    draw = random.Random(0).choices
    try:
        drawn = sorted(100 * figure(draw(by_task, k=len(by_task))) for _ in range(4000))
    except ZeroDivisionError:
        return "too few to tell"
    return f"{100 * figure(by_task):.0f} ({drawn[100]:.0f} to {drawn[3899]:.0f})"


def row(call: str, scores: list[Score]) -> dict[str, str]:
    right, wrong, no_answer, tokens = map(list, zip(*scores, strict=True))
    return {
        "Call": call,
        "Right, %": with_interval(fmean, right),
        "Wrong, %": with_interval(fmean, wrong),
        "No answer, %": with_interval(fmean, no_answer),
        "Tokens a call": f"{fmean(tokens):,.0f}",
    }


def ratio(pairs: list[tuple[float, float]]) -> float:
    return sum(after for _, after in pairs) / sum(before for before, _ in pairs)


async def main(options: argparse.Namespace) -> None:
    tasks = part_of(bfcl.load(options.prompts, options.answers), "report")[: options.items]
    answers = Answers(options.model, bfcl.MAX_TOKENS, options.cache)
    turn = asyncio.Semaphore(options.concurrency)
    pairs = await asyncio.gather(*(measure(task, answers, turn) for task in tasks))
    plain, voted = map(list, zip(*pairs, strict=True))
    print(f"{len(tasks)} requests.\n")
    print(report.markdown([row("Plain", plain), row("`agree=2`", voted)]), end="\n\n")
    wrong = [(before.wrong, after.wrong) for before, after in pairs]
    right = [(before.right, after.right) for before, after in pairs]
    print("Fewer wrong answers, %:", with_interval(lambda some: 1 - ratio(some), wrong))
    print("Right answers, % of plain:", with_interval(ratio, right))


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m benchmarks.samples", description=__doc__)
    parser.add_argument("prompts", type=Path, help="BFCL's requests")
    parser.add_argument("--answers", type=Path, required=True, help="its acceptable answers")
    parser.add_argument("--model", required=True)
    parser.add_argument("--items", type=int, default=REPORTED, help="use only the first so many")
    parser.add_argument("--concurrency", type=int, default=8)
    parser.add_argument("--cache", type=Path, default=Path(".cache/answers.jsonl"))
    asyncio.run(main(parser.parse_args()))
