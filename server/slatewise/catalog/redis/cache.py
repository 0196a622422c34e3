"""A cache of entries in fixed arrays, which a kernel searches.

A key lives in one of the `_WINDOW` slots from its home on. When all are taken it replaces the one
that was fetched longest ago. Items in use are fetched again as they expire, so those stay.

Attribute fields vary in size, so they are appended to a ring buffer. A slot holds their positions as if
the ring never wrapped, and so they are intact while the head is at most one ring's length past them.

Vectors are large, so a call reads them in place. Their slots are on loan until it lets go of them, and a
fetch leaves their vectors as they are. If it has a newer entry for one, that goes to another slot.
"""

import secrets
import threading
import weakref
from typing import Any

import numpy as np
from numpy.typing import NDArray

from slatewise.catalog.redis.entries import ENTRY_KERNELS, NEVER, Entries
from slatewise.catalog.redis.fields import FIELD_KERNELS, AttributeFields, is_short
from slatewise.catalog.redis.layout import RedisLayout
from slatewise.engine.columns import NO_INTS
from slatewise.engine.kernels.key_index import home_slot
from slatewise.engine.limits import Budget
from slatewise.jit.bits import address_of, copy_bytes, prefetch
from slatewise.jit.kernel import entry, inline
from slatewise.jit.types import Bytes, Floats, InBytes, InFloats, InInts, InIntTable, Ints, IntTable

_WINDOW = 32
_RETIRED = 0x7F << 56  # No key has this high word.
_BYTES_PER_ATTRIBUTE = 128
"""Set aside for each attribute of each entry. If they are larger on average, fewer entries are kept."""


class _Loan:
    """Some slots, and a way to the cache's vectors. Any array that is made from it keeps it alive."""

    def __init__(self, slots: NDArray[np.int64], array_interface: dict[str, Any], owner: object) -> None:
        self.slots, self.__array_interface__, self._owner = slots, array_interface, owner


class EntryCache:
    """Holds at most `size` bytes. No entry changes under a call that reads it."""

    def __init__(self, layout: RedisLayout, size: int) -> None:
        attributes = len(layout.attributes)
        column_bytes = sum(column.nbytes for column in Entries.blank(layout, 1).columns.values())
        slot_bytes = 17 + column_bytes + 8 * (attributes + 1) + _BYTES_PER_ATTRIBUTE * attributes
        slots = min(size // slot_bytes, 2**31)
        self._keys = np.zeros((slots, 2), np.int64)
        # A miss gets one more entry at the end, which stays blank.
        self._columns = Entries.blank(layout, slots + 1).columns
        self._bounds = np.zeros((slots + 1, attributes + 1), np.int64)
        self._ring, self._head = np.zeros(1 + slots * attributes * _BYTES_PER_ATTRIBUTE, np.uint8), 0
        self._loans: weakref.WeakSet[_Loan] = weakref.WeakSet()
        self._is_lent = np.zeros(slots + 1, np.uint8)  # It is all 0, except during `put`.
        self._data_interface = self._columns["data"].__array_interface__ if layout.dim else {}
        self._seed = secrets.randbits(63)
        self._lock = threading.Lock()
        for kernel in (
            _find_slots,
            _are_fresh_and_short,
            _claim_slots,
            _measure_fields,
            _read_fields,
            _write_fields,
            *ENTRY_KERNELS,
            *FIELD_KERNELS,
        ):
            kernel.compile()  # Now, so that no call waits for it.

    def get(
        self, keys: NDArray[np.int64], embeddings: bool, attributes: list[int], expiry: float, budget: Budget
    ) -> Entries:
        """The parts asked for of each key's entry, however old. It is blank if the key is not held.

        The fields are left out if the short keys will do, and every entry was fetched after `expiry`.
        """
        slots, fields, held = np.empty(len(keys), np.int64), None, self._columns
        with self._lock:
            _find_slots.call(self._keys, held["fetched_at"], self._seed, keys, slots)
            if attributes and not _are_fresh_and_short.call(
                held["short_keys"], held["fetched_at"], slots, np.array(attributes), expiry
            ):
                size = _measure_fields.call(self._bounds, self._head - len(self._ring), slots)
                budget.spend(size, size)
                fields = AttributeFields(np.empty(size, np.uint8), self._bounds.take(slots, axis=0))
                _read_fields.call(self._ring, fields.text, fields.bounds)
            columns = {"state": held["state"].take(slots), "fetched_at": held["fetched_at"].take(slots)}
            if attributes:
                columns["written"] = held["written"].take(slots, 0)
                columns["short_keys"] = held["short_keys"].take(slots, 0)
            if not embeddings:
                return Entries(columns, fields)
            self._loans.add(loan := _Loan(slots, self._data_interface, held))
        columns |= {"data": np.asarray(loan), "scales": held["scales"], "norms": held["norms"]}
        return Entries(columns, fields, slots)

    def put(self, keys: NDArray[np.int64], entries: Entries, fetched_at: float) -> None:
        """Store the entries of one fetch, unless they would replace newer ones or evict lent ones."""
        slots = np.empty(len(keys), np.int64)
        with self._lock:
            lent = np.concatenate([NO_INTS, *(loan.slots for loan in self._loans)])
            self._is_lent[lent] = True
            _claim_slots.call(
                self._keys, self._columns["fetched_at"], self._is_lent, self._seed, keys, fetched_at, slots
            )
            self._is_lent[lent] = False
            kept = slice(None) if slots.min() >= 0 else slots >= 0  # A slice saves copying the vectors twice.
            for name, column in self._columns.items():
                column[slots[kept]] = entries[name][kept]
            if entries.fields is not None:
                self._head = _write_fields.call(self._ring, self._head, self._bounds, slots, *entries.fields)

    def is_locked(self) -> bool:
        """Whether a thread is using it, and so may have left it half updated."""
        return self._lock.locked()


@entry
def _are_fresh_and_short(
    short_keys: InIntTable, fetched_at: InFloats, slots: InInts, attributes: InInts, expiry: float
) -> bool:
    all_are = True  # Without an early exit, the processor can wait for many of these rows at once.
    for slot in slots:
        all_are &= fetched_at[slot] > expiry
    for attribute in attributes:
        for slot in slots:
            all_are &= is_short(short_keys, slot, attribute)
    return all_are


@entry
def _measure_fields(bounds: InIntTable, oldest_intact: int, slots: Ints) -> int:
    """Turn the `slots` whose fields have been overwritten into misses. Returns the size of the rest."""
    size, last = 0, bounds.shape[1] - 1
    for item in range(len(slots)):
        if bounds[slots[item], 0] < oldest_intact:
            slots[item] = len(bounds) - 1
        size += bounds[slots[item], last] - bounds[slots[item], 0]
    return size


@entry
def _read_fields(ring: InBytes, text: Bytes, bounds: IntTable) -> None:
    """Copy fields from the ring to `text`, and change their `bounds` to positions in `text`."""
    copied, last = 0, bounds.shape[1] - 1
    for item in range(len(bounds)):
        start = address_of(ring) + bounds[item, 0] % len(ring)
        for offset in range(0, 192, 64):
            prefetch(start + offset)
    for item in range(len(bounds)):
        start, size = bounds[item, 0], bounds[item, last] - bounds[item, 0]
        _copy_bytes(ring, start % len(ring), text, copied, size)
        for column in range(last + 1):
            bounds[item, column] += copied - start
        copied += size


@entry
def _write_fields(
    ring: Bytes, head: int, held: IntTable, slots: InInts, text: InBytes, bounds: InIntTable
) -> int:
    """Store the fields of each item that has a slot. Returns the ring's new head."""
    last = bounds.shape[1] - 1
    for item, slot in enumerate(slots):
        if slot < 0:
            continue
        start, size = held[slot, 0], bounds[item, last] - bounds[item, 0]
        if size > len(ring):
            held[slot, 0] = -len(ring) - 1  # It can never fit, so it counts as overwritten.
            continue
        # The slot's old place is used again if it will do, so that refreshes do not push other items out.
        if start < head - len(ring) or size > held[slot, last] - start:
            room = len(ring) - head % len(ring)
            start = head if size <= room else head + room  # An item's fields never wrap around.
            head = start + size
        _copy_bytes(text, bounds[item, 0], ring, start % len(ring), size)
        for column in range(last + 1):
            held[slot, column] = start + bounds[item, column] - bounds[item, 0]
    return head


@inline
def _copy_bytes(source: InBytes, source_start: int, target: Bytes, target_start: int, size: int) -> None:
    copy_bytes(address_of(source) + source_start, address_of(target) + target_start, size)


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
    held: IntTable, fetched_at: Floats, is_lent: InBytes, seed: int, keys: InIntTable, now: float, slots: Ints
) -> None:
    """Write a slot for each key, or -1. Only older slots are claimed, so none is given out twice."""
    for item in range(len(keys)):
        low, high = keys[item, 0], keys[item, 1]
        home = home_slot(keys, item, seed, len(held))
        found, slot = _search(held, fetched_at, home, low, high)
        if found and is_lent[slot] and fetched_at[slot] < now:
            held[slot, 1], fetched_at[slot] = _RETIRED, now  # An outage must not bring its old values back.
            _, slot = _search(held, fetched_at, home, low, high)
        slots[item] = -1
        if slot < len(held) and fetched_at[slot] < now and not is_lent[slot]:
            held[slot, 0], held[slot, 1], fetched_at[slot], slots[item] = low, high, now, slot
