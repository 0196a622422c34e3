"""Runs every policy of a plan on some requests, and keeps only what adds up."""

from dataclasses import dataclass
from operator import attrgetter
from typing import Self

import numpy as np
from numpy.typing import NDArray

from slatewise.catalog import OpenCatalog
from slatewise.engine import pipeline
from slatewise.engine.errors import LimitExceeded, SlatewiseError
from slatewise.engine.limits import Budget
from slatewise.engine.request import Items, Request
from slatewise.engine.slate import NoteCode, Slate
from slatewise.offline.rerank import Notes
from slatewise.offline.setup import require_reachable
from slatewise.offline.tables.block import Block
from slatewise.offline.tables.log import RequestRefused
from slatewise.offline.tuning.coverage import Coverage
from slatewise.offline.tuning.intervals import paired_sums
from slatewise.offline.tuning.labels import by_item, label_measures
from slatewise.offline.tuning.plan import CHOOSING, HELD_OUT, Plan, lot_of, part_of

SLATE_MEASURES = ("diversity", "relevance_retained", "intent_coverage")
LABEL_MEASURES = ("ndcg", "hit_rate", "value")
MEASURES = SLATE_MEASURES + LABEL_MEASURES
_read_measures = attrgetter(*SLATE_MEASURES)


@dataclass
class Tally:
    """Totals for each part of the log."""

    requests: NDArray[np.int64]
    sums: NDArray[np.float64]
    """`paired_sums`, by part, policy and measure."""
    coverage: list[Coverage]
    notes: list[Notes]
    """By policy, over both parts."""

    def add(self, later: Self) -> Self:
        self.requests += later.requests
        self.sums += later.sums
        for notes, more in zip(self.notes, later.notes, strict=True):
            notes.merge(more)
        for own, other in zip(self.coverage, later.coverage, strict=True):
            own.add(other)
        return self


def tally_block(block: Block, plan: Plan, catalog: OpenCatalog | None) -> Tally:
    """Try every policy on every request of a block."""
    labels, notes = block.numbers("label"), [Notes() for _ in plan.policies]
    values = np.full((len(block), len(plan.policies), len(MEASURES)), np.nan)
    shown = np.zeros((len(block.batch), len(plan.policies)), np.bool_)
    for request, candidates in enumerate(block):
        try:
            slates = _slates(candidates, plan, catalog)
        except SlatewiseError as error:
            raise RequestRefused.of(block, request, error) from None
        start, end = block.bounds[request : request + 2]
        picks = _picks(slates, min(plan.setup.k or end - start, end - start))
        shown[start + picks[picks >= 0], np.nonzero(picks >= 0)[0]] = True
        values[request, :, : len(SLATE_MEASURES)] = _slate_measures(slates)
        if labels is not None:
            judged = labels[start:end], picks
            if any(note.code is NoteCode.DUPLICATES_DROPPED for note in slates[0].notes):
                judged = by_item(*judged, block.ids.words[start:end])
            values[request, :, len(SLATE_MEASURES) :] = label_measures(*judged, plan.setup.policy.capacity)
        for own, slate in zip(notes, slates, strict=True):
            own.add(slate)
    require_reachable(catalog)
    return _totals(block, values, np.packbits(shown, axis=1), notes)


def _slates(candidates: Items, plan: Plan, catalog: OpenCatalog | None) -> list[Slate]:
    request, limits = Request(candidates, plan.setup.k), plan.setup.limits
    slates = []
    for policy in plan.policies:
        try:
            slates.append(pipeline.run(request, policy, catalog, Budget(limits)))
        except LimitExceeded as error:
            raise LimitExceeded(f"with {policy.strategy} (which --strategy can leave out), {error}") from None
    return slates


def _picks(slates: list[Slate], length: int) -> NDArray[np.int64]:
    """A row a slate, with -1 in the slots that rules left empty."""
    picks = np.full((len(slates), length), -1)
    for row, slate in zip(picks, slates, strict=True):
        row[: len(slate.indices)] = slate.indices
    return picks


def _slate_measures(slates: list[Slate]) -> NDArray[np.float64]:
    return np.array([_read_measures(slate.measures) for slate in slates], np.float64)  # None becomes NaN


def _totals(block: Block, values: NDArray[np.float64], bits: NDArray[np.uint8], notes: list[Notes]) -> Tally:
    parts = np.array([part_of(lot_of(block.name(request) or "")) for request in range(len(block))])
    row_parts = np.repeat(parts, np.diff(block.bounds))
    both = (CHOOSING, HELD_OUT)
    return Tally(
        np.bincount(parts, minlength=len(both)),
        np.stack([paired_sums(values[parts == part]) for part in both]),
        [Coverage(block.ids.words[row_parts == part], bits[row_parts == part]) for part in both],
        notes,
    )
