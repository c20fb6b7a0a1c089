"""Action terms that set the length of legs that end in wheels."""

import math

import jax
import jax.numpy as jnp

from surefoot.controller import memory_keys
from surefoot.controller.actions.registry import action_term
from surefoot.controller.terms import ActionState, ActionTerm, Memory, ObservationState, TermContext
from surefoot.core.arrays import to_float32

_MAX_HEIGHT_RATE_M_S = 0.35  # a faster change of height lifts the wheels off the ground
_MAX_HEIGHT_TRIM_M = 0.015  # the leg length that a saturated height integrator adds
_HANDOVER_TIME_CONSTANT_S = 0.5


def compute_leg_setpoints(context: TermContext, memory: Memory) -> tuple[jax.Array, jax.Array]:
    """Return the angles in rad and the holding torques in N m for the height setpoint, each (batch, motors)."""
    assert context.signals.leg_model
    length_m = memory[memory_keys.HEIGHT_SETPOINT]
    if context.robot.morphology.has_height_control:
        column = context.integrated_commands.index("height")
        length_m = length_m + _MAX_HEIGHT_TRIM_M * memory[memory_keys.ERROR_INTEGRAL][:, column : column + 1]
    return context.signals.leg_model.compute_posture(length_m)


@action_term(name="leg_posture", enabled_by="controller.hips")
class LegPosture(ActionTerm):
    """Sets the nominal targets of wheel legs to the balanced posture for a rate-limited height setpoint."""

    def __init__(self, context: TermContext) -> None:
        assert context.signals.leg_model
        self._context, self._legs, robot = context, context.signals.leg_model.legs, context.robot
        self._max_step_m = _MAX_HEIGHT_RATE_M_S * robot.scale.speed * context.settings.period_s
        self._compliance_rad_per_nm = to_float32([[1 / motor.kp if motor.kp else 0.0 for motor in robot.motors]])
        self.memory_sizes = {memory_keys.HEIGHT_SETPOINT: 1}

    def update(self, state: ObservationState) -> None:
        """Move the height setpoint towards the command. It starts at the measured height."""
        setpoint_m = jnp.where(state.has_started, state.memory[memory_keys.HEIGHT_SETPOINT], state.signals["height"])
        if self._context.robot.morphology.has_height_control:
            commanded_m = self._context.commands.select_columns(state.command, "height")
        else:
            commanded_m = self._legs.stance_length_m
        step_m = jnp.clip(commanded_m - setpoint_m, -self._max_step_m, self._max_step_m)
        setpoint_m = jnp.clip(setpoint_m + step_m, *self._legs.length_range_m)
        state.setpoints["height"] = state.memory[memory_keys.HEIGHT_SETPOINT] = setpoint_m

    def apply(self, state: ActionState) -> None:
        """Set the targets to the posture, plus the deflection at which the PD loop gives the holding torque."""
        angles_rad, torques_nm = compute_leg_setpoints(self._context, state.memory)
        state.targets = self._context.action_space.position_mask * angles_rad + self._compliance_rad_per_nm * torques_nm


@action_term(name="leg_handover", enabled_by="the fallback controller of an export")
class LegHandover(ActionTerm):
    """Starts the leg targets at the measured angles, and lets the difference decay exponentially.

    Otherwise a controller that takes over a robot leaning into a turn would straighten it at once, and lift a wheel.
    """

    def __init__(self, context: TermContext) -> None:
        assert context.signals.leg_model
        self._context, self._motors_to_leg_motors = context, context.signals.leg_model.motors_to_leg_motors
        self._decay = math.exp(-context.settings.period_s / _HANDOVER_TIME_CONSTANT_S)
        self.memory_sizes = {memory_keys.LEG_OFFSET: len(context.robot.leg_motor_indices)}

    def update(self, state: ObservationState) -> None:
        """Initialise or decay the offset."""
        angles_rad, _ = compute_leg_setpoints(self._context, state.memory)
        initial_offset_rad = state.signals["hip_position"] - angles_rad @ self._motors_to_leg_motors
        decayed_offset_rad = self._decay * state.memory[memory_keys.LEG_OFFSET]
        state.memory[memory_keys.LEG_OFFSET] = jnp.where(state.has_started, decayed_offset_rad, initial_offset_rad)

    def apply(self, state: ActionState) -> None:
        """Add the offset to the targets of the leg motors."""
        state.targets = state.targets + state.memory[memory_keys.LEG_OFFSET] @ self._motors_to_leg_motors.T
