"""What a slate gained and what it cost. NaN stands for a measure that does not apply."""

import math

from slatewise.engine.job import PINNED, Job
from slatewise.engine.ranking import outranks
from slatewise.engine.relevance import as_weight
from slatewise.engine.similarity.rows import add_row, squared_length
from slatewise.engine.similarity.space import compare_to_each
from slatewise.jit.arena import floats, indices, zeroed
from slatewise.jit.kernel import inline, kernel
from slatewise.jit.types import Indices


@inline
def _total_cosine(job: Job, items: Indices) -> float:
    """Over all pairs, in one pass: |Σ u|² = Σ |u|² + 2 Σ u·w for unit vectors."""
    rows = job.space.rows
    total = zeroed(rows.scratch[: rows.width])
    for item in items:
        add_row(rows, item, rows.inverse[item], total)
    return min(squared_length(total) - len(items), len(items) * (len(items) - 1)) / 2


@inline
def _total_similarity(job: Job, items: Indices) -> float:
    similarities, total = floats(job.arena, len(items)), 0.0
    for later in range(1, len(items)):
        compare_to_each(job.space, items[later], items[:later], similarities)
        for similarity in similarities[:later]:
            total += similarity
    return total


@kernel
def diversity(job: Job, slate: Indices) -> float:
    """The mean of 1 - similarity over the pairs that can be compared."""
    items, count = indices(job.arena, len(slate)), 0
    for item in slate:
        items[count] = item
        count += job.space.present[item]
    if count < 2 or not job.comparable:
        return math.nan
    total = (
        _total_cosine(job, items[:count]) if job.setup.cosine_only else _total_similarity(job, items[:count])
    )
    return 1 - total / (count * (count - 1) / 2)


@kernel
def relevance_retained(job: Job, slate: Indices) -> float:
    """The discounted relevance of the slots without a pin, over what score order would put in them."""
    kept, ideal, rank = 0.0, 0.0, 0
    for slot, item in enumerate(slate):
        if job.status[item] != PINNED:
            discount = 1 / math.log2(slot + 2)
            kept += discount * as_weight(job.min_max, job.scores[item])
            ideal += discount * as_weight(job.min_max, job.scores[job.top_unpinned[rank]])
            rank += 1
    return min(1.0, kept / ideal) if ideal > 0 else 1.0


@kernel
def overlap(job: Job, slate: Indices) -> float:
    """The share of the top k by score that is in the slate."""
    count = 0
    for item in slate:
        count += not outranks(job.scores, job.top[len(job.top) - 1], item)
    return count / len(job.top) if len(job.top) else 1.0
