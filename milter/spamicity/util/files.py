"""This module creates and locks private, durable files. Those that root makes go to the folder's owner."""

import errno
import fcntl
import os
import struct
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from spamicity.util.errors import SpamicityError

REPLACED = "moved, deleted or replaced while in use"

_pinned: dict[Path, os.stat_result] = {}


def pin(originals: dict[Path, os.stat_result]) -> None:
    """Keep this process from writing to whatever later replaces these files and folders.

    That may be a copy which is not yet whole, or the gap into which one is about to be moved.
    """
    _pinned.update(originals)


def is_replaced(path: Path) -> bool:
    return path in _pinned and not is_same(path, _pinned[path])


def is_same(path: Path, original: os.stat_result) -> bool:
    try:
        return os.path.samestat(path.stat(), original)
    except OSError:
        return False


def make_folder(path: Path) -> Path:
    if not path.is_dir():
        _refuse_if_replaced(path)
        if path.exists():
            raise SpamicityError(f"{path}: not a folder")
        path.parent.mkdir(parents=True, exist_ok=True)
        with suppress(FileExistsError):
            path.mkdir(0o700)
            _inherit_owner(path, path.parent)
    return path


def create(path: Path, inherit_owner: bool = True) -> BinaryIO:
    """Open a new file for writing. It is an error if the name is taken, even by a link."""
    _refuse_if_replaced(path)
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    if inherit_owner:
        _inherit_owner(descriptor, path.parent)
    return open(descriptor, "wb")


def touch(path: Path) -> None:
    with suppress(FileExistsError):
        create(path).close()
    if path.is_symlink():
        raise SpamicityError(f"{path}: a link in the state folder is not followed; put the file itself there")


@contextmanager
def write_durably(path: Path, draft: Path) -> Iterator[BinaryIO]:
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
    sync(path.parent)


def sync(path: Path) -> None:
    """Return once a file's content, or a folder's list of names, is on the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def lock_file(path: Path) -> Iterator[None]:
    """Wait for an exclusive lock among this host's processes. The kernel frees it if its owner is killed."""
    touch(path)
    with path.open("rb") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        try:
            yield
        finally:
            fcntl.flock(file, fcntl.LOCK_UN)  # Closing is not enough while a forked child has the file.


def try_lock_byte(path: Path, offset: int) -> BinaryIO | None:
    """Return an open file that holds the lock until it is closed, or None if another one holds it."""
    touch(path)
    file = path.open("r+b")
    try:
        # Unlike a plain POSIX lock, an open file description lock also keeps out our own other threads.
        fcntl.fcntl(file, fcntl.F_OFD_SETLK, struct.pack("hhqqi", fcntl.F_WRLCK, os.SEEK_SET, offset, 1, 0))
    except BlockingIOError:
        file.close()
        return None
    return file


@contextmanager
def lock_folder(folder: Path, exclusive: bool = False) -> Iterator[None]:
    """A daemon keeps a shared lock while it runs, so a command that needs an `exclusive` one is refused."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB if exclusive else fcntl.LOCK_SH)
        except BlockingIOError:
            raise SpamicityError(f"{folder}: a daemon is using it; stop that first") from None
        yield
    finally:
        os.close(descriptor)


def _refuse_if_replaced(path: Path) -> None:
    for pinned in _pinned:
        if f"{path}/".startswith(f"{pinned}/") and is_replaced(pinned):
            raise OSError(errno.ESTALE, REPLACED, str(pinned))


def _inherit_owner(target: Path | int, folder: Path) -> None:
    if os.geteuid() == 0 and (owner := folder.stat()).st_uid:
        os.chown(target, owner.st_uid, owner.st_gid, follow_symlinks=isinstance(target, int))


def stamps_of(paths: Iterable[Path]) -> dict[Path, int | None]:
    """Return when each file last changed, or None for one that is missing."""
    stamps: dict[Path, int | None] = {}
    for path in paths:
        try:
            stamps[path] = path.stat().st_mtime_ns
        except OSError:
            stamps[path] = None
    return stamps
