"""Every learner solves tasks with a known optimum, and trains on the built-in robots."""

import gymnasium
import jax
import numpy as np
import pytest
import scipy.stats

import surefoot
import surefoot.gym
from surefoot.controller.networks.architecture import Architecture
from surefoot.controller.networks.layers import apply_network, initialise_network
from surefoot.core.environment_types import Timestep, VectorMirrors
from surefoot.core.symmetry import Mirror
from surefoot.errors import ConfigError
from surefoot.learners.base import LearnerSpec
from surefoot.learners.rollout import build_learner, run_rollout
from surefoot.learners.sac import sample_squashed_gaussian
from surefoot.learners.settings import PpoSettings, SacSettings, Td3Settings
from surefoot.training.trainer import Trainer

ACTION_OFFSET = 10
OFF_POLICY_SETTINGS = {"steps": 6000, "updates_per_step": 0.25, "warmup_steps": 300, "batch_size": 64}


class PointRegulationEnv(gymnasium.Env):
    """A point on a line, with the cost |position|. An action affects only later rewards, so it needs a value function.

    The action space is not centred on zero, which tests the rescaling of actions.
    """

    observation_space = gymnasium.spaces.Box(-9, 9, (1,))
    action_space = gymnasium.spaces.Box(ACTION_OFFSET - 0.5, ACTION_OFFSET + 0.5, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = self.np_random.uniform(-1, 1, 1).astype(np.float32)
        return self.position, {}

    def step(self, action):
        reward = -abs(self.position.item())
        self.position = self.position + action - ACTION_OFFSET
        return self.position, reward, False, False, {}


gymnasium.register("PointRegulation-v0", PointRegulationEnv, max_episode_steps=10)


@pytest.mark.parametrize(
    ("learner", "settings"),
    [
        ("ppo", {"steps": 20_000}),
        ("ppo", {"steps": 20_000, "d2rl": True, "optimiser": "adam", "learning_rate": 0.003}),
        ("a2c", {"steps": 40_000}),
        ("sac", OFF_POLICY_SETTINGS),
        ("sac", OFF_POLICY_SETTINGS | {"d2rl": True}),
        ("td3", OFF_POLICY_SETTINGS),
        ("droq", {"steps": 800, "warmup_steps": 300, "batch_size": 32}),
    ],
)
def test_learner_finds_optimal_point_regulation_policy(learner, settings):
    policy = surefoot.gym.learn(
        "PointRegulation-v0", learner, hidden=(16, 16), critic_hidden=(32, 32), discount=0.8, **settings
    )
    positions = np.float32(np.linspace(-1, 1, 41)[:, None])
    optimal_actions = ACTION_OFFSET + np.clip(-positions, -0.5, 0.5)
    assert np.abs(policy(positions) - optimal_actions).mean() < 0.1
    assert policy(positions[0]).shape == (1,)


@pytest.mark.parametrize("learner", ["sac", "td3"])
def test_off_policy_learner_solves_pendulum_swing_up(learner):
    """Stable-Baselines3 reaches a return of about −150; benchmarks/sac.py compares the two."""
    policy = surefoot.gym.learn(
        "Pendulum-v1", learner, steps=24_000, updates_per_step=0.25, discount=0.98, critic_hidden=(64, 64)
    )
    environment = gymnasium.make_vec("Pendulum-v1", 100)
    observation, _ = environment.reset(seed=1000)
    mean_return = 0.0
    for _ in range(200):
        observation, reward, *_ = environment.step(policy(observation))
        mean_return += reward.mean()
    assert mean_return > -170


def test_learn_rejects_discrete_action_space():
    with pytest.raises(ConfigError, match="Box spaces"):
        surefoot.gym.learn("CartPole-v1", steps=1)


def test_squashed_gaussian_density_matches_change_of_variables():
    noise = np.float32([[-1.2], [0.1], [2.0]])
    action, log_probability = sample_squashed_gaussian(np.float32([[0.3, np.log(0.7)]] * 3), noise)
    expected = scipy.stats.norm(0.3, 0.7).pdf(np.arctanh(action)) / (1 - action**2)
    np.testing.assert_allclose(np.exp(log_probability), expected[:, 0], rtol=1e-4)


def test_d2rl_network_passes_input_to_later_hidden_layers():
    network = initialise_network(np.random.default_rng(0), [6, 32, 32, 32, 2], 1.0, d2rl=True)
    assert [layer.weight.shape for layer in network] == [(6, 32), (38, 32), (38, 32), (32, 2)]
    zeroed_first_layer = network[0]._replace(weight=0 * network[0].weight)
    outputs = apply_network((zeroed_first_layer, *network[1:]), np.ones((1, 6), np.float32), d2rl=True)
    assert np.abs(outputs).max() > 0.01


class NoiseEnvironment:
    """A `BatchedEnvironment` with random observations and rewards, whose episodes never end."""

    world_count = 4
    mirrors = VectorMirrors(Mirror.from_signs(1), Mirror.from_signs(1), Mirror.from_signs(1))

    def reset(self, rng):
        observation, privileged_observation, reward = rng.standard_normal((3, self.world_count, 1), np.float32)
        has_ended = np.zeros(self.world_count, bool)
        return Timestep(observation, privileged_observation, reward[:, 0], has_ended, has_ended, ~has_ended, None, {})

    def step(self, raw_action, rng):
        return self.reset(rng)


@pytest.mark.parametrize(
    "settings",
    [
        PpoSettings(critic_hidden=(4,), optimiser="adam"),
        SacSettings(critic_hidden=(4,), optimiser="adam", warmup_steps=0, batch_size=4, updates_per_step=0.25),
        Td3Settings(critic_hidden=(4,), optimiser="adam", warmup_steps=0, batch_size=4, updates_per_step=0.5),
    ],
    ids=["ppo", "sac", "td3"],
)
def test_replaced_learning_rate_applies_to_compiled_update(settings):
    environment, rng = NoiseEnvironment(), np.random.default_rng(0)
    spec = LearnerSpec(environment.mirrors, environment.world_count, 1000, Architecture((4,)))
    learner = build_learner(settings, spec, rng)

    def measure_actor_change():
        initial_weights = jax.tree.leaves(learner.actor_network)
        run_rollout(learner, environment, environment.reset(rng), rng)
        weight_pairs = zip(initial_weights, jax.tree.leaves(learner.actor_network), strict=True)
        return max(np.abs(final - initial).max() for initial, final in weight_pairs)

    assert measure_actor_change() > 1e-4
    zero_rates = {"learner.learning_rate": 0.0, "learner.final_learning_rate": 0.0}
    learner.hyperparameters = learner.hyperparameters.replace_values(zero_rates)
    assert measure_actor_change() == 0


@pytest.mark.parametrize(
    ("preset", "learner"),
    [("anymal", "sac"), ("sk8o", "td3"), ("sk8o-torque", "droq"), ("segway", "ppo"), ("anymal", "a2c")],
)
def test_learner_updates_actor_on_preset(preset, learner):
    overrides = {"training.learner": learner, "training.worlds": 8}
    if learner in ("sac", "td3", "droq"):
        overrides |= {f"{learner}.warmup_steps": 8, f"{learner}.batch_size": 8}
    trainer = Trainer(surefoot.load_config(preset, overrides))
    observation = np.ones((1, len(trainer.environment.mirrors.observation)), np.float32)
    initial_action = trainer.actor(observation)
    assert any(name.startswith(f"{learner}/") for name in trainer.update())
    assert np.abs(trainer.actor(observation) - initial_action).max() > 1e-4
