"""Bounds the time of a replay, by taking some requests from all over the log."""

import random
from collections import Counter
from collections.abc import Iterable, Iterator

from slatewise.decisions.reading import Decision


def count_by_policy(decisions: Iterable[Decision]) -> Counter[str]:
    """How many requests each policy served."""
    return Counter(each.answered.applied.policy for each in decisions)


def sample(decisions: Iterable[Decision], counts: Counter[str], size: int) -> Iterator[Decision]:
    """Each policy's first request, so that a rare one is checked too, and then random ones up to `size`.

    This is selection sampling (Knuth's Algorithm S), which holds no request back. The seed is fixed, so the
    same log gives the same sample.
    """
    unseen, draw = set(counts), random.Random(0).random
    left, wanted = counts.total() - len(counts), size - len(counts)
    for decision in decisions:
        if unseen and (policy := decision.answered.applied.policy) in unseen:
            unseen.remove(policy)
            yield decision
            continue
        if draw() * left < wanted:
            wanted -= 1
            yield decision
        left -= 1
