# cython: boundscheck=False, wraparound=False, initializedcheck=False, cdivision=True
"""This module has multinomial and Bernoulli Naive Bayes, which read only the plain counts."""

from __future__ import annotations

import cython
from cython.cimports.libc.math import log

from spamicity.classifier.contributions import Contributions
from spamicity.classifier.model_settings import ModelSettings

BERNOULLI_VOCABULARY = 10_000


@cython.final
@cython.cclass
class Textbook:
    """A Textbook scores with what follows from all counts: the vocabulary and each class's totals."""

    vocabulary = cython.declare(cython.longlong, visibility="readonly")
    _is_bernoulli: cython.bint
    _is_open: cython.bint  # Words outside the vocabulary count, as words with no occurrences.
    _smoothing: cython.double
    _min_count: cython.longlong  # The count from which a word is in the vocabulary.
    _ham_total: cython.double  # The denominators of P(word | class).
    _spam_total: cython.double
    _all_absent: cython.double

    def __init__(self, settings: ModelSettings, counts: cython.uint[::1], ham: int, spam: int) -> None:
        """`counts` has each word's plain ham and spam counts in turn; `ham` and `spam` count lessons."""
        self._is_bernoulli = settings.kind == "bernoulli"
        limit = settings.vocabulary or (BERNOULLI_VOCABULARY if self._is_bernoulli else None)
        self._is_open = limit is None
        self._smoothing = settings.smoothing
        self._min_count = 1 if limit is None else _min_count_for(counts, limit)
        self._ham_total = ham + 2 * self._smoothing if self._is_bernoulli else 0
        self._spam_total = spam + 2 * self._smoothing if self._is_bernoulli else 0
        self._all_absent = 0
        self.vocabulary = 0
        at: cython.Py_ssize_t
        for at in range(0, len(counts), 2):
            if counts[at] + counts[at + 1] >= self._min_count:
                self.vocabulary += 1
                if self._is_bernoulli:
                    self._all_absent += log(self._absent(counts[at], counts[at + 1]))
                else:
                    self._ham_total += counts[at] + self._smoothing
                    self._spam_total += counts[at + 1] + self._smoothing

    def likelihoods(self, ham: int, spam: int) -> tuple[float, float]:
        """Return P(word | ham) and P(word | spam), for a word with these counts."""
        return (ham + self._smoothing) / self._ham_total, (spam + self._smoothing) / self._spam_total

    def weigh(self, gathered: bytearray) -> tuple[float, float, Contributions]:
        """Return the log likelihood ratio, that of an empty message, and each word's contribution."""
        counts: cython.uint[::1] = memoryview(gathered).cast("I")
        size: cython.Py_ssize_t = len(counts) // 4
        memory = bytearray(16 * size)
        if not self.vocabulary:
            return 0.0, 0.0, Contributions(memory, [])
        ratios: cython.double[::1] = memoryview(memory).cast("d")  # If it is present, and if absent.
        total: cython.double = self._all_absent
        at: cython.Py_ssize_t
        for at in range(size):
            ham: cython.double = counts[4 * at]
            spam: cython.double = counts[4 * at + 1]
            ratios[2 * at] = ratios[2 * at + 1] = 1
            if self._is_open or ham + spam >= self._min_count:
                ratios[2 * at] = (
                    (spam + self._smoothing) * self._ham_total / ((ham + self._smoothing) * self._spam_total)
                )
                if self._is_bernoulli:
                    ratios[2 * at + 1] = self._absent(ham, spam)
                total += log(ratios[2 * at] / ratios[2 * at + 1])
        return total, self._all_absent, Contributions(memory, [(0, size, 1.0, -1.0)])

    @cython.cfunc
    def _absent(self, ham: cython.double, spam: cython.double) -> cython.double:
        # While lessons are replayed, the totals may lag a little behind the counts.
        without_ham: cython.double = max(self._ham_total - ham - self._smoothing, self._smoothing)
        without_spam: cython.double = max(self._spam_total - spam - self._smoothing, self._smoothing)
        return without_spam * self._ham_total / (without_ham * self._spam_total)


@cython.cfunc
def _min_count_for(counts: cython.uint[::1], limit: cython.longlong) -> cython.longlong:
    """Return the lowest count that at most `limit` words reach. A tie is left out whole."""
    total: cython.longlong = 0
    at: cython.Py_ssize_t
    for at in range(len(counts)):
        total += counts[at]
    minimum: cython.longlong = total // limit + 1  # Fewer than `limit` words can have so many.
    sizes: cython.uint[::1] = memoryview(bytearray(4 * minimum + 4)).cast("I")
    for at in range(0, len(counts), 2):
        sizes[min(minimum, counts[at] + counts[at + 1])] += 1
    words: cython.longlong = sizes[minimum]
    while minimum > 1 and words + sizes[minimum - 1] <= limit:
        minimum -= 1
        words += sizes[minimum]
    return minimum
