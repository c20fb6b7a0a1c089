"""Tests of `Calibrated`, and of the bring-up procedure that finds errors in a calibration."""

import re

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from surefoot.controller.signals import SignalSet
from surefoot.errors import ConfigError, HardwareError
from surefoot.robots import SK8O
from surefoot.runtime import Calibrated, Calibration, MotorCommand, bring_up

from helpers import FaultInjectingHardware


class ConstantHardware:
    """Hardware with SK8O's joints, which always returns the same readings."""

    joints = SK8O.joints

    def __init__(self, **readings):
        self.readings = {"joint_position": [0] * 4, "joint_velocity": [0] * 4} | readings

    def read(self):
        return self.readings

    def write(self, command):
        self.latest_command = command


def build_calibration(**overrides):
    """Return the identity calibration for SK8O, with `overrides` for `imu` and for joints by name."""
    joints = {joint: {"motor": joint} | overrides.get(joint, {}) for joint in SK8O.joints}
    return Calibration.model_validate({"joints": joints, "imu": overrides.get("imu", {})})


@pytest.mark.parametrize(
    ("motor_rad_s", "expected_speed_m_s", "expected_yaw_rad_s"), [((-10, -10), 0.8, 0), ((1, -1), 0, 0.551724)]
)
def test_sk8o_calibration_matches_published_equations(motor_rad_s, expected_speed_m_s, expected_yaw_rad_s):
    level_imu = {"gravity": [0, 0, -1], "angular_velocity": [0, 0, 0]}
    raw = ConstantHardware(joint_position=[0, 8.25, 0, 0], joint_velocity=[0, 0, *motor_rad_s], **level_imu)
    signals = {name: np.float32([values]) for name, values in Calibrated(raw, "sk8o").read().items()}
    signals["joint_position"] = signals["joint_position"][:, :2]  # the controller reads only the hips' positions
    np.testing.assert_allclose(np.degrees(signals["joint_position"][0]), [64, 64 - np.degrees(0.5)], atol=1e-4)
    derived_signals = SignalSet(SK8O, requested=(), read_wheel_angles=False, ray_layout=None).derive_signals(signals)
    assert derived_signals["forward_velocity"].item() == pytest.approx(expected_speed_m_s, abs=1e-6)
    left_rad_s, right_rad_s = signals["joint_velocity"][0, 2:]
    wheel_radius_m, track_m = 0.08, 0.29
    assert wheel_radius_m * (right_rad_s - left_rad_s) / track_m == pytest.approx(expected_yaw_rad_s, abs=1e-6)


def compute_torque_nm(command, readings):
    static_nm = command.kp * (command.position_rad - readings["joint_position"]) + command.torque_nm
    viscous_nm = command.kd * (command.velocity_rad_s - readings["joint_velocity"])
    return np.clip(static_nm + viscous_nm, -command.limit_nm, command.limit_nm)


def test_motor_torque_times_gear_equals_commanded_joint_torque():
    rng = np.random.default_rng(0)
    raw = ConstantHardware(joint_position=rng.normal(size=4), joint_velocity=rng.normal(size=4))
    hardware, command = Calibrated(raw, "sk8o"), MotorCommand(*rng.random((6, 4)), 0.1)
    hardware.write(command)
    motor_torque_nm = compute_torque_nm(raw.latest_command, raw.readings)
    np.testing.assert_allclose(motor_torque_nm * [-16.5, -16.5, -1, -1], compute_torque_nm(command, hardware.read()))


def test_imu_readings_are_rotated_to_body_frame():
    body = Rotation.from_euler("xyz", [0.3, -0.2, 1.0])
    imu = body * Rotation.from_euler("xyz", [0.02, 0.1, 0]) * Rotation.from_matrix([[0, 1, 0], [1, 0, 0], [0, 0, -1]])
    raw = ConstantHardware(orientation=imu.as_quat(scalar_first=True), angular_velocity=imu.inv().apply([1, 2, 3]))
    readings = Calibrated(raw, build_calibration(imu={"axes": ["y", "x", "-z"], "trim_rad": [0.02, 0.1, 0]})).read()
    assert Rotation.from_quat(readings["orientation"], scalar_first=True).approx_equal(body, 1e-6)
    np.testing.assert_allclose(
        [readings["gravity"], readings["angular_velocity"]], body.inv().apply([[0, 0, -1], [1, 2, 3]])
    )


def test_zero_quaternion_gives_zero_gravity():
    assert not Calibrated(ConstantHardware(orientation=[0, 0, 0, 0]), build_calibration()).read()["gravity"].any()


@pytest.mark.parametrize("value", [0.0, [0.0], np.zeros((4, 1)), None])
@pytest.mark.parametrize("name", ["joint_position", "joint_velocity", "angular_velocity", "orientation"])
def test_raw_reading_is_not_broadcast(name, value):
    with pytest.raises(HardwareError, match=f"{name} should be [34] numbers"):
        Calibrated(ConstantHardware(**{name: value}), "sk8o").read()


def test_invalid_calibration_error_names_each_key(tmp_path):
    path = tmp_path / "calibration.toml"
    path.write_text('[joints]\nknee = { motor = "a", sign = 2 }\n[imu]\naxes = ["y", "x", "z"]\n')
    with pytest.raises(ConfigError, match=r"joints.knee.sign.*imu.*left-handed"):
        Calibration.load(path)


def run_bring_up(run, calibration, reversed_motor_index=None):
    """Return the errors that `bring_up` finds on a simulated SK8O, and whether it enabled any motor's torque."""
    raw = FaultInjectingHardware(SK8O)
    if reversed_motor_index is not None:
        # The driver's PD loop is correct, but its feed-forward torque has the wrong sign.
        signs, original_write = np.where(np.arange(4) == reversed_motor_index, -1, 1), raw.write
        raw.write = lambda command: original_write(command._replace(torque_nm=signs * command.torque_nm))
    errors = bring_up(
        run.controller_path,
        Calibrated(raw, calibration),
        lambda instruction: raw.robot.start_operator_action(instruction.action, instruction.joint),
        **raw.timing,
    )
    return errors, any(command.limit_nm.any() for command in raw.written_commands)


def test_bring_up_passes_correct_robot(sk8o_lqr):
    assert run_bring_up(sk8o_lqr, build_calibration()) == ([], True)


def test_bring_up_finds_reversed_motor(sk8o_lqr):
    [error], _ = run_bring_up(sk8o_lqr, build_calibration(), reversed_motor_index=3)
    assert "wheel_right turns against its encoder" in error


def test_bring_up_finds_wrong_sign_wrong_gear_and_swapped_motors_without_torque(sk8o_lqr):
    swapped_motors = {"wheel_left": {"motor": "wheel_right"}, "wheel_right": {"motor": "wheel_left"}}
    calibration = build_calibration(hip_left={"sign": -1}, hip_right={"gear": 0.5}, **swapped_motors)
    errors, was_torque_enabled = run_bring_up(sk8o_lqr, calibration)
    assert not was_torque_enabled
    assert len(errors) == 4
    assert "hip_left counts backwards" in errors[0]
    assert re.search(r"hip_right read (1.9|2.0)", errors[1])
    assert "changed the reading of wheel" in errors[-1]


def test_bring_up_finds_rotated_imu_and_wrong_zero_without_torque(sk8o_lqr):
    calibration = build_calibration(imu={"axes": ["-y", "x", "z"]}, hip_right={"zero_rad": 0.2})
    [imu_error, zero_error], was_torque_enabled = run_bring_up(sk8o_lqr, calibration)
    assert not was_torque_enabled
    assert 'imu.axes = ["x", "y", "z"]' in imu_error
    assert "hip_right" in zero_error
    assert float(re.search(r"Add (\S+)", zero_error)[1]) == pytest.approx(-0.2, abs=0.005)
