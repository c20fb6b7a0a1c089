"""Generalised advantage estimation (Schulman et al., 2016)."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from surefoot.core.arrays import Array
from surefoot.core.environment_types import Timestep


class _GaeStep(NamedTuple):
    td_error: jax.Array
    episode_continues: jax.Array


def compute_gae(outcomes: Timestep, values: jax.Array, discount: Array, gae_lambda: Array) -> jax.Array:
    """Return the advantages Aₜ = δₜ + γ λ Aₜ₊₁, where δₜ = rₜ + γ V(sₜ₊₁) − V(sₜ), shape (time, worlds).

    V(sₜ₊₁) is zero after a termination, but not after a truncation. The recursion stops at either. An invalid step
    also stops it, and has an advantage of zero.

    Args:
        outcomes: The timestep after each action, with fields of shape (time, worlds).
        values: V(sₜ), shape (time + 1, worlds). The last row is the value of the final observation.
        discount: γ.
        gae_lambda: λ.
    """
    next_values = jnp.where(outcomes.terminated, 0.0, values[1:])
    td_error = outcomes.reward + discount * next_values - values[:-1]
    steps = _GaeStep(
        td_error=jnp.where(outcomes.valid, td_error, 0.0),
        episode_continues=outcomes.valid & ~(outcomes.terminated | outcomes.truncated),
    )

    def accumulate_advantage(next_advantage: jax.Array, step: _GaeStep) -> tuple[jax.Array, jax.Array]:
        advantage = step.td_error + discount * gae_lambda * jnp.where(step.episode_continues, next_advantage, 0.0)
        return advantage, advantage

    _, advantages = jax.lax.scan(accumulate_advantage, jnp.zeros_like(values[0]), steps, reverse=True)
    return advantages
