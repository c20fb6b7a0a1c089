"""Behaviour cloning and replay buffer prefill, from the teacher actions in an environment's timesteps."""

from typing import NamedTuple

import jax
import numpy as np
import optax

from surefoot.controller.networks.layers import Network
from surefoot.core.arrays import to_float32
from surefoot.core.environment_types import BatchedEnvironment, Timestep
from surefoot.learners.base import Learner
from surefoot.learners.off_policy import OffPolicyLearner
from surefoot.learners.optimisers import LearningRateSchedule, build_optimiser
from surefoot.learners.settings import TeacherSettings

# Noise on the executed actions makes the teacher demonstrate recovery from errors, as in DART (Laskey et al., 2017).
_ACTION_NOISE_STD = 0.1
_CLONING_BATCH_SIZE = 256
_CLONING_SCHEDULE = LearningRateSchedule(initial_rate=0.01, final_rate=0.0, step_count=1500)


class _CloningState(NamedTuple):
    network: Network
    optimiser_state: optax.OptState


def run_warm_start(
    learner: Learner,
    environment: BatchedEnvironment,
    timestep: Timestep,
    settings: TeacherSettings,
    rng: np.random.Generator,
) -> Timestep:
    """Run the teacher from `timestep` to prefill the replay buffer and clone it, and return the last timestep."""
    observations, teacher_actions = [], []
    total_steps = max(settings.prefill_steps, settings.cloning_steps)
    for completed_steps in range(0, total_steps, environment.world_count):
        teacher_action = np.asarray(timestep.teacher_action)
        action = to_float32(np.clip(rng.normal(teacher_action, _ACTION_NOISE_STD), -1, 1))
        next_timestep = environment.step(action, rng)
        if completed_steps < settings.prefill_steps and isinstance(learner, OffPolicyLearner):
            learner.store_transitions(timestep, action, next_timestep)
        if completed_steps < settings.cloning_steps:
            observations.append(np.asarray(timestep.observation))
            teacher_actions.append(teacher_action)
        timestep = next_timestep
    if observations:
        _clone_behaviour(learner, np.concatenate(observations), np.concatenate(teacher_actions), rng)
    return timestep


def _clone_behaviour(learner: Learner, observations: np.ndarray, actions: np.ndarray, rng: np.random.Generator) -> None:
    """Fit the learner's actor to `actions` by minibatch gradient descent on its cloning loss."""
    optimiser = build_optimiser("muon", _CLONING_SCHEDULE)

    @jax.jit
    def fit_actor(network: Network, observations: jax.Array, actions: jax.Array, batch_indices: jax.Array) -> Network:
        def take_gradient_step(state: _CloningState, indices: jax.Array) -> tuple[_CloningState, None]:
            gradient = jax.grad(learner.compute_cloning_loss)(state.network, observations[indices], actions[indices])
            updates, optimiser_state = optimiser.update(gradient, state.optimiser_state, state.network)
            return _CloningState(optax.apply_updates(state.network, updates), optimiser_state), None

        state, _ = jax.lax.scan(take_gradient_step, _CloningState(network, optimiser.init(network)), batch_indices)
        return state.network

    shape = (_CLONING_SCHEDULE.step_count, _CLONING_BATCH_SIZE)
    batch_indices = rng.integers(len(observations), size=shape, dtype=np.int32)
    learner.replace_actor(fit_actor(learner.actor_network, observations, actions, batch_indices))
