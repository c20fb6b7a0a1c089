"""Compiles a controller's C export for the host, and calls it through ctypes."""

import ctypes
import re
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from surefoot.core.file_io import write_files
from surefoot.evaluation.controller_under_test import ControllerUnderTest, load_deployable_controller
from surefoot.export.c_library import build_c_library
from surefoot.runtime.hardware import JOINT_SIGNALS

# The Python values of `surefoot_state` and `surefoot_fault`, in the order of the C enums.
STATES = ("off", "arming", "running", "damping", "fallback")
FAULTS = (
    None,
    "not finite",
    "stale",
    "tilt",
    "joint range",
    "lifted",
    "deadline",
    "stop",
    "action not finite",
    "gravity not a unit vector",
    "command lost",
    "sensor frozen",
    "sensor mismatch",
    "sensor out of range",
    "fallback timeout",
)
SKETCH_PATH = "examples/teensy40/teensy40.ino"
C_FLAGS = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror"]
# `surefoot_controller` starts with `state`, `fault` and `uncovered`, in one 32-bit word each. `motors` and `memory`
# follow them.
MOTORS_WORD_INDEX = 3
MOTOR_FIELD_COUNT = 6
MAX_CONTROLLER_WORD_COUNT = 2**18


def to_pointer(array):
    return array.ctypes.data_as(ctypes.c_void_p)


def compile_shared_library(sources):
    with tempfile.TemporaryDirectory() as directory:
        write_files(Path(directory), sources)
        source_paths, library_path = Path(directory, "src").glob("*.c"), f"{directory}/controller.so"
        subprocess.run(["cc", *C_FLAGS, "-shared", "-fPIC", "-o", library_path, *source_paths, "-lm"], check=True)
        return ctypes.CDLL(library_path)


def compile_sketch(sources, directory):
    """Compile the Teensy sketch in `sources` for the host, with sketch_driver.cpp, and return the executable's path."""
    write_files(directory, sources)
    subprocess.run(["cc", "-c", *directory.glob("src/*.c")], cwd=directory, check=True)
    inputs = [Path(__file__).parent / "sketch_driver.cpp", *directory.glob("*.o")]
    subprocess.run(["c++", "-Wall", "-Werror", "-I.", "-Isrc", *inputs, "-o", "sketch"], cwd=directory, check=True)
    return directory / "sketch"


def parse_readings_dtype(header, motor_count):
    """Return the NumPy dtype of the struct `surefoot_readings` in `header`."""
    struct_body = header[header.index("stamp;") : header.index("} surefoot_readings")]
    fields = [("stamp", "u4")]
    for name, size in re.findall(r"float (\w+)\[(\w+)\];", struct_body):
        fields.append((name, "f4", motor_count if size == "SUREFOOT_MOTORS" else int(size)))
    return np.dtype(fields)


class CompiledController:
    """The C export of `source`, which is a run or a `ControllerUnderTest`, with one `surefoot_controller`."""

    def __init__(self, source):
        controller = source if isinstance(source, ControllerUnderTest) else load_deployable_controller(source)
        self.file = controller.onnx_file
        self.sources = build_c_library(controller)
        self.library = compile_shared_library(self.sources)
        self.library.surefoot_self_test.restype = ctypes.c_float
        self.library.surefoot_set_torque_share.restype = ctypes.c_bool

        motor_count = len(self.file.joints)
        self.readings = np.zeros((), parse_readings_dtype(self.sources["src/surefoot.h"].decode(), motor_count))
        self.memory = self.file.create_initial_memory()
        """The memory of `compute_action`."""
        self._words = np.zeros(MAX_CONTROLLER_WORD_COUNT, np.int32)
        memory_index = MOTORS_WORD_INDEX + MOTOR_FIELD_COUNT * motor_count
        self._motors = self._words[MOTORS_WORD_INDEX:memory_index].view(np.float32).reshape(-1, MOTOR_FIELD_COUNT)
        self.step_memory = self._words[memory_index : memory_index + self.memory.size].view(np.float32)
        """A view of the memory of `step`."""
        self.call_function("init")

    def compute_action(self, inputs):
        """Return the result of `surefoot_act` for the controller file's `inputs`."""
        for name, elements in self.file.inputs.items():
            if name in JOINT_SIGNALS:
                self.readings[name][[self.file.joints.index(joint) for joint in elements]] = inputs[name]
            elif name != "command":
                self.readings[name][:] = inputs[name]
        command = np.float32(inputs["command"])
        action = np.zeros(len(self.file.joints), np.float32)
        self.library.surefoot_act(*map(to_pointer, (self.readings, command, self.memory, action)))
        return action

    def call_function(self, name, *arrays):
        """Call `surefoot_<name>` with the controller and pointers to `arrays`."""
        getattr(self.library, f"surefoot_{name}")(to_pointer(self._words), *map(to_pointer, arrays))

    def set_command(self, values):
        """Set the elements in `values` by name, and the others to their defaults, as the Arduino sketch does."""
        names = self.file.inputs["command"]
        command = np.zeros(len(names), np.float32)
        self.call_function("get_default_command", command)
        for name, value in values.items():
            command[names.index(name)] = value
        self.call_function("command", command)

    def set_torque_share(self, torque_share):
        """Return whether the value was accepted."""
        return self.library.surefoot_set_torque_share(to_pointer(self._words), ctypes.c_float(torque_share))

    def step(self, readings, now_s):
        """Call `surefoot_step`, and return the state, the fault and the motor commands, shape (6, motors)."""
        for name in self.readings.dtype.names:
            # A servo's velocity is missing. The C must not read it.
            self.readings[name] = (
                round(1000 * float(readings["time"])) if name == "stamp" else readings.get(name, np.nan)
            )
        now_us = ctypes.c_uint32(round(1e6 * (now_s - 1)))  # offset, so that the clock wraps around at 1 s
        self.library.surefoot_step(to_pointer(self._words), to_pointer(self.readings), now_us)
        return STATES[self._words[0]], FAULTS[self._words[1]], self._motors.T.astype(float)
