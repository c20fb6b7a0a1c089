"""The built-in termination terms, which define a fall in training and in evaluation."""

from functools import reduce

import jax
import jax.numpy as jnp
import numpy as np

from surefoot.core.arrays import Array
from surefoot.physics.engine import RobotState
from surefoot.robots import Robot
from surefoot.tasks.step import MeasurementStep
from surefoot.tasks.terms import TERMINATION_TERMS, ConfiguredTerm, ending

_MIN_HEIGHT_RATIO_WITH_LIMB_CONTACT = 0.5


@ending(name="fall_on_contact")
def has_illegal_contact(step: MeasurementStep, *, allow_limbs: bool = False) -> Array:
    """End the episode if any part other than a foot touches the ground; with `allow_limbs`, only if the base does."""
    return step.truth.base_contact if allow_limbs else step.truth.non_foot_contact


@ending(name="fall_on_tilt")
def is_tilt_above_limit(step: MeasurementStep) -> Array:
    """End the episode if the base tilts further from the vertical than the robot's limit."""
    return -step.truth.gravity[:, 2] < np.cos(step.robot.max_tilt_rad, dtype=np.float32)


@ending(name="fall_on_height")
def is_base_below_limit(step: MeasurementStep, *, min_ratio: float = 0.7) -> Array:
    """End the episode if the base is below `min_ratio` times the height of the lowest initial pose."""
    return step.truth.base_height_m < min_ratio * min(pose.height_m for pose in step.robot.initial_poses)


def configure_fall_terms(stop_on_touch: bool) -> dict[str, ConfiguredTerm]:
    """Return the terms that define a fall, by the name under which training counts them.

    The height test substitutes for body contact in a scene where only the feet collide.
    """
    height_parameters = {} if stop_on_touch else {"min_ratio": _MIN_HEIGHT_RATIO_WITH_LIMB_CONTACT}
    return {
        "contact": TERMINATION_TERMS["fall_on_contact"].configure("falls.contact", {"allow_limbs": not stop_on_touch}),
        "tilt": TERMINATION_TERMS["fall_on_tilt"].configure("falls.tilt", {}),
        "height": TERMINATION_TERMS["fall_on_height"].configure("falls.height", height_parameters),
    }


def has_fallen(robot: Robot, robot_state: RobotState, stop_on_touch: bool = True) -> jax.Array:
    """Return whether any fall condition holds, shape (worlds,). `stop_on_touch` is as in `EpisodeSettings`."""
    step = MeasurementStep(robot, robot_state)
    return reduce(jnp.logical_or, [term(step) for term in configure_fall_terms(stop_on_touch).values()])
