"""Where a large message waits, so that memory stays bounded."""

from contextlib import suppress
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

from spamicity import log
from spamicity.errors import describe


class FileSpool:
    """If the disk fails, it keeps the message's start, which is enough for a verdict but not for holding."""

    def __init__(self, folder: Path) -> None:
        self.is_whole = True
        self._folder = folder
        self._start: bytes | None = None
        self._file: IO[bytes] | None = None

    def write(self, data: bytes) -> None:
        if self._start is None:
            self._start = data
        if not self.is_whole:
            return
        try:
            self._file = self._file or TemporaryFile(dir=self._folder)  # noqa: SIM115
            self._file.write(data)
            self._file.flush()
        except OSError as error:
            log.warning(f"a large message is judged by its start, as spooling it failed: {describe(error)}")
            self.is_whole = False
            self.close()

    def rewound(self) -> IO[bytes]:
        if not (self.is_whole and self._file):
            return BytesIO(self._start or b"")
        self._file.seek(0)
        return self._file

    def close(self) -> None:
        if self._file:
            with suppress(OSError):
                self._file.close()
