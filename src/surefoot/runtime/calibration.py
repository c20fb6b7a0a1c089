"""Converts between raw hardware, which uses motor shaft angles and the IMU's frame, and joint and body coordinates."""

import os
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, Strict, ValidationError, model_validator

from surefoot.core.file_io import read_toml
from surefoot.core.settings import Settings
from surefoot.errors import ConfigError, HardwareError
from surefoot.runtime.hardware import JOINT_SIGNALS, Hardware, MotorCommand, Readings, compute_gravity

Axis = Literal["x", "y", "z", "-x", "-y", "-z"]
_VECTOR_SIGNALS = ("gravity", "angular_velocity", "acceleration", "linear_velocity")


def _convert_euler_to_matrix(roll_rad: float, pitch_rad: float, yaw_rad: float) -> np.ndarray:
    """Return the rotation matrix Rz(yaw) Ry(pitch) Rx(roll)."""
    cos_roll, cos_pitch, cos_yaw = np.cos([roll_rad, pitch_rad, yaw_rad])
    sin_roll, sin_pitch, sin_yaw = np.sin([roll_rad, pitch_rad, yaw_rad])
    roll = np.array([[1, 0, 0], [0, cos_roll, -sin_roll], [0, sin_roll, cos_roll]])
    pitch = np.array([[cos_pitch, 0, sin_pitch], [0, 1, 0], [-sin_pitch, 0, cos_pitch]])
    yaw = np.array([[cos_yaw, -sin_yaw, 0], [sin_yaw, cos_yaw, 0], [0, 0, 1]])
    return np.asarray(yaw @ pitch @ roll)


def _convert_matrix_to_quaternion(matrix: np.ndarray) -> np.ndarray:
    """Return (w, x, y, z) as the dominant eigenvector of Davenport's matrix, which has no singularity at 180°."""
    skew = (matrix - matrix.T)[[2, 0, 1], [1, 2, 0]]
    trace = np.trace(matrix)
    davenport = np.block([[trace, skew], [skew[:, None], matrix + matrix.T - trace * np.eye(3)]])
    return np.asarray(np.linalg.eigh(davenport).eigenvectors[:, -1])


class JointCalibration(Settings):
    """The map from a motor's shaft to its joint: joint angle = zero_rad + sign × motor angle / gear."""

    motor: str
    """The motor's name in the raw hardware's `joints`."""
    sign: Literal[1, -1] = 1
    gear: float = Field(default=1.0, gt=0)
    zero_rad: float = 0.0


class ImuCalibration(Settings):
    """The orientation of the IMU on the body."""

    axes: Annotated[tuple[Axis, Axis, Axis], Strict(False)] = ("x", "y", "z")
    """The IMU's axes that point forward, left and up."""
    trim_rad: Annotated[tuple[float, float, float], Strict(False)] = (0.0, 0.0, 0.0)
    """The IMU's residual roll, pitch and yaw relative to the body, after `axes` is applied."""

    @property
    def rotation_imu_to_body(self) -> np.ndarray:
        """The (3, 3) matrix that rotates vectors from the IMU's frame to the body frame."""
        permutation = np.zeros((3, 3))
        for row, axis in enumerate(self.axes):
            permutation[row, "xyz".index(axis[-1])] = -1 if axis.startswith("-") else 1
        return np.asarray(_convert_euler_to_matrix(*self.trim_rad) @ permutation)

    @model_validator(mode="after")
    def _validate_rotation(self) -> Self:
        if np.linalg.det(self.rotation_imu_to_body) < 0.5:
            raise ValueError(f"axes {list(self.axes)} repeat an axis or are left-handed; expected a rotation")
        return self


class Calibration(Settings):
    """The calibration of each joint, by the controller's joint name, and of the IMU."""

    joints: dict[str, JointCalibration]
    imu: ImuCalibration = ImuCalibration()

    @classmethod
    def load(cls, source: str | os.PathLike[str]) -> Self:
        """Load a calibration. `source` is a TOML file's path, or the name of a built-in calibration such as "sk8o"."""
        path = find_built_in_calibration(str(source)) or Path(source)
        try:
            return cls.model_validate(read_toml(path))
        except ValidationError as error:
            messages = [f"{'.'.join(map(str, detail['loc']))}: {detail['msg']}." for detail in error.errors()]
            raise ConfigError(f"{path}: {' '.join(messages)}") from None


def find_built_in_calibration(robot_name: str) -> Path | None:
    """Return the path of the calibration file that the package includes for `robot_name`, or None."""
    path = Path(str(files(__package__) / "calibrations" / f"{robot_name}.toml"))
    return path if robot_name.isidentifier() and path.is_file() else None


class Calibrated:
    """Wraps `raw` hardware, which uses motor shaft angles and the IMU's frame, as hardware for a controller.

    `calibration` is a `Calibration`, or a source for `Calibration.load`.
    """

    def __init__(self, raw: Hardware, calibration: Calibration | str | os.PathLike[str]) -> None:
        self.raw = raw
        self.calibration = calibration if isinstance(calibration, Calibration) else Calibration.load(calibration)
        motor_names = [entry.motor for entry in self.calibration.joints.values()]
        if sorted(motor_names) != sorted(raw.joints):
            raise HardwareError(
                f"The calibration names {', '.join(motor_names)}, but the motors are {', '.join(raw.joints)}."
            )
        joints_by_motor = dict(zip(motor_names, self.calibration.joints, strict=True))
        self.joints = [joints_by_motor[motor] for motor in raw.joints]
        entries = [self.calibration.joints[joint] for joint in self.joints]
        self._signed_gear = np.array([entry.sign * entry.gear for entry in entries])
        self._zero_rad = np.array([entry.zero_rad for entry in entries])
        self._signal_sizes = dict.fromkeys(JOINT_SIGNALS, len(self.joints))
        self._signal_sizes |= dict.fromkeys(_VECTOR_SIGNALS, 3) | {"orientation": 4}

        self._rotation_imu_to_body = self.calibration.imu.rotation_imu_to_body
        # Right multiplication by the body-to-IMU quaternion, as a matrix. It maps IMU-to-world to body-to-world.
        w, x, y, z = _convert_matrix_to_quaternion(self._rotation_imu_to_body.T)
        self._orientation_transform = np.array([[w, -x, -y, -z], [x, w, z, -y], [y, -z, w, x], [z, y, -x, w]])

    def read(self) -> Readings | None:
        """Return the raw hardware's readings in joint and body coordinates. Raise HardwareError for a malformed one.

        If there is an `orientation` and no `gravity`, gravity is computed from it.
        """
        if (raw_readings := self.raw.read()) is None:
            return None
        readings = dict(raw_readings)
        for name, size in self._signal_sizes.items():
            if name not in raw_readings and name != "joint_position":
                continue
            try:
                readings[name] = np.array(raw_readings[name], float)
                if readings[name].shape != (size,):  # NumPy would broadcast a scalar
                    raise ValueError(name)
            except (KeyError, TypeError, ValueError) as error:
                actual = repr(raw_readings[name]) if name in raw_readings else "missing"
                raise HardwareError(f"The raw hardware's {name} should be {size} numbers, not {actual}.") from error
        if "orientation" in readings:
            readings.setdefault("gravity", compute_gravity(readings["orientation"]))
            readings["orientation"] = self._orientation_transform @ readings["orientation"]
        readings |= {name: self._rotation_imu_to_body @ readings[name] for name in _VECTOR_SIGNALS if name in readings}
        readings["joint_position"] = self._zero_rad + readings["joint_position"] / self._signed_gear
        if "joint_velocity" in readings:  # servos measure none
            readings["joint_velocity"] = readings["joint_velocity"] / self._signed_gear
        return readings

    def write(self, command: MotorCommand) -> None:
        """Convert `command` from the joints to the motor shafts, and send it to the raw hardware."""
        gear = self._signed_gear
        self.raw.write(
            MotorCommand(
                position_rad=gear * (command.position_rad - self._zero_rad),
                velocity_rad_s=gear * command.velocity_rad_s,
                torque_nm=command.torque_nm / gear,
                kp=command.kp / gear**2,
                kd=command.kd / gear**2,
                limit_nm=command.limit_nm / np.abs(gear),
                valid_s=command.valid_s,
            )
        )
