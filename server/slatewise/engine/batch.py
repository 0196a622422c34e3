"""Several slates in one call."""

import dataclasses
from collections import Counter

import numpy as np

from slatewise.engine.errors import InvalidInput
from slatewise.engine.keys import Keys
from slatewise.engine.limits import DEFAULT_LIMITS, Budget, Limits
from slatewise.engine.pipeline import run
from slatewise.engine.policy import Policy
from slatewise.engine.request import Catalog, Request
from slatewise.engine.slate import Slate

_WORK_PER_RESERVED_PIN = 500


class Batch:
    """Requests that share one budget.

    With `distinct`, each excludes the items of the slates before it, and those that later requests pin.
    """

    def __init__(self, limits: Limits = DEFAULT_LIMITS, distinct: bool = False) -> None:
        self.budget = Budget(limits)
        self._distinct = distinct
        self._used = np.empty((0, 2), np.int64)
        self._reserved: Counter[tuple[int, int]] = Counter()

    def reserve(self, pinned_ids: list[str | int]) -> None:
        """Hold items for the request that pins them. Call this for every request before running any."""
        self._reserved.update(_count_keys(pinned_ids))

    def run(self, request: Request, policy: Policy, catalog: Catalog | None = None) -> Slate:
        """The next slate. A request that is refused uses up no item."""
        if not self._distinct:
            return run(request, policy, catalog, self.budget)
        own_pins = _count_keys([item for item, _ in request.pins])
        self._reserved -= own_pins
        ids = request.candidates.ids
        if ids is None:
            if request.candidates.scores is not None and len(request.candidates.scores):
                raise InvalidInput("distinct: needs the candidates to have ids")
            return run(request, policy, catalog, self.budget)
        self.budget.spend(_WORK_PER_RESERVED_PIN * len(self._reserved))
        reserved = np.array(list(self._reserved.keys() - own_pins.keys()), np.int64)
        excluded = [self._used, reserved.reshape(-1, 2)]
        if request.exclude_ids is not None:
            excluded.append(request.exclude_ids.words)
        request = dataclasses.replace(request, exclude_ids=Keys(np.concatenate(excluded), ()))
        slate = run(request, policy, catalog, self.budget)
        self._used = np.concatenate((self._used, ids.words[slate.indices]))
        return slate


def _count_keys(ids: list[str | int]) -> Counter[tuple[int, int]]:
    return Counter(map(tuple, Keys.of(ids, "pins").words.tolist()))
