"""The one kernel call that turns a context with its columns attached into a measured slate."""

from dataclasses import dataclass
from typing import NamedTuple

from slatewise.engine.kernels.context import EMPTY, Context, charge, copy_into, slate_of
from slatewise.engine.kernels.measures import diversity, overlap, relevance_retained
from slatewise.engine.kernels.scoring import score_candidates
from slatewise.engine.kernels.slot_loop import draw_slate, select
from slatewise.jit.arena import free_since, indices, ints, new
from slatewise.jit.kernel import entry, inline, kernel, long_entry
from slatewise.jit.struct import Struct, at, location
from slatewise.jit.types import Floats, InBytes, Indices, Ints


class Prices(NamedTuple):
    """The work that kernels charge as they go."""

    rerun: float
    """For each further λ."""
    visit: float
    """For each candidate that is tried for a slot."""
    refine: float
    """For each candidate that the strategy refines."""
    pair: float
    """For each similarity that a draw computes to look ahead."""


@dataclass(slots=True)
class Solution:
    """What `solve` returns. A diversity is NaN when no pair can be compared."""

    pin_refused: bool
    length: int
    noteworthy: bool
    """Whether `diagnostics` has anything to read from the context."""
    work_left: float
    relevance_weight: float
    diversity: float
    baseline_diversity: float
    relevance_retained: float
    overlap: float


# Kernels take and return these records as plain tuples.
_Prices = tuple[float, float, float, float]
_Solution = tuple[bool, int, bool, float, float, float, float, float, float]


@inline
def _retained(context: Context) -> float:
    return relevance_retained(context, slate_of(context)[: context.length])


class Mark(Struct):
    """A point to which a context's memory can go back."""

    block: int
    cursor: int
    end: int
    row_addresses: Ints


@inline
def mark_memory(context: Context, may_rerun: bool) -> Mark:
    """Mark the memory that is in use before the first run."""
    arena, rows = context.arena, context.space.rows
    mark = new(arena, Mark)
    if may_rerun and location(rows):
        mark.row_addresses = copy_into(rows.address, ints(arena, len(rows.address)))
    mark.block, mark.cursor, mark.end = arena.block, arena.cursor, arena.end
    return mark


@inline
def rewind_memory(context: Context, mark: Mark) -> None:
    """Free what a run took. It pointed rows at aligned copies there, so their addresses are restored too."""
    free_since(context.arena, mark.block)
    context.arena.cursor, context.arena.end = mark.cursor, mark.end
    if len(mark.row_addresses):
        copy_into(mark.row_addresses, context.space.rows.address)


@kernel
def _search_lambda(context: Context, gains: Floats) -> tuple[float, float]:
    """Select at each λ of the schedule until the floor is met. Returns that λ and the relevance retained."""
    policy, weight, retained = context.policy, 1.0, 1.0
    mark = mark_memory(context, len(policy.lambda_schedule) > 1)
    for weight in policy.lambda_schedule:
        rewind_memory(context, mark)
        select(context, weight, gains)
        retained = _retained(context)
        if retained >= policy.floor or context.refused_pin != EMPTY:
            break
        charge(context, context.rerun_cost if weight < 1 else 0.0)
    return weight, retained


@inline
def build_slate(context: Context, chosen: Ints, gains: Floats) -> tuple[float, float, Indices]:
    """Write a scored context's slate. Returns its λ, the relevance retained, and the picks."""
    weight, retained, draws = context.policy.lambda_schedule[0], 1.0, context.policy.temperature > 0
    # Choose λ before drawing. If λ depended on the draw, the reported probabilities would be wrong.
    if context.policy.guards_draws or not draws:
        weight, retained = _search_lambda(context, gains)
    if draws and context.refused_pin == EMPTY:
        draw_slate(context, weight, gains)
        retained = _retained(context)
    picks = indices(context.arena, context.length)
    for slot in range(len(picks)):
        chosen[slot] = picks[slot] = slate_of(context)[slot]
    return weight, retained, picks


@entry
def solve(
    address: int, comparable: bool, explain: bool, work: float, prices: _Prices, chosen: Ints, gains: Floats
) -> _Solution:
    """Write the slate to as much of `chosen` and `gains` as can be filled, within so much `work`."""
    context = at(address, Context)
    context.comparable, context.explain, context.work_left = comparable, explain, work
    context.rerun_cost, context.visit_cost, context.refine_cost, context.pair_cost = prices
    score_candidates(context, len(chosen))
    weight, retained, picks = build_slate(context, chosen, gains)
    noted = context.missing + context.history_missing + context.pins_unmet + context.outliers
    return (
        context.refused_pin != EMPTY,
        context.length,
        noted > 0,
        context.work_left,
        weight,
        diversity(context, picks),
        diversity(context, context.top),
        retained,
        overlap(context, picks),
    )


@long_entry
def solve_long(
    address: int,
    comparable: bool,
    explain: bool,
    work: float,
    prices: _Prices,
    chosen: Ints,
    gains: Floats,
    cancelled: InBytes,
) -> _Solution:
    """`solve`, for a request that may take long: other threads run meanwhile, and one may cancel it."""
    at(address, Context).cancelled = cancelled
    return solve(address, comparable, explain, work, prices, chosen, gains)
