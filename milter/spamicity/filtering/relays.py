"""Mail that another of our MX hosts passes on."""

import hmac

from spamicity.mail.headers import Headers
from spamicity.mail.received import Network, client_of, is_doubtful, is_within
from spamicity.protocols.transaction import Recipient
from spamicity.quarantine.release_signature import RELEASE_HEADER, release_signature


def real_client(head: Headers, relays: tuple[Network, ...]) -> bytes | None:
    """The first client that is no relay. Only relays wrote the Received lines down to it."""
    for field in head.named(b"received"):
        if is_doubtful(field):
            return b"unknown"  # With None, the relay's own address would count.
        client = client_of(field)
        if client is None or not is_within(client[2], relays):
            return client[2] if client else None
    return None


def is_released(head: Headers, key: int, content: bytes, recipients: list[Recipient]) -> bool:
    claimed = head.value(RELEASE_HEADER.lower())
    if not claimed or len(recipients) != 1:
        return False
    return hmac.compare_digest(claimed, release_signature(key, content, recipients[0].key))
