"""The time series that a simulation records, from which all metrics are computed."""

import math
from dataclasses import dataclass, field
from typing import Any, Self

import jax
import numpy as np

from surefoot.core.arrays import Array
from surefoot.core.command_spec import FORWARD_VELOCITY, SIDEWAYS_VELOCITY, CommandSpec


@jax.tree_util.register_dataclass
@dataclass(frozen=True, kw_only=True, eq=False)
class Trajectories:
    """A batch of recorded episodes. Arrays have shape (samples, episodes, ...), or (episodes, ...) for one sample.

    Sample i is taken at (i + 1) * `period_s`, at the end of a control period.
    """

    period_s: float = field(metadata={"static": True})
    command_specs: tuple[CommandSpec, ...] = field(default=(), metadata={"static": True})
    """The columns of `command` and `true_value`."""
    stride_s: float | None = field(default=None, metadata={"static": True})
    """If set, tracking errors are averaged over whole strides of this duration, and not over half seconds."""
    fallen: Array
    """True from a fall or a diverged simulation onward."""
    command: Array = None
    true_value: Array = None
    """The measured counterpart of each command element."""
    action: Array = None
    qpos: Array = None
    """MuJoCo's position vector: base position, base orientation, joint angles."""
    roll_rad: Array = None
    """The base's roll relative to gravity."""
    foot_position_m: Array = None
    """Foot centres in the world frame."""
    foot_height_m: Array = None
    """The height of each sole above the terrain."""
    foot_contact: Array = None
    non_foot_contact: Array = None
    """A part other than a foot touches the ground."""
    self_contact: Array = None
    """Two parts of the robot touch. None if the engine does not simulate self-collision."""
    torque_nm: Array = None
    power_w: Array = None
    """The mechanical power of each motor."""
    saturated: Array = None
    """Each motor is at its torque limit or on its torque-speed curve."""
    metric_values: dict[str, Array] = field(default_factory=dict)
    """The value of each metric term, by name."""
    recorder_output: Any = None
    """The pytree that the scenario's `recorder` returns."""

    @property
    def command_names(self) -> tuple[str, ...]:
        """The name of each of `command_specs`."""
        return tuple(spec.name for spec in self.command_specs)

    @property
    def times_s(self) -> np.ndarray:
        """The time of each sample."""
        return self.period_s * np.arange(1, len(self.fallen) + 1)

    @property
    def has_fallen(self) -> np.ndarray:
        """Whether the robot fell at any time, shape (episodes,)."""
        return np.asarray(self.fallen[-1])

    @property
    def linear_velocity_names(self) -> tuple[str, ...]:
        """The command elements that are components of the horizontal velocity."""
        return tuple(spec.name for spec in (FORWARD_VELOCITY, SIDEWAYS_VELOCITY) if spec.name in self.command_names)

    def get_command(self, name: str) -> np.ndarray:
        """Return the commanded value of the element `name`, shape (samples, episodes)."""
        return np.asarray(self.command[..., self.command_names.index(name)])

    def get_true_value(self, name: str) -> np.ndarray:
        """Return the true value of the command element `name`, shape (samples, episodes)."""
        return np.asarray(self.true_value[..., self.command_names.index(name)])

    def get_sample_index(self, start_s: float) -> int:
        """Return the first sample whose period starts at or after `start_s`. A negative time counts from the end."""
        return math.ceil(start_s / self.period_s - 1e-6)

    def select_episodes(self, episode_indices: np.ndarray | slice) -> Self:
        """Return the episodes that an index array, a mask or a slice selects."""
        selected: Self = jax.tree.map(lambda series: series[:, episode_indices], self)
        return selected

    def select_samples(self, sample_indices: slice) -> Self:
        """Return a time interval of all episodes."""
        selected: Self = jax.tree.map(lambda series: series[sample_indices], self)
        return selected
