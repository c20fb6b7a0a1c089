"""The contract that all engines share: the registry, parameters, initial states and unsupported features."""

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest

from surefoot.core.morphology import MORPHOLOGIES
from surefoot.errors import ConfigError
from surefoot.physics.engine import ControlInput, EngineSettings
from surefoot.physics.initial_state import JointLayout
from surefoot.physics.parameters import DynamicsParameters
from surefoot.physics.registry import ENGINE_CLASS_PATHS, build_engine, get_engine_names, load_engine_class
from surefoot.physics.sensor_layout import SensorData
from surefoot.physics.settings import PhysicsSettings, RandomisationSettings
from surefoot.robots import ANYMAL, SEGWAY, SK8O

WORLD_COUNT = 3
ALL_WORLDS = np.arange(WORLD_COUNT)
SETTINGS = EngineSettings(PhysicsSettings(timestep_s=0.002), RandomisationSettings())
ROBOT_BY_ENGINE_NAME = {"mujoco": SK8O, "bullet": SK8O, "segway": SEGWAY}


def build_reset_engine(robot, name=None, transform=None):
    engine = build_engine(robot, WORLD_COUNT, SETTINGS, name)
    engine.reset(ALL_WORLDS, np.random.default_rng(0), transform=transform)
    return engine


def simulate_briefly(engine, robot):
    """Return the packed state after 0.1 s with constant targets."""
    targets = np.tile(np.float32(robot.stance_rad) + 0.1, (WORLD_COUNT, round(0.02 / engine.timestep_s), 1))
    rng = np.random.default_rng(0)
    for _ in range(5):
        engine.step(ControlInput(targets, np.zeros((WORLD_COUNT, 2), np.float32)), rng)
    return engine.read_packed_state()


def test_registry_has_engines_for_every_morphology():
    for morphology in MORPHOLOGIES.values():
        assert set(get_engine_names(morphology)) <= ENGINE_CLASS_PATHS.keys()
    for name in ENGINE_CLASS_PATHS:
        assert load_engine_class(name).name == name
    assert [build_engine(robot, 1, SETTINGS).name for robot in (SK8O, SEGWAY)] == ["mujoco", "segway"]


@pytest.mark.parametrize(("name", "message"), [("mojoco", "mujoco"), ("segway", "cannot simulate anymal")])
def test_build_engine_rejects_an_invalid_name(name, message):
    with pytest.raises(ConfigError, match=message):
        build_engine(ANYMAL, 1, SETTINGS, name)


@pytest.mark.parametrize(("name", "robot"), ROBOT_BY_ENGINE_NAME.items())
def test_optional_methods_raise_exactly_when_the_capability_is_missing(name, robot):
    engine = build_reset_engine(robot, name)
    model = robot.build_spec().compile()
    qpos, qvel = engine.qpos.copy(), np.zeros((WORLD_COUNT, model.nv))
    calls = {
        "reset_terms": lambda: engine.reset(ALL_WORLDS, np.random.default_rng(0), transform=lambda state: state),
        "set_state": lambda: engine.set_state(JointLayout(robot, model).to_initial_state(qpos, qvel)),
        "snapshots": lambda: engine.restore_snapshot(engine.get_snapshot()),
        "contact_forces": lambda: engine.get_contact_forces(0),
        "self_contact": engine.has_self_contact,
        "linearisation": lambda: engine.linearise_dynamics(0, 1e-3),
        "pure_functions": engine.as_pure_engine,
    }
    for capability, call in calls.items():
        if capability in engine.capabilities:
            call()
        else:
            with pytest.raises(NotImplementedError, match=f"The {name} engine does not support"):
                call()


@pytest.mark.parametrize(("name", "robot"), ROBOT_BY_ENGINE_NAME.items())
def test_each_parameter_changes_the_dynamics_or_raises(name, robot):
    engine = build_reset_engine(robot, name)
    assert set(engine.get_parameters().specified_names) == engine.parameter_names
    expected_state = simulate_briefly(engine, robot)
    for parameter_name in DynamicsParameters._fields:
        if parameter_name not in engine.parameter_names:
            with pytest.raises(NotImplementedError, match=parameter_name):
                engine.set_parameters(DynamicsParameters(**{parameter_name: np.ones((WORLD_COUNT, 1))}))
            continue
        engine.reset(ALL_WORLDS, np.random.default_rng(0))
        values = engine.get_parameters().get_required(parameter_name)
        values[0] *= 0.1
        engine.set_parameters(DynamicsParameters(**{parameter_name: values}))
        np.testing.assert_allclose(engine.get_parameters().get_required(parameter_name), values, rtol=1e-6)
        # The other worlds show that the round trip is exact, and that the reset undid the previous change.
        state = simulate_briefly(engine, robot)
        assert np.abs(state[0] - expected_state[0]).max() > 1e-5, parameter_name
        np.testing.assert_array_equal(state[1:], expected_state[1:], parameter_name)
    engine.reset(ALL_WORLDS, np.random.default_rng(0))
    np.testing.assert_array_equal(simulate_briefly(engine, robot), expected_state)


def test_sensor_layout_matches_the_scene():
    engine = build_reset_engine(ANYMAL)
    simulate_briefly(engine, ANYMAL)
    data = engine.batch.get_data(0)
    mujoco.mj_forward(engine.batch.get_model(0), data)
    sensors = SensorData.from_array(data.sensordata)
    np.testing.assert_array_equal(sensors.foot_position_m, data.geom_xpos[engine.foot_geom_ids])
    assert sensors.total_contact_count == sensors.foot_contact_count.sum() == data.ncon > 0
    np.testing.assert_array_equal(sensors.to_array(), data.sensordata)


def test_set_state_sets_the_state_and_the_torques():
    engine, layout = build_reset_engine(ANYMAL), JointLayout.from_robot(ANYMAL)
    expected = layout.to_initial_state(engine.qpos + np.eye(19)[2], np.zeros((WORLD_COUNT, 18)))
    engine.set_state(expected, motor_targets=expected.joint_position_rad + 0.01)
    state = engine.read_state()
    np.testing.assert_allclose(state.position_m, expected.position_m, rtol=1e-6)
    assert not state.foot_contact.any()
    expected_nm = 0.01 * ANYMAL.motors[0].kp * state.motor_strength
    np.testing.assert_allclose(state.joint_torque_nm, expected_nm, rtol=1e-4)


def test_reset_transform_is_compiled_once_and_applies_to_the_reset_worlds():
    trace_count = 0

    @jax.jit
    def transform(state):
        nonlocal trace_count
        trace_count += 1
        return state._replace(
            world_velocity_m_s=state.world_velocity_m_s.at[:, 0].set(1.0 + jnp.arange(WORLD_COUNT)),
            joint_position_rad=1.2 * state.joint_position_rad,
            orientation=2 * state.orientation,
        )

    engine, rng = build_reset_engine(ANYMAL), np.random.default_rng(1)
    previous = engine.read_state()
    engine.reset(np.array([2]), rng, transform=transform)
    state = engine.read_state()
    assert state.world_velocity_m_s[:, 0].tolist() == [*previous.world_velocity_m_s[:2, 0], 3]
    assert np.linalg.norm(state.orientation[2]) == pytest.approx(1)
    assert state.foot_position_m[2, :, 2].min() == pytest.approx(ANYMAL.feet[0].radius_m, abs=1e-6)
    engine.reset(np.array([0, 1]), rng, transform=transform)
    assert engine.read_state().world_velocity_m_s[:, 0].tolist() == [1, 2, 3]
    assert trace_count == 1


def test_reset_transform_can_raise_a_robot_with_closed_chain_legs_and_spin_its_wheels():
    def transform(state):
        return state._replace(
            position_m=state.position_m + np.array([0, 0, 0.2]),
            joint_velocity_rad_s=state.joint_velocity_rad_s + np.array([0, 0, 5, 5]),
        )

    expected, actual = build_reset_engine(SK8O).read_state(), build_reset_engine(SK8O, transform=transform).read_state()
    np.testing.assert_allclose(actual.foot_position_m - expected.foot_position_m - [0, 0, 0.2], 0, atol=1e-6)
    np.testing.assert_array_equal(actual.joint_velocity_rad_s[:, 2:], 5)


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        (lambda state: state._replace(joint_position_rad=state.joint_position_rad + 0.1), "closed loops"),
        (lambda state: state._replace(position_m=np.nan * state.position_m), "position_m that is not finite"),
        (lambda state: state._replace(orientation=0 * state.orientation), "unit quaternion"),
        (lambda state: state._replace(position_m=np.zeros(3)), r"shape \(3,\); expected \(3, 3\)"),
        (lambda state: None, "expected an InitialState"),
    ],
)
def test_reset_rejects_an_invalid_transformed_state(transform, message):
    with pytest.raises(ConfigError, match=message):
        build_reset_engine(SK8O, transform=transform)
