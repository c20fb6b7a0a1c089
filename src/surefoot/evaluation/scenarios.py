"""The commands, perturbations and end conditions of a batch of evaluation episodes."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Protocol

import jax
import numpy as np

from surefoot.core.arrays import to_float32
from surefoot.evaluation.perturbations import Perturbation
from surefoot.physics.engine import RobotState

# Separates evaluation's random numbers from those of a training run with the same seed.
_EVALUATION_STREAM_ID = 1

type CommandSchedule = Callable[[float], np.ndarray]
"""Maps a time in seconds to commands of shape (episodes, commands)."""


def create_evaluation_rng(seed: int, *stream_ids: int) -> np.random.Generator:
    """Return a generator that is independent of training's, and of those with other `stream_ids`."""
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=[_EVALUATION_STREAM_ID, *stream_ids]))


class Recorder(Protocol):
    """Computes additional series for `Trajectories.recorder_output`. It is hashable, and its methods are traced."""

    def create_initial_output(self, state: RobotState) -> Any:
        """Return the `previous_output` of the first sample, given the state after the reset."""

    def compute_output(
        self, previous_output: Any, state: RobotState, command: jax.Array, action: jax.Array, elapsed_s: float
    ) -> Any:
        """Return a pytree of (episodes, ...) arrays. `command` has the robot's built-in elements only."""


@dataclass(frozen=True)
class Scenario:
    """A batch of episodes. With the same seed, every controller gets the same randomised robots and sensor noise."""

    stream_id: int
    """Selects the random stream for the robots' parameters, initial states and noise."""
    initial_command: np.ndarray
    """Shape (episodes, commands), like `final_command`."""
    final_command: np.ndarray
    step_time_s: float = 1.0
    """The time at which the command starts to change, and at which a push is applied."""
    ramp_s: float | np.ndarray = 0.0
    """The duration of the change: a scalar, or shape (episodes, 1)."""
    duration_s: float = 6.0
    sample_period_s: float = 0.02
    """Rounded to a whole number of control periods."""
    perturbation: Perturbation = field(default_factory=Perturbation)
    command_schedule: CommandSchedule | None = None
    """If given, it replaces the change from `initial_command` to `final_command`."""
    spawn_poses: np.ndarray | None = None
    """On terrain, the initial (x, y, z, yaw) of each episode."""
    steer_command: Callable[[np.ndarray, RobotState], np.ndarray] | None = None
    """An outer feedback loop, which maps the scheduled command and the state to the applied command."""
    is_finished: Callable[[float, RobotState], np.ndarray] | None = None
    """Maps the time and the state to a mask. If given, episodes that finished or fell are no longer simulated."""
    pad_to_duration: bool = False
    """If all episodes finish early, repeat the last sample until `duration_s`."""
    recorder: Recorder | None = None

    def get_command(self, time_s: float) -> np.ndarray:
        """Return the scheduled commands at `time_s`, shape (episodes, commands)."""
        if self.command_schedule:
            return to_float32(self.command_schedule(time_s))
        progress = np.clip((time_s + 1e-6 - self.step_time_s) / np.maximum(self.ramp_s, 1e-9), 0, 1)
        return to_float32(self.initial_command + progress * (self.final_command - self.initial_command))


def has_diverged(time_s: float, state: RobotState) -> np.ndarray:
    """Return the diverged worlds. As `Scenario.is_finished`, it ends an episode only at a fall or a divergence."""
    return state.diverged


def build_cyclic_schedule(commands: np.ndarray, hold_s: float, ramp_s: float) -> CommandSchedule:
    """Return a schedule that cycles through `commands`, shape (segments, episodes, commands).

    Each segment lasts `hold_s`, and starts with a ramp of `ramp_s` from the previous command. The first segment
    ramps from the last command.
    """

    def get_command(time_s: float) -> np.ndarray:
        index = int(time_s // hold_s) % len(commands)
        progress = min(time_s % hold_s / ramp_s, 1)
        return np.asarray(commands[index - 1] + progress * (commands[index] - commands[index - 1]))

    return get_command
