"""The backup file: gzip around a magic line, the areas' formats, and the items, each after its length."""

import gzip
import os
import zlib
from collections.abc import Iterable, Iterator
from io import BufferedIOBase
from pathlib import Path

from msgspec import DecodeError, msgpack

from spamicity.admin.backup.drafts import draft_beside, whole_or_absent
from spamicity.admin.backup.items import Item
from spamicity.store import bulk
from spamicity.store.schema import AREAS
from spamicity.util.errors import SpamicityError

_MAGIC = b"spamicity backup\n"
_LARGEST_ITEM = 256 << 20
_DECODER = msgpack.Decoder(Item)
_DAMAGE = (gzip.BadGzipFile, zlib.error, EOFError, DecodeError, UnicodeDecodeError)


def write_archive(path: Path, items: Iterable[Item]) -> None:
    """An earlier backup of that name stays until the new one is whole."""
    if not path.parent.is_dir():
        raise SpamicityError(f"{path.parent}: no such folder")
    if os.path.lexists(path) and not _may_replace(path):
        raise SpamicityError(f"{path}: it exists and is no backup, so it is left alone; give another name")
    draft = draft_beside(path)
    try:
        with whole_or_absent(path, draft) as file, gzip.GzipFile("", "wb", 1, file) as packed:
            packed.write(_MAGIC + _framed(_current_formats()))
            packed.writelines(map(_framed, items))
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
            versions, current = msgpack.decode(_frame(file), type=dict[str, int]), _current_formats()
            if any(version > current.get(name, 0) for name, version in versions.items()):
                raise SpamicityError(f"{path}: written by a newer Spamicity; upgrade to restore it")
            items = map(_DECODER.decode, iter(lambda: _frame(file), b""))
            yield from bulk.upgrade(items, versions) if upgrade else items
            if file.read(1):  # This also has gzip check its sum.
                raise EOFError("it goes on past its end")
    except _DAMAGE as error:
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
    except _DAMAGE:
        return False


def _framed(value: object) -> bytes:
    data = msgpack.encode(value)
    return len(data).to_bytes(4) + data


def _frame(file: BufferedIOBase) -> bytes:
    length = int.from_bytes(head := file.read(4))
    if len(head) < 4 or length > _LARGEST_ITEM or len(data := file.read(length)) < length:
        raise EOFError("a part of it is missing")
    return data
