"""A model: tallies, the recipe that reads them, and the calibration of the result."""

from __future__ import annotations

from typing import NamedTuple

from spamicity.bayes import weighted
from spamicity.bayes.calibration import Calibration
from spamicity.bayes.lessons import Lesson, Trust
from spamicity.bayes.recipe import Recipe
from spamicity.bayes.tallies import Tallies
from spamicity.message.tokens import tokenize
from spamicity.message.tokenset import TokenSet


class Evidence(NamedTuple):
    """`score` is calibrated log odds of spam, and equals `base` + `scale` * the sum of `shares`."""

    score: float
    base: float
    scale: float
    shares: memoryview[float]  # One for each token.


class Model:
    def __init__(self, recipe: Recipe, key: int, tallies: Tallies | None = None) -> None:
        self.recipe = recipe
        self.key = key
        self.tallies = tallies or Tallies()
        self.lessons = [0, 0]  # Ham, spam.
        self.pruned = False
        self.calibration = Calibration()

    def fork(self) -> Model:
        """A model that can learn while this one goes on serving."""
        twin = Model(self.recipe, self.key, self.tallies.fork())
        twin.lessons, twin.pruned, twin.calibration = list(self.lessons), self.pruned, self.calibration
        return twin

    def tokenize(self, content: bytes) -> TokenSet:
        return tokenize(content, self.key)

    def weigh(self, hashes: memoryview) -> Evidence:
        raw_score, _, shares = weighted.weigh(self.tallies.gather(hashes), *self.lessons)
        calibration = self.calibration
        return Evidence(calibration.apply(raw_score), calibration.offset, calibration.slope, shares)

    def learn(self, lesson: Lesson, hashes: memoryview) -> None:
        """Count the lesson, and note its weight and held-out score on it."""
        lesson.held_out, leaning, _ = weighted.weigh(self.tallies.gather(hashes), *self.lessons)
        doubt = lesson.trust != Trust.CERTAIN
        lesson.weight = weighted.lesson_weight(lesson.held_out, leaning, lesson.is_spam, doubt)
        self.add(hashes, lesson.is_spam, lesson.weight)

    def add(self, hashes: memoryview, is_spam: bool, weight: int) -> None:
        self.tallies.count(hashes, is_spam, 1, weight)
        self.lessons[is_spam] += 1
        if self.tallies.size > self.recipe.max_tokens:
            self._prune()

    def subtract(self, hashes: memoryview, is_spam: bool, weight: int) -> None:
        self.tallies.count(hashes, is_spam, -1, -weight)
        self.lessons[is_spam] -= 1

    def _prune(self) -> None:
        """Free a quarter or more. The cut depends on counts alone, so every host makes the same one."""
        sizes = self.tallies.sizes_by_count()
        room = self.recipe.max_tokens * 3 // 4
        self.tallies = self.tallies.packed(
            next(least for least in range(2, 257) if sum(sizes[least:]) <= room)
        )
        self.pruned = True
