# cython: boundscheck=False, wraparound=False
"""This module works out each token's contribution to a score, which is needed only to explain it."""

from __future__ import annotations

from collections.abc import Iterator

import cython
from cython.cimports.libc.math import log

if cython.compiled:
    from cython.cimports.spamicity.util.pointers import as_bits, as_doubles
else:
    from spamicity.util.pointers import as_bits, as_doubles

# A run is a range of tokens, and the factors for the logarithms of each token's two ratios.
Run = tuple[int, int, float, float]

# A double's bits, read as an integer, give its logarithm to within _ESTIMATE_ERROR. The 44 centres that.
# `strongest` takes exact logarithms only of the few tokens that this estimate cannot rule out.
_BITS_OF_ONE = cython.declare(cython.longlong, (1023 << 52) - (44 << 42))
_LOG_PER_BIT = cython.declare(cython.double, log(2) / (1 << 52))
_ESTIMATE_ERROR = cython.declare(cython.double, 0.031)

_MAX_GROUPS = cython.declare(cython.int, 16)
_MAX_PRODUCT = cython.declare(cython.double, 1e100)  # One more ratio cannot make such a product overflow.
_ROUNDING_ERROR = cython.declare(cython.double, 1e-9)


@cython.final
@cython.cclass
class Contributions:
    """Iterating gives each token's contribution to a raw score, in the order of the tokens."""

    _ratios: bytearray
    _runs: list[Run]
    _size: cython.Py_ssize_t

    def __init__(self, ratios: bytearray, runs: list[Run]) -> None:
        """`ratios` has two doubles for each token. A token that is in no run contributes nothing."""
        self._ratios, self._runs, self._size = ratios, runs, len(ratios) // 16
        for start, end, _, _ in runs:
            assert 0 <= start <= end <= self._size, "a run is outside the tokens"

    def __iter__(self) -> Iterator[float]:
        contributions = [0.0] * self._size
        ratios: cython.p_double = as_doubles(self._ratios)
        for start, end, first, second in self._runs:
            for at in range(start, end):
                contributions[at] = _contribution(ratios, at, first, second)
        return iter(contributions)

    def strongest(self, limit: cython.Py_ssize_t) -> list[tuple[int, float]]:
        """Return the tokens' numbers and contributions that are farthest from zero, farthest first."""
        limit = max(0, min(limit, self._size))
        memory: bytearray = bytearray(16 * limit + 16)
        best: cython.p_double = as_doubles(memory)  # A contribution, then its token's number, and so on.
        ratios: cython.p_double = as_doubles(self._ratios)
        bits: cython.p_longlong = as_bits(self._ratios)
        found: cython.Py_ssize_t = 0
        floor: cython.double = 0
        one: cython.longlong = _BITS_OF_ONE
        start: cython.Py_ssize_t
        end: cython.Py_ssize_t
        first: cython.double
        second: cython.double
        at: cython.Py_ssize_t
        for start, end, first, second in self._runs:
            slack: cython.double = _ESTIMATE_ERROR * (abs(first) + abs(second))
            bits_floor: cython.double = (floor - slack) / _LOG_PER_BIT
            for at in range(start, end):
                if abs(first * (bits[2 * at] - one) + second * (bits[2 * at + 1] - one)) <= bits_floor:
                    continue
                contribution: cython.double = _contribution(ratios, at, first, second)
                if abs(contribution) > floor:
                    _insert(best, found, contribution, at)
                    found = min(found + 1, limit)
                    floor = abs(best[2 * found - 2]) if found == limit > 0 else 0
                    bits_floor = (floor - slack) / _LOG_PER_BIT
        return [(cython.cast(cython.Py_ssize_t, best[2 * at + 1]), best[2 * at]) for at in range(found)]

    def rest_by_group(
        self, starts: list[int], shown: list[tuple[int, float]], scale: cython.double, base: cython.double
    ) -> list[tuple[int, float]]:
        """Return each group that adds anything besides the `shown` tokens, and that sum times `scale`.

        `starts` has a group's number, then that of its first token, and so on. `base` is added to group 0.
        """
        memory: bytearray = bytearray(8 * (_MAX_GROUPS + len(starts) + 2))
        sums: cython.p_double = as_doubles(memory)
        bounds: cython.p_longlong = as_bits(memory)  # After the sums, it has `starts` and the tokens' end.
        ratios: cython.p_double = as_doubles(self._ratios)
        last: cython.Py_ssize_t = _MAX_GROUPS + len(starts)
        start: cython.Py_ssize_t
        end: cython.Py_ssize_t
        first: cython.double
        second: cython.double
        at: cython.Py_ssize_t
        for at in range(_MAX_GROUPS, last, 2):
            bounds[at], bounds[at + 1] = starts[at - _MAX_GROUPS], starts[at + 1 - _MAX_GROUPS]
            assert 0 <= bounds[at] < _MAX_GROUPS, "a group's number is too high"
        bounds[last + 1] = self._size
        for start, end, first, second in self._runs:
            for at in range(_MAX_GROUPS, last, 2):
                sums[bounds[at]] += _sum(
                    ratios, max(start, bounds[at + 1]), min(end, bounds[at + 3]), first, second
                )
        for start, first in shown:
            at = _MAX_GROUPS
            while at + 2 < last and bounds[at + 3] <= start:
                at += 2
            sums[bounds[at]] -= first
        sums[0] += base / scale
        return [(at, scale * sums[at]) for at in range(_MAX_GROUPS) if abs(sums[at]) > _ROUNDING_ERROR]


@cython.cfunc
@cython.exceptval(check=False)
def _sum(
    ratios: cython.p_double,
    start: cython.Py_ssize_t,
    end: cython.Py_ssize_t,
    first: cython.double,
    second: cython.double,
) -> cython.double:
    """Return the sum of some tokens' contributions. Multiplying their ratios saves most logarithms."""
    total: cython.double = 0
    smallest: cython.double = 1 / _MAX_PRODUCT
    while start < end:
        one: cython.double = 1
        other: cython.double = 1
        while start < end and smallest < one < _MAX_PRODUCT and smallest < other < _MAX_PRODUCT:
            one *= ratios[2 * start]
            other *= ratios[2 * start + 1]
            start += 1
        total += first * log(one) + second * log(other)
    return total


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
    best: cython.p_double, count: cython.Py_ssize_t, contribution: cython.double, number: cython.Py_ssize_t
) -> cython.void:
    while count and abs(best[2 * count - 2]) < abs(contribution):
        best[2 * count], best[2 * count + 1] = best[2 * count - 2], best[2 * count - 1]
        count -= 1
    best[2 * count], best[2 * count + 1] = contribution, number
