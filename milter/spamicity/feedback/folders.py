"""The configured Maildirs and mboxes. Their owners can put anything in them, and we may be root."""

import fnmatch
import glob
import os
import re
import socket
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple, Protocol

from spamicity.errors import SpamicityError
from spamicity.layout import user_name
from spamicity.learning.sources import Source, find_messages, is_maildir
from spamicity.message.fields import Head
from spamicity.text import printable

_MBOX_HEAD = 16 * 1024


class Folder(NamedTuple):
    name: str
    bookmark: str  # Its key in the ledger.
    is_spam: bool
    owner: str
    capped: bool  # False for the postmaster's own.
    mailbox: "Mailbox"


class Mailbox(Protocol):
    def stamp(self) -> str:
        """Changes whenever the list of messages does. Empty if there is no cheap way to tell."""

    def listing(self) -> list[str]:
        """A lasting name for each message, oldest first."""

    @contextmanager
    def fetch(self, key: str) -> Iterator[Source]:
        """Raises FileNotFoundError if it has gone, and SpamicityError if it can never be learned."""


def matching_paths(pattern: Path) -> list[str]:
    if paths := sorted(glob.glob(re.sub(r"\{(user|domain)\}", "*", str(pattern)))):
        return paths
    raise SpamicityError(f"{pattern}: matches no folder that this user can see")


@contextmanager
def local_folder(pattern: Path, path: str, is_spam: bool) -> Iterator[Folder]:
    with ExitStack() as handles:
        handle = _walk(path, handles)
        status = os.fstat(handle)
        mailbox: Mailbox
        if stat.S_ISREG(status.st_mode):
            mailbox = _Mbox(path, handle)
        elif is_maildir(_pinned(handle)):
            mailbox = _Maildir(path, handle, handles)
        else:
            raise SpamicityError(f"{path}: no Maildir or mbox, or not readable by this user")
        named = _named_owner(pattern, path)
        # Hosts that share a ledger may have different mail under one path.
        bookmark = printable(f"{socket.gethostname()}:{path}", 4096)
        capped = bool(named) or status.st_uid != 0
        yield Folder(path, bookmark, is_spam, named or user_name(status.st_uid), capped, mailbox)


class _Maildir:
    def __init__(self, path: str, handle: int, handles: ExitStack) -> None:
        self._path = path
        parts = [part for part in ("new", "cur") if os.path.lexists(f"{_pinned(handle)}/{part}")]
        self._parts = {part: _enter(handle, part, f"{path}/{part}", handles) for part in parts}
        self._places: dict[str, tuple[str, str]] = {}

    def stamp(self) -> str:
        return ""

    def listing(self) -> list[str]:
        for part, handle in self._parts.items():
            for name in os.listdir(_pinned(handle)):
                unique, _, flags = name.partition(":")
                if name[0] != "." and "T" not in flags:  # T marks one that is deleted.
                    self._places[unique] = part, name
        return sorted(self._places)

    @contextmanager
    def fetch(self, key: str) -> Iterator[Source]:
        part, name = self._places[key]
        path = f"{self._path}/{part}/{name}"
        with ExitStack() as handles:
            handle = _enter(self._parts[part], name, path, handles)
            if not stat.S_ISREG(os.fstat(handle).st_mode):
                raise SpamicityError(f"{path}: not a file")
            yield Source(path, _pinned(handle))


class _Mbox:
    def __init__(self, path: str, handle: int) -> None:
        self._path, self._handle = path, handle
        self._sources: dict[str, Source] = {}

    def stamp(self) -> str:
        status = os.fstat(self._handle)
        return f"{status.st_ino} {status.st_size} {status.st_mtime_ns}"

    def listing(self) -> list[str]:
        """Not by offset or length: mail clients move messages, and rewrite their status headers."""
        path = _pinned(self._handle)
        with open(path, "rb", buffering=0) as file:
            for number, source in enumerate(find_messages(path), 1):
                start, end = source.span or (0, _MBOX_HEAD)
                head = os.pread(file.fileno(), min(end - start, _MBOX_HEAD), start)
                separator, _, rest = head.partition(b"\n")
                value = Head(rest).value
                key = repr([separator, *map(value, (b"message-id", b"date", b"subject"))])
                self._sources[key] = Source(f"{self._path}:{number}", path, source.span)
        return list(self._sources)

    @contextmanager
    def fetch(self, key: str) -> Iterator[Source]:
        yield self._sources[key]


def _walk(path: str, handles: ExitStack) -> int:
    handle = os.open("/", os.O_PATH)
    handles.callback(os.close, handle)
    for name in Path(path).parts[1:]:
        handle = _enter(handle, name, path, handles)
    return handle


def _enter(folder: int, name: str, shown: str, handles: ExitStack) -> int:
    """A handle on `name`, unless someone may have put it there to have us read what is not theirs."""
    handle = os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=folder)
    handles.callback(os.close, handle)
    status, folder_uid = os.fstat(handle), os.fstat(folder).st_uid
    if stat.S_ISLNK(status.st_mode):
        if status.st_uid or folder_uid:
            raise SpamicityError(f"{shown}: a link is followed only if it and its folder are root's")
        # Root's link may lead through a user's folders, so its target gets the same checks.
        os.stat(name, dir_fd=folder)  # A loop ends here.
        return _walk(os.path.join(os.readlink(_pinned(folder)), os.readlink(name, dir_fd=folder)), handles)
    if not stat.S_ISDIR(status.st_mode) and folder_uid not in (0, status.st_uid):
        raise SpamicityError(f"{shown}: it does not belong to its folder's owner")  # A hard link, perhaps.
    return handle


def _pinned(handle: int) -> str:
    """A path to the very file that was checked, whatever is renamed meanwhile."""
    return f"/proc/self/fd/{handle}"


def _named_owner(pattern: Path, path: str) -> str:
    names: dict[str, str] = {}
    for wanted, part in zip(pattern.parts, Path(path).parts, strict=True):
        expression = re.sub(r"\\\{(user|domain)\\\}", r"(?P<\1>.*)", fnmatch.translate(wanted))
        if found := re.match(expression, part):
            names |= found.groupdict()
    return "@".join(names[name] for name in ("user", "domain") if name in names)
