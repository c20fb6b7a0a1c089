"""The `[commands]` and `[episode]` config sections."""

import math
from collections.abc import Mapping
from dataclasses import replace
from types import MappingProxyType
from typing import Annotated, Any, NamedTuple, Self

from pydantic import AfterValidator, ConfigDict, Field, Strict, model_validator
from pydantic_core import PydanticKnownError

from surefoot.core.command_spec import BUILT_IN_COMMANDS, FORWARD_VELOCITY, VELOCITY_COMMANDS, YAW_RATE
from surefoot.core.registry import TermParameters
from surefoot.core.settings import (
    NEEDS_LEG_LENGTH,
    NEEDS_RIGID_BODY,
    NonNegative,
    Probability,
    Range,
    Requires,
    Settings,
)

VELOCITY_NAMES = tuple(spec.name for spec in VELOCITY_COMMANDS)
"""The commands that the sampling modes and the margin apply to."""

_Velocity = Annotated[float, Field(ge=-20, le=20)]
_RangeMultiple = Annotated[float, Field(gt=0, le=20)]
_WIDE_SHARE_COMMAND_NAMES = (FORWARD_VELOCITY.name, YAW_RATE.name)
_LATERAL_COMMAND_NAMES = tuple(name for name in VELOCITY_NAMES if name != FORWARD_VELOCITY.name)
_WIDEN_RANGE = "Widen a range in [commands]"


def _get_command_names(context: Any) -> tuple[str, ...]:
    return (*context.robot.command_names, *context.commands.user_ranges)


NEEDS_BODY_SHAPES = Requires(
    lambda context: context.has_body_shapes,
    "physics.collisions leaves only the feet or wheels to touch the ground",
    'Set physics.collisions = "all"',
)
# With only the feet colliding, `stop_on_touch = false` still lowers the base height that counts as a fall.
_NEEDS_SHAPES_IF_STOP_ON_TOUCH = replace(
    NEEDS_BODY_SHAPES, predicate=lambda context: not context.episode.stop_on_touch or context.has_body_shapes
)
_NEEDS_VELOCITY = Requires(
    lambda context: context.commands.has_nonzero(*VELOCITY_NAMES), "every commanded speed is 0", _WIDEN_RANGE
)
_NEEDS_VELOCITY_RANGE = Requires(
    lambda context: context.commands.has_width(*VELOCITY_NAMES), "every commanded speed is a single value", _WIDEN_RANGE
)
_NEEDS_RANGE = Requires(
    lambda context: context.commands.has_width(*_get_command_names(context)),
    "every command is a single value",
    _WIDEN_RANGE,
)
_NEEDS_VARYING_COMMAND = Requires(
    lambda context: context.commands.has_variation(_get_command_names(context)),
    "every sampled command is the same",
    _WIDEN_RANGE,
)
_NEEDS_TURNING_OR_REVERSING = Requires(
    lambda context: context.commands.is_changed_by_ahead_share, "every command is already straight ahead", _WIDEN_RANGE
)
_NEEDS_TURNING = Requires(
    lambda context: context.commands.has_nonzero(*_LATERAL_COMMAND_NAMES), "every command is straight", _WIDEN_RANGE
)
_NEEDS_FORWARD_OR_YAW = Requires(
    lambda context: context.commands.has_nonzero(*_WIDE_SHARE_COMMAND_NAMES),
    "commands.forward_velocity and commands.yaw_rate are 0",
    _WIDEN_RANGE,
)
_NEEDS_WIDE_SHARE = Requires(
    lambda context: context.commands.wide_share, "commands.wide_share is 0", "Raise commands.wide_share"
)


def _validate_range(value: Any) -> tuple[float, float]:
    is_pair = isinstance(value, list | tuple) and len(value) == 2
    is_numeric = is_pair and all(type(bound) in (int, float) and math.isfinite(bound) for bound in value)
    if not is_numeric or value[0] > value[1]:
        raise ValueError(f"got {value!r}; expected a range [low, high] of finite numbers, with low at most high")
    return float(value[0]), float(value[1])


def _convert_tuples_to_lists(table: Mapping[str, Any]) -> dict[str, Any]:
    """Return `table` as it is after a round trip through TOML or JSON, so that a stored config compares equal."""
    return {key: list(value) if isinstance(value, tuple) else value for key, value in table.items()}


def _validate_user_command(value: Any) -> Any:
    """Validate a key of `[commands]` that is not a field: a range, or a table with `range` and term parameters."""
    if isinstance(value, list | tuple):
        return _validate_range(value)
    if not isinstance(value, dict):
        raise PydanticKnownError("extra_forbidden")  # most likely a misspelt setting
    if "range" not in value:
        raise ValueError("a command's table needs range = [low, high]")
    return _convert_tuples_to_lists(value | {"range": _validate_range(value["range"])})


def _validate_ending(value: Any) -> Any:
    """Validate an entry of `episode.endings`: a name, or a table with `name` and term parameters."""
    if isinstance(value, str):
        return value
    if not (isinstance(value, dict) and isinstance(value.get("name"), str)):
        raise ValueError(f'got {value!r}; expected a name, or a table such as {{name = "NAME", parameter = 1.0}}')
    return _convert_tuples_to_lists(value)


class CommandSettings(Settings):
    """The distribution of commands in training. Each range is [low, high]."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, Annotated[Any, AfterValidator(_validate_user_command)]] = Field(init=False)  # type: ignore[bad-override]

    forward_velocity: Range[_Velocity]
    """In m/s, along the heading."""
    sideways_velocity: Range[_Velocity] | None = None
    """In m/s, positive to the left."""
    yaw_rate: Range[_Velocity]
    """In rad/s, positive to the left."""
    height: Annotated[Range[float] | None, NEEDS_LEG_LENGTH] = None
    """Hip-to-axle distance in m, averaged over both legs."""
    mean_hold_s: Annotated[float, _NEEDS_VARYING_COMMAND] = Field(default=3.0, ge=0)
    """Mean time until the command is resampled; 0 keeps one command for the whole episode."""
    still_share: Annotated[Probability, _NEEDS_VELOCITY] = 0.1
    """Probability that all commanded velocities are zero."""
    slow_share: Annotated[Probability, _NEEDS_VELOCITY] = 0.15
    """Probability that the commanded velocities are scaled by a quarter."""
    ahead_share: Annotated[Probability, _NEEDS_TURNING_OR_REVERSING] = 0.0
    """Probability of a forward command: never backward, with the sideways velocity and yaw rate scaled by a quarter."""
    straight_share: Annotated[Probability, _NEEDS_TURNING] = 0.0
    """Probability that the sideways velocity and the yaw rate are zero. A wheeled quadruped then does not step."""
    edge_share: Annotated[float, _NEEDS_RANGE] = Field(default=0.23, ge=0, le=0.9)
    """Probability that an element lies at an end of its range, where tracking is most difficult."""
    margin: Annotated[Probability, _NEEDS_VELOCITY_RANGE] = 0.0
    """Training widens each velocity range by this fraction of its width, half at each end. Evaluation does not."""
    wide_share: Annotated[Probability, _NEEDS_FORWARD_OR_YAW] = 0.0
    """Probability of sampling from the larger region that wide_reach defines. Evaluation does not use it."""
    wide_reach: Annotated[
        tuple[_RangeMultiple, _RangeMultiple], Strict(False), _NEEDS_FORWARD_OR_YAW, _NEEDS_WIDE_SHARE
    ] = (2.0, 2.0)
    """That region is a diamond with vertices at these multiples of the forward and yaw ranges, margin included."""

    @property
    def user_ranges(self) -> dict[str, tuple[float, float]]:
        """The ranges of the user-defined commands, in config order."""
        return {
            name: tuple(value["range"]) if isinstance(value, dict) else value
            for name, value in self.__pydantic_extra__.items()
        }

    @property
    def term_parameters(self) -> dict[str, dict[str, Any]]:
        """The parameters that the config sets for each user-defined command."""
        return {
            name: {key: entry for key, entry in value.items() if key != "range"} if isinstance(value, dict) else {}
            for name, value in self.__pydantic_extra__.items()
        }

    @property
    def ranges(self) -> dict[str, tuple[float, float]]:
        """The ranges that are set, in the order of the command vector: built-in commands, then user-defined ones."""
        built_in_ranges = {name: bounds for name in BUILT_IN_COMMANDS if (bounds := getattr(self, name))}
        return built_in_ranges | self.user_ranges

    @property
    def sampled_ranges(self) -> dict[str, tuple[float, float]]:
        """`ranges`, with `margin` applied to the velocities. Other commands may be at their physical limits."""
        ranges = {}
        for name, (low, high) in self.ranges.items():
            extension = self.margin * (high - low) / 2 if name in VELOCITY_NAMES else 0.0
            ranges[name] = (low - extension, high + extension)
        return ranges

    def has_nonzero(self, *names: str) -> bool:
        """Return whether any of the ranges `names` holds a value other than 0."""
        return any(any(bounds) for name, bounds in self.ranges.items() if name in names)

    def has_width(self, *names: str) -> bool:
        """Return whether any of the ranges `names` holds more than one value."""
        return any(low < high for name, (low, high) in self.ranges.items() if name in names)

    def has_variation(self, names: tuple[str, ...]) -> bool:
        """Return whether two samples of a command with the elements `names` can differ."""
        is_scaled = (self.still_share or self.slow_share) and self.has_nonzero(*VELOCITY_NAMES)
        is_widened = self.wide_share and self.has_nonzero(*_WIDE_SHARE_COMMAND_NAMES)
        has_forward_mode = self.ahead_share and self.is_changed_by_ahead_share
        has_straight_mode = self.straight_share and self.has_nonzero(*_LATERAL_COMMAND_NAMES)
        return bool(self.has_width(*names) or is_scaled or is_widened or has_forward_mode or has_straight_mode)

    @property
    def can_be_zero(self) -> bool:
        """Whether all commanded velocities are zero with nonzero probability."""
        return self.still_share > 0 or not self.has_nonzero(*VELOCITY_NAMES)

    @property
    def is_changed_by_ahead_share(self) -> bool:
        """Whether a command can be backward, sideways or turning."""
        return self.sampled_ranges[FORWARD_VELOCITY.name][0] < 0 or self.has_nonzero(*_LATERAL_COMMAND_NAMES)

    @model_validator(mode="after")
    def _validate_probability_sum(self) -> Self:
        if self.still_share + self.slow_share + self.ahead_share + self.straight_share + self.wide_share > 1 + 1e-9:
            raise ValueError("The still, slow, ahead, straight and wide shares must add up to at most 1.")
        return self


class EpisodeSettings(Settings):
    """An episode ends at a fall, at a success, or at its time limit."""

    duration_s: float = Field(default=8.0, ge=0.1, le=3600)
    """The time limit. It truncates the episode, so the learner bootstraps the value of the last state."""
    success_error: NonNegative = 0.0
    """For balancing robots: end the episode as a success once the error is below this and steady; 0 disables it."""
    floor_reward: bool = True
    """Clip each step's reward below at zero, and give zero at a fall, so that falling never avoids penalties."""
    stop_on_touch: Annotated[bool, NEEDS_RIGID_BODY, _NEEDS_SHAPES_IF_STOP_ON_TOUCH] = True
    """Ground contact of any part but a foot is a fall. If false, only base contact is; see rewards.touch."""
    endings: Annotated[tuple[Annotated[Any, AfterValidator(_validate_ending)], ...], Strict(False)] = ()
    """Further terminations that count as a fall, registered with `surefoot.ending`: names, or tables with `name`."""
    corridor_m: NonNegative = 0.0
    """A lateral distance greater than this from the line of the initial heading is a fall; 0 disables it."""
    new_ground_only: bool = False
    """Give a positive reward only at steps that exceed the episode's maximum distance along that line."""

    @property
    def _ending_tables(self) -> list[dict[str, Any]]:
        return [{"name": entry} if isinstance(entry, str) else entry for entry in self.endings]

    @property
    def ending_parameters(self) -> dict[str, dict[str, Any]]:
        """The parameters that the config sets for each of `endings`, by name."""
        return {
            table["name"]: {key: value for key, value in table.items() if key != "name"}
            for table in self._ending_tables
        }

    @model_validator(mode="after")
    def _validate_unique_endings(self) -> Self:
        first_tables: dict[str, dict[str, Any]] = {}
        for table in self._ending_tables:
            if first_tables.setdefault(table["name"], table) != table:
                raise ValueError(f"endings lists {table['name']} twice, with different parameters. Keep one.")
        return self


class TaskSettings(NamedTuple):
    """The parts of a config that define a task."""

    commands: CommandSettings
    episode: EpisodeSettings
    reward_weights: Mapping[str, float]
    reward_parameters: Mapping[str, TermParameters] = MappingProxyType({})
    """The parameters that the config sets, by reward name."""
    reset_parameters: Mapping[str, TermParameters] = MappingProxyType({})
    """The parameters of each enabled reset term, by name, in the order of application."""
