"""Charts that overlay several runs. Runs that differ only in their seed are drawn as one band."""

from collections.abc import Mapping, Sequence

import numpy as np

from surefoot.core.command_spec import BUILT_IN_COMMANDS
from surefoot.evaluation.step_responses import EPISODES_PER_RESPONSE, StepResponse
from surefoot.report.charts import BLACK, Chart, ChartGrid, build_line, build_mean_and_range, get_colour
from surefoot.runtime.signals import format_label
from surefoot.training.metrics_reader import read_metrics
from surefoot.training.run_directory import Run

_MAX_POINT_COUNT = 200
_TAB_TITLES = {"": "Outcomes", "error": "Outcomes", "reward": "Reward terms"}  # by the prefix of a metric's key


def group_by_config(runs: Mapping[str, Run]) -> dict[str, list[str]]:
    """Return the names of the runs that differ only in their seed, keyed by a label for each group."""
    groups: dict[str, list[str]] = {}
    for name, run in runs.items():
        groups.setdefault(run.config.as_trained().model_dump_json(exclude={"seed"}), []).append(name)
    return {f"{names[0]} and {len(names) - 1} more" if len(names) > 1 else names[0]: names for names in groups.values()}


def _downsample_metric(rows: list[dict[str, float]], key: str) -> np.ndarray:
    """Return steps and values, each averaged over neighbouring updates, with shape (2, points)."""
    pairs = np.array([(row["steps"], row[key]) for row in rows if key in row])
    return np.array([chunk.mean(axis=0) for chunk in np.array_split(pairs, min(_MAX_POINT_COUNT, len(pairs)))]).T


def _format_metric_title(key: str) -> str:
    prefix, _, name = key.rpartition("/")
    if prefix == "error":
        name = format_label(f"{name} error", BUILT_IN_COMMANDS[name].unit if name in BUILT_IN_COMMANDS else "")
    return name.replace("_", " ")


def plot_learning_curves(groups: Mapping[str, Sequence[Run]]) -> dict[str, ChartGrid]:
    """Return a chart of each training metric, with a series for each group of runs, keyed by tab title."""
    group_logs = {name: [rows for run in runs if (rows := read_metrics(run))] for name, runs in groups.items()}
    # The first two keys of a row are counters, not metrics.
    keys = dict.fromkeys(key for logs in group_logs.values() for rows in logs for key in list(rows[-1])[2:])
    legend = {name: get_colour(index) for index, name in enumerate(groups)}
    note = "Training has exploration noise, pushes and command steps, so its errors are far above evaluation's."
    grids: dict[str, ChartGrid] = {}
    for key in keys:
        traces = []
        for name, logs in group_logs.items():
            if curves := [_downsample_metric(rows, key) for rows in logs if key in rows[-1]]:
                steps, _ = max(curves, key=lambda curve: curve[0, -1])
                values = np.array([np.interp(steps, x, y, right=np.nan) for x, y in curves]).T
                traces += build_mean_and_range(name, steps, values, legend[name])
        tab_title = _TAB_TITLES.get(key.rpartition("/")[0], "Learner")
        grid = grids.setdefault(tab_title, ChartGrid([], legend, note))
        grid.charts.append(Chart(_format_metric_title(key), traces, "steps"))
    return grids


def plot_step_responses(groups: Mapping[str, Sequence[dict[str, StepResponse]]]) -> dict[str, ChartGrid]:
    """Return a grid for each scenario. `groups` holds each run's responses by scenario name, for each group."""
    legend = {name: get_colour(index) for index, name in enumerate(groups)}
    note = f"The mean and the range over {EPISODES_PER_RESPONSE} randomised robots for each run, until each falls."
    grids = {}
    for scenario in dict.fromkeys(scenario for runs in groups.values() for scenario in runs[0]):
        charts: dict[str, Chart] = {}
        for name, runs in groups.items():
            if scenario not in runs[0]:
                continue
            response = runs[0][scenario]
            for title in response.states:
                series = np.hstack([run[scenario].states[title] for run in runs])
                traces = charts.setdefault(title, Chart(title, [])).traces
                traces += build_mean_and_range(name, response.time_s, series, legend[name])
                if title in response.commands:
                    traces.append(
                        build_line("command", response.time_s, response.commands[title], BLACK, dash="dash", width=1)
                    )
        grids[scenario] = ChartGrid(list(charts.values()), legend | {"command": BLACK}, note)
    return grids
