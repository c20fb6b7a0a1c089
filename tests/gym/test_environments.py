"""The Gymnasium interface to Surefoot's tasks and learners."""

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import surefoot
import surefoot.gym


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("preset", surefoot.presets())
def test_preset_passes_check_env(preset):
    environment = gymnasium.make(f"surefoot/{preset.replace(':', '-')}-v0")
    check_env(environment.unwrapped)
    assert environment.reset(seed=0)[0].tolist() != environment.reset(seed=1)[0].tolist()


def test_vector_env_resets_on_the_next_step_and_supports_wrappers():
    vector_env = gymnasium.make_vec("surefoot/segway-v0", 16, overrides={"episode.duration_s": 0.2})
    assert isinstance(vector_env, surefoot.gym.SurefootVectorEnv)
    vector_env = gymnasium.wrappers.vector.RecordEpisodeStatistics(vector_env)
    vector_env.reset(seed=0)
    has_ended, episode_lengths = np.zeros(16, bool), []
    for _ in range(30):
        observation, reward, terminated, truncated, info = vector_env.step(np.zeros((16, 2)))
        assert observation in vector_env.observation_space
        np.testing.assert_array_equal(reward == 0, has_ended)
        has_ended = terminated | truncated
        if has_ended.any():
            episode_lengths.extend(info["episode"]["l"][has_ended])
    assert max(episode_lengths) == 10


@pytest.mark.parametrize("action", [[0.0], [np.nan, 0]])
def test_step_rejects_an_invalid_action(action):
    environment = gymnasium.make("surefoot/segway-v0", disable_env_checker=True)
    environment.reset()
    with pytest.raises(ValueError, match="finite numbers"):
        environment.step(action)


def test_vector_env_rejects_zero_worlds():
    with pytest.raises(surefoot.SurefootError, match="num_envs = 0"):
        gymnasium.make_vec("surefoot/segway-v0", 0)


def test_learn_rejects_a_budget_within_the_warmup():
    with pytest.raises(surefoot.SurefootError, match="warmup_steps"):
        surefoot.gym.learn("Pendulum-v1", steps=2000)
