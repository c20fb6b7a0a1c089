"""Penalties on joint angles, actions and torques."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from surefoot.core.arrays import as_index, to_float32
from surefoot.core.settings import NEEDS_LEARNER, Requires
from surefoot.tasks.rewards.conditions import NEEDS_LEG_MOTORS, NEEDS_UNLOCKED_LEGS
from surefoot.tasks.step import Step
from surefoot.tasks.terms import reward_term

_NEEDS_LEARNED_LEGS = Requires(
    lambda context: context.controller.hips in ("position", "torque"),
    "the network has no outputs for the leg motors",
    'Set controller.hips = "position"',
)


def _compute_mean_square(values: jax.Array, column_indices: Sequence[int]) -> jax.Array:
    """Return the mean square of the selected columns of `values`, or zero if none is selected."""
    return jnp.sum(values[:, np.array(column_indices, int)] ** 2, axis=1) / max(len(column_indices), 1)


@reward_term(name="posture", requires=(NEEDS_LEG_MOTORS, NEEDS_UNLOCKED_LEGS))
def penalise_joint_deviation(step: Step) -> jax.Array:
    """Penalise the mean squared deviation of the leg joints from their stance angles."""
    deviation_rad = step.truth.joint_position_rad - to_float32([step.robot.stance_rad])
    return -_compute_mean_square(deviation_rad, step.robot.leg_motor_indices)


@reward_term(name="leg_action", requires=(NEEDS_LEARNER, NEEDS_LEG_MOTORS, _NEEDS_LEARNED_LEGS))
def penalise_leg_action(step: Step) -> jax.Array:
    """Penalise the network's mean squared output for the leg motors."""
    output_indices = [
        output_index
        for output_index, motor_index in enumerate(step.controller.learned_motor_indices)
        if motor_index in step.robot.leg_motor_indices
    ]
    return -_compute_mean_square(step.controller.get_last_action(step.memory), output_indices)


@reward_term(name="action_change", requires=NEEDS_LEARNER)
def penalise_action_rate(step: Step) -> jax.Array:
    """Penalise the mean squared change in the network's output since the previous step."""
    return -jnp.mean(step.raw_action_change**2, axis=1)


@reward_term(name="torque")
def penalise_torque(step: Step) -> jax.Array:
    """Penalise the mean squared torque, as a fraction of each motor's limit."""
    load = step.truth.joint_torque_nm / to_float32([step.robot.limit_nm])
    return -jnp.mean(load[:, as_index(step.robot.active_motor_indices)] ** 2, axis=1)
