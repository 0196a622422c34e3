"""SignSketch which item of S a candidate is closest to, from the signs of their vectors' first components.

A candidate that has fallen far behind usually loses to one item that it has not seen, and meeting that
one early saves meeting the others. Vectors at a small angle agree in most signs. Only
true similarities reach a gain, so a bad guess costs a little time and changes no slate.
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
_LIKELY = 0.4  # with this share of signs different, a guess is no better than the next item in turn


class SignSketch(Struct):
    words: int  # of a row, which hold up to 64 signs
    sign_bits: int  # where those are in a word
    unlikely: int  # so many different signs
    shown_signs: Ints  # by position in `shown`
    signed: int  # how many of those are known
    tried: Indices  # by candidate: guesses have covered the positions before this
    chosen: Indices  # scratch: the batch that get a guess, and their candidates' signs
    signs: Ints


@kernel
def new_sign_sketch(run: Run) -> SignSketch:
    """For a run that has rows."""
    arena, rows, sketch = run.arena, run.space.rows, new(run.arena, SignSketch)
    bits = rows.format.bits
    sketch.words = min(bits, rows.width * bits // 64)
    sketch.unlikely = int(_LIKELY * sketch.words * 64 / bits)
    for sign in range(bits - 1, 64, bits):  # every dtype has its sign on top
        sketch.sign_bits |= 1 << sign
    sketch.shown_signs, sketch.tried = (
        ints(arena, len(run.shown) + SCAN),
        zeroed(indices(arena, len(run.gain))),
    )
    sketch.chosen, sketch.signs = indices(arena, MOST_REFINED), ints(arena, MOST_REFINED)
    return sketch


@inline
def _signs_of(sketch: SignSketch, row: int) -> int:
    """In an order of their own, which is the same for every row."""
    signs, sign_bits = 0, sketch.sign_bits
    for word in range(sketch.words):
        signs |= shift_right(load_word(row + 8 * word) & sign_bits, word)
    return signs


@inline
def _worth_a_guess(run: Run, sketch: SignSketch, items: Indices) -> Indices:
    """Which batch get one. Short rows are so cheap to compare that a candidate's first tile gets none."""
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
    """End some candidates' batch with the likeliest of the later items that they have not tried."""
    address, signs, shown_signs, last = run.space.rows.address, sketch.signs, sketch.shown_signs, run.last
    chosen = _worth_a_guess(run, sketch, items)
    for tile in chosen:
        for at in range(0, 8 * sketch.words + 63, 64):
            prefetch(address[items[tile]] + at)
    for position in range(sketch.signed, last):
        shown_signs[position] = _signs_of(sketch, address[run.shown[position]])
    sketch.signed = last
    for index, tile in enumerate(chosen):
        signs[index] = _signs_of(sketch, address[items[tile]])
    seen, tried, numbers, right, unlikely = (
        run.seen,
        sketch.tried,
        batch.numbers,
        batch.right,
        sketch.unlikely,
    )
    for index, tile in enumerate(chosen):
        in_turn = seen[items[tile]] + TILE - 1
        start = max(in_turn, tried[items[tile]])
        end = tried[items[tile]] = min(start + SCAN, last)
        differing, offset = closest_word(address_of(shown_signs[start:]), end - start, signs[index])
        right[TILE * tile + TILE - 1] = numbers[either(differing < unlikely, start + offset, in_turn)]
