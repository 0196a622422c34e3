"""`max_similarity`. Only a candidate that is about to win is compared, and with each item once."""

from slatewise.engine.job import Job
from slatewise.engine.similarity.space import compare_to_each
from slatewise.jit.arena import floats, indices, new, zeroed
from slatewise.jit.kernel import inline, kernel
from slatewise.jit.struct import Struct
from slatewise.jit.types import Floats, Indices

_STEP = 16
_REPEATS = 2**32 - 1


class Originals(Struct):
    """The items that no pick may resemble: the history, the pins and the picks so far."""

    job: Job
    items: Indices
    count: int
    cleared: Indices  # by candidate: how many of them it is known not to resemble, or _REPEATS
    similarities: Floats


@inline
def add_original(originals: Originals, item: int) -> None:
    """Keep later picks away from an item."""
    if originals.job.space.present[item]:
        originals.items[originals.count] = item
        originals.count += 1


@kernel
def new_originals(job: Job) -> Originals:
    """Start from what is in the timeline."""
    originals = new(job.arena, Originals)
    originals.job, originals.items = job, indices(job.arena, len(job.timeline) + len(job.pinned))
    originals.cleared = zeroed(indices(job.arena, len(job.scores)))
    originals.similarities = floats(job.arena, _STEP)
    for item in job.timeline:
        if item >= 0:
            add_original(originals, item)
    return originals


@kernel
def is_near_duplicate(originals: Originals, item: int) -> bool:
    """Whether a candidate is more similar to some original than the policy allows."""
    job = originals.job
    if originals.cleared[item] == _REPEATS:
        return True
    for start in range(originals.cleared[item], originals.count if job.space.present[item] else 0, _STEP):
        some = originals.items[start : min(start + _STEP, originals.count)]
        compare_to_each(job.space, item, some, originals.similarities)
        for similarity in originals.similarities[: len(some)]:
            if similarity > job.setup.max_similarity:
                originals.cleared[item] = _REPEATS
                return True
    originals.cleared[item] = originals.count
    return False
