"""Builds charts as the JSON that Plotly draws. Plotly interprets markup in labels, so every label is escaped."""

import base64
import html
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

PALETTE = ("#2a62b8", "#e0731e", "#2c9269", "#b03f7e", "#7659c4", "#a58a12", "#1f98b0", "#c23b34")
BLACK, GREY = "#22262b", "#9aa2ad"

Trace = dict[str, Any]


def get_colour(index: int) -> str:
    """Return the colour of series `index`. The palette repeats."""
    return PALETTE[index % len(PALETTE)]


def escape_label(text: str) -> str:
    """Return `text` in the form that Plotly shows literally."""
    return html.escape(text, quote=False)


def encode_array(values: ArrayLike) -> dict[str, str]:
    """Return `values` flattened to base64 float32, which both Plotly and the 3D view read."""
    return {"dtype": "f4", "bdata": base64.b64encode(np.asarray(values, "<f4").tobytes()).decode()}


@dataclass(frozen=True)
class Chart:
    """One plot. `layout` overrides the page's default Plotly layout."""

    title: str
    traces: list[Trace]
    x_title: str = "time (s)"
    layout: dict[str, Any] = field(default_factory=dict)

    def to_plotly(self) -> dict[str, Any]:
        """Return the `data` and `layout` arguments of `Plotly.newPlot`."""
        x_axis = {"title": {"text": escape_label(self.x_title)}} | self.layout.get("xaxis", {})
        return {"data": self.traces, "layout": self.layout | {"xaxis": x_axis}}


@dataclass(frozen=True)
class ChartGrid:
    """Charts that share a legend."""

    charts: list[Chart]
    legend: Mapping[str, str] = field(default_factory=dict)
    """The colour of each series, by name."""
    note: str = ""


def build_line(name: str, x: ArrayLike, y: ArrayLike, colour: str, **style: Any) -> Trace:
    """Return a line trace. `style` holds Plotly's line attributes, and a NaN in `y` leaves a gap."""
    return {
        "name": escape_label(name),
        "x": encode_array(x),
        "y": encode_array(y),
        "mode": "lines",
        "line": {"color": colour, "width": 1.5, **style},
    }


def build_scatter(name: str, x: ArrayLike, y: ArrayLike, **marker: Any) -> Trace:
    """Return a scatter trace. `marker` holds Plotly's marker attributes."""
    return {"name": escape_label(name), "x": encode_array(x), "y": encode_array(y), "mode": "markers", "marker": marker}


def build_band(x: np.ndarray, low: np.ndarray, high: np.ndarray, colour: str) -> Trace:
    """Return a translucent area between `low` and `high`, over the points where `low` is finite."""
    is_finite = np.isfinite(low)
    outline_x = np.concatenate([x[is_finite], x[is_finite][::-1]])
    outline_y = np.concatenate([low[is_finite], high[is_finite][::-1]])
    outline = build_line("", outline_x, outline_y, colour, width=0)
    return outline | {"fill": "toself", "fillcolor": colour + "30", "hoverinfo": "skip"}


def build_mean_and_range(name: str, x: np.ndarray, series: np.ndarray, colour: str) -> list[Trace]:
    """Return a band from the minimum to the maximum of `series`, shape (points, n), and then their mean.

    NaNs are ignored. A single series has no band.
    """
    counts = np.isfinite(series).sum(axis=1)
    mean_line = build_line(name, x, np.nansum(series, axis=1) / np.where(counts, counts, np.nan), colour)
    if series.shape[1] <= 1:
        return [mean_line]
    return [build_band(x, np.fmin.reduce(series, axis=1), np.fmax.reduce(series, axis=1), colour), mean_line]


def build_row_layout(names: Iterable[str]) -> dict[str, Any]:
    """Return a layout with a labelled row at each of y = 0, 1, …, from the top."""
    labels = list(map(escape_label, names))
    y_axis = {
        "tickvals": list(range(len(labels))),
        "ticktext": labels,
        "range": [len(labels) - 0.4, -0.6],
        "zeroline": False,
        "showgrid": False,
    }
    return {"yaxis": y_axis, "height": 70 + 28 * len(labels)}


def build_bar_chart(
    title: str, names: Sequence[str], values: np.ndarray, x_title: str, max_bar_count: int = 10
) -> Chart:
    """Return horizontal bars for the `values` of largest magnitude."""
    order = np.argsort(-np.abs(values))[:max_bar_count]
    marker = {"color": [get_colour(1 if value < 0 else 0) for value in values[order]]}
    trace = {"type": "bar", "orientation": "h", "x": encode_array(values[order]), "marker": marker, "hoverinfo": "x"}
    return Chart(title, [trace], x_title, build_row_layout(names[index] for index in order))


def join_with_gaps(segments: np.ndarray) -> np.ndarray:
    """Return the rows of `segments` end to end, each followed by a NaN, which Plotly draws as a gap."""
    return np.pad(segments, ((0, 0), (0, 1)), constant_values=np.nan).ravel()
