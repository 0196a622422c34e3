"""The open candidates and their gains, arranged so that the highest are found without reading the rest.

Sixteen candidates make a block and sixteen blocks a group, each with its maximum. That is a wide,
flat tournament tree: a step of it is a few vector instructions, with no branch to mispredict.
"""

import math

from slatewise.jit.arena import Arena, filled, floats, ints, new, zeroed
from slatewise.jit.bits import address_of, trailing_zeros
from slatewise.jit.kernel import inline, kernel
from slatewise.jit.simd import WIDTH, at_least, largest
from slatewise.jit.struct import Struct
from slatewise.jit.types import Floats, Ints

QUAD = 64 // WIDTH
"""So many blocks have a word of bits. The board has a whole number of such words."""

_ALL = (1 << WIDTH) - 1
_SHIFT = WIDTH.bit_length() - 1


class Board(Struct):
    gain: Floats  # padded to whole blocks
    open: Ints  # by block: a bit for each candidate in play
    aside: Ints  # by block: a bit for each that is out of play until `reopen`
    any_aside: bool
    block_max: Floats  # padded to whole groups
    group_max: Floats


@kernel
def new_board(arena: Arena, candidates: int) -> Board:
    """A board on which no candidate is open."""
    board, blocks = new(arena, Board), (candidates + 63) // 64 * QUAD
    groups = (blocks + WIDTH - 1) >> _SHIFT
    board.gain, board.group_max = zeroed(floats(arena, blocks * WIDTH)), floats(arena, groups)
    board.open, board.aside = zeroed(ints(arena, blocks)), zeroed(ints(arena, blocks))
    board.block_max = filled(floats(arena, groups * WIDTH), -math.inf)
    return board


@inline
def block_of(item: int) -> int:
    """The block that holds a candidate."""
    return item >> _SHIFT


@inline
def bit_of(item: int) -> int:
    """A candidate's bit in its block's word."""
    return 1 << (item & (WIDTH - 1))


@inline
def is_open(board: Board, item: int) -> bool:
    """Whether a candidate is in play."""
    return bool(board.open[block_of(item)] & bit_of(item))


@inline
def close(board: Board, item: int) -> None:
    """Take a candidate out of play. Its block's maximum is stale until it is refreshed."""
    board.open[block_of(item)] &= ~bit_of(item)


@inline
def set_aside(board: Board, item: int) -> None:
    """`close`, until `reopen`."""
    close(board, item)
    board.aside[block_of(item)] |= bit_of(item)
    board.any_aside = True


@inline
def refresh_block(board: Board, block: int) -> None:
    """Recompute one block's maximum, but not its group's."""
    board.block_max[block] = largest(address_of(board.gain), block * WIDTH, board.open[block])


@inline
def refresh_group(board: Board, group: int) -> None:
    """Recompute one group's maximum from its blocks'."""
    board.group_max[group] = largest(address_of(board.block_max), group * WIDTH, _ALL)


@inline
def refresh_around(board: Board, item: int) -> None:
    """Recompute the maxima after one candidate changed."""
    refresh_block(board, block_of(item))
    refresh_group(board, block_of(block_of(item)))


@kernel
def refresh(board: Board) -> None:
    """Recompute every maximum."""
    for block in range(len(board.open)):
        refresh_block(board, block)
    for group in range(len(board.group_max)):
        refresh_group(board, group)


@kernel
def reopen(board: Board) -> None:
    """Bring back the candidates that were set aside."""
    for block in range(len(board.open)):
        if board.aside[block]:
            board.open[block] |= board.aside[block]
            board.aside[block] = 0
            refresh_around(board, block * WIDTH)
    board.any_aside = False


@inline
def blocks_reaching(board: Board, group: int, floor: float) -> int:
    """A bit for each block of a group whose maximum is at least `floor`, which is finite."""
    return int(at_least(address_of(board.block_max), group * WIDTH, floor))


@inline
def items_reaching(board: Board, block: int, floor: float) -> int:
    """A bit for each open candidate of a block whose gain is at least `floor`."""
    return int(at_least(address_of(board.gain), block * WIDTH, floor) & board.open[block])


@inline
def highest(board: Board) -> int:
    """An open candidate with the highest gain, or -1."""
    top, top_group, group_max = -math.inf, 0, board.group_max
    for group in range(len(group_max)):
        top_group = group if group_max[group] > top else top_group
        top = group_max[group] if group_max[group] > top else top
    if top == -math.inf:
        return -1
    block = top_group * WIDTH + trailing_zeros(blocks_reaching(board, top_group, top))
    items = items_reaching(board, block, top)
    return int(block * WIDTH + trailing_zeros(items)) if items else -1
