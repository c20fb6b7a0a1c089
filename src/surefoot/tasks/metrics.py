"""The built-in metric terms. A config enables one with `metrics.NAME = true`."""

import jax
import jax.numpy as jnp

from surefoot.core.arrays import Array
from surefoot.tasks.step import MeasurementStep
from surefoot.tasks.terms import metric


@metric(name="base_height", unit="m")
def measure_base_height(step: MeasurementStep) -> Array:
    """Measure the height of the base above the terrain."""
    return step.truth.base_height_m


@metric(name="base_tilt", unit="rad")
def measure_base_tilt(step: MeasurementStep) -> jax.Array:
    """Measure the angle between the base's z axis and the vertical."""
    return jnp.arccos(jnp.clip(-step.truth.gravity[:, 2], -1, 1))


@metric(name="mechanical_power", unit="W")
def measure_mechanical_power(step: MeasurementStep) -> jax.Array:
    """Measure the sum of the positive mechanical power of all motors."""
    return jnp.maximum(step.truth.joint_torque_nm * step.truth.joint_velocity_rad_s, 0).sum(axis=1)
