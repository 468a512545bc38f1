"""The quarantine's folder: a Maildir that mail clients can open, with subfolders for reviewed mail."""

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
    def __init__(self, state_dir: Path) -> None:
        self.root = state_dir / "quarantine"
        # An empty file here names each message that the index has yet to hear of.
        self.arrivals = state_dir / "arrivals"

    def prepare(self) -> None:
        files.make_folder(self.root.parent)
        files.make_folder(self.arrivals)
        for subfolder in Subfolder:
            folder = files.make_folder(self.root / subfolder)
            for part in "new", "cur", "tmp":  # `hold` takes the last as a sign of the others.
                files.make_folder(folder / part)

    def hold(self, envelope: Envelope, content: IO[bytes], server_name: bytes) -> None:
        """Returns once the message is on the disk. `content` starts with the from-clause of its client."""
        if not (self.root / "tmp").is_dir():
            self.prepare()
        with files.write_durably(self.root / "new" / envelope.id, self.root / "tmp" / envelope.id) as file:
            file.write(envelope.as_header() + received_field(content, server_name, envelope.id.encode()))
            shutil.copyfileobj(content, file)
        with suppress(OSError):  # The mail is safe, and the next full survey finds it anyway.
            files.touch(self.arrivals / envelope.id)

    def find(self, id: str, thorough: bool = True) -> Path | None:
        """Only a thorough search, which lists every file, finds one with unusual flags."""
        if not ID.fullmatch(id):
            return None
        usual = (
            self.root / subfolder / name
            for subfolder in Subfolder
            for name in (f"new/{id}", f"cur/{id}:2,", f"cur/{id}:2,S")
        )
        if (path := next((path for path in usual if path.exists()), None)) or not thorough:
            return path
        return next((Path(path) for _, name, path in self.listing() if name == id), None)

    def listing(self) -> list[tuple[Subfolder, str, str]]:
        """Each file's shelf, its name without flags, and its path."""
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

    def move(self, copies: list[Path], id: str, subfolder: Subfolder) -> None:
        """Leaves one file, named by its id. A mail client may have renamed it, or moved it by copying."""
        self.prepare()
        target = self.root / subfolder / "cur" / f"{id}:2,{copies[0].name.partition(':2,')[2]}"
        for path in copies:
            with suppress(FileNotFoundError):  # A mail client or another process moved it first.
                if path != target and target.exists():
                    path.unlink()  # Renaming one hard link onto another would leave both.
                else:
                    path.rename(target)
