"""Guesses which item of S a candidate is closest to, from the signs of their vectors' first components.

A candidate that has fallen far behind usually loses to one item that it has not seen, and meeting that
one early saves meeting the others. Vectors at a small angle agree in most signs. Only
true similarities reach a gain, so a bad guess costs a little time and changes no slate.
"""

from slatewise.engine.similarity.dots import FAN
from slatewise.engine.strategies.fans import Fans
from slatewise.engine.strategies.run import MOST_REFINED, Run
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


class Guesses(Struct):
    words: int  # of a row, which hold up to 64 signs
    sign_bits: int  # where those are in a word
    unlikely: int  # so many different signs
    shown_signs: Ints  # by position in `shown`
    signed: int  # how many of those are known
    tried: Indices  # by candidate: guesses have covered the positions before this
    chosen: Indices  # scratch: the fans that get a guess, and their candidates' signs
    signs: Ints


@kernel
def new_guesses(run: Run) -> Guesses:
    """For a run that has rows."""
    arena, rows, guesses = run.arena, run.space.rows, new(run.arena, Guesses)
    bits = rows.format.bits
    guesses.words = min(bits, rows.width * bits // 64)
    guesses.unlikely = int(_LIKELY * guesses.words * 64 / bits)
    for sign in range(bits - 1, 64, bits):  # every dtype has its sign on top
        guesses.sign_bits |= 1 << sign
    guesses.shown_signs, guesses.tried = (
        ints(arena, len(run.shown) + SCAN),
        zeroed(indices(arena, len(run.gain))),
    )
    guesses.chosen, guesses.signs = indices(arena, MOST_REFINED), ints(arena, MOST_REFINED)
    return guesses


@inline
def _signs_of(guesses: Guesses, row: int) -> int:
    """In an order of their own, which is the same for every row."""
    signs, sign_bits = 0, guesses.sign_bits
    for word in range(guesses.words):
        signs |= shift_right(load_word(row + 8 * word) & sign_bits, word)
    return signs


@inline
def _worth_a_guess(run: Run, guesses: Guesses, items: Indices) -> Indices:
    """Which fans get one. Short rows are so cheap to compare that a candidate's first fan gets none."""
    seen, tried, chosen, count = run.seen, guesses.tried, guesses.chosen, 0
    least_seen, latest = 0 if run.long_rows else FAN + 1, run.last - _FEWEST_UNTRIED
    for fan in range(len(items)):
        item = items[fan]
        if seen[item] >= least_seen:
            chosen[count] = fan
            count += max(seen[item] + FAN - 1, tried[item]) <= latest
    return chosen[:count]


@kernel
def guess(run: Run, guesses: Guesses, fans: Fans, items: Indices) -> None:
    """End some candidates' fans with the likeliest of the later items that they have not tried."""
    address, signs, shown_signs, last = run.space.rows.address, guesses.signs, guesses.shown_signs, run.last
    chosen = _worth_a_guess(run, guesses, items)
    for fan in chosen:
        for at in range(0, 8 * guesses.words + 63, 64):
            prefetch(address[items[fan]] + at)
    for position in range(guesses.signed, last):
        shown_signs[position] = _signs_of(guesses, address[run.shown[position]])
    guesses.signed = last
    for index, fan in enumerate(chosen):
        signs[index] = _signs_of(guesses, address[items[fan]])
    seen, tried, numbers, right, unlikely = (
        run.seen,
        guesses.tried,
        fans.numbers,
        fans.right,
        guesses.unlikely,
    )
    for index, fan in enumerate(chosen):
        in_turn = seen[items[fan]] + FAN - 1
        start = max(in_turn, tried[items[fan]])
        end = tried[items[fan]] = min(start + SCAN, last)
        differing, offset = closest_word(address_of(shown_signs[start:]), end - start, signs[index])
        right[FAN * fan + FAN - 1] = numbers[either(differing < unlikely, start + offset, in_turn)]
