"""Penalties on the orientation, height and motion of the base."""

import jax
import jax.numpy as jnp

from surefoot.core.constants import GRAVITY_M_S2
from surefoot.core.settings import NEEDS_RIGID_BODY
from surefoot.physics.engine import RobotState
from surefoot.tasks.step import Step
from surefoot.tasks.terms import BALANCE, reward_term


def compute_roll_rad(robot_state: RobotState) -> jax.Array:
    """Return the angle of the base's y axis above the horizontal, shape (worlds,)."""
    return jnp.arcsin(jnp.clip(-robot_state.gravity[:, 1], -1, 1))


@reward_term(name="tilt")
def penalise_tilt(step: Step) -> jax.Array:
    """Penalise the squared sine of the base's tilt. On a slope, the target is halfway from vertical to its normal."""
    target_down_body = (step.truth.gravity + step.truth.negative_normal_body) / 2
    return -jnp.sum(target_down_body[:, :2] ** 2, axis=1)


@reward_term(name="tipping")
def penalise_tilt_near_limit(step: Step) -> jax.Array:
    """Penalise tilt near the fall threshold: 0 up to half of the threshold, then rising quadratically to 1."""
    tilt_rad = jnp.arccos(jnp.clip(-step.truth.gravity[:, 2], -1, 1))
    return -(jnp.maximum(2 * tilt_rad / step.robot.max_tilt_rad - 1, 0) ** 2)


@reward_term(name="lean", requires=BALANCE)
def penalise_bank_angle_error(step: Step) -> jax.Array:
    """Penalise the squared difference between the roll and the bank angle that loads both wheels equally in a turn."""
    lateral_acceleration_g = step.truth.heading_velocity_m_s[:, 0] * step.truth.yaw_rate_rad_s / GRAVITY_M_S2
    return -((compute_roll_rad(step.truth) + jnp.arctan(lateral_acceleration_g)) ** 2)


@reward_term(name="wobble")
def penalise_roll_and_pitch_rates(step: Step) -> jax.Array:
    """Penalise the squared roll and pitch rates."""
    return -jnp.sum(step.truth.body_angular_velocity_rad_s[:, :2] ** 2, axis=1)


@reward_term(name="bounce", requires=NEEDS_RIGID_BODY)
def penalise_normal_velocity(step: Step) -> jax.Array:
    """Penalise the squared velocity of the base along the ground's normal."""
    velocity_m_s, terrain = step.truth.world_velocity_m_s, step.truth.local_terrain
    normal_velocity_m_s = jnp.sum(velocity_m_s * terrain.normal, axis=1) if terrain else velocity_m_s[:, 2]
    return jnp.asarray(-(normal_velocity_m_s**2) / step.scale.length)


@reward_term(name="base_height", requires=NEEDS_RIGID_BODY)
def penalise_base_height_error(step: Step) -> jax.Array:
    """Penalise the squared relative difference between the base height and the stance height."""
    return jnp.asarray(-((step.truth.base_height_m / step.robot.stance.height_m - 1) ** 2))
