"""From a job with its columns attached to a measured slate."""

from slatewise.engine.intents.model import complete_chances, complete_likelihoods
from slatewise.engine.job import GONE, PINNED, Job, charge
from slatewise.engine.measures import diversity, overlap, relevance_retained
from slatewise.engine.ranking import best_by_score
from slatewise.engine.relevance import min_max, normalize
from slatewise.engine.selection.loop import select
from slatewise.engine.shape import DEFAULT_HISTORY
from slatewise.jit.arena import free_since, indices, ints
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
def _prepare(job: Job, k: int) -> None:
    """Everything that does not depend on λ."""
    _sort_out_candidates(job)
    if job.comparable:
        _prepare_space(job)
    job.top = best_by_score(job.arena, job.scores, job.eligible, min(k, len(job.eligible)))
    job.scaled = min_max(job.arena, job.scores, job.pool)
    job.relevance = normalize(
        job.arena, job.scores, job.pool, job.scaled, job.setup.normalization, job.ascending
    )
    if location(job.intents):
        complete_likelihoods(job.arena, job.intents, job.pool, job.scaled, job.setup.homogeneity)
        complete_chances(job.arena, job.intents, job.pool, job.scaled, job.space.source)


@inline
def _noteworthy(job: Job) -> bool:
    unmet = 0
    for shortfall in job.shortfalls:
        unmet += shortfall
    return job.missing + job.history_unknown + job.relaxed_slots + job.pins_unmet + unmet > 0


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
