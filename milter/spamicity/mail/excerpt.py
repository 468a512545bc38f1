"""A bounded stand-in for an oversize body, in which every MIME part keeps its start and its end."""

import re
from collections.abc import Iterable

MAX_BODY_BYTES = 256 * 1024
PART_START = re.compile(rb"\n(?=--[^\n]{1,200}\n[A-Za-z-]{1,60}:)")

_OPAQUE = re.compile(rb"^content-type:\s*(?:application|image|audio|video)/", re.IGNORECASE | re.MULTILINE)
_MIN_SHARE = 1024
_MAX_PARTS = MAX_BODY_BYTES // _MIN_SHARE


def excerpt(blocks: Iterable[bytes]) -> bytes:
    """At most MAX_BODY_BYTES bytes of a body with LF line ends. Memory does not grow with the body."""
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
    """Attachments give way first, then the longest texts, all down to the same length."""
    room = MAX_BODY_BYTES - len(parts)
    if sum(map(len, parts)) <= room:
        return parts
    parts = [_ends(part, _MIN_SHARE) if _is_opaque(part) else part for part in parts]
    for done, size in enumerate(sorted(map(len, parts))):
        share = room // (len(parts) - done)
        if size > share:
            return [_ends(part, share) for part in parts]
        room -= size
    return parts


def _is_opaque(part: bytes) -> bool:
    return bool(_OPAQUE.search(part[:_MIN_SHARE].partition(b"\n\n")[0]))


def _ends(part: bytes, size: int) -> bytes:
    """Cut between lines where there are any, which keeps base64 in step."""
    if len(part) <= size:
        return part
    half = (size - 1) // 2
    start, end = part[:half], part[-half:]
    last_break, first_break = start.rfind(b"\n", -200), end.find(b"\n", 0, 200)
    return (start[:last_break] if last_break > 0 else start) + b"\n" + end[first_break + 1 :]
