"""A comparison in words and figures. The terminal, the JSON and the report all use these."""

import json
import math
from collections.abc import Iterator
from typing import Any

import slatewise
from slatewise.decisions.comparison import FEWEST_CLICKERS, FEWEST_USERS, Comparison
from slatewise.decisions.inference import Mean, detectable
from slatewise.decisions.reading import moment
from slatewise.offline.rerank import counted

TITLES = {
    "clicks": "Clicks per slate",
    "clicked": "Slates with a click",
    "diversity": "Diversity",
    "relevance_retained": "Relevance retained",
    "items_shown": "Items shown",
    "gini": "Exposure Gini",
}
_FORMATS = {"clicked": ".1%", "relevance_retained": ".1%", "items_shown": ",.0f"}
SMALLEST_LIFT = 0.01
"""Traffic is worked out for the gap that was seen, or for this share of the clicks if the gap is smaller."""


def level(measure: str, value: float, sign: str = "") -> str:
    """A measure's value, or with the `sign` "+", a difference. That of two shares is in points."""
    text = format(value, f"{sign}z{_FORMATS.get(measure, '.3f')}")
    return text.removesuffix("%") if sign else text


def interval(measure: str, mean: Mean, comparisons: int = 1, sign: str = "") -> str:
    """For example, "0.412 to 0.455"."""
    margin = mean.margin(comparisons)
    return " to ".join(level(measure, mean.value + side * margin, sign) for side in (-1, 1))


def period(result: Comparison) -> str:
    """When the slates were served."""
    return f"{moment(result.joined.first_time)} to {moment(result.joined.last_time)}"


def headline(result: Comparison) -> str:
    """The verdict, without a full stop."""
    if result.mismatched:
        return "No verdict: the split is broken"
    if result.too_small:
        return "No verdict yet: too few users"
    return f"{result.winner} wins" if result.winner else "No clear winner"


def reason(result: Comparison) -> str:
    """Why, and without a winner, what would tell."""
    if result.mismatched:
        return (
            f"This is a sample-ratio mismatch: {split(result)} Some users' slates are missing from the log, "
            "which biases every figure. Look for an arm whose calls fail, and for dropped records."
        )
    if result.too_small:
        return f"Each arm needs at least {FEWEST_USERS} users, and enough that {FEWEST_CLICKERS} click."
    best, second = sorted(result.arms, key=lambda name: -result.arms[name].means["clicks"].value)[:2]
    ours, theirs = (result.arms[name].means["clicks"] for name in (best, second))
    lead = ours.minus(theirs)
    lift = f", or {lead.value / theirs.value:.1%}," if theirs.value else ""
    found = (
        f"{best} got {level('clicks', lead.value)}{lift} more clicks per slate than {second} "
        f"(95% interval {interval('clicks', lead, result.comparisons, '+')})"
    )
    if result.winner:
        return f"{found}."
    gap = max(lead.value, SMALLEST_LIFT * ours.value)
    sought = "a real gap of that size" if gap == lead.value else f"a gap of {SMALLEST_LIFT:.0%}"
    more = result.users * ((detectable(lead, result.comparisons) / gap) ** 2 - 1)
    if more <= 0:
        return f"{found}, which chance can explain. This much traffic finds {sought} four times in five."
    rounded = round(math.ceil(more), min(1 - int(math.log10(math.ceil(more))), 0))
    return (
        f"{found}, which chance can explain. To find {sought} four times in five would take "
        f"about {counted(rounded, 'more user')} beyond these {result.users:,}."
    )


def split(result: Comparison) -> str:
    """The check of the arms' sizes."""
    sizes = ", ".join(
        f"{name} has {arm.users / result.users:.1%} of the users for a share of {arm.share:.1%}"
        for name, arm in result.arms.items()
    )
    p_value = "p < 0.0001" if result.split_p_value < 1e-4 else f"p = {result.split_p_value:.2g}"
    return f"{sizes} ({p_value})."


def generated(result: Comparison) -> str:
    """Says that the users are not real, if the labels say so."""
    said = f"These users were simulated by `{result.generated_by}`. The figures say nothing about real users."
    return said if result.generated_by else ""


def notes(result: Comparison) -> Iterator[str]:
    """What was left out, and why."""
    joined = result.joined
    left_out = [
        (
            result.other_design_slates,
            "slate",
            "served under other weights, policies or salt; choose a period with --since and --until",
        ),
        (joined.without_request_id, "slate", "without a request_id"),
        (joined.ambiguous, "slate", "with a request_id that several users had"),
        (joined.retried, "slate", "followed by another with the same request_id, as after a retry"),
        (joined.clicks_not_shown, "click", "on items that the slate did not show"),
        (joined.clicks_elsewhere, "click", "with a request_id that is not among these slates"),
    ]
    yield from (f"left out: {counted(count, noun)} {why}" for count, noun, why in left_out if count)
    for name, arm in result.arms.items():
        if arm.empty_slates:
            yield f"{name} served {counted(arm.empty_slates, 'empty slate')}, left out of relevance retained"
    if joined.without_ids:
        yield "exposure is not measured, because some candidates had no ids"
    yield from result.warnings


def figures_json(result: Comparison) -> str:
    """Every figure, for programs."""

    def bounds(mean: Mean | None, comparisons: int = 1) -> dict[str, float] | None:
        if mean is None:
            return None
        margin = mean.margin(comparisons)
        return {"value": mean.value, "low": mean.value - margin, "high": mean.value + margin}

    def figures_of(name: str) -> dict[str, Any]:
        arm = result.arms[name]
        changes = {each: bounds(result.difference(each, name), result.comparisons) for each in arm.means}
        return arm._asdict() | {
            "means": {measure: bounds(mean) for measure, mean in arm.means.items()},
            "differences": None if name == result.baseline else changes,
        }

    figures = {
        "version": slatewise.__version__,
        "experiment": result.experiment,
        "split_p_value": result.split_p_value,
        "winner": result.winner,
        "baseline": result.baseline,
        "summary": f"{headline(result)}. {reason(result)}",
        "generated_by": result.generated_by,
        "period": period(result),
        "exposure_users": result.group_users,
        "notes": list(notes(result)),
        "arms": {name: figures_of(name) for name in result.arms},
    }
    return json.dumps(figures, indent=2, allow_nan=False) + "\n"
