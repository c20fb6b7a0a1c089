"""Training with the LQR as a teacher, on the Segway model."""

import numpy as np
import pytest

import surefoot
from surefoot.learners.replay_buffer import Transitions
from surefoot.training.trainer import Trainer

WORLD_COUNT = 64


def build_trainer(overrides):
    return Trainer(surefoot.load_config("segway", {"training.worlds": WORLD_COUNT} | overrides))


def measure_falls_per_minute(overrides, update_count):
    trainer = build_trainer(overrides)
    return np.mean([trainer.update()["falls_per_minute"] for _ in range(update_count)])


def test_teacher_probability_decays_exponentially():
    decay_per_step, update_count, horizon = 1e-3, 4, 8
    trainer = build_trainer({"teacher.decay_per_step": decay_per_step})
    actual = [trainer.update()["sac/teacher_share"] for _ in range(update_count)]
    probabilities = np.exp(-decay_per_step * WORLD_COUNT * np.arange(update_count * horizon))
    np.testing.assert_allclose(actual, probabilities.reshape(update_count, horizon).mean(axis=1), atol=0.06)


def test_prefill_stores_mostly_successful_teacher_episodes():
    trainer = build_trainer({"teacher.prefill_steps": 12_800})
    trainer.update()
    buffer = trainer.learner.state.replay_buffer
    reward = Transitions.from_rows(buffer.rows[: buffer.insert_count], action_size=2).reward
    success_count, fall_count = (reward > 5).sum(), (reward < -10).sum()
    assert buffer.insert_count > 12_000
    assert success_count > 5 * fall_count


def test_cloned_sac_actor_balances_from_first_step():
    cloned_fall_rate = measure_falls_per_minute({"teacher.cloning_steps": 10_000}, update_count=3)
    assert cloned_fall_rate < 0.05 * measure_falls_per_minute({}, update_count=3)


@pytest.mark.parametrize("lqr_overrides", [{"teacher.cloning_steps": 10_000}, {"controller.residual": True}])
def test_cloned_or_residual_ppo_actor_balances_without_learning(lqr_overrides):
    frozen_ppo = {"training.learner": "ppo", "ppo.learning_rate": 1e-9, "ppo.initial_deviation": 0.05}
    fall_rate = measure_falls_per_minute(frozen_ppo | lqr_overrides, update_count=12)
    assert fall_rate < 0.05 * measure_falls_per_minute(frozen_ppo, update_count=12)
