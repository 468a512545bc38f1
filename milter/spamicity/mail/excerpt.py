"""This module shortens an oversize body so that every MIME part keeps its start and its end."""

import re
from collections.abc import Iterable

MAX_BODY_BYTES = 256 * 1024
PART_START = re.compile(rb"\n(?=--[^\n]{1,200}\n[A-Za-z-]{1,60}:)")

_ATTACHMENT = re.compile(
    rb"^content-type:\s*(?:application|image|audio|video)/", re.IGNORECASE | re.MULTILINE
)
_MIN_PART_BYTES = 1024
_MAX_PARTS = MAX_BODY_BYTES // _MIN_PART_BYTES


def excerpt(blocks: Iterable[bytes]) -> bytes:
    """Return at most MAX_BODY_BYTES bytes of a body with LF line ends. Memory does not grow with the body."""
    parts = [b""]
    for block in blocks:
        rest, *fresh = PART_START.split(block) if b"-" in block else [block]  # Base64 has no dashes.
        parts[-1] += rest
        parts += fresh
        if len(parts) > _MAX_PARTS:
            del parts[_MAX_PARTS // 2 : -_MAX_PARTS // 2]
        parts = _fitted(parts)
    return b"\n".join(parts)


def _fitted(parts: list[bytes]) -> list[bytes]:
    """Shorten the parts to fit: attachments first, then the longest texts, all to the same length."""
    room = MAX_BODY_BYTES - len(parts)
    if sum(map(len, parts)) <= room:
        return parts
    parts = [_without_middle(part, _MIN_PART_BYTES) if _is_attachment(part) else part for part in parts]
    for done, size in enumerate(sorted(map(len, parts))):
        part_limit = room // (len(parts) - done)
        if size > part_limit:
            return [_without_middle(part, part_limit) for part in parts]
        room -= size
    return parts


def _is_attachment(part: bytes) -> bool:
    return bool(_ATTACHMENT.search(part[:_MIN_PART_BYTES].partition(b"\n\n")[0]))


def _without_middle(part: bytes, size: int) -> bytes:
    """Shorten a part to `size`. Cuts go between lines if possible, so that base64 still decodes."""
    if len(part) <= size:
        return part
    half = (size - 1) // 2
    start, end = part[:half], part[-half:]
    last_break, first_break = start.rfind(b"\n", -200), end.find(b"\n", 0, 200)
    return (start[:last_break] if last_break > 0 else start) + b"\n" + end[first_break + 1 :]
