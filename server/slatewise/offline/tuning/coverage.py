"""Which distinct items each policy ever shows. Memory follows the items, and not the requests."""

from typing import Self

import numpy as np
from numpy.typing import NDArray

from slatewise.engine.keys import Keys
from slatewise.engine.limits import Budget
from slatewise.engine.request import Catalog

_LOOKUP_ROWS = 65_536


class Coverage:
    """A row for each distinct candidate: its key, and a bit for each policy that has shown it."""

    def __init__(self, words: NDArray[np.int64], bits: NDArray[np.uint8]) -> None:
        self._parts = [(words, bits)]
        self._unmerged = 0
        self._merge()

    def add(self, other: Self) -> None:
        """Take in another part of the log. Rows are merged each time that their number has doubled."""
        self._parts += other._parts
        self._unmerged += sum(len(words) for words, _ in other._parts)
        if self._unmerged > len(self._parts[0][0]):
            self._merge()

    def counts(self, policies: int, within: Catalog | None = None) -> tuple[int, list[int]]:
        """The distinct candidates, and how many each policy has shown, of those `within` a catalog if any."""
        self._merge()
        words, bits = self._parts[0]
        if within is not None:
            parts = (words[at : at + _LOOKUP_ROWS] for at in range(0, len(words), _LOOKUP_ROWS))
            known = [within.lookup(Keys(part, ()), False, (), Budget()).known for part in parts]
            bits = bits[np.concatenate(known)]
        return len(words), [
            int(np.count_nonzero(bits[:, at // 8] & (128 >> at % 8))) for at in range(policies)
        ]

    def _merge(self) -> None:
        words, bits = map(np.concatenate, zip(*self._parts, strict=True))
        order = np.lexsort(words.T)
        words = words[order]
        firsts = np.flatnonzero(np.append(len(words) > 0, (words[1:] != words[:-1]).any(axis=1)))
        self._parts, self._unmerged = [(words[firsts], np.bitwise_or.reduceat(bits[order], firsts))], 0
