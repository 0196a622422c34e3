"""Slates before and after, from a random sample of the held-out requests."""

import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from slatewise.catalog import OpenCatalog
from slatewise.engine.policy import Policy
from slatewise.offline.rerank import rerank_block
from slatewise.offline.setup import Setup
from slatewise.offline.shown import descriptions, readable
from slatewise.offline.tables.block import Block
from slatewise.offline.tables.source import folded
from slatewise.offline.tuning.plan import HELD_OUT, SweepPlan, half_of, request_hash
from slatewise_client.model.slate import Measures, Slate

SAMPLE_SIZE = 21
MOST_PICKS = 20
QUANTILES = {"A typical change": 0.5, "A large change": 0.9, "A small change": 0.1}
"""Examples are taken at these quantiles of the rise in diversity, so that they are not cherry-picked."""


class ExampleItem(NamedTuple):
    """One item of an example slate."""

    id: str
    title: str | None
    details: Sequence[str]
    liked: bool


class Example(NamedTuple):
    """One request under top-k and under the recommended policy."""

    kind: str
    request: str
    before: Sequence[ExampleItem]
    after: Sequence[ExampleItem]
    measures_before: Measures
    measures_after: Measures


class ExampleSample:
    """A random sample of the held-out requests: those whose ids have the lowest hashes."""

    def __init__(self) -> None:
        self._kept: dict[int, Block] = {}

    def watch(self, blocks: Iterable[Block]) -> Iterator[Block]:
        """Pass blocks on, and sample from each."""
        for block in blocks:
            for request in range(len(block)):
                name = block.name(request)
                hashed = request_hash(name)
                if (len(self._kept) < SAMPLE_SIZE or hashed < max(self._kept)) and half_of(name) == HELD_OUT:
                    self._kept[hashed] = block.copy(request, request + 1)
                    if len(self._kept) > SAMPLE_SIZE:
                        del self._kept[max(self._kept)]
            yield block

    def examples(
        self, plan: SweepPlan, policy: Policy, catalog: OpenCatalog | None, title: str
    ) -> list[Example]:
        """What `policy` does to some of the sampled requests. The column `title` names the items."""
        setups = [dataclasses.replace(plan.setup, policy=each) for each in (plan.policies[0], policy)]
        drawn = [_example(block, setups, catalog, title) for _, block in sorted(self._kept.items())]
        drawn.sort(
            key=lambda each: (each.measures_after.diversity or 0) - (each.measures_before.diversity or 0)
        )
        kinds: dict[int, str] = {}
        for kind, quantile in QUANTILES.items():
            kinds.setdefault(round(quantile * (len(drawn) - 1)), kind)
        return [drawn[at]._replace(kind=kind) for at, kind in kinds.items()]


def _example(block: Block, setups: Sequence[Setup], catalog: OpenCatalog | None, title: str) -> Example:
    old, new = (rerank_block(block, setup, catalog).slates[0] for setup in setups)
    before, after = (
        _picks(block, slate, catalog, [title, *setups[1].policy.attributes]) for slate in (old, new)
    )
    return Example("", readable(block.name(0)), before, after, old.measures, new.measures)


def _picks(block: Block, slate: Slate, catalog: OpenCatalog | None, first: list[str]) -> list[ExampleItem]:
    rows, labels = slate.indices[:MOST_PICKS].tolist(), block.numbers("label")
    liked = set() if labels is None else {block.ids.text(row) for row in np.flatnonzero(labels).tolist()}
    details = {folded(name): cells for name, cells in descriptions(block, rows, catalog, first, 3).items()}
    titles = details.pop(folded(first[0]), None)
    return [
        ExampleItem(
            readable(block.ids.text(row)),
            titles[at] if titles else None,
            [cells[at] for cells in details.values()],
            block.ids.text(row) in liked,
        )
        for at, row in enumerate(rows)
    ]
