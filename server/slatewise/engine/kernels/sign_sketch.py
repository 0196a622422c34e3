"""Guesses which item of S a candidate is closest to, from the signs of their vectors' first components.

A candidate that has fallen far behind usually loses to one item that it has not seen, and comparing it with
that one early saves the other comparisons. Vectors at a small angle agree in most signs (Charikar 2002).
Only true similarities reach a gain, so a bad guess costs a little time and changes no slate.
"""

from slatewise.engine.kernels.dots import TILE
from slatewise.engine.kernels.pair_batch import PairBatch
from slatewise.engine.kernels.strategy import MOST_REFINED, Run
from slatewise.jit.arena import indices, ints, new, zeroed
from slatewise.jit.bits import address_of, either, load_word, prefetch, shift_right
from slatewise.jit.kernel import inline, kernel
from slatewise.jit.simd import SCAN, closest_word
from slatewise.jit.struct import Struct
from slatewise.jit.types import Indices, Ints

FIRST_GUESS = 16
"""Until S is this long, guesses cost more than they save."""

_FEWEST_UNTRIED = 3
_MOST_DIFFERING = 0.4  # If this share of signs differ, a guess is no better than the next item in turn.


class SignSketch(Struct):
    words: int  # How many 64-bit words of a row are read. They hold up to 64 signs.
    sign_bits: int  # A mask of the sign bits in such a word.
    most_differing: int  # _MOST_DIFFERING, as a number of signs.
    shown_signs: Ints  # By position in `shown`.
    signed: int  # How many of those have been computed.
    tried: Indices  # By candidate: its guesses have covered the positions before this.
    chosen: Indices  # Scratch: the tiles that get a guess.
    signs: Ints  # Scratch: the signs of those tiles' candidates.


@kernel
def new_sign_sketch(run: Run) -> SignSketch:
    """An empty sketch, for a run that has vectors."""
    arena, rows, sketch = run.arena, run.space.rows, new(run.arena, SignSketch)
    bits = rows.format.bits
    sketch.words = min(bits, rows.width * bits // 64)
    sketch.most_differing = int(_MOST_DIFFERING * sketch.words * 64 / bits)
    for sign in range(bits - 1, 64, bits):  # In every dtype the sign is the top bit.
        sketch.sign_bits |= 1 << sign
    sketch.shown_signs = ints(arena, len(run.shown) + SCAN)
    sketch.tried = zeroed(indices(arena, len(run.gain)))
    sketch.chosen, sketch.signs = indices(arena, MOST_REFINED), ints(arena, MOST_REFINED)
    return sketch


@inline
def _signs_of(sketch: SignSketch, row: int) -> int:
    """A row's signs as one word. Their order is shuffled, but alike for every row."""
    signs, sign_bits = 0, sketch.sign_bits
    for word in range(sketch.words):
        signs |= shift_right(load_word(row + 8 * word) & sign_bits, word)
    return signs


@inline
def _tiles_to_guess_for(run: Run, sketch: SignSketch, items: Indices) -> Indices:
    """Short rows are so cheap to compare that a candidate's first tile gets no guess."""
    seen, tried, chosen, count = run.seen, sketch.tried, sketch.chosen, 0
    least_seen, latest = 0 if run.long_rows else TILE + 1, run.last - _FEWEST_UNTRIED
    for tile in range(len(items)):
        item = items[tile]
        if seen[item] >= least_seen:
            chosen[count] = tile
            count += max(seen[item] + TILE - 1, tried[item]) <= latest
    return chosen[:count]


@kernel
def guess(run: Run, sketch: SignSketch, batch: PairBatch, items: Indices) -> None:
    """Replace the last operand of some tiles with the later item of S that is likeliest to be close."""
    address, signs, shown_signs, last = run.space.rows.address, sketch.signs, sketch.shown_signs, run.last
    chosen = _tiles_to_guess_for(run, sketch, items)
    for tile in chosen:
        for at in range(0, 8 * sketch.words + 63, 64):
            prefetch(address[items[tile]] + at)
    for position in range(sketch.signed, last):
        shown_signs[position] = _signs_of(sketch, address[run.shown[position]])
    sketch.signed = last
    for index, tile in enumerate(chosen):
        signs[index] = _signs_of(sketch, address[items[tile]])
    seen, tried, operands, right = run.seen, sketch.tried, batch.operands, batch.right
    most_differing = sketch.most_differing
    for index, tile in enumerate(chosen):
        in_turn = seen[items[tile]] + TILE - 1
        start = max(in_turn, tried[items[tile]])
        end = tried[items[tile]] = min(start + SCAN, last)
        differing, offset = closest_word(address_of(shown_signs[start:]), end - start, signs[index])
        right[TILE * tile + TILE - 1] = operands[either(differing < most_differing, start + offset, in_turn)]
