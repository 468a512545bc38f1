"""Finding messages: in single files, folders, Maildirs, mboxes, an index, or on standard input."""

import os
import re
import sys
from collections.abc import Callable, Iterator
from io import BufferedReader, BytesIO, RawIOBase
from itertools import islice, pairwise
from pathlib import Path
from typing import IO, Any, TypeVar

from msgspec import Struct

from spamicity.mail.excerpt import MAX_BODY_BYTES
from spamicity.util.errors import SpamicityError, panics_as_errors
from spamicity.util.text import printable

Result = TypeVar("Result")

STREAM_LIMIT = 1024**3  # A pipe cannot be read in parts, so it is kept in memory.

_MAX_PATH_LENGTH = 4096
_MBOX_START = re.compile(rb"(?:\xef\xbb\xbf)?\s{0,100}From (?! *:)")
# A body's own "From " line is not always quoted, so a separator must also be followed by a header.
_SEPARATOR = re.compile(
    rb"\nFrom (?:(?<=\n\nFrom )|(?<=\n\r\nFrom )|(?=[^\n]{0,200}\d:\d\d))[^\n]{0,300}\n[\w-]{1,80}:"
)
_SEARCH_BLOCK = 1024 * 1024
_SEARCH_OVERLAP = 512  # This is more than _SEPARATOR looks at, ahead or behind.
_NOT_MESSAGES = re.compile(r"\.|dovecot|maildirfolder$|maildirsize$|subscriptions$|.*\.msf$")


class Source(Struct, frozen=True, gc=False):
    """Where one message is. It is read only when asked for."""

    name: str
    path: str | int = ""  # With a span, it may be a descriptor, which stays open.
    span: tuple[int, int] | None = None  # Within an mbox.
    data: bytes | None = None

    @property
    def printable_name(self) -> str:
        return printable(self.name, _MAX_PATH_LENGTH)

    def open(self) -> IO[bytes]:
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
        with self.open() as file, panics_as_errors():
            start = file.read(MAX_BODY_BYTES + 1)
            if len(start) <= MAX_BODY_BYTES:
                return reader(start)
            file.seek(0)
            return reader(file)


class _Span(RawIOBase):
    """A part of a file, as a file of its own. It takes no memory, whatever its size."""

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
        room = memoryview(buffer)[: max(0, self._size - self._position)]
        count = os.preadv(self._file.fileno(), [room], self._start + self._position)
        self._position += count
        return count

    def close(self) -> None:
        self._file.close()
        super().close()


def find_messages(path: str) -> list[Source]:
    """In the order of their names. A Maildir's subfolders are other mailboxes, and are left out."""
    if path == "-":
        return _in_stream("-", sys.stdin.buffer)
    if os.path.isdir(path):
        return list(_in_folder(path))
    if os.path.isfile(path):
        return _in_file(path)
    with open(path, "rb") as pipe:
        return _in_stream(path, pipe)


def read_index(index: Path) -> list[tuple[bool, Source]]:
    """Whether each message is spam, and where it is, from lines of `spam PATH` or `ham PATH`."""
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


def is_maildir(folder: str) -> bool:
    return any(os.path.isdir(os.path.join(folder, part)) for part in ("cur", "new"))


def maildir_files(folder: str) -> list[os.DirEntry[str]]:
    """In no particular order."""
    parts = [path for part in ("new", "cur") if os.path.isdir(path := os.path.join(folder, part))]
    return [entry for part in parts for entry in os.scandir(part) if entry.name[0] != "." and entry.is_file()]


def mbox_spans(descriptor: int) -> Iterator[tuple[int, int]]:
    """Where each message of a file starts and ends. A file that is no mbox is one message.

    The file is read in blocks, because mapping it would kill us if a mail client shortened it meanwhile.
    """
    start, size = 0, os.fstat(descriptor).st_size
    if first := _MBOX_START.match(os.pread(descriptor, _SEARCH_OVERLAP, 0)):
        for block_start in range(first.end(), size, _SEARCH_BLOCK):
            offset = max(0, block_start - _SEARCH_OVERLAP)
            block = os.pread(descriptor, min(size - offset, _SEARCH_BLOCK + 2 * _SEARCH_OVERLAP), offset)
            for separator in _SEPARATOR.finditer(block, block_start - offset):
                if (end := offset + separator.start() + 1) <= block_start + _SEARCH_BLOCK:
                    yield start, end
                    start = end
    yield start, size


def _in_folder(folder: str) -> Iterator[Source]:
    if is_maildir(folder):
        yield from (
            Source(file.path, file.path) for file in sorted(maildir_files(folder), key=lambda file: file.name)
        )
        return
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        if _NOT_MESSAGES.match(entry.name):
            continue
        if entry.is_dir(follow_symlinks=False):
            yield from _in_folder(entry.path)
        elif entry.is_file():
            try:
                yield from _in_file(entry.path)
            except OSError:
                yield Source(entry.path, entry.path)  # Reading it will report the fault; the rest goes on.


def _in_file(path: str) -> list[Source]:
    with open(path, "rb", buffering=0) as file:
        spans = list(mbox_spans(file.fileno()))
    if len(spans) == 1:
        return [Source(path, path)]
    return [Source(f"{path}:{number}", path, span) for number, span in enumerate(spans, 1)]


def _in_stream(name: str, stream: IO[bytes]) -> list[Source]:
    data = b"".join(islice(iter(lambda: stream.read(1 << 20), b""), (STREAM_LIMIT >> 20) + 1))
    if len(data) > STREAM_LIMIT:
        raise SpamicityError(
            f"{name}: more than {STREAM_LIMIT >> 30} GiB in a pipe; give the file's path instead"
        )
    spans = _spans_in_memory(data)
    names = [name] if len(spans) == 1 else [f"{name}:{number + 1}" for number in range(len(spans))]
    return [Source(each, data=data[start:end]) for each, (start, end) in zip(names, spans, strict=True)]


def _spans_in_memory(data: bytes) -> list[tuple[int, int]]:
    first = _MBOX_START.match(data)
    starts = [separator.start() + 1 for separator in _SEPARATOR.finditer(data, first.end())] if first else []
    return list(pairwise([0, *starts, len(data)]))
