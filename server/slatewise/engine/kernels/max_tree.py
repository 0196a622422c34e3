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

BLOCKS_PER_WORD = 64 // WIDTH
"""The bits of so many blocks fill a 64-bit word. The number of blocks is a multiple of this."""

_ALL = (1 << WIDTH) - 1
_SHIFT = WIDTH.bit_length() - 1


class MaxTree(Struct):
    gain: Floats  # By candidate, padded to whole blocks.
    open: Ints  # By block: a bit for each candidate that may still be picked.
    aside: Ints  # By block: a bit for each candidate that is closed until `reopen`.
    any_aside: bool
    block_max: Floats  # By block, padded to whole groups.
    group_max: Floats


@kernel
def new_max_tree(arena: Arena, candidates: int) -> MaxTree:
    """A tree in which no candidate is open."""
    tree, blocks = new(arena, MaxTree), (candidates + 63) // 64 * BLOCKS_PER_WORD
    groups = (blocks + WIDTH - 1) >> _SHIFT
    tree.gain, tree.group_max = zeroed(floats(arena, blocks * WIDTH)), floats(arena, groups)
    tree.open, tree.aside = zeroed(ints(arena, blocks)), zeroed(ints(arena, blocks))
    tree.block_max = filled(floats(arena, groups * WIDTH), -math.inf)
    return tree


@inline
def block_of(item: int) -> int:
    """The block that holds a candidate."""
    return item >> _SHIFT


@inline
def bit_of(item: int) -> int:
    """A candidate's bit in its block's word."""
    return 1 << (item & (WIDTH - 1))


@inline
def is_open(tree: MaxTree, item: int) -> bool:
    """Whether a candidate may still be picked."""
    return bool(tree.open[block_of(item)] & bit_of(item))


@inline
def close(tree: MaxTree, item: int) -> None:
    """Take a candidate out of the search. Its block's maximum is stale until it is refreshed."""
    tree.open[block_of(item)] &= ~bit_of(item)


@inline
def set_aside(tree: MaxTree, item: int) -> None:
    """Close a candidate until the next `reopen`."""
    close(tree, item)
    tree.aside[block_of(item)] |= bit_of(item)
    tree.any_aside = True


@inline
def refresh_block(tree: MaxTree, block: int) -> None:
    """Recompute one block's maximum, but not its group's."""
    tree.block_max[block] = largest(address_of(tree.gain), block * WIDTH, tree.open[block])


@inline
def refresh_group(tree: MaxTree, group: int) -> None:
    """Recompute one group's maximum from its blocks'."""
    tree.group_max[group] = largest(address_of(tree.block_max), group * WIDTH, _ALL)


@inline
def refresh_around(tree: MaxTree, item: int) -> None:
    """Recompute the maxima after one candidate changed."""
    refresh_block(tree, block_of(item))
    refresh_group(tree, block_of(block_of(item)))


@kernel
def refresh(tree: MaxTree) -> None:
    """Recompute every maximum."""
    for block in range(len(tree.open)):
        refresh_block(tree, block)
    for group in range(len(tree.group_max)):
        refresh_group(tree, group)


@kernel
def reopen(tree: MaxTree) -> None:
    """Bring back the candidates that were set aside."""
    for block in range(len(tree.open)):
        if tree.aside[block]:
            tree.open[block] |= tree.aside[block]
            tree.aside[block] = 0
            refresh_around(tree, block * WIDTH)
    tree.any_aside = False


@inline
def blocks_reaching(tree: MaxTree, group: int, floor: float) -> int:
    """A bit for each block of a group whose maximum is at least `floor`, which is finite."""
    return int(at_least(address_of(tree.block_max), group * WIDTH, floor))


@inline
def items_reaching(tree: MaxTree, block: int, floor: float) -> int:
    """A bit for each open candidate of a block whose gain is at least `floor`."""
    return int(at_least(address_of(tree.gain), block * WIDTH, floor) & tree.open[block])


@inline
def highest(tree: MaxTree) -> int:
    """An open candidate with the highest gain, or -1."""
    top, top_group, group_max = -math.inf, 0, tree.group_max
    for group in range(len(group_max)):
        top_group = group if group_max[group] > top else top_group
        top = group_max[group] if group_max[group] > top else top
    if top == -math.inf:
        return -1
    block = top_group * WIDTH + trailing_zeros(blocks_reaching(tree, top_group, top))
    items = items_reaching(tree, block, top)
    return int(block * WIDTH + trailing_zeros(items)) if items else -1
