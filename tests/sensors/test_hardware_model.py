"""The random columns and the hyperparameters of the hardware model."""

import jax
import numpy as np
import pytest

from surefoot.core.hyperparameters import Hyperparameters
from surefoot.core.random import RandomSampler
from surefoot.physics.settings import NoiseSettings, PushSettings, RandomisationSettings
from surefoot.robots import SK8O
from surefoot.sensors.hardware_model import HardwareModel
from surefoot.sensors.proprioception import RobotSensors
from surefoot.sensors.settings import VisionSettings
from surefoot.sensors.terrain_sensor import TerrainSensor

from helpers import build_nominal_engine


def build_hardware_model(terrain_sensor=None):
    sensors = RobotSensors(SK8O, {"gravity": "xyz"}, RandomisationSettings(), NoiseSettings(), terrain_sensor)
    return HardwareModel(SK8O, sensors, (0.0, 0.02), PushSettings(), 0.02, 4)


@pytest.mark.parametrize(("scan_point_count", "expected_counts"), [(0, (12, 20, 3)), (5, (13, 30, 3))])
def test_random_column_counts_are_those_of_stored_runs(scan_point_count, expected_counts):
    """A different count would shift the random stream, so that a stored run would not resume exactly."""
    terrain_sensor = TerrainSensor({"scan_points": [[0.1, 0.0]] * scan_point_count}, VisionSettings())
    hardware_model = build_hardware_model(terrain_sensor if terrain_sensor.has_rays else None)
    assert hardware_model.count_random_columns(build_nominal_engine(SK8O).read_state()) == expected_counts


def test_hyperparameters_override_the_settings():
    hardware_model, robot_state = build_hardware_model(), build_nominal_engine(SK8O).read_state()
    values = {"randomisation.latency_s": (0.004, 0.008), "randomisation.gyro_bias_rad_s": 0.2}
    hyperparameters = Hyperparameters.from_values(hardware_model.hyperparameter_values).replace_values(values)

    @jax.jit
    def create_state(hyperparameters):
        sampler = RandomSampler(np.full((1, 12), 0.75, np.float32))
        return hardware_model.create_initial_state(robot_state, sampler, hyperparameters)

    state = create_state(hyperparameters)
    np.testing.assert_allclose(state.latency_s, 0.007, rtol=1e-6)
    np.testing.assert_allclose(state.biases["gyro_rad_s"], 0.1, rtol=1e-6)
    np.testing.assert_allclose(create_state(None).latency_s, 0.015, rtol=1e-6)
