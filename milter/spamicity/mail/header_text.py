"""This module decodes a header value as a mail client shows it."""

import binascii
import re
from itertools import groupby

from spamicity.mail.charsets import as_text
from spamicity.mail.headers import MAX_VALUE_LENGTH
from spamicity.mail.transfer_encodings import from_base64

MAX_ENCODED_WORDS = 200

# The groups are the charset, the encoding and the data. A language may follow the charset (RFC 2231, 5).
_ENCODED_WORD = re.compile(rb"=\?([\w.:-]{1,40}+)(?:\*[\w-]*+)?\?([BbQq])\?([^?]*+)\?=")
# These are the starts of the names of charsets that cannot be what a header's 8-bit bytes are in.
_NOT_8_BIT = ("utf", "iso2022", "hz")


def header_text(value: bytes, body_charset: str = "") -> str:
    """Return the start of a value as text, unfolded. Raw bytes that are not UTF-8 are in `body_charset`."""
    charset = "utf-8" if is_utf8(value) else "" if body_charset.startswith(_NOT_8_BIT) else body_charset
    value = b" ".join(value[:MAX_VALUE_LENGTH].split())
    if value.find(b"=?") < 0:
        return value.decode(errors="replace") if charset == "utf-8" else as_text(value, charset)[0]
    first, *rest = _ENCODED_WORD.split(value, MAX_ENCODED_WORDS)
    pieces = [(charset, first)]
    for at in range(0, len(rest), 4):
        label, encoding, data, after = rest[at : at + 4]
        data = from_base64(data) if encoding in b"Bb" else binascii.a2b_qp(data, header=True)
        pieces.append((label.decode().lower(), data))
        if after.strip():  # Space between encoded words is not shown (RFC 2047, 6.2).
            pieces.append((charset, after))
    # Senders split a character between two words, so neighbours in one charset are decoded together.
    runs = groupby(pieces, lambda piece: piece[0])
    return "".join([as_text(_joined([data for _, data in run]), label)[0] for label, run in runs])


def is_utf8(value: bytes) -> bool:
    return value.isascii() or value.decode(errors="replace").encode() == value


def _joined(words: list[bytes]) -> bytes:
    """Each word in ISO-2022-JP ends by shifting to ASCII, and two shifts in a row would be an error."""
    return b"".join(words).replace(b"\x1b(B\x1b", b"\x1b")
