"""The kinds of panel on the dashboard, on Grafana's own builders. Queries are {legend: PromQL}."""

from typing import TypeVar

from grafana_foundation_sdk.builders import bargauge, common, heatmap, prometheus, stat, timeseries
from grafana_foundation_sdk.builders.dashboard import FieldColor, ThresholdsConfig
from grafana_foundation_sdk.models import common as options
from grafana_foundation_sdk.models.dashboard import (
    DynamicConfigValue,
    FieldColorModeId,
    Threshold,
    ThresholdsMode,
)
from grafana_foundation_sdk.models.heatmap import HeatmapColorMode
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

Panel = stat.Panel | bargauge.Panel | timeseries.Panel | heatmap.Panel
Queries = dict[str, str]
P = TypeVar("P", stat.Panel, bargauge.Panel, timeseries.Panel, heatmap.Panel)

DATASOURCE = options.DataSourceRef(type_val="prometheus", uid="${datasource}")


def numbers(title: str, about: str, unit: str, queries: Queries, colors: dict[float, str]) -> stat.Panel:
    """A large number for each series: its mean over the time range, in the colour of the step it reaches."""
    lowest, *higher = colors.items()
    steps = [Threshold(None, lowest[1]), *(Threshold(value, color) for value, color in higher)]
    return (
        _filled(stat.Panel(), title, about, unit, queries)
        .height(6)
        .decimals(1)
        .reduce_options(common.ReduceDataOptions().calcs(["mean"]))
        .text_mode(options.BigValueTextMode.VALUE_AND_NAME)
        .graph_mode(options.BigValueGraphMode.NONE)
        .color_mode(options.BigValueColorMode.VALUE)
        .orientation(options.VizOrientation.AUTO)
        .color_scheme(FieldColor().mode(FieldColorModeId.THRESHOLDS))
        .thresholds(ThresholdsConfig().mode(ThresholdsMode.ABSOLUTE).steps(steps))
    )


def arm_bars(title: str, about: str, unit: str, queries: Queries) -> bargauge.Panel:
    """A bar from 0 for each arm of an experiment: its mean over the time range."""
    return (
        _filled(bargauge.Panel(), title, about, unit, queries)
        .height(6)
        .min(0)
        .no_value("No experiment is running")
        .reduce_options(common.ReduceDataOptions().calcs(["mean"]))
        .display_mode(options.BarGaugeDisplayMode.BASIC)
        .orientation(options.VizOrientation.HORIZONTAL)
        .color_scheme(FieldColor().mode(FieldColorModeId.FIXED).fixed_color("blue"))
        # Without this, Grafana hides the name of a lone bar.
        .display_name("${__field.labels.experiment}: ${__field.labels.policy}")
    )


def lines(title: str, about: str, unit: str, queries: Queries) -> timeseries.Panel:
    """A line over time for each series."""
    legend = common.VizLegendOptions().show_legend(True).display_mode(options.LegendDisplayMode.LIST)
    return (
        _filled(timeseries.Panel(), title, about, unit, queries)
        .line_width(2)
        .show_points(options.VisibilityMode.NEVER)
        .legend(legend.placement(options.LegendPlacement.BOTTOM))
        .tooltip(common.VizTooltipOptions().mode(options.TooltipDisplayMode.MULTI))
    )


def first_dashed(panel: timeseries.Panel) -> timeseries.Panel:
    """The panel with its first query's lines dashed."""
    dashed = DynamicConfigValue("custom.lineStyle", {"fill": "dash", "dash": [10, 10]})
    return panel.override_by_query("A", [dashed])


def heat_map(title: str, about: str, buckets: str) -> heatmap.Panel:
    """A histogram over time. `buckets` is summed by `le`."""
    colors = heatmap.HeatmapColorOptions().mode(HeatmapColorMode.SCHEME).scheme("Viridis").steps(64)
    return (
        _filled(heatmap.Panel(), title, about, "none", {"{{le}}": buckets}, PromQueryFormat.HEATMAP)
        .max_data_points(120)
        .calculate(False)
        .color(colors.exponent(0.5))
        .y_axis(heatmap.YAxisConfig().unit("none").decimals(2).axis_label("diversity"))
        .tooltip(heatmap.HeatmapTooltip().mode(options.TooltipDisplayMode.SINGLE))
    )


def _filled(
    panel: P,
    title: str,
    about: str,
    unit: str,
    queries: Queries,
    form: PromQueryFormat = PromQueryFormat.TIME_SERIES,
) -> P:
    for letter, (legend, expression) in zip("ABCDEF", queries.items(), strict=False):
        query = prometheus.Dataquery().datasource(DATASOURCE).ref_id(letter).range().format(form)
        panel.with_target(query.expr(expression).legend_format(legend))
    return panel.title(title).description(about).unit(unit).datasource(DATASOURCE).height(8)
