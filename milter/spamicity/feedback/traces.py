"""Our own traces in a delivered message."""

from spamicity.message.canonical import HEAD_LIMIT
from spamicity.message.fields import first_value, split_fields
from spamicity.quarantine.digest import MESSAGE_ID_START


def was_tagged(start: bytes) -> bool | None:
    """From the message's first bytes. None if it has no verdict."""
    head = start[:HEAD_LIMIT]
    fields, _ = split_fields(head, head.find(b"\n") + 1 if head.startswith(b"From ") else 0)
    if first_value(fields, b"x-spam-flag").lower() == b"yes":
        return True
    return False if first_value(fields, b"x-spam-status") else None


def is_digest(content: bytes) -> bool:
    """It quotes spam, so it must not be learned as ham. Anyone can claim to be one, so spam is still spam."""
    return first_value(split_fields(content)[0], b"message-id").startswith(MESSAGE_ID_START.encode())
