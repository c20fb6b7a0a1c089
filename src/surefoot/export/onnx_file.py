"""Traces a controller into the ONNX file that docs/controller-file.md describes."""

import importlib.util
import json
import logging
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from surefoot.controller.controller import Actor, Controller
from surefoot.controller.term_function import TermFunction
from surefoot.errors import ConfigError
from surefoot.export.onnx_converter import import_onnx_converter
from surefoot.robots import Robot
from surefoot.robots.kinematics import compute_load_model, compute_standing_targets_rad, describe_positive_directions
from surefoot.robots.leg_gaps import compute_max_amplitudes_rad
from surefoot.runtime.controller_file import CONTROLLER_FORMAT_VERSION, METADATA_KEY, onnxruntime

if TYPE_CHECKING:
    import onnx

InputRanges = Mapping[str, Mapping[str, tuple[float, float]]]
"""(low, high) by input name, and then by element name."""

# ONNX Runtime 1.17, which is common on robots' computers, rejects opset 21 and IR version 10.
_OPSET, _IR_VERSION = 18, 8
_EXPORT_TOLERANCE = 1e-3

_log = logging.getLogger(__name__)


def _compute_yaw_per_wheel(robot: Robot) -> dict[str, float]:
    """Return the base's yaw angle for one radian of each wheel, without slip."""
    if not robot.morphology.balances_on_wheels:
        return {}
    assert robot.segway
    return {
        str(wheel.wheel_joint): side * wheel.wheel_sign * wheel.radius_m / robot.segway.track_m
        for wheel, side in zip(robot.wheels, (-1, 1), strict=True)
    }


def _describe_motors(robot: Robot) -> list[dict[str, Any]]:
    entries = []
    for motor in robot.motors:
        gains = {"position": {"kp": motor.kp, "kd": motor.kd}, "velocity": {"kd": motor.kd}, "torque": {}}[motor.mode]
        entries.append({"joint": motor.joint, "mode": motor.mode, **gains, "limit": motor.limit_nm})
    return entries


def _describe_load_model(robot: Robot) -> dict[str, Any] | None:
    load_model = compute_load_model(robot)
    if load_model is None:
        return None
    load_per_torque, offset = load_model
    return {"per_torque": dict(zip(robot.joints, load_per_torque.tolist(), strict=True)), "offset": offset}


def _describe_layout(sizes: Mapping[str, int]) -> list[dict[str, Any]]:
    return [{"name": name, "size": size} for name, size in sizes.items()]


def build_metadata(controller: Controller, ranges: InputRanges) -> dict[str, Any]:
    """Return the metadata of the controller's file, given the range of each input in training."""
    robot = controller.robot
    return {
        "format": CONTROLLER_FORMAT_VERSION,
        "robot": robot.name,
        "morphology": robot.morphology.to_metadata(),
        "period": controller.tick_s,
        "ticks_per_period": controller.ticks_per_period,
        "inputs": controller.inputs | {"command": controller.command_names},
        "commands": [spec.to_metadata() for spec in controller.command_specs],
        "motors": _describe_motors(robot),
        **({"servos": True} if robot.has_servos else {}),
        "stance": {
            "height": robot.stance.height_m,
            "joints": dict(zip(robot.joints, robot.stance_rad, strict=True)),
            "targets": dict(zip(robot.joints, compute_standing_targets_rad(robot).tolist(), strict=True)),
        },
        "ranges": ranges,
        "joint_limits": {
            joint: limits_rad.tolist()
            for joint, limits_rad in zip(robot.joints, controller.joint_range_rad, strict=True)
            if np.isfinite(limits_rad).all()
        },
        "max_tilt": robot.max_tilt_rad,
        "wheels": {wheel.wheel_joint: wheel.radius_m for wheel in robot.wheels},
        "yaw_per_wheel": _compute_yaw_per_wheel(robot),
        "load": _describe_load_model(robot),
        "max_excitation": compute_max_amplitudes_rad(robot),
        "positive": describe_positive_directions(robot),
        **(controller.ray_layout.metadata if controller.ray_layout else {}),
        "observation_layout": _describe_layout(controller.observation_sizes),
        "memory_layout": _describe_layout(controller.memory_sizes),
        "user_terms": controller.user_term_metadata,
    }


def _trace_to_onnx(
    function: Callable[[dict[str, jax.Array]], Any],
    input_sizes: Mapping[str, int],
    output_names: Sequence[str],
    model_name: str,
) -> onnx.ModelProto:
    """Convert a function of named arrays of shape (batch, n), where the batch size is variable."""
    model = import_onnx_converter().to_onnx(
        lambda *tensors: function(dict(zip(input_sizes, tensors, strict=True))),
        [("batch", size) for size in input_sizes.values()],
        model_name=model_name,
        opset=_OPSET,
        input_names=list(input_sizes),
        output_names=list(output_names),
    )
    model.ir_version = _IR_VERSION
    return model


def export_onnx(controller: Controller, actor: Actor, ranges: InputRanges, trained_to_stand: bool = False) -> bytes:
    """Return the serialised controller, with its weights and metadata.

    `trained_to_stand` states that it follows a command of zero speeds, even if `ranges` excludes that command.
    """
    input_sizes = {name: len(elements) for name, elements in controller.inputs.items()}
    input_sizes |= {"command": len(controller.command_specs), "memory": sum(controller.memory_sizes.values())}
    model = _trace_to_onnx(
        lambda inputs: controller.call_packed(actor, inputs, inputs["memory"]),
        input_sizes,
        ["action", "next_memory"],
        f"surefoot_{controller.robot.name}",
    )
    metadata = build_metadata(controller, ranges) | {"trained_to_stand": trained_to_stand}
    model.metadata_props.add(key=METADATA_KEY, value=json.dumps(metadata, allow_nan=False))
    return model.SerializeToString()


def _summarise_error(error: Exception) -> str:
    first_line, _, _ = str(error).strip().partition("\n")
    return f"{type(error).__name__}: {first_line}"


def _check_onnx_conversion(function: TermFunction) -> onnx.ModelProto:
    """Return `function` as ONNX, or raise ConfigError unless that gives JAX's values for each row run separately."""
    inputs = function.sample_inputs()
    expected = np.asarray(jax.jit(function.__call__)(inputs))
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4  # failures are raised, so they need not be printed
    try:
        input_sizes = {name: values.shape[1] for name, values in inputs.items()}
        model = _trace_to_onnx(function, input_sizes, ["result"], "surefoot_term")
        session = onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
        feeds = [{name: values[row : row + 1] for name, values in inputs.items()} for row in range(len(expected))]
        actual = np.vstack([session.run(None, feed)[0] for feed in feeds])
    except Exception as error:  # the errors of the converter and of ONNX Runtime share no narrower base class
        raise ConfigError(
            f"The {function.label} cannot be exported to ONNX. Use elementwise operations, slices, jnp.concatenate, "
            f"jnp.where and matrix products. The export reports {_summarise_error(error)}"
        ) from error
    if not np.allclose(actual, expected, rtol=_EXPORT_TOLERANCE, atol=_EXPORT_TOLERANCE, equal_nan=True):
        raise ConfigError(
            f"The {function.label} gives other values when it is exported to ONNX and run on one world at a time. "
            "Each row of its result must depend only on the same row of its inputs."
        )
    return model


def _warn_unless_convertible_to_c(function: TermFunction, model: onnx.ModelProto) -> None:
    from emx_onnx_cgen.compiler import Compiler, CompilerOptions  # needs an extra

    for tensor in (*model.graph.input, *model.graph.output):
        tensor.type.tensor_type.shape.dim[0].dim_value = 1
    del model.graph.value_info[:]
    try:
        Compiler(CompilerOptions(model_name="surefoot_term")).compile(model)
    except Exception as error:  # the generator also raises built-in errors for graphs that it does not support
        _log.warning(
            "The %s cannot be exported to C, so `surefoot export --to c` will fail. Replace `.at[].set` with "
            "jnp.where or jnp.concatenate. The C generator reports %s",
            function.label,
            _summarise_error(error),
        )


def check_user_terms_exportable(controller: Controller) -> None:
    """Raise ConfigError if a user's observation or action term cannot be exported to ONNX. Call it before training.

    If the C generator is installed and rejects a term, this logs a warning, since a robot may not need the C.
    """
    for function in controller.user_functions:
        model = _check_onnx_conversion(function)
        if importlib.util.find_spec("emx_onnx_cgen"):
            _warn_unless_convertible_to_c(function, model)
