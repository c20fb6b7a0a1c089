"""Sensing, contact and spawning on terrain, compared with MuJoCo's geometry and with analytic motion."""

import dataclasses

import jax
import mujoco
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import surefoot
from surefoot.controller.ray_layout import SCAN_MISSING, RayLayout
from surefoot.core.arrays import to_float32
from surefoot.core.constants import GRAVITY_M_S2
from surefoot.core.random import RandomSampler, count_random_columns
from surefoot.physics.engine import ControlInput
from surefoot.physics.engines.mujoco_engine import MujocoEngine
from surefoot.physics.settings import PhysicsSettings, RandomisationSettings, StartSettings
from surefoot.physics.terrain_patches import TerrainPatches
from surefoot.robots import ANYMAL
from surefoot.robots.kinematics import compute_pose_qpos, compute_stance_geometry
from surefoot.sensors.settings import VisionSettings
from surefoot.sensors.terrain_sensor import TerrainSensor, attach_local_terrain
from surefoot.tasks.curriculum import Curriculum, TerrainData
from surefoot.terrain.generators import TERRAIN_GENERATORS
from surefoot.terrain.layout import generate_terrain
from surefoot.terrain.settings import TerrainSettings
from surefoot.training.builders import build_environment

from helpers import NOMINAL_RANDOMISATION

FOOT_OFFSETS_M = compute_stance_geometry(ANYMAL).foot_position_m
FOOT_RADIUS_M = 0.031
TILE_WIDTH_M = 6
SUBSTEP_COUNT = 10  # of 2 ms each


def build_terrain(*terrain_types, difficulties=(1,), **settings):
    return generate_terrain(TerrainSettings(**settings), terrain_types, difficulties, np.random.default_rng(0))


def build_mujoco_engine(ground, world_count, robot=ANYMAL, collisions="all", **randomisation):
    physics = PhysicsSettings(timestep_s=0.002, collisions=collisions)
    randomisation_settings = RandomisationSettings(**NOMINAL_RANDOMISATION | randomisation)
    return MujocoEngine(robot, physics, randomisation_settings, StartSettings(), world_count, ground)


def spawn_at_random_poses(terrain, world_count):
    """Return an engine whose robots have random positions, headings and tilts on `terrain`."""
    engine, rng = build_mujoco_engine(terrain, world_count), np.random.default_rng(1)
    planar_poses = rng.uniform([3, 3, -3], [*terrain.tile_size_m * terrain.shape - 3, 3], (world_count, 3))
    spawn_poses, _ = terrain.compute_spawn_poses(planar_poses, FOOT_OFFSETS_M)
    engine.reset(np.arange(world_count), rng, spawn_poses)
    engine.qpos[:, 4:6] += rng.uniform(-0.1, 0.1, (world_count, 2))
    engine.qpos[:, 3:7] /= np.linalg.norm(engine.qpos[:, 3:7], axis=1, keepdims=True)
    return engine


def build_mujoco_ray_caster(model):
    """Return a function of an origin and a direction that gives the distance to the terrain, or −1 for a miss."""
    data = mujoco.MjData(model)
    data.qpos[2] = 100  # moves the robot out of the rays' way
    mujoco.mj_forward(model, data)
    return lambda origin_m, direction: mujoco.mj_ray(model, data, origin_m, direction, None, 1, -1, None)


def read_terrain_sensor(state, terrain, **settings):
    """Return the sensor's metadata and its signals."""
    layout = RayLayout(VisionSettings(**settings), ANYMAL)
    sensor = TerrainSensor(layout.metadata, layout.settings)

    def read_signals(sampler):
        return sensor.read_signals(state, terrain.height_field, np.zeros((1, 1)), sampler)

    world_count = len(state.position_m)
    block = np.random.default_rng(0).random((world_count, count_random_columns(read_signals, world_count)), np.float32)
    return layout.metadata, jax.jit(lambda: read_signals(RandomSampler(block)))()


def test_height_scan_and_rays_match_mujoco_ray_casts():
    terrain = build_terrain(*TERRAIN_GENERATORS, difficulties=(0.5, 1))
    engine = spawn_at_random_poses(terrain, world_count=60)
    state, cast_ray = engine.read_state(), build_mujoco_ray_caster(engine.model)
    metadata, signals = read_terrain_sensor(state, terrain, layout="both", noise_m=0, offset_m=0, dropout=0)

    expected_heights_m, expected_fractions = [], []
    for position_m, orientation in zip(state.position_m, state.orientation, strict=True):
        rotation = Rotation.from_quat(orientation, scalar_first=True).as_matrix()
        heading = Rotation.from_euler("z", np.arctan2(rotation[1, 0], rotation[0, 0]))
        scan_origins_m = position_m + heading.apply([(x_m, y_m, 5) for x_m, y_m in metadata["scan_points"]])
        expected_heights_m.append([5 - cast_ray(origin_m, [0, 0, -1]) for origin_m in scan_origins_m])
        fractions = [
            cast_ray(position_m + rotation @ origin_m, rotation @ direction) / length_m
            for origin_m, direction, length_m in metadata["rays"]
        ]
        expected_fractions.append([fraction if 0 <= fraction < 1 else 1 for fraction in fractions])

    np.testing.assert_allclose(signals["height_scan"], expected_heights_m, atol=1e-4)
    assert np.ptp(expected_heights_m) > 0.8
    # Ray marching can miss the last centimetres of a corner.
    assert np.mean(np.abs(signals["ray_fraction"] - np.array(expected_fractions)) < 5e-4) > 0.99


def test_height_scan_has_configured_noise_and_dropout():
    terrain = build_terrain("flat", "flat", difficulties=(1, 1))
    state = spawn_at_random_poses(terrain, world_count=200).read_state()
    _, signals = read_terrain_sensor(state, terrain, noise_m=0.03, dropout=0.2)
    scan_m = np.asarray(signals["height_scan"])
    is_missing = scan_m == SCAN_MISSING
    assert is_missing.mean() == pytest.approx(0.2, abs=0.015)
    assert (scan_m + state.position_m[:, 2:])[~is_missing].std() == pytest.approx(0.03, rel=0.03)


@pytest.mark.parametrize("uses_patches", [False, True], ids=["height field", "patches"])
def test_feet_slide_smoothly_across_triangle_edges(uses_patches):
    """On a ramp with low friction, the robot accelerates at g (sin θ − μ cos θ), and its feet stay on the surface."""
    slope_rad, friction, world_count, start_x_m = np.radians(12), 0.1, 8, 6.85
    terrain = build_terrain("slopes", slope_deg=12)
    patches = TerrainPatches(ANYMAL, terrain.height_field) if uses_patches else None
    stiff_motors = tuple(dataclasses.replace(motor, kp=600.0, kd=10.0) for motor in ANYMAL.motors)
    stiff_robot = dataclasses.replace(ANYMAL, motors=stiff_motors)
    engine = build_mujoco_engine(patches or terrain, world_count, stiff_robot, friction=(friction, friction))
    engine.reset(np.arange(world_count), np.random.default_rng(0))
    qpos = compute_pose_qpos(engine.model, dataclasses.replace(ANYMAL.stance, pitch_rad=slope_rad))
    qpos[0] = start_x_m  # 1.4 m before the bottom of the descending ramp
    qpos[2] = 1.4 * np.tan(slope_rad) + ANYMAL.stance.height_m / np.cos(slope_rad)
    engine.batch.qpos, engine.batch.qvel = qpos, 0
    engine.qpos[:, 1] = np.linspace(2, 2.25, world_count)
    engine.batch.forward()

    targets = np.broadcast_to(ANYMAL.stance_rad, (world_count, SUBSTEP_COUNT, len(ANYMAL.motors)))
    speeds_m_s, clearances_m = [], []
    for _ in range(60):
        state = attach_local_terrain(ANYMAL, engine.read_state(), terrain.height_field)
        speeds_m_s.append(np.linalg.norm(state.world_velocity_m_s, axis=1))
        clearances_m.append(state.foot_centre_height_m * np.cos(slope_rad) - FOOT_RADIUS_M)
        geometry = patches.compute_geometry(terrain.height_field, state.foot_position_m) if patches else None
        engine.step(ControlInput(targets, np.zeros((world_count, 2)), geometry), None)

    assert state.position_m[:, 0].min() > start_x_m + 0.5
    acceleration_m_s2 = (speeds_m_s[59] - speeds_m_s[19]) / 0.8
    expected_m_s2 = GRAVITY_M_S2 * (np.sin(slope_rad) - friction * np.cos(slope_rad))
    np.testing.assert_allclose(acceleration_m_s2, expected_m_s2, rtol=0.05)
    assert np.abs(clearances_m[20:]).max() < 0.003


@pytest.mark.parametrize("terrain_type", ["stairs", "blocks", "steps"])
def test_terrain_patches_give_same_dynamics_as_full_terrain(terrain_type):
    terrain, rng, world_count = build_terrain(terrain_type), np.random.default_rng(0), 64
    patches = TerrainPatches(ANYMAL, terrain.height_field)
    full_engine = build_mujoco_engine(terrain, world_count, collisions="shanks")
    patch_engine = build_mujoco_engine(patches, world_count, collisions="shanks")
    spawn_poses, _ = terrain.compute_spawn_poses(rng.uniform([2, 2, -3], [8, 4, 3], (world_count, 3)), FOOT_OFFSETS_M)
    for engine in (full_engine, patch_engine):
        engine.batch.expand("opt.solver")[:] = mujoco.mjtSolver.mjSOL_NEWTON
        engine.reset(np.arange(world_count), np.random.default_rng(0), spawn_poses)

    no_push = np.zeros((world_count, 2))
    velocity_errors, shank_contact_count = [], 0
    for _ in range(30):
        targets = np.repeat(ANYMAL.stance_rad + rng.normal(0, 0.3, (world_count, 1, 12)), SUBSTEP_COUNT, axis=1)
        patch_engine.batch.state[:] = full_engine.batch.state
        geometry = patches.compute_geometry(terrain.height_field, full_engine.read_state().foot_position_m)
        full_engine.step(ControlInput(targets, no_push), None)
        patch_engine.step(ControlInput(targets, no_push, geometry), None)
        velocity_errors.append(np.abs(patch_engine.batch.qvel - full_engine.batch.qvel).max(axis=1))
        shank_contact_count += full_engine.read_state().non_foot_contact.sum()
    assert np.mean(np.array(velocity_errors) < 0.01) > 0.98
    assert shank_contact_count > 5


def test_reset_spawns_on_every_level_with_feet_on_terrain():
    environment = build_environment(surefoot.load_config("anymal-rough", {"terrain.curriculum": False}), 256)
    environment.reset(np.random.default_rng(0))
    state = attach_local_terrain(ANYMAL, environment.engine.read_state(), environment.terrain_data.ground)
    clearances_m = state.foot_centre_height_m - FOOT_RADIUS_M
    assert clearances_m.min() > -0.002
    assert np.median(clearances_m.min(axis=1)) < 0.01
    assert len(np.unique(state.position_m[:, 1] // TILE_WIDTH_M)) == 10
    assert np.ptp(np.arctan2(state.heading_vector[:, 1], state.heading_vector[:, 0])) > 6


def test_curriculum_adjusts_level_by_episode_outcome():
    cases = [
        # level, commanded progress, actual progress, fell, episode ended, expected level
        (2, 1, 0.9, False, True, 3),
        (2, 1, 0.3, False, True, 1),
        (2, 1, 1.0, True, True, 1),
        (2, 0, 0.0, False, True, 2),
        (2, 1, 1.0, False, False, 2),
        (0, 1, 1.0, True, True, 0),
    ]
    level, commanded_progress, actual_progress, fell, has_ended, expected_level = map(
        np.array, zip(*cases, strict=True)
    )
    terrain = build_terrain("flat", difficulties=range(5))
    spawn_poses = terrain.sample_spawn_poses(FOOT_OFFSETS_M, random_start=True, rng=np.random.default_rng(0))
    terrain_data = TerrainData(terrain.height_field, spawn_poses)
    curriculum = Curriculum(terrain, adaptive=True)
    random_block = np.full((len(cases), 2), 0.5, np.float32)

    state = curriculum.create_initial_state(terrain_data, RandomSampler(random_block))._replace(level=level)
    progress = to_float32(commanded_progress), to_float32(actual_progress)
    state = curriculum.update_state(state, terrain_data, *progress, fell, has_ended, RandomSampler(random_block))
    np.testing.assert_array_equal(state.level, expected_level)
    np.testing.assert_array_equal(state.spawn_pose[has_ended, 1] // TILE_WIDTH_M, expected_level[has_ended])


@pytest.mark.extended
def test_sk8o_lqr_traverses_shallow_slopes_and_uneven_ground_but_not_stairs(tmp_path):
    overrides = {
        "terrain.kinds": ["slopes", "uneven", "stairs"],
        "terrain.slope_deg": 3,
        "terrain.uneven_m": 0.01,
        "training.worlds": 4,
        "training.steps": 200,
    }
    run = surefoot.train("sk8o-lqr", overrides, out=tmp_path / "run")
    scorecard = surefoot.evaluate(run, episodes=8, seed=0, baselines=False)
    assert scorecard.figures["stairs_up"].value == 0
    for route in ("slope_up", "slope_down", "uneven"):
        assert scorecard.figures[route].value >= 75
    assert not scorecard.passed
    surefoot.save_picture(scorecard, tmp_path / "frames.png")
