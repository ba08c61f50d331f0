"""How near does `auto` come to the best way, on made-up models and in processes of any length?

It needs no server. The rates of the first four models are those of a trial on real ones, with
other items than the published runs have. The rest are invented, to go against what `auto` expects.
"""

import argparse
import random
from statistics import fmean
from typing import Any, NamedTuple

from benchmarks.strategies.report import markdown
from feedback_middleware import RetryableFailure, named, with_feedback
from feedback_middleware.adapters import auto, text_of

_TASK = [{"role": "user", "content": "task"}]
_TOKENS = {"resend": 100, "restate": 110, "append": 170}
_WAYS: dict[str, dict[str, Any]] = {
    "blind": {"holdout": 1},
    "append": {"apply_feedback": auto.append()},
    "restate": {"apply_feedback": auto.restate()},
    "auto": {},
}


class Model(NamedTuple):
    name: str
    has_rule: bool
    #: How often each way fixes a rejected answer.
    resend: float
    append: float
    restate: float


MODELS = {
    "Small, shapes": Model("m-360M", True, 0.22, 0.17, 0.83),
    "Small, shapes, easy": Model("m-1.7B", True, 0.29, 0.79, 0.83),
    "Small, instructions": Model("m-1.7B", True, 0.12, 0.15, 0.27),
    "Small, errors": Model("m-2B", False, 0.24, 0.13, 0.22),
    "Small, no size in its name": Model("m", True, 0.22, 0.17, 0.83),
    "Small, gains from appending": Model("m-3B", True, 0.2, 0.8, 0.3),
    "Large": Model("m", True, 0.3, 0.9, 0.6),
    "Large, hard errors": Model("m", False, 0.15, 0.55, 0.3),
    "Feedback does harm": Model("m", False, 0.5, 0.15, 0.2),
}


def process(model: Model, options: dict[str, Any], calls: int, seed: int) -> list[Any]:
    """Every first answer is rejected. Each way meets the same luck at the same call and attempt."""

    def is_good(answer: str) -> None:
        if answer != "good":
            raise RetryableFailure("It is not good.")

    check = named(is_good, "good", rule="Be good.") if model.has_rule else is_good

    @with_feedback(validators=[check], extract=text_of, max_attempts=3, **options)
    def ask(messages: list[Any], luck: Any) -> Any:
        way = "resend" if messages == _TASK else "restate" if len(messages) == 1 else "append"
        draw = next(luck)
        text = "good" if draw < getattr(model, way) else f"bad {draw}"
        return {
            "model": model.name,
            "choices": [{"message": {"role": "assistant", "content": text}}],
            "usage": {"prompt_tokens": _TOKENS[way], "completion_tokens": 0},
        }

    draw = random.Random(seed).random
    return [ask.full(_TASK, iter([1, draw(), draw()])) for _ in range(calls)]


def cell(model: Model, way: str, calls: int, total: int) -> str:
    seeds = range(total // calls)
    runs = [run for seed in seeds for run in process(model, _WAYS[way], calls, seed)]
    passed = fmean(run.outcome == "passed" for run in runs)
    return f"{100 * passed:.1f} ({fmean(run.usage.total_tokens for run in runs) / passed:.0f})"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(f"python -m {__spec__.name}", description=__doc__)
    parser.add_argument("--calls", type=int, default=5000, help="for each figure")
    total = parser.parse_args().calls
    rows = [
        {"Model": title}
        | {way: cell(model, way, 500, total) for way in _WAYS if way != "auto"}
        | {f"auto, {calls} calls": cell(model, "auto", calls, total) for calls in (5, 50, 500)}
        for title, model in MODELS.items()
    ]
    print("Rescued within two retries, % (tokens for each rescued call)\n")
    print(markdown(rows))
