"""The oscillator that times a legged robot's steps."""

import jax
import jax.numpy as jnp
import numpy as np

from surefoot.controller import memory_keys
from surefoot.controller.observations.registry import observation_term
from surefoot.controller.terms import Memory, ObservationState, ObservationTerm, TermContext
from surefoot.core.symmetry import Mirror

_STOPPING_STEP_FRACTIONS = (0.25, 0.55)


def _align_steps(memory: Memory, phase: jax.Array, is_stepping: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Return `phase` and `is_stepping` for a robot that balances, so that it starts and stops between two steps.

    The first foot to lift is the one further from the capture point. The amplitude fades while a foot descends.
    """
    amplitude = memory[memory_keys.GAIT_AMPLITUDE]
    initial_phase = jnp.where(memory[memory_keys.CAPTURE_POINT][:, 1:] > 0, 0.5, 0.0)
    step_fraction = 2 * phase - jnp.floor(2 * phase)
    min_fraction, max_fraction = _STOPPING_STEP_FRACTIONS
    must_complete_step = (amplitude >= 1) & ((step_fraction < min_fraction) | (step_fraction > max_fraction))
    return jnp.where(amplitude > 0, phase, initial_phase), is_stepping | must_complete_step


@observation_term(name="gait_clock", enabled_by="gait.name")
class GaitClock(ObservationTerm):
    """The gait's phase and amplitude. The amplitude fades to zero while no velocity is commanded."""

    def __init__(self, context: TermContext) -> None:
        assert context.gait
        settings, period_s = context.gait.settings, context.settings.period_s
        self._commands, self._gait = context.commands, context.gait
        # The bound gait is left-right symmetric. Mirroring any other gait shifts its phase by half a stride.
        self.mirror = Mirror.from_signs(1, 1, 1) if settings.name == "bound" else Mirror.from_signs(-1, -1, 1)
        self.memory_sizes = {memory_keys.GAIT_PHASE: 1, memory_keys.GAIT_AMPLITUDE: 1}
        self.hyperparameters = context.gait.hyperparameters | {
            "gait.phase_step": settings.frequency_hz * period_s,
            "gait.amplitude_step": period_s / settings.fade_s,
        }

    def update(self, state: ObservationState) -> None:
        """Advance the phase and the amplitude by one period."""
        memory, amplitude_step = state.memory, state.hyperparameters["gait.amplitude_step"]
        phase = memory[memory_keys.GAIT_PHASE] + state.hyperparameters["gait.phase_step"]
        phase = phase - jnp.floor(phase)
        velocity_command = self._commands.select_columns(state.command, *self._commands.velocity_names)
        is_stepping = self._gait.requires_steps(velocity_command)
        if memory_keys.RECOVERY_TIME in memory:
            phase, is_stepping = _align_steps(memory, phase, is_stepping | (memory[memory_keys.RECOVERY_TIME] > 0))
        amplitude_change = jnp.where(is_stepping, amplitude_step, -amplitude_step)
        if self._gait.settings.step_in_place:
            amplitude_change = amplitude_step
        memory[memory_keys.GAIT_PHASE] = phase
        memory[memory_keys.GAIT_AMPLITUDE] = jnp.clip(memory[memory_keys.GAIT_AMPLITUDE] + amplitude_change, 0.0, 1.0)

    def compute_observation(self, state: ObservationState) -> jax.Array:
        """Return the amplitude times the sine and the cosine of the phase angle, and the amplitude itself."""
        angle_rad = 2 * np.pi * state.memory[memory_keys.GAIT_PHASE]
        amplitude = state.memory[memory_keys.GAIT_AMPLITUDE]
        return jnp.concatenate([amplitude * jnp.sin(angle_rad), amplitude * jnp.cos(angle_rad), amplitude], axis=1)
