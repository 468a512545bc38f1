"""This module finds an HTML part's visible text, its hidden text and its links."""

import cython
from msgspec import Struct
from selectolax.lexbor import LexborHTMLParser, LexborNode

from spamicity.mail.html.budget import MAX_STEPS, Budget, UnknownStyles
from spamicity.mail.html.declarations import (
    MAX_STYLE_LENGTH,
    NO_STYLE,
    UNKNOWN_STYLE,
    Style,
    inline_style,
    merged,
)
from spamicity.mail.html.limits import ALIAS, limit_html
from spamicity.mail.html.sheets import styles_by_element
from spamicity.mail.html.styles import Appearance, box_style, default_style, restyled

Attributes = dict[str, str | None]

_CODE = frozenset(("script", "style"))
_SKIPPED = _CODE | frozenset(("template", "-comment", "-doctype"))
# Other tags, known or not, do not end a word: "Vi<b>ag</b>ra" is one.
_BREAKING = frozenset(
    """address article aside blockquote body br button caption center dd div dl dt fieldset figcaption
    figure footer form h1 h2 h3 h4 h5 h6 header hr img input li main marquee nav ol option p pre section
    select table td textarea th tr ul""".split()
)
_LINKING = frozenset(("href", "src", "action", "background"))
# These attributes change how an element is shown. Only some do so by their value.
_WITH_VALUE = frozenset(("color", "text", "bgcolor", "background"))
_PRESENTING = cython.declare(frozenset, _WITH_VALUE | {"hidden", "popover", "open", "href", "size"})
_RELEVANT = cython.declare(frozenset, _LINKING | _PRESENTING)
_MAX_NAME_LENGTH = 20  # A cache keeps the names of tags, and no known one is longer.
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
    name: str
    default: Style | None
    box: Style
    attributes: dict[str, str | None]

    def __init__(self, spelling: str, is_aliased: bool, markup: dict[str, Attributes]) -> None:
        name = spelling.removeprefix(ALIAS)
        self.is_read, self.is_breaking = spelling not in _SKIPPED, name in _BREAKING
        # A <b> would end an <svg>, but its alias does not.
        self.name = "" if is_aliased and name == "svg" else name[:_MAX_NAME_LENGTH]
        self.default, self.box = default_style(self.name), box_style(name)
        self.attributes = markup.setdefault(name, {}) if self.is_read else {}


def read_html(source: str, parts: int = 1) -> Page:
    """Read an HTML part. `parts` is the number of HTML parts in the message."""
    limited = limit_html(source.encode(errors="ignore"), parts)
    document = LexborHTMLParser(limited)
    is_aliased = f"<{ALIAS}".encode() in limited
    budget = Budget(MAX_STEPS // parts)
    try:
        sheets = document.tags("style")
        styles = styles_by_element(document, sheets, limited, is_aliased, budget) if sheets else {}
        return _walk(document, styles, is_aliased, budget)
    except UnknownStyles:
        return _walk(document, {}, is_aliased, None)


@cython.cfunc
def _walk(
    document: LexborHTMLParser, styles: dict[int, Style], is_aliased: bool, budget: Budget | None
) -> Page:
    """Walk the document in order. Without a budget the CSS is unknown, and might show any element."""
    visible: list[str] = []
    hidden: list[str] = []
    links: list[str] = []
    markup: dict[str, Attributes] = {}
    inline_styles: dict[str, Style] = {}
    # Each entry has an element, the appearance and legibility outside it, and whether it ends a word.
    open_elements: list[tuple[LexborNode, Appearance, bool, bool]] = []
    appearance = _PLAIN
    legible: cython.bint = True
    legible_within: cython.bint
    breaks: cython.bint
    tags: dict[str, _Tag] = {}
    tag: _Tag | None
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
                tag = tags[spelling] = _Tag(spelling, is_aliased, markup)
            if not tag.is_read and not (spelling in _CODE and _is_displayed(node, styles, budget)):
                node = node.next
                continue
            attributes: dict[str, str | None] = node.attributes
            default = tag.default
            style = styles.get(node.mem_id) if styles else None
            if attributes:
                tag.attributes.update(attributes)
                default = _default(tag, attributes, links)
                if budget is not None and (css := attributes.get("style")):
                    if (inline := inline_styles.get(css)) is None:
                        inline = inline_styles[css] = _inline(css, budget)
                    style = inline if style is None else merged(style, inline)
            if budget is None and spelling != "title":
                style = UNKNOWN_STYLE
            within, legible_within = appearance, legible
            if default is not None or style is not None:
                within, legible_within = restyled(appearance, default or tag.box, style or NO_STYLE)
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
def _is_displayed(code: LexborNode, styles: dict[int, Style], budget: Budget | None) -> bool:
    """Whether CSS makes a <script> or <style> show its source as text."""
    style = styles.get(code.mem_id, NO_STYLE)
    if budget is not None and (css := code.attributes.get("style")):
        style = merged(style, _inline(css, budget))
    is_in_head = code.parent is not None and code.parent.tag == "head"
    return not is_in_head and (style.normal | style.important).get("display", "none") != "none"


@cython.cfunc
def _default(tag: _Tag, attributes: dict[str, str | None], links: list[str]) -> Style | None:
    """Return the style that an element has without CSS, or None, and add its links to `links`."""
    presenting: tuple[tuple[str, str], ...] = ()
    name: str
    value: str | None
    for name, value in attributes.items():
        if name not in _RELEVANT:
            continue
        if value and name in _LINKING:
            links.append(value)
        if name in _PRESENTING:
            presenting += ((name, value[:30] if value and name in _WITH_VALUE else ""),)
    return default_style(tag.name, presenting) if presenting else tag.default


@cython.cfunc
def _inline(css: str, budget: Budget) -> Style:
    if len(css) > MAX_STYLE_LENGTH:
        return UNKNOWN_STYLE
    if len(css) > budget.left:  # A style takes up to a step for each character.
        raise UnknownStyles
    style = inline_style(css)
    budget.spend(style.steps)
    return style
