"""How many items each arm shows, and how evenly. More users see more items, so samples are of one size."""

from collections import Counter, defaultdict
from collections.abc import Iterable

import numpy as np

from slatewise.decisions.compare.inference import Mean, mean_of_groups
from slatewise.decisions.compare.workbench import Workbench
from slatewise.offline.tuning.exposure import Exposure

GROUPS = 10
LARGEST_GROUP = 10_000


def group_size(logged_users: Iterable[int]) -> int:
    """The most users that every arm can give to each of its groups."""
    return min(min(logged_users) // GROUPS, LARGEST_GROUP)


def exposures(bench: Workbench, arms: Iterable[str], size: int) -> dict[str, dict[str, Mean]]:
    """Deal each arm's users at random into groups of `size`, and measure what each group was shown."""
    place = "row_number() OVER (PARTITION BY arm ORDER BY hash(user)) - 1"
    bench.derive(
        "dealt", f"SELECT user, arm, ({place}) // {size} AS part FROM served QUALIFY part < {GROUPS}"
    )
    picks = "SELECT arm, part, unnest(items) AS item FROM slates JOIN dealt USING (user)"
    bench.derive("exposed", f"SELECT arm, part, item, count(*) AS times FROM ({picks}) GROUP BY ALL")
    ((population,),) = bench.fetch("SELECT count(*) FROM (SELECT DISTINCT item FROM exposed)")
    # For each group, how many items were shown once, twice and so on.
    counts: dict[tuple[str, int], Counter[int]] = defaultdict(Counter)
    for arm, part, times, items in bench.fetch("SELECT arm, part, times, count(*) FROM exposed GROUP BY ALL"):
        counts[arm, part][times] = items
    means = {}
    for arm in arms:
        shown = (np.fromiter(counts[arm, part].elements(), np.uint32) for part in range(GROUPS))
        groups = [Exposure.of(times, population) for times in shown]
        means[arm] = {
            "items_shown": mean_of_groups([each.items_shown for each in groups], GROUPS * size),
            "gini": mean_of_groups([each.gini for each in groups], GROUPS * size),
        }
    return means
