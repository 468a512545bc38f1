"""This module finds messages in single files, folders, Maildirs, mboxes, an index, or standard input."""

import os
import re
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, partial
from io import BufferedReader, BytesIO, RawIOBase
from itertools import islice
from pathlib import Path
from typing import IO, Any, TypeVar

from msgspec import Struct

from spamicity.mail.excerpt import MAX_BODY_BYTES
from spamicity.mailboxes import marks
from spamicity.mailboxes.mbox import is_mbox, mbox_spans, unquoted
from spamicity.mailboxes.unpacking import (
    HEAD_BYTES,
    MAX_MESSAGE_SIZE,
    is_compressed,
    is_plain,
    open_message,
    open_unpacked,
    unpack_mbox,
    unpacked_blocks,
)
from spamicity.util import log
from spamicity.util.errors import SpamicityError, describe, panics_as_errors
from spamicity.util.text import printable

Result = TypeVar("Result")

MAILDIR_PARTS = "new", "cur"
MAX_STREAM_BYTES = 1024**3  # A pipe cannot be read in parts, so it is kept in memory.

_MAX_PATH_LENGTH = 4096
# Mail programs keep these beside their mail.
NOT_MESSAGES = re.compile(
    r"\.|dovecot|(?:maildirfolder|maildirsize|subscriptions|.*\.msf|msgFilterRules\.dat|popstate\.dat"
    r"|filterlog\.html|Info\.plist|table_of_contents|.*\.emlxpart)$"
)


class Source(Struct, frozen=True, gc=False):
    """A source says where one message is. The message is read only when it is needed."""

    name: str
    path: str | int = ""  # With a span, it may be a descriptor, which stays open.
    span: tuple[int, int] | None = None  # Its start and end in an mbox.
    data: bytes | None = None
    is_in_maildir: bool = False
    may_have_marks: bool = True  # If not, it need not be read again to see whether to pass it over.

    @property
    def printable_name(self) -> str:
        return printable(self.name, _MAX_PATH_LENGTH)

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """Open the message, unpacked. Raise SpamicityError if it is no message."""
        with self.open_stored() as stored:
            is_quoted = is_mbox(stored.read(HEAD_BYTES))
            stored.seek(0)
            with open_message(stored) as message:
                # A longer message stays quoted, or its excerpt would shift and it would be another lesson.
                if is_quoted and len(start := message.read(MAX_BODY_BYTES + 1)) <= MAX_BODY_BYTES:
                    yield BytesIO(unquoted(start))
                else:
                    message.seek(0)
                    yield message

    def open_stored(self) -> IO[bytes]:
        if self.data is not None:
            return BytesIO(self.data)
        if self.span is None:
            return open(self.path, "rb", buffering=0)
        start, end = self.span
        file = open(self.path, "rb", buffering=0, closefd=isinstance(self.path, str))  # noqa: SIM115
        if end - start > MAX_BODY_BYTES:
            return BufferedReader(_Span(file, start, end))
        with file:
            return BytesIO(os.pread(file.fileno(), end - start, start))

    def use(self, reader: Callable[[bytes | IO[bytes]], Result]) -> Result:
        """Call `reader` with the bytes of a small message, or the open file of a large one."""
        with self.open_stored() as stored:
            start = stored.read(MAX_BODY_BYTES + 1)
        if len(start) <= MAX_BODY_BYTES and is_plain(start):  # Most are, and this saves a tenth of a scan.
            with panics_as_errors():
                return reader(unquoted(start) if is_mbox(start) else start)
        with self.open() as file, panics_as_errors():
            start = file.read(MAX_BODY_BYTES + 1)
            if len(start) <= MAX_BODY_BYTES:
                return reader(start)
            file.seek(0)
            return reader(file)


class _Span(RawIOBase):
    """This is a part of a file, as a file of its own. It takes no memory, whatever its size."""

    def __init__(self, file: IO[bytes], start: int, end: int) -> None:
        self._file, self._start, self._size = file, start, end - start
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        target = memoryview(buffer)[: max(0, self._size - self._position)]
        count = os.preadv(self._file.fileno(), [target], self._start + self._position)
        self._position += count
        return count

    def close(self) -> None:
        self._file.close()
        super().close()


def find_messages(path: str, label: str | None = None) -> list[Source]:
    """Return the messages at `path`, sorted by name, and say how many were passed over.

    `label` is "ham" or "spam" for mail that is to be learned. Without it, a message that is given
    on its own is never passed over, or its sender could avoid a verdict by forging a mark.
    """
    if is_folder := path != "-" and os.path.isdir(path):
        sources = list(_find_in_folder(path))
    elif path == "-":
        sources = _find_in_stream("-", sys.stdin.buffer)
    elif os.path.isfile(path):
        sources = _find_in_file(path)
    else:
        with open(path, "rb") as pipe:
            sources = _find_in_stream(path, pipe)
    if len(sources) == 1 and not (label or is_folder):
        return sources
    reasons = [_reason_to_pass_over(source, label == "ham") for source in sources]
    for reason, count in Counter(filter(None, reasons)).items():
        log.info(marks.passed_over(path, count, reason))
    return [source for source, reason in zip(sources, reasons, strict=True) if not reason]


def read_index(index: Path) -> list[tuple[bool, Source]]:
    """Return whether each message is spam, and its source, from lines of `spam PATH` or `ham PATH`."""
    if index.is_dir():
        index /= "index"
    folder = os.path.join(index.parent, "")
    labelled = []
    with index.open(encoding="utf-8-sig", errors="surrogateescape") as lines:
        for number, line in enumerate(lines, 1):
            if not line.strip() or line.lstrip().startswith("#"):
                continue
            label, name = [*line.split(maxsplit=1), ""][:2]
            if label.lower() not in ("ham", "spam") or not name or "\0" in line:
                raise SpamicityError(f"{index}: line {number}: expected `ham PATH` or `spam PATH` in UTF-8")
            name = name.strip()
            path = name if name.startswith("/") else folder + name
            if not os.path.isfile(path):
                raise SpamicityError(f"{index}: line {number}: {path}: no such file")
            labelled.append((label.lower() == "spam", Source(path, path)))
    if not labelled:
        raise SpamicityError(f"{index}: it lists no messages")
    return labelled


def maildir_parts(folder: str) -> list[str]:
    """Return the paths of a Maildir's `new` and `cur`. A folder that is no Maildir has neither."""
    return [path for part in MAILDIR_PARTS if os.path.isdir(path := os.path.join(folder, part))]


def list_maildir(parts: Iterable[str]) -> Iterator[tuple[str, os.DirEntry[str]]]:
    """Yield each message's name without flags, and its file, in no particular order."""
    for part in parts:
        with os.scandir(part) as files:
            yield from ((file.name.partition(":")[0], file) for file in files if file.name[0] != ".")


def _reason_to_pass_over(source: Source, is_ham: bool) -> str | None:
    if marks.is_trashed(source.name):
        return marks.DELETED
    if not source.may_have_marks or (source.is_in_maildir and not is_ham):
        return None
    # An error is named when the message is read.
    with (
        suppress(OSError, SpamicityError),
        source.open_stored() as stored,
        open_unpacked(stored) as (file, head),
    ):
        if not source.is_in_maildir and marks.is_deleted(file, head):
            return marks.DELETED
        if is_ham and marks.is_labelled_junk(head):
            return marks.LABELLED_JUNK
    return None


def _find_in_folder(folder: str) -> Iterator[Source]:
    if parts := maildir_parts(folder):
        files = sorted((file for _, file in list_maildir(parts)), key=lambda file: file.name)
        yield from (Source(file.path, file.path, is_in_maildir=True) for file in files if file.is_file())
        return
    is_apple_mail = os.path.isdir(os.path.join(folder, "Messages"))
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        if NOT_MESSAGES.match(entry.name) or (is_apple_mail and entry.name == "Attachments"):
            continue
        if entry.is_dir(follow_symlinks=False):
            yield from _find_in_folder(entry.path)
        elif entry.is_file():
            try:
                yield from _find_in_file(entry.path)
            except OSError:
                yield Source(entry.path, entry.path)  # Reading it will name the error; the rest goes on.


def _find_in_file(path: str) -> list[Source]:
    with open(path, "rb", buffering=0) as file:
        head = os.pread(file.fileno(), HEAD_BYTES, 0)
        if is_compressed(head) and _is_compressed_mbox(file):
            return _find_in_compressed(path, file)
        size = os.fstat(file.fileno()).st_size
        spans = list(mbox_spans(partial(os.pread, file.fileno()), size))
    if spans == [(0, size)]:
        return [Source(path, path, may_have_marks=marks.may_have_marks(head))]
    return [Source(name, path, span) for name, span in _named(path, spans)]


def _find_in_stream(name: str, stream: IO[bytes]) -> list[Source]:
    data = b"".join(islice(iter(lambda: stream.read(1 << 20), b""), (MAX_STREAM_BYTES >> 20) + 1))
    if len(data) > MAX_STREAM_BYTES:
        raise SpamicityError(
            f"{name}: more than {MAX_STREAM_BYTES >> 30} GiB in a pipe; give the file's path instead"
        )
    if _is_compressed_mbox(file := BytesIO(data)):
        return _find_in_compressed(name, file)
    spans = list(mbox_spans(lambda size, offset: data[offset : offset + size], len(data)))
    return [Source(each, data=data[start:end]) for each, (start, end) in _named(name, spans)]


def _is_compressed_mbox(file: IO[bytes]) -> bool:
    with suppress(SpamicityError):  # It is then taken for one message, and reading that names the error.
        return is_compressed(file.read(HEAD_BYTES)) and is_mbox(
            next(unpacked_blocks(file, MAX_MESSAGE_SIZE), b"")
        )
    return False


def _find_in_compressed(name: str, file: IO[bytes]) -> list[Source]:
    scratch = _scratch_file()
    base, descriptor = scratch.tell(), scratch.fileno()
    try:
        unpack_mbox(file, scratch)
    except (SpamicityError, OSError) as error:
        raise SpamicityError(f"{name}: {describe(error)}") from None
    spans = mbox_spans(lambda size, offset: os.pread(descriptor, size, base + offset), scratch.tell() - base)
    return [
        Source(each, descriptor, (base + start, base + end))
        for each, (start, end) in _named(name, list(spans))
    ]


@cache
def _scratch_file() -> IO[bytes]:
    """All compressed mboxes are unpacked into one file, since there may be more than we can keep open."""
    from tempfile import TemporaryFile

    return TemporaryFile()


def _named(name: str, spans: list[tuple[int, int]]) -> Iterator[tuple[str, tuple[int, int]]]:
    return ((f"{name}:{number}" if len(spans) > 1 else name, span) for number, span in enumerate(spans, 1))
