"""Episode boundaries, step masks and mirror symmetry in the batched environment."""

import jax
import numpy as np
import pytest

import surefoot
from surefoot.config.loader import overlay_config
from surefoot.controller import memory_keys
from surefoot.core.pytree import stack_trees
from surefoot.core.symmetry import ROTATION_MIRROR, VECTOR_MIRROR, Mirror
from surefoot.robots.kinematics import compute_pose_qpos
from surefoot.training.builders import build_environment
from surefoot.training.trainer import Trainer

from helpers import NOMINAL_RANDOMISATION, TINY_OVERRIDES

UNDISTURBED_OVERRIDES = {
    **{f"randomisation.{name}": value for name, value in NOMINAL_RANDOMISATION.items()},
    "pushes.rate_hz": 0,
    "commands.mean_hold_s": 0,
}


def step_with_zero_action(environment, step_count, rng):
    """Return the timesteps, stacked along a leading time axis."""
    action = np.zeros((environment.world_count, len(environment.mirrors.action)), np.float32)
    return stack_trees([environment.step(action, rng) for _ in range(step_count)])


def test_time_limit_truncates_and_next_step_resets():
    overrides = {"commands.still_share": 1, "commands.slow_share": 0, "episode.duration_s": 0.2}
    config = overlay_config(surefoot.load_config("anymal"), UNDISTURBED_OVERRIDES | overrides)
    environment, rng = build_environment(config, 4), np.random.default_rng(0)
    environment.reset(rng)
    timesteps = step_with_zero_action(environment, 40, rng)
    assert not timesteps.terminated.any()
    np.testing.assert_array_equal(timesteps.valid[1:], ~timesteps.truncated[:-1])
    assert set(np.diff(np.flatnonzero(timesteps.truncated[:, 0]))) == {11}
    assert (timesteps.reward[timesteps.valid] > 0).all()
    assert (timesteps.reward[~timesteps.valid] == 0).all()


def test_fall_terminates_the_episode():
    config = surefoot.load_config("sk8o", UNDISTURBED_OVERRIDES | {"episode.duration_s": 1000})
    environment, rng = build_environment(config, 4), np.random.default_rng(0)
    environment.reset(rng)
    timesteps = step_with_zero_action(environment, 100, rng)
    assert timesteps.terminated.any(axis=0).all()
    assert not timesteps.truncated.any()
    np.testing.assert_array_equal(timesteps.valid[1:], ~timesteps.terminated[:-1])


def test_diverged_world_is_reset_and_counted_and_learner_state_stays_finite():
    trainer = Trainer(surefoot.load_config("sk8o", TINY_OVERRIDES))
    trainer.environment.engine.batch.qvel[[3, 7], 0] = np.nan, 1e30
    metrics = [trainer.update() for _ in range(3)]
    assert [row["diverged_worlds"] for row in metrics] == [2, 2, 2]
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(trainer.get_snapshot()))
    assert np.abs(trainer.get_snapshot()["signal_range"]).max() < 200


def make_base_symmetric(batch):
    """Remove the lateral offset of ANYmal's centre of mass, which is about a millimetre, and align its inertia."""
    batch.expand("body_ipos")[:, 1, 1] = 0
    batch.expand("body_iquat")[:, 1] = 1, 0, 0, 0
    batch.expand("body_inertia")[:, 1] = 0.22, 0.64, 0.62
    batch.set_const()


@pytest.mark.parametrize(
    ("preset", "commands"),
    [("anymal", [[0.4, 0.2, 0.5], [0.4, -0.2, -0.5]]), ("sk8o", [[0.4, 1, 0.25], [0.4, -1, 0.25]])],
)
def test_declared_mirrors_are_a_symmetry_of_the_physics(preset, commands):
    """World 1 gets the mirror image of world 0's commands and actions, and must observe the mirror image."""
    overrides = {
        **UNDISTURBED_OVERRIDES,
        **{f"noise.{name}": 0 for name, _ in surefoot.load_config(preset).noise},
        "noise.quantisation": False,
        "commands.mean_hold_s": 1e9,
        "physics.timestep_s": 0.002,
        "physics.collisions": "all",
    }
    environment = build_environment(overlay_config(surefoot.load_config(preset), overrides), 2)
    rng = np.random.default_rng(0)
    environment.reset(rng)
    batch, controller = environment.engine.batch, environment.task.controller
    batch.qpos[:], batch.qvel[:] = compute_pose_qpos(batch.model, controller.robot.stance), 0
    memory = controller.create_initial_memory(2)
    if preset == "anymal":
        make_base_symmetric(batch)
        memory[memory_keys.GAIT_PHASE][:, 0] = 0.1, 0.6  # the mirror image of a trot is half a stride later
    environment.state = environment.state._replace(
        command=np.float32(commands),
        memory=memory,
        step_count=np.zeros(2, np.int32),
        foot_position_m=np.zeros_like(environment.state.foot_position_m),
    )

    mirrors = environment.mirrors
    for action in np.float32(rng.normal(0, 0.3, (12, len(mirrors.action)))):
        timestep = jax.device_get(environment.step(np.stack([action, mirrors.action(action)]), rng))
        observation, privileged = timestep.observation, timestep.privileged_observation
        np.testing.assert_allclose(mirrors.observation(observation[0]), observation[1], atol=2e-3)
        np.testing.assert_allclose(mirrors.privileged_observation(privileged[0]), privileged[1], atol=2e-3)
        assert abs(timestep.reward[0] - timestep.reward[1]) < 2e-3
    assert np.abs(observation[0] - observation[1]).max() > 0.3


@pytest.mark.parametrize("symmetry", [True, False])
def test_trained_actor_is_equivariant_only_with_symmetry(symmetry):
    trainer = Trainer(surefoot.load_config("sk8o", [*TINY_OVERRIDES, f"ppo.symmetry={str(symmetry).lower()}"]))
    for _ in range(5):
        trainer.update()
    mirrors = trainer.environment.mirrors
    observation = np.random.default_rng(0).standard_normal((32, len(mirrors.observation)), np.float32)
    action = np.asarray(trainer.actor(observation))
    assert np.allclose(trainer.actor(mirrors.observation(observation)), mirrors.action(action), atol=1e-5) == symmetry
    assert np.abs(action).max() > 0.01


def test_concatenated_mirror_reflects_each_part():
    mirror = Mirror.concatenate([VECTOR_MIRROR, Mirror.from_pairs("ab", "ba", [-1, -1]), ROTATION_MIRROR])
    np.testing.assert_array_equal(mirror(np.arange(1.0, 9)), [1, -2, 3, -5, -4, -6, 7, -8])


def test_margin_widens_sampled_velocities_but_not_the_exported_range():
    overrides = {
        "commands.margin": 0.2,
        "commands.forward_velocity": [0, 1],
        "commands.yaw_rate": [-2, 2],
        "commands.wide_share": 0,
    }
    config = surefoot.load_config("sk8o", overrides)
    environment = build_environment(config, 256)
    environment.reset(np.random.default_rng(0))
    commands, (min_height_m, max_height_m) = environment.state.command, config.commands.height
    np.testing.assert_allclose(commands.min(axis=0), [-0.1, -2.4, min_height_m], rtol=1e-5)
    np.testing.assert_allclose(commands.max(axis=0), [1.1, 2.4, max_height_m], rtol=1e-5)
    assert config.get_command_ranges(environment.task.robot)["forward_velocity"] == (0, 1)


def test_steps_with_a_push_or_a_new_command_are_masked():
    """Each event has a probability of 0.1 at each step."""
    overrides = {"commands.mean_hold_s": 0.2, "pushes.rate_hz": 5, "pushes.speed_m_s": 0.01, "episode.duration_s": 3000}
    environment, rng = build_environment(surefoot.load_config("anymal", overrides), 64), np.random.default_rng(0)
    environment.reset(rng, staggered=False)
    assert step_with_zero_action(environment, 15, rng).valid.mean() == pytest.approx(0.9 * 0.9, abs=0.04)


def test_timestep_has_one_array_for_all_extras():
    environment, rng = build_environment(surefoot.load_config("segway"), 4), np.random.default_rng(0)
    timestep = environment.reset(rng)
    assert len(jax.tree.leaves(timestep.extras)) == 1
    extras = step_with_zero_action(environment, 3, rng).extras
    assert (extras["fell"].shape, extras["fell"].dtype) == ((3, 4), bool)
    assert (extras["error"].shape, extras["error"].dtype) == ((3, 4, 2), np.float32)
    assert extras["terminations"].shape == (3, 4, len(environment.task.termination_names))
