"""Writes and runs `measurements.onnx`, so that a run's command and metric terms are evaluated without their code.

The inputs are the fields of `RobotState`, as float32 with a leading batch axis. There is one output of shape (batch,)
for each term: `command_NAME` is a command's true value, and `metric_NAME` a metric's value.
"""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from surefoot.core.arrays import Array
from surefoot.core.registry import TermParameters
from surefoot.errors import ConfigError, RunDirectoryError, SurefootError
from surefoot.export.onnx_converter import import_onnx_converter
from surefoot.physics.engine import LocalTerrain, RobotState
from surefoot.robots import Robot
from surefoot.runtime.controller_file import METADATA_KEY, onnxruntime  # imported there with telemetry disabled
from surefoot.tasks.step import MeasurementStep
from surefoot.tasks.terms import COMMAND_TERMS, METRIC_TERMS

_FORMAT_VERSION = 1
_OPSET = 18


class _Input(NamedTuple):
    field_name: str
    shape: tuple[int | str, ...]
    """Without the batch axis. A string names a count of the robot's parts."""
    is_boolean: bool = False


# The keys are stored in the file, and must not follow a rename of the fields.
_STATE_INPUTS = {
    "base_position": _Input("position_m", (3,)),
    "base_orientation": _Input("orientation", (4,)),
    "base_linear_velocity": _Input("world_velocity_m_s", (3,)),
    "base_linear_acceleration": _Input("world_acceleration_m_s2", (3,)),
    "base_angular_velocity": _Input("body_angular_velocity_rad_s", (3,)),
    "joint_position": _Input("joint_position_rad", ("motors",)),
    "joint_velocity": _Input("joint_velocity_rad_s", ("motors",)),
    "joint_torque": _Input("joint_torque_nm", ("motors",)),
    "foot_position": _Input("foot_position_m", ("feet", 3)),
    "foot_offset": _Input("foot_offset_m", ("feet", 3)),
    "foot_contact": _Input("foot_contact", ("feet",), is_boolean=True),
    "non_foot_contact": _Input("non_foot_contact", (), is_boolean=True),
    "base_contact": _Input("base_contact", (), is_boolean=True),
    "motor_strength": _Input("motor_strength", ("motors",)),
    "rolling_drag": _Input("rolling_drag_nm", ("wheels",)),
    "diverged": _Input("diverged", (), is_boolean=True),
}
_TERRAIN_INPUTS = {
    "terrain_height_under_base": _Input("height_under_base_m", ()),
    "terrain_normal": _Input("normal", (3,)),
    "terrain_height_under_feet": _Input("height_under_feet_m", ("feet",)),
    "terrain_obstacle_height": _Input("obstacle_height_m", ("feet",)),
}


class MetricSpec(NamedTuple):
    """The description of a metric term."""

    name: str
    label: str
    unit: str


class Measurements(NamedTuple):
    """The value of each term by name, shape (worlds,)."""

    commands: dict[str, np.ndarray]
    metrics: dict[str, np.ndarray]


def _get_input_shapes(robot: Robot) -> dict[str, tuple[int | str, ...]]:
    part_counts = {"motors": len(robot.motors), "feet": len(robot.feet), "wheels": robot.morphology.wheel_count}
    shapes: dict[str, tuple[int | str, ...]] = {}
    for name, entry in (_STATE_INPUTS | _TERRAIN_INPUTS).items():
        shapes[name] = ("batch", *(part_counts[size] if isinstance(size, str) else size for size in entry.shape))
    if not robot.morphology.is_rigid_body:
        del shapes["base_linear_acceleration"]
    return shapes


def _convert_inputs_to_state(inputs: Mapping[str, jax.Array]) -> RobotState:
    def collect_fields(table: Mapping[str, _Input]) -> dict[str, Array]:
        return {
            entry.field_name: inputs[name] > 0.5 if entry.is_boolean else inputs.get(name)
            for name, entry in table.items()
        }

    return RobotState(**collect_fields(_STATE_INPUTS), local_terrain=LocalTerrain(**collect_fields(_TERRAIN_INPUTS)))


def _convert_state_to_inputs(state: RobotState) -> dict[str, Array]:
    world_count, foot_count = state.foot_contact.shape
    terrain = state.local_terrain or LocalTerrain(
        height_under_base_m=np.zeros(world_count),
        normal=np.tile([0, 0, 1], (world_count, 1)),
        height_under_feet_m=np.zeros((world_count, foot_count)),
        obstacle_height_m=np.zeros((world_count, foot_count)),
    )
    inputs = {name: getattr(state, entry.field_name) for name, entry in _STATE_INPUTS.items()}
    return inputs | {name: getattr(terrain, entry.field_name) for name, entry in _TERRAIN_INPUTS.items()}


def export_measurements(
    robot: Robot, commands: Mapping[str, TermParameters], metrics: Mapping[str, TermParameters]
) -> bytes | None:
    """Return the content of `measurements.onnx`, or None if there is no term.

    Args:
        robot: The robot whose state the terms read.
        commands: The parameters of each user-defined command term, by name.
        metrics: The parameters of each metric term, by name.

    Raises:
        ConfigError: A term is not registered, or cannot be converted to ONNX.
    """
    terms = {}
    for name, parameters in commands.items():
        terms[f"command_{name}"] = COMMAND_TERMS[name].configure(f"commands.{name}", parameters)
    for name, parameters in metrics.items():
        terms[f"metric_{name}"] = METRIC_TERMS[name].configure(f"metrics.{name}", parameters)
    if not terms:
        return None
    input_shapes = _get_input_shapes(robot)

    def compute_outputs(*tensors: jax.Array) -> tuple[jax.Array, ...]:
        step = MeasurementStep(
            robot=robot, truth=_convert_inputs_to_state(dict(zip(input_shapes, tensors, strict=True)))
        )
        return tuple(term(step).astype(jnp.float32) for term in terms.values())

    metadata = {
        "format": _FORMAT_VERSION,
        "commands": list(commands),
        "metrics": [
            {"name": name, "label": METRIC_TERMS[name].label, "unit": METRIC_TERMS[name].unit} for name in metrics
        ],
    }
    try:
        model = import_onnx_converter().to_onnx(
            compute_outputs,
            list(input_shapes.values()),
            model_name=f"surefoot_{robot.name}_measurements",
            opset=_OPSET,
            input_names=list(input_shapes),
            output_names=list(terms),
        )
        model.metadata_props.add(key=METADATA_KEY, value=json.dumps(metadata))
        content: bytes = model.SerializeToString()
        _create_session(content)
    except SurefootError:
        raise
    except Exception as error:  # the terms, the converter and ONNX Runtime have no narrower base class in common
        config_keys = ", ".join(term.config_key for term in terms.values())
        raise ConfigError(
            f"Cannot convert {config_keys} to ONNX: {type(error).__name__}: {error}\n"
            "Use only jax.numpy operations, and no Python control flow on array values."
        ) from error
    return content


def _create_session(content: bytes) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4  # failures are raised, and need not be printed as well
    return onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])


class MeasurementFile:
    """A `measurements.onnx`, from its path or its content.

    Attributes:
        command_names: The user-defined commands whose true values it computes.
        metric_specs: The metric terms that it computes.
    """

    def __init__(self, source: str | os.PathLike[str] | bytes) -> None:
        name = "measurements.onnx" if isinstance(source, bytes) else source
        try:
            self._session = _create_session(source if isinstance(source, bytes) else Path(source).read_bytes())
            metadata = json.loads(self._session.get_modelmeta().custom_metadata_map[METADATA_KEY])
            format_version = metadata["format"]
        except Exception as error:  # ONNX Runtime's errors have no narrower base class
            raise RunDirectoryError(f"{name} is missing or is not a valid measurement file: {error}") from error
        if format_version != _FORMAT_VERSION:
            raise RunDirectoryError(
                f"{name} has format {format_version}; expected {_FORMAT_VERSION}. Upgrade Surefoot."
            )
        self.command_names: tuple[str, ...] = tuple(metadata["commands"])
        self.metric_specs = tuple(MetricSpec(item["name"], item["label"], item["unit"]) for item in metadata["metrics"])
        self._input_names = [tensor.name for tensor in self._session.get_inputs()]

    def measure(self, state: RobotState) -> Measurements:
        """Evaluate all terms. A `state` without local terrain is on flat ground."""
        inputs = _convert_state_to_inputs(state)
        feed = {name: np.asarray(inputs[name], np.float32) for name in self._input_names}
        output_names = [tensor.name for tensor in self._session.get_outputs()]
        outputs = dict(zip(output_names, self._session.run(output_names, feed), strict=True))
        return Measurements(
            commands={name: outputs[f"command_{name}"] for name in self.command_names},
            metrics={spec.name: outputs[f"metric_{spec.name}"] for spec in self.metric_specs},
        )
