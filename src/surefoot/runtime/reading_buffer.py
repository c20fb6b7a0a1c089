"""The latest sensor readings, in one flat array."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from surefoot.runtime.hardware import JOINT_SIGNALS


class ReadingBuffer:
    """Holds every signal that the guards or the controllers read, so that one vector comparison can check them all.

    Args:
        controller_inputs: For each controller, the element names of each of its inputs.
        joints: The hardware's joint names, which give the order of the joint signals.
        has_servos: Whether the hardware measures no joint velocities, so that `estimate_velocities` must set them.
    """

    def __init__(
        self, controller_inputs: Iterable[Mapping[str, Sequence[str]]], joints: Sequence[str], has_servos: bool = False
    ) -> None:
        self.elements: dict[str, Sequence[str]] = {"gravity": "xyz", "angular_velocity": "xyz"}
        """The element names of each signal."""
        for inputs in controller_inputs:
            self.elements |= {name: elements for name, elements in inputs.items() if name != "command"}
        self.elements |= dict.fromkeys(JOINT_SIGNALS, joints)
        self.sizes = {name: len(elements) for name, elements in self.elements.items()}
        self.names = [f"{name}.{element}" for name, elements in self.elements.items() for element in elements]
        """The name of each entry of `values`, such as "gravity.x"."""
        self.values = np.zeros(len(self.names), np.float32)
        self.signals = self.split_signals(self.values)
        """A view of `values` for each signal."""
        self.measured_signals = {
            name: view for name, view in self.signals.items() if not (has_servos and name == "joint_velocity")
        }
        """The views that the hardware's readings fill."""
        self.measured_sizes = {name: len(view) for name, view in self.measured_signals.items()}
        self._last_position_rad = np.zeros(len(joints), np.float32)

    def estimate_velocities(self, elapsed_us: int) -> None:
        """Set the joint velocities from the change in position since the last call. They are 0 if `elapsed_us` is."""
        position_rad = self.signals["joint_position"]
        self.signals["joint_velocity"][:] = (
            (position_rad - self._last_position_rad) / (1e-6 * elapsed_us) if elapsed_us else 0
        )
        self._last_position_rad[:] = position_rad

    def split_signals(self, array: np.ndarray) -> dict[str, np.ndarray]:
        """Return a view of `array` for each signal. Its last axis must have the layout of `values`."""
        boundaries = np.cumsum(list(self.sizes.values()))[:-1]
        return dict(zip(self.elements, np.split(array, boundaries, axis=-1), strict=True))
