"""Fill the slate one slot at a time with the allowed item of highest gain."""

import math

from slatewise.engine.job import OPEN, Job, Kernels
from slatewise.engine.ranking import best_by_score
from slatewise.engine.rules.marks import Rules, new_rules
from slatewise.engine.rules.near_duplicates import add_original, new_originals
from slatewise.engine.rules.pins import move_pin_up, place_pins
from slatewise.engine.rules.quotas import new_quotas, shortfall
from slatewise.engine.selection.board import bit_of, close, is_open, new_board, refresh, refresh_around
from slatewise.engine.selection.contest import Contest, exact_gain
from slatewise.engine.selection.slot import BY_PIN, Chooser, choose
from slatewise.engine.shape import DEFAULT_HISTORY
from slatewise.engine.similarity.rows import align_row
from slatewise.engine.strategies.run import MOST_REFINED, Run
from slatewise.jit.arena import filled, indices, ints, new, zeroed
from slatewise.jit.kernel import by_address, inline, kernel
from slatewise.jit.simd import WIDTH
from slatewise.jit.struct import Struct, location
from slatewise.jit.types import Floats


@by_address
def _start(run: Run) -> Struct:
    raise NotImplementedError


@by_address
def _advance(run: Run, state: Struct) -> bool:
    raise NotImplementedError


@kernel
def _new_run(job: Job, relevance_weight: float, compares: bool) -> Run:
    run, present = new(job.arena, Run), job.space.present
    run.arena, run.space, run.intents, run.pool = job.arena, job.space, job.intents, job.pool
    run.relevance, run.ordinary = job.relevance, job.ordinary
    run.relevance_weight = relevance_weight / (
        1 + (job.stretch**job.setup.cone_power - 1) * (1 - relevance_weight)
    )
    run.unrelated = 1 - 1 / job.stretch
    run.lookback = job.setup.lookback
    run.long_rows = location(job.space.rows) != 0 and job.space.rows.width >= 256
    run.seen = zeroed(indices(job.arena, len(job.scores)))
    counted = min(job.history, DEFAULT_HISTORY) if compares and not job.setup.lookback else job.history
    run.shown, run.reach = indices(job.arena, counted + len(job.top)), ints(job.arena, counted + len(job.top))
    if compares and job.any_absent:
        run.pool, count = indices(job.arena, len(job.pool)), 0
        for item in job.pool:
            run.pool[count] = item
            count += present[item]
        run.pool = run.pool[:count]
    return run


@kernel
def _new_chooser(job: Job, run: Run, rules: Rules, compares: bool) -> Chooser:
    arena, status, present = job.arena, job.status, job.space.present
    chooser, contest, board = new(arena, Chooser), new(arena, Contest), new_board(arena, len(job.scores))
    chooser.job, chooser.contest, chooser.quotas, chooser.compares = job, contest, new_quotas(rules), compares
    contest.run, contest.board, contest.scores, contest.rules = run, board, job.scores, rules
    contest.job = job
    contest.batch, contest.blocks = indices(arena, MOST_REFINED), indices(arena, MOST_REFINED)
    contest.final = 0 if len(job.reasons) else rules.final  # explanations name the caps that hold items back
    if job.setup.max_similarity < math.inf:
        contest.originals = new_originals(job)
    run.gain, open_bits = board.gain[: len(status)], board.open
    for block in range(len(open_bits)):
        bits = 0
        for item in range(block * WIDTH, min(block * WIDTH + WIDTH, len(status))):
            bits |= bit_of(item) if status[item] == OPEN else 0
        open_bits[block] = bits
    if job.any_absent and (compares or job.setup.missing_last):
        waiting, count = indices(arena, len(status)), 0
        for item in job.eligible:
            if not present[item] and is_open(board, item):
                close(board, item)
                waiting[count], count = item, count + 1
        chooser.waiting = best_by_score(arena, job.scores, waiting[:count], count)
    return chooser


@inline
def _show(job: Job, run: Run, compares: bool, position: int) -> None:
    """Extend S by the item at a position of the timeline, and drop the one that leaves the lookback."""
    timeline, present, lookback = job.timeline, job.space.present, job.setup.lookback
    if not compares or present[timeline[position]]:
        run.shown[run.last], run.reach[run.last] = timeline[position], run.first
        run.last += 1
        if compares and location(job.space.rows):
            align_row(job.arena, job.space.rows, timeline[position])
    if 0 < lookback <= position:
        run.first += not compares or present[timeline[position - lookback]] != 0


@kernel
def _fill(chooser: Chooser, strategy: Kernels, gains: Floats) -> None:
    job, contest = chooser.job, chooser.contest
    run, board = contest.run, contest.board
    for position in range(len(job.timeline) - len(run.shown), job.history):
        _show(job, run, chooser.compares, position)
    contest.state, contest.refine = _start(strategy.start, run), strategy.refine
    for slot in range(len(job.top)):
        if _advance(strategy.advance, run, contest.state) or slot == 0:
            refresh(board)
        pin = job.timeline[job.history + slot]
        item = choose(chooser, slot) if pin < 0 else -1
        if item >= 0:
            if location(contest.originals):
                add_original(contest.originals, item)
        else:
            item = pin if pin >= 0 else move_pin_up(contest.rules, slot)
            if item < 0:
                break
        if chooser.compares and not job.space.present[item]:
            gains[slot] = run.relevance_weight * run.relevance[item]
        else:
            gains[slot] = (
                math.exp(exact_gain(contest, item)) if run.logarithmic else exact_gain(contest, item)
            )
        close(board, item)
        refresh_around(board, item)
        job.timeline[job.history + slot], job.length = item, slot + 1
        _show(job, run, chooser.compares, job.history + slot)


@kernel
def select(job: Job, strategy: Kernels, relevance_weight: float, explain: bool, gains: Floats) -> int:
    """Leave a slate in the job. Returns a pin that breaks a hard cap, in which case there is none, or -1."""
    job.timeline = filled(ints(job.arena, job.history + len(job.top)), -1)
    for index in range(job.history):
        job.timeline[index] = len(job.scores) + index
    job.reasons = filled(ints(job.arena, len(job.top) if explain else 0), BY_PIN)
    job.length = job.relaxed_slots = job.relaxed_caps = 0
    job.pins_unmet = job.pins_dropped
    rules = new_rules(job)
    pin = place_pins(rules)
    if pin >= 0:
        return pin
    if len(job.top):
        run = _new_run(job, relevance_weight, strategy.compares)
        _fill(_new_chooser(job, run, rules, strategy.compares), strategy, gains)
    filled(job.timeline[job.history + job.length :], -1)
    for pin in range(len(job.pinned)):
        slot = job.pin_slots[pin]
        job.pins_unmet += slot >= job.length or job.timeline[job.history + slot] != job.pinned[pin]
    job.shortfalls = ints(job.arena, len(job.setup.quotas))
    for quota in range(len(job.shortfalls)):
        job.shortfalls[quota] = shortfall(rules, quota)
    return -1
