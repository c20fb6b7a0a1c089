"""The contents of a robot's log, independent of the file format."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from surefoot.errors import LogError
from surefoot.runtime.hardware import MotorCommand

MOTOR_FIELDS = MotorCommand._fields[:-1]
"""The fields of `MotorCommand` that are per-motor arrays."""


@dataclass(frozen=True)
class Log:
    """A recorded session. The first axis of each array, and the index of `fault` and `uncovered`, is the tick."""

    path: Path
    time_s: np.ndarray
    """The time since the first tick."""
    elements: dict[str, list[str]]
    """The element names of each signal."""
    signals: dict[str, np.ndarray]
    """Each sensor signal, and `command` if it was logged, with shape (ticks, elements)."""
    motors: dict[str, np.ndarray]
    """Each of `MOTOR_FIELDS`, with shape (ticks, motors), in the order of `joints`."""
    state: np.ndarray
    """The `State` value at each tick."""
    tick_index: np.ndarray
    """The sequence number of each tick. It increases by more than 1 where ticks are missing."""
    fault: list[str] = field(default_factory=list)
    """The `Fault` value at each tick, or "". A CSV log has none."""
    uncovered: list[list[str]] = field(default_factory=list)
    """The names of the readings that were outside the trained range at each tick. A CSV log has none."""
    metadata: dict[str, Any] = field(default_factory=dict)
    is_truncated: bool = False
    """Whether the file ended early, as after a power failure."""

    @property
    def joints(self) -> list[str]:
        """The joint names, in the hardware's order."""
        return self.elements["joint_velocity"]

    def get_columns(self, name: str, elements: Sequence[str]) -> np.ndarray:
        """Return `elements` of the signal or motor field `name`, with shape (ticks, len(elements))."""
        logged_elements = self.joints if name in self.motors else self.elements.get(name, [])
        if missing_names := [f"{name}.{element}" for element in elements if element not in logged_elements]:
            raise LogError(f"{self.path} has no {', '.join(missing_names)}.")
        indices = [logged_elements.index(element) for element in elements]
        return np.asarray((self.motors | self.signals)[name][:, indices])

    def slice_ticks(self, ticks: slice) -> Log:
        """Return a log that contains only `ticks`."""
        return replace(
            self,
            time_s=self.time_s[ticks],
            signals={name: values[ticks] for name, values in self.signals.items()},
            motors={name: values[ticks] for name, values in self.motors.items()},
            state=self.state[ticks],
            tick_index=self.tick_index[ticks],
            fault=self.fault[ticks],
            uncovered=self.uncovered[ticks],
        )

    def find_intervals(self, *states: str) -> list[slice]:
        """Return the maximal intervals in which the state is one of `states` and no tick is missing."""
        is_selected = np.isin(self.state, states)
        is_contiguous = is_selected[1:] & is_selected[:-1] & (np.diff(self.tick_index) == 1)
        first_ticks = np.flatnonzero(is_selected & ~np.r_[False, is_contiguous])
        last_ticks = np.flatnonzero(is_selected & ~np.r_[is_contiguous, False])
        return [slice(int(first), int(last) + 1) for first, last in zip(first_ticks, last_ticks, strict=True)]
