"""What makes two copies the same message."""

from hashlib import sha256

from spamicity.message.fields import Head

_IDENTIFYING = (b"from", b"to", b"subject", b"date", b"message-id")


def identity(content: bytes) -> bytes:
    """Of canonical content. Refolding, mbox quoting and fields added on the way do not change it."""
    head = Head(content)
    values = [head.value(name) for name in _IDENTIFYING]
    return sha256(b"\0".join([*values, content[head.end :]]).translate(None, b" \t\n>")).digest()[:16]
