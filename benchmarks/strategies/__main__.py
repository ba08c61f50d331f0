"""Does feedback beat sending the same request again? Measure it on your own model.

Set OPENAI_BASE_URL and OPENAI_API_KEY. docs/strategies.md has the method.
"""

import argparse
import asyncio
import hashlib
import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from openai import AsyncOpenAI

from benchmarks.strategies import ifeval, report
from feedback_middleware import RunResult, all_of, arun_full
from feedback_middleware.adapters import auto, text_of
from feedback_middleware.validators import complete

# Every arm is told the limit, so that "cut off" feedback says nothing that blind retry lacks.
SYSTEM = {
    "role": "system",
    "content": "You are a concise assistant. Keep every answer very short, under 60 words.",
}


def append(feedback: str, messages: list[Any], error: Any, history: Any) -> list[Any]:
    answer = {"role": "assistant", "content": text_of(history[-1].raw_output)}
    return [*messages, answer, {"role": "user", "content": feedback}]


ARMS: dict[str, Callable[..., Any]] = {
    report.BASELINE: lambda feedback, messages: messages,
    "plain appending": append,
    "auto": auto,
    "auto.keep_last()": auto.keep_last(),
    "auto.restate()": auto.restate(),
}


class Answers:
    """One answer per request, attempt number and round, kept on disk so that a run can resume.

    Arms that send the same request share its answer, so all continue from one first answer.
    """

    def __init__(self, options: argparse.Namespace) -> None:
        self._options = options
        self._client = AsyncOpenAI(timeout=7200)
        self._slots = asyncio.Semaphore(options.concurrency)
        options.cache.parent.mkdir(parents=True, exist_ok=True)
        options.cache.touch()
        self._saved = dict(map(json.loads, options.cache.read_text("utf-8").splitlines()))
        self._asked: dict[str, asyncio.Task[Any]] = {}

    async def get(self, messages: list[Any], attempt: int, round_: int) -> Any:
        request = {
            "model": self._options.model,
            "messages": messages,
            "temperature": 0.7,
            "max_tokens": self._options.max_tokens,
        }
        key = hashlib.sha256(json.dumps([request, attempt, round_]).encode()).hexdigest()
        if key not in self._saved and key not in self._asked:
            self._asked[key] = asyncio.create_task(self._ask(key, request))
        return self._saved.get(key) or await self._asked[key]

    async def _ask(self, key: str, request: dict[str, Any]) -> Any:
        async with self._slots:
            answer = (await self._client.chat.completions.create(**request)).to_dict()
        self._saved[key] = answer
        with self._options.cache.open("a", encoding="utf-8") as cache:
            print(json.dumps([key, answer]), file=cache)
        if sys.stderr.isatty():
            print(f"\r{len(self._saved)} answers", end="", file=sys.stderr)
        return answer


async def run_one(answers: Answers, task: ifeval.Task, arm: Any, round_: int) -> RunResult[Any]:
    attempts = iter(range(1, 4))

    async def ask(messages: list[Any]) -> Any:
        return await answers.get(messages, next(attempts), round_)

    return await arun_full(
        request=[SYSTEM, {"role": "user", "content": task.prompt}],
        invoke=ask,
        validators=[all_of(complete(), *task.validators)],
        apply_feedback=arm,
        max_attempts=3,
    )


async def measure(options: argparse.Namespace, arms: dict[str, Any]) -> report.Results:
    answers, tasks = Answers(options), ifeval.load(options.prompts, options.split)

    async def on_task(arm: Any, task: ifeval.Task) -> list[RunResult[Any]]:
        return await asyncio.gather(
            *(run_one(answers, task, arm, r) for r in range(options.rounds))
        )

    by_arm = (asyncio.gather(*(on_task(arm, task) for task in tasks)) for arm in arms.values())
    return dict(zip(arms, await asyncio.gather(*by_arm), strict=True))


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks.strategies", description=__doc__)
    parser.add_argument("prompts", type=Path, help="IFEval's input_data.jsonl, or a part of it")
    parser.add_argument("--model", required=True)
    parser.add_argument("--split", choices=["report", "tune"], default="report")
    parser.add_argument("--rounds", type=int, default=1, help="samples of each prompt")
    parser.add_argument("--max-tokens", type=int, default=128)
    parser.add_argument("--concurrency", type=int, default=8)
    parser.add_argument("--cache", type=Path, default=Path(".cache/answers.jsonl"))
    parser.add_argument("--chart", type=Path, help="write a chart to this .png or .svg file")
    return parser.parse_args()


if __name__ == "__main__":
    given = parse_options()
    results = asyncio.run(measure(given, ARMS))
    print(report.table(results))
    if given.chart:
        report.chart(results, given.model, given.chart)
