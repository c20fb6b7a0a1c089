"""Exports the fallback controller, which takes over a balancing robot after a stop or a missed deadline."""

from collections.abc import Callable

from surefoot.controller.controller import Controller, create_zero_actor
from surefoot.controller.lqr_design import compute_lqr_gain, get_default_weights
from surefoot.core.morphology import SEGWAY_MODEL, WHEELED_BIPED, WHEELED_PENDULUM
from surefoot.evaluation.controller_under_test import ControllerUnderTest
from surefoot.export.onnx_file import export_onnx

_TARGET_PERIOD_S = 0.02


def _export_lqr_fallback(primary: ControllerUnderTest) -> bytes:
    """Return an LQR with bumpless transfer. It follows the robot's built-in commands, and ignores user-defined ones."""
    assert primary.robot.segway
    period_s = primary.file.period_s * max(1, round(_TARGET_PERIOD_S / primary.file.period_s))
    weights = get_default_weights(primary.robot)
    lqr = Controller(
        primary.controller.unmodified_robot,
        primary.build_lqr(weights, period_s).controller.settings,
        lqr_gain=compute_lqr_gain(primary.robot.segway, weights, period_s),
        bumpless_transfer=True,
    )
    ranges = {"command": {name: primary.command_ranges[name] for name in lqr.command_names}}
    return export_onnx(lqr, create_zero_actor(len(lqr.action_mirror)), ranges, trained_to_stand=True)


# A morphology without an entry has no fallback, so its motors are damped after any fault.
_FALLBACK_EXPORTERS: dict[str, Callable[[ControllerUnderTest], bytes]] = {
    WHEELED_BIPED.name: _export_lqr_fallback,
    WHEELED_PENDULUM.name: _export_lqr_fallback,
    SEGWAY_MODEL.name: _export_lqr_fallback,
}


def export_fallback(primary: ControllerUnderTest) -> bytes | None:
    """Return the controller file of the fallback for `primary`, or None if its morphology has no fallback.

    The fallback's period is a multiple of the primary controller's.
    """
    exporter = _FALLBACK_EXPORTERS.get(primary.robot.morphology.name)
    return exporter(primary) if exporter else None
