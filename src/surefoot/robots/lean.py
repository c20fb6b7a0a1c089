"""The lean angle of a balancing robot."""

import jax
import jax.numpy as jnp

from surefoot.core.arrays import evaluate_polynomial
from surefoot.robots.spec import Robot


def compute_lean_rad(robot: Robot, gravity: jax.Array, leg_angles_rad: jax.Array | None) -> jax.Array:
    """Return the base pitch minus the equilibrium pitch, which is the Segway model's φ, shape (batch, 1).

    Args:
        robot: A robot whose morphology requires balance.
        gravity: The unit gravity vector in the body frame, shape (batch, 3).
        leg_angles_rad: The angles of `robot.leg_joints`, shape (batch, leg motors). Unused if there are no legs.
    """
    pitch_rad = jnp.arcsin(jnp.clip(gravity[:, :1], -1.0, 1.0))
    legs = robot.wheel_legs
    if legs is None:
        return pitch_rad - robot.stance.pitch_rad
    mean_extension_rad = jnp.mean(legs.compute_extension_rad(leg_angles_rad), axis=1, keepdims=True)
    return pitch_rad - evaluate_polynomial(legs.balance_pitch_rad, mean_extension_rad)
