"""The state in which an episode starts, and its conversion to and from generalised coordinates."""

from collections.abc import Callable
from typing import NamedTuple

import mujoco
import numpy as np

from surefoot.core.arrays import Array, as_index, to_float32
from surefoot.errors import ConfigError
from surefoot.robots import Robot

BASE_QPOS_SIZE = 7
"""The base's free joint comes first in `qpos`: a position and a quaternion."""
BASE_DOF_COUNT = 6
"""The same in `qvel`: a world-frame linear velocity and a body-frame angular velocity."""

_UNCHANGED_TOLERANCE = 1e-5  # allows for a round trip through float32


class InitialState(NamedTuple):
    """The pose and velocity of each robot. A reset term returns a changed copy, from `state._replace(...)`.

    After the reset terms, the engine lowers or raises each robot until its lowest foot touches the ground, and then
    adds any height that the terms added. On terrain it then adds the spawn position and turns the base by the spawn
    yaw; the horizontal position and the linear velocity stay aligned with the world's axes.
    """

    position_m: Array
    """(worlds, 3): of the base, world frame."""
    orientation: Array
    """(worlds, 4): body-to-world quaternion (w, x, y, z)."""
    world_velocity_m_s: Array
    """(worlds, 3)"""
    body_angular_velocity_rad_s: Array
    """(worlds, 3)"""
    joint_position_rad: Array
    """(worlds, motors), in the order of `Robot.joints`."""
    joint_velocity_rad_s: Array
    """(worlds, motors)"""
    passive_joint_position_rad: Array
    """(worlds, joints without a motor), in the order of the robot's model."""
    passive_joint_velocity_rad_s: Array
    """(worlds, joints without a motor)"""


type InitialStateTransform = Callable[[InitialState], InitialState]


class JointLayout:
    """Converts between `InitialState` and the generalised coordinates (`qpos`, `qvel`) of a robot's model."""

    def __init__(self, robot: Robot, model: mujoco.MjModel) -> None:
        self._robot = robot
        self._qpos_size, self._dof_count = model.nq, model.nv
        self.has_equality_constraints = bool(model.neq)
        """The model has closed kinematic loops or locked joints, so its joints cannot be set independently."""
        motor_qpos = [model.joint(name).qposadr[0] for name in robot.joints]
        motor_dofs = [model.joint(name).dofadr[0] for name in robot.joints]
        self.motor_qpos_index, self.motor_dof_index = as_index(motor_qpos), as_index(motor_dofs)
        self._passive_qpos_index = as_index([i for i in range(BASE_QPOS_SIZE, model.nq) if i not in motor_qpos])
        self._passive_dof_index = as_index([i for i in range(BASE_DOF_COUNT, model.nv) if i not in motor_dofs])

    @classmethod
    def from_robot(cls, robot: Robot) -> JointLayout:
        """Compile the model of `robot`, and return its layout."""
        return cls(robot, robot.build_spec().compile())

    def to_initial_state(self, qpos: np.ndarray, qvel: np.ndarray) -> InitialState:
        """Split `qpos` and `qvel` along their last axis. The result may share their memory."""
        return InitialState(
            position_m=qpos[..., :3],
            orientation=qpos[..., 3:BASE_QPOS_SIZE],
            world_velocity_m_s=qvel[..., :3],
            body_angular_velocity_rad_s=qvel[..., 3:BASE_DOF_COUNT],
            joint_position_rad=qpos[..., self.motor_qpos_index],
            joint_velocity_rad_s=qvel[..., self.motor_dof_index],
            passive_joint_position_rad=qpos[..., self._passive_qpos_index],
            passive_joint_velocity_rad_s=qvel[..., self._passive_dof_index],
        )

    def to_coordinates(self, state: InitialState) -> tuple[np.ndarray, np.ndarray]:
        """Return new `qpos` and `qvel` arrays, with one row for each world of `state`."""
        world_count = len(state.position_m)
        qpos, qvel = np.empty((world_count, self._qpos_size)), np.empty((world_count, self._dof_count))
        qpos[:, :3] = state.position_m
        qpos[:, 3:BASE_QPOS_SIZE] = state.orientation
        qpos[:, self.motor_qpos_index] = state.joint_position_rad
        qpos[:, self._passive_qpos_index] = state.passive_joint_position_rad
        qvel[:, :3] = state.world_velocity_m_s
        qvel[:, 3:BASE_DOF_COUNT] = state.body_angular_velocity_rad_s
        qvel[:, self.motor_dof_index] = state.joint_velocity_rad_s
        qvel[:, self._passive_dof_index] = state.passive_joint_velocity_rad_s
        return qpos, qvel

    def validate_transformed_state(self, original: InitialState, transformed: InitialState) -> InitialState:
        """Return `transformed` with unit quaternions, or raise ConfigError if it cannot be simulated."""
        for name, values in zip(InitialState._fields, transformed, strict=True):
            if not np.isfinite(values).all():
                raise ConfigError(f"resets: the reset terms returned a value of {name} that is not finite.")
        norm = np.linalg.norm(transformed.orientation, axis=1, keepdims=True)
        if not norm.all():
            raise ConfigError("resets: the reset terms returned an orientation of zero; expected a unit quaternion.")
        if self.has_equality_constraints:
            self._reject_leg_joint_changes(original, transformed)
        return transformed._replace(orientation=transformed.orientation / norm)

    def _reject_leg_joint_changes(self, original: InitialState, transformed: InitialState) -> None:
        leg_motors = list(self._robot.leg_motor_indices)
        constrained_columns = {
            "joint_position_rad": leg_motors,
            "joint_velocity_rad_s": leg_motors,
            "passive_joint_position_rad": slice(None),
            "passive_joint_velocity_rad_s": slice(None),
        }
        for name, columns in constrained_columns.items():
            change = np.abs(getattr(transformed, name) - getattr(original, name))[:, columns].max(initial=0)
            if change > _UNCHANGED_TOLERANCE:
                raise ConfigError(
                    f"resets: a reset term changed {name} of a leg joint by {change:.3g}, but the legs of "
                    f"{self._robot.name} have closed loops or locked joints. Change only the base and the wheels, "
                    "and set the legs with start.leg_length_m."
                )


def transform_initial_state(
    state: InitialState, transform: InitialStateTransform, world_indices: np.ndarray, world_count: int
) -> InitialState:
    """Apply `transform` to `state`, whose rows belong to `world_indices`, and return those rows in NumPy arrays.

    `transform` always receives `world_count` float32 rows, so that it is compiled once. The rows of other worlds
    repeat the first row of `state`, and their results are discarded.
    """
    source_rows = np.zeros(world_count, int)
    source_rows[world_indices] = np.arange(len(world_indices))
    padded = InitialState._make(to_float32(values[source_rows]) for values in state)
    transformed = transform(padded)
    if not isinstance(transformed, InitialState):
        raise ConfigError(f"resets: a reset term returned {type(transformed).__name__}; expected an InitialState.")
    for name, expected, actual in zip(InitialState._fields, padded, transformed, strict=True):
        if np.shape(actual) != expected.shape:
            raise ConfigError(
                f"resets: the reset terms returned {name} with shape {np.shape(actual)}; expected {expected.shape}."
            )
    return InitialState._make(np.asarray(values, float)[world_indices] for values in transformed)


def apply_spawn_poses(qpos: Array, spawn_poses: Array) -> Array:
    """Return `qpos` moved from the origin to `spawn_poses`, rows of (x, y, z, yaw). Takes NumPy or JAX arrays."""
    xp = qpos.__array_namespace__()
    half_yaw_rad = spawn_poses[:, 3:] / 2
    # The product of the yaw quaternion and the orientation, written out.
    reversed_orientation = qpos[:, 6:2:-1]
    orientation = xp.cos(half_yaw_rad) * qpos[:, 3:7]
    orientation = orientation + xp.sin(half_yaw_rad) * reversed_orientation * to_float32([[-1, -1, 1, 1]])
    return xp.concat([qpos[:, :3] + spawn_poses[:, :3], orientation, qpos[:, BASE_QPOS_SIZE:]], axis=1)
