"""A comparison as a page."""

import json
from functools import partial

from slatewise.decisions.compare import exposure, wording
from slatewise.decisions.compare.comparison import DECIDING, Comparison
from slatewise.decisions.compare.measures import measures_of
from slatewise.decisions.compare.notes import notes
from slatewise.offline.report.charts import COLOURS, GOOD, MUTED, chart, saved
from slatewise.offline.report.pages import render
from slatewise.offline.shown import readable

_LONGEST_TICK = 30


def report_html(result: Comparison) -> str:
    """One file that needs no network."""
    return render(
        "comparison.html",
        result=result,
        wording=wording,
        measures=measures_of(result),
        notes=list(notes(result)),
        tone=partial(_tone, result),
        settings={name: _settings(arm.policy) for name, arm in result.arms.items()},
        chart=_lifts(result),
        groups=exposure.GROUPS,
    )


def _tone(result: Comparison, measure: str, arm: str) -> str:
    """The colour of a difference. Only what the verdict states has one."""
    verdict = result.verdict
    if measure == DECIDING and arm in verdict.beat_baseline:
        return "better"
    losses = [each.measure for each in result.guardrail_losses(arm)]
    return (
        "worse" if measure in losses or (measure == DECIDING and arm in verdict.lost_to_baseline) else "even"
    )


def _settings(policy: object) -> str:
    return json.dumps(policy, ensure_ascii=False).replace('"', "")[1:-1]


def _lifts(result: Comparison) -> bytes | None:
    """Each arm's value per user less the baseline's, with the interval."""
    others = list(result.arms)[1:]
    lifts = {name: lift for name in others if (lift := result.difference(DECIDING, name))}
    if not lifts:
        return None
    with chart(1.2 + 0.5 * len(lifts)) as axes:
        for row, (name, lift) in enumerate(lifts.items()):
            colour = GOOD if name in result.verdict.beat_baseline else COLOURS[0]
            margin = result.of_differences.margin(lift)
            axes.errorbar(lift.value, row, xerr=margin, fmt="o", color=colour, capsize=5)
        axes.axvline(0, color=MUTED, linestyle="--")
        axes.set_yticks(range(len(lifts)), list(map(_tick, lifts)))
        axes.set_ylim(len(lifts) - 0.4, -0.6)
        axes.set_xlabel(f"Difference from {_tick(result.baseline)} in {_tick(result.label)} per user")
        return saved(axes)


def _tick(name: str) -> str:
    return readable(name)[:_LONGEST_TICK]
