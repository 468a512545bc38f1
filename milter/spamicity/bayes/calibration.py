"""What the scores of held-out lessons say about the model: how to read it, and how far to trust it."""

from collections.abc import Sequence

from msgspec import Struct

from spamicity.bayes.lessons import Lesson
from spamicity.bayes.recipe import Recipe

RECENT_LESSONS = 1000  # Of each class.


class Calibration(Struct, frozen=True):
    slope: float = 1.0
    offset: float = 0.0
    held_out_ham: int = 0
    ham_ceiling: float = 0.0  # The calibrated score that 99 in 100 of them stay under.

    def apply(self, raw_score: float) -> float:
        return self.slope * raw_score + self.offset


def calibrate(recipe: Recipe, recent: Sequence[Lesson]) -> Calibration:
    """`recent` holds the latest RECENT_LESSONS filed lessons of each class, oldest first."""
    ham = sorted(each.held_out for each in recent if not each.is_spam and each.held_out is not None)
    return Calibration(held_out_ham=len(ham), ham_ceiling=ham[len(ham) * 99 // 100] if ham else 0.0)
