"""Pass rates with intervals, as a table and a chart."""

import random
from pathlib import Path
from statistics import fmean
from typing import Any

from feedback_middleware import RunResult

BASELINE = "blind retry"
#: By arm, then by prompt, then by round.
Results = dict[str, list[list[RunResult[Any]]]]


def interval(by_prompt: list[float]) -> tuple[float, float]:
    """A 95% bootstrap interval. Prompts are resampled whole, with all their rounds."""
    draw = random.Random(0).choices
    means = sorted(fmean(draw(by_prompt, k=len(by_prompt))) for _ in range(4000))
    return means[100], means[3899]


def pass_rates(by_prompt: list[list[RunResult[Any]]]) -> list[float]:
    return [100 * fmean(run.outcome == "passed" for run in runs) for runs in by_prompt]


def table(results: Results) -> str:
    baseline = [run for runs in results[BASELINE] for run in runs]
    first_try = 100 * fmean(run.history[0].failure is None for run in baseline)
    lines = [
        f"{len(results[BASELINE])} prompts, {len(baseline)} runs an arm. "
        f"{first_try:.1f}% pass at the first attempt.\n",
        "| Retry | Passed, % (95% CI) | Points over blind retry (95% CI) | Wins / losses "
        "| Tokens per passing answer |",
        "|---|---|---|---|---|",
    ]
    for arm, by_prompt in results.items():
        rates = pass_rates(by_prompt)
        leads = [a - b for a, b in zip(rates, pass_rates(results[BASELINE]), strict=True)]
        runs = [run for runs in by_prompt for run in runs]
        pairs = [(a.outcome, b.outcome) for a, b in zip(runs, baseline, strict=True)]
        wins, losses = pairs.count(("passed", "exhausted")), pairs.count(("exhausted", "passed"))
        passed = sum(run.outcome == "passed" for run in runs)
        tokens = sum(run.usage.total_tokens for run in runs)
        versus = "{:+.1f} ({:+.1f} to {:+.1f})".format(fmean(leads), *interval(leads))
        cells = [
            arm,
            "{:.1f} ({:.1f} to {:.1f})".format(fmean(rates), *interval(rates)),
            *(("", "") if arm == BASELINE else (versus, f"{wins} / {losses}")),
            f"{tokens / passed:,.0f}" if passed else "none passed",
        ]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def chart(results: Results, model: str, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7.5, 3), layout="constrained")
    axes = figure.subplots()
    for arm, by_prompt in reversed(results.items()):
        rates = pass_rates(by_prompt)
        mean, (low, high) = fmean(rates), interval(rates)
        colour = "#9aa0a6" if arm == BASELINE else "#4c8bc9"
        axes.barh(arm, mean, xerr=[[mean - low], [high - mean]], color=colour, capsize=3)
        axes.text(1, arm, f"{mean:.1f}%", va="center", color="white", weight="bold")
    axes.axvline(fmean(pass_rates(results[BASELINE])), color="#5f6368", linestyle=":")
    axes.set_xlabel("Passed within three attempts, % (with 95% interval)")
    axes.set_title(f"{model}, {len(results[BASELINE])} IFEval prompts")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=130)
