"""Compares a robot's log with the model: the report's log section, and the page of an identification."""

import math
import os
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from surefoot.core.file_io import get_model_path, validate_new_config_path, write_atomically
from surefoot.identification.identify import Identification
from surefoot.identification.log_analysis import LogAnalysis
from surefoot.identification.segments import SAMPLE_PERIOD_S
from surefoot.report.charts import BLACK, GREY, Chart, ChartGrid, build_line, get_colour, join_with_gaps
from surefoot.report.templates import save_page
from surefoot.runtime.signals import SCAN_SIGNALS, format_label, get_unit

_MAX_POINT_COUNT = 3000
_CONTEXT_SEGMENT_COUNT = 8  # on each side of a deviation
_VALIDATION_SEGMENT_COUNT = 12


def _plot_model_comparison(analysis: LogAnalysis) -> ChartGrid:
    comparison = analysis.model_comparison
    assert comparison
    start_times_s, max_errors = comparison.time_s[:, 0], comparison.normalised_error.max(axis=1)
    if comparison.first_deviation:
        centre_index = int(np.argmax(start_times_s >= comparison.first_deviation[0]))
    else:
        centre_index = int(max_errors.argmax())
    window = slice(max(centre_index - _CONTEXT_SEGMENT_COUNT, 0), centre_index + _CONTEXT_SEGMENT_COUNT)
    error_traces = [
        build_line("threshold", start_times_s[[0, -1]], [comparison.threshold] * 2, GREY, dash="dash"),
        build_line("error", start_times_s, max_errors, get_colour(0)),
    ]
    charts = [Chart("Largest error of any signal (noise standard deviations)", error_traces)]
    time_s = join_with_gaps(comparison.time_s[window])
    series = {"measured": comparison.measured, "simulated": comparison.simulated}
    legend = {"measured": BLACK, "simulated": get_colour(1)}
    for index, channel in enumerate(comparison.channels):
        traces = [
            build_line(label, time_s, join_with_gaps(series[label][window, :, index]), colour)
            for label, colour in legend.items()
        ]
        charts.append(Chart(format_label(*channel), traces))
    note = "The model restarts from the readings every 0.3 s. The charts show the first deviation, or the worst fit."
    return ChartGrid(charts, legend, note)


def _plot_logged_signals(analysis: LogAnalysis) -> ChartGrid:
    log = analysis.log
    stride = math.ceil(len(log.time_s) / _MAX_POINT_COUNT)
    charts = []
    for name, elements in log.elements.items():
        if name in SCAN_SIGNALS:
            continue
        for element, series in zip(elements, log.signals[name].T, strict=True):
            trace = build_line(element, log.time_s[::stride], series[::stride], get_colour(0))
            charts.append(Chart(format_label(f"{name}.{element}", get_unit(name, element)), [trace]))
    return ChartGrid(charts)


def build_log_section(analysis: LogAnalysis) -> dict[str, Any]:
    """Return the template values of the report's section on a log."""
    log = analysis.log
    grids = {"Against the model": _plot_model_comparison(analysis)} if analysis.model_comparison else {}
    return {
        "name": log.path.name,
        "findings": analysis.findings,
        "events": analysis.events,
        "uncovered": Counter(name for names in log.uncovered for name in names).most_common(),
        "longest_gap_s": float(np.diff(log.time_s).max(initial=0)),
        "grids": grids | {"Logged signals": _plot_logged_signals(analysis)},
    }


def save_identification(found: Identification, path: str | os.PathLike[str]) -> Path:
    """Write the config of the identification `found` to a new TOML file, and return the path of its HTML page.

    The page, and the model of an imported robot, are written beside `path`.
    """
    identification, config_path = found, validate_new_config_path(path, ".html")
    legend = {"declared": GREY, "measured": BLACK, "fitted": get_colour(1)}
    charts = []
    for channel in identification.channels:
        traces = []
        for label, segments in zip(legend, (channel.declared, channel.measured, channel.fitted), strict=True):
            values = join_with_gaps(segments[:_VALIDATION_SEGMENT_COUNT])
            traces.append(build_line(label, SAMPLE_PERIOD_S * np.arange(len(values)), values, legend[label]))
        charts.append(Chart(format_label(channel.name, channel.unit), traces, "held-out segments, end to end (s)"))
    if model := identification.config.model:
        model_path = get_model_path(config_path)
        write_atomically(model_path, model.xml.encode())
        identification = replace(identification, config=identification.config.replace_file_paths(model=model_path.name))
    write_atomically(config_path, identification.toml.encode())
    page_path = config_path.with_suffix(".html")
    save_page(page_path, "identification.html", identification=identification, grid=ChartGrid(charts, legend))
    return page_path
