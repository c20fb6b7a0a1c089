"""The domain randomisation and the sensor noise of evaluation, which a config cannot change."""

from typing import NamedTuple

from surefoot.physics.settings import (
    NO_RANDOMISATION,
    NoiseSettings,
    RandomisationSettings,
    SegwaySettings,
    StartSettings,
)
from surefoot.sensors.settings import VisionSettings


class Conditions(NamedTuple):
    """The distributions of robot parameters and sensor errors.

    The Segway model reads `segway`, and rigid-body robots read the other fields.
    """

    randomisation: RandomisationSettings
    noise: NoiseSettings
    terrain_sensor_noise: VisionSettings
    start: StartSettings
    segway: SegwaySettings


# Every field is explicit, so that a change to the training defaults cannot change a score.
RANDOMISATION = RandomisationSettings(
    mass=0.15,
    inertia=0.15,
    centre_of_mass=0.1,
    friction=(0.6, 1.1),
    damping=0.35,
    dry_friction=1.0,
    spring=0.25,
    motor_strength=0.15,
    kp=0.0,
    kd=0.0,
    payload_kg=(0.0, 0.0),
    rolling_drag_nm=(0.0, 0.6),
    latency_s=(0.0, 0.02),
    gyro_bias_rad_s=0.02,
    tilt_bias_rad=0.01,
    pitch_offset_rad=0.0,
    joint_bias_rad=0.002,
)
NOISE = NoiseSettings(
    angular_velocity_rad_s=0.05,
    gravity=0.01,
    linear_velocity_m_s=0.05,
    acceleration_m_s2=0.1,
    joint_position_rad=0.002,
    joint_velocity_rad_s=0.1,
    quantisation=True,
)
TERRAIN_SENSOR_NOISE = VisionSettings(noise_m=0.01, offset_m=0.02, dropout=0.02)
SEGWAY = SegwaySettings(
    dynamics="nonlinear",
    timestep_s=0.001,
    model_spread=0.1,
    start_deviation=(0.5, 0.25, 0.5, 0.25),
    process_noise=(0.01, 0.05, 0.01, 0.01),
    measurement_noise=(0.01, 0.05, 0.01, 0.01),
    pitch_offset_rad=0.0,
    quantisation=False,
    latency_s=(0.0, 0.0),
)
RANDOMISED_CONDITIONS = Conditions(
    RANDOMISATION, NOISE, TERRAIN_SENSOR_NOISE, StartSettings(tilt_rad=0.05, speed=0.1), SEGWAY
)

_ZERO_STATE = (0.0, 0.0, 0.0, 0.0)
NOMINAL_CONDITIONS = Conditions(
    NO_RANDOMISATION,
    NoiseSettings.model_validate({name: type(value)(0) for name, value in NOISE}),
    VisionSettings(noise_m=0.0, offset_m=0.0, dropout=0.0),
    StartSettings(tilt_rad=0.0, speed=0.0),
    SegwaySettings(
        model_spread=0.0, start_deviation=_ZERO_STATE, process_noise=_ZERO_STATE, measurement_noise=_ZERO_STATE
    ),
)
"""The robot's nominal parameters, with ideal sensors and no latency or rolling drag."""
