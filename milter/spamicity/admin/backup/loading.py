"""Filling an installation from a stream of items, all or nothing."""

import os
import re
from collections import Counter
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import BinaryIO

from msgspec.structs import replace

from spamicity.admin.backup.items import File, Item, Piece, Rows
from spamicity.quarantine.envelope import new_id
from spamicity.quarantine.maildir import Subfolder
from spamicity.quarantine.quarantine import Quarantine, subfolder_of
from spamicity.settings.schema import Settings
from spamicity.store.database import Database, placeholders
from spamicity.store.history import History
from spamicity.store.ledger import Ledger, new_generation
from spamicity.store.schema import AREAS, HELD, HISTORY, LEDGER
from spamicity.util import files
from spamicity.util.errors import SpamicityError

_MADE_ON_FIRST_USE = {"ledger_state", "secrets"}  # Rows in these alone are nobody's data.
_FILE_PATH = re.compile(r"(reports|quarantine(/(?!\.\./)[^/\0]+)?/(new|cur))/[^./\0][^/\0]*")


class HasData(SpamicityError):
    pass


def load(settings: Settings, items: Iterable[Item], overwrite: bool) -> Counter[str]:
    """Returns the rows by table. Files of held mail that are here already stay, whatever the items say."""
    counts: Counter[str] = Counter()
    with ExitStack() as stack:
        ledger = stack.enter_context(Ledger(settings))
        quarantine = Quarantine(settings)
        stack.callback(quarantine.close)
        by_area = {
            LEDGER.name: ledger,
            HELD.name: quarantine.index,
            HISTORY.name: stack.enter_context(History(settings)),
        }
        databases: dict[str, Database] = {}
        with ExitStack() as transactions:
            folder = transactions.enter_context(_Folder(quarantine))
            for area in AREAS:
                transactions.enter_context(by_area[area.name].writing())
                databases |= dict.fromkeys(area.tables, by_area[area.name])
            _empty(databases, overwrite)
            for item in items:
                if isinstance(item, Rows):
                    _insert(databases, item)
                    counts[item.table] += len(item.rows)
                else:
                    folder.write(item)
            folder.publish()
            # The same generation would let a host add these lessons to a snapshot of other ones.
            ledger.set_state(replace(ledger.state(), generation=new_generation()))
            _settle_contents(quarantine, folder)
        if not settings.database and counts["held_contents"]:
            quarantine.index.run("VACUUM")
    return counts


def _empty(databases: dict[str, Database], overwrite: bool) -> None:
    for table, database in databases.items():
        if not (overwrite or table in _MADE_ON_FIRST_USE) and database.run(f"SELECT 1 FROM {table} LIMIT 1"):
            raise HasData(f"{database.engine.name} has data already ({table}); --force replaces it")
    for table, database in databases.items():
        database.run(f"DELETE FROM {table}")


def _insert(databases: dict[str, Database], item: Rows) -> None:
    if item.table not in databases:
        raise SpamicityError(f"the table {item.table} is of a newer Spamicity; upgrade")
    if item.rows:
        query = f"INSERT INTO {item.table} VALUES ({placeholders(len(item.rows[0]))})"
        databases[item.table].run_many(query, item.rows)


def _settle_contents(quarantine: Quarantine, folder: "_Folder") -> None:
    """A shared database has a copy of every held message. With SQLite, they are files alone."""
    index = quarantine.index
    paths = {name: Path(path) for _, name, path in quarantine.maildir.listing()}
    copied = {id for (id,) in index.run("SELECT id FROM held_contents WHERE piece = 0")}
    if quarantine.settings.database:
        indexed = {id for (id,) in index.run("SELECT id FROM held")}
        for id in (indexed & paths.keys()) - copied:
            with paths[id].open("rb") as file:
                index.add_content(id, file)
        return
    for id in copied - paths.keys():
        subfolder = subfolder_of(set(quarantine.message(id).copies.values()))
        path = (
            quarantine.maildir.root
            / subfolder
            / (f"new/{id}" if subfolder is Subfolder.HELD else f"cur/{id}:2,")
        )
        folder.write(File(os.fsencode(path.relative_to(quarantine.settings.state_dir))))
        for data in index.content(id):
            folder.write(Piece(data))
    folder.publish()
    index.run("DELETE FROM held_contents")


class _Folder:
    """Writes files into the state folder, and takes them back if the block fails."""

    def __init__(self, quarantine: Quarantine) -> None:
        self._state_dir, self._maildir = quarantine.settings.state_dir, quarantine.maildir
        self._present = {name for _, name, _ in self._maildir.listing()}
        self._drafts: dict[Path, Path] = {}  # By the path that each is to have.
        self._published: list[Path] = []
        self._file: BinaryIO | None = None

    def __enter__(self) -> "_Folder":
        self._maildir.prepare()
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        if failure:
            with suppress(OSError):
                self._close()
            for path in *self._drafts.values(), *self._published:
                path.unlink(missing_ok=True)

    def write(self, item: File | Piece) -> None:
        if isinstance(item, File):
            self._start(os.fsdecode(item.path))
        elif self._file:
            self._file.write(item.data)

    def publish(self) -> None:
        """Syncing them all now is far quicker than syncing each as it comes."""
        self._close()
        for draft in self._drafts.values():
            files.sync(draft)
        folders = {path.parent for path in self._drafts}
        for folder in folders:
            files.make_folder(folder.parent)
            files.make_folder(folder)
        for path, draft in self._drafts.items():
            self._published.append(path)
            draft.rename(path)
        for folder in folders:
            files.sync(folder)
        self._drafts = {}

    def _start(self, relative: str) -> None:
        self._close()
        if not _FILE_PATH.fullmatch(relative):
            raise SpamicityError(f"{relative} is no place for a file of ours; nothing was restored")
        path = self._state_dir / relative
        if not (path.name.partition(":")[0] in self._present or path in self._drafts or path.exists()):
            self._drafts[path] = self._maildir.root / "tmp" / new_id()
            self._file = files.create(self._drafts[path])

    def _close(self) -> None:
        file, self._file = self._file, None
        if file:
            file.close()
