"""A message as its reader would meet it."""

import re
from unicodedata import normalize

from msgspec import Struct

from spamicity.message.parts import Headers, Part, read_parts

_LINK = re.compile(r"""http(?:s)?://[^\s<>"']{1,300}""")
_PIECE = 512


class Reading(Struct, gc=False):
    headers: Headers
    subject: str
    text: str
    unseen: str  # Hidden by style, or in an alternative that clients pass over.
    links: list[str]
    markup: list[dict[str, dict[str, str | None]]]
    parts: list[Part]


def read(content: bytes) -> Reading:
    """`content` is a message in canonical form."""
    headers, parts = read_parts(content)
    seen: list[str] = []
    unseen: list[str] = []
    links: list[str] = []
    markup: list[dict[str, dict[str, str | None]]] = []
    for part in parts:
        text = part.text
        if text is None:
            continue
        if part.kind == "text/html":
            from spamicity.message.html import read_html  # Slow to import, and plain mail never needs it.

            page = read_html(text, sum([each.kind == "text/html" for each in parts]))
            text = page.visible
            unseen.append(page.hidden)
            links += page.links
            markup.append(page.markup)
        (seen if part.shown else unseen).append(text)
    text = _composed("\n".join(seen))
    subject = headers.get("Subject", ("",))[0]  # The canonical form spells its name so.
    return Reading(headers, subject, text, "\n".join(unseen), links + _LINK.findall(text), markup, parts)


def _composed(text: str) -> str:
    """In pieces, as sorting a run of accents takes time by the square of its length."""
    if text.isascii():
        return text
    return "".join([normalize("NFC", text[start : start + _PIECE]) for start in range(0, len(text), _PIECE)])
