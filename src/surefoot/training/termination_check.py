"""Stops a training run whose episodes all terminate at their first step, because it cannot learn."""

from collections import Counter
from collections.abc import Mapping

from surefoot.errors import TrainingError

# A policy that falls within two steps of every reset terminates half of its steps.
_MAX_TERMINAL_FRACTION = 0.9
_WINDOW_STEPS = 100

_REMEDIES = {
    "contact": "a shape other than a foot touches the ground (episode.stop_on_touch). Check the stance and [start]",
    "tilt": "the base tilts past the fall threshold. Check [start] or segway.start_deviation",
    "height": "the base is below the fall threshold. Check the stance and the motor gains",
    "corridor": "the robot leaves episode.corridor_m. Widen the corridor",
    "success": "the success rule holds. Lower episode.success_error",
    "divergence": "the simulation diverges. Lower the physics timestep_s, the motor gains or the process noise",
}


def _describe_termination(name: str) -> str:
    if name.startswith("ending/"):
        ending = name.removeprefix("ending/")
        return f"the ending {ending} is true. It must be false in the initial state: correct it, or episode.endings"
    return _REMEDIES[name]


class TerminationMonitor:
    """Accumulates termination counts over updates until they cover enough steps for the check."""

    def __init__(self, total_steps: int) -> None:
        self._window_steps = max(1, min(_WINDOW_STEPS, total_steps // 4))
        self._reset_counts()

    def _reset_counts(self) -> None:
        self._step_count = 0
        self._terminal_count = 0
        self._counts = Counter[str]()

    def check_rollout(self, step_count: int, terminal_count: int, counts: Mapping[str, int]) -> None:
        """Raise `TrainingError` if nearly every step is terminal.

        `step_count` excludes resets. `counts` gives the number of steps at which each termination condition held.
        """
        self._step_count += step_count
        self._terminal_count += terminal_count
        self._counts.update(counts)
        if self._step_count < self._window_steps:
            return
        if self._terminal_count > _MAX_TERMINAL_FRACTION * self._step_count:
            [(name, count)] = self._counts.most_common(1)
            raise TrainingError(
                f"Training stopped because episodes end at their first step. In {count} of {self._step_count} steps, "
                f"{_describe_termination(name)}."
            )
        self._reset_counts()
