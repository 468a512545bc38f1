"""This module finds the people and their folders in a tree of mail files. It follows no link inside it."""

import os
from base64 import b64decode
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from email.utils import mktime_tz, parsedate_tz
from pathlib import Path
from re import sub

from spamicity.mailboxes import marks
from spamicity.mailboxes.roles import Role, role_of
from spamicity.mailboxes.sources import NOT_MESSAGES, Source, find_messages, list_maildir, maildir_parts
from spamicity.mailboxes.survey import SurveyedFolder
from spamicity.mailboxes.unpacking import HEAD_BYTES
from spamicity.util.errors import SpamicityError, describe

_STORE_NAMES = {"maildir", ".maildir", "mail"}  # Such a folder is named after no person.
_NO_FOLDERS = {"cur", "new", "tmp", "Attachments", "MailData", "sieve"}


def survey_tree(root: Path, problems: list[str]) -> Iterator[list[SurveyedFolder]]:
    """Yield each person's folders. A tree in which no inbox is found is all one person's."""
    root = Path(os.path.abspath(root))
    root.stat()  # A missing path stops the command.
    for top in (root.is_dir() and list(_find_accounts(root, problems))) or [root]:
        account = _Account(_person_of(top), problems)
        # The path may be that of a single folder, such as Junk.
        account.add(top, _names_of(top.name) if top == root else [])
        yield account.folders


def _find_accounts(folder: Path, problems: list[str]) -> Iterator[Path]:
    """An account is a Maildir, or has a folder named Inbox, or has Thunderbird's indexes."""
    try:
        entries = _entries(folder)
    except OSError as error:
        problems.append(describe(error))
        return
    if maildir_parts(str(folder)) or any(
        each.name.lower() in ("inbox", "inbox.mbox") or each.name.endswith(".msf") for each in entries
    ):
        yield folder
        return
    for entry in entries:
        if entry.is_dir():
            yield from _find_accounts(Path(entry.path), problems)


def _person_of(top: Path) -> str:
    home = top.parent if top.name.lower() in _STORE_NAMES else top
    has_domain = "." in home.parent.name.strip(".") and "@" not in home.name
    return f"{home.name}@{home.parent.name}" if has_domain else home.name


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    return sorted((each for each in os.scandir(folder) if not each.is_symlink()), key=lambda each: each.name)


def _names_of(file_name: str) -> list[str]:
    """Return the folder names that a file's name stands for. Maildir++ joins them with dots."""
    with suppress(ValueError):  # Servers write names in IMAP's form of UTF-7.
        file_name = sub(
            r"&([\w+,]+)-", lambda run: b64decode(run[1] + "==", "+,").decode("utf-16-be"), file_name
        )
    if file_name.startswith("."):
        return file_name[1:].split(".")
    return [sub(r"(\.(sbd|mbox|mbx|gz|bz2|xz))+$", "", file_name)]


class _Account:
    """This collects one person's folders."""

    def __init__(self, person: str, problems: list[str]) -> None:
        self._person, self._problems = person, problems
        self._mail: dict[tuple[str, Role], list[tuple[float, Source | str]]] = defaultdict(list)

    @property
    def folders(self) -> list[SurveyedFolder]:
        return [SurveyedFolder(self._person, *key, mail, _fetch) for key, mail in self._mail.items()]

    def add(self, path: Path, names: list[str]) -> None:
        try:
            if path.is_dir():
                self._add_folder(path, names)
            else:
                self._add_file(path, names)
        except (SpamicityError, OSError) as error:
            self._problems.append(describe(error))

    def _add_folder(self, path: Path, names: list[str]) -> None:
        if parts := [part for part in maildir_parts(str(path)) if not os.path.islink(part)]:
            mail = self._mail["/".join(names) or "INBOX", role_of(names)]
            for _, file in sorted(list_maildir(parts), key=lambda named: named[0]):
                if file.is_file(follow_symlinks=False) and not marks.is_trashed(file.name):
                    with suppress(FileNotFoundError):
                        mail.append((file.stat().st_mtime, file.path))
        is_apple_mail = any(part.endswith(".mbox") for part in path.parts)
        for entry in _entries(path):
            if entry.is_dir() and entry.name not in _NO_FOLDERS:
                # Apple Mail spreads one folder over many directories, and marks real subfolders with .mbox.
                is_same = is_apple_mail and not entry.name.endswith(".mbox")
                self.add(Path(entry.path), names if is_same else names + _names_of(entry.name))
            elif entry.is_file() and not parts and not NOT_MESSAGES.match(entry.name):
                is_same = entry.name == "mbox" or entry.name.endswith((".eml", ".emlx"))
                self.add(Path(entry.path), names if is_same else names + _names_of(entry.name))

    def _add_file(self, path: Path, names: list[str]) -> None:
        """Only a message's header tells its date and its labels here."""
        if not path.stat().st_size:
            return
        for source in find_messages(str(path), "spam"):  # As ham, mail labelled Spam would be passed over.
            try:
                with source.open() as file:
                    head = file.read(HEAD_BYTES)
            except SpamicityError as error:
                self._problems.append(f"{source.name}: {error}")
                continue
            sent_at = path.stat().st_mtime
            with suppress(ValueError, OverflowError, IndexError):
                if date := parsedate_tz(marks.fields_of(head).value(b"date")[:100].decode("latin-1")):
                    sent_at = min(sent_at, mktime_tz(date))
            role = role_of(names + marks.labels_of(head) if marks.is_from_takeout(head) else names)
            if role is Role.HAM and marks.is_labelled_junk(head):
                role = Role.UNUSED
            self._mail["/".join(names) or "INBOX", role].append((sent_at, source))


def _fetch(messages: list[Source | str]) -> Iterator[Source]:
    """A Maildir's messages are kept as mere paths, which take less memory."""
    return (Source(each, each) if isinstance(each, str) else each for each in messages)
