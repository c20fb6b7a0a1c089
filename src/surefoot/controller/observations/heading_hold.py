"""Steers a legged robot towards the heading that is the integral of its commanded yaw rate."""

import jax
import jax.numpy as jnp

from surefoot.controller import memory_keys
from surefoot.controller.observations.registry import observation_term
from surefoot.controller.terms import ObservationState, ObservationTerm, TermContext
from surefoot.core.quaternion import compute_heading_vector, to_heading_frame
from surefoot.core.symmetry import Mirror

_MAX_YAW_CORRECTION_RAD_S = 0.5
_INITIAL_AVERAGING_S = 0.3
_ERROR_SCALE_RAD = 0.2
_ERROR_SIGNAL = "heading_error"


def _rotate_heading(heading_vector: jax.Array, angle_rad: jax.Array) -> jax.Array:
    """Return `heading_vector`, shape (batch, 2), rotated anticlockwise by `angle_rad`."""
    return to_heading_frame(jnp.concatenate([jnp.cos(angle_rad), -jnp.sin(angle_rad)], axis=1), heading_vector)


@observation_term(name="heading_hold", signals=["orientation", "yaw_rate"], enabled_by="controller.heading_gain")
class HeadingHold(ObservationTerm):
    """The heading error, and a critically damped PI loop whose output is added to the commanded yaw rate.

    One reading is noisy, so the initial target heading is the mean of the first readings, each corrected for the
    rotation that the gyro has measured since the start.
    """

    mirror = Mirror.from_signs(-1)

    def __init__(self, context: TermContext) -> None:
        gain, self._period_s = context.settings.heading_gain, context.settings.period_s
        self._commands = context.commands
        self._averaged_reading_count = float(max(1, round(_INITIAL_AVERAGING_S / self._period_s)))
        self.hyperparameters = {
            "controller.heading_gain": gain,
            "controller.heading_integral_step": gain**2 / 4 * self._period_s,
        }
        self.memory_sizes = {
            memory_keys.TARGET_HEADING: 2,
            memory_keys.HEADING_READING_COUNT: 1,
            memory_keys.YAW_DRIFT: 1,
            memory_keys.HEADING_INTEGRAL: 1,
            memory_keys.STEERING: 1,
        }

    def _advance_target_heading(self, state: ObservationState, heading_vector: jax.Array) -> jax.Array:
        """Return the target heading for this period as a vector, and store the target for the next period."""
        memory, commanded_rad_s = state.memory, self._commands.select_columns(state.raw_command, "yaw_rate")
        reading_count = memory[memory_keys.HEADING_READING_COUNT] + 1
        is_averaging = reading_count <= self._averaged_reading_count
        # The drift is the integral of the yaw rate error, by the trapezoidal rule.
        half_step_rad = (state.signals["yaw_rate"] - commanded_rad_s) * self._period_s / 2
        drift_rad = jnp.where(is_averaging & (reading_count > 1), memory[memory_keys.YAW_DRIFT] + half_step_rad, 0.0)
        previous = memory[memory_keys.TARGET_HEADING]
        running_mean = previous + (_rotate_heading(heading_vector, -drift_rad) - previous) / reading_count
        target_heading = jnp.where(is_averaging, running_mean, previous)

        memory[memory_keys.TARGET_HEADING] = _rotate_heading(target_heading, commanded_rad_s * self._period_s)
        memory[memory_keys.HEADING_READING_COUNT] = jnp.minimum(reading_count, self._averaged_reading_count)
        memory[memory_keys.YAW_DRIFT] = drift_rad + half_step_rad
        return target_heading

    def update(self, state: ObservationState) -> None:
        """Run the PI loop, and add its output to the yaw rate setpoint."""
        memory, hyperparameters, limit_rad_s = state.memory, state.hyperparameters, _MAX_YAW_CORRECTION_RAD_S
        heading_vector = compute_heading_vector(state.signals["orientation"])
        target_heading = self._advance_target_heading(state, heading_vector)
        error_rad = state.signals[_ERROR_SIGNAL] = to_heading_frame(heading_vector, target_heading)[:, 1:]

        increment_rad_s = hyperparameters["controller.heading_integral_step"] * error_rad
        integral_rad_s = memory[memory_keys.HEADING_INTEGRAL] + increment_rad_s
        integral_rad_s = jnp.clip(integral_rad_s, -limit_rad_s / 2, limit_rad_s / 2)
        steering_rad_s = hyperparameters["controller.heading_gain"] * error_rad + integral_rad_s
        steering_rad_s = jnp.clip(steering_rad_s, -limit_rad_s, limit_rad_s)
        memory[memory_keys.HEADING_INTEGRAL], memory[memory_keys.STEERING] = integral_rad_s, steering_rad_s
        state.setpoints["yaw_rate"] = self._commands.select_columns(state.command, "yaw_rate") + steering_rad_s

    def compute_observation(self, state: ObservationState) -> jax.Array:
        """Return the scaled heading error, which is positive if the target is to the left."""
        return state.signals[_ERROR_SIGNAL] / _ERROR_SCALE_RAD
