"""Simulates the operator who holds, lifts and moves the robot during bring-up and in tests."""

import math
from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from surefoot.errors import HardwareError, format_unknown_name
from surefoot.physics.engines.fixed_base_engine import FixedBaseEngine
from surefoot.physics.initial_state import InitialState, JointLayout
from surefoot.robots import Robot
from surefoot.robots.kinematics import compute_pose_qpos
from surefoot.runtime.bring_up import compute_manual_travel
from surefoot.sensors.state_estimation import StateEstimator

_LIFT_HEIGHT_M = 0.3
_MOTION_DURATION_S = 0.5
_IMU_READING_COUNT = 5
_ROTATION_VECTORS_RAD = {"nose down": (0, 0.5, 0), "left down": (-0.5, 0, 0), "turn left": (0, 0, math.pi / 2)}
# Exported bundles send these names over UDP, so they must not change.
_ACTIONS = ("level", *_ROTATION_VECTORS_RAD, "move", "pose", "stand", "upside down", "lift", "let go")
# An internal action: the operator holds a balancing robot on the ground until its controller starts.
_HOLD_UPRIGHT = "upright"


class Manipulation(NamedTuple):
    """The operator's current action, with its start time and the world-frame pose of the base at that time."""

    action: str
    joint: str
    start_s: float
    position_m: np.ndarray
    orientation: np.ndarray


class Manipulator:
    """Moves the robot in `engine`, which has one world, by constraining its base and setting its joints."""

    manipulation: Manipulation

    def __init__(self, robot: Robot, engine: FixedBaseEngine) -> None:
        self._robot, self._engine, self._estimator = robot, engine, StateEstimator(robot)
        model = robot.build_spec().compile()
        self._layout = JointLayout(robot, model)
        self._stance = self._layout.to_initial_state(
            compute_pose_qpos(model, robot.stance)[None], np.zeros((1, model.nv))
        )
        self.restore_stance(0.0)

    @property
    def is_released(self) -> bool:
        """True if the operator does not touch the robot."""
        return self.manipulation.action == "let go"

    @property
    def is_holding_upright(self) -> bool:
        """True if the operator holds a balancing robot in its stance."""
        return self.manipulation.action == _HOLD_UPRIGHT

    def is_moving_base(self, time_s: float) -> bool:
        """Return whether the base's target pose changes at `time_s`, so that `update_motion` is due at every step."""
        is_base_motion = self.manipulation.action in ("lift", *_ROTATION_VECTORS_RAD)
        return is_base_motion and time_s < self.manipulation.start_s + _MOTION_DURATION_S

    def restore_stance(self, time_s: float) -> None:
        """Put the robot on the ground in its stance. A robot that requires balance is then held upright."""
        self._engine.set_state(self._stance)
        self._grasp_base(_HOLD_UPRIGHT if self._robot.morphology.requires_balance else "let go", "", time_s)

    def start_action(self, action: str, joint: str, time_s: float) -> None:
        """Start `action`, as described by `SimulatedRobot.start_operator_action`."""
        if action not in _ACTIONS:
            raise HardwareError(format_unknown_name("action", action, _ACTIONS))
        if action == "move" and joint not in self._robot.joints:
            raise HardwareError(format_unknown_name("joint", joint, self._robot.joints))
        if action not in ("lift", "let go"):
            self._engine.set_state(self._get_suspended_stance(is_inverted=action == "upside down"))
        self._grasp_base(action, joint, time_s)
        self.update_motion(time_s)

    def _get_suspended_stance(self, is_inverted: bool) -> InitialState:
        """Return the stance at a height at which no part of the robot can reach the ground."""
        position_m = self._stance.position_m.copy()
        position_m[:, 2] = 2 * position_m[:, 2] + _LIFT_HEIGHT_M
        orientation = np.array([[0, 1, 0, 0] if is_inverted else [1, 0, 0, 0]], float)
        return self._stance._replace(position_m=position_m, orientation=orientation)

    def _grasp_base(self, action: str, joint: str, time_s: float) -> None:
        state = self._engine.copy_state()
        self.manipulation = Manipulation(action, joint, time_s, state.position_m[0], state.orientation[0])
        self._engine.set_base_constraint(not self.is_released, state.position_m, state.orientation)

    def update_motion(self, time_s: float) -> None:
        """Advance the current action to `time_s`."""
        action, _, start_s, position_m, orientation = self.manipulation
        progress = min((time_s - start_s) / _MOTION_DURATION_S, 1.0)
        if action == "lift":
            height_m = _LIFT_HEIGHT_M * progress**2 * (3 - 2 * progress)  # smoothstep
            self._engine.set_base_constraint(True, position_m + np.array([0, 0, height_m]), orientation)
        elif action in _ROTATION_VECTORS_RAD:
            rotation = Rotation.from_rotvec(progress * np.array(_ROTATION_VECTORS_RAD[action]))
            self._engine.set_base_constraint(True, position_m, rotation.as_quat(scalar_first=True))
        elif action in ("move", "pose"):
            self._set_joints(progress)

    def _set_joints(self, progress: float) -> None:
        """Set the joints for "move" or "pose", with the closed loops satisfied. `progress` runs from 0 to 1."""
        robot, range_rad, action = self._robot, self._estimator.joint_range_rad, self.manipulation.action
        is_wheel = np.isin(range(len(robot.joints)), robot.wheel_motor_indices)
        has_limits, travel_rad = compute_manual_travel(range_rad, is_wheel)
        is_moved = (np.array(robot.joints) == self.manipulation.joint) & (action == "move")
        lower_rad, upper_rad = range_rad
        start_rad = np.select(
            [has_limits & is_moved, has_limits & (action == "pose")], [lower_rad, upper_rad], robot.stance_rad
        )
        travel_rad = np.where(is_moved, travel_rad, 0.0)
        speed_rad_s = travel_rad / _MOTION_DURATION_S if progress < 1 else np.zeros_like(travel_rad)
        readings = np.concatenate([np.zeros(_IMU_READING_COUNT), start_rad + progress * travel_rad, speed_rad_s])
        qpos, qvel = self._estimator.estimate_state(readings, on_ground=False)
        target = self._layout.to_initial_state(qpos[None], qvel[None])
        self._engine.set_state(
            self._engine.copy_state()._replace(
                joint_position_rad=target.joint_position_rad,
                joint_velocity_rad_s=target.joint_velocity_rad_s,
                passive_joint_position_rad=target.passive_joint_position_rad,
                passive_joint_velocity_rad_s=target.passive_joint_velocity_rad_s,
            )
        )
