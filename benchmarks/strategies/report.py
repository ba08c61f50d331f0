"""Pass rates with intervals, as a table and a chart."""

import json
import random
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

from benchmarks.strategies.arms import BARE, BLIND, DEFAULT, PINNED
from benchmarks.strategies.tasks import Task
from feedback_middleware.replay._results import Trial

#: One task's runs, by round.
Runs = Sequence[Trial]
#: By arm, then by task.
Results = dict[str, list[Runs]]
#: Each task's pass rate, by the title of a job and model, then by arm.
Panels = dict[str, dict[str, list[float]]]

_LABELS = {BLIND: "Blind retry", BARE: "Bare error", DEFAULT: "`auto`"}
_COLOURS = {BLIND: "#80868b", BARE: "#80868b", DEFAULT: "#1a66b3"}


def label(arm: str) -> str:
    return _LABELS.get(arm, f"`auto.{arm}()`")


def interval(by_task: list[float]) -> tuple[float, float]:
    """A 95% bootstrap interval. Tasks are resampled whole, with all their rounds."""
    draw = random.Random(0).choices
    means = sorted(fmean(draw(by_task, k=len(by_task))) for _ in range(4000))
    return means[100], means[3899]


def lead(rates: list[float], baseline: list[float]) -> str:
    leads = [ours - theirs for ours, theirs in zip(rates, baseline, strict=True)]
    return "{:+.1f} ({:+.1f} to {:+.1f})".format(fmean(leads), *interval(leads))


def is_valid(run: Trial) -> bool:
    """A replay calls an answer "wrong" if it passes the checks and is not the one expected."""
    return run.outcome in ("passed", "wrong")


def pass_rates(by_task: list[Runs]) -> list[float]:
    return [100 * fmean(map(is_valid, runs)) for runs in by_task]


def right_rates(by_task: list[Runs], tasks: list[Task]) -> list[float]:
    return [
        100 * fmean(run.has_passed for run in runs)
        for task, runs in zip(tasks, by_task, strict=True)
        if task.is_right
    ]


def per_pass(tokens: int, passed: int) -> str:
    return f"{tokens / passed:,.0f}" if passed else "none passed"


def markdown(rows: list[dict[str, str]]) -> str:
    lines = [list(rows[0]), ["---"] * len(rows[0]), *(row.values() for row in rows)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def table(results: Results, tasks: list[Task]) -> str:
    def row(arm: str) -> dict[str, str]:
        ours, blind = results[arm], results[BLIND]
        runs = _flat(ours)
        cells = {
            "Retry": label(arm),
            "Passed, %": f"{fmean(pass_rates(ours)):.1f}",
            "Points over blind retry": lead(pass_rates(ours), pass_rates(blind)),
            "Tokens per passing answer": per_pass(
                sum(run.tokens for run in runs), sum(map(is_valid, runs))
            ),
        }
        if right := right_rates(ours, tasks):
            cells["Right, %"] = f"{fmean(right):.1f}"
            cells["Points over blind retry, right"] = lead(right, right_rates(blind, tasks))
        return {name: "" if arm == BLIND and "over" in name else c for name, c in cells.items()}

    first_try = 100 * fmean(is_valid(run) and not run.rejections for run in _flat(results[BLIND]))
    parts = [
        f"{len(tasks)} items. {first_try:.1f}% pass at the first attempt.",
        markdown([row(arm) for arm in results]),
    ]
    pinned = {arm: pass_rates(results[arm]) for arm in PINNED if arm in results}
    if pinned and DEFAULT in results:
        best = max(pinned, key=lambda arm: fmean(pinned[arm]))
        points = lead(pass_rates(results[DEFAULT]), pinned[best])
        parts.append(f"Points of `auto` over the best pinned way, {label(best)}: {points}")
    return "\n\n".join(parts)


def _flat(by_task: list[Runs]) -> Runs:
    return [run for runs in by_task for run in runs]


def remembered(path: Path, title: str, results: Results) -> Panels:
    """Add these results to those of earlier runs, so that one chart can show them all."""
    panels = json.loads(path.read_text("utf-8")) if path.exists() else {}
    panels[title] = {arm: pass_rates(by_task) for arm, by_task in results.items()}
    path.write_text(json.dumps(panels), "utf-8")
    return panels


def chart(panels: Panels, path: Path) -> None:
    from matplotlib.figure import Figure

    columns, rows = min(len(panels), 2), (len(panels) + 1) // 2
    figure = Figure(figsize=(5 * columns, 0.5 + 2.1 * rows), layout="constrained")
    for place, (title, by_arm) in enumerate(sorted(panels.items()), start=1):
        axes = figure.add_subplot(rows, columns, place)
        for arm, rates in reversed(by_arm.items()):
            mean, (low, high), name = fmean(rates), interval(rates), label(arm).strip("`")
            colour = _COLOURS.get(arm, "#8db6de")
            axes.barh(name, mean, xerr=[[mean - low], [high - mean]], color=colour, capsize=3)
            axes.text(high + 2, name, f"{mean:.1f}", va="center", bbox={"color": "w", "pad": 1})
        axes.axvline(fmean(by_arm[BLIND]), color="#3c4043", linestyle=":", zorder=0)
        axes.set(xlim=(0, 112), xticks=range(0, 101, 20))
        axes.set_title(f"{title}, {len(by_arm[BLIND])} items", fontsize=11)
        axes.spines[["top", "right"]].set_visible(False)
    figure.supxlabel("Passed within three attempts, % (with 95% interval)", fontsize=11)
    figure.savefig(path, dpi=110)
