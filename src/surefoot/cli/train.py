"""The `train`, `presets` and `show` commands."""

import sys
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

import surefoot
from surefoot.errors import ConfigError


def train(
    config: str | None = None,
    /,
    *overrides: str,
    seed: int | None = None,
    out: Path | None = None,
    resume: Path | None = None,
    start_from: Annotated[Path | None, Parameter(name="--from")] = None,
    log: tuple[Path, ...] = (),
    device: Literal["auto", "cpu", "gpu"] = "auto",
    wandb: str | None = None,
) -> None:
    """Train a controller.

    Parameters
    ----------
    config
        A preset's name or a TOML file.
    overrides
        Changes to the config, as key=value: ppo.epochs=2.
    seed
        The same seed gives the same controller. By default the config's, which is 0.
    out
        A new or empty directory for the run. By default a new one under runs/.
    resume
        Resume the run in this directory.
    start_from
        Fine-tune this run. Its config supplies the defaults, with fewer steps and a lower learning rate.
    log
        A robot's log, whose transitions prefill an off-policy learner's replay buffer. May be repeated.
    device
        Where to train. By default on a GPU if there is one and the config is large enough to train faster there.
    wandb
        Also log to this Weights & Biases project.
    """
    from surefoot.cli.training_progress import TrainingDisplay

    if resume and (config or out or seed is not None or start_from or log):
        raise ConfigError("--resume takes only the run directory; the run keeps its own config and seed.")
    with TrainingDisplay() as display:
        if resume:
            surefoot.resume(resume, on_progress=display.print_progress, device=device, wandb=wandb)
        else:
            if config and "=" in config and not Path(config).exists():  # with --from, overrides may come first
                overrides, config = (config, *overrides), None
            surefoot.train(
                config,
                overrides,
                seed=seed,
                out=out,
                on_progress=display.print_progress,
                device=device,
                start_from=start_from,
                logs=log,
                wandb=wandb,
            )


def presets() -> None:
    """List the built-in configs."""
    summaries = surefoot.presets()
    for name, summary in summaries.items():
        print(f"{name:{max(map(len, summaries))}}  {summary}")


def show(config: str, /, *overrides: str) -> None:
    """Print a complete config as commented TOML.

    Parameters
    ----------
    config
        A preset's name or a TOML file.
    overrides
        Changes to the config, as key=value.
    """
    # TOML is UTF-8, whatever the terminal's encoding.
    sys.stdout.buffer.write(surefoot.config_toml(surefoot.load_config(config, overrides)).encode())
