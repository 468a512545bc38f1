"""This module draws small SVG plots for inlining in a page. Their colours come from page/base.css."""

from bisect import bisect
from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate
from math import ceil, floor, log10
from typing import NamedTuple

from markupsafe import Markup

_WIDTH, _HEIGHT = 440, 260
_LEFT, _RIGHT, _TOP, _BOTTOM = 58, 424, 24, 216

Point = tuple[float, float]
Series = tuple[str, str, dict[float, float]]  # A name, a CSS class, and the height at each x.


class Axis(NamedTuple):
    """An axis maps a range of values to a side of the plot."""

    title: str
    low: float
    high: float
    ticks: Sequence[tuple[float, str]]
    scale: Callable[[float], float] = float

    def coordinate(self, value: float, start: float, end: float) -> float:
        """Return the coordinate of a value. What lies beyond the axis is drawn at its end."""
        low, high, at = map(self.scale, (self.low, self.high, min(max(value, self.low), self.high)))
        return round(start + (end - start) * (at - low) / (high - low), 1)


def integer_axis(title: str, low: float, high: float, unit: str = "") -> Axis:
    """Return an axis with about five ticks, at round whole numbers."""
    least = max(1, (high - low) / 5)
    step = next(step for factor in (1, 2, 5, 10) if (step := factor * 10 ** floor(log10(least))) >= least)
    first = floor(low / step)
    values = [step * at for at in range(first, max(ceil(high / step), first + 1) + 1)]
    return Axis(title, values[0], values[-1], [(value, _short(value) + unit) for value in values])


def percent_axis(title: str, least: float) -> Axis:
    """Return a logarithmic axis, from the power of ten below `least` to 100%."""
    values = [10.0**power for power in range(min(-1, floor(log10(least))), 1)]
    return Axis(title, values[0], 1, [(value, f"{value * 100:g}%") for value in values], log10)


def _short(number: float) -> str:
    size, suffix = next(each for each in ((1e6, "M"), (1e3, "k"), (1, "")) if max(abs(number), 1) >= each[0])
    return f"{number / size:g}{suffix}"


class Plot:
    """A plot is an SVG image, with a legend of its series. Templates can include it as it is."""

    def __init__(self, title: str, x: Axis, y: Axis) -> None:
        self._title, self._x, self._y = title, x, y
        self._elements: list[Markup] = []
        self._legend: dict[str, str] = {}
        self._draw_axes()

    def bars(self, series: Sequence[Series], width: float) -> None:
        """Stack each series on those before it. A bar starts at its x."""
        tops: dict[float, float] = {}
        for name, css_class, heights in series:
            self._legend[name] = css_class
            for x, height in heights.items():
                left, bottom = self._at((x + width * 0.08, tops.get(x, 0)))
                tops[x] = tops.get(x, 0) + height
                right, top = self._at((x + width * 0.92, tops[x]))
                if height:
                    self._add(
                        '<rect class="{}" x="{}" y="{}" width="{:.1f}" height="{:.1f}">'
                        "<title>{}</title></rect>",
                        *(css_class, left, min(top, bottom - 1), right - left, max(1, bottom - top)),
                        f"{name}: {height:,.0f}",
                    )

    def line(self, name: str, css_class: str, points: Iterable[Point]) -> None:
        self._legend[name] = css_class
        coordinates = " ".join(f"{x},{y}" for x, y in dict.fromkeys(map(self._at, points)))
        self._add('<polyline class="{}" points="{}"/>', css_class, coordinates)

    def dot(self, name: str, css_class: str, point: Point, note: str) -> None:
        self._legend[name] = css_class
        self._add(
            '<circle class="{}" cx="{}" cy="{}" r="4"><title>{}</title></circle>',
            css_class,
            *self._at(point),
            note,
        )

    def draw_thresholds(self, named: dict[str, float]) -> None:
        """Draw vertical lines. The first one's name stands to its left, to be clear of the next."""
        for number, (name, value) in enumerate(named.items()):
            x = self._x.coordinate(value, _LEFT, _RIGHT)
            y = _TOP - 2 + 14 * max(0, number - 1)
            self._add('<path class="threshold" d="M{} {}V{}"/>', x, _TOP - 12, _BOTTOM)
            self._text(x + (4 if number else -4), y - 2, "start" if number else "end", name)

    def __html__(self) -> Markup:
        keys = (
            Markup('<span><i class="{}"></i>{}</span>').format(t, name) for name, t in self._legend.items()
        )
        return Markup(
            '<svg class="plot" viewBox="0 0 {} {}" role="img" aria-label="{}">{}</svg><p class="keys">{}</p>'
        ).format(_WIDTH, _HEIGHT, self._title, Markup().join(self._elements), Markup().join(keys))

    def _draw_axes(self) -> None:
        for value, label in self._y.ticks:
            y = self._y.coordinate(value, _BOTTOM, _TOP)
            self._add('<path class="grid" d="M{} {}H{}"/>', _LEFT, y, _RIGHT)
            self._text(_LEFT - 6, y + 4, "end", label)
        for value, label in self._x.ticks:
            x = self._x.coordinate(value, _LEFT, _RIGHT)
            self._add('<path class="grid" d="M{} {}v5"/>', x, _BOTTOM)
            self._text(x, _BOTTOM + 18, "middle", label)
        self._text((_LEFT + _RIGHT) / 2, _HEIGHT - 6, "middle", self._x.title)
        vertical = '<text transform="translate(11 {}) rotate(-90)" text-anchor="middle">{}</text>'
        self._add(vertical, (_TOP + _BOTTOM) / 2, self._y.title)

    def _at(self, point: Point) -> Point:
        return self._x.coordinate(point[0], _LEFT, _RIGHT), self._y.coordinate(point[1], _BOTTOM, _TOP)

    def _text(self, x: float, y: float, anchor: str, text: str) -> None:
        self._add('<text x="{:.1f}" y="{:.1f}" text-anchor="{}">{}</text>', x, y, anchor, text)

    def _add(self, markup: str, *values: object) -> None:
        self._elements.append(Markup(markup).format(*values))


def score_histogram(series: Sequence[Series], thresholds: dict[str, float]) -> Plot:
    """Each series gives the number of messages at each score. The outermost bars take the far tails."""
    scores, weights = zip(
        *sorted(each for _, _, counts in series for each in counts.items()) or [(0, 1)], strict=True
    )
    so_far = list(accumulate(weights))
    ends = [
        0,
        *thresholds.values(),
        *(scores[bisect(so_far, so_far[-1] * fraction)] for fraction in (0.01, 0.99)),
    ]
    x = integer_axis("score", min(ends) - 1, max(ends) + 1)
    width = max(1, round((x.ticks[1][0] - x.low) / 10))
    binned: list[Series] = [(name, css_class, {}) for name, css_class, _ in series]
    for (_, _, counts), (_, _, heights) in zip(series, binned, strict=True):
        for score, count in counts.items():
            start = min(max(score // width * width, x.low), x.high - width)
            heights[start] = heights.get(start, 0) + count
    plot = bar_plot("Messages by score", x, "messages", binned, width)
    plot.draw_thresholds(thresholds)
    return plot


def bar_plot(title: str, x: Axis, counted: str, series: Sequence[Series], width: float = 1) -> Plot:
    starts = {start for _, _, heights in series for start in heights}
    tallest = max((sum(heights.get(start, 0) for _, _, heights in series) for start in starts), default=0)
    plot = Plot(title, x, integer_axis(counted, 0, tallest))
    plot.bars(series, width)
    return plot
