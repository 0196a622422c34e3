"""Whether any full slate satisfies a request's rules, by an integer program over items and slots."""

from fractions import Fraction

import numpy as np
from scipy.optimize import Bounds, LinearConstraint, milp
from scipy.sparse import lil_array

from tests.support import reference_rules


def is_solvable(scene, prefix=()):
    """Whether the slots after `prefix` can all be filled, with no hard rule broken and none left unmet."""
    items, k, rows = scene.eligible, scene.k, []

    def between(low, high, members, slots):
        rows.append((low, high, [index * k + slot for index in members for slot in slots]))

    def matching(rule):
        return [index for index, item in enumerate(items) if scene.matches(rule, item)]

    def runs(size):
        return [range(start, start + size) for start in range(k - size + 1)]

    for slot in range(k):
        between(1, 1, range(len(items)), [slot])
    for index in range(len(items)):
        between(0, 1, [index], range(k))
    for slot, item in [*scene.pins.items(), *enumerate(prefix)]:
        between(1, 1, [items.index(item)], [slot])
    for cap in reference_rules.hard_caps(scene):
        if "value" in cap or "when" in cap:
            groups = [matching(cap)]
        else:
            values = set().union(*scene.values[cap["attribute"]])
            groups = [matching(cap | {"value": value}) for value in sorted(values)]
        for group in groups:
            for run in runs(min(cap.get("window") or k, k)) if len(group) > cap["max_count"] else []:
                between(0, cap["max_count"], group, run)
    for quota in scene.get("quotas"):
        last, members = min(quota.get("within") or k, k), matching(quota)
        if "min_share" in quota:
            for end in range(1, last + 1):
                between(int(end * Fraction(str(quota["min_share"]))), k, members, range(end))
        else:
            for run in runs(quota["window"]) if quota.get("window") else [range(last)]:
                between(quota["min_count"] if run.stop <= last else 0, k, members, run)
    for rule in scene.get("slots"):
        members = matching(rule)
        for slot in range(k):
            if reference_rules.owns(rule, slot):
                between(1, 1, members, [slot])
            elif rule.get("exclusive", True):
                between(0, 0, members, [slot])

    matrix = lil_array((len(rows), len(items) * k))
    for row, (_, _, variables) in enumerate(rows):
        matrix[row, variables] = 1
    lows, highs, _ = zip(*rows, strict=True)
    constraints = LinearConstraint(matrix.tocsr(), lows, highs)
    result = milp(np.zeros(matrix.shape[1]), constraints=constraints, integrality=1, bounds=Bounds(0, 1))
    assert result.status in (0, 2), result.message
    return result.status == 0
