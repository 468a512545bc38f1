"""This module keeps held mail in a Maildir that mail clients can open, with subfolders for reviewed mail."""

import os
import shutil
from contextlib import suppress
from enum import StrEnum
from pathlib import Path
from typing import IO

from spamicity.mailboxes.sources import list_maildir, maildir_parts
from spamicity.protocols.smtp_client import received_field
from spamicity.quarantine.envelope import ID, Envelope
from spamicity.util import files


class Subfolder(StrEnum):
    """These are the quarantine's Maildir++ folders. Mail that awaits review is in the top one."""

    HELD = ""
    HAM = ".Ham"  # The postmaster moves mail here to have it released.
    SPAM = ".Spam"
    RELEASED = ".Released"


_SUBFOLDER_NAMES = {
    "ham": Subfolder.HAM,
    "spam": Subfolder.SPAM,
    "junk": Subfolder.SPAM,
    "released": Subfolder.RELEASED,
}


class Maildir:
    """This is the quarantine's files. It needs no database, so mail can be held while that is down."""

    def __init__(self, state_dir: Path) -> None:
        self.root = state_dir / "quarantine"
        # Each message that is not yet indexed has an empty file here, named by its id.
        self.arrivals = state_dir / "arrivals"

    def prepare(self) -> None:
        files.make_folder(self.root.parent)
        files.make_folder(self.arrivals)
        for subfolder in Subfolder:
            folder = files.make_folder(self.root / subfolder)
            for part in "new", "cur", "tmp":  # `hold` looks only for tmp, so that is made last.
                files.make_folder(folder / part)

    def hold(self, envelope: Envelope, content: IO[bytes], server_name: bytes) -> None:
        """Write the message durably. `content` starts with the from-clause of our Received field."""
        if not (self.root / "tmp").is_dir():
            self.prepare()
        with files.write_durably(self.root / "new" / envelope.id, self.root / "tmp" / envelope.id) as file:
            file.write(envelope.as_header() + received_field(content, server_name, envelope.id.encode()))
            shutil.copyfileobj(content, file)
        with suppress(OSError):  # The mail is safe, and the next `reconcile` finds it anyway.
            files.touch(self.arrivals / envelope.id)

    def find(self, id: str, thorough: bool = True) -> Path | None:
        """Return the message's file. Only a thorough search, which lists all files, finds unusual flags."""
        if not ID.fullmatch(id):
            return None
        usual = (
            self.root / subfolder / name
            for subfolder in Subfolder
            for name in (f"new/{id}", f"cur/{id}:2,", f"cur/{id}:2,S")
        )
        if (path := next((path for path in usual if path.exists()), None)) or not thorough:
            return path
        return next((Path(path) for _, name, path in self.list_files() if name == id), None)

    def list_arrivals(self) -> list[str]:
        """Return the ids of the messages that are not yet indexed, oldest first."""
        return sorted(filter(ID.fullmatch, os.listdir(self.arrivals))) if self.arrivals.is_dir() else []

    def list_files(self) -> list[tuple[Subfolder, str, str]]:
        """Return each file's subfolder, its name without flags, and its path."""
        if not self.root.is_dir():
            return []
        folders = [(Subfolder.HELD, str(self.root))] + [
            (subfolder, entry.path)
            for entry in os.scandir(self.root)
            if (subfolder := _SUBFOLDER_NAMES.get(entry.name.rpartition(".")[2].lower()))
        ]
        return [
            (subfolder, name, file.path)
            for subfolder, folder in folders
            for name, file in list_maildir(maildir_parts(folder))
        ]

    def move(self, paths: list[Path], id: str, subfolder: Subfolder) -> None:
        """Leave one file, named by its id, in `subfolder`. A mail client may have renamed or copied it."""
        self.prepare()
        target = self.root / subfolder / "cur" / f"{id}:2,{paths[0].name.partition(':2,')[2]}"
        for path in paths:
            with suppress(FileNotFoundError):  # A mail client or another process moved it first.
                if path != target and target.exists():
                    path.unlink()  # Renaming one hard link onto another would leave both.
                else:
                    path.rename(target)
