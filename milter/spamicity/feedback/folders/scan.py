"""This module chooses which of the messages that were read from the folders are learned."""

import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import groupby

from spamicity.classifier.lessons import Trust
from spamicity.feedback.auto_learning import AutoLearner
from spamicity.feedback.folders.spool import DONE, SET_ASIDE, BookmarkEdit, FiledMessage, Rereading, Spool
from spamicity.feedback.quota import ReporterQuota
from spamicity.mail.canonical import identity
from spamicity.mail.headers import Headers
from spamicity.quarantine.digest import MESSAGE_ID_START
from spamicity.settings.schema import Settings
from spamicity.training.trainer import LabelledMessage, Trainer, reporter_key


@dataclass
class _Changes:
    """This is what one run changes in a bookmark. Other runs may change the rest of it."""

    stamp: str = ""
    gone: list[int] = field(default_factory=list)
    statuses: dict[int, int] = field(default_factory=dict)
    learned: list[int] = field(default_factory=list)


class FolderScan:
    """A scan picks the messages to learn from one spool, and notes what changes in the bookmarks.

    Make it while the trainer is open, so that it sees all that other runs have done.
    """

    def __init__(
        self, trainer: Trainer, settings: Settings, auto_learner: AutoLearner, rereading: Rereading
    ) -> None:
        self.quota = ReporterQuota(trainer, settings)
        self._ledger, self._auto_learner, self._rereading = trainer.ledger, auto_learner, rereading
        self._now = int(time.time()) - 1  # It is a moment ago, so that a grace period of 0 days is over.
        self._changes: defaultdict[str, _Changes] = defaultdict(_Changes)

    def select_messages(self, spool: Spool) -> Iterator[LabelledMessage]:
        # Someone may have moved a message since we read it, and that later label must stand.
        newer = {(each.identity, each.reporter) for each in self._ledger.entries(spool.last_seq)}
        for folder, records in groupby(spool, lambda record: record.folder):
            saved, changes = self._ledger.bookmark(folder.bookmark).statuses, self._changes[folder.bookmark]
            reporter = reporter_key(folder.owner)
            for record in records:
                if isinstance(record, BookmarkEdit):
                    changes.stamp = record.stamp
                    changes.gone += record.gone
                    changes.statuses |= dict.fromkeys(record.skipped, DONE)
                elif self._rereading.is_due(status := saved.get(record.key)):
                    if status is None and _is_our_verdict(record) and self._now > self._auto_learner.cutoff:
                        changes.statuses[record.key] = self._now  # Its grace period starts.
                        continue
                    changes.statuses[record.key] = DONE
                    if newer and (identity(record.content), reporter) in newer:
                        continue
                    if labelled := self._label(record):
                        changes.learned.append(record.key)
                        yield labelled

    def save_bookmarks(self, trainer: Trainer, set_aside: bool = False) -> None:
        """With `set_aside`, the lessons were refused, and only a forced retraining reads them again."""
        for folder, changes in self._changes.items():
            bookmark = trainer.ledger.bookmark(folder)
            for key in changes.gone:
                bookmark.statuses.pop(key, None)
            bookmark.statuses |= changes.statuses
            if set_aside:
                bookmark.statuses |= dict.fromkeys(changes.learned, SET_ASIDE)
            bookmark.stamp = changes.stamp
            trainer.save_bookmark(folder, bookmark)

    def _label(self, message: FiledMessage) -> LabelledMessage | None:
        folder, content = message.folder, message.content
        trust = Trust.FILED
        if _is_our_verdict(message):
            if not self._auto_learner.remaining:
                return None
            trust = Trust.AUTO_LEARNED
        elif folder.is_spam and message.tagged is False:
            trust = Trust.REPORTED  # The spam that we missed is no fair sample of all spam.
        elif not folder.is_spam and _is_digest(content):
            return None
        labelled = LabelledMessage(content, folder.is_spam, trust, "folder", folder.owner)
        if folder.has_quota and not self.quota.admit(labelled):
            return None
        return labelled if trust != Trust.AUTO_LEARNED or self._auto_learner.admit(content) else None


def _is_digest(content: bytes) -> bool:
    """A digest quotes spam, so it is never learned as ham. Spam can pose as one, and is still learned."""
    return Headers(content).value(b"message-id").startswith(MESSAGE_ID_START.encode())


def _is_our_verdict(message: FiledMessage) -> bool:
    """Say whether our own tag put the message in its folder."""
    return message.folder.is_spam and bool(message.tagged)
