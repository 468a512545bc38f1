"""This module finds an HTML part's visible text, its hidden text and its links."""

import cython
from msgspec import Struct
from selectolax.lexbor import LexborHTMLParser, LexborNode

from spamicity.mail.html.limits import ALIAS, limit_html
from spamicity.mail.html.styles import MAX_SHEET_LENGTH, MAX_STYLE_LENGTH, Appearance, restyled, simple_rules

Attributes = dict[str, str | None]

_SKIPPED = frozenset(("script", "style", "template", "-comment", "-doctype"))
# Other tags, known or not, do not end a word: "Vi<b>ag</b>ra" is one.
_BREAKING = frozenset(
    """address article aside blockquote body br button caption center dd div dl dt fieldset figcaption
    figure footer form h1 h2 h3 h4 h5 h6 header hr img input li main marquee nav ol option p pre section
    select table td textarea th tr ul""".split()
)
_LINKING = frozenset(("href", "src", "action", "background"))
# The attributes that are older spellings of a style.
_AS_STYLE = {"color": "color:", "text": "color:", "bgcolor": "background:", "background": "background:url("}
_RELEVANT = cython.declare(frozenset, frozenset((*_LINKING, *_AS_STYLE, "hidden", "style", "class", "id")))
_MAX_CLASSES = 10
_MAX_SHEETS = 200
_MAX_STYLING = 500_000  # Characters. Past it, only the end of each style is read.
_MAX_STYLE_LENGTH = cython.declare(cython.int, MAX_STYLE_LENGTH)
_PLAIN = Appearance()


class Page(Struct, gc=False):
    """A Page is what was found in one HTML part."""

    visible: str
    hidden: str
    links: list[str]
    markup: dict[str, Attributes]  # Each tag, with all the attributes that it has anywhere.


@cython.final
@cython.cclass
class _Tag:
    """A _Tag has what holds for all of a page's elements of one name."""

    is_read: cython.bint
    is_breaking: cython.bint
    is_link: cython.bint
    is_title: cython.bint
    rule: str
    attributes: dict[str, str | None]

    def __init__(self, spelling: str, rules: dict[str, str], markup: dict[str, Attributes]) -> None:
        name = spelling.removeprefix(ALIAS)
        self.is_read, self.is_breaking = spelling not in _SKIPPED, name in _BREAKING
        self.is_link, self.is_title = name == "a", name == "title"
        self.rule = rules.get(name, "")
        self.attributes = markup.setdefault(name, {}) if self.is_read else {}


def read_html(source: str, parts: int = 1) -> Page:
    """Walk the document in order. `parts` is the number of HTML parts in the message."""
    visible: list[str] = []
    hidden: list[str] = []
    links: list[str] = []
    markup: dict[str, Attributes] = {}
    document = LexborHTMLParser(limit_html(source.encode(errors="ignore"), parts))
    sheets = document.tags("style")
    rules = simple_rules(_joined(sheets[: _MAX_SHEETS // parts + 1])) if sheets else {}
    # Each entry has an element, the appearance and legibility outside it, and whether it ends a word.
    open_elements: list[tuple[LexborNode, Appearance, bool, bool]] = []
    appearance = _PLAIN
    legible: cython.bint = True
    legible_within: cython.bint
    breaks: cython.bint
    tags: dict[str, _Tag] = {}
    tag: _Tag | None
    styling_left: cython.int = _MAX_STYLING // parts
    node = document.root
    while node is not None or open_elements:
        breaks = False
        if node is None:
            node, appearance, legible, breaks = open_elements.pop()
        elif (text := node.text_content) is not None:
            (visible if legible else hidden).append(text)
        else:
            spelling = node.tag or ""
            if (tag := tags.get(spelling)) is None:
                tag = tags[spelling] = _Tag(spelling, rules, markup)
            if not tag.is_read:
                node = node.next
                continue
            attributes: dict[str, str | None] = node.attributes
            if attributes:
                tag.attributes.update(attributes)
            within, legible_within = appearance, legible
            if style := _style(tag, attributes, rules, links):
                styling_left -= len(style)
                within, legible_within = restyled(appearance, style if styling_left > 0 else style[-40:])
            breaks = tag.is_breaking and (legible_within or not within[0])
            if (child := node.first_child) is not None:
                if breaks or (legible and not legible_within):
                    (visible if legible_within else hidden).append("\n")
                open_elements.append((node, appearance, legible, breaks))
                node, appearance, legible = child, within, legible_within
                continue
        if breaks:
            (visible if legible else hidden).append("\n")
        node = node.next
    return Page("".join(visible), "".join(hidden), links, markup)


@cython.cfunc
def _joined(sheets: list[LexborNode]) -> str:
    """Join style sheets up to the limit. In SVG they can nest, and each repeats all those within it."""
    text = ""
    for sheet in sheets:
        text += sheet.text()
        if len(text) >= MAX_SHEET_LENGTH:
            break
    return text[:MAX_SHEET_LENGTH]


@cython.cfunc
def _style(tag: _Tag, attributes: dict[str, str | None], rules: dict[str, str], links: list[str]) -> str:
    """Return an element's declarations, the strongest last, and add its links to `links`."""
    older: str = ""
    named: str = ""
    inline: str = ""
    name: str
    value: str | None
    for name, value in attributes.items():
        if name not in _RELEVANT:
            continue
        if name == "hidden":
            older += "display:none;"
        elif not value:
            continue
        elif name == "style":
            inline = value
        elif name in _AS_STYLE:
            older += f"{_AS_STYLE[name]}{value[:30]};"
        elif rules and name in ("class", "id"):
            for each in value.lower().split(None, _MAX_CLASSES):
                named += rules.get(("#" if name == "id" else ".") + each, "")
        if value and name in _LINKING:
            links.append(value)
    if tag.is_title:
        return "display:none"
    if tag.is_link and "href" in attributes:
        older += "color:#00e;"
    style: str = older + tag.rule + named + inline
    return style[-_MAX_STYLE_LENGTH:] if len(style) > _MAX_STYLE_LENGTH else style
