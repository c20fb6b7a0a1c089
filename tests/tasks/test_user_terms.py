"""User-defined reward and termination terms in training."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import surefoot
from surefoot.errors import TrainingError
from surefoot.training.builders import build_environment
from surefoot.training.termination_check import TerminationMonitor
from surefoot.training.trainer import Trainer
from surefoot.training.training_loop import run_training_loop

SHORT_RUN_OVERRIDES = {"training.worlds": 16, "training.steps": 2560}


@surefoot.reward_term(name="left_target_change")
def get_left_target_change(step):
    return step.action_change[:, 0]


@surefoot.reward_term(name="left_target")
def get_left_target(step):
    return step.action[:, 0]


@surefoot.ending(name="always_true")
def terminate_always(step):
    return jnp.ones(len(step.command), bool)


@surefoot.ending
def is_target_change_implausible(step):
    return jnp.abs(step.action_change[:, 0]) > 1e3


def test_user_term_reads_the_change_in_motor_targets():
    config = surefoot.load_config("segway", {"rewards.left_target_change": 1, "rewards.left_target": 1})
    environment, rng = build_environment(config, 4), np.random.default_rng(0)
    environment.reset(rng, staggered=False)
    timesteps = [environment.step(np.float32(rng.uniform(-0.2, 0.2, (4, 2))), rng) for _ in range(3)]
    changes, targets = np.array([timestep.extras["terms"][:, -2:] for timestep in timesteps]).transpose(2, 0, 1)
    assert np.abs(changes[1:]).min() > 0
    np.testing.assert_allclose(changes, np.diff(targets, axis=0, prepend=targets[:1]), atol=1e-6)


def test_user_term_adds_no_checkpoint_key_and_resumes_exactly():
    base_config = surefoot.load_config("segway", SHORT_RUN_OVERRIDES)
    config = surefoot.load_config(base_config, {"rewards.left_target_change": 1})
    original, resumed = Trainer(config), Trainer(config)
    assert jax.tree.structure(original.get_snapshot()) == jax.tree.structure(Trainer(base_config).get_snapshot())
    original.update()
    resumed.restore_snapshot(jax.tree.map(np.array, original.get_snapshot()))
    assert original.update() == resumed.update()


@pytest.mark.parametrize(
    ("overrides", "expected_cause"),
    [
        ({"episode.endings": ["is_target_change_implausible", "always_true"]}, "the ending always_true is true"),
        ({"segway.start_deviation": [0, 0, 0, 100]}, "the base tilts"),
        ({"segway.process_noise": [1e9] * 4}, "the simulation diverges"),
    ],
)
def test_training_stops_and_names_the_cause_if_episodes_end_at_the_first_step(overrides, expected_cause, tmp_path):
    config = surefoot.load_config("segway", SHORT_RUN_OVERRIDES | overrides)
    run = surefoot.Run.create(tmp_path, config)
    with pytest.raises(TrainingError, match=f"episodes end at their first step.*{expected_cause}"):
        run_training_loop(run, Trainer(config))
    assert len(surefoot.read_metrics(run)) <= 1
    assert not run.controller_path.exists()


def test_training_continues_if_episodes_last_a_few_steps():
    overrides = {"controller.period_s": 0.1, "segway.start_deviation": [1, 2, 1, 0.35], "pushes.rate_hz": 5}
    trainer = Trainer(surefoot.load_config("segway", SHORT_RUN_OVERRIDES | overrides))
    falls_per_step = [trainer.update()["falls_per_minute"] / 600 for _ in range(10)]
    assert np.mean(falls_per_step) > 0.25


def test_termination_monitor_accumulates_short_rollouts():
    monitor = TerminationMonitor(total_steps=10**6)
    for _ in range(99):
        monitor.check_rollout(1, 1, {"contact": 1, "height": 0})
    with pytest.raises(TrainingError, match=r"In 100 of 100 steps, a shape other than a foot"):
        monitor.check_rollout(1, 1, {"contact": 1, "height": 1})
