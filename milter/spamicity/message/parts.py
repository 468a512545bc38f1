"""The leaves of a message's MIME tree, decoded. No damage to the tree hides their text."""

import binascii
import re
from functools import lru_cache

import webencodings
from fast_mail_parser import ParseError, PyLazyMimePart, parse_email_tree
from msgspec import Struct
from msgspec.structs import replace

from spamicity.message.excerpt import PART_START
from spamicity.message.fields import Head, Kinds

MOST_PARTS = 256

_CHARSET = re.compile(r"""charset\s*=\s*["']?([\w.:-]+)""", re.IGNORECASE)
_BASE64_LINES = re.compile(rb"(?:^[A-Za-z0-9+/]{40,}=*\s*\n)+(?:[A-Za-z0-9+/]+=*$)?|^\S{3,}=$", re.MULTILINE)
_NOT_BASE64 = re.compile(rb"[^A-Za-z0-9+/=]+")
_MIME = Kinds({b"content-type": 1, b"content-transfer-encoding": 1, b"content-disposition": 1})
_LONGEST_TYPE = 1000


class Part(Struct, gc=False):
    kind: str
    filename: str
    text: str | None  # None unless the part is text.
    shown: bool  # False for an alternative that mail clients pass over.


def read_parts(head: Head) -> list[Part]:
    mime = head.only(_MIME)
    message, head_end = head.message, head.end
    # A multipart's boundary is new every time, and would only churn the cache.
    if len(mime) < _LONGEST_TYPE and mime.find(b"ultipart/") < 0 and (plain := _plain_text_type(mime)):
        return [Part(plain[0], "", webencodings.decode(message[head_end + 1 :], plain[1])[0], True)]
    parts: list[Part] = []
    try:
        # The parser's time goes mostly to headers, so it gets only those that it needs.
        _collect(parse_email_tree(mime + message[head_end:], mode="lazy"), True, parts)
    except ParseError:
        return _salvage(head, message[head_end:])
    return parts


@lru_cache(maxsize=256)
def _plain_text_type(head: bytes) -> tuple[str, webencodings.Encoding] | None:
    """The type and charset, if these MIME headers say that the body is one text, as it stands."""
    if b"base64" in head.lower() or b"quoted" in head.lower():
        return None
    try:
        node = parse_email_tree(head + b"\n", mode="lazy")
    except ParseError:
        return None
    is_plain = node.content_type.startswith("text/") and not node.filename
    return (node.content_type, _encoding(_content_type(node.headers))) if is_plain else None


def _collect(node: PyLazyMimePart, shown: bool, parts: list[Part]) -> None:
    kind = node.content_type
    children = node.children
    if len(parts) >= MOST_PARTS:
        return
    if children:
        chosen = _richest(children) if kind == "multipart/alternative" else None
        for child in children:
            _collect(child, shown and (chosen is None or child is chosen), parts)
    elif kind.startswith("multipart/"):
        raise ParseError("the boundary never appears")
    else:
        text = _as_text(node.content or b"", _content_type(node.headers)) if _is_text(kind) else None
        parts.append(Part(kind, node.filename, text, shown))


def _richest(alternatives: list[PyLazyMimePart]) -> PyLazyMimePart | None:
    for node in reversed(alternatives):
        if node.content_type == "text/html" or node.children:
            return node
    return None


def _is_text(kind: str) -> bool:
    """Clients show a part whose type is malformed as plain text (RFC 2045, 5.2)."""
    return kind.startswith(("text/", "message/")) or "/" not in kind


def _content_type(headers: dict[str, list[str]]) -> str:
    for name, values in headers.items():
        if len(name) == 12 and name.lower() == "content-type":
            return values[0]
    return ""


def _as_text(body: bytes, content_type: str) -> str:
    return webencodings.decode(body, _encoding(content_type[:_LONGEST_TYPE]))[0]


@lru_cache(maxsize=256)
def _encoding(content_type: str) -> webencodings.Encoding:
    label = _CHARSET.search(content_type)
    return (webencodings.lookup(label[1]) if label else None) or webencodings.UTF8


def _salvage(head: Head, body: bytes) -> list[Part]:
    """Read whatever looks like a part, without regard to the tree that the parser refused."""
    first, *later = PART_START.split(body, MOST_PARTS - 1)
    parts = [_loose_part(head, first)]
    for section in later:
        own = Head(section, section.find(b"\n") + 1)
        parts.append(_loose_part(own, section[own.end :]))
    has_alternatives = b"multipart/alternative" in (head.value(b"content-type") + body).lower()
    if has_alternatives and any(part.kind == "text/html" for part in parts):
        return [replace(part, shown=part.kind != "text/plain") for part in parts]
    return parts


def _loose_part(head: Head, body: bytes) -> Part:
    content_type = head.value(b"content-type").decode("latin-1")
    kind = content_type.partition(";")[0].strip().lower() or "text/plain"
    if kind.startswith("multipart/"):
        kind = "text/html" if b"<html" in body.lower() else "text/plain"
    if not _is_text(kind):
        return Part(kind, "", None, True)
    encoding = head.value(b"content-transfer-encoding").lower()
    if encoding == b"base64":
        body = _loose_base64(body)
    elif encoding == b"quoted-printable":
        body = binascii.a2b_qp(body)
    return Part(kind, "", _as_text(body, content_type), True)


def _loose_base64(body: bytes) -> bytes:
    """Skip stray characters as mail clients do, and keep a list's plain footer as the text it is."""
    end = max((lines.end() for lines in _BASE64_LINES.finditer(body)), default=0)
    runs = _NOT_BASE64.sub(b"", body[:end] or body).split(b"=")
    whole_runs = (run[:-1] if len(run) % 4 == 1 else run for run in runs if run)
    return b"".join(binascii.a2b_base64(run + b"==") for run in whole_runs) + b"\n" + body[end:]
