# cython: boundscheck=False, wraparound=False, initializedcheck=False, cdivision=True
"""This is the default model: Naive Bayes that learns most from the messages that surprise it.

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

# These turn the sums into log odds. They are fixed, as people's reports are no fair sample to fit them on.
_WEIGHTED_GAIN = cython.declare(cython.double, 3.45)
_PLAIN_GAIN = cython.declare(cython.double, 5.85)
_OFFSET = cython.declare(cython.double, 1.35)

_HEADERS_WEIGHTED = cython.declare(cython.double, 0.85)  # Headers count for less than the text.
_HEADERS_PLAIN = cython.declare(cython.double, 0.4)
_HIDDEN_FACTOR = cython.declare(cython.double, 0.5)
_NEW_TOKEN = cython.declare(cython.double, 0.6)  # What an unknown token adds to its field's length.
_MIN_LENGTH = cython.declare(cython.double, 15)

# The opening of a text is also scored alone, less a discount, so that padding after it cannot hide spam.
_MIN_OPENING = cython.declare(cython.int, 80)
_DISCOUNT = cython.declare(cython.double, 3)
_SHORTNESS_DISCOUNT = cython.declare(cython.double, 160)  # It is divided by the opening's length.

_WEIGHTED_SMOOTHING = cython.declare(cython.double, 3.2 * 1024)
_TOTAL_SMOOTHING = cython.declare(cython.double, 16 * 1024)
_PLAIN_SMOOTHING = cython.declare(cython.double, 0.002)
_RARE_SMOOTHING = cython.declare(cython.double, 0.3)  # One wrong label must not make a token decisive.

_HAM_MARGIN = cython.declare(cython.double, -2.45)  # Past these scores a lesson teaches little.
_SPAM_MARGIN = cython.declare(cython.double, 2.8)
_HAM_GOAL = cython.declare(cython.double, -1)  # Where a person's correction must bring its own message.
_SPAM_GOAL = cython.declare(cython.double, 4.5)
_MAX_WEIGHT = cython.declare(cython.double, 32 * 1024)

_TOKENS_PER_LOG = cython.declare(cython.int, 16)  # The product of so many ratios cannot overflow.


@cython.final
@cython.cclass
class _Sums:
    """These are the sums over a run of tokens: weighted log ratios, plain log ratios, and length."""

    weighted: cython.double
    plain: cython.double
    length: cython.double

    def __init__(self) -> None:
        self.weighted = self.plain = self.length = 0


@cython.final
@cython.cclass
class Weighing:
    """A Weighing is one message's score. Its tokens must come as text, then headers, then hidden words."""

    score = cython.declare(cython.double, visibility="readonly")
    # This is the part of the score that comes from the plain counts.
    plain_score = cython.declare(cython.double, visibility="readonly")
    _memory: bytearray
    _ratios: cython.p_double  # The weighted and the plain one of each token.
    _runs: list[Run]
    _plain_ham: cython.double
    _plain_spam: cython.double
    _weighted_spam: cython.double

    def __init__(self, packed: bytes, gathered: bytearray) -> None:
        hashes: cython.p_ulonglong = as_hashes(packed)
        counts: cython.p_uint = as_uints(gathered)
        size: cython.Py_ssize_t = len(packed) // 8
        assert len(gathered) == 16 * size, "each token needs its four counts"
        self._runs = []
        self.score = self.plain_score = 0
        self._memory = bytearray(16 * size)
        if not size or not (counts[0] or counts[1]):
            return
        self._ratios = as_doubles(self._memory)
        # Every lesson has the first token. Scaling by its counts makes the classes' sizes immaterial.
        mean: cython.double = (counts[0] + 2.0 + counts[1]) / 2
        self._plain_ham, self._plain_spam = mean / (counts[0] + 1.0), mean / (counts[1] + 1.0)
        self._weighted_spam = sqrt((counts[2] + _TOTAL_SMOOTHING) / (counts[3] + _TOTAL_SMOOTHING))
        text_end: cython.Py_ssize_t = _section_end(hashes, 1, size, 1)
        headers_end: cython.Py_ssize_t = _section_end(hashes, text_end, size, 3)
        at: cython.Py_ssize_t = _section_end(hashes, headers_end, size, 0)
        assert at == size, "the tokens must come as text, then headers, then hidden words"
        headers: _Sums = self._add_tokens(_Sums(), counts, text_end, headers_end)
        whole: _Sums = _Sums()
        whole.length = 1

        # The text counts up to the opening that scores highest: each is twice the last, and the last is all.
        text: _Sums = whole
        read_to: cython.Py_ssize_t = 0
        offset: cython.double = 0
        at = 1
        while not read_to or at < text_end:
            end: cython.Py_ssize_t = max(2 * at, _MIN_OPENING)
            base: cython.double = _OFFSET - _DISCOUNT - _SHORTNESS_DISCOUNT / end
            if 3 * end >= 2 * text_end:
                end, base = text_end, _OFFSET
            whole, at = self._add_tokens(whole, counts, at, end), end
            score: cython.double = base + _visible_score(whole, headers)
            if not read_to or score > self.score:
                text, read_to, self.score, offset = whole, end, score, base
        # The offset is shown as the first token's contribution.
        self._ratios[0], self._ratios[1] = 2, 1
        self._runs.append((0, 1, offset / log(2), 0.0))

        gain: cython.double = 1 / _spread(text, headers)
        self.plain_score = self._add_run(text, 1, read_to, gain, gain)
        self.plain_score += self._add_run(
            headers, text_end, headers_end, _HEADERS_WEIGHTED * gain, _HEADERS_PLAIN * gain
        )
        # What the reader is not shown may speak for spam, but never for ham.
        hidden: _Sums = self._add_tokens(_Sums(), counts, headers_end, size)
        hidden.length += whole.length
        if (score := _HIDDEN_FACTOR * gain * _total(hidden, 1, 1)) > 0:
            self.score += score
            self._add_run(hidden, headers_end, size, _HIDDEN_FACTOR * gain, _HIDDEN_FACTOR * gain)

    @property
    def contributions(self) -> Contributions:
        return Contributions(self._memory, self._runs)

    @cython.cfunc
    def _add_tokens(
        self, before: _Sums, counts: cython.p_uint, start: cython.Py_ssize_t, end: cython.Py_ssize_t
    ) -> _Sums:
        """Return the sums with these tokens added, and store the tokens' ratios."""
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
            for at in range(first, min(first + _TOKENS_PER_LOG, end)):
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
            first += _TOKENS_PER_LOG
        sums.length = before.length + known + _NEW_TOKEN * (end - start - known)
        return sums

    @cython.cfunc
    def _add_run(
        self, sums: _Sums, start: int, end: int, weighted: cython.double, plain: cython.double
    ) -> cython.double:
        """Record the factors of a run's contributions. Return the plain counts' part of them."""
        self._runs.append((start, end, weighted * _weighted_gain(sums), plain * _plain_gain(sums)))
        return _total(sums, 0, plain)


def assess(hashes: bytes, counts: bytearray, is_spam: bool, is_correction: bool) -> tuple[float, int]:
    """Return a message's score before it is learned, and the weight that its lesson earns."""
    weighing = Weighing(hashes, counts)
    score, plain_score = weighing.score, weighing.plain_score
    surprise = _logistic((_SPAM_MARGIN - score if is_spam else score - _HAM_MARGIN) / 0.9)
    # Each token of a long message bears less of the blame.
    weight: cython.double = WEIGHT_UNIT * surprise * sqrt(300 / (len(hashes) // 8 + 10.0))
    if not is_correction:
        side: cython.double = 1 if is_spam else -1
        return score, round(weight * _logistic(4 + side * (0.27 * plain_score + 0.67 * (score - _OFFSET))))
    while len(hashes) and weight < _MAX_WEIGHT and not _corrects(hashes, counts, is_spam, round(weight)):
        weight = min(1.5 * weight + 64, _MAX_WEIGHT)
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
def _section_end(
    hashes: cython.p_ulonglong, at: cython.int, size: cython.int, section: cython.uint
) -> cython.int:
    """Skip the tokens whose two lowest bits are `section`: 1 for text, 3 for headers, 0 for hidden words."""
    while at < size and hashes[at] & 3 == section:
        at += 1
    return at


@cython.cfunc
def _visible_score(text: _Sums, headers: _Sums) -> cython.double:
    return (_total(text, 1, 1) + _total(headers, _HEADERS_WEIGHTED, _HEADERS_PLAIN)) / _spread(text, headers)


@cython.cfunc
def _total(sums: _Sums, weighted: cython.double, plain: cython.double) -> cython.double:
    """Return what a run adds to the score, given factors for its weighted and its plain part."""
    return weighted * _weighted_gain(sums) * sums.weighted + plain * _plain_gain(sums) * sums.plain


@cython.cfunc
def _spread(text: _Sums, headers: _Sums) -> cython.double:
    """Return the divisor that makes a message with little text rest more on its headers, and vice versa."""
    return sqrt(0.01 + _fullness(text) + _HEADERS_WEIGHTED * _HEADERS_WEIGHTED * _fullness(headers))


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
