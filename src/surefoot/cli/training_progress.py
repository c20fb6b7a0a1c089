"""Shows training as it runs: a progress bar on a terminal, and otherwise a line for each 10 % of the steps."""

import shlex
import time
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, TaskProgressColumn, TextColumn, TimeRemainingColumn
from rich.progress import Progress as ProgressBar

from surefoot.core.command_spec import FORWARD_VELOCITY, YAW_RATE
from surefoot.training.training_loop import Progress


def _format_metrics(metrics: dict[str, float]) -> str:
    columns = [f"reward {metrics['reward']:.2f}", f"falls/min {metrics['falls_per_minute']:.1f}"]
    if "terrain_level" in metrics:
        columns.append(f"level {metrics['terrain_level']:.1f}")
    errors = [
        f"{metrics[key]:.2f} {spec.unit}"
        for spec in (FORWARD_VELOCITY, YAW_RATE)
        if (key := f"error/{spec.name}") in metrics
    ]
    columns.append(f"error {' '.join(errors)}")
    if metrics.get("diverged_worlds"):
        columns.append(f"diverged {metrics['diverged_worlds']}")
    return "  ".join(columns)


class TrainingDisplay:
    """A context manager that shows progress, and on exit the next command to run."""

    def __init__(self) -> None:
        self._console = Console(markup=False, emoji=False, highlight=False, soft_wrap=True)
        self._bar = ProgressBar(
            BarColumn(bar_width=14),
            TaskProgressColumn(),
            TimeRemainingColumn(compact=True),
            TextColumn("{task.description}", markup=False),
            console=self._console,
            refresh_per_second=4,
            disable=not self._console.is_terminal,
        )
        self._task = self._bar.add_task("compiling", total=None)
        self._latest: Progress | None = None
        self._start_s = time.perf_counter()

    def print_progress(self, progress: Progress) -> None:
        """Display one update. This is the `on_progress` callback."""
        previous, self._latest = self._latest, progress
        self._bar.update(self._task, completed=progress.steps, total=progress.total_steps)
        if previous is None:
            config = progress.run.config
            self._console.print(
                f"Training {config.robot} with seed {config.seed} on the {progress.device}, in {progress.run.path}"
            )
            if progress.engine:
                self._console.print(f"Physics: {progress.engine}.")
            return
        self._bar.update(self._task, description=_format_metrics(progress.metrics))
        tenths = 10 * progress.steps // progress.total_steps
        if self._bar.disable and tenths > 10 * previous.steps // progress.total_steps:
            self._console.print(f"{10 * tenths:3d}%  {_format_metrics(progress.metrics)}")

    def __enter__(self) -> Self:
        self._bar.start()
        return self

    def __exit__(self, exception_type: type[BaseException] | None, *_: object) -> None:
        self._bar.stop()
        if self._latest is None or exception_type not in (None, KeyboardInterrupt):
            return
        run, steps = self._latest.run, self._latest.steps
        directory = shlex.quote(str(run.path))
        self._console.print(
            f"Wrote {run.controller_path} after {steps:,} steps and {time.perf_counter() - self._start_s:.0f} s."
        )
        if steps < self._latest.total_steps:
            self._console.print(f"Stopped early. Resume with: surefoot train --resume {directory}")
        else:
            self._console.print(f"Score it with: surefoot eval {directory}")
