"""Checks that a run's config, terrain, measurements and controller file are those of its training."""

import contextlib
import json
from typing import Any

from surefoot.controller.controller import Controller
from surefoot.errors import ConfigError, RunDirectoryError
from surefoot.export.onnx_file import build_metadata
from surefoot.runtime import ControllerFile
from surefoot.training.checkpoints import check_config_unchanged, read_checkpoint_config
from surefoot.training.run_directory import Run

_MOTOR_KEYS = ("joint", "mode", "kp", "kd", "limit")


def read_trained_config(run: Run) -> str | None:
    """Return the JSON of the config in the newest readable checkpoint, or else in run.json; None if neither has it."""
    for path in reversed(run.list_checkpoints()):
        with contextlib.suppress(RunDirectoryError):
            return read_checkpoint_config(path)
    return run.metadata.get("trained_config")


def check_terrain_unchanged(run: Run) -> None:
    """Raise ConfigError if the run's terrain file is not the one that it was trained on."""
    if (trained_sha256 := run.metadata.get("terrain_sha256")) and trained_sha256 != run.hash_terrain_file():
        raise ConfigError(
            f"The terrain file in {run.path} has changed since training. Restore it, or train into a new directory."
        )


def _check_measurements_unchanged(run: Run) -> None:
    if run.hash_measurements_file() != run.metadata.get("measurements_sha256"):
        raise RunDirectoryError(
            f"{run.measurements_path} is missing or is not the file that training wrote. "
            f"Restore it, or write it again with `surefoot train --resume {run.path}`."
        )


def check_run_unchanged(run: Run) -> None:
    """Raise ConfigError if the terrain file, the model, or a setting outside [requirements] was edited.

    Raise RunDirectoryError if measurements.onnx was removed or replaced.
    """
    if trained_json := read_trained_config(run):
        check_config_unchanged(run.config, trained_json, run.path)
    check_terrain_unchanged(run)
    if run.config.get_term_parameters("commands") or run.config.get_term_parameters("metrics"):
        _check_measurements_unchanged(run)


def _extract_interface(metadata: dict[str, Any]) -> dict[str, Any]:
    """Return the parts of a controller file's metadata that the config determines."""
    interface = {
        "robot": metadata.get("robot"),
        "period": metadata["period"],
        "inputs": metadata["inputs"],
        "motors": [{key: motor.get(key) for key in _MOTOR_KEYS} for motor in metadata["motors"]],
        "command ranges": metadata.get("ranges", {}).get("command"),
    }
    # Rounded, since derived gains may differ in their last bits between machines.
    return json.loads(json.dumps(interface), parse_float=lambda text: float(f"{float(text):.9g}"))


def check_controller_matches(run: Run, file: ControllerFile, controller: Controller) -> None:
    """Raise RunFolderError if the interface of `file` is not that of `controller`, which the run's config describes."""
    expected = _extract_interface(
        build_metadata(controller, {"command": run.config.get_command_ranges(controller.robot)})
    )
    for key, actual in _extract_interface(file.metadata).items():
        if actual != expected[key]:
            raise RunDirectoryError(
                f"{run.controller_path} does not match the run's config.toml: it has {key} {actual}; expected "
                f"{expected[key]}. Undo any edit of config.toml, or write the run's controller file again with "
                f"`surefoot train --resume {run.path}`."
            )
