"""This module keeps a held message's SMTP envelope as header lines at the top of its file.

The lines end at our own Received field, so nothing that a sender wrote is read as one of them.
"""

import os
import re
import time
from typing import IO
from urllib.parse import quote_from_bytes, unquote_to_bytes

from msgspec import Struct
from msgspec.structs import replace

from spamicity.mail.address import address_key
from spamicity.protocols.transaction import Recipient
from spamicity.util.errors import SpamicityError
from spamicity.util.text import readable

ID = re.compile(r"\d{1,12}\.[0-9a-f]{12}")

HELD_BY_MODEL, HELD_BY_RULE = b"model", b"rule"

_PREFIX = b"X-Spamicity-"
_MAX_LINE_LENGTH = 1 << 16


class Envelope(Struct, frozen=True):
    """This is a held message's envelope. Addresses are the MTA's bytes, without the angle brackets."""

    id: str
    held_at: float
    queue_id: bytes
    score: float
    sender: bytes
    options: list[bytes]  # These are the MAIL command's ESMTP parameters (RFC 5321, 4.1.2).
    recipients: list[Recipient]
    held_by: bytes = b""  # This says why it was held. Format 1 did not record that.

    def recipient(self, name: str) -> Recipient:
        """Return the recipient that the index knows by `name`."""
        key = address_key(name)
        # Format 1 named a recipient by the start of its text in lower case.
        return next(
            each for each in self.recipients if key == each.key or name == readable(each.path).lower()
        )

    def as_header(self) -> bytes:
        lines = [
            (b"Id", self.id.encode()),
            (b"Held-At", b"%.6f" % self.held_at),
            (b"Queue-Id", self.queue_id),
            (b"Score", b"%.3f" % self.score),
            (b"Held-By", self.held_by),
            (b"Sender", self.sender),
            *((b"Option", option) for option in self.options),
        ]
        for recipient in self.recipients:
            lines.append((b"Recipient", recipient.path))
            lines += [(b"Recipient-Option", option) for option in recipient.options]
            if recipient.resolved not in (b"", recipient.path):
                lines.append((b"Recipient-Resolved", recipient.resolved))
        return b"".join(
            b"%b%b: %b\r\n" % (_PREFIX, name, quote_from_bytes(value, "@=+").encode())
            for name, value in lines
        )


def new_id() -> str:
    """Return an id for a held message, which is also its file's name in the Maildir."""
    return f"{int(time.time())}.{os.urandom(6).hex()}"


def read_envelope(file: IO[bytes]) -> Envelope:
    """Read the envelope, and leave `file` at the start of the message itself."""
    values: dict[bytes, list[bytes]] = {}
    recipients: list[Recipient] = []
    while (line := file.readline(_MAX_LINE_LENGTH)).startswith(_PREFIX):
        name, _, quoted = line.removeprefix(_PREFIX).partition(b":")
        value = unquote_to_bytes(quoted.strip())
        if name == b"Recipient":
            recipients.append(Recipient(value))
        elif name == b"Recipient-Option" and recipients:
            recipients[-1] = replace(recipients[-1], options=(*recipients[-1].options, value))
        elif name == b"Recipient-Resolved" and recipients:
            recipients[-1] = replace(recipients[-1], resolved=value)
        else:
            values.setdefault(name, []).append(value)
    file.seek(-len(line), os.SEEK_CUR)
    try:
        envelope = Envelope(
            values[b"Id"][0].decode(),
            float(values[b"Held-At"][0]),
            values[b"Queue-Id"][0],
            float(values[b"Score"][0]),
            values[b"Sender"][0],
            values.get(b"Option", []),
            recipients,
            values.get(b"Held-By", [b""])[0],
        )
        if recipients and ID.fullmatch(envelope.id):
            return envelope
    except (KeyError, ValueError):
        pass
    raise SpamicityError("it does not start with the envelope of a held message")
