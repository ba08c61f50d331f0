"""Does feedback beat sending the same request again? Measure it on your own model.

Set OPENAI_BASE_URL and OPENAI_API_KEY. docs/strategies.md has the method.
"""

import argparse
from pathlib import Path

from benchmarks.strategies import bfcl, ifeval, report
from benchmarks.strategies.answers import Answers
from benchmarks.strategies.arms import ARMS, BLIND, DEFAULT, run_arms
from benchmarks.strategies.tasks import REPORTED, Task, part_of


def measure(options: argparse.Namespace, tasks: list[Task]) -> report.Results:
    max_tokens = options.max_tokens or (bfcl if options.answers else ifeval).MAX_TOKENS
    answers = Answers(options.model, max_tokens, options.cache, options.hide_name)
    arms = list(dict.fromkeys([BLIND, *options.arms]))
    return run_arms(arms, tasks, answers, options.rounds, options.concurrency)


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be 1 or more")
    return int(text)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks.strategies", description=__doc__)
    add = parser.add_argument
    add("prompts", type=Path, help="IFEval's input_data.jsonl, or BFCL's requests with --answers")
    add("--answers", type=Path, help="BFCL's file of acceptable answers")
    add("--model", required=True)
    arms = [arm for arm in ARMS if arm != BLIND]
    usual = ["append", "restate", DEFAULT]
    add("--arms", nargs="+", choices=arms, default=usual, help="beside blind retry")
    add("--hide-name", action="store_true", help="keep the model's name, and size, from auto")
    add("--split", choices=["report", "tune"], default="report")
    add("--items", type=positive, default=REPORTED, help="use only the first so many")
    add("--rounds", type=positive, default=1, help="samples of each item")
    add("--max-tokens", type=positive, help="by default 128 for IFEval and 96 for BFCL")
    add("--concurrency", type=positive, default=8)
    add("--cache", type=Path, default=Path(".cache/answers.jsonl"))
    add("--chart", type=Path, help="draw every job and model measured with this cache's folder")
    return parser.parse_args()


def main(options: argparse.Namespace) -> None:
    if options.answers:
        job, tasks = "BFCL", bfcl.load(options.prompts, options.answers)
    else:
        job, tasks = "IFEval", ifeval.load(options.prompts)
    tasks = part_of(tasks, options.split)[: options.items]
    results = measure(options, tasks)
    print(report.table(results, tasks))
    title = f"{job}, {options.model}" + (" (tuning)" if options.split == "tune" else "")
    title += " (name hidden)" if options.hide_name else ""
    panels = report.remembered(options.cache.with_name("rates.json"), title, results)
    if options.chart:
        report.chart(panels, options.chart)


if __name__ == "__main__":
    main(parse_options())
