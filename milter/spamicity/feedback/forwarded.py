"""Mail that a user forwarded as an attachment, as Postfix hands it to us."""

import re
from collections.abc import Iterator

from fast_mail_parser import ParseError, PyLazyMimePart, parse_email_tree

from spamicity.message.canonical import HEAD_LIMIT
from spamicity.message.fields import Head
from spamicity.text import readable

# Postfix gives this comment a line of its own, and a client's HELO or certificate cannot start a line.
_LOGIN = re.compile(rb"\n[ \t]+\(Authenticated sender: ([^\r\n]+)\)\r?\n[ \t]+by ")


def login_of(message: bytes) -> str | None:
    """Only the topmost Received field is our own MTA's. All below it is the sender's claim."""
    head = Head(message[:HEAD_LIMIT])
    ours = next(iter(head.named(b"received")), b"")
    login = _LOGIN.search(ours)
    return readable(login[1]) if login else None


def attached_messages(message: bytes) -> list[bytes]:
    """Byte for byte. What they in turn have attached is part of them."""
    try:
        return [each for each in _attached(parse_email_tree(message, mode="lazy")) if each.strip()]
    except ParseError:
        return []


def _attached(part: PyLazyMimePart) -> Iterator[bytes]:
    if part.content_type in ("message/rfc822", "message/global") or part.filename.lower().endswith(".eml"):
        yield part.content or b""
    elif part.content_type != "multipart/report":  # A bounce is nobody's opinion.
        for child in part.children:
            yield from _attached(child)
