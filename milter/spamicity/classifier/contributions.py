# cython: boundscheck=False, wraparound=False
"""Each token's contribution of a score. Scoring needs none of them, so they are worked out when asked for."""

from __future__ import annotations

from collections.abc import Iterator

import cython
from cython.cimports.libc.math import log

if cython.compiled:
    from cython.cimports.spamicity.util.pointers import as_bits, as_doubles
else:
    from spamicity.util.pointers import as_bits, as_doubles

# Tokens from one position to another, and what the logs of their two ratios are multiplied by.
Run = tuple[int, int, float, float]

# A double's bits, read as an integer, give its log to within _ROUGH_ERROR. The 44 centres that error.
_ONE = cython.declare(cython.longlong, (1023 << 52) - (44 << 42))
_ROUGH_LOG = cython.declare(cython.double, log(2) / (1 << 52))
_ROUGH_ERROR = cython.declare(cython.double, 0.031)
_ZERO = cython.declare(bytearray, bytearray(1))  # Repeating it is faster than calling the type.


@cython.final
@cython.cclass
class Contributions:
    _ratios: bytearray
    _runs: list[Run]
    _size: cython.Py_ssize_t

    def __init__(self, ratios: bytearray, runs: list[Run]) -> None:
        """`ratios` has two doubles for each token. A token that is in no run has no contribution."""
        self._ratios, self._runs, self._size = ratios, runs, len(ratios) // 16

    def __iter__(self) -> Iterator[float]:
        contributions = [0.0] * self._size
        ratios: cython.p_double = as_doubles(self._ratios)
        for start, end, first, second in self._runs:
            for at in range(max(0, start), min(end, self._size)):
                contributions[at] = _contribution(ratios, at, first, second)
        return iter(contributions)

    def strongest(self, most: cython.Py_ssize_t) -> list[tuple[int, float]]:
        """The positions and contributions that are farthest from zero, farthest first."""
        most = max(0, min(most, self._size))
        memory: bytearray = _ZERO * (16 * most + 16)
        best: cython.p_double = as_doubles(memory)  # A contribution, then its position, and so on.
        ratios: cython.p_double = as_doubles(self._ratios)
        bits: cython.p_longlong = as_bits(self._ratios)
        found: cython.Py_ssize_t = 0
        floor: cython.double = 0
        one: cython.longlong = _ONE
        start: cython.Py_ssize_t
        end: cython.Py_ssize_t
        first: cython.double
        second: cython.double
        at: cython.Py_ssize_t
        for start, end, first, second in self._runs:
            slack: cython.double = _ROUGH_ERROR * (abs(first) + abs(second))
            rough_floor: cython.double = (floor - slack) / _ROUGH_LOG
            for at in range(max(0, start), min(end, self._size)):
                if abs(first * (bits[2 * at] - one) + second * (bits[2 * at + 1] - one)) <= rough_floor:
                    continue
                contribution: cython.double = _contribution(ratios, at, first, second)
                if abs(contribution) > floor:
                    _insert(best, found, contribution, at)
                    found = min(found + 1, most)
                    floor = abs(best[2 * found - 2]) if found == most > 0 else 0
                    rough_floor = (floor - slack) / _ROUGH_LOG
        return [(cython.cast(cython.Py_ssize_t, best[2 * at + 1]), best[2 * at]) for at in range(found)]


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _contribution(
    ratios: cython.p_double, at: cython.Py_ssize_t, first: cython.double, second: cython.double
) -> cython.double:
    return first * log(ratios[2 * at]) + second * log(ratios[2 * at + 1])


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _insert(
    best: cython.p_double, count: cython.Py_ssize_t, contribution: cython.double, position: cython.Py_ssize_t
) -> cython.void:
    while count and abs(best[2 * count - 2]) < abs(contribution):
        best[2 * count], best[2 * count + 1] = best[2 * count - 2], best[2 * count - 1]
        count -= 1
    best[2 * count], best[2 * count + 1] = contribution, position
