"""The keys and sliders that the page offers for a controller's commands."""

from typing import Any, NamedTuple

from surefoot.evaluation.command_space import CommandSpace


class KeyBinding(NamedTuple):
    """The keys that move a command element towards its bounds, as values of JavaScript's `KeyboardEvent.code`."""

    label: str
    increase_codes: tuple[str, ...]
    decrease_codes: tuple[str, ...]
    hint_keys: str
    """The letters that the page shows beside the label."""


KEY_BINDINGS = {
    "forward_velocity": KeyBinding("forward, backward", ("KeyW", "ArrowUp"), ("KeyS", "ArrowDown"), "WS"),
    "yaw_rate": KeyBinding("turn", ("KeyA", "ArrowLeft"), ("KeyD", "ArrowRight"), "AD"),
    "sideways_velocity": KeyBinding("move sideways", ("KeyQ",), ("KeyE",), "QE"),
    "height": KeyBinding("lower, raise", ("KeyE",), ("KeyQ",), "QE"),
}
"""By command name, in order of priority."""


def select_key_bindings(command_space: CommandSpace) -> dict[str, KeyBinding]:
    """Return the bindings of the elements of `command_space`. Of two that have a key in common, the first is kept."""
    bindings = {}
    used_codes: set[str] = set()
    for name, binding in KEY_BINDINGS.items():
        codes = {*binding.increase_codes, *binding.decrease_codes}
        if name in command_space.names and used_codes.isdisjoint(codes):
            bindings[name] = binding
            used_codes |= codes
    return bindings


def describe_sliders(command_space: CommandSpace) -> list[dict[str, Any]]:
    """Return the name, label, unit, range and initial value of a slider for each element without keys."""
    key_bindings = select_key_bindings(command_space)
    initial_command = command_space.interpolate({})
    sliders = []
    for spec, initial_value in zip(command_space.specs, initial_command.tolist(), strict=True):
        if spec.name in key_bindings:
            continue
        low, high = command_space.ranges[spec.name]
        label = spec.name.replace("_", " ").capitalize()
        sliders.append(
            {"name": spec.name, "label": label, "unit": spec.unit, "low": low, "high": high, "value": initial_value}
        )
    return sliders
