"""Reads a run's training metrics from metrics.jsonl, which has one JSON object for each update."""

import json

from surefoot.errors import RunDirectoryError
from surefoot.training.run_directory import Run, RunLike, open_run

MetricsRow = dict[str, float]

INDEX_COLUMNS = ("steps", "unix_time_s")
"""The keys of a row that identify the update. All other keys are metrics."""


def read_metrics(run: RunLike) -> list[MetricsRow]:
    """Return one row for each update of `run`, with `steps`, `unix_time_s` and every training metric."""
    run = open_run(run)
    if not run.metrics_path.exists():
        return []
    # Anything after the last newline is a line that a killed process did not complete.
    complete_lines = run.metrics_path.read_bytes().split(b"\n")[:-1]
    try:
        return [{name: row[name] for name in INDEX_COLUMNS} | row for row in map(json.loads, complete_lines)]
    except (KeyError, TypeError, ValueError) as error:
        raise RunDirectoryError(
            f"{run.metrics_path} is corrupt. Delete it to continue without the earlier metrics."
        ) from error


def select_metric_values(row: MetricsRow) -> MetricsRow:
    """Return `row` without its `INDEX_COLUMNS`."""
    return {name: value for name, value in row.items() if name not in INDEX_COLUMNS}


def get_trained_steps(run: Run) -> int | None:
    """Return the number of steps that the controller file was trained for, from run.json or else from the metrics."""
    if isinstance(steps := run.metadata.get("controller_steps"), int):
        return steps
    rows = read_metrics(run)
    return int(rows[-1]["steps"]) if rows else None


def list_incomplete_training_warnings(run: Run) -> list[str]:
    """Return a warning if the controller file was written before the end of training, and otherwise an empty list."""
    steps, total_steps = get_trained_steps(run), run.config.total_steps
    if steps is None or steps >= total_steps:
        return []
    return [f"Training stopped after {steps:,} of {total_steps:,} steps; `train --resume` continues it."]
