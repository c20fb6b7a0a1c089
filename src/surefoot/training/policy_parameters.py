"""The parameters of a trained policy, and their export as a controller file."""

from typing import Any, NamedTuple

import numpy as np

from surefoot.config.schema import Config
from surefoot.controller.controller import Actor, Controller
from surefoot.export.onnx_file import export_onnx


class PolicyParameters(NamedTuple):
    """A trained policy."""

    actor: Actor
    """The deterministic policy, with its weights bound. It returns zeros for the LQR."""
    learned_parameters: Any
    """The learner's actor and critic weights, as a pytree; None for the LQR."""
    signal_range: np.ndarray
    """The minimum and maximum of each sensor signal during training, shape (2, signals), in the inputs' order."""


def export_policy(
    config: Config, policy: PolicyParameters, trained_controller: Controller, target_controller: Controller
) -> bytes:
    """Return the ONNX file of `policy`, which was trained with `config` in `trained_controller`.

    `target_controller` is the one to export: the same controller, or a variant for another robot or hip mode.
    """
    bounds = iter(np.nan_to_num(policy.signal_range).T.tolist())
    signal_ranges = {
        name: {element: next(bounds) for element in elements} for name, elements in trained_controller.inputs.items()
    }
    command_ranges = config.get_command_ranges(target_controller.robot)
    ranges = {
        name: element_ranges for name, element_ranges in signal_ranges.items() if name in target_controller.inputs
    }
    ranges["command"] = {name: command_ranges[name] for name in target_controller.command_names}
    # An LQR regulates to a zero command, whatever commands it was run with.
    is_trained_to_stand = config.commands.still_share > 0 or not config.learner
    return export_onnx(target_controller, policy.actor, ranges, is_trained_to_stand)
