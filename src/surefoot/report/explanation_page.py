"""Writes an explanation as one HTML file."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from surefoot.explanations.counterfactual import COUNTERFACTUAL_DURATION_S, OFFSET_DURATION_S
from surefoot.explanations.explanation import Explanation
from surefoot.explanations.stability import GAIN_HOLD_S, GAIN_TITLES
from surefoot.report.charts import (
    Chart,
    ChartGrid,
    build_band,
    build_bar_chart,
    build_line,
    build_row_layout,
    build_scatter,
    encode_array,
    get_colour,
)
from surefoot.report.output_paths import EXPLANATION_PAGE, check_page_path
from surefoot.report.templates import save_page

_BEESWARM_ROW_COUNT = 10
_BEESWARM_BIN_COUNT = 40
_DEPENDENCE_CHART_COUNT = 6
_POLE_ZOOM_LIMIT_PER_S = 15
_LOW_COLOUR, _HIGH_COLOUR = get_colour(0), "#d6402f"
_COLOUR_SCALE = [[0, _LOW_COLOUR], [0.5, "#b9bfc8"], [1, _HIGH_COLOUR]]


def _compute_beeswarm_offsets(values: np.ndarray, axis_width: float) -> np.ndarray:
    """Return vertical offsets that spread the points of each bin to alternate sides of their row."""
    bins = np.round(values / axis_width * _BEESWARM_BIN_COUNT)
    rank_in_bin = np.tril(bins[:, None] == bins, -1).sum(axis=1)
    side, distance = (-1.0) ** rank_in_bin, (rank_in_bin + 1) // 2
    return np.asarray(side * distance * 0.8 / max(rank_in_bin.max(), 12))


def _plot_beeswarm(explanation: Explanation, motor_index: int, signal_indices: np.ndarray) -> ChartGrid:
    """Return the SHAP values of each sample, coloured by the quantile of the signal's value."""
    function, shapley_values = explanation.controller_function, explanation.shapley_values[..., motor_index]
    scalar_names = [signal.name for signal in function.scalar_signals]
    scalar_values = dict(zip(scalar_names, explanation.explained_values.T, strict=True))
    names, sample_count = [function.signals[index].name for index in signal_indices], len(shapley_values)
    traces = []
    for row, (name, index) in enumerate(zip(names, signal_indices, strict=True)):
        quantiles = np.full(sample_count, 0.5)
        if name in scalar_values:
            quantiles = scalar_values[name].argsort().argsort() / sample_count
        y = row + _compute_beeswarm_offsets(shapley_values[:, index], np.ptp(shapley_values) + 1e-12)
        marker = {"color": encode_array(quantiles), "colorscale": _COLOUR_SCALE, "cmin": 0, "cmax": 1, "size": 4}
        traces.append(build_scatter(name, shapley_values[:, index], y, **marker))
    chart = Chart("SHAP values", traces, f"effect on {function.motor_titles[motor_index]}", build_row_layout(names))
    return ChartGrid([chart], {"low value": _LOW_COLOUR, "high value": _HIGH_COLOUR})


def _plot_partial_dependence(explanation: Explanation, motor_index: int, signal_indices: np.ndarray) -> ChartGrid:
    """Return a chart for each of the first scalar signals among `signal_indices`."""
    function = explanation.controller_function
    grid, mean, low, high = explanation.partial_dependence
    scalar_indices = {signal.name: index for index, signal in enumerate(function.scalar_signals)}
    names = [function.signals[index].name for index in signal_indices]
    charts = []
    for index in [scalar_indices[name] for name in names if name in scalar_indices][:_DEPENDENCE_CHART_COUNT]:
        traces = [
            build_band(grid[:, index], low[:, index, motor_index], high[:, index, motor_index], get_colour(0)),
            build_line("mean", grid[:, index], mean[:, index, motor_index], get_colour(0)),
        ]
        charts.append(Chart(function.motor_titles[motor_index], traces, function.scalar_signals[index].title))
    return ChartGrid(charts)


def _plot_local_explanation(explanation: Explanation, motor_index: int) -> ChartGrid:
    function, local = explanation.controller_function, explanation.local_explanation
    title, gains = function.motor_titles[motor_index], local.local_model.gains[:, motor_index]
    gain_labels = [
        f"{signal.name}: {gain:.3g} per {signal.unit}" if signal.unit else f"{signal.name}: {gain:.3g}"
        for signal, gain in zip(function.scalar_signals, gains, strict=True)
    ]
    shap_chart = build_bar_chart(
        "SHAP: each signal's contribution",
        [signal.name for signal in function.signals],
        local.shapley_values[:, motor_index],
        f"effect on {title}",
    )
    lime_chart = build_bar_chart(
        f"LIME: the local slopes (R² {local.local_model.fidelity[motor_index]:.2f})",
        gain_labels,
        gains * explanation.signal_stds,
        f"effect of one standard deviation on {title}",
    )
    return ChartGrid([shap_chart, lime_chart])


def _build_motor_section(explanation: Explanation, motor_index: int) -> dict[str, Any]:
    signal_ranking = np.argsort(-explanation.importance[:, motor_index])
    return {
        "beeswarm": _plot_beeswarm(explanation, motor_index, signal_ranking[:_BEESWARM_ROW_COUNT]),
        "dependence": _plot_partial_dependence(explanation, motor_index, signal_ranking),
        "tree": explanation.surrogate_trees[motor_index],
        "action": explanation.local_explanation.action[motor_index],
        "local": _plot_local_explanation(explanation, motor_index),
    }


def _plot_poles(explanation: Explanation) -> ChartGrid:
    """Return a plot of all closed-loop poles, and one that is zoomed in on the origin."""
    analyses = {name: analysis for name, analysis in explanation.stability.items() if analysis}
    legend = {name: get_colour(index) for index, name in enumerate(analyses)}
    traces = []
    for name, analysis in analyses.items():
        poles, least_damped = analysis.poles, analysis.least_damped_pole
        marker = {"color": legend[name], "line": {"width": 2}}
        traces.append(build_scatter(name, poles.real, poles.imag, symbol="x-thin-open", size=9, **marker))
        pair = np.array([least_damped, least_damped.conjugate()])
        title = f"damping ratio {analysis.min_damping_ratio:.2f}"
        traces.append(build_scatter(title, pair.real, pair.imag, symbol="circle-open", size=18, **marker))
    limit = _POLE_ZOOM_LIMIT_PER_S
    layouts = {
        "Closed-loop poles": {"xaxis": {"rangemode": "tozero"}},
        "Near the origin": {"xaxis": {"range": [-limit, limit / 10]}, "yaxis": {"range": [-limit, limit]}},
    }
    charts = [
        Chart(f"{title}, imaginary part (rad/s)", traces, "real part (1/s)", layout | {"height": 340})
        for title, layout in layouts.items()
    ]
    note = "Circles mark the least damped poles. Neutral modes (position, heading) and pure delays are not drawn."
    return ChartGrid(charts, legend, note)


def save_explanation(explanation: Explanation, path: str | os.PathLike[str], *, force: bool = False) -> Path:
    """Write `explanation` as one HTML file that opens offline, and return its path.

    An existing file, other than a run's `explanation.html`, is overwritten only if `force` is true. An input never is.
    """
    path = check_page_path(path, EXPLANATION_PAGE, explanation.input_paths, force=force)
    motor_titles = explanation.controller_function.motor_titles
    save_page(
        path,
        "explanation.html",
        explanation=explanation,
        motors={title: _build_motor_section(explanation, index) for index, title in enumerate(motor_titles)},
        pole_map=_plot_poles(explanation),
        gain_hold_s=GAIN_HOLD_S,
        gain_titles=GAIN_TITLES,
        offset_duration_s=OFFSET_DURATION_S,
        counterfactual_duration_s=COUNTERFACTUAL_DURATION_S,
    )
    return path
