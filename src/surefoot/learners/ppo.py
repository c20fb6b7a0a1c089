"""Proximal policy optimisation (Schulman et al., 2017) with a Gaussian policy. Each update is one jitted scan.

With the probability ratio ρ = π(a|s) / π_old(a|s), the normalised advantage A and the mean action μ, the loss is

    E[(V(s) − V_target)²] − E[min(ρ A, clip(ρ, 1 − ε, 1 + ε) A)] − c₁ Σ log σ + c₂ E[‖μ(s′) − μ(s)‖₁].

ε is the setting `clip`, c₁ is `entropy_bonus`, and c₂ is `smoothness`, which weights the temporal term of CAPS
(Mysore et al., 2021). Expectations are over the valid steps of a minibatch.
"""

from typing import Any, NamedTuple, override

import jax
import jax.numpy as jnp
import numpy as np
import optax

from surefoot.controller.networks.layers import Network, apply_network, symmetrise_network
from surefoot.core.arrays import Array
from surefoot.core.environment_types import PolicyRollout, ScanEnvironment, Timestep
from surefoot.core.hyperparameters import Hyperparameters
from surefoot.core.pytree import stack_trees
from surefoot.core.random import RandomSampler
from surefoot.core.sharding import REPLICATED, WorldSharding, get_world_spec
from surefoot.core.symmetry import Mirror
from surefoot.learners.base import Learner, LearnerSpec, Statistics
from surefoot.learners.gae import compute_gae
from surefoot.learners.minibatches import MinibatchPlan
from surefoot.learners.settings import PpoSettings

_MAX_GRADIENT_NORM = 1.0
_MAX_LOG_RATIO = 3.0  # prevents one outlier from dominating a minibatch's gradient
_L1_SMOOTHING = 1e-4  # sqrt(x² + this) is a differentiable approximation of |x|


class PpoParameters(NamedTuple):
    """The parameters that PPO optimises."""

    actor: Network
    log_std: Array
    """log σ of the policy, which is independent of the state, shape (1, actions)."""
    critic: Network


class PpoState(NamedTuple):
    """The complete state of PPO between rollouts."""

    parameters: PpoParameters
    optimiser_state: Any
    recurrent_state: Array = None
    """A recurrent actor's state at the start of the next rollout, shape (worlds, state size)."""


class _RolloutStep(NamedTuple):
    """The input and output of the policy at one step."""

    timestep: Timestep
    action: Array
    noise: Array
    """(action − μ) / σ."""


class _Samples(NamedTuple):
    """The training data of one update. All fields have the same leading axes."""

    observation: Array
    next_observation: Array
    critic_observation: Array
    action: Array
    old_log_probability: Array
    advantage: Array
    value_target: Array
    weight: Array
    """Zero for an invalid step, and otherwise such that the mean over the rollout is 1."""


class _Sequences(NamedTuple):
    """The training data of a recurrent actor, which is unrolled over each world's complete rollout."""

    samples: _Samples
    """With the leading axes (worlds, time)."""
    initial_recurrent_state: Array
    is_episode_end: Array
    """Shape (worlds, time + 1)."""


class _MinibatchOutputs(NamedTuple):
    """A minibatch with one leading axis, and the actor's outputs for it."""

    samples: _Samples
    mean_action: jax.Array
    next_mean_action: jax.Array


def _compute_log_probability(noise: jax.Array, log_std: jax.Array) -> jax.Array:
    """Return the Gaussian log density of the action μ + σ `noise`, up to an additive constant."""
    return -jnp.sum(noise**2 / 2 + log_std, axis=-1)


def _merge_leading_axes[Tree](tree: Tree) -> Tree:
    """Reshape each array from (m, n, ...) to (m × n, ...)."""
    merged: Tree = jax.tree.map(lambda array: array.reshape(-1, *array.shape[2:]), tree)
    return merged


def _swap_leading_axes[Tree](tree: Tree) -> Tree:
    swapped: Tree = jax.tree.map(lambda array: array.swapaxes(0, 1), tree)
    return swapped


def _remove_unused_fields(timestep: Timestep) -> Timestep:
    return timestep._replace(teacher_action=None, extras={})


class Ppo(Learner):
    """PPO, or A2C if there is one epoch with one minibatch."""

    state: PpoState

    def __init__(self, settings: PpoSettings, spec: LearnerSpec, rng: np.random.Generator) -> None:
        rollout_count = spec.total_steps // (spec.world_count * settings.horizon)
        hyperparameter_values = {
            "learner.gradient_step_count": max(rollout_count * settings.epochs * settings.minibatches, 1),
            # With this factor, a value is a mean reward, whose magnitude does not depend on the discount.
            "learner.reward_scale": 1 - settings.discount,
            "learner.min_ratio": 1 - settings.clip,
            "learner.max_ratio": 1 + settings.clip,
            "learner.gae_lambda": settings.gae_lambda,
            "learner.entropy_bonus": settings.entropy_bonus,
            "learner.smoothness": settings.smoothness,
        }
        super().__init__(settings, spec, hyperparameter_values)
        self._settings = settings
        self._compiled_exploration_action = jax.jit(self._compute_exploration_action)
        self._compiled_update = jax.jit(self._update_parameters, static_argnames=("plan", "sharding"))
        self._single_shard = WorldSharding(spec.world_count, max_shard_count=1)
        self._rollout: list[_RolloutStep] = []

        parameters = self._symmetrise_parameters(
            PpoParameters(
                actor=self._initialise_actor(rng, self._action_size),
                log_std=np.full((1, self._action_size), np.log(settings.initial_deviation), np.float32),
                critic=self._initialise_critic(rng, len(self._critic_observation_mirror)),
            )
        )
        optimiser_state = jax.jit(self._initialise_optimiser)(parameters, self.hyperparameters)
        state_size = spec.actor_architecture.recurrent_state_size
        recurrent_state = np.zeros((spec.world_count, state_size), np.float32) if state_size else None
        self.state = PpoState(parameters, optimiser_state, recurrent_state)
        self._latest_recurrent_state = recurrent_state

    @property
    @override
    def actor_network(self) -> Network:
        return self.state.parameters.actor

    @property
    @override
    def learned_parameters(self) -> PpoParameters:
        return self.state.parameters

    @override
    def replace_actor(self, network: Network) -> None:
        self.load_parameters(self.state.parameters._replace(actor=network))

    @override
    def load_parameters(self, parameters: PpoParameters) -> None:
        self.state = self.state._replace(parameters=self._symmetrise_parameters(parameters))

    @override
    def compute_deterministic_action(self, network: Network, observation: jax.Array) -> jax.Array:
        return self._apply_actor(network, observation)

    @override
    def compute_cloning_loss(self, network: Network, observation: jax.Array, actions: jax.Array) -> jax.Array:
        if self._settings.symmetry:
            network = self._symmetrise_actor(network)
        return super().compute_cloning_loss(network, observation, actions)

    @override
    def sample_action(self, timestep: Timestep, rng: np.random.Generator) -> Array:
        noise = rng.standard_normal((self._spec.world_count, self._action_size), np.float32)
        timestep = _remove_unused_fields(timestep)
        # A restored checkpoint replaces only `self.state`, so each rollout starts from there.
        recurrent_state = self._latest_recurrent_state if self._rollout else self.state.recurrent_state
        action, self._latest_recurrent_state = self._compiled_exploration_action(
            self.state.parameters, recurrent_state, timestep, noise
        )
        self._rollout.append(_RolloutStep(timestep, action, noise))
        return action

    @override
    def finish_rollout(self, last: Timestep, rng: np.random.Generator) -> dict[str, float]:
        steps, self._rollout = self._rollout, []
        timesteps = stack_trees([*(step.timestep for step in steps), _remove_unused_fields(last)])
        actions = stack_trees([step.action for step in steps])
        noise = np.stack([step.noise for step in steps])
        plan = self._plan_minibatches(len(steps))
        state, statistics = self._compiled_update(
            self.state,
            timesteps,
            actions,
            noise,
            plan.sample_indices(rng),
            self.hyperparameters,
            plan=plan,
            sharding=self._single_shard,
        )
        self.state = state._replace(recurrent_state=self._latest_recurrent_state)
        return {name: float(value) for name, value in jax.device_get(statistics).items()}

    @override
    def compile_scanned_rollout(self, environment: ScanEnvironment, timestep: Timestep) -> None:
        sharding, state = environment.sharding, self.state
        rollout = environment.compile_policy(
            self._sample_exploration_action, state.parameters, state.recurrent_state, timestep, self.horizon
        )
        self.hyperparameters = sharding.copy_to_devices(self.hyperparameters, REPLICATED)
        plan = self._shard_minibatch_plan = self._plan_minibatches(self.horizon, sharding)

        def update_parameters(
            state: PpoState, initial_timestep: Timestep, rollout_timesteps: Timestep, *arguments: Any
        ) -> Any:
            actions, noise, minibatch_indices, hyperparameters = arguments
            timesteps = jax.tree.map(
                lambda head, tail: jnp.concatenate([head[None], tail]), initial_timestep, rollout_timesteps
            )
            return self._update_parameters(
                state, timesteps, actions, noise, minibatch_indices, hyperparameters, plan, sharding
            )

        by_world, by_time_and_world = get_world_spec(0), get_world_spec(1)
        state_specs = PpoState(REPLICATED, REPLICATED, by_world)
        self._compiled_sharded_update = sharding.compile_function(
            update_parameters,
            self._build_update_arguments(timestep, rollout, np.random.default_rng(0)),
            (state_specs, by_world, *[by_time_and_world] * 3, REPLICATED, REPLICATED),
            (state_specs, REPLICATED),
        )

    @override
    def run_scanned_rollout(
        self, environment: ScanEnvironment, timestep: Timestep, rng: np.random.Generator
    ) -> tuple[PolicyRollout, Statistics]:
        state = self.state
        rollout = environment.run_policy(
            self._sample_exploration_action, state.parameters, state.recurrent_state, timestep, self.horizon, rng
        )
        state, statistics = self._compiled_sharded_update(*self._build_update_arguments(timestep, rollout, rng))
        self.state = state._replace(recurrent_state=rollout.policy_state)
        return rollout, statistics

    def _build_update_arguments(
        self, initial_timestep: Timestep, rollout: PolicyRollout, rng: np.random.Generator
    ) -> tuple[Any, ...]:
        """Return the arguments of the sharded update. Each shard applies the same indices to its own samples."""
        timesteps = map(_remove_unused_fields, (initial_timestep, rollout.timesteps))
        indices = self._shard_minibatch_plan.sample_indices(rng)
        return self.state, *timesteps, *rollout.policy_outputs, indices, self.hyperparameters

    def _plan_minibatches(self, horizon: int, sharding: WorldSharding | None = None) -> MinibatchPlan:
        """Return the plan for all worlds, or for one shard. A recurrent actor's items are worlds, and not samples."""
        world_count = self._spec.world_count // (sharding.shard_count if sharding else 1)
        minibatch_count, epoch_count = self._settings.minibatches, self._settings.epochs
        is_recurrent = self.state.recurrent_state is not None
        if sharding and not is_recurrent:
            return MinibatchPlan.from_sample_count(
                world_count * horizon, minibatch_count, epoch_count, sharding.is_on_cpu
            )
        item_count = world_count if is_recurrent else world_count * horizon
        return MinibatchPlan(item_count=item_count, minibatch_count=minibatch_count, epoch_count=epoch_count)

    def _build_clipped_optimiser(self, hyperparameters: Hyperparameters) -> optax.GradientTransformation:
        optimiser = self._build_optimiser(hyperparameters, hyperparameters["learner.gradient_step_count"])
        return optax.chain(optax.clip_by_global_norm(_MAX_GRADIENT_NORM), optimiser)

    def _initialise_optimiser(self, parameters: PpoParameters, hyperparameters: Hyperparameters) -> Any:
        return self._build_clipped_optimiser(hyperparameters).init(parameters)

    def _symmetrise_actor(self, actor: Network) -> Network:
        mirrors = self._spec.mirrors
        return self._spec.actor_architecture.symmetrise_weights(actor, mirrors.observation, mirrors.action)

    def _symmetrise_parameters(self, parameters: PpoParameters) -> PpoParameters:
        """Project onto a mirror-equivariant policy and a mirror-invariant critic, if `settings.symmetry` is on."""
        if not self._settings.symmetry:
            return parameters
        return PpoParameters(
            actor=self._symmetrise_actor(parameters.actor),
            log_std=(parameters.log_std + parameters.log_std[:, self._spec.mirrors.action.source]) / 2,
            critic=symmetrise_network(
                parameters.critic, self._critic_observation_mirror, Mirror.from_signs(1), d2rl=self._is_critic_d2rl
            ),
        )

    def _compute_values(self, critic: Network, critic_observation: jax.Array) -> jax.Array:
        """Return V(s), shape (batch,)."""
        return apply_network(critic, critic_observation, d2rl=self._is_critic_d2rl)[:, 0]

    def _step_actor(
        self, actor: Network, recurrent_state: Array, observation: jax.Array, is_episode_end: jax.Array
    ) -> tuple[jax.Array, Array]:
        """Return the mean action and the next recurrent state, which is zero after the end of an episode."""
        if recurrent_state is None:
            return self._apply_actor(actor, observation), None
        outputs = self._apply_actor(actor, jnp.concatenate([observation, recurrent_state], axis=1))
        mean_action, next_state = jnp.split(outputs, [self._action_size], axis=1)
        return mean_action, jnp.where(is_episode_end[:, None], 0.0, next_state)

    def _compute_exploration_action(
        self, parameters: PpoParameters, recurrent_state: Array, timestep: Timestep, noise: jax.Array
    ) -> tuple[jax.Array, Array]:
        """Return the action μ + σ `noise`, and the next recurrent state."""
        is_episode_end = timestep.terminated | timestep.truncated
        mean_action, next_state = self._step_actor(
            parameters.actor, recurrent_state, timestep.observation, is_episode_end
        )
        return mean_action + jnp.exp(parameters.log_std) * noise, next_state

    def _sample_exploration_action(
        self, sampler: RandomSampler, parameters: PpoParameters, recurrent_state: Array, timestep: Timestep
    ) -> tuple[jax.Array, Array, tuple[jax.Array, jax.Array]]:
        """Act as a `Policy` that records each action and its noise."""
        noise = sampler.sample_normal(self._action_size, 1.0)
        action, next_state = self._compute_exploration_action(parameters, recurrent_state, timestep, noise)
        return action, next_state, (action, noise)

    def _build_samples(
        self,
        parameters: PpoParameters,
        timesteps: Timestep,
        actions: jax.Array,
        noise: jax.Array,
        hyperparameters: Hyperparameters,
        sharding: WorldSharding,
    ) -> _Samples:
        """Return the rollout with its advantages and value targets, with the leading axes (time, worlds)."""
        critic_observation = self._build_critic_observation(timesteps)
        values = self._compute_values(parameters.critic, _merge_leading_axes(critic_observation))
        values = values.reshape(critic_observation.shape[:2])

        outcomes = jax.tree.map(lambda array: array[1:], timesteps)
        outcomes = outcomes._replace(reward=outcomes.reward * hyperparameters["learner.reward_scale"])
        advantage = compute_gae(
            outcomes, values, hyperparameters["learner.discount"], hyperparameters["learner.gae_lambda"]
        )
        weight = outcomes.valid / jnp.maximum(sharding.compute_mean(outcomes.valid.mean()), 1e-6)
        centred_advantage = advantage - sharding.compute_mean(jnp.mean(weight * advantage))
        advantage_std = jnp.sqrt(sharding.compute_mean(jnp.mean(weight * centred_advantage**2)))
        return _Samples(
            observation=timesteps.observation[:-1],
            next_observation=timesteps.observation[1:],
            critic_observation=critic_observation[:-1],
            action=actions,
            old_log_probability=_compute_log_probability(noise, parameters.log_std[None]),
            advantage=centred_advantage / (advantage_std + 1e-8),
            value_target=values[:-1] + advantage,
            weight=weight,
        )

    def _update_parameters(
        self,
        state: PpoState,
        timesteps: Timestep,
        actions: jax.Array,
        noise: jax.Array,
        minibatch_indices: jax.Array,
        hyperparameters: Hyperparameters,
        plan: MinibatchPlan,
        sharding: WorldSharding,
    ) -> tuple[PpoState, Statistics]:
        """Take one gradient step for each row of `minibatch_indices`.

        `timesteps` has the leading axes (time + 1, worlds), and `actions` and `noise` have (time, worlds).
        """
        samples = self._build_samples(state.parameters, timesteps, actions, noise, hyperparameters, sharding)
        dataset: _Samples | _Sequences
        if state.recurrent_state is None:
            dataset = _merge_leading_axes(samples)
        else:
            is_episode_end = timesteps.terminated | timesteps.truncated
            dataset = _Sequences(_swap_leading_axes(samples), state.recurrent_state, is_episode_end.T)
        run_optimiser = jax.jit(self._build_clipped_optimiser(hyperparameters).update)
        compute_gradient = jax.grad(self._compute_loss, has_aux=True)

        def take_gradient_step(state: PpoState, indices: jax.Array) -> tuple[PpoState, Statistics]:
            gradient, statistics = plan.compute_minibatch_mean(
                lambda minibatch: compute_gradient(state.parameters, minibatch, hyperparameters), dataset, indices
            )
            gradient = self._symmetrise_parameters(sharding.compute_mean(gradient))
            arguments = gradient, state.optimiser_state, state.parameters
            # Muon's updates take as long as a small minibatch's gradient, and its state takes almost no time.
            updates = sharding.divide_computation(lambda: run_optimiser(*arguments)[0])
            _, optimiser_state = run_optimiser(*arguments)
            # The gradient is already symmetric, but Muon amplifies its rounding errors.
            parameters = optax.apply_updates(state.parameters, self._symmetrise_parameters(updates))
            return state._replace(parameters=parameters, optimiser_state=optimiser_state), statistics

        state, step_statistics = jax.lax.scan(take_gradient_step, state, minibatch_indices)
        statistics = sharding.compute_mean({name: values.mean() for name, values in step_statistics.items()})
        return state, statistics | {"deviation": jnp.exp(state.parameters.log_std).mean()}

    def _apply_actor_to_minibatch(self, actor: Network, minibatch: _Samples | _Sequences) -> _MinibatchOutputs:
        if isinstance(minibatch, _Samples):
            mean_action = self._apply_actor(actor, minibatch.observation)
            return _MinibatchOutputs(minibatch, mean_action, self._apply_actor(actor, minibatch.next_observation))

        def step_actor(recurrent_state: jax.Array, inputs: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
            observation, is_episode_end = inputs
            mean_action, next_state = self._step_actor(actor, recurrent_state, observation, is_episode_end)
            return next_state, mean_action

        samples = minibatch.samples
        observations = jnp.concatenate([samples.observation, samples.next_observation[:, -1:]], axis=1)
        time_major_inputs = _swap_leading_axes((observations, minibatch.is_episode_end))
        _, time_major_actions = jax.lax.scan(step_actor, minibatch.initial_recurrent_state, time_major_inputs)
        mean_actions = _swap_leading_axes(time_major_actions)
        return _merge_leading_axes(_MinibatchOutputs(samples, mean_actions[:, :-1], mean_actions[:, 1:]))

    def _compute_loss(
        self, parameters: PpoParameters, minibatch: _Samples | _Sequences, hyperparameters: Hyperparameters
    ) -> tuple[jax.Array, Statistics]:
        samples, mean_action, next_mean_action = self._apply_actor_to_minibatch(parameters.actor, minibatch)
        noise = (samples.action - mean_action) * jnp.exp(-parameters.log_std)
        log_ratio = _compute_log_probability(noise, parameters.log_std) - samples.old_log_probability
        ratio = jnp.exp(jnp.minimum(log_ratio, _MAX_LOG_RATIO))
        clipped_ratio = jnp.clip(ratio, hyperparameters["learner.min_ratio"], hyperparameters["learner.max_ratio"])
        surrogate = jnp.mean(samples.weight * jnp.minimum(ratio * samples.advantage, clipped_ratio * samples.advantage))

        value_error = self._compute_values(parameters.critic, samples.critic_observation) - samples.value_target
        value_loss = jnp.mean(samples.weight * value_error**2)
        entropy = parameters.log_std.sum()  # up to an additive constant
        loss = value_loss - surrogate - hyperparameters["learner.entropy_bonus"] * entropy
        if self._settings.smoothness:
            action_change = jnp.sqrt((next_mean_action - mean_action) ** 2 + _L1_SMOOTHING).sum(axis=1)
            loss += hyperparameters["learner.smoothness"] * jnp.mean(samples.weight * action_change)
        approximate_kl = jnp.mean(samples.weight * (ratio - 1 - log_ratio))
        return loss, {"value_loss": value_loss, "kl": approximate_kl}
