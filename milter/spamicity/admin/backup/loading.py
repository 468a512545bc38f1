"""Filling an installation from a stream of items, all or nothing."""

import os
import re
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from spamicity.admin.backup.items import File, Item, Piece
from spamicity.quarantine.envelope import new_id
from spamicity.quarantine.maildir import Maildir, Subfolder
from spamicity.quarantine.quarantine import subfolder_of
from spamicity.settings.schema import Settings
from spamicity.store import bulk
from spamicity.store.held import HeldIndex
from spamicity.store.schema import HELD
from spamicity.util import files
from spamicity.util.errors import SpamicityError

_FILE_PATH = re.compile(r"(reports|quarantine(/(?!\.\./)[^/\0]+)?/(new|cur))/[^./\0][^/\0]*")


def load(settings: Settings, items: Iterable[Item], overwrite: bool) -> Counter[str]:
    """Returns the rows by table. Files of held mail that are here already stay, whatever the items say."""
    counts: Counter[str] = Counter()
    with _Folder(settings.state_dir) as folder, bulk.load(settings, overwrite) as loader:
        for item in items:
            if isinstance(item, bulk.Rows):
                loader.insert(item)
                counts[item.table] += len(item.rows)
            else:
                folder.write(item)
        folder.publish()
        if settings.database:
            _copy_files_to_database(folder.maildir, loader.held)
        else:
            _move_content_to_files(settings.state_dir, loader.held, folder)
    if not settings.database and counts["held_contents"]:
        bulk.vacuum(settings, HELD)
    return counts


def _copy_files_to_database(maildir: Maildir, index: HeldIndex) -> None:
    """Give a shared database the bytes of every held message, so that any host can release it."""
    paths = {name: path for _, name, path in maildir.listing()}
    for id in (index.ids() & paths.keys()) - index.ids_with_content():
        with open(paths[id], "rb") as file:
            index.add_content(id, file)


def _move_content_to_files(state_dir: Path, index: HeldIndex, folder: "_Folder") -> None:
    """Write the messages that came from a shared database to the Maildir, where they belong with SQLite."""
    missing = index.ids_with_content() - {name for _, name, _ in folder.maildir.listing()}
    for id, states in index.states(list(missing)).items():
        subfolder = subfolder_of(states)
        path = (
            folder.maildir.root / subfolder / (f"new/{id}" if subfolder is Subfolder.HELD else f"cur/{id}:2,")
        )
        folder.write(File(os.fsencode(path.relative_to(state_dir))))
        for data in index.content(id):
            folder.write(Piece(data))
    folder.publish()
    index.remove_all_content()


class _Folder:
    """Writes files into the state folder, and takes them back if the block fails."""

    def __init__(self, state_dir: Path) -> None:
        self._state_dir, self.maildir = state_dir, Maildir(state_dir)
        self._present = {name for _, name, _ in self.maildir.listing()}
        self._drafts: dict[Path, Path] = {}  # By the path that each is to have.
        self._published: list[Path] = []
        self._file: BinaryIO | None = None

    def __enter__(self) -> "_Folder":
        self.maildir.prepare()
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
            self._drafts[path] = self.maildir.root / "tmp" / new_id()
            self._file = files.create(self._drafts[path])

    def _close(self) -> None:
        file, self._file = self._file, None
        if file:
            file.close()
