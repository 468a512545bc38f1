"""Our own traces in a delivered message."""

from spamicity.mail.canonical import MAX_HEADER_BYTES
from spamicity.mail.headers import Headers
from spamicity.quarantine.digest import MESSAGE_ID_START


def was_tagged(start: bytes) -> bool | None:
    """From the message's first bytes. None if it has no verdict."""
    start = start[:MAX_HEADER_BYTES]
    head = Headers(start, start.find(b"\n") + 1 if start.startswith(b"From ") else 0)
    if head.value(b"x-spam-flag").lower() == b"yes":
        return True
    return False if head.value(b"x-spam-status") else None


def is_digest(content: bytes) -> bool:
    """It quotes spam, so it must not be learned as ham. Anyone can claim to be one, so spam is still spam."""
    return Headers(content).value(b"message-id").startswith(MESSAGE_ID_START.encode())
