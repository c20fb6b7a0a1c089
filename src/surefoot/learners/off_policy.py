"""The base of SAC, DroQ and TD3: a replay buffer, twin critics with target networks, and updates in one jitted scan.

Both critics Qᵢ minimise (Qᵢ(s, a) − y)², with the clipped double-Q target (Fujimoto et al., 2018)

    y = r + γ (1 − terminated) (minᵢ Q̄ᵢ(s′, a′) + b),

where Q̄ᵢ are the target critics. A subclass supplies the next action a′, the entropy bonus b and the policy loss.
"""

import math
import operator
from abc import abstractmethod
from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple, override

import jax
import jax.numpy as jnp
import numpy as np
import optax

from surefoot.controller.networks.layers import Network, apply_network
from surefoot.core.arrays import Array, to_float32
from surefoot.core.environment_types import PolicyRollout, ScanEnvironment, Timestep
from surefoot.core.hyperparameters import Hyperparameters
from surefoot.core.random import RandomSampler
from surefoot.learners.base import Learner, LearnerSpec, Statistics
from surefoot.learners.replay_buffer import ReplayBuffer, Transitions
from surefoot.learners.settings import OffPolicySettings

Critics = tuple[Network, Network]

_MAX_SAMPLES_PER_CALL = 2**16  # bounds the memory of the batches that one compiled call receives


class Policy(NamedTuple):
    """The parameters that the policy loss optimises."""

    actor: Network
    log_temperature: Array
    """log α, SAC's entropy weight. Its gradient is zero in TD3."""


class Networks(NamedTuple):
    """All weights and optimiser states: the part of the learner's state that compiled code updates."""

    policy: Policy
    critics: Critics
    target_critics: Critics
    target_actor: Network | None
    """Only TD3 has one."""
    policy_optimiser_state: Any
    critic_optimiser_state: Any


class OffPolicyState(NamedTuple):
    """The complete state of an off-policy learner."""

    networks: Networks
    replay_buffer: ReplayBuffer
    step_count: np.ndarray
    """The number of environment steps so far, over all worlds and including the teacher's, as a scalar array."""


class TargetAction(NamedTuple):
    """The terms of the critics' target y that depend on the algorithm."""

    action: jax.Array
    """a′, shape (batch, actions)."""
    entropy_bonus: Array
    """b, a scalar or shape (batch,)."""


class _CriticStepInputs(NamedTuple):
    """The data and the randomness of one gradient step of the critics."""

    rows: jax.Array
    """Rows of the replay buffer, shape (batch, columns)."""
    next_action_noise: jax.Array
    """Standard normal, shape (batch, actions)."""
    target_dropout_key: jax.Array
    dropout_key: jax.Array


class _RoundInputs(NamedTuple):
    """The data and the randomness of one update round."""

    critic_steps: _CriticStepInputs
    """With a leading axis of length `actor_interval`."""
    policy_noise: jax.Array
    """Standard normal, shape (batch, actions)."""
    policy_dropout_key: jax.Array


class OffPolicyLearner(Learner):
    """A learner that updates in rounds: `actor_interval` gradient steps of the critics, then one of the policy.

    Args:
        settings: The learner's config section.
        spec: The properties of the training run.
        rng: Initialises the weights.
        actor_output_size: The number of outputs of the actor network.
        initial_temperature: The initial value of α.
        hyperparameter_values: The subclass's entries of `hyperparameters`, by name.
    """

    state: OffPolicyState
    _delays_target_updates: bool
    """If true, a target actor exists, and all targets are updated once a round. Otherwise, at every critic step."""

    def __init__(
        self,
        settings: OffPolicySettings,
        spec: LearnerSpec,
        rng: np.random.Generator,
        *,
        actor_output_size: int,
        initial_temperature: float,
        hyperparameter_values: Mapping[str, float],
    ) -> None:
        critic_step_count = round(spec.total_steps * settings.updates_per_step)
        common_values = {
            "learner.critic_step_count": max(critic_step_count, 1),
            "learner.policy_step_count": max(critic_step_count // settings.actor_interval, 1),
            "learner.target_rate": settings.target_rate,
            "learner.keep_probability": 1 - settings.dropout,
        }
        super().__init__(settings, spec, {**common_values, **hyperparameter_values})
        self._settings = settings
        self._compiled_exploration_action = jax.jit(self._compute_exploration_action)
        self._compiled_update = jax.jit(self._run_update_rounds, donate_argnums=0)
        self._latest_statistics: Statistics = {}

        critic_observation_size = len(self._critic_observation_mirror)
        critic_input_size = critic_observation_size + self._action_size
        policy = Policy(self._initialise_actor(rng, actor_output_size), to_float32(np.log(initial_temperature)))
        critics = (self._initialise_critic(rng, critic_input_size), self._initialise_critic(rng, critic_input_size))
        initialise_optimisers = jax.jit(self._initialise_optimisers)
        policy_optimiser_state, critic_optimiser_state = initialise_optimisers(policy, critics, self.hyperparameters)
        networks = Networks(
            policy=policy,
            critics=critics,
            target_critics=critics,
            target_actor=policy.actor if self._delays_target_updates else None,
            policy_optimiser_state=policy_optimiser_state,
            critic_optimiser_state=critic_optimiser_state,
        )
        capacity = min(settings.buffer_steps, spec.total_steps + spec.prefill_steps + spec.world_count)
        self.state = OffPolicyState(
            networks=_copy_arrays(networks),
            replay_buffer=ReplayBuffer.create_empty(capacity, critic_observation_size, self._action_size),
            step_count=np.zeros((), np.int64),
        )

    @abstractmethod
    def _compute_exploration_action(
        self, actor: Network, observation: jax.Array, noise: jax.Array, hyperparameters: Hyperparameters
    ) -> jax.Array:
        """Return the action to execute in the environment, given standard normal `noise` of its shape."""

    @abstractmethod
    def _compute_target_action(
        self, networks: Networks, next_observation: jax.Array, noise: jax.Array, hyperparameters: Hyperparameters
    ) -> TargetAction:
        """Return a′ and b for the actor's `next_observation`, given standard normal `noise` of the action's shape."""

    @abstractmethod
    def _compute_policy_loss(
        self,
        policy: Policy,
        critics: Critics,
        critic_observation: jax.Array,
        noise: jax.Array,
        dropout_key: jax.Array,
        hyperparameters: Hyperparameters,
    ) -> jax.Array:
        """Return the scalar loss that is differentiated with respect to `policy`."""

    @property
    @override
    def actor_network(self) -> Network:
        return _copy_arrays(self.state.networks.policy.actor)

    @property
    @override
    def learned_parameters(self) -> Networks:
        return self.state.networks._replace(policy_optimiser_state=None, critic_optimiser_state=None)

    @override
    def replace_actor(self, network: Network) -> None:
        networks = self.state.networks
        target_actor = _copy_arrays(network) if self._delays_target_updates else None
        networks = networks._replace(policy=networks.policy._replace(actor=network), target_actor=target_actor)
        self.state = self.state._replace(networks=networks)

    @override
    def load_parameters(self, parameters: Networks) -> None:
        networks = parameters._replace(
            policy_optimiser_state=self.state.networks.policy_optimiser_state,
            critic_optimiser_state=self.state.networks.critic_optimiser_state,
        )
        self.state = self.state._replace(networks=_copy_arrays(networks))

    @override
    def sample_action(self, timestep: Timestep, rng: np.random.Generator) -> Array:
        shape = (self._spec.world_count, self._action_size)
        if self._count_remaining_random_steps() > 0:
            return to_float32(rng.uniform(-1, 1, shape))
        noise = rng.standard_normal(shape, np.float32)
        actor = self.state.networks.policy.actor
        return self._compiled_exploration_action(actor, timestep.observation, noise, self.hyperparameters)

    def store_transitions(self, before: Timestep, action: Array, after: Timestep) -> None:
        """Add the valid transitions of one environment step to the replay buffer, without updating the networks."""
        transitions = Transitions(
            observation=self._build_critic_observation(_copy_observations_to_host(before)),
            action=action,
            reward=after.reward,
            is_nonterminal=~np.asarray(after.terminated),
            next_observation=self._build_critic_observation(_copy_observations_to_host(after)),
        )
        self.state.replay_buffer.add(transitions, np.asarray(after.valid))
        self.state.step_count[...] += self._spec.world_count

    @override
    def record_step(self, before: Timestep, action: Array, after: Timestep, rng: np.random.Generator) -> None:
        completed_rounds = self._count_scheduled_rounds()
        self.store_transitions(before, action, after)
        if not self.state.replay_buffer.insert_count:
            return
        pending_rounds = self._count_scheduled_rounds() - completed_rounds
        samples_per_round = self._settings.actor_interval * self._settings.batch_size
        max_rounds_per_call = max(1, _MAX_SAMPLES_PER_CALL // samples_per_round)
        while pending_rounds:
            round_count = min(pending_rounds, max_rounds_per_call)
            self._sample_and_update(round_count, rng)
            pending_rounds -= round_count

    @override
    def finish_rollout(self, last: Timestep, rng: np.random.Generator) -> dict[str, float]:
        statistics = {name: float(value) for name, value in self._latest_statistics.items()}
        self._latest_statistics = {}
        return statistics

    @override
    def compile_scanned_rollout(self, environment: ScanEnvironment, timestep: Timestep) -> None:
        environment.compile_policy(
            self._sample_exploration_action, *self._get_policy_arguments(), timestep, self.horizon
        )

    @override
    def run_scanned_rollout(
        self, environment: ScanEnvironment, timestep: Timestep, rng: np.random.Generator
    ) -> tuple[PolicyRollout, dict[str, float]]:
        rollout = environment.run_policy(
            self._sample_exploration_action, *self._get_policy_arguments(), timestep, self.horizon, rng
        )
        actions, timesteps = jax.device_get((rollout.policy_outputs, rollout.timesteps._replace(extras={})))
        for step_index, action in enumerate(actions):
            next_timestep = jax.tree.map(operator.itemgetter(step_index), timesteps)
            self.record_step(timestep, action, next_timestep, rng)
            timestep = next_timestep
        return rollout, self.finish_rollout(timestep, rng)

    def _count_remaining_random_steps(self) -> int:
        """Return the number of warm-up steps, over all worlds, that are still to have uniformly random actions."""
        return 0 if self._spec.is_actor_cloned else max(0, self._settings.warmup_steps - int(self.state.step_count))

    def _get_policy_arguments(self) -> tuple[tuple[Network, Hyperparameters], np.ndarray]:
        """Return the parameters and the state of `_sample_exploration_action`."""
        random_step_count = np.full((self._spec.world_count, 1), self._count_remaining_random_steps(), np.int32)
        return (self.state.networks.policy.actor, self.hyperparameters), random_step_count

    def _sample_exploration_action(
        self,
        sampler: RandomSampler,
        parameters: tuple[Network, Hyperparameters],
        random_step_count: jax.Array,
        timestep: Timestep,
    ) -> tuple[jax.Array, jax.Array, jax.Array]:
        """Act as a `Policy` that records each action, and counts down the warm-up in its state."""
        (actor, hyperparameters), noise = parameters, sampler.sample_normal(self._action_size, 1.0)
        action = self._compute_exploration_action(actor, timestep.observation, noise, hyperparameters)
        action = jnp.where(random_step_count > 0, sampler.sample_symmetric(self._action_size, 1.0), action)
        return action, random_step_count - self._spec.world_count, action

    def _count_scheduled_rounds(self) -> int:
        """Return the total number of rounds that the steps so far call for.

        The warm-up is rounded up to a multiple of the world count, so that nearly every compiled call has one shape.
        """
        settings, world_count = self._settings, self._spec.world_count
        warmup_steps_per_world = math.ceil(settings.warmup_steps / world_count)
        learning_steps_per_world = max(0, int(self.state.step_count) // world_count - warmup_steps_per_world)
        return int(learning_steps_per_world * world_count * settings.updates_per_step / settings.actor_interval)

    def _sample_and_update(self, round_count: int, rng: np.random.Generator) -> None:
        batch_size = self._settings.batch_size
        batch_shape = (round_count, self._settings.actor_interval, batch_size)
        next_action_noise = rng.standard_normal((*batch_shape, self._action_size), np.float32)
        policy_noise = rng.standard_normal((round_count, batch_size, self._action_size), np.float32)
        rows = self.state.replay_buffer.sample(batch_shape, rng)
        dropout_seed = rng.integers(2**31, dtype=np.int32)
        networks, self._latest_statistics = self._compiled_update(
            self.state.networks, rows, next_action_noise, policy_noise, dropout_seed, self.hyperparameters
        )
        self.state = self.state._replace(networks=networks)

    def _build_policy_optimiser(self, hyperparameters: Hyperparameters) -> optax.GradientTransformation:
        return self._build_optimiser(hyperparameters, hyperparameters["learner.policy_step_count"])

    def _build_critic_optimiser(self, hyperparameters: Hyperparameters) -> optax.GradientTransformation:
        return self._build_optimiser(hyperparameters, hyperparameters["learner.critic_step_count"])

    def _initialise_optimisers(
        self, policy: Policy, critics: Critics, hyperparameters: Hyperparameters
    ) -> tuple[Any, Any]:
        policy_optimiser_state = self._build_policy_optimiser(hyperparameters).init(policy)
        return policy_optimiser_state, self._build_critic_optimiser(hyperparameters).init(critics)

    def _compute_q_values(
        self,
        critics: Critics,
        critic_observation: jax.Array,
        action: jax.Array,
        dropout_key: jax.Array,
        hyperparameters: Hyperparameters,
    ) -> list[jax.Array]:
        """Return Q₁(s, a) and Q₂(s, a), each of shape (batch,)."""
        settings = self._settings
        hidden_layer_count = len(critics) * len(settings.critic_hidden)
        layer_keys = iter(jax.random.split(dropout_key, hidden_layer_count) if settings.dropout else ())

        def regularise_layer(preactivation: jax.Array) -> jax.Array:
            if settings.dropout:
                keep_probability = hyperparameters["learner.keep_probability"]
                keep_mask = jax.random.bernoulli(next(layer_keys), keep_probability, preactivation.shape)
                preactivation = preactivation * keep_mask / keep_probability
            return jax.nn.standardize(preactivation) if settings.layer_norm else preactivation

        inputs = jnp.concatenate([critic_observation, action], axis=1)
        return [apply_network(critic, inputs, regularise_layer, d2rl=self._is_critic_d2rl)[:, 0] for critic in critics]

    def _update_targets(self, networks: Networks, hyperparameters: Hyperparameters) -> Networks:
        """Apply Polyak averaging, θ̄ ← τ θ + (1 − τ) θ̄, to each target network."""
        tau = hyperparameters["learner.target_rate"]
        target_critics = optax.incremental_update(networks.critics, networks.target_critics, tau)
        target_actor = networks.target_actor
        if target_actor is not None:
            target_actor = optax.incremental_update(networks.policy.actor, target_actor, tau)
        return networks._replace(target_critics=target_critics, target_actor=target_actor)

    def _update_critics(
        self, networks: Networks, inputs: _CriticStepInputs, hyperparameters: Hyperparameters
    ) -> tuple[Networks, jax.Array]:
        """Take one gradient step of the critics, and return the networks and the loss."""
        batch = Transitions.from_rows(inputs.rows, self._action_size)
        next_action, entropy_bonus = self._compute_target_action(
            networks, batch.next_observation[:, : self._observation_size], inputs.next_action_noise, hyperparameters
        )
        next_q_values = self._compute_q_values(
            networks.target_critics, batch.next_observation, next_action, inputs.target_dropout_key, hyperparameters
        )
        next_value = jnp.minimum(*next_q_values) + entropy_bonus
        td_target = batch.reward + hyperparameters["learner.discount"] * batch.is_nonterminal * next_value

        def compute_loss(critics: Critics) -> jax.Array:
            q1, q2 = self._compute_q_values(
                critics, batch.observation, batch.action, inputs.dropout_key, hyperparameters
            )
            return jnp.mean((q1 - td_target) ** 2 + (q2 - td_target) ** 2) / 2

        loss, gradient = jax.value_and_grad(compute_loss)(networks.critics)
        optimiser = self._build_critic_optimiser(hyperparameters)
        updates, optimiser_state = optimiser.update(gradient, networks.critic_optimiser_state, networks.critics)
        critics = optax.apply_updates(networks.critics, updates)
        networks = networks._replace(critics=critics, critic_optimiser_state=optimiser_state)
        if not self._delays_target_updates:
            networks = self._update_targets(networks, hyperparameters)
        return networks, loss

    def _run_update_round(
        self, networks: Networks, inputs: _RoundInputs, hyperparameters: Hyperparameters
    ) -> tuple[Networks, Statistics]:
        """Update the critics on each batch, and then the policy on the observations of the last batch."""
        update_critics = partial(self._update_critics, hyperparameters=hyperparameters)
        rows = inputs.critic_steps.rows
        networks, critic_losses = jax.lax.scan(update_critics, networks, inputs.critic_steps, unroll=len(rows) <= 2)

        critic_observation = Transitions.from_rows(rows[-1], self._action_size).observation
        policy_loss, gradient = jax.value_and_grad(self._compute_policy_loss)(
            networks.policy,
            networks.critics,
            critic_observation,
            inputs.policy_noise,
            inputs.policy_dropout_key,
            hyperparameters,
        )
        optimiser = self._build_policy_optimiser(hyperparameters)
        updates, optimiser_state = optimiser.update(gradient, networks.policy_optimiser_state, networks.policy)
        policy = optax.apply_updates(networks.policy, updates)
        networks = networks._replace(policy=policy, policy_optimiser_state=optimiser_state)

        statistics = {"critic_loss": critic_losses.mean(), "policy_loss": policy_loss}
        if self._delays_target_updates:
            networks = self._update_targets(networks, hyperparameters)
        return networks, statistics | self._compute_policy_statistics(policy)

    def _compute_policy_statistics(self, policy: Policy) -> Statistics:
        """Return a subclass's additional scalars for the training log."""
        return {}

    def _run_update_rounds(
        self,
        networks: Networks,
        rows: jax.Array,
        next_action_noise: jax.Array,
        policy_noise: jax.Array,
        dropout_seed: jax.Array,
        hyperparameters: Hyperparameters,
    ) -> tuple[Networks, Statistics]:
        """Run one round for each element of `rows`, shape (rounds, actor_interval, batch, columns)."""
        round_count, actor_interval = rows.shape[:2]
        # Each round has one key for the policy step, followed by two for each critic step.
        keys = jax.random.split(jax.random.key(dropout_seed), (round_count, 1 + 2 * actor_interval))
        critic_steps = _CriticStepInputs(
            rows, next_action_noise, target_dropout_key=keys[:, 1::2], dropout_key=keys[:, 2::2]
        )
        inputs = _RoundInputs(critic_steps, policy_noise, policy_dropout_key=keys[:, 0])
        run_round = partial(self._run_update_round, hyperparameters=hyperparameters)
        networks, statistics = jax.lax.scan(run_round, networks, inputs, unroll=round_count == 1)
        return networks, jax.tree.map(jnp.mean, statistics)


def _copy_arrays[Tree](tree: Tree) -> Tree:
    """Return a host copy that shares no buffer with `tree`. An update donates the buffers of `Networks`."""
    copy: Tree = jax.tree.map(np.array, tree)
    return copy


def _copy_observations_to_host(timestep: Timestep) -> Timestep:
    return timestep._replace(
        observation=np.asarray(timestep.observation),
        privileged_observation=np.asarray(timestep.privileged_observation),
    )
