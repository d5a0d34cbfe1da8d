"""Line charts as inline SVG. Colours come from the page's style sheet, by class."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from html import escape
from itertools import groupby

WIDTH, HEIGHT = 920, 320
_LEFT, _RIGHT, _TOP, _BOTTOM = 72, WIDTH - 24, 28, HEIGHT - 48
_CHARACTER_WIDTH = 7


@dataclass(frozen=True)
class Axis:
    title: str
    ticks: Sequence[float]
    is_logarithmic: bool = False

    @classmethod
    def linear(cls, title: str, values: Iterable[float], most_ticks: int = 6) -> "Axis":
        """From zero, in steps of 1, 2 or 5 times a power of ten."""
        top = max(values, default=0) or 1
        power = 10.0 ** math.floor(math.log10(top / most_ticks))
        step = next(power * n for n in (1, 2, 5, 10) if top / (power * n) <= most_ticks)
        return cls(title, [step * n for n in range(math.ceil(top / step - 1e-9) + 1)])

    @classmethod
    def logarithmic(cls, title: str, values: Iterable[float]) -> "Axis":
        positive = [value for value in values if value > 0] or [1.0]
        low, high = min(positive) / 1.05, max(positive) * 1.05
        powers = range(math.floor(math.log10(low)) - 1, math.ceil(math.log10(high)) + 2)
        factors = (1, 2, 5) if high / low < 1000 else (1,)
        ticks = [factor * 10.0**power for power in powers for factor in factors]
        first = max(tick for tick in ticks if tick <= low)
        last = min(tick for tick in ticks if tick >= high)
        return cls(title, [tick for tick in ticks if first <= tick <= last], True)

    def share(self, value: float) -> float:
        """Where `value` lies, from 0 to 1."""
        low, high = self.ticks[0], self.ticks[-1]
        if self.is_logarithmic:
            return math.log(max(value, low) / low) / math.log(high / low)
        return (value - low) / (high - low)


@dataclass(frozen=True)
class Point:
    x: float
    y: float | None
    """None leaves a gap in the line."""
    tooltip: str


class Chart:
    """Parts are drawn in the order in which they are added."""

    def __init__(self, title: str, x: Axis, y: Axis) -> None:
        self._title, self._x_axis, self._y_axis = title, x, y
        self._parts: list[str] = []
        self._labels: list[tuple[float, float, float]] = []
        for tick in y.ticks:
            self.rule(tick, "grid")
            self._text(_LEFT - 8, self._y(tick) + 4, _tick(tick), "end")
        for tick in x.ticks:
            self._text(self._x(tick), _BOTTOM + 18, _tick(tick))
        self._text((_LEFT + _RIGHT) / 2, HEIGHT - 8, x.title)
        self._text(-(_TOP + _BOTTOM) / 2, 14, y.title, more=' transform="rotate(-90)"')

    def rule(self, y: float, style: str) -> None:
        self._parts.append(f'<path class="{style}" d="M{_LEFT} {self._y(y):.1f}H{_RIGHT}"/>')

    def band(self, start: float, end: float, labels: Sequence[str], is_shaded: bool) -> None:
        """A stretch of the x axis, under the first of `labels` that fits."""
        left, width = self._x(start), self._x(end) - self._x(start)
        if is_shaded:
            size = f'width="{width:.1f}" height="{_BOTTOM - _TOP}"'
            self._parts.append(f'<rect class="band" x="{left:.1f}" y="{_TOP}" {size}/>')
        if label := next((each for each in labels if len(each) * _CHARACTER_WIDTH < width), None):
            self._text(left + width / 2, _TOP - 8, label)

    def line(self, points: Sequence[Point], style: str, radius: float) -> None:
        self._parts.append(f'<g class="series {style}">')
        for _, run in groupby(points, key=lambda point: point.y is None):
            placed = [(self._x(p.x), self._y(p.y), p.tooltip) for p in run if p.y is not None]
            if len(placed) > 1:
                path = " ".join(f"{x:.1f},{y:.1f}" for x, y, _ in placed)
                self._parts.append(f'<polyline points="{path}"/>')
            self._parts += [
                f'<circle cx="{x:.1f}" cy="{y:.1f}" r="{radius}"><title>{escape(tooltip)}</title>'
                "</circle>"
                for x, y, tooltip in placed
            ]
        self._parts.append("</g>")

    def label(self, x: float, y: float, text: str) -> None:
        """Above a point, in the nearest place where it covers no other label."""
        half = len(text) * _CHARACTER_WIDTH / 2
        across = min(max(self._x(x), _LEFT + half), WIDTH - half)
        for down in (self._y(y) - 10, self._y(y) - 18, self._y(y) - 26):
            if all(abs(across - a) > half + h or abs(down - d) > 14 for a, d, h in self._labels):
                self._labels.append((across, down, half))
                self._text(across, max(down, 12), text, more=' class="label"')
                return

    def svg(self) -> str:
        opening = f'<svg viewBox="0 0 {WIDTH} {HEIGHT}" role="img"'
        return f'{opening} aria-label="{escape(self._title)}">{"".join(self._parts)}</svg>'

    def _x(self, value: float) -> float:
        return _LEFT + self._x_axis.share(value) * (_RIGHT - _LEFT)

    def _y(self, value: float) -> float:
        return _BOTTOM - self._y_axis.share(value) * (_BOTTOM - _TOP)

    def _text(self, x: float, y: float, text: str, anchor: str = "middle", more: str = "") -> None:
        place = f'x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}"'
        self._parts.append(f"<text {place}{more}>{escape(text)}</text>")


def _tick(value: float) -> str:
    return f"{value:,.0f}" if value >= 1000 else f"{value:.6g}"
