"""This module decodes the leaves of a message's MIME tree. No damage to the tree hides their text."""

import binascii
import re
from functools import lru_cache

import webencodings
from fast_mail_parser import ParseError
from msgspec import Struct
from msgspec.structs import replace

from spamicity.mail.encryption import PGP_DATA_TYPE, PGP_TYPE, SMIME_TYPES, names_ciphertext, signed_content
from spamicity.mail.excerpt import PART_START
from spamicity.mail.headers import HeaderNameTable, Headers
from spamicity.mail.mime import MAX_PARTS, Node, decode_body, parse_tree

_CHARSET = re.compile(r"""charset\s*=\s*["']?([\w.:-]+)""", re.IGNORECASE)
_BASE64_LINES = re.compile(rb"(?:^[A-Za-z0-9+/]{40,}=*\s*\n)+(?:[A-Za-z0-9+/]+=*$)?|^\S{3,}=$", re.MULTILINE)
_NOT_BASE64 = re.compile(rb"[^A-Za-z0-9+/=]+")
_MIME = HeaderNameTable({b"content-type": 1, b"content-transfer-encoding": 1, b"content-disposition": 1})
_MAX_TYPE_LENGTH = 1000


class Part(Struct, gc=False):
    """A Part is one leaf of the MIME tree."""

    media_type: str
    filename: str
    text: str | None  # None unless the part is text.
    shown: bool  # False for an alternative that mail clients pass over.
    is_encrypted: bool = False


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
        chosen = _richest(node.children) if headers.media_type == "multipart/alternative" else None
        for child in node.children:
            _collect(child, shown and (chosen is None or child is chosen), may_unwrap, parts)
    elif _is_text(headers.media_type):
        text = _as_text(decode_body(headers, node.body), headers.content_type)
        parts.append(Part(headers.media_type, headers.filename, text, shown))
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
    """Return the alternative that clients show, which is the last that they can (RFC 2046, 5.1.4)."""
    for node in reversed(alternatives):
        if node.headers.media_type == "text/html" or node.children:
            return node
    return None


def _is_text(media_type: str) -> bool:
    """Clients show a part whose type is malformed as plain text (RFC 2045, 5.2)."""
    return media_type.startswith(("text/", "message/")) or "/" not in media_type


def _as_text(body: bytes, content_type: str) -> str:
    encoding = _encoding(content_type[:_MAX_TYPE_LENGTH])
    # Mail labelled as ASCII or Latin-1 is read as windows-1252, whose decoder is slow.
    is_ascii = encoding.name == "windows-1252" and body.isascii()
    return body.decode() if is_ascii else webencodings.decode(body, encoding)[0]


@lru_cache(maxsize=256)
def _encoding(content_type: str) -> webencodings.Encoding:
    label = _CHARSET.search(content_type)
    return (webencodings.lookup(label[1]) if label else None) or webencodings.UTF8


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


def _salvage_part(headers: Headers, body: bytes) -> Part:
    content_type = headers.value(b"content-type").decode("latin-1")
    media_type = content_type.partition(";")[0].strip().lower() or "text/plain"
    if media_type.startswith("multipart/"):
        media_type = "text/html" if b"<html" in body.lower() else "text/plain"
    if not _is_text(media_type):
        return Part(media_type, "", None, True, media_type == PGP_TYPE or media_type in SMIME_TYPES)
    encoding = headers.value(b"content-transfer-encoding").lower()
    if encoding == b"base64":
        body = _lenient_base64(body)
    elif encoding == b"quoted-printable":
        body = binascii.a2b_qp(body)
    return Part(media_type, "", _as_text(body, content_type), True)


def _lenient_base64(body: bytes) -> bytes:
    """Skip stray characters as mail clients do, and keep a list's plain footer as the text it is."""
    end = max((lines.end() for lines in _BASE64_LINES.finditer(body)), default=0)
    runs = _NOT_BASE64.sub(b"", body[:end] or body).split(b"=")
    whole_runs = (run[:-1] if len(run) % 4 == 1 else run for run in runs if run)
    return b"".join(binascii.a2b_base64(run + b"==") for run in whole_runs) + b"\n" + body[end:]
