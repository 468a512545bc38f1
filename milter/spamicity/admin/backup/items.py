"""An installation as a stream of small items, which is the same for both engines."""

import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from spamicity.feedback.reports import list_spooled_reports
from spamicity.quarantine.maildir import Maildir
from spamicity.settings.schema import Settings
from spamicity.store.bulk import Rows

_ITEM_BYTES = 1 << 20


class File(Struct, tag=True, array_like=True):
    """Its content follows, as pieces."""

    path: bytes  # Within the state folder.


class Piece(Struct, tag=True, array_like=True):
    data: bytes


Item = Rows | File | Piece


def files_of(settings: Settings) -> Iterator[File | Piece]:
    """This host's held mail and waiting reports."""
    for path in list_spooled_reports(settings):
        with suppress(FileNotFoundError):  # It has been learned since.
            yield from _file(path, settings.state_dir)
    copied: set[str] = set()
    for _round in 1, 2:  # A file that is being moved escapes one listing.
        for _, name, held in Maildir(settings.state_dir).listing():
            if name not in copied:
                with suppress(FileNotFoundError):
                    yield from _file(Path(held), settings.state_dir)
                    copied.add(name)


def _file(path: Path, state_dir: Path) -> Iterator[File | Piece]:
    # Through a link, root would copy any file for the folder's owner.
    if stat.S_ISREG(path.lstat().st_mode):
        with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW), "rb") as file:
            yield File(os.fsencode(path.relative_to(state_dir)))
            yield from map(Piece, iter(lambda: file.read(_ITEM_BYTES), b""))
