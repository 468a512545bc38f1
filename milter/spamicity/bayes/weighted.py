# cython: boundscheck=False, wraparound=False, initializedcheck=False, cdivision=True
"""The default model: Naive Bayes that learns most from the messages that surprise it.

docs/model.md has the formulas. benchmarks/accuracy.py measures a change to any constant here.
"""

from __future__ import annotations

import cython
from cython.cimports.libc.math import exp, log, sqrt

from spamicity.bayes.calibration import caution

WEIGHT_UNIT = cython.declare(cython.double, 1024)  # Weights are whole multiples of 1 / WEIGHT_UNIT.

# From the sums to calibrated log odds. They are fixed, as people's reports are no fair sample to fit them on.
_WEIGHTED_GAIN = cython.declare(cython.double, 3.45)
_PLAIN_GAIN = cython.declare(cython.double, 5.85)
_OFFSET = cython.declare(cython.double, 1.35)

_HEAD_WEIGHTED = cython.declare(cython.double, 0.85)  # What the head counts for, against the text.
_HEAD_PLAIN = cython.declare(cython.double, 0.4)
_UNSEEN = cython.declare(cython.double, 0.5)
_NEW_TOKEN = cython.declare(cython.double, 0.6)  # What an unknown token adds to its field's length.
_LEAST_LENGTH = cython.declare(cython.double, 15)

_WEIGHTED_SMOOTHING = cython.declare(cython.double, 3.2 * 1024)
_TOTAL_SMOOTHING = cython.declare(cython.double, 16 * 1024)
_PLAIN_SMOOTHING = cython.declare(cython.double, 0.002)
_RARE_SMOOTHING = cython.declare(cython.double, 0.3)  # One wrong label must not make a token decisive.

_HAM_MARGIN = cython.declare(cython.double, -2.45)  # Past these scores a lesson teaches little.
_SPAM_MARGIN = cython.declare(cython.double, 2.8)
_HAM_GOAL = cython.declare(cython.double, -1)  # Where a person's correction must bring its own message.
_SPAM_GOAL = cython.declare(cython.double, 4.5)
_HEAVIEST = cython.declare(cython.double, 32 * 1024)


def weigh(hashes: cython.ulonglong[::1], counts: cython.uint[::1]) -> tuple[float, float, memoryview[float]]:
    """The score, the plain tallies' part of it, and each token's share of it."""
    size: cython.Py_ssize_t = len(hashes)
    view = memoryview(bytearray(8 * size)).cast("d")
    if not size or not (counts[0] or counts[1]):
        return 0.0, 0.0, view
    shares: cython.double[::1] = view
    at: cython.Py_ssize_t
    place: cython.int

    # By a hash's low bits: unseen words, the text, nothing, and the head.
    lengths: cython.double[::1] = memoryview(bytearray(32)).cast("d")
    for at in range(size):
        lengths[hashes[at] & 3] += 1 if counts[4 * at] or counts[4 * at + 1] else _NEW_TOKEN
    # A message with little text rests more on its head, and the other way round.
    spread: cython.double = sqrt(0.01 + _fullness(lengths[1]) + _HEAD_WEIGHTED**2 * _fullness(lengths[3]))
    gains: cython.double[::1] = memoryview(bytearray(64)).cast("d")
    for place in range(4):
        length: cython.double = lengths[place] + (_LEAST_LENGTH if place else _LEAST_LENGTH + lengths[1])
        gains[place] = _WEIGHTED_GAIN / sqrt(length) / spread
        gains[place] *= _HEAD_WEIGHTED if place == 3 else 1 if place else _UNSEEN
        gains[4 + place] = _PLAIN_GAIN / length / spread
        gains[4 + place] *= _HEAD_PLAIN if place == 3 else 1 if place else _UNSEEN

    # Every lesson has the first token. Scaling by its tallies makes the classes' sizes immaterial.
    mean: cython.double = (counts[0] + counts[1] + 2.0) / 2
    plain_ham: cython.double = mean / (counts[0] + 1.0)
    plain_spam: cython.double = mean / (counts[1] + 1.0)
    weighted_spam: cython.double = sqrt((counts[2] + _TOTAL_SMOOTHING) / (counts[3] + _TOTAL_SMOOTHING))
    weighted_ham: cython.double = 1 / weighted_spam

    score: cython.double = _OFFSET
    leaning: cython.double = 0
    unseen: cython.double = 0
    shares[0] = _OFFSET
    for at in range(1, size):
        messages: cython.double = cython.cast(cython.double, counts[4 * at]) + counts[4 * at + 1]
        if not messages:
            continue
        place = hashes[at] & 3
        smoothing: cython.double = _PLAIN_SMOOTHING + _RARE_SMOOTHING / (messages * messages)
        plain: cython.double = gains[4 + place] * log(
            (counts[4 * at + 1] * plain_spam + smoothing) / (counts[4 * at] * plain_ham + smoothing)
        )
        shares[at] = plain + gains[place] * log(
            (counts[4 * at + 3] * weighted_spam + _WEIGHTED_SMOOTHING)
            / (counts[4 * at + 2] * weighted_ham + _WEIGHTED_SMOOTHING)
        )
        if place:
            leaning += plain
            score += shares[at]
        else:
            unseen += shares[at]
    if unseen < 0:  # What the reader is not shown may speak for spam, but never for ham.
        for at in range(size):
            if not hashes[at] & 3:
                shares[at] = 0
    return score + max(unseen, 0), leaning, view


def assess(hashes: memoryview, counts: memoryview, is_spam: bool, is_correction: bool) -> tuple[float, int]:
    """A message's score before it is learned, and the weight that its lesson earns."""
    score, leaning, _ = weigh(hashes, counts)
    surprise = _logistic((_SPAM_MARGIN - score if is_spam else score - _HAM_MARGIN) / 0.9)
    # Each token of a long message bears less of the blame.
    weight: cython.double = WEIGHT_UNIT * surprise * sqrt(300 / (len(hashes) + 10.0))
    if not is_correction:
        side: cython.double = 1 if is_spam else -1
        return score, round(weight * _logistic(4 + side * (0.27 * leaning + 0.67 * (score - _OFFSET))))
    while len(hashes) and weight < _HEAVIEST and not _corrects(hashes, counts, is_spam, round(weight)):
        weight = min(1.5 * weight + 64, _HEAVIEST)
    return score, round(weight)


def _corrects(hashes: cython.ulonglong[::1], counts: memoryview, is_spam: cython.bint, weight: int) -> bool:
    after: cython.uint[::1] = memoryview(bytearray(counts)).cast("I")
    at: cython.Py_ssize_t
    for at in range(len(hashes)):
        if hashes[at] & 1:
            after[4 * at + is_spam] += 1
            after[4 * at + 2 + is_spam] = min(after[4 * at + 2 + is_spam] + weight, 0xFFFFFFFF)
    score = weigh(hashes, after)[0]
    return score >= _SPAM_GOAL + caution(counts[:2]) if is_spam else score <= _HAM_GOAL


@cython.cfunc
def _fullness(length: cython.double) -> cython.double:
    return length / (length + _LEAST_LENGTH)


@cython.cfunc
def _logistic(x: cython.double) -> cython.double:
    return 1 / (1 + exp(-max(x, -700)))
