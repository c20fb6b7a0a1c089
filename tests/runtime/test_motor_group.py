"""Tests of the torque limit on motor commands."""

import numpy as np

from surefoot.runtime.motors import MotorGroup


def compute_torques_nm(command, position_rad, velocity_rad_s):
    """Return the torque without its `kd` term, and the total torque, shape (2, motors)."""
    static_nm = command.kp * (command.position_rad - position_rad) + command.torque_nm
    return np.array([static_nm, static_nm + command.kd * (command.velocity_rad_s - velocity_rad_s)])


def test_limit_torque_changes_only_commands_that_exceed_the_limit():
    gains_by_mode = {"position": {"kp": 80, "kd": 2}, "velocity": {"kd": 3}, "torque": {}}
    metadata = {
        "motors": [{"joint": mode, "mode": mode, "limit": 40} | gains for mode, gains in gains_by_mode.items()],
        "stance": {"joints": dict.fromkeys(gains_by_mode, 0)},
        "joint_limits": {},
        "wheels": {},
    }
    motors, rng = MotorGroup(metadata, list(gains_by_mode), valid_s=0.1), np.random.default_rng(0)
    for _ in range(500):
        joint_state = rng.normal(size=(2, 3)) * [[0.3], [12]]
        command = motors.convert_action(rng.normal(size=3) * [0.5, 12, 40])
        original_nm = compute_torques_nm(command, *joint_state)
        limited_nm = compute_torques_nm(motors.limit_torque(command, *joint_state), *joint_state)
        assert np.abs(limited_nm).max() <= 40 + 1e-9
        is_within_limit = (np.abs([*original_nm, original_nm[1] - original_nm[0]]) <= 40).all(axis=0)
        np.testing.assert_allclose(limited_nm[:, is_within_limit], original_nm[:, is_within_limit])
