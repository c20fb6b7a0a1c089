"""Exports a controller and the runtime's guards as C99, in the layout of an Arduino library."""

import itertools
import re
from importlib.metadata import version
from typing import Any

import numpy as np
import onnx

from surefoot.errors import require_extra
from surefoot.evaluation.controller_under_test import ControllerUnderTest
from surefoot.evaluation.scenarios import Scenario
from surefoot.export.fallback import export_fallback
from surefoot.export.templating import render_template
from surefoot.runtime import ControllerFile
from surefoot.runtime.guards import Guards
from surefoot.runtime.hardware import JOINT_SIGNALS, UNIT_NORM_TOLERANCE
from surefoot.runtime.signals import SCAN_SIGNALS
from surefoot.runtime.supervisor import Supervisor

_SELF_TEST_CALL_COUNT = 24
_MIN_SELF_TEST_EPISODE_S = 0.5
_TEMPLATED_PATHS = (
    "library.properties",
    "src/surefoot.h",
    "src/surefoot.c",
    "src/self_test.c",
    "examples/teensy40/teensy40.ino",
)


def _compile_network(file: ControllerFile, function_name: str) -> bytes:
    """Return the ONNX graph of `file` as a C function, with its weights in flash and its temporaries on the stack."""
    from emx_onnx_cgen.compiler import Compiler, CompilerOptions  # an optional dependency

    model = onnx.load_from_string(file.content)
    # The generator copies the metadata into a comment, which "*/" in a robot's or a joint's name would end.
    del model.metadata_props[:]
    model.graph.name = function_name
    for tensor in (*model.graph.input, *model.graph.output):
        tensor.type.tensor_type.shape.dim[0].dim_value = 1
    del model.graph.value_info[:]
    options = CompilerOptions(model_name=function_name, large_temp_threshold_bytes=0, large_weight_threshold=0)
    source = Compiler(options).compile(model)
    # The generator has no option for the weights' section or linkage. Two networks' global names would collide.
    source = re.sub(r"^extern const .*\n", "", source, flags=re.MULTILINE)
    source = re.sub(r"^const EMX_UNUSED", "static const SUREFOOT_FLASH EMX_UNUSED", source, flags=re.MULTILINE)
    # fmaxf and fminf discard a NaN, so a clip would turn it into a full-scale action. ONNX Runtime propagates it.
    source = source.replace("return fmaxf(a, b);", "return a > b || isnan(a) ? a : b;")
    source = source.replace("return fminf(a, b);", "return a < b || isnan(a) ? a : b;")
    # Before C23, ISO C forbids the const qualifiers that the generator adds to pointers to arrays.
    return f'#pragma GCC diagnostic ignored "-Wpedantic"\n#include "surefoot.h"\n{source}'.encode()


def _record_self_test_calls(controller: ControllerUnderTest) -> dict[str, np.ndarray]:
    """Return each input and the `action` at the first calls of a simulated episode, shape (calls, elements).

    Each element of the command is halfway between its neutral value and its maximum.
    """
    file = controller.file
    command = controller.interpolate_command(dict.fromkeys(file.inputs["command"], 0.5))[None]
    duration_s = max(_MIN_SELF_TEST_EPISODE_S, _SELF_TEST_CALL_COUNT * file.period_s)
    calls = []
    controller.build_simulation(1, controller.command_ranges).run(
        Scenario(0, command, command, duration_s=duration_s),
        0,
        lambda episode: calls.append(episode.inputs | {"action": episode.action}),
    )
    return {
        name: np.concatenate([call[name] for call in calls[:_SELF_TEST_CALL_COUNT]])
        for name in (*file.inputs, "action")
    }


def _compute_fallback_actions(
    fallback: ControllerFile, file: ControllerFile, calls: dict[str, np.ndarray]
) -> np.ndarray:
    """Return the action of `fallback` at each of the recorded `calls` of `file`, shape (calls, motors)."""
    inputs = {
        name: calls[name][:, [file.inputs[name].index(element) for element in elements]]
        for name, elements in fallback.inputs.items()
    }
    memory = fallback.create_initial_memory()
    actions = []
    for index in range(len(calls["action"])):
        action, memory = fallback({name: values[index : index + 1] for name, values in inputs.items()}, memory)
        actions.append(action[0])
    return np.array(actions)


def _build_guard_variables(file: ControllerFile, fallback: ControllerFile | None) -> dict[str, Any]:
    """Return the template variables that come from the Python runtime, so that the C has the same thresholds."""
    guards = Guards()
    supervisor = Supervisor([file, fallback] if fallback else [file], file.joints, guards)
    signals = supervisor.readings.elements
    if not file.morphology.is_rigid_body:  # a reduced model's only sensor is its state
        signals = {"segway_state": signals["segway_state"]}
    offsets = itertools.accumulate(map(len, signals.values()), initial=0)
    return {
        "guards": guards,
        "supervisor": supervisor,
        "controllers": supervisor.controllers,
        "motors": supervisor.motors,
        "command_filter": supervisor.command_filter,
        "limit_monitor": supervisor.limit_monitor,
        "sensor_monitor": supervisor.sensor_monitor,
        "lift_detector": supervisor.lift_detector,
        "standstill_detector": supervisor.standstill_detector,
        "signals": signals,
        "signal_offsets": dict(zip(signals, offsets, strict=False)),
        "trained_ranges": supervisor.readings.split_signals(supervisor.limit_monitor.trained_range),
        "JOINT_SIGNALS": JOINT_SIGNALS,
        "SCAN_SIGNALS": SCAN_SIGNALS,
        "UNIT_NORM_TOLERANCE": UNIT_NORM_TOLERANCE,
    }


def build_c_library(controller: ControllerUnderTest) -> dict[str, bytes]:
    """Return the content of each file of the C export, by its path relative to the output directory."""
    require_extra("emx_onnx_cgen", "Exports to C", "c")
    file = controller.onnx_file
    calls = _record_self_test_calls(controller)
    networks = {"src/network.c": _compile_network(file, "surefoot_network")}
    fallback = None
    if fallback_content := export_fallback(controller):
        fallback = ControllerFile(fallback_content)
        networks["src/fallback.c"] = _compile_network(fallback, "surefoot_fallback_network")
        calls["fallback_action"] = _compute_fallback_actions(fallback, file, calls)
    variables = _build_guard_variables(file, fallback) | {
        "version": version("surefoot"),
        "file": file,
        "fallback": fallback,
        "morphology": file.morphology,
        "segway": controller.robot.segway,
        "calls": calls,
    }
    return {path: render_template(path.rpartition("/")[2], **variables) for path in _TEMPLATED_PATHS} | networks
