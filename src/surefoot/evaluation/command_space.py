"""The elements of a command vector with their trained ranges, addressed by name."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from surefoot.core.command_spec import CommandSpec

type CommandRanges = Mapping[str, tuple[float, float]]
"""(low, high) by command name."""


@dataclass(frozen=True)
class CommandSpace:
    """The commands that a controller accepts. The last axis of a command array follows the order of `specs`."""

    specs: tuple[CommandSpec, ...]
    ranges: CommandRanges

    @property
    def names(self) -> tuple[str, ...]:
        """The name of each element."""
        return tuple(spec.name for spec in self.specs)

    @property
    def bounds(self) -> np.ndarray:
        """The lower and the upper bounds, shape (2, commands)."""
        return np.array([self.ranges[name] for name in self.names]).T

    @property
    def neutral_command(self) -> np.ndarray:
        """The command for a robot at rest, shape (commands,). It may lie outside the bounds."""
        return np.array([spec.get_neutral_value(*self.ranges[spec.name]) for spec in self.specs])

    def get_index(self, name: str) -> int:
        """Return the column of the element `name`."""
        return self.names.index(name)

    def sample_uniform(self, rng: np.random.Generator, *batch_shape: int) -> np.ndarray:
        """Return commands that are uniform within the bounds, shape (*batch_shape, commands)."""
        low, high = self.bounds
        return rng.uniform(low, high, (*batch_shape, len(self.specs)))

    def clip(self, commands: np.ndarray) -> np.ndarray:
        """Return `commands` limited to the bounds."""
        low, high = self.bounds
        return np.asarray(np.clip(commands, low, high))

    def replace_elements(self, commands: np.ndarray, values: Mapping[str, ArrayLike]) -> np.ndarray:
        """Return a copy of `commands` in which each element named in `values` has that value."""
        result = commands.copy()
        for name, value in values.items():
            result[..., self.get_index(name)] = value
        return result

    def reset_to_neutral(self, commands: np.ndarray) -> np.ndarray:
        """Return `commands` for a robot at rest. An element without a fixed neutral value, such as height, is kept."""
        neutral_values = {spec.name: spec.neutral_value for spec in self.specs if spec.neutral_value is not None}
        return self.replace_elements(commands, neutral_values)

    def interpolate(self, fractions: Mapping[str, float]) -> np.ndarray:
        """Return the command at which each element is neutral for 0, at its upper bound for 1 and its lower for -1.

        An element that `fractions` omits is neutral. Names that are not in this space are ignored.
        """
        fraction = np.array([fractions.get(name, 0) for name in self.names])
        low, high = self.bounds
        neutral = self.neutral_command
        return self.clip(neutral + np.abs(fraction) * (np.where(fraction > 0, high, low) - neutral))
