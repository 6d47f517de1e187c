"""The geometry of small charts, which a template draws as SVG."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from dask_rerank.arrays import Array

WIDTH, HEIGHT = 480, 270
LEFT, RIGHT, TOP, BOTTOM = 58, WIDTH - 18, 12, HEIGHT - 46
_MOST_POINTS = 150
_MOST_LABELS = 11


class Axis(NamedTuple):
    """Round values that cover the data, and the pixels of the first and the last."""

    values: Array
    start: float
    end: float

    @classmethod
    def covering(cls, data: Array, start: float, end: float, least_step: float = 0) -> "Axis":
        low, high = min(data.min(), 0), max(data.max(), 0)
        rough = max((high - low) / 5, least_step) or 1
        unit = 10 ** math.floor(math.log10(rough))
        step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor >= rough * 0.999)
        first, last = math.floor(low / step), math.ceil(high / step - 1e-9)
        return cls(step * np.arange(first, max(last, first + 1) + 1), start, end)

    def place(self, values: Array) -> Array:
        return np.asarray(np.interp(values, self.values[[0, -1]], [self.start, self.end]).round(1))

    def ticks(self) -> list[tuple[float, str]]:
        labels = (f"{value:,.10g}" for value in self.values.tolist())
        return list(zip(self.place(self.values).tolist(), labels, strict=True))


class Bar(NamedTuple):
    x: float
    y: float
    width: float
    height: float
    kind: str
    hint: str


@dataclass(frozen=True)
class Chart:
    """Lines are named after their style, and hold their points."""

    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    lines: dict[str, list[list[float]]] = field(default_factory=dict)
    bars: list[Bar] = field(default_factory=list)

    @classmethod
    def of_lines(cls, series: Mapping[str, tuple[Array, Array]]) -> "Chart":
        xs, ys = (np.concatenate(values) for values in zip(*series.values(), strict=True))
        across = Axis.covering(xs, LEFT, RIGHT, least_step=xs.dtype.kind == "i")
        up, lines = Axis.covering(ys, BOTTOM, TOP), {}
        for name, (x, y) in series.items():
            # Curves bend most at the first ranks.
            kept = np.unique(np.geomspace(1, len(x), _MOST_POINTS).round().astype(int)) - 1
            lines[name] = np.column_stack([across.place(x[kept]), up.place(y[kept])]).tolist()
        return cls(across.ticks(), up.ticks(), lines)

    @classmethod
    def of_shares(cls, labels: Sequence[str], counts: Array) -> "Chart":
        """A bar for each label, in percent of all the counts."""
        shares = 100 * counts / counts.sum()
        hints = [f"{label}: {count:,}" for label, count in zip(labels, counts, strict=True)]
        up, bars = _bars(shares, ["ranked"] * len(labels), hints, fill=0.78)
        ticks = [(bar.x + bar.width / 2, label) for bar, label in zip(bars, labels, strict=True)]
        return cls(ticks[:: math.ceil(len(ticks) / _MOST_LABELS)], up.ticks(), bars=bars)

    @classmethod
    def of_gains(cls, gains: Array) -> "Chart":
        """From the largest to the smallest, with many queries shown by evenly spaced ones."""
        kept = np.linspace(0, len(gains) - 1, min(len(gains), _MOST_POINTS)).round().astype(int)
        shown = -np.sort(-gains)[kept]
        kinds = np.where(shown > 0, "win", "loss").tolist()
        up, bars = _bars(shown, kinds, [f"{gain:+.2f}" for gain in shown], fill=0.85)
        return cls(Axis.covering(np.array([100]), LEFT, RIGHT).ticks(), up.ticks(), bars=bars)


def _bars(
    values: Array, kinds: Sequence[str], hints: Sequence[str], fill: float
) -> tuple[Axis, list[Bar]]:
    up, step = Axis.covering(values, BOTTOM, TOP), (RIGHT - LEFT) / len(values)
    tops, bottoms = up.place(values.clip(min=0)), up.place(values.clip(max=0))
    lefts = LEFT + step * (np.arange(len(values)) + (1 - fill) / 2)
    boxes = np.column_stack([lefts, tops, np.full(len(values), step * fill), bottoms - tops])
    pairs = zip(boxes.round(1).tolist(), kinds, hints, strict=True)
    return up, [Bar._make([*box, kind, hint]) for box, kind, hint in pairs]
