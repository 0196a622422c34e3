"""A cache of entries in fixed arrays, which a kernel searches.

A key lives in one of the `_WINDOW` slots from its home on. When all are taken it replaces the one
that was fetched longest ago. Items in use are fetched again as they expire, so those stay.
"""

import secrets
import threading
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from slatewise.catalog.index import home_slot
from slatewise.catalog.redis.entries import NEVER, Entries
from slatewise.catalog.redis.layout import RedisLayout
from slatewise.jit.bits import address_of, prefetch
from slatewise.jit.kernel import entry, inline
from slatewise.jit.types import Floats, InFloats, InIntTable, Ints, IntTable

_WINDOW = 32
_BYTES_PER_ATTRIBUTE = 192
"""Set aside for each attribute of each entry. If they are larger on average, fewer entries are kept."""
_DROPPED = -1e300
"""The fetch time of a dropped entry: a tombstone. It is not `NEVER`, since a search stops there."""


class EntryCache:
    """Holds at most `size` bytes. Readers get copies, so that no entry changes under a call."""

    def __init__(self, layout: RedisLayout, size: int) -> None:
        self._blank = Entries.blank(layout, 1)
        fixed = 16 + sum(column.nbytes for column in self._blank.columns.values())
        slots = min(size // (fixed + _BYTES_PER_ATTRIBUTE * len(layout.attributes)), 2**31)
        self._keys = np.zeros((slots, 2), np.int64)
        self._entries = Entries.blank(layout, slots + 1)  # A miss gets the last entry, which stays blank.
        self._spare_bytes = size - slots * fixed
        self._seed = secrets.randbits(63)
        self._lock = threading.Lock()
        for kernel in (_find_slots, _claim_slots):
            kernel.compile()  # Now, so that no call waits for it.

    def get(self, keys: NDArray[np.int64], columns: Sequence[str]) -> Entries:
        """An entry for each key, however old. It is blank for a key that is not held."""
        slots = np.empty(len(keys), np.int64)
        with self._lock:
            _find_slots.call(self._keys, self._entries["fetched_at"], self._seed, keys, slots)
            return self._entries.take(slots, columns)

    def put(self, keys: NDArray[np.int64], entries: Entries, fetched_at: float) -> None:
        """Store the entries of one fetch, except any that would replace a newer entry."""
        slots = np.empty(len(keys), np.int64)
        with self._lock:
            _claim_slots.call(self._keys, self._entries["fetched_at"], self._seed, keys, fetched_at, slots)
            kept = np.flatnonzero(slots >= 0)
            self._overwrite(slots[kept], entries, kept)
            while self._spare_bytes < 0:
                self._drop_oldest()

    def is_locked(self) -> bool:
        """Whether a thread is using it, and so may have left it half updated."""
        return self._lock.locked()

    def _overwrite(self, slots: NDArray[np.int64], entries: Entries, chosen: NDArray[np.int64]) -> None:
        growth = entries["attribute_bytes"][chosen].sum() - self._entries["attribute_bytes"][slots].sum()
        self._spare_bytes -= int(growth)
        self._entries.put(slots, entries, chosen)

    def _drop_oldest(self) -> None:
        """Free memory for attributes. An eighth of the entries are dropped at once, so that this is rare."""
        held = np.flatnonzero(self._entries["attribute_bytes"])
        count = len(held) // 8 + 1
        oldest = held[np.argpartition(self._entries["fetched_at"][held], count - 1)[:count]]
        self._overwrite(oldest, self._blank, np.zeros(count, np.int64))
        self._entries["fetched_at"][oldest] = _DROPPED


@inline
def _search(held: InIntTable, fetched_at: InFloats, home: int, low: int, high: int) -> tuple[bool, int]:
    """Returns whether the key is cached, and its slot. For a key that is not, the slot is the one to use."""
    slot = oldest = home
    for _ in range(_WINDOW):
        if fetched_at[slot] == NEVER:
            return False, slot
        if held[slot, 0] == low and held[slot, 1] == high:
            return True, slot
        if fetched_at[slot] < fetched_at[oldest]:
            oldest = slot
        slot = slot + 1 if slot + 1 < len(held) else 0
    return False, oldest


@entry
def _find_slots(held: InIntTable, fetched_at: InFloats, seed: int, keys: InIntTable, slots: Ints) -> None:
    """Write each key's slot, or that of the blank entry at the end. With no slots, searches start there."""
    for item in range(len(keys)):
        slots[item] = home_slot(keys, item, seed, len(held))
        prefetch(address_of(held) + 16 * slots[item])
        prefetch(address_of(fetched_at) + 8 * slots[item])
    for item in range(len(keys)):
        found, slot = _search(held, fetched_at, slots[item], keys[item, 0], keys[item, 1])
        slots[item] = slot if found else len(held)


@entry
def _claim_slots(
    held: IntTable, fetched_at: Floats, seed: int, keys: InIntTable, now: float, slots: Ints
) -> None:
    """Write a slot for each key, or -1. Only older slots are claimed, so none is given out twice."""
    for item in range(len(keys)):
        low, high = keys[item, 0], keys[item, 1]
        _, slot = _search(held, fetched_at, home_slot(keys, item, seed, len(held)), low, high)
        slots[item] = -1
        if slot < len(held) and fetched_at[slot] < now:
            held[slot, 0], held[slot, 1], fetched_at[slot], slots[item] = low, high, now, slot
