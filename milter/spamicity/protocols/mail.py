"""What the milter protocol hands to the filter, and what the filter hands back."""

from collections.abc import Sequence
from enum import Enum
from typing import Protocol

from msgspec import Struct

PROBE_ID = "spamicity-doctor"  # The queue id of `doctor`'s test message. No sender can choose one.


class Spool(Protocol):
    """Takes a message that is too large to keep in memory."""

    def write(self, data: bytes, /) -> object: ...
    def close(self) -> None: ...


class Mail(Struct, gc=False):
    """One message. Every bytes field is as the MTA sent it, so the sender's text."""

    client_address: bytes
    server_name: bytes
    queue_id: bytes
    authenticated: bool
    sender: bytes  # With its angle brackets, if it came with any; so are the recipients.
    sender_options: list[bytes]
    recipients: list[bytes]
    subject: bytes | None
    size: int
    # With CRLF line ends. The first line is the from-clause of a Received field that names the client.
    content: bytes | Spool
    may_drop_recipients: bool
    may_hold: bool


class Fate(Enum):
    DELIVER = "deliver"
    DISCARD = "discard"
    REJECT = "reject"
    HOLD = "hold"  # In the MTA's own queue.


class Answer(Struct, frozen=True, gc=False):
    fate: Fate = Fate.DELIVER
    remove_forged: bool = False
    headers: list[tuple[bytes, bytes]] = []
    subject: bytes | None = None
    drop_recipients: Sequence[bytes] = ()


def bare(address: bytes) -> bytes:
    return address[1:-1] if address[:1] == b"<" and address[-1:] == b">" else address
