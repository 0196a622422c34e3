"""The allowed candidate of highest gain, found while computing as few gains as possible.

The few highest bounds are made exact first. The best of them is a gain to beat, and then only the
candidates whose bound reaches it are refined, in batches, until they fall below it or are exact.
"""

import sys

from slatewise.engine.compiled.bits import count_ones, trailing_zeros
from slatewise.engine.compiled.kernel import by_address, inline, kernel
from slatewise.engine.compiled.simd import WIDTH
from slatewise.engine.compiled.struct import Struct, location
from slatewise.engine.compiled.types import Indices, InFloats
from slatewise.engine.job import Job, charge
from slatewise.engine.ranking import outranks
from slatewise.engine.rules.marks import Rules, marks_of
from slatewise.engine.rules.near_duplicates import Originals, is_near_duplicate
from slatewise.engine.selection.board import (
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

_SEEDS = 3
_MOST_BARRED_SEEDS = 8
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
            reaches, batch[stale] = gain[item] >= best, item
            stale += reaches & (seen[item] < exact)
            if reaches & (seen[item] >= exact) and (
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


@inline
def _sweep(contest: Contest) -> None:
    board, batch, count, blocks = contest.board, contest.batch, 0, 0
    enough = _FIRST_BATCH
    for group in range(len(board.group_max)):
        reaching = (
            blocks_reaching(board, group, contest.best) if board.group_max[group] >= contest.best else 0
        )
        while reaching:
            block = group * WIDTH + trailing_zeros(reaching)
            reaching &= reaching - 1
            items = items_reaching(board, block, contest.best)
            contest.blocks[blocks] = block
            blocks += items != 0
            while items:
                batch[count] = block * WIDTH + trailing_zeros(items)
                count, items = count + 1, items & (items - 1)
            if count >= enough:
                _settle_blocks(contest, count, blocks)
                count, blocks, enough = 0, 0, min(4 * enough, MOST_REFINED - WIDTH)
    if count > 1 or (count == 1 and batch[0] != contest.winner):
        _settle_blocks(contest, count, blocks)


@kernel
def highest_gain(contest: Contest) -> int:
    """The allowed open candidate of highest gain, or -1. Ties go by score order."""
    board, seeds = contest.board, 0
    charge(contest.job, 100 + len(board.open) / 2)
    contest.winner, contest.best = -1, _LOWEST
    for _ in range(_SEEDS + _MOST_BARRED_SEEDS):
        item = highest(board)
        if item < 0 or board.gain[item] <= contest.best:
            break
        contest.batch[0] = item
        _settle(contest, 1)
        refresh_around(board, item)
        seeds += is_open(board, item)
        if seeds == _SEEDS:
            break
    _sweep(contest)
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
