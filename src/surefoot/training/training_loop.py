"""The training loop: runs updates, logs metrics, saves checkpoints, and finally writes the controller file."""

import contextlib
import os
import signal
import threading
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from pathlib import Path

from surefoot.config.loader import load_config
from surefoot.config.schema import Config
from surefoot.config.tables import Overrides
from surefoot.config.terms import require_registered_terms
from surefoot.core.jax_config import configure_jax, request_cpu_devices
from surefoot.errors import RunDirectoryError
from surefoot.export.onnx_converter import start_converter_import
from surefoot.training.checkpoint_restore import restore_latest_checkpoint
from surefoot.training.checkpoints import save_checkpoint
from surefoot.training.devices import Device, create_trainer_on_device, get_device_name
from surefoot.training.engine_selection import StoredEngine, find_stored_engine
from surefoot.training.fine_tuning import FineTuningSource
from surefoot.training.metrics_reader import read_metrics
from surefoot.training.metrics_writer import MetricsWriter
from surefoot.training.run_directory import Run, RunLike, find_unused_run_path, lock_directory, require_unused_directory
from surefoot.training.standing_check import check_standing
from surefoot.training.trainer import Trainer
from surefoot.training.wandb_logger import WandbLogger, check_wandb_project


@dataclass(frozen=True)
class Progress:
    """The argument of an `on_progress` callback, which is called once before training and then after each update."""

    run: Run
    steps: int
    """The number of control steps completed, over all worlds."""
    total_steps: int
    metrics: dict[str, float]
    """The metrics of the latest update; empty in the first call."""
    device: str = "CPU"
    """The name of the training device."""
    engine: str = ""
    """The physics engine, and the reason if it is not the fastest. Empty for the Segway model."""


ProgressCallback = Callable[[Progress], None]


def train(
    config: str | os.PathLike[str] | Config | None = None,
    overrides: Overrides = (),
    *,
    seed: int | None = None,
    out: str | os.PathLike[str] | None = None,
    on_progress: ProgressCallback | None = None,
    device: Device = "auto",
    start_from: str | os.PathLike[str] | Run | None = None,
    logs: str | os.PathLike[str] | Sequence[str | os.PathLike[str]] = (),
    wandb: str | None = None,
) -> Run:
    """Train a controller in a new run directory, and return the run.

    On Ctrl-C, training saves a checkpoint and the controller file, and then raises `KeyboardInterrupt`.

    Args:
        config: A preset's name, the path of a TOML file, or a `Config`. It may be None with `start_from`.
        overrides: Strings such as `"ppo.epochs=2"`, or a mapping such as `{"ppo.epochs": 2}`.
        seed: Replaces the config's `seed`.
        out: The run directory, which must be empty or absent. The default is the first unused `runs/ROBOT-N`.
        on_progress: Called with a `Progress` before training and after each update.
        device: "cpu", "gpu", or "auto" to use a GPU if one is available and the run is large enough to benefit.
        start_from: A run to fine-tune. Its config supplies the keys that a `config` file omits.
        logs: Robot logs whose transitions initialise the replay buffer of an off-policy learner.
        wandb: The name of a Weights & Biases project to log to.
    """
    configure_jax()  # loading a config may import a plugin that computes with JAX, which fixes the device count
    source = FineTuningSource(start_from, logs)
    config = source.build_config(config, overrides)
    if seed is not None:
        config = load_config(config, {"seed": seed})
    if out is not None:
        require_unused_directory(Path(out))
    require_registered_terms(config)
    check_standing(config)
    check_wandb_project(wandb)
    with create_trainer_on_device(device, config) as trainer:
        source.initialise_trainer(trainer)
        run = Run.create(find_unused_run_path(config.robot) if out is None else out, config)
        if config.training.started_from:
            _record_engine(run, trainer)
            save_checkpoint(run.get_checkpoint_path(0), config, trainer.get_snapshot())
        return _run_with_wandb(run, trainer, on_progress, wandb)


def resume(
    run: RunLike,
    *,
    on_progress: ProgressCallback | None = None,
    device: Device = "auto",
    wandb: str | None = None,
) -> Run:
    """Continue training from the latest checkpoint of `run`, and return the run.

    On the CPU, the result is identical to that of uninterrupted training. Any user-defined terms of the run must be
    registered. The keyword arguments are those of `train`.
    """
    configure_jax()
    run = Run(run.path if isinstance(run, Run) else run)  # reload it, since config.toml may have been edited
    stored_engine = find_stored_engine(run)
    request_cpu_devices(stored_engine.shard_count if stored_engine else 1)  # before any plugin is imported
    require_registered_terms(run.config)
    if run.config.training.started_from and not run.list_checkpoints():
        raise RunDirectoryError(
            f"{run.path} began with --from or --log, and has no checkpoint. Restart it in a new directory."
        )
    if run.controller_path.exists() and not run.list_checkpoints():
        raise RunDirectoryError(
            f"{run.path} has a controller and no checkpoint. To restart, train its config.toml into a new directory."
        )
    check_wandb_project(wandb)
    with create_trainer_on_device(device, run.config, stored_engine) as trainer:
        return _run_with_wandb(run, trainer, on_progress, wandb)


def _run_with_wandb(run: Run, trainer: Trainer, on_progress: ProgressCallback | None, project: str | None) -> Run:
    """Run the training loop, logging to the W&B `project` unless it is None."""
    if project is None:
        return run_training_loop(run, trainer, on_progress)
    with WandbLogger(project, run) as logger:

        def log_progress(progress: Progress) -> None:
            if progress.metrics:
                logger.log_rows([{"steps": progress.steps, **progress.metrics}])
            else:  # the first call: upload the rows from before a resume
                logger.log_rows(read_metrics(run))
            if on_progress:
                on_progress(progress)

        return run_training_loop(run, trainer, log_progress)


def run_training_loop(
    run: Run, trainer: Trainer, on_progress: ProgressCallback | None = None, max_update_count: int | None = None
) -> Run:
    """Train from the latest checkpoint of `run` to the end of its budget, or to `max_update_count` updates."""
    config = run.config

    def report_progress(metrics: dict[str, float]) -> None:
        if on_progress:
            on_progress(
                Progress(run, trainer.steps, config.total_steps, metrics, get_device_name(), trainer.engine_description)
            )

    with lock_directory(run.path), _defer_stop_signals() as received_signals:
        run.remove_partial_files()
        restore_latest_checkpoint(run, trainer)
        restored_steps = trainer.steps if run.list_checkpoints() else None
        if "shards" not in run.metadata:
            _record_engine(run, trainer)
        if trainer.measurements_onnx:
            run.save_measurements(trainer.measurements_onnx)
        saved_steps = None
        with MetricsWriter(run, trainer.steps) as metrics_writer:
            report_progress({})
            while trainer.update_count < (max_update_count or config.update_count) and not received_signals:
                metrics = trainer.update()
                start_converter_import()  # the first update has ended, so this thread no longer traces
                metrics_writer.write(trainer.steps, metrics)
                if trainer.steps % config.training.checkpoint_steps < config.rollout_steps:
                    _record_engine(run, trainer)
                    _save_and_prune_checkpoints(run, trainer)
                    saved_steps = trainer.steps
                report_progress(metrics)
        if saved_steps != trainer.steps:
            if trainer.steps != restored_steps:
                _record_engine(run, trainer)
            _save_and_prune_checkpoints(run, trainer)
        run.save_controller(trainer.export_onnx(), trainer.steps)
    return run


def _record_engine(run: Run, trainer: Trainer) -> None:
    engine, metadata = StoredEngine.from_trainer(trainer), run.metadata
    if engine != (metadata.get("engine"), metadata.get("shards")):
        run.update_metadata(engine=engine.name, shards=engine.shard_count)


def _save_and_prune_checkpoints(run: Run, trainer: Trainer) -> None:
    save_checkpoint(run.get_checkpoint_path(trainer.steps), run.config, trainer.get_snapshot())
    # A checkpoint beyond the current step is a corrupt one that was skipped, and must not count as retained.
    completed_paths = [path for path in run.list_checkpoints() if int(path.stem) <= trainer.steps]
    for path in completed_paths[: -run.config.training.keep_checkpoints]:
        path.unlink()


@contextlib.contextmanager
def _defer_stop_signals() -> Generator[list[int]]:
    """Collect SIGINT and SIGTERM in the yielded list, and raise the first of them when the block exits normally."""
    received_signals: list[int] = []
    is_main_thread = threading.current_thread() is threading.main_thread()
    previous_handlers = {
        signal_number: signal.signal(signal_number, lambda number, _: received_signals.append(number))
        for signal_number in (signal.SIGINT, signal.SIGTERM)
        if is_main_thread and signal.getsignal(signal_number) not in (None, signal.SIG_IGN)
    }
    try:
        yield received_signals
    finally:
        for signal_number, handler in previous_handlers.items():
            signal.signal(signal_number, handler)
    if received_signals:
        signal.raise_signal(received_signals[0])
