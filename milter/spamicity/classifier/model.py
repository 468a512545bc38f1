"""This module joins token counts, the model's settings and a calibration into a model."""

from __future__ import annotations

from msgspec import Struct

from spamicity.classifier import weighted
from spamicity.classifier.calibration import Calibration, prior_odds
from spamicity.classifier.contributions import Contributions
from spamicity.classifier.counts import TokenCounts
from spamicity.classifier.familiarity import Familiarity
from spamicity.classifier.lessons import Lesson, Trust
from spamicity.classifier.model_settings import ModelSettings
from spamicity.classifier.textbook import Textbook

_LESSONS_PER_STALE_CHANGE = 50

# These are the doubts, as the note of a verdict words them.
ENCRYPTED, UNFAMILIAR = "encrypted", "unfamiliar"


class Evidence(Struct, frozen=True, gc=False):
    """Evidence is a score in log odds of spam, which is `base` + `scale` * the sum of `contributions`."""

    score: float
    base: float
    scale: float
    contributions: Contributions
    doubt: str  # If the score is no ground to hold or reject the message, this says why.


class Model:
    """A Model scores and learns messages, given the hashes of their tokens."""

    def __init__(self, settings: ModelSettings, key: int, token_counts: TokenCounts | None = None) -> None:
        self.settings = settings
        self.key = key
        self.token_counts = token_counts or TokenCounts()
        self.lessons = [0, 0]  # Ham, spam.
        self.pruned = False
        self.calibration = Calibration()
        self._textbook: Textbook | None = None
        self._changes = 0  # So many lessons have changed the counts since `_textbook` was made.

    def fork(self) -> Model:
        """Return a copy that can learn while this one goes on serving."""
        copy = Model(self.settings, self.key, self.token_counts.fork())
        copy.lessons, copy.pruned, copy.calibration = list(self.lessons), self.pruned, self.calibration
        return copy

    def weigh(self, hashes: bytes, exact: bool = True, is_encrypted: bool = False) -> Evidence:
        """Score a message. For a loop that also learns, `exact=False` is much faster (see `textbook`)."""
        counts = self.token_counts.gather(hashes)
        familiarity, prior = Familiarity(hashes, counts), self.prior
        if self.settings.kind == "weighted":
            weighing = weighted.Weighing(hashes, counts)
            base, scale = prior - familiarity.discount(*self.lessons), 1.0
            score, contributions = base + weighing.score, weighing.contributions
        else:
            ratio, absent, contributions = self.textbook(exact).weigh(counts)
            scale, offset = self.calibration.scale(ratio), self.calibration.offset + prior
            score, base = offset + scale * ratio, offset + scale * absent
        is_familiar = score >= familiarity.min_score_to_hold(self.calibration.typical_spam + prior)
        doubt = ENCRYPTED if is_encrypted else "" if is_familiar else UNFAMILIAR
        return Evidence(score, base, scale, contributions, doubt)

    @property
    def prior(self) -> float:
        return prior_odds(self.settings, *self.lessons)

    def textbook(self, exact: bool = True) -> Textbook:
        """Return the textbook model, which is slow to make. Unless `exact`, it may lag by 2% of lessons."""
        max_changes = 0 if exact else sum(self.lessons) // _LESSONS_PER_STALE_CHANGE
        if self._textbook is None or self._changes > max_changes:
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
        """Drop the rarest quarter or more of the tokens. It goes by counts alone, so all hosts agree."""
        sizes = self.token_counts.sizes_by_count()
        room = self.settings.max_tokens * 3 // 4
        min_messages = next(count for count in range(2, 257) if sum(sizes[count:]) <= room)
        self.token_counts = self.token_counts.packed(min_messages)
        self.pruned = True
