"""The lines of the import summary that depend on the type of controller."""

import numpy as np

from surefoot.config.schema import Config
from surefoot.controller.lqr_design import CONSERVATIVE_WEIGHTS, compute_lqr_gain


def summarise_gait(config: Config) -> list[str]:
    """Return a line with the gait's parameters, or no line if the config has no `[gait]`."""
    if not (gait := config.gait):
        return []
    return [f"Gait: {gait.name} at {gait.frequency_hz:g} Hz, with a swing height of {gait.swing_height_m:g} m."]


def summarise_lqr(config: Config) -> list[str]:
    """Return lines with the parameters of a balancing robot's Segway model, and the LQR gain derived from them."""
    segway = config.robot_spec.segway
    assert segway
    parameters = ", ".join(f"{name} {value:.3g}" for name, value in segway._asdict().items())
    left_gain = compute_lqr_gain(segway, CONSERVATIVE_WEIGHTS, config.controller.period_s)[0]
    return [
        f"Segway model: {parameters}.",
        "LQR gain of the left wheel, on (speed, pitch rate, yaw rate, pitch, two error integrals): "
        f"{np.array2string(left_gain, precision=3, suppress_small=True)}.",
    ]
