"""This module reads the configured Maildirs and mboxes, through the files that the opener hands over."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from tempfile import TemporaryFile

from spamicity.mailboxes.mailbox import Folder, Mailbox, check_count, check_size, message_key
from spamicity.mailboxes.marks import fields_of, has_deleted_field
from spamicity.mailboxes.mbox import mbox_spans
from spamicity.mailboxes.opener import Opener
from spamicity.mailboxes.sources import Source
from spamicity.mailboxes.unpacking import is_compressed, unpack_mbox
from spamicity.util.errors import SpamicityError

MAX_MBOX_SIZE = 64 * 1024**3  # It is searched whole, and a sparse file of any size costs its owner nothing.
MAX_UNPACKED_SIZE = 1024**3  # No user may fill the disk that holds temporary files.

_MAX_KEY_BYTES = 16 * 1024


@contextmanager
def open_mailbox(opener: Opener, folder: Folder) -> Iterator[Mailbox]:
    """Open the opener's current folder."""
    if folder.is_mbox:
        with opener.open() as (path, descriptor), ExitStack() as files:
            yield _Mbox(path, descriptor, files)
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

    def __init__(self, path: str, descriptor: int, files: ExitStack) -> None:
        self._path, self._descriptor, self._files = path, descriptor, files
        self._status = os.fstat(descriptor)
        self._spans: dict[int, tuple[int, int, int]] = {}

    def stamp(self) -> str:
        status = self._status
        return f"{status.st_ino} {status.st_size} {status.st_mtime_ns}"

    def list_keys(self) -> list[int]:
        """Keys come from headers, not offsets, since mail clients move messages and rewrite their status."""
        if self._status.st_size > MAX_MBOX_SIZE:
            raise SpamicityError(f"{self._path}: an mbox may have at most {MAX_MBOX_SIZE >> 30} GiB")
        if is_compressed(os.pread(self._descriptor, _MAX_KEY_BYTES, 0)):
            self._unpack()
        spans = mbox_spans(partial(os.pread, self._descriptor), os.fstat(self._descriptor).st_size)
        for number, (start, end) in enumerate(spans, 1):
            check_count(self._path, number)
            head = os.pread(self._descriptor, min(end - start, _MAX_KEY_BYTES), start)
            if has_deleted_field(fields_of(head)):
                continue
            separator, _, rest = head.partition(b"\n")
            value = fields_of(rest).value
            name = repr([separator, *map(value, (b"message-id", b"date", b"subject"))])
            self._spans[message_key(name)] = number, start, end
        return list(self._spans)

    def _unpack(self) -> None:
        unpacked = self._files.enter_context(TemporaryFile())  # noqa: SIM115
        with open(self._descriptor, "rb", closefd=False) as file:
            try:
                unpack_mbox(file, unpacked, MAX_UNPACKED_SIZE)
            except SpamicityError as error:
                raise SpamicityError(f"{self._path}: {error}") from None
        self._descriptor = unpacked.fileno()

    @contextmanager
    def fetch(self, key: int) -> Iterator[Source]:
        number, start, end = self._spans[key]
        name = f"{self._path}:{number}"
        check_size(name, end - start)
        yield Source(name, self._descriptor, (start, end))
