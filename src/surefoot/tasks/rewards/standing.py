"""Penalties that apply only while the commanded velocity is zero."""

import jax
import jax.numpy as jnp

from surefoot.core.arrays import to_float32
from surefoot.core.quaternion import to_heading_frame
from surefoot.core.settings import NEEDS_RIGID_BODY, Requires
from surefoot.robots.kinematics import compute_stance_geometry
from surefoot.tasks.step import Step
from surefoot.tasks.terms import reward_term

_NEEDS_ZERO_COMMAND = Requires(
    lambda context: context.active_gait or context.commands.can_be_zero,
    "no command is zero",
    "Raise commands.still_share",
)


def _penalise_at_zero_command(step: Step, cost: jax.Array) -> jax.Array:
    """Return `-cost` where the robot should stand, and 0 where it should move. It fades with any gait amplitude."""
    if step.controller.gait and not step.robot.wheels:
        return jnp.asarray(-(1 - step.controller.get_gait_amplitude(step.memory)[:, 0]) * cost)
    return jnp.where(step.controller.is_moving(step.command)[:, 0], 0.0, -cost)


@reward_term(name="stand_still", requires=_NEEDS_ZERO_COMMAND)
def penalise_motion_at_zero_command(step: Step) -> jax.Array:
    """Penalise, at zero command, the number of airborne feet plus the base's horizontal speed in units of 0.1 m/s."""
    airborne_count = jnp.sum(~step.truth.foot_contact, axis=1)
    speed_m_s = jnp.linalg.norm(step.truth.world_velocity_m_s[:, :2], axis=1)
    return _penalise_at_zero_command(step, airborne_count + 10 / step.scale.speed * speed_m_s)


@reward_term(name="standing_offset", requires=(NEEDS_RIGID_BODY, _NEEDS_ZERO_COMMAND))
def penalise_base_offset_at_zero_command(step: Step) -> jax.Array:
    """Penalise, at zero command, the base's horizontal offset from its stance position, in stance heights."""
    robot, truth = step.robot, step.truth
    expected_centroid_m = to_float32([compute_stance_geometry(robot).foot_position_m[:, :2].mean(axis=0)])
    world_centroid_m = truth.foot_position_m[..., :2].mean(axis=1) - truth.position_m[:, :2]
    offset_m = to_heading_frame(truth.heading_vector, world_centroid_m) - expected_centroid_m
    return _penalise_at_zero_command(step, jnp.linalg.norm(offset_m, axis=1) / robot.stance.height_m)
