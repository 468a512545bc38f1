"""This module reads a message as its recipient would see it: visible text, hidden text and links."""

import re
from unicodedata import normalize

from msgspec import Struct

from spamicity.mail.encryption import ARMOR_START, without_armor
from spamicity.mail.headers import Headers
from spamicity.mail.parts import Part, read_parts

_NFC_PIECE = 512
_MAX_LINKS = 1000
_LINK = re.compile(r"""https?://[^\s<>"']{1,300}""")
# Its group is the host of a link, without user and port (RFC 3986, 3.2).
HOST = re.compile(r"\s*+(?:\w++:)?//(?:[^/?#@]*+@)?([^/?#:]+)")


class Reading(Struct, gc=False):
    """A Reading holds everything in a message that tokens are made from."""

    headers: Headers
    text: str
    hidden: str  # Hidden by style, or in an alternative that clients pass over.
    links: list[str]
    markup: list[dict[str, dict[str, str | None]]]
    parts: list[Part]
    is_encrypted: bool  # Some or all of what the recipient sees is encrypted.


def read(content: bytes) -> Reading:
    """Read a message that is in canonical form."""
    headers = Headers(content)
    parts = read_parts(headers)
    visible: list[str] = []
    hidden: list[str] = []
    links: list[str] = []
    markup: list[dict[str, dict[str, str | None]]] = []
    is_encrypted = False
    for part in parts:
        text = part.text
        if text is None:
            is_encrypted |= part.is_encrypted and part.shown
            continue
        if part.media_type == "text/html":
            from spamicity.mail.html.text import read_html  # It is slow to import, so it waits for HTML.

            page = read_html(text, sum([each.media_type == "text/html" for each in parts]))
            text = page.visible
            hidden.append(page.hidden)
            links += page.links
            markup.append(page.markup)
        if ARMOR_START in text:
            text, has_armor = without_armor(text)
            is_encrypted |= has_armor and part.shown
        (visible if part.shown else hidden).append(text)
    text = _composed("\n".join(visible))
    return Reading(headers, text, "\n".join(hidden), links + links_in(text), markup, parts, is_encrypted)


def links_in(text: str) -> list[str]:
    """Return the web addresses in plain text."""
    first = text.find("://")  # This is much faster than the pattern's own search.
    return _LINK.findall(text, first - len("https"))[:_MAX_LINKS] if first >= 0 else []


def _composed(text: str) -> str:
    """Return the text in NFC. It goes in pieces, as a run of accents takes quadratic time to sort."""
    if text.isascii():
        return text
    return "".join(
        [normalize("NFC", text[start : start + _NFC_PIECE]) for start in range(0, len(text), _NFC_PIECE)]
    )
