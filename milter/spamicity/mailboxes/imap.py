"""This module reads the configured IMAP folders. They are opened read-only, so no flag changes."""

import ssl
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from fnmatch import fnmatchcase
from pathlib import Path
from tempfile import TemporaryFile

from imapclient import IMAPClient
from imapclient.exceptions import IMAPClientError

from spamicity.mailboxes.mailbox import Folder, Mailbox, check_count, check_size, message_key
from spamicity.mailboxes.roles import role_in_account
from spamicity.mailboxes.sources import Source
from spamicity.mailboxes.survey import SurveyedFolder
from spamicity.settings.feedback import ImapAccount
from spamicity.util.errors import SpamicityError, describe

_TIMEOUT = 30
_PIECE_SIZE = 4 * 1024 * 1024  # A larger message is fetched piece by piece, into a file.
_MAX_SEARCH_RANGE = 50_000  # The answer is one line, and imaplib refuses a line of over 1 MB.
_MAX_DATES_AT_ONCE = 500  # Servers limit the length of a command.
_NO_MAILBOX = {rb"\noselect", rb"\nonexistent"}  # RFC 9051, 7.3.1. Servers differ in letter case.


def open_imap_folders(account: ImapAccount, password: str, scratch: Path) -> Iterator[tuple[Folder, Mailbox]]:
    """Yield the folders, each usable until the next. Large messages pass through the folder `scratch`."""
    location = f"imap://{account.user}@{account.host}"
    with _as_connection_error(location), _connect(account) as client:
        _log_in(client, account.user, password)
        names = list(_list_folders(client))
        missing = []
        for is_spam, patterns in (True, account.spam), (False, account.ham):  # As with local folders.
            for pattern in patterns:
                # Gmail's folders have brackets in their names.
                matches = [name for name in names if fnmatchcase(name, pattern.replace("[", "[[]"))]
                missing += [] if matches else [pattern]
                for name in matches:
                    url = f"{location}/{name}"
                    yield (
                        Folder(url, url, is_spam, account.user, True),
                        _ImapMailbox(client, name, url, scratch),
                    )
        if missing:
            raise SpamicityError(f"{location}: no folder is named {missing[0]}; it has {', '.join(names)}")


@contextmanager
def survey_imap(account: ImapAccount, password: str, scratch: Path) -> Iterator[list[SurveyedFolder]]:
    """Yield all of the account's folders, for `import`. They can be read until the block ends."""
    location = f"imap://{account.user}@{account.host}"
    with ExitStack() as stack:
        with _as_connection_error(location):
            client = _connect(account)
            stack.callback(client.shutdown)
            _log_in(client, account.user, password)
            flags = _list_folders(client)
        folders = []
        for name in sorted(flags):
            mailbox = _ImapMailbox(client, name, f"{location}/{name}", scratch)
            role = role_in_account(name, flags)
            folders.append(SurveyedFolder(account.user, name, role, mailbox.list_times(), mailbox.fetch_each))
        yield folders


def _log_in(client: IMAPClient, user: str, password: str) -> None:
    log_in = client.plain_login if client.has_capability("AUTH=PLAIN") else client.login
    log_in(user, password)  # Only PLAIN takes a password that is not ASCII.


def _list_folders(client: IMAPClient) -> dict[str, list[str]]:
    """Return the flags of each folder that can hold mail."""
    return {
        name: [flag.decode(errors="replace") for flag in flags]
        for flags, _, name in client.list_folders()
        if _NO_MAILBOX.isdisjoint(map(bytes.lower, flags))
    }


class _ImapMailbox(Mailbox):
    """This is the `Mailbox` of one IMAP folder."""

    def __init__(self, client: IMAPClient, name: str, url: str, scratch: Path) -> None:
        self._client, self._name, self._url, self._scratch = client, name, url, scratch
        self._uids: dict[int, int] = {}

    def list_keys(self) -> list[int]:
        uids: set[int] = set()
        with _as_connection_error(self._url):
            status = self._client.select_folder(self._name, readonly=True)
            check_count(self._url, status[b"EXISTS"])
            # An expunge moves messages to lower numbers, so a search from the top down misses none.
            for last in range(status[b"EXISTS"], 0, -_MAX_SEARCH_RANGE):
                first = max(1, last - _MAX_SEARCH_RANGE + 1)
                uids.update(self._client.search([f"{first}:{last}", "UNDELETED"]))
        self._uids = {message_key(f"{status[b'UIDVALIDITY']} {uid}"): uid for uid in sorted(uids)}
        return list(self._uids)

    def list_times(self) -> list[tuple[float, int]]:
        """Return the time of arrival and the key of each message."""
        times, keys = [], self.list_keys()
        with _as_connection_error(self._url):
            for start in range(0, len(keys), _MAX_DATES_AT_ONCE):
                chunk = {self._uids[key]: key for key in keys[start : start + _MAX_DATES_AT_ONCE]}
                answers = self._client.fetch(list(chunk), ["INTERNALDATE"])
                for uid, key in chunk.items():
                    if date := answers.get(uid, {}).get(b"INTERNALDATE"):
                        times.append((date.timestamp(), key))
        return times

    def fetch_each(self, keys: list[int]) -> Iterator[Source]:
        """A message that is gone comes as an empty one."""
        self.list_keys()  # This selects the folder again.
        for key in keys:
            try:
                with self.fetch(key) as source:
                    yield source
            except (KeyError, FileNotFoundError):
                yield Source(self._url, data=b"")

    @contextmanager
    def fetch(self, key: int) -> Iterator[Source]:
        uid = self._uids[key]
        name = f"{self._url};UID={uid}"
        piece = self._fetch_piece(uid, 0)
        if len(piece) < _PIECE_SIZE:
            yield Source(name, data=piece)
            return
        with TemporaryFile(dir=self._scratch) as file:
            while file.write(piece) == _PIECE_SIZE:
                piece = self._fetch_piece(uid, file.tell())
                check_size(name, file.tell() + len(piece))
            file.flush()
            yield Source(name, file.fileno(), (0, file.tell()))

    def _fetch_piece(self, uid: int, start: int) -> bytes:
        with _as_connection_error(self._url):
            answer = self._client.fetch([uid], [f"BODY.PEEK[]<{start}.{_PIECE_SIZE}>"]).get(uid, {})
        piece: bytes | None = answer.get(b"BODY[]<%d>" % start)
        if piece is None:
            raise FileNotFoundError(uid)
        return piece


def _connect(account: ImapAccount) -> IMAPClient:
    context = ssl.create_default_context()
    implicit = account.tls == "implicit"
    client = IMAPClient(account.host, account.port, ssl=implicit, ssl_context=context, timeout=_TIMEOUT)
    if account.tls == "starttls":
        client.starttls(context)
    return client


@contextmanager
def _as_connection_error(location: str) -> Iterator[None]:
    """Turn the block's errors into a ConnectionError that names `location`."""
    try:
        yield
    except (IMAPClientError, OSError, UnicodeError) as error:
        raise ConnectionError(f"{location}: {describe(error)}") from None
