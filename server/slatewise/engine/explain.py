"""Why each pick is where it is."""

import math

import numpy as np

from slatewise.engine.job import PINNED, Job
from slatewise.engine.policy import MAX_RULES
from slatewise.engine.ranking import outranks
from slatewise.engine.request import Request
from slatewise.engine.selection.slot import (
    BY_CAP,
    BY_GAIN,
    BY_MISSING_VECTOR,
    BY_PIN,
    BY_QUOTA,
    BY_RELAXED_CAP,
)
from slatewise.engine.shape import DEFAULT_HISTORY
from slatewise.engine.similarity.space import compare_to_each
from slatewise.engine.slate import Explanation
from slatewise.jit.arena import floats, indices
from slatewise.jit.kernel import inline, long_entry
from slatewise.jit.struct import at
from slatewise.jit.types import Floats, Indices, IntTable

_RULES = {
    reason + index: words.format(index)
    for reason, words in {
        BY_GAIN: "",
        BY_PIN: "pin",
        BY_QUOTA: "quotas[{}]",
        BY_CAP: "caps[{}]",
        BY_RELAXED_CAP: "caps[{}] relaxed",
        BY_MISSING_VECTOR: "missing_embeddings",
    }.items()
    for index in range(MAX_RULES)
}


@inline
def _score_rank(job: Job, item: int) -> int:
    scores, status, rank = job.scores, job.status, 1
    for other in range(len(scores)):
        rank += (status[other] <= PINNED) & outranks(scores, other, item)
    return rank


@inline
def _closest(job: Job, here: int, earlier: Indices, similarities: Floats) -> tuple[int, float]:
    """The timeline position of the most similar item that was compared with the one `here`, or -1."""
    timeline, present, lookback = job.timeline, job.space.present, job.setup.lookback
    start = max(0, here - lookback if lookback else job.history - DEFAULT_HISTORY)
    if not job.comparable or not present[timeline[here]]:
        return -1, 0.0
    count = 0
    for item in timeline[start:here]:
        earlier[count] = item
        count += present[item]
    compare_to_each(job.space, timeline[here], earlier[:count], similarities)
    closest, highest, count = -1, -math.inf, 0
    for position in range(start, here):
        if present[timeline[position]]:
            if similarities[count] > highest:
                closest, highest = position, similarities[count]
            count += 1
    return closest, highest


@long_entry
def _explain(address: int, facts: IntTable, similarity: Floats) -> None:
    job = at(address, Job)
    earlier, similarities = indices(job.arena, len(job.timeline)), floats(job.arena, len(job.timeline))
    for slot in range(job.length):
        closest, similarity[slot] = _closest(job, job.history + slot, earlier, similarities)
        facts[slot, 0] = _score_rank(job, job.timeline[job.history + slot])
        facts[slot, 1] = 0 if closest < 0 else closest - job.history + (closest >= job.history)
        facts[slot, 2] = job.reasons[slot]


def explanations(
    job: int, request: Request, length: int, ids: list[str] | list[int] | None
) -> list[Explanation]:
    """One for each of the `length` picks, whose ids are `ids`."""
    facts, similarity = np.empty((length, 3), np.int64), np.empty(length)
    _explain.call(job, facts, similarity)
    history = None if request.history is None else request.history.ids

    def id_at(position: int) -> str | int | None:
        if position < 0 and history is not None:
            return history.take(np.array([len(history) + position]))[0]  # type: ignore[no-any-return]
        return None if ids is None else ids[position - 1]

    return [
        Explanation(rank, position, id_at(position), closeness, _RULES[reason])
        if position
        else Explanation(rank, None, None, None, _RULES[reason])
        for (rank, position, reason), closeness in zip(facts.tolist(), similarity.tolist(), strict=True)
    ]
