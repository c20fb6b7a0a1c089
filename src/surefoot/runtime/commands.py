"""Clamps the operator's command to the trained range, and applies each element's behaviour on timeout."""

import math
from collections.abc import Mapping

import numpy as np

from surefoot.core.command_spec import VELOCITY_COMMANDS
from surefoot.errors import ConfigError, format_unknown_name
from surefoot.runtime.controller_file import CallableController
from surefoot.runtime.guards import Guards, to_microseconds
from surefoot.runtime.signals import format_label


class CommandFilter:
    """Holds the latest command for `controller`, following its `command_specs`.

    Arrays have shape (commands,), in the order of `names`. Times are in microseconds.
    """

    def __init__(self, controller: CallableController, guards: Guards) -> None:
        self.names = list(controller.inputs["command"])
        specs_by_name = {spec.name: spec for spec in controller.command_specs}
        self.specs = [specs_by_name[name] for name in self.names]
        self._timeout_us = to_microseconds(guards.command_timeout_s)
        self._ramp_us = to_microseconds(guards.command_ramp_s)

        ranges = np.array([controller.metadata["ranges"]["command"][name] for name in self.names], np.float32)
        self.low, self.high = ranges.reshape(-1, 2).T
        self.is_ramped = np.array([spec.on_timeout == "neutral" for spec in self.specs], bool)
        """Whether each element ramps to its neutral value on timeout. The others keep their latest value."""
        neutral = np.array(
            [spec.get_neutral_value(low, high) for spec, (low, high) in zip(self.specs, ranges, strict=True)],
            np.float32,
        )
        velocity_names = [spec.name for spec in VELOCITY_COMMANDS]
        is_velocity = np.array([name in velocity_names for name in self.names], bool)
        self.neutral_command = np.where(is_velocity, neutral, np.clip(neutral, self.low, self.high))
        """The command before any is set. Velocities are zero; other elements are clipped to their trained range."""
        if controller.metadata.get("trained_to_stand"):  # so that clamping never increases a commanded speed
            self.low = np.minimum(self.low, self.neutral_command)
            self.high = np.maximum(self.high, self.neutral_command)
        self.is_neutral_trained = bool(np.all((self.low <= self.neutral_command) & (self.neutral_command <= self.high)))
        """Whether the controller can follow the command that a timeout leads to."""
        # The command and its time are one attribute, so that another thread replaces both atomically.
        self._latest = self.neutral_command, -math.inf

    def validate_names(self, values: Mapping[str, float]) -> None:
        """Raise ConfigError if a key of `values` is not one of the controller's commands."""
        for name in values:
            if name not in self.names:
                raise ConfigError(format_unknown_name("command", name, self.names))

    def set_command(self, values: Mapping[str, float], now_us: int) -> None:
        """Store `values`, clamped to the trained range. They are ignored if any is not finite.

        An omitted element takes the value that it would reach on timeout.
        """
        defaults = np.where(self.is_ramped, self.neutral_command, self._latest[0]).tolist()
        command = [float(values.get(name, default)) for name, default in zip(self.names, defaults, strict=True)]
        if all(map(math.isfinite, command)):
            self._latest = np.minimum(np.maximum(command, self.low), self.high).astype(np.float32), now_us

    def force_timeout(self, now_us: int) -> None:
        """Make the latest command time out at `now_us`, unless it already has."""
        command, command_time_us = self._latest
        self._latest = command, min(command_time_us, now_us - self._timeout_us)

    def get_command(self, now_us: int) -> tuple[np.ndarray, bool]:
        """Return the command for the controller at `now_us`, and whether it has timed out."""
        command, command_time_us = self._latest
        overdue_us = now_us - command_time_us - self._timeout_us
        if overdue_us <= 0:
            return command, False
        remaining_fraction = max(1 - overdue_us / self._ramp_us, 0)
        ramped_command = self.neutral_command + remaining_fraction * (command - self.neutral_command)
        return np.where(self.is_ramped, ramped_command, command), True

    def describe_commands(self) -> list[str]:
        """Return a line for each element, with its name, unit, range and behaviour on timeout."""
        lines = []
        for spec, low, high, neutral in zip(self.specs, self.low, self.high, self.neutral_command, strict=True):
            if spec.on_timeout == "neutral":
                behaviour = f"ramps to {neutral:g} on timeout"
            else:
                behaviour = f"starts at {neutral:g}, and is held on timeout"
            lines.append(f"{format_label(spec.name, spec.unit)}: {low:g} to {high:g}; {behaviour}")
        return lines
