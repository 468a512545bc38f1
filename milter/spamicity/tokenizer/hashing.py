# cython: boundscheck=False, wraparound=False, initializedcheck=False
"""This module hashes text without regard to case or styling, through a table of characters.

A character's entry is its folded form << 8 | its kind (see letters.py). It is 0 until it is looked up.
"""

from __future__ import annotations

from mmap import MAP_PRIVATE, mmap

import cython

from spamicity.tokenizer.letters import ASCII_SHAPES, classify, shape_of

if cython.compiled:
    from cython.cimports.spamicity.tokenizer.bits import mix
    from cython.cimports.spamicity.util.pointers import as_uints
else:
    from spamicity.tokenizer.bits import mix
    from spamicity.util.pointers import as_uints

_memory = mmap(-1, 4 * 0x110000, MAP_PRIVATE)  # Pages that are never touched take no memory.
_entries = cython.declare(cython.uint[::1], memoryview(_memory).cast("I"))  # type: ignore[misc]
_latin1_entries = cython.declare(bytearray, bytearray(4 * 256))
_ASCII_SHAPES = cython.declare(bytes, ASCII_SHAPES)


@cython.cfunc
@cython.exceptval(check=False)
def latin1_table() -> cython.p_uint:
    """Return the entries for Latin-1. That of "?" stays 0, as it stands for any other character."""
    return as_uints(_latin1_entries)


@cython.cfunc
@cython.exceptval(0, check=False)
def character_entry(code: cython.uint) -> cython.uint:
    return _entries[code] or _look_up(code)


@cython.cfunc
@cython.exceptval(0, check=False)
def _look_up(code: cython.uint) -> cython.uint:
    kind, folded = classify(chr(code))
    _entries[code] = entry = ord(folded) << 8 | kind
    if code < 256 and code != ord("?"):
        latin1_table()[code] = entry
    return entry


@cython.cfunc
@cython.exceptval(0, check=True)
def hash_text(state: cython.ulonglong, text: str) -> cython.ulonglong:
    character: cython.Py_UCS4
    for character in text:
        state = mix(state, character_entry(ord(character)) >> 8)
    return state


@cython.cfunc
@cython.exceptval(0, check=True)
def hash_latin1(
    state: cython.ulonglong, raw: cython.p_uchar, start: cython.int, end: cython.int
) -> cython.ulonglong:
    at: cython.int
    for at in range(start, end):
        state = mix(state, character_entry(raw[at]) >> 8)
    return state


@cython.cfunc
@cython.exceptval(0, check=True)
def hash_shape(
    state: cython.ulonglong, latin1: cython.p_uchar, text: str, start: cython.int, end: cython.int
) -> cython.ulonglong:
    """Hash the shape of a stretch of `text`. `latin1` is the same text, with "?" for what it lacks."""
    ascii_shapes: cython.p_uchar = _ASCII_SHAPES
    last: cython.uint = 0
    at: cython.Py_ssize_t
    for at in range(start, end):
        code: cython.uint = latin1[at]
        is_ascii: cython.bint = code < 128 and (code != ord("?") or ord(text[at]) == code)
        shape: cython.uint = ascii_shapes[code] if is_ascii else ord(shape_of(text[at]))
        state = mix(state, shape) if shape != last else state
        last = shape
    return state
