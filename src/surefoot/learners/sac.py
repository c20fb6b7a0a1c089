"""Soft actor-critic with automatic temperature (Haarnoja et al., 2019), and DroQ (Hiraoka et al., 2022).

The policy π is a Gaussian that tanh squashes to (−1, 1). With temperature α and target entropy H̄:

    entropy bonus     b = −α log π(a′|s′),  a′ ~ π(·|s′)
    actor loss        E[α log π(a|s) − minᵢ Qᵢ(s, a)],  a ~ π(·|s)
    temperature loss  log α · (E[−log π(a|s)] − H̄)

DroQ adds dropout and layer normalisation to the critics, and its actor loss has the mean of Qᵢ instead of the minimum.
"""

import math
from typing import NamedTuple, override

import jax
import jax.numpy as jnp
import numpy as np

from surefoot.controller.networks.layers import Network
from surefoot.core.hyperparameters import Hyperparameters
from surefoot.learners.base import LearnerSpec, Statistics
from surefoot.learners.off_policy import Critics, Networks, OffPolicyLearner, Policy, TargetAction
from surefoot.learners.settings import SacSettings

_LOG_STD_RANGE = (-20.0, 2.0)
_CLONED_ACTION_STD = 0.1  # with the initial standard deviation of 1, noise would dominate a cloned actor's actions


class ActionSample(NamedTuple):
    """A batch of sampled actions."""

    action: jax.Array
    """Shape (batch, actions)."""
    log_probability: jax.Array
    """The log density log π(a|s), shape (batch,)."""


def sample_squashed_gaussian(actor_output: jax.Array, noise: jax.Array) -> ActionSample:
    """Return the reparameterised sample a = tanh(u), where u = μ + σ ε, and its log density.

    By a change of variables, log π(a) = log N(u; μ, σ) − Σ log(1 − tanh² u).

    Args:
        actor_output: μ followed by log σ, shape (batch, 2 × actions).
        noise: ε, standard normal, shape (batch, actions).
    """
    mean, log_std = jnp.split(actor_output, 2, axis=1)
    log_std = jnp.clip(log_std, *_LOG_STD_RANGE)
    unsquashed = mean + jnp.exp(log_std) * noise
    log_tanh_derivative = 2 * (math.log(2) - unsquashed - jax.nn.softplus(-2 * unsquashed))  # numerically stable
    log_probability = -jnp.sum(noise**2 / 2 + math.log(2 * math.pi) / 2 + log_std + log_tanh_derivative, axis=1)
    return ActionSample(jnp.tanh(unsquashed), log_probability)


class Sac(OffPolicyLearner):
    """SAC, or DroQ if `settings.dropout` is above 0."""

    _delays_target_updates = False

    def __init__(self, settings: SacSettings, spec: LearnerSpec, rng: np.random.Generator) -> None:
        action_size = len(spec.mirrors.action)
        super().__init__(
            settings,
            spec,
            rng,
            actor_output_size=2 * action_size,
            initial_temperature=settings.initial_temperature,
            hyperparameter_values={"learner.total_target_entropy": settings.target_entropy * action_size},
        )

    @override
    def compute_deterministic_action(self, network: Network, observation: jax.Array) -> jax.Array:
        return jnp.tanh(self._apply_actor(network, observation)[:, : self._action_size])

    @override
    def compute_cloning_loss(self, network: Network, observation: jax.Array, actions: jax.Array) -> jax.Array:
        log_std = self._apply_actor(network, observation)[:, self._action_size :]
        std_loss = _CLONED_ACTION_STD**2 * jnp.mean((log_std - math.log(_CLONED_ACTION_STD)) ** 2)
        return super().compute_cloning_loss(network, observation, actions) + std_loss

    @override
    def _compute_exploration_action(
        self, actor: Network, observation: jax.Array, noise: jax.Array, hyperparameters: Hyperparameters
    ) -> jax.Array:
        return sample_squashed_gaussian(self._apply_actor(actor, observation), noise).action

    @override
    def _compute_target_action(
        self, networks: Networks, next_observation: jax.Array, noise: jax.Array, hyperparameters: Hyperparameters
    ) -> TargetAction:
        sample = sample_squashed_gaussian(self._apply_actor(networks.policy.actor, next_observation), noise)
        temperature = jnp.exp(networks.policy.log_temperature)
        return TargetAction(sample.action, entropy_bonus=-temperature * sample.log_probability)

    @override
    def _compute_policy_loss(
        self,
        policy: Policy,
        critics: Critics,
        critic_observation: jax.Array,
        noise: jax.Array,
        dropout_key: jax.Array,
        hyperparameters: Hyperparameters,
    ) -> jax.Array:
        observation = critic_observation[:, : self._observation_size]
        sample = sample_squashed_gaussian(self._apply_actor(policy.actor, observation), noise)
        q1, q2 = self._compute_q_values(critics, critic_observation, sample.action, dropout_key, hyperparameters)
        q_value = (q1 + q2) / 2 if self._settings.dropout else jnp.minimum(q1, q2)
        temperature = jax.lax.stop_gradient(jnp.exp(policy.log_temperature))
        actor_loss = jnp.mean(temperature * sample.log_probability - q_value)
        entropy_error = -sample.log_probability.mean() - hyperparameters["learner.total_target_entropy"]
        temperature_loss = policy.log_temperature * jax.lax.stop_gradient(entropy_error)
        return jnp.asarray(actor_loss + temperature_loss)

    @override
    def _compute_policy_statistics(self, policy: Policy) -> Statistics:
        return {"temperature": jnp.exp(policy.log_temperature)}
