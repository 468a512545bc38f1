# cython: boundscheck=False, wraparound=False
"""A message's raw header fields, split as an MTA splits them. A field becomes an object only if asked for."""

from __future__ import annotations

import cython
from fast_mail_parser import parse_email_tree

# The decoder takes time by the square of a value's unclosed encoded words.
LONGEST_VALUE = 4000

# The name in lower case, and the field's own bytes with its folds and line end.
Field = tuple[bytes, bytes]
# Names in lower case, each with a number from 1 to 255. A name that ends in "*" stands for all that start so.
Kinds = tuple[tuple[bytes, int], ...]

_LONGEST_VALUE = cython.declare(cython.int, LONGEST_VALUE)
_ZERO = cython.declare(bytearray, bytearray(1))  # Repeating it is faster than calling the type.
_FIRST_CAPACITY = cython.declare(cython.int, 60)


@cython.final
@cython.cclass
class Head:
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
        self._offsets = _as_numbers(self.offsets)
        self._count = 0
        at: cython.Py_ssize_t
        name_end: cython.Py_ssize_t
        while True:
            if self._count == capacity:
                self.offsets = self.offsets + bytes(8 * capacity)
                self._offsets, capacity = _as_numbers(self.offsets), 2 * capacity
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
        return [self.span(at, at + 1) for at, kind in enumerate(self.kinds(((name, 1),))) if kind]

    @cython.ccall
    def value(self, name: bytes) -> bytes:
        """Of the first such field."""
        number: cython.int = self._find(name, 0)
        return value_of(self.span(number, number + 1)) if number < self._count else b""

    def text(self, name: bytes) -> str:
        return decoded(self.value(name))

    def encoded(self) -> bytearray:
        """For each field, whether it must be `decoded` to be read."""
        found: bytearray = _ZERO * self._count
        at: cython.int
        for at in range(self._count):
            start: cython.Py_ssize_t = self._offsets[2 * at]
            end: cython.Py_ssize_t = self._offsets[2 * at + 2]
            found[at] = _is_encoded(self.message, start, min(end, start + _LONGEST_VALUE))
        return found

    @cython.ccall
    def kinds(self, table: tuple[tuple[bytes, int], ...]) -> bytearray:
        """For each field, the number that the table gives its name, or 0."""
        found: bytearray = _ZERO * self._count
        name: bytes
        number: cython.int
        for name, kind in table:
            number = -1
            while (number := self._find(name, number + 1)) < self._count:
                found[number] = kind
        return found

    def only(self, table: Kinds) -> bytes:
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
    @cython.exceptval(check=False)
    def _find(self, name: bytes, first: cython.int) -> cython.int:
        """The number of the next field with this name; without one, their count."""
        raw: cython.p_uchar = self.message
        wanted: cython.p_uchar = name
        is_open: cython.bint = name[len(name) - 1] == ord("*")
        size: cython.uint = len(name) - is_open
        number: cython.int
        for number in range(first, self._count):
            start: cython.uint = self._offsets[2 * number]
            length: cython.uint = self._offsets[2 * number + 1]
            # One test, which the processor predicts better than two.
            if not ((min(length, size) if is_open else length) ^ size) | (raw[start] ^ wanted[0]) & 31:
                at: cython.uint = 0
                while at < size and _lower(raw[start + at]) == wanted[at]:
                    at += 1
                if at == size:
                    return number
        return self._count


@cython.cfunc
@cython.inline
def _as_numbers(memory: bytearray) -> cython.p_uint:
    """A typed view would cost more to make than the loop that reads it."""
    if cython.compiled:
        return cython.cast(cython.p_uint, cython.cast(cython.p_uchar, memory))
    return memoryview(memory).cast("I")


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _lower(byte: cython.uchar) -> cython.uchar:
    return byte + 32 if ord("A") <= byte <= ord("Z") else byte


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _line_end(raw: cython.p_uchar, at: cython.Py_ssize_t, size: cython.Py_ssize_t) -> cython.Py_ssize_t:
    while at < size and raw[at] != 10:
        at += 1
    return min(at + 1, size)


@cython.ccall
def value_of(field: bytes) -> bytes:
    """Unfolded, with single spaces."""
    raw: cython.p_uchar = field
    at: cython.Py_ssize_t = 1
    while at < len(field) and raw[at - 1] != ord(":"):
        at += 1
    return _squeezed(raw, at, len(field))


@cython.ccall
def decoded(value: bytes) -> str:
    """The start of a header value as text, unfolded, with its RFC 2047 words decoded."""
    value = _squeezed(value, 0, min(len(value), _LONGEST_VALUE))
    if not _is_encoded(value, 0, len(value)):
        return value.decode("ascii")
    return parse_email_tree(b"X: %b\n\n" % value, mode="metadata").headers["X"][0]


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
