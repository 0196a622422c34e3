"""Runs every policy of a plan on a block of requests, and keeps only totals that can be added up."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from slatewise.catalog import OpenCatalog
from slatewise.engine import pipeline
from slatewise.engine.limits import Budget
from slatewise.engine.request import Request
from slatewise.offline.rerank import Notes, requests_of, retained_by
from slatewise.offline.setup import require_reachable
from slatewise.offline.tables.block import Block
from slatewise.offline.tables.log import RequestRefused
from slatewise.offline.tuning.exposure import ItemCounts
from slatewise.offline.tuning.intervals import paired_sums
from slatewise.offline.tuning.plan import HALVES, SweepPlan, half_of
from slatewise_client.model.errors import LimitExceeded, SlatewiseError
from slatewise_client.model.slate import NoteCode, Slate

SLATE_MEASURES = ("diversity", "relevance_retained", "intent_coverage")
LABEL_MEASURES = ("ndcg", "hit_rate", "value")
MEASURES = SLATE_MEASURES + LABEL_MEASURES
NO_PICK = -1


@dataclass
class HalfTotals:
    """Totals over the requests of one half of the log."""

    requests: int
    sums: NDArray[np.float64]
    """The `paired_sums` of each policy and measure."""
    candidates: ItemCounts
    """Every distinct candidate, with no counts."""
    shown: ItemCounts
    """Every item that some policy showed, with a count per policy."""


@dataclass
class SweepTotals:
    """Totals over some of a log's requests."""

    halves: list[HalfTotals]
    notes: list[Notes]
    """One per policy, over both halves."""
    requests_with_choice: int
    """How many requests have more candidates than slots."""

    def add(self, later: Self) -> Self:
        for half, more in zip(self.halves, later.halves, strict=True):
            half.requests += more.requests
            half.sums += more.sums
            half.candidates.add(more.candidates)
            half.shown.add(more.shown)
        for notes, more_notes in zip(self.notes, later.notes, strict=True):
            notes.merge(more_notes)
        self.requests_with_choice += later.requests_with_choice
        return self


def measure_block(block: Block, plan: SweepPlan, catalog: OpenCatalog | None) -> SweepTotals:
    """Try every policy on every request of a block."""
    labels, notes = block.numbers("label"), [Notes() for _ in plan.policies]
    sizes = np.diff(block.bounds)
    slots = np.minimum(sizes, plan.setup.k or sizes)
    values = np.full((len(block), len(plan.policies), len(MEASURES)), np.nan)
    shown = np.zeros((len(block.batch), len(plan.policies)), np.bool_)
    for request, given in enumerate(requests_of(block, plan.setup)):
        try:
            slates = _slates(given, plan, catalog)
        except SlatewiseError as error:
            raise RequestRefused.of(block, request, error) from None
        start, end = block.bounds[request : request + 2]
        picks = _picks(slates, slots[request])
        filled = picks != NO_PICK
        shown[start + picks[filled], np.nonzero(filled)[0]] = True
        # NumPy stores a measure of None as NaN, which leaves the request out of that measure's sums.
        values[request, :, : len(SLATE_MEASURES)] = [_slate_measures(slate) for slate in slates]
        if labels is not None:
            own_labels = labels[start:end]
            if any(note.code is NoteCode.DUPLICATES_DROPPED for note in slates[0].notes):
                own_labels, picks = _merge_repeated_ids(own_labels, picks, block.ids.words[start:end])
            values[request, :, len(SLATE_MEASURES) :] = label_measures(
                own_labels, picks, plan.setup.policy.capacity
            )
        for own_notes, slate in zip(notes, slates, strict=True):
            own_notes.add(slate)
    require_reachable(catalog)
    halves = np.array([half_of(block.name(request)) for request in range(len(block))])
    totals = [_half_totals(block, halves == half, values, shown) for half in HALVES]
    return SweepTotals(totals, notes, int(np.count_nonzero(sizes > slots)))


def label_measures(
    labels: NDArray[np.float64], picks: NDArray[np.int64], capacity: int
) -> NDArray[np.float64]:
    """The nDCG, hit and value of each row of `picks`, whose entries index one request's `labels`.

    nDCG has linear gains, and is NaN if no candidate has a label above 0. The value is the sum of
    the best `capacity` labels: what a user gets who will use only so many items (Peng et al. 2023).
    """
    shown = np.where(picks == NO_PICK, 0.0, labels[picks])
    discounts = 1 / np.log2(np.arange(picks.shape[1]) + 2)
    ideal = np.sort(labels)[::-1][: len(discounts)] @ discounts
    ndcg = shown @ discounts / ideal if ideal > 0 else np.full(len(picks), np.nan)
    value = np.sort(shown, axis=1)[:, -capacity:].sum(axis=1)
    return np.column_stack([ndcg, (shown > 0).any(axis=1), value])


def _slates(request: Request, plan: SweepPlan, catalog: OpenCatalog | None) -> list[Slate]:
    slates = []
    for policy in plan.policies:
        try:
            slates.append(pipeline.run(request, policy, catalog, Budget(plan.setup.limits)))
        except LimitExceeded as error:
            raise LimitExceeded(f"with {policy.strategy} (which --strategy can leave out), {error}") from None
    return slates


def _slate_measures(slate: Slate) -> tuple[float | None, ...]:
    """In the order of `SLATE_MEASURES`."""
    return slate.measures.diversity, retained_by(slate), slate.measures.intent_coverage


def _picks(slates: list[Slate], slots: int) -> NDArray[np.int64]:
    """One row per slate, with `NO_PICK` in the slots that rules left empty."""
    picks = np.full((len(slates), slots), NO_PICK)
    for row, slate in zip(picks, slates, strict=True):
        row[: len(slate.indices)] = slate.indices
    return picks


def _merge_repeated_ids(
    labels: NDArray[np.float64], picks: NDArray[np.int64], keys: NDArray[np.int64]
) -> tuple[NDArray[np.float64], NDArray[np.int64]]:
    """The labels and picks as if each id had one row, which holds the best of that id's labels."""
    items = np.unique(keys, axis=0, return_inverse=True)[1].ravel()
    best = np.zeros(len(labels))
    np.maximum.at(best, items, labels)
    return best, np.where(picks == NO_PICK, NO_PICK, items[picks])


def _half_totals(
    block: Block, in_half: NDArray[np.bool_], values: NDArray[np.float64], shown: NDArray[np.bool_]
) -> HalfTotals:
    rows = np.repeat(in_half, np.diff(block.bounds))
    shown_rows = rows & shown.any(axis=1)
    return HalfTotals(
        requests=int(in_half.sum()),
        sums=paired_sums(values[in_half]),
        candidates=ItemCounts(block.ids.words[rows], np.empty((rows.sum(), 0), np.uint32)),
        shown=ItemCounts(block.ids.words[shown_rows], shown[shown_rows].astype(np.uint32)),
    )
