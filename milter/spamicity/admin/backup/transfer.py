"""This module copies held mail and spooled reports out of an installation, and loads items into one."""

import os
import re
import stat
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from spamicity.admin.backup.archive import File, Item, Piece
from spamicity.feedback.reports import list_spooled_reports
from spamicity.quarantine.envelope import new_id
from spamicity.quarantine.maildir import Maildir, Subfolder
from spamicity.quarantine.quarantine import subfolder_of
from spamicity.settings.schema import Settings
from spamicity.store import bulk
from spamicity.store.held import HeldIndex
from spamicity.util import files
from spamicity.util.errors import SpamicityError

_PIECE_BYTES = 1 << 20
_FILE_PATH = re.compile(r"(reports|quarantine(/(?!\.\./)[^/\0]+)?/(new|cur))/[^./\0][^/\0]*")


def read_files(settings: Settings) -> Iterator[File | Piece]:
    """Yield this host's spooled reports and held mail."""
    for path in list_spooled_reports(settings):
        with suppress(FileNotFoundError):  # It has been learned since.
            yield from _read_file(path, settings.state_dir)
    copied: set[str] = set()
    for _round in 1, 2:  # One listing can miss a file that is being moved.
        for _, name, held in Maildir(settings.state_dir).list_files():
            if name not in copied:
                with suppress(FileNotFoundError):
                    yield from _read_file(Path(held), settings.state_dir)
                    copied.add(name)


def _read_file(path: Path, state_dir: Path) -> Iterator[File | Piece]:
    # Through a symbolic link, root would copy any file for the folder's owner.
    if stat.S_ISREG(path.lstat().st_mode):
        with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW), "rb") as file:
            yield File(os.fsencode(path.relative_to(state_dir)))
            yield from map(Piece, iter(lambda: file.read(_PIECE_BYTES), b""))


def load(settings: Settings, items: Iterable[Item], overwrite: bool) -> None:
    """Replace all tables and add the files, or on failure change nothing. Existing held files stay."""
    with _FileWriter(settings.state_dir) as writer, bulk.load(settings, overwrite) as loader:
        for item in items:
            if isinstance(item, bulk.Rows):
                loader.insert(item)
            else:
                writer.write(item)
        writer.publish()
        if settings.database:
            _copy_files_to_database(writer.maildir, loader.held)
        else:
            _move_content_to_files(loader.held, writer)


def _copy_files_to_database(maildir: Maildir, index: HeldIndex) -> None:
    """Give a shared database the bytes of every held message, so that any host can release it."""
    paths = {name: path for _, name, path in maildir.list_files()}
    for id in (index.ids() & paths.keys()) - index.ids_with_content():
        with open(paths[id], "rb") as file:
            index.add_content(id, file)


def _move_content_to_files(index: HeldIndex, writer: "_FileWriter") -> None:
    """Write the messages that came from a shared database to the Maildir, where they belong with SQLite."""
    missing = index.ids_with_content() - {name for _, name, _ in writer.maildir.list_files()}
    for id, states in index.states(list(missing)).items():
        subfolder = subfolder_of(states)
        name = f"new/{id}" if subfolder is Subfolder.HELD else f"cur/{id}:2,"
        writer.write(File(os.fsencode(Path(writer.maildir.root.name, subfolder, name))))
        for data in index.content(id):
            writer.write(Piece(data))
    writer.publish()
    index.remove_all_content()


class _FileWriter:
    """This writes files into the state folder, and removes them again if its block fails."""

    def __init__(self, state_dir: Path) -> None:
        self._state_dir, self.maildir = state_dir, Maildir(state_dir)
        self._present = {name for _, name, _ in self.maildir.list_files()}
        self._drafts: dict[Path, Path] = {}  # The key is the path that each is to have.
        self._published: list[Path] = []
        self._file: BinaryIO | None = None

    def __enter__(self) -> "_FileWriter":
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
        """Sync the drafts and move them into place. That is far quicker than syncing each as it comes."""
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
