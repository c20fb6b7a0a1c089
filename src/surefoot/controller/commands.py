"""The columns of a controller's command vector."""

from collections.abc import Iterable, Mapping, Sequence

from surefoot.core.arrays import Array, as_index
from surefoot.core.command_spec import VELOCITY_COMMANDS, CommandSpec
from surefoot.core.symmetry import Mirror
from surefoot.errors import ConfigError

type CommandRanges = Mapping[str, tuple[float, float]]


class CommandLayout:
    """Looks up the elements of a command of shape (batch, len(specs)) by name."""

    def __init__(self, specs: Sequence[CommandSpec]) -> None:
        self.specs = tuple(specs)
        self.names = tuple(spec.name for spec in specs)
        if len(set(self.names)) < len(self.names):
            raise ConfigError(f"The command names {', '.join(self.names)} contain a duplicate.")
        self.velocity_names = tuple(spec.name for spec in VELOCITY_COMMANDS if spec.name in self.names)
        """The commands that move the robot over the ground."""

    def get_indices(self, names: Iterable[str]) -> tuple[int, ...]:
        """Return the column of each of `names`."""
        return tuple(self.names.index(name) for name in names)

    def select_columns(self, command: Array, *names: str) -> Array:
        """Return the elements `names` of `command`, shape (batch, len(names))."""
        return command[:, as_index(self.get_indices(names))]

    def build_mirror(self, names: Iterable[str]) -> Mirror:
        """Return the left-right reflection of the elements `names`."""
        return Mirror.from_signs(*(self.specs[index].mirror_sign for index in self.get_indices(names)))
