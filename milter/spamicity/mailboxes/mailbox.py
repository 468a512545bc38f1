"""What `retrain` needs of a mail folder, be it local or on an IMAP server, and the limits of one."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple, Protocol

from xxhash import xxh3_64_intdigest

from spamicity.mailboxes.sources import Source
from spamicity.util.errors import SpamicityError

MAX_MESSAGES = 1_000_000  # In one folder. Its list of messages is kept in memory.
MAX_MESSAGE_SIZE = 256 * 1024 * 1024


class Folder(NamedTuple):
    """A configured folder, and whose word its messages are."""

    name: str
    bookmark: str  # Its key in the ledger.
    is_spam: bool
    owner: str
    capped: bool  # False for the postmaster's own.


class Mailbox(Protocol):
    """The messages of a folder."""

    def stamp(self) -> str:
        """Changes whenever the list of messages does. Empty if there is no cheap way to tell."""

    def list_keys(self) -> list[int]:
        """Returns the `message_key` of each message, oldest first."""

    @contextmanager
    def fetch(self, key: int) -> Iterator[Source]:
        """Raises FileNotFoundError if it has gone, and SpamicityError if it can never be learned."""


def message_key(lasting_name: str) -> int:
    """Bookmarks in the ledger know a message by this number."""
    return xxh3_64_intdigest(lasting_name.encode(errors="surrogateescape"))


def check_count(folder: str, messages: int) -> None:
    if messages > MAX_MESSAGES:
        raise SpamicityError(f"{folder}: a folder may have at most {MAX_MESSAGES:,} messages")


def check_size(message: str, size: int) -> None:
    if size > MAX_MESSAGE_SIZE:
        raise SpamicityError(f"{message}: a message may have at most {MAX_MESSAGE_SIZE >> 20} MiB")
