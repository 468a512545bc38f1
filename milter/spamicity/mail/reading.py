"""This module reads a message as its recipient would see it: visible text, hidden text and links."""

import re
from unicodedata import normalize
from urllib.parse import unquote

from msgspec import Struct

from spamicity.mail.encryption import ARMOR_START, without_armor
from spamicity.mail.header_text import header_text, is_utf8
from spamicity.mail.headers import MAX_VALUE_LENGTH, Headers
from spamicity.mail.parts import Part, read_parts
from spamicity.mail.subject import subject_of

_NFC_PIECE = 512
_MAX_LINKS = 1000
_LINK = re.compile(r"""https?://[^\s<>"']{1,300}""")
# Its group is the host of a link, without user and port (RFC 3986, 3.2).
_HOST = re.compile(r"\s*+(?:\w++:)?//(?:[^/\\?#@]*+@)?([^/\\?#:]+)")
# Browsers drop these from a host: tabs and line ends, and the invisible characters that UTS 46 ignores.
_IGNORED_IN_HOST = re.compile(
    "[\t\n\r\xad\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u200b\u2060-\u2064\u206a-\u206f\u3164"
    "\ufe00-\ufe0f\ufeff\uffa0\U0001bca0-\U0001bca3\U0001d173-\U0001d17a\U000e0100-\U000e01ef]+"
)
_MAX_HOST_LENGTH = 300


class Reading(Struct, gc=False):
    """A Reading holds everything in a message that tokens are made from."""

    headers: Headers
    text: str
    hidden: str  # Hidden by style, or in an alternative that clients pass over.
    links: list[str]
    markup: list[dict[str, dict[str, str | None]]]
    parts: list[Part]
    is_encrypted: bool  # Some or all of what the recipient sees is encrypted.

    def header(self, name: bytes) -> str:
        """Return the first field of this lower-case name as a client shows it."""
        value = subject_of(self.headers) if name == b"subject" else self.headers.value(name)
        if value.isascii() and value.find(b"=?") < 0:  # Most are, and every message pays for this call.
            return value[:MAX_VALUE_LENGTH].decode()
        return header_text(value, _charset_of(self.parts))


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


def shown_values(headers: Headers, *values: bytes) -> list[str]:
    """Return header values of a message as a client shows them. Its body is read only if they need that."""
    charset = "" if all(map(is_utf8, values)) else _charset_of(read_parts(headers))
    return [header_text(value, charset) for value in values]


def _charset_of(parts: list[Part]) -> str:
    """Return the charset of a message's body, which is that of its first text that has one."""
    for part in parts:
        if part.charset:
            return part.charset
    return ""


def host_of(link: str) -> str:
    """Return the host that a browser would go to, or "" if the link has none."""
    found = _HOST.match(link)
    host = found[1] if found else ""
    if host.isascii() and host.isprintable() and "%" not in host:
        return host
    host = _IGNORED_IN_HOST.sub("", unquote(host))[:_MAX_HOST_LENGTH]
    return normalize("NFKC", host).replace("\u3002", ".")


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
