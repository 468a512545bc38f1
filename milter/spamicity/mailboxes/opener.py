"""This module is the opener, the process of `retrain` that keeps its privileges to open users' mail files.

It reads no mail. It goes through the configured folders, and hands open files to the process that parses.
A request is only a number, so a parser that hostile mail has taken over gets no file outside those folders.
The folders' owners can put anything in them, so each step of a path is checked.
"""

import fnmatch
import glob
import os
import re
import socket
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from multiprocessing.connection import Connection, Pipe
from multiprocessing.reduction import recv_handle, send_handle
from pathlib import Path
from typing import Any, cast

from spamicity.mailboxes.mailbox import Folder, check_count
from spamicity.mailboxes.marks import is_trashed
from spamicity.mailboxes.sources import MAILDIR_PARTS, list_maildir, maildir_parts
from spamicity.settings.feedback import Retrain
from spamicity.util.errors import SpamicityError
from spamicity.util.text import printable
from spamicity.util.users import user_name

# Any other request is the number of a file to open.
_NEXT_FOLDER, _LIST = -1, -2
_REQUEST_SIZE = 4


class OpenerLost(Exception):
    """The opener has died, so no more local folders can be read."""


class Opener:
    """This is the parser's end of the connection to the opener."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def next_folder(self) -> Folder | None:
        """Return the next folder, or None. After an error for a bad folder, the next call goes on."""
        return cast(Folder | None, self._ask(_NEXT_FOLDER))

    def list_files(self) -> list[str]:
        """Return the names, without flags, of the current Maildir's messages, oldest first."""
        return cast(list[str], self._ask(_LIST))

    @contextmanager
    def open(self, number: int = 0) -> Iterator[tuple[str, int]]:
        """Yield the path and a descriptor of the listed file with that number, or of the current mbox."""
        path = self._ask(number)
        descriptor = recv_handle(self._connection)
        try:
            yield path, descriptor
        finally:
            os.close(descriptor)

    def _ask(self, request: int) -> Any:
        try:
            self._connection.send_bytes(request.to_bytes(_REQUEST_SIZE, signed=True))
            answer = self._connection.recv()
        except (EOFError, OSError):
            raise OpenerLost from None
        if isinstance(answer, Exception):
            raise answer
        return answer


@contextmanager
def start_opener(retrain: Retrain) -> Iterator[Opener]:
    """Fork the opener, which keeps the privileges that the caller has now."""
    ours, theirs = Pipe()
    if (pid := os.fork()) == 0:
        try:
            ours.close()
            _serve(theirs, retrain)
        finally:
            os._exit(0)  # The parent's open files are not ours to flush.
    theirs.close()
    try:
        yield Opener(ours)
    finally:
        ours.close()
        os.waitpid(pid, 0)


def _serve(connection: Connection, retrain: Retrain) -> None:
    def receive() -> int:
        return int.from_bytes(connection.recv_bytes(_REQUEST_SIZE), signed=True)

    receive()
    for found in _find_folders(retrain):
        connection.send(found.folder if isinstance(found, _Files) else found)
        while (request := receive()) != _NEXT_FOLDER and isinstance(found, _Files):
            with ExitStack() as handles:
                try:
                    answer = found.list_files() if request == _LIST else found.open(request, handles)
                except (SpamicityError, OSError) as error:
                    connection.send(error)
                    continue
                if isinstance(answer, list):
                    connection.send(answer)
                else:
                    connection.send(answer[0])
                    send_handle(connection, answer[1], os.getppid())
    connection.send(None)


def _find_folders(retrain: Retrain) -> Iterator["_Files | SpamicityError"]:
    """Spam comes first: if a glob of ham takes in Junk too, Junk has been read as what it is."""
    for is_spam, patterns in (True, retrain.spam), (False, retrain.ham):
        for pattern in patterns:
            paths = sorted(glob.glob(re.sub(r"\{(user|domain)\}", "*", str(pattern))))
            if not paths:
                yield SpamicityError(f"{pattern}: matches no folder that this user can see")
            for path in paths:
                with ExitStack() as handles:
                    found: _Files | SpamicityError
                    try:
                        found = _Files(pattern, path, is_spam, handles)
                    except SpamicityError as error:
                        found = error
                    except OSError as error:  # Its own text names only a descriptor or one part of the path.
                        found = SpamicityError(f"{path}: {error.strerror}")
                    yield found


class _Files:
    """This is the opener's access to the files of one folder."""

    def __init__(self, pattern: Path, path: str, is_spam: bool, handles: ExitStack) -> None:
        self._handle = _open_path(path, handles)
        status = os.fstat(self._handle)
        is_mbox = stat.S_ISREG(status.st_mode)
        if not (is_mbox or maildir_parts(_path_of(self._handle))):
            raise SpamicityError(f"{path}: no Maildir or mbox, or not readable by this user")
        named = _named_owner(pattern, path)
        has_quota = bool(named) or status.st_uid != 0
        # Hosts that share a ledger may have different mail under one path.
        bookmark = printable(f"{socket.gethostname()}:{path}", 4096)
        self.folder = Folder(path, bookmark, is_spam, named or user_name(status.st_uid), has_quota, is_mbox)
        parts = [part for part in MAILDIR_PARTS if os.path.lexists(f"{_path_of(self._handle)}/{part}")]
        self._parts = {part: _open_child(self._handle, part, f"{path}/{part}", handles) for part in parts}
        self._files: list[tuple[str, str]] = []

    def list_files(self) -> list[str]:
        files = {}
        for part, handle in self._parts.items():
            for name, file in list_maildir([_path_of(handle)]):
                if not is_trashed(file.name):
                    files[name] = part, file.name
                    check_count(self.folder.name, len(files))
        names = sorted(files)
        self._files = [files[name] for name in names]
        return names

    def open(self, number: int, handles: ExitStack) -> tuple[str, int]:
        path, handle = self.folder.name, self._handle
        if not self.folder.is_mbox:
            part, name = self._files[number]
            path = f"{path}/{part}/{name}"
            handle = _open_child(self._parts[part], name, path, handles)
            if not stat.S_ISREG(os.fstat(handle).st_mode):
                raise SpamicityError(f"{path}: not a file")
        descriptor = os.open(_path_of(handle), os.O_RDONLY)
        handles.callback(os.close, descriptor)
        return path, descriptor


def _open_path(path: str, handles: ExitStack) -> int:
    handle = os.open("/", os.O_PATH)
    handles.callback(os.close, handle)
    for name in Path(path).parts[1:]:
        handle = _open_child(handle, name, path, handles)
    return handle


def _open_child(folder: int, name: str, shown: str, handles: ExitStack) -> int:
    """Open `name`, unless someone may have put it there to have us read what is not theirs."""
    handle = os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=folder)
    handles.callback(os.close, handle)
    status, folder_uid = os.fstat(handle), os.fstat(folder).st_uid
    if stat.S_ISLNK(status.st_mode):
        if status.st_uid or folder_uid:
            raise SpamicityError(f"{shown}: a link is followed only if it and its folder are root's")
        # Root's link may lead through a user's folders, so its target gets the same checks.
        os.stat(name, dir_fd=folder)  # A loop ends here.
        return _open_path(
            os.path.join(os.readlink(_path_of(folder)), os.readlink(name, dir_fd=folder)), handles
        )
    if not stat.S_ISDIR(status.st_mode) and folder_uid not in (0, status.st_uid):
        raise SpamicityError(f"{shown}: it does not belong to its folder's owner")  # A hard link, perhaps.
    return handle


def _path_of(handle: int) -> str:
    """Return a path to the very file that was checked, whatever is renamed meanwhile."""
    return f"/proc/self/fd/{handle}"


def _named_owner(pattern: Path, path: str) -> str:
    names: dict[str, str] = {}
    for wanted, part in zip(pattern.parts, Path(path).parts, strict=True):
        expression = re.sub(r"\\\{(user|domain)\\\}", r"(?P<\1>.*)", fnmatch.translate(wanted))
        if found := re.match(expression, part):
            names |= found.groupdict()
    return "@".join(names[name] for name in ("user", "domain") if name in names)
