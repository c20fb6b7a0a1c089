"""Exports a run's controller file again from its latest checkpoint, optionally for another robot or hip mode."""

import contextlib

from surefoot.core.jax_config import use_cpu
from surefoot.errors import RunDirectoryError
from surefoot.training.builders import build_controller, build_run_controller
from surefoot.training.checkpoint_restore import export_run_onnx
from surefoot.training.integrity import check_controller_matches, check_run_unchanged
from surefoot.training.metrics_reader import get_trained_steps
from surefoot.training.run_directory import Run, RunLike, open_run


def _read_current_file(run: Run) -> bytes | None:
    """Return the run's controller file, or None if it is unreadable or older than the latest checkpoint."""
    check_run_unchanged(run)
    checkpoints = run.list_checkpoints()
    if checkpoints and int(checkpoints[-1].stem) != get_trained_steps(run):
        return None
    with contextlib.suppress(RunDirectoryError):
        file = run.load_controller()
        check_controller_matches(run, file, build_run_controller(run))
        return file.content
    return None


@use_cpu()
def export_controller(run: RunLike, *, robot: str | None = None, hips_to_pd: bool = False) -> bytes:
    """Return the bytes of an ONNX controller file with the weights of the run's latest checkpoint.

    If the run has user-defined observation or action terms, its own controller.onnx is returned, as that holds their
    code as it was in training. They must be registered only if that file is missing or out of date, or for a variant.

    Args:
        run: A run, or its directory.
        robot: The rigid-body robot, such as "sk8o", for a network that was trained on its Segway model.
        hips_to_pd: Whether the PD loop holds the hips at the commanded height, so the network drives only the wheels.
    """
    run = open_run(run)
    config = run.config
    if not (config.get_term_parameters("observations") or config.get_term_parameters("actions")):
        return export_run_onnx(run, build_run_controller(run, robot, hips_to_pd))
    is_variant = hips_to_pd or robot not in (None, config.robot)
    content = None if is_variant else _read_current_file(run)
    return content or export_run_onnx(run, build_controller(config, robot, hips_to_pd))
