"""The terms of the privileged observation, which only the critic sees. Each is scaled to a magnitude of about one."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp

from surefoot.core.arrays import Array, to_float32
from surefoot.core.symmetry import ROTATION_MIRROR, VECTOR_MIRROR, Mirror
from surefoot.robots.spec import Foot, Robot
from surefoot.sensors.hardware_model import HardwareState
from surefoot.tasks.step import Step

_FOOT_HEIGHT_SCALE_M = 0.05
_OBSTACLE_HEIGHT_SCALE_M = 0.1
_LATENCY_SCALE_S = 0.02
_SCALAR_MIRROR = Mirror.from_signs(1)


class CriticTerm(NamedTuple):
    """One block of the privileged observation."""

    name: str
    mirror: Mirror
    """The block's left-right reflection, which also gives its width."""
    compute: Callable[[Step, HardwareState], Array]
    """Returns shape (worlds, width)."""


def compute_critic_observation(terms: Sequence[CriticTerm], step: Step, hardware_state: HardwareState) -> jax.Array:
    """Return the values of `terms`, concatenated in order."""
    blocks = [term.compute(step, hardware_state) for term in terms]
    for term, block in zip(terms, blocks, strict=True):
        if block.shape[1] != len(term.mirror):
            raise ValueError(
                f"Critic term {term.name} has {block.shape[1]} columns; its mirror has {len(term.mirror)}."
            )
    return jnp.concatenate(blocks, axis=1)


def _build_foot_mirror(feet: Sequence[Foot]) -> Mirror:
    return Mirror.from_pairs([foot.geom for foot in feet], [foot.mirror_geom for foot in feet])


def _scale_down_vector(down_body: Array) -> Array:
    """Return the scaled deviation of a body-frame unit vector from the body's -z axis."""
    return 5 * down_body + to_float32([[0, 0, 5]])


def build_state_terms(robot: Robot) -> list[CriticTerm]:
    """Return the terms for the true motion of the base and the feet, and for the action latency."""
    scale, foot_mirror = robot.scale, _build_foot_mirror(robot.feet)
    return [
        CriticTerm("linear_velocity", VECTOR_MIRROR, lambda step, _: 2 / scale.speed * step.truth.heading_velocity_m_s),
        CriticTerm("angular_velocity", ROTATION_MIRROR, lambda step, _: step.truth.body_angular_velocity_rad_s),
        CriticTerm("gravity", VECTOR_MIRROR, lambda step, _: _scale_down_vector(step.truth.gravity)),
        CriticTerm(
            "foot_height", foot_mirror, lambda step, _: step.foot_height_m / (_FOOT_HEIGHT_SCALE_M * scale.length)
        ),
        CriticTerm("foot_contact", foot_mirror, lambda step, _: step.truth.foot_contact.astype(jnp.float32)),
        CriticTerm(
            "base_height",
            _SCALAR_MIRROR,
            lambda step, _: 10 / scale.length * (step.truth.base_height_m[:, None] - robot.stance.height_m),
        ),
        CriticTerm("latency", _SCALAR_MIRROR, lambda _, hardware_state: hardware_state.latency_s / _LATENCY_SCALE_S),
    ]


def build_torque_margin_terms(robot: Robot) -> list[CriticTerm]:
    """Return the terms that determine how much wheel torque is available for balancing."""
    motor_mirror = Mirror.from_pairs(robot.joints, [motor.mirror_joint for motor in robot.motors])
    return [
        CriticTerm(
            "rolling_drag",
            _build_foot_mirror(robot.wheels),
            lambda step, _: 4 / robot.scale.torque * step.truth.rolling_drag_nm - 1,
        ),
        CriticTerm("motor_strength", motor_mirror, lambda step, _: 5 * (step.truth.motor_strength - 1)),
    ]


def build_terrain_terms(robot: Robot) -> list[CriticTerm]:
    """Return the terms for the terrain under the robot."""

    def compute_obstacle_height(step: Step, _: HardwareState) -> Array:
        assert step.truth.local_terrain
        return step.truth.local_terrain.obstacle_height_m / (_OBSTACLE_HEIGHT_SCALE_M * robot.scale.length)

    return [
        CriticTerm("obstacle_height", _build_foot_mirror(robot.feet), compute_obstacle_height),
        CriticTerm(
            "terrain_normal", VECTOR_MIRROR, lambda step, _: _scale_down_vector(step.truth.negative_normal_body)
        ),
    ]
