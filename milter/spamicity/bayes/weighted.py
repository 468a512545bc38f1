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

# An opening that is spam by itself stays so, whatever prose follows it, but for a discount.
_SHORTEST_OPENING = cython.declare(cython.int, 80)
_DISCOUNT = cython.declare(cython.double, 3)
_SHORTNESS_DISCOUNT = cython.declare(cython.double, 160)  # Over the opening's tokens.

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
    sums: _Sums = _Sums(hashes, counts)

    read_to: cython.Py_ssize_t = sums.text_end
    score: cython.double = sums.seen(read_to)
    shares[0] = _OFFSET
    opening: cython.Py_ssize_t = _SHORTEST_OPENING
    while 3 * opening < 2 * sums.text_end:
        base: cython.double = _OFFSET - _DISCOUNT - _SHORTNESS_DISCOUNT / opening
        if sums.seen(opening) + base > score + shares[0]:
            read_to, score, shares[0] = opening, sums.seen(opening), base
        opening *= 2

    spread: cython.double = sums.spread(read_to)
    text_length: cython.double = sums.length(0, read_to)
    head_length: cython.double = sums.length(sums.text_end, sums.head_end)
    leaning = sums.share_out(shares, 1, read_to, text_length, 1 / spread, 1 / spread)
    leaning += sums.share_out(
        shares, sums.text_end, sums.head_end, head_length, _HEAD_WEIGHTED / spread, _HEAD_PLAIN / spread
    )
    # What the reader is not shown may speak for spam, but never for ham.
    whole_length: cython.double = sums.length(0, sums.text_end) + sums.length(sums.head_end, size)
    gain: cython.double = _UNSEEN / spread
    unseen: cython.double = sums.total(sums.head_end, size, whole_length, gain, gain)
    if unseen > 0:
        sums.share_out(shares, sums.head_end, size, whole_length, gain, gain)
    return shares[0] + score + max(unseen, 0), leaning, view


@cython.final
@cython.cclass
class _Sums:
    """Running sums over a message's tokens, which come as the text, then the head, then unseen words."""

    text_end: cython.Py_ssize_t
    head_end: cython.Py_ssize_t
    _before: cython.double[::1]  # Three for each token: the weighted and plain log ratios, and the length.

    def __init__(self, hashes: cython.ulonglong[::1], counts: cython.uint[::1]) -> None:
        # Every lesson has the first token. Scaling by its tallies makes the classes' sizes immaterial.
        mean: cython.double = (counts[0] + 2.0 + counts[1]) / 2
        plain_ham: cython.double = mean / (counts[0] + 1.0)
        plain_spam: cython.double = mean / (counts[1] + 1.0)
        weighted_spam: cython.double = sqrt((counts[2] + _TOTAL_SMOOTHING) / (counts[3] + _TOTAL_SMOOTHING))
        weighted_ham: cython.double = 1 / weighted_spam

        before: cython.double[::1] = memoryview(bytearray(24 * len(hashes) + 24)).cast("d")
        weighted: cython.double = 0
        plain: cython.double = 0
        length: cython.double = 1
        self.text_end = self.head_end = 1
        at: cython.Py_ssize_t
        before[5] = length
        for at in range(1, len(hashes)):
            self.text_end += hashes[at] & 3 == 1
            self.head_end += hashes[at] & 1
            messages: cython.double = 0.0 + counts[4 * at] + counts[4 * at + 1]
            length += 1 if messages else _NEW_TOKEN
            if messages:
                smoothing: cython.double = _PLAIN_SMOOTHING + _RARE_SMOOTHING / (messages * messages)
                plain += log(
                    (counts[4 * at + 1] * plain_spam + smoothing) / (counts[4 * at] * plain_ham + smoothing)
                )
                weighted += log(
                    (counts[4 * at + 3] * weighted_spam + _WEIGHTED_SMOOTHING)
                    / (counts[4 * at + 2] * weighted_ham + _WEIGHTED_SMOOTHING)
                )
            before[3 * at + 3], before[3 * at + 4], before[3 * at + 5] = weighted, plain, length
        self._before = before

    @cython.cfunc
    def length(self, start: cython.Py_ssize_t, end: cython.Py_ssize_t) -> cython.double:
        return self._before[3 * end + 2] - self._before[3 * start + 2]

    @cython.cfunc
    def spread(self, read_to: cython.Py_ssize_t) -> cython.double:
        """Dividing by it makes a message with little text rest more on its head, and the other way round."""
        head: cython.double = _fullness(self.length(self.text_end, self.head_end))
        return sqrt(0.01 + _fullness(self.length(0, read_to)) + _HEAD_WEIGHTED * _HEAD_WEIGHTED * head)

    @cython.cfunc
    def seen(self, read_to: cython.Py_ssize_t) -> cython.double:
        """What the head and the text up to a token add to the score."""
        head_length: cython.double = self.length(self.text_end, self.head_end)
        head: cython.double = self.total(
            self.text_end, self.head_end, head_length, _HEAD_WEIGHTED, _HEAD_PLAIN
        )
        return (self.total(0, read_to, self.length(0, read_to), 1, 1) + head) / self.spread(read_to)

    @cython.cfunc
    def total(
        self,
        start: cython.Py_ssize_t,
        end: cython.Py_ssize_t,
        length: cython.double,
        weighted: cython.double,
        plain: cython.double,
    ) -> cython.double:
        """What some tokens of a field of this length add, with the two tallies counting for so much."""
        return weighted * _weighted_gain(length) * (self._before[3 * end] - self._before[3 * start]) + (
            plain * _plain_gain(length) * (self._before[3 * end + 1] - self._before[3 * start + 1])
        )

    @cython.cfunc
    def share_out(
        self,
        shares: cython.double[::1],
        start: cython.Py_ssize_t,
        end: cython.Py_ssize_t,
        length: cython.double,
        weighted: cython.double,
        plain: cython.double,
    ) -> cython.double:
        """Write each token's part of `total`. Returns the plain tallies' part of it."""
        weighted_gain: cython.double = weighted * _weighted_gain(length)
        plain_gain: cython.double = plain * _plain_gain(length)
        at: cython.Py_ssize_t
        for at in range(start, end):
            shares[at] = weighted_gain * (self._before[3 * at + 3] - self._before[3 * at])
            shares[at] += plain_gain * (self._before[3 * at + 4] - self._before[3 * at + 1])
        return self.total(start, end, length, 0, plain)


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
def _weighted_gain(length: cython.double) -> cython.double:
    return _WEIGHTED_GAIN / sqrt(length + _LEAST_LENGTH)


@cython.cfunc
def _plain_gain(length: cython.double) -> cython.double:
    return _PLAIN_GAIN / (length + _LEAST_LENGTH)


@cython.cfunc
def _fullness(length: cython.double) -> cython.double:
    return length / (length + _LEAST_LENGTH)


@cython.cfunc
def _logistic(x: cython.double) -> cython.double:
    return 1 / (1 + exp(-max(x, -700)))
