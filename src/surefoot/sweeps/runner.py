"""Runs a sweep: validates it, starts its workers, and writes the best config and the report."""

import contextlib
import logging
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from surefoot.config.schema import Config
from surefoot.config.tables import Overrides
from surefoot.config.terms import require_registered_terms
from surefoot.config.writer import config_toml
from surefoot.core.file_io import check_not_input, remove_partial_files, write_atomically
from surefoot.errors import ConfigError, SurefootError, require_extra
from surefoot.sweeps.common_engine import replace_auto_engine, select_common_engine
from surefoot.sweeps.config import SweepConfig, read_sweep_config
from surefoot.sweeps.dispatcher import Dispatcher
from surefoot.sweeps.report import save_sweep_page
from surefoot.sweeps.sweep_directory import (
    BEST_CONFIG_FILE_NAME,
    MANIFEST_FILE_NAME,
    REPORT_FILE_NAME,
    Sweep,
    SweepManifest,
    build_manifest,
    merge_with_stored_manifest,
)
from surefoot.sweeps.trials import Trial
from surefoot.sweeps.validation import validate_metric_names, validate_sweep_values
from surefoot.sweeps.workers import LocalWorkerPool, WorkerPool
from surefoot.training.devices import check_device
from surefoot.training.engine_selection import StoredEngine
from surefoot.training.metrics_reader import read_metrics
from surefoot.training.run_directory import Run, lock_directory
from surefoot.training.wandb_logger import WandbLogger, check_wandb_project

_logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class SweepProgress:
    """Reported once at the start, with no trial, and then whenever a run has been stored."""

    sweep: Sweep
    trial: Trial | None = None
    seed_index: int = 0


def _write_best_config(sweep: Sweep) -> None:
    """Write best.toml, which refers to the copies of the model and the terrain in the best run's directory."""
    # Until the sweep is done, `best` excludes trials with unfinished seeds, so an existing file is kept.
    if (best := sweep.best) and (sweep.is_done or not sweep.best_path.exists()):
        run = sweep.runs(best)[0]
        config = replace_auto_engine(run.config.as_stored(), StoredEngine.from_run(run).name)
        files = {key: section.file for key in ("model", "terrain") if (section := getattr(config, key))}
        directory = run.path.relative_to(sweep.path)
        config = config.replace_file_paths(
            **{key: (directory / file).as_posix() for key, file in files.items() if file}
        )
        write_atomically(sweep.best_path, config_toml(config).encode())


def _log_to_wandb(project: str, sweep: Sweep, trial: Trial, seed_index: int) -> None:
    if evaluations := trial.outcomes[seed_index].evaluations:
        run = Run(sweep.get_run_path(trial.number, seed_index))
        try:
            with WandbLogger(project, run, f"{sweep.name}/{trial.number}/{run.name}", group=sweep.name) as wandb_logger:
                wandb_logger.log_rows(read_metrics(run))
                wandb_logger.log_summary(evaluations[-1].metrics)
        except SurefootError as error:  # the run is stored, so the sweep should continue
            _logger.warning("%s", error)


def _create_worker_pool(directory: Path, ray: str | None, cores: int, device: Literal["cpu", "gpu"]) -> WorkerPool:
    if ray is None:
        return LocalWorkerPool(directory / "scratch", cores, device)
    from surefoot.sweeps.cluster import RayWorkerPool

    return RayWorkerPool(ray, cores, device)


def _resolve_engines(
    sweep_config: SweepConfig, configs: dict[str, Config], directory: Path, is_on_gpu: bool
) -> dict[str, Config]:
    """Return `configs` with "auto" replaced by the engine that is stored in `directory`, or else by a common one."""
    if not (directory / MANIFEST_FILE_NAME).exists():
        engine_name = select_common_engine(sweep_config, configs, is_on_gpu)
        return {name: replace_auto_engine(config, engine_name) for name, config in configs.items()}
    stored_configs = SweepManifest.read(directory).configs
    stored_engines = {name: config.physics.engine for name, config in stored_configs.items() if config.physics}
    return {name: replace_auto_engine(config, stored_engines.get(name, "auto")) for name, config in configs.items()}


def _build_validated_manifest(
    file: Path, overrides: Overrides, directory: Path, is_on_gpu: bool
) -> tuple[SweepManifest, dict[str, bytes]]:
    sweep_config, configs = read_sweep_config(file, overrides)
    config_sources = [
        sweep_config.config,
        *(values["config"] for values in sweep_config.variants.values() if "config" in values),
    ]
    for name in (BEST_CONFIG_FILE_NAME, REPORT_FILE_NAME):
        check_not_input(directory / name, [file, *map(str, config_sources)])
    validate_sweep_values(sweep_config, configs)
    configs = _resolve_engines(sweep_config, configs, directory, is_on_gpu)
    manifest, copies = build_manifest(sweep_config, configs)
    merge_with_stored_manifest(directory, manifest)
    if (
        not (directory / MANIFEST_FILE_NAME).exists()
        or SweepManifest.read(directory).sweep_config.metric_names != sweep_config.metric_names
    ):
        validate_metric_names(sweep_config, configs[""])
    return manifest, copies


def sweep(
    source: str | os.PathLike[str],
    overrides: Overrides = (),
    *,
    out: str | os.PathLike[str] | None = None,
    ray: str | None = None,
    workers: int | None = None,
    cores: int = 1,
    device: Literal["cpu", "gpu"] = "cpu",
    wandb: str | None = None,
    on_progress: Callable[[SweepProgress], None] | None = None,
) -> Sweep:
    """Run a sweep file, by default into `sweeps/` under its name; or resume a sweep directory.

    Repeating a call resumes its sweep. Each run takes `cores`, and at most `workers` run at once:
    by default as many as fit on this machine, or on the cluster at the address `ray`.
    """
    if cores < 1 or (workers is not None and workers < 1):
        raise ConfigError("--cores and --workers must be at least 1.")
    if ray == "":
        raise ConfigError("--ray needs the cluster's address, as HOST:PORT, or auto.")
    if ray == "auto":
        ray = os.environ.get("RAY_ADDRESS") or ray
    if ray == "local":  # Ray would start a cluster on this machine, which queries the cloud metadata addresses
        ray = None
    if ray:
        require_extra("ray", "Ray clusters", "ray")
    check_wandb_project(wandb)
    if not Path(source).is_dir():
        directory = Path("sweeps", Path(source).stem) if out is None else Path(out)
        manifest, copies = _build_validated_manifest(Path(source), overrides, directory, device == "gpu")
    elif overrides or out:
        raise ConfigError(
            "A resumed sweep takes no overrides or --out. To add trials or seeds, run its sweep file again."
        )
    else:
        directory, manifest = Path(source), SweepManifest.read(Path(source))
        copies = manifest.read_missing_copies(directory)
        for config in manifest.configs.values():
            require_registered_terms(config)

    def report_progress(trial: Trial | None = None, seed_index: int = 0) -> None:
        if trial and wandb:
            _log_to_wandb(wandb, current_sweep, trial, seed_index)
        if on_progress:
            on_progress(SweepProgress(current_sweep, trial, seed_index))

    check_device("cpu" if ray else device)
    if not directory.exists():
        manifest.write(directory, copies)  # atomic, so the directory is resumable even if the process is killed
    with lock_directory(directory):
        for pattern in (MANIFEST_FILE_NAME, BEST_CONFIG_FILE_NAME, REPORT_FILE_NAME, "files/*", "trials/**/*"):
            remove_partial_files(directory, pattern)
        merge_with_stored_manifest(directory, manifest).write(directory, copies)
        current_sweep = Sweep(directory)
        pool = _create_worker_pool(directory, ray, cores, device)
        try:
            with contextlib.closing(pool):
                report_progress()
                Dispatcher(current_sweep, pool, device, report_progress).run_trials(workers)
        finally:
            _write_best_config(current_sweep)
            save_sweep_page(current_sweep)
    return current_sweep
