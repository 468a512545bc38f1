"""Files in the state folder: private, durable, and still their owner's when root makes them."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from spamicity.errors import SpamicityError


def make_folder(path: Path) -> Path:
    if not path.is_dir():
        if path.exists():
            raise SpamicityError(f"{path}: not a folder")
        path.parent.mkdir(parents=True, exist_ok=True)
        with suppress(FileExistsError):
            path.mkdir(0o700)
            _inherit_owner(path, path.parent)
    return path


def create(path: Path) -> BinaryIO:
    """A new file for writing. It is an error if the name is taken, be it by a link."""
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    _inherit_owner(descriptor, path.parent)
    return open(descriptor, "wb")


def touch(path: Path) -> None:
    with suppress(FileExistsError):
        create(path).close()
    if path.is_symlink():
        raise SpamicityError(f"{path}: a link in the state folder is not followed; put the file itself there")


@contextmanager
def durably(path: Path, draft: Path) -> Iterator[BinaryIO]:
    """Write to `draft`, which becomes `path` only once it is whole and on the disk."""
    file = create(draft)
    try:
        with file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.rename(path)
    except BaseException:
        draft.unlink(missing_ok=True)
        raise
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Wait for our turn among this host's processes. A killed holder frees it."""
    touch(path)
    with path.open("rb") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        try:
            yield
        finally:
            fcntl.flock(file, fcntl.LOCK_UN)  # Closing is not enough while a forked child has the file.


def _inherit_owner(target: Path | int, folder: Path) -> None:
    if os.geteuid() == 0 and (owner := folder.stat()).st_uid:
        os.chown(target, owner.st_uid, owner.st_gid, follow_symlinks=isinstance(target, int))
