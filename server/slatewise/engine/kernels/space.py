"""A policy's similarity: the weighted mean of its terms.

A kind of similarity is a module with

    @kernel
    def compare(space: Space, attribute: int, left: Indices, right: Indices, out: Floats) -> None

which sets out[p] to the similarity of items left[p // TILE] and right[p], for each p of `right`; and
with `cost(shape) -> float`, the most nanoseconds that one pair takes. It must be symmetric. Pairs come
in batches, so that the call by address costs next to nothing.

A kind that `is_inner_product` also has `vectors(space) -> ScaledRows`, the vectors whose inner product it
is. Strategies take short cuts with those.
"""

from slatewise.engine.kernels.attribute import Column
from slatewise.engine.kernels.dots import TILE, ScaledRows
from slatewise.engine.kernels.rows import Rows, add_first_pick_products
from slatewise.jit.arena import Arena, filled, flags, floats, indices, ints, new, zeroed
from slatewise.jit.kernel import by_address, inline, kernel
from slatewise.jit.struct import Struct, at, location
from slatewise.jit.types import Bytes, Floats, Indices, InFloats, InIntTable, InSingles, Ints

BATCH = 1024
KERNEL, ATTRIBUTE, VECTORS = range(3)  # These are the columns of `Space.terms`.


class Space(Struct):
    """Items are numbered from 0: the candidates, then the history."""

    candidates: int
    terms: InIntTable
    weights: InFloats  # They sum to 1.
    lowest: float  # No pair is less similar.
    lowest_uncached: float  # The part of `lowest` that comes from terms that are no inner product.
    present: Bytes  # By item: whether it has what every term needs. No other item may be compared.
    source: Ints  # By item: the candidate with its id, or -1.
    rows: Rows
    columns: Ints  # The address of each attribute's `Column`.
    matrix: InSingles
    swapped: bool  # Whether `left` holds the earlier items. It matters only to a precomputed matrix.
    term: Floats  # Scratch for `compare`.
    repeated: Indices  # This and the next two are scratch for `compare_to_each`.
    last_tile: Indices
    last_values: Floats


@inline
def column_of(space: Space, attribute: int) -> Column:
    """The column of one of the policy's attributes."""
    return at(space.columns[attribute], Column)


@by_address
def _compare_term(space: Space, attribute: int, left: Indices, right: Indices, out: Floats) -> None: ...


@by_address
def _vectors_of_term(space: Space) -> ScaledRows:
    raise NotImplementedError


@inline
def compared_vectors(space: Space) -> ScaledRows:
    """The vectors whose inner product the whole similarity is. Unset if it is anything else."""
    if len(space.terms) == 1 and space.terms[0, VECTORS] and location(space.rows):
        return _vectors_of_term(space.terms[0, VECTORS], space)
    return at(0, ScaledRows)


@inline
def first_pick_similarities(space: Space, out: Floats) -> bool:
    """A lower bound on each candidate's similarity to the first pick. Returns whether it is exact."""
    terms, exact = space.terms, True
    filled(out, space.lowest_uncached)
    for term in range(len(terms)):
        exact &= terms[term, VECTORS] != 0
        if terms[term, VECTORS]:
            vectors = _vectors_of_term(terms[term, VECTORS], space)
            add_first_pick_products(space.rows, vectors, space.weights[term], out)
    return exact


@kernel
def _compare_mix(space: Space, left: Indices, right: Indices, out: Floats) -> None:
    means, values, terms = zeroed(out[: len(right)]), space.term, space.terms
    for term in range(len(terms)):
        _compare_term(terms[term, KERNEL], space, terms[term, ATTRIBUTE], left, right, values)
        weight = space.weights[term]
        for pair in range(len(means)):
            means[pair] += weight * values[pair]


@inline
def compare(space: Space, left: Indices, right: Indices, out: Floats) -> None:
    """out[p] = sim(left[p // TILE], right[p]). `right` has TILE items for each of `left`, at most BATCH."""
    if len(space.terms) == 1:
        _compare_term(space.terms[0, KERNEL], space, space.terms[0, ATTRIBUTE], left, right, out)
    else:
        _compare_mix(space, left, right, out)


@kernel
def compare_to_each(space: Space, item: int, earlier: Indices, out: Floats) -> None:
    """out[p] = sim(item, earlier[p]), for any number of them."""
    whole = len(earlier) // TILE * TILE
    left = filled(space.repeated[: whole // TILE + 1], item)
    for start in range(0, whole, BATCH):
        right = earlier[start : min(start + BATCH, whole)]
        compare(space, left[: len(right) // TILE], right, out[start:])
    if whole < len(earlier):
        for index in range(TILE):
            space.last_tile[index] = earlier[min(whole + index, len(earlier) - 1)]
        compare(space, left[:1], space.last_tile, space.last_values)
        for index in range(whole, len(earlier)):
            out[index] = space.last_values[index - whole]


@kernel
def compare_with(space: Space, items: Indices, earlier: int, out: Floats) -> None:
    """out[p] = sim(items[p], earlier), for any number of them."""
    space.swapped = True
    compare_to_each(space, earlier, items, out)
    space.swapped = False


@kernel
def new_space(arena: Arena, candidates: int, items: int, attributes: int) -> Space:
    """A space with no terms and no columns yet."""
    space = new(arena, Space)
    space.candidates = candidates
    space.present, space.columns = filled(flags(arena, items), 1), zeroed(ints(arena, attributes))
    source = space.source = ints(arena, items)
    for item in range(items):
        source[item] = item if item < candidates else -1
    space.term, space.repeated = floats(arena, BATCH), indices(arena, BATCH // TILE)
    space.last_tile, space.last_values = indices(arena, TILE), floats(arena, TILE)
    return space
