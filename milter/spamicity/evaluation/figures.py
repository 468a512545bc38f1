"""What a trial's results add up to."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from math import sqrt
from typing import NamedTuple

from spamicity.classifier.costs import Action
from spamicity.evaluation.samples import Sample
from spamicity.evaluation.simulation import Result

_Z = 1.96  # For 95%.
_WEEK = 7 * 86400


class Rate(NamedTuple):
    wrong: int
    of: int

    @property
    def share(self) -> float:
        return self.wrong / max(1, self.of)

    @property
    def interval(self) -> tuple[float, float]:
        """Wilson's, which holds for few mistakes and for none."""
        middle = self.wrong + _Z**2 / 2
        reach = _Z * sqrt(self.wrong * (1 - self.share) + _Z**2 / 4)
        return max(0.0, (middle - reach) / (self.of + _Z**2)), min(1.0, (middle + reach) / (self.of + _Z**2))


def rates(results: Sequence[Result], action: Action) -> tuple[Rate, Rate]:
    """The ham that got this action or a harsher one, and the spam that did not."""
    ham = [each.action >= action for each in results if not each.is_spam]
    spam = [each.action < action for each in results if each.is_spam]
    return Rate(sum(ham), len(ham)), Rate(sum(spam), len(spam))


def misordered(results: Sequence[Result]) -> float:
    """1 - AUC: the share of (ham, spam) pairs in which the ham scores higher. Ties count half."""
    spam = sorted(each.score for each in results if each.is_spam)
    ham = [each.score for each in results if not each.is_spam]
    halves = sum(bisect_left(spam, score) + bisect_right(spam, score) for score in ham)
    return halves / 2 / max(1, len(ham) * len(spam))


def warm_up_end(results: Sequence[Result], each_class: int) -> int:
    """The position of the first result that follows so many messages of each class."""
    seen = [0, 0]
    for position, result in enumerate(results):
        if min(seen) >= each_class:
            return position
        seen[result.is_spam] += 1
    return len(results)


def per_week(samples: Sequence[Sample], is_spam: bool) -> float | None:
    """How many of a class came in a week, if their dates tell. The outer tenths may be forged."""
    members = [sample for sample in samples if sample.is_spam == is_spam]
    dates = sorted(sample.sent_at for sample in members if sample.sent_at is not None)
    if len(dates) < max(10, len(members) / 2):
        return None
    tenth = len(dates) // 10
    weeks = (dates[-tenth - 1] - dates[tenth]) / _WEEK
    return (len(dates) - 2 * tenth - 1) / weeks * len(members) / len(dates) if weeks > 1 / 7 else None
