"""The Warp engine, compared with MuJoCo on a few worlds. The tests also run without a GPU."""

import jax
import numpy as np
import pytest

import surefoot
from surefoot.config.loader import overlay_config
from surefoot.physics.engine import ControlInput, EngineSettings
from surefoot.physics.registry import build_engine
from surefoot.physics.settings import RandomisationSettings
from surefoot.robots import ANYMAL
from surefoot.training.builders import build_environment
from surefoot.training.engine_selection import build_trainer

pytestmark = pytest.mark.extended  # compilation takes most of the time

# Bounds on the largest error in any observation or reward, by quantile over the steps.
# When a foot slides, MuJoCo's 10 PGS iterations do not converge, whereas Warp uses Newton's method.
LEGGED_MAX_ERRORS = {0.5: 0.002, 0.75: 0.05, 0.9: 0.4}
WHEELED_MAX_ERRORS = {0.5: 0.005, 0.9: 0.02, 0.95: 0.04}


@pytest.fixture(autouse=True)
def _allow_rank_promotion():
    with jax.numpy_rank_promotion("allow"):
        yield


def get_deterministic_overrides(config):
    """Return overrides that remove all randomness from a step, because the engines use different generators."""
    overrides = {f"noise.{name}": 0 for name, _ in config.noise} | {"noise.quantisation": False}
    if config.active_vision:
        overrides |= {"vision.noise_m": 0, "vision.dropout": 0}
    return overrides | {"pushes.rate_hz": 0, "commands.mean_hold_s": 0, "episode.duration_s": 1000}


@pytest.mark.parametrize(
    ("preset", "overrides", "max_errors"),
    [
        ("anymal", {}, LEGGED_MAX_ERRORS),
        ("sk8o", {"controller.interpolate": True}, WHEELED_MAX_ERRORS),
        ("anymal-rough", {"terrain.curriculum": False}, LEGGED_MAX_ERRORS),
    ],
)
def test_single_steps_from_shared_states_match_mujoco(preset, overrides, max_errors):
    """Contacts amplify rounding errors over a trajectory, so every compared step starts from MuJoCo's state."""
    world_count, comparison_count, steps_between_comparisons = 32, 4, 3
    config = surefoot.load_config(preset)
    config = overlay_config(config, get_deterministic_overrides(config) | overrides)
    rng = np.random.default_rng(0)
    reference, environment = (build_environment(config, world_count, name) for name in ("mujoco", "warp"))
    reference.reset(rng)
    environment.reset(np.random.default_rng(1))

    def sample_action():
        return np.float32(rng.normal(0, 0.4, (world_count, len(reference.mirrors.action))))

    def stack_outputs(timestep):
        return np.column_stack([timestep.observation, timestep.privileged_observation, timestep.reward])

    errors = []
    for _ in range(comparison_count):
        for _ in range(steps_between_comparisons):
            reference.step(sample_action(), rng)
        environment.restore_snapshot(environment.get_snapshot() | reference.get_snapshot())
        action = sample_action()
        expected, actual = stack_outputs(reference.step(action, rng)), stack_outputs(environment.step(action, rng))
        errors.append(np.abs(actual - expected).max(axis=1))
    assert np.abs(expected).max() > 1
    np.testing.assert_array_less(np.quantile(errors, list(max_errors)), list(max_errors.values()))


def test_stateful_step_matches_mujoco_in_free_fall():
    world_count, states = 2, []
    targets = np.tile(np.float32(ANYMAL.stance_rad) + 0.1, (world_count, 2, 1))
    for name in ("mujoco", "warp"):
        engine = build_engine(ANYMAL, world_count, EngineSettings(randomisation=RandomisationSettings()), name)
        rng = np.random.default_rng(0)
        engine.reset(np.arange(world_count), rng, spawn_poses=np.array([[0, 0, 1.0, 0]] * world_count))
        engine.step(ControlInput(targets, np.ones((world_count, 2), np.float32)), rng)
        states.append(engine.read_state())
    expected, actual = states
    for name in ("position_m", "joint_position_rad", "joint_velocity_rad_s", "world_acceleration_m_s2"):
        np.testing.assert_allclose(getattr(actual, name), getattr(expected, name), atol=0.01, err_msg=name)


def test_training_continues_from_a_snapshot():
    config = surefoot.load_config("anymal", {"physics.engine": "warp", "training.worlds": 4, "episode.duration_s": 0.2})
    trainer, resumed_trainer = build_trainer(config), build_trainer(config)
    initial_masses_kg = trainer.get_snapshot()["environment"]["physics"]["body_mass"][:, 1].copy()
    assert [trainer.update()["falls_per_minute"] for _ in range(2)] == [0, 0]
    assert not np.isin(trainer.get_snapshot()["environment"]["physics"]["body_mass"][:, 1], initial_masses_kg).any()
    assert trainer.engine_description.startswith("Warp")
    resumed_trainer.restore_snapshot(jax.tree.map(np.array, trainer.get_snapshot()))
    assert resumed_trainer.update() == pytest.approx(trainer.update(), rel=1e-3, abs=1e-4)
