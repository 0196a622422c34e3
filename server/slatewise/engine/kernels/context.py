"""One request inside the kernels: its columns, what is derived from them, and the slate so far."""

import math
import sys

from slatewise.engine.kernels.intents import Intents, ValueModel
from slatewise.engine.kernels.relevance import Scale
from slatewise.engine.kernels.space import Space, new_space
from slatewise.jit.arena import Arena, filled, flags, free_since, ints, new, open_arena, zeroed
from slatewise.jit.kernel import entry, inline
from slatewise.jit.struct import Struct, at, location
from slatewise.jit.types import Bytes, Floats, InBytes, Indices, InFloats, InInts, InIntTable, Ints

# A candidate's status. OPEN and PINNED candidates are eligible, and with the SHOWN they make the pool.
OPEN, PINNED, SHOWN, REMOVED = range(4)

EMPTY = -1
"""Stands for no item, in a slot or as the result of a search."""

FINITE = sys.float_info.max


class StrategyKernels(Struct):
    """The addresses of the kernels that `strategy` describes."""

    start: int
    advance: int
    refine: int
    compares: bool  # It reads similarities.


class PolicyParams(Struct):
    """A policy, as kernels read it. `CompiledPolicy` fills it in."""

    strategy: StrategyKernels
    score_order: StrategyKernels  # This takes the strategy's place at λ = 1.
    lambda_schedule: InFloats  # The policy's λ, and then those to try while `floor` is not met.
    floor: float
    normalization: int
    stretches: bool  # Similarities weigh more when vectors lie in a narrow cone.
    cone_power: float
    lookback: int  # 0 when it is unset.
    min_score: float
    missing_last: bool
    zero_is_missing: bool
    cosine_only: bool
    terms: InIntTable  # These four are copied to the `Space`.
    weights: InFloats
    lowest: float
    lowest_uncached: float
    caches_first_pick: bool
    attributes: int  # How many attributes have their values numbered.
    item_sets: int  # How many distinct lists of conditions the rules have.
    rules: InInts  # The address of each rule's `RuleParams`.
    homogeneity: float
    value_model: ValueModel
    hash_seed: int


class Context(Struct):
    """Everything about one slate. It lives in the arena of a `Workspace`."""

    arena: Arena
    policy: PolicyParams

    # The request, which Python attaches through `ingest`.
    scores: InFloats
    ascending: InInts  # The candidates by score, if their ranks are needed.
    history: int  # How many items it has.
    status: Bytes  # By candidate.
    pinned: Ints  # Candidates, by ascending slot.
    pin_slots: Ints
    space: Space
    item_sets: Bytes  # A row for each list of conditions: whether each item meets them all.
    intents: Intents  # Unset without an intent attribute.
    comparable: bool  # Every term of the similarity has its column.
    explain: bool

    # What the call may still spend, and the prices of `cost.Cost`.
    work_left: float
    visit_cost: float
    refine_cost: float
    cancelled: InBytes  # Another thread may set its one byte.

    # What `scoring` derives once, whatever λ is.
    rules: Ints  # The address of each `ActiveRule`.
    pool: Indices
    eligible: Indices
    off_scale: Bytes  # By candidate: it counts in neither the scale nor the floor. Empty if none does.
    ordinary: Indices  # The pool without those and without outliers.
    outliers: int
    slots: int  # How long the slate should be.
    top: Indices  # The best eligible candidates by score, one per slot.
    top_on_scale: Indices
    min_max: Scale
    relevance: Floats  # By candidate.
    stretch: float  # How many times closer than usual the vectors lie.
    any_missing: bool  # Some candidate cannot be compared.
    missing: int  # How many eligible ones cannot, and the first of them.
    first_missing: int
    history_missing: int  # Items of history that would count for similarity, if they could be compared.
    pins_dropped: int

    # What the latest run of the slot loop has chosen.
    timeline: Ints  # The history's items, and then the slate's. Pins are in place from the start.
    slot: int  # The slot that is being filled, from 0.
    length: int
    reasons: Ints  # By slot, when explaining.
    relaxed_slots: int
    pins_unmet: int
    refused_pin: int  # A pinned candidate that a hard rule has no room for, and that rule.
    refused_by: int


class OutOfWork(Exception):
    """The call has used all the work that it had left, or was cancelled."""


@inline
def charge(context: Context, work: float) -> None:
    """Count work that is about to be done."""
    context.work_left -= work
    if context.work_left < 0:
        raise OutOfWork


@inline
def slate_of(context: Context) -> Ints:
    """The timeline's slots, without its history."""
    return context.timeline[context.history :]


@inline
def item_set(context: Context, index: int) -> Bytes:
    """By item, whether it meets one of the policy's lists of conditions."""
    items = len(context.scores) + context.history
    return context.item_sets[index * items : (index + 1) * items]


@entry
def first_outside(numbers: InFloats, low: float, high: float) -> int:
    """The index of the first number that is NaN or not in [low, high], or -1."""
    outside = 0
    for number in numbers:  # This loop has no early exit, so it vectorises.
        outside += not (low <= number) & (number <= high)
    if outside:
        for index in range(len(numbers)):
            if not low <= numbers[index] <= high:
                return index
    return -1


@entry
def open_context(policy_address: int, scores: InFloats, history: int) -> int:
    """A new context's address, or 0 if a score is NaN or +inf."""
    if first_outside(scores, -math.inf, FINITE) >= 0:
        return 0
    policy, items = at(policy_address, PolicyParams), len(scores) + history
    arena = open_arena(65536 + 160 * items)
    context = new(arena, Context)
    context.arena, context.policy, context.scores, context.history = arena, policy, scores, history
    context.status = zeroed(flags(arena, len(scores)))
    context.item_sets = filled(flags(arena, policy.item_sets * items), 1)
    context.rules = ints(arena, len(policy.rules))
    space = context.space = new_space(arena, len(scores), items, policy.attributes)
    space.terms, space.weights = policy.terms, policy.weights
    space.lowest, space.lowest_uncached = policy.lowest, policy.lowest_uncached
    return int(location(context))


@entry
def close_context(address: int) -> None:
    """Free all of a context's memory."""
    free_since(at(address, Context).arena, 0)
