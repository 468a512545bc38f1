"""This module defines what `retrain` needs of a local or IMAP folder, and the limits of a folder."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple, Protocol

from xxhash import xxh3_64_intdigest

from spamicity.mailboxes.sources import Source
from spamicity.mailboxes.unpacking import MAX_MESSAGE_SIZE
from spamicity.util.errors import SpamicityError

MAX_MESSAGES = 1_000_000  # In one folder. Its list of messages is kept in memory.


class Folder(NamedTuple):
    """This is a configured folder, with the label of its messages and who gave it."""

    name: str
    bookmark: str  # Its key in the ledger.
    is_spam: bool
    owner: str
    has_quota: bool  # The postmaster's own folders have none.
    is_mbox: bool = False


class Mailbox(Protocol):
    """A mailbox gives access to the messages of one folder."""

    def stamp(self) -> str:
        """Return a text that changes whenever the list of messages does, or "" if none is cheap to get."""
        return ""

    def list_keys(self) -> list[int]:
        """Return the `message_key` of each message, oldest first."""

    @contextmanager
    def fetch(self, key: int) -> Iterator[Source]:
        """Yield a message. Raise FileNotFoundError if it is gone, or SpamicityError if it is unusable."""


def message_key(stable_name: str) -> int:
    """Return the number by which bookmarks in the ledger know a message."""
    return xxh3_64_intdigest(stable_name.encode(errors="surrogateescape"))


def check_count(folder: str, messages: int) -> None:
    if messages > MAX_MESSAGES:
        raise SpamicityError(f"{folder}: a folder may have at most {MAX_MESSAGES:,} messages")


def check_size(message: str, size: int) -> None:
    if size > MAX_MESSAGE_SIZE:
        raise SpamicityError(f"{message}: a message may have at most {MAX_MESSAGE_SIZE >> 20} MiB")
