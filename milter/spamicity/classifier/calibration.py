"""This module calibrates scores on held-out lessons, and gives the prior and a young model's caution."""

from collections.abc import Sequence
from math import asinh, exp, log

from msgspec import Struct
from msgspec.structs import replace

from spamicity.classifier.lessons import Lesson
from spamicity.classifier.model_settings import ModelSettings

RECENT_LESSONS = 1000  # Of each class.
TAG_AFTER = 30

_MIN_TO_FIT = 10  # Of each class.
_LINEAR_RANGE = 4.0  # A textbook score past this grows with a message's length more than with its evidence.
_MIN_SLOPE = 0.001
_TYPICAL_SPAM = 11.0  # It is assumed until there is enough filed spam to measure it on.


class Calibration(Struct, frozen=True):
    """A Calibration turns raw scores into log likelihood ratios, and records how held-out mail scored."""

    fitted: bool = False  # If not, scores stay as they are.
    slope: float = 1.0
    offset: float = 0.0
    held_out_ham: int = 0
    ham_ceiling: float = 0.0  # The calibrated score that 99 in 100 of them stay under.
    typical_spam: float = _TYPICAL_SPAM  # The median calibrated score of held-out spam.

    def scale(self, raw_score: float) -> float:
        """Return the factor for this raw score, and so for each of its contributions."""
        return self.slope * _squashed(raw_score) / raw_score if self.fitted and raw_score else self.slope

    def apply(self, raw_score: float) -> float:
        return self.scale(raw_score) * raw_score + self.offset


def calibrate(settings: ModelSettings, recent: Sequence[Lesson]) -> Calibration:
    """Fit a calibration to the latest RECENT_LESSONS filed lessons of each class, oldest first."""
    ham, spam = (
        [each.held_out for each in recent if each.is_spam == is_spam and each.held_out is not None]
        for is_spam in (False, True)
    )
    calibration = Calibration()
    if settings.kind != "weighted" and min(len(ham), len(spam)) >= _MIN_TO_FIT:
        calibration = Calibration(True, *_platt([_squashed(s) for s in ham], [_squashed(s) for s in spam]))
    ceiling = calibration.apply(sorted(ham)[len(ham) * 99 // 100]) if ham else 0.0
    typical = calibration.apply(sorted(spam)[len(spam) // 2]) if len(spam) >= _MIN_TO_FIT else _TYPICAL_SPAM
    return replace(calibration, held_out_ham=len(ham), ham_ceiling=ceiling, typical_spam=typical)


def _squashed(raw_score: float) -> float:
    return _LINEAR_RANGE * asinh(raw_score / _LINEAR_RANGE)


def _platt(ham: list[float], spam: list[float]) -> tuple[float, float]:
    """Return the slope and offset of a logistic regression (Platt scaling), by Newton's method.

    The classes weigh the same, so the result is a likelihood ratio to which the prior is added.
    The targets fall short of 0 and 1, so that classes that do not overlap give a finite slope.
    """
    points = [(score, 1 / (len(ham) + 2), 1 / len(ham)) for score in ham]
    points += [(score, 1 - 1 / (len(spam) + 2), 1 / len(spam)) for score in spam]
    slope = offset = 0.0
    for _ in range(30):
        by_slope = by_offset = cross = 0.0
        slope_curve = offset_curve = 1e-9
        for score, target, weight in points:
            chance = 1 / (1 + exp(min(-slope * score - offset, 700)))
            error, curve = weight * (target - chance), weight * chance * (1 - chance)
            by_slope += error * score
            by_offset += error
            slope_curve += curve * score * score
            cross += curve * score
            offset_curve += curve
        determinant = slope_curve * offset_curve - cross * cross
        slope += (by_slope * offset_curve - by_offset * cross) / determinant
        offset += (by_offset * slope_curve - by_slope * cross) / determinant
        if abs(by_slope) + abs(by_offset) < 1e-6:
            break
    return (slope, offset) if slope > _MIN_SLOPE else (_MIN_SLOPE, 0.0)


def caution(lessons: Sequence[int], tag_after: int = TAG_AFTER) -> float:
    """Return what a young model adds to each threshold. It is 0 at ten times `tag_after` of each class."""
    return max(0.0, 2.4 * log(10 * tag_after / max(min(lessons), tag_after)))


def prior_odds(settings: ModelSettings, ham: int, spam: int) -> float:
    """Return the log odds of spam before any token is read, given the numbers of lessons."""
    if settings.prior is not None:
        return log(settings.prior / (1 - settings.prior))
    odds = (spam or 0.5) / (ham or 0.5)
    if settings.kind != "weighted":
        return log(odds)
    # The weighted model has a fixed prior. It is lowered while ham lessons are scarce, as unusual ham
    # then resembles spam.
    return -min(0.8 * log(odds), 1.2) if odds > 1 else 0.0
