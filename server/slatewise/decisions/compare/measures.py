"""What each measure is called, and how its figures are written."""

import math
from typing import NamedTuple

from slatewise.decisions.compare.comparison import DECIDING, Comparison
from slatewise.decisions.compare.inference import Confidence, Mean

_MOST_DECIMALS = 9


class Measure(NamedTuple):
    """One of an arm's `means`, as people read it."""

    key: str
    title: str
    style: str
    """A format specification, such as ".1%"."""

    @property
    def is_share(self) -> bool:
        return self.style.endswith("%")

    def level(self, value: float) -> str:
        """For example, "0.412"."""
        return format(value, f"z{self.style}")

    def change(self, value: float) -> str:
        """A difference, with its sign. That of two shares is in points."""
        return format(value, f"+z{self.style}").removesuffix("%")

    def interval(self, mean: Mean, confidence: Confidence, of_change: bool = False) -> str:
        """For example, "0.412 to 0.455"."""
        margin, written = confidence.margin(mean), self.change if of_change else self.level
        return f"{written(mean.value - margin)} to {written(mean.value + margin)}"


def measures_of(result: Comparison) -> dict[str, Measure]:
    """The measures to show, by key. The deciding one is first, and the guardrails follow."""
    label, group = result.label, f"{result.group_users:,} users"
    titles = {
        DECIDING: f"{label} per user",
        **{each.measure: f"{each.name} per user" for each in result.guardrails},
        "slates_per_user": "slates per user",
        "per_slate": f"{label} per slate",
        "clicks": "outcomes per slate",
        "clicked": "slates with a click" if label == "clicks" else "slates with an outcome",
        "diversity": "diversity",
        "relevance_retained": "relevance retained",
        "items_shown": f"items shown to a sample of {group}",
        "gini": f"exposure Gini in a sample of {group}",
    }
    if result.outcomes.labels[0].is_yes_or_no:
        del titles["clicks"]  # It is the same as the label per slate.
    styles = {"clicked": ".1%", "relevance_retained": ".1%", "items_shown": ",.0f"}
    measures = {}
    for key, title in titles.items():
        if values := [abs(arm.means[key].value) for arm in result.arms.values() if key in arm.means]:
            measures[key] = Measure(key, title[0].upper() + title[1:], styles.get(key) or _style(max(values)))
    return measures


def _style(size: float) -> str:
    """Three significant digits below 1, and four from there on."""
    decimals = (2 if size < 1 else 3) - math.floor(math.log10(size)) if size else 3
    return f",.{min(max(decimals, 0), _MOST_DECIMALS)}f"
