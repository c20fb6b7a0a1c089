"""The timing of a gait, and the nominal foot trajectory that goes with it."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from surefoot.controller.commands import CommandRanges
from surefoot.controller.settings import GaitSettings
from surefoot.core.arrays import to_float32
from surefoot.core.command_spec import VELOCITY_COMMANDS
from surefoot.core.constants import GRAVITY_M_S2
from surefoot.core.hyperparameters import Hyperparameters
from surefoot.core.morphology import BIPED, HEXAPOD, POINT_FOOT_BIPED, QUADRUPED, WHEELED_QUADRUPED
from surefoot.robots import Robot
from surefoot.robots.kinematics import StanceGeometry, compute_foot_lift_motions_rad

GAIT_NAMES = {
    QUADRUPED.name: ("trot", "pace", "bound", "walk", "none"),
    HEXAPOD.name: ("tripod", "none"),
    WHEELED_QUADRUPED.name: ("trot", "pace", "bound", "walk"),
    BIPED.name: ("alternate", "none"),
    POINT_FOOT_BIPED.name: ("alternate", "none"),
}
"""The valid values of `gait.name`, by morphology."""

_MIN_MOVING_COMMAND = 0.02  # norm of the velocity command, in m/s and rad/s
_UNLOADED_SWING_PROFILE = 0.4  # the fraction of the swing height at which a foot is expected to carry no weight
_MIN_LOAD = 1e-3  # keeps the sum of the loads positive in a flight phase
_WIDENING_FRACTION = 0.3  # of a biped's sideways travel in one stance, by which each foot moves away from the other


def is_moving(velocity_command: jax.Array) -> jax.Array:
    """Return whether the velocity elements of a command ask for motion, shape (batch, 1)."""
    return jnp.sum(velocity_command * velocity_command, axis=1, keepdims=True) > _MIN_MOVING_COMMAND**2


def apply_trim(
    velocity_command: jax.Array, error_integral: jax.Array, hyperparameters: Hyperparameters | Mapping[str, Any]
) -> jax.Array:
    """Return `velocity_command` with the integral correction added to its two linear elements."""
    return velocity_command + hyperparameters["gait.trim_m_s"] * error_integral * to_float32([[1, 1, 0]])


def compute_lift_off_phases(gait_name: str, foot_position_m: np.ndarray) -> np.ndarray:
    """Return the fraction of a stride at which each foot leaves the ground. It is 0 for the left front foot.

    `foot_position_m` is the stance in the body frame, shape (feet, 3).
    """
    is_hind, is_right = (foot_position_m[:, :2] < 0).T
    x_m = foot_position_m[:, 0]
    feet_ahead_on_same_side = np.sum((x_m > x_m[:, None]) & (is_right == is_right[:, None]), axis=1)
    phases = {
        "trot": (is_hind ^ is_right) / 2,
        "tripod": (feet_ahead_on_same_side + is_right) % 2 / 2,
        "alternate": is_right / 2,
        "pace": is_right / 2,
        "bound": is_hind / 2,
        "walk": (is_right / 2 - is_hind / 4) % 1,
    }
    return np.asarray(phases[gait_name])


def _compute_wheel_speeds_rad_s(robot: Robot, wheel_y_m: np.ndarray) -> np.ndarray:
    """Return the velocity targets that roll the wheels at one unit of each velocity command, shape (3, motors)."""
    rim_speeds_m_s = np.stack([np.ones_like(wheel_y_m), np.zeros_like(wheel_y_m), -wheel_y_m])
    spec, motors = robot.build_spec(), [robot.motors[index] for index in robot.wheel_motor_indices]
    # The velocity loop is proportional, so it needs an error to overcome the joint's damping.
    damping_factors = [1 + spec.joint(motor.joint).damping[0] / motor.kd for motor in motors]
    wheel_speeds_rad_s = rim_speeds_m_s * damping_factors / [wheel.radius_m for wheel in robot.wheels]
    return to_float32(wheel_speeds_rad_s @ robot.wheel_selection_matrix.T)


def convert_to_target_offsets_rad(robot: Robot, torque_per_weight_m: np.ndarray) -> np.ndarray:
    """Return the offsets of the position targets that give torques, shape (..., motors), divided by the weight."""
    weight_n = GRAVITY_M_S2 * robot.build_spec().compile().body_subtreemass[1]
    return to_float32(weight_n * torque_per_weight_m / [motor.kp or np.inf for motor in robot.motors])


def _compute_deflections_rad(robot: Robot, geometry: StanceGeometry) -> np.ndarray:
    """Return the target offsets with which each foot alone carries the robot's weight, shape (feet, motors)."""
    # The foot pushes along the line from the centre of mass, which is above the middle of the feet.
    directions = geometry.foot_position_m * [0, 1, 1] / -geometry.foot_position_m[:, 2:]
    return convert_to_target_offsets_rad(robot, np.einsum("fa,fam->fm", directions, geometry.foot_jacobians))


class Gait:
    """Foot motion as a function of the gait clock.

    The clock has a `phase`, which runs from 0 to 1 over a stride, and an `amplitude`, which is 1 when walking and 0
    when standing. Both have shape (batch, 1). A `velocity_command` has the elements of `VELOCITY_COMMANDS`.
    """

    def __init__(
        self, robot: Robot, settings: GaitSettings, geometry: StanceGeometry, command_ranges: CommandRanges
    ) -> None:
        self.settings = settings
        self.has_ankle_feedback = bool(robot.soles and settings.recovery_offset_m and settings.ankle_gain)
        self.hyperparameters = {
            "gait.duty_factor": settings.duty_factor,
            "gait.stance_duration_s": settings.duty_factor / settings.frequency_hz,
            "gait.swing_height_m": settings.swing_height_m,
        }
        if settings.swing_smoothing:
            self.hyperparameters["gait.swing_smoothing"] = settings.swing_smoothing
        self.has_trim = bool(settings.odometry and settings.trim_m_s)
        if self.has_trim:
            self.hyperparameters["gait.trim_m_s"] = settings.trim_m_s
        if settings.lead_s:
            self.hyperparameters["gait.lead_phase"] = settings.lead_s * settings.frequency_hz
        self._deflections_rad = _compute_deflections_rad(robot, geometry) if settings.weight_support else None
        self._lift_off_phases = to_float32([compute_lift_off_phases(settings.name, geometry.foot_position_m)])

        # Each has shape (feet, motors): the joint motion that moves a foot along an axis, or about the base's z axis.
        foot_x_m, foot_y_m, _ = geometry.foot_position_m.T
        along_x, along_y, self._lift_rad_per_m = to_float32(geometry.inverse_foot_jacobians.swapaxes(0, 1))
        if robot.morphology.balances_on_feet:  # its knees are too straight for the linearisation
            lift_motions_rad = compute_foot_lift_motions_rad(robot, settings.swing_height_m)
            self._lift_rad_per_m = to_float32(lift_motions_rad / settings.swing_height_m)
        self._wheel_speeds_rad_s = _compute_wheel_speeds_rad_s(robot, foot_y_m) if robot.wheels else None
        if robot.wheels:
            along_x = np.zeros_like(along_x)
        about_z = to_float32(foot_x_m[:, None] * along_y - foot_y_m[:, None] * along_x + geometry.foot_yaw_motions)
        self._joint_motions = (along_x, along_y, about_z)
        self._widening_rad_per_m = None
        if robot.morphology.balances_on_feet:
            self._widening_rad_per_m = to_float32([np.sign(foot_y_m) @ along_y])

        self.foot_speed_per_command = to_float32([[1, 1, np.hypot(foot_x_m, foot_y_m).mean()]])
        """The mean foot speed in m/s for one unit of each velocity command, shape (1, 3)."""
        max_command = [max(map(abs, command_ranges.get(spec.name, (-1.0, 1.0)))) for spec in VELOCITY_COMMANDS]
        max_foot_speed_m_s = float(np.linalg.norm(self.foot_speed_per_command * max_command))
        self.max_foot_speed_m_s = max(max_foot_speed_m_s, _MIN_MOVING_COMMAND)

    def requires_steps(self, velocity_command: jax.Array) -> jax.Array:
        """Return whether the robot must step to follow the command, shape (batch, 1). Wheels roll forward instead."""
        return is_moving(velocity_command if self._wheel_speeds_rad_s is None else velocity_command[:, 1:])

    def _compute_progress(self, phase: jax.Array, duty_factor: Any) -> tuple[jax.Array, jax.Array]:
        """Return the completed fractions of each foot's swing and of its stance, each of shape (batch, feet)."""
        foot_phase = phase - self._lift_off_phases
        foot_phase = foot_phase - jnp.floor(foot_phase)
        swing_progress = jnp.minimum(foot_phase / (1 - duty_factor), 1.0)
        stance_progress = jnp.maximum((foot_phase - 1 + duty_factor) / duty_factor, 0.0)
        return swing_progress, stance_progress

    def compute_swing_profile(
        self, phase: jax.Array, amplitude: jax.Array, hyperparameters: Hyperparameters | Mapping[str, Any] | None = None
    ) -> jax.Array:
        """Return each foot's nominal height as a fraction of the swing height, shape (batch, feet).

        It is 0 during the stance. During the swing it is a half sine, which smoothing blends with its square.
        """
        hyperparameters = self.hyperparameters if hyperparameters is None else hyperparameters
        swing_progress, _ = self._compute_progress(phase, hyperparameters["gait.duty_factor"])
        profile = jnp.sin(np.pi * jnp.minimum(swing_progress, 1 - swing_progress))
        if self.settings.swing_smoothing:
            profile = profile + hyperparameters["gait.swing_smoothing"] * (profile * profile - profile)
        return amplitude * profile

    def compute_target_offsets(
        self,
        phase: jax.Array,
        amplitude: jax.Array,
        velocity_command: jax.Array,
        hyperparameters: Hyperparameters | Mapping[str, Any],
    ) -> jax.Array:
        """Return the nominal trajectory as offsets from the stance, shape (batch, motors).

        Each foot moves forward during its swing, and backward at the commanded velocity during its stance. A wheel
        moves only sideways, and its motor's target is the speed in rad/s at which it rolls.
        """
        if self.settings.lead_s:
            phase = phase + hyperparameters["gait.lead_phase"]
        swing_progress, stance_progress = self._compute_progress(phase, hyperparameters["gait.duty_factor"])
        if self.settings.swing_smoothing:
            # Relative to the ground, the foot travels one stride length along 3p² − 2p³ instead of along p.
            correction = swing_progress * (1 - swing_progress) * (2 * swing_progress - 1)
            gain = hyperparameters["gait.swing_smoothing"] / hyperparameters["gait.duty_factor"]
            swing_progress = swing_progress + gain * correction
        travel_time_s = amplitude * hyperparameters["gait.stance_duration_s"] * (swing_progress - stance_progress - 0.5)
        swing_profile = self.compute_swing_profile(phase, amplitude, hyperparameters)
        offsets_rad = hyperparameters["gait.swing_height_m"] * swing_profile @ self._lift_rad_per_m
        for index, joint_motion in enumerate(self._joint_motions):
            offsets_rad = offsets_rad + velocity_command[:, index : index + 1] * (travel_time_s @ joint_motion)
        if self._deflections_rad is not None:
            loads = jnp.maximum(1 - swing_profile / _UNLOADED_SWING_PROFILE, _MIN_LOAD)
            offsets_rad = offsets_rad + amplitude * (loads / loads.sum(axis=1, keepdims=True)) @ self._deflections_rad
        if self._widening_rad_per_m is not None:
            travel_m = jnp.abs(velocity_command[:, 1:2]) * hyperparameters["gait.stance_duration_s"]
            offsets_rad = offsets_rad + _WIDENING_FRACTION * travel_m * self._widening_rad_per_m
        if self._wheel_speeds_rad_s is None:
            return offsets_rad
        return offsets_rad + velocity_command @ self._wheel_speeds_rad_s
