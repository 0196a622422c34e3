"""A comparison as a page."""

from slatewise.decisions import wording
from slatewise.decisions.comparison import EXPOSURE_GROUPS, Comparison
from slatewise.offline.report.charts import COLOURS, GOOD, MUTED, chart, saved
from slatewise.offline.report.pages import render
from slatewise.offline.shown import readable

_LONGEST_TICK = 30


def report_html(result: Comparison) -> str:
    """One file that needs no network."""
    return render(
        "comparison.html", result=result, wording=wording, chart=_lifts(result), groups=EXPOSURE_GROUPS
    )


def _lifts(result: Comparison) -> bytes | None:
    """Each arm's clicks per slate less the baseline's, with the interval."""
    others = list(result.arms)[1:]
    lifts = {name: lift for name in others if (lift := result.difference("clicks", name))}
    if not lifts:
        return None
    with chart(1.2 + 0.5 * len(lifts)) as axes:
        for row, (name, lift) in enumerate(lifts.items()):
            colour = GOOD if name == result.winner else COLOURS[0]
            axes.errorbar(
                lift.value, row, xerr=lift.margin(result.comparisons), fmt="o", color=colour, capsize=5
            )
        axes.axvline(0, color=MUTED, linestyle="--")
        axes.set_yticks(range(len(lifts)), [readable(name)[:_LONGEST_TICK] for name in lifts])
        axes.set_ylim(len(lifts) - 0.4, -0.6)
        axes.set_xlabel(f"Clicks per slate, less those of {readable(result.baseline)[:_LONGEST_TICK]}")
        return saved(axes)
