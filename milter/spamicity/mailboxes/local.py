"""This module reads the configured Maildirs and mboxes, through the files that the opener hands over."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from spamicity.mail.headers import Headers
from spamicity.mailboxes.mailbox import Folder, Mailbox, check_count, check_size, message_key
from spamicity.mailboxes.opener import Opener
from spamicity.mailboxes.sources import Source, mbox_spans
from spamicity.util.errors import SpamicityError

MAX_MBOX_SIZE = 64 * 1024**3  # It is searched whole, and a sparse file of any size costs its owner nothing.

_MAX_KEY_BYTES = 16 * 1024


@contextmanager
def open_mailbox(opener: Opener, folder: Folder) -> Iterator[Mailbox]:
    """Open the opener's current folder."""
    if folder.is_mbox:
        with opener.open() as (path, descriptor):
            yield _Mbox(path, descriptor)
    else:
        yield _Maildir(opener)


class _Maildir(Mailbox):
    """This is the `Mailbox` of the opener's current Maildir."""

    def __init__(self, opener: Opener) -> None:
        self._opener = opener
        self._numbers: dict[int, int] = {}

    def list_keys(self) -> list[int]:
        self._numbers = {message_key(name): number for number, name in enumerate(self._opener.list_files())}
        return list(self._numbers)

    @contextmanager
    def fetch(self, key: int) -> Iterator[Source]:
        with self._opener.open(self._numbers[key]) as (path, descriptor):
            size = os.fstat(descriptor).st_size
            check_size(path, size)
            yield Source(path, descriptor, (0, size))


class _Mbox(Mailbox):
    """This is the `Mailbox` of an open mbox file."""

    def __init__(self, path: str, descriptor: int) -> None:
        self._path, self._descriptor = path, descriptor
        self._spans: dict[int, tuple[int, int, int]] = {}

    def stamp(self) -> str:
        status = os.fstat(self._descriptor)
        return f"{status.st_ino} {status.st_size} {status.st_mtime_ns}"

    def list_keys(self) -> list[int]:
        """Keys come from headers, not offsets, since mail clients move messages and rewrite their status."""
        if os.fstat(self._descriptor).st_size > MAX_MBOX_SIZE:
            raise SpamicityError(f"{self._path}: an mbox may have at most {MAX_MBOX_SIZE >> 30} GiB")
        for number, (start, end) in enumerate(mbox_spans(self._descriptor), 1):
            check_count(self._path, number)
            head = os.pread(self._descriptor, min(end - start, _MAX_KEY_BYTES), start)
            separator, _, rest = head.partition(b"\n")
            value = Headers(rest).value
            name = repr([separator, *map(value, (b"message-id", b"date", b"subject"))])
            self._spans[message_key(name)] = number, start, end
        return list(self._spans)

    @contextmanager
    def fetch(self, key: int) -> Iterator[Source]:
        number, start, end = self._spans[key]
        name = f"{self._path}:{number}"
        check_size(name, end - start)
        yield Source(name, self._descriptor, (start, end))
