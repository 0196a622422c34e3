"""What another config would have made of the logged requests."""

import random
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from slatewise.decisions.reading import Decision, shown_ids
from slatewise.decisions.rerun import Rerunner
from slatewise_client.model.errors import SlatewiseError, Unavailable
from slatewise_client.v1 import rerank_pb2 as pb

MOST_REFUSALS = 5


@dataclass
class Shift:
    """Totals of one measure, over the slates that have it both as served and as replayed."""

    slates: int = 0
    served: float = 0
    replayed: float = 0


class ChangedSlate(NamedTuple):
    """A slate that changes."""

    name: str
    served: list[str]
    replayed: list[str]


class Replay:
    """Totals over a log, which take the same memory for any number of slates."""

    def __init__(self, decisions: Iterable[Decision], rerunner: Rerunner, examples: int) -> None:
        self.slates = self.reordered = self.with_other_items = self.refused = self.with_other_catalog = 0
        self.empty_served = self.empty_replayed = 0
        self.shifts: dict[str, Shift] = defaultdict(Shift)
        self.refusals = Counter[str]()
        """The first few different reasons."""
        self.examples: list[ChangedSlate] = []
        """An even sample of the slates that change."""
        self._most_examples, self._random = examples, random.Random(0)
        for decision in decisions:
            self.slates += 1
            served = decision.answered
            try:
                replayed = rerunner.answer(decision)
            except Unavailable:
                raise
            except SlatewiseError as error:
                self.refused += 1
                if str(error) in self.refusals or len(self.refusals) < MOST_REFUSALS:
                    self.refusals[str(error)] += 1
            else:
                self._compare(decision.name, served, replayed)

    @property
    def changed(self) -> int:
        """Slates with other items, or in another order."""
        return self.reordered + self.with_other_items

    def _compare(self, name: str, served: pb.RerankResponse, replayed: pb.RerankResponse) -> None:
        self.empty_served += not served.indices
        self.empty_replayed += not replayed.indices
        before, after = _measures(served), _measures(replayed)
        for measure in filter(after.__contains__, before):
            shift = self.shifts[measure]
            shift.slates += 1
            shift.served += before[measure]
            shift.replayed += after[measure]
        self.with_other_catalog += served.applied.catalog_version != replayed.applied.catalog_version
        if served.indices == replayed.indices:
            return
        if set(served.indices) == set(replayed.indices):
            self.reordered += 1
        else:
            self.with_other_items += 1
        example = ChangedSlate(name, shown_ids(served), shown_ids(replayed))
        if len(self.examples) < self._most_examples:
            self.examples.append(example)
        elif (slot := self._random.randrange(self.changed)) < self._most_examples:  # reservoir sampling
            self.examples[slot] = example


def _measures(response: pb.RerankResponse) -> dict[str, float]:
    if not response.indices:  # Its relevance retained and overlap are 1, which would flatter it.
        return {"length": 0}
    measures = response.measures
    optional = ("diversity", "intent_coverage", "intent_divergence", "expected_value")
    return {
        "length": len(response.indices),
        "relevance_retained": measures.relevance_retained,
        "overlap": measures.overlap,
    } | {name: getattr(measures, name) for name in optional if measures.HasField(name)}
