"""The report's charts, as SVG that needs no script and no font."""

import io
from collections.abc import Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from backlist.bundle.metrics import Epoch, SweepPoint
from backlist.core.arrays import Array
from backlist.core.choices import MODES, Scoring
from backlist_trainer.evaluation.summary import Sweep

_COLOURS = {"long_tail": "#0b7285", "personalized": "#d9480f", "novelty": "#868e96"}
_MARKERS = dict(zip(MODES, "osD", strict=True))
_POPULARITY_BINS = 10


def svg(figure: Figure) -> str:
    """Returns a figure as SVG, for use inside a page."""
    text = io.StringIO()
    with matplotlib.rc_context({"svg.hashsalt": "backlist"}):
        figure.savefig(text, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    return text.getvalue()[text.getvalue().index("<svg") :]


def frontier(sweep: Sweep, mode_xs: dict[Scoring, dict[str, float]], hit_rate_name: str) -> Figure:
    """Draws hits against tail share. It ends just past NOVEL, since the rest would flatten the part that matters."""
    figure, (axes,) = _figure(1, 4.2)
    marked = []
    for scoring, points in sweep.items():
        axes.plot(_of(points, "tail_share"), _of(points, "hit_rate"), color=_COLOURS[scoring], label=scoring.upper())
        for mode, marker in _MARKERS.items():
            point = next(point for point in points if point.x == mode_xs[scoring][mode])
            axes.plot(point.tail_share, point.hit_rate, marker, color=_COLOURS[scoring], markersize=7)
            marked.append(point)
    for mode, marker in _MARKERS.items():
        axes.plot([], [], marker, color="#343a40", label=mode.upper())
    top = max(point.hit_rate for points in sweep.values() for point in points)
    margin = max(top - min(_of(marked, "hit_rate")), 0.02 * top, 1e-3)
    axes.set_ylim(max(top - 1.4 * margin, 0), top + 0.1 * margin)
    left, right = min(points[0].tail_share for points in sweep.values()), max(_of(marked, "tail_share"))
    axes.set_xlim(left - 0.01, right + 0.25 * (right - left) + 0.01)
    _label(axes, "Share of the lists from the long tail", hit_rate_name, percent="xy")
    axes.legend(frameon=False, ncols=2)
    return figure


def by_x(sweep: Sweep, hit_rate_name: str) -> Figure:
    """Draws the hit rate, the tail share and the novelty against x."""
    figure, panels = _figure(3, 3)
    titles = {"hit_rate": hit_rate_name, "tail_share": "Tail share", "min_max_novelty": "Min-max novelty"}
    for axes, (metric, title) in zip(panels, titles.items(), strict=True):
        for scoring, points in sweep.items():
            axes.plot(_of(points, "x"), _of(points, metric), color=_COLOURS[scoring], label=scoring.upper())
        axes.invert_xaxis()
        _label(axes, "x", title, percent="y")
    panels[0].legend(frameon=False, fontsize=8)
    return figure


def exposure(counts: dict[str, Array], clicks: Array) -> Figure:
    """Draws where on the popularity curve the items of each named series lie."""
    figure, (axes,) = _figure(1, 3.2)
    tenths = np.argsort(np.argsort(-clicks, kind="stable")) * _POPULARITY_BINS // len(clicks)
    width = 0.8 / len(counts)
    for place, ((name, own), colour) in enumerate(
        zip(counts.items(), ("#ced4da", "#495057", "#0b7285", "#63c7d6"), strict=False)
    ):
        shares = np.bincount(tenths, own, _POPULARITY_BINS) / max(own.sum(), 1)
        axes.bar(
            np.arange(1, _POPULARITY_BINS + 1) - 0.4 + (place + 0.5) * width, shares, width, label=name, color=colour
        )
    axes.set_xticks(range(1, _POPULARITY_BINS + 1))
    _label(axes, "Tenth of the catalogue, from the most popular", "Share", percent="y")
    axes.legend(frameon=False)
    return figure


def learning_curve(curve: list[Epoch]) -> Figure:
    """Draws each epoch's loss and validation score."""
    figure, panels = _figure(2, 2.6)
    for axes, (metric, title) in zip(
        panels, {"loss": "Training loss", "validation": "Validation score"}.items(), strict=True
    ):
        axes.plot(range(1, len(curve) + 1), _of(curve, metric), "o-", color="#0b7285")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        _label(axes, "Epoch", title)
    return figure


def _figure(panels: int, height: float) -> tuple[Figure, Any]:
    figure = Figure((9, height), layout="constrained")
    return figure, figure.subplots(1, panels, squeeze=False)[0]


def _of(points: Sequence[SweepPoint | Epoch], metric: str) -> list[float]:
    return [getattr(point, metric) for point in points]


def _label(axes: Axes, x: str, y: str, percent: str = "") -> None:
    axes.set(xlabel=x, ylabel=y, axisbelow=True)
    axes.grid(color="#e9ecef")
    axes.spines[["top", "right"]].set_visible(False)
    for name in percent:
        getattr(axes, f"{name}axis").set_major_formatter(PercentFormatter(1))
