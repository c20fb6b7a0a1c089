"""Writes a sweep's HTML report."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from surefoot.evaluation.metric import format_number
from surefoot.report.charts import (
    BLACK,
    GREY,
    Chart,
    ChartGrid,
    Trace,
    build_bar_chart,
    build_line,
    build_mean_and_range,
    build_scatter,
    escape_label,
    get_colour,
)
from surefoot.report.comparison import plot_learning_curves
from surefoot.report.templates import save_page
from surefoot.sweeps.config import SearchRange, SweepConfig
from surefoot.sweeps.formatting import (
    build_trial_table,
    exceeds_fall_limit,
    format_metric,
    format_trial_values,
    format_value,
)
from surefoot.sweeps.search import compute_importances
from surefoot.sweeps.sweep_directory import Sweep
from surefoot.sweeps.trials import Trial, rank_trials

_HIGHLIGHTED_TRIAL_COUNT = 8  # the top-ranked trials, whose learning curves are also plotted
_TICK_COUNT = 5

_Axis = tuple[list[float], dict[float, str]]
"""Each trial's position on an axis that runs from 0 to 1, and the tick labels by position."""


def _format_trial_name(trial: Trial) -> str:
    return f"{trial.number}: {format_trial_values(trial)}"


def _compute_metric_mean(trial: Trial, metric_name: str) -> float:
    return float(np.mean(trial.get_metric_values(metric_name) or np.nan))


def _build_numeric_axis(values: Sequence[float], low: float, high: float, log: bool) -> _Axis:
    ticks = (np.geomspace if log else np.linspace)(low, high, _TICK_COUNT)
    transform = np.log if log else np.asarray
    positions = (transform(values) - transform(low)) / ((transform(high) - transform(low)) or 1)
    return positions.tolist(), {index / (_TICK_COUNT - 1): format_number(tick) for index, tick in enumerate(ticks)}


def _build_key_axis(dimension: list[Any] | SearchRange, values: list[Any]) -> _Axis:
    if isinstance(dimension, SearchRange):
        return _build_numeric_axis(values, dimension.low, dimension.high, dimension.log)
    positions = np.linspace(0, 1, len(dimension)).tolist()
    ticks = dict(zip(positions, map(format_value, dimension), strict=True))
    return [positions[dimension.index(value)] for value in values], ticks


def _build_metric_axis(values: list[float]) -> _Axis:
    finite_values = list(filter(math.isfinite, values)) or [0.0]
    return _build_numeric_axis(
        values, min(finite_values), max(finite_values), log=0 < 10 * min(finite_values) < max(finite_values)
    )


def _plot_parallel_coordinates(sweep_config: SweepConfig, trials: list[Trial]) -> Chart:
    """Draw with plain lines, since Plotly's parallel coordinates need WebGL and `eval`."""
    axes = {
        key: _build_key_axis(dimension, [trial.values[key] for trial in trials])
        for key, dimension in sweep_config.search_space.items()
    }
    axes |= {
        name: _build_metric_axis([_compute_metric_mean(trial, name) for trial in trials])
        for name in ("falls", sweep_config.objective)
    }
    x = np.arange(len(axes))
    traces: list[Trace] = []
    for rank, trial in reversed(list(enumerate(trials))):
        is_highlighted = rank < _HIGHLIGHTED_TRIAL_COUNT and trial.state == "finished"
        style = {"width": 3 if rank == 0 else 1.5, "dash": "solid" if trial.state == "finished" else "dot"}
        y = [positions[rank] for positions, _ in axes.values()]
        trace = build_line(
            _format_trial_name(trial), x, y, get_colour(rank) if is_highlighted else GREY + "90", **style
        )
        traces.append(trace | {"hoverinfo": "name", "hoverlabel": {"namelength": -1}})
    tick_style = {"showarrow": False, "xanchor": "left", "bgcolor": "#ffffffc0", "font": {"color": BLACK}}
    return Chart(
        "Each line is a trial. Dotted ones were pruned or failed.",
        traces,
        "",
        {
            "height": 400,
            "xaxis": {
                "tickvals": x.tolist(),
                "ticktext": list(map(escape_label, axes)),
                "range": [-0.2, len(axes) - 0.5],
                "gridcolor": BLACK,
                "zeroline": False,
            },
            "yaxis": {"visible": False, "range": [-0.05, 1.05]},
            "annotations": [
                {"x": index, "y": position, "text": escape_label(text), **tick_style}
                for index, (_, ticks) in enumerate(axes.values())
                for position, text in ticks.items()
            ],
        },
    )


def _plot_search(sweep: Sweep) -> ChartGrid:
    sweep_config, charts = sweep.sweep_config, []
    if importances := compute_importances(sweep_config, sweep.trials):
        title = "Importance of each key for ranking in the top quartile of trials"
        charts.append(
            build_bar_chart(
                title,
                list(importances),
                np.array(list(importances.values())),
                "fraction",
                max_bar_count=len(importances),
            )
        )
    if finished := [trial for trial in sweep.trials if trial.state == "finished"]:
        numbers, objectives = (
            [trial.number for trial in finished],
            [_compute_metric_mean(trial, sweep_config.objective) for trial in finished],
        )
        best_so_far = finished[:1]
        for trial in finished[1:]:
            best_so_far.append(rank_trials(sweep_config, [best_so_far[-1], trial])[0])
        colours = [GREY if exceeds_fall_limit(sweep_config, trial) else get_colour(0) for trial in finished]
        best = build_line(
            "best so far",
            numbers,
            [_compute_metric_mean(trial, sweep_config.objective) for trial in best_so_far],
            BLACK,
            shape="hv",
        )
        traces = [best, build_scatter("finished", numbers, objectives, color=colours)]
        charts.append(
            Chart(f"{sweep_config.objective} of the finished trials. Grey ones exceed the fall limit.", traces, "trial")
        )
    return ChartGrid(charts)


def _plot_curves(sweep: Sweep, trials: list[Trial]) -> dict[str, ChartGrid]:
    charts = {metric_name: Chart(metric_name, [], "steps") for metric_name in sweep.sweep_config.metric_names}
    for rank, trial in enumerate(trials):
        seed_evaluations = [outcome.evaluations for outcome in trial.outcomes.values()]
        steps = np.array([evaluation.steps for evaluation in seed_evaluations[0]])
        for metric_name, chart in charts.items():
            values = np.array(
                [
                    [evaluation.metrics.get(metric_name) for evaluation in evaluations]
                    for evaluations in seed_evaluations
                ],
                float,
            ).T
            *band, mean = build_mean_and_range(_format_trial_name(trial), steps, values, get_colour(rank))
            chart.traces.extend([*band, mean | {"mode": "lines+markers"}])
    legend = {_format_trial_name(trial): get_colour(rank) for rank, trial in enumerate(trials)}
    evaluation = (
        {"Evaluation": ChartGrid(list(charts.values()), legend)} if sweep.sweep_config.evaluation.checks > 1 else {}
    )
    return evaluation | plot_learning_curves({_format_trial_name(trial): sweep.runs(trial) for trial in trials})


def save_sweep_page(sweep: Sweep) -> None:
    """Write report.html into the sweep directory."""
    sweep_config, ranking, best = sweep.sweep_config, sweep.ranking, sweep.best
    highlighted_trials = [trial for trial in ranking[:_HIGHLIGHTED_TRIAL_COUNT] if trial.state == "finished"]
    save_page(
        sweep.report_path,
        "sweep.html",
        name=sweep.name,
        sweep_config=sweep_config,
        states=Counter(trial.state for trial in sweep.trials),
        best=best and _format_trial_name(best),
        best_exceeds_fall_limit=best and exceeds_fall_limit(sweep_config, best),
        best_metrics={name: format_metric(best, name) for name in sweep_config.metric_names} if best else {},
        coordinates=ChartGrid([_plot_parallel_coordinates(sweep_config, ranking)] if ranking else []),
        search=_plot_search(sweep),
        curves=_plot_curves(sweep, highlighted_trials) if highlighted_trials else {},
        rows=build_trial_table(sweep),
        failures=[trial for trial in ranking if trial.error],
    )
