"""Twin delayed deep deterministic policy gradient (Fujimoto et al., 2018).

With the deterministic actor μ, its target network μ̄, and standard normal noise ε:

    exploration              a = clip(μ(s) + σ ε, −1, 1)
    target policy smoothing  a′ = clip(μ̄(s′) + σ̃ clip(ε, −2.5, 2.5), −1, 1)
    actor loss               −E[Q₁(s, μ(s))]

σ is the setting `exploration_deviation`, and σ̃ is `target_deviation`.
"""

from typing import override

import jax
import jax.numpy as jnp
import numpy as np

from surefoot.controller.networks.layers import Network
from surefoot.core.hyperparameters import Hyperparameters
from surefoot.learners.base import LearnerSpec
from surefoot.learners.off_policy import Critics, Networks, OffPolicyLearner, Policy, TargetAction
from surefoot.learners.settings import Td3Settings

_TARGET_NOISE_CLIP = 2.5  # in standard deviations


class Td3(OffPolicyLearner):
    """TD3. The actor and the target networks are updated once in `settings.actor_interval` critic steps."""

    _delays_target_updates = True

    def __init__(self, settings: Td3Settings, spec: LearnerSpec, rng: np.random.Generator) -> None:
        super().__init__(
            settings,
            spec,
            rng,
            actor_output_size=len(spec.mirrors.action),
            initial_temperature=1.0,
            hyperparameter_values={
                "learner.exploration_deviation": settings.exploration_deviation,
                "learner.target_deviation": settings.target_deviation,
            },
        )

    @override
    def compute_deterministic_action(self, network: Network, observation: jax.Array) -> jax.Array:
        return jnp.tanh(self._apply_actor(network, observation))

    @override
    def _compute_exploration_action(
        self, actor: Network, observation: jax.Array, noise: jax.Array, hyperparameters: Hyperparameters
    ) -> jax.Array:
        action = self.compute_deterministic_action(actor, observation)
        return jnp.clip(action + hyperparameters["learner.exploration_deviation"] * noise, -1, 1)

    @override
    def _compute_target_action(
        self, networks: Networks, next_observation: jax.Array, noise: jax.Array, hyperparameters: Hyperparameters
    ) -> TargetAction:
        assert networks.target_actor
        clipped_noise = jnp.clip(noise, -_TARGET_NOISE_CLIP, _TARGET_NOISE_CLIP)
        action = self.compute_deterministic_action(networks.target_actor, next_observation)
        smoothed_action = jnp.clip(action + hyperparameters["learner.target_deviation"] * clipped_noise, -1, 1)
        return TargetAction(smoothed_action, entropy_bonus=0.0)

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
        action = self.compute_deterministic_action(policy.actor, critic_observation[:, : self._observation_size])
        q1, _ = self._compute_q_values(critics, critic_observation, action, dropout_key, hyperparameters)
        return -q1.mean()
