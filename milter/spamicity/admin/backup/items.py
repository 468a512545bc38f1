"""An installation as a stream of small items, which is the same for both engines."""

import os
import stat
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any

from msgspec import Struct

from spamicity.feedback.reports import list_spooled_reports
from spamicity.quarantine.maildir import Maildir
from spamicity.settings.schema import Settings
from spamicity.store.database import Database, Row
from spamicity.store.schema import AREAS, LEDGER

_ITEM_BYTES = 1 << 20


class Rows(Struct, tag=True, array_like=True):
    table: str
    rows: list[tuple[Any, ...]]


class File(Struct, tag=True, array_like=True):
    """Its content follows, as pieces."""

    path: bytes  # Within the state folder.


class Piece(Struct, tag=True, array_like=True):
    data: bytes


Item = Rows | File | Piece


def tables_of(settings: Settings) -> Iterator[Rows]:
    """Every table of every area. Writers carry on meanwhile."""
    with ExitStack() as stack:
        databases = [(area, stack.enter_context(Database(settings, area))) for area in AREAS]
        # The ledger's moment is the latest, so a review that is marked as taught has its lesson there.
        for area, database in sorted(databases, key=lambda pair: pair[0] is LEDGER):
            stack.enter_context(database.reading())
            database.run(f"SELECT 1 FROM {next(iter(area.tables))} LIMIT 1")  # A query fixes the moment.
        for area, database in databases:
            for table in area.tables:
                with closing(database.engine.stream(f"SELECT * FROM {table}")) as rows:
                    yield from (Rows(table, batch) for batch in _batches(rows))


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


def _batches(rows: Iterable[Row]) -> Iterator[list[Row]]:
    batch, size = [], 0
    for row in rows:
        batch.append(row)
        size += sum(map(sys.getsizeof, row))
        if size >= _ITEM_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
