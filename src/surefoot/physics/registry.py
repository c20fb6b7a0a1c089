"""Builds engines by name, and chooses the engine for each morphology."""

import pkgutil

from surefoot.core.morphology import SEGWAY_MODEL, Morphology
from surefoot.errors import ConfigError, format_unknown_name
from surefoot.physics.engine import Engine, EngineSettings
from surefoot.robots import Robot

# Each class is imported on first use, because PyBullet and Warp are extras.
ENGINE_CLASS_PATHS = {
    "mujoco": "surefoot.physics.engines.mujoco_engine:MujocoEngine",
    "jax": "surefoot.physics.engines.articulated.engine:ArticulatedEngine",
    "segway": "surefoot.physics.engines.segway_engine:SegwayEngine",
    "segway-jax": "surefoot.physics.engines.pure_segway_engine:PureSegwayEngine",
    "bullet": "surefoot.physics.engines.bullet_engine:BulletEngine",
    "warp": "surefoot.physics.engines.warp_engine:WarpEngine",
}

_RIGID_BODY_ENGINES = ("mujoco", "jax", "bullet", "warp")
_REDUCED_MODEL_ENGINES = {SEGWAY_MODEL.name: ("segway", "segway-jax")}


def get_engine_names(morphology: Morphology) -> tuple[str, ...]:
    """Return the engines that can simulate `morphology`. The first is its default, and the second is in plain JAX."""
    return _RIGID_BODY_ENGINES if morphology.is_rigid_body else _REDUCED_MODEL_ENGINES[morphology.name]


def get_default_engine_name(morphology: Morphology) -> str:
    """Return the engine that evaluates `morphology`, which the host steps."""
    return get_engine_names(morphology)[0]


def get_pure_engine_name(morphology: Morphology) -> str:
    """Return the engine in plain JAX that trains `morphology`."""
    return get_engine_names(morphology)[1]


def load_engine_class(name: str) -> type[Engine]:
    """Import the engine `name`, such as to read its `capabilities` and `parameter_names` without building it."""
    if name not in ENGINE_CLASS_PATHS:
        raise ConfigError(format_unknown_name("engine", name, ENGINE_CLASS_PATHS))
    engine_class: type[Engine] = pkgutil.resolve_name(ENGINE_CLASS_PATHS[name])
    return engine_class


def build_engine(robot: Robot, world_count: int, settings: EngineSettings, name: str | None = None) -> Engine:
    """Return the engine `name`, or the default for the robot's morphology. Reset it before the first step."""
    valid_names = get_engine_names(robot.morphology)
    if name in ENGINE_CLASS_PATHS and name not in valid_names:
        raise ConfigError(f"The {name} engine cannot simulate {robot.name}. Valid choices: {', '.join(valid_names)}.")
    engine_class = load_engine_class(name or get_default_engine_name(robot.morphology))
    return engine_class.from_settings(robot, world_count, settings)
