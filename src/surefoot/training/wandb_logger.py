"""Logs a run's metrics to Weights & Biases."""

import contextlib
import os
from collections.abc import Generator, Iterable, Mapping
from typing import Any, Self

from surefoot.errors import SurefootError, require_extra
from surefoot.training.metrics_reader import MetricsRow, select_metric_values
from surefoot.training.run_directory import Run

# By default the SDK also uploads the console output, the command line, the host name, the Git remote and the packages.
_PRIVACY_SETTINGS: dict[str, Any] = {
    "console": "off",
    "disable_git": True,
    "host": "surefoot",
    "save_code": False,
    "x_disable_meta": True,
    "x_disable_stats": True,
    "x_save_requirements": False,
}


def _import_wandb() -> Any:
    """Import the SDK with its error telemetry off, unless the user has set WANDB_ERROR_REPORTING."""
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    import wandb

    return wandb


@contextlib.contextmanager
def _convert_wandb_errors() -> Generator[None]:
    wandb = _import_wandb()
    try:
        yield
    except wandb.Error as error:
        raise SurefootError(f"Weights & Biases: {error} To log with no account, set WANDB_MODE=offline.") from error


def check_wandb_project(project: str | None) -> None:
    """Raise `SurefootError` if the name `project` is invalid or the user is not logged in. None disables the check."""
    if project is None:
        return
    require_extra("wandb", "Logs in Weights & Biases", "wandb")
    wandb = _import_wandb()
    with _convert_wandb_errors():
        wandb.Settings(project=project)
        if wandb.setup().settings.mode not in ("offline", "dryrun", "disabled"):
            wandb.login()


class WandbLogger:
    """One W&B run in `project`. The SDK writes its files to `wandb/` in the directory of `run`."""

    def __init__(self, project: str, run: Run, name: str | None = None, group: str | None = None) -> None:
        wandb = _import_wandb()
        config = run.config.as_stored().model_dump(exclude_none=True, exclude={"model": {"xml"}})
        settings = wandb.Settings(**_PRIVACY_SETTINGS, quiet=True, silent=bool(group))
        with _convert_wandb_errors():
            self._wandb_run = wandb.init(
                project=project,
                dir=run.path,
                name=name or run.name,
                group=group,
                config=config,
                reinit="create_new",
                settings=settings,
            )

    def log_rows(self, rows: Iterable[MetricsRow]) -> None:
        """Log each row of training metrics at its `steps`."""
        for row in rows:
            self._wandb_run.log(select_metric_values(row), step=int(row["steps"]), commit=True)

    def log_summary(self, evaluation_metrics: Mapping[str, float | None]) -> None:
        """Add each metric to the W&B summary, as `evaluation/NAME`."""
        self._wandb_run.summary.update({f"evaluation/{name}": value for name, value in evaluation_metrics.items()})

    def __enter__(self) -> Self:
        return self

    def __exit__(self, exception_type: type[BaseException] | None, *_: object) -> None:
        self._wandb_run.finish(exit_code=0 if exception_type is None else 1)
