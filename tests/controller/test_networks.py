"""The symmetry, the skip connections and the recurrence of the actor's architectures."""

import jax
import numpy as np
import pytest

from surefoot.controller.networks.architecture import Architecture, ImageShape
from surefoot.core.arrays import to_float32
from surefoot.core.environment_types import Timestep, VectorMirrors
from surefoot.core.symmetry import Mirror
from surefoot.learners.base import LearnerSpec
from surefoot.learners.ppo import Ppo
from surefoot.learners.rollout import run_rollout
from surefoot.learners.settings import PpoSettings


@pytest.mark.parametrize("network_type", ["mlp", "d2rl", "gru", "lstm"])
def test_symmetrised_network_commutes_with_the_mirror(network_type):
    architecture, rng = Architecture((8, 6), network_type, ImageShape(7, 6, 2)), np.random.default_rng(0)
    input_mirror = Mirror.concatenate([Mirror.from_signs(1, -1), Mirror.from_image(7, 6, Mirror.from_signs(1, 1))])
    output_mirror = Mirror.from_pairs("abc", "bac", [1, 1, -1])
    state_mirrors = [Mirror.from_halves(8)] * (architecture.recurrent_state_size // 8)
    network = architecture.initialise_weights(rng, len(input_mirror), 3)
    network = jax.tree.map(lambda leaf: to_float32(rng.normal(0, 0.3, leaf.shape)), network)
    network = architecture.symmetrise_weights(network, input_mirror, output_mirror)

    inputs = rng.standard_normal((5, len(input_mirror) + architecture.recurrent_state_size), np.float32)
    outputs = np.asarray(architecture.apply(network, inputs))
    actual = architecture.apply(network, Mirror.concatenate([input_mirror, *state_mirrors])(inputs))
    np.testing.assert_allclose(actual, Mirror.concatenate([output_mirror, *state_mirrors])(outputs), atol=1e-5)
    assert outputs.std(axis=0).min() > 1e-3


def test_d2rl_passes_the_input_to_the_second_hidden_layer():
    architecture, rng = Architecture((4, 6), "d2rl"), np.random.default_rng(0)
    first, second, last = network = architecture.initialise_weights(rng, 3, 2)
    inputs = rng.standard_normal((5, 3), np.float32)
    hidden = np.maximum(np.hstack([np.maximum(inputs @ first.weight, 0), inputs]) @ second.weight, 0)
    np.testing.assert_allclose(architecture.apply(network, inputs), hidden @ last.weight, atol=1e-7)


class DelayedRecallEnvironment:
    """Shows a cue of ±1 in the first step of each episode, and rewards repeating it in all later steps."""

    world_count = 64
    episode_length = 7
    mirrors = VectorMirrors(Mirror.from_signs(-1), Mirror.from_signs(-1), Mirror.from_signs(-1))

    def __init__(self):
        self.step_index = np.arange(self.world_count) % self.episode_length
        self.cue = np.zeros((self.world_count, 1), np.float32)

    def step(self, action, rng):
        reward = 1 - np.minimum(np.abs(action - self.cue)[:, 0], 2)
        self.step_index = (self.step_index + 1) % self.episode_length
        is_first_step = (self.step_index == 0)[:, None]
        self.cue = to_float32(np.where(is_first_step, rng.choice([-1, 1], self.cue.shape), self.cue))
        return Timestep(
            observation=self.cue * is_first_step,
            privileged_observation=self.cue,
            reward=to_float32(reward),
            terminated=self.step_index == self.episode_length - 1,
            truncated=np.zeros(self.world_count, bool),
            valid=self.step_index > 0,
            teacher_action=None,
            extras={},
        )


@pytest.mark.parametrize("network_type", ["mlp", "gru", "lstm"])
def test_only_a_recurrent_actor_learns_delayed_recall(network_type):
    environment, rng = DelayedRecallEnvironment(), np.random.default_rng(0)
    settings = PpoSettings(discount=0.5, critic_hidden=(16,), learning_rate=0.02, optimiser="adam")
    spec = LearnerSpec(environment.mirrors, environment.world_count, 80 * 512, Architecture((16, 16), network_type))
    learner = Ppo(settings, spec, rng)
    timesteps = [environment.step(environment.cue, rng)]
    for _ in range(80):
        timesteps, _ = run_rollout(learner, environment, timesteps[-1], rng)
    mean_reward = np.concatenate([timestep.reward[timestep.valid] for timestep in timesteps]).mean()
    if network_type == "mlp":
        assert mean_reward < 0.25
    else:
        assert mean_reward > 0.7
