"""The report's evidence section: the training ranges, the run's provenance, and the stopping distance."""

from typing import Any

import numpy as np

from surefoot.config.writer import config_toml
from surefoot.evaluation.demo_episode import DemoEpisode
from surefoot.evaluation.step_responses import STOP_RESPONSE_NAME, StepResponse, compute_stopping_distance
from surefoot.runtime.signals import SCAN_SIGNALS, format_label, get_unit
from surefoot.training.metrics_reader import get_trained_steps
from surefoot.training.run_directory import Run

_RANGE_TOLERANCE = 1e-6


def _compare_signal_ranges(episode: DemoEpisode) -> list[dict[str, Any]]:
    """Return a table row for each input element, with its range in training and in `episode` before any fall."""
    file = episode.controller_under_test.file
    call_count = round(episode.fall_time_s / file.period_s) if episode.fall_time_s else None
    rows = []
    for name, trained_ranges in file.metadata["ranges"].items():
        bounds = np.array([trained_ranges[element] for element in file.inputs[name]])
        readings = episode.trace.inputs[name][:call_count]
        readings = np.where(readings == file.metadata.get("scan_missing"), np.nan, readings)
        row_columns: dict[str, int | slice] = {
            f"{name}.{element}": index for index, element in enumerate(trained_ranges)
        }
        if name in SCAN_SIGNALS:
            row_columns = {name: slice(None)}
        for title, columns in row_columns.items():
            low, high, values = bounds[columns, 0].min(), bounds[columns, 1].max(), readings[:, columns]
            is_outside = (values < low - _RANGE_TOLERANCE) | (values > high + _RANGE_TOLERANCE)
            rows.append(
                {
                    "title": format_label(title, get_unit(name, title.partition(".")[2])),
                    "trained_range": (low, high),
                    "observed_range": (np.nanmin(values), np.nanmax(values)),
                    "is_outside": bool(is_outside.any()),
                }
            )
    return sorted(rows, key=lambda row: not row["title"].startswith("command"))


def build_evidence_section(run: Run, episode: DemoEpisode, responses: dict[str, StepResponse]) -> dict[str, Any]:
    """Return the template values of the evidence section."""
    config, step_count = run.config, get_trained_steps(run)
    stop_response = responses.get(STOP_RESPONSE_NAME)
    return {
        "coverage": _compare_signal_ranges(episode),
        "terrain": ", ".join(dict.fromkeys(config.terrain.kinds)) if config.terrain else "flat only",
        "provenance": {
            "Robot": config.robot,
            "Learner": config.training.learner,
            "Seed": config.seed,
            "Steps": "not recorded" if step_count is None else f"{step_count:,}",
            "controller.onnx, SHA-256": episode.controller_under_test.onnx_file.sha256,
            "Versions": ", ".join(f"{name} {version}" for name, version in run.metadata.get("versions", {}).items()),
            "Platform": run.metadata.get("platform", ""),
        },
        "config": config_toml(config.as_stored()),
        "has_stop_response": stop_response is not None,
        "stopping": compute_stopping_distance(stop_response) if stop_response else None,
        "max_tilt_deg": float(np.degrees(episode.controller_under_test.robot.max_tilt_rad)),
    }
