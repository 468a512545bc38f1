"""How much one person may teach."""

import re
import time
from collections import Counter
from functools import cached_property

from spamicity.classifier.lessons import Trust
from spamicity.mail.canonical import identity
from spamicity.settings.schema import Settings
from spamicity.settings.values import DAY
from spamicity.training.tokenizing import hash_tokens
from spamicity.training.trainer import LabelledMessage, Trainer, reporter_key
from spamicity.util import log

# A lesson is disputed if the model had the message this far on the other side. Those teach the most, so a few
# dozen wrong ones would ruin it; honest ones are rare.
_DISPUTED_FROM = 3.0
_DISPUTE_WINDOW = 30 * DAY


class ReporterQuota:
    """Make it within a training, so that the counts hold across routes, processes and hosts.

    Each label and trust is counted apart: a busy Archive must not use up its owner's corrections.
    """

    def __init__(self, trainer: Trainer, settings: Settings) -> None:
        self._trainer = trainer
        self._settings = settings
        self._used: Counter[tuple[str, bool, int]] = Counter()
        for reporter, is_spam, trust, count in trainer.ledger.count_feedback(since=time.time() - DAY):
            self._used[_person(reporter), bool(is_spam), trust] += count
        self._granted: set[tuple[bytes, str, bool]] = set()
        self._over: Counter[tuple[str, str]] = Counter()

    def admits(self, teaching: LabelledMessage) -> bool:
        """Saying the same thing again is free."""
        reporter = reporter_key(teaching.reporter)
        word = identity(teaching.content), reporter, teaching.is_spam
        if word in self._granted or self._trainer.ledger.latest_label(*word[:2]) == teaching.is_spam:
            return True
        caps, side = self._settings.reports, (_person(reporter), teaching.is_spam)
        kind = *side, teaching.trust
        if self._used[kind] >= caps.per_day:
            self._over[reporter, f"per_day: {caps.per_day}"] += teaching.trust != Trust.AUTO_LEARNED
            return False
        if self._is_disputed(teaching):
            if self._disputes[side] >= caps.disputed_per_month:
                self._over[reporter, f"disputed_per_month: {caps.disputed_per_month}"] += 1
                return False
            self._disputes[side] += 1
        self._used[kind] += 1
        self._granted.add(word)
        return True

    def warn(self) -> None:
        for (reporter, cap), count in (+self._over).items():
            log.warning(f"{reporter} is over the cap (reports.{cap}): {count} not learned")

    def _is_disputed(self, teaching: LabelledMessage) -> bool:
        """A young model is too often wrong to dispute anything."""
        model = self._trainer.model
        if model.lessons[0] < self._settings.stages.quarantine_after:
            return False
        return _contradicts(model.weigh(hash_tokens(model, teaching.content)).score, teaching.is_spam)

    @cached_property
    def _disputes(self) -> Counter[tuple[str, bool]]:
        model = self._trainer.model
        return Counter(
            (_person(entry.reporter), entry.is_spam)
            for entry in self._trainer.ledger.feedback_since(time.time() - _DISPUTE_WINDOW)
            if entry.held_out is not None
            # A relabelling's held-out score is from after the lesson that it disputed was taken out.
            if entry.replaced_weight is not None
            or _contradicts(model.calibration.apply(entry.held_out) + model.prior, entry.is_spam)
        )


def _contradicts(score: float, is_spam: bool) -> bool:
    return (-score if is_spam else score) >= _DISPUTED_FROM


def _person(reporter: str) -> str:
    """Anyone can make up more addresses with a plus sign."""
    return re.sub(r"\+[^@]*", "", reporter)
