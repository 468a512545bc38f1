"""The configured Maildirs and mboxes, read through the files that the opener hands over."""

import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager

from spamicity.mail.headers import Headers
from spamicity.mailboxes.mailbox import Folder, Mailbox, check_count, check_size, message_key
from spamicity.mailboxes.opener import LocalFolder, Opener
from spamicity.mailboxes.sources import Source, mbox_spans
from spamicity.util.errors import SpamicityError
from spamicity.util.text import printable

MAX_MBOX_SIZE = 64 * 1024**3  # It is searched whole, and a sparse file of any size costs its owner nothing.

_MBOX_HEAD = 16 * 1024


@contextmanager
def open_folder(opener: Opener, found: LocalFolder) -> Iterator[tuple[Folder, Mailbox]]:
    # Hosts that share a ledger may have different mail under one path.
    bookmark = printable(f"{socket.gethostname()}:{found.path}", 4096)
    folder = Folder(found.path, bookmark, found.is_spam, found.owner, found.capped)
    if found.is_mbox:
        with opener.open() as (path, descriptor):
            yield folder, _Mbox(path, descriptor)
    else:
        yield folder, _Maildir(opener)


class _Maildir:
    def __init__(self, opener: Opener) -> None:
        self._opener = opener
        self._numbers: dict[int, int] = {}

    def stamp(self) -> str:
        return ""

    def list_keys(self) -> list[int]:
        self._numbers = {message_key(name): number for number, name in enumerate(self._opener.list_files())}
        return list(self._numbers)

    @contextmanager
    def fetch(self, key: int) -> Iterator[Source]:
        with self._opener.open(self._numbers[key]) as (path, descriptor):
            size = os.fstat(descriptor).st_size
            check_size(path, size)
            yield Source(path, descriptor, (0, size))


class _Mbox:
    def __init__(self, path: str, descriptor: int) -> None:
        self._path, self._descriptor = path, descriptor
        self._places: dict[int, tuple[int, int, int]] = {}

    def stamp(self) -> str:
        status = os.fstat(self._descriptor)
        return f"{status.st_ino} {status.st_size} {status.st_mtime_ns}"

    def list_keys(self) -> list[int]:
        """Not by offset or length: mail clients move messages, and rewrite their status headers."""
        if os.fstat(self._descriptor).st_size > MAX_MBOX_SIZE:
            raise SpamicityError(f"{self._path}: an mbox may have at most {MAX_MBOX_SIZE >> 30} GiB")
        for number, (start, end) in enumerate(mbox_spans(self._descriptor), 1):
            check_count(self._path, number)
            head = os.pread(self._descriptor, min(end - start, _MBOX_HEAD), start)
            separator, _, rest = head.partition(b"\n")
            value = Headers(rest).value
            name = repr([separator, *map(value, (b"message-id", b"date", b"subject"))])
            self._places[message_key(name)] = number, start, end
        return list(self._places)

    @contextmanager
    def fetch(self, key: int) -> Iterator[Source]:
        number, start, end = self._places[key]
        name = f"{self._path}:{number}"
        check_size(name, end - start)
        yield Source(name, self._descriptor, (start, end))
