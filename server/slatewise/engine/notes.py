"""Tells the caller what was dropped, missing, relaxed or unmet."""

from collections.abc import Iterator
from itertools import compress
from operator import attrgetter

import numpy as np

from slatewise.engine.checks import item_name
from slatewise.engine.errors import InvalidInput, quoted
from slatewise.engine.job import Job
from slatewise.engine.policy import Policy
from slatewise.engine.request import Items
from slatewise.engine.slate import Note, NoteCode
from slatewise.jit.kernel import entry
from slatewise.jit.struct import at
from slatewise.jit.types import Ints


@entry
def _read(address: int, shortfalls: Ints) -> tuple[int, int, int, int, int, int, int, int]:
    job = at(address, Job)
    for quota in range(len(shortfalls)):
        shortfalls[quota] = job.shortfalls[quota]
    return (
        job.history_unknown,
        job.missing,
        job.first_missing,
        job.relaxed_slots,
        job.relaxed_caps,
        job.pins_unmet,
        job.outliers,
        job.broken_cap,
    )


def _selection_notes(job: int, candidates: Items, policy: Policy) -> Iterator[Note]:
    """What selection had to work around. Raises if the policy rejects missing vectors."""
    shortfalls = np.empty(len(policy.quotas), np.int64)
    unknown, missing, first_missing, relaxed_slots, relaxed_caps, pins_unmet, outliers, _ = _read.call(
        job, shortfalls
    )
    if unknown:
        text = f"recent items of history that have no vector, and so do not count for similarity: {unknown}"
        yield Note(NoteCode.HISTORY_UNKNOWN, unknown, text)
    if missing:
        first = item_name(candidates, first_missing)
        text = f"candidates with a missing or all-zero vector: {missing}, the first being {first}"
        if policy.missing_embeddings == "reject":
            raise InvalidInput(f"embeddings: {text} (missing_embeddings is reject)")
        yield Note(NoteCode.EMBEDDINGS_MISSING, missing, text)
    if relaxed_slots:
        caps = ", ".join(f"caps[{index}]" for index in range(len(policy.caps)) if relaxed_caps >> index & 1)
        yield Note(
            NoteCode.CAP_RELAXED,
            relaxed_slots,
            f"slots in which a soft cap gave way: {relaxed_slots} ({caps})",
        )
    for index, (quota, short) in enumerate(zip(policy.quotas, shortfalls.tolist(), strict=True)):
        if short:
            wanted = f"{quoted(quota.attribute)} = {quoted(quota.value)}"
            text = (
                f"quotas[{index}] has {quota.min_count - short} of its {quota.min_count} items with {wanted}"
            )
            yield Note(NoteCode.QUOTA_UNMET, short, text)
    if pins_unmet:
        text = f"pins that moved up or were left out: {pins_unmet}"
        yield Note(NoteCode.PIN_UNMET, pins_unmet, text)
    if outliers:
        text = f"scores that lie too far from the rest to set the scale: {outliers}"
        yield Note(NoteCode.SCORES_OUTLYING, outliers, text)


def broken_cap(job: int, candidates: Items, item: int, policy: Policy) -> InvalidInput:
    """The error for a pinned item that a hard cap has no room for."""
    index = _read.call(job, np.empty(0, np.int64))[-1]
    assert candidates.ids is not None
    return InvalidInput(
        f"pins: {quoted(candidates.ids.text(item))} breaks a hard cap, caps[{index}] on "
        f"{quoted(policy.caps[index].attribute)}, by itself or with earlier pins or the history"
    )


_WORDS = {
    NoteCode.DUPLICATES_DROPPED: "copies of repeated ids that were dropped: {}",
    NoteCode.ATTRIBUTES_MISSING: "candidates whose attributes the catalog could not supply: {}",
    NoteCode.SLATE_SHORT: "slots that exclusions, history or hard rules left empty: {}",
    NoteCode.RELEVANCE_FLOOR_UNMET: "rules keep the slate below min_relevance_retained, even in score order",
    NoteCode.INTENTS_UNUSED: "intents that name no value of an intent_attribute: {}",
    NoteCode.HISTORY_UNKNOWN: "recent items of history that lack the attribute of a windowed cap: {}",
    NoteCode.CANDIDATES_UNVERIFIED: "candidates left out since a hard rule needs what the catalog lacks: {}",
}


def all_notes(
    job: int, noteworthy: bool, candidates: Items, policy: Policy, counts: tuple[int, ...]
) -> list[Note]:
    """A note for each of `counts` that is not 0, in the order of `_WORDS`; and a noteworthy job's own."""
    notes = [
        Note(code, int(count), words.format(count))
        for (code, words), count in compress(zip(_WORDS.items(), counts, strict=True), counts)
    ]
    return (
        sorted([*notes, *_selection_notes(job, candidates, policy)], key=attrgetter("code"))
        if noteworthy
        else notes
    )
