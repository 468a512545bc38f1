"""What a reader sees of an HTML part, what is hidden from them, and where it links."""

import cython
from msgspec import Struct
from selectolax.lexbor import LexborHTMLParser, LexborNode

from spamicity.mail.html.limits import ALIAS, limit_html
from spamicity.mail.html.styles import MAX_SHEET, MAX_STYLE_LENGTH, Look, restyled, simple_rules

Attributes = dict[str, str | None]

_UNREAD = frozenset(("script", "style", "template", "-comment", "-doctype"))
# Other tags, known or not, do not end a word: "Vi<b>ag</b>ra" is one.
_BREAKING = frozenset(
    """address article aside blockquote body br button caption center dd div dl dt fieldset figcaption
    figure footer form h1 h2 h3 h4 h5 h6 header hr img input li main marquee nav ol option p pre section
    select table td textarea th tr ul""".split()
)
_LINKING = frozenset(("href", "src", "action", "background"))
# The attributes that are older spellings of a style.
_AS_STYLE = {"color": "color:", "text": "color:", "bgcolor": "background:", "background": "background:url("}
_HEEDED = cython.declare(frozenset, frozenset((*_LINKING, *_AS_STYLE, "hidden", "style", "class", "id")))
_MAX_CLASSES = 10
_MAX_SHEETS = 200
_MAX_STYLING = 500_000  # Characters. Past it, only the end of each style is read.
_MAX_STYLE_LENGTH = cython.declare(cython.int, MAX_STYLE_LENGTH)
_PLAIN = Look()


class Page(Struct, gc=False):
    visible: str
    hidden: str
    links: list[str]
    markup: dict[str, Attributes]  # Each tag, with all the attributes that it has anywhere.


@cython.final
@cython.cclass
class _Tag:
    """What holds for all of a page's elements of one name."""

    is_read: cython.bint
    is_breaking: cython.bint
    is_link: cython.bint
    is_title: cython.bint
    rule: str
    attributes: dict[str, str | None]

    def __init__(self, spelling: str, rules: dict[str, str], markup: dict[str, Attributes]) -> None:
        name = spelling.removeprefix(ALIAS)
        self.is_read, self.is_breaking = spelling not in _UNREAD, name in _BREAKING
        self.is_link, self.is_title = name == "a", name == "title"
        self.rule = rules.get(name, "")
        self.attributes = markup.setdefault(name, {}) if self.is_read else {}


def read_html(source: str, parts: int = 1) -> Page:
    """`parts` is the number of HTML parts in the message."""
    visible: list[str] = []
    hidden: list[str] = []
    links: list[str] = []
    markup: dict[str, Attributes] = {}
    document = LexborHTMLParser(limit_html(source.encode(errors="ignore"), parts))
    sheets = document.tags("style")
    rules = simple_rules(_joined(sheets[: _MAX_SHEETS // parts + 1])) if sheets else {}
    # For each open element: the element, the look and legibility outside it, and whether it ends a word.
    open_elements: list[tuple[LexborNode, Look, bool, bool]] = []
    look = _PLAIN
    legible: cython.bint = True
    legible_within: cython.bint
    breaks: cython.bint
    tags: dict[str, _Tag] = {}
    styling_left: cython.int = _MAX_STYLING // parts
    node = document.root
    while node is not None or open_elements:
        breaks = False
        if node is None:
            node, look, legible, breaks = open_elements.pop()
        elif (text := node.text_content) is not None:
            (visible if legible else hidden).append(text)
        else:
            tag: _Tag = _tag_of(node.tag or "", tags, rules, markup)
            if not tag.is_read:
                node = node.next
                continue
            attributes: dict[str, str | None] = node.attributes
            if attributes:
                tag.attributes.update(attributes)
            within, legible_within = look, legible
            if style := _style(tag, attributes, rules, links):
                styling_left -= len(style)
                within, legible_within = restyled(look, style if styling_left > 0 else style[-40:])
            breaks = tag.is_breaking and (legible_within or not within[0])
            if (child := node.first_child) is not None:
                if breaks or (legible and not legible_within):
                    (visible if legible_within else hidden).append("\n")
                open_elements.append((node, look, legible, breaks))
                node, look, legible = child, within, legible_within
                continue
        if breaks:
            (visible if legible else hidden).append("\n")
        node = node.next
    return Page("".join(visible), "".join(hidden), links, markup)


@cython.cfunc
def _joined(sheets: list[LexborNode]) -> str:
    """It stops at the limit, as sheets can be nested in SVG, and each then repeats all those within it."""
    text = ""
    for sheet in sheets:
        text += sheet.text()
        if len(text) >= MAX_SHEET:
            break
    return text[:MAX_SHEET]


@cython.cfunc
def _tag_of(
    spelling: str, tags: dict[str, _Tag], rules: dict[str, str], markup: dict[str, Attributes]
) -> _Tag:
    if (tag := tags.get(spelling)) is None:
        tag = tags[spelling] = _Tag(spelling, rules, markup)
    return tag


@cython.cfunc
def _style(tag: _Tag, attributes: dict[str, str | None], rules: dict[str, str], links: list[str]) -> str:
    """The declarations that hold for an element, the strongest last. Its links are noted on the way."""
    older: str = ""
    named: str = ""
    inline: str = ""
    name: str
    value: str | None
    for name, value in attributes.items():
        if name not in _HEEDED:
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
