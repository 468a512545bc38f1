# cython: boundscheck=False, wraparound=False
"""A message's raw header fields, split as an MTA splits them."""

import cython
from fast_mail_parser import parse_email_tree
from msgspec import Struct

# The decoder takes time by the square of a value's unclosed encoded words.
LONGEST_VALUE = 4000

# The name in lower case, and the field's own bytes with its folds and line end.
Field = tuple[bytes, bytes]

_lower = bytes.lower  # Looking a method up costs as much as calling it.


class Split(Struct, frozen=True, gc=False):
    """A message whose header has been split already."""

    fields: list[Field]
    body: bytes  # From the blank line on.

    def joined(self) -> bytes:
        return b"".join([*[field for _, field in self.fields], self.body])


def split_fields(message: bytes, start: cython.Py_ssize_t = 0) -> tuple[list[Field], int]:
    """The fields, and the offset past them: of the blank line, or of a line that is no field."""
    fields: list[Field] = []
    raw: cython.p_uchar = message
    size: cython.Py_ssize_t = len(message)
    at: cython.Py_ssize_t
    name_end: cython.Py_ssize_t
    if start < 0:
        raise IndexError(start)
    while True:
        at = start
        while at < size and 32 < raw[at] < 127 and raw[at] != 58:  # Printable, and no colon.
            at += 1
        name_end = at
        while at < size and raw[at] in b" \t":
            at += 1
        if name_end == start or at == size or raw[at] != 58:
            return fields, start
        at = _line_end(raw, at, size)
        while at < size and raw[at] in b" \t":
            at = _line_end(raw, at, size)
        fields.append((_lower(raw[start:name_end]), raw[start:at]))
        start = at


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _line_end(raw: cython.p_uchar, at: cython.Py_ssize_t, size: cython.Py_ssize_t) -> cython.Py_ssize_t:
    while at < size and raw[at] != 10:
        at += 1
    return min(at + 1, size)


def value_of(field: bytes) -> bytes:
    """Unfolded, with single spaces."""
    return b" ".join(field.partition(b":")[2].split())


def first_value(fields: list[Field], wanted: bytes) -> bytes:
    for name, field in fields:
        if name == wanted:
            return value_of(field)
    return b""


def decoded(value: bytes) -> str:
    """The start of a header value as text, unfolded, with its RFC 2047 words decoded."""
    field = b"X: %b\n\n" % b" ".join(value[:LONGEST_VALUE].split())
    return parse_email_tree(field, mode="metadata").headers["X"][0]


def first_text(fields: list[Field], wanted: bytes) -> str:
    value = first_value(fields, wanted)
    return value[:LONGEST_VALUE].decode("ascii") if value.isascii() and b"=?" not in value else decoded(value)
