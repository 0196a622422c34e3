"""Keeps each candidate's highest similarity to S valid while items leave the lookback.

A maximum holds only while the item that gave it, its witness, stays in S. Then the candidate falls back on
its floor, a lower bound on its maximum. If it could win with that, it is first compared with the newest
item, which usually rules it out and stays in S the longest.

Floors are alike for all candidates, and cost nothing. But if most candidates could win with such a floor,
as when scores are nearly equal, it is cheaper to compare all of them with the newest items now and then.
"""

from slatewise.engine.kernels.dots import TILE
from slatewise.engine.kernels.pair_batch import PairBatch
from slatewise.engine.kernels.space import compare, compared_vectors
from slatewise.engine.kernels.strategy import MOST_REFINED, Run
from slatewise.engine.kernels.vector_sum import VectorSum, new_vector_sum, update_sum
from slatewise.jit.arena import filled, floats, indices, new, zeroed
from slatewise.jit.bits import either, higher
from slatewise.jit.kernel import inline, kernel
from slatewise.jit.struct import Struct, location
from slatewise.jit.types import Floats, Indices

_MARGIN = 0.04  # A common floor is set this much too low, so that it seldom has to move.


class Witnesses(Struct):
    max_similarity: Floats  # By candidate. It is shared with `Nearest`.
    until: Indices  # By candidate: it has no witness once `run.first` has reached this.
    holders: Indices  # The first `holder_count` are the candidates that have a witness.
    holder_count: int
    expired: Indices  # Room for the candidates that have just lost theirs.
    floors: Floats  # By candidate.
    floors_until: int  # If they are similarities, they hold until `run.first` reaches this. Otherwise 0.
    crowded: bool  # Most candidates could win with a common floor.
    summed: VectorSum  # It is set under cosine only.
    batch: PairBatch


@kernel
def new_witnesses(run: Run, max_similarity: Floats, batch: PairBatch) -> Witnesses:
    """No candidate has one yet."""
    arena, rows, count = run.arena, run.space.rows, len(run.gain)
    witnesses = new(arena, Witnesses)
    witnesses.max_similarity, witnesses.until = max_similarity, zeroed(indices(arena, count))
    witnesses.holders, witnesses.expired = indices(arena, count + 1), indices(arena, count + 1)
    witnesses.floors, witnesses.batch = floats(arena, count), batch
    if location(rows) and location(compared_vectors(run.space)) == location(rows.units):
        witnesses.summed = new_vector_sum(run, rows.units)
    return witnesses


@kernel
def _move_common_floor(run: Run, witnesses: Witnesses, must: bool) -> bool:
    """A maximum is at least the mean, and a unit vector's mean cosine with S is at least -|T| / |S|.

    Returns whether the floor moved. Unless it `must`, it stays while it is valid and not much too low.
    """
    summed, highest = witnesses.summed, run.space.lowest
    if location(summed):
        update_sum(run, summed)
        highest = max(highest, -summed.length / (run.last - run.first) - summed.rounding)
    if not must and highest - 3 * _MARGIN <= witnesses.floors[0] <= highest:
        return False
    filled(witnesses.floors, max(highest - _MARGIN, run.space.lowest))
    witnesses.floors_until = 0
    return True


@kernel
def _measure_floors(run: Run, witnesses: Witnesses) -> None:
    """Make each floor the highest similarity to the newer half of S, or to its TILE newest items."""
    floors, right, similarity = witnesses.floors, witnesses.batch.right, witnesses.batch.values
    oldest = run.last - max(1, min(TILE, (run.last - run.first) // 2))
    for pair in range(len(right)):
        right[pair] = run.shown[min(oldest + pair % TILE, run.last - 1)]
    for start in range(0, len(run.pool), MOST_REFINED):
        items = run.pool[start : start + MOST_REFINED]
        compare(run.space, items, right[: TILE * len(items)], similarity)
        for tile, item in enumerate(items):
            at = TILE * tile
            w, x, y, z = similarity[at], similarity[at + 1], similarity[at + 2], similarity[at + 3]
            floors[item] = higher(higher(w, x), higher(y, z))
    witnesses.floors_until = oldest + 1
    run.unplanned += len(run.pool)


@kernel
def _apply_floors(run: Run, witnesses: Witnesses) -> None:
    max_similarity, until, floors = witnesses.max_similarity, witnesses.until, witnesses.floors
    seen, first = run.seen, run.first
    for item in range(len(until)):
        has_none = until[item] <= first
        max_similarity[item] = either(has_none, floors[item], max_similarity[item])
        seen[item] = either(has_none, first, seen[item])


@kernel
def start_witnesses(run: Run, witnesses: Witnesses, compared_with_newest: bool) -> None:
    """S was empty until now. If `max_similarity` holds similarities to the newest item, those are floors."""
    witnesses.holder_count = 0
    if compared_with_newest:
        floors, max_similarity, witnesses.floors_until = witnesses.floors, witnesses.max_similarity, run.last
        for item in range(len(floors)):
            floors[item] = max_similarity[item]
    else:
        _move_common_floor(run, witnesses, True)
        _apply_floors(run, witnesses)


@inline
def enrol(run: Run, witnesses: Witnesses, items: Indices) -> None:
    """List as holders those of some candidates that are about to get a witness, and bring `seen` into S."""
    until, holders, count = witnesses.until, witnesses.holders, witnesses.holder_count
    seen, first = run.seen, run.first
    for item in items:
        has_none = until[item] <= first
        holders[count] = item
        count += has_none
        # Only the first pick can have been seen without a witness. It becomes one.
        until[item] = either(has_none & (seen[item] > first), first + 1, until[item])
        seen[item] = max(seen[item], first)
    witnesses.holder_count = count


@inline
def offer_newest(run: Run, witnesses: Witnesses, items: Indices, similarity: Floats) -> None:
    """Make the newest item the witness of those candidates that have none, or a less similar one."""
    max_similarity, until, seen = witnesses.max_similarity, witnesses.until, run.seen
    first, last = run.first, run.last
    for index, item in enumerate(items):
        replaces = (until[item] <= first) | (similarity[index] >= max_similarity[item])
        until[item] = either(replaces, last, until[item])
        max_similarity[item] = either(replaces, similarity[index], max_similarity[item])
        seen[item] += seen[item] == last - 1  # Out of turn, it does not count as seen.


@kernel
def _expire(run: Run, witnesses: Witnesses) -> Indices:
    """The candidates whose witness has just left S. They fall back on their floors."""
    until, holders, expired, first = witnesses.until, witnesses.holders, witnesses.expired, run.first
    kept = lost = 0
    for item in holders[: witnesses.holder_count]:
        holders[kept] = expired[lost] = item
        stays = until[item] > first
        kept, lost = kept + stays, lost + (not stays)
    witnesses.holder_count = kept
    max_similarity, floors, seen = witnesses.max_similarity, witnesses.floors, run.seen
    for item in expired[:lost]:
        max_similarity[item], seen[item] = floors[item], first
    return expired[:lost]


@kernel
def slide(run: Run, witnesses: Witnesses) -> tuple[bool, Indices]:
    """S has lost its oldest item. Returns whether any maximum may have changed, or else those that have."""
    measured = witnesses.floors_until > 0
    # Measured floors rule most candidates out, so then fewer witnesses show that the field is crowded.
    witnesses.crowded |= witnesses.holder_count > (0.15 if measured else 0.5) * len(run.pool)
    expired = _expire(run, witnesses)
    if run.first < witnesses.floors_until:
        return False, expired
    if witnesses.crowded:
        _measure_floors(run, witnesses)
    elif not _move_common_floor(run, witnesses, measured):
        return False, expired
    _apply_floors(run, witnesses)
    return True, expired
