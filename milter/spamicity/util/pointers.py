"""Raw memory for the hot loops, as plain Python. Compiled, each is a pointer operation from pointers.pxd.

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
    """Of the first such byte, or else `end`."""
    found = raw.find(byte, start, end)
    return found if found >= 0 else end


def prefetch(memory: object, at: int) -> None:
    """Compiled, the processor starts to fetch that word, and does not wait for it."""
