"""A request's worst-case work and memory, so that one that is too large is refused before it starts.

Work is in nanoseconds of one core, as `python -m benchmarks.limits` checks. Most requests take a small
part of it, since most candidates are never compared with most picks.
"""

from slatewise.engine.policy import Policy
from slatewise.engine.shape import Shape, window

_REMEMBERED = 512
_CACHED_BYTES = 16 * 2**20  # rows beyond this come from main memory, three times slower


def estimate(policy: Policy, sizes: tuple[int, ...]) -> tuple[float, float]:
    """Work and memory for sizes of (candidates, slots, history, pins, dim, widest, types, explain).

    The answer is left in `plan.costs`, where the next request of these sizes finds it.
    """
    candidates, slots, history, pins, dim, widest, types, explain = sizes
    dot = 4 + dim * (0.1 if 4 * candidates * dim < _CACHED_BYTES else 0.3)
    shape = Shape(candidates, slots, history, policy.lookback or 0, dim, widest, types, policy.capacity, dot)
    plan = policy.plan
    pair = sum(similarity.cost(shape) for similarity in plan.similarities)
    work, memory = plan.strategy.cost(shape, pair)
    work += _choosing(policy, shape, pins, pair, explain)
    work = len(plan.ladder) * work + _preparing(policy, shape, pair, explain)
    memory += (candidates + history) * (400 + 4 * widest * len(plan.attributes)) + 80 * types
    memory += 4 * dim * (slots + history)  # aligned copies of what candidates are compared with
    if policy.intent_attribute:
        depth = min(policy.capacity, slots + 1)
        work += 1000 * types + slots * widest * (20 + 6 * depth)
        memory += 8 * types * depth
    if len(plan.costs) >= _REMEMBERED:
        plan.costs.clear()
    return plan.costs.setdefault(sizes, (work, memory))


def _preparing(policy: Policy, shape: Shape, pair: float, explain: int) -> float:
    """Checks, lengths, normalisation, the measures and the explanations."""
    measures = shape.slots * (2 * pair if not policy.plan.reads_lengths else shape.slots * pair)
    explaining = shape.slots * (shape.candidates + window(shape) * pair + 3000) * explain
    return 30_000 + (shape.candidates + shape.history) * (400 + shape.dot) + measures + explaining


def _choosing(policy: Policy, shape: Shape, pins: int, pair: float, explain: int) -> float:
    """The loop's own work, when every candidate ties and every rule has to give way in every slot."""
    shown = shape.history + shape.slots
    ruled = len(policy.ruled_attributes)
    tries = (1 + sum(cap.soft for cap in policy.caps)) * (1 + 2 * len(policy.quotas)) + explain
    each_slot = shape.candidates * tries * (4 + ruled * (6 + 2 * shape.widest)) + shown
    for cap in policy.caps:
        reach = min(cap.window, shown) if cap.window else shape.slots
        windows = 1 + min(pins, cap.window)
        each_slot += reach * windows * (1 + pins) * (6 + 4 * shape.widest)
    each_slot += len(policy.quotas) * shape.slots * (10 + 2 * shape.widest + 4 * len(policy.caps))
    near_duplicates = 0 if policy.max_similarity is None else shape.candidates * shown * pair
    return shape.slots * each_slot + near_duplicates
