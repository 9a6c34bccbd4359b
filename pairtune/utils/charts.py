"""The geometry of small SVG charts. The report's template draws them, and escapes their text."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

WIDTH, HEIGHT = 340, 224
LEFT, RIGHT, TOP, BOTTOM = 46, 328, 10, 184

Shape = Literal["line", "dots", "cloud", "bars", "whiskers"]
_Numbers = Sequence[float | None] | np.ndarray


class Tick(NamedTuple):
    """A labelled place on an axis."""

    at: float
    text: str


class Mark(NamedTuple):
    """One SVG path, with its CSS classes."""

    style: str
    path: str


@dataclass(frozen=True)
class Axis:
    """The range of values along one side of a chart."""

    label: str
    low: float
    high: float
    ticks: list[Tick]

    def place(self, values: _Numbers, start: float, end: float) -> np.ndarray:
        """Where the values lie, in pixels, if the axis runs from `start` to `end`."""
        shares = (np.array(values, dtype=float) - self.low) / (self.high - self.low)
        return (start + shares * (end - start)).round(1)


def scale(label: str, *series: _Numbers) -> Axis:
    """An axis that spans the values, from one round number to another."""
    values = np.concatenate([np.array(each, dtype=float) for each in series])
    values = values[np.isfinite(values)]
    low, high = (float(values.min()), float(values.max())) if len(values) else (0.0, 1.0)
    if high - low <= 1e-9 * abs(high):  # All the values are the same.
        low, high = (low - abs(low) / 10, high + abs(high) / 10) if high else (0.0, 1.0)
    step = _round_step((high - low) / 5)
    steps = range(math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9) + 1)
    ticks = [Tick(each * step, _short(each * step)) for each in steps]
    return Axis(label, ticks[0].at, ticks[-1].at, ticks)


def counting(label: str, low: float, high: float) -> Axis:
    """An axis with ticks at whole numbers only."""
    step = max(1, round(_round_step(max(high - low, 1) / 6)))
    marks = range(math.ceil(low / step) * step, math.floor(high) + 1, step)
    return Axis(label, low, high, [Tick(each, _short(each)) for each in marks])


def categories(label: str, names: Sequence[str]) -> Axis:
    """An axis with a name at 0, 1, 2 and so on."""
    return Axis(label, -0.5, len(names) - 0.5, [Tick(*each) for each in enumerate(names)])


def _round_step(least: float) -> float:
    """The smallest of 1, 2 or 5 times a power of ten that is at least `least`."""
    power = 10.0 ** math.floor(math.log10(least))
    return next(power * each for each in (1, 2, 5, 10) if power * each >= least * (1 - 1e-9))


def _short(value: float) -> str:
    """A tick's label, such as 0.25, 20k or 5e-5."""
    if 1e4 <= abs(value) < 1e9:
        return f"{value / 1e6:g}M" if abs(value) >= 1e6 else f"{value / 1e3:g}k"
    if 0 < abs(value) < 1e-3:
        digits, power = f"{value:.2e}".split("e")
        return f"{float(digits):g}e{int(power)}"
    return f"{value:.5g}"


@dataclass(frozen=True)
class Chart:
    """Two axes, and the marks that have been drawn between them."""

    title: str
    x: Axis
    y: Axis
    caption: str = ""
    marks: list[Mark] = field(default_factory=list)
    legend: dict[str, str] = field(default_factory=dict)
    """A name for each colour."""

    def x_ticks(self) -> list[Tick]:
        """The horizontal axis's ticks, placed in pixels."""
        return [Tick(self.x.place([at], LEFT, RIGHT)[0], text) for at, text in self.x.ticks]

    def y_ticks(self) -> list[Tick]:
        """The vertical axis's ticks, placed in pixels."""
        return [Tick(self.y.place([at], BOTTOM, TOP)[0], text) for at, text in self.y.ticks]

    def draw(
        self, shape: Shape, colour: str, xs: _Numbers, *ys: _Numbers, name: str | None = None
    ) -> None:
        """Add the points that are finite. Whiskers take two `ys`: their lows and their highs."""
        columns = [self.x.place(xs, LEFT, RIGHT), *(self.y.place(y, BOTTOM, TOP) for y in ys)]
        points = np.column_stack(columns)
        points = points[np.isfinite(points).all(axis=1)].tolist()
        if not points:
            return
        if shape == "line":
            path = "M" + "L".join(f"{x} {y}" for x, y in points)
        elif shape == "whiskers":
            path = "".join(f"M{x} {low}V{high}" for x, low, high in points)
        elif shape == "bars":
            half = round(min(0.35 * (RIGHT - LEFT) / (self.x.high - self.x.low), 24), 1)
            path = "".join(f"M{x - half:.1f} {BOTTOM}V{y}h{2 * half}V{BOTTOM}z" for x, y in points)
        else:
            path = "".join(f"M{x} {y}h0" for x, y in points)
        self.marks.append(Mark(f"{shape} {colour}", path))
        if name:
            self.legend[colour] = name

    def join(self, colour: str, xs: _Numbers, ys: _Numbers, name: str) -> None:
        """Dots with a line through them."""
        self.draw("line", colour, xs, ys)
        self.draw("dots", colour, xs, ys, name=name)
