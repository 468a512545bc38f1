# cython: boundscheck=False, wraparound=False, initializedcheck=False
"""This module keeps four counts for each token, in a flat hash table that can live in a mapped file.

A slot is 24 bytes: the token's hash (zero if empty), then plain ham, plain spam, weighted ham and
weighted spam as 32-bit counts. A table may lie over a `base`, which it reads but never changes:
that is how processes share one snapshot and still add the newest lessons to it.

An even hash is that of a hidden word. It reads the counts of the same visible word, and is never counted.
"""

from __future__ import annotations

import mmap
from contextlib import suppress

import cython

if cython.compiled:
    from cython.cimports.spamicity.util.pointers import as_hashes, as_uints, prefetch
else:
    from spamicity.util.pointers import as_hashes, as_uints, prefetch

SLOT_BYTES = 24
_MIN_SLOTS = 4096
_MAX_SPARE_SLOTS = 500_000  # They shorten searches, and take 12 MB.
_PREFETCH_DISTANCE = cython.declare(cython.int, 32)  # Tokens whose slots are on their way from memory.
_MAX_COUNT = cython.declare(cython.longlong, 0xFFFFFFFF)


def _empty_table(slots: int) -> memoryview:
    memory = mmap.mmap(-1, slots * SLOT_BYTES, mmap.MAP_PRIVATE)
    with suppress(AttributeError, OSError):
        memory.madvise(mmap.MADV_HUGEPAGE)  # Lookups are random, so small pages cost dearly.
    return memoryview(memory)


@cython.final
@cython.cclass
class TokenCounts:
    """TokenCounts maps a token's hash to its four counts, by open addressing."""

    memory = cython.declare(memoryview, visibility="readonly")
    size = cython.declare(cython.longlong, visibility="readonly")  # Tokens with a count, the base's too.
    _base: TokenCounts | None
    _slots: cython.ulonglong
    _taken: cython.ulonglong
    _keys: cython.ulonglong[::1]
    _counts: cython.uint[::1]

    def __init__(self, memory: memoryview | None = None, size: int = 0) -> None:
        """`memory` and `size` are those of a `packed` table."""
        self._use(_empty_table(_MIN_SLOTS) if memory is None else memory)
        self.size = self._taken = size
        assert 0 <= size < self._slots, "a search needs an empty slot to end at"
        self._base = None

    def fork(self) -> TokenCounts:
        """Return a table with the same counts that can change without changing this one."""
        copy = TokenCounts()
        if self._base is None:
            copy._base = self
        else:
            copy._base = self._base
            copy._use(_empty_table(self._slots))
            copy.memory[:] = self.memory
            copy._taken = self._taken
        copy.size = self.size
        return copy

    def packed(self, min_messages: cython.uint = 1) -> TokenCounts:
        """Return a table with no base, without the tokens whose plain counts sum to less than given.

        If this table is such a one already, it is returned itself.
        """
        kept = self.size if min_messages == 1 else sum(self.sizes_by_count()[min_messages:])
        slots = max(_MIN_SLOTS, min(3 * kept, kept * 3 // 2 + _MAX_SPARE_SLOTS))
        if self._base is None and self._taken == kept and self._slots == slots:
            return self
        table = TokenCounts(_empty_table(slots))
        table._copy_from(self, min_messages, None)
        if self._base is not None:
            table._copy_from(self._base, min_messages, self)
        table.size = table._taken
        return table

    def sizes_by_count(self) -> list[int]:
        """Return how many tokens have plain counts that sum to 0, 1, ... 254, and 255 or more."""
        table: TokenCounts = self if self._base is None else self.packed()
        sizes: cython.longlong[::1] = memoryview(bytearray(8 * 256)).cast("q")
        slot: cython.ulonglong
        for slot in range(table._slots):
            if table._keys[3 * slot]:
                sizes[min(255, table._counts[6 * slot + 2] + table._counts[6 * slot + 3])] += 1
        return list(sizes)

    def plain_counts(self) -> memoryview:
        """Return the plain ham and spam counts of every token in turn, in no particular order."""
        table: TokenCounts = self if self._base is None else self.packed()
        view = memoryview(bytearray(8 * table._taken + 8)).cast("I")
        found: cython.uint[::1] = view
        at: cython.Py_ssize_t = 0
        slot: cython.ulonglong
        for slot in range(table._slots):
            found[at] = table._counts[6 * slot + 2]
            found[at + 1] = table._counts[6 * slot + 3]
            at += 2 * (found[at] | found[at + 1] != 0)
        return view[:at]

    def gather(self, hashes: bytes) -> bytearray:
        """Return the four 32-bit counts of each token in turn. `hashes` has eight bytes for each."""
        assert len(hashes) % 8 == 0, "a hash has eight bytes"
        found: bytearray = bytearray(2 * len(hashes))
        if self._base is not None:
            self._base._copy_counts(as_hashes(hashes), len(hashes) // 8, as_uints(found))
        if self._taken:
            self._copy_counts(as_hashes(hashes), len(hashes) // 8, as_uints(found))
        return found

    def count(
        self,
        hashes: bytes,
        is_spam: cython.bint,
        plain: cython.longlong,
        weight: cython.longlong,
    ) -> None:
        """Add to each token's two counts for one class. Negative amounts unlearn a lesson."""
        assert len(hashes) % 8 == 0, "a hash has eight bytes"
        tokens: cython.p_ulonglong = as_hashes(hashes)
        size: cython.Py_ssize_t = len(hashes) // 8
        at: cython.Py_ssize_t
        cell: cython.ulonglong
        if 4 * (self._taken + size) > 3 * self._slots:
            self._grow(size)
        for at in range(size):
            if not tokens[at] & 1:
                continue
            cell = 6 * self._own_slot(tokens[at]) + 2
            self.size -= self._counts[cell] > 0 or self._counts[cell + 1] > 0
            self._add(cell + is_spam, plain)
            self._add(cell + 2 + is_spam, weight)
            self.size += self._counts[cell] > 0 or self._counts[cell + 1] > 0

    @cython.cfunc
    def _use(self, memory: memoryview) -> None:
        assert len(memory) % SLOT_BYTES == 0, "a table consists of whole slots"
        self.memory = memory
        self._keys = memory.cast("Q")
        self._counts = memory.cast("I")
        self._slots = len(memory) // SLOT_BYTES

    @cython.cfunc
    @cython.inline
    @cython.exceptval(check=False)
    def _first_slot(self, token: cython.ulonglong) -> cython.ulonglong:
        return (token >> 32) * self._slots >> 32

    @cython.cfunc
    @cython.inline
    @cython.exceptval(check=False)
    def _find(self, token: cython.ulonglong) -> cython.ulonglong:
        """Return the slot that holds the token, or the empty one where it belongs."""
        slot: cython.ulonglong = self._first_slot(token)
        while self._keys[3 * slot] != token and self._keys[3 * slot]:
            slot = slot + 1 if slot + 1 < self._slots else 0
        return slot

    @cython.cfunc
    def _copy_counts(self, hashes: cython.p_ulonglong, size: cython.Py_ssize_t, found: cython.p_uint) -> None:
        at: cython.Py_ssize_t
        cell: cython.int
        slot: cython.ulonglong
        for at in range(-_PREFETCH_DISTANCE, size):
            if cython.compiled and at + _PREFETCH_DISTANCE < size:
                slot = self._first_slot(hashes[at + _PREFETCH_DISTANCE])
                prefetch(cython.address(self._keys[0]), 3 * slot)
                prefetch(cython.address(self._keys[0]), 3 * slot + 8)  # The next cache line.
            if at < 0:
                continue
            slot = self._find(hashes[at] | 1)
            if self._keys[3 * slot]:
                for cell in range(4):
                    found[4 * at + cell] = self._counts[6 * slot + 2 + cell]

    @cython.cfunc
    @cython.inline
    @cython.exceptval(check=False)
    def _own_slot(self, token: cython.ulonglong) -> cython.ulonglong:
        slot: cython.ulonglong = self._find(token)
        if not self._keys[3 * slot]:
            if self._base is not None:
                self._copy_slot(slot, self._base, self._base._find(token))
            self._keys[3 * slot] = token
            self._taken += 1
        return slot

    @cython.cfunc
    @cython.inline
    @cython.exceptval(check=False)
    def _copy_slot(
        self, slot: cython.ulonglong, other: TokenCounts, other_slot: cython.ulonglong
    ) -> cython.void:
        cell: cython.int
        for cell in range(3):
            self._keys[3 * slot + cell] = other._keys[3 * other_slot + cell]

    @cython.cfunc
    @cython.inline
    @cython.exceptval(check=False)
    def _add(self, cell: cython.ulonglong, amount: cython.longlong) -> cython.void:
        # The total is below zero only if the token was pruned before its lesson was unlearned.
        total: cython.longlong = self._counts[cell] + amount
        self._counts[cell] = min(max(total, 0), _MAX_COUNT)

    @cython.cfunc
    def _grow(self, more: cython.ulonglong) -> None:
        larger = TokenCounts(_empty_table(3 * (self._taken + more)))
        larger._copy_from(self, 0, None)
        self._use(larger.memory)

    @cython.cfunc
    def _copy_from(
        self, other: TokenCounts, min_messages: cython.uint, unless_in: TokenCounts | None
    ) -> None:
        slot: cython.ulonglong
        token: cython.ulonglong
        for slot in range(other._slots):
            token = other._keys[3 * slot]
            if other._counts[6 * slot + 2] + other._counts[6 * slot + 3] < min_messages or not token:
                continue
            if unless_in is None or not unless_in._keys[3 * unless_in._find(token)]:
                self._copy_slot(self._find(token), other, slot)
                self._taken += 1
