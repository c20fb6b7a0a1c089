"""Estimates a legged robot's velocity error over its last stride."""

import jax
import jax.numpy as jnp

from surefoot.controller import memory_keys
from surefoot.controller.first_order_filter import apply_filter, compute_filter_gain
from surefoot.controller.observations.registry import observation_term
from surefoot.controller.stance_velocity import StanceVelocityEstimator
from surefoot.controller.terms import ObservationState, ObservationTerm, TermContext
from surefoot.core.arrays import to_float32
from surefoot.core.command_spec import VELOCITY_COMMANDS
from surefoot.core.symmetry import Mirror

_ERROR_SCALE_M_S, _YAW_RATE_ERROR_SCALE_RAD_S = 0.15, 0.2  # the first scales with the robot's size
_MAX_SCALED_ERROR = 3.0


@observation_term(name="leg_odometry", enabled_by="gait.odometry")
class LegOdometry(ObservationTerm):
    """The velocity command minus the base's motion over the stance feet, low-pass filtered over a stride.

    The yaw rate is the gyro's.
    """

    def __init__(self, context: TermContext) -> None:
        robot, gait = context.robot, context.gait
        assert gait
        self._commands, self._estimator = context.commands, StanceVelocityEstimator(context)
        self._error_scales = to_float32([[_ERROR_SCALE_M_S * robot.scale.speed] * 2 + [_YAW_RATE_ERROR_SCALE_RAD_S]])
        self.mirror = Mirror.from_signs(1, -1, -1)
        self.memory_sizes = {memory_keys.ODOMETRY_ERROR: len(VELOCITY_COMMANDS)}
        filter_gain = compute_filter_gain(context.settings.period_s, 1 / gait.settings.frequency_hz)
        self.hyperparameters = {"gait.odometry_filter_gain": filter_gain}

    def update(self, state: ObservationState) -> None:
        """Filter the error. Call it after the gait clock's update."""
        command = self._commands.select_columns(state.command, *self._commands.velocity_names)
        velocity = jnp.concatenate([self._estimator.estimate_velocity_m_s(state), state.signals["yaw_rate"]], axis=1)
        gain = state.hyperparameters["gait.odometry_filter_gain"]
        apply_filter(state.memory, memory_keys.ODOMETRY_ERROR, command - velocity, gain)

    def compute_observation(self, state: ObservationState) -> jax.Array:
        """Return the scaled errors of the forward velocity, the sideways velocity and the yaw rate."""
        scaled_error = state.memory[memory_keys.ODOMETRY_ERROR] / self._error_scales
        return jnp.clip(scaled_error, -_MAX_SCALED_ERROR, _MAX_SCALED_ERROR)
