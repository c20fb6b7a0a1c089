"""A controller file as a function from named signals to an action.

A sample is one row. It holds the inputs of the last few calls, followed by the memory before the first of them. An
offset on a signal therefore applies to the entire history that the network observes, and the file remains a black box.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from surefoot.controller import memory_keys
from surefoot.controller.actions.lqr_feedback import LQR_TRACKED_COMMANDS
from surefoot.controller.controller import Controller
from surefoot.core.arrays import Array
from surefoot.evaluation.controller_under_test import ControllerUnderTest
from surefoot.runtime.signals import ACTION_UNITS, SCAN_SIGNALS, format_label, get_unit

_MAX_BATCH_SIZE = 4096
_NO_COLUMNS = np.zeros(0, int)

# The name and the unit of each memory entry that is one meaningful number.
_SCALAR_MEMORY_LABELS = {
    memory_keys.GAIT_PHASE: ("gait phase", "strides"),
    memory_keys.GAIT_AMPLITUDE: ("gait amplitude", ""),
    memory_keys.HEIGHT_SETPOINT: ("height setpoint", "m"),
}
# The name of each memory entry whose elements are attributed together.
_VECTOR_MEMORY_LABELS = {
    memory_keys.LAST_ACTION: "last action",
    memory_keys.OBSERVATION_HISTORY: "earlier readings",
    memory_keys.RECURRENT_STATE: "recurrent state",
    memory_keys.ACTION_OFFSET: "action offset",
    memory_keys.PREVIOUS_TARGETS: "previous targets",
}


@dataclass(frozen=True)
class Signal:
    """The columns of a sample that are attributed together: an element of an input, a scan or a part of the memory."""

    name: str
    unit: str
    columns: np.ndarray
    value_columns: np.ndarray
    """The columns whose median is its value when the action is computed. Empty if it has no scalar value."""

    @property
    def title(self) -> str:
        """The name, followed by any unit."""
        return format_label(self.name, self.unit)


def _create_memory_signals(controller: Controller, columns_by_key: Mapping[str, np.ndarray]) -> Iterator[Signal]:
    """Yield signals that together cover the memory entries in `columns_by_key`."""
    remaining = dict(columns_by_key)
    if memory_keys.LQR_ERROR_SUM in remaining:
        for name, column in zip(LQR_TRACKED_COMMANDS, remaining.pop(memory_keys.LQR_ERROR_SUM)[:, None], strict=True):
            yield Signal(f"summed error of {name}", get_unit("command", name), column, column)
    integral_columns = remaining.pop(memory_keys.ERROR_INTEGRAL)[:, None]
    for name, column in zip(controller.integrated_commands, integral_columns, strict=True):
        yield Signal(f"integrator of {name}", "", column, column)
    for key, (name, unit) in _SCALAR_MEMORY_LABELS.items():
        if key in remaining:
            column = remaining.pop(key)
            yield Signal(name, unit, column, column)
    for key, name in _VECTOR_MEMORY_LABELS.items():
        if key in remaining:
            yield Signal(name, "", remaining.pop(key), _NO_COLUMNS)
    yield Signal("other memory", "", np.concatenate(list(remaining.values())), _NO_COLUMNS)


class ControllerFunction:
    """Evaluates a controller file on samples, and names their columns."""

    def __init__(self, controller_under_test: ControllerUnderTest) -> None:
        self._file, controller = controller_under_test.file, controller_under_test.controller
        self.ticks_per_period = controller.ticks_per_period
        period_count = controller.settings.history + (1 if controller.settings.filter_hz else 0)
        self.call_count = self.ticks_per_period * period_count
        """The number of calls in a sample, which covers whole control periods."""

        boundaries = np.cumsum([len(elements) for elements in self._file.inputs.values()])
        self.input_size = int(boundaries[-1])
        """The number of columns of one call."""
        split_columns = np.split(np.arange(self.input_size), boundaries[:-1])
        self.input_columns = dict(zip(self._file.inputs, split_columns, strict=True))
        """The columns of each input, within those of one call."""
        self._memory_start = self.call_count * self.input_size
        memory_columns = self._memory_start + np.arange(self._file.create_initial_memory().shape[1])
        columns_by_key = {key: rows[0] for key, rows in controller.unpack_memory(memory_columns[None]).items()}

        # A command's rate-limited copy in the memory is part of its signal. Otherwise an offset would be rate-limited.
        memory_columns_by_label = {}
        if controller.has_rate_limit:
            labels = [f"command.{controller.command_names[index]}" for index in controller.motion_command_indices]
            columns = columns_by_key.pop(memory_keys.RATE_LIMITED_COMMAND)[:, None]
            memory_columns_by_label |= dict(zip(labels, columns, strict=True))
        # So is a servo's previous position. Otherwise an offset would be a velocity.
        if controller.robot.has_servos:
            labels = [f"joint_position.{joint}" for joint in controller.inputs["joint_position"]]
            columns = columns_by_key.pop(memory_keys.LAST_JOINT_POSITION)[:, None]
            memory_columns_by_label |= dict(zip(labels, columns, strict=True))
        self.input_signals = list(self._create_input_signals(controller, memory_columns_by_label))
        self.signals = [*self.input_signals, *_create_memory_signals(controller, columns_by_key)]
        self.scalar_signals = [signal for signal in self.signals if signal.value_columns.size]
        self.motor_titles = [
            format_label(motor["joint"], ACTION_UNITS[motor["mode"]]) for motor in self._file.metadata["motors"]
        ]

    def _create_input_signals(
        self, controller: Controller, extra_columns: Mapping[str, np.ndarray]
    ) -> Iterator[Signal]:
        """Yield one signal for each scan, and for each element of the other inputs."""
        call_starts = self.input_size * np.arange(self.call_count)
        last_period_start = call_starts[-self.ticks_per_period]

        def create_signal(label: str, unit: str, call_columns: np.ndarray) -> Signal:
            columns = (call_starts[:, None] + call_columns).ravel()
            columns = np.concatenate([columns, extra_columns.get(label, _NO_COLUMNS)])
            return Signal(label, unit, columns, last_period_start + call_columns)

        for name, elements in self._file.inputs.items():
            if name in SCAN_SIGNALS:
                yield create_signal(name, get_unit(name, ""), self.input_columns[name])
                continue
            for element, column in zip(elements, self.input_columns[name][:, None], strict=True):
                yield create_signal(f"{name}.{element}", get_unit(name, element, controller.command_specs), column)

    def concatenate_inputs(self, inputs: Mapping[str, Array]) -> np.ndarray:
        """Return the inputs of one call as one array, shape (batch, input_size)."""
        return np.hstack([inputs[name] for name in self._file.inputs])

    def get_scalar_values(self, samples: np.ndarray) -> np.ndarray:
        """Return the value of each of `scalar_signals`, shape (samples, scalar signals)."""
        return np.column_stack([np.median(samples[:, signal.value_columns], axis=1) for signal in self.scalar_signals])

    def add_offsets(self, samples: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        """Return a copy of `samples` with `offsets`, shape (samples, scalar signals), added. One sample broadcasts."""
        result = np.array(np.broadcast_to(samples, (len(offsets), samples.shape[1])))
        for signal, signal_offsets in zip(self.scalar_signals, offsets.T, strict=True):
            if signal_offsets.any():
                result[:, signal.columns] += signal_offsets[:, None]
        return result

    def compute_actions(self, samples: np.ndarray) -> np.ndarray:
        """Return the file's action at the last call of each sample, shape (samples, motors)."""
        actions = []
        for batch in np.array_split(samples, math.ceil(len(samples) / _MAX_BATCH_SIZE)):
            memory = np.ascontiguousarray(batch[:, self._memory_start :], np.float32)
            for call_start in range(0, self._memory_start, self.input_size):
                inputs = {name: batch[:, call_start + columns] for name, columns in self.input_columns.items()}
                action, memory = self._file(inputs, memory)
            actions.append(action)
        return np.vstack(actions).astype(float)
