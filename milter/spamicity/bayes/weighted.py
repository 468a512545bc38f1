# cython: boundscheck=False, wraparound=False, initializedcheck=False, cdivision=True
"""The default model: Naive Bayes that learns most from the messages that surprise it."""

from __future__ import annotations

import cython
from cython.cimports.libc.math import exp, log, sqrt

WEIGHT_UNIT = cython.declare(cython.double, 1024)  # Weights are whole multiples of 1 / WEIGHT_UNIT.


def weigh(
    counts: cython.uint[::1],
    ham_lessons: cython.double,
    spam_lessons: cython.double,
) -> tuple[float, float, memoryview[float]]:
    """The score, the plain tallies' own leaning, and each token's share of the score."""
    size: cython.Py_ssize_t = len(counts) // 4
    view = memoryview(bytearray(8 * size)).cast("d")
    shares: cython.double[::1] = view
    mean: cython.double = (ham_lessons + spam_lessons + 2) / 2
    ham_scale: cython.double = mean / (ham_lessons + 1)
    spam_scale: cython.double = mean / (spam_lessons + 1)
    length: cython.double = size + 10
    root: cython.double = sqrt(length)
    score: cython.double = 0
    leaning: cython.double = 0
    plain: cython.double
    at: cython.Py_ssize_t
    for at in range(size):
        if counts[4 * at] or counts[4 * at + 1]:
            plain = (
                log((counts[4 * at + 1] * spam_scale + 0.05) / (counts[4 * at] * ham_scale + 0.05)) / length
            )
            shares[at] = 3 * (
                plain + log((counts[4 * at + 3] + WEIGHT_UNIT) / (counts[4 * at + 2] + WEIGHT_UNIT)) / root
            )
            leaning += plain
            score += shares[at]
    return score, leaning, view


def lesson_weight(score: cython.double, leaning: cython.double, is_spam: bool, doubt: bool) -> int:
    """Surprise, times doubt of a label that the plain tallies flatly contradict."""
    side: cython.double = 1 if is_spam else -1
    weight: cython.double = _logistic(3 - side * score) * (_logistic(6 * side * leaning + 2) if doubt else 1)
    return round(weight * WEIGHT_UNIT)


@cython.cfunc
def _logistic(x: cython.double) -> cython.double:
    return 1 / (1 + exp(-max(x, -700)))
