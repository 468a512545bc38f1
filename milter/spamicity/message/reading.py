"""A message as its reader would meet it."""

import re
from unicodedata import normalize

from msgspec import Struct

from spamicity.message.parts import Headers, Part, read_parts

_LINK = re.compile(r"""http(?:s)?://[^\s<>"']{1,300}""")


class Reading(Struct, gc=False):
    headers: Headers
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

            page = read_html(text)
            text = page.visible
            unseen.append(page.hidden)
            links += page.links
            markup.append(page.markup)
        (seen if part.shown else unseen).append(text)
    text = normalize("NFC", "\n".join(seen))
    return Reading(headers, text, "\n".join(unseen), links + _LINK.findall(text), markup, parts)
