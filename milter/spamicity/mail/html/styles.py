"""This module understands enough CSS to tell whether text is legible."""

import re
from functools import lru_cache
from operator import sub
from typing import NamedTuple

Color = tuple[int, int, int]
UNKNOWN: Color = (-1000, -1000, -1000)  # A picture, for example. It contrasts with every color.

MAX_STYLE_LENGTH = 2000
MAX_SHEET_LENGTH = 30_000
_MAX_DECLARED = 100_000  # Characters of declarations in a sheet, counted once for each selector.
_MIN_CONTRAST = 40  # Summed over red, green and blue.

_DECLARATION = re.compile(r"(?<![\w-])([a-z-]{3,20})\s*:\s*([^;!]*)")
_NUMBER = re.compile(r"(-?\d{1,9}(?:\.\d*)?|-?\.\d+)(p[xt]|r?em|%)?")
_RGB = re.compile(r"rgba?\(\s*(\d{1,3})[\s,]+(\d{1,3})[\s,]+(\d{1,3})[\s,/]*([\d.]*)")
_HEX = re.compile(r"#?([0-9a-f]{6}|[0-9a-f]{3})\b")  # `\d` would take other scripts' digits too.
_COMMENT = re.compile(r"/\*.*?(?:\*/|$)|<!--|-->", re.DOTALL)
_BRACE = re.compile(r"([{}])")
_SIMPLE_SELECTOR = re.compile(r"[a-z\d]*([.#][\w-]+)|[a-z\d]+")
_PIXELS = {"em": 16.0, "rem": 16.0, "%": 0.16}
_NAMED = {"white": (255, 255, 255), "black": (0, 0, 0)}
_NO_COLOR = ("", "none", "inherit", "initial", "transparent")
# An element is gone if one of these properties is below its minimum.
_MIN_SIZES = {
    "opacity": 0.05,
    **dict.fromkeys(("left", "top", "margin-left", "margin-top", "text-indent"), -900),
}
_MIN_IF_CLIPPED = _MIN_SIZES | dict.fromkeys(("height", "max-height", "width", "max-width"), 2)


class Appearance(NamedTuple):
    """This says how an element's text is drawn. A descendant can change all of it but `gone`."""

    gone: bool = False
    tiny: bool = False
    color: Color | None = (0, 0, 0)  # None is transparent.
    background: Color = (255, 255, 255)

    @property
    def is_legible(self) -> bool:
        if self.gone or self.tiny or self.color is None:
            return False
        return sum(map(abs, map(sub, self.color, self.background))) >= _MIN_CONTRAST or self.color == UNKNOWN


@lru_cache(maxsize=4096)
def restyled(appearance: Appearance, style: str) -> tuple[Appearance, bool]:
    """Return the appearance within an element with these declarations, and whether it is legible."""
    gone, tiny, color, background = appearance
    declared = {name: value.strip() for name, value in _DECLARATION.findall(style.lower())}
    for name, value in declared.items():
        if name == "color" and value != "inherit":
            color = None if value == "transparent" else _color(value)
        elif name in ("background", "background-color", "background-image") and value not in _NO_COLOR:
            background = UNKNOWN if "url(" in value or "gradient(" in value else _color(value) or background
        elif name == "font-size":
            tiny = _size(value) < 2
    appearance = Appearance(gone or _removes(declared), tiny, color, background)
    return appearance, appearance.is_legible


@lru_cache(maxsize=32)
def simple_rules(sheet: str) -> dict[str, str]:
    """Return the declarations for each `tag`, `.class` and `#id`. Those under `@media` are left out.

    The cache keeps `sheet`, so it must be cut to MAX_SHEET_LENGTH first.
    """
    rules: dict[str, str] = {}
    pieces = _BRACE.split(_COMMENT.sub("", sheet.lower()))
    depth = declared = 0
    selectors = ""
    for text, brace in zip(pieces[::2], pieces[1::2], strict=False):
        if brace == "{":
            selectors = "" if depth else text.rpartition(";")[2]
        elif selectors:
            for selector in selectors.split(",", 50):
                if simple := _SIMPLE_SELECTOR.fullmatch(selector.strip()[:100]):
                    name = simple[1] or simple[0]
                    rules[name] = f"{rules.get(name, '')}{text[:MAX_STYLE_LENGTH]};"[-MAX_STYLE_LENGTH:]
                    declared += len(text)
                    if declared > _MAX_DECLARED:
                        return rules
            selectors = ""
        depth = max(0, depth + (1 if brace == "{" else -1))
    return rules


def _removes(declared: dict[str, str]) -> bool:
    if declared.get("display") == "none" or declared.get("visibility") in ("hidden", "collapse"):
        return True
    minimum = _MIN_IF_CLIPPED if declared.get("overflow") == "hidden" else _MIN_SIZES
    return any(_size(declared[name]) < minimum[name] for name in declared.keys() & minimum.keys())


def _size(value: str) -> float:
    """Return the rough size in pixels. A keyword is of ordinary size."""
    number = _NUMBER.match(value)
    return float(number[1]) * _PIXELS.get(number[2], 1) if number else 16


def _color(value: str) -> Color | None:
    if rgb := _RGB.match(value):
        return None if rgb[4] and _size(rgb[4]) < 0.05 else (int(rgb[1]), int(rgb[2]), int(rgb[3]))
    if digits := _HEX.match(value):
        six_digits = digits[1] if len(digits[1]) == 6 else "".join(2 * digit for digit in digits[1])
        red, green, blue = bytes.fromhex(six_digits)
        return red, green, blue
    return _NAMED.get(value, UNKNOWN)
