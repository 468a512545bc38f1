"""This module decodes the leaves of a message's MIME tree. No damage to the tree hides their text."""

import re

from fast_mail_parser import ParseError
from msgspec import Struct
from msgspec.structs import replace

from spamicity.mail.charsets import as_text
from spamicity.mail.encryption import PGP_DATA_TYPE, PGP_TYPE, SMIME_TYPES, names_ciphertext, signed_content
from spamicity.mail.excerpt import PART_START
from spamicity.mail.headers import HeaderNameTable, Headers
from spamicity.mail.mime import MAX_PARTS, Node, decode_body, parse_tree
from spamicity.mail.mime_headers import MimeHeaders, mime_headers
from spamicity.mail.transfer_encodings import decode_leniently

# The next line's quote marks and stuffed space go too. A signature's dashes end a line (RFC 3676, 4).
_SOFT_BREAK = re.compile(r" (?<!^-- )\r?\n>*+ ?", re.MULTILINE)
_MIME = HeaderNameTable({b"content-type": 1, b"content-transfer-encoding": 1, b"content-disposition": 1})


class Part(Struct, gc=False):
    """A Part is one leaf of the MIME tree."""

    media_type: str
    filename: str
    text: str | None  # None unless the part is text.
    shown: bool  # False for an alternative that mail clients pass over.
    is_encrypted: bool = False
    charset: str = ""  # The text was read in this charset.


def read_parts(headers: Headers, may_unwrap: bool = True) -> list[Part]:
    """Return the leaves. Only a first part is unwrapped from S/MIME, and once, which limits the work."""
    parts: list[Part] = []
    try:
        # The parser's time goes mostly to headers, so it gets only those that it needs.
        _collect(parse_tree(headers.only(_MIME), headers.message[headers.end + 1 :]), True, may_unwrap, parts)
    except ParseError:
        return _salvage(headers, headers.message[headers.end :])
    return parts


def _collect(node: Node, shown: bool, may_unwrap: bool, parts: list[Part]) -> None:
    headers = node.headers
    if node.children:
        if headers.media_type.startswith("application/"):  # A message that came as a file is both.
            parts.append(Part(headers.media_type, headers.filename, None, shown))
        chosen = _richest(node.children) if headers.media_type == "multipart/alternative" else None
        for child in node.children:
            _collect(child, shown and (chosen is None or child is chosen), may_unwrap, parts)
    elif _is_text(headers.media_type):
        parts.append(_text_part(headers, decode_body(headers, node.body), shown))
    elif headers.media_type in SMIME_TYPES:
        parts += _smime_parts(node, shown, may_unwrap and not parts)
    else:
        # PGP's data is the second of two parts (RFC 3156, 4). Some servers change their parent's type.
        is_data = headers.media_type == PGP_DATA_TYPE and bool(parts) and parts[-1].media_type == PGP_TYPE
        is_encrypted = (is_data or headers.media_type == PGP_TYPE) and names_ciphertext(headers.filename)
        parts.append(Part(headers.media_type, headers.filename, None, shown, is_encrypted))


def _smime_parts(node: Node, shown: bool, may_unwrap: bool) -> list[Part]:
    """Clients show signed content to anyone, so it is read like any other."""
    headers = node.headers
    content = signed_content(decode_body(headers, node.body))
    if content and may_unwrap:
        return [replace(part, shown=shown and part.shown) for part in read_parts(Headers(content), False)]
    is_encrypted = content is None and names_ciphertext(headers.filename)
    return [Part(headers.media_type, headers.filename, None, shown, is_encrypted)]


def _richest(alternatives: list[Node]) -> Node | None:
    """Return the last of the richest alternatives (RFC 2046, 5.1.4), or None if clients can show none."""
    richest = alternatives[0]
    for node in alternatives:
        if node.richness >= richest.richness:
            richest = node
    return richest if richest.richness else None


def _is_text(media_type: str) -> bool:
    """Clients show a part whose type is malformed as plain text (RFC 2045, 5.2)."""
    return media_type.startswith(("text/", "message/")) or "/" not in media_type


def _text_part(headers: MimeHeaders, body: bytes, shown: bool) -> Part:
    text, charset = as_text(body, headers.charset)
    if headers.breaks_words and headers.media_type == "text/plain":
        text = _SOFT_BREAK.sub("", text)
    return Part(headers.media_type, headers.filename, text, shown, False, charset)


def _salvage(headers: Headers, body: bytes) -> list[Part]:
    """Read whatever looks like a part, without regard to the tree that the parser refused."""
    first, *later = PART_START.split(body, MAX_PARTS - 1)
    parts = [_salvage_part(headers, first)]
    for section in later:
        own = Headers(section, section.find(b"\n") + 1)
        parts.append(_salvage_part(own, section[own.end :]))
    has_alternatives = b"multipart/alternative" in (headers.value(b"content-type") + body).lower()
    if has_alternatives and any(part.media_type == "text/html" for part in parts):
        return [replace(part, shown=part.media_type != "text/plain") for part in parts]
    return parts


def _salvage_part(fields: Headers, body: bytes) -> Part:
    names = ("content-type", "content-transfer-encoding")
    headers = mime_headers({name: fields.value(name.encode()).decode("latin-1") for name in names})
    media_type = headers.media_type
    if media_type.startswith("multipart/"):
        headers = replace(headers, media_type="text/html" if b"<html" in body.lower() else "text/plain")
    elif not _is_text(media_type):
        return Part(media_type, "", None, True, media_type == PGP_TYPE or media_type in SMIME_TYPES)
    return _text_part(headers, decode_leniently(headers.transfer_encoding, body), True)
