"""This module chooses which of the messages that were read from the folders are learned."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import groupby

from spamicity.classifier.lessons import Trust
from spamicity.feedback.folders.spool import DONE, BookmarkEdit, FiledMessage, Spool, is_due
from spamicity.mail.canonical import identity
from spamicity.mail.headers import Headers
from spamicity.quarantine.digest import MESSAGE_ID_START
from spamicity.store.ledger import Ledger, Selection
from spamicity.store.waiting import WaitingLessons
from spamicity.training.trainer import LabelledMessage, Trainer, reporter_key


@dataclass
class _Changes:
    """This is what one run changes in a bookmark. Other runs may change the rest of it."""

    stamp: str = ""
    gone: list[int] = field(default_factory=list)
    statuses: dict[int, int] = field(default_factory=dict)


class FolderScan:
    """A scan picks the messages to learn from one spool, and notes what changes in the bookmarks.

    Make it while the trainer is open, so that it sees all that other runs have done.
    """

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._changes: defaultdict[str, _Changes] = defaultdict(_Changes)

    def select_messages(self, spool: Spool) -> Iterator[LabelledMessage]:
        # Someone may have moved a message since we read it, and that later label must stand.
        newer = {(each.identity, each.reporter) for each in self._ledger.entries(spool.last_seq)}
        waiting = WaitingLessons(self._ledger).find(Selection(since=spool.started_at))
        newer |= {(each.entry.identity, each.entry.reporter) for each in waiting}
        for folder, records in groupby(spool, lambda record: record.folder):
            saved, changes = self._ledger.bookmark(folder.bookmark).statuses, self._changes[folder.bookmark]
            reporter = reporter_key(folder.owner)
            for record in records:
                if isinstance(record, BookmarkEdit):
                    changes.stamp = record.stamp
                    changes.gone += record.gone
                    changes.statuses |= dict.fromkeys(record.skipped, DONE)
                elif is_due(saved.get(record.key)):
                    changes.statuses[record.key] = DONE
                    if newer and (identity(record.content), reporter) in newer:
                        continue
                    if labelled := _label(record):
                        yield labelled

    def save_bookmarks(self, trainer: Trainer) -> None:
        for folder, changes in self._changes.items():
            bookmark = trainer.ledger.bookmark(folder)
            for key in changes.gone:
                bookmark.statuses.pop(key, None)
            bookmark.statuses |= changes.statuses
            bookmark.stamp = changes.stamp
            trainer.save_bookmark(folder, bookmark)


def _label(message: FiledMessage) -> LabelledMessage | None:
    folder, content = message.folder, message.content
    # Our own tag puts mail in Junk, perhaps by a rule or by someone's taste, so that is no evidence.
    if message.tagged if folder.is_spam else _is_digest(content):
        return None
    # The spam that we missed is no fair sample of all spam.
    trust = Trust.REPORTED if folder.is_spam and message.tagged is False else Trust.FILED
    return LabelledMessage(
        content, folder.is_spam, trust, "folder", folder.owner, is_postmasters=not folder.has_quota
    )


def _is_digest(content: bytes) -> bool:
    """A digest quotes spam, so it is never learned as ham. Spam can pose as one, and is still learned."""
    return Headers(content).value(b"message-id").startswith(MESSAGE_ID_START.encode())
