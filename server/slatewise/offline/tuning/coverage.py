"""Which distinct items each policy ever shows. Memory follows the items, and not the requests."""

from typing import Self

import numpy as np
from numpy.typing import NDArray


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

    def counts(self, policies: int) -> tuple[int, list[int]]:
        """The distinct candidates, and how many of them each policy has shown."""
        self._merge()
        words, bits = self._parts[0]
        return len(words), [
            int(np.count_nonzero(bits[:, at // 8] & (128 >> at % 8))) for at in range(policies)
        ]

    def _merge(self) -> None:
        words, bits = map(np.concatenate, zip(*self._parts, strict=True))
        order = np.lexsort(words.T)
        words = words[order]
        firsts = np.flatnonzero(np.append(len(words) > 0, (words[1:] != words[:-1]).any(axis=1)))
        self._parts, self._unmerged = [(words[firsts], np.bitwise_or.reduceat(bits[order], firsts))], 0
