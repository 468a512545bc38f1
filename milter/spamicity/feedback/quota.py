"""This module limits how many lessons one reporter can add, so that nobody can poison the model."""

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

# A lesson is disputed if the model scored the message this far on the other side. Such lessons weigh
# the most, so a few dozen wrong ones would ruin the model, while honest ones are rare.
_DISPUTE_THRESHOLD = 3.0
_DISPUTE_WINDOW = 30 * DAY


class ReporterQuota:
    """This quota counts each reporter's recent lessons against the limits under `reports`.

    Make it while the trainer is open, so that its counts hold across processes and hosts.
    Each label and trust is counted apart: a busy Archive must not use up its owner's corrections.
    """

    def __init__(self, trainer: Trainer, settings: Settings) -> None:
        self._trainer = trainer
        self._settings = settings
        self._used: Counter[tuple[str, bool, int]] = Counter()
        for reporter, is_spam, trust, count in trainer.ledger.count_feedback(since=time.time() - DAY):
            self._used[_person(reporter), bool(is_spam), trust] += count
        self._admitted: set[tuple[bytes, str, bool]] = set()
        self._refused: Counter[tuple[str, str]] = Counter()

    def admit(self, message: LabelledMessage) -> bool:
        """Say whether to learn the message, and if so count it. Repeating a label costs nothing."""
        reporter = reporter_key(message.reporter)
        label = identity(message.content), reporter, message.is_spam
        if label in self._admitted or self._trainer.ledger.latest_label(*label[:2]) == message.is_spam:
            return True
        limits, key = self._settings.reports, (_person(reporter), message.is_spam)
        kind = *key, message.trust
        if self._used[kind] >= limits.per_day:
            self._refused[reporter, f"per_day: {limits.per_day}"] += message.trust != Trust.AUTO_LEARNED
            return False
        if self._is_disputed(message):
            if self._disputes[key] >= limits.disputed_per_month:
                self._refused[reporter, f"disputed_per_month: {limits.disputed_per_month}"] += 1
                return False
            self._disputes[key] += 1
        self._used[kind] += 1
        self._admitted.add(label)
        return True

    def warn(self) -> None:
        for (reporter, cap), count in (+self._refused).items():
            log.warning(f"{reporter} is over the cap (reports.{cap}): {count} not learned")

    def _is_disputed(self, message: LabelledMessage) -> bool:
        """Say whether the model is sure of the other label. A young model is never sure enough."""
        model = self._trainer.model
        if model.lessons[0] < self._settings.stages.quarantine_after:
            return False
        return _contradicts(model.weigh(hash_tokens(model, message.content)).score, message.is_spam)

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
    return (-score if is_spam else score) >= _DISPUTE_THRESHOLD


def _person(reporter: str) -> str:
    """Drop the address extension, since anyone can make up more addresses with a plus sign."""
    return re.sub(r"\+[^@]*", "", reporter)
