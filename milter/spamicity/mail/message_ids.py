"""This module finds Message-IDs (RFC 5322, 3.6.4) in headers, and hashes them so that they can be kept."""

import re
from hashlib import blake2b

_MESSAGE_ID = re.compile(rb"<([^<>\s]{1,500})>")


def message_ids(value: bytes) -> list[bytes]:
    """Return the ids in the value of a Message-ID, In-Reply-To or References field, without brackets."""
    return _MESSAGE_ID.findall(value)


def keyed_hash(key: int, *parts: bytes) -> int:
    """Return a signed 64-bit hash, which nobody can compute or test without the model's secret `key`."""
    digest = blake2b(b"\0".join(parts), digest_size=8, key=key.to_bytes(8)).digest()
    return int.from_bytes(digest, signed=True)


def message_id_hash(key: int, value: bytes) -> int | None:
    """Return the keyed hash of the first id in a Message-ID or In-Reply-To value, or None if it has none."""
    found = _MESSAGE_ID.search(value)
    return keyed_hash(key, b"id", found[1]) if found else None
