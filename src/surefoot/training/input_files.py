"""Lists the files that a command on a run reads, so that no output overwrites one."""

from pathlib import Path

from surefoot.config.loader import load_config
from surefoot.config.schema import MODEL_FILE_NAME, Config
from surefoot.core.file_io import PathLike
from surefoot.training.run_directory import Run

_RUN_FILE_PATTERNS = (
    "run.json",
    "config.toml",
    "controller.onnx",
    "measurements.onnx",
    "metrics.jsonl",
    MODEL_FILE_NAME,
    "checkpoints/*.npz",
    "evaluations/*.json",
    "tensorboard/*",
)


def list_config_files(config: Config) -> list[Path]:
    """Return the paths of the terrain file and the model file that `config` names."""
    return [Path(section.file) for section in (config.terrain, config.model) if section and section.file]


def list_input_paths(run: Run, *, log: PathLike | None = None, on: PathLike | Config | None = None) -> tuple[Path, ...]:
    """Return the absolute paths of the run's files, of `log`, and of the config `on` with the files that it names."""
    paths = [path for pattern in _RUN_FILE_PATTERNS for path in run.path.glob(pattern)]
    paths += list_config_files(run.config)
    if log:
        paths.append(Path(log))
    if on:
        paths += list_config_files(load_config(on))
        if not isinstance(on, Config):
            paths.append(Path(on))
    return tuple(path.absolute() for path in paths)
