"""Reduces a rollout to the statistics that training logs, on the device that holds its arrays."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from surefoot.controller.ray_layout import SCAN_MISSING
from surefoot.core.environment_types import Timestep
from surefoot.core.pytree import select_by_mask


class RolloutSummary(NamedTuple):
    """The statistics of one rollout, over all worlds."""

    step_count: Any
    """The number of steps, excluding resets."""
    terminal_count: Any
    """The number of steps at which any termination condition held."""
    termination_counts: Any
    """The number of steps at which each condition held, shape (conditions,)."""
    diverged_count: Any
    signal_range: Any
    """The result of `compute_signal_range`."""
    means: dict[str, Any]
    """The mean over the valid steps of "reward", of the absolute "error", and of each remaining timestep extra."""


@jax.jit
def compute_signal_range(signals: jax.Array, valid: jax.Array) -> jax.Array:
    """Return the minimum and maximum of each signal where `valid` holds, shape (2, signals).

    `signals` has shape (*valid.shape, signals). Missing height scan readings are excluded.
    """
    mask, axes = valid[..., None] & (signals != SCAN_MISSING), range(valid.ndim)
    return jnp.stack([signals.min(axes, where=mask, initial=np.inf), signals.max(axes, where=mask, initial=-np.inf)])


def merge_signal_ranges(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the union of two ranges of shape (2, signals), ignoring NaN."""
    return np.array([np.fmin(first[0], second[0]), np.fmax(first[1], second[1])])


@jax.jit
def summarise_rollout(timesteps: Timestep, previous_timestep: Timestep) -> RolloutSummary:
    """Summarise `timesteps`, whose arrays have shape (time, worlds, ...). `previous_timestep` precedes them."""
    valid, extras = timesteps.valid, dict(timesteps.extras)
    diverged, signals, terminations = extras.pop("diverged"), extras.pop("signals"), extras.pop("terminations")
    is_last_step = timesteps.terminated | timesteps.truncated
    reset_count = (previous_timestep.terminated | previous_timestep.truncated).sum() + is_last_step[:-1].sum()
    series = extras | {"reward": timesteps.reward, "error": jnp.abs(extras["error"])}
    flat_series = {name: values.reshape(valid.size, *values.shape[2:]) for name, values in series.items()}
    masked_series = select_by_mask(valid.ravel(), flat_series, dict.fromkeys(series, 0))
    return RolloutSummary(
        step_count=valid.size - reset_count,
        terminal_count=terminations.any(axis=-1).sum(),
        termination_counts=terminations.sum(axis=(0, 1)),
        diverged_count=diverged.sum(),
        signal_range=compute_signal_range(signals, valid),
        means={name: values.sum(axis=0) / jnp.maximum(valid.sum(), 1) for name, values in masked_series.items()},
    )
