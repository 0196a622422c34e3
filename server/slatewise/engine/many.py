"""A slate for each of many users, on all cores. Threads take blocks of users to `kernels.many`."""

import math
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from slatewise.engine.item_columns import ItemColumns
from slatewise.engine.kernels.context import OutOfWork, close_context
from slatewise.engine.kernels.many import (
    OPEN_CONTEXT,
    USER,
    UserBlock,
    drop_padding,
    first_unknown,
    solve_users,
)
from slatewise.engine.limits import Budget, Limits
from slatewise.engine.pipeline import run, seed_bits
from slatewise.engine.policy import Policy
from slatewise.engine.request import Request
from slatewise.jit.struct import Packed
from slatewise_client.model.errors import InvalidInput, SlatewiseError

_BLOCK_CANDIDATES = 2**16  # A block's arrays stay in the cache, and its Python costs next to nothing.


@dataclass(frozen=True, slots=True, eq=False)
class Slates:
    """One row for each user. The first four are users × k, and a short slate is padded with -1 or NaN."""

    ids: NDArray[np.int64]
    indices: NDArray[np.int64]
    """Positions in the user's row of candidates."""
    scores: NDArray[np.float64]
    probabilities: NDArray[np.float64] | None
    """Each pick's probability, given the picks before it. It is None without a `temperature`."""
    relevance_weight: NDArray[np.float64]
    """This and the measures are as in a `Slate`, with NaN in place of None."""
    diversity: NDArray[np.float64]
    baseline_diversity: NDArray[np.float64]
    relevance_retained: NDArray[np.float64]
    overlap: NDArray[np.float64]

    def __len__(self) -> int:
        return len(self.ids)


class _Kept(NamedTuple):
    """One user's candidates without the padding, as `drop_padding` writes them."""

    scores: NDArray[np.float64]
    ids: NDArray[np.int64]
    positions: NDArray[np.int64]


class ManyUsers:
    """One call of `rerank_many`. Its inputs are converted a block at a time, so none is copied whole."""

    def __init__(
        self,
        scores: NDArray[Any],
        ids: NDArray[np.integer[Any]],
        columns: ItemColumns,
        k: int,
        policy: Policy,
        seed_of: Callable[[int], str],
        limits: Limits,
    ) -> None:
        self._scores, self._ids, self._columns, self._k = scores, ids, columns, k
        self._policy, self._seed_of, self._limits = policy, seed_of, limits
        self._sign = -1.0 if policy.lower_is_better else 1.0
        self._id_limit = sys.maxsize if columns.items is None else columns.items
        users, candidates = scores.shape
        self._shared = columns.for_kernel(candidates, min(k, candidates), limits)
        self._measures = np.tile([policy.relevance_weight, math.nan, math.nan, 1.0, 1.0], (users, 1))
        self._slates = Slates(
            np.full((users, k), -1, np.int64),
            np.full((users, k), -1, np.int64),
            np.full((users, k), math.nan),
            np.full((users, k), 1.0) if policy.temperature else None,
            *self._measures.T,
        )

    def solve(self, threads: int) -> Slates:
        """Every user's slate. If any are refused, the error is that of the first."""
        users, candidates = self._scores.shape
        step = max(1, min(_BLOCK_CANDIDATES // max(candidates, 1), math.ceil(users / threads)))
        blocks = [slice(start, min(start + step, users)) for start in range(0, users, step)]
        with ThreadPoolExecutor(threads, "slatewise") as pool:
            for _ in pool.map(self._solve_block, blocks):  # An error or Ctrl-C cancels the blocks that wait.
                pass
        return self._slates

    def _solve_block(self, users: slice) -> None:
        room = self._scores.shape[1]
        kept = _Kept(np.empty(room), np.empty(room, np.int64), np.empty(room, np.int64))
        block, progress = self._pack(users, kept), np.zeros(2, np.int64)
        while (row := self._run_kernel(block, progress)) < users.stop - users.start:
            count = drop_padding.call(block.address, row)
            try:
                self._solve_alone(users.start + row, _Kept._make(column[:count] for column in kept))
            except SlatewiseError as error:
                raise type(error)(f"user {users.start + row}: {error}") from None
            progress[USER] += 1
        if (probabilities := self._slates.probabilities) is not None:
            probabilities[users][self._slates.indices[users] < 0] = math.nan

    def _pack(self, users: slice, kept: _Kept) -> Packed:
        slates, seeds, probabilities = self._slates, None, None
        if slates.probabilities is not None:
            seeds = np.array([seed_bits(self._seed_of(user)) for user in range(users.start, users.stop)])
            probabilities = slates.probabilities[users].reshape(-1)
        return Packed(
            UserBlock,
            users=users.stop - users.start,
            candidates=self._scores.shape[1],
            slots=self._k,
            id_limit=self._id_limit,
            sign=self._sign,
            scores=np.ascontiguousarray(self._scores[users], np.float64).reshape(-1),
            ids=np.ascontiguousarray(self._ids[users], np.int64).reshape(-1),
            seeds=seeds,
            picks=slates.indices[users].reshape(-1),
            picked_ids=slates.ids[users].reshape(-1),
            picked_scores=slates.scores[users].reshape(-1),
            probabilities=probabilities,
            measures=self._measures[users].reshape(-1),
            kept_scores=kept.scores,
            kept_ids=kept.ids,
            kept_positions=kept.positions,
        )

    def _run_kernel(self, block: Packed, progress: NDArray[np.int64]) -> int:
        """Solve as many of the block's next users as the kernel can. Returns the row at which it stopped."""
        try:
            if self._shared is not None:
                solve_users.call(self._shared.address, block.address, progress)
        except OutOfWork:
            pass
        finally:
            if progress[OPEN_CONTEXT]:
                close_context.call(int(progress[OPEN_CONTEXT]))
                progress[OPEN_CONTEXT] = 0
        return int(progress[USER])

    def _solve_alone(self, user: int, kept: _Kept) -> None:
        """Take one user the way of a single request, which converts what is odd and words every error."""
        if (unknown := first_unknown.call(kept.ids, self._id_limit)) >= 0:
            if kept.ids[unknown] < 0:
                raise InvalidInput(f"ids: {kept.ids[unknown]} is negative, and only -1 is padding")
            raise InvalidInput(
                f"ids: there is no item {kept.ids[unknown]}; an id is a row of the embeddings and "
                f"attributes, which have {self._id_limit:,}"
            )
        candidates = self._columns.take(self._sign * kept.scores, kept.ids)
        request = Request(candidates, self._k, seed=self._seed_of(user))
        slate, slates = run(request, self._policy, None, Budget(self._limits)), self._slates
        picks = (user, slice(len(slate)))
        slates.indices[picks], slates.ids[picks] = kept.positions[slate.indices], kept.ids[slate.indices]
        slates.scores[picks] = slate.scores
        if slates.probabilities is not None:
            slates.probabilities[picks] = slate.probabilities
        self._measures[user] = np.array([slate.relevance_weight, *slate.measures[:4]], np.float64)
