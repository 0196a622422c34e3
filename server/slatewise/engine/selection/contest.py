"""The allowed candidate of highest gain, found while computing as few gains as possible.

The highest bound is made exact first, which gives a gain to beat. Then only the candidates whose bound
reaches it are refined, in batches, until they fall below it or are exact. Winners fall short of the
highest bound by much the same from slot to slot, so a higher bar that near is tried first.
"""

import math
import sys

from slatewise.engine.job import Job, charge
from slatewise.engine.ranking import outranks
from slatewise.engine.rules.marks import Rules, marks_of
from slatewise.engine.rules.near_duplicates import Originals, is_near_duplicate
from slatewise.engine.selection.board import (
    QUAD,
    Board,
    block_of,
    blocks_reaching,
    close,
    highest,
    is_open,
    items_reaching,
    refresh_around,
    refresh_block,
    refresh_group,
    set_aside,
)
from slatewise.engine.strategies.run import MOST_REFINED, Run
from slatewise.jit.bits import (
    address_of,
    count_ones,
    either,
    prefetch,
    trailing_zeros,
    without_lowest,
)
from slatewise.jit.kernel import by_address, inline, kernel
from slatewise.jit.simd import WIDTH
from slatewise.jit.struct import Struct, location
from slatewise.jit.types import Indices, InFloats

_MOST_SEEDS = 8
_MOST_BARS = 3
_FIRST_BATCH = 24  # small, to raise the gain to beat early; later batches are larger, to cost less
_LOWEST = -sys.float_info.max


class Contest(Struct):
    job: Job
    run: Run
    refine: int  # the strategy's kernel, or 0
    state: Struct
    board: Board
    scores: InFloats
    rules: Rules
    originals: Originals  # unset without `max_similarity`
    # An item may have no `forbidden` mark. If any are `required`, it must have one of them, and
    # `overlap` of the `crowded` ones. A `final` mark closes it for good.
    forbidden: int
    required: int
    crowded: int
    overlap: int
    final: int
    winner: int
    best: float
    drop: float  # how far recent winners fell short of the highest bound
    batch: Indices
    blocks: Indices  # where the batch came from


@by_address
def _refine(run: Run, state: Struct, items: Indices) -> None: ...


@inline
def satisfies(contest: Contest, marks: int) -> bool:
    """Whether an item with these marks may take the slot."""
    wanted = marks & contest.required != 0 and count_ones(marks & contest.crowded) >= contest.overlap
    return not marks & contest.forbidden and (wanted or contest.required == 0)


@inline
def _repeats(contest: Contest, item: int) -> bool:
    return location(contest.originals) != 0 and is_near_duplicate(contest.originals, item)


@kernel
def is_allowed(contest: Contest, item: int) -> bool:
    """Whether every rule in force lets an item take the slot."""
    charge(contest.job, 2 * contest.job.visit_cost)
    return satisfies(contest, marks_of(contest.rules, item)) and not _repeats(contest, item)


@kernel
def _keep_allowed(contest: Contest, count: int) -> int:
    """Take the items that caps and quotas bar out of the batch, and out of play."""
    kept = 0
    for item in contest.batch[:count]:
        marks = marks_of(contest.rules, item)
        if satisfies(contest, marks):
            contest.batch[kept] = item
            kept += 1
        elif marks & contest.final:
            close(contest.board, item)
        else:
            set_aside(contest.board, item)
    return kept


@kernel
def _settle(contest: Contest, count: int) -> None:
    """Refine the batch until each of its items has lost to the winner, or is the winner."""
    run, batch = contest.run, contest.batch
    gain, seen, exact = run.gain, run.seen, run.last if contest.refine else 0
    winner, best = contest.winner, contest.best
    charge(contest.job, count * contest.job.visit_cost)
    if contest.forbidden | contest.required:
        count = _keep_allowed(contest, count)
    while count:
        stale = 0
        for item in batch[:count]:
            batch[stale] = item
            stale += (gain[item] >= best) & (seen[item] < exact)
            if either(seen[item] < exact, -math.inf, gain[item]) >= best and (
                winner < 0 or gain[item] > best or outranks(contest.scores, item, winner)
            ):
                if _repeats(contest, item):
                    close(contest.board, item)
                else:
                    winner, best = item, gain[item]
        count = stale
        if count:
            charge(contest.job, count * contest.job.refine_cost)
            _refine(contest.refine, run, contest.state, batch[:count])
    contest.winner, contest.best = winner, best


@kernel
def _settle_blocks(contest: Contest, count: int, blocks: int) -> None:
    _settle(contest, count)
    board, touched = contest.board, contest.blocks
    for index in range(blocks):
        refresh_block(board, touched[index])
        if index + 1 == blocks or block_of(touched[index + 1]) != block_of(touched[index]):
            refresh_group(board, block_of(touched[index]))


@kernel
def _sweep(contest: Contest) -> None:
    """Settle every candidate whose bound reaches the gain to beat."""
    charge(contest.job, 100 + len(contest.board.open) / 2)
    board, batch, count, blocks = contest.board, contest.batch, 0, 0
    enough, seen = _FIRST_BATCH, address_of(contest.run.seen)
    for group in range(len(board.group_max)):
        reaching = (
            blocks_reaching(board, group, contest.best) if board.group_max[group] >= contest.best else 0
        )
        while reaching:
            first, items = trailing_zeros(reaching) & -QUAD, 0  # a word at a time: each loop ends unforeseen
            for offset in range(QUAD):
                block = contest.blocks[blocks] = group * WIDTH + first + offset
                items |= items_reaching(board, block, contest.best) << WIDTH * offset
                blocks += reaching >> first + offset & 1
            reaching &= -1 << first + QUAD
            while items:
                item = batch[count] = (group * WIDTH + first) * WIDTH + trailing_zeros(items)
                prefetch(seen + 4 * item)
                count, items = count + 1, without_lowest(items)
            if max(count, blocks) >= enough:
                _settle_blocks(contest, count, blocks)
                count, blocks, enough = 0, 0, min(4 * enough, MOST_REFINED - QUAD * WIDTH)
    if count > 1 or (count == 1 and batch[0] != contest.winner):
        _settle_blocks(contest, count, blocks)


@kernel
def highest_gain(contest: Contest) -> int:
    """The allowed open candidate of highest gain, or -1. Ties go by score order."""
    board, top = contest.board, _LOWEST
    contest.winner, contest.best = -1, _LOWEST
    for _ in range(_MOST_SEEDS):
        item = highest(board)
        if item < 0:
            break
        top, contest.batch[0] = board.gain[item], item
        _settle(contest, 1)
        refresh_around(board, item)
        if contest.winner >= 0:
            break
    seed, to_beat, margin = contest.winner, contest.best, 2 * contest.drop
    for _ in range(_MOST_BARS):
        contest.winner, contest.best, margin = -1, top - margin, 3 * margin
        if not to_beat < contest.best < top:
            break
        _sweep(contest)
        if contest.winner >= 0:
            break
    if contest.winner < 0:
        contest.winner, contest.best = seed, to_beat
        _sweep(contest)
    if contest.winner >= 0 and contest.run.last > 1:  # before that, bounds say little
        contest.drop = (contest.drop + top - contest.best) / 2
    return contest.winner


@kernel
def highest_score(contest: Contest, top: Indices, eligible: Indices) -> int:
    """The allowed open candidate that is first in score order, or -1. It is nearly always in `top`."""
    for item in top:
        if is_open(contest.board, item) and is_allowed(contest, item):
            return int(item)
    charge(contest.job, 2 * len(eligible))
    winner = -1
    for item in eligible:
        better = winner < 0 or contest.scores[item] > contest.scores[winner]
        if better and is_open(contest.board, item) and is_allowed(contest, item):
            winner = item
    return winner


@kernel
def exact_gain(contest: Contest, item: int) -> float:
    """One candidate's gain, whether it is open or not."""
    run, contest.batch[0] = contest.run, item
    while contest.refine and run.seen[item] < run.last:
        charge(contest.job, contest.job.refine_cost)
        _refine(contest.refine, run, contest.state, contest.batch[:1])
    return float(run.gain[item])
