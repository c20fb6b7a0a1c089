"""The interfaces of observation terms and action terms, and the data that they are given."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np

from surefoot.controller.action_space import ActionSpace
from surefoot.controller.commands import CommandLayout
from surefoot.controller.gait import Gait
from surefoot.controller.ray_layout import RayLayout
from surefoot.controller.settings import ControllerSettings
from surefoot.controller.signals import Signals, SignalSet
from surefoot.core.arrays import Array
from surefoot.core.hyperparameters import Hyperparameters
from surefoot.core.symmetry import Mirror
from surefoot.robots import Robot

type Memory = dict[str, Array]
"""The controller's state between calls, by the names in `memory_keys`. Each entry has shape (batch, n)."""
type HyperparameterValues = Hyperparameters | Mapping[str, Any]
"""Traced arguments of the jitted function in training, or constants in an export."""


@dataclass(frozen=True, kw_only=True)
class TermContext:
    """The argument of a term's constructor: the robot, the settings, and the objects that several terms share."""

    robot: Robot
    settings: ControllerSettings
    ticks_per_period: int
    commands: CommandLayout
    signals: SignalSet
    action_space: ActionSpace
    gait: Gait | None
    ray_layout: RayLayout | None
    lqr_gain: np.ndarray | None

    @property
    def integrated_commands(self) -> tuple[str, ...]:
        """The built-in commands whose actual value the controller can estimate, and whose error it integrates."""
        if self.gait and self.gait.settings.odometry:
            return self.robot.command_names
        return tuple(name for name in self.robot.command_names if name in self.signals.mirrors)

    @property
    def observed_commands(self) -> tuple[str, ...]:
        """The commands in the observation. The "segway" mode omits the height, which the Segway model lacks."""
        if self.settings.observation == "segway":
            return tuple(name for name in self.commands.names if name != "height")
        return self.commands.names


@dataclass(kw_only=True)
class ObservationState:
    """The values of one call of `Controller.compute_observation`. Terms read and assign them sequentially."""

    signals: Signals
    """The filtered and the derived signals."""
    raw_command: jax.Array
    command: jax.Array
    """After any rate limit."""
    memory: Memory
    has_started: jax.Array
    """False in the first call of an episode. Shape (batch, 1)."""
    hyperparameters: HyperparameterValues
    setpoints: dict[str, jax.Array] = field(default_factory=dict)
    """Values of shape (batch, 1) that are tracked in place of the command elements with these names."""


@dataclass(kw_only=True)
class ActionState:
    """The values of one call of `Controller.compute_targets`. Terms read and assign them sequentially."""

    raw_action: jax.Array
    targets: Array
    """For each motor, in rad or N m. They start at the stance, with zero torque."""
    command: jax.Array
    memory: Memory
    hyperparameters: HyperparameterValues


class Term:
    """A part of the controller, with the memory entries and the hyperparameters that it owns."""

    memory_sizes: Mapping[str, int] = {}
    hyperparameters: Mapping[str, Any] = {}
    """Numbers that it reads from `state.hyperparameters`, so that a change needs no recompilation."""

    def update(self, state: ObservationState) -> None:
        """Update its memory from a new reading. Every term is updated before any observation is computed."""


class ObservationTerm(Term, ABC):
    """A block of columns in the network's input."""

    mirror: Mirror
    """The left-right reflection of its columns. Its length is their number."""

    @abstractmethod
    def compute_observation(self, state: ObservationState) -> jax.Array:
        """Return its columns, shape (batch, len(mirror))."""


class ActionTerm(Term, ABC):
    """One stage between the network's output and the motor targets."""

    @abstractmethod
    def apply(self, state: ActionState) -> None:
        """Assign the fields of `state` that this stage changes."""
