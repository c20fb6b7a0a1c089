"""Balances a standing biped on its soles, by shifting the centre of pressure towards the capture point."""

import jax.numpy as jnp
import numpy as np

from surefoot.controller import memory_keys
from surefoot.controller.actions.registry import action_term
from surefoot.controller.gait import convert_to_target_offsets_rad
from surefoot.controller.terms import ActionState, ActionTerm, TermContext
from surefoot.robots.kinematics import compute_stance_geometry

_MAX_SHIFT_FRACTION = 0.8  # of the sole's half length


@action_term(name="ankle_feedback", enabled_by="gait.ankle_gain")
class AnkleFeedback(ActionTerm):
    """Adds the legs' torques for a forward shift of the centre of pressure that is proportional to the error.

    The ankles' own stiffness is below the weight times the height, so their PD loops alone cannot balance the robot.
    """

    def __init__(self, context: TermContext) -> None:
        assert context.gait
        robot = context.robot
        self.hyperparameters = {"gait.ankle_gain": context.gait.settings.ankle_gain}
        self._max_shift_m = _MAX_SHIFT_FRACTION * robot.soles[0].half_length_m
        geometry = compute_stance_geometry(robot)
        pitch_per_rad = np.array(
            [[sole.rotation_per_rad.get(joint, (0, 0, 0))[1] for joint in robot.joints] for sole in robot.soles]
        )
        # The ground's force still passes through the centre of mass, so it also has a backward component.
        forward_per_height = geometry.foot_jacobians[:, 0] / robot.stance.height_m
        torques_per_moment = np.mean(pitch_per_rad + forward_per_height, axis=0, keepdims=True)
        self._offsets_rad_per_m = convert_to_target_offsets_rad(robot, torques_per_moment)

    def apply(self, state: ActionState) -> None:
        """Add the offsets. They fade as the gait's amplitude rises."""
        shift_m = state.hyperparameters["gait.ankle_gain"] * state.memory[memory_keys.CAPTURE_POINT][:, :1]
        shift_m = jnp.clip(shift_m, -self._max_shift_m, self._max_shift_m)
        state.targets = (
            state.targets + (1 - state.memory[memory_keys.GAIT_AMPLITUDE]) * shift_m * self._offsets_rad_per_m
        )
