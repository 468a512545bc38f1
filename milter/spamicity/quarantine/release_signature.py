"""This module signs a message as released to one recipient.

Mail that a backup MX releases goes on to the primary, whose filter must not hold it again.
"""

import hmac

from spamicity.mail.canonical import identity

RELEASE_HEADER = b"X-Spamicity-Released"


def release_signature(key: int, content: bytes, recipient: str) -> bytes:
    """Return an HMAC (RFC 2104) that is valid only for this canonical `content` and this recipient."""
    signed = b"released " + identity(content) + recipient.encode()
    return hmac.new(key.to_bytes(8), signed, "sha256").hexdigest()[:32].encode()
