"""The JAX engine, compared with MuJoCo from shared random states, and with the laws of mechanics."""

import functools
import re
from dataclasses import replace
from itertools import compress

import jax
import mujoco
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import surefoot
from surefoot.core.constants import GRAVITY_M_S2
from surefoot.physics.engine import ControlInput, EngineSettings
from surefoot.physics.initial_state import JointLayout
from surefoot.physics.registry import build_engine
from surefoot.physics.settings import NO_RANDOMISATION, PhysicsSettings, RandomisationSettings
from surefoot.physics.terrain_patches import PatchGeometry, TerrainPatches
from surefoot.robots import ANYMAL, SK8O
from surefoot.robots.kinematics import compute_pose_qpos, compute_stance_geometry
from surefoot.terrain.layout import generate_terrain
from surefoot.terrain.settings import TerrainSettings

from morphology_fixtures import URDF_BUILDERS
from robot_fixtures import PUBLISHED_ROBOTS, find_package_file

WORLD_COUNT = 256
ALL_WORLDS = np.arange(WORLD_COUNT)
TIMESTEP_S = 0.002
QUANTILES = (0.5, 0.9, 0.99)


def build_anymal_with_soles():
    def build_spec():
        spec = ANYMAL.build_spec()
        for foot in ANYMAL.feet:
            geom = spec.geom(foot.geom)
            geom.type, geom.size = mujoco.mjtGeom.mjGEOM_BOX, (0.04, 0.03, foot.radius_m)
        return spec

    return replace(ANYMAL, build_spec=build_spec)


@pytest.fixture(scope="module")
def get_engines(tmp_path_factory):
    """Return a function from a case's name to its robot, its two engines and its terrain. Each case compiles once."""

    def build_robot(name):
        if name in PUBLISHED_ROBOTS:
            path = tmp_path_factory.mktemp(name) / "robot.toml"
            return surefoot.import_robot(find_package_file(*PUBLISHED_ROBOTS[name]), path).config.robot_spec
        return {"anymal": ANYMAL, "sk8o": SK8O, "soles": build_anymal_with_soles()}[name]

    @functools.cache
    def build_engines(robot_name, collisions="feet", terrain_type=None):
        robot, terrain = build_robot(robot_name), None
        physics = PhysicsSettings(timestep_s=TIMESTEP_S, collisions=collisions)
        settings = EngineSettings(physics, RandomisationSettings())
        if terrain_type:
            terrain = generate_terrain(TerrainSettings(), [terrain_type], [1], np.random.default_rng(0))
            settings = settings._replace(ground=TerrainPatches(robot, terrain.height_field))
        return robot, *(build_engine(robot, WORLD_COUNT, settings, name) for name in ("mujoco", "jax")), terrain

    return build_engines


def build_control_input(robot, rng=None, push_m_s2=(0, 0)):
    """Return one substep's targets for the stance, with noise and a random push if `rng` is given."""
    targets = np.tile(robot.stance_rad * robot.is_position_controlled, (WORLD_COUNT, 1, 1))
    pushes_m_s2 = np.tile(push_m_s2, (WORLD_COUNT, 1))
    if rng:
        targets = targets + 0.3 * rng.normal(size=targets.shape) * [motor.action_scale for motor in robot.motors]
        pushes_m_s2 = rng.normal(size=pushes_m_s2.shape)
    return ControlInput(np.float32(targets), np.float32(pushes_m_s2))


def copy_state(robot, reference, engine, keeps_impulses=False):
    impulses = engine.get_physics_state().contact_impulse
    engine.replace_parameters(reference.get_parameters())
    engine.set_state(JointLayout.from_robot(robot).to_initial_state(reference.outputs.qpos, reference.outputs.qvel))
    if keeps_impulses:
        engine.set_physics_state(engine.get_physics_state()._replace(contact_impulse=impulses))


def simulate_for_duration(engine, control_input, duration_s):
    for _ in range(round(duration_s / TIMESTEP_S)):
        engine.step(control_input, np.random.default_rng(0))


def compute_step_errors(robot, reference, engine, terrain, duration_s):
    """Return the largest error in any velocity after each step from MuJoCo's state, and each step's two states."""
    rng, spawn_poses = np.random.default_rng(0), None
    if terrain:
        poses = terrain.sample_spawn_poses(compute_stance_geometry(robot).foot_position_m, True, rng).reshape(-1, 4)
        spawn_poses = rng.choice(poses, WORLD_COUNT)
        compute_patches = jax.jit(TerrainPatches(robot, terrain.height_field).compute_geometry)
    reference.reset(ALL_WORLDS, rng, spawn_poses)
    errors, states = [], []
    for step_index in range(round(duration_s / TIMESTEP_S)):
        if step_index % 10 == 0:
            control_input = build_control_input(robot, rng)
            if terrain:
                patches = compute_patches(terrain.height_field, reference.read_state().foot_position_m)
                control_input = control_input._replace(terrain_patches=patches)
        copy_state(robot, reference, engine, keeps_impulses=step_index > 0)
        reference.step(control_input, rng)
        engine.step(control_input, rng)
        errors.append(np.abs(engine.qvel - reference.outputs.qvel).max(axis=1))
        states.append((jax.tree.map(np.array, reference.read_state()), engine.read_state()))
    expected, actual = jax.tree.map(lambda *leaves: np.concatenate(leaves), *states)
    return np.concatenate(errors), expected, actual


@pytest.mark.parametrize("robot_name", ["anymal", pytest.param("go2", marks=pytest.mark.long)])
def test_step_in_flight_matches_mujoco(get_engines, robot_name):
    robot, reference, engine, _ = get_engines(robot_name)
    rng = np.random.default_rng(0)
    reference.reset(ALL_WORLDS, rng, spawn_poses=np.tile([0, 0, 1.0, 0.7], (WORLD_COUNT, 1)))
    reference.outputs.qvel[:] = rng.normal(0, 2, reference.outputs.qvel.shape)
    # MuJoCo solves for dry friction as a constraint, and the JAX engine linearises it.
    parameters = reference.get_parameters()
    reference.set_parameters(parameters._replace(joint_friction_nm=0 * parameters.joint_friction_nm))
    copy_state(robot, reference, engine)
    control_input, initial_qvel = build_control_input(robot, rng), reference.outputs.qvel.copy()
    reference.step(control_input, rng)
    engine.step(control_input, rng)
    assert np.abs(reference.outputs.qvel - initial_qvel).max() > 0.5
    np.testing.assert_allclose(engine.qvel, reference.outputs.qvel, atol=1e-4)
    expected, actual = reference.read_state(), engine.read_state()
    for name in ("position_m", "orientation", "joint_position_rad", "joint_torque_nm", "foot_position_m"):
        np.testing.assert_allclose(getattr(actual, name), getattr(expected, name), atol=1e-4, err_msg=name)


@pytest.mark.parametrize("name", ["biped", pytest.param("wheeled_quadruped", marks=pytest.mark.extended)])
def test_step_in_flight_matches_mujoco_with_held_joints_velocity_motors_and_random_gains(name, tmp_path):
    """The JAX engine welds held joints, so the reference model has none."""
    (tmp_path / "robot.urdf").write_text(URDF_BUILDERS[name]())
    robot = surefoot.import_robot(tmp_path / "robot.urdf", tmp_path / "robot.toml").config.robot_spec
    welded_names = [motor.joint for motor in robot.motors if motor.is_held]

    def build_welded_spec():
        spec = robot.build_spec()
        for joint in map(spec.joint, welded_names):
            rotation = Rotation.from_rotvec((robot.stance.joints_rad[joint.name] - joint.ref) * joint.axis)
            joint.parent.quat = rotation.as_quat(scalar_first=True)
            spec.delete(joint)
        spec.delete(spec.keys[0])
        return spec

    is_moving = ~np.isin(robot.joints, welded_names)
    stance = replace(
        robot.stance, joints_rad=dict(compress(zip(robot.joints, robot.stance_rad, strict=True), is_moving))
    )
    motors = tuple(compress(robot.motors, is_moving))
    welded = replace(robot, build_spec=build_welded_spec, motors=motors, stance=stance, initial_poses=(stance,))
    randomisation = RandomisationSettings(kp=0.3, kd=0.3, payload_kg=(1, 2))
    settings = EngineSettings(PhysicsSettings(timestep_s=TIMESTEP_S), randomisation)
    reference, engine = build_engine(welded, WORLD_COUNT, settings), build_engine(robot, WORLD_COUNT, settings, "jax")
    rng = np.random.default_rng(0)
    reference.reset(ALL_WORLDS, rng, spawn_poses=np.tile([0, 0, 1.0, 0.7], (WORLD_COUNT, 1)))
    reference.outputs.qvel[:] = rng.normal(0, 1, reference.outputs.qvel.shape)

    def expand_to_all_motors(values, default=1.0):
        expanded = np.broadcast_to(default, (WORLD_COUNT, len(robot.motors))).copy()
        expanded[:, is_moving] = values
        return expanded

    parameters = reference.get_parameters()
    assert np.ptp(parameters.kd_scale) > 0.5
    joint_fields = [field for field in parameters._fields if field.startswith(("joint_", "motor_", "kp_", "kd_"))]
    engine.replace_parameters(
        parameters._replace(**{field: expand_to_all_motors(getattr(parameters, field)) for field in joint_fields})
    )
    qpos, qvel = reference.outputs.qpos, reference.outputs.qvel
    all_qpos = np.hstack([qpos[:, :7], expand_to_all_motors(qpos[:, 7:], robot.stance_rad)])
    all_qvel = np.hstack([qvel[:, :6], expand_to_all_motors(qvel[:, 6:], 0.0)])
    engine.set_state(JointLayout.from_robot(robot).to_initial_state(all_qpos, all_qvel))
    # A push acts at the base's centre of mass, which in the JAX engine includes the welded bodies.
    control_input = build_control_input(robot, rng)._replace(push_m_s2=np.zeros((WORLD_COUNT, 2), np.float32))
    engine.step(control_input, rng)
    reference.step(control_input._replace(motor_targets=control_input.motor_targets[..., is_moving]), rng)
    np.testing.assert_allclose(engine.qvel[:, :6], qvel[:, :6], atol=1e-4)
    np.testing.assert_allclose(engine.qvel[:, 6:], expand_to_all_motors(qvel[:, 6:], 0.0), atol=2e-4)
    expected_rad = expand_to_all_motors(qpos[:, 7:], robot.stance_rad)
    np.testing.assert_allclose(engine.read_state().joint_position_rad, expected_rad, atol=1e-5)


def test_step_of_closed_chain_legs_in_flight_matches_mujoco_without_damping():
    """MuJoCo computes a loop's force without the implicit damping, and the JAX engine with it.

    MuJoCo also derives a loop's compliance from the randomised masses, and the JAX engine from the nominal ones.
    """
    robot = replace(SK8O, motors=tuple(replace(motor, kd=0.0) for motor in SK8O.motors))
    settings, rng = (
        EngineSettings(PhysicsSettings(timestep_s=TIMESTEP_S), NO_RANDOMISATION),
        np.random.default_rng(0),
    )
    reference, engine = (build_engine(robot, WORLD_COUNT, settings, name) for name in ("mujoco", "jax"))
    reference.reset(ALL_WORLDS, rng, spawn_poses=np.tile([0, 0, 1.0, 0.7], (WORLD_COUNT, 1)))
    parameters = reference.get_parameters()
    losses = ("joint_damping_nm_s", "joint_friction_nm", "rolling_drag_nm")
    reference.set_parameters(parameters._replace(**{name: 0 * getattr(parameters, name) for name in losses}))
    control_input = build_control_input(robot, rng)
    simulate_for_duration(reference, control_input, 0.006)
    copy_state(robot, reference, engine)
    initial_qvel = reference.outputs.qvel.copy()
    reference.step(control_input, rng)
    engine.step(control_input, rng)
    assert np.abs(reference.outputs.qvel - initial_qvel).max() > 0.5
    errors = np.abs(engine.qvel - reference.outputs.qvel).max(axis=1)  # a stiff constraint amplifies float32's rounding
    assert np.quantile(errors, 0.9) < 1e-4 and errors.max() < 2e-4


@pytest.mark.parametrize(
    ("case", "max_errors"),
    [
        (("anymal",), (0.02, 0.2, 0.65)),
        (("sk8o",), (0.035, 0.15, 0.85)),
        pytest.param(("go2",), (0.05, 0.5, 1.2), marks=pytest.mark.long),
        pytest.param(("upkie",), (0.09, 0.35, 1.4), marks=pytest.mark.extended),
        pytest.param(("soles",), (0.02, 0.25, 0.65), marks=pytest.mark.extended),
        pytest.param(("anymal", "shanks", "stairs"), (0.02, 0.2, 0.65), marks=pytest.mark.long),
        pytest.param(("anymal", "feet", "uneven"), (0.02, 0.2, 0.65), marks=pytest.mark.extended),
        pytest.param(("sk8o", "feet", "blocks"), (0.035, 0.15, 0.85), marks=pytest.mark.extended),
    ],
    ids=lambda value: "-".join(map(str, value)),
)
def test_steps_in_contact_match_mujoco(get_engines, case, max_errors):
    """`max_errors` bounds `QUANTILES` of the largest error in a velocity, in m/s or rad/s.

    The upper quantiles are from sliding contacts, which MuJoCo's convex model also lifts off the ground.
    """
    errors, expected, actual = compute_step_errors(*get_engines(*case), duration_s=0.2)
    assert expected.foot_contact.mean() > 0.3
    assert np.mean(actual.foot_contact == expected.foot_contact) > 0.99
    assert np.mean(actual.non_foot_contact == expected.non_foot_contact) > 0.99
    np.testing.assert_array_less(np.quantile(errors, QUANTILES), max_errors)


@pytest.mark.extended
def test_robot_on_its_back_rests_on_its_trunk_as_in_mujoco(get_engines):
    robot, reference, engine, _ = get_engines("anymal", "ground")
    reference.reset(ALL_WORLDS, np.random.default_rng(0))
    reference.outputs.qpos[:, 2:7] = (0.35, 0, 1, 0, 0)
    copy_state(robot, reference, engine)
    for simulator in (reference, engine):
        simulate_for_duration(simulator, build_control_input(robot), 1.5)
    expected, actual = reference.read_state(), engine.read_state()
    assert expected.base_contact.all() and actual.base_contact.all() and not actual.foot_contact.any()
    np.testing.assert_allclose(actual.position_m[:, 2], expected.position_m[:, 2], atol=0.003)
    np.testing.assert_array_less(np.abs(actual.world_velocity_m_s), 0.02)


def compute_momenta(reference, qpos, qvel):
    """Return the velocity of the centre of mass and the angular momentum about it, by MuJoCo's kinematics."""
    momenta = []
    for world_index in range(16):
        model = reference.batch.get_model(world_index)
        data = mujoco.MjData(model)
        data.qpos[:], data.qvel[:] = qpos[world_index], qvel[world_index]
        mujoco.mj_forward(model, data)
        mujoco.mj_subtreeVel(model, data)
        momenta.append([data.subtree_linvel[1].copy(), data.subtree_angmom[1].copy()])
    return np.swapaxes(momenta, 0, 1)


def test_flight_conserves_momentum_apart_from_gravity(get_engines):
    robot, reference, engine, _ = get_engines("anymal")
    rng, duration_s = np.random.default_rng(0), 0.3
    reference.reset(ALL_WORLDS, rng, spawn_poses=np.tile([0, 0, 2.0, 0], (WORLD_COUNT, 1)))
    reference.outputs.qvel[:, :6] = rng.normal(0, 1, (WORLD_COUNT, 6))
    copy_state(robot, reference, engine)
    initial_velocity_m_s, initial_momentum = compute_momenta(reference, engine.qpos, engine.qvel)
    swing = build_control_input(robot, rng)
    simulate_for_duration(engine, swing._replace(push_m_s2=0 * swing.push_m_s2), duration_s)
    velocity_m_s, momentum = compute_momenta(reference, engine.qpos, engine.qvel)
    assert np.abs(initial_momentum).max() > 2
    np.testing.assert_allclose(velocity_m_s, initial_velocity_m_s - (0, 0, GRAVITY_M_S2 * duration_s), atol=0.005)
    np.testing.assert_allclose(momentum, initial_momentum, atol=0.02)


def test_feet_slide_down_a_slope_only_outside_the_friction_cone(get_engines):
    robot, reference, engine, _ = get_engines("anymal", "feet", "uneven")
    slope_rad, rng = 0.15, np.random.default_rng(0)
    friction = np.linspace(0.02, 0.4, WORLD_COUNT)
    reference.reset(ALL_WORLDS, rng)
    reference.set_parameters(reference.get_parameters()._replace(foot_friction=np.tile(friction[:, None], 4)))
    tilt = np.float32([np.cos(slope_rad / 2), 0, np.sin(slope_rad / 2), 0])
    normal, downhill = np.array([[np.sin(slope_rad), 0, np.cos(slope_rad)], [np.cos(slope_rad), 0, -np.sin(slope_rad)]])
    reference.outputs.qpos[:] = [*(robot.stance.height_m * normal), *tilt, *robot.stance_rad]
    reference.outputs.qvel[:] = 0
    copy_state(robot, reference, engine)
    planes = PatchGeometry(np.zeros((WORLD_COUNT, 4, 3), np.float32), np.tile(tilt, (WORLD_COUNT, 4, 1)))
    control_input, speeds_m_s = build_control_input(robot)._replace(terrain_patches=planes), []
    for duration_s in (2.0, 1.0):
        simulate_for_duration(engine, control_input, duration_s)
        speeds_m_s.append(engine.read_state().world_velocity_m_s @ downhill)
    expected_m_s2 = GRAVITY_M_S2 * (np.sin(slope_rad) - friction * np.cos(slope_rad))
    is_sliding, is_sticking = friction < 0.8 * np.tan(slope_rad), friction > 2 * np.tan(slope_rad)
    errors_m_s2 = np.abs(speeds_m_s[1] - speeds_m_s[0] - expected_m_s2)[is_sliding]
    assert np.quantile(errors_m_s2, 0.9) < 0.02  # a few robots' legs slide apart
    np.testing.assert_array_less(np.abs(speeds_m_s[1][is_sticking]), 0.03)


def test_wheels_roll_without_slip(get_engines):
    robot, _, engine, _ = get_engines("sk8o")
    nominal = build_engine(robot, WORLD_COUNT, EngineSettings(randomisation=NO_RANDOMISATION))
    nominal.reset(ALL_WORLDS, np.random.default_rng(0))
    nominal.outputs.qpos[:], nominal.outputs.qvel[:] = compute_pose_qpos(nominal.model, robot.stance), 0
    copy_state(robot, nominal, engine)
    control_input = build_control_input(robot)
    control_input.motor_targets[:, 0] += np.linspace(-0.15, 0.15, WORLD_COUNT)[
        :, None
    ] * robot.wheel_selection_matrix.sum(1)
    simulate_for_duration(engine, control_input, 0.15)

    def measure_wheels():
        """Return each wheel's forward position and its rotation in the world, by MuJoCo's kinematics."""
        data, positions_m, angles_rad = mujoco.MjData(nominal.model), [], []
        for qpos in engine.qpos:
            data.qpos[:] = qpos
            mujoco.mj_kinematics(nominal.model, data)
            rotations = data.xmat[nominal.model.geom_bodyid[nominal.foot_geom_ids]].reshape(-1, 3, 3)
            positions_m.append(data.geom_xpos[nominal.foot_geom_ids, 0])
            angles_rad.append(np.arctan2(-rotations[:, 2, 0], rotations[:, 0, 0]))
        return np.array([positions_m, angles_rad])

    initial = measure_wheels()
    simulate_for_duration(engine, control_input, 0.1)
    distance_m, rotation_rad = measure_wheels() - initial
    assert np.ptp(distance_m) > 0.02
    rolled_m = robot.feet[0].radius_m * np.angle(np.exp(1j * rotation_rad))
    np.testing.assert_allclose(distance_m, rolled_m, atol=0.001)


def test_compiled_step_keeps_its_barriers(get_engines):
    """If XLA removed them, each kernel would recompute shared values, and the module would grow several times."""
    robot, _, engine, _ = get_engines("anymal")
    noise = np.zeros((WORLD_COUNT, 0), np.float32)
    lowered = jax.jit(engine.step_physics_state).lower(engine.get_physics_state(), build_control_input(robot), noise)
    text = lowered.compile(engine.compiler_options).as_text()
    assert 1000 < len(re.findall(r" multiply\(", text)) < 4000
