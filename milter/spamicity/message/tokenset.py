# cython: boundscheck=False, wraparound=False, initializedcheck=False
"""Cuts text into words and collects their keyed 64-bit hashes, without making a string of any."""

from __future__ import annotations

from mmap import MAP_PRIVATE, mmap

import cython

from spamicity.message import letters

COMPILED = cython.compiled

_MASK = cython.declare(cython.ulonglong, 0xFFFFFFFFFFFFFFFF)
_ODD = cython.declare(cython.ulonglong, 0x9E3779B97F4A7C15)
_LONGEST_WORD = cython.declare(cython.int, 30)
_LONGEST_SHAPE = cython.declare(cython.int, 60)

_GAP = cython.declare(cython.uint, letters.GAP)
_LATIN = cython.declare(cython.uint, letters.LATIN)
_MIXED = cython.declare(cython.uint, letters.LATIN | letters.LOOKALIKE_SCRIPT)
_SINGLE = cython.declare(cython.uint, letters.SINGLE)
_INVISIBLE = cython.declare(cython.uint, letters.INVISIBLE)
_STYLED = cython.declare(cython.uint, letters.STYLED)

# In place of an end offset, for tokens that are not words.
_WHOLE = cython.declare(cython.int, 0)
_SHAPE = cython.declare(cython.int, -1)


@cython.final
@cython.cclass
class _Alphabet:
    """For each code point met so far: its folded form << 8 | its kind."""

    _known: cython.uint[::1]

    def __init__(self) -> None:
        self._known = memoryview(mmap(-1, 4 * 0x110000, MAP_PRIVATE)).cast("I")  # Untouched pages are free.

    @cython.cfunc
    @cython.inline
    @cython.exceptval(check=False)
    def entry(self, code: cython.uint) -> cython.uint:
        if not self._known[code]:
            self._look_up(code)
        return self._known[code]

    @cython.cfunc
    @cython.exceptval(check=False)
    def _look_up(self, code: cython.uint) -> cython.bint:
        kind, folded = letters.classify(chr(code))
        self._known[code] = ord(folded) << 8 | kind
        return True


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

    _key: cython.ulonglong
    _repeats: cython.bint
    _count: cython.int
    _room: cython.int
    _index_mask: cython.uint
    _hashes: cython.ulonglong[::1]
    _places: cython.int[::1]
    _index: cython.ushort[::1]
    _hash_view: memoryview
    _sources: list[str]  # A field's name, then its text, and so on.

    def __init__(self, key: int, room: int, repeats: bool) -> None:
        """Tokens past the first `room` (below 65,536) are dropped. `repeats` keeps every occurrence."""
        self._key = key
        self._repeats = repeats
        self._count = 0
        self._room = room
        index_size = 2 << room.bit_length()
        self._index_mask = index_size - 1
        self._hashes = self._hash_view = memoryview(bytearray(8 * room)).cast("Q")
        self._places = memoryview(bytearray(12 * room)).cast("i")
        self._index = memoryview(bytearray(2 * index_size)).cast("H")
        self._sources = []

    @property
    def hashes(self) -> memoryview:
        return self._hash_view[: self._count]

    def name(self, position: cython.int) -> str:
        if not 0 <= position < self._count:
            raise IndexError(position)
        source: cython.int = self._places[3 * position]
        end: cython.int = self._places[3 * position + 2]
        field: str = self._sources[source]
        text: str = self._sources[source + 1]
        if end == _SHAPE:
            return f"{field} shape:{_shape(text)}"
        spelling = _spell(text[self._places[3 * position + 1] : end]) if end else text[:100].lower()
        return f"{field}:{spelling}" if field else spelling

    def add(self, field: str, text: str) -> None:
        """All of `text` as one token."""
        self._keep(_hash(self._seed(field, 1), text), self._note(field, text), 0, _WHOLE)

    def add_shape(self, field: str, text: str) -> None:
        """The start of `text` as one token, with each run of letters as "a" and of digits as "9"."""
        state: cython.ulonglong = self._seed(field, 2)
        last: cython.uint = 0
        at: cython.int
        for at in range(min(len(text), _LONGEST_SHAPE)):
            mark: cython.uint = _shape_mark(ord(text[at]))
            state = _step(state, mark) if mark != last else state
            last = mark
        self._keep(state, self._note(field, text), 0, _SHAPE)

    def add_words(self, field: str, text: str, most: cython.int) -> None:
        """The first `most` words of `text`, and each adjacent pair of them."""
        source: cython.int = self._note(field, text)
        seed: cython.ulonglong = self._seed(field, 3)
        size: cython.int = len(text)
        at: cython.int = 0
        previous: cython.ulonglong = 0
        previous_start: cython.int = 0
        word: cython.ulonglong
        entry: cython.uint
        kinds: cython.uint
        start: cython.int
        while at < size and most > 0:
            entry = _alphabet.entry(ord(text[at]))
            start = at
            at += 1
            if entry & (_GAP | _INVISIBLE):
                continue
            word, kinds = _step(seed, entry >> 8), entry
            while at < size and not kinds & _SINGLE:
                entry = _alphabet.entry(ord(text[at]))
                if entry & (_GAP | _SINGLE):
                    break
                kinds |= entry
                word = _step(word, entry >> 8)
                at += 1
            if at - start > _LONGEST_WORD or kinds & (_STYLED | _INVISIBLE) or kinds & _MIXED == _MIXED:
                word = _hash(seed, self._plain(text[start:at], kinds))
            self._keep(word, source, start, at)
            if previous:
                self._keep(_stir(_stir(previous, 4), word), source, previous_start, at)
            previous, previous_start = word, start
            most -= 1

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
    def _note(self, field: str, text: str) -> cython.int:
        self._sources.append(field)
        self._sources.append(text)
        return len(self._sources) - 2

    @cython.cfunc
    @cython.inline
    @cython.exceptval(check=False)
    def _keep(
        self, state: cython.ulonglong, source: cython.int, start: cython.int, end: cython.int
    ) -> cython.bint:
        count: cython.int = self._count
        if count == self._room:
            return False
        token: cython.ulonglong = _stir(state, self._key) | 1  # Zero marks an empty slot in the tallies.
        if not self._repeats:
            slot: cython.uint = token >> 40 & self._index_mask
            while self._index[slot]:
                if self._hashes[self._index[slot] - 1] == token:
                    return False
                slot = slot + 1 & self._index_mask
            self._index[slot] = count + 1
        self._hashes[count] = token
        self._places[3 * count] = source
        self._places[3 * count + 1] = start
        self._places[3 * count + 2] = end
        self._count = count + 1
        return True


@cython.cfunc
def _hash(state: cython.ulonglong, text: str) -> cython.ulonglong:
    at: cython.Py_ssize_t
    for at in range(len(text)):
        state = _step(state, _alphabet.entry(ord(text[at])) >> 8)
    return state


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _shape_mark(code: cython.uint) -> cython.uint:
    return ord("9") if ord("0") <= code <= ord("9") else code if _alphabet.entry(code) & _GAP else ord("a")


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
    if len(text) > 200:
        text = text[:100] + " " + text[len(text) - 100 :]
    words = text.split()
    return _folded(" ".join(words if text.isascii() else [letters.unmasked(word) for word in words]))
