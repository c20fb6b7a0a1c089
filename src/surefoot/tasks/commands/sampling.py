"""The distribution of commands in training."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from surefoot.core.arrays import to_float32
from surefoot.core.command_spec import FORWARD_VELOCITY, YAW_RATE
from surefoot.core.hyperparameters import Hyperparameters
from surefoot.core.random import RandomSampler
from surefoot.tasks.settings import VELOCITY_NAMES, CommandSettings

_SLOW_SCALE = 0.25


class CommandSampler:
    """Samples command vectors whose columns are `command_names`, for a task with the control period `period_s`.

    Each column is uniform in its range, with extra probability at both ends. One further random number then selects a
    mode for the velocity columns: zero, slow, forward, unchanged, straight or wide. No mode changes other columns.

    Where a method's `hyperparameters` is None, the values in `hyperparameter_values` are used as constants.
    """

    def __init__(self, settings: CommandSettings, command_names: Sequence[str], period_s: float) -> None:
        self._is_velocity = np.array([[name in VELOCITY_NAMES for name in command_names]])
        self._is_forward = np.array([[name == FORWARD_VELOCITY.name for name in command_names]])
        self._wide_indices = np.array([command_names.index(spec.name) for spec in (FORWARD_VELOCITY, YAW_RATE)])
        low, high = to_float32([settings.sampled_ranges[name] for name in command_names]).T[:, None]
        self.hyperparameter_values: dict[str, Any] = {
            "commands.low": low,
            "commands.high": high,
            # Sampling this far outside the range and clipping puts `edge_share` of the samples at its ends.
            "commands.edge_extension": (high - low) * settings.edge_share / (1 - settings.edge_share) / 2,
            "commands.zero_mode_end": settings.still_share,
            "commands.slow_mode_end": settings.still_share + settings.slow_share,
            "commands.forward_mode_end": settings.still_share + settings.slow_share + settings.ahead_share,
            "commands.straight_mode_start": 1 - settings.wide_share - settings.straight_share,
            "commands.wide_mode_start": 1 - settings.wide_share,
            "commands.wide_reach": [settings.wide_reach],
            "commands.resample_probability": period_s / settings.mean_hold_s if settings.mean_hold_s else 0.0,
        }
        self._constants = Hyperparameters.from_values(self.hyperparameter_values)

    def sample_resample_mask(self, sampler: RandomSampler, hyperparameters: Hyperparameters | None = None) -> jax.Array:
        """Return whether each world gets a new command at this step, shape (worlds,)."""
        return sampler.sample_bernoulli((hyperparameters or self._constants)["commands.resample_probability"])

    def sample_command(self, sampler: RandomSampler, hyperparameters: Hyperparameters | None = None) -> jax.Array:
        """Return a new command for each world, shape (worlds, commands)."""
        hyperparameters = hyperparameters or self._constants
        low, high = hyperparameters["commands.low"], hyperparameters["commands.high"]
        extension = hyperparameters["commands.edge_extension"]
        command = jnp.clip(sampler.sample_uniform(low.shape[1], low - extension, high + extension), low, high)

        mode = sampler.sample_uniform(1)
        is_zero = mode < hyperparameters["commands.zero_mode_end"]
        is_slow = mode < hyperparameters["commands.slow_mode_end"]
        is_forward_mode = ~is_slow & (mode < hyperparameters["commands.forward_mode_end"])
        command = jnp.where(is_forward_mode & self._is_forward, jnp.minimum(jnp.abs(command), high), command)
        scale = jnp.where(is_slow | (is_forward_mode & ~self._is_forward), _SLOW_SCALE, 1.0)
        is_wide = mode >= hyperparameters["commands.wide_mode_start"]
        is_straight = ~is_wide & (mode >= hyperparameters["commands.straight_mode_start"])
        scale = jnp.where(is_zero | (is_straight & ~self._is_forward), 0.0, scale)
        command = jnp.where(self._is_velocity, scale * command, command)

        wide_command = self._sample_wide_command(command, sampler, hyperparameters)
        return jnp.where(is_wide, wide_command, command)

    def _sample_wide_command(
        self, command: jax.Array, sampler: RandomSampler, hyperparameters: Hyperparameters
    ) -> jax.Array:
        """Return `command` with the forward velocity and yaw rate sampled from the diamond of `wide_reach`."""
        unit_diamond = sampler.sample_symmetric(2, 0.5) @ to_float32([[1, 1], [1, -1]])
        multiples = unit_diamond * hyperparameters["commands.wide_reach"]
        low = hyperparameters["commands.low"][:, self._wide_indices]
        high = hyperparameters["commands.high"][:, self._wide_indices]
        return command.at[:, self._wide_indices].set(jnp.abs(multiples) * jnp.where(multiples < 0, low, high))
