# cython: boundscheck=False, wraparound=False, initializedcheck=False
"""Cuts text into words and collects their keyed 64-bit hashes, without making a string of any.

The two lowest bits of a hash say where its token stood: see SEEN and HEAD.
"""

from __future__ import annotations

from enum import IntEnum
from mmap import MAP_PRIVATE, mmap

import cython

from spamicity.message import letters
from spamicity.message.fields import LONGEST_VALUE, decoded

COMPILED = cython.compiled

SEEN = 1  # Clear on a word that the reader is not shown. With it set, the hash is the visible word's.
HEAD = 2  # Set on what is not the text: headers, links, markup and parts.

_MASK = cython.declare(cython.ulonglong, 0xFFFFFFFFFFFFFFFF)
_ODD = cython.declare(cython.ulonglong, 0x9E3779B97F4A7C15)
_LONGEST_WORD = cython.declare(cython.int, 30)
_LONGEST_SHAPE = cython.declare(cython.int, 60)
_LONGEST_VALUE = cython.declare(cython.int, LONGEST_VALUE)
_STEM_LENGTH = cython.declare(cython.int, 5)
_LINE_BREAK = cython.declare(cython.uint, 10)

_GAP = cython.declare(cython.uint, letters.GAP)
_LATIN = cython.declare(cython.uint, letters.LATIN)
_MIXED = cython.declare(cython.uint, letters.LATIN | letters.LOOKALIKE_SCRIPT)
_SINGLE = cython.declare(cython.uint, letters.SINGLE)
_INVISIBLE = cython.declare(cython.uint, letters.INVISIBLE)
_STYLED = cython.declare(cython.uint, letters.STYLED)
_SIGN = cython.declare(cython.uint, letters.SIGN)

# In place of an end offset, for tokens that are not words.
_WHOLE = cython.declare(cython.int, 0)
_SHAPE = cython.declare(cython.int, 0xFFFFFF)
_STEM = cython.declare(cython.int, 0xFFFFFE)
_MOST_SOURCES = cython.declare(cython.int, 0xFFF0)
_ORDER = cython.declare(cython.int, 0xFFFFFD)
_LONGEST_TEXT = cython.declare(cython.int, 0xFFFFFC)

# Most mail fits, and memory that is cleared for nothing pushes the model out of the cache.
_FIRST_CAPACITY = cython.declare(cython.int, 1024)
_MOST_FROM_A_WORD = cython.declare(cython.int, 8)


class Grain(IntEnum):
    """How finely text is cut. Each adds to the one before."""

    WORDS = 0
    PAIRS = 1
    SIGNS = 2  # Punctuation counts as words, and line breaks stand in pairs.
    STEMS = 3  # The start of each long word, which its other forms and misspellings share.


@cython.final
@cython.cclass
class _Alphabet:
    """For each code point met so far: its folded form << 8 | its kind."""

    _known: cython.uint[::1]
    _narrow: cython.uint[::1]  # The same for Latin-1, but never for "?".
    shapes: cython.uchar[::1]  # For the same characters, their marks in a shape.

    def __init__(self) -> None:
        self._known = memoryview(mmap(-1, 4 * 0x110000, MAP_PRIVATE)).cast("I")  # Untouched pages are free.
        self._narrow = memoryview(bytearray(4 * 256)).cast("I")
        self.shapes = memoryview(bytearray(256))

    @cython.cfunc
    @cython.inline
    @cython.exceptval(check=False)
    def entry(self, code: cython.uint) -> cython.uint:
        if not self._known[code]:
            self._look_up(code)
        return self._known[code]

    @cython.cfunc
    @cython.inline
    @cython.exceptval(check=False)
    def entry_at(self, narrow: cython.p_uchar, text: str, at: cython.Py_ssize_t) -> cython.uint:
        """`narrow` is `text` in Latin-1, with "?" for what is not. Reading it is three times as fast."""
        return self._narrow[narrow[at]] or self._wide_entry(text, at)

    @cython.cfunc
    @cython.exceptval(check=False)
    def _wide_entry(self, text: str, at: cython.Py_ssize_t) -> cython.uint:
        return self.entry(ord(text[at]))

    @cython.cfunc
    @cython.exceptval(check=False)
    def _look_up(self, code: cython.uint) -> cython.void:
        kind, folded = letters.classify(chr(code))
        self._known[code] = ord(folded) << 8 | kind
        if code < 256 and code != ord("?"):
            self._narrow[code] = self._known[code]
            self.shapes[code] = _shape_mark(code)


_alphabet = cython.declare(_Alphabet, _Alphabet())


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _step(state: cython.ulonglong, value: cython.ulonglong) -> cython.ulonglong:
    return (state ^ value) * _ODD & _MASK


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _stir(state: cython.ulonglong, value: cython.ulonglong) -> cython.ulonglong:
    """A step that also carries the high bits down, which a product alone never does."""
    return _step(state ^ state >> 32, value)


@cython.final
@cython.cclass
class TokenSet:
    """A message's tokens in the order met. Each remembers where it stood, so that it can be named."""

    place = cython.declare(cython.uint, visibility="public")  # The low bits of the tokens that come next.
    _key: cython.ulonglong
    _stop_words: frozenset[int] | None
    _repeats: cython.bint
    _count: cython.int
    _room: cython.int
    _capacity: cython.int
    _index_mask: cython.uint
    # Tokens are numbered from 1, so that 0 in the index means an empty slot.
    _hashes: cython.ulonglong[::1]
    _places: cython.ulonglong[::1]  # The source, start and end of each, packed.
    _index: cython.ushort[::1]
    _hash_view: memoryview
    _place_view: memoryview
    _sources: list[str | bytes]  # A field's name, then its text, and so on.

    def __init__(
        self, key: int, room: int, repeats: bool = False, stop_words: frozenset[int] | None = None
    ) -> None:
        """Tokens past about the first `room` (up to 8,000) are dropped. `repeats` keeps every occurrence."""
        self.place = SEEN
        self._key = key
        self._stop_words = stop_words
        self._repeats = repeats
        self._count = 0
        self._room = room
        self._sources = []
        self._reserve(_FIRST_CAPACITY)

    @property
    def hashes(self) -> memoryview:
        return self._hash_view[1 : self._count + 1]

    def name(self, position: cython.int) -> str:
        if not 0 <= position < self._count:
            raise IndexError(position)
        place: cython.ulonglong = self._places[position + 1]
        source: cython.int = place >> 48
        start: cython.int = place >> 24 & 0xFFFFFF
        end: cython.int = place & 0xFFFFFF
        field: str = _as_str(self._sources[source])
        text: str = _as_str(self._sources[source + 1])
        if end == _ORDER:
            return f"after {field}:{text}"
        if end == _SHAPE:
            return f"{field} shape:{_shape(text[start:])}"
        if end == _STEM:
            spelling = _folded(text[start : start + _STEM_LENGTH]) + "…"
        else:
            spelling = _spell(text[start:end]) if end else text[:100].lower()
        if not self._hashes[position + 1] & 1:
            field = "unseen"
        return f"{field}:{spelling}" if field else spelling

    @cython.ccall
    def add(self, field: str, text: str) -> None:
        """All of `text` as one token."""
        if not self._is_full():
            self._make_room()
            self._keep(_hash(self._seed(field, 1), text), self._note(field, text), 0, _WHOLE)

    def add_field(
        self, name: bytes, field: bytes, previous: bytes | None, shape: cython.bint, most: cython.int
    ) -> None:
        """A header field: that it follows `previous`, the shape of its value, and `most` words and pairs.

        A shape has runs of capitals, letters and digits as "A", "a" and "9". Received lines end at ";".
        """
        if self._is_full():
            return
        self._make_room()
        narrow: cython.p_uchar = field
        start: cython.Py_ssize_t = 1
        end: cython.Py_ssize_t = min(len(field), _LONGEST_VALUE)
        while start < end and narrow[start - 1] != ord(":"):
            start += 1
        while start < end and narrow[start] <= 32:
            start += 1
        while start < end and narrow[end - 1] <= 32:
            end -= 1
        text: str = narrow[:end].decode("latin-1")
        encoded: bytes
        if not text.isascii() or "=?" in text:
            text = decoded(field[start:end])
            encoded = text.encode("latin-1", "replace")
            narrow, start, end = encoded, 0, len(text)
        source: cython.int = self._note(name, text)
        seed: cython.ulonglong = _hash_name(self._key, name)
        if previous is not None:
            self._keep(_hash_name(_stir(seed, 6), previous), self._note(previous, name), 0, _ORDER)
        if shape:
            self._keep(_hash_shape(_stir(seed, 2), narrow, text, start, end), source, start, _SHAPE)
        if most:
            if name == b"received" and (semicolon := text.find(";")) >= 0:
                end = semicolon
            self._cut(source, _stir(seed, 3), narrow, text, start, end, most, 1)

    def add_words(self, field: str, text: str, most: cython.int, grain: cython.int) -> bool:
        """Cut `text` until it has given about `most` new tokens. Returns whether it was read to its end."""
        if self._is_full():
            return False
        encoded: bytes = text.encode("latin-1", "replace")
        size: cython.Py_ssize_t = min(len(text), _LONGEST_TEXT)
        return self._cut(self._note(field, text), self._seed(field, 3), encoded, text, 0, size, most, grain)

    @cython.cfunc
    def _cut(
        self,
        source: cython.int,
        seed: cython.ulonglong,
        narrow: cython.p_uchar,
        text: str,
        at: cython.Py_ssize_t,
        size: cython.Py_ssize_t,
        most: cython.int,
        grain: cython.int,
    ) -> cython.bint:
        enough: cython.int = min(self._count + most, self._room)
        alphabet: _Alphabet = _alphabet
        pairs: cython.bint = grain >= 1
        signs: cython.bint = grain >= 2
        stems: cython.bint = grain >= 3
        previous: cython.ulonglong = 0
        previous_start: cython.int = 0
        least_spaced: cython.int = 4
        word: cython.ulonglong
        stem: cython.ulonglong
        entry: cython.uint
        kinds: cython.uint
        start: cython.int
        end: cython.int
        while at < size and self._count < enough:
            entry = alphabet.entry_at(narrow, text, at)
            start = at
            at += 1
            if entry & (_GAP | _INVISIBLE) and not (signs and (entry & _SIGN or entry >> 8 == _LINE_BREAK)):
                continue
            self._make_room()
            word, kinds, stem = _step(seed, entry >> 8), entry, 0
            if not kinds & (_GAP | _SINGLE):
                while at < size:
                    entry = alphabet.entry_at(narrow, text, at)
                    if entry & (_GAP | _SINGLE):
                        break
                    if at - start == _STEM_LENGTH:
                        stem = word
                    kinds |= entry
                    word = _step(word, entry >> 8)
                    at += 1
                end = _end_of_spaced(text, start, size) if at - start == 1 and kinds & _LATIN else at
                if at - start > _LONGEST_WORD or kinds & (_STYLED | _INVISIBLE) or kinds & _MIXED == _MIXED:
                    plain = self._plain(text[start:at], kinds)
                    word, stem = _hash(seed, plain), _stem(seed, plain)
                elif end > at and end - start >= 2 * least_spaced - 1:
                    plain, at, least_spaced = _folded(text[start:end:2]), end, 2
                    word, stem = _hash(seed, plain), _stem(seed, plain)
                    self.add("disguise", "spaced-out letters")
            if kinds >> 8 != _LINE_BREAK or not kinds & _GAP:
                self._keep(word, source, start, at)
            if stems and stem:
                self._keep(_stir(stem, 5), source, start, _STEM)
            if pairs and previous:
                self._keep(_stir(_stir(previous, 4), word), source, previous_start, at)
            previous, previous_start = word, start
        return at == size

    @cython.cfunc
    def _plain(self, word: str, kinds: cython.uint) -> str:
        """The word without its disguise, which becomes a token of its own."""
        plain = _spell(word)
        if kinds & _STYLED:
            self.add("disguise", "styled letters")
        elif kinds & _MIXED == _MIXED:
            if plain != _folded(word):
                self.add("disguise", "look-alike letters")
        elif kinds & _LATIN and kinds & _INVISIBLE and "\xad" not in word and word[len(word) - 1].isalpha():
            self.add("disguise", "invisible characters")
        return plain[:_LONGEST_WORD]

    @cython.cfunc
    def _seed(self, field: str, form: cython.int) -> cython.ulonglong:
        return _stir(_hash(self._key, field), form)

    @cython.cfunc
    def _note(self, field: str | bytes, text: str | bytes) -> cython.int:
        self._sources.append(field)
        self._sources.append(text)
        return len(self._sources) - 2

    @cython.cfunc
    @cython.inline
    def _is_full(self) -> cython.bint:
        return self._count >= self._room or len(self._sources) > _MOST_SOURCES

    @cython.cfunc
    @cython.inline
    def _make_room(self) -> cython.void:
        if self._count + _MOST_FROM_A_WORD >= self._capacity:
            self._reserve(2 * self._capacity)

    @cython.cfunc
    def _reserve(self, capacity: cython.int) -> None:
        hashes = memoryview(bytearray(8 * capacity)).cast("Q")
        places = memoryview(bytearray(8 * capacity)).cast("Q")
        if self._count:
            hashes[: self._capacity], places[: self._capacity] = self._hash_view, self._place_view
        self._hashes = self._hash_view = hashes
        self._places = self._place_view = places
        self._index = memoryview(bytearray(16 * capacity)).cast("H")
        self._capacity, self._index_mask = capacity, 8 * capacity - 1
        number: cython.int
        for number in range(1, self._count + 1):
            self._index[self._slot_of(self._hashes[number])] = number

    @cython.cfunc
    @cython.inline
    @cython.exceptval(check=False)
    def _slot_of(self, token: cython.ulonglong) -> cython.uint:
        """Where the index has the token, or room for it."""
        self._hashes[0] = token  # An empty slot then matches too, and the loop needs only one test.
        slot: cython.uint = token >> 40 & self._index_mask
        while (self._hashes[self._index[slot]] ^ token) > 1:
            slot = slot + 1 & self._index_mask
        return slot

    @cython.cfunc
    @cython.inline
    @cython.exceptval(check=False)
    def _keep(
        self, state: cython.ulonglong, source: cython.ulonglong, start: cython.ulonglong, end: cython.int
    ) -> cython.void:
        token: cython.ulonglong = _stir(state, self._key) >> 2 << 2 | self.place
        if self._stop_words is not None and token in self._stop_words:
            return
        # Whether a token is new cannot be predicted, so it is written either way, without a branch.
        slot: cython.uint = self._slot_of(token)
        number: cython.int = self._count + 1
        is_new: cython.int = self._index[slot] == 0
        self._hashes[number] = token
        self._places[number] = source << 48 | start << 24 | end
        self._index[slot] += is_new * number
        self._count += is_new | self._repeats


@cython.cfunc
def _end_of_spaced(text: str, start: cython.int, text_end: cython.int) -> cython.int:
    """Where the lone letters end that follow one another at one and the same gap, as in "f.r.e.e"."""
    size: cython.int = min(text_end, start + 2 * _LONGEST_WORD)
    end: cython.int = start + 1
    while (
        end + 1 < size
        and ord(text[end]) == ord(text[start + 1]) != _LINE_BREAK
        and _alphabet.entry(ord(text[end + 1])) & _LATIN
        and (end + 2 == text_end or _alphabet.entry(ord(text[end + 2])) & (_GAP | _SINGLE))
        and _alphabet.entry(ord(text[end])) & _GAP
    ):
        end += 2
    return end


@cython.cfunc
def _hash(state: cython.ulonglong, text: str) -> cython.ulonglong:
    character: cython.Py_UCS4
    for character in text:
        state = _step(state, _alphabet.entry(ord(character)) >> 8)
    return state


@cython.cfunc
def _hash_name(state: cython.ulonglong, name: bytes) -> cython.ulonglong:
    byte: cython.uchar
    for byte in name:
        state = _step(state, byte)
    return state


@cython.cfunc
def _hash_shape(
    state: cython.ulonglong,
    narrow: cython.p_uchar,
    text: str,
    start: cython.Py_ssize_t,
    end: cython.Py_ssize_t,
) -> cython.ulonglong:
    last: cython.uint = 0
    at: cython.Py_ssize_t
    for at in range(start, min(end, start + _LONGEST_SHAPE)):
        mark: cython.uint = _alphabet.shapes[narrow[at]] or _shape_mark(ord(text[at]))
        state = _step(state, mark) if mark != last else state
        last = mark
    return state


@cython.cfunc
def _as_str(text: str | bytes) -> str:
    return text.decode("ascii") if isinstance(text, bytes) else text


@cython.cfunc
def _stem(seed: cython.ulonglong, word: str) -> cython.ulonglong:
    return _hash(seed, word[:_STEM_LENGTH]) if len(word) > _STEM_LENGTH else 0


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _shape_mark(code: cython.uint) -> cython.uint:
    if ord("A") <= code <= ord("Z"):
        return ord("A")
    if ord("0") <= code <= ord("9"):
        return ord("9")
    return max(code, ord(" ")) if _alphabet.entry(code) & _GAP else ord("a")


@cython.cfunc
def _shape(text: str) -> str:
    marks = [chr(_shape_mark(ord(character))) for character in text[:_LONGEST_SHAPE]]
    return "".join([mark for at, mark in enumerate(marks) if not at or mark != marks[at - 1]])


@cython.cfunc
def _folded(text: str) -> str:
    if text.isascii():
        return text.lower()
    entries = [_alphabet.entry(ord(character)) for character in text]
    return "".join([chr(entry >> 8) for entry in entries if not entry & _INVISIBLE])


@cython.cfunc
def _spell(text: str) -> str:
    """A word or two in plain letters."""
    if text.isascii() and text.isprintable() and "  " not in text:
        return text[:200].lower()
    if len(text) > 200:
        text = text[:100] + " " + text[len(text) - 100 :]
    words = text.replace("\n", " ¶ ").split()
    return _folded(" ".join([word if word.isascii() else letters.unmasked(word) for word in words]))
