"""Observations of the command, and of how well it is tracked."""

import jax
import jax.numpy as jnp

from surefoot.controller import memory_keys
from surefoot.controller.gait import apply_trim
from surefoot.controller.observations.registry import observation_term
from surefoot.controller.terms import ObservationState, ObservationTerm, TermContext
from surefoot.core.arrays import as_index, to_float32
from surefoot.core.symmetry import Mirror

_HEIGHT_SCALE_M = 0.08

# An error of this magnitude saturates its integrator in 1 s. Larger errors are clipped, which limits windup.
_ERROR_SATURATION = {"forward_velocity": 0.2, "sideways_velocity": 0.2, "yaw_rate": 0.3, "height": 0.005}


def get_setpoint(context: TermContext, state: ObservationState, command_name: str) -> jax.Array:
    """Return the value that the controller tracks for one element of the command, shape (batch, 1)."""
    if command_name in state.setpoints:
        return state.setpoints[command_name]
    return context.commands.select_columns(state.command, command_name)


@observation_term(name="command", enabled_by="[commands]")
class CommandObservation(ObservationTerm):
    """The command, with any rate limit and heading correction. User-defined elements are not scaled."""

    def __init__(self, context: TermContext) -> None:
        self._context = context
        self.mirror = context.commands.build_mirror(context.observed_commands)

    def _compute_height_observation(self, state: ObservationState) -> jax.Array:
        """Return the commanded height: a scaled offset from the stance in "measured" mode, or else a hip angle."""
        context, leg_model = self._context, self._context.signals.leg_model
        assert leg_model
        height_m = context.commands.select_columns(state.command, "height")
        if context.settings.observation == "measured":
            return (height_m - leg_model.legs.stance_length_m) / (_HEIGHT_SCALE_M * context.robot.scale.length)
        return leg_model.compute_extension_for_length_rad(height_m)

    def compute_observation(self, state: ObservationState) -> jax.Array:
        """Return one column for each of the observed commands."""
        columns = [
            self._compute_height_observation(state) if name == "height" else get_setpoint(self._context, state, name)
            for name in self._context.observed_commands
        ]
        return jnp.concatenate(columns, axis=1)


@observation_term(name="tracking_error", enabled_by="controller.integrators")
class TrackingError(ObservationTerm):
    """The estimated tracking errors and their integrals, each normalised to the range from -1 to 1.

    The integrals are always updated, as leg-length control and a reward use them even if they are not observed.
    """

    def __init__(self, context: TermContext) -> None:
        self._context = context
        integrated = context.integrated_commands
        observed = [name for name in integrated if name in context.observed_commands]
        self._observed_columns = as_index([integrated.index(name) for name in observed])
        saturation = dict(_ERROR_SATURATION)
        if context.gait:
            for name in ("forward_velocity", "sideways_velocity"):
                saturation[name] *= context.robot.scale.speed
        self._saturation = to_float32([[saturation[name] for name in integrated]])
        self.mirror = Mirror.concatenate([context.commands.build_mirror(observed)] * 2)
        self.memory_sizes = {memory_keys.ERROR_INTEGRAL: len(integrated)}

    def _compute_normalised_errors(self, state: ObservationState) -> jax.Array:
        context = self._context
        if memory_keys.ODOMETRY_ERROR in state.memory:
            errors = [state.memory[memory_keys.ODOMETRY_ERROR]]
        else:
            errors = [get_setpoint(context, state, name) - state.signals[name] for name in context.integrated_commands]
        return jnp.clip(jnp.concatenate(errors, axis=1) / self._saturation, -1.0, 1.0)

    def update(self, state: ObservationState) -> None:
        """Integrate the errors over one period, and apply any `gait.trim_m_s` to the observed command."""
        increment = self._context.settings.period_s * self._compute_normalised_errors(state)
        integral = jnp.clip(state.memory[memory_keys.ERROR_INTEGRAL] + increment, -1.0, 1.0)
        if self._context.gait:  # while the robot stands, gyro bias alone would saturate the integral
            integral = integral * state.memory[memory_keys.GAIT_AMPLITUDE]
        state.memory[memory_keys.ERROR_INTEGRAL] = integral
        if self._context.gait and self._context.gait.has_trim:
            commands = self._context.commands
            velocity_command = commands.select_columns(state.command, *commands.velocity_names)
            trimmed = apply_trim(velocity_command, integral, state.hyperparameters)
            state.setpoints |= {"forward_velocity": trimmed[:, :1], "sideways_velocity": trimmed[:, 1:2]}

    def compute_observation(self, state: ObservationState) -> jax.Array:
        """Return the errors, followed by their integrals."""
        errors, integrals = self._compute_normalised_errors(state), state.memory[memory_keys.ERROR_INTEGRAL]
        return jnp.concatenate([errors[:, self._observed_columns], integrals[:, self._observed_columns]], axis=1)
