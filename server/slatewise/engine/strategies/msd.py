"""Max-sum diversification (Borodin, Lee and Ye 2012).

    gain(i) = λ r(i) + (1 - λ) Σ over s in S of (1 - sim(i, s))

Gains rise as S grows, so in general a stale one bounds nothing, and every candidate meets every pick. But
under cosine or dot the sum is |S| - v·T, where T is the sum of the vectors of S. All candidates have the |S|
in common, and `kernels.checkpoint` bounds v·T, so only those that could win need their product.
"""

import math

from slatewise.engine.kernels.checkpoint import (
    Checkpoint,
    drift,
    exact_products,
    new_checkpoint,
    pass_cost,
    stop_quantizing,
    take_checkpoint,
)
from slatewise.engine.kernels.pairwise_sums import PairwiseSums, new_pairwise_sums, update_pairwise
from slatewise.engine.kernels.quantized import quantized_bytes
from slatewise.engine.kernels.strategy import Run
from slatewise.engine.kernels.vector_sum import update_sum
from slatewise.engine.limits import Shape, slides, window
from slatewise.jit.arena import filled, indices, new
from slatewise.jit.kernel import inline, kernel
from slatewise.jit.struct import Struct, location
from slatewise.jit.types import Indices

_FEWEST_LAZY = 192  # With fewer candidates, bounds cost more than they save.
_SAMPLED = 16  # So many candidates stand for all, when it is judged whether a checkpoint is due.


class MaxSum(Struct):
    pairwise: PairwiseSums  # It is set where there is no bound, and then no other field is.
    checkpoint: Checkpoint
    allowed_drift: float  # The bounds in `run.gain` hold until T has drifted this far.
    refined: Indices  # The first `refined_count` have been refined in the present slot.
    refined_count: int
    slots_served: int  # How many slots the present checkpoint has served.
    refined_in_all: int  # How many candidates those slots refined, apart from the first.


@inline
def gain(relevance_weight: float, relevance: float, distance: float) -> float:
    return relevance_weight * relevance + (1 - relevance_weight) * distance


@inline
def _bound(run: Run, checkpoint: Checkpoint, item: int, drifted: float) -> float:
    """An upper bound on a gain, without the part that all have in common."""
    distance = checkpoint.lengths[item] * drifted - checkpoint.least[item]
    return gain(run.relevance_weight, run.relevance[item], distance)


@kernel
def start(run: Run) -> MaxSum:
    state, count = new(run.arena, MaxSum), len(run.gain)
    if len(run.pool) >= max(_FEWEST_LAZY, count // 8):  # Bounds are written for filtered candidates too.
        state.checkpoint = new_checkpoint(run)
    if location(state.checkpoint):
        state.refined, state.allowed_drift = indices(run.arena, count + 1), -1
    else:
        state.pairwise = new_pairwise_sums(run)
    return state


@kernel
def _advance_pairwise(run: Run, sums: PairwiseSums) -> None:
    update_pairwise(run, sums)
    weight, relevance, gains = run.relevance_weight, run.relevance, run.gain
    pool, distance = run.pool, sums.distance
    if len(pool) == len(gains):  # Then an item's place is its number, and this loop vectorises.
        for item in range(len(gains)):
            gains[item] = gain(weight, relevance[item], distance[item])
    else:
        for place in range(len(pool)):
            gains[pool[place]] = gain(weight, relevance[pool[place]], distance[place])
    filled(run.seen, run.last)


@kernel
def _write_bounds(run: Run, state: MaxSum, drifted: float) -> None:
    """`_bound` for every candidate, in a loop that vectorises."""
    weight, relevance, gains = run.relevance_weight, run.relevance, run.gain
    least, lengths = state.checkpoint.least, state.checkpoint.lengths
    for item in range(len(gains)):
        gains[item] = gain(weight, relevance[item], lengths[item] * drifted - least[item])
    state.allowed_drift = drifted


@kernel
def _expected_refined(run: Run, state: MaxSum, drifted: float) -> int:
    """About how many candidates this slot would refine without a new checkpoint.

    That is as many as the last slot refined, unless the checkpoint was new then. In that case a sample
    shows how many bounds reach the last pick's gain.
    """
    if state.slots_served != 1 or run.last == 0:
        return state.refined_count
    newest, stride, reaching = run.shown[run.last - 1], len(run.pool) // _SAMPLED + 1, 0
    to_beat = run.gain[newest] if newest < len(run.gain) else math.inf
    for place in range(stride // 2, len(run.pool), stride):
        reaching += _bound(run, state.checkpoint, run.pool[place], drifted) >= to_beat
    return reaching * stride


@kernel
def _advance_lazily(run: Run, state: MaxSum) -> None:
    """A new checkpoint is due when a slot would cost more than the average so far, checkpoint included."""
    checkpoint, served = state.checkpoint, state.slots_served
    if checkpoint.summed.last == run.last:  # No item joined S, so the last slot's gains would pass for exact.
        filled(run.seen, 0)
    update_sum(run, checkpoint.summed)
    run.common_gain, drifted = (1 - run.relevance_weight) * (run.last - run.first), drift(run, checkpoint)
    if served > 1:
        state.refined_in_all += state.refined_count
    elif location(checkpoint.quantized) and state.refined_count > 2 * pass_cost(checkpoint) * len(run.pool):
        stop_quantizing(checkpoint)  # It leaves so many to refine that exact checkpoints are cheaper.

    spent = pass_cost(checkpoint) * len(run.pool) + state.refined_in_all
    if _expected_refined(run, state, drifted) * served > spent:
        exact = take_checkpoint(run, checkpoint, (len(run.shown) - run.last) // served)
        _write_bounds(run, state, 0.0 if exact else drift(run, checkpoint))
        if exact:
            filled(run.seen, run.last)
        state.slots_served = state.refined_in_all = 0
    elif drifted >= state.allowed_drift:
        # When refining takes little of the time, looser bounds that last for several slots are cheaper.
        few = state.refined_count * len(checkpoint.total) < len(run.pool)
        _write_bounds(run, state, drifted * (1.3 if few else 1.0))
    else:
        for item in state.refined[: state.refined_count]:
            run.gain[item] = _bound(run, checkpoint, item, state.allowed_drift)
    state.slots_served, state.refined_count = state.slots_served + 1, 0


@kernel
def advance(run: Run, state: MaxSum) -> bool:
    if location(state.pairwise):
        _advance_pairwise(run, state.pairwise)
    else:
        _advance_lazily(run, state)
    return True


@kernel
def refine(run: Run, state: MaxSum, items: Indices) -> None:
    exact_products(run, state.checkpoint, items, run.gain)  # The loop below turns them into gains.
    weight, relevance, gains, seen, last = run.relevance_weight, run.relevance, run.gain, run.seen, run.last
    refined, count = state.refined, state.refined_count
    for item in items:
        refined[count] = item
        count += seen[item] < last
        gains[item], seen[item] = gain(weight, relevance[item], -gains[item]), last
    state.refined_count = count


def cost(shape: Shape, pair: float) -> tuple[float, float]:
    """Every candidate meets every pick. No slot refines a candidate twice, so that covers refining too."""
    kept = window(shape) if slides(shape) else 1
    work = (window(shape) + slides(shape)) * (pair + 2) + slides(shape) * kept
    lazy_memory = 16 * shape.candidates + 16 * shape.dim + quantized_bytes(shape)
    return shape.candidates * work, max(8 * shape.candidates * (1 + kept), lazy_memory)
