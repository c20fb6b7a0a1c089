"""The effect of the settings for domain randomisation, sensor noise, latency and pushes on the sensor readings."""

import numpy as np
import pytest

from surefoot.core.random import RandomSampler
from surefoot.physics.settings import NoiseSettings, PushSettings, RandomisationSettings
from surefoot.robots import ANYMAL, SK8O, Pose
from surefoot.sensors.hardware_model import HardwareModel
from surefoot.sensors.proprioception import RobotSensors

from helpers import NOMINAL_RANDOMISATION, build_nominal_engine, step_with_targets

NO_NOISE = dict.fromkeys(NoiseSettings.model_fields, 0.0) | {"quantisation": False}


def build_hardware_model(robot, randomisation=None, noise=None, push_rate_hz=0.0):
    """Return a model with every proprioceptive signal, and only the given randomisation and noise."""
    randomisation = RandomisationSettings(**NOMINAL_RANDOMISATION | (randomisation or {}))
    signals = dict.fromkeys(("angular_velocity", "gravity", "linear_velocity", "acceleration", "orientation"))
    signals |= dict.fromkeys(("joint_position", "joint_velocity"), robot.joints)
    sensors = RobotSensors(robot, signals, randomisation, NoiseSettings(**NO_NOISE | (noise or {})))
    return HardwareModel(robot, sensors, randomisation.latency_s, PushSettings(rate_hz=push_rate_hz), 0.02, 10)


def create_sampler(world_count, seed=0):
    return RandomSampler(np.random.default_rng(seed).random((world_count, 64), np.float32))


def simulate_random_actions(robot, randomisation=None, noise=None, push_rate_hz=0.0):
    """Return the final readings of eight worlds that have the same initial state and the same actions."""
    world_count = 8
    engine = build_nominal_engine(robot, world_count, **randomisation or {})
    hardware = build_hardware_model(robot, randomisation, noise, push_rate_hz)
    state = hardware.create_initial_state(engine.read_state(), create_sampler(world_count))
    default_targets = np.where(robot.is_position_controlled, robot.stance_rad, 0)
    action_scale = np.array([motor.action_scale for motor in robot.motors])
    for step, action in enumerate(np.random.default_rng(0).uniform(-1, 1, (12, 1, len(robot.motors)))):
        targets = np.float32(np.repeat(default_targets + action_scale * action, world_count, axis=0))
        state, control_input = hardware.send_action(state, targets, create_sampler(world_count, step))
        engine.step(control_input, None)
    signals = hardware.sensors.read_signals(state.biases, engine.read_state(), create_sampler(world_count))
    return np.hstack(list(signals.values()))


@pytest.mark.parametrize("robot", [ANYMAL, SK8O], ids=lambda robot: robot.name)
def test_worlds_are_identical_without_randomisation(robot):
    assert np.ptp(simulate_random_actions(robot), axis=0).max() == 0


@pytest.mark.parametrize("name", RandomisationSettings.model_fields)
@pytest.mark.parametrize("robot", [ANYMAL, SK8O], ids=lambda robot: robot.name)
def test_each_randomisation_setting_changes_the_readings(robot, name):
    value = (0.0, 2.0) if name == "payload_kg" else getattr(RandomisationSettings(), name) or 0.1
    readings = simulate_random_actions(robot, {name: value})
    max_difference = np.ptp(readings, axis=0).max()
    if robot is ANYMAL and name in ("spring", "dry_friction", "rolling_drag_nm"):  # ANYmal has none of these
        assert max_difference == 0
    else:
        assert max_difference > 1e-3


@pytest.mark.parametrize("name", NoiseSettings.model_fields)
def test_each_noise_setting_changes_the_readings(name):
    noisy_readings = simulate_random_actions(SK8O, noise={name: getattr(NoiseSettings(), name)})
    assert np.abs(noisy_readings - simulate_random_actions(SK8O)).max() > 1e-3


def test_pushes_change_the_readings():
    assert np.ptp(simulate_random_actions(ANYMAL, push_rate_hz=10.0), axis=0).max() > 0.05


def test_parameters_are_independent_between_legs_and_episodes():
    engine = build_nominal_engine(SK8O, 2000, **dict(RandomisationSettings()))
    batch = engine.batch
    for read_parameter in (
        lambda side: batch.body(f"hip_{side}").mass / 0.2,
        lambda side: batch.joint(f"knee_{side}").stiffness,
        lambda side: batch.geom(f"wheel_{side}").friction[:, 0],
        lambda side: batch.actuator(f"wheel_{side}").forcerange[:, 1],
    ):
        left, right = np.ravel(read_parameter("left")).copy(), np.ravel(read_parameter("right")).copy()
        engine.reset(np.arange(2000), np.random.default_rng(int(1e6 * left[0])))
        correlations = np.corrcoef([left, right, np.ravel(read_parameter("left"))])
        assert np.abs(correlations - np.eye(3)).max() < 0.1
    mass_ratios = np.ravel(batch.body("base").mass) / 3
    np.testing.assert_allclose([mass_ratios.min(), mass_ratios.max()], [0.85, 1.15], atol=0.002)


def test_noise_has_the_configured_std_and_encoders_are_quantised():
    state = build_nominal_engine(SK8O, 4000).read_state()
    sensors = build_hardware_model(SK8O, noise=dict(NoiseSettings())).sensors
    signals = sensors.read_signals(sensors.sample_biases(create_sampler(4000)), state, create_sampler(4000, seed=1))
    assert np.std(signals["angular_velocity"]) == pytest.approx(0.05, rel=0.03)
    encoder_counts = np.asarray(signals["joint_velocity"])[:, 2:] / (6 / 91)
    np.testing.assert_allclose(encoder_counts, np.round(encoder_counts), atol=1e-4)
    assert np.ptp(encoder_counts) > 3


@pytest.mark.parametrize("latency_s", [0.0, 0.003, 0.02, 0.047])
def test_action_is_delayed_by_the_latency(latency_s):
    hardware = build_hardware_model(SK8O, {"latency_s": (latency_s, latency_s)})
    state = hardware.create_initial_state(build_nominal_engine(SK8O).read_state(), create_sampler(1))
    torques_nm = []
    for _ in range(4):
        state, control_input = hardware.send_action(state, np.ones((1, 4), np.float32), create_sampler(1))
        torques_nm.extend(control_input.motor_targets[0, :, 2])
    assert np.all(np.diff(torques_nm) >= 0)
    assert 0.08 - 0.002 * np.sum(torques_nm) == pytest.approx(latency_s, abs=1e-6)


@pytest.mark.parametrize(
    ("pose", "expected_m_s2"),
    [(ANYMAL.stance, 9.81), (Pose(height_m=50.0, joints_rad=ANYMAL.stance.joints_rad), 0)],
    ids=["at rest", "in free fall"],
)
def test_accelerometer_measures_specific_force(pose, expected_m_s2):
    sensors, engine = build_hardware_model(ANYMAL).sensors, build_nominal_engine(ANYMAL, pose=pose)
    step_with_targets(engine, ANYMAL.stance_rad, 1200)
    state = step_with_targets(engine, ANYMAL.stance_rad, 10)
    signals = sensors.read_signals(sensors.sample_biases(create_sampler(1)), state, create_sampler(1))
    np.testing.assert_allclose(signals["acceleration"], [[0, 0, expected_m_s2]], atol=0.1)
