"""Runs every policy of a plan on a block of requests, and keeps only totals that can be added up."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from slatewise.catalog import OpenCatalog
from slatewise.engine.kernels.context import EMPTY
from slatewise.engine.variants import StrategyTooCostly, Variants, VariantSlates
from slatewise.offline.rerank import Notes, requests_of
from slatewise.offline.setup import Setup, require_reachable
from slatewise.offline.tables.block import Block
from slatewise.offline.tables.log import RequestRefused
from slatewise.offline.tuning.exposure import ItemCounts
from slatewise.offline.tuning.intervals import paired_sums
from slatewise.offline.tuning.plan import HALVES, half_of
from slatewise_client.model.errors import LimitExceeded, SlatewiseError
from slatewise_client.model.slate import Note, NoteCode

SLATE_MEASURES = ("diversity", "relevance_retained", "intent_coverage")
LABEL_MEASURES = ("ndcg", "hit_rate", "value")
MEASURES = SLATE_MEASURES + LABEL_MEASURES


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


def measure_block(block: Block, setup: Setup, variants: Variants, catalog: OpenCatalog | None) -> SweepTotals:
    """Try every policy on every request of a block."""
    solved, labels = _solve(block, setup, variants, catalog), block.numbers("label")
    policies = len(solved[0].picks)
    values = np.full((len(block), policies, len(MEASURES)), np.nan)
    values[:, :, : len(SLATE_MEASURES)] = [slates.measures for slates in solved]
    # A NaN leaves a request out of that measure's sums. The engine's 1 would flatter an empty slate.
    is_empty = np.array([slates.picks[:, 0] for slates in solved]) == EMPTY
    values[is_empty, MEASURES.index("relevance_retained")] = np.nan
    if labels is not None:
        for request, (picks, _, notes) in enumerate(solved):
            rows = slice(*block.bounds[request : request + 2])
            own_labels = labels[rows]
            if any(note.code is NoteCode.DUPLICATES_DROPPED for note in notes[0]):
                own_labels, picks = _merge_repeated_ids(own_labels, picks, block.ids.words[rows])
            values[request, :, len(SLATE_MEASURES) :] = label_measures(
                own_labels, picks, setup.policy.capacity
            )
    halves = np.array([half_of(block.name(request)) for request in range(len(block))])
    totals = [_half_totals(block, halves == half, values, solved) for half in HALVES]
    by_policy = zip(*(slates.notes for slates in solved), strict=True)
    sizes = np.diff(block.bounds)
    return SweepTotals(
        totals,
        list(map(_tally, by_policy, is_empty.sum(axis=0).tolist())),
        int(np.count_nonzero(sizes > (setup.k or sizes))),
    )


def label_measures(
    labels: NDArray[np.float64], picks: NDArray[np.int64], capacity: int
) -> NDArray[np.float64]:
    """The nDCG, hit and value of each row of `picks`, whose entries index one request's `labels`.

    nDCG has linear gains, and is NaN if no candidate has a label above 0. The value is the sum of
    the best `capacity` labels: what a user gets who will use only so many items (Peng et al. 2023).
    """
    shown = np.where(picks == EMPTY, 0.0, labels[picks])
    discounts = 1 / np.log2(np.arange(picks.shape[1]) + 2)
    ideal = np.sort(labels)[::-1][: len(discounts)] @ discounts
    ndcg = shown @ discounts / ideal if ideal > 0 else np.full(len(picks), np.nan)
    value = np.sort(shown, axis=1)[:, -capacity:].sum(axis=1)
    return np.column_stack([ndcg, (shown > 0).any(axis=1), value])


def _solve(
    block: Block, setup: Setup, variants: Variants, catalog: OpenCatalog | None
) -> list[VariantSlates]:
    solved: list[VariantSlates] = []
    try:
        for request in requests_of(block, setup):
            solved.append(variants.run(request, catalog, setup.limits))
    except StrategyTooCostly as error:
        advised = LimitExceeded(f"with {error.strategy} (which --strategy can leave out), {error}")
        raise RequestRefused.of(block, len(solved), advised) from None
    except SlatewiseError as error:
        raise RequestRefused.of(block, len(solved), error) from None
    require_reachable(catalog)
    return solved


def _tally(by_request: Sequence[Sequence[Note]], empty_slates: int) -> Notes:
    """One policy's notes over a block."""
    messages = [{note.code: note.message for note in reversed(notes)} for notes in by_request if notes]
    first = {code: message for each in reversed(messages) for code, message in each.items()}
    return Notes(Counter(code for each in messages for code in each), first, empty_slates)


def _merge_repeated_ids(
    labels: NDArray[np.float64], picks: NDArray[np.int64], keys: NDArray[np.int64]
) -> tuple[NDArray[np.float64], NDArray[np.int64]]:
    """The labels and picks as if each id had one row, which holds the best of that id's labels."""
    items = np.unique(keys, axis=0, return_inverse=True)[1].ravel()
    best = np.zeros(len(labels))
    np.maximum.at(best, items, labels)
    return best, np.where(picks == EMPTY, EMPTY, items[picks])


def _half_totals(
    block: Block, in_half: NDArray[np.bool_], values: NDArray[np.float64], solved: Sequence[VariantSlates]
) -> HalfTotals:
    policies, keys = values.shape[1], block.ids.words
    # All of the half's slates side by side, with a row per policy.
    own = [solved[request].picks for request in np.flatnonzero(in_half).tolist()]
    picks = np.hstack([np.empty((policies, 0), np.int64), *own])
    first_rows = np.repeat(block.bounds[:-1][in_half], [each.shape[1] for each in own])
    filled = picks != EMPTY
    owners = np.repeat(np.arange(policies), filled.sum(axis=1))
    return HalfTotals(
        requests=len(own),
        sums=paired_sums(values[in_half]),
        candidates=ItemCounts.of_keys(keys[np.repeat(in_half, np.diff(block.bounds))]),
        shown=ItemCounts.tally(keys, (first_rows + picks)[filled], owners, policies),
    )
