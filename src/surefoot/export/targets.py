"""Exports a run's controller as an ONNX file, a Python bundle or a C library."""

import contextlib
import logging
import os
from pathlib import Path
from typing import Literal, get_args

from surefoot.controller.user_terms import UserTerms
from surefoot.core.file_io import write_files
from surefoot.core.jax_config import use_cpu
from surefoot.errors import ConfigError, RunDirectoryError, format_unknown_name
from surefoot.evaluation.controller_under_test import (
    ControllerUnderTest,
    load_controller_under_test,
    load_deployable_controller,
)
from surefoot.evaluation.reference_evaluation import require_passing_verdict, warn_unless_verified
from surefoot.export.c_library import build_c_library
from surefoot.export.from_checkpoint import export_controller
from surefoot.export.python_bundle import build_python_bundle
from surefoot.runtime import ControllerFile
from surefoot.training.builders import build_controller
from surefoot.training.metrics_reader import get_trained_steps, list_incomplete_training_warnings
from surefoot.training.run_directory import Run, RunLike, open_run

ExportTarget = Literal["onnx", "python", "c"]

_logger = logging.getLogger(__name__)


def _load_exported_controller(run: Run, content: bytes, robot_name: str | None) -> ControllerUnderTest:
    """Return the controller in the ONNX file `content`. The code of the run's user-defined terms is not needed."""
    file = ControllerFile(content)
    controller = build_controller(run.config, robot_name, user_terms=UserTerms.from_metadata(file.metadata))
    return ControllerUnderTest(file, controller, run.config.get_command_ranges(controller.robot))


def _select_evaluated_controller(run: Run, exported: ControllerUnderTest) -> ControllerUnderTest:
    """Return the run's stored controller if `exported` was rebuilt from the same checkpoint, or else `exported`.

    In the first case the two have the same weights, so the stored controller's verdict applies to both.
    """
    checkpoints = run.list_checkpoints()
    if exported.robot.name == run.config.robot and checkpoints and int(checkpoints[-1].stem) == get_trained_steps(run):
        with contextlib.suppress(RunDirectoryError):  # an ONNX export also replaces a missing or corrupt file
            return load_controller_under_test(run)
    return exported


def _find_files_to_write(output_directory: Path, contents: dict[str, bytes]) -> dict[str, bytes]:
    """Return the entries of `contents` that are not yet in `output_directory`.

    Raises ConfigError if a file exists, unless an interrupted export wrote it: it then has the expected content, and
    at least one other file is missing.
    """
    missing = {name: content for name, content in contents.items() if not os.path.lexists(output_directory / name)}
    for name, content in contents.items():
        path = output_directory / name
        if name not in missing and not (missing and path.is_file() and path.read_bytes() == content):
            raise ConfigError(f"{path} exists. Choose another --out.")
    return missing


@use_cpu()
def export_to(
    run: RunLike,
    out: str | os.PathLike[str],
    to: ExportTarget = "onnx",
    *,
    robot: str | None = None,
    hips_to_pd: bool = False,
    force: bool = False,
) -> list[Path]:
    """Write a run's controller into a directory, and return the paths of its files. No file is overwritten.

    Args:
        run: A run, or the path of its directory.
        out: The output directory.
        to: "onnx" rebuilds the controller file from the last checkpoint. "python" and "c" export the file that
            `evaluate` scores: they evaluate it if it has no verdict, and raise VerdictError if the verdict is a fail.
        robot: The robot to export for, if it is not the run's, such as "sk8o" for a run on the Segway model.
        hips_to_pd: Whether the PD loop drives the hips, in place of a network that was trained to command them.
        force: Whether to export without evaluating, and despite a failing verdict.
    """
    if to not in get_args(ExportTarget):
        raise ConfigError(format_unknown_name("export target", to, get_args(ExportTarget)))
    run = open_run(run)
    if to == "onnx":
        contents = {"controller.onnx": export_controller(run, robot=robot, hips_to_pd=hips_to_pd)}
        controller = _load_exported_controller(run, contents["controller.onnx"], robot)
    else:
        controller = load_deployable_controller(run, robot, hips_to_pd)
        contents = build_python_bundle(controller) if to == "python" else build_c_library(controller)
    for warning in list_incomplete_training_warnings(run):
        _logger.warning("%s", warning)
    new_contents = _find_files_to_write(Path(out), contents)

    if not hips_to_pd:
        controller = _select_evaluated_controller(run, controller)
    if force or to == "onnx":
        warn_unless_verified(run, controller)
    else:
        require_passing_verdict(run, controller)
    write_files(Path(out), new_contents)
    return [Path(out, name) for name in contents]
