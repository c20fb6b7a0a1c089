"""Builds a physics engine together with its hardware model."""

from typing import NamedTuple

from surefoot.physics.engine import Engine, EngineSettings
from surefoot.physics.registry import build_engine
from surefoot.physics.settings import (
    NoiseSettings,
    PhysicsSettings,
    PushSettings,
    RandomisationSettings,
    SegwaySettings,
    StartSettings,
)
from surefoot.physics.terrain_patches import TerrainPatches
from surefoot.robots import Robot
from surefoot.sensors.hardware_model import HardwareModel
from surefoot.sensors.proprioception import RobotSensors, SegwaySensors, Sensors, SignalLayout
from surefoot.sensors.terrain_sensor import TerrainSensor
from surefoot.terrain.layout import Terrain


class RigidBodySettings(NamedTuple):
    """The settings of a rigid-body simulation. `ground` is None for flat ground."""

    physics: PhysicsSettings
    randomisation: RandomisationSettings
    noise: NoiseSettings
    start: StartSettings
    ground: Terrain | TerrainPatches | None = None
    terrain_sensor: TerrainSensor | None = None


def build_simulation(
    robot: Robot,
    inputs: SignalLayout,
    settings: RigidBodySettings | SegwaySettings,
    pushes: PushSettings,
    period_s: float,
    world_count: int,
    engine_name: str | None = None,
) -> tuple[Engine, HardwareModel]:
    """Return an engine, which must be reset before its first step, and the hardware model that goes with it.

    Args:
        robot: The simulated robot.
        inputs: The signals that the controller reads.
        settings: `RigidBodySettings` if the robot's morphology is a rigid body, and otherwise `SegwaySettings`.
        pushes: The rate and magnitude of random pushes.
        period_s: The time between calls of the controller.
        world_count: The number of robots.
        engine_name: The engine's name in the registry. None selects the morphology's default.
    """
    sensors: Sensors
    if isinstance(settings, SegwaySettings):
        engine_settings = EngineSettings(segway=settings, period_s=period_s)
        sensors, latency_s = SegwaySensors(robot, settings), settings.latency_s
    else:
        randomisation = settings.randomisation.apply_robot_ranges(robot)
        engine_settings = EngineSettings(
            settings.physics, randomisation, settings.start, settings.ground, period_s=period_s
        )
        sensors = RobotSensors(robot, inputs, randomisation, settings.noise, settings.terrain_sensor)
        latency_s = randomisation.latency_s
    engine = build_engine(robot, world_count, engine_settings, engine_name)
    substep_count = round(period_s / engine.timestep_s)
    return engine, HardwareModel(robot, sensors, latency_s, pushes, period_s, substep_count)
