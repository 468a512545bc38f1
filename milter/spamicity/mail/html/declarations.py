"""This module reads the CSS declarations that bear on whether text is seen.

A value that is not understood, such as `var(--x)`, becomes the one in REVEALING.
"""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

from tinycss2 import parse_one_declaration
from tinycss2.color4 import parse_color

from spamicity.mail.html.budget import Budget
from spamicity.mail.html.syntax import statements, steps_to_cut, steps_to_tokenize

Color = tuple[int, int, int]
Values = dict[str, Any]
Token = Any

UNKNOWN: Color = (-1000, -1000, -1000)  # A picture, for example. It contrasts with every color.
MIN_PIXELS = 2
MIN_OPACITY = 0.05
FAR = 900  # Pixels.
MAX_STYLE_LENGTH = 2000
_MAX_DECLARATION_LENGTH = 200

OFFSETS = ("left", "top", "margin-left", "margin-top")
EXTENTS = ("height", "max-height", "width", "max-width")
# These can show text whatever its size and color.
_EFFECTS = """text-shadow transform scale zoom filter background-clip -webkit-background-clip
    -webkit-text-fill-color -webkit-text-stroke -webkit-text-stroke-width -webkit-transform""".split()
# These can give a box room although its height or width is 0.
_ROOM = "padding padding-top padding-bottom padding-left padding-right min-height min-width".split()
REVEALING: Values = {
    "display": "inline",
    "visibility": "visible",
    "opacity": 1,
    "overflow": "visible",
    "position": "unknown",
    "font-size": "medium",  # Or a pair: so many pixels, plus so many times the parent's size.
    "color": UNKNOWN,
    "background-color": UNKNOWN,
    "background-image": True,
    "effects": True,
    "room": True,
    **dict.fromkeys((*OFFSETS, *EXTENTS), FAR),
}
_SETS = {name: (name,) for name in REVEALING if name not in ("effects", "room")} | {
    "font": ("font-size",),
    "background": ("background-color", "background-image"),
    "margin": ("margin-left", "margin-top"),
    "inset": ("left", "top"),
    **dict.fromkeys(_EFFECTS, ("effects",)),
    **dict.fromkeys(_ROOM, ("room",)),
    **dict.fromkeys(("all", "animation", "animation-name", "-webkit-animation"), tuple(REVEALING)),
}
_KEYWORDS = {
    "display": ("none", "block", "inline-block", "flex", "grid"),
    "visibility": ("hidden", "collapse", "inherit"),
    "overflow": ("hidden", "clip"),
    "position": ("static", "relative", "absolute", "fixed"),
}
# The viewport's units are for a large screen, on which text is largest.
_PIXELS = {"px": 1, "pt": 4 / 3, "pc": 16, "in": 96, "cm": 37.8, "mm": 3.78, "q": 0.945}
_PIXELS |= dict.fromkeys(("vw", "vh", "vmin", "vmax"), 20)
_EMS = {"em": 1, "ex": 0.5, "ch": 0.5}
_BEFORE_FONT_SIZE = frozenset(("normal", "italic", "bold", "small-caps"))
_NAME = re.compile(r"[\w-]*\\?")


class Style:
    """A Style has the values that some declarations give. It never changes, so caches know it by identity."""

    __slots__ = ("important", "normal", "steps")

    def __init__(self, normal: Values, important: Values, steps: float = 0) -> None:
        self.normal, self.important, self.steps = normal, important, steps


NO_STYLE = Style({}, {})
UNKNOWN_STYLE = Style({}, REVEALING)


@lru_cache(maxsize=4096)
def merged(weaker: Style, stronger: Style) -> Style:
    return Style(weaker.normal | stronger.normal, weaker.important | stronger.important)


@lru_cache(maxsize=4096)
def inline_style(css: str) -> Style:
    """Read a `style` attribute. The cache keeps it, so it must be within MAX_STYLE_LENGTH."""
    found = list(statements(css))
    style = style_of([text for text, _ in found], steps_to_cut(css))
    return doubted(style) if any(end in ("{", "}") for _, end in found) else style


def style_of(declarations: Iterable[str], steps: float = 0, budget: Budget | None = None) -> Style:
    """Read declarations, the strongest last. The style's steps include `steps`."""
    normal: Values = {}
    important: Values = {}
    for text in declarations:
        name = _NAME.match(text)[0].lower()  # type: ignore[index]
        if name in _SETS or name.endswith("\\"):
            values, is_important, cost = _declaration(text[: _MAX_DECLARATION_LENGTH + 1])
            (important if is_important else normal).update(values)
            steps += cost
            if budget:
                budget.spend(cost)
    return Style(normal, important, steps)


def doubted(style: Style) -> Style:
    """Return a style that may or may not apply as one that can show text, but cannot hide it."""
    normal, important = (
        {name: REVEALING[name] for name, value in values.items() if not _only_hides(name, value)}
        for values in (style.normal, style.important)
    )
    return Style(normal, important, style.steps)


def _only_hides(name: str, value: object) -> bool:
    return value in (0, None, "none", "hidden", "collapse", (0, 0)) and name not in OFFSETS


@lru_cache(maxsize=8192)
def _declaration(text: str) -> tuple[Values, bool, int]:
    """Return the values that a declaration gives, whether it is important, and the steps that it takes."""
    steps = steps_to_tokenize(text)
    try:
        parsed = parse_one_declaration(text, skip_comments=True)
    except UnicodeEncodeError:  # The tokenizer fails on an escaped surrogate.
        return REVEALING, True, steps
    is_cut = len(text) > _MAX_DECLARATION_LENGTH
    if parsed.type != "declaration" or parsed.lower_name not in _SETS:
        return REVEALING if is_cut else {}, True, steps
    name = parsed.lower_name
    tokens = [token for token in parsed.value if token.type != "whitespace"]
    revealing = {each: REVEALING[each] for each in _SETS[name]}
    if is_cut or len(revealing) == len(REVEALING):  # An animation overrides the style attribute.
        return revealing, True, steps
    try:
        return _values(name, tokens), parsed.important, steps
    except (ValueError, LookupError, ArithmeticError, NotImplementedError):
        return revealing, parsed.important, steps


def _values(name: str, tokens: list[Token]) -> Values:
    """Return what a declaration sets. Raise an error if its value is not understood."""
    if not tokens:
        return {}
    if name == "font":
        return {"font-size": _size_in_font(tokens)}
    if name in _ROOM:
        return {"room": True} if any(map(_pixels, tokens)) else {}
    if name == "margin":
        top, *others = map(_pixels, tokens)
        return {"margin-top": top, "margin-left": (top, *others)[(0, 1, 1, 3)[len(others)]]}
    [token] = tokens
    word = _word(token)
    if word in _KEYWORDS.get(name, ()):
        return {name: word}
    if name == "font-size":
        return {name: _font_size(token)}
    if name == "color":
        return {name: "inherit" if word in ("inherit", "unset", "currentcolor") else _color(token)}
    if name == "background-color":
        return {name: _color(token)}
    if name == "background":
        return {"background-color": None if word == "none" else _color(token), "background-image": False}
    if name == "background-image" and word == "none":
        return {name: False}
    if name == "opacity" and token.type in ("number", "percentage"):
        return {name: token.value / (100 if token.type == "percentage" else 1)}
    if name in OFFSETS or (name in EXTENTS and _pixels(token) >= 0):
        return {name: _pixels(token)}
    if name in _EFFECTS and word == "none":
        return {}
    raise ValueError(name)


def _word(token: Token) -> str:
    return token.lower_value if token.type == "ident" else ""


def _pixels(token: Token) -> float:
    if token.type == "dimension":
        return float(token.value * (16 if token.lower_unit == "em" else _PIXELS[token.lower_unit]))
    if token.type in ("number", "percentage") and token.value == 0:
        return 0
    raise ValueError(token.type)


def _font_size(token: Token) -> tuple[float, float]:
    if _word(token) in ("inherit", "unset", "smaller", "larger"):
        return 0, 1
    size: tuple[float, float]
    if token.type == "percentage":
        size = 0, token.value / 100
    elif token.type == "dimension" and token.lower_unit in _EMS:
        size = 0, token.value * _EMS[token.lower_unit]
    elif token.type == "dimension" and token.value == 0:
        size = 0, 0
    else:
        size = _pixels(token), 0
    if min(size) < 0:
        raise ValueError(size)
    return size


def _size_in_font(tokens: list[Token]) -> tuple[float, float]:
    """Return the size in the `font` shorthand. Clients differ on one without a family."""
    while _word(tokens[0]) in _BEFORE_FONT_SIZE or (tokens[0].type == "number" and tokens[0].value >= 1):
        tokens = tokens[1:]
    family = tokens[3:] if tokens[1:2] == ["/"] else tokens[1:]
    is_list = all(token.type in ("ident", "string") or token == "," for token in family)
    if not family or not is_list or "," in (family[0], family[-1]):
        raise ValueError(family)
    return _font_size(tokens[0])


def _color(token: Token) -> Color | None:
    """Return the color, or None for a transparent one."""
    color = parse_color(token)
    if color is None or isinstance(color, str):
        return UNKNOWN
    if color.alpha < MIN_OPACITY:
        return None
    if color.alpha < 1:
        return UNKNOWN
    red, green, blue = (round(255 * min(1, max(0, each or 0))) for each in color.to("srgb").coordinates)
    return red, green, blue
