"""Held mail as a whole: the files, which are the truth, and the index that finds them."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Self

from spamicity.mail.canonical import MAX_HEADER_BYTES
from spamicity.mail.headers import Headers
from spamicity.quarantine.envelope import ID, Envelope, read_envelope
from spamicity.quarantine.maildir import Maildir, Subfolder
from spamicity.settings.schema import Settings
from spamicity.store.database import LOCK_TIMEOUT
from spamicity.store.held import CopyState, HeldIndex, HeldMessage
from spamicity.util import log
from spamicity.util.errors import SpamicityError, describe
from spamicity.util.text import printable, readable

_INDEXED_AT_ONCE = 200


class NotHeld(SpamicityError):
    pass


class Quarantine:
    def __init__(self, settings: Settings, lock_timeout: float = LOCK_TIMEOUT) -> None:
        self.settings = settings
        self.maildir = Maildir(settings.state_dir)
        self.index = HeldIndex(settings, lock_timeout)

    def __enter__(self) -> Self:
        """With the index up to date."""
        try:
            self.index_arrivals()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.index.close()

    def message(self, id: str) -> HeldMessage:
        if found := self.index.get_many([printable(id).strip().lower()]):
            return found[0]
        raise NotHeld(f"no held message has the id {id}; see `quarantine list`")

    @contextmanager
    def open(self, id: str) -> Iterator[tuple[Envelope, IO[bytes]]]:
        """The envelope, and the file at the start of the message. It may be another host's."""
        with self._own_file(id) or TemporaryFile() as file:
            if file.writable():
                file.writelines(self.index.content(id))
                if not file.tell():
                    raise NotHeld(f"the file of {id} is gone from {self.maildir.root}")
                file.seek(0)
            yield read_envelope(file), file

    def index_arrivals(self) -> None:
        names = os.listdir(self.maildir.arrivals) if self.maildir.arrivals.is_dir() else []
        ids = sorted(filter(ID.fullmatch, names))
        for start in range(0, len(ids), _INDEXED_AT_ONCE):
            batch = ids[start : start + _INDEXED_AT_ONCE]
            with self.index.writing():
                for id in batch:
                    if (self.maildir.arrivals / id).exists() and (path := self.maildir.find(id)):
                        self.index_file(path)
            for id in batch:
                (self.maildir.arrivals / id).unlink(missing_ok=True)

    def index_file(self, path: Path, state: CopyState = CopyState.HELD) -> str | None:
        """Returns its id. A file that is no held message is reported and left alone."""
        try:
            with path.open("rb") as file:
                try:
                    envelope = read_envelope(file)
                except SpamicityError as error:
                    log.warning(f"{path} is left alone: {error}")
                    return None
                message = _summary(envelope, file, state)
                file.seek(0)
                self.index.add(message, file if self.settings.database else None)
        except OSError as error:
            log.warning(f"a held message was not indexed: {describe(error)}")
            return None
        return envelope.id

    def move_to_subfolder(self, id: str) -> None:
        """Once no recipient's copy waits, move the file out of the postmaster's way."""
        subfolder = subfolder_of(set(self.message(id).copies.values()))
        if subfolder is not Subfolder.HELD and (path := self._find(id)):
            with suppress(OSError):  # The review stands, and the next survey moves the file.
                self.maildir.move([path], id, subfolder)

    def _find(self, id: str) -> Path | None:
        # A shared database has a copy, and most of its messages were never here.
        return self.maildir.find(id, thorough=not self.settings.database)

    def _own_file(self, id: str) -> IO[bytes] | None:
        while path := self._find(id):
            with suppress(FileNotFoundError):  # It was moved just now.
                return path.open("rb")
            if path.is_symlink():
                break
        return None


def subfolder_of(states: set[CopyState]) -> Subfolder:
    return (
        Subfolder.HELD
        if CopyState.HELD in states
        else Subfolder.RELEASED
        if CopyState.RELEASED in states
        else Subfolder.SPAM
    )


def _summary(envelope: Envelope, file: IO[bytes], state: CopyState) -> HeldMessage:
    head = Headers(file.read(MAX_HEADER_BYTES))
    author, subject = (printable(head.text(name)) for name in (b"from", b"subject"))
    return HeldMessage(
        envelope.id,
        envelope.held_at,
        readable(envelope.queue_id),
        readable(envelope.sender),
        author,
        subject,
        envelope.score,
        file.seek(0, os.SEEK_END),
        {recipient.key: state for recipient in envelope.recipients},
    )
