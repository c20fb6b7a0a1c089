"""Linear state feedback with integral action and anti-windup, for a balancing robot."""

import jax.numpy as jnp
import numpy as np

from surefoot.controller import memory_keys
from surefoot.controller.actions.registry import action_term
from surefoot.controller.observations.command import get_setpoint
from surefoot.controller.terms import ActionState, ActionTerm, ObservationState, TermContext
from surefoot.core.arrays import to_float32

LQR_TRACKED_COMMANDS = ("forward_velocity", "yaw_rate")
_TRACKED_STATE_COLUMNS, _ERROR_SUM_COLUMNS = [0, 2], [4, 5]  # of the gain matrix


@action_term(name="lqr_feedback", signals=["segway_state"], enabled_by="controller.residual")
class LqrFeedback(ActionTerm):
    """The wheel torques u = clip(-K (q, ε)) of an LQR with gain K.

    q is the Segway state, and ε is the running sum of the errors in forward velocity and yaw rate. The torques are
    added to the targets of a residual controller. Otherwise they serve only as the teacher's action.
    """

    def __init__(self, context: TermContext) -> None:
        assert context.lqr_gain is not None
        self._context, robot = context, context.robot
        # A wheel's action scale is about its traction limit. More torque would cause slip, and corrupt odometry.
        wheel_motors = [robot.motors[index] for index in robot.wheel_motor_indices]
        self._limit_nm = min(min(motor.limit_nm, motor.action_scale) for motor in wheel_motors)
        self._wheels_to_motors = robot.wheel_selection_matrix.T
        self.hyperparameters = {"lqr.feedback_matrix": to_float32(-context.lqr_gain.T)}
        self.memory_sizes = {
            memory_keys.LQR_ERROR_SUM: len(LQR_TRACKED_COMMANDS),
            memory_keys.LQR_TORQUE: len(robot.motors),
        }

    def update(self, state: ObservationState) -> None:
        """Compute the torques, and then add this period's errors to ε unless a torque is saturated."""
        error_sum = state.memory[memory_keys.LQR_ERROR_SUM]
        augmented_state = jnp.concatenate([state.signals["segway_state"], error_sum], axis=1)
        torque_nm = augmented_state @ state.hyperparameters["lqr.feedback_matrix"]
        clipped_torque_nm = jnp.clip(torque_nm, -self._limit_nm, self._limit_nm)
        state.memory[memory_keys.LQR_TORQUE] = clipped_torque_nm @ self._wheels_to_motors

        is_saturated = jnp.max(jnp.abs(torque_nm), axis=1, keepdims=True) > self._limit_nm
        errors = [get_setpoint(self._context, state, name) - state.signals[name] for name in LQR_TRACKED_COMMANDS]
        next_error_sum = error_sum + jnp.concatenate(errors, axis=1)
        state.memory[memory_keys.LQR_ERROR_SUM] = jnp.where(is_saturated, error_sum, next_error_sum)

    def apply(self, state: ActionState) -> None:
        """Add the torques to the targets of a residual controller."""
        if self._context.settings.residual:
            state.targets = state.targets + state.memory[memory_keys.LQR_TORQUE]


@action_term(name="lqr_handover", enabled_by="the fallback controller of an export")
class LqrHandover(ActionTerm):
    """Starts ε at the value that cancels the LQR's feedback on the measured forward velocity and yaw rate.

    With ε = 0, an LQR that takes over a moving robot would brake at full torque.
    """

    def __init__(self, context: TermContext) -> None:
        gain = context.lqr_gain
        assert gain is not None
        error_sum_per_velocity = -np.linalg.solve(gain[:, _ERROR_SUM_COLUMNS], gain[:, _TRACKED_STATE_COLUMNS])
        self._velocities_to_error_sum = to_float32(error_sum_per_velocity.T)

    def update(self, state: ObservationState) -> None:
        """Set ε in the first call."""
        velocities = jnp.concatenate([state.signals[name] for name in LQR_TRACKED_COMMANDS], axis=1)
        state.memory[memory_keys.LQR_ERROR_SUM] = jnp.where(
            state.has_started, state.memory[memory_keys.LQR_ERROR_SUM], velocities @ self._velocities_to_error_sum
        )

    def apply(self, state: ActionState) -> None:
        """Leave the targets unchanged, as this term acts through `LqrFeedback`."""
