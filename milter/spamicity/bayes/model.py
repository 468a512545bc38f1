"""A model: tallies, the recipe that reads them, and the calibration of the result."""

from __future__ import annotations

from functools import cache

from msgspec import Struct

from spamicity.bayes import weighted
from spamicity.bayes.calibration import Calibration, prior_odds
from spamicity.bayes.lessons import Lesson, Trust
from spamicity.bayes.recipe import Recipe, stop_list
from spamicity.bayes.shares import Shares
from spamicity.bayes.tallies import Tallies
from spamicity.bayes.textbook import Textbook
from spamicity.message.tokens import tokenize, tokenize_words
from spamicity.message.tokenset import Grain, TokenSet
from spamicity.pointers import as_hashes

_LESSONS_FOR_EACH_STALE = 50


class Evidence(Struct, frozen=True, gc=False):
    """`score` is calibrated log odds of spam, and equals `base` + `scale` * the sum of `shares`."""

    score: float
    base: float
    scale: float
    shares: Shares


class Model:
    def __init__(self, recipe: Recipe, key: int, tallies: Tallies | None = None) -> None:
        self.recipe = recipe
        self.key = key
        self.tallies = tallies or Tallies()
        self.lessons = [0, 0]  # Ham, spam.
        self.pruned = False
        self.calibration = Calibration()
        self._textbook: Textbook | None = None
        self._changes = 0  # To the tallies, since `_textbook` was made of them.

    def fork(self) -> Model:
        """A model that can learn while this one goes on serving."""
        twin = Model(self.recipe, self.key, self.tallies.fork())
        twin.lessons, twin.pruned, twin.calibration = list(self.lessons), self.pruned, self.calibration
        return twin

    def tokenize(self, content: bytes) -> TokenSet:
        recipe = self.recipe
        if recipe.kind == "weighted":
            return tokenize(content, self.key)
        stop_words = _stop_hashes(recipe.stop_words, self.key) if recipe.stop_words else None
        return tokenize_words(content, self.key, recipe.kind == "multinomial", stop_words)

    def weigh(self, hashes: bytes, exact: bool = True) -> Evidence:
        """A loop that changes the tallies at every turn is much faster if it need not be `exact`."""
        counts = self.tallies.gather(hashes)
        if self.recipe.kind == "weighted":
            weighing, prior = weighted.Weighing(hashes, counts), self.prior
            return Evidence(prior + weighing.score, prior, 1.0, weighing.shares)
        ratio, absent, shares = self.textbook(exact).weigh(counts)
        scale = self.calibration.scale(ratio)
        base = self.calibration.offset + self.prior
        return Evidence(base + scale * ratio, base + scale * absent, scale, shares)

    @property
    def prior(self) -> float:
        return prior_odds(self.recipe, *self.lessons)

    def textbook(self, exact: bool = True) -> Textbook:
        """Making one reads all the tallies. Unless `exact`, its totals may be 2% of the lessons behind."""
        if self._textbook is None or self._changes > (
            0 if exact else sum(self.lessons) // _LESSONS_FOR_EACH_STALE
        ):
            self._textbook = Textbook(self.recipe, self.tallies.plain_counts(), *self.lessons)
            self._changes = 0
        return self._textbook

    def learn(self, lesson: Lesson, hashes: bytes) -> None:
        """Count the lesson, and note its weight and held-out score on it."""
        counts = self.tallies.gather(hashes)
        if self.recipe.kind == "weighted":
            is_correction = lesson.trust >= Trust.REPORTED
            lesson.held_out, lesson.weight = weighted.assess(hashes, counts, lesson.is_spam, is_correction)
        else:
            lesson.held_out, lesson.weight = self.textbook(exact=False).weigh(counts)[0], 0
        self.add(hashes, lesson.is_spam, lesson.weight)

    def add(self, hashes: bytes, is_spam: bool, weight: int) -> None:
        self.tallies.count(hashes, is_spam, 1, weight)
        self.lessons[is_spam] += 1
        self._changes += 1
        if self.tallies.size > self.recipe.max_tokens:
            self._prune()

    def subtract(self, hashes: bytes, is_spam: bool, weight: int) -> None:
        self.tallies.count(hashes, is_spam, -1, -weight)
        self.lessons[is_spam] -= 1
        self._changes += 1

    def _prune(self) -> None:
        """Free a quarter or more. The cut depends on counts alone, so every host makes the same one."""
        sizes = self.tallies.sizes_by_count()
        room = self.recipe.max_tokens * 3 // 4
        self.tallies = self.tallies.packed(
            next(least for least in range(2, 257) if sum(sizes[least:]) <= room)
        )
        self.pruned = True


@cache
def _stop_hashes(languages: tuple[str, ...], key: int) -> frozenset[int]:
    hashes = set()
    for language in languages:
        for entry in stop_list(language):
            words = TokenSet(key, 2, repeats=True)
            words.add_words("", entry, 2, Grain.WORDS)
            if len(words) == 1:  # An entry that we cut into several words says nothing of each.
                hashes.add(as_hashes(words.hashes)[0])
    return frozenset(hashes)
