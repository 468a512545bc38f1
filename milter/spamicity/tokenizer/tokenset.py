# cython: boundscheck=False, wraparound=False, initializedcheck=False
"""Cuts text into words and collects their keyed 64-bit hashes, without making a string of any.

The two lowest bits of a hash say where its token stood: see SEEN and HEAD.
"""

from __future__ import annotations

from enum import IntEnum
from mmap import MAP_PRIVATE, mmap

import cython

from spamicity.mail.headers import MAX_VALUE_LENGTH, Headers, decoded
from spamicity.tokenizer import letters
from spamicity.tokenizer.naming import MAX_TEXT_LENGTH, STEM_LENGTH, Make, folded, name_of, spelt

if cython.compiled:
    from cython.cimports.spamicity.util.pointers import as_hashes, as_uints
else:
    from spamicity.util.pointers import as_hashes, as_uints

COMPILED = cython.compiled

SEEN = 1  # Clear on a word that the reader is not shown. With it set, the hash is the visible word's.
HEAD = 2  # Set on what is not the text: headers, links, markup and parts.

_MASK = cython.declare(cython.ulonglong, 0xFFFFFFFFFFFFFFFF)
_LOW_BITS = cython.declare(cython.ulonglong, 0xFFFFFFFF)
_ZERO = cython.declare(bytearray, bytearray(1))  # Repeating it is faster than calling the type.
_ODD = cython.declare(cython.ulonglong, 0x9E3779B97F4A7C15)
_MAX_WORD_LENGTH = cython.declare(cython.int, 30)
_MAX_SHAPE_LENGTH = cython.declare(cython.int, 60)
_MAX_VALUE_LENGTH = cython.declare(cython.int, MAX_VALUE_LENGTH)
_STEM_LENGTH = cython.declare(cython.int, STEM_LENGTH)
_LINE_BREAK = cython.declare(cython.uint, 10)

_GAP = cython.declare(cython.uint, letters.GAP)
_LATIN = cython.declare(cython.uint, letters.LATIN)
_MIXED = cython.declare(cython.uint, letters.LATIN | letters.LOOKALIKE_SCRIPT)
_SINGLE = cython.declare(cython.uint, letters.SINGLE)
_INVISIBLE = cython.declare(cython.uint, letters.INVISIBLE)
_STYLED = cython.declare(cython.uint, letters.STYLED)
_SIGN = cython.declare(cython.uint, letters.SIGN)

_WORDS = cython.declare(cython.int, Make.WORDS)
_WHOLE = cython.declare(cython.int, Make.WHOLE)
_SHAPE = cython.declare(cython.int, Make.SHAPE)
_STEM = cython.declare(cython.int, Make.STEM)
_ORDER = cython.declare(cython.int, Make.ORDER)
_MAX_SOURCES = cython.declare(cython.int, 0xFFF0)
_MAX_TEXT_LENGTH = cython.declare(cython.int, MAX_TEXT_LENGTH)

_MAX_NAMES = cython.declare(cython.int, 100)
_MAX_HOPS = cython.declare(cython.int, 10)
# Characters in the different words of one message that are respelt. Later words keep their look-alikes.
MAX_RESPELT = 20_000

# Most mail fits, and memory that is cleared for nothing pushes the model out of the cache.
_FIRST_CAPACITY = cython.declare(cython.int, 1024)
_MAX_FROM_A_WORD = cython.declare(cython.int, 8)


class Grain(IntEnum):
    """How finely text is cut. Each adds to the one before."""

    WORDS = 0
    PAIRS = 1
    SIGNS = 2  # Punctuation counts as words, and line breaks stand in pairs.
    STEMS = 3  # The start of each long word, which its other forms and misspellings share.


class Treatment(IntEnum):
    """What is taken of a header field. Of each name only the first field counts."""

    FULL = 0  # Which field it follows, the shape of its value, and its words and pairs.
    HOP = 1  # The same, with words up to ";". Later fields give their words too.
    WORDLESS = 2
    NAMED = 3  # Only which field it follows.
    SKIPPED = 4


_PAIRS = cython.declare(cython.int, Grain.PAIRS)
_SIGNS = cython.declare(cython.int, Grain.SIGNS)
_STEMS = cython.declare(cython.int, Grain.STEMS)
_HOP = cython.declare(cython.int, Treatment.HOP)
_WORDLESS = cython.declare(cython.int, Treatment.WORDLESS)
_NAMED = cython.declare(cython.int, Treatment.NAMED)
_SKIPPED = cython.declare(cython.int, Treatment.SKIPPED)


@cython.final
@cython.cclass
class _Alphabet:
    """For each code point met so far: its folded form << 8 | its kind, which is never 0."""

    _known: cython.uint[::1]
    _narrow: cython.uint[::1]  # The same for Latin-1, but never for "?".
    shapes: cython.uchar[::1]  # The marks of ASCII in a shape.

    def __init__(self) -> None:
        self._known = memoryview(mmap(-1, 4 * 0x110000, MAP_PRIVATE)).cast("I")  # Untouched pages are free.
        self._narrow = memoryview(bytearray(4 * 256)).cast("I")
        self.shapes = memoryview(bytearray(letters.ASCII_MARKS))

    @cython.cfunc
    @cython.inline
    @cython.exceptval(0, check=False)
    def entry(self, code: cython.uint) -> cython.uint:
        if not self._known[code]:
            self._look_up(code)
        return self._known[code]

    @cython.cfunc
    @cython.inline
    @cython.exceptval(0, check=False)
    def entry_at(self, narrow: cython.p_uchar, text: str, at: cython.Py_ssize_t) -> cython.uint:
        """`narrow` is `text` in Latin-1, with "?" for what is not. Reading it is three times as fast."""
        return self._narrow[narrow[at]] or self._wide_entry(text, at)

    @cython.cfunc
    @cython.exceptval(0, check=False)
    def _wide_entry(self, text: str, at: cython.Py_ssize_t) -> cython.uint:
        return self.entry(ord(text[at]))

    @cython.cfunc
    def _look_up(self, code: cython.uint) -> cython.void:
        kind, twin = letters.classify(chr(code))
        self._known[code] = ord(twin) << 8 | kind
        if code < 256 and code != ord("?"):
            self._narrow[code] = self._known[code]


_alphabet = cython.declare(_Alphabet, _Alphabet())


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _step(state: cython.ulonglong, value: cython.ulonglong) -> cython.ulonglong:
    return (state ^ value) * _ODD if cython.compiled else (state ^ value) * _ODD & _MASK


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
    _offered: cython.Py_ssize_t  # Those past `_count` may be repeats, until `_settle` has seen them.
    _room: cython.int
    _capacity: cython.int
    _hashes: cython.p_ulonglong
    _places: cython.p_ulonglong  # The source, make, start and end of each, packed.
    _index: cython.p_uint
    _memory: tuple[bytearray, bytearray, bytearray]
    # A field's name, then its text, and so on. A number is the offset of a name in `_head`.
    _sources: list[str | int]
    _head: str
    _respelt: dict[str, tuple[str, str]]  # For each word met: its plain spelling, and its disguise if any.
    _respelt_size: cython.Py_ssize_t

    def __init__(
        self, key: int, room: int, repeats: bool = False, stop_words: frozenset[int] | None = None
    ) -> None:
        """Tokens past about the first `room` (up to 8,000) are dropped. `repeats` keeps every occurrence."""
        self.place = SEEN
        self._key = key
        self._stop_words = stop_words
        self._repeats = repeats
        self._count = self._offered = 0
        self._room = room
        self._sources, self._head = [], ""
        self._respelt, self._respelt_size = {}, 0
        self._reserve(_FIRST_CAPACITY)

    @property
    def hashes(self) -> bytes:
        """Eight bytes for each token."""
        memory: bytearray = self._memory[0]
        packed: cython.p_char = memory
        return bytes(packed[: 8 * self._count])

    def __len__(self) -> int:
        return self._count

    @cython.ccall
    def name(self, position: cython.int) -> str:
        if not 0 <= position < self._count:
            raise IndexError(position)
        return name_of(self._places[position], self._hashes[position] & 1 != 0, self._sources, self._head)

    def named(self, shares: list[tuple[int, float]], scale: cython.double) -> list[tuple[str, float]]:
        """With each position replaced by its token's name, and each share scaled."""
        return [(self.name(position), scale * share) for position, share in shares]

    @cython.ccall
    def add(self, field: str, text: str) -> None:
        """All of `text` as one token."""
        if not self._is_full():
            self._make_room()
            self._offer(_hash(self._seed(field, 1), text), self._note(field, text), _WHOLE, 0, 0, True)
            self._settle()

    def add_head(self, head: Headers, treatments: bytearray, most: cython.int) -> None:
        """`treatments` has a Treatment for each field, and one may give `most` words and pairs."""
        message: bytes = head.message
        raw: cython.p_uchar = message
        offsets: cython.p_uint = as_uints(head.offsets)
        encoded: bytearray = head.encoded()
        self._head = raw[: offsets[2 * len(encoded)]].decode("latin-1")
        memory: bytearray = _ZERO * (8 * _MAX_NAMES + 8)
        seeds_met: cython.p_ulonglong = as_hashes(memory)
        names: cython.int = 0
        hops: cython.int = 0
        previous: cython.int = 0
        previous_end: cython.int = 0
        at: cython.int
        for at in range(min(len(encoded), len(treatments))):
            start: cython.int = offsets[2 * at]
            name_end: cython.int = start + offsets[2 * at + 1]
            treatment: cython.int = treatments[at]
            seed: cython.ulonglong = _hash_name(self._key, raw, start, name_end)
            seeds_met[names] = seed
            met: cython.int = 0
            while seeds_met[met] != seed:
                met += 1
            if met == _MAX_NAMES or self._is_full():
                return
            is_first: cython.bint = met == names
            names += is_first
            hops += not is_first and treatment == _HOP
            if treatment == _SKIPPED or not (is_first or (treatment == _HOP and hops < _MAX_HOPS)):
                continue
            self._make_room()
            source: cython.int = self._note(start, self._head)
            if is_first:
                order: cython.ulonglong = _stir(seed, 6)
                order = (
                    _hash_name(order, raw, previous, previous_end) if previous_end else _hash(order, "first")
                )
                self._offer(order, source, _ORDER, previous, previous_end, True)
                previous, previous_end = start, name_end
            if treatment != _NAMED:
                end: cython.int = offsets[2 * at + 2]
                end = min(end, start + _MAX_VALUE_LENGTH)
                self._add_value(source, seed, raw, name_end, end, encoded[at] != 0, is_first, treatment, most)
            self._settle()

    @cython.cfunc
    def _add_value(
        self,
        source: cython.int,
        seed: cython.ulonglong,
        narrow: cython.p_uchar,
        start: cython.int,
        end: cython.int,
        is_encoded: cython.bint,
        has_shape: cython.bint,
        treatment: cython.int,
        most: cython.int,
    ) -> cython.void:
        start = min(start, end)  # The name alone may be past the limit.
        while start < end and narrow[start - 1] != ord(":"):
            start += 1
        while start < end and narrow[start] <= 32:
            start += 1
        while start < end and narrow[end - 1] <= 32:
            end -= 1
        text: str = self._head
        twin: bytes
        if is_encoded:
            self._sources[source + 1] = text = decoded(narrow[start:end])
            twin = text.encode("latin-1", "replace")
            narrow, start, end = twin, 0, len(text)
        if has_shape:
            stop: cython.int = min(end, start + _MAX_SHAPE_LENGTH)
            self._offer(
                _hash_shape(_stir(seed, 2), narrow, text, start, stop), source, _SHAPE, start, stop, True
            )
        if treatment == _HOP and (semicolon := text.find(";", start, end)) >= 0:
            end = semicolon
        if treatment != _WORDLESS:
            self._cut(source, _stir(seed, 3), narrow, text, start, end, most, _PAIRS)

    def add_words(self, field: str, text: str, most: cython.int, grain: cython.int) -> bool:
        """Cut `text` until it has given about `most` new tokens. Returns whether it was read to its end."""
        if self._is_full():
            return False
        encoded: bytes = text.encode("latin-1", "replace")
        size: cython.Py_ssize_t = min(len(text), _MAX_TEXT_LENGTH)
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
        self._settle()
        enough: cython.int = min(self._count + most, self._room)
        pause: cython.Py_ssize_t = 0
        alphabet: _Alphabet = _alphabet
        pairs: cython.bint = grain >= _PAIRS
        signs: cython.bint = grain >= _SIGNS
        stems: cython.bint = grain >= _STEMS
        previous: cython.ulonglong = 0
        previous_start: cython.int = 0
        least_spaced: cython.int = 4
        word: cython.ulonglong
        stem: cython.ulonglong
        entry: cython.uint
        kinds: cython.uint
        start: cython.int
        end: cython.int
        while at < size:
            if self._offered >= pause:
                self._settle()
                if self._count >= enough:
                    break
                self._make_room()
                pause = min(enough, self._capacity - _MAX_FROM_A_WORD)
            entry = alphabet.entry_at(narrow, text, at)
            start = at
            at += 1
            if entry & (_GAP | _INVISIBLE) and not (signs and (entry & _SIGN or entry >> 8 == _LINE_BREAK)):
                continue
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
                if (
                    at - start > _MAX_WORD_LENGTH
                    or kinds & (_STYLED | _INVISIBLE)
                    or kinds & _MIXED == _MIXED
                ):
                    plain = self._plain(text[start:at], kinds)
                    word, stem = _hash(seed, plain), _stem(seed, plain)
                elif end > at and end - start >= 2 * least_spaced - 1:
                    plain, at, least_spaced = folded(text[start:end:2]), end, 2
                    word, stem = _hash(seed, plain), _stem(seed, plain)
                    self.add("disguise", "spaced-out letters")
            # Which of the three a word gives cannot be predicted, so each is written, and may not count.
            self._offer(word, source, _WORDS, start, at, (kinds >> 8 != _LINE_BREAK) | (kinds & _GAP == 0))
            self._offer(_stir(stem, 5), source, _STEM, start, at, stems & (stem != 0))
            self._offer(
                _stir(_stir(previous, 4), word), source, _WORDS, previous_start, at, pairs & (previous != 0)
            )
            previous, previous_start = word, start
        self._settle()
        return at == size

    @cython.cfunc
    def _plain(self, word: str, kinds: cython.uint) -> str:
        """The word without its disguise, which becomes a token of its own."""
        if word.isascii():
            return spelt(word, 0, len(word))[:_MAX_WORD_LENGTH]
        if word not in self._respelt:
            if self._respelt_size > MAX_RESPELT:
                return folded(word[: 2 * _MAX_WORD_LENGTH])[:_MAX_WORD_LENGTH]
            self._respelt_size += len(word)
            self._respelt[word] = _respell(word, kinds)
        plain, disguise = self._respelt[word]
        if disguise:
            self.add("disguise", disguise)
        return plain

    @cython.cfunc
    def _seed(self, field: str, form: cython.int) -> cython.ulonglong:
        return _stir(_hash(self._key, field), form)

    @cython.cfunc
    def _note(self, field: str | int, text: str) -> cython.int:
        self._sources.append(field)
        self._sources.append(text)
        return len(self._sources) - 2

    @cython.cfunc
    @cython.inline
    def _is_full(self) -> cython.bint:
        return self._count >= self._room or len(self._sources) > _MAX_SOURCES

    @cython.cfunc
    @cython.inline
    def _make_room(self) -> cython.void:
        if self._offered + _MAX_FROM_A_WORD >= self._capacity:
            self._reserve(2 * self._capacity)

    @cython.cfunc
    def _reserve(self, capacity: cython.int) -> None:
        hashes, places, index = _ZERO * (8 * capacity), _ZERO * (8 * capacity), _ZERO * (16 * capacity)
        if self._offered:
            hashes[: 8 * self._capacity], places[: 8 * self._capacity], _ = self._memory
        self._memory = hashes, places, index
        self._hashes, self._places, self._index = as_hashes(hashes), as_hashes(places), as_uints(index)
        self._capacity = capacity
        number: cython.int
        for number in range(self._count):
            _is_new(self._index, capacity, self._hashes[number])

    @cython.cfunc
    @cython.inline
    @cython.exceptval(check=False)
    def _offer(
        self,
        state: cython.ulonglong,
        source: cython.ulonglong,
        make: cython.ulonglong,
        start: cython.ulonglong,
        end: cython.int,
        counts: cython.bint,
    ) -> cython.void:
        number: cython.Py_ssize_t = self._offered
        self._hashes[number] = state
        self._places[number] = source << 48 | make << 44 | start << 22 | end
        self._offered = number + counts

    @cython.cfunc
    @cython.exceptval(check=False)
    def _settle(self) -> cython.void:
        """Make tokens of what was offered, and close up over the repeats."""
        count: cython.Py_ssize_t = self._count
        hashes, places, index, repeats = self._hashes, self._places, self._index, self._repeats
        capacity: cython.uint = self._capacity
        key: cython.ulonglong = self._key
        place: cython.ulonglong = self.place
        at: cython.Py_ssize_t
        for at in range(count, self._offered):
            token: cython.ulonglong = _stir(hashes[at], key) >> 2 << 2 | place
            if self._stop_words is not None and token in self._stop_words:
                continue
            hashes[count], places[count] = token, places[at]
            count += _is_new(index, capacity, token) | repeats
        self._count = self._offered = count


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _is_new(index: cython.p_uint, capacity: cython.uint, token: cython.ulonglong) -> cython.bint:
    """Whether the index lacked the token, which it now has: its low bits, in a slot that others choose."""
    mask: cython.uint = 4 * capacity - 1  # Four slots for each token.
    mark: cython.uint = token & _LOW_BITS | 1
    slot: cython.uint = token >> 40 & mask
    while min(index[slot], index[slot] ^ mark):  # Neither free nor its own: one test, which seldom holds.
        slot = slot + 1 & mask
    was_free: cython.bint = index[slot] == 0
    index[slot] = mark
    return was_free


@cython.cfunc
def _respell(word: str, kinds: cython.uint) -> tuple[str, str]:
    """The word's plain spelling, and the name of its disguise if it has one."""
    plain, disguise = spelt(word, 0, len(word)), ""
    if kinds & _STYLED:
        disguise = "styled letters"
    elif kinds & _MIXED == _MIXED:
        if plain != folded(word):
            disguise = "look-alike letters"
    elif kinds & _LATIN and kinds & _INVISIBLE and "\xad" not in word and word[len(word) - 1].isalpha():
        disguise = "invisible characters"
    return plain[:_MAX_WORD_LENGTH], disguise


@cython.cfunc
def _end_of_spaced(text: str, start: cython.int, text_end: cython.int) -> cython.int:
    """Where the lone letters end that follow one another at one and the same gap, as in "f.r.e.e"."""
    size: cython.int = min(text_end, start + 2 * _MAX_WORD_LENGTH)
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
def _hash_name(
    state: cython.ulonglong, raw: cython.p_uchar, start: cython.int, end: cython.int
) -> cython.ulonglong:
    at: cython.int
    for at in range(start, end):
        state = _step(state, _alphabet.entry(raw[at]) >> 8)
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
    for at in range(start, end):
        code: cython.uint = narrow[at]
        is_ascii: cython.bint = code < 128 and (code != ord("?") or ord(text[at]) == code)
        mark: cython.uint = _alphabet.shapes[code] if is_ascii else ord(letters.shape_mark(text[at]))
        state = _step(state, mark) if mark != last else state
        last = mark
    return state


@cython.cfunc
def _stem(seed: cython.ulonglong, word: str) -> cython.ulonglong:
    return _hash(seed, word[:_STEM_LENGTH]) if len(word) > _STEM_LENGTH else 0
