"""Formats a sweep's trials as text, for the terminal and the report."""

import json
import statistics
from typing import Any

from surefoot.evaluation.metric import format_number
from surefoot.sweeps.config import VARIANT_KEY, SweepConfig
from surefoot.sweeps.sweep_directory import Sweep
from surefoot.sweeps.trials import Trial, compute_score


def format_value(value: Any) -> str:
    """Return a config value as text, with floats to four significant digits."""
    if isinstance(value, str):
        return value
    return f"{value:.4g}" if isinstance(value, float) else json.dumps(value)


def format_trial_values(trial: Trial) -> str:
    """Return the name of the trial's variant, if it has one, and `key=value` for each varied key."""
    return " ".join(
        format_value(value) if key == VARIANT_KEY else f"{key}={format_value(value)}"
        for key, value in trial.values.items()
    )


def format_metric(trial: Trial, metric_name: str) -> str:
    """Return the metric's mean over the seeds, and its range if the seeds differ."""
    values = trial.get_metric_values(metric_name)
    if not values:
        return "none" if trial.final_evaluations else ""
    text = format_number(statistics.fmean(values))
    low, high = format_number(min(values)), format_number(max(values))
    if low != high:
        text += f" ({low} to {high})"
    if missing_count := len(trial.final_evaluations) - len(values):
        text += f", missing for {missing_count} of the seeds"
    return text


def exceeds_fall_limit(sweep_config: SweepConfig, trial: Trial) -> bool:
    """Return whether the trial's mean fall rate is above `evaluation.most_falls`."""
    return compute_score(sweep_config, trial.final_evaluations).excess_falls_percent > 0


def build_trial_table(sweep: Sweep) -> list[list[str]]:
    """Return a header row, and then a row for each trial that has ended, best first."""
    sweep_config = sweep.sweep_config
    rows = [["Trial", *sweep_config.search_space, *sweep_config.metric_names, "Run time (s)", ""]]
    for trial in sweep.ranking:
        duration_s = statistics.fmean(outcome.duration_s for outcome in trial.outcomes.values())
        status_text: str = trial.state
        if trial.state == "finished":
            status_text = "exceeds fall limit" if exceeds_fall_limit(sweep_config, trial) else ""
        metrics = [format_metric(trial, name) for name in sweep_config.metric_names]
        rows.append(
            [str(trial.number), *map(format_value, trial.values.values()), *metrics, f"{duration_s:.0f}", status_text]
        )
    return rows
