"""This module finds messages in single files, folders, Maildirs, mboxes, an index, or standard input."""

import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from io import BufferedReader, BytesIO, RawIOBase
from itertools import islice, pairwise
from pathlib import Path
from typing import IO, Any, TypeVar

from msgspec import Struct

from spamicity.mail.excerpt import MAX_BODY_BYTES
from spamicity.util.errors import SpamicityError, panics_as_errors
from spamicity.util.text import printable

Result = TypeVar("Result")

MAILDIR_PARTS = "new", "cur"
MAX_STREAM_BYTES = 1024**3  # A pipe cannot be read in parts, so it is kept in memory.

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
    """A source says where one message is. The message is read only when it is needed."""

    name: str
    path: str | int = ""  # With a span, it may be a descriptor, which stays open.
    span: tuple[int, int] | None = None  # Its start and end in an mbox.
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


def find_messages(path: str) -> list[Source]:
    """Return the messages at `path`, sorted by name. A Maildir's subfolders are left out."""
    if path == "-":
        return _find_in_stream("-", sys.stdin.buffer)
    if os.path.isdir(path):
        return list(_find_in_folder(path))
    if os.path.isfile(path):
        return _find_in_file(path)
    with open(path, "rb") as pipe:
        return _find_in_stream(path, pipe)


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


def mbox_spans(descriptor: int) -> Iterator[tuple[int, int]]:
    """Yield where each message of a file starts and ends. A file that is no mbox is one message.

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


def _find_in_folder(folder: str) -> Iterator[Source]:
    if parts := maildir_parts(folder):
        files = sorted((file for _, file in list_maildir(parts)), key=lambda file: file.name)
        yield from (Source(file.path, file.path) for file in files if file.is_file())
        return
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        if _NOT_MESSAGES.match(entry.name):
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
        spans = list(mbox_spans(file.fileno()))
    if len(spans) == 1:
        return [Source(path, path)]
    return [Source(f"{path}:{number}", path, span) for number, span in enumerate(spans, 1)]


def _find_in_stream(name: str, stream: IO[bytes]) -> list[Source]:
    data = b"".join(islice(iter(lambda: stream.read(1 << 20), b""), (MAX_STREAM_BYTES >> 20) + 1))
    if len(data) > MAX_STREAM_BYTES:
        raise SpamicityError(
            f"{name}: more than {MAX_STREAM_BYTES >> 30} GiB in a pipe; give the file's path instead"
        )
    spans = _spans_in_memory(data)
    names = [name] if len(spans) == 1 else [f"{name}:{number + 1}" for number in range(len(spans))]
    return [Source(each, data=data[start:end]) for each, (start, end) in zip(names, spans, strict=True)]


def _spans_in_memory(data: bytes) -> list[tuple[int, int]]:
    first = _MBOX_START.match(data)
    starts = [separator.start() + 1 for separator in _SEPARATOR.finditer(data, first.end())] if first else []
    return list(pairwise([0, *starts, len(data)]))
