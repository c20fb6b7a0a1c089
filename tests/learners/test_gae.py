"""Generalised advantage estimation, compared with values that are computed by hand or in a plain loop."""

import jax
import numpy as np
import pytest

from surefoot.core.environment_types import Timestep
from surefoot.learners.gae import compute_gae

DISCOUNT = 0.9
GAE_LAMBDA = 0.8


def build_outcomes(reward, terminated=False, truncated=False, valid=True):
    reward = np.float32(reward)
    return Timestep(
        observation=None,
        privileged_observation=None,
        reward=reward,
        terminated=np.broadcast_to(terminated, reward.shape),
        truncated=np.broadcast_to(truncated, reward.shape),
        valid=np.broadcast_to(valid, reward.shape),
        teacher_action=None,
        extras={},
    )


@pytest.mark.parametrize(("flag", "expected"), [("truncated", 1 + DISCOUNT * 10 - 2), ("terminated", 1 - 2)])
def test_gae_bootstraps_after_truncation_but_not_after_termination(flag, expected):
    outcomes = build_outcomes([[1], [100]], **{flag: np.array([[True], [False]])})
    advantages = compute_gae(outcomes, np.float32([[2], [10], [50]]), DISCOUNT, GAE_LAMBDA)
    assert advantages[0, 0] == pytest.approx(expected)


def test_gae_ignores_invalid_steps():
    outcomes = build_outcomes([[1], [np.nan]], valid=np.array([[True], [False]]))
    advantages = compute_gae(outcomes, np.float32([[2], [10], [np.nan]]), DISCOUNT, GAE_LAMBDA)
    np.testing.assert_allclose(advantages, [[8], [0]])


def test_gae_equals_discounted_sum_of_td_errors():
    rng = np.random.default_rng(0)
    step_count, world_count = 12, 5
    reward = rng.normal(size=(step_count, world_count))
    values = rng.normal(size=(step_count + 1, world_count))
    terminated = rng.random((step_count, world_count)) < 0.2

    expected = np.zeros((step_count, world_count))
    for start, world in np.ndindex(step_count, world_count):
        for step in range(start, step_count):
            next_value = 0.0 if terminated[step, world] else values[step + 1, world]
            td_error = reward[step, world] + DISCOUNT * next_value - values[step, world]
            expected[start, world] += (DISCOUNT * GAE_LAMBDA) ** (step - start) * td_error
            if terminated[step, world]:
                break

    outcomes = build_outcomes(reward, terminated=terminated)
    actual = jax.jit(compute_gae)(outcomes, np.float32(values), DISCOUNT, GAE_LAMBDA)
    np.testing.assert_allclose(actual, expected, atol=1e-5)
