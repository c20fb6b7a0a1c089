"""The rewards and episode rules of the ANYmal paper.

"Learning dynamic behavior of a quadruped robot", MInf project report, University of Edinburgh, 2020. Its task is to
walk along the initial heading, so its terms use the frame of the episode's first pose.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from surefoot.core.arrays import Array, to_float32
from surefoot.core.command_spec import FORWARD_VELOCITY
from surefoot.core.quaternion import to_heading_frame
from surefoot.core.settings import Requires
from surefoot.core.symmetry import Mirror
from surefoot.physics.engine import RobotState
from surefoot.sensors.hardware_model import HardwareState
from surefoot.tasks.critic_observations import CriticTerm
from surefoot.tasks.rewards.conditions import NEEDS_LEG_MOTORS, NEEDS_UNLOCKED_LEGS
from surefoot.tasks.step import Step
from surefoot.tasks.task_terms import StateTerm
from surefoot.tasks.terms import ACTION_CHANGE, EPISODE_FRAME, ending, reward_term

_TORQUE_BUDGET_SCALE = 16
_TORQUE_BUDGET_NM = 300

_NEEDS_LARGE_TORQUES = Requires(
    lambda context: _TORQUE_BUDGET_SCALE * context.robot.limit_nm.sum() > _TORQUE_BUDGET_NM,
    "the motors of {robot} cannot exceed the budget",
    "Use rewards.torque",
)


class EpisodeFrame(NamedTuple):
    """The horizontal frame of an episode's first pose. Its x axis is the initial heading, and y points to the left."""

    origin_m: Array
    """World frame, shape (worlds, 2)."""
    heading_vector: Array
    """The unit x axis in the world frame, shape (worlds, 2)."""
    max_distance_m: Array
    """The largest x coordinate that the base has reached, shape (worlds,)."""

    @classmethod
    def from_robot_state(cls, robot_state: RobotState) -> EpisodeFrame:
        """Return the frame of an episode that starts in `robot_state`."""
        return cls(robot_state.position_m[:, :2], robot_state.heading_vector, jnp.zeros(len(robot_state.position_m)))

    def compute_position_m(self, robot_state: RobotState) -> jax.Array:
        """Return the base position in this frame, shape (worlds, 2)."""
        return to_heading_frame(self.heading_vector, robot_state.position_m[:, :2] - self.origin_m)

    def compute_velocity_m_s(self, robot_state: RobotState) -> jax.Array:
        """Return the base velocity in this frame, shape (worlds, 2)."""
        return to_heading_frame(self.heading_vector, robot_state.world_velocity_m_s)

    def compute_heading_vector(self, robot_state: RobotState) -> jax.Array:
        """Return the cosine and sine of the base's yaw in this frame, shape (worlds, 2)."""
        return to_heading_frame(self.heading_vector, robot_state.heading_vector)

    def update_max_distance(self, robot_state: RobotState) -> EpisodeFrame:
        """Return the frame with `max_distance_m` extended to the position in `robot_state`."""
        distance_m = self.compute_position_m(robot_state)[:, 0]
        return self._replace(max_distance_m=jnp.maximum(self.max_distance_m, distance_m))


def _get_frame(step: Step) -> EpisodeFrame:
    frame: EpisodeFrame = step.term_states[EPISODE_FRAME]
    return frame


def _compute_frame_observation(step: Step, _: HardwareState) -> jax.Array:
    frame = _get_frame(step)
    return jnp.concatenate([frame.compute_position_m(step.truth) / 2, frame.compute_heading_vector(step.truth)], axis=1)


EPISODE_FRAME_TERM = StateTerm(
    create=lambda step: EpisodeFrame.from_robot_state(step.truth),
    update=lambda frame, step: frame.update_max_distance(step.truth),
)
EPISODE_FRAME_CRITIC_TERM = CriticTerm("episode_pose", Mirror.from_signs(1, -1, 1, -1), _compute_frame_observation)


@ending(name="leave_corridor", requires=EPISODE_FRAME)
def is_outside_corridor(step: Step, *, half_width_m: float = 1.5) -> jax.Array:
    """End the episode if the base is more than `half_width_m` to either side of the line of its initial heading."""
    return jnp.abs(_get_frame(step).compute_position_m(step.truth)[:, 1]) > half_width_m


def clip_reward_without_progress(reward: jax.Array, step: Step) -> jax.Array:
    """Return `reward`, clipped above at zero unless the step exceeded the episode's previous maximum distance."""
    distance_m = _get_frame(step).compute_position_m(step.truth)[:, 0]
    has_progressed = distance_m > step.previous_term_states[EPISODE_FRAME].max_distance_m
    return jnp.where(has_progressed, reward, jnp.minimum(reward, 0.0))


@reward_term(name="posture_match", requires=(NEEDS_LEG_MOTORS, NEEDS_UNLOCKED_LEGS))
def reward_stance_posture(step: Step) -> jax.Array:
    """Reward 1 minus the leg joints' mean deviation from the stance, in revolutions (ANYmal paper)."""
    leg_indices = np.array(step.robot.leg_motor_indices, int)
    deviation_rad = jnp.abs(step.truth.joint_position_rad - to_float32([step.robot.stance_rad]))[:, leg_indices]
    return 1 - jnp.sum(deviation_rad, axis=1) / max(len(leg_indices), 1) / (2 * np.pi)


@reward_term(name="distance", requires=EPISODE_FRAME)
def reward_distance_from_start(step: Step) -> jax.Array:
    """Reward the distance from the start position in m. It depends on position, not on velocity (ANYmal paper)."""
    return jnp.asarray(jnp.linalg.norm(_get_frame(step).compute_position_m(step.truth), axis=1))


@reward_term(name="clipped_velocity", requires=EPISODE_FRAME)
def reward_clipped_velocity(step: Step, *, max_speed_m_s: float = 1.6) -> jax.Array:
    """Reward the velocity along the initial heading over `max_speed_m_s`, clipped to ±1 (ANYmal paper)."""
    return jnp.clip(_get_frame(step).compute_velocity_m_s(step.truth)[:, 0] / max_speed_m_s, -1, 1)


@reward_term(name="radial_velocity", requires=EPISODE_FRAME)
def reward_velocity_along_initial_heading(step: Step) -> jax.Array:
    """Reward exp(−10 e²), where e is the velocity error along the initial heading (ANYmal paper)."""
    velocity_m_s = _get_frame(step).compute_velocity_m_s(step.truth)[:, 0]
    return jnp.exp(-10 * (velocity_m_s - step.get_command(FORWARD_VELOCITY.name)) ** 2)


@reward_term(name="side", requires=EPISODE_FRAME)
def reward_zero_lateral_velocity(step: Step) -> jax.Array:
    """Reward exp(−v²), where v is the velocity perpendicular to the initial heading (ANYmal paper)."""
    return jnp.exp(-(_get_frame(step).compute_velocity_m_s(step.truth)[:, 1] ** 2))


@reward_term(name="off_course", requires=EPISODE_FRAME)
def penalise_heading_deviation(step: Step) -> jax.Array:
    """Penalise the absolute sine of the angle between the current and the initial heading."""
    return -jnp.abs(_get_frame(step).compute_heading_vector(step.truth)[:, 1])


@reward_term(name="torque_budget", requires=_NEEDS_LARGE_TORQUES)
def reward_torque_within_budget(step: Step) -> jax.Array:
    """Reward exp(−5e-5 max(x − 300, 0)²), where x is 16 times the summed |torque| in N m (ANYmal paper)."""
    total_nm = _TORQUE_BUDGET_SCALE * jnp.abs(step.truth.joint_torque_nm).sum(axis=1)
    return jnp.exp(-5e-5 * jnp.maximum(total_nm - _TORQUE_BUDGET_NM, 0) ** 2)


@reward_term(name="smoothness", requires=ACTION_CHANGE)
def penalise_target_change(step: Step) -> jax.Array:
    """Penalise the Euclidean norm of the change in the motor targets (ANYmal paper)."""
    return jnp.asarray(-jnp.linalg.norm(step.action_change, axis=1))
