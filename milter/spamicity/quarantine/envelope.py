"""The envelope of a held message, as header lines at the top of its file.

They end at our own Received field, so nothing that a sender wrote is read as one of them.
"""

import os
import re
import time
from typing import IO
from urllib.parse import quote_from_bytes, unquote_to_bytes

from msgspec import Struct

from spamicity.errors import SpamicityError
from spamicity.text import readable

ID = re.compile(r"\d{1,12}\.[0-9a-f]{12}")

_PREFIX = b"X-Spamicity-"
_LONGEST_LINE = 1 << 16


class Envelope(Struct, frozen=True):
    """Addresses have no angle brackets, and are otherwise the very bytes that the MTA gave."""

    id: str
    held_at: float
    queue_id: bytes
    score: float
    sender: bytes
    options: list[bytes]  # Of the MAIL command.
    recipients: list[bytes]

    def as_header(self) -> bytes:
        lines = [
            (b"Id", self.id.encode()),
            (b"Held-At", b"%.6f" % self.held_at),
            (b"Queue-Id", self.queue_id),
            (b"Score", b"%.3f" % self.score),
            (b"Sender", self.sender),
            *((b"Option", option) for option in self.options),
            *((b"Recipient", recipient) for recipient in self.recipients),
        ]
        return b"".join(
            b"%b%b: %b\r\n" % (_PREFIX, name, quote_from_bytes(value, "@=+").encode())
            for name, value in lines
        )


def new_id() -> str:
    """Also the file's name in the Maildir."""
    return f"{int(time.time())}.{os.urandom(6).hex()}"


def recipient_key(address: bytes) -> str:
    """How the index, the policies and the commands name a recipient."""
    return readable(address).lower()


def read_envelope(file: IO[bytes]) -> Envelope:
    """Leaves `file` at the start of the message itself."""
    values: dict[bytes, list[bytes]] = {}
    while (line := file.readline(_LONGEST_LINE)).startswith(_PREFIX):
        name, _, value = line.removeprefix(_PREFIX).partition(b":")
        values.setdefault(name, []).append(unquote_to_bytes(value.strip()))
    file.seek(-len(line), os.SEEK_CUR)
    try:
        envelope = Envelope(
            values[b"Id"][0].decode(),
            float(values[b"Held-At"][0]),
            values[b"Queue-Id"][0],
            float(values[b"Score"][0]),
            values[b"Sender"][0],
            values.get(b"Option", []),
            values[b"Recipient"],
        )
        if ID.fullmatch(envelope.id):
            return envelope
    except (KeyError, ValueError):
        pass
    raise SpamicityError("it does not start with the envelope of a held message")
