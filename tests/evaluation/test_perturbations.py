"""Each perturbation has the effect that statics or probability predicts."""

import numpy as np
import pytest

from surefoot.evaluation.conditions import NOMINAL_CONDITIONS
from surefoot.evaluation.controller_under_test import build_preset_lqr
from surefoot.evaluation.perturbations import Perturbation, SensorDelayModel
from surefoot.evaluation.scenarios import Scenario
from surefoot.evaluation.simulation import ClosedLoopSimulation, Rollout
from surefoot.physics.parameters import DynamicsParameters
from surefoot.robots import ANYMAL

from helpers import build_nominal_engine, step_with_targets

ANYMAL_MASS_KG = 30.48
ANYMAL_BASE_MASS_KG = 16.84
ANYMAL_STANCE_LENGTH_M = 0.92


class ConstantStanceController:
    """Holds ANYmal's stance, and stores its last inputs."""

    period_s = 0.02
    morphology = ANYMAL.morphology
    command_specs = ANYMAL.command_specs

    def __init__(self):
        self.inputs = {"gravity": "xyz", "height_scan": "01", "command": [spec.name for spec in self.command_specs]}
        self.metadata = {"motors": [vars(motor) for motor in ANYMAL.motors], "scan_points": [[0, 0], [1, 0]]}

    def create_initial_memory(self, batch):
        return np.zeros((batch, 1))

    def __call__(self, inputs, memory):
        self.last_inputs = inputs
        return np.float32(np.tile(ANYMAL.stance_rad, (len(memory), 1))), memory


def test_perturbations_match_statics():
    uphill_rad = np.array([[0, -0.1]])
    perturbations = [
        Perturbation(),
        Perturbation(payload_kg=np.array([[5.0]])),
        Perturbation(slope_rad=uphill_rad),
        Perturbation(slope_rad=uphill_rad, friction=np.array([[0.05]])),
        Perturbation(centre_of_mass_m=np.array([[0.05, 0]])),
        Perturbation(motor_strength=np.array([[0.5]])),
        Perturbation(tilt_bias_rad=np.array([[0, 0.2]])),
    ]
    nominal, payload, slope, slippery_slope, shifted, weak, tilt_bias = range(7)
    controller, command = ConstantStanceController(), np.zeros((7, 3))
    simulation = ClosedLoopSimulation(ANYMAL, controller, 7, {}, conditions=NOMINAL_CONDITIONS)
    perturbation = Perturbation.concatenate(perturbations, [1] * 7)
    trajectories = simulation.run(Scenario(0, command, command, duration_s=8, perturbation=perturbation), 0)

    force_n = np.array([simulation.engine.get_contact_forces(world_index) for world_index in range(7)])
    expected_kg = [ANYMAL_MASS_KG, ANYMAL_MASS_KG + 5, ANYMAL_MASS_KG * np.cos(0.1)]
    np.testing.assert_allclose(force_n[[nominal, payload, slope]].sum(axis=1) / 9.81, expected_kg, rtol=0.01)
    front_load_change_n = (force_n[shifted] - force_n[nominal])[:2].sum()
    assert front_load_change_n == pytest.approx(9.81 * ANYMAL_BASE_MASS_KG * 0.05 / ANYMAL_STANCE_LENGTH_M, rel=0.15)

    scan_m, gravity = (np.asarray(controller.last_inputs[name]) for name in ("height_scan", "gravity"))
    assert scan_m[slope, 1] - scan_m[slope, 0] == pytest.approx(np.tan(0.1), abs=0.002)
    np.testing.assert_allclose(gravity[[slope, tilt_bias], 0], np.sin([-0.1, 0.2]), atol=0.02)

    velocity_m_s = trajectories.get_true_value("forward_velocity")
    acceleration_m_s2 = velocity_m_s[-1] - velocity_m_s[-51]  # over the last second
    expected_m_s2 = [0, -9.81 * (np.sin(0.1) - 0.05 * np.cos(0.1))]
    np.testing.assert_allclose(acceleration_m_s2[[slope, slippery_slope]], expected_m_s2, atol=0.05)

    sag_m = ANYMAL.stance.height_m - trajectories.qpos[-1, :, 2]
    assert sag_m[weak] > 1.5 * sag_m[nominal] > 0
    assert not trajectories.self_contact.any()


@pytest.fixture(scope="module")
def segway_simulation():
    lqr = build_preset_lqr("segway")
    return lqr.build_simulation(1, lqr.command_ranges)


def step_with_perturbation(simulation, **perturbation_fields):
    command = np.zeros((1, 2))
    Rollout(simulation, Scenario(0, command, command, perturbation=Perturbation(**perturbation_fields)), 0).step()


@pytest.mark.parametrize(
    ("field_name", "column_count", "expected_message"),
    [
        ("friction", 1, "friction"),
        ("centre_of_mass_m", 2, "centre_of_mass_m"),
        ("spring_scale", 1, "stiffness"),
        ("slope_rad", 2, "gravity"),
        ("gyro_bias_rad_s", 3, "gyro_bias_rad_s"),
    ],
)
def test_unsupported_perturbation_raises(segway_simulation, field_name, column_count, expected_message):
    with pytest.raises(NotImplementedError, match=expected_message):
        step_with_perturbation(segway_simulation, **{field_name: np.ones((1, column_count))})


def test_engine_without_parameters_rejects_only_dynamics_perturbations():
    class EngineWithoutParameters:
        def get_parameters(self):
            return DynamicsParameters()

    Perturbation(latency_s=np.ones((1, 1))).apply_to_engine(EngineWithoutParameters())
    with pytest.raises(NotImplementedError, match="body_mass_kg"):
        Perturbation(payload_kg=np.ones((1, 1))).apply_to_engine(EngineWithoutParameters())


def test_payload_adds_to_the_sampled_mass_of_the_segway_model(segway_simulation):
    masses_kg = []
    for payload_kg in (np.nan, 2.0):
        step_with_perturbation(segway_simulation, payload_kg=np.array([[payload_kg]]))
        masses_kg.append(segway_simulation.engine.get_parameters().body_mass_kg.sum())
    assert masses_kg[1] - masses_kg[0] == pytest.approx(2, rel=1e-5)


def test_crossed_legs_are_a_self_collision():
    engine = build_nominal_engine(ANYMAL)
    engine.has_self_contact()  # starts the tracking
    engine.set_parameters(DynamicsParameters(gravity_m_s2=np.zeros((1, 3))))
    engine.qpos[:, 2] = 2
    step_with_targets(engine, ANYMAL.stance_rad, 5)
    assert not engine.has_self_contact()[0]
    step_with_targets(engine, np.add(ANYMAL.stance_rad, [-1, 0, 0, 1, 0, 0, *[0] * 6]), 200)
    assert engine.has_self_contact()[0]


def test_delay_model_applies_latency_jitter_and_loss():
    nan = np.nan
    perturbation = Perturbation(
        latency_s=np.array([[nan], [0.05], [0], [nan]]),
        jitter_s=np.array([[nan], [nan], [0.02], [nan]]),
        drop_probability=np.array([[nan], [nan], [nan], [0.5]]),
    )
    model = SensorDelayModel(perturbation, np.full((4, 1), np.float32(0.01)), 0.02)
    rng, ages_s = np.random.default_rng(0), []
    for time_s in 0.02 * np.arange(3000):
        signals, latency_s = model.delay_signals({"time": np.full((4, 1), time_s)}, rng)
        ages_s.append(time_s - signals["time"] + latency_s)
    # The number of consecutive lost readings is geometric, here with a mean of one period.
    np.testing.assert_allclose(np.mean(ages_s[5:], axis=0).ravel(), [0.01, 0.05, 0.01, 0.03], rtol=0.06)
    np.testing.assert_allclose(np.std(ages_s[5:], axis=0)[:3, 0], [0, 0, 0.02 / 12**0.5], atol=3e-4)
