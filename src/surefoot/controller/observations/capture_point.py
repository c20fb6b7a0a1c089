"""Estimates a legged robot's capture point, and starts recovery steps when it leaves the stance."""

import jax
import jax.numpy as jnp
import numpy as np

from surefoot.controller import memory_keys
from surefoot.controller.first_order_filter import apply_filter, compute_filter_gain
from surefoot.controller.gait import is_moving
from surefoot.controller.observations.registry import observation_term
from surefoot.controller.stance_velocity import StanceVelocityEstimator
from surefoot.controller.terms import ObservationState, ObservationTerm, TermContext
from surefoot.core.arrays import to_float32
from surefoot.core.constants import GRAVITY_M_S2
from surefoot.core.symmetry import Mirror
from surefoot.robots.kinematics import compute_stance_geometry

_FILTER_TIME_CONSTANT = 0.3  # in time constants of the inverted pendulum
_RECOVERY_STRIDE_COUNT = 0.4
_LATERAL_OFFSET_RATIO = 1.5  # the area between two feet is wider than it is long
_OBSERVATION_SCALE = 0.1  # in stance heights


@observation_term(name="capture_point", enabled_by="gait.recovery_offset_m")
class CapturePoint(ObservationTerm):
    """The base's offset from the feet's centroid, plus its velocity error times the pendulum's time constant.

    It is linearised about the stance and low-pass filtered. The gait clock runs while it exceeds
    `gait.recovery_offset_m` or a velocity is commanded, and for about one more step.
    """

    def __init__(self, context: TermContext) -> None:
        robot, gait, period_s = context.robot, context.gait, context.settings.period_s
        assert gait
        self._commands, self._estimator = context.commands, StanceVelocityEstimator(context)
        self.mirror = Mirror.from_signs(1, -1)
        self.memory_sizes = {memory_keys.CAPTURE_POINT: 2, memory_keys.RECOVERY_TIME: 1}
        self.hyperparameters = {
            "gait.recovery_offset_m": gait.settings.recovery_offset_m,
            "gait.recovery_duration_s": _RECOVERY_STRIDE_COUNT / gait.settings.frequency_hz,
        }
        self._period_s, self._height_m = period_s, robot.stance.height_m
        self._time_constant_s = float(np.sqrt(self._height_m / GRAVITY_M_S2))
        self._filter_gain = compute_filter_gain(period_s, _FILTER_TIME_CONSTANT * self._time_constant_s)

        motor_indices = list(map(robot.joints.index, context.signals.inputs["joint_position"]))
        base_m_per_rad = -compute_stance_geometry(robot).foot_jacobians[:, :2, motor_indices].mean(axis=0).T
        self._base_m_per_rad = to_float32(base_m_per_rad)
        stance_offset_m = np.take(robot.stance_rad, motor_indices) @ base_m_per_rad
        stance_offset_m[0] += self._height_m * np.sin(robot.stance.pitch_rad)
        self._stance_offset_m = to_float32([stance_offset_m])

    def update(self, state: ObservationState) -> None:
        """Filter the estimate, and restart or decrement the time for which steps continue."""
        memory, signals, hyperparameters = state.memory, state.signals, state.hyperparameters
        command = self._commands.select_columns(state.command, *self._commands.velocity_names)
        position_m = self._height_m * signals["gravity"][:, :2] + signals["joint_position"] @ self._base_m_per_rad
        error_m_s = self._estimator.estimate_velocity_m_s(state) - command[:, :2]
        measured_m = position_m - self._stance_offset_m + self._time_constant_s * error_m_s
        offset_m = apply_filter(memory, memory_keys.CAPTURE_POINT, measured_m, self._filter_gain)

        weighted_m = offset_m * to_float32([[1, 1 / _LATERAL_OFFSET_RATIO]])
        max_offset_m = hyperparameters["gait.recovery_offset_m"]
        is_outside = jnp.sum(weighted_m * weighted_m, axis=1, keepdims=True) > max_offset_m * max_offset_m
        memory[memory_keys.RECOVERY_TIME] = jnp.where(
            is_outside | is_moving(command),
            hyperparameters["gait.recovery_duration_s"],
            jnp.maximum(memory[memory_keys.RECOVERY_TIME] - self._period_s, 0.0),
        )

    def compute_observation(self, state: ObservationState) -> jax.Array:
        """Return the scaled forward and sideways offsets."""
        return state.memory[memory_keys.CAPTURE_POINT] / (_OBSERVATION_SCALE * self._height_m)
