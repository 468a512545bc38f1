# cython: boundscheck=False, wraparound=False, cdivision=True
"""This module tells mail that is like known spam from mail that is only unlike known ham.

Both score high, but only the first kind may be held. benchmarks/unfamiliar.py measures these constants.
"""

from __future__ import annotations

import cython
from cython.cimports.libc.math import log, pow

if cython.compiled:
    from cython.cimports.spamicity.util.pointers import as_hashes, as_uints
else:
    from spamicity.util.pointers import as_hashes, as_uints

_GAIN = cython.declare(cython.double, 0.259)
_TYPICAL_SPAM_POWER = cython.declare(cython.double, 1.25)
_FAMILIARITY_POWER = cython.declare(cython.double, 2.0 / 3)
_BASE_FAMILIARITY = cython.declare(cython.double, 0.4)
_ONLY_IN_SPAM_GAIN = cython.declare(cython.double, 3)
_MIN_SCORE = cython.declare(cython.double, 2.5)  # It protects a site whose filed spam scores low.

_MAX_SPAM_PER_HAM = cython.declare(cython.double, 5)
_MAX_SPAM_COUNTED = cython.declare(cython.double, 2000)  # So 400 ham are enough beside any amount of spam.
_NEW_TOKENS_GAIN = cython.declare(cython.double, 18)


@cython.final
@cython.cclass
class Familiarity:
    """A Familiarity says how many of a message's visible tokens the lessons had."""

    _in_ham: cython.double  # This is the share of the tokens that some ham lesson had.
    _new: cython.double  # This is the share that no lesson had.

    def __init__(self, packed: bytes, gathered: bytearray) -> None:
        hashes: cython.p_ulonglong = as_hashes(packed)
        counts: cython.p_uint = as_uints(gathered)
        size: cython.Py_ssize_t = len(packed) // 8
        assert len(gathered) == 16 * size, "each token needs its four counts"
        while size and not hashes[size - 1] & 1:  # Hidden words come last.
            size -= 1
        in_ham: cython.int = 0
        new: cython.int = 0
        at: cython.Py_ssize_t
        for at in range(size):
            in_ham += counts[4 * at] != 0
            new += counts[4 * at] | counts[4 * at + 1] == 0
        total: cython.double = max(size, 1)
        self._in_ham, self._new = max(in_ham, 0.01) / total, new / total

    def min_score_to_hold(self, typical_spam: cython.double) -> float:
        """Return the score under which a high score may only mean that no ham of this kind is known.

        A site with one narrow kind of ham scores all other mail high, and its spam higher still.
        So the bar is set by the site's typical spam. It rises as fewer tokens are known from ham, as with
        another language, and as fewer are known from spam alone, as with a receipt that spam has copied.
        """
        only_in_spam: cython.double = 1 - self._in_ham - self._new
        familiarity: cython.double = min(self._in_ham, _BASE_FAMILIARITY + _ONLY_IN_SPAM_GAIN * only_in_spam)
        bar: cython.double = _GAIN * pow(max(typical_spam, 0), _TYPICAL_SPAM_POWER)
        return max(bar / pow(familiarity, _FAMILIARITY_POWER), _MIN_SCORE / self._in_ham)

    def discount(self, ham: cython.double, spam: cython.double) -> float:
        """Return what new tokens take off a score, given the numbers of lessons.

        Where spam far outnumbers ham, most of spam's tokens are known and few of ham's,
        so a new token speaks for ham.
        """
        excess: cython.double = min(spam, _MAX_SPAM_COUNTED) / (_MAX_SPAM_PER_HAM * max(ham, 1))
        return _NEW_TOKENS_GAIN * log(excess) * self._new if excess > 1 else 0.0
