"""This module tells from an element's styles whether its text is legible. In doubt, it is."""

import re
from functools import lru_cache
from operator import sub
from typing import NamedTuple

from spamicity.mail.html.declarations import (
    EXTENTS,
    FAR,
    MIN_OPACITY,
    MIN_PIXELS,
    NO_STYLE,
    OFFSETS,
    UNKNOWN,
    Color,
    Style,
    Values,
    style_of,
)

_MIN_CONTRAST = 40  # Summed over red, green and blue.
_HEX_COLOR = re.compile(r"#[0-9a-fA-F]{3}|#?[0-9a-fA-F]{6}")


def _each(names: str, values: Values) -> dict[str, Values]:
    return dict.fromkeys(names.split(), values)


# This is the browser's own style sheet. "content" is for what no style sheet can change.
_OWN_FONT = {"font-size": "medium", "color": UNKNOWN}
_DEFAULTS = {
    **_each("title datalist rp dialog noframes", {"display": "none"}),
    **_each("noembed iframe video audio progress meter", {"content": "none"}),
    # A table starts afresh in quirks mode, and the client chooses the mode.
    **_each("table", _OWN_FONT),
    **_each("button select textarea", _OWN_FONT | {"background-color": UNKNOWN}),
    **_each("mark", {"color": UNKNOWN, "background-color": UNKNOWN}),
    **_each("details", {"content": "folded"}),
    **_each("summary", {"content": "unfolded"}),
    **_each("svg", {"content": "drawing", "effects": True}),
    **_each("text foreignObject", {"content": "caption"}),
    **_each("desc metadata", {"content": "description"}),
}
_BLOCKS = frozenset("div p center blockquote section article h1 h2 h3 h4 h5 h6 ul ol li pre".split())
_WITH_BACKGROUND = frozenset("body table thead tbody tfoot tr td th marquee".split())
_BLOCK = Style({"display": "block"}, {})
_COLOR_ATTRIBUTES = (("font", "color"), ("body", "text"))


class Appearance(NamedTuple):
    """This says how an element's text is drawn. A descendant can change all of it but `gone`."""

    gone: bool = False
    invisible: bool = False
    displaced: bool = False  # It is far off the page, or outside a box that clips it.
    folded: bool = False
    in_drawing: bool = False
    has_effects: bool = False
    size: float | None = None  # None follows the reader's own size, which browsers keep legible.
    color: Color | None = (0, 0, 0)  # None is transparent.
    background: Color = (255, 255, 255)

    @property
    def is_legible(self) -> bool:
        if self.gone or self.invisible or self.displaced or self.folded or self.in_drawing:
            return False
        if self.has_effects:
            return True
        if (self.size is not None and self.size < MIN_PIXELS) or self.color is None:
            return False
        return sum(map(abs, map(sub, self.color, self.background))) >= _MIN_CONTRAST or self.color == UNKNOWN


@lru_cache(maxsize=4096)
def default_style(tag: str, attributes: tuple[tuple[str, str], ...] = ()) -> Style | None:
    """Return the style that an element has without any CSS, if it has one."""
    values = dict(_DEFAULTS.get(tag, ()))
    given = dict(attributes)
    if "open" in given and tag in ("dialog", "details"):
        values = {"color": UNKNOWN, "position": "unknown"} if tag == "dialog" else {}
    for name, value in attributes:
        if name == "hidden" or (name == "popover" and "open" not in given):
            values["display"] = "none"
        elif (tag, name) == ("a", "href"):
            values["color"] = UNKNOWN
        elif (tag, name) == ("font", "size"):
            values["font-size"] = "medium"
        elif value and (tag, name) in _COLOR_ATTRIBUTES:
            values["color"] = _attribute_color(value)
        elif value and name == "bgcolor" and tag in _WITH_BACKGROUND:
            values["background-color"] = _attribute_color(value)
        elif value and name == "background" and tag in _WITH_BACKGROUND:
            values["background-image"] = True
    return Style(values, {}) if values else None


def box_style(tag: str) -> Style:
    """Return the default style that matters only to an element that has CSS."""
    return _BLOCK if tag in _BLOCKS else NO_STYLE


def _attribute_color(value: str) -> Color:
    if _HEX_COLOR.fullmatch(value):
        digits = value.removeprefix("#")
        red, green, blue = bytes.fromhex(digits if len(digits) == 6 else "".join(2 * each for each in digits))
        return red, green, blue
    return (
        style_of([f"background:{value}"]).normal["background-color"] if value.isalpha() else None
    ) or UNKNOWN


@lru_cache(maxsize=8192)
def restyled(outer: Appearance, default: Style, style: Style) -> tuple[Appearance, bool]:
    """Return the appearance within an element, and whether it is legible."""
    values = default.normal | style.normal | style.important
    get = values.get
    content = get("content")
    color = get("color", "inherit")
    visibility = get("visibility", "inherit")
    floats = get("position") in ("absolute", "fixed", "unknown")
    background = get("background-color") or (UNKNOWN if floats else outer.background)
    inner = Appearance(
        gone=outer.gone
        or "none" in (get("display"), content)
        or get("opacity", 1) < MIN_OPACITY
        or (outer.in_drawing and content == "description"),
        invisible=outer.invisible if visibility == "inherit" else visibility != "visible",
        displaced=_is_displaced(values, outer.displaced and not floats),
        folded=content == "folded" or (outer.folded and content != "unfolded"),
        in_drawing=content == "drawing" or (outer.in_drawing and content != "caption"),
        has_effects=outer.has_effects or "effects" in values,
        size=_size(get("font-size", (0, 1)), outer.size),
        color=outer.color if color == "inherit" else color,
        background=UNKNOWN if get("background-image") else background,
    )
    return inner, inner.is_legible


def _size(value: str | tuple[float, float], outer: float | None) -> float | None:
    if isinstance(value, str):
        return None
    pixels, ems = value
    if not ems:
        return pixels
    return None if outer is None else ems * outer


def _is_displaced(values: Values, is_within_displaced: bool) -> bool:
    if "effects" in values:
        return False
    get = values.get
    is_positioned = get("position") in ("relative", "absolute", "fixed")
    is_box = get("display", "inline") != "inline" or get("position") in ("absolute", "fixed")
    clips = is_box and get("overflow", "visible") != "visible" and "room" not in values
    if clips and any(get(name, FAR) < MIN_PIXELS for name in EXTENTS):
        return True
    offsets = [get(name, 0) for name in OFFSETS]
    if max(offsets) >= FAR or "room" in values:  # Either may bring the text back.
        return is_within_displaced and max(offsets) < FAR
    left, top, margin_left, _ = offsets
    return is_within_displaced or (is_positioned and min(left, top) < -FAR) or (is_box and margin_left < -FAR)
