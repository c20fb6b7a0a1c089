"""Rewards for tracking the built-in commands. Widths apply to a robot of the built-in size, and scale with others."""

import jax
import jax.numpy as jnp

from surefoot.core.command_spec import FORWARD_VELOCITY, HEIGHT, SIDEWAYS_VELOCITY, YAW_RATE
from surefoot.core.settings import NEEDS_LEG_LENGTH, NEEDS_ODOMETRY
from surefoot.tasks.rewards.kernel import compute_tracking_kernel
from surefoot.tasks.step import Step
from surefoot.tasks.terms import BALANCE, GAIT_CLOCK, reward_term


@reward_term(name="track_velocity")
def reward_velocity_tracking(step: Step, *, width: float = 0.5) -> jax.Array:
    """Reward tracking of the commanded horizontal velocity. `width` is in m/s, and scales with the robot's size."""
    names = [spec.name for spec in (FORWARD_VELOCITY, SIDEWAYS_VELOCITY) if spec.name in step.error]
    error_m_s = jnp.sqrt(sum(step.error[name] ** 2 for name in names))
    return compute_tracking_kernel(error_m_s, width * step.scale.speed)


@reward_term(name="track_yaw_rate")
def reward_yaw_rate_tracking(step: Step, *, width: float = 0.7) -> jax.Array:
    """Reward tracking of the commanded yaw rate. `width` is in rad/s."""
    return compute_tracking_kernel(step.error[YAW_RATE.name], width)


@reward_term(name="track_height", requires=(BALANCE, NEEDS_LEG_LENGTH))
def reward_height_tracking(step: Step, *, width: float = 0.06) -> jax.Array:
    """Reward tracking of the commanded leg length. `width` is in m, and scales with the robot's size."""
    error_m = step.error.get(HEIGHT.name, jnp.zeros(len(step.command)))
    return compute_tracking_kernel(error_m, width * step.scale.length)


@reward_term(name="velocity_error")
def penalise_velocity_error(step: Step, *, width: float = 0.5) -> jax.Array:
    """Penalise log(1 + |forward velocity error| / `width`), which has a gradient at large errors but grows slowly."""
    return -jnp.log1p(jnp.abs(step.error[FORWARD_VELOCITY.name]) / (width * step.scale.speed))


@reward_term(name="steady_error")
def penalise_error_integral(step: Step) -> jax.Array:
    """Penalise the magnitude of the controller's error integrators, so that the policy removes steady-state error."""
    return -jnp.sum(jnp.abs(step.controller.get_error_integral(step.memory)), axis=1)


@reward_term(name="odometry_error", requires=(GAIT_CLOCK, NEEDS_ODOMETRY))
def penalise_odometry_error(step: Step, *, yaw_radius: float = 0.6) -> jax.Array:
    """Penalise the errors that `gait.odometry` estimates. `yaw_radius`, in m, weights that of the yaw rate."""
    assert step.controller.gait
    if not step.controller.gait.settings.odometry:
        return jnp.zeros(len(step.command))
    error = step.controller.get_odometry_error(step.memory)
    return -jnp.linalg.norm(error[:, :2], axis=1) / step.scale.speed - yaw_radius * jnp.abs(error[:, 2])
