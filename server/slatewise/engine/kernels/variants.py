"""The loop behind `engine.variants`: a context is scored once, and then solved under many policies."""

import math
from typing import Any

from slatewise.engine.kernels.context import Context, PolicyParams, drop_kept
from slatewise.engine.kernels.measures import diversity, measure_intents
from slatewise.engine.kernels.rule import rule_at
from slatewise.engine.kernels.scoring import score_candidates
from slatewise.engine.kernels.solve import build_slate, mark_memory, rewind_memory
from slatewise.engine.kernels.strategy import Kept
from slatewise.jit.arena import bytes_at, flags, floats, ints, new, open_arena
from slatewise.jit.kernel import entry, inline, long_entry
from slatewise.jit.struct import at, location, size_of
from slatewise.jit.types import Bytes, Floats, InInts, Ints

MEASURES = 3
"""A slate's row of measures holds its diversity, relevance retained and intent coverage."""

EMPTY_SLOTS, BELOW_FLOOR, RELAXED_SLOTS, FIRST_RULE = range(4)
"""The columns of a slate's row of counts. From the last on, each rule has its `noted` and `relaxed`."""

_KEPT_BLOCK_BYTES = 2**14


@entry
def score_once(address: int, comparable: bool, slots: int, work: float) -> float:
    """Derive all that neither the strategy nor λ changes. Returns how much of `work` that took."""
    context = at(address, Context)
    context.comparable, context.work_left = comparable, work
    score_candidates(context, slots)
    return work - context.work_left


@inline
def _copy_bytes(source: Bytes, target: Bytes) -> None:
    for index in range(len(source)):
        target[index] = source[index]


@inline
def _row(table: Any, row: int, rows: int) -> Any:
    width = len(table) // rows
    return table[row * width : (row + 1) * width]


@inline
def _intent_coverage(context: Context) -> float:
    if not location(context.intents):
        return math.nan
    arena, types = context.arena, len(context.intents.likelihood)
    return measure_intents(location(context), ints(arena, types), floats(arena, types))[1]


@inline
def _write_counts(context: Context, slots: int, retained: float, counts: Ints) -> None:
    counts[EMPTY_SLOTS], counts[RELAXED_SLOTS] = slots - context.length, context.relaxed_slots
    counts[BELOW_FLOOR] = retained < context.policy.floor
    for index in range(len(context.rules)):
        rule, column = rule_at(context, index), FIRST_RULE + 2 * index
        counts[column], counts[column + 1] = rule.noted, rule.relaxed


@inline
def _start_curve(context: Context, allowance: Floats) -> None:
    context.work_left, context.rerun_cost, context.visit_cost = allowance[0], allowance[1], allowance[2]
    context.refine_cost, context.pair_cost = allowance[3], allowance[4]
    drop_kept(context)
    lasting = open_arena(_KEPT_BLOCK_BYTES)
    context.kept = new(lasting, Kept)
    context.kept.arena = lasting


@long_entry
def solve_variants(
    address: int,
    policies: InInts,
    curve_starts: InInts,
    allowances: Floats,
    picks: Ints,
    measures: Floats,
    counts: Ints,
) -> None:
    """Fill a row of each of the last three flat tables for each of the `policies`, in order.

    A curve is a run of policies with one strategy, and the last of `curve_starts` is where they all end. A
    curve's row of `allowances` has the work that each of its slates may use, and then the `Prices`.
    """
    context, rows, curves = at(address, Context), len(policies), len(curve_starts) - 1
    slots, fields = len(picks) // rows, bytes_at(address, size_of(Context))
    scored, gains = flags(context.arena, len(fields)), floats(context.arena, slots)
    mark = mark_memory(context, True)
    for curve in range(curves):
        _start_curve(context, _row(allowances, curve, curves))
        _copy_bytes(fields, scored)
        for row in range(curve_starts[curve], curve_starts[curve + 1]):
            context.policy = at(policies[row], PolicyParams)
            if not context.policy.stretches:
                context.stretch, context.unrelated = 1.0, 0.0
            _, retained, slate = build_slate(context, _row(picks, row, rows), gains)
            found = _row(measures, row, rows)
            found[0], found[1], found[2] = diversity(context, slate), retained, _intent_coverage(context)
            _write_counts(context, slots, retained, _row(counts, row, rows))
            # The next policy must find the context as `score_once` left it.
            rewind_memory(context, mark)
            _copy_bytes(scored, fields)
