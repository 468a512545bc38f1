"""A large message waits in a spool, so that memory stays bounded."""

from contextlib import suppress
from io import BytesIO
from pathlib import Path
from tempfile import SpooledTemporaryFile
from threading import Semaphore
from typing import IO

from spamicity.util import log
from spamicity.util.errors import describe

# A file adds a quarter to a large message's cost, so a few at a time may do without one.
IN_MEMORY = 4 * 1024 * 1024
MAX_SPOOLS_IN_MEMORY = 3
_memory_slots = Semaphore(MAX_SPOOLS_IN_MEMORY)


class FileSpool:
    """A temporary file for one message. If the disk fails, it keeps enough for a verdict."""

    def __init__(self, folder: Path) -> None:
        self.is_whole = True
        self._start: bytes | None = None
        self._has_slot = _memory_slots.acquire(blocking=False)
        self._file = SpooledTemporaryFile(IN_MEMORY if self._has_slot else 1, dir=str(folder))  # noqa: SIM115

    def write(self, data: bytes) -> None:
        if self._start is None:
            self._start = data
        if not self.is_whole:
            return
        try:
            self._file.write(data)
            self._file.flush()
        except OSError as error:
            log.warning(f"a large message is judged by its start, as spooling it failed: {describe(error)}")
            self.is_whole = False
            self.close()

    def rewind(self) -> IO[bytes]:
        if not self.is_whole:
            return BytesIO(self._start or b"")
        self._file.seek(0)
        return self._file

    def close(self) -> None:
        with suppress(OSError):
            self._file.close()
        if self._has_slot:
            self._has_slot = False
            _memory_slots.release()


def open_content(content: object) -> IO[bytes]:
    """Return a file at the start of a message, which is given as bytes or as its spool."""
    if isinstance(content, bytes):
        return BytesIO(content)
    assert isinstance(content, FileSpool)
    return content.rewind()
