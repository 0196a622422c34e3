"""Fills the slate one slot at a time with the allowed item of highest gain."""

import math

from slatewise.engine.kernels.context import (
    EMPTY,
    OPEN,
    Context,
    StrategyKernels,
    charge,
    slate_of,
    stop_if_cancelled,
)
from slatewise.engine.kernels.draw_guard import new_draw_guard
from slatewise.engine.kernels.lazy_greedy import exact_gain, new_lazy_greedy
from slatewise.engine.kernels.look_ahead import Plan, find_plan
from slatewise.engine.kernels.max_tree import (
    MaxTree,
    bit_of,
    close,
    is_open,
    new_max_tree,
    refresh,
    refresh_around,
)
from slatewise.engine.kernels.outcome import is_better, outcome_of
from slatewise.engine.kernels.pins import (
    count_unmet_pins,
    move_pin_up,
    place_pins,
    place_pins_as_in,
    recount_relaxed,
)
from slatewise.engine.kernels.ranking import best_by_score
from slatewise.engine.kernels.rows import align_row
from slatewise.engine.kernels.rule import advance_rules, finish_rules, start_rules
from slatewise.engine.kernels.slot_choice import BY_PIN, Selection, choose
from slatewise.engine.kernels.strategy import Run
from slatewise.engine.limits import DEFAULT_HISTORY
from slatewise.jit.arena import filled, floats, indices, ints, new, zeroed
from slatewise.jit.kernel import by_address, inline, kernel
from slatewise.jit.simd import WIDTH
from slatewise.jit.struct import Struct, location
from slatewise.jit.types import Floats, Indices, Ints

_LONG_ROW = 256  # A few rows with so many components fill the first-level cache.


@by_address
def _start_strategy(run: Run) -> Struct:
    raise NotImplementedError


@by_address
def _advance_strategy(run: Run, state: Struct) -> bool:
    raise NotImplementedError


@kernel
def _new_run(context: Context, relevance_weight: float, compares: bool) -> Run:
    """What the strategy sees, with S still empty."""
    arena, space, policy = context.arena, context.space, context.policy
    run = context.run = new(arena, Run)
    run.arena, run.space, run.intents, run.lookback = arena, space, context.intents, policy.lookback
    run.pool, run.ordinary, run.relevance = context.pool, context.ordinary, context.relevance
    if len(context.penalties):  # Penalties change relevance as the run goes, so it gets a copy.
        run.relevance = floats(arena, len(context.relevance))
        for item, relevance in enumerate(context.relevance):
            run.relevance[item] = relevance
    # Weighing similarity f times more ranks candidates as this lower λ does.
    weight_of_similarity = context.stretch**policy.cone_power
    run.relevance_weight = relevance_weight / (1 + (weight_of_similarity - 1) * (1 - relevance_weight))
    run.unrelated, run.cancelled, run.kept = context.unrelated, context.cancelled, context.kept
    run.long_rows = location(space.rows) != 0 and space.rows.width >= _LONG_ROW
    run.seen = zeroed(indices(arena, len(context.scores)))
    history = min(context.history, DEFAULT_HISTORY) if compares and not policy.lookback else context.history
    run.shown, run.reach = indices(arena, history + context.slots), ints(arena, history + context.slots)
    if compares and context.any_missing:
        pool, count = indices(arena, len(context.pool)), 0
        for item in context.pool:
            pool[count] = item
            count += space.present[item]
        run.pool = pool[:count]
    return run


@kernel
def _tree_of_open_candidates(context: Context) -> MaxTree:
    tree, status = new_max_tree(context.arena, len(context.scores)), context.status
    open_bits = tree.open
    for block in range(len(open_bits)):
        bits = 0
        for item in range(block * WIDTH, min(block * WIDTH + WIDTH, len(status))):
            bits |= bit_of(item) if status[item] == OPEN else 0
        open_bits[block] = bits
    return tree


@kernel
def _take_out_vectorless(context: Context, tree: MaxTree) -> Indices:
    """Candidates without a vector have no gain, so they leave the tree. Returns them in score order."""
    waiting, count = indices(context.arena, len(context.eligible)), 0
    for item in context.eligible:
        if not context.space.present[item] and is_open(tree, item):
            close(tree, item)
            waiting[count] = item
            count += 1
    return best_by_score(context.arena, context.priority, waiting[:count], count)


@inline
def _extend_compared(selection: Selection, position: int) -> None:
    """Add the item at a position of the timeline to S, and drop the one that leaves the lookback."""
    context, run, compares = selection.context, selection.greedy.run, selection.compares
    timeline, present = context.timeline, context.space.present
    if not compares or present[timeline[position]]:
        run.shown[run.last], run.reach[run.last] = timeline[position], run.first
        run.last += 1
        if compares and location(context.space.rows):
            align_row(context.arena, context.space.rows, timeline[position])
    if 0 < run.lookback <= position:
        run.first += not compares or present[timeline[position - run.lookback]] != 0


@kernel
def _new_selection(context: Context, strategy: StrategyKernels, relevance_weight: float) -> Selection:
    """Start the strategy, with the history as S."""
    run, tree = _new_run(context, relevance_weight, strategy.compares), _tree_of_open_candidates(context)
    run.gain = tree.gain[: len(context.scores)]
    selection = new(context.arena, Selection)
    selection.context, selection.compares = context, strategy.compares
    greedy = selection.greedy = new_lazy_greedy(context, run, tree)
    if context.any_missing and (strategy.compares or context.policy.missing_last):
        selection.waiting = _take_out_vectorless(context, tree)
    for position in range(len(context.timeline) - len(run.shown), context.history):
        _extend_compared(selection, position)
    greedy.state, greedy.refine = _start_strategy(strategy.start, run), strategy.refine
    return selection


@inline
def _gain_of(selection: Selection, item: int) -> float:
    run = selection.greedy.run
    if selection.compares and not run.space.present[item]:
        return float(run.relevance_weight * run.relevance[item])
    gain = exact_gain(selection.greedy, item)
    return math.exp(gain) if run.logarithmic else gain + run.common_gain


@kernel
def _fill_slots(selection: Selection, strategy: StrategyKernels, gains: Floats) -> None:
    context, greedy, slate = selection.context, selection.greedy, slate_of(selection.context)
    for slot in range(context.slots):
        stop_if_cancelled(context)
        context.gains_moved = _advance_strategy(strategy.advance, greedy.run, greedy.state)
        advance_rules(context, slot)
        if context.gains_moved or slot == 0:
            refresh(greedy.tree)
        charge(context, greedy.run.unplanned * context.refine_cost)
        greedy.run.unplanned = 0

        item = slate[slot]  # A pin is here already.
        if item == EMPTY:
            item = choose(selection)
        if item == EMPTY:
            item = move_pin_up(context, slot)
        if item == EMPTY:
            break

        slate[slot], gains[slot], context.length = item, _gain_of(selection, item), slot + 1
        close(greedy.tree, item)
        refresh_around(greedy.tree, item)
        _extend_compared(selection, context.history + slot)


@kernel
def start_run(context: Context) -> None:
    """Empty the slate, and start the rules."""
    arena = context.arena
    context.timeline = filled(ints(arena, context.history + context.slots), EMPTY)
    for position in range(context.history):
        context.timeline[position] = len(context.scores) + position
    context.reasons = filled(ints(arena, context.slots if context.explain else 0), BY_PIN)
    context.length = context.relaxed_slots = 0
    start_rules(context)


@kernel
def _finish_run(context: Context) -> None:
    filled(slate_of(context)[context.length :], EMPTY)
    count_unmet_pins(context)
    if len(context.pinned) and len(context.rules):
        recount_relaxed(context)
    finish_rules(context)


@inline
def _strategy_at(context: Context, relevance_weight: float) -> StrategyKernels:
    return context.policy.strategy if relevance_weight < 1 else context.policy.score_order


@kernel
def _run_greedily(context: Context, relevance_weight: float, plan: Plan, gains: Floats) -> Ints:
    """Leave a slate in the timeline, unless a pin is refused. Returns the slate as it was with only pins."""
    start_run(context)
    pins = place_pins(context)
    if context.slots and context.refused_pin == EMPTY:
        strategy = _strategy_at(context, relevance_weight)
        selection = _new_selection(context, strategy, relevance_weight)
        if plan.length:
            greedy = selection.greedy
            greedy.plan, greedy.follows_plan, greedy.rejected_at = plan, True, plan.rejected_at
        _fill_slots(selection, strategy, gains)
    _finish_run(context)
    return pins


@kernel
def select(context: Context, relevance_weight: float, gains: Floats) -> None:
    """Leave the slate of temperature 0 in the context's timeline, unless that sets `refused_pin`."""
    no_plan = new(context.arena, Plan)
    pins = _run_greedily(context, relevance_weight, no_plan, gains)
    if not context.policy.looks_ahead or context.refused_pin != EMPTY:
        return
    unplanned = outcome_of(context, pins)
    plan = find_plan(context, pins, unplanned.unmet)
    if plan.length:
        charge(context, context.rerun_cost)
        _run_greedily(context, relevance_weight, plan, gains)
        if not is_better(context, outcome_of(context, pins), unplanned):
            charge(context, context.rerun_cost)
            _run_greedily(context, relevance_weight, no_plan, gains)


@kernel
def draw_slate(context: Context, relevance_weight: float, gains: Floats) -> None:
    """Leave a drawn slate in the timeline. If `select` has left one there, the draw does no worse."""
    arena = context.arena
    greedy_slate = slate_of(context)[: context.length] if context.length else ints(arena, 0)
    start_run(context)
    if len(greedy_slate):
        charge(context, context.rerun_cost)
        place_pins_as_in(context, greedy_slate)
    else:
        place_pins(context)
    if context.slots and context.refused_pin == EMPTY:
        strategy, count = _strategy_at(context, relevance_weight), len(context.eligible)
        selection = _new_selection(context, strategy, relevance_weight)
        selection.draws, selection.drawable, selection.weights = (
            True,
            indices(arena, count),
            floats(arena, count),
        )
        if len(greedy_slate):
            selection.guard = new_draw_guard(context, greedy_slate)
            selection.greedy.rejected_at = selection.guard.rejected_at
        _fill_slots(selection, strategy, gains)
    _finish_run(context)
