"""What a reader sees of an HTML part, what is hidden from them, and where it links."""

import re
from functools import lru_cache
from typing import NamedTuple

import cython
from selectolax.lexbor import LexborHTMLParser, LexborNode

Attributes = dict[str, str | None]

_UNREAD = frozenset(("script", "style", "template", "-comment", "-doctype"))
# Other tags, known or not, do not end a word: "Vi<b>ag</b>ra" is one.
_BREAKING = frozenset(
    """address article aside blockquote body br button caption center dd div dl dt fieldset figcaption
    figure footer form h1 h2 h3 h4 h5 h6 header hr img input li main marquee nav ol option p pre section
    select table td textarea th tr ul""".split()
)
_LINKING = frozenset(("href", "src", "action", "background"))
_HIDING = re.compile(
    r"(?<![\w-])(?:display\s*:\s*none|visibility\s*:\s*hidden|opacity\s*:\s*0(?:\.0*)?(?![.\d]))"
)
_FONT_SIZE = re.compile(r"font-size\s*:\s*(?:([01](?:\.\d*)?p[xt]|0(?![.\d]))|\w)")
_LONGEST_STYLE = 2000

_SEEN = cython.declare(cython.int, 0)
_TINY = cython.declare(cython.int, 1)  # A descendant can set a readable size again.
_HIDDEN = cython.declare(cython.int, 2)


class Page(NamedTuple):
    visible: str
    hidden: str
    links: list[str]
    markup: dict[str, Attributes]  # Each tag, with all the attributes that it has anywhere.


def read_html(source: str) -> Page:
    visible: list[str] = []
    hidden: list[str] = []
    links: list[str] = []
    markup: dict[str, Attributes] = {}
    # For each open element: the element, the state outside it, and whether its end breaks a word.
    open_elements: list[tuple[LexborNode, int, bool]] = []
    state: cython.int = _SEEN
    inner: cython.int
    breaks: cython.bint
    node = LexborHTMLParser(source).root
    while node is not None or open_elements:
        breaks = False
        if node is None:
            node, state, breaks = open_elements.pop()
        elif (text := node.text_content) is not None:
            (hidden if state else visible).append(text)
        elif (tag := node.tag or "") not in _UNREAD:
            attributes: Attributes = node.attributes
            inner = _HIDDEN if tag == "title" else _state_within(attributes, state, links)
            known: Attributes = markup.setdefault(tag, attributes)
            if attributes:
                known.update(attributes)
            breaks = tag in _BREAKING and inner != _HIDDEN
            if (child := node.first_child) is not None:
                if breaks or inner != state:
                    (hidden if inner else visible).append("\n" if breaks or inner else "")
                open_elements.append((node, state, breaks))
                node, state = child, inner
                continue
        if breaks:
            (hidden if state else visible).append("\n")
        node = node.next
    return Page("".join(visible), "".join(hidden), links, markup)


@cython.cfunc
def _state_within(attributes: Attributes, state: cython.int, links: list[str]) -> cython.int:
    name: str
    value: str | None
    for name, value in attributes.items():
        if name == "hidden":
            state = _HIDDEN
        elif value and name in _LINKING:
            links.append(value)
        elif value and name == "style" and state != _HIDDEN:
            styled = _state_by_style(value[:_LONGEST_STYLE])
            state = state if styled is None else styled
    return state


@lru_cache(maxsize=2048)
def _state_by_style(style: str) -> int | None:
    style = style.lower()
    if _HIDING.search(style):
        return _HIDDEN
    size = _FONT_SIZE.search(style)
    return size and (_TINY if size[1] else _SEEN)
