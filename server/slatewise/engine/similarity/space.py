"""A policy's similarity: the weighted mean of its terms.

A kind of similarity is a module with

    @kernel
    def compare(space: Space, attribute: int, left: Indices, right: Indices, out: Floats) -> None

which sets out[p] to how similar candidate left[p] is to the earlier item right[p], and with
`cost(shape) -> float`, the most nanoseconds that one pair takes. Pairs come in batches, so that the
call by address costs next to nothing.
"""

from slatewise.engine.column import Column
from slatewise.engine.compiled.arena import Arena, filled
from slatewise.engine.compiled.kernel import by_address, inline, kernel
from slatewise.engine.compiled.struct import Struct, at
from slatewise.engine.compiled.types import Bytes, Floats, Indices, InFloats, InIntTable, InSingles, Ints
from slatewise.engine.similarity.rows import Rows

BATCH = 256
KERNEL, ATTRIBUTE = range(2)  # the columns of `Space.terms`


class Space(Struct):
    """Items are numbered from 0: the candidates, then the history."""

    arena: Arena
    candidates: int
    terms: InIntTable
    weights: InFloats  # they sum to 1
    lowest: float  # no pair is less similar
    present: Bytes  # by item: it has what every term needs. No other item may be compared
    source: Ints  # by item: the candidate with its id, or -1
    rows: Rows
    columns: Ints
    matrix: InSingles
    term: Floats  # BATCH numbers for `compare`
    repeated: Indices  # BATCH numbers for `compare_with`


@inline
def column_of(space: Space, attribute: int) -> Column:
    """The column of one of the policy's attributes."""
    return at(space.columns[attribute], Column)


@by_address
def _compare_term(space: Space, attribute: int, left: Indices, right: Indices, out: Floats) -> None: ...


@kernel
def _compare_mix(space: Space, left: Indices, right: Indices, out: Floats) -> None:
    for start in range(0, len(left), BATCH):
        some, others, values = left[start : start + BATCH], right[start : start + BATCH], space.term
        means = filled(out[start : start + len(some)], 0.0)
        for term in range(len(space.terms)):
            _compare_term(
                space.terms[term, KERNEL], space, space.terms[term, ATTRIBUTE], some, others, values
            )
            weight = space.weights[term]
            for pair in range(len(means)):
                means[pair] += weight * values[pair]


@inline
def compare(space: Space, left: Indices, right: Indices, out: Floats) -> None:
    """out[p] = sim(left[p], right[p]), for each p of `left`."""
    if len(space.terms) == 1:
        _compare_term(space.terms[0, KERNEL], space, space.terms[0, ATTRIBUTE], left, right, out)
    else:
        _compare_mix(space, left, right, out)


@kernel
def compare_with(space: Space, items: Indices, earlier: int, out: Floats) -> None:
    """out[p] = sim(items[p], earlier)."""
    right = filled(space.repeated[: len(items)], earlier)
    for start in range(0, len(items), BATCH):
        compare(space, items[start : start + BATCH], right, out[start:])


@kernel
def compare_to_each(space: Space, item: int, earlier: Indices, out: Floats) -> None:
    """out[p] = sim(item, earlier[p])."""
    left = filled(space.repeated[: len(earlier)], item)
    for start in range(0, len(earlier), BATCH):
        compare(space, left[: len(earlier) - start], earlier[start:], out[start:])
