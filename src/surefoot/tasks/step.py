"""The argument of command, metric, reward and termination terms. All arrays have a leading world axis."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp

from surefoot.controller.controller import Controller
from surefoot.controller.terms import Memory
from surefoot.core.arrays import to_float32
from surefoot.core.hyperparameters import Hyperparameters
from surefoot.physics.engine import RobotState
from surefoot.robots.spec import Robot, Scale


@dataclass(frozen=True)
class MeasurementStep:
    """The physical state at the end of a control step. Command and metric terms receive only this part of `Step`."""

    robot: Robot
    """The robot's specification, which is common to all worlds."""
    truth: RobotState
    """The simulator's ground-truth state, without sensor noise."""

    @property
    def scale(self) -> Scale:
        """The robot's length, speed and torque relative to those of the built-in robot of its morphology."""
        return self.robot.scale

    @property
    def foot_height_m(self) -> jax.Array:
        """The height of each foot's lowest point above the ground, shape (worlds, feet)."""
        radius_m = to_float32([[foot.radius_m for foot in self.robot.feet]])
        height_m = jnp.asarray(self.truth.foot_centre_height_m - radius_m)
        if not (soles := self.robot.soles):
            return height_m
        lever_arms_m = to_float32([[[sole.half_width_m, sole.half_length_m] for sole in soles]])
        return height_m - jnp.sum(lever_arms_m * jnp.abs(self.sole_rotation_rad[..., :2]), axis=-1)

    @property
    def sole_rotation_rad(self) -> jax.Array:
        """Each sole's roll and pitch from the horizontal, and its yaw from the base, shape (worlds, soles, 3).

        It is linearised about the stance.
        """
        robot, no_rotation = self.robot, (0.0, 0.0, 0.0)
        rotations = [[sole.rotation_per_rad.get(joint, no_rotation) for sole in robot.soles] for joint in robot.joints]
        offsets_rad = self.truth.joint_position_rad - to_float32([robot.stance_rad])
        leg_rotation_rad = offsets_rad @ to_float32(rotations).reshape(len(robot.joints), 3 * len(robot.soles))
        base_rotation_rad = self.truth.gravity @ to_float32([[0, 1, 0], [-1, 0, 0], [0, 0, 0]])
        return jnp.asarray(leg_rotation_rad.reshape(len(offsets_rad), len(robot.soles), 3) + base_rotation_rad[:, None])


@dataclass(frozen=True, kw_only=True)
class Step(MeasurementStep):
    """One control step of all worlds: the command, the action and the resulting state."""

    controller: Controller
    memory: Memory
    """The controller's memory after it has observed the resulting state."""
    command: jax.Array
    """The command that the action responded to, after rate limiting, with the columns `controller.command_names`."""
    error: dict[str, jax.Array]
    """Commanded minus true value, by command name, each of shape (worlds,)."""
    action: jax.Array
    """The motor targets in rad or N m, shape (worlds, motors)."""
    action_change: jax.Array
    """The change in `action` since the previous step. It is zero at an episode's first step."""
    raw_action_change: jax.Array
    """The change in the network's output since the previous step, shape (worlds, outputs)."""
    foot_velocity_m_s: jax.Array
    """The mean world-frame velocity of each foot's centre during the step, shape (worlds, feet, 3)."""
    fell: jax.Array
    """Whether a failure termination holds, shape (worlds,). A termination term sees only those that precede it."""
    succeeded: jax.Array
    """Whether a success termination holds, with the same shape and ordering rule as `fell`."""
    term_states: Mapping[str, Any]
    """The value of each `StateTerm` after this step, by name."""
    previous_term_states: Mapping[str, Any]
    """Their values before this step."""
    hyperparameters: Hyperparameters

    def get_command(self, name: str) -> jax.Array:
        """Return the column `name` of `command`, shape (worlds,)."""
        return self.command[:, self.controller.command_names.index(name)]
