"""Teaching a model in memory as the trainer would, and noting what it says before it is told."""

import random
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice

from msgspec import Struct

from spamicity.classifier.calibration import RECENT_LESSONS, calibrate
from spamicity.classifier.costs import Action
from spamicity.classifier.lessons import Lesson, Trust
from spamicity.classifier.thresholds import Judge, Verdict
from spamicity.evaluation.samples import Sample, blank_model
from spamicity.settings.schema import Settings
from spamicity.training.replay import interleaved, is_due, replay
from spamicity.util.progress import progress

# The trainer calibrates after every lesson. Doing so at each 2% of growth keeps a trial linear.
_LESSONS_FOR_EACH_UNCALIBRATED = 50


class Result(Struct, frozen=True, gc=False):
    name: str
    is_spam: bool
    score: float
    label: str
    action: Action


class Simulator:
    def __init__(self, settings: Settings, noise: float = 0.0) -> None:
        """`noise` is the share of lessons that get the wrong label."""
        self.model = blank_model(settings.model)
        self._settings = settings
        self._noise, self._dice = noise, random.Random(0)
        self._lessons: dict[bytes, Lesson] = {}  # Oldest first.
        self._samples: dict[bytes, Sample] = {}
        self._at_last_replay = (0, 0)
        self._uncalibrated = 0
        self.judge = Judge(self.model, settings.costs, settings.stages)

    def verdict(self, hashes: bytes) -> Verdict:
        return self.judge.verdict(self.model.weigh(hashes).score)

    def answer(self, sample: Sample) -> Result:
        verdict = self.verdict(sample.hashes)
        return Result(sample.name, sample.is_spam, verdict.score, verdict.label, verdict.action)

    def learn(self, batch: Sequence[Sample], trust: Trust = Trust.FILED) -> None:
        """Like one `train` command."""
        offered: dict[bytes, Lesson] = {}
        for sample in batch:
            label = sample.is_spam != (self._dice.random() < self._noise)
            offered[sample.identity] = Lesson(sample.identity, label, trust)
            self._samples.setdefault(sample.identity, sample)
        for lesson in interleaved(list(offered.values())):
            self._learn(lesson)
        if is_due(self.model.lessons, self._at_last_replay):
            self._replay()
        if self._uncalibrated * _LESSONS_FOR_EACH_UNCALIBRATED > len(self._lessons):
            self._calibrate()
        self.judge = Judge(self.model, self._settings.costs, self._settings.stages)

    def second_thoughts(self, samples: Sequence[Sample]) -> Iterator[tuple[Sample, float]]:
        """Each sample's score by all the lessons but its own."""
        for sample in samples:
            if own := self._lessons.get(sample.identity):
                self.model.subtract(self._hashes_of(own), own.is_spam, own.weight or 0)
            yield sample, self.model.weigh(sample.hashes, exact=False).score
            if own:
                self.model.add(self._hashes_of(own), own.is_spam, own.weight or 0)

    def _hashes_of(self, lesson: Lesson) -> bytes:
        return self._samples[lesson.identity].hashes

    def _learn(self, lesson: Lesson) -> None:
        hashes = self._hashes_of(lesson)
        if known := self._lessons.get(lesson.identity):
            if known.is_spam == lesson.is_spam:
                return
            self.model.subtract(hashes, known.is_spam, known.weight or 0)
            del self._lessons[lesson.identity]
        self.model.learn(lesson, hashes)
        self._lessons[lesson.identity] = lesson
        self._uncalibrated += 1

    def _replay(self) -> None:
        self.model = blank_model(self._settings.model)
        lessons = list(self._lessons.values())
        replay(self.model, lessons, partial(map, self._hashes_of))
        self._at_last_replay = (self.model.lessons[0], self.model.lessons[1])
        self._calibrate()

    def _calibrate(self) -> None:
        recent: list[Lesson] = []
        for is_spam in False, True:
            newest = reversed(self._lessons.values())
            filed = (each for each in newest if each.is_spam == is_spam and each.trust == Trust.FILED)
            recent += islice(filed, RECENT_LESSONS)
        self.model.calibration = calibrate(self._settings.model, recent[::-1])
        self._uncalibrated = 0


def online(
    simulator: Simulator, samples: Sequence[Sample], only_mistakes_after: int | None = None
) -> list[Result]:
    """Score each message, then learn it; or, once both classes have so many lessons, only if it was wrong."""
    results = []
    for sample in progress(samples, len(samples), "evaluating"):
        results.append(result := simulator.answer(sample))
        if only_mistakes_after is None or min(simulator.model.lessons) < only_mistakes_after:
            simulator.learn([sample])
        elif sample.is_spam != (result.label == "spam"):
            simulator.learn([sample], Trust.REPORTED)
    return results


def split(simulator: Simulator, samples: Sequence[Sample], share: float) -> list[Result]:
    """Learn the first `share` of the messages in one batch, then score the rest."""
    cut = round(len(samples) * share)
    simulator.learn(samples[:cut])
    return [simulator.answer(sample) for sample in samples[cut:]]


def by_date(samples: Sequence[Sample]) -> list[Sample]:
    """Each class by its Date headers, spread evenly among the other, as folders cover different times."""
    return interleaved(sorted(samples, key=lambda sample: sample.sent_at or 0))
