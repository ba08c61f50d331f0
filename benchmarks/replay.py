"""How often the replay's gate is wrong, and how its memory follows the number of cases.

python -m benchmarks.replay gate
python -m benchmarks.replay memory
"""

import json
import os
import random
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import get_args

from feedback_middleware import with_feedback
from feedback_middleware.replay._comparison import Comparison, Verdict
from feedback_middleware.replay._results import CaseResult, Trial
from feedback_middleware.validators import contains

CASES = 100


def simulated_call(draw: random.Random, first: float, retry: float, attempts: int) -> Trial:
    """`first` and `retry` are the chances that such an answer passes."""
    for number in range(1, attempts + 1):
        if draw.random() < (first if number == 1 else retry):
            return Trial("passed", number, number - 1, (), 0, None)
    return Trial("exhausted", attempts, attempts, (), 0, None)


def verdicts(
    before: tuple[float, float],
    after: tuple[float, float],
    attempts: int,
    *,
    spread: float = 0,
    repeat: int = 1,
    runs: int = 2000,
) -> dict[str, float]:
    """The share of comparisons that end in each verdict. `spread` makes cases easy and hard."""
    draw, counts = random.Random(0), Counter[str]()
    for _ in range(runs):
        comparison = Comparison(attempts)
        for _ in range(CASES):
            ease = draw.uniform(-spread, spread)
            calls = (
                tuple(simulated_call(draw, a + ease, b + ease, attempts) for _ in range(repeat))
                for a, b in (before, after)
            )
            comparison.add(*(CaseResult("", trials) for trials in calls))
        counts[comparison.verdict] += 1
    return {verdict: counts[verdict] / runs for verdict in get_args(Verdict)}


def each_answer(passing: float) -> tuple[float, float]:
    """The chances with which this share of calls pass within three attempts."""
    return (1 - (1 - passing) ** (1 / 3),) * 2


#: The chances before and after a drop of 20 points, the attempts, and other settings.
SCENARIOS = {
    "First answers, 90% to 70%": ((0.9, 0.9), (0.7, 0.7), 3, {}),
    "First answers, 70% to 50%": ((0.7, 0.7), (0.5, 0.5), 3, {}),
    "First answers, 70% to 50%, and retries as good as before": ((0.7, 0.8), (0.5, 0.8), 3, {}),
    "Calls, 80% to 60%": (each_answer(0.8), each_answer(0.6), 3, {}),
    "Calls, 90% to 70%, as retries stop working": ((0.6, 0.5), (0.6, 0.134), 3, {}),
    "One attempt, 80% to 60%": ((0.8, 0), (0.6, 0), 1, {}),
    "One attempt, 60% to 40%": ((0.6, 0), (0.4, 0), 1, {}),
    "The same, with easy and hard cases": ((0.6, 0), (0.4, 0), 1, {"spread": 0.4}),
    "The same, with `--repeat 2` instead": ((0.6, 0), (0.4, 0), 1, {"repeat": 2}),
}


def gate() -> None:
    print("| The share that passes | Failed when unchanged | Caught | Too few to tell |")
    print("|---|---|---|---|")
    for name, (before, after, attempts, settings) in SCENARIOS.items():
        same, worse = (verdicts(before, new, attempts, **settings) for new in (before, after))
        rates = same["regression"], worse["regression"], worse["too few cases"]
        print("| {} | {:.1%} | {:.1%} | {:.1%} |".format(name, *rates), flush=True)


@with_feedback(validators=[contains("good")])
def echo(prompt: str) -> str:
    return prompt


def memory() -> None:
    command = [sys.executable, "-m", "feedback_middleware.cli", "replay", "benchmarks.replay:echo"]
    for count in (10_000, 100_000):
        with tempfile.TemporaryDirectory() as folder:
            cases, saved = Path(folder, "cases.jsonl"), Path(folder, "result.jsonl")
            with cases.open("w") as file:
                for number in range(count):
                    print(json.dumps({"input": f"good {number} {'word ' * 100}"}), file=file)
            for flag in ("--save", "--baseline"):
                run = subprocess.Popen([*command, cases, flag, saved], stdout=subprocess.DEVNULL)
                _, status, used = os.wait4(run.pid, 0)
                assert status == 0
                seconds, megabytes = used.ru_utime + used.ru_stime, used.ru_maxrss / 1024
                print(f"{count:,} cases, {flag}: {megabytes:.1f} MB, {seconds:.1f} s", flush=True)


if __name__ == "__main__":
    {"gate": gate, "memory": memory}[sys.argv[1]]()
