"""Each value's share of the slots, before and after."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from slatewise.catalog.rule_attributes import suggestion
from slatewise.decisions.rerun import Rerun
from slatewise.engine.columns import Labels
from slatewise.engine.keys import Keys
from slatewise.engine.limits import Budget
from slatewise.offline.setup import require_reachable
from slatewise_client.model.errors import InvalidInput, quoted
from slatewise_client.v1 import rerank_pb2 as pb

MOST_VALUES = 100_000
_MOST_NAMES = 1000


class Share(NamedTuple):
    """The shares of all slots that hold an item with this value. None stands for items without any."""

    value: str | None
    before: float
    after: float


class ValueShares:
    """An item with several values counts for each, so the shares may add up to more than 1."""

    def __init__(self, attribute: str) -> None:
        self.attribute = attribute
        self._slots = [0, 0]
        self._counts = Counter[str | None](), Counter[str | None]()
        self._on_hand: set[str] = set()
        self._is_supplied = False

    def add(self, old: Rerun, before: pb.RerankResponse, new: Rerun, after: pb.RerankResponse) -> None:
        """Count both slates of one request."""
        for side, (rerun, other, slate) in enumerate([(old, new, before), (new, old, after)]):
            self._slots[side] += len(slate.indices)
            for values in self._values(rerun if rerun.route.catalog else other, slate.indices[:]):
                self._counts[side].update(values or [None])
            if len(self._counts[side]) > MOST_VALUES:
                raise InvalidInput(
                    f"--by: {quoted(self.attribute)} has over {MOST_VALUES:,} values in the slates; "
                    "choose a coarser attribute, or pass --max-requests"
                )

    def require_supplied(self) -> None:
        """Refuse a name that was found nowhere, since all its slots would seem to have no value."""
        if any(self._slots) and not self._is_supplied:
            name = quoted(self.attribute) + suggestion(self.attribute, self._on_hand)
            raise InvalidInput(f"--by: no request and no catalog has the attribute {name}")

    def shares(self) -> list[Share]:
        """The largest changes first."""
        (before, after), (slots_before, slots_after) = self._counts, self._slots
        shares = [
            Share(value, before[value] / (slots_before or 1), after[value] / (slots_after or 1))
            for value in before | after
        ]
        return sorted(
            shares, key=lambda each: (-abs(each.after - each.before), -each.after, each.value or "")
        )

    def _values(self, rerun: Rerun, picks: list[int]) -> list[set[str]]:
        """Each pick's values: the request's own, or else the catalog's."""
        candidates, catalog, name = rerun.request.candidates, rerun.route.catalog, self.attribute
        sent, held = candidates.attributes or {}, (catalog and catalog.attributes) or ()
        if name in sent and len(labels := sent[name]) == rerun.request.count:
            self._is_supplied = True
            return [_values_of(labels, pick) for pick in picks]
        if catalog and name in held and candidates.ids is not None and picks:
            self._is_supplied = True
            ids = Keys.of(candidates.ids.take(np.array(picks)))
            labels = catalog.lookup(ids, False, [name], Budget(rerun.limits)).attributes[name]
            require_reachable(catalog)
            return [_values_of(labels, at) for at in range(len(picks))]
        if len(self._on_hand) < _MOST_NAMES:
            self._on_hand.update({*sent, *held} - {name})
        return [set() for _ in picks]


def _values_of(labels: Labels, item: int) -> set[str]:
    return set(filter(None, labels.texts(item)))
