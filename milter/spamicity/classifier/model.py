"""A model: tallies, the recipe that reads them, and the calibration of the result."""

from __future__ import annotations

from msgspec import Struct

from spamicity.classifier import weighted
from spamicity.classifier.calibration import Calibration, prior_odds
from spamicity.classifier.contributions import Contributions
from spamicity.classifier.counts import TokenCounts
from spamicity.classifier.lessons import Lesson, Trust
from spamicity.classifier.model_settings import ModelSettings
from spamicity.classifier.textbook import Textbook

_LESSONS_FOR_EACH_STALE = 50


class Evidence(Struct, frozen=True, gc=False):
    """`score` is calibrated log odds of spam, and equals `base` + `scale` * the sum of `contributions`."""

    score: float
    base: float
    scale: float
    contributions: Contributions


class Model:
    def __init__(self, settings: ModelSettings, key: int, token_counts: TokenCounts | None = None) -> None:
        self.settings = settings
        self.key = key
        self.token_counts = token_counts or TokenCounts()
        self.lessons = [0, 0]  # Ham, spam.
        self.pruned = False
        self.calibration = Calibration()
        self._textbook: Textbook | None = None
        self._changes = 0  # To the tallies, since `_textbook` was made of them.

    def fork(self) -> Model:
        """A model that can learn while this one goes on serving."""
        twin = Model(self.settings, self.key, self.token_counts.fork())
        twin.lessons, twin.pruned, twin.calibration = list(self.lessons), self.pruned, self.calibration
        return twin

    def weigh(self, hashes: bytes, exact: bool = True) -> Evidence:
        """A loop that changes the tallies at every turn is much faster if it need not be `exact`."""
        counts = self.token_counts.gather(hashes)
        if self.settings.kind == "weighted":
            weighing, prior = weighted.Weighing(hashes, counts), self.prior
            return Evidence(prior + weighing.score, prior, 1.0, weighing.contributions)
        ratio, absent, contributions = self.textbook(exact).weigh(counts)
        scale = self.calibration.scale(ratio)
        base = self.calibration.offset + self.prior
        return Evidence(base + scale * ratio, base + scale * absent, scale, contributions)

    @property
    def prior(self) -> float:
        return prior_odds(self.settings, *self.lessons)

    def textbook(self, exact: bool = True) -> Textbook:
        """Making one reads all the tallies. Unless `exact`, its totals may be 2% of the lessons behind."""
        if self._textbook is None or self._changes > (
            0 if exact else sum(self.lessons) // _LESSONS_FOR_EACH_STALE
        ):
            self._textbook = Textbook(self.settings, self.token_counts.plain_counts(), *self.lessons)
            self._changes = 0
        return self._textbook

    def learn(self, lesson: Lesson, hashes: bytes) -> None:
        """Count the lesson, and note its weight and held-out score on it."""
        counts = self.token_counts.gather(hashes)
        if self.settings.kind == "weighted":
            is_correction = lesson.trust >= Trust.REPORTED
            lesson.held_out, lesson.weight = weighted.assess(hashes, counts, lesson.is_spam, is_correction)
        else:
            lesson.held_out, lesson.weight = self.textbook(exact=False).weigh(counts)[0], 0
        self.add(hashes, lesson.is_spam, lesson.weight)

    def add(self, hashes: bytes, is_spam: bool, weight: int) -> None:
        self.token_counts.count(hashes, is_spam, 1, weight)
        self.lessons[is_spam] += 1
        self._changes += 1
        if self.token_counts.size > self.settings.max_tokens:
            self._prune()

    def subtract(self, hashes: bytes, is_spam: bool, weight: int) -> None:
        self.token_counts.count(hashes, is_spam, -1, -weight)
        self.lessons[is_spam] -= 1
        self._changes += 1

    def _prune(self) -> None:
        """Free a quarter or more. The cut depends on counts alone, so every host makes the same one."""
        sizes = self.token_counts.sizes_by_count()
        room = self.settings.max_tokens * 3 // 4
        self.token_counts = self.token_counts.packed(
            next(least for least in range(2, 257) if sum(sizes[least:]) <= room)
        )
        self.pruned = True
