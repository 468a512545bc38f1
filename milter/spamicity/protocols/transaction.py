"""These types carry one SMTP transaction from the milter protocol to the filter, and the answer back."""

from enum import Enum
from typing import Protocol

from msgspec import Struct

from spamicity.mail.address import MailAddress, address_key, parse_address

PROBE_ID = "spamicity-doctor"  # The queue id of `doctor`'s test message. No sender can choose one.


class Spool(Protocol):
    """Takes a message that is too large to keep in memory."""

    def write(self, data: bytes, /) -> object: ...
    def close(self) -> None: ...


class Recipient(Struct, frozen=True, gc=False):
    """One RCPT command, and what the MTA made of it."""

    path: bytes  # This is the client's text, without its angle brackets.
    options: tuple[bytes, ...] = ()
    resolved: bytes = b""  # This is the address as Postfix parsed it.
    mailer: bytes = b""
    next_hop: bytes = b""

    @property
    def address(self) -> MailAddress | None:
        """The mailbox, or None if we cannot be sure which one the MTA takes it for."""
        address = parse_address(self.resolved or self.path)
        # With these signs in the local part, an MTA may route the mail to another address.
        is_routed = address and not self.resolved and not {*"%!@"}.isdisjoint(address.local)
        return None if is_routed else address

    @property
    def key(self) -> str:
        return address_key(self.resolved or self.path)


class Mail(Struct, gc=False):
    """One message with its envelope. Every bytes field is as the MTA sent it, so it may be hostile."""

    client_address: bytes
    server_name: bytes
    queue_id: bytes
    login: bytes  # It is empty unless the client has authenticated.
    sender: bytes  # It has no angle brackets.
    sender_options: list[bytes]
    recipients: list[Recipient]
    subject: bytes | None
    size: int
    # It has CRLF line ends. The first line is the from-clause of a Received field that names the client.
    content: bytes | Spool
    server_port: bytes = b""
    is_smtp: bool = True  # Mail from the `sendmail` command has no client that could try again.
    is_quarantined: bool = False  # An earlier milter has put it in Sendmail's quarantine.
    has_too_many_forged: bool = False  # The MTA cannot be asked to delete all of its X-Spam headers.
    may_hold: bool = False
    is_sender_known: bool = True  # A delivered message may lack the field that names its sender.


class Disposition(Enum):
    """What the MTA is told to do with the message."""

    DELIVER = "deliver"
    DISCARD = "discard"
    REJECT = "reject"
    DEFER = "defer"
    HOLD = "hold"  # The MTA keeps it in its hold queue.


class Answer(Struct, frozen=True, gc=False):
    """The milter's reply at the end of a message, with its edits to the headers."""

    disposition: Disposition = Disposition.DELIVER
    remove_forged: bool = False
    headers: list[tuple[bytes, bytes]] = []
    subject: bytes | None = None


def bare(address: bytes) -> bytes:
    return address[1:-1] if address[:1] == b"<" and address[-1:] == b">" else address
