# cython: boundscheck=False, wraparound=False
"""Picking the tokens that moved a score most."""

from __future__ import annotations

import cython


def strongest(shares: cython.double[::1], most: cython.Py_ssize_t) -> list[int]:
    """The positions of up to `most` shares that are farthest from zero, farthest first."""
    most = max(0, min(most, len(shares)))
    best: cython.int[::1] = memoryview(bytearray(4 * most + 4)).cast("i")
    found: cython.Py_ssize_t = 0
    floor: cython.double = 0
    at: cython.int
    place: cython.Py_ssize_t
    for at in range(len(shares)):
        if abs(shares[at]) > floor:
            place = found
            while place and abs(shares[best[place - 1]]) < abs(shares[at]):
                best[place] = best[place - 1]
                place -= 1
            best[place] = at
            found = min(found + 1, most)
            if found == most > 0:
                floor = abs(shares[best[found - 1]])
    return [best[place] for place in range(found)]
