"""Formats the short, commented config of an imported robot."""

import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import tomlkit

from surefoot.config.schema import Config
from surefoot.importer.pipeline import RobotDescription

_LINE_WIDTH = 120
_MAX_MOTOR_COLUMN_COUNT = 8
_KEY_COMMENTS = {
    "preset": "the keys below depend on it; to change it, import again with --preset",
    "mass_kg": "enter the measured mass; the difference is added to the base",
    "leg_length_m": "range of the distance from hip to axle",
    "mirror_sign": "right = this × left",
    "held": "a PD loop holds the stance angle, and the policy does not move the joint",
    "speed_rad_s": "no-load speed",
    "delay_s": "until a servo responds; it is added to randomisation.latency_s",
    "kp": "N m/rad",
    "kd": "N m s/rad",
    "action_scale": "per unit of policy output: rad; for wheels, rad/s with kd or else N m",
    "forward_velocity": "these ranges depend on motors.speed_rad_s as imported; revise them if you change it",
    "standing_offset": "keeps the base above the feet at zero command",
    "timestep_s": "shorter than the preset's, as the legs are light",
    "base_velocity": "true if the robot has a state estimator",
    "latency_s": "from a sensor reading to its action at the motors",
}


def _format_value(value: Any) -> str:
    return tomlkit.item(value).as_string()


def _format_comment(text: str) -> list[str]:
    return textwrap.wrap(text, _LINE_WIDTH, initial_indent="# ", subsequent_indent="#   ", break_on_hyphens=False)


def _format_entry(key: str, value_text: str, is_estimated: Sequence[bool], key_width: int = 0) -> str:
    """Return `key = value` with the key's comment. `is_estimated` says which columns to mark as GUESSED."""
    comments = []
    if any(is_estimated):
        columns = ", ".join(str(column) for column, is_marked in enumerate(is_estimated, 1) if is_marked)
        comments.append("GUESSED" if all(is_estimated) else f"GUESSED in columns {columns}")
    if key in _KEY_COMMENTS:
        comments.append(_KEY_COMMENTS[key])
    entry = f"{key.ljust(key_width)} = {value_text}"
    return f"{entry}  # {'; '.join(comments)}" if comments else entry


def _format_entries(values: Mapping[str, Any], is_estimated: Mapping[str, Sequence[bool]]) -> list[str]:
    return [_format_entry(key, _format_value(value), is_estimated.get(key, [])) for key, value in values.items()]


def _format_section(name: str, values: Mapping[str, Any], is_estimated: Mapping[str, Sequence[bool]]) -> list[str]:
    return ["", f"[{name}]", *_format_entries(values, is_estimated)]


def _format_motor_cells(description: RobotDescription) -> dict[str, list[str]]:
    return {key: list(map(_format_value, row)) for key, row in description.motors_section.items()}


def _format_long_motor_arrays(description: RobotDescription) -> list[str]:
    """Return the entries of `[motors]`, with each value on a line that names its left joint."""
    lines, names = [], description.motors_section["left"]
    for key, cells in _format_motor_cells(description).items():
        is_estimated = description.is_estimated.get(key, [False] * len(cells))
        lines.append(_format_entry(key, "[", []))
        for cell, name, is_marked in zip(cells, names, is_estimated, strict=True):
            comment = f"  # {_format_value(name)[1:-1]}{'; GUESSED' if is_marked else ''}"
            lines.append(f"    {cell},{'' if key in ('left', 'right') else comment}")
        lines.append("]")
    return lines


def format_motor_table(description: RobotDescription) -> list[str]:
    """Return `[motors]` for the terminal. With many motors it has a row for each pair, and marks estimates with *."""
    if len(description.motors_section["left"]) <= _MAX_MOTOR_COLUMN_COUNT:
        return _format_motor_rows(description)
    columns = []
    for key, cells in _format_motor_cells(description).items():
        is_estimated = description.is_estimated.get(key, [False] * len(cells))
        column = [key, *(cell + "*" * is_marked for cell, is_marked in zip(cells, is_estimated, strict=True))]
        if key not in ("right", "mirror_sign"):
            columns.append([cell.ljust(max(map(len, column))) for cell in column])
    return [*("  ".join(row).rstrip() for row in zip(*columns, strict=True)), "* GUESSED"]


def _format_motor_rows(description: RobotDescription) -> list[str]:
    """Return the entries of `[motors]`, with their columns aligned if there are few."""
    if len(description.motors_section["left"]) > _MAX_MOTOR_COLUMN_COUNT:
        return _format_long_motor_arrays(description)
    cells_by_key = _format_motor_cells(description)
    key_width = max(map(len, cells_by_key))
    column_widths = [max(map(len, column)) for column in zip(*cells_by_key.values(), strict=True)]
    rows = []
    for key, cells in cells_by_key.items():
        value_text = f"[{', '.join(map(str.rjust, cells, column_widths, strict=True))}]"
        rows.append(_format_entry(key, value_text, description.is_estimated.get(key, []), key_width))
    return rows


def format_config(description: RobotDescription, overrides: Mapping[str, Any], config: Config, source_name: str) -> str:
    """Return the TOML text of the config.

    Args:
        description: The robot.
        overrides: The preset, the model's file name, and any `rewards`, `terrain` or `physics` sections to write.
        config: The resolved config. It supplies the values of the keys that users most often change.
        source_name: The name of the robot's file.
    """
    assert config.randomisation
    sections: dict[str, Mapping[str, Any]] = {"commands": config.commands.ranges}
    if config.active_gait:
        sections["gait"] = {"swing_height_m": config.active_gait.swing_height_m}
    sections |= {name: overrides[name] for name in ("rewards", "terrain", "physics") if name in overrides}
    sections["controller"] = {"base_velocity": config.controller.base_velocity}
    sections["randomisation"] = {"latency_s": config.randomisation.latency_s}

    lines = [
        *_format_comment(f"Imported from {source_name}. Check these values, especially those marked GUESSED."),
        "# `surefoot show` prints all other keys, which are the preset's, scaled to this robot's size.",
        f"robot = {_format_value(description.name)}",
        _format_entry("preset", _format_value(overrides["preset"]), []),
        *_format_section("model", overrides["model"] | description.model_section, description.is_estimated),
        "",
        "[motors]",
        "# One value for each left–right pair, or one number for all. Values are at the joint, after any gearbox.",
        *_format_entries(description.servo_settings, description.is_estimated),
        *_format_motor_rows(description),
    ]
    for name, values in sections.items():
        lines += _format_section(name, values, {})
    lines += ["", "# Repairs, which apply to the generated model and not to your file:"]
    for repair in description.repairs:
        lines += _format_comment(repair)
    return "\n".join(lines) + "\n"
