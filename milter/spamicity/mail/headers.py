# cython: boundscheck=False, wraparound=False
"""A message's raw header fields, split as an MTA splits them. A field becomes an object only if asked for."""

from __future__ import annotations

import re

import cython
from fast_mail_parser import parse_email_tree

if cython.compiled:
    from cython.cimports.spamicity.util.pointers import as_uints, index_of
else:
    from spamicity.util.pointers import as_uints, index_of

MAX_VALUE_LENGTH = 4000
# The decoder takes time by the cube of the encoded words that one line leaves open.
MAX_QUESTION_MARKS = 32
_BEFORE_ENCODED_WORD = re.compile(rb' (?<=\S )(?=["(]?=\?)')
_FULL_LINE = re.compile(rb"(?:\?[^?\n]*+){%d}(?=\?)" % MAX_QUESTION_MARKS)

# The name in lower case, and the field's own bytes with its folds and line end.
Field = tuple[bytes, bytes]

_MAX_VALUE_LENGTH = cython.declare(cython.int, MAX_VALUE_LENGTH)
_ZERO = cython.declare(bytearray, bytearray(1))  # Repeating it is faster than calling the type.
_ENTRY = cython.declare(cython.uint, 32)
_FIRST_CAPACITY = cython.declare(cython.int, 60)


@cython.final
@cython.cclass
class HeaderNameTable:
    """Short lower-case names, each with a number from 1 to 255. A final "*" stands for any ending."""

    _entries: bytes  # For each name: its number, its least and greatest length, and its letters.
    _first: bytes  # By first letter and length, the first entry that a name may match.

    def __init__(self, numbers: dict[bytes, int]) -> None:
        first = bytearray([len(numbers)]) * (32 * _ENTRY)
        self._entries = bytes(_ENTRY)
        for at, (name, number) in reversed(list(enumerate(numbers.items()))):
            letters = name.removesuffix(b"*")
            if not 0 < len(letters) <= _ENTRY - 3:
                raise ValueError(f"the header name {name!r} must have 1 to {_ENTRY - 3} bytes")
            if not 0 < number < 256:
                raise ValueError(f"the number of {name!r} must be from 1 to 255")
            most = len(name) if letters == name else _ENTRY - 1
            self._entries = bytes([number, len(letters), most]) + letters.ljust(_ENTRY - 3) + self._entries
            for length in range(len(letters), most + 1):
                first[(name[0] & 31) * _ENTRY + length] = at
        self._first = bytes(first)

    @cython.cfunc
    @cython.inline
    @cython.exceptval(check=False)
    def number_of(self, raw: cython.p_uchar, start: cython.uint, length: cython.uint) -> cython.uchar:
        entries: cython.p_uchar = self._entries
        first: cython.p_uchar = self._first
        length = min(length, _ENTRY - 1)
        at: cython.uint = _ENTRY * first[(raw[start] & 31) * _ENTRY + length]
        while entries[at] and not (
            entries[at + 1] <= length <= entries[at + 2]
            and _is_spelt(raw, start, entries, at + 3, entries[at + 1])
        ):
            at += _ENTRY
        return entries[at]


@cython.final
@cython.cclass
class Headers:
    message = cython.declare(bytes, visibility="readonly")
    # At the blank line, or one that is no field.
    end = cython.declare(cython.Py_ssize_t, visibility="readonly")
    # Two unsigned 32-bit numbers a field: where it starts, and its name's length. Then comes `end`.
    offsets = cython.declare(bytearray, visibility="readonly")
    _offsets: cython.p_uint
    _count: cython.int

    def __init__(self, message: bytes, start: cython.Py_ssize_t = 0) -> None:
        if not 0 <= start <= len(message):
            raise IndexError(start)
        raw: cython.p_uchar = message
        size: cython.Py_ssize_t = len(message)
        capacity: cython.int = _FIRST_CAPACITY
        self.message, self.offsets = message, _ZERO * (8 * capacity)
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
        """`name` is in lower case, here and below."""
        return [self.span(at, at + 1) for at in range(self._count) if self._is_named(at, name)]

    @cython.ccall
    def value(self, name: bytes) -> bytes:
        """Of the first such field."""
        at: cython.int
        for at in range(self._count):
            if self._is_named(at, name):
                return _value_in(self.message, self._offsets[2 * at], self._offsets[2 * at + 2])
        return b""

    def text(self, name: bytes) -> str:
        return decoded(self.value(name))

    def encoded(self) -> bytearray:
        """For each field, whether it must be `decoded` to be read."""
        found: bytearray = _ZERO * self._count
        at: cython.int
        for at in range(self._count):
            start: cython.Py_ssize_t = self._offsets[2 * at]
            end: cython.Py_ssize_t = self._offsets[2 * at + 2]
            found[at] = _is_encoded(self.message, start, min(end, start + _MAX_VALUE_LENGTH))
        return found

    @cython.ccall
    def kinds(self, table: HeaderNameTable) -> bytearray:
        """For each field, the number that the table gives its name, or 0."""
        found: bytearray = _ZERO * self._count
        at: cython.int
        for at in range(self._count):
            found[at] = table.number_of(self.message, self._offsets[2 * at], self._offsets[2 * at + 1])
        return found

    def only(self, table: HeaderNameTable) -> bytes:
        """The fields that the table names."""
        kinds: bytearray = self.kinds(table)
        return b"".join([self.span(at, at + 1) for at in range(self._count) if kinds[at]])

    @cython.ccall
    def span(self, first: cython.int, past: cython.int) -> bytes:
        """A run of fields, by their numbers."""
        if not 0 <= first <= past <= self._count:
            raise IndexError(past)
        raw: cython.p_uchar = self.message
        return raw[self._offsets[2 * first] : self._offsets[2 * past]]

    @cython.cfunc
    @cython.inline
    @cython.exceptval(check=False)
    def _is_named(self, at: cython.int, name: bytes) -> cython.bint:
        size: cython.uint = self._offsets[2 * at + 1]
        return size == len(name) and _is_spelt(self.message, self._offsets[2 * at], name, 0, size)


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _is_spelt(
    raw: cython.p_uchar,
    start: cython.uint,
    lower: cython.p_uchar,
    lower_start: cython.uint,
    size: cython.uint,
) -> cython.bint:
    at: cython.uint
    for at in range(size):
        byte: cython.uchar = raw[start + at]
        if byte + 32 * (ord("A") <= byte <= ord("Z")) != lower[lower_start + at]:
            return False
    return True


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _line_end(raw: cython.p_uchar, at: cython.Py_ssize_t, size: cython.Py_ssize_t) -> cython.Py_ssize_t:
    return min(index_of(raw, 10, at, size) + 1, size)


@cython.ccall
def value_of(field: bytes) -> bytes:
    """Unfolded, with single spaces."""
    return _value_in(field, 0, len(field))


@cython.cfunc
def _value_in(raw: cython.p_uchar, start: cython.Py_ssize_t, end: cython.Py_ssize_t) -> bytes:
    return _squeezed(raw, min(index_of(raw, ord(":"), start, end) + 1, end), end)


@cython.ccall
def decoded(value: bytes) -> str:
    """The start of a header value as text, unfolded, with its RFC 2047 words decoded."""
    value = _squeezed(value, 0, min(len(value), _MAX_VALUE_LENGTH))
    if not _is_encoded(value, 0, len(value)):
        return value.decode("ascii")
    return parse_email_tree(b"X: %b\n\n" % refolded(value), mode="metadata").headers["X"][0]


def refolded(headers: bytes) -> bytes:
    """Folded so that the decoder is quick. Folds go between encoded words, and elsewhere only if needed."""
    if headers.count(b"?") <= MAX_QUESTION_MARKS or b"=?" not in headers:
        return headers
    return _FULL_LINE.sub(lambda line: line[0] + b"\n ", _BEFORE_ENCODED_WORD.sub(b"\n ", headers))


@cython.cfunc
def _squeezed(raw: cython.p_uchar, start: cython.Py_ssize_t, end: cython.Py_ssize_t) -> bytes:
    memory: bytearray = _ZERO * (end - start)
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
    """Whether it is anything but ASCII that stands for itself."""
    found: cython.uchar = raw[start] >> 7 if start < end else 0
    at: cython.Py_ssize_t
    for at in range(start + 1, end):
        found |= raw[at] >> 7 | (raw[at - 1] == ord("=")) & (raw[at] == ord("?"))
    return found != 0
