"""The run directory: the path of each file, its metadata, and the lock that admits one training process."""

import contextlib
import hashlib
import html
import itertools
import json
import os
import platform
from collections.abc import Generator
from importlib.metadata import version
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from surefoot.config.loader import load_stored_config
from surefoot.config.schema import MODEL_FILE_NAME, TERRAIN_FILE_STEM, Config
from surefoot.config.writer import config_toml
from surefoot.core.file_io import list_complete_files, remove_partial_files, write_atomically
from surefoot.core.migrations import RUN_FORMAT, check_run_format, migrate_run_metadata
from surefoot.errors import ConfigError, ControllerFileError, RunDirectoryError
from surefoot.runtime import ControllerFile

LOCK_FILE_NAME = ".lock"

_METADATA_FILE_NAME = "run.json"
_CONFIG_FILE_NAME = "config.toml"
_RECORDED_PACKAGES = ("surefoot", "jax", "jaxlib", "mujoco-core", "numpy", "optax", "jax2onnx")
_MAX_LISTED_RUNS = 8


def _write_metadata(directory: Path, metadata: dict[str, Any]) -> None:
    write_atomically(directory / _METADATA_FILE_NAME, json.dumps(metadata, indent=2).encode() + b"\n")


def _compute_sha256(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


class Run:
    """An existing run directory, as `train` creates it.

    Attributes:
        path: The directory.
        name: The directory's name.
        config: The complete config of the run. Loading it needs no user-defined term.
        controller_path: The path of controller.onnx, which exists once training has ended or was interrupted.
        measurements_path: The path of measurements.onnx, which exists if the run has user-defined commands or metrics.
        metrics_path: The path of metrics.jsonl, which `read_metrics` reads.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        self.name = self.path.resolve().name
        self.controller_path = self.path / "controller.onnx"
        self.measurements_path = self.path / "measurements.onnx"
        self.metrics_path = self.path / "metrics.jsonl"
        self.tensorboard_path = self.path / "tensorboard"
        self.evaluations_path = self.path / "evaluations"
        self._checkpoints_path = self.path / "checkpoints"
        self._metadata_path = self.path / _METADATA_FILE_NAME
        self._check_format()
        try:
            self.config = load_stored_config(self.path / _CONFIG_FILE_NAME)
        except ConfigError as error:
            raise RunDirectoryError(f"The run in {self.path} has an invalid {_CONFIG_FILE_NAME}. {error}") from error

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r})"

    def _repr_html_(self) -> str:
        """Return a summary table for a notebook."""
        checkpoint_paths = self.list_checkpoints()
        completed_steps = int(checkpoint_paths[-1].stem) if checkpoint_paths else 0
        with contextlib.suppress(OSError, ValueError):
            completed_steps = max(completed_steps, self.metadata.get("controller_steps", 0))
        rows = {
            "Run": str(self.path),
            "Robot": self.config.robot,
            "Learner": self.config.training.learner,
            "Steps": f"{completed_steps:,} of {self.config.total_steps:,}",
            "Controller": self.controller_path.name if self.controller_path.exists() else "not written yet",
        }
        cells = (f"<tr><th>{label}</th><td>{html.escape(value)}</td></tr>" for label, value in rows.items())
        return f"<table>{''.join(cells)}</table>"

    @property
    def metadata(self) -> dict[str, Any]:
        """The contents of run.json: the format, versions, engine, and what the controller file was trained with."""
        return migrate_run_metadata(dict(json.loads(self._metadata_path.read_bytes())))

    def _check_format(self) -> None:
        if not self.path.is_dir():
            raise RunDirectoryError(f"There is no directory {self.path}. Expected one that `surefoot train` created.")
        if not self._metadata_path.exists():
            message = f"{self.path} is not a run directory: it has no {_METADATA_FILE_NAME}."
            if nested_paths := sorted(self.path.glob(f"*/{_METADATA_FILE_NAME}"))[:_MAX_LISTED_RUNS]:
                message += f" Runs in it: {', '.join(str(path.parent) for path in nested_paths)}."
            raise RunDirectoryError(message)
        try:
            stored_format = json.loads(self._metadata_path.read_bytes())["format"]
        except (KeyError, TypeError, ValueError) as error:
            raise RunDirectoryError(
                f'{self._metadata_path} is corrupt. Expected JSON with "format": {RUN_FORMAT}.'
            ) from error
        check_run_format(stored_format, self.path)

    @classmethod
    def create(cls, path: str | os.PathLike[str], config: Config) -> Run:
        """Create a run for `config` in the directory `path`, which must be empty or absent."""
        path = Path(path)
        require_unused_directory(path)
        path.mkdir(parents=True, exist_ok=True)
        with lock_directory(path):
            require_unused_directory(path)  # another process may have used it before the lock was acquired
            versions = {"python": platform.python_version()} | {name: version(name) for name in _RECORDED_PACKAGES}
            _write_metadata(path, {"format": RUN_FORMAT, "versions": versions, "platform": platform.platform()})
            stored_config = config.as_stored()
            if config.terrain and config.terrain.file and stored_config.terrain:
                write_atomically(path / str(stored_config.terrain.file), Path(config.terrain.file).read_bytes())
            if config.model:
                write_atomically(path / MODEL_FILE_NAME, config.model.xml.encode())
            write_atomically(path / _CONFIG_FILE_NAME, config_toml(stored_config).encode())
        return cls(path)

    def update_metadata(self, **values: Any) -> None:
        """Set these keys in run.json."""
        _write_metadata(self.path, self.metadata | values)

    def load_controller(self) -> ControllerFile:
        """Load controller.onnx, or raise `RunDirectoryError` if it is missing or invalid."""
        remedy = f"`surefoot train --resume {self.path}` writes it."
        if not self.controller_path.exists():
            raise RunDirectoryError(f"{self.path} has no {self.controller_path.name}. {remedy}")
        try:
            return ControllerFile(self.controller_path)
        except ControllerFileError as error:
            raise RunDirectoryError(f"{error} {remedy}") from error

    def save_controller(self, content: bytes, steps: int) -> None:
        """Write controller.onnx, and record that it was trained for `steps` control steps."""
        # In this order, a kill between the two writes can understate `controller_steps` but never overstate it.
        write_atomically(self.controller_path, content)
        self.update_metadata(
            controller_steps=steps,
            trained_config=self.config.as_trained().model_dump_json(),
            terrain_sha256=self.hash_terrain_file(),
        )

    def save_measurements(self, content: bytes) -> None:
        """Write measurements.onnx, and record its SHA-256."""
        write_atomically(self.measurements_path, content)
        self.update_metadata(measurements_sha256=self.hash_measurements_file())

    def hash_terrain_file(self) -> str | None:
        """Return the SHA-256 of the run's terrain file, or None if it has none."""
        terrain = self.config.terrain
        return _compute_sha256(Path(terrain.file)) if terrain and terrain.file else None

    def hash_measurements_file(self) -> str | None:
        """Return the SHA-256 of measurements.onnx, or None if it does not exist."""
        return _compute_sha256(self.measurements_path) if self.measurements_path.is_file() else None

    def list_checkpoints(self) -> list[Path]:
        """Return the checkpoint paths, oldest first. Each file's stem is its number of steps."""
        return sorted(self._checkpoints_path.glob("[0-9]" * 12 + ".npz"))

    def get_checkpoint_path(self, steps: int) -> Path:
        """Return the path for the checkpoint after `steps` control steps, creating its directory if necessary."""
        self._checkpoints_path.mkdir(exist_ok=True)
        return self._checkpoints_path / f"{steps:012d}.npz"

    def remove_partial_files(self) -> None:
        """Remove the partial files that a killed process left. The caller must hold the directory's lock."""
        remove_partial_files(self._checkpoints_path)
        output_paths = self.controller_path, self.measurements_path, self.metrics_path
        for name in (_METADATA_FILE_NAME, _CONFIG_FILE_NAME, *(path.name for path in output_paths)):
            remove_partial_files(self.path, f"{name}*")


RunLike = str | os.PathLike[str] | Run
"""A run, or the path of its directory."""


def open_run(run: RunLike) -> Run:
    """Return `run` itself if it is a `Run`, or else open the directory."""
    return run if isinstance(run, Run) else Run(run)


def require_unused_directory(path: Path) -> None:
    """Raise `RunDirectoryError` unless `path` is absent, empty, or left from an interrupted `Run.create`."""
    if path.is_file():
        raise RunDirectoryError(f"{path} is a file. Choose a directory with --out.")
    if (path / _CONFIG_FILE_NAME).exists() and (path / _METADATA_FILE_NAME).exists():
        raise RunDirectoryError(
            f"{path} already holds a run. Choose another --out, or continue it with `surefoot train --resume {path}`."
        )
    file_names = list_complete_files(path)
    leftover_names = {LOCK_FILE_NAME, _METADATA_FILE_NAME}
    if _METADATA_FILE_NAME in file_names:
        leftover_names |= {MODEL_FILE_NAME, *(entry.name for entry in path.glob(f"{TERRAIN_FILE_STEM}.*"))}
    is_interrupted_creation = LOCK_FILE_NAME in file_names and file_names <= leftover_names
    if file_names and not is_interrupted_creation:
        raise RunDirectoryError(f"{path} is not empty. Choose a new or empty directory with --out.")


@contextlib.contextmanager
def lock_directory(path: Path) -> Generator[None]:
    """Exclude other processes from training in `path`. The operating system releases the lock if this one dies."""
    try:
        lock = FileLock(path / LOCK_FILE_NAME).acquire(blocking=False)
    except Timeout:
        raise RunDirectoryError(f"Another process is training in {path}.") from None
    with lock:
        yield


def find_unused_run_path(name: str) -> Path:
    """Return the first of runs/NAME-1, runs/NAME-2 and so on that does not exist."""
    paths = (Path("runs", f"{name}-{number}") for number in itertools.count(1))
    return next(path for path in paths if not path.exists())
