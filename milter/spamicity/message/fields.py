# cython: boundscheck=False, wraparound=False
"""A message's raw header fields, split as an MTA splits them."""

import cython
from fast_mail_parser import parse_email_tree

_LONGEST_TEXT = 4000  # The decoder takes time by the square of a value's unclosed encoded words.

# The name in lower case, and the field's own bytes with its folds and line end.
Field = tuple[bytes, bytes]


def split_fields(raw: bytes, start: cython.Py_ssize_t = 0) -> tuple[list[Field], int]:
    """The fields, and the offset past them: of the blank line, or of a line that is no field."""
    fields: list[Field] = []
    size: cython.Py_ssize_t = len(raw)
    at: cython.Py_ssize_t
    name_end: cython.Py_ssize_t
    while True:
        at = start
        while at < size and 32 < raw[at] < 127 and raw[at] != 58:  # Printable, and no colon.
            at += 1
        name_end = at
        while at < size and raw[at] in b" \t":
            at += 1
        if name_end == start or at == size or raw[at] != 58:
            return fields, start
        while at < size:
            at += 1
            if raw[at - 1] == 10 and (at == size or raw[at] not in b" \t"):
                break
        fields.append((raw[start:name_end].lower(), raw[start:at]))
        start = at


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
    field = b"X: %b\n\n" % b" ".join(value[:_LONGEST_TEXT].split())
    return parse_email_tree(field, mode="metadata").headers["X"][0]


def text_of(field: bytes) -> str:
    """Its value as text. Most need no decoder, and keep their folds."""
    value: bytes = field[field.find(b":") + 1 : _LONGEST_TEXT]
    at: cython.Py_ssize_t
    for at in range(len(value)):
        if value[at] > 127 or value[at] == ord("?"):
            return decoded(value)
    return value.decode("ascii").strip()


def first_text(fields: list[Field], wanted: bytes) -> str:
    for name, field in fields:
        if name == wanted:
            return text_of(field)
    return ""
