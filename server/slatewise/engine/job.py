"""One request inside the kernels: what Python attaches to it, and what selection leaves behind."""

import math
import sys

from slatewise.engine.intents.model import Intents, Values
from slatewise.engine.relevance import Scale
from slatewise.engine.similarity.space import Space, new_space
from slatewise.jit.arena import (
    Arena,
    flags,
    free_since,
    new,
    open_arena,
    zeroed,
)
from slatewise.jit.kernel import entry, inline
from slatewise.jit.struct import Struct, at, location
from slatewise.jit.types import Bytes, Floats, Indices, InFloats, InInts, InIntTable, Ints

# A candidate's status. The pool is all but GONE; OPEN and PINNED are eligible.
OPEN, PINNED, SHOWN, GONE = range(4)

FINITE = sys.float_info.max


class Kernels(Struct):
    """The addresses of a strategy's kernels."""

    start: int
    advance: int
    refine: int
    compares: bool  # it reads similarities


class Setup(Struct):
    """A policy, as kernels read it. `plan` writes it."""

    strategy: Kernels
    score_order: Kernels  # for λ = 1
    ladder: InFloats  # the policy's λ, then those to try while `floor` is not met
    floor: float
    normalization: int
    lookback: int  # 0 when it is unset
    min_score: float
    max_similarity: float
    missing_last: bool
    zero_is_missing: bool
    cosine_only: bool
    stretches: bool
    cone_power: float
    terms: InIntTable
    weights: InFloats
    lowest: float
    lowest_unrecalled: float
    recalls: bool  # some term has a `recall` kernel
    attributes: int
    caps: InIntTable
    quotas: InIntTable
    homogeneity: float
    values: Values
    seed: int


class Job(Struct):
    arena: Arena
    setup: Setup
    # Attached from Python.
    scores: InFloats
    ascending: InInts  # the candidates by score, if their ranks are needed
    history: int
    status: Bytes  # by candidate
    pinned: Ints  # candidates, by ascending position
    pin_slots: Ints  # their positions, from 0
    space: Space
    intents: Intents  # unset without an intent attribute
    work_left: float
    visit_cost: float  # see `cost.Cost`
    refine_cost: float
    # Prepared once, whatever λ is.
    comparable: bool  # every term of the similarity has its column
    any_absent: bool  # and yet some candidate cannot be compared
    pool: Indices
    eligible: Indices
    top: Indices  # the best by score, one for each slot
    top_unpinned: Indices
    ordinary: Indices  # the pool without pins and outliers
    outliers: int
    min_max: Scale
    stretch: float  # how many times more similarities weigh
    relevance: Floats
    # Left by the last run of the loop.
    timeline: Ints  # the history's items, then the slate's; -1 is an empty slot
    length: int
    reasons: Ints  # by slot, when explaining
    missing: int  # eligible candidates that cannot be compared
    first_missing: int
    history_unknown: int  # items of history that would count for similarity, if they could be compared
    relaxed_slots: int
    relaxed_caps: int  # a bit for each cap
    shortfalls: Ints  # by quota
    pins_unmet: int
    pins_dropped: int
    broken_cap: int


class OutOfWork(Exception):
    """The job has used all the work that its call had left."""


@inline
def charge(job: Job, work: float) -> None:
    """Count work that is about to be done."""
    job.work_left -= work
    if job.work_left < 0:
        raise OutOfWork


@entry
def first_outside(numbers: InFloats, low: float, high: float) -> int:
    """The index of the first number that is NaN or not in [low, high], or -1."""
    count = 0
    for number in numbers:
        count += not (low <= number) & (number <= high)
    for index in range(len(numbers) if count else 0):
        if not low <= numbers[index] <= high:
            return index
    return -1


@entry
def open_job(setup: int, scores: InFloats, history: int) -> int:
    """A new job's address, or 0 if a score is NaN or +inf.

    A job points into every array that it is given. They must outlive it, and it must be closed.
    """
    if first_outside(scores, -math.inf, FINITE) >= 0:
        return 0
    count = len(scores)
    arena = open_arena(49152 + 160 * (count + history))
    job = new(arena, Job)
    job.arena, job.setup, job.scores, job.history = arena, at(setup, Setup), scores, history
    job.status = zeroed(flags(arena, count))
    space = job.space = new_space(arena, count, count + history, job.setup.attributes)
    space.terms, space.weights, space.lowest = job.setup.terms, job.setup.weights, job.setup.lowest
    space.lowest_unrecalled = job.setup.lowest_unrecalled
    return int(location(job))


@entry
def close_job(address: int) -> None:
    """Free all of a job's memory."""
    free_since(at(address, Job).arena, 0)
