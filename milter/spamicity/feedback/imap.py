"""The configured IMAP folders. They are opened read-only, so no flag changes."""

import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from fnmatch import fnmatchcase

from imapclient import IMAPClient
from imapclient.exceptions import IMAPClientError

from spamicity.errors import SpamicityError, describe
from spamicity.feedback.folders import Folder
from spamicity.learning.sources import Source
from spamicity.settings.feedback import ImapAccount

_TIMEOUT = 30


def imap_folders(account: ImapAccount) -> Iterator[Folder]:
    """Each is good until the next is asked for."""
    place = f"imap://{account.user}@{account.host}"
    password = account.password_file.read_text("utf-8-sig", "replace").partition("\n")[0]
    with _explained(place), _connected(account) as client:
        log_in = client.plain_login if client.has_capability("AUTH=PLAIN") else client.login
        log_in(account.user, password)  # Only PLAIN takes a password that is not ASCII.
        names = [name for flags, _, name in client.list_folders() if rb"\Noselect" not in flags]
        missing = []
        for is_spam, patterns in (True, account.spam), (False, account.ham):  # As with local folders.
            for pattern in patterns:
                # Gmail's folders have brackets in their names.
                matches = [name for name in names if fnmatchcase(name, pattern.replace("[", "[[]"))]
                missing += [] if matches else [pattern]
                for name in matches:
                    url = f"{place}/{name}"
                    yield Folder(url, url, is_spam, account.user, True, _Mailbox(client, name, url))
        if missing:
            raise SpamicityError(f"{place}: no folder is named {missing[0]}; it has {', '.join(names)}")


class _Mailbox:
    def __init__(self, client: IMAPClient, name: str, url: str) -> None:
        self._client, self._name, self._url = client, name, url

    def stamp(self) -> str:
        return ""

    def listing(self) -> list[str]:
        with _explained(self._url):
            validity = self._client.select_folder(self._name, readonly=True)[b"UIDVALIDITY"]
            return [f"{validity} {uid}" for uid in sorted(self._client.search("UNDELETED"))]

    @contextmanager
    def fetch(self, key: str) -> Iterator[Source]:
        uid = int(key.split()[1])
        with _explained(self._url):
            raw = self._client.fetch([uid], ["BODY.PEEK[]"]).get(uid, {}).get(b"BODY[]")
        if raw is None:
            raise FileNotFoundError(key)
        yield Source(f"{self._url};UID={uid}", data=raw)


def _connected(account: ImapAccount) -> IMAPClient:
    context = ssl.create_default_context()
    implicit = account.tls == "implicit"
    client = IMAPClient(account.host, account.port, ssl=implicit, ssl_context=context, timeout=_TIMEOUT)
    if account.tls == "starttls":
        client.starttls(context)
    return client


@contextmanager
def _explained(place: str) -> Iterator[None]:
    try:
        yield
    except (IMAPClientError, OSError, UnicodeError) as error:
        raise ConnectionError(f"{place}: {describe(error)}") from None
