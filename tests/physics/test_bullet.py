"""The PyBullet engine, compared with MuJoCo."""

import numpy as np
import pytest

import surefoot
from surefoot.physics.engine import ControlInput, EngineSettings
from surefoot.physics.registry import build_engine
from surefoot.physics.settings import PhysicsSettings, RandomisationSettings
from surefoot.robots import ANYMAL, SK8O
from surefoot.robots.variants import apply_hip_mode
from surefoot.terrain.layout import generate_terrain
from surefoot.terrain.settings import TerrainSettings


def step_both_engines(robot, targets, substep_count, spawn_poses, terrain=None):
    """Return a MuJoCo engine and a PyBullet engine, after the same reset and the same step."""
    world_count = len(spawn_poses)
    settings = EngineSettings(
        PhysicsSettings(timestep_s=0.002, collisions="all"), RandomisationSettings(), ground=terrain
    )
    control_input = ControlInput(np.tile(targets, (world_count, substep_count, 1)), np.full((world_count, 2), 0.5))
    engines = [build_engine(robot, world_count, settings, name) for name in ("mujoco", "bullet")]
    for engine in engines:
        engine.reset(np.arange(world_count), np.random.default_rng(0), spawn_poses)
        engine.step(control_input, None)
    return engines


@pytest.mark.parametrize("robot", [ANYMAL, SK8O, apply_hip_mode(SK8O, "locked")], ids=["anymal", "sk8o", "locked"])
def test_joint_motion_in_free_fall_matches_mujoco(robot):
    spawn_poses = np.array([[0, 0, 3.0, 1.0]] * 2)
    expected, actual = step_both_engines(robot, np.add(robot.stance_rad, 0.1), 100, spawn_poses)
    np.testing.assert_allclose(actual.qpos, expected.qpos, atol=0.02, rtol=0.03)
    np.testing.assert_allclose(actual.read_state().foot_offset_m, expected.read_state().foot_offset_m, atol=0.003)


@pytest.mark.parametrize("terrain_type", ["stairs", "slopes"])
def test_stance_on_terrain_matches_mujoco(terrain_type):
    terrain = generate_terrain(TerrainSettings(slope_deg=10), [terrain_type], [1], np.random.default_rng(0))
    foot_offsets_m = np.array([[0.46, 0.25, 0], [-0.46, 0.25, 0]])
    spawn_poses, _ = terrain.compute_spawn_poses(np.array([[4.9, 2, 0], [3.3, 4, np.pi / 2]]), foot_offsets_m)
    engines = step_both_engines(ANYMAL, ANYMAL.stance_rad, 250, spawn_poses, terrain)
    expected, actual = (engine.read_state() for engine in engines)
    assert actual.position_m[0, 2] > 0.7
    assert actual.foot_contact[0].all() and not actual.non_foot_contact[0]
    np.testing.assert_allclose(actual.position_m[0], expected.position_m[0], atol=0.02)


@pytest.mark.extended
@pytest.mark.parametrize(("preset", "episode_count"), [("anymal", 8), ("sk8o", 6)])
def test_preset_metrics_are_similar_in_both_engines(get_trained_run, preset, episode_count):
    scorecard = surefoot.evaluate(
        get_trained_run(preset), episodes=episode_count, seed=0, baselines=False, simulator="bullet"
    )
    assert scorecard.figures["bullet_falls"].value == 0
    for name in ("velocity_error", "yaw_rate_error"):
        assert 0.5 < scorecard.bullet[name].value / scorecard.figures[name].value < 2
        assert scorecard.bullet[name].value != scorecard.figures[name].value
