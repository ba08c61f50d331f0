"""The queries and kinds of panel from which dashboard.py builds."""

import re
from typing import Any

from grafana_foundation_sdk.builders import (
    bargauge,
    common,
    dashboard,
    prometheus,
    stat,
    timeseries,
)
from grafana_foundation_sdk.models.common import DataSourceRef, VizOrientation
from grafana_foundation_sdk.models.dashboard import DynamicConfigValue, Threshold, ThresholdsMode

PROMETHEUS = DataSourceRef(type_val="prometheus", uid="${prometheus}")
JOB = 'job=~"$job"'
FUNCTION = f'{JOB}, feedback_function_name=~"$function"'
# The SDK's default. Grafana makes $__rate_interval four times this, or else a minute, in which
# there is one sample and so no rate.
EXPORT_INTERVAL = "1m"

#: The colour from each value up. Without these, Grafana shows green below 80 and red above.
Colours = dict[float | None, str]
NEUTRAL: Colours = {None: "blue"}


def rate(metric: str, *filters: str, by: str = "", scope: str = FUNCTION) -> str:
    return _summed(f"rate({metric}{{{', '.join([scope, *filters])}}}[$__rate_interval])", by)


def total(metric: str, *filters: str, by: str = "", scope: str = FUNCTION) -> str:
    """What each series gained in the range: its last value, less the one before the range if any.

    `increase()` extrapolates, which adds half to a short job, and it misses a series' first value.
    It is used only for a series that restarted in the range.
    """
    series = f"{metric}{{{', '.join([scope, *filters])}}}"
    restarted = f"increase({series}[$__range]) and resets({series}[$__range]) > 0"
    last = f"last_over_time({series}[$__range])"
    before = f"last_over_time({series}[1h] offset $__range) <= min_over_time({series}[$__range])"
    return _summed(f"({restarted}) or ({last} - ({before})) or {last}", by)


def _summed(series: str, by: str) -> str:
    return f"sum by ({by}) ({series})" if by else f"sum({series})"


def up_to(attempts: int) -> str:
    """Ingest paths disagree on whether a bound is "1" or "1.0"."""
    return f'le=~"{attempts}|{attempts}[.]0"'


def or_zero(expression: str) -> str:
    """A series is missing until its first event."""
    return f"({expression} or vector(0))"


def share(metric: str, part: str, *filters: str, by: str) -> str:
    """Of the events that match the filters, those that match `part` too. None of them is 0."""
    whole = total(metric, *filters, by=by)
    return f"({total(metric, *filters, part, by=by)} or 0 * {whole}) / ({whole} > 0)"


def headline(title: str, about: str, unit: str, expression: str, colours: Colours = NEUTRAL) -> Any:
    return (
        stat.Panel()
        .title(title)
        .description(about)
        .datasource(PROMETHEUS)
        .unit(unit)
        .thresholds(_thresholds(colours))
        .span(6)
        .height(4)
        .with_target(prometheus.Dataquery().ref_id("A").expr(expression).instant())
    )


def graph(title: str, about: str, unit: str, queries: dict[str, str]) -> Any:
    panel = timeseries.Panel().legend(common.VizLegendOptions().show_legend(True)).fill_opacity(10)
    return _filled(panel, title, about, unit, queries, is_instant=False)


def bars(
    title: str, about: str, queries: dict[str, str], unit: str = "short", colours: Colours = NEUTRAL
) -> Any:
    panel = bargauge.Panel().orientation(VizOrientation.HORIZONTAL).decimals(0)
    # A bar that is alone has no name, unless the panel has a display name.
    names = [re.sub(r"{{(\w+)}}", r"${__field.labels.\1}", legend) for legend in queries]
    panel.thresholds(_thresholds(colours)).display_name(names[0])
    for letter, name in zip("BCDE", names[1:], strict=False):
        panel.override_by_query(letter, [DynamicConfigValue("displayName", name)])
    if unit == "percentunit":
        panel.max(1)
    return _filled(panel, title, about, unit, queries, is_instant=True)


def _thresholds(colours: Colours) -> Any:
    steps = [Threshold(value, colour) for value, colour in colours.items()]
    return dashboard.ThresholdsConfig().mode(ThresholdsMode.ABSOLUTE).steps(steps)


def _filled(
    panel: Any, title: str, about: str, unit: str, queries: dict[str, str], is_instant: bool
) -> Any:
    panel.title(title).description(about).datasource(PROMETHEUS).unit(unit).min(0).span(12).height(
        8
    )
    for letter, (legend, expression) in zip("ABCDE", queries.items(), strict=False):
        query = prometheus.Dataquery().ref_id(letter).expr(expression).legend_format(legend)
        panel.with_target(
            query.instant() if is_instant else query.range().interval(EXPORT_INTERVAL)
        )
    return panel
