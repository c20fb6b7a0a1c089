"""The units of a controller file's inputs and outputs."""

from collections.abc import Iterable

from surefoot.core.command_spec import BUILT_IN_COMMANDS, CommandSpec

UNITS = {name: spec.unit for name, spec in BUILT_IN_COMMANDS.items()} | {
    "pitch_rate": "rad/s",
    "pitch": "rad",
    "angular_velocity": "rad/s",
    "linear_velocity": "m/s",
    "acceleration": "m/s²",
    "joint_position": "rad",
    "joint_velocity": "rad/s",
    "height_scan": "m",
}
"""The unit of each built-in command, element of `segway_state` and sensor signal that is not dimensionless."""
ACTION_UNITS = {"position": "rad", "velocity": "rad/s", "torque": "N m"}
"""The unit of an action, by motor mode."""
SCAN_SIGNALS = ("height_scan", "ray_fraction")
"""The signals that have an element for each point or ray of a terrain sensor."""


def get_unit(name: str, element: str, command_specs: Iterable[CommandSpec] = ()) -> str:
    """Return the unit of `element` of the input `name`, or "" if it is dimensionless or unknown.

    The unit of a user-defined command is known only if `command_specs` includes it.
    """
    if name == "command":
        specs = BUILT_IN_COMMANDS | {spec.name: spec for spec in command_specs}
        return specs[element].unit if element in specs else ""
    return UNITS.get(element if name == "segway_state" else name, "")


def format_label(name: str, unit: str) -> str:
    """Return "name (unit)", or only `name` if `unit` is empty."""
    return f"{name} ({unit})" if unit else name
