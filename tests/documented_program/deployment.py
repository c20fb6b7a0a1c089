"""The controller file, the exports, the runtime and the simulated robot."""

import itertools
import json
import math
import os
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from mcap.reader import make_reader

import surefoot
from surefoot.robots.sk8o import forward_kinematics, inverse_kinematics
from surefoot.runtime import Calibrated, Guards, Runtime, SimulatedHardware, bring_up, excite, read_flight_log

from documented_program.command_line import find_free_port, run_command, serve_until_done

JOINTS = ["hip_left", "hip_right", "wheel_left", "wheel_right"]
MOTOR_ARRAYS = ["position_rad", "velocity_rad_s", "torque_nm", "kp", "kd", "limit_nm"]

CALIBRATION = """
[joints]
hip_left = { motor = "can_1", sign = -1, gear = 16.5, zero_rad = 1.117011 }
hip_right = { motor = "can_2", sign = -1, gear = 16.5, zero_rad = 1.117011 }
wheel_left = { motor = "can_3", sign = -1 }
wheel_right = { motor = "can_4", sign = -1 }

[imu]
axes = ["y", "-x", "z"]
trim_rad = [0.0, 0.02, 0.0]
"""

C_PROGRAM = """
#include "surefoot.h"

int main(void) {
    static surefoot_controller controller;
    static surefoot_readings readings;
    static float command[SUREFOOT_COMMANDS], memory[SUREFOOT_MEMORY], action[SUREFOOT_MOTORS];
    readings.stamp = 1;
    readings.gravity[2] = -1.0f;
    readings.joint_position[0] = readings.joint_position[1] = 0.75f;
    surefoot_init(&controller);
    surefoot_set_torque_share(&controller, 0.5f);
    surefoot_arm(&controller);
    surefoot_command(&controller, command);
    surefoot_step(&controller, &readings, SUREFOOT_PERIOD_US);
    surefoot_act(&readings, command, memory, action);
    if (SUREFOOT_PERIOD_US != 20000) return 1;
    if (controller.motors[SUREFOOT_MOTOR_HIP_LEFT].kp != 150.0f) return 2;
    if (action[SUREFOOT_MOTOR_HIP_LEFT] < 0.3f) return 3;
    if (controller.motors[SUREFOOT_MOTOR_HIP_LEFT].limit_nm != 0.5f * 16.5f) return 5;
    surefoot_stop(&controller);
    return surefoot_self_test() <= 1e-4f ? 0 : 4;
}
"""


class MyRobot:
    """SK8O, held upright, in its motors' own terms."""

    def __init__(self, joints):
        self.joints, self.commands, self.gravity, self.stamps = joints, [], [0.0, 0.0, -1.0], itertools.count()

    def read(self):
        return {
            "time": next(self.stamps),
            "gravity": self.gravity,
            "angular_velocity": [0.0, 0.0, 0.0],
            "joint_position": [5.8, 5.8, 0.0, 0.0],
            "joint_velocity": [0.0, 0.0, 0.0, 0.0],
            "acceleration": [0.0, 0.0, 9.81],
        }

    def write(self, command):
        self.commands.append(command)


def open_session(path):
    """Return the ONNX Runtime session of a controller file, and its metadata."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    session = onnxruntime.InferenceSession(path)
    return session, json.loads(session.get_modelmeta().custom_metadata_map["surefoot"])


def read_mcap(path):
    """Return the metadata and the ticks of a flight log, read with the standard library for MCAP."""
    with Path(path).open("rb") as file:
        reader = make_reader(file)
        [metadata] = [record.metadata for record in reader.iter_metadata() if record.name == "surefoot"]
        ticks = [json.loads(message.data) for *_, message in reader.iter_messages(topics=["/tick"])]
    return {key: json.loads(value) for key, value in metadata.items()}, ticks


def call_controller_file():
    session, metadata = open_session("runs/sk8o/controller.onnx")
    assert (metadata["format"], metadata["robot"], metadata["period"]) == (1, "sk8o", 0.02)
    assert set(metadata["inputs"]) == {"angular_velocity", "gravity", "joint_position", "joint_velocity", "command"}
    assert metadata["inputs"]["command"] == ["forward_velocity", "yaw_rate", "height"]
    assert metadata["motors"][0] == {"joint": "hip_left", "mode": "position", "limit": 16.5, "kp": 150, "kd": 2}
    assert (metadata["motors"][2]["mode"], metadata["motors"][2]["limit"]) == ("torque", 1)
    assert metadata["ranges"]["command"]["forward_velocity"] == [-1, 1]
    assert metadata["wheels"] == {"wheel_left": 0.08, "wheel_right": 0.08}
    assert metadata["trained_to_stand"] and set(metadata["yaw_per_wheel"]) == set(metadata["wheels"])
    assert {"offset", "per_torque"} <= set(metadata["load"])
    assert len(metadata["positive"]) == len(JOINTS) and 0 < metadata["max_tilt"] < math.pi / 2
    low_rad, high_rad = metadata["joint_limits"]["hip_left"]
    assert low_rad < metadata["stance"]["joints"]["hip_left"] < high_rad and metadata["stance"]["height"] > 0.08

    hip_rad = float(inverse_kinematics(0.24))
    assert low_rad < hip_rad < high_rad
    assert any(np.allclose(value, 0.24) for value in forward_kinematics(hip_rad))

    inputs = {tensor.name: np.zeros((1, tensor.shape[1]), np.float32) for tensor in session.get_inputs()}
    inputs["gravity"][0] = [0.3, 0, -0.954]
    inputs["joint_position"][0] = hip_rad
    inputs["command"][0] = [0, 0, 0.24]
    action, inputs["memory"] = session.run(["action", "next_memory"], inputs)
    assert action[0, :2] == pytest.approx(hip_rad, abs=0.1)
    assert (action[0, 2:] > 0).all()  # it leans forward, so the wheels drive forward
    assert inputs["memory"].any()

    walker_metadata = open_session("runs/crouch/controller.onnx")[1]
    walker_inputs = walker_metadata["inputs"]
    assert (len(walker_inputs["linear_velocity"]), len(walker_inputs["orientation"])) == (3, 4)
    assert len(walker_inputs["height_scan"]) == len(walker_metadata["scan_points"]) == 6
    assert len(walker_inputs["ray_fraction"]) == len(walker_metadata["rays"]) == 6
    assert abs(walker_metadata["scan_missing"]) > 1

    surefoot.ControllerFile("runs/sk8o/controller.onnx")
    with pytest.raises(surefoot.SurefootError, match=r"config\.toml"):
        surefoot.ControllerFile("runs/sk8o/config.toml")


def export_controllers():
    run_command("surefoot export runs/sk8o --to python --out robot --force")
    for name in ("controller.onnx", "fallback.onnx", "calibration.toml", "example.py", "requirements.txt"):
        assert Path("robot", name).is_file(), name
    assert Path("robot/controller.onnx").read_bytes() == Path("runs/sk8o/controller.onnx").read_bytes()

    run_command("surefoot export runs/segway --robot sk8o --to onnx --out rigid")
    assert open_session("rigid/controller.onnx")[1]["robot"] == "sk8o"
    assert "missing" in run_command("surefoot export runs/missing --hips-to-pd --out pd", status=1)
    assert surefoot.export_controller("runs/segway") == Path("runs/segway/controller.onnx").read_bytes()


def compile_c_export():
    surefoot.export_to("runs/sk8o", "c", to="c", force=True)
    for name in ("src/surefoot.h", "src/surefoot.c", "src/network.c", "src/self_test.c", "examples/teensy40"):
        assert Path("c", name).exists(), name
    Path("c/main.c").write_text(C_PROGRAM, encoding="utf-8")
    for options in ("-DSUREFOOT_MAIN", "-Isrc main.c"):
        subprocess.run(f"cc -std=c99 {options} src/*.c -lm && ./a.out", shell=True, cwd="c", check=True, timeout=300)


def run_own_control_loop():
    """No assertion depends on the duration of a tick."""
    Path("calibration.toml").write_text(CALIBRATION, encoding="utf-8")
    robot = MyRobot(["can_1", "can_2", "can_3", "can_4"])
    tolerances = {"leg_tolerance_rad": 0.1, "wheel_tolerance_rad": 0.2, "attitude_tolerance_rad": 0.2}
    guards = Guards(
        least_load=0.1, sensor_window_s=0.4, wheel_timeout_s=3.0, constant_signals=["gravity"], **tolerances
    )
    options = {"fallback": "robot/fallback.onnx", "log": "flight.mcap", "guards": guards}
    with Runtime(
        "robot/controller.onnx", Calibrated(robot, "calibration.toml"), torque_share=0.3, **options
    ) as runtime:
        runtime.arm()
        runtime.command(forward_velocity=0.3)
        runtime.tick()
        robot.gravity = [math.nan] * 3
        runtime.run(0.1, lambda: {"forward_velocity": 0.3})
        runtime.stop()
    assert not runtime.uncovered

    command = robot.commands[0]
    assert command.valid_s == pytest.approx(0.09)
    np.testing.assert_array_equal(command[:6], [getattr(command, name) for name in MOTOR_ARRAYS])
    assert command.kp[0] == pytest.approx(150 / 16.5**2)
    assert command.limit_nm[0] == pytest.approx(0.3)

    metadata, ticks = read_mcap("flight.mcap")
    assert [metadata[key] for key in ("format", "robot", "on_stand", "torque_share")] == [1, "sk8o", False, 0.3]
    assert metadata["controller_sha256"] != metadata["fallback_sha256"] and "gravity" in metadata["elements"]
    assert {"time", "reading_time", "state", "fault", "uncovered", "command", *MOTOR_ARRAYS} <= set(ticks[0])
    assert (ticks[1]["state"], ticks[1]["fault"]) == ("damping", "not finite")
    assert read_flight_log("flight.mcap")
    Path("cut.mcap").write_bytes(Path("flight.mcap").read_bytes()[:-20])
    surefoot.runtime.recover_flight_log("cut.mcap", "recovered.mcap")
    assert read_mcap("recovered.mcap") == (metadata, ticks)
    with pytest.raises(surefoot.SurefootError, match=r"calibration\.toml"):
        read_flight_log("calibration.toml")

    robot = MyRobot(JOINTS)
    with Runtime("robot/controller.onnx", Calibrated(robot, "sk8o"), on_stand=True) as runtime:
        runtime.run(0.05)
    [log_path] = Path("flights").glob("*.mcap")
    assert read_mcap(log_path)[0]["on_stand"]

    # Both take half a minute of real time. A mismatch of motor names is rejected before anything is written.
    for procedure in (bring_up, excite):
        robot = MyRobot(["a", "b", "c", "d"])
        with pytest.raises(surefoot.SurefootError, match="hip_left"):
            procedure("robot/controller.onnx", robot)
        assert robot.commands == []


def run_example(*arguments):
    """Run the exported example with its standard input open, as in a terminal. Return its status and output."""
    read_end, write_end = os.pipe()
    with os.fdopen(read_end) as standard_input, os.fdopen(write_end, "w"):
        command = [sys.executable, "robot/example.py", *arguments]
        result = subprocess.run(command, stdin=standard_input, capture_output=True, text=True, timeout=300)
    return result.returncode, result.stdout + result.stderr


def drive_simulated_robot():
    port = find_free_port(socket.SOCK_DGRAM)

    def run_client():
        return SimulatedHardware(port).joints, run_example(
            "--simulated", str(port), "--seconds", "0.2", "--torque-share", "0.5"
        )

    command = f"surefoot simulate sk8o fitted.latency_s=0.015 --stand upright --port {port}"
    joints, (status, output) = serve_until_done(command, port, run_client)
    assert list(joints) == JOINTS
    assert status == 0, output
    [log_path] = Path("robot/flights").glob("*.mcap")
    assert read_mcap(log_path)[0]["torque_share"] == 0.5

    assert "no-such-robot" in run_command("surefoot simulate no-such-robot --stand upside-down", status=1)
    status, output = run_example("--check")
    assert status == 1 and "MyRobot" in output
    assert "--excite" in run_example("--help")[1]
