"""One request inside the kernels: its columns, what is derived from them, and the slate so far."""

import math
import sys

import numpy as np

from slatewise.engine.kernels.intents import Intents, ValueModel
from slatewise.engine.kernels.relevance import Scale
from slatewise.engine.kernels.space import Space, new_space
from slatewise.engine.kernels.strategy import Kept, Run
from slatewise.engine.kernels.tiers import Tier
from slatewise.jit.arena import Arena, filled, flags, floats, free_since, ints, new, open_arena, zeroed
from slatewise.jit.kernel import entry, inline, kernel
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
    numeric_columns: int
    rules: InInts  # The address of each rule's `RuleParams`.
    looks_ahead: bool  # Some rule can judge a whole slate.
    restricts: bool  # Some rule may bar an item from a slot, or need one there.
    guards_draws: bool  # A draw could end short, leave a rule unmet or fall below the floor.
    max_similarity: float
    temperature: float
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
    is_optional_pin: Bytes  # By candidate, if there are pins.
    space: Space
    item_sets: Bytes  # A row for each list of conditions: whether each item meets them all.
    numbers: Floats  # A row for each numeric attribute that a rule reads, by item.
    intents: Intents  # Unset without an intent attribute.
    comparable: bool  # Every term of the similarity has its column.
    explain: bool
    seed: int
    probabilities: Floats  # By slot, when there is a temperature.

    # What the call may still spend, and the prices of `cost.Cost`.
    work_left: float
    rerun_cost: float
    visit_cost: float
    refine_cost: float
    pair_cost: float
    cancelled: InBytes  # Another thread may set its one byte.
    kept: Kept  # Set only by `variants`, which tries each strategy at many values of λ.

    # What `scoring` derives once, whatever λ is.
    rules: Ints  # The address of each `ActiveRule`.
    pool: Indices
    eligible: Indices
    off_scale: Bytes  # By candidate: it counts in neither the scale nor the floor. Empty if none does.
    ordinary: Indices  # The pool without those and without outliers.
    outliers: int
    slots: int  # How long the slate should be.
    top: Indices  # The best eligible candidates by score, one per slot. None is from an exclusive slot.
    top_on_scale: Indices
    tiers: Tier
    scale: Scale  # The scale of the policy's normalisation.
    relevance: Floats  # By candidate, with its boosts.
    boosts: Floats  # By candidate: how much of that is from boosts. Both are empty without any.
    boosted_scores: Floats
    priority: InFloats  # What orders candidates that cannot be compared: scores, or boosted relevance.
    stretch: float  # How many times closer than usual the vectors lie.
    unrelated: float  # The similarity of two unrelated items.
    any_missing: bool  # Some candidate cannot be compared.
    missing: int  # How many eligible ones cannot, and the first of them.
    first_missing: int
    history_missing: int  # Items of history that would count for similarity, if they could be compared.
    pins_dropped: int

    # What the latest run of the slot loop has chosen.
    timeline: Ints  # The history's items, and then the slate's. Pins are in place from the start.
    run: Run
    penalties: Floats  # By candidate, if a rule takes any off relevance.
    gains_moved: bool
    reserved_for: Ints  # By slot, if any is reserved: the rule that it belongs to, or EMPTY.
    slot: int  # The slot that is being filled, from 0.
    length: int
    reasons: Ints  # By slot, when explaining.
    relaxed_slots: int
    pins_unmet: int
    refused_pin: int  # A pinned candidate that a hard rule bars, or EMPTY; and that rule.
    refused_by: int
    planning_failed: bool  # `look_ahead` has searched in vain, at this λ or an earlier one.
    judges_soft_caps: bool  # Their `violations` count the items that are one too many as unmet.
    blames: Ints  # See `rule.blame`.
    blame_count: int


class OutOfWork(Exception):
    """The call has used all the work that it had left, or was cancelled."""


@inline
def charge(context: Context, work: float) -> None:
    """Count work that is about to be done."""
    context.work_left -= work
    if context.work_left < 0:
        raise OutOfWork


@inline
def stop_if_cancelled(context: Context) -> None:
    """End the call if its caller has gone."""
    if len(context.cancelled) and context.cancelled[0]:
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


@inline
def numbers_of(context: Context, index: int) -> Floats:
    """By item, one of the policy's numeric attributes."""
    items = len(context.scores) + context.history
    return context.numbers[index * items : (index + 1) * items]


@inline
def is_free(context: Context, slot: int) -> bool:
    """Whether the present slot or a later one is open to any item: it holds no pin, and is not reserved."""
    reserved = slot > context.slot and len(context.reserved_for) > 0 and context.reserved_for[slot] != EMPTY
    return bool(slate_of(context)[slot] == EMPTY and not reserved)


@inline
def copy_into(source: Ints, target: Ints) -> Ints:
    """Copy an array to the start of another, and return that one."""
    for index in range(len(source)):
        target[index] = source[index]
    return target


@kernel
def take_off_scale(context: Context, item: int) -> None:
    """Keep a candidate's score out of the scale of relevance, and out of the relevance floor."""
    if len(context.off_scale) == 0:
        context.off_scale = zeroed(flags(context.arena, len(context.scores)))
    context.off_scale[item] = 1


@kernel
def random_bits(seed: int, index: int) -> int:
    """53 random bits: the output with this index of SplitMix64 (Steele et al. 2014)."""
    word = np.uint64(seed) + np.uint64(index + 1) * np.uint64(0x9E3779B97F4A7C15)
    word = (word ^ (word >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    word = (word ^ (word >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return int(np.int64((word ^ (word >> np.uint64(31))) >> np.uint64(11)))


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
    arena = open_arena(57344 + 320 * items)
    context = new(arena, Context)
    context.arena, context.policy, context.scores, context.history = arena, policy, scores, history
    context.status = zeroed(flags(arena, len(scores)))
    context.item_sets = filled(flags(arena, policy.item_sets * items), 1)
    context.numbers = floats(arena, policy.numeric_columns * items)
    context.rules, context.refused_pin = ints(arena, len(policy.rules)), EMPTY
    space = context.space = new_space(arena, len(scores), items, policy.attributes)
    space.terms, space.weights = policy.terms, policy.weights
    space.lowest, space.lowest_uncached = policy.lowest, policy.lowest_uncached
    return int(location(context))


@inline
def drop_kept(context: Context) -> None:
    """Free whatever a strategy has kept."""
    if location(context.kept):
        free_since(context.kept.arena, 0)
        context.kept = at(0, Kept)


@entry
def close_context(address: int) -> None:
    """Free all of a context's memory."""
    context = at(address, Context)
    drop_kept(context)
    free_since(context.arena, 0)
