"""Returns copies of a robot with other gains, identified parameters or leg actuation."""

from dataclasses import replace
from typing import Literal

import mujoco

from surefoot.robots.identified_parameters import IdentifiedParameters
from surefoot.robots.spec import Motor, Robot

HipMode = Literal["position", "torque", "pd", "locked"]
"""The values of `controller.hips`."""


def apply_gains(robot: Robot, kp: float | None, kd: float | None) -> Robot:
    """Return `robot` with these gains on its position-controlled motors that are not held. None keeps a gain."""

    def replace_gains(motor: Motor) -> Motor:
        if motor.mode != "position" or motor.is_held:
            return motor
        return replace(motor, kp=kp or motor.kp, kd=motor.kd if kd is None else kd)

    return replace(robot, motors=tuple(map(replace_gains, robot.motors)))


def apply_identified_parameters(robot: Robot, parameters: IdentifiedParameters | None) -> Robot:
    """Return `robot` with `parameters` applied to its model, or unchanged if they are None."""
    if parameters is None:
        return robot
    return replace(
        robot, identified_parameters=parameters, build_spec=lambda: parameters.apply_to_spec(robot.build_spec())
    )


def _use_leg_torque_control(robot: Robot) -> Robot:
    motors = list(robot.motors)
    for index in robot.leg_motor_indices:
        motors[index] = replace(
            motors[index], mode="torque", kp=0.0, kd=0.0, backlash_rad=0.0, action_scale=motors[index].limit_nm
        )
    return replace(robot, motors=tuple(motors))


def _lock_legs(robot: Robot) -> Robot:
    """Return `robot` with a stiff equality constraint that holds each leg joint at its stance angle."""

    def build_spec() -> mujoco.MjSpec:
        spec = robot.build_spec()
        for joint in robot.leg_joints:
            lock = spec.add_equality(type=mujoco.mjtEq.mjEQ_JOINT, objtype=mujoco.mjtObj.mjOBJ_JOINT, name1=joint)
            lock.data[:2] = robot.stance.joints_rad[joint] - spec.joint(joint).ref, 0
            lock.solref = (0.004, 1)
            lock.solimp = (0.999, 0.999, 0.001, 0.5, 2)
        return spec

    return replace(
        robot,
        morphology=replace(robot.morphology, has_height_control=False),
        build_spec=build_spec,
        initial_poses=(robot.stance,),
    )


def apply_hip_mode(robot: Robot, hip_mode: HipMode) -> Robot:
    """Return `robot` with its legs torque-controlled or locked, according to `hip_mode`, if it has height control."""
    if not robot.morphology.has_height_control:
        return robot
    if hip_mode == "torque":
        return _use_leg_torque_control(robot)
    if hip_mode == "locked":
        return _lock_legs(robot)
    return robot
