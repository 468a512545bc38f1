"""This module reads a document's style sheets, and finds the style that they give each element."""

import re
from functools import lru_cache
from operator import attrgetter
from typing import NamedTuple

from selectolax.lexbor import LexborHTMLParser, LexborNode

from spamicity.mail.html.budget import Budget, UnknownStyles
from spamicity.mail.html.declarations import NO_STYLE, Style, doubted, merged, style_of
from spamicity.mail.html.selectors import MAX_SELECTORS_LENGTH, Matcher, Selector, parse_selectors
from spamicity.mail.html.syntax import SPACE, statements, steps_to_cut

MAX_SHEET_LENGTH = 60_000
_ABOVE_ALL = 10**12  # A doubtful rule's specificity is unknown too.
_STEPS_FOR_A_SHEET = 10
_ALWAYS = ("", "all", "screen", "only screen")
_HTML_COMMENT_MARKS = re.compile(r"(?:<!--|-->|/\*\*/|[ \t\r\n\f])*")
_WITHOUT_RULES = re.compile(r"@(?:font-face|page|list|(?:-\w+-)?keyframes|media\s+print$)", re.IGNORECASE)


class Rule(NamedTuple):
    """A Rule gives a style to what one selector matches."""

    specificity: int
    selector: Selector
    style: Style


class _Block(NamedTuple):
    prelude: str
    is_ignored: bool
    is_doubtful: bool
    declarations: list[str]


def styles_by_element(
    document: LexborHTMLParser, sheets: list[LexborNode], source: bytes, is_aliased: bool, budget: Budget
) -> dict[int, Style]:
    """Return the styles by `mem_id`. With aliases, the tree may differ from the one that a client builds."""
    rules: list[Rule] = []
    limit = budget.left
    for sheet in sheets:
        css, attributes = sheet.text(deep=False), sheet.attributes
        media = (attributes.get("media") or "").strip(SPACE).lower()
        if media == "print":
            continue
        if len(css) > MAX_SHEET_LENGTH:
            raise UnknownStyles
        is_doubtful = media not in _ALWAYS or (attributes.get("type") or "text/css").lower() != "text/css"
        found, steps = sheet_rules(css, is_doubtful or "title" in attributes, is_aliased, limit)
        budget.spend(steps)
        rules += found
    styles: dict[int, Style] = {}
    matcher = Matcher(document, source, budget)
    for _, selector, style in sorted(rules, key=attrgetter("specificity")):
        for element in matcher.matches(selector):
            styles[element] = merged(styles.get(element, NO_STYLE), style)
    return styles


@lru_cache(maxsize=64)
def sheet_rules(css: str, is_doubtful: bool, is_aliased: bool, limit: float) -> tuple[list[Rule], float]:
    """Return the rules that bear on visibility, and the steps that they took, which must be within `limit`.

    A rule that applies only on some screens or in some clients is doubtful: it can show text, not hide it.
    """
    budget = Budget(limit)
    budget.spend(_STEPS_FOR_A_SHEET + steps_to_cut(css))
    rules: list[Rule] = []
    blocks = [_Block("@", False, is_doubtful, [])]
    follows_junk = False  # A browser takes the junk for a part of the next selector.
    for text, end in statements(css):
        outer = blocks[-1]
        if len(blocks) == 1:
            text = text[_HTML_COMMENT_MARKS.match(text).end() :]  # type: ignore[union-attr]
        is_in_rule = not outer.prelude.startswith("@")
        if end == "{":
            budget.spend(1)
            is_conditional = text.startswith("@") and text.lower().removeprefix("@media ") not in _ALWAYS
            if (
                is_in_rule
            ):  # Nesting is not followed: the inner rule may match wherever its own selector does.
                blocks[-1] = outer = outer._replace(is_doubtful=True)
                text = outer.prelude if text.startswith("@") else text
            is_ignored = outer.is_ignored or bool(_WITHOUT_RULES.match(text))
            blocks.append(_Block(text, is_ignored, outer.is_doubtful or is_conditional or follows_junk, []))
            follows_junk = False
            continue
        if is_in_rule:
            outer.declarations.append(text)
        elif len(blocks) == 1 or end == ";":
            follows_junk |= end == "}" or not text.startswith("@")
        while end != ";" and len(blocks) > 1:
            rules += _rules_of(blocks.pop(), is_aliased, budget)
            if end:
                break
    return rules, limit - budget.left


def _rules_of(block: _Block, is_aliased: bool, budget: Budget) -> list[Rule]:
    if block.is_ignored:
        return []
    style = style_of(block.declarations, budget=budget)
    if not style.normal and not style.important:
        return []
    if len(block.prelude) > MAX_SELECTORS_LENGTH:
        raise UnknownStyles
    selectors, steps = parse_selectors(block.prelude)
    budget.spend(steps)
    return [
        Rule(_ABOVE_ALL, selector, doubted(style))
        if block.is_doubtful or not selector.is_exact or (is_aliased and selector.is_structural)
        else Rule(selector.specificity, selector, style)
        for selector in selectors
    ]
