# cython: boundscheck=False, wraparound=False, initializedcheck=False, cdivision=True
"""The default model: Naive Bayes that learns most from the messages that surprise it.

docs/model.md has the formulas. benchmarks/accuracy.py measures a change to any constant here.
"""

from __future__ import annotations

import cython
from cython.cimports.libc.math import exp, log, sqrt

from spamicity.classifier.calibration import caution
from spamicity.classifier.contributions import Contributions, Run

if cython.compiled:
    from cython.cimports.spamicity.util.pointers import as_doubles, as_hashes, as_uints
else:
    from spamicity.util.pointers import as_doubles, as_hashes, as_uints

WEIGHT_UNIT = cython.declare(cython.double, 1024)  # Weights are whole multiples of 1 / WEIGHT_UNIT.

# From the sums to calibrated log odds. They are fixed, as people's reports are no fair sample to fit them on.
_WEIGHTED_GAIN = cython.declare(cython.double, 3.45)
_PLAIN_GAIN = cython.declare(cython.double, 5.85)
_OFFSET = cython.declare(cython.double, 1.35)

_HEAD_WEIGHTED = cython.declare(cython.double, 0.85)  # What the head counts for, against the text.
_HEAD_PLAIN = cython.declare(cython.double, 0.4)
_UNSEEN = cython.declare(cython.double, 0.5)
_NEW_TOKEN = cython.declare(cython.double, 0.6)  # What an unknown token adds to its field's length.
_MIN_LENGTH = cython.declare(cython.double, 15)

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

_ZERO = cython.declare(bytearray, bytearray(1))  # Repeating it is faster than calling the type.
_TOKENS_A_LOG = cython.declare(cython.int, 16)  # The product of so many ratios cannot overflow.


@cython.final
@cython.cclass
class _Sums:
    """Of a run of tokens: the weighted and the plain log ratios, and the length."""

    weighted: cython.double
    plain: cython.double
    length: cython.double

    def __init__(self) -> None:
        self.weighted = self.plain = self.length = 0


@cython.final
@cython.cclass
class Weighing:
    """A message's score. Its tokens come as the text, then the head, then the unseen words."""

    score = cython.declare(cython.double, visibility="readonly")
    leaning = cython.declare(cython.double, visibility="readonly")  # The plain tallies' part of the score.
    _memory: bytearray
    _ratios: cython.p_double  # The weighted and the plain one of each token.
    _runs: list[Run]
    _plain_ham: cython.double
    _plain_spam: cython.double
    _weighted_spam: cython.double

    def __init__(self, packed: bytes, gathered: bytearray) -> None:
        hashes: cython.p_ulonglong = as_hashes(packed)
        counts: cython.p_uint = as_uints(gathered)
        size: cython.Py_ssize_t = min(len(packed) // 8, len(gathered) // 16)
        self._runs = []
        self.score = self.leaning = 0
        self._memory = _ZERO * (16 * size)
        if not size or not (counts[0] or counts[1]):
            return
        self._ratios = as_doubles(self._memory)
        # Every lesson has the first token. Scaling by its tallies makes the classes' sizes immaterial.
        mean: cython.double = (counts[0] + 2.0 + counts[1]) / 2
        self._plain_ham, self._plain_spam = mean / (counts[0] + 1.0), mean / (counts[1] + 1.0)
        self._weighted_spam = sqrt((counts[2] + _TOTAL_SMOOTHING) / (counts[3] + _TOTAL_SMOOTHING))
        text_end: cython.Py_ssize_t = 1
        head_end: cython.Py_ssize_t = 1
        at: cython.Py_ssize_t
        for at in range(1, size):
            text_end += hashes[at] & 3 == 1
            head_end += hashes[at] & 1
        head: _Sums = self._extended(_Sums(), counts, text_end, head_end)
        whole: _Sums = _Sums()
        whole.length = 1

        # The text counts up to the opening that scores highest: each is twice the last, and the last is all.
        text: _Sums = whole
        read_to: cython.Py_ssize_t = 0
        offset: cython.double = 0
        at = 1
        while not read_to or at < text_end:
            end: cython.Py_ssize_t = max(2 * at, _SHORTEST_OPENING)
            base: cython.double = _OFFSET - _DISCOUNT - _SHORTNESS_DISCOUNT / end
            if 3 * end >= 2 * text_end:
                end, base = text_end, _OFFSET
            whole, at = self._extended(whole, counts, at, end), end
            score: cython.double = base + _seen(whole, head)
            if not read_to or score > self.score:
                text, read_to, self.score, offset = whole, end, score, base
        # The offset is shown as the first token's contribution.
        self._ratios[0], self._ratios[1] = 2, 1
        self._runs.append((0, 1, offset / log(2), 0.0))

        gain: cython.double = 1 / _spread(text, head)
        self.leaning = self._count(text, 1, read_to, gain, gain)
        self.leaning += self._count(head, text_end, head_end, _HEAD_WEIGHTED * gain, _HEAD_PLAIN * gain)
        # What the reader is not shown may speak for spam, but never for ham.
        unseen: _Sums = self._extended(_Sums(), counts, head_end, size)
        unseen.length += whole.length
        if (score := _UNSEEN * gain * _total(unseen, 1, 1)) > 0:
            self.score += score
            self._count(unseen, head_end, size, _UNSEEN * gain, _UNSEEN * gain)

    @property
    def contributions(self) -> Contributions:
        return Contributions(self._memory, self._runs)

    @cython.cfunc
    def _extended(
        self, before: _Sums, counts: cython.p_uint, start: cython.Py_ssize_t, end: cython.Py_ssize_t
    ) -> _Sums:
        """With these tokens added. Their ratios are noted on the way."""
        sums: _Sums = _Sums()
        sums.weighted, sums.plain = before.weighted, before.plain
        ratios: cython.p_double = self._ratios
        plain_ham, plain_spam = self._plain_ham, self._plain_spam
        weighted_ham, weighted_spam = 1 / self._weighted_spam, self._weighted_spam
        known: cython.Py_ssize_t = 0
        first: cython.Py_ssize_t = start
        at: cython.Py_ssize_t
        while first < end:
            weighted: cython.double = 1
            plain: cython.double = 1
            for at in range(first, min(first + _TOKENS_A_LOG, end)):
                messages: cython.double = 0.0 + counts[4 * at] + counts[4 * at + 1]
                known += counts[4 * at] | counts[4 * at + 1] != 0
                # Both sides are multiplied by the square of `messages`, which saves a division and a branch.
                square: cython.double = messages * messages
                ratios[2 * at] = (counts[4 * at + 3] * weighted_spam + _WEIGHTED_SMOOTHING) / (
                    counts[4 * at + 2] * weighted_ham + _WEIGHTED_SMOOTHING
                )
                ratios[2 * at + 1] = (
                    (counts[4 * at + 1] * plain_spam + _PLAIN_SMOOTHING) * square + _RARE_SMOOTHING
                ) / ((counts[4 * at] * plain_ham + _PLAIN_SMOOTHING) * square + _RARE_SMOOTHING)
                weighted *= ratios[2 * at]
                plain *= ratios[2 * at + 1]
            sums.weighted += log(weighted)
            sums.plain += log(plain)
            first += _TOKENS_A_LOG
        sums.length = before.length + known + _NEW_TOKEN * (end - start - known)
        return sums

    @cython.cfunc
    def _count(
        self, sums: _Sums, start: int, end: int, weighted: cython.double, plain: cython.double
    ) -> cython.double:
        """Give a run its contributions. Returns the plain tallies' part of them."""
        self._runs.append((start, end, weighted * _weighted_gain(sums), plain * _plain_gain(sums)))
        return _total(sums, 0, plain)


def assess(hashes: bytes, counts: bytearray, is_spam: bool, is_correction: bool) -> tuple[float, int]:
    """A message's score before it is learned, and the weight that its lesson earns."""
    weighing = Weighing(hashes, counts)
    score, leaning = weighing.score, weighing.leaning
    surprise = _logistic((_SPAM_MARGIN - score if is_spam else score - _HAM_MARGIN) / 0.9)
    # Each token of a long message bears less of the blame.
    weight: cython.double = WEIGHT_UNIT * surprise * sqrt(300 / (len(hashes) // 8 + 10.0))
    if not is_correction:
        side: cython.double = 1 if is_spam else -1
        return score, round(weight * _logistic(4 + side * (0.27 * leaning + 0.67 * (score - _OFFSET))))
    while len(hashes) and weight < _HEAVIEST and not _corrects(hashes, counts, is_spam, round(weight)):
        weight = min(1.5 * weight + 64, _HEAVIEST)
    return score, round(weight)


def _corrects(packed: bytes, counts: bytearray, is_spam: cython.bint, weight: int) -> bool:
    hashes: cython.p_ulonglong = as_hashes(packed)
    learned = bytearray(counts)
    after: cython.p_uint = as_uints(learned)
    margin = caution([after[0], after[1]])
    at: cython.Py_ssize_t
    for at in range(len(packed) // 8):
        if hashes[at] & 1:
            after[4 * at + is_spam] += 1
            after[4 * at + 2 + is_spam] = min(after[4 * at + 2 + is_spam] + weight, 0xFFFFFFFF)
    score = Weighing(packed, learned).score
    return score >= _SPAM_GOAL + margin if is_spam else score <= _HAM_GOAL


@cython.cfunc
def _seen(text: _Sums, head: _Sums) -> cython.double:
    return (_total(text, 1, 1) + _total(head, _HEAD_WEIGHTED, _HEAD_PLAIN)) / _spread(text, head)


@cython.cfunc
def _total(sums: _Sums, weighted: cython.double, plain: cython.double) -> cython.double:
    """What a run adds, with the two tallies counting for so much."""
    return weighted * _weighted_gain(sums) * sums.weighted + plain * _plain_gain(sums) * sums.plain


@cython.cfunc
def _spread(text: _Sums, head: _Sums) -> cython.double:
    """Dividing by it makes a message with little text rest more on its head, and the other way round."""
    return sqrt(0.01 + _fullness(text) + _HEAD_WEIGHTED * _HEAD_WEIGHTED * _fullness(head))


@cython.cfunc
def _weighted_gain(sums: _Sums) -> cython.double:
    return _WEIGHTED_GAIN / sqrt(sums.length + _MIN_LENGTH)


@cython.cfunc
def _plain_gain(sums: _Sums) -> cython.double:
    return _PLAIN_GAIN / (sums.length + _MIN_LENGTH)


@cython.cfunc
def _fullness(sums: _Sums) -> cython.double:
    return sums.length / (sums.length + _MIN_LENGTH)


@cython.cfunc
def _logistic(x: cython.double) -> cython.double:
    return 1 / (1 + exp(-max(x, -700)))
