"""Builds motor commands from a controller's actions, and limits their torque."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from surefoot.errors import HardwareError
from surefoot.runtime.hardware import MotorCommand

_MOTOR_MODES = ("position", "velocity", "torque")

# A default gain is the motor's torque limit divided by one of these errors.
_HOLD_SATURATION_RAD = 0.5
_HOLD_SATURATION_RAD_S = 30.0
_LEG_DAMPING_SATURATION_RAD_S = 8.0
_WHEEL_DAMPING_SATURATION_RAD_S = 50.0


class MotorGroup:
    """The motors of a controller file. Per-motor arrays have shape (motors,) and are in the order of `joints`.

    Args:
        metadata: The controller file's metadata.
        joints: The hardware's joint names. They must be a permutation of the controller's.
        valid_s: The watchdog timeout of each command.
        torque_share: The fraction of each motor's torque limit that commands may request.
    """

    def __init__(
        self, metadata: Mapping[str, Any], joints: Sequence[str], valid_s: float, torque_share: float = 1.0
    ) -> None:
        motors_by_joint = {motor["joint"]: motor for motor in metadata["motors"]}
        if sorted(motors_by_joint) != sorted(joints):
            raise HardwareError(
                f"The controller drives {', '.join(motors_by_joint)}, but the hardware has {', '.join(joints)}."
            )
        motors = [motors_by_joint[joint] for joint in joints]
        self._valid_s = valid_s
        self._torque_share = torque_share
        self.are_servos = bool(metadata.get("servos"))
        """Whether the motors take only a position, and measure only that. A command with kp = 0 turns them off."""

        self.kp = np.array([motor.get("kp", 0.0) for motor in motors])
        self.kd = np.array([motor.get("kd", 0.0) for motor in motors])
        self.full_limit_nm = np.array([motor.get("limit", 0.0) for motor in motors])
        self.limit_nm = torque_share * self.full_limit_nm
        self.range_rad = np.array([metadata["joint_limits"].get(joint, (-np.inf, np.inf)) for joint in joints]).T
        """The lower and upper joint limits, shape (2, motors). They are infinite for a continuous joint."""
        self.is_wheel = np.isin(joints, list(metadata["wheels"]))
        self.radius_m = np.array([metadata["wheels"].get(joint) or np.nan for joint in joints])
        """Each wheel's radius. It is NaN for a leg joint, and for a wheel whose radius an older file does not state."""

        stance = metadata["stance"]
        self.stance_rad = np.array([stance["joints"][joint] for joint in joints])
        self.stance_target_rad = np.array([stance.get("targets", stance["joints"])[joint] for joint in joints])
        """The position targets that hold the stance under the robot's weight."""

        # Shape (modes, motors, actions). It reorders an action, and selects the setpoint that each element drives.
        self._action_to_setpoints = np.zeros((len(_MOTOR_MODES), len(joints), len(joints)))
        for action_index, (joint, motor) in enumerate(motors_by_joint.items()):
            self._action_to_setpoints[_MOTOR_MODES.index(motor["mode"]), list(joints).index(joint), action_index] = 1

        is_leg, has_gains = ~self.is_wheel, self.kp != 0
        self.hold_kp = is_leg * np.where(has_gains, self.kp, self.full_limit_nm / _HOLD_SATURATION_RAD)
        self.hold_kd = is_leg * np.where(has_gains, self.kd, self.full_limit_nm / _HOLD_SATURATION_RAD_S)

        zeros = np.zeros(len(joints))
        # A servo that cannot be turned off must not be sent to 0 rad, which may be beyond its joint's limits.
        off_position_rad = self.stance_target_rad if self.are_servos else zeros
        self.off_command = MotorCommand(off_position_rad, zeros, zeros, zeros, zeros, zeros, valid_s)
        saturation_rad_s = np.where(self.is_wheel, _WHEEL_DAMPING_SATURATION_RAD_S, _LEG_DAMPING_SATURATION_RAD_S)
        damping_kd = self.full_limit_nm / saturation_rad_s
        self.damping_command = self.off_command._replace(kd=damping_kd, limit_nm=self.limit_nm)
        self.fixed_damping_command = self.damping_command._replace(kd=torque_share * damping_kd)
        """Damping that `limit_torque` leaves unchanged, for use when the velocity readings may be wrong."""

    def convert_action(self, action: np.ndarray) -> MotorCommand:
        """Return the command for `action`, whose first axis is in the controller file's motor order."""
        setpoints = self._action_to_setpoints.dot(action)
        return MotorCommand(setpoints[0], setpoints[1], setpoints[2], self.kp, self.kd, self.limit_nm, self._valid_s)

    def create_hold_command(self, position_rad: np.ndarray) -> MotorCommand:
        """Return a command that holds the leg joints at `position_rad`, with the wheel motors off."""
        is_leg = ~self.is_wheel
        return self.off_command._replace(
            position_rad=is_leg * position_rad, kp=self.hold_kp, kd=self.hold_kd, limit_nm=is_leg * self.limit_nm
        )

    def limit_torque(self, command: MotorCommand, position_rad: np.ndarray, velocity_rad_s: np.ndarray) -> MotorCommand:
        """Return `command`, reduced to request at most `limit_nm` at the measured joint positions and velocities.

        Some drivers accept no torque limit. The limit holds for the total torque, and also without the `kd` term,
        which vanishes when a joint is blocked.
        """
        limit_nm = self.limit_nm
        if command is self.off_command or not self._torque_share:
            return self.off_command
        # A servo limits its own torque. A target that is kept near its delayed position would slow it down.
        if command is self.fixed_damping_command or (self.are_servos and self._torque_share == 1):
            return command
        if command is self.damping_command:
            speed_rad_s = np.where(np.isfinite(velocity_rad_s), np.abs(velocity_rad_s), 0)
            return command._replace(kd=command.kd * (limit_nm / np.maximum(command.kd * speed_rad_s, limit_nm)))

        static_nm = command.kp * (command.position_rad - position_rad) + command.torque_nm
        viscous_nm = command.kd * (command.velocity_rad_s - velocity_rad_s)
        if not np.count_nonzero(np.abs(static_nm) + np.abs(viscous_nm) > limit_nm):
            return command

        kd_scale = limit_nm / np.maximum(np.abs(viscous_nm), limit_nm)
        min_static_nm = -limit_nm - np.minimum(kd_scale * viscous_nm, 0)
        max_static_nm = limit_nm - np.maximum(kd_scale * viscous_nm, 0)
        nonzero_kp = np.where(command.kp, command.kp, np.inf)
        # np.clip is several times slower on small arrays.
        target_rad = np.maximum(command.position_rad, position_rad + min_static_nm / nonzero_kp)
        target_rad = np.minimum(target_rad, position_rad + max_static_nm / nonzero_kp)
        return command._replace(
            position_rad=np.where(command.kp, target_rad, command.position_rad),
            torque_nm=np.minimum(np.maximum(command.torque_nm, min_static_nm), max_static_nm),
            kd=kd_scale * command.kd,
        )
