"""The meaning, scale and limits of the network's outputs."""

import jax
import jax.numpy as jnp
import numpy as np

from surefoot.controller.settings import ControllerSettings
from surefoot.controller.signals import build_joint_mirror
from surefoot.core.arrays import Array, to_float32
from surefoot.core.symmetry import Mirror
from surefoot.robots import Robot

_RAW_ACTION_LIMIT = 3.0
_VELOCITY_TARGET_SCALE_RAD_S = 5.0


def _clip(values: jax.Array, low: Array, high: Array) -> jax.Array:
    """Clip to limits that are arrays. ONNX's Clip operator accepts only scalars."""
    return jnp.minimum(jnp.maximum(values, low), high)


class ActionSpace:
    """A raw action has one element for each learned motor, followed by any velocity targets.

    Args:
        robot: The robot that the controller drives.
        training_robot: The robot that the network was trained on. Its hips may be in another mode.
        settings: The controller's settings.
        joint_range_rad: The limits of each motor's joint, shape (motors, 2).
        hips_to_pd: Whether the network's outputs for the leg motors are ignored.
    """

    def __init__(
        self,
        robot: Robot,
        training_robot: Robot,
        settings: ControllerSettings,
        joint_range_rad: np.ndarray,
        hips_to_pd: bool,
    ) -> None:
        learns_wheels_only = settings.hips in ("pd", "locked")
        learned_indices = list(robot.wheel_motor_indices if learns_wheels_only else robot.active_motor_indices)
        velocity_indices = [
            index for index in learned_indices if settings.velocity_targets and training_robot.motors[index].kp
        ]
        self.learned_motor_indices = tuple(learned_indices)
        self.learned_motor_mirror = build_joint_mirror(robot, [robot.joints[index] for index in learned_indices])
        velocity_mirror = build_joint_mirror(robot, [robot.joints[index] for index in velocity_indices])
        self.mirror = Mirror.concatenate([self.learned_motor_mirror, velocity_mirror])

        self.position_mask = to_float32([robot.is_position_controlled])
        """1 for each position motor and 0 for any other, shape (1, motors)."""
        self.stance_targets = to_float32([robot.stance_rad]) * self.position_mask
        max_speed_rad_s = [motor.no_load_speed_rad_s for motor in robot.motors]
        max_magnitude = to_float32([np.where(robot.is_torque_controlled, robot.limit_nm, max_speed_rad_s)])
        self._min_targets = to_float32(np.where(self.position_mask, joint_range_rad[:, 0], -max_magnitude))
        self._max_targets = to_float32(np.where(self.position_mask, joint_range_rad[:, 1], max_magnitude))
        raw_limits = [
            motor.limit_nm / motor.action_scale if motor.mode == "torque" else _RAW_ACTION_LIMIT
            for motor in training_robot.motors
        ]
        self._raw_limits = to_float32([raw_limits])[:, [*learned_indices, *velocity_indices]]

        identity = np.eye(len(robot.motors), dtype=np.float32)
        action_scales = to_float32([[motor.action_scale for motor in robot.motors]])
        # A velocity target v adds the torque kd v, as does a position offset of v kd / kp.
        velocity_scales_rad = to_float32(
            [[_VELOCITY_TARGET_SCALE_RAD_S * motor.kd / motor.kp if motor.kp else 0.0 for motor in robot.motors]]
        )
        self._raw_to_target = np.vstack(
            [identity[learned_indices] * action_scales, identity[velocity_indices] * velocity_scales_rad]
        )
        if hips_to_pd:
            self._raw_to_target[:, robot.leg_motor_indices] = 0
        self._target_to_raw = np.vstack(
            [identity[learned_indices] / action_scales, np.zeros_like(identity[velocity_indices])]
        ).T

    def clip_raw_action(self, raw_action: jax.Array) -> jax.Array:
        """Return `raw_action` within its limits."""
        return _clip(raw_action, -self._raw_limits, self._raw_limits)

    def clip_targets(self, targets: jax.Array) -> jax.Array:
        """Return `targets` within each motor's joint limits, no-load speed or torque limit, according to its mode."""
        return _clip(targets, self._min_targets, self._max_targets)

    def to_target_offsets(self, raw_action: jax.Array) -> jax.Array:
        """Return what an absolute `raw_action` adds to the nominal targets, shape (batch, motors)."""
        return raw_action @ self._raw_to_target

    def to_raw_action(self, target_offsets: jax.Array) -> jax.Array:
        """Return the absolute raw action that is nearest to `target_offsets`, with zero velocity targets."""
        return self.clip_raw_action(target_offsets @ self._target_to_raw)
