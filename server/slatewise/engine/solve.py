"""From a job with its columns attached to a measured slate."""

import math

from slatewise.engine.cone import similarity_stretch
from slatewise.engine.intents.model import complete_chances, complete_likelihoods
from slatewise.engine.job import GONE, OPEN, PINNED, Job, charge
from slatewise.engine.measures import diversity, overlap, relevance_retained
from slatewise.engine.outliers import find_ordinary
from slatewise.engine.ranking import best_by_score, leaders
from slatewise.engine.relevance import ROBUST, SHORT_LIST, as_weight, min_max_scale, normalize, robust_scale
from slatewise.engine.selection.loop import select
from slatewise.engine.shape import DEFAULT_HISTORY
from slatewise.jit.arena import floats, free_since, indices, ints
from slatewise.jit.kernel import entry, inline, kernel, long_entry
from slatewise.jit.struct import at, location
from slatewise.jit.types import Floats, Indices, Ints

Work = tuple[float, float, float, float]
"""What the call has left, and the `Cost` of a rerun, a visit and a refinement."""

Solution = tuple[int, bool, float, float, float, float, float, float]
"""The slate's length, or -1 - a pin that breaks a hard cap; whether the job has anything to note; the work
left; λ; diversity; baseline diversity; relevance retained; overlap."""


@kernel
def _sort_out_candidates(job: Job) -> None:
    scores, status, min_score = job.scores, job.status, job.setup.min_score
    pool, eligible = indices(job.arena, len(scores)), indices(job.arena, len(scores))
    filtered = 0
    for item in range(len(scores)):
        status[item] = GONE if (scores[item] < min_score) & (status[item] != PINNED) else status[item]
        pool[item] = eligible[item] = item
        filtered += status[item] > PINNED
    job.pool, job.eligible = pool, eligible
    if filtered:
        pooled = left = 0
        for item in range(len(scores)):
            pool[pooled] = eligible[left] = item
            pooled, left = pooled + (status[item] != GONE), left + (status[item] <= PINNED)
        job.pool, job.eligible = pool[:pooled], eligible[:left]


@kernel
def _prepare_space(job: Job) -> None:
    space, present = job.space, job.space.present
    if location(space.rows):
        address, inverse, nothing = space.rows.address, space.rows.inverse, space.rows.nothing
        zero_is_a_point = not job.setup.zero_is_missing
        for item in range(len(present)):
            present[item] &= (address[item] != nothing) & (zero_is_a_point | (inverse[item] > 0))
    counted = min(job.history, job.setup.lookback or DEFAULT_HISTORY) if job.setup.strategy.compares else 0
    for item in range(len(present) - counted, len(present)):
        job.history_unknown += not present[item]
    absent = 0
    for item in range(space.candidates):
        absent += present[item] == 0
    job.any_absent = absent > 0
    for item in job.eligible[: len(job.eligible) if absent else 0]:
        job.first_missing = job.first_missing if job.missing else item
        job.missing += not present[item]


@kernel
def _keep_surviving_pins(job: Job) -> None:
    kept = 0
    for pin, item in enumerate(job.pinned):
        job.pinned[kept], job.pin_slots[kept] = item, job.pin_slots[pin]
        kept += job.status[item] == PINNED
    job.pins_dropped = len(job.pinned) - kept
    job.pinned, job.pin_slots = job.pinned[:kept], job.pin_slots[:kept]


@kernel
def _without_pins(job: Job, items: Indices) -> Indices:
    if len(job.pinned) == 0:
        return items
    others, count = indices(job.arena, len(items)), 0
    for item in items:
        others[count] = item
        count += job.status[item] != PINNED
    return others[:count]


@kernel
def _find_top(job: Job, best: Indices, k: int) -> None:
    """The top k of the eligible candidates. They are usually among `best`, which is in order already."""
    top, count = indices(job.arena, len(best)), 0
    for item in best:
        top[count] = item
        count += job.status[item] == OPEN
    wanted = min(k, len(job.eligible) - len(job.pinned))
    if count < wanted:
        top = best_by_score(job.arena, job.scores, _without_pins(job, job.eligible), wanted)
    job.top = job.top_unpinned = top[:wanted]
    if len(job.pinned):
        job.top = best_by_score(job.arena, job.scores, job.eligible, min(k, len(job.eligible)))


@kernel
def _prepare(job: Job, k: int) -> None:
    """Everything that does not depend on λ."""
    arena, scores, setup = job.arena, job.scores, job.setup
    _sort_out_candidates(job)
    _keep_surviving_pins(job)
    if job.comparable:
        _prepare_space(job)
    unpinned = job.ordinary = _without_pins(job, job.pool)
    best = leaders(arena, scores, unpinned, -math.inf, math.inf)
    _find_top(job, best, k)
    ordinary = find_ordinary(arena, scores, unpinned, best)
    low, high, outliers = ordinary.low, ordinary.high, 0
    for item in unpinned:
        outliers += (scores[item] < low) | (scores[item] > high)
    if outliers:
        job.ordinary, job.outliers, count = indices(arena, len(unpinned)), outliers, 0
        for item in unpinned:
            job.ordinary[count] = item
            count += low <= scores[item] <= high
        job.ordinary = job.ordinary[:count]
    job.min_max, job.stretch = min_max_scale(arena, low, high), 1.0
    scale = robust_scale(arena, scores, ordinary) if setup.normalization == ROBUST else job.min_max
    job.relevance = normalize(arena, scores, job.ordinary, scale, setup.normalization, job.ascending)
    if setup.stretches and len(ordinary.leaders) > SHORT_LIST:
        job.stretch = similarity_stretch(arena, job.space, ordinary.leaders)
    if location(job.intents):
        weights = floats(arena, len(scores))
        for item in range(len(scores)):
            weights[item] = as_weight(scale, scores[item])
        complete_likelihoods(arena, job.intents, job.ordinary, weights, setup.homogeneity)
        complete_chances(arena, job.intents, job.ordinary, weights, job.space.source)


@inline
def _noteworthy(job: Job) -> bool:
    unmet = 0
    for shortfall in job.shortfalls:
        unmet += shortfall
    return job.missing + job.history_unknown + job.relaxed_slots + job.pins_unmet + job.outliers + unmet > 0


@inline
def _copy(source: Ints, target: Ints) -> Ints:
    for index in range(len(source)):
        target[index] = source[index]
    return target


@kernel
def _climb(
    job: Job, explain: bool, rerun_cost: float, slate: Indices, gains: Floats
) -> tuple[int, float, float]:
    """Select at each λ in turn until the floor is met. Returns what `select` does, λ and the retention."""
    setup, arena, weight, retained = job.setup, job.arena, 1.0, 1.0
    # Each run gives back the memory of the last, and with it the copies that the last pointed rows at.
    addresses = (
        job.space.rows.address if location(job.space.rows) and len(setup.ladder) > 1 else ints(arena, 0)
    )
    originals = _copy(addresses, ints(arena, len(addresses)))
    block, cursor, end = arena.block, arena.cursor, arena.end
    for weight in setup.ladder:
        free_since(arena, block)
        arena.cursor, arena.end = cursor, end
        _copy(originals, addresses)
        pin = select(job, setup.strategy if weight < 1 else setup.score_order, weight, explain, gains)
        if pin >= 0:
            return pin, weight, retained
        for slot in range(job.length):
            slate[slot] = job.timeline[job.history + slot]
        retained = relevance_retained(job, slate[: job.length])
        if retained >= setup.floor:
            break
        charge(job, rerun_cost if weight < 1 else 0.0)
    return -1, weight, retained


@entry
def solve(
    address: int, comparable: bool, explain: bool, work: Work, chosen: Ints, scores: Floats, gains: Floats
) -> Solution:
    """Fill as much of the three arrays as the job allows."""
    job = at(address, Job)
    job.comparable = comparable
    job.work_left, rerun_cost, job.visit_cost, job.refine_cost = work
    _prepare(job, len(chosen))
    slate = indices(job.arena, len(chosen))
    pin, weight, retained = _climb(job, explain, rerun_cost, slate, gains)
    if pin >= 0:
        return -1 - pin, False, job.work_left, 0.0, 0.0, 0.0, 0.0, 0.0
    slate = slate[: job.length]
    for slot in range(len(slate)):
        chosen[slot], scores[slot] = slate[slot], job.scores[slate[slot]]
    before, after = diversity(job, job.top), diversity(job, slate)
    return job.length, _noteworthy(job), job.work_left, weight, after, before, retained, overlap(job, slate)


@long_entry
def solve_long(
    address: int, comparable: bool, explain: bool, work: Work, chosen: Ints, scores: Floats, gains: Floats
) -> Solution:
    """`solve`, for a job that may take long enough to hold up other threads."""
    return solve(address, comparable, explain, work, chosen, scores, gains)
