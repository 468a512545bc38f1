"""This module builds a message's MIME tree (RFC 2046), within limits on its size and on the work.

The parser library would decode and parse every nested message in one call that nothing can stop. So we cut
the parts apart here, and give it one header block or one encoded body at a time.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache

from fast_mail_parser import ParseError, parse_email_tree
from msgspec import Struct

from spamicity.mail.headers import refolded
from spamicity.mail.mime_headers import MimeHeaders, mime_headers
from spamicity.mail.transfer_encodings import decode_leniently

MAX_PARTS = 256
MAX_DEPTH = 256
# Each level reads all that it contains again. This limits the bytes read over all levels.
MAX_BYTES_READ = 6 * 1024 * 1024
_BYTES_FOR_A_NODE = 8 * 1024  # What a node counts for besides its own bytes.
_MAX_CACHED_HEADERS = 1000  # Bytes.

_BLANK_LINE = re.compile(rb"\n\r?\n")
# The number marks a piece of a long value (RFC 2231, 3).
_BOUNDARY = re.compile(r";\s*+boundary(\*\d+)?\s*=([^;]*)", re.IGNORECASE)
_DIGEST_DEFAULT = b"Content-Type: message/rfc822\n"  # RFC 2046, 5.1.5.
_MESSAGE_TYPES = ("message/rfc822", "message/global")
_RICHNESS = {"text/plain": 1, "text/html": 2}


class Node(Struct, gc=False):
    """A Node is a MIME part. It has either children or a body that is still encoded."""

    headers: MimeHeaders
    body: bytes
    children: list[Node]
    richness: int = 0  # Of alternatives, clients prefer the higher. It is 0 if they have no text to show.


def parse_tree(header_block: bytes, body: bytes) -> Node:
    """Return the root part. Raise ParseError if the tree is damaged or past the limits."""
    return _TreeBuilder().build(_parse_headers(header_block), body, 0)


def decode_body(headers: MimeHeaders, body: bytes) -> bytes:
    """Undo the transfer encoding (RFC 2045, 6). Raise ParseError if the body is not in that encoding."""
    if headers.transfer_encoding not in ("base64", "quoted-printable"):
        return decode_leniently(headers.transfer_encoding, body)
    part = b"Content-Transfer-Encoding: %b\n\n%b" % (headers.transfer_encoding.encode(), body)
    return parse_email_tree(part, mode="lazy").content or b""


class _TreeBuilder:
    def __init__(self) -> None:
        self._bytes_left = MAX_BYTES_READ
        self._leaves = 0

    def build(self, headers: MimeHeaders, body: bytes, depth: int) -> Node:
        self._bytes_left -= _BYTES_FOR_A_NODE + len(body)
        if depth > MAX_DEPTH or self._bytes_left < 0:
            raise ParseError("the parts are nested too deeply")
        if headers.media_type in _MESSAGE_TYPES:
            return self._attached_message(headers, body, depth)
        if headers.media_type == "application/octet-stream" and headers.filename.lower().endswith(".eml"):
            with suppress(ParseError):  # If it is no message after all, it is a file like any other.
                return self._attached_message(headers, body, depth)
        if not headers.media_type.startswith("multipart/"):
            self._leaves += 1
            return Node(
                headers, body, [], 0 if headers.is_attachment else _RICHNESS.get(headers.media_type, 0)
            )
        default = _DIGEST_DEFAULT if headers.media_type == "multipart/digest" else b""
        children = []
        for section in _sections(body, _boundary(headers.content_type)):
            children.append(self.build(*_split_part(section, default), depth + 1))
            if self._leaves >= MAX_PARTS:
                break
        if not children:
            raise ParseError("no boundary line opens a part")
        return Node(headers, b"", children, _richness(headers, children))

    def _attached_message(self, headers: MimeHeaders, body: bytes, depth: int) -> Node:
        return Node(headers, b"", [self.build(*_split_part(decode_body(headers, body)), depth + 1)])


def _richness(headers: MimeHeaders, children: list[Node]) -> int:
    if headers.media_type != "multipart/related":
        return max([child.richness for child in children])
    # Clients show only the root, which is the first part unless another is named (RFC 2387, 3.2).
    named = [child for child in children if headers.start and child.headers.content_id == headers.start]
    return (named or children)[0].richness


def _boundary(content_type: str) -> bytes:
    boundary: str | None = None
    for number, value in _BOUNDARY.findall(content_type):
        value = value.strip()
        if len(value) > 1 and value[0] == value[-1] == '"':
            value = value[1:-1]
        boundary = (boundary or "") + value if number else value
    if boundary is None:
        raise ParseError("a multipart has no boundary")
    return boundary.encode()


def _sections(body: bytes, boundary: bytes) -> Iterator[bytes]:
    """Yield what stands between the boundary lines (RFC 2046, 5.1.1). The last section need not be closed."""
    body, delimiter = b"\n" + body, b"\n--" + boundary
    at = body.find(delimiter)
    while at >= 0 and (line_end := body.find(b"\n", at + len(delimiter))) >= 0:
        if body.startswith(b"--", at + len(delimiter)):
            return
        at = body.find(delimiter, line_end)
        yield body[line_end + 1 : at].removesuffix(b"\r") if at >= 0 else body[line_end + 1 :]


def _split_part(part: bytes, default_type: bytes = b"") -> tuple[MimeHeaders, bytes]:
    if part.startswith((b"\n", b"\r\n")):
        header_block, body = b"", part.partition(b"\n")[2]
    elif blank_line := _BLANK_LINE.search(part):
        header_block, body = part[: blank_line.start() + 1], part[blank_line.end() :]
    else:
        header_block, body = part, b""
    return _parse_headers(header_block + default_type), body  # Of two Content-Type fields, the first counts.


def _parse_headers(block: bytes) -> MimeHeaders:
    # A multipart's boundary is new every time, and would only churn the cache.
    is_worth_caching = len(block) <= _MAX_CACHED_HEADERS and block.find(b"ultipart/") < 0
    return _cached_headers(block) if is_worth_caching else _read_headers(block)


def _read_headers(block: bytes) -> MimeHeaders:
    node = parse_email_tree(refolded(block) + b"\n", mode="lazy")
    values = {name.lower(): values[0] for name, values in reversed(node.headers.items())}
    return mime_headers(values, node.filename)


_cached_headers = lru_cache(maxsize=256)(_read_headers)
