"""This module writes a file so that even a killed process leaves no part of it behind."""

import errno
import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from spamicity.util import files

_PREFIX = ".spamicity-draft-"


def new_draft_path(path: Path) -> Path:
    return path.with_name(_PREFIX + os.urandom(8).hex())


@contextmanager
def write_atomically(path: Path, draft: Path) -> Iterator[BinaryIO]:
    """Yield a file that gets its name once it is complete. Without O_TMPFILE, it starts as `draft`."""
    _remove_abandoned_drafts(path.parent)
    unnamed = _create_unnamed(path.parent)
    try:
        with unnamed or files.create(draft, inherit_owner=False) as file:
            with suppress(OSError):  # Where locks do not work, nobody removes drafts either.
                fcntl.flock(file, fcntl.LOCK_EX)
            yield file
            file.flush()
            os.fsync(file.fileno())
            if unnamed:
                # open(2) gives this way to name it. Python follows the link only if it gets a `src_dir_fd`.
                os.link(f"/proc/self/fd/{file.fileno()}", draft, src_dir_fd=file.fileno())
            draft.rename(path)
    finally:
        draft.unlink(missing_ok=True)
    files.sync(path.parent)


def _create_unnamed(folder: Path) -> BinaryIO | None:
    try:
        return open(os.open(folder, os.O_WRONLY | os.O_TMPFILE, 0o600), "wb")
    except OSError as error:
        if error.errno != errno.EOPNOTSUPP:
            raise
        return None


def _remove_abandoned_drafts(folder: Path) -> None:
    """Remove the drafts of killed backups. One that is still being written is locked."""
    for draft in folder.glob(f"{_PREFIX}*"):
        with suppress(OSError), open(os.open(draft, os.O_RDWR | os.O_NOFOLLOW), "r+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            draft.unlink()
