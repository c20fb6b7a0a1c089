"""The `sweep` command."""

from pathlib import Path
from typing import Literal

import surefoot
from surefoot.errors import ConfigError, RunDirectoryError


def sweep(
    file: Path | None = None,
    /,
    *overrides: str,
    out: Path | None = None,
    resume: Path | None = None,
    ray: str | None = None,
    workers: int | None = None,
    cores: int = 1,
    device: Literal["cpu", "gpu"] = "cpu",
    wandb: str | None = None,
) -> None:
    """Search over config keys, and rank the trials by evaluation.

    Parameters
    ----------
    file
        A sweep file. Repeating the command resumes the sweep.
    overrides
        Changes to the sweep file, as key=value: trials=40.
    out
        The sweep's directory. By default under sweeps/, with the file's name.
    resume
        Resume the sweep in this directory.
    ray
        The address of a running Ray cluster, or auto for the one on this machine. No cluster is started.
    workers
        The maximum number of concurrent runs. By default, as many as the available cores allow.
    cores
        The number of cores for each run.
    device
        With gpu, each run uses one GPU.
    wandb
        Also log each run to this Weights & Biases project.
    """
    from surefoot.cli.sweep_progress import SweepDisplay

    if resume and file and "=" in str(file):
        file, overrides = None, (str(file), *overrides)
    source = file or resume
    if not source or (file and resume):
        raise ConfigError("Name either a sweep file, or a sweep's directory with --resume.")
    if resume and not resume.is_dir():
        raise RunDirectoryError(f"There is no directory {resume}. Expected one that `surefoot sweep` created.")
    with SweepDisplay() as display:
        surefoot.sweep(
            source,
            overrides,
            out=out,
            ray=ray,
            workers=workers,
            cores=cores,
            device=device,
            wandb=wandb,
            on_progress=display.print_progress,
        )
