"""Runs a controller file on logged readings, and compares its actions with the logged commands."""

from typing import NamedTuple

import numpy as np

from surefoot.errors import LogError
from surefoot.runtime.controller_file import CallableController
from surefoot.runtime.log import MOTOR_FIELDS, Log
from surefoot.runtime.motors import MotorGroup

# The position, velocity and torque targets of a motor command.
_TARGET_FIELDS = MOTOR_FIELDS[:3]


class ControllerReplay(NamedTuple):
    """The result for each tick of a log. `memory` and `action_error` are NaN where the controller was not running."""

    inputs: dict[str, np.ndarray]
    """(ticks, n) for each input of the controller."""
    memory: np.ndarray
    """(ticks, n): the memory that each call received."""
    action_error: np.ndarray
    """(ticks,): the largest difference between a replayed and a logged motor target, in rad or N m."""


def _validate_checksum(file: CallableController, log: Log) -> None:
    logged_checksum, checksum = log.metadata.get("controller_sha256"), getattr(file, "sha256", None)
    if logged_checksum is not None and logged_checksum != checksum:
        source = f"the controller file {logged_checksum[:12]}" if logged_checksum else "the excitation signal"
        raise LogError(f"{log.path} was driven by {source}; expected this run's controller file, {str(checksum)[:12]}.")


def replay_controller(file: CallableController, log: Log) -> ControllerReplay:
    """Replay `log` through `file`. Raises LogError if the log records that another controller drove the robot."""
    _validate_checksum(file, log)
    inputs = {name: log.get_columns(name, elements).astype(np.float32) for name, elements in file.inputs.items()}
    motors = MotorGroup(file.metadata, log.joints, 0.0, log.metadata.get("torque_share", 1))
    speed_rad_s = log.signals["joint_velocity"].astype(np.float32)
    angle_rad = np.zeros_like(speed_rad_s)  # a CSV log may omit the wheels' angles
    angle_rad[:, list(map(log.joints.index, log.elements["joint_position"]))] = log.signals["joint_position"]
    tick_count = len(log.time_s)
    memories = np.full((tick_count, file.create_initial_memory().shape[1]), np.nan, np.float32)
    action_error = np.full(tick_count, np.nan)
    for interval in log.find_intervals("running"):
        if interval.start and log.state[interval.start - 1] == "running":
            continue  # ticks are missing before this interval, so its initial memory is unknown
        memory = file.create_initial_memory()
        for tick in range(interval.start, interval.stop):
            memories[tick] = memory
            action, memory = file({name: values[tick : tick + 1] for name, values in inputs.items()}, memory)
            replayed_command = motors.convert_action(action[0])
            logged_command = replayed_command._replace(**{name: log.motors[name][tick] for name in _TARGET_FIELDS})
            # Earlier releases logged targets that exceed the torque limit, so the limit is applied to both commands.
            replayed_targets, logged_targets = (
                np.array(motors.limit_torque(command, angle_rad[tick], speed_rad_s[tick])[: len(_TARGET_FIELDS)])
                for command in (replayed_command, logged_command)
            )
            action_error[tick] = np.abs(replayed_targets - logged_targets).max()
    return ControllerReplay(inputs, memories, action_error)
