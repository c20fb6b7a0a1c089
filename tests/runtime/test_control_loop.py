"""Tests of `Runtime` and its MCAP log, on a simulated robot with a simulated clock."""

import contextlib
import itertools
import json
import time
from pathlib import Path

import numpy as np
import pytest
from mcap.reader import make_reader

import surefoot
from surefoot.errors import ConfigError, HardwareError, LogError
from surefoot.identification.replay import replay_controller
from surefoot.robots import ANYMAL, SK8O
from surefoot.runtime import ControllerFile, Guards, MotorCommand, Runtime, read_flight_log, recover_flight_log

from helpers import FaultInjectingHardware

STORED_SK8O_RUN = Path(__file__).parents[1] / "stored/format-1/sk8o"


def get_forward_command():
    return {"forward_velocity": 0.5}


@pytest.fixture
def start_driving(sk8o_lqr):
    """Return a function that returns a runtime, which has armed SK8O and driven it for 1 s, and its hardware."""
    with contextlib.ExitStack() as stack:

        def start(controller=sk8o_lqr.controller_path, log=None, **options):
            hardware = FaultInjectingHardware(SK8O, latency_s=0.01)
            runtime = stack.enter_context(Runtime(controller, hardware, log=log, **options, **hardware.timing))
            runtime.run(3, get_forward_command)
            assert runtime.state == "running"
            return runtime, hardware

        yield start


def run_two_ticks(runtime, hardware):
    for _ in range(2):
        runtime.tick()
        hardware.robot.sleep(runtime.period_s)


def is_damping(command):
    return not np.any([command.kp, command.torque_nm, command.velocity_rad_s]) and command.kd.all()


def override_reading(name, value, index=...):
    """Return a function that sets the elements at `index` of the reading `name` to `value`."""

    def corrupt_readings(readings):
        readings[name][index] = value
        return readings

    return corrupt_readings


def raise_driver_error(*_):
    raise OSError("The driver failed.")


class ScaledActionFile(ControllerFile):
    action_scale = 1.0

    def __call__(self, inputs, memory):
        action, memory = super().__call__(inputs, memory)
        return self.action_scale * action, memory


@pytest.mark.parametrize(
    ("expected_fault", "corrupt_readings"),
    [
        ("stale", lambda readings: None),
        ("stale", lambda readings: readings | {"time": np.nan}),
        ("malformed reading", lambda readings: readings | {"joint_velocity": 0.0}),
        ("malformed reading", lambda readings: readings | {"joint_position": [0.76]}),
        ("malformed reading", lambda readings: readings | {"joint_position": np.full((4, 1), 0.76)}),
        ("malformed reading", lambda readings: readings | {"angular_velocity": np.array(0.0)}),
        ("malformed reading", lambda readings: readings | {"angular_velocity": "0.1"}),
        ("malformed reading", lambda readings: readings | {"gravity": [0, 0, -1, 0]}),
        ("malformed reading", lambda readings: readings | {"gravity": None}),
        ("malformed reading", lambda readings: readings | {"time": None}),
        ("malformed reading", lambda readings: {"time": readings["time"]}),
    ],
)
def test_absent_or_malformed_reading_damps_within_two_ticks(start_driving, sk8o_lqr, expected_fault, corrupt_readings):
    """Such readings cannot occur in C. fault_cases.py has the faults that can occur in both implementations."""
    runtime, hardware = start_driving(fallback=sk8o_lqr.controller_path)
    hardware.corrupt_readings = corrupt_readings
    run_two_ticks(runtime, hardware)
    assert (runtime.state, runtime.fault) == ("damping", expected_fault)
    assert is_damping(hardware.written_commands[-1])


@pytest.mark.parametrize("has_fallback", [False, True])
@pytest.mark.parametrize("fault", ["stop", "deadline", "action not finite"])
def test_non_sensor_fault_switches_to_fallback_if_present(
    start_driving, get_trained_run, sk8o_lqr, fault, has_fallback
):
    file = ScaledActionFile(get_trained_run("sk8o").controller_path)
    runtime, hardware = start_driving(file, fallback=sk8o_lqr.controller_path if has_fallback else None)
    if fault == "stop":
        runtime.stop()
    elif fault == "deadline":
        hardware.robot.sleep(0.03)
    else:
        file.action_scale = np.nan
    run_two_ticks(runtime, hardware)
    assert (runtime.state, runtime.fault) == ("fallback" if has_fallback else "damping", fault)
    if has_fallback:
        for _ in range(100):
            runtime.command(**get_forward_command())  # the fallback must ignore it
            run_two_ticks(runtime, hardware)
        assert runtime.state == "fallback"
        assert np.abs(hardware.robot.true_state.world_velocity_m_s).max() < 0.1
        runtime.stop()
        runtime.tick()
    assert is_damping(hardware.written_commands[-1])


def test_read_exception_damps_motors_and_propagates(start_driving):
    runtime, hardware = start_driving()
    hardware.corrupt_readings = raise_driver_error
    with pytest.raises(OSError, match="The driver failed"):
        runtime.tick()
    assert runtime.state == "damping"
    assert is_damping(hardware.written_commands[-1])


def test_write_exception_damps_motors_and_arm_is_ignored_during_exit(sk8o_lqr):
    hardware = FaultInjectingHardware(SK8O)
    with Runtime(sk8o_lqr.controller_path, hardware, log=None, **hardware.timing) as runtime:
        runtime.run(3, get_forward_command)
        original_write = hardware.write
        hardware.write = raise_driver_error
        with pytest.raises(OSError, match="The driver failed"):
            runtime.tick()
        assert runtime.state == "damping"

        def request_arming(readings):
            runtime.arm()
            return readings

        hardware.write = original_write
        hardware.written_commands.clear()
        hardware.corrupt_readings = request_arming
    assert len(hardware.written_commands) > 40
    assert all(map(is_damping, hardware.written_commands))


@pytest.mark.parametrize(
    ("torque_share", "is_stopped_first", "max_torque_fraction"), [(1, True, 0), (0, False, 0), (0.3, False, 0.3)]
)
def test_requested_torque_respects_torque_share_and_early_stop(
    sk8o_lqr, torque_share, is_stopped_first, max_torque_fraction
):
    hardware = FaultInjectingHardware(SK8O)
    requested_nm = []

    def record_and_write(command):
        position_rad = hardware.robot.true_state.joint_position_rad[0]
        requested_nm.append(command.kp * (command.position_rad - position_rad) + command.torque_nm)
        hardware.robot.write(command)

    hardware.write = record_and_write
    with Runtime(sk8o_lqr.controller_path, hardware, log=None, torque_share=torque_share, **hardware.timing) as runtime:
        if is_stopped_first:
            runtime.stop()
        runtime.run(2.5, get_forward_command)
    max_torque_nm = np.array([21, 21, 1, 1])  # the hips' limit is 16.5 N m; the margin is for encoder noise
    assert np.all(np.abs(requested_nm) <= max_torque_fraction * max_torque_nm)


def test_damping_torque_respects_torque_share(start_driving):
    runtime, hardware = start_driving(torque_share=0.9)
    hardware.corrupt_readings = override_reading("joint_velocity", 200)
    run_two_ticks(runtime, hardware)
    assert is_damping(hardware.written_commands[-1])
    np.testing.assert_allclose(200 * hardware.written_commands[-1].kd, 0.9 * np.array([16.5, 16.5, 1, 1]))


def test_command_timeout_does_not_end_fallback_of_controller_not_trained_to_stand(start_driving, sk8o_lqr):
    file = sk8o_lqr.load_controller()
    file.metadata["ranges"]["command"]["forward_velocity"] = [0.2, 1]
    file.metadata["trained_to_stand"] = False
    runtime, _ = start_driving(file, fallback=sk8o_lqr.controller_path)
    runtime.stop()
    runtime.run(2)
    assert (runtime.state, runtime.fault) == ("fallback", "stop")


def test_zero_gravity_reading_is_detected_without_trained_ranges(start_driving, sk8o_lqr):
    file = sk8o_lqr.load_controller()
    file.metadata |= {"ranges": {"command": file.metadata["ranges"]["command"]}, "max_tilt": 2.0}
    runtime, hardware = start_driving(file)
    hardware.corrupt_readings = override_reading("gravity", 0)
    runtime.tick()
    assert runtime.fault == "gravity not a unit vector"


def test_quadruped_stands_up_walks_and_detects_lift(get_trained_run):
    hardware = FaultInjectingHardware(ANYMAL)
    hardware.robot.sleep(1.5)
    assert hardware.robot.true_state.position_m[0, 2] < 0.2
    with Runtime(get_trained_run("anymal").controller_path, hardware, log=None, **hardware.timing) as runtime:
        runtime.run(5, get_forward_command)
        assert runtime.state == "running"
        assert hardware.robot.true_state.position_m[0, 0] > 1
        arming_targets_rad = [command.position_rad for command in hardware.written_commands[:100]]
        assert np.abs(np.diff(arming_targets_rad, axis=0)).max() < 0.05
        hardware.robot.start_operator_action("lift")
        runtime.run(1, get_forward_command, until_damped=True)
        assert runtime.fault == "lifted"


def test_lift_is_detected_when_filtered_load_falls_below_a_quarter(start_driving):
    runtime, hardware = start_driving()

    def simulate_unloaded_legs(readings):
        """Make the hips apply the 3.4 N m that holds unloaded legs against their springs, at kp = 150 N m/rad."""
        readings["joint_velocity"][:2] *= 0.1  # exact zeros would count as a frozen sensor
        readings["joint_position"][:2] = hardware.written_commands[-1].position_rad[:2] + 3.4 / 150
        return readings

    hardware.corrupt_readings = simulate_unloaded_legs
    start_s = hardware.robot.get_time_s()
    runtime.run(1, get_forward_command, until_damped=True)
    assert runtime.fault == "lifted"
    assert hardware.robot.get_time_s() - start_s < 0.3 * np.log(4) + 2 * runtime.period_s


def test_balancing_robot_arms_only_when_upright_and_with_cleared_memory(get_trained_run, tmp_path):
    hardware, file = FaultInjectingHardware(SK8O), get_trained_run("sk8o").load_controller()
    hardware.corrupt_readings = override_reading("gravity", [0.6, 0, -0.8])
    with Runtime(file, hardware, log=tmp_path / "log.mcap", **hardware.timing) as runtime:
        runtime.run(4, get_forward_command)
        assert runtime.state == "arming"
        assert not any(command.limit_nm[2:].any() for command in hardware.written_commands)
        hardware.corrupt_readings = lambda readings: readings
        runtime.run(1.5, get_forward_command)
        runtime.stop()
        for _ in range(100):  # until the simulated operator has stood the robot up again
            run_two_ticks(runtime, hardware)
        runtime.run(0.1, get_forward_command)
        assert runtime.state == "damping"
        runtime.arm()
        runtime.run(3, get_forward_command)
        assert runtime.state == "running"
    log = read_flight_log(tmp_path / "log.mcap")
    assert len(log.find_intervals("running")) == 2
    assert log.metadata["controller_sha256"] == file.sha256
    assert np.nanmax(replay_controller(file, log).action_error) == 0


def test_commands_are_clamped_and_time_out_and_uncovered_readings_are_logged(start_driving, tmp_path):
    runtime, hardware = start_driving(log=tmp_path / "log.mcap")
    runtime.command(forward_velocity=9, height=0)
    runtime.command(forward_velocity=np.nan)
    with pytest.raises(ConfigError, match="Did you mean 'yaw_rate'"):
        runtime.command(yawrate=1)
    runtime.run(2)
    hardware.corrupt_readings = override_reading("angular_velocity", 500, index=2)
    runtime.tick()
    assert runtime.uncovered == {"angular_velocity.z": 1}
    runtime.recorder.close()
    log = read_flight_log(tmp_path / "log.mcap")
    expected_commands = [[1, 0, 0.16], [1, 0, 0.16], [0.5, 0, 0.16], [0, 0, 0.16]]
    np.testing.assert_allclose(log.signals["command"][[150, 174, 200, 240]], expected_commands, atol=0.03)
    assert log.uncovered[-1] == ["angular_velocity.z"]


def test_mismatched_hardware_is_rejected_before_any_write(sk8o_lqr, segway_lqr, tiny_anymal_run):
    hardware = FaultInjectingHardware(SK8O)
    for corrupt_readings, message in [
        (lambda readings: {"time": 0, "gravity": [0, 0, -1]}, "lack angular_velocity, joint_position"),
        (override_reading("gravity", [0, 0, -9.81]), "unit vector"),
        (lambda readings: readings | {"joint_velocity": [0, 0]}, "should be 4 numbers"),
    ]:
        hardware.corrupt_readings = corrupt_readings
        with pytest.raises(HardwareError, match=message):
            Runtime(sk8o_lqr.controller_path, hardware)
    with pytest.raises(HardwareError, match="the hardware has hip_left"):
        Runtime(tiny_anymal_run.controller_path, hardware)
    with pytest.raises(HardwareError, match="--robot sk8o"):
        Runtime(segway_lqr.controller_path, hardware)
    assert hardware.written_commands == []


def test_joints_are_matched_by_name_in_any_order(sk8o_lqr):
    def reverse_joint_signals(readings):
        return {name: values[::-1] if "joint" in name else values for name, values in readings.items()}

    def write_reversed(command):
        hardware.robot.write(MotorCommand(*(array[::-1] for array in command[:6]), command.valid_s))

    hardware = FaultInjectingHardware(SK8O)
    hardware.joints = hardware.joints[::-1]
    hardware.corrupt_readings = reverse_joint_signals
    hardware.write = write_reversed
    with Runtime(sk8o_lqr.controller_path, hardware, log=None, **hardware.timing) as runtime:
        runtime.run(5, lambda: {"yaw_rate": 1.0})
        assert hardware.robot.true_state.yaw_rate_rad_s[0] == pytest.approx(1, abs=0.3)


@pytest.fixture
def log_path(start_driving, tmp_path):
    """Return the path of a complete log of 3 s."""
    runtime, _ = start_driving(log=tmp_path / "log.mcap")
    runtime.recorder.close()
    return tmp_path / "log.mcap"


def test_truncated_log_is_read_up_to_last_complete_tick(log_path, tmp_path):
    content, complete_log = log_path.read_bytes(), read_flight_log(log_path)
    for length in range(len(content) // 3, len(content) // 3 + 900, 41):
        for zero_count in (0, 4096):  # a file system may have allocated blocks that were never written
            (tmp_path / "truncated.mcap").write_bytes(content[:length] + bytes(zero_count))
            log = read_flight_log(tmp_path / "truncated.mcap")
            assert log.is_truncated
            assert len(log.time_s) > 40
            np.testing.assert_array_equal(log.signals["gravity"], complete_log.signals["gravity"][: len(log.time_s)])


def test_existing_log_is_not_overwritten(start_driving, log_path):
    with pytest.raises(LogError, match="exists"):
        start_driving(log=log_path)


def test_log_with_newer_format_is_rejected(log_path):
    log_path.write_bytes(log_path.read_bytes().replace(b"format\x01\x00\x00\x001", b"format\x01\x00\x00\x002"))
    with pytest.raises(LogError, match="log format 2"):
        read_flight_log(log_path)


def test_log_times_start_at_first_tick(sk8o_lqr, tmp_path, monkeypatch):
    hardware = FaultInjectingHardware(SK8O)
    monkeypatch.setattr(time, "time", lambda: 1000 + hardware.robot.get_time_s())
    with Runtime(sk8o_lqr.controller_path, hardware, log=tmp_path / "log.mcap", **hardware.timing) as runtime:
        hardware.robot.sleep(3)
        runtime.run(0.05)
    with (tmp_path / "log.mcap").open("rb") as file:
        times_s = [message.log_time / 1e9 for _, _, message in make_reader(file).iter_messages()]
    assert times_s[:3] == pytest.approx([1003, 1003.02, 1003.04], abs=1e-6)


@pytest.mark.parametrize("zero_count", [0, 4096])
def test_recovered_log_opens_in_standard_reader(log_path, tmp_path, zero_count):
    truncated_path, recovered_path = tmp_path / "truncated.mcap", tmp_path / "recovered.mcap"
    content = log_path.read_bytes()
    truncated_path.write_bytes(content[: len(content) // 2] + bytes(zero_count))
    recover_flight_log(truncated_path, recovered_path)
    with recovered_path.open("rb") as file:
        times_s = [json.loads(message.data)["time"] for _, _, message in make_reader(file).iter_messages()]
    assert len(times_s) > 60
    assert times_s == read_flight_log(truncated_path).time_s.tolist()
    assert read_flight_log(recovered_path).metadata == read_flight_log(log_path).metadata
    with pytest.raises(LogError, match="exists"):
        recover_flight_log(truncated_path, truncated_path)


def test_frozen_encoders_are_detected_without_optional_metadata(start_driving, sk8o_lqr):
    file = sk8o_lqr.load_controller()
    del file.metadata["trained_to_stand"], file.metadata["yaw_per_wheel"]
    runtime, hardware = start_driving(file)
    frozen_signals = {name: values for name, values in hardware.read().items() if name.startswith("joint")}
    hardware.corrupt_readings = lambda readings: readings | frozen_signals
    runtime.run(0.3, get_forward_command)
    assert (runtime.state, runtime.fault) == ("damping", "sensor frozen")


@pytest.mark.parametrize(("on_stand", "expected_offset_rad"), [(False, 0.1), (True, 0.0)])
def test_arming_ends_at_stance_targets_unless_on_stand(sk8o_lqr, on_stand, expected_offset_rad):
    file, hardware = sk8o_lqr.load_controller(), FaultInjectingHardware(SK8O)
    stance = file.metadata["stance"]
    stance["targets"]["hip_left"] += 0.1
    with Runtime(file, hardware, log=None, on_stand=on_stand, **hardware.timing) as runtime:
        runtime.run(1.99)
        offset_rad = hardware.written_commands[-1].position_rad[0] - stance["joints"]["hip_left"]
    assert offset_rad == pytest.approx(expected_offset_rad, abs=1e-3)


def test_oscillating_fallback_times_out(start_driving, sk8o_lqr):
    runtime, hardware = start_driving(fallback=sk8o_lqr.controller_path)
    recorded_readings = itertools.cycle([hardware.robot.read() for _ in range(50)])

    def simulate_oscillation(readings):
        """Make the wheels oscillate by ±10 rad/s at 0.3 Hz, regardless of the motor commands."""
        phase_rad = 2 * float(readings["time"])
        signals = {name: np.array(values) for name, values in next(recorded_readings).items()}
        signals["joint_position"][2:] = 5 * np.sin(phase_rad)
        signals["joint_velocity"][2:] = 10 * np.cos(phase_rad)
        return signals | {"time": readings["time"]}

    hardware.corrupt_readings = simulate_oscillation
    runtime.stop()
    runtime.run(5.1)
    assert (runtime.state, runtime.fault) == ("damping", "fallback timeout")


def test_constant_signals_exempts_a_signal_and_rejects_unknown_names(start_driving):
    with pytest.raises(ConfigError, match="Did you mean 'gravity'"):
        start_driving(guards=Guards(constant_signals=["gravty"]))
    with pytest.raises(ConfigError, match="constant_signals 'joint_position'"):
        start_driving(guards=Guards(constant_signals=["joint_position"]))
    for constant_signals, expected_fault in (([], "sensor frozen"), (["gravity"], None)):
        runtime, hardware = start_driving(guards=Guards(constant_signals=constant_signals))
        hardware.corrupt_readings = override_reading("gravity", hardware.read()["gravity"])
        runtime.run(0.3, get_forward_command)
        assert runtime.fault == expected_fault


def test_export_rebuilds_old_file_that_lacks_load_metadata(tmp_path):
    surefoot.export_to(STORED_SK8O_RUN, tmp_path, "python", force=True)
    assert "load" in ControllerFile(tmp_path / "controller.onnx").metadata


@pytest.mark.parametrize(("gravity", "expected_state"), [(None, "running"), ([1, 0, 0], "arming")])
def test_old_file_without_wheel_metadata_arms_only_when_upright(gravity, expected_state):
    hardware = FaultInjectingHardware(SK8O)
    if gravity:
        hardware.corrupt_readings = override_reading("gravity", gravity)
    with Runtime(STORED_SK8O_RUN / "controller.onnx", hardware, log=None, **hardware.timing) as runtime:
        runtime.run(2.1)
        assert runtime.state == expected_state
