"""Proof that a message was released to one recipient.

Mail that a backup MX releases goes on to the primary, whose filter must not hold it again.
"""

import hmac

from spamicity.mail.canonical import identity

RELEASE_HEADER = b"X-Spamicity-Released"


def release_signature(key: int, content: bytes, recipient: str) -> bytes:
    """`content` is in canonical form. The proof is worth nothing for another message or recipient."""
    signed = b"released " + identity(content) + recipient.encode()
    return hmac.new(key.to_bytes(8), signed, "sha256").hexdigest()[:32].encode()
