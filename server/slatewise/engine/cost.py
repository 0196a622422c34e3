"""What a request may cost, so that no call takes more than its limits.

Work is in nanoseconds of one core, as `python -m benchmarks.limits` checks. The part that follows from
the sizes is charged before it is done. The lazy part of selection is usually a hundredth of its worst
case, so the kernels charge it as they go, by counting and never by the clock.
"""

from typing import NamedTuple

from slatewise.engine.policy import Policy
from slatewise.engine.shape import Shape, window

HOPELESS = 50
"""A request whose worst case is so many times the limit is refused without a try."""

_REMEMBERED = 512
_CACHED_BYTES = 16 * 2**20  # rows beyond this come from main memory, three times slower


class Cost(NamedTuple):
    """Bytes, and units of work."""

    memory: float
    worst: float
    certain: float
    """Up to the end of the first run of the loop, without the lazy part."""
    rerun: float
    """The same for each further λ."""
    visit: float
    """For each candidate that is tried for a slot."""
    refine: float
    """For each that the strategy refines."""


def estimate(policy: Policy, sizes: tuple[int, ...]) -> Cost:
    """For sizes of (candidates, slots, history, pins, dim, widest, types, explain).

    The answer is left in `plan.costs`, where the next request of these sizes finds it.
    """
    candidates, slots, history, pins, dim, widest, types, explain = sizes
    dot = 4 + dim * (0.1 if 4 * candidates * dim < _CACHED_BYTES else 0.3)
    shape = Shape(candidates, slots, history, policy.lookback or 0, dim, widest, types, policy.capacity, dot)
    plan = policy.plan
    pair = sum(similarity.cost(shape) for similarity in plan.similarities)
    rerun, memory = plan.strategy.cost(shape, pair)
    rerun += _each_run(policy, shape, pins, pair)
    certain = rerun + _once(policy, shape, pair, explain)
    visit = 5 + len(policy.ruled_attributes) * (6 + 2 * widest)
    refine = plan.strategy.refine_cost(shape, pair) if hasattr(plan.strategy, "refine_cost") else 0
    worst = certain + (len(plan.ladder) - 1) * rerun + candidates * slots * (visit + refine)
    memory += (candidates + history) * (400 + 4 * widest * len(plan.attributes)) + 80 * types
    memory += 4 * dim * (slots + history)  # aligned copies of what candidates are compared with
    memory += 8 * types * min(policy.capacity, slots + 1)
    if len(plan.costs) >= _REMEMBERED:
        plan.costs.clear()
    return plan.costs.setdefault(sizes, Cost(*map(float, (memory, worst, certain, rerun, visit, refine))))


def _once(policy: Policy, shape: Shape, pair: float, explain: int) -> float:
    """Checks, lengths, normalisation, the measures and the explanations."""
    measures = shape.slots * (shape.slots * pair if policy.plan.reads_lengths else 2 * pair)
    if policy.intent_attribute:
        measures += 1000 * shape.types + shape.slots * shape.widest * (
            20 + 6 * min(shape.capacity, shape.slots)
        )
    explaining = shape.slots * (shape.candidates + window(shape) * pair + 3000) * explain
    return 30_000 + (shape.candidates + shape.history) * (400 + shape.dot) + measures + explaining


def _each_run(policy: Policy, shape: Shape, pins: int, pair: float) -> float:
    """The loop's own bookkeeping, with that of caps, quotas and `max_similarity`."""
    shown = shape.history + shape.slots
    each_slot = 100 + shape.candidates / (1 if shape.lookback else 32)
    for cap in policy.caps:
        reach = min(cap.window, shown) if cap.window else shape.slots
        each_slot += reach * (1 + min(pins, cap.window)) * (1 + pins) * (6 + 4 * shape.widest)
    each_slot += len(policy.quotas) * shown * (10 + 2 * shape.widest)
    near_duplicates = 0 if policy.max_similarity is None else shape.candidates * shown * pair
    return 20 * shape.candidates + shape.slots * each_slot + near_duplicates
