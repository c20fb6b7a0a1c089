"""The simulated robot's motors, snapshots and input validation."""

import numpy as np
import pytest

from surefoot.errors import HardwareError
from surefoot.robots import SK8O
from surefoot.runtime.hardware import MotorCommand
from surefoot.simulator.simulated_robot import SimulatedRobot

WHEEL_TORQUE_NM = np.array([0, 0, 0.1, 0.1])
ZEROS = np.zeros(4)
WHEEL_COMMAND = MotorCommand(ZEROS, ZEROS, WHEEL_TORQUE_NM, kp=ZEROS, kd=ZEROS, limit_nm=np.ones(4), valid_s=1.0)


def test_wheel_torque_does_not_depend_on_the_wheel_angle():
    robot = SimulatedRobot(SK8O)
    robot.start_operator_action("stand")
    state = robot._engine.copy_state()
    angles_rad = np.where(WHEEL_TORQUE_NM > 0, 100 / 0.08, state.joint_position_rad)  # 100 m of travel
    robot._engine.set_state(state._replace(joint_position_rad=angles_rad))
    robot.write(WHEEL_COMMAND)
    robot.sleep(0.002)
    np.testing.assert_allclose(robot.true_state.joint_torque_nm[0], WHEEL_TORQUE_NM, atol=2e-4)


def test_snapshot_reproduces_the_readings_in_another_instance():
    robot, other_robot = SimulatedRobot(SK8O), SimulatedRobot(SK8O, seed=1)
    robot.start_operator_action("lift")
    robot.sleep(0.1)
    robot.write(WHEEL_COMMAND)
    snapshot = robot.get_snapshot()
    robot.sleep(0.1)
    expected = robot.read()
    for _ in range(2):
        other_robot.restore_snapshot(snapshot)
        other_robot.sleep(0.1)
        np.testing.assert_equal(other_robot.read(), expected)


def test_invalid_commands_and_actions_are_rejected():
    robot = SimulatedRobot(SK8O)
    with pytest.raises(HardwareError, match="kp is not finite"):
        robot.write(WHEEL_COMMAND._replace(kp=np.full(4, np.nan)))
    with pytest.raises(HardwareError, match="throw"):
        robot.start_operator_action("throw")
    with pytest.raises(HardwareError, match="elbow"):
        robot.start_operator_action("move", "elbow")
