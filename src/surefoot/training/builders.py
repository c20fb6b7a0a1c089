"""Builds the robot, the controller and the environment that a config describes."""

import contextlib
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np

from surefoot.config.loader import load_config, resolve_config
from surefoot.config.presets import presets
from surefoot.config.schema import Config
from surefoot.config.tables import Overrides
from surefoot.controller.controller import Controller
from surefoot.controller.lqr_design import compute_lqr_gain
from surefoot.controller.settings import ControllerSettings
from surefoot.controller.user_terms import NO_USER_TERMS, UserTerms
from surefoot.errors import ConfigError, RunDirectoryError
from surefoot.physics.settings import SegwaySettings
from surefoot.physics.terrain_patches import TerrainPatches
from surefoot.robots import ROBOTS, Robot
from surefoot.robots.identified_parameters import IdentifiedParameters
from surefoot.robots.kinematics import compute_stance_geometry
from surefoot.robots.variants import apply_gains, apply_hip_mode, apply_identified_parameters
from surefoot.sensors.factory import RigidBodySettings, build_simulation
from surefoot.sensors.terrain_sensor import TerrainSensor
from surefoot.tasks.curriculum import LEVEL_COUNT, Curriculum, TerrainData
from surefoot.tasks.environment import Environment
from surefoot.tasks.factory import build_task
from surefoot.tasks.jax_environment import JaxEnvironment
from surefoot.tasks.terms import COMMAND_TERMS
from surefoot.terrain.layout import Terrain, generate_terrain
from surefoot.training.run_directory import Run, RunLike

# The last element of a random generator's seed, after the config's seed and the update index 0.
_TERRAIN_STREAM = 1

_ROBOT_KEY_PREFIXES = (
    *("robot", "model.", "motors.", "fitted.", "vision."),
    *("controller.hips", "controller.kp", "controller.kd"),
)
_TRAINING_VISION_KEYS = ("vision.encoder", "vision.noise_m", "vision.offset_m", "vision.dropout")


def _list_rigid_body_equivalents(robot: Robot) -> list[Robot]:
    """Return the built-in rigid-body robots that `robot` approximates; none unless it is a reduced model."""
    if robot.morphology.is_rigid_body:
        return []
    return [other for other in ROBOTS.values() if other.morphology.is_rigid_body and other.segway == robot.segway]


def _select_robot(config: Config, robot_name: str | None, hips_to_pd: bool) -> tuple[Robot, ControllerSettings]:
    """Return the robot `robot_name` with the config's [fitted] applied, and the controller's settings on it."""
    training_robot, settings = config.robot_spec, config.controller
    choices = {robot.name: robot for robot in (training_robot, *_list_rigid_body_equivalents(training_robot))}
    robot = choices.get(robot_name or config.robot)
    if robot is None:
        raise ConfigError(
            f"A {config.robot} controller cannot drive '{robot_name}'. Valid choices: {', '.join(choices)}."
        )
    if hips_to_pd and (not robot.morphology.has_height_control or settings.hips == "locked"):
        raise ConfigError(f"hips_to_pd needs movable wheel legs, and {robot.name} has no hips for the PD loop to hold.")
    if robot is not training_robot:
        settings = settings.model_copy(update={"hips": "pd"})
    return apply_identified_parameters(robot, config.fitted), settings


def build_robot(config: Config, robot_name: str | None = None, hips_to_pd: bool = False) -> Robot:
    """Return the robot of `build_controller` with the same arguments, without needing any user-defined term."""
    robot, settings = _select_robot(config, robot_name, hips_to_pd)
    robot = apply_gains(robot, settings.kp, settings.kd)
    return robot if hips_to_pd else apply_hip_mode(robot, settings.hips)


def _find_registered_user_terms(config: Config) -> UserTerms:
    return UserTerms.from_config(
        [COMMAND_TERMS[name].spec for name in config.get_term_parameters("commands")],
        config.get_term_parameters("observations"),
        config.get_term_parameters("actions"),
    )


def build_controller(
    config: Config, robot_name: str | None = None, hips_to_pd: bool = False, user_terms: UserTerms | None = None
) -> Controller:
    """Build the controller that `config` describes, without weights.

    Args:
        config: The config.
        robot_name: The config's robot, which is the default, or a rigid-body robot that its Segway model approximates.
        hips_to_pd: Whether the PD loop holds the hips in place of the network.
        user_terms: The config's user-defined commands, observations and actions. By default they must be registered.
    """
    robot, settings = _select_robot(config, robot_name, hips_to_pd)
    if not config.learner:  # the LQR alone is a residual controller whose network returns zeros
        settings = settings.model_copy(update={"residual": True})
    return Controller(
        robot,
        settings,
        gait=config.active_gait,
        lqr_gain=compute_lqr_gain(robot.segway, config.lqr, settings.period_s) if config.lqr and robot.segway else None,
        hips_to_pd=hips_to_pd,
        vision=config.active_vision,
        ticks_per_period=config.ticks_per_period,
        command_ranges=config.commands.ranges,
        user_terms=user_terms or _find_registered_user_terms(config),
    )


def _load_user_terms(run: Run) -> UserTerms:
    """Read the run's user-defined terms from controller.onnx, or from the registries if that file is unreadable."""
    if not any(run.config.get_term_parameters(kind) for kind in ("commands", "observations", "actions")):
        return NO_USER_TERMS
    try:
        return UserTerms.from_metadata(run.load_controller().metadata)
    except RunDirectoryError:
        with contextlib.suppress(ConfigError):
            return _find_registered_user_terms(run.config)
        raise


def build_run_controller(
    run: Run, robot_name: str | None = None, hips_to_pd: bool = False, fitted: IdentifiedParameters | None = None
) -> Controller:
    """Build the controller of `run`, as `build_controller` does. `fitted` replaces the config's [fitted] section.

    User-defined terms are read from the metadata of controller.onnx, so they have a layout but cannot be evaluated.
    """
    config = run.config.model_copy(update={"fitted": fitted}) if fitted else run.config
    return build_controller(config, robot_name, hips_to_pd, _load_user_terms(run))


def load_rigid_body_config(source: RunLike | Config, overrides: Overrides = ()) -> Config:
    """Load the config of a preset, a TOML file or a run. For the Segway model, load that of the robot it approximates.

    `overrides` may change only the keys that describe the robot and its sensors.
    """
    if isinstance(source, Run):
        config = source.config
    elif isinstance(source, Config) or str(source) in presets() or not Path(source).is_dir():
        config = load_config(source)
    else:
        config = Run(source).config
    if equivalent_robots := _list_rigid_body_equivalents(config.robot_spec):
        config = load_config(equivalent_robots[0].name)
    resolved = resolve_config(config, overrides)
    for key in resolved.overridden:
        if not key.startswith(_ROBOT_KEY_PREFIXES) or key in _TRAINING_VISION_KEYS:
            raise ConfigError(
                f"{key} would have no effect, as it does not describe the simulated robot. Remove it. "
                "The keys that do are those of [model], [motors] and [fitted], the motor gains and the ray layout."
            )
    return resolved.get_checked_config()


class _TrainingTerrain(NamedTuple):
    """The terrain of a training run. Every field is None on flat ground."""

    curriculum: Curriculum | None = None
    data: TerrainData | None = None
    collision_geometry: Terrain | TerrainPatches | None = None


def _build_terrain(config: Config, robot: Robot) -> _TrainingTerrain:
    settings = config.terrain
    if settings is None:
        return _TrainingTerrain()
    rng = np.random.default_rng([config.seed, 0, _TERRAIN_STREAM])
    difficulties = [(1 + settings.reserve) * (level + 1) / LEVEL_COUNT for level in range(LEVEL_COUNT)]
    terrain = generate_terrain(settings, settings.kinds, difficulties, rng)
    spawn_poses = terrain.sample_spawn_poses(compute_stance_geometry(robot).foot_position_m, settings.random_start, rng)
    return _TrainingTerrain(
        Curriculum(terrain, settings.curriculum),
        TerrainData(terrain.height_field, jax.device_put(spawn_poses)),
        # A terrain file may have walls, which the patches under the feet cannot represent.
        terrain if terrain.is_from_file else TerrainPatches(robot, terrain.height_field),
    )


def _build_simulation_settings(
    config: Config, controller: Controller, terrain: _TrainingTerrain
) -> RigidBodySettings | SegwaySettings:
    if config.segway:
        return config.segway
    assert config.physics and config.randomisation and config.noise and config.start
    start = config.start.model_copy(update={"leg_length_m": config.start.leg_length_m or config.commands.height})
    layout = controller.ray_layout
    sensor = TerrainSensor(layout.metadata, layout.settings) if layout else None
    return RigidBodySettings(
        config.physics, config.randomisation, config.noise, start, terrain.collision_geometry, sensor
    )


def build_environment(
    config: Config, world_count: int | None = None, engine_name: str | None = None, max_shard_count: int | None = None
) -> Environment:
    """Build the training environment of `config`, with `world_count` worlds in place of `training.worlds`.

    `engine_name` is a name in `physics.registry`; None selects the default for the robot's morphology.
    `max_shard_count` limits the number of CPU cores among which a pure engine's worlds are divided.
    """
    controller = build_controller(config)
    terrain = _build_terrain(config, controller.robot)
    engine, hardware_model = build_simulation(
        controller.robot,
        controller.inputs,
        _build_simulation_settings(config, controller, terrain),
        config.pushes,
        controller.tick_s,
        world_count or config.training.worlds,
        engine_name,
    )
    patches = terrain.collision_geometry if isinstance(terrain.collision_geometry, TerrainPatches) else None
    task = build_task(controller, hardware_model, config.task_settings, terrain.curriculum, patches)
    if "pure_functions" in engine.capabilities:
        return JaxEnvironment(task, engine, terrain.data, max_shard_count)
    return Environment(task, engine, terrain.data)
