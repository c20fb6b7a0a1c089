"""The kernel that maps a tracking error to a reward, and the tracking reward for any command."""

import jax
import jax.numpy as jnp

from surefoot.errors import ConfigError
from surefoot.tasks.step import Step


def compute_tracking_kernel(error: jax.Array, width: float | jax.Array) -> jax.Array:
    """Return the mean of a Gaussian and a Laplacian kernel of `error / width`, which is 1 at zero error.

    The Gaussian supplies a gradient at errors of about `width`, and the Laplacian keeps it nonzero at small errors.
    """
    scaled_error = error / width
    return (jnp.exp(-scaled_error * scaled_error) + jnp.exp(-2 * jnp.abs(scaled_error))) / 2


def reward_command_tracking(command_name: str, step: Step, *, width: float = 0.1) -> jax.Array:
    """Return the tracking kernel of the error in the command `command_name`. `width` is in that command's unit."""
    if command_name not in step.error:
        raise ConfigError(f"rewards.track_{command_name} needs a range for commands.{command_name}, as [low, high].")
    return compute_tracking_kernel(step.error[command_name], width)
