"""The sensor signals that a controller reads, and the signals that it derives from them."""

from collections.abc import Collection, Sequence

import jax.numpy as jnp

from surefoot.controller.ray_layout import RayLayout
from surefoot.controller.wheel_legs import WheelLegModel, estimate_forward_velocity_m_s
from surefoot.core.arrays import Array
from surefoot.core.symmetry import ROTATION_MIRROR, SEGWAY_STATE_MIRROR, VECTOR_MIRROR, Mirror
from surefoot.robots import Robot
from surefoot.robots.lean import compute_lean_rad

type Signals = dict[str, Array]
"""Arrays of shape (batch, n), by signal name."""

_XYZ = ("x", "y", "z")
_SEGWAY_STATE_ELEMENTS = ("forward_velocity", "pitch_rate", "yaw_rate", "pitch")
_OPTIONAL_SENSORS = {"linear_velocity": _XYZ, "acceleration": _XYZ, "orientation": ("w", *_XYZ)}

_SYMMETRIC, _ANTISYMMETRIC = Mirror.from_signs(1), Mirror.from_signs(-1)
_MIRRORS = {
    "angular_velocity": ROTATION_MIRROR,
    "gravity": VECTOR_MIRROR,
    "linear_velocity": VECTOR_MIRROR,
    "acceleration": VECTOR_MIRROR,
    "orientation": Mirror.from_signs(1, -1, 1, -1),
    "segway_state": SEGWAY_STATE_MIRROR,
    "forward_velocity": _SYMMETRIC,
    "yaw_rate": _ANTISYMMETRIC,
    "roll": _ANTISYMMETRIC,
    "height": _SYMMETRIC,
}


def build_joint_mirror(robot: Robot, joints: Sequence[str]) -> Mirror:
    """Return the left-right reflection of a vector with one element for each of `joints`."""
    motors = [robot.motors[robot.joints.index(joint)] for joint in joints]
    return Mirror.from_pairs(joints, [motor.mirror_joint for motor in motors], [motor.mirror_sign for motor in motors])


def _select_sensors(robot: Robot, requested: Collection[str], read_wheel_angles: bool) -> dict[str, tuple[str, ...]]:
    """Return the element names of each proprioceptive input, in the order of the controller file."""
    if not robot.morphology.is_rigid_body:
        return {"segway_state": _SEGWAY_STATE_ELEMENTS}
    sensors: dict[str, tuple[str, ...]] = {"angular_velocity": _XYZ, "gravity": _XYZ}
    sensors |= {name: elements for name, elements in _OPTIONAL_SENSORS.items() if name in requested}
    if robot.leg_joints and not read_wheel_angles:
        sensors["joint_position"] = robot.leg_joints
    elif "joint_position" in requested:
        sensors["joint_position"] = robot.active_joints
    if not robot.has_servos:
        sensors["joint_velocity"] = robot.active_joints
    return sensors


class SignalSet:
    """The signals that are available to a controller's terms.

    A rigid-body robot always reads its gyro, gravity and encoders. It reads another sensor only if that is among
    `requested`. `joint_position` omits the wheels of a robot with legs, unless `read_wheel_angles` is true.
    No signal has the held joints. With servos, `joint_velocity` is not read: `JointVelocityEstimate` adds it.
    """

    def __init__(
        self, robot: Robot, requested: Collection[str], read_wheel_angles: bool, ray_layout: RayLayout | None
    ) -> None:
        self._robot = robot
        self.proprioceptive_inputs = _select_sensors(robot, requested, read_wheel_angles)
        self.inputs = self.proprioceptive_inputs | (ray_layout.inputs if ray_layout else {})
        """The element names of each input of the controller file, except `command` and `memory`."""
        self.leg_model = None
        if robot.wheel_legs:
            self.leg_model = WheelLegModel(robot, robot.wheel_legs, self.inputs["joint_position"])

        self.mirrors: dict[str, Mirror] = {}
        """The left-right reflection of each available signal, read or derived."""
        for name, elements in self.proprioceptive_inputs.items():
            self.mirrors[name] = _MIRRORS[name] if name in _MIRRORS else build_joint_mirror(robot, elements)
        if robot.has_servos:
            self.mirrors["joint_velocity"] = self.mirrors["joint_position"]
        self.mirrors["yaw_rate"] = _MIRRORS["yaw_rate"]
        if robot.morphology.balances_on_wheels:
            self.mirrors |= {name: _MIRRORS[name] for name in ("forward_velocity", "segway_state")}
        if robot.morphology.balances_on_wheels and robot.morphology.is_rigid_body:
            self.mirrors["roll"] = _MIRRORS["roll"]
        if self.leg_model:
            leg_mirror = build_joint_mirror(robot, robot.leg_joints)
            self.mirrors |= {"height": _MIRRORS["height"], "hip_position": leg_mirror, "hip_velocity": leg_mirror}
        if ray_layout:
            self.mirrors |= ray_layout.input_mirrors

    def list_supported_signals(self) -> list[str]:
        """Return the names that a term may request on this robot, including sensors that are not read yet."""
        optional = [*_OPTIONAL_SENSORS, "joint_position"] if self._robot.morphology.is_rigid_body else []
        return list(dict.fromkeys([*self.mirrors, *optional]))

    def derive_signals(self, readings: Signals) -> Signals:
        """Return `readings` with the derived signals added. Dead-code elimination removes the unused ones."""
        signals, robot = dict(readings), self._robot
        if not robot.morphology.is_rigid_body:
            state = signals["segway_state"]
            return signals | {"forward_velocity": state[:, :1], "yaw_rate": state[:, 2:3]}

        gravity, angular_velocity_rad_s = signals["gravity"], signals["angular_velocity"]
        signals["yaw_rate"] = -jnp.sum(gravity * angular_velocity_rad_s, axis=1, keepdims=True)
        if self.leg_model:
            signals["height"] = self.leg_model.compute_height_m(signals)
            signals["hip_position"] = self.leg_model.select_angles_rad(signals)
            signals["hip_velocity"] = self.leg_model.select_velocities_rad_s(signals)
        if robot.morphology.balances_on_wheels:
            signals["forward_velocity"] = estimate_forward_velocity_m_s(robot, self.leg_model, signals)
            signals["roll"] = -jnp.arcsin(jnp.clip(gravity[:, 1:2], -1.0, 1.0))
            pitch_rad = compute_lean_rad(robot, gravity, signals.get("hip_position"))
            signals["segway_state"] = jnp.concatenate(
                [signals["forward_velocity"], angular_velocity_rad_s[:, 1:2], signals["yaw_rate"], pitch_rad], axis=1
            )
        return signals
