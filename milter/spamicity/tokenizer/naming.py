"""This module gives tokens the names by which `explain` and the history show them."""

import cython

from spamicity.tokenizer.letters import ASCII_SHAPES, shape_of
from spamicity.tokenizer.spelling import plain_spelling

if cython.compiled:
    from cython.cimports.spamicity.tokenizer import bits
else:
    from spamicity.tokenizer import bits

_ASCII_SHAPES = cython.declare(bytes, ASCII_SHAPES)


def name_of(
    form: cython.int, field: str | int, text: str, start: cython.int, end: cython.int, header_text: str
) -> str:
    """Name the token made from text[start:end]. `field` is a name, or its offset in `header_text`."""
    if isinstance(field, int):
        field = _field_at(header_text, field)
    if form == bits.ORDER_FORM:
        return f"after {plain_spelling(header_text, start, end) or 'first'}:{field}"
    if form == bits.SHAPE_FORM:
        return f"{field} shape:{_shape(text[start:end])}"
    if form == bits.STEM_FORM:
        spelling = plain_spelling(text, start, start + bits.STEM_LENGTH) + "…"
    else:
        spelling = text[:100].lower() if form == bits.WHOLE_FORM else plain_spelling(text, start, end)
    return f"{field}:{spelling}" if field else spelling


@cython.cfunc
def _field_at(header_text: str, start: cython.Py_ssize_t) -> str:
    end: cython.Py_ssize_t = start
    while header_text[end] not in ": \t":
        end += 1
    return plain_spelling(header_text, start, end)


@cython.cfunc
def _shape(text: str) -> str:
    runs: list[str] = []
    last: cython.uint = 0
    character: cython.Py_UCS4
    for character in text:
        shape: cython.uint = (
            _ASCII_SHAPES[ord(character)] if ord(character) < 128 else ord(shape_of(character))
        )
        if shape != last:
            runs.append(chr(shape))
        last = shape
    return "".join(runs)
