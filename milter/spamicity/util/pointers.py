"""This module gives the hot loops raw memory. Compiled code uses the pointers of pointers.pxd instead.

A typed view would cost more to make than most of the loops that read it. A pointer is unchecked, and
does not keep its memory alive.
"""

from __future__ import annotations


def as_uints(memory: bytes | bytearray) -> memoryview[int]:
    return memoryview(memory).cast("I")


def as_hashes(memory: bytes | bytearray) -> memoryview[int]:
    return memoryview(memory).cast("Q")


def as_bits(memory: bytes | bytearray) -> memoryview[int]:
    return memoryview(memory).cast("q")


def as_doubles(memory: bytes | bytearray) -> memoryview[float]:
    return memoryview(memory).cast("d")


def index_of(raw: bytes, byte: int, start: int, end: int) -> int:
    """Return the index of the first such byte, or else `end`."""
    found = raw.find(byte, start, end)
    return found if found >= 0 else end


def prefetch(memory: object, at: int) -> None:
    """In compiled code, this makes the processor start to fetch that word without waiting for it."""
