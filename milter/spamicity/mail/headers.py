# cython: boundscheck=False, wraparound=False
"""This module splits a header block into fields as an MTA does (RFC 5322, 2.2), and decodes their values."""

from __future__ import annotations

import re

import cython
from fast_mail_parser import parse_email_tree

if cython.compiled:
    from cython.cimports.spamicity.util.pointers import as_uints, index_of
else:
    from spamicity.util.pointers import as_uints, index_of

MAX_VALUE_LENGTH = 4000
# The decoder's time grows with the cube of the number of unclosed encoded words in a line.
MAX_QUESTION_MARKS = 32
_BEFORE_ENCODED_WORD = re.compile(rb' (?<=\S )(?=["(]?=\?)')
_FULL_LINE = re.compile(rb"(?:\?[^?\n]*+){%d}(?=\?)" % MAX_QUESTION_MARKS)
QUOTED = r'"(?:[^"\\]|\\.)*+"'  # This is the pattern of a quoted string (RFC 5322, 3.2.4).
_COMMENT_PIECE = re.compile(r'\\.?|[()"]|[^\\()"]+')

# A field is its name in lower case, and its own bytes with its folds and line end.
Field = tuple[bytes, bytes]

_MAX_VALUE_LENGTH = cython.declare(cython.int, MAX_VALUE_LENGTH)
_FIRST_CAPACITY = cython.declare(cython.int, 60)


@cython.final
@cython.cclass
class HeaderNameTable:
    """A table gives lower-case header names a number from 1 to 255. A final "*" matches any ending."""

    # The names by their first letter, and then by their length. The last length serves longer names too.
    _candidates: list[list[list[tuple[bytes, int]]]]

    def __init__(self, numbers: dict[bytes, int]) -> None:
        self._candidates = [[[] for _ in range(max(map(len, numbers)) + 2)] for _ in range(32)]
        for name, number in numbers.items():
            start, by_length = name.removesuffix(b"*"), self._candidates[name[0] % 32]
            for candidates in by_length[len(start) : len(name) + 1 if start == name else None]:
                candidates.append((start, number))

    @cython.cfunc
    def number_of(self, raw: cython.p_uchar, start: cython.uint, length: cython.Py_ssize_t) -> cython.uchar:
        by_length: list[list[tuple[bytes, int]]] = self._candidates[raw[start] % 32]
        candidates: list[tuple[bytes, int]] = by_length[min(length, len(by_length) - 1)]
        name: bytes
        for name, number in candidates:
            if _starts_with(raw, start, name):
                return number
        return 0


@cython.final
@cython.cclass
class Headers:
    """Headers indexes the fields of a raw message. A field becomes an object only when it is asked for."""

    message = cython.declare(bytes, visibility="readonly")
    # The headers end at the blank line, or at the first line that is no field.
    end = cython.declare(cython.Py_ssize_t, visibility="readonly")
    # Each field has two 32-bit numbers: where it starts, and its name's length. Then comes `end`.
    offsets = cython.declare(bytearray, visibility="readonly")
    _offsets: cython.p_uint
    _count: cython.int

    def __init__(self, message: bytes, start: cython.Py_ssize_t = 0) -> None:
        if not 0 <= start <= len(message):
            raise IndexError(start)
        assert len(message) <= 0xFFFFFFFF, "an offset has 32 bits"
        raw: cython.p_uchar = message
        size: cython.Py_ssize_t = len(message)
        capacity: cython.int = _FIRST_CAPACITY
        self.message, self.offsets = message, bytearray(8 * capacity)
        self._offsets = as_uints(self.offsets)
        self._count = 0
        at: cython.Py_ssize_t
        name_end: cython.Py_ssize_t
        while True:
            if self._count == capacity:
                self.offsets = self.offsets + bytes(8 * capacity)
                self._offsets, capacity = as_uints(self.offsets), 2 * capacity
            self._offsets[2 * self._count] = self.end = at = start
            while at < size and 32 < raw[at] < 127 and raw[at] != ord(":"):
                at += 1
            name_end = at
            while at < size and raw[at] in b" \t":
                at += 1
            if name_end == start or at == size or raw[at] != ord(":"):
                return
            self._offsets[2 * self._count + 1] = name_end - start
            self._count += 1
            start = _line_end(raw, at, size)
            while start < size and raw[start] in b" \t":
                start = _line_end(raw, start, size)

    def fields(self) -> list[Field]:
        fields = [self.span(number, number + 1) for number in range(self._count)]
        return [(field[: self._offsets[2 * at + 1]].lower(), field) for at, field in enumerate(fields)]

    def named(self, name: bytes) -> list[bytes]:
        """Return all fields of this name. Here and below, `name` must be in lower case."""
        return [self.span(at, at + 1) for at in range(self._count) if self._is_named(at, name)]

    @cython.ccall
    def value(self, name: bytes) -> bytes:
        """Return the unfolded value of the first field of this name, or b"" if there is none."""
        at: cython.int
        for at in range(self._count):
            if self._is_named(at, name):
                return _value_in(self.message, self._offsets[2 * at], self._offsets[2 * at + 2])
        return b""

    def text(self, name: bytes) -> str:
        return decoded(self.value(name))

    def encoded(self) -> bytearray:
        """Return for each field whether it must be `decoded` to be read."""
        found: bytearray = bytearray(self._count)
        at: cython.int
        for at in range(self._count):
            start: cython.Py_ssize_t = self._offsets[2 * at]
            end: cython.Py_ssize_t = self._offsets[2 * at + 2]
            found[at] = _is_encoded(self.message, start, min(end, start + _MAX_VALUE_LENGTH))
        return found

    @cython.ccall
    def kinds(self, table: HeaderNameTable) -> bytearray:
        """Return for each field the number that the table gives its name, or 0."""
        found: bytearray = bytearray(self._count)
        at: cython.int
        for at in range(self._count):
            found[at] = table.number_of(self.message, self._offsets[2 * at], self._offsets[2 * at + 1])
        return found

    def only(self, table: HeaderNameTable) -> bytes:
        """Return the fields that the table names, joined."""
        kinds: bytearray = self.kinds(table)
        return b"".join([self.span(at, at + 1) for at in range(self._count) if kinds[at]])

    @cython.ccall
    def span(self, first: cython.int, past: cython.int) -> bytes:
        """Return the bytes of the fields from number `first` up to, but not including, `past`."""
        if not 0 <= first <= past <= self._count:
            raise IndexError(past)
        raw: cython.p_uchar = self.message
        return raw[self._offsets[2 * first] : self._offsets[2 * past]]

    @cython.cfunc
    @cython.inline
    @cython.exceptval(check=False)
    def _is_named(self, at: cython.int, name: bytes) -> cython.bint:
        size: cython.uint = self._offsets[2 * at + 1]
        return size == len(name) and _starts_with(self.message, self._offsets[2 * at], name)


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _starts_with(raw: cython.p_uchar, start: cython.uint, name: bytes) -> cython.bint:
    """Compare with a lower-case name, ignoring case. The caller has checked that there are enough bytes."""
    letters: cython.p_uchar = name
    at: cython.Py_ssize_t
    for at in range(len(name)):
        byte: cython.uchar = raw[start + at]
        if byte + 32 * (ord("A") <= byte <= ord("Z")) != letters[at]:
            return False
    return True


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _line_end(raw: cython.p_uchar, at: cython.Py_ssize_t, size: cython.Py_ssize_t) -> cython.Py_ssize_t:
    return min(index_of(raw, 10, at, size) + 1, size)


@cython.ccall
def value_of(field: bytes) -> bytes:
    """Return the field's value, unfolded (RFC 5322, 2.2.3) and with single spaces."""
    return _value_in(field, 0, len(field))


@cython.cfunc
def _value_in(raw: cython.p_uchar, start: cython.Py_ssize_t, end: cython.Py_ssize_t) -> bytes:
    return _single_spaced(raw, min(index_of(raw, ord(":"), start, end) + 1, end), end)


@cython.ccall
def decoded(value: bytes) -> str:
    """Return the start of a header value as text, unfolded, with its RFC 2047 words decoded.

    Messages' identities rest on this result, so it must not change. `header_text` reads more.
    """
    value = _single_spaced(value, 0, min(len(value), _MAX_VALUE_LENGTH))
    if not _is_encoded(value, 0, len(value)):
        return value.decode("ascii")
    return parse_email_tree(b"X: %b\n\n" % refolded(value), mode="metadata").headers["X"][0]


def refolded(headers: bytes) -> bytes:
    """Fold long lines so that the decoder is quick: between encoded words, and elsewhere if need be."""
    if headers.count(b"?") <= MAX_QUESTION_MARKS or b"=?" not in headers:
        return headers
    return _FULL_LINE.sub(lambda line: line[0] + b"\n ", _BEFORE_ENCODED_WORD.sub(b"\n ", headers))


@cython.cfunc
def _single_spaced(raw: cython.p_uchar, start: cython.Py_ssize_t, end: cython.Py_ssize_t) -> bytes:
    memory: bytearray = bytearray(end - start)
    kept: cython.p_char = memory
    length: cython.Py_ssize_t = 0
    after_space: cython.bint = True
    at: cython.Py_ssize_t
    for at in range(start, end):
        is_space: cython.bint = (raw[at] == 32) | (9 <= raw[at] <= 13)
        kept[length] = 32 if is_space else raw[at]
        length += not is_space & after_space
        after_space = is_space
    return bytes(kept[: length - (length > 0 and after_space)])


@cython.cfunc
@cython.exceptval(check=False)
def _is_encoded(raw: cython.p_uchar, start: cython.Py_ssize_t, end: cython.Py_ssize_t) -> cython.bint:
    """Whether the stretch has 8-bit bytes or the start of an encoded word (RFC 2047, 2)."""
    found: cython.uchar = raw[start] >> 7 if start < end else 0
    at: cython.Py_ssize_t
    for at in range(start + 1, end):
        found |= raw[at] >> 7 | (raw[at - 1] == ord("=")) & (raw[at] == ord("?"))
    return found != 0


def without_comments(text: str) -> str | None:
    """Return the text with a space for each comment (RFC 5322, 3.2.2), or None if it is unbalanced."""
    kept: list[str] = []
    depth, is_quoted = 0, False
    for piece in _COMMENT_PIECE.findall(text):
        if piece == "(" and not is_quoted:
            depth += 1
        elif piece == ")" and not is_quoted:
            if not depth:
                return None
            depth -= 1
            kept.append(" ")
        elif not depth:
            is_quoted ^= piece == '"'
            kept.append(piece)
    return None if depth or is_quoted else "".join(kept)
