"""The entry point of `surefoot import`: writes a robot's config and model, and runs the standing check."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from surefoot.config.loader import build_config_from_table, load_config
from surefoot.config.presets import presets
from surefoot.config.schema import Config
from surefoot.config.tables import Table
from surefoot.core.file_io import get_model_path, validate_new_config_path, write_atomically
from surefoot.errors import ConfigError, RobotFileError, format_unknown_name
from surefoot.importer.config_writer import format_config
from surefoot.importer.knees import KNEE_DIRECTIONS
from surefoot.importer.limb_layout import SIGNED_AXES
from surefoot.importer.motors import round_significant
from surefoot.importer.pipeline import RobotDescription, convert_robot_file
from surefoot.importer.summary import summarise_import
from surefoot.importer.task_selection import TERRAIN_NAMES, TaskRequest
from surefoot.terrain.loaders import load_height_map
from surefoot.terrain.settings import DIFFICULTY_KEYS
from surefoot.training.standing_check import can_stand, check_standing

_MOTOR_TYPES = ("pd", "servo")
_GAIN_FACTORS = (1.5, 2.2)
_SHORT_TIMESTEP_S = 0.005
# A standing policy can cancel the legs' stiffness. The base then drifts horizontally relative to the feet, too slowly
# to affect the discounted return. `rewards.standing_offset` penalises that offset at every step.
_STANDING_OFFSET_WEIGHT = 4.0


@dataclass(frozen=True)
class Imported:
    """The result of `import_robot`."""

    path: Path
    """The config file."""
    model_path: Path
    """The simplified MJCF model that the config refers to."""
    config: Config
    summary: list[str]
    """Lines of text that state the robot's morphology, size, command ranges and motors."""
    repairs: list[str]
    """Lines of text that state what was changed, estimated or ignored."""


def _parse_axis(option: str, value: str | None) -> str | None:
    """Return the key of `SIGNED_AXES` for a value such as "Y" or "-y" of the command-line option `option`."""
    if value is None:
        return None
    signed_axis = value.lower() if value.startswith(("+", "-")) else f"+{value.lower()}"
    if signed_axis not in SIGNED_AXES:
        raise ConfigError(f"{option}: {format_unknown_name('axis', value, SIGNED_AXES)}")
    return signed_axis


def _validate_options(terrain: str, preset: str | None, knees: str | None, motors: str) -> None:
    if terrain not in TERRAIN_NAMES and not Path(terrain).suffix:
        message = format_unknown_name("terrain", terrain, TERRAIN_NAMES)
        raise ConfigError(f"{message} The path of a height map or a mesh is also valid.")
    if preset and preset not in presets():
        raise ConfigError(format_unknown_name("preset", preset, presets()))
    if knees is not None and knees not in KNEE_DIRECTIONS:
        raise ConfigError(f"--knees: {format_unknown_name('direction', knees, KNEE_DIRECTIONS)}")
    if motors not in _MOTOR_TYPES:
        raise ConfigError(f"--motors: {format_unknown_name('motor type', motors, _MOTOR_TYPES)}")


def _build_config(description: RobotDescription, overrides: Table) -> Config:
    """Return the config in memory. `overrides` has the preset, the model's file name and any other sections."""
    model = {"xml": description.xml, **overrides["model"], **description.model_section}
    motors = description.servo_settings | description.motors_section
    return build_config_from_table(overrides | {"robot": description.name, "model": model, "motors": motors})


def _scale_gains(description: RobotDescription, factor: float) -> RobotDescription:
    motors = description.motors_section
    gains = {key: round_significant(factor * value for value in motors[key]) for key in ("kp", "kd")}
    is_position_controlled = [kp > 0 for kp in motors["kp"]]
    repair = (
        f"Multiplied the gains by {factor}, as the standing check failed. "
        "Check that your drivers accept them: many are limited to kp 500 and kd 5."
    )
    return replace(
        description,
        motors_section=motors | gains,
        is_estimated=description.is_estimated | dict.fromkeys(gains, is_position_controlled),
        repairs=[*description.repairs, repair],
    )


def _generate_candidates(description: RobotDescription, overrides: Table) -> Iterator[tuple[RobotDescription, Table]]:
    """Yield variants of the arguments for the standing check, in the order of preference.

    Light shanks under a heavy base need a shorter timestep, and long legs in a narrow stance need higher gains.
    """
    gain_factors = () if description.servo_settings else _GAIN_FACTORS  # a servo's gains are fixed
    for candidate in (description, *(_scale_gains(description, factor) for factor in gain_factors)):
        if not description.needs_short_timestep:
            yield candidate, overrides
        yield candidate, overrides | {"physics": {"timestep_s": _SHORT_TIMESTEP_S}}


def _select_stable_candidate(description: RobotDescription, overrides: Table) -> tuple[RobotDescription, Table]:
    """Return the first variant of the arguments that passes the standing check, or else the arguments."""
    for candidate in _generate_candidates(description, overrides):
        if can_stand(_build_config(*candidate)):
            return candidate
    return description, overrides


def _add_task_sections(overrides: Table, config: Config) -> Table:
    """Return `overrides` with the reward and terrain keys that depend on the resolved `config`."""
    overrides = dict(overrides)
    morphology = config.robot_spec.morphology
    if morphology.has_gait and not morphology.requires_balance and config.reward_weights.get("stand_still"):
        overrides["rewards"] = {"standing_offset": _STANDING_OFFSET_WEIGHT}
    if terrain := config.terrain:
        if terrain.file:
            load_height_map(terrain)  # raises before anything is written if the file is invalid
        keys = [DIFFICULTY_KEYS[terrain_type] for terrain_type in terrain.kinds if terrain_type in DIFFICULTY_KEYS]
        overrides["terrain"] = overrides.get("terrain", {}) | {key: getattr(terrain, key) for key in keys}
    return overrides


def import_robot(
    file: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    terrain: str | os.PathLike[str] = "flat",
    preset: str | None = None,
    forward: str | None = None,
    up: str | None = None,
    knees: str | None = None,
    motors: str = "pd",
    xacro_arguments: Mapping[str, str] | None = None,
) -> Imported:
    """Convert a URDF, xacro or MJCF file into a config for `train`, and a simplified model in the same directory.

    Args:
        file: The robot's URDF, xacro or MJCF file. It is only read.
        out: The path of the config. Neither it nor the model's file may exist.
        terrain: "flat", "rough", one terrain type such as "stairs", or the path of a height map or a mesh.
        preset: The preset to scale to the robot. The default depends on its morphology and on `terrain`.
        forward: The axis of the file's base frame that points forward, such as "-y". By default it is detected.
        up: The axis that points up. By default it is detected.
        knees: Where the knees point if the joint limits allow both: "backward", "forward", "inward" or "outward".
        motors: "pd" for drivers that take gains and measure the velocity, or "servo" for hobby servos.
        xacro_arguments: The values of a xacro file's `<xacro:arg>` elements, by name.

    Raises:
        RobotFileError: The file is invalid, or its robot is not supported.
        ConfigError: An option is invalid, or the robot fails the standing check. In the latter case both files
            have been written, so that the config can be corrected.
    """
    robot_path, config_path, terrain = Path(file), validate_new_config_path(out), str(terrain)
    _validate_options(terrain, preset, knees, motors)
    forward_axis, up_axis = _parse_axis("--forward", forward), _parse_axis("--up", up)
    try:
        description = convert_robot_file(robot_path, forward_axis, up_axis, knees, xacro_arguments, motors == "servo")
    except RobotFileError as error:
        raise RobotFileError(f"{robot_path} {error}") from None

    profile, model_path = description.profile, get_model_path(config_path)
    request = TaskRequest(terrain, preset, profile.reference_robot_name, description.model_section["foot_radius_m"][0])
    overrides = profile.select_task(request) | {"model": {"file": model_path.name}}
    description, overrides = _select_stable_candidate(description, overrides)
    config = _build_config(description, overrides)
    config_text = format_config(description, _add_task_sections(overrides, config), config, robot_path.name)
    write_atomically(model_path, description.xml.encode())
    write_atomically(config_path, config_text.encode(errors="replace"))

    config = load_config(config_path)
    try:
        check_standing(config)
    except ConfigError as error:
        raise ConfigError(f"{error} Correct {config_path}; `surefoot train` repeats this check.") from None
    return Imported(config_path, model_path, config, summarise_import(description, config), description.repairs)
