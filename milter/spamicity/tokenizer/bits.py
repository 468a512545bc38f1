"""This module has the 64-bit arithmetic of tokens: mixing a hash, and packing a token's position.

It runs several times for each word, so compiled code inlines the same functions from bits.pxd.
"""

MAX_SOURCES = 0xFFF0  # A position has 16 bits for its source, and 4 for its form.
MAX_TEXT_LENGTH = 0x3FFFFF  # It has 22 bits for its start, and 22 for its end.

# A form says how a token was made from its stretch of text. WORD_FORM serves for pairs too.
# With ORDER_FORM, the stretch is the name of the header field before the token's own.
WORD_FORM, WHOLE_FORM, SHAPE_FORM, STEM_FORM, ORDER_FORM = range(5)
STEM_LENGTH = 5


def mix(state: int, value: int) -> int:
    """Return the hash state after one more value."""
    return (state ^ value) * 0x9E3779B97F4A7C15 & 0xFFFFFFFFFFFFFFFF


def stir(state: int, value: int) -> int:
    """Like `mix`, but also carry the high bits down, which a product alone never does."""
    return mix(state ^ state >> 32, value)


def pack(source: int, form: int, start: int, end: int) -> int:
    """Return one number that says from which stretch of which text a token was made, and in what form."""
    return source << 48 | form << 44 | start << 22 | end


def unpack(position: int) -> tuple[int, int, int, int]:
    return position >> 48, position >> 44 & 15, position >> 22 & MAX_TEXT_LENGTH, position & MAX_TEXT_LENGTH
