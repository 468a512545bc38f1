"""The mistakes that any bound on the score would make, and so what other costs would do."""

from bisect import bisect_left
from collections.abc import Sequence
from math import exp, log
from typing import NamedTuple

from spamicity.classifier.costs import Costs
from spamicity.evaluation.simulation import Result

_ODDS = (1, 3, 10, 30, 100, 300, 1000, 10_000, 100_000)


class Mistakes(NamedTuple):
    ham_flagged: int
    spam_missed: int


class Choice(NamedTuple):
    odds: float
    bound: float
    mistakes: Mistakes
    action: str  # The one that starts here under the present costs, if any.


class Scores:
    def __init__(self, results: Sequence[Result]) -> None:
        self.ham = sorted(each.score for each in results if not each.is_spam)
        self.spam = sorted(each.score for each in results if each.is_spam)

    def mistakes(self, bound: float) -> Mistakes:
        return Mistakes(len(self.ham) - bisect_left(self.ham, bound), bisect_left(self.spam, bound))

    def shares(self, mistakes: Mistakes) -> tuple[float, float]:
        return mistakes.ham_flagged / max(1, len(self.ham)), mistakes.spam_missed / max(1, len(self.spam))


def cost_choices(scores: Scores, costs: Costs) -> list[Choice]:
    present = {bound: str(action) for action, bound in costs.thresholds().items()}
    others = [log(odds) for odds in _ODDS if all(abs(log(odds) - bound) > 0.2 for bound in present)]
    return [
        Choice(exp(bound), bound, scores.mistakes(bound), present.get(bound, ""))
        for bound in sorted([*present, *others])
    ]
