"""This module undoes the transfer encodings that the parser library does not know, or finds damaged."""

import binascii
import re

UUENCODE = ("x-uuencode", "x-uue", "uuencode", "uue")

_BASE64_LINES = re.compile(rb"(?:^[A-Za-z0-9+/]{40,}=*\s*\n)+(?:[A-Za-z0-9+/]+=*$)?|^\S{3,}=$", re.MULTILINE)
_NOT_BASE64 = re.compile(rb"[^A-Za-z0-9+/=]+")
_UUENCODED = re.compile(rb"^begin [0-7]{3,4} .*+\n((?:[ -`]*+(?:\r?\n|\Z))*+)(?:end\b)?", re.MULTILINE)


def decode_leniently(encoding: str, body: bytes) -> bytes:
    """Return what can be read of a body, however damaged it is."""
    if encoding == "base64":
        # A list's plain footer is kept as the text it is.
        end = max((lines.end() for lines in _BASE64_LINES.finditer(body)), default=0)
        return from_base64(body[:end] or body) + b"\n" + body[end:]
    if encoding == "quoted-printable":
        return binascii.a2b_qp(body)
    if encoding in UUENCODE:
        return _UUENCODED.sub(lambda block: _from_uuencode(block[1]), body, 1)
    return body


def from_base64(data: bytes) -> bytes:
    """Skip stray characters and wrong padding, as mail clients do."""
    runs = _NOT_BASE64.sub(b"", data).split(b"=")
    return b"".join(
        [binascii.a2b_base64((run[:-1] if len(run) % 4 == 1 else run) + b"==") for run in runs if run]
    )


def _from_uuencode(lines: bytes) -> bytes:
    """A line's first character gives its length. The library refuses a longer line, and pads a shorter."""
    return b"".join(
        [
            binascii.a2b_uu(line[: 1 + ((line[0] - 32) % 64 * 4 + 2) // 3])[: len(line)]
            for line in lines.splitlines()
            if len(line) > 2
        ]
    )
