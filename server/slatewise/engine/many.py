"""A slate for each of many users, on all cores. Threads take blocks of users to `kernels.many`."""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from slatewise.engine.item_columns import ItemColumns
from slatewise.engine.kernels.context import OutOfWork, close_context
from slatewise.engine.kernels.many import MEASURES, OPEN_CONTEXT, USER, UserBlock, solve_users
from slatewise.engine.limits import Budget, Limits
from slatewise.engine.pipeline import run, seed_bits
from slatewise.engine.policy import Policy
from slatewise.engine.request import Request
from slatewise.jit.struct import Packed
from slatewise_client.model.errors import InvalidInput, SlatewiseError

_BLOCK_CANDIDATES = 2**16  # A block's arrays stay in the cache, and its Python costs next to nothing.
_MASK = -3.4e38  # implicit and Faiss mask with the lowest float32, which is a little below this.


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
        scores = np.ascontiguousarray(self._scores[users], np.float64)
        higher_is_better = -scores if self._policy.lower_is_better else scores
        ids = self._without_padding(self._ids[users], higher_is_better)
        if (unknown := self._first_with_unknown_id(ids)) is not None:
            if unknown:  # An earlier user's error comes first.
                self._solve_block(slice(users.start, users.start + unknown))
            raise self._unknown_id(users.start + unknown, ids[unknown])
        block, progress = self._pack(users, higher_is_better, ids), np.zeros(2, np.int64)
        while (row := self._run_kernel(block, progress)) < len(ids):
            self._solve_alone(users.start + row, scores[row], ids[row])
            progress[USER] += 1

        slates = self._slates
        rows, slots = np.nonzero(slates.indices[users] >= 0)
        picks = slates.indices[users][rows, slots]
        slates.ids[users][rows, slots] = ids[rows, picks]
        slates.scores[users][rows, slots] = scores[rows, picks]
        if slates.probabilities is not None:
            slates.probabilities[users][slates.indices[users] < 0] = math.nan

    def _without_padding(self, given: NDArray[Any], scores: NDArray[np.float64]) -> NDArray[np.int64]:
        """A copy of the ids, with -1 for every kind of padding."""
        ids = given.astype(np.int64, order="C")
        ids[scores <= _MASK] = -1
        if (items := self._columns.items) is not None:
            # Asked for more candidates than there are items, implicit leaves zeros in the spare columns.
            spare = ids[:, items:]
            spare[(spare == 0) & (scores[:, items:] == 0)] = -1
        return ids

    def _first_with_unknown_id(self, ids: NDArray[np.int64]) -> int | None:
        items = math.inf if self._columns.items is None else self._columns.items
        if ids.min(initial=-1) >= -1 and ids.max(initial=-1) < items:
            return None
        return int(((ids < -1) | (ids >= items)).any(axis=1).argmax())

    def _unknown_id(self, user: int, ids: NDArray[np.int64]) -> InvalidInput:
        if ids.min() < -1:
            return InvalidInput(f"user {user}: ids: {ids.min()} is negative, and only -1 is padding")
        return InvalidInput(
            f"user {user}: ids: there is no item {ids.max()}; an id is a row of the embeddings and "
            f"attributes, which have {self._columns.items:,}"
        )

    def _pack(self, users: slice, scores: NDArray[np.float64], ids: NDArray[np.int64]) -> Packed:
        seeds = probabilities = None
        if self._slates.probabilities is not None:
            seeds = np.array([seed_bits(self._seed_of(user)) for user in range(users.start, users.stop)])
            probabilities = self._slates.probabilities[users].reshape(-1)
        count, candidates = ids.shape
        return Packed(
            UserBlock,
            users=count,
            candidates=candidates,
            slots=self._k,
            scores=scores.reshape(-1),
            ids=ids.reshape(-1),
            seeds=seeds,
            picks=self._slates.indices[users].reshape(-1),
            probabilities=probabilities,
            measures=self._measures[users].reshape(count * MEASURES),
            kept_scores=np.empty(candidates),
            kept_ids=np.empty(candidates, np.int64),
            kept_positions=np.empty(candidates, np.int64),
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

    def _solve_alone(self, user: int, scores: NDArray[np.float64], ids: NDArray[np.int64]) -> None:
        """Take one user the way of a single request, which converts what is odd and words every error."""
        kept = np.flatnonzero(ids >= 0)
        request = Request(self._columns.take(scores[kept], ids[kept]), self._k, seed=self._seed_of(user))
        try:
            slate = run(request, self._policy, None, Budget(self._limits))
        except SlatewiseError as error:
            raise type(error)(f"user {user}: {error}") from None
        self._slates.indices[user, : len(slate)] = kept[slate.indices]
        self._measures[user] = np.array([slate.relevance_weight, *slate.measures[:4]], np.float64)
        if self._slates.probabilities is not None:
            self._slates.probabilities[user, : len(slate)] = slate.probabilities
