"""A message as its reader would meet it."""

import re
from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING
from unicodedata import normalize

import cython
from msgspec import Struct

from spamicity.message.fields import Field, Split, split_fields
from spamicity.message.parts import Part, read_parts

if TYPE_CHECKING:
    from spamicity.message.html import Page

_AFTER_SCHEME = re.compile(r"""://[^\s<>"']{1,300}""")
_PIECE = 512
_MOST_LINKS = cython.declare(cython.int, 1000)


class Reading(Struct, gc=False):
    fields: list[Field]
    text: str
    unseen: str  # Hidden by style, or in an alternative that clients pass over.
    links: list[str]
    markup: list[dict[str, dict[str, str | None]]]
    parts: list[Part]


def read(content: bytes | Split) -> Reading:
    """`content` is a message in canonical form."""
    if isinstance(content, bytes):
        fields, head_end = split_fields(content)
        content = Split(fields, content[head_end:])
    parts = read_parts(content.fields, content.body)
    seen: list[str] = []
    unseen: list[str] = []
    links: list[str] = []
    markup: list[dict[str, dict[str, str | None]]] = []
    for part in parts:
        text = part.text
        if text is None:
            continue
        if part.kind == "text/html":
            page = _html_reader()(text, sum([each.kind == "text/html" for each in parts]))
            text = page.visible
            unseen.append(page.hidden)
            links += page.links
            markup.append(page.markup)
        (seen if part.shown else unseen).append(text)
    text = _composed("\n".join(seen))
    return Reading(content.fields, text, "\n".join(unseen), links + _links_in(text), markup, parts)


@cache
def _html_reader() -> Callable[[str, int], "Page"]:
    from spamicity.message.html import read_html  # Slow to import, and plain mail never needs it.

    return read_html


@cython.cfunc
def _links_in(text: str) -> list[str]:
    """A plain search is several times faster than a pattern's."""
    links: list[str] = []
    at: cython.Py_ssize_t = text.find("://")
    while at >= 0 and len(links) < _MOST_LINKS:
        end: cython.Py_ssize_t = at + 1
        scheme = "https" if text.endswith("https", 0, at) else "http" if text.endswith("http", 0, at) else ""
        if scheme and (rest := _AFTER_SCHEME.match(text, at)):
            links.append(scheme + rest[0])
            end = rest.end()
        at = text.find("://", end)
    return links


@cython.cfunc
def _composed(text: str) -> str:
    """In pieces, as sorting a run of accents takes time by the square of its length."""
    if text.isascii():
        return text
    return "".join([normalize("NFC", text[start : start + _PIECE]) for start in range(0, len(text), _PIECE)])
