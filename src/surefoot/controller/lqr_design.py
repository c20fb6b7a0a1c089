"""Design of the LQR with integral action from section 4.1.1 of the SK8O thesis, for any robot and control period."""

from typing import Annotated

import numpy as np
import scipy  # it imports a submodule on first use
from pydantic import Field, Strict

from surefoot.core.settings import Settings
from surefoot.robots import SK8O, Robot
from surefoot.robots.built_in import RESERVED_ROBOT_NAMES
from surefoot.robots.segway_dynamics import SegwayParameters, discretise_dynamics, linearise_dynamics

_Weight = Annotated[float, Field(ge=1e-9, le=1e9)]


class LqrSettings(Settings):
    """The LQR's cost weights, stated for SK8O. For another robot they are rescaled to give a similar response."""

    state_weights: Annotated[tuple[_Weight, ...], Strict(False), Field(min_length=6, max_length=6)] = (
        1.0, 0.1, 0.1, 1.0, 0.005, 0.002,
    )  # fmt: skip
    """Weights on forward velocity, pitch rate, yaw rate, pitch, and the summed velocity and yaw rate errors."""
    torque_weight: _Weight = 1.0
    """Weight on each wheel's torque."""
    weights_period_s: float = Field(default=0.02, gt=0, le=1)
    """Control period for which the weights on the summed errors are stated. They are rescaled for any other."""


RECOMMENDED_WEIGHTS = LqrSettings()
THESIS_WEIGHTS = LqrSettings(
    state_weights=(3125, 1, 197.109375, 1, 0.0625, 0.0013140625), torque_weight=1000, weights_period_s=0.001
)
"""For 1 kHz. They reproduce every digit of the gain in equation 4.10 of the thesis."""
TUNED_WEIGHTS = LqrSettings(state_weights=(1.6, 0.91, 0.021, 0.35, 0.049, 0.24))
"""For 50 Hz on the rigid-body SK8O, as optimised by benchmarks/tune_lqr.py."""
CONSERVATIVE_WEIGHTS = LqrSettings(state_weights=(1.0, 0.1, 0.3, 1.0, 0.005, 0.006), torque_weight=3.0)
"""For imported robots, whose legs may be compliant and whose wheels may be light."""


def get_default_weights(robot: Robot) -> LqrSettings:
    """Return the recommended weights for a built-in robot, and the conservative ones for an imported robot."""
    return RECOMMENDED_WEIGHTS if robot.name in RESERVED_ROBOT_NAMES else CONSERVATIVE_WEIGHTS


def build_augmented_model(parameters: SegwayParameters, period_s: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the discrete-time matrices A, shape (6, 6), and B, shape (6, 2), for the state z = (q, ε).

    q is (forward velocity, pitch rate, yaw rate, pitch). ε sums the errors in forward velocity and yaw rate, once in
    each period. The inputs are the torques of the left and the right wheel.
    """
    dynamics = discretise_dynamics(parameters, period_s)
    a = scipy.linalg.block_diag(dynamics[:, :4], np.eye(2))
    a[[4, 5], [0, 2]] = -1
    return a, np.vstack([dynamics[:, 4:6], np.zeros((2, 2))])


def compute_lqr_gain(parameters: SegwayParameters, settings: LqrSettings, period_s: float) -> np.ndarray:
    """Return the gain K, shape (2, 6), of the control law u = -K z for the state of `build_augmented_model`."""
    a, b = build_augmented_model(parameters, period_s)
    assert SK8O.segway
    # The pitch and yaw accelerations for a unit of wheel torque, relative to those of SK8O.
    pitch_ratio, yaw_ratio = linearise_dynamics(parameters)[1:3, 4] / linearise_dynamics(SK8O.segway)[1:3, 4]
    state_weights = np.array(settings.state_weights, float)
    state_weights[4:] *= (period_s / settings.weights_period_s) ** 2
    state_weights[[2, 5]] *= (pitch_ratio / yaw_ratio) ** 2
    q, r = np.diag(state_weights), settings.torque_weight * pitch_ratio**2 * np.eye(2)
    cost_to_go = scipy.linalg.solve_discrete_are(a, b, q, r)
    return np.linalg.solve(r + b.T @ cost_to_go @ b, b.T @ cost_to_go @ a)
