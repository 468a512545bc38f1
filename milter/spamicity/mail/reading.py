"""A message as its reader would meet it."""

from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING
from unicodedata import normalize

from msgspec import Struct

from spamicity.mail.headers import Headers
from spamicity.mail.links import links_in
from spamicity.mail.parts import Part, read_parts

if TYPE_CHECKING:
    from spamicity.mail.html.text import Page

_PIECE = 512


class Reading(Struct, gc=False):
    headers: Headers
    text: str
    hidden: str  # Hidden by style, or in an alternative that clients pass over.
    links: list[str]
    markup: list[dict[str, dict[str, str | None]]]
    parts: list[Part]


def read(content: bytes) -> Reading:
    """`content` is a message in canonical form."""
    headers = Headers(content)
    parts = read_parts(headers)
    visible: list[str] = []
    hidden: list[str] = []
    links: list[str] = []
    markup: list[dict[str, dict[str, str | None]]] = []
    for part in parts:
        text = part.text
        if text is None:
            continue
        if part.media_type == "text/html":
            page = _html_reader()(text, sum([each.media_type == "text/html" for each in parts]))
            text = page.visible
            hidden.append(page.hidden)
            links += page.links
            markup.append(page.markup)
        (visible if part.shown else hidden).append(text)
    text = _composed("\n".join(visible))
    return Reading(headers, text, "\n".join(hidden), links + links_in(text), markup, parts)


@cache
def _html_reader() -> Callable[[str, int], "Page"]:
    from spamicity.mail.html.text import read_html  # Slow to import, and plain mail never needs it.

    return read_html


def _composed(text: str) -> str:
    """In pieces, as sorting a run of accents takes time by the square of its length."""
    if text.isascii():
        return text
    return "".join([normalize("NFC", text[start : start + _PIECE]) for start in range(0, len(text), _PIECE)])
