"""Prints a sweep's progress: a line for each run, and a table at the end."""

import shlex
import time
from typing import Self

from rich import box
from rich.console import Console
from rich.table import Column, Table

from surefoot.errors import TrainingError
from surefoot.evaluation.metric import format_number
from surefoot.sweeps.formatting import build_trial_table, exceeds_fall_limit, format_trial_values
from surefoot.sweeps.runner import SweepProgress
from surefoot.sweeps.sweep_directory import Sweep

_MAX_ROW_COUNT = 20
_NON_TERMINAL_WIDTH = 1000


class SweepDisplay:
    """A context manager that prints each run's result, and on exit the ranking."""

    def __init__(self) -> None:
        self._console = Console(markup=False, emoji=False, highlight=False, soft_wrap=True)
        self._sweep: Sweep | None = None
        self._start_s = time.perf_counter()

    def print_progress(self, progress: SweepProgress) -> None:
        """Print one run's result. This is the `on_progress` callback."""
        sweep, trial, sweep_config = progress.sweep, progress.trial, progress.sweep.sweep_config
        self._sweep, trial_counter = sweep, f"{len(sweep.ranking)}/{sweep_config.trial_count}"
        if not trial:
            self._console.print(f"Sweeping {sweep.configs[''].robot} in {sweep.path}, with {trial_counter} trials done")
            return
        outcome, run = trial.outcomes[progress.seed_index], sweep.get_run_path(trial.number, progress.seed_index)
        if outcome.error:
            result = f"failed. {outcome.error}"
        else:
            metrics = outcome.evaluations[-1].metrics
            result = ", ".join(f"{name} {format_number(metrics.get(name))}" for name in sweep_config.metric_names[:2])
            if outcome.is_pruned:
                result += ", pruned"
        self._console.print(
            f"[{trial_counter}] Trial {trial.number}, {run.name}: {format_trial_values(trial)}: {result}"
        )

    def _print_table(self, sweep: Sweep) -> None:
        headings, *rows = build_trial_table(sweep)
        columns = [Column(heading, overflow="fold") for heading in headings]
        table = Table(*columns, box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
        for row in rows[:_MAX_ROW_COUNT]:
            table.add_row(*row)
        Console(markup=False, emoji=False, width=None if self._console.is_terminal else _NON_TERMINAL_WIDTH).print(
            table
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, exception_type: type[BaseException] | None, *_: object) -> None:
        if not (sweep := self._sweep):
            return
        if exception_type:
            self._console.print(f"Stopped early. Resume with: surefoot sweep --resume {shlex.quote(str(sweep.path))}")
            return
        self._print_table(sweep)
        self._console.print(f"Wrote {sweep.report_path} after {time.perf_counter() - self._start_s:.0f} s.")
        if not (best := sweep.best):
            raise TrainingError("Every trial failed. The report has their errors.")
        if exceeds_fall_limit(sweep.sweep_config, best):
            self._console.print(
                f"Every trial falls in over {sweep.sweep_config.evaluation.most_falls:g} % of episodes."
            )
        self._console.print(f"The best config, of trial {best.number}, is in {sweep.best_path}.")
        settings, run, base_config = sweep.sweep_config.evaluation, sweep.runs(best)[0], sweep.configs[""].as_stored()
        command = ["surefoot", "eval", str(run.path)]
        if settings.robot:
            command += ["--robot", settings.robot]
        if settings.limits:
            command.append("--limits")
        self._console.print(f"Evaluate it on new episodes with: {shlex.join(command)}")
        if (run.config.commands.ranges, run.config.as_stored().terrain) != (
            base_config.commands.ranges,
            base_config.terrain,
        ):
            self._console.print("That command uses the trial's commands or terrain, which differ from the sweep's.")
