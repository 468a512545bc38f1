"""This module turns an evaluation's results into error rates and other figures."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from math import exp, log, sqrt
from typing import NamedTuple

from spamicity.classifier.costs import Action, Costs
from spamicity.evaluation.samples import Sample
from spamicity.evaluation.simulation import Result

_Z = 1.96  # This gives 95% confidence.
_WEEK = 7 * 86400
_ODDS = (1, 3, 10, 30, 100, 300, 1000, 10_000, 100_000)


class Rate(NamedTuple):
    """A rate is a number of mistakes among a number of messages."""

    wrong: int
    of: int

    @property
    def fraction(self) -> float:
        return self.wrong / max(1, self.of)

    @property
    def interval(self) -> tuple[float, float]:
        """This is Wilson's score interval, which holds for few mistakes and for none."""
        middle = self.wrong + _Z**2 / 2
        margin = _Z * sqrt(self.wrong * (1 - self.fraction) + _Z**2 / 4)
        return max(0.0, (middle - margin) / (self.of + _Z**2)), min(
            1.0, (middle + margin) / (self.of + _Z**2)
        )


class Mistakes(NamedTuple):
    """These are the false positives and the false negatives at one threshold."""

    ham_flagged: int
    spam_missed: int


class Choice(NamedTuple):
    """A choice is a threshold that some costs would give, with its mistakes."""

    odds: float
    threshold: float
    mistakes: Mistakes
    action: str  # The action that starts here under the present costs, if any.


class Scores:
    """These are the sorted scores of each class, which tell the mistakes at any threshold."""

    def __init__(self, results: Sequence[Result]) -> None:
        self.ham = sorted(each.score for each in results if not each.is_spam)
        self.spam = sorted(each.score for each in results if each.is_spam)

    def mistakes(self, threshold: float) -> Mistakes:
        return Mistakes(len(self.ham) - bisect_left(self.ham, threshold), bisect_left(self.spam, threshold))

    def fractions(self, mistakes: Mistakes) -> tuple[float, float]:
        return mistakes.ham_flagged / max(1, len(self.ham)), mistakes.spam_missed / max(1, len(self.spam))


def cost_choices(scores: Scores, costs: Costs) -> list[Choice]:
    """Return the present thresholds among those that other costs would give."""
    present = {threshold: str(action) for action, threshold in costs.thresholds().items()}
    others = [log(odds) for odds in _ODDS if all(abs(log(odds) - threshold) > 0.2 for threshold in present)]
    return [
        Choice(exp(threshold), threshold, scores.mistakes(threshold), present.get(threshold, ""))
        for threshold in sorted([*present, *others])
    ]


def rates(results: Sequence[Result], action: Action) -> tuple[Rate, Rate]:
    """Return the rates of ham that got this action or a harsher one, and of spam that did not."""
    ham = [each.action >= action for each in results if not each.is_spam]
    spam = [each.action < action for each in results if each.is_spam]
    return Rate(sum(ham), len(ham)), Rate(sum(spam), len(spam))


def one_minus_auc(results: Sequence[Result]) -> float:
    """Return 1 - AUC, the fraction of (ham, spam) pairs in which the ham scores higher. Ties count half."""
    scores = Scores(results)
    halves = sum(bisect_left(scores.spam, ham) + bisect_right(scores.spam, ham) for ham in scores.ham)
    return halves / 2 / max(1, len(scores.ham) * len(scores.spam))


def warm_up_end(results: Sequence[Result], each_class: int) -> int:
    """Return the position of the first result that follows so many messages of each class."""
    seen = [0, 0]
    for position, result in enumerate(results):
        if min(seen) >= each_class:
            return position
        seen[result.is_spam] += 1
    return len(results)


def per_week(samples: Sequence[Sample], is_spam: bool) -> float | None:
    """Return how many of a class came in a week, if their dates tell. The outer tenths may be forged."""
    members = [sample for sample in samples if sample.is_spam == is_spam]
    dates = sorted(sample.sent_at for sample in members if sample.sent_at is not None)
    if len(dates) < max(10, len(members) / 2):
        return None
    tenth = len(dates) // 10
    weeks = (dates[-tenth - 1] - dates[tenth]) / _WEEK
    return (len(dates) - 2 * tenth - 1) / weeks * len(members) / len(dates) if weeks > 1 / 7 else None
