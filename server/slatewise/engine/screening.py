"""What ids decide before selection starts: repeats, exclusions, history and pins."""

import math

from slatewise.engine.job import GONE, OPEN, PINNED, SHOWN, Job
from slatewise.engine.key_table import add_all, find, new_table
from slatewise.jit.arena import indices, ints
from slatewise.jit.kernel import entry
from slatewise.jit.struct import at
from slatewise.jit.types import InInts, InIntTable, Ints

PIN_PROBLEMS = (
    "is not a candidate",
    "is pinned twice",
    "is in the history",
    "is also excluded, or in an earlier slate of a distinct batch",
    "is masked by a score of -inf",
)
"""By the pinned candidate's status; the first stands for no candidate at all."""
_MASKED = len(PIN_PROBLEMS) - 1


@entry
def screen(
    address: int, ids: InIntTable, excluded: InIntTable, history: InIntTable, pins: InIntTable, slots: InInts
) -> tuple[int, int, int]:
    """Returns how many repeated ids were dropped, the first pin that cannot be placed or -1, and why."""
    job = at(address, Job)
    scores, status, table = job.scores, job.status, new_table(job.arena, len(ids), len(ids), job.setup.seed)
    best = indices(job.arena, len(ids))  # by id: its best-scored copy. Without repeats, that is its number
    add_all(table, ids, 0, len(ids), False, best)
    known = 0
    for item in range(len(ids) if table.size < len(ids) else 0):
        number = best[item]  # never above `item`, so no number is overwritten before it is read
        if number == known:
            best[number], known = item, known + 1
        elif scores[item] > scores[best[number]]:
            status[best[number]], best[number] = GONE, item
        else:
            status[item] = GONE
    for index in range(len(history)):
        number = find(table, history[index, 0], history[index, 1])
        if number >= 0:
            status[best[number]], job.space.source[len(ids) + index] = SHOWN, best[number]
    for index in range(len(excluded)):
        number = find(table, excluded[index, 0], excluded[index, 1])
        if number >= 0:
            status[best[number]] = GONE
    job.pinned, job.pin_slots = ints(job.arena, len(pins)), ints(job.arena, len(pins))
    for index in range(len(pins)):
        number = find(table, pins[index, 0], pins[index, 1])
        if number < 0 or status[best[number]] != OPEN:
            return 0, index, 0 if number < 0 else int(status[best[number]])
        if scores[best[number]] == -math.inf:
            return 0, index, _MASKED
        status[best[number]], job.pinned[index], job.pin_slots[index] = PINNED, best[number], slots[index]
    return len(ids) - table.size, -1, 0


@entry
def history_sources(address: int, out: Ints) -> int:
    """For each item of history, the candidate with its id, or -1. Returns how many are -1."""
    job, strangers = at(address, Job), 0
    for index in range(job.history):
        out[index] = job.space.source[len(job.scores) + index]
        strangers += out[index] < 0
    return strangers
