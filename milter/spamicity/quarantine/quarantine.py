"""This module joins the quarantine's files, which are authoritative, with the index that finds them."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Self

from spamicity.mail.address import MAX_LENGTH, address_key, normal_domain
from spamicity.mail.canonical import MAX_HEADER_BYTES
from spamicity.mail.headers import Headers
from spamicity.mail.reading import shown_values
from spamicity.people.names import shared_directory
from spamicity.quarantine.envelope import Envelope, read_envelope
from spamicity.quarantine.maildir import Maildir, Subfolder
from spamicity.quarantine.owners import resolve_copies
from spamicity.settings.schema import Settings
from spamicity.store.copies import Copy, read_copies
from spamicity.store.database import LOCK_TIMEOUT
from spamicity.store.held import CopyState, Filter, HeldIndex, HeldMessage
from spamicity.util import log
from spamicity.util.errors import SpamicityError, describe
from spamicity.util.text import printable, readable

FILES_PER_TRANSACTION = 500  # Releases on every host wait while we have the index's write lock.
_ARRIVALS_PER_TRANSACTION = 200  # Indexing reads each file, so its batches are smaller.


class NotHeld(SpamicityError):
    """The quarantine has no such message, or no copy of it for that recipient."""


class Quarantine:
    """The quarantine is the Maildir of held mail together with a connection to its index."""

    def __init__(self, settings: Settings, lock_timeout: float = LOCK_TIMEOUT) -> None:
        self.settings = settings
        self.maildir = Maildir(settings.state_dir)
        self.index = HeldIndex(settings, lock_timeout)
        self.directory = shared_directory(settings)
        self.problem = ""  # This says why `resolve_copies` left some copies without an owner.

    def __enter__(self) -> Self:
        """Index any newly held mail first, and find its owners."""
        try:
            self.index_arrivals()
            self.resolve_copies()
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

    def filter_for(self, to: str | None) -> Filter:
        """Return a filter for the mail of a person, by any address of theirs, or of an alias or @domain."""
        if to is None:
            return Filter()
        to = printable(to, MAX_LENGTH).strip().lower()
        if to.startswith("@"):
            return Filter(recipient=f"@{normal_domain(to[1:]) or to[1:]}")
        key = address_key(to)
        found = self.directory.resolve(key)
        if found.is_one_person or found.is_temporary:
            return Filter(recipient=key, person=found.name)
        # Without its extension, the list ann+club@ is a person, whose own mail is not meant.
        alias = found.path[-1]
        return Filter(recipient=key, alias=key if self.directory.resolve(alias).is_one_person else alias)

    def copies(self, id: str) -> list[Copy]:
        return read_copies(self.index, [id]).get(id, [])

    def copy(self, id: str, recipient: str) -> Copy:
        for copy in self.copies(id):
            if copy.recipient == recipient:
                return copy
        raise NotHeld(f"{id} is not held for {recipient}")

    @contextmanager
    def open(self, id: str) -> Iterator[tuple[Envelope, IO[bytes]]]:
        """Yield the envelope and a file at the message's start. Another host's comes from the database."""
        with self._open_local_file(id) or TemporaryFile() as file:
            if file.writable():
                file.writelines(self.index.content(id))
                if not file.tell():
                    raise NotHeld(f"the file of {id} is gone from {self.maildir.root}")
                file.seek(0)
            yield read_envelope(file), file

    def index_arrivals(self) -> None:
        ids = self.maildir.list_arrivals()
        for start in range(0, len(ids), _ARRIVALS_PER_TRANSACTION):
            batch = ids[start : start + _ARRIVALS_PER_TRANSACTION]
            with self.index.writing():
                for id in batch:
                    if (self.maildir.arrivals / id).exists() and (path := self.maildir.find(id)):
                        self.index_file(path)
            for id in batch:
                (self.maildir.arrivals / id).unlink(missing_ok=True)

    def resolve_copies(self) -> None:
        """Give the indexed copies their owners. Call it outside any transaction."""
        self.problem = resolve_copies(self.index, self.directory)

    def index_file(self, path: Path, state: CopyState = CopyState.HELD) -> str | None:
        """Index a file and return its id. One that is not a held message is logged and left alone."""
        try:
            with path.open("rb") as file:
                try:
                    envelope = read_envelope(file)
                except SpamicityError as error:
                    log.warning(f"{path} is left alone: {error}")
                    return None
                message = _read_summary(envelope, file, state)
                file.seek(0)
                self.index.add(message, file if self.settings.database else None)
        except OSError as error:
            log.warning(f"a held message was not indexed: {describe(error)}")
            return None
        return envelope.id

    def move_to_subfolder(self, id: str) -> None:
        """Move the file out of the top folder once every recipient's copy has been reviewed."""
        subfolder = subfolder_of(set(self.message(id).copies.values()))
        if subfolder is not Subfolder.HELD and (path := self._find(id)):
            with suppress(OSError):  # The review stands, and the next `reconcile` moves the file.
                self.maildir.move([path], id, subfolder)

    def _find(self, id: str) -> Path | None:
        # With a shared database, most messages were never on this host, and the database has their bytes.
        return self.maildir.find(id, thorough=not self.settings.database)

    def _open_local_file(self, id: str) -> IO[bytes] | None:
        while path := self._find(id):
            with suppress(FileNotFoundError):  # It was moved just now.
                return path.open("rb")
            if path.is_symlink():
                break
        return None


def subfolder_of(states: set[CopyState]) -> Subfolder:
    """Return the subfolder for a message whose copies are in these states."""
    if CopyState.HELD in states:
        return Subfolder.HELD
    return Subfolder.RELEASED if CopyState.RELEASED in states else Subfolder.SPAM


def _read_summary(envelope: Envelope, file: IO[bytes], state: CopyState) -> HeldMessage:
    headers = Headers(file.read(MAX_HEADER_BYTES))
    author, subject = map(printable, shown_values(headers, headers.value(b"from"), headers.value(b"subject")))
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
