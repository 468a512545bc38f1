"""This module reads what is new in the configured folders. That may be slow, so it holds no lock."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from spamicity.feedback.auto_learning import was_tagged
from spamicity.feedback.folders.spool import BookmarkEdit, FiledMessage, Record, is_due
from spamicity.feedback.taste import sender_of
from spamicity.mail.canonical import MAX_HEADER_BYTES
from spamicity.mailboxes import marks
from spamicity.mailboxes.content import EmptyMessage, read_canonical
from spamicity.mailboxes.local import open_mailbox
from spamicity.mailboxes.mailbox import Folder, Mailbox
from spamicity.mailboxes.opener import Opener, OpenerLost, start_opener
from spamicity.people.names import resolve_names
from spamicity.settings.feedback import ImapAccount, Retrain
from spamicity.settings.schema import Settings
from spamicity.store.engine import StoreError
from spamicity.store.ledger import Ledger
from spamicity.util import log
from spamicity.util.errors import SpamicityError, describe

_MAX_DAILY_QUOTAS_READ = 20  # This limits the work that one person's folder can cause.


class FolderAccess(NamedTuple):
    """This holds all that `retrain` needs privileges for. It is obtained before they are dropped."""

    opener: Opener | None  # None if no local folder is listed.
    logins: list[tuple[ImapAccount, str]]  # Each account comes with its password.
    problems: list[str]


@contextmanager
def open_folder_access(retrain: Retrain) -> Iterator[FolderAccess]:
    with ExitStack() as stack:
        opener = stack.enter_context(start_opener(retrain)) if retrain.ham or retrain.spam else None
        access = FolderAccess(opener, [], [])
        for account in retrain.imap:
            with _collect_errors(access.problems):
                access.logins.append((account, account.read_password()))
        yield access


class FolderReader:
    """This reader yields the messages that the bookmarks lack. It writes nothing to the ledger."""

    def __init__(self, access: FolderAccess, ledger: Ledger, settings: Settings) -> None:
        self.problems = list(access.problems)
        self._access, self._ledger, self._settings = access, ledger, settings
        self._seen: set[str] = set()
        self._labelled_junk = 0  # This counts within the current folder.

    def read(self) -> Iterator[Record]:
        if self._access.opener:
            try:
                yield from self._read_local(self._access.opener)
            except OpenerLost:
                self.problems.append("skipped the remaining local folders: the process that opens them died")
        for account, password in self._access.logins:
            from spamicity.mailboxes.imap import open_imap_folders

            with _collect_errors(self.problems):
                for folder, mailbox in open_imap_folders(account, password, self._settings.state_dir):
                    with _collect_errors(self.problems):
                        yield from self._read_folder(folder, mailbox)

    def _read_local(self, opener: Opener) -> Iterator[Record]:
        while True:
            with _collect_errors(self.problems):
                if not (folder := opener.next_folder()):
                    return
                with _collect_errors(self.problems, folder.name), open_mailbox(opener, folder) as mailbox:
                    yield from self._read_folder(folder, mailbox)

    def _read_folder(self, folder: Folder, mailbox: Mailbox) -> Iterator[Record]:
        if folder.bookmark in self._seen:  # Two patterns match it, and the first counts.
            return
        self._seen.add(folder.bookmark)
        # The bookmark is loaded first, or what another run has just added to it would seem to have gone.
        old = self._ledger.bookmark(folder.bookmark)
        stamp = mailbox.stamp()
        if stamp and stamp == old.stamp and not any(map(is_due, old.statuses.values())):
            return
        keys = mailbox.list_keys()
        gone = list(old.statuses.keys() - keys)
        due = [key for key in keys if is_due(old.statuses.get(key))]
        if not (due or gone) and stamp == old.stamp:
            return
        limit = len(due)
        if folder.has_quota:
            folder = folder._replace(owner=resolve_names(self._settings, [folder.owner])[folder.owner].name)
            due.reverse()
            limit = _MAX_DAILY_QUOTAS_READ * self._settings.reports.per_day
        yield BookmarkEdit(folder, gone, skipped=due[limit:])
        self._labelled_junk = 0
        for key in due[:limit]:
            if record := self._read_message(folder, mailbox, key):
                yield record
            else:
                stamp = ""
        if self._labelled_junk:
            log.info(marks.passed_over(folder.name, self._labelled_junk, marks.LABELLED_JUNK))
        if stamp:
            yield BookmarkEdit(folder, stamp=stamp)

    def _read_message(self, folder: Folder, mailbox: Mailbox, key: int) -> Record | None:
        """Return None if the next run should try again."""
        try:
            with mailbox.fetch(key) as source:
                content = read_canonical(source, self._settings.site)
                if isinstance(content, SpamicityError):
                    raise content
                with source.open() as file:
                    tagged = was_tagged(start := file.read(MAX_HEADER_BYTES))
            if not folder.is_spam and marks.is_labelled_junk(start):
                self._labelled_junk += 1
                return BookmarkEdit(folder, skipped=[key])
            sender = sender_of(start, self._settings) if tagged is (not folder.is_spam) else None
            return FiledMessage(folder, key, content, tagged, sender)
        except SpamicityError as error:
            if not isinstance(error, EmptyMessage):
                self.problems.append(f"skipped {error}")
            return BookmarkEdit(folder, skipped=[key])
        except FileNotFoundError:
            pass  # A mail client has just renamed or removed it.
        except ConnectionError:
            raise
        except OSError as error:
            self.problems.append(f"skipped a message in {folder.name}: {error.strerror}")
        return None


@contextmanager
def _collect_errors(problems: list[str], path: str = "") -> Iterator[None]:
    """Add the block's error to `problems`, since one bad folder must not stop the rest."""
    try:
        yield
    except StoreError:
        raise
    except SpamicityError as error:
        problems.append(f"skipped {error}")
    except OSError as error:  # For a path, its own text names only a descriptor or one part.
        problems.append(f"skipped {path}: {error.strerror}" if path else f"skipped {describe(error)}")
