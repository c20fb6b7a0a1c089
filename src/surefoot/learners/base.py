"""The interface of a learner, and the code that all learners share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
import optax

from surefoot.controller.networks.architecture import Architecture
from surefoot.controller.networks.layers import Network, initialise_network
from surefoot.core.arrays import Array
from surefoot.core.environment_types import PolicyRollout, ScanEnvironment, Timestep, VectorMirrors
from surefoot.core.hyperparameters import Hyperparameters
from surefoot.core.symmetry import Mirror
from surefoot.learners.optimisers import LearningRateSchedule, build_optimiser
from surefoot.learners.settings import LearnerSettings

type Statistics = dict[str, jax.Array]
"""Scalars for the training log, by their stored names."""

_CRITIC_OUTPUT_GAIN = 0.1


class LearnerSpec(NamedTuple):
    """The properties of a training run that a learner needs, other than its own settings."""

    mirrors: VectorMirrors
    world_count: int
    total_steps: int
    """The number of environment steps, summed over the worlds. Learning rate schedules span it."""
    actor_architecture: Architecture
    prefill_steps: int = 0
    """The number of transitions that are added to a replay buffer before training."""
    is_actor_cloned: bool = False
    """Whether the actor is initialised from a teacher, and so explores better than uniformly random actions."""


class Learner(ABC):
    """An actor-critic algorithm.

    Call `sample_action` and `record_step` at each environment step, and `finish_rollout` after every `horizon` steps.
    With a `ScanEnvironment`, `run_scanned_rollout` replaces all three.

    Args:
        settings: The learner's config section.
        spec: The properties of the training run.
        hyperparameter_values: The subclass's entries of `hyperparameters`, by name.
    """

    state: Any
    """A pytree with the learner's complete state between rollouts. Checkpoints store it."""
    hyperparameters: Hyperparameters
    """The numbers that the compiled functions take as an argument, so that changing one does not recompile them."""

    def __init__(
        self, settings: LearnerSettings, spec: LearnerSpec, hyperparameter_values: Mapping[str, float]
    ) -> None:
        self.horizon = settings.horizon
        self._common_settings = settings
        self._spec = spec
        self._observation_size = len(spec.mirrors.observation)
        self._action_size = len(spec.mirrors.action)
        self._apply_actor = spec.actor_architecture.apply
        self._is_critic_d2rl = spec.actor_architecture.is_d2rl

        critic_input_mirrors = [spec.mirrors.observation]
        if settings.privileged_critic:
            critic_input_mirrors.append(spec.mirrors.privileged_observation)
        self._critic_observation_mirror = Mirror.concatenate(critic_input_mirrors)

        common_values = {
            "learner.discount": settings.discount,
            "learner.learning_rate": settings.learning_rate,
            "learner.final_learning_rate": settings.learning_rate * settings.final_learning_rate_share,
        }
        self.hyperparameters = jax.device_put(Hyperparameters.from_values({**common_values, **hyperparameter_values}))

    @property
    @abstractmethod
    def actor_network(self) -> Network:
        """The actor's current weights."""

    @property
    @abstractmethod
    def learned_parameters(self) -> Any:
        """A pytree of all network weights, without optimiser state or stored transitions."""

    @property
    def actor(self) -> Callable[[jax.Array], jax.Array]:
        """The deterministic policy with the current weights, as a function of a batch of observations."""
        return partial(self.compute_deterministic_action, jax.tree.map(np.asarray, self.actor_network))

    @abstractmethod
    def replace_actor(self, network: Network) -> None:
        """Set the actor's weights, and leave the critics and the optimiser state unchanged."""

    @abstractmethod
    def load_parameters(self, parameters: Any) -> None:
        """Set all weights to the `learned_parameters` of another learner of the same type and shape."""

    @abstractmethod
    def sample_action(self, timestep: Timestep, rng: np.random.Generator) -> Array:
        """Return raw actions with exploration noise, shape (worlds, actions)."""

    def record_step(self, before: Timestep, action: Array, after: Timestep, rng: np.random.Generator) -> None:  # noqa: B027
        """Process the transition that `action` caused. The action may be a teacher's. The default does nothing."""

    @abstractmethod
    def finish_rollout(self, last: Timestep, rng: np.random.Generator) -> dict[str, float]:
        """End the rollout at the timestep `last`, run any remaining updates, and return statistics for the log."""

    @abstractmethod
    def compile_scanned_rollout(self, environment: ScanEnvironment, timestep: Timestep) -> None:
        """Start compiling the functions of `run_scanned_rollout` in the background."""

    @abstractmethod
    def run_scanned_rollout(
        self, environment: ScanEnvironment, timestep: Timestep, rng: np.random.Generator
    ) -> tuple[PolicyRollout, Mapping[str, Array]]:
        """Collect a rollout from `timestep` in one compiled call, learn from it, and return it with the statistics."""

    @abstractmethod
    def compute_deterministic_action(self, network: Network, observation: jax.Array) -> jax.Array:
        """Return the actions of the actor `network` without exploration noise, shape (batch, actions)."""

    def compute_cloning_loss(self, network: Network, observation: jax.Array, actions: jax.Array) -> jax.Array:
        """Return the mean squared error between `actions` and those of the actor after `replace_actor(network)`."""
        return ((self.compute_deterministic_action(network, observation) - actions) ** 2).mean()

    def _build_optimiser(self, hyperparameters: Hyperparameters, step_count: Array) -> optax.GradientTransformation:
        """Return the configured optimiser, with a schedule that spans `step_count` gradient steps."""
        schedule = LearningRateSchedule(
            initial_rate=hyperparameters["learner.learning_rate"],
            final_rate=hyperparameters["learner.final_learning_rate"],
            step_count=step_count,
        )
        return build_optimiser(self._common_settings.optimiser, schedule)

    def _initialise_actor(self, rng: np.random.Generator, output_size: int) -> Network:
        return self._spec.actor_architecture.initialise_weights(rng, self._observation_size, output_size)

    def _initialise_critic(self, rng: np.random.Generator, input_size: int) -> Network:
        sizes = [input_size, *self._common_settings.critic_hidden, 1]
        return initialise_network(rng, sizes, output_gain=_CRITIC_OUTPUT_GAIN, d2rl=self._is_critic_d2rl)

    def _build_critic_observation(self, timestep: Timestep) -> Array:
        """Return the actor's observation, followed by the privileged observation if the critic uses it."""
        if not self._common_settings.privileged_critic:
            return timestep.observation
        xp = timestep.observation.__array_namespace__()
        return xp.concat([timestep.observation, timestep.privileged_observation], axis=-1)
