"""This module runs the trainer's `Learner` in memory, and records each verdict before the label is known."""

import random
from collections.abc import Iterator, Sequence
from itertools import islice

from msgspec import Struct

from spamicity.classifier.calibration import RECENT_LESSONS, calibrate
from spamicity.classifier.costs import Action
from spamicity.classifier.lessons import Trust
from spamicity.classifier.model import Model
from spamicity.classifier.thresholds import Judge, Verdict
from spamicity.evaluation.samples import Sample, blank_model
from spamicity.settings.schema import Settings
from spamicity.store.ledger import Entry
from spamicity.training.learner import Learner, Lessons, interleaved
from spamicity.util.progress import progress

# The trainer calibrates after every batch. For the textbook models that is a slow regression,
# so a simulation repeats it only each time the lessons have grown by 2%.
_LESSONS_FOR_EACH_UNCALIBRATED = 50


class Result(Struct, frozen=True, gc=False):
    """A result is the verdict on one sample, beside its true label."""

    name: str
    is_spam: bool
    score: float
    label: str
    action: Action
    note: str = ""


class Simulator:
    """A simulator is a trainer and a filter whose ledger is a list in memory."""

    def __init__(self, settings: Settings, noise: float = 0.0) -> None:
        """`noise` is the fraction of lessons that get the wrong label."""
        self._learner = Learner(blank_model(settings.model), lambda _, entries: map(self._hashes_of, entries))
        self._settings = settings
        self._noise, self._random = noise, random.Random(0)
        self._samples: dict[bytes, Sample] = {}
        self._history: list[Entry] = []
        self._lessons: Lessons = {}
        self._filed: tuple[Lessons, Lessons] = {}, {}  # The filed ham and spam lessons, oldest first.
        self._uncalibrated = 0
        self.judge = Judge(self.model, settings.costs, settings.stages)

    @property
    def model(self) -> Model:
        return self._learner.model

    def verdict(self, hashes: bytes, is_encrypted: bool = False) -> Verdict:
        evidence = self.model.weigh(hashes, is_encrypted=is_encrypted)
        return self.judge.verdict(evidence.score, evidence.doubt)

    def classify(self, sample: Sample) -> Result:
        verdict = self.verdict(sample.hashes, sample.is_encrypted)
        return Result(sample.name, sample.is_spam, verdict.score, verdict.label, verdict.action, verdict.note)

    def learn(self, samples: Sequence[Sample], trust: Trust = Trust.FILED) -> None:
        """Learn one batch, as one `train` command does."""
        first, batch = len(self._history), []
        for seq, sample in enumerate(samples, first):
            is_spam = sample.is_spam != (self._random.random() < self._noise)
            batch.append(Entry(sample.identity, is_spam, trust, seq=seq, batch=first))
            self._samples.setdefault(sample.identity, sample)
        replayed = self._learner.learn(batch, self._lessons, lambda: self._history)
        self._history += batch
        for entry in (entry for entry in batch if entry.weight is not None):
            self._lessons[entry.identity] = entry
            self._filed[not entry.is_spam].pop(entry.identity, None)
            if trust == Trust.FILED:
                self._filed[entry.is_spam][entry.identity] = entry
            self._uncalibrated += 1
        is_stale = self._uncalibrated * _LESSONS_FOR_EACH_UNCALIBRATED > len(self._lessons)
        if is_stale or replayed is not None or self._settings.model.kind == "weighted":
            recent = [
                each for filed in self._filed for each in islice(reversed(filed.values()), RECENT_LESSONS)
            ]
            self.model.calibration = calibrate(self._settings.model, recent[::-1])
            self._uncalibrated = 0
        self.judge = Judge(self.model, self._settings.costs, self._settings.stages)

    def leave_one_out_scores(self, samples: Sequence[Sample]) -> Iterator[tuple[Sample, float]]:
        """Yield each sample with the score that all the lessons but its own give it."""
        for sample in samples:
            if own := self._lessons.get(sample.identity):
                self.model.subtract(self._hashes_of(own), own.is_spam, own.weight or 0)
            yield sample, self.model.weigh(sample.hashes, exact=False).score
            if own:
                self.model.add(self._hashes_of(own), own.is_spam, own.weight or 0)

    def _hashes_of(self, entry: Entry) -> bytes:
        return self._samples[entry.identity].hashes


def online(
    simulator: Simulator, samples: Sequence[Sample], only_mistakes_after: int | None = None
) -> list[Result]:
    """Score each message, then learn it; or, once both classes have so many lessons, only if it was wrong."""
    results = []
    for sample in progress(samples, len(samples), "evaluating"):
        results.append(result := simulator.classify(sample))
        if only_mistakes_after is None or min(simulator.model.lessons) < only_mistakes_after:
            simulator.learn([sample])
        elif sample.is_spam != (result.label == "spam"):
            simulator.learn([sample], Trust.REPORTED)
    return results


def split(simulator: Simulator, samples: Sequence[Sample], fraction: float) -> list[Result]:
    """Learn the first `fraction` of the messages in one batch, then score the rest."""
    cut = round(len(samples) * fraction)
    simulator.learn(samples[:cut])
    return [simulator.classify(sample) for sample in samples[cut:]]


def by_date(samples: Sequence[Sample]) -> list[Sample]:
    """Sort each class by its Date headers, and interleave the two, as folders cover different times."""
    return interleaved(sorted(samples, key=lambda sample: sample.sent_at or 0))
