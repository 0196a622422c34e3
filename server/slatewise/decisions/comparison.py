"""Judges an experiment from its decision log and a table of clicks."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from slatewise.decisions.inference import (
    MISMATCH_ALPHA,
    Mean,
    clear_winner,
    mean_of_groups,
    mean_per_slate,
    split_p_value,
)
from slatewise.decisions.joined import SLATE_MEASURES, Design, ExperimentTables, Joined
from slatewise.offline.tuning.exposure import Exposure
from slatewise_client.model.errors import InvalidInput, NotFound, quoted, unknown

FEWEST_USERS = 50
FEWEST_CLICKERS = 20
"""With fewer users in an arm, or fewer expected to click, means are too far from normal to be judged."""
EXPOSURE_GROUPS = 10


class ArmResult(NamedTuple):
    """One arm. `means` lacks the measures that too few users have."""

    policy: Mapping[str, Any]
    share: float
    users: int
    slates: int
    empty_slates: int
    clickers: int
    means: dict[str, Mean]


@dataclass(frozen=True)
class Comparison:
    """An experiment's result. The first of the `arms` is the baseline."""

    experiment: str
    arms: dict[str, ArmResult]
    joined: Joined
    other_design_slates: int
    """Slates that the experiment served while it had other shares, policies or salt."""
    group_users: int
    """How many users exposure is counted over."""
    generated_by: str | None
    warnings: list[str]

    @property
    def baseline(self) -> str:
        return next(iter(self.arms))

    @property
    def comparisons(self) -> int:
        return len(self.arms) - 1

    @property
    def users(self) -> int:
        return sum(arm.users for arm in self.arms.values())

    @property
    def measures(self) -> list[str]:
        """Those that any arm has."""
        return list(dict.fromkeys(measure for arm in self.arms.values() for measure in arm.means))

    @cached_property
    def split_p_value(self) -> float:
        users = {name: arm.users for name, arm in self.arms.items()}
        return split_p_value(users, {name: arm.share for name, arm in self.arms.items()})

    @property
    def mismatched(self) -> bool:
        return self.split_p_value < MISMATCH_ALPHA

    @property
    def too_small(self) -> bool:
        """Clickers are expected at the rate of all arms together, so an arm that nobody likes still loses."""
        fewest = min(arm.users for arm in self.arms.values())
        click_rate = sum(arm.clickers for arm in self.arms.values()) / self.users
        return fewest < FEWEST_USERS or fewest * click_rate < FEWEST_CLICKERS

    @cached_property
    def winner(self) -> str | None:
        """The arm with clearly the most clicks per slate, if the data can be trusted to tell."""
        if self.mismatched or self.too_small:
            return None
        return clear_winner({name: arm.means["clicks"] for name, arm in self.arms.items()})

    def difference(self, measure: str, arm: str, other: str | None = None) -> Mean | None:
        """An arm's mean less that of another, which by default is the baseline."""
        ours, theirs = (self.arms[name].means.get(measure) for name in (arm, other or self.baseline))
        return ours.minus(theirs) if ours and theirs else None


def choose_design(designs: Sequence[Design], experiment: str | None) -> Design:
    """The named or only experiment, in the design that split the most slates among several arms.

    Designs are never pooled: an arm whose share rose on a day of many clicks would seem to win.
    """
    names = sorted({design.experiment for design in designs})
    if not names:
        raise InvalidInput("no experiment served these slates; requests name one in policy_name")
    if experiment is None and len(names) > 1:
        raise InvalidInput(f"--experiment: choose one of {', '.join(names)}")
    name = experiment or names[0]
    if name not in names:
        raise NotFound(unknown("--experiment", name, names))
    splits = [design for design in designs if design.experiment == name and len(design.shares) > 1]
    if not splits:
        raise InvalidInput(f"the experiment {quoted(name)} had only one arm with a weight above 0")
    return max(splits, key=lambda design: design.slates)


def compare_arms(
    tables: ExperimentTables,
    designs: Sequence[Design],
    design: Design,
    baseline: str | None,
    generated_by: str | None,
    warnings: list[str],
) -> Comparison:
    """Measure each arm of a design. The `tables` must have their slates and labels."""
    if baseline is not None and baseline not in design.shares:
        raise NotFound(unknown("--baseline", baseline, design.shares))
    controls = (name for name in design.shares if design.policies.get(name, {}).get("relevance_weight") == 1)
    baseline = baseline or next(controls, next(iter(design.shares)))
    joined = tables.join(design)
    _require_matches(joined, design)
    users, slates = tables.count("count(*)"), tables.count("sum(clicks_slates)")
    clickers = tables.count("count(*) FILTER (clicks > 0)")
    empty_slates = tables.count("sum(clicks_slates - relevance_retained_slates)")
    group_users = 0 if joined.without_ids else min(users[name] for name in design.shares) // EXPOSURE_GROUPS
    exposures = _exposures(tables, list(design.shares), group_users) if group_users else {}
    arms = {}
    for name in dict.fromkeys([baseline, *design.shares]):
        means = {each: mean_per_slate(partial(tables.user_totals, name, each)) for each in SLATE_MEASURES}
        arms[name] = ArmResult(
            design.policies.get(name, {}),
            design.shares[name],
            users[name],
            slates[name],
            empty_slates[name],
            clickers[name],
            {measure: mean for measure, mean in means.items() if mean} | exposures.get(name, {}),
        )
    served = sum(each.slates for each in designs if each.experiment == design.experiment)
    return Comparison(
        design.experiment, arms, joined, served - design.slates, group_users, generated_by, warnings
    )


def _require_matches(joined: Joined, design: Design) -> None:
    if joined.without_request_id + joined.ambiguous == design.slates:
        raise InvalidInput(
            "clicks cannot be matched to slates: send a request_id of its own with each request"
        )
    if joined.clicks:
        return
    if joined.clicks_not_shown:
        raise InvalidInput("--labels: no click is on an item that its slate showed; check the column of ids")
    if joined.clicks_elsewhere:
        raise InvalidInput("--labels: no click has the request_id of one of the experiment's slates")
    raise InvalidInput("--labels: no label is above 0")


def _exposures(tables: ExperimentTables, arms: list[str], size: int) -> dict[str, dict[str, Mean]]:
    """More users see more items, so arms are compared on groups of one size, whatever their shares."""
    counts, population = tables.exposure(EXPOSURE_GROUPS, size)
    means = {}
    for arm in arms:
        groups = (counts.get((arm, group), Counter()) for group in range(EXPOSURE_GROUPS))
        found = [Exposure.of(np.fromiter(group.elements(), np.uint32), population) for group in groups]
        means[arm] = {
            "items_shown": mean_of_groups([each.items_shown for each in found]),
            "gini": mean_of_groups([each.gini for each in found]),
        }
    return means
