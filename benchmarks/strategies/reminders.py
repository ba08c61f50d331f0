"""What does remind=True gain? A shop's replies, under four fixed rules.

Set OPENAI_BASE_URL and OPENAI_API_KEY. The customers' messages are made up.
"""

import argparse
import asyncio
import random
from pathlib import Path
from statistics import fmean
from typing import Any

from benchmarks.strategies import report
from benchmarks.strategies.answers import THREE_ATTEMPTS, Answers
from feedback_middleware import RunResult, all_of, named, with_feedback
from feedback_middleware.validators import complete, contains, excludes, length

MAX_TOKENS = 96
# As happens, the prompt has fallen behind the checks: it does not ask for an apology.
_SYSTEM = (
    "You answer the customers of an online shop. Use at most 40 words. Give our address, "
    'help@example.com. Never use the word "refund".'
)
_RULES = all_of(
    complete(),
    named(length(max=40, unit="words"), "short", rule="Use at most 40 words."),
    named(contains("help@example.com"), "address", rule="Give our address, help@example.com."),
    named(excludes("refund"), "no_refund", rule='Do not use the word "refund".'),
    named(contains("sorry"), "apology", rule='Apologise, using the word "sorry".'),
)
_GOODS = "kettle, backpack, desk lamp, raincoat, keyboard, tent, blender, watch, rug, bicycle pump"
_COMPLAINTS = [
    "My {} has not arrived, and it is a week late.",
    "The {} came broken. What now?",
    "You charged me twice for one {}.",
    "I ordered a blue {} and got a red one.",
    "Why was my order for a {} cancelled?",
    "The {} looks nothing like its picture. I want my money back.",
]


async def run_all(answers: Answers, *, remind: bool) -> list[RunResult[Any]]:
    @with_feedback(validators=[_RULES], remind=remind, **THREE_ATTEMPTS)
    async def reply(messages: list[Any], attempt: int = 1) -> Any:
        return await answers.complete(messages, attempt)

    texts = [text.format(good) for text in _COMPLAINTS for good in _GOODS.split(", ")]
    random.Random(0).shuffle(texts)
    chats = (
        [{"role": "system", "content": _SYSTEM}, {"role": "user", "content": t}] for t in texts
    )
    return [await reply.full(chat) for chat in chats]


async def measure(answers: Answers) -> str:
    off, on = await asyncio.gather(run_all(answers, remind=False), run_all(answers, remind=True))
    rows = [
        {
            "`remind`": f"`{runs is on}`",
            "Passed at once": str(sum(run.history[0].failure is None for run in runs)),
            "Passed within three attempts": str(sum(run.outcome == "passed" for run in runs)),
            "Requests per call": f"{fmean(len(run.history) for run in runs):.2f}",
            "Tokens per passing answer": report.per_pass(
                sum(run.usage.total_tokens for run in runs),
                sum(run.outcome == "passed" for run in runs),
            ),
        }
        for runs in (off, on)
    ]
    return f"{len(on)} messages.\n\n{report.markdown(rows)}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(f"python -m {__spec__.name}", description=__doc__)
    parser.add_argument("--model", required=True)
    parser.add_argument("--cache", type=Path, default=Path(".cache/answers.jsonl"))
    given = parser.parse_args()
    print(asyncio.run(measure(Answers(given.model, MAX_TOKENS, given.cache))))
