"""This module reads and writes the backup file.

It is gzip around a magic line and a series of frames, each a 4-byte length and then MessagePack. The first
frame has the format versions, each later one has an item, and an empty one marks the end.
"""

import gzip
import os
import zlib
from collections.abc import Iterable, Iterator
from io import BufferedIOBase
from pathlib import Path

from msgspec import DecodeError, Struct, msgpack

from spamicity.admin.backup.drafts import new_draft_path, write_atomically
from spamicity.store import bulk
from spamicity.store.schema import AREAS
from spamicity.util.errors import SpamicityError

_MAGIC = b"spamicity backup\n"
_MAX_FRAME_BYTES = 256 << 20
_CORRUPTION_ERRORS = (gzip.BadGzipFile, zlib.error, EOFError, DecodeError, UnicodeDecodeError)


class File(Struct, tag=True, array_like=True):
    """This item starts a file. Its content follows, as pieces."""

    path: bytes  # It is relative to the state folder.


class Piece(Struct, tag=True, array_like=True):
    """This item is the next part of the latest file's content."""

    data: bytes


Item = bulk.Rows | File | Piece
_DECODER = msgpack.Decoder(Item)


def write_archive(path: Path, items: Iterable[Item]) -> None:
    """Write a backup. An earlier one of that name stays until the new one is complete."""
    if not path.parent.is_dir():
        raise SpamicityError(f"{path.parent}: no such folder")
    if os.path.lexists(path) and not _may_replace(path):
        raise SpamicityError(f"{path}: it exists and is no backup, so it is left alone; give another name")
    draft = new_draft_path(path)
    try:
        with write_atomically(path, draft) as file, gzip.GzipFile("", "wb", 1, file) as packed:
            packed.write(_MAGIC + _encode_frame(_current_formats()))
            packed.writelines(map(_encode_frame, items))
            packed.write(bytes(4))
    except OSError as error:
        if error.filename in (None, str(draft), str(path.parent)):
            error.filename = str(path)
        raise


def read_archive(path: Path, upgrade: bool = True) -> Iterator[Item]:
    """Yield the items, with `upgrade` in the current format. The checksum is only verified at the end."""
    if not _is_backup(path):
        raise SpamicityError(f"{path}: not a file that `backup` wrote")
    try:
        with gzip.GzipFile(path) as file:
            file.read(len(_MAGIC))
            versions, current = msgpack.decode(_read_frame(file), type=dict[str, int]), _current_formats()
            if any(version > current.get(name, 0) for name, version in versions.items()):
                raise SpamicityError(f"{path}: written by a newer Spamicity; upgrade to restore it")
            items = map(_DECODER.decode, iter(lambda: _read_frame(file), b""))
            yield from bulk.upgrade(items, versions) if upgrade else items
            if file.read(1):  # Reading to the end also makes gzip verify its CRC (RFC 1952, 2.3.1).
                raise EOFError("it goes on past its end")
    except _CORRUPTION_ERRORS as error:
        raise SpamicityError(f"{path}: damaged ({error}); nothing was restored") from None


def _current_formats() -> dict[str, int]:
    return {"backup": 1} | {area.name: area.version for area in AREAS}


def _may_replace(path: Path) -> bool:
    return path.is_file() and not path.is_symlink() and (not path.stat().st_size or _is_backup(path))


def _is_backup(path: Path) -> bool:
    if path.exists() and not path.is_file():
        return False
    try:
        with gzip.GzipFile(path) as file:
            return file.read(len(_MAGIC)) == _MAGIC
    except _CORRUPTION_ERRORS:
        return False


def _encode_frame(value: object) -> bytes:
    data = msgpack.encode(value)
    return len(data).to_bytes(4) + data


def _read_frame(file: BufferedIOBase) -> bytes:
    length = int.from_bytes(head := file.read(4))
    if len(head) < 4 or length > _MAX_FRAME_BYTES or len(data := file.read(length)) < length:
        raise EOFError("a part of it is missing")
    return data
