"""Choosing the lessons among the messages that were read from the folders."""

import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import groupby

from spamicity.classifier.lessons import Trust
from spamicity.feedback.auto_learning import AutoLearner
from spamicity.feedback.folders.spool import DONE, SET_ASIDE, BookmarkEdit, FiledMessage, Rereading, Spool
from spamicity.feedback.quota import ReporterQuota
from spamicity.feedback.traces import is_digest
from spamicity.mail.canonical import identity
from spamicity.settings.schema import Settings
from spamicity.training.trainer import LabelledMessage, Trainer, reporter_key


@dataclass
class _Changes:
    """What one run changes in a bookmark. Other runs may change the rest of it."""

    stamp: str = ""
    gone: list[int] = field(default_factory=list)
    statuses: dict[int, int] = field(default_factory=dict)
    taught: list[int] = field(default_factory=list)


class FolderScan:
    """The lessons of one spool. Make it within a training, where it sees all that other runs have done."""

    def __init__(
        self, trainer: Trainer, settings: Settings, guesses: AutoLearner, rereading: Rereading
    ) -> None:
        self.quota = ReporterQuota(trainer, settings)
        self._ledger, self._guesses, self._rereading = trainer.ledger, guesses, rereading
        self._now = int(time.time()) - 1  # A moment ago, so that a grace period of 0 days is over.
        self._changes: defaultdict[str, _Changes] = defaultdict(_Changes)

    def teachings(self, spool: Spool) -> Iterator[LabelledMessage]:
        # Someone may have moved a message since we read it, and that later word must stand.
        newer = {(each.identity, each.reporter) for each in self._ledger.entries(spool.last_seq)}
        for folder, records in groupby(spool, lambda record: record.folder):
            saved, changes = self._ledger.bookmark(folder.bookmark).statuses, self._changes[folder.bookmark]
            reporter = reporter_key(folder.owner)
            for record in records:
                if isinstance(record, BookmarkEdit):
                    changes.stamp = record.stamp
                    changes.gone += record.gone
                    changes.statuses |= dict.fromkeys(record.passed_over, DONE)
                elif self._rereading.is_due(status := saved.get(record.key)):
                    if status is None and _is_our_verdict(record) and self._now > self._guesses.ripe_before:
                        changes.statuses[record.key] = self._now  # Its grace period starts.
                        continue
                    changes.statuses[record.key] = DONE
                    if newer and (identity(record.content), reporter) in newer:
                        continue
                    if teaching := self._teaching(record):
                        changes.taught.append(record.key)
                        yield teaching

    def set_aside(self) -> None:
        """These lessons were refused. Only a forced retraining reads them again."""
        for changes in self._changes.values():
            changes.statuses |= dict.fromkeys(changes.taught, SET_ASIDE)

    def save_bookmarks(self, trainer: Trainer) -> None:
        for folder, changes in self._changes.items():
            bookmark = trainer.ledger.bookmark(folder)
            for key in changes.gone:
                bookmark.statuses.pop(key, None)
            bookmark.statuses |= changes.statuses
            bookmark.stamp = changes.stamp
            trainer.save_bookmark(folder, bookmark)

    def _teaching(self, message: FiledMessage) -> LabelledMessage | None:
        folder, content = message.folder, message.content
        trust = Trust.FILED
        if _is_our_verdict(message):
            if not self._guesses.room:
                return None
            trust = Trust.AUTO_LEARNED
        elif folder.is_spam and message.tagged is False:
            trust = Trust.REPORTED  # The spam that we missed is no fair sample of all spam.
        elif not folder.is_spam and is_digest(content):
            return None
        teaching = LabelledMessage(content, folder.is_spam, trust, "folder", folder.owner)
        if folder.capped and not self.quota.admits(teaching):
            return None
        return teaching if trust != Trust.AUTO_LEARNED or self._guesses.admits(content) else None


def _is_our_verdict(message: FiledMessage) -> bool:
    """Whether our own tag put the message in its folder."""
    return message.folder.is_spam and bool(message.tagged)
