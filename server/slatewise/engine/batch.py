"""Several slates in one call."""

import dataclasses

import numpy as np

from slatewise.engine.errors import InvalidInput
from slatewise.engine.keys import Keys
from slatewise.engine.limits import DEFAULT_LIMITS, Budget, Limits
from slatewise.engine.pipeline import run
from slatewise.engine.policy import Policy
from slatewise.engine.request import Catalog, Request
from slatewise.engine.slate import Slate


class Batch:
    """Its requests share one budget. With `distinct`, each excludes the items of the slates before it."""

    def __init__(self, limits: Limits = DEFAULT_LIMITS, distinct: bool = False) -> None:
        self.budget = Budget(limits)
        self._distinct = distinct
        self._used = np.empty((0, 2), np.int64)

    def run(self, request: Request, policy: Policy, catalog: Catalog | None = None) -> Slate:
        """The next slate. A request that is refused changes nothing for the others."""
        if not self._distinct:
            return run(request, policy, catalog, self.budget)
        ids, excluded = request.candidates.ids, request.exclude_ids
        if ids is None:
            if request.candidates.scores is not None and len(request.candidates.scores):
                raise InvalidInput("distinct: needs the candidates to have ids")
            return run(request, policy, catalog, self.budget)
        words = self._used if excluded is None else np.concatenate((self._used, excluded.words))
        slate = run(dataclasses.replace(request, exclude_ids=Keys(words, ())), policy, catalog, self.budget)
        self._used = np.concatenate((self._used, ids.words[slate.indices]))
        return slate
