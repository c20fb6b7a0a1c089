"""Rewards for foot contact, clearance and timing."""

import jax
import jax.numpy as jnp
import numpy as np

from surefoot.core.arrays import to_float32
from surefoot.core.quaternion import to_heading_frame
from surefoot.core.settings import NEEDS_RIGID_BODY, NEEDS_SOLES, Requires
from surefoot.robots.kinematics import compute_stance_geometry
from surefoot.robots.leg_gaps import compute_leg_gaps
from surefoot.tasks.step import Step
from surefoot.tasks.terms import GAIT_CLOCK, reward_term

_MAX_GAP_FRACTION, _MAX_GAP_PENALTY = 0.7, 3.0
_NEEDS_GAIT = Requires(lambda context: context.robot.morphology.has_gait, "{robot} does not step")


def _compute_foot_speed(step: Step) -> jax.Array:
    """Return each foot's horizontal speed in m/s, scaled to the reference robot's size, shape (worlds, feet)."""
    velocity_m_s = step.foot_velocity_m_s[..., :2]
    if step.robot.morphology.has_gait and step.robot.wheels:  # rolling is neither slip nor drag
        velocity_m_s = to_heading_frame(step.truth.heading_vector[:, None], velocity_m_s)[..., 1:]
    return jnp.asarray(jnp.linalg.norm(velocity_m_s, axis=-1) / step.scale.speed)


def _compute_swing_profile(step: Step) -> jax.Array:
    """Return each foot's target height in swing heights: up to 1 in swing, and 0 in stance."""
    return step.controller.compute_swing_profile(step.memory, step.hyperparameters)


def _compute_swing_error(step: Step) -> jax.Array:
    """Return each foot's height above its target, in swing heights. A nearby obstacle raises the target."""
    swing_height_m, terrain = step.hyperparameters["gait.swing_height_m"], step.truth.local_terrain
    target = jnp.maximum(_compute_swing_profile(step), 0.0)
    if terrain:
        # The square root makes the target rise early in the swing, before the foot reaches the obstacle.
        target += jnp.sqrt(target) * terrain.obstacle_height_m / swing_height_m
    return jnp.asarray(step.foot_height_m / swing_height_m - target)


@reward_term(name="airborne", requires=NEEDS_RIGID_BODY)
def penalise_airborne_feet(step: Step) -> jax.Array:
    """Penalise the fraction of feet or wheels that are off the ground."""
    return -jnp.mean(~step.truth.foot_contact, axis=1)


@reward_term(name="foot_clearance")
def penalise_low_foot_motion(step: Step, *, clearance: float = 0.2) -> jax.Array:
    """Penalise horizontal foot speed near the ground, fading to 0 at a height of `clearance` stance heights."""
    proximity = jnp.clip(1 - step.foot_height_m / (clearance * step.robot.stance.height_m), 0, 1)
    return -jnp.mean(proximity**2 * _compute_foot_speed(step), axis=1)


@reward_term(name="foot_lift", requires=GAIT_CLOCK)
def reward_swing_height_tracking(step: Step, *, width: float = 0.4) -> jax.Array:
    """Reward each foot for tracking the gait clock's height profile. `width` is in swing heights."""
    return jnp.mean(jnp.exp(-((_compute_swing_error(step) / width) ** 2)), axis=1)


@reward_term(name="foot_drag", requires=GAIT_CLOCK)
def penalise_swing_height_deficit(step: Step) -> jax.Array:
    """Penalise the squared distance of each foot below the gait clock's height profile, in swing heights."""
    return -jnp.sum(jnp.minimum(_compute_swing_error(step), 0.0) ** 2, axis=1)


@reward_term(name="foot_timing", requires=GAIT_CLOCK)
def penalise_contact_mismatch(step: Step) -> jax.Array:
    """Penalise the fraction of feet that are in contact during their swing phase, or airborne during their stance."""
    return -jnp.mean(step.truth.foot_contact == (_compute_swing_profile(step) > 0), axis=1)


@reward_term(name="foot_slip", requires=GAIT_CLOCK)
def penalise_foot_slip(step: Step) -> jax.Array:
    """Penalise the mean horizontal speed of the feet that are in their stance phase."""
    return -jnp.mean((_compute_swing_profile(step) <= 0) * _compute_foot_speed(step), axis=1)


@reward_term(name="foot_impact", requires=NEEDS_RIGID_BODY)
def penalise_foot_impact(step: Step) -> jax.Array:
    """Penalise the squared downward speed, over the last control period, of the feet that are now in contact."""
    downward_m_s = jnp.maximum(-step.foot_velocity_m_s[..., 2], 0.0) / step.scale.speed
    return -jnp.sum(step.truth.foot_contact * downward_m_s**2, axis=1)


@reward_term(name="sole_tilt", requires=NEEDS_SOLES)
def penalise_sole_tilt(step: Step) -> jax.Array:
    """Penalise the squared roll and pitch of the soles."""
    return -jnp.sum(step.sole_rotation_rad[..., :2] ** 2, axis=(1, 2))


@reward_term(name="sole_yaw", requires=NEEDS_SOLES)
def penalise_sole_yaw(step: Step) -> jax.Array:
    """Penalise the squared yaw of the soles relative to the base."""
    return -jnp.sum(step.sole_rotation_rad[..., 2] ** 2, axis=1)


@reward_term(name="foot_spacing", requires=_NEEDS_GAIT)
def penalise_narrow_foot_spacing(step: Step, *, min_ratio: float = 0.75) -> jax.Array:
    """Penalise a lateral distance between mirrored feet below `min_ratio` times that in the stance, relative to it."""
    feet = step.robot.feet
    mirror_indices = np.array([[foot.geom for foot in feet].index(foot.mirror_geom) for foot in feet])
    stance_y_m, y_m = compute_stance_geometry(step.robot).foot_position_m[:, 1], step.truth.foot_offset_m[..., 1]
    ratio = (y_m - y_m[:, mirror_indices]) / to_float32([stance_y_m - stance_y_m[mirror_indices]])
    return -jnp.mean(jnp.maximum(min_ratio - ratio, 0.0), axis=1)


@reward_term(name="leg_gap", requires=_NEEDS_GAIT)
def penalise_narrow_leg_gaps(step: Step, *, min_gap: float = 0.04) -> jax.Array:
    """Penalise the narrowest gap between mirrored legs below `min_gap` stance heights, or 70 % of its stance value."""
    gaps, robot = compute_leg_gaps(step.robot), step.robot
    offsets_rad = step.truth.joint_position_rad - to_float32([robot.stance_rad])
    gap_m = to_float32([gaps.stance_gap_m]) + offsets_rad @ to_float32(gaps.gap_m_per_rad)
    min_gap_m = jnp.minimum(min_gap * robot.stance.height_m, _MAX_GAP_FRACTION * to_float32([gaps.stance_gap_m]))
    return -jnp.minimum(jnp.max(1 - gap_m / min_gap_m, axis=1, initial=0.0), _MAX_GAP_PENALTY)
