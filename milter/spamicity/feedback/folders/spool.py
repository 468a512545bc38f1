"""This module keeps what was read from the folders in a file, so that the ledger is locked only to learn."""

import pickle
import time
from collections.abc import Iterator, Sequence
from tempfile import TemporaryFile
from typing import IO, NamedTuple

from spamicity.mail.senders import Sender
from spamicity.mailboxes.mailbox import Folder
from spamicity.settings.schema import Settings
from spamicity.store.ledger import Ledger

MAX_SPOOL_SIZE = 256 * 1024 * 1024
# A bookmark gives each message that was read the status DONE. Format 1 also has SET_ASIDE, for a lesson
# that it refused, and times, for mail that we tagged.
DONE, SET_ASIDE = 0, -1


def is_due(status: int | None) -> bool:
    """Say whether a message with this status in its folder's bookmark has yet to be read."""
    return status in (None, SET_ASIDE)


class FiledMessage(NamedTuple):
    """This is a message that was read from a folder."""

    folder: Folder
    key: int
    content: bytes  # The canonical form.
    tagged: bool | None  # None if it has no verdict of ours.
    sender: Sender | None = None  # It is known only if the folder is against our verdict.


class BookmarkEdit(NamedTuple):
    """This is a change to a folder's bookmark that comes with no message to learn."""

    folder: Folder
    gone: Sequence[int] = ()
    skipped: Sequence[int] = ()
    stamp: str = ""


Record = FiledMessage | BookmarkEdit


class Spool:
    """A spool keeps records in a file that has no name, and so cannot outlast the run. It can be reread."""

    def __init__(self, file: IO[bytes], last_seq: int) -> None:
        self.last_seq = last_seq  # The ledger's newest entry before these records were read.
        self.started_at = time.time()
        self._file = file
        self._count = 0

    def fill(self, records: Iterator[Record]) -> bool:
        """Return whether the spool became full, in which case `records` may have more."""
        for record in records:
            pickle.dump(record, self._file)
            self._count += 1
            if self._file.tell() >= MAX_SPOOL_SIZE:
                return True
        return False

    def __iter__(self) -> Iterator[Record]:
        self._file.seek(0)
        return (pickle.load(self._file) for _ in range(self._count))


def fill_spools(records: Iterator[Record], ledger: Ledger, settings: Settings) -> Iterator[Spool]:
    """Yield at least one spool. Each is deleted before the next is filled."""
    more = True
    while more:
        with TemporaryFile(dir=settings.state_dir) as file:
            spool = Spool(file, ledger.state().last_seq)
            more = spool.fill(records)
            yield spool
