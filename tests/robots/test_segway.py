"""The Segway model compared with MuJoCo, and with values derived by hand from the parameters in Hodan (2023)."""

import mujoco
import numpy as np
import pytest

from surefoot.core.random import RandomSampler
from surefoot.physics.engine import ControlInput, EngineSettings
from surefoot.physics.registry import build_engine
from surefoot.physics.settings import SegwaySettings
from surefoot.robots import SEGWAY
from surefoot.robots.segway_dynamics import (
    SegwayParameters,
    compute_state_derivative,
    discretise_dynamics,
    linearise_dynamics,
)
from surefoot.sensors.proprioception import SegwaySensors, compute_segway_state

ZEROS = (0, 0, 0, 0)
NO_NOISE = {"model_spread": 0, "process_noise": ZEROS, "measurement_noise": ZEROS}


def test_linearisation_matches_reference_matrices_and_poles():
    matrices = linearise_dynamics(SEGWAY.segway)
    expected_a = [
        [-4.098029, 0.327842, 0, -39.272284],
        [14.333677, -1.146694, 0, 163.117355],
        [0, 0, -2.183794, 0],
        [0, 1, 0, 0],
    ]
    expected_b = [[16.392116, 16.392116], [-57.334708, -57.334708], [-60.242606, 60.242606], [0, 0]]
    np.testing.assert_allclose(matrices[:, :6], np.hstack([expected_a, expected_b]), atol=1e-6)
    poles = np.sort(np.linalg.eigvals(matrices[:, :4]))
    np.testing.assert_allclose(poles, [-15.394926, -2.183794, -0.635624, 10.785827], atol=1e-6)


def test_discretisation_matches_reference_matrices():
    matrices = discretise_dynamics(SEGWAY.segway, period_s=0.02)
    expected_a = [
        [0.921478, -0.001335, 0, -0.752175],
        [0.275129, 1.009810, 0, 3.151469],
        [0, 0, 0.957264, 0],
        [0.002784, 0.019991, 0, 1.031821],
    ]
    expected_b = [[0.314089, 0.314089], [-1.100515, -1.100515], [-1.178920, 1.178920], [-0.011136, -0.011136]]
    np.testing.assert_allclose(matrices[:, :6], np.hstack([expected_a, expected_b]), atol=1e-6)


@pytest.mark.parametrize(
    ("state", "torque_nm", "expected"),
    [
        ([0.5, 0.3, 2, 0.2], [0.1, 0.3], [-2.57266, 14.8141, -1.83074, 0.3]),
        ([1, 0, 0, 0], [0.125, 0.125], [0, 0, 0, 0]),
        ([0, 0, 1, 0], [-0.018125, 0.018125], [0, 0, 0, 0]),
    ],
)
def test_state_derivative_matches_reference(state, torque_nm, expected):
    actual = compute_state_derivative(SEGWAY.segway, np.array(state, float), np.array(torque_nm))
    np.testing.assert_allclose(actual, expected, atol=5e-5)


def build_segway_engine(world_count=1, period_s=0.02, **settings):
    """Return an engine after its reset, without any noise that `settings` does not give."""
    engine_settings = EngineSettings(segway=SegwaySettings(**NO_NOISE | settings), period_s=period_s)
    engine = build_engine(SEGWAY, world_count, engine_settings)
    engine.reset(np.arange(world_count), np.random.default_rng(0))
    return engine


def read_segway_state(engine):
    return np.asarray(compute_segway_state(SEGWAY, engine.read_state()))


def step_with_torque(engine, torque_nm, step_count):
    """Apply a constant torque for `step_count` control periods, and return the state, shape (worlds, 4)."""
    targets = np.float32(np.broadcast_to(torque_nm, (engine.world_count, engine.substep_count, 2)))
    control_input = ControlInput(targets, np.zeros((engine.world_count, 2), np.float32))
    rng = np.random.default_rng(1)
    for _ in range(step_count):
        engine.step(control_input, rng)
    return read_segway_state(engine)


def simulate_in_mujoco(torque_nm, duration_s):
    """Return the Segway state of the robot's MuJoCo model, from upright rest and with wheels that do not slip."""
    spec = SEGWAY.build_spec()
    for geom in spec.geoms:
        geom.contype = geom.conaffinity = int(geom.name.startswith("wheel"))
    spec.worldbody.add_geom(
        type=mujoco.mjtGeom.mjGEOM_PLANE, size=(0, 0, 1), friction=(5, 0, 0), solref=(0.001, 1), priority=1
    )
    spec.option.timestep = 1e-4
    spec.option.impratio = 100
    spec.option.cone = mujoco.mjtCone.mjCONE_ELLIPTIC
    model = spec.compile()
    data = mujoco.MjData(model)
    data.qpos[2] = SEGWAY.stance.height_m
    data.qfrc_applied[6:] = torque_nm
    mujoco.mj_step(model, data, round(duration_s / model.opt.timestep))
    mujoco.mj_forward(model, data)

    rotation = data.body("base").xmat.reshape(3, 3)
    forward_m_s = data.qvel[:3] @ np.cross(rotation[:, 1], [0, 0, 1])
    yaw_rate_rad_s = (rotation @ data.qvel[3:6])[2]
    return np.array([forward_m_s, data.qvel[4], yaw_rate_rad_s, -np.arcsin(rotation[2, 0])])


def test_engine_trajectory_matches_mujoco():
    torque_nm = (-0.1, 0.06)
    expected = simulate_in_mujoco(torque_nm, duration_s=0.3)
    assert expected[3] > 0.1
    actual = step_with_torque(build_segway_engine(start_deviation=ZEROS), torque_nm, step_count=15)
    np.testing.assert_allclose(actual[0], expected, rtol=0.03)


@pytest.mark.parametrize("period_s", [0.001, 0.005, 1 / 30])
def test_linear_engine_applies_zero_order_hold_of_each_world(period_s):
    engine = build_segway_engine(5, period_s, dynamics="linear", model_spread=0.1)
    state_and_torque = np.hstack([read_segway_state(engine), np.full((5, 2), 0.3)])
    parameters = SegwayParameters(*np.float64(engine.get_snapshot()["parameters"]).T)
    matrices = discretise_dynamics(parameters, period_s)
    assert np.ptp(matrices[:, 1, 4]) > 0.05 * abs(matrices[0, 1, 4])
    expected = np.einsum("wij,wj->wi", matrices[..., :6], state_and_torque)
    np.testing.assert_allclose(step_with_torque(engine, 0.3, step_count=1), expected, atol=2e-5)


def test_reset_samples_published_state_and_parameter_distributions():
    engine = build_segway_engine(20_000, model_spread=0.1)
    state = read_segway_state(engine)
    # A standard deviation of 0.25 becomes 0.22 when the distribution is truncated at ±0.5.
    np.testing.assert_allclose(state.std(axis=0), [0.5, 0.22, 0.5, 0.22], rtol=0.03)
    assert np.abs(state[:, 1::2]).max() < 0.5
    np.testing.assert_allclose((engine.get_snapshot()["parameters"] / SEGWAY.segway).std(axis=0), 0.1, rtol=0.03)


@pytest.mark.parametrize("timestep_s", [0.001, 0.005])
def test_process_noise_variance_is_independent_of_timestep(timestep_s):
    engine = build_segway_engine(5000, start_deviation=ZEROS, process_noise=(0, 0, 0.01, 0), timestep_s=timestep_s)
    expected_std = 0.01 * 0.001 * np.sqrt(20)  # 20 independent accelerations, each held for 1 ms
    assert step_with_torque(engine, 0, step_count=1)[:, 2].std() == pytest.approx(expected_std, rel=0.06)


def test_sensors_apply_noise_pitch_offset_and_quantisation():
    state = build_segway_engine(5000, start_deviation=ZEROS).read_state()

    def read_sensors(**settings):
        sensors = SegwaySensors(SEGWAY, SegwaySettings(**settings))
        sampler = RandomSampler(np.random.default_rng(0).random((5000, 5), np.float32))
        return np.asarray(sensors.read_signals(sensors.sample_biases(sampler), state, sampler)["segway_state"])

    np.testing.assert_allclose(read_sensors().std(axis=0), [0.01, 0.05, 0.01, 0.01], rtol=0.04)
    np.testing.assert_allclose(read_sensors(pitch_offset_rad=0.1).std(axis=0), [0.01, 0.05, 0.01, 0.1], rtol=0.04)
    encoder_counts = read_sensors(quantisation=True)[:, ::2] / [0.00263736, 0.0181887]
    np.testing.assert_allclose(encoder_counts, np.round(encoder_counts), atol=1e-3)
