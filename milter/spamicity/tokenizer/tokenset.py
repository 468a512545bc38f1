# cython: boundscheck=False, wraparound=False
"""This module stores a message's tokens as keyed 64-bit hashes, without making a string of any.

Tokens are first offered, which only writes them at the end of two arrays. `commit` then drops the repeats.
"""

from __future__ import annotations

import cython

from spamicity.tokenizer.naming import name_of
from spamicity.tokenizer.spelling import Respeller

if cython.compiled:
    from cython.cimports.spamicity.tokenizer.bits import MAX_SOURCES, stir, unpack
    from cython.cimports.spamicity.util.pointers import as_hashes, as_uints
else:
    from spamicity.tokenizer.bits import MAX_SOURCES, stir, unpack
    from spamicity.util.pointers import as_hashes, as_uints

COMPILED = cython.compiled

# A token's section is in the two lowest bits of its hash. The classifier expects them in this order.
# A hidden word's hash differs from that of the same visible word only in the lowest bit.
SECTIONS = TEXT, HEADERS, HIDDEN = 1, 3, 0

# Most mail fits, and memory that is cleared for nothing pushes the model out of the cache.
_FIRST_CAPACITY = cython.declare(cython.int, 1024)
_MAX_TOKENS_PER_WORD = cython.declare(cython.int, 8)


@cython.final
@cython.cclass
class TokenSet:
    """A TokenSet holds tokens in the order met, each with its position so that it can be named."""

    def __init__(
        self, key: int, limit: int, repeats: bool = False, stop_words: frozenset[int] | None = None
    ) -> None:
        """Tokens past about the first `limit` are dropped. `repeats` keeps every occurrence."""
        self.key, self.limit, self._keeps_repeats, self._stop_words = key, limit, repeats, stop_words
        self._section = TEXT
        self.count = self.offered = 0
        # A field's name, then its text, and so on. A number is the offset of a name in `header_text`.
        self.sources: list[str | int] = []
        self.header_text = ""
        self.field_starts: list[int] = []  # A field's number, then that of its first token, and so on.
        self._field = -1
        self.is_encrypted = False  # If so, the tokens do not cover all that the recipient sees.
        self.respeller: Respeller | None = None  # It is made for the first word that needs it.
        self._allocate(_FIRST_CAPACITY)

    @property
    def hashes(self) -> bytes:
        """The hashes of all tokens, with eight bytes for each."""
        memory: cython.p_char = self._memory[0]
        return bytes(memory[: 8 * self.count])

    def __len__(self) -> int:
        return self.count

    def start_section(self, section: int) -> None:
        """Put all further tokens in this section."""
        assert SECTIONS.index(section) > SECTIONS.index(self._section), "the sections are out of order"
        self._section = section

    @cython.ccall
    def start_field(self, field: cython.int) -> cython.void:
        """Put all further tokens in this field (see fields.py)."""
        if field != self._field:
            self._field = field
            self.field_starts.append(field)
            self.field_starts.append(self.count)

    @cython.ccall
    def name(self, number: cython.int) -> str:
        """Return the name by which the token with this number is shown."""
        if not 0 <= number < self.count:
            raise IndexError(number)
        source, form, start, end = unpack(self.positions[number])
        field = self.sources[source] if self.states[number] & 1 else "unseen"
        return name_of(form, field, cython.cast(str, self.sources[source + 1]), start, end, self.header_text)

    def named(self, contributions: list[tuple[int, float]], scale: cython.double) -> list[tuple[str, float]]:
        """Replace each token's number with its name, and scale its contribution."""
        return [(self.name(number), scale * contribution) for number, contribution in contributions]

    @cython.cfunc
    @cython.exceptval(-1, check=True)
    def add_source(self, field: str | int, text: str) -> cython.int:
        """Keep a text that tokens are made from, and return the number by which positions refer to it."""
        self.sources.append(field)
        self.sources.append(text)
        return len(self.sources) - 2

    @cython.cfunc
    @cython.exceptval(-1, check=True)
    def is_full(self) -> cython.bint:
        return self.count >= self.limit or len(self.sources) > MAX_SOURCES

    @cython.cfunc
    @cython.exceptval(-1, check=True)
    def make_room(self) -> cython.Py_ssize_t:
        """Make room for one word's tokens. Return the value of `offered` at which to call this again."""
        assert self.offered <= self.capacity, "tokens were offered without room"
        if self.offered + _MAX_TOKENS_PER_WORD >= self.capacity:
            self._allocate(2 * self.capacity)
        return self.capacity - _MAX_TOKENS_PER_WORD

    @cython.cfunc
    @cython.exceptval(check=False)
    def commit(self) -> cython.void:
        """Turn the offered hash states into tokens, and close up over repeats and stop words."""
        count: cython.Py_ssize_t = self.count
        states, positions, index, keeps_repeats = (
            self.states,
            self.positions,
            self._index,
            self._keeps_repeats,
        )
        key: cython.ulonglong = self.key
        section: cython.ulonglong = self._section
        capacity: cython.uint = self.capacity
        at: cython.Py_ssize_t
        for at in range(count, self.offered):
            token: cython.ulonglong = stir(states[at], key) >> 2 << 2 | section
            if self._stop_words is not None and token in self._stop_words:
                continue
            states[count], positions[count] = token, positions[at]
            count += _insert(index, capacity, token) | keeps_repeats
        self.count = self.offered = count

    @cython.cfunc
    def _allocate(self, capacity: cython.int) -> None:
        states, positions, index = bytearray(8 * capacity), bytearray(8 * capacity), bytearray(16 * capacity)
        if self.offered:
            states[: 8 * self.capacity], positions[: 8 * self.capacity], _ = self._memory
        self._memory: tuple[bytearray, bytearray, bytearray] = states, positions, index
        self.states, self.positions, self._index = as_hashes(states), as_hashes(positions), as_uints(index)
        self.capacity: int = capacity
        number: cython.int
        for number in range(self.count):
            _insert(self._index, capacity, self.states[number])


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _insert(index: cython.p_uint, capacity: cython.uint, token: cython.ulonglong) -> cython.bint:
    """Add a token to the index, and return whether it was new. Its high bits choose the slot."""
    mask: cython.uint = 4 * capacity - 1  # There are four slots for each token.
    fingerprint: cython.uint = (
        token if cython.compiled else token & 0xFFFFFFFF
    ) | 1  # Zero means a free slot.
    slot: cython.uint = token >> 40 & mask
    while min(index[slot], index[slot] ^ fingerprint):  # Another token has the slot.
        slot = slot + 1 & mask
    was_free: cython.bint = index[slot] == 0
    index[slot] = fingerprint
    return was_free
