"""MuJoCo's soft constraint model, so that contacts, limits and loops respond as they do in evaluation.

A constraint with the position error r and the velocity v has the reference acceleration −b v − k d r, and the
compliance (1 − d) / d times its nominal inverse inertia. The impedance d rises with |r|.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from surefoot.physics.engines.articulated.algebra import Scalar


class SoftConstraint(NamedTuple):
    """The constants of one constraint."""

    stiffness_per_s2: Scalar
    damping_per_s: Scalar
    min_impedance: Scalar
    max_impedance: Scalar
    width: Scalar
    """The error, in m or rad, at which the impedance reaches its maximum."""
    inverse_inertia: Scalar

    @classmethod
    def from_mujoco(
        cls, solref: np.ndarray, solimp: np.ndarray, inverse_inertia: float, timestep_s: float
    ) -> SoftConstraint:
        """Convert MuJoCo's parameters. `solref` must be a time constant and a damping ratio."""
        time_constant_s, damping_ratio = max(solref[0], 2 * timestep_s), solref[1]
        min_impedance, max_impedance = np.clip(solimp[:2], 1e-4, 0.9999)
        stiffness = 1 / (max_impedance * time_constant_s * damping_ratio) ** 2
        return cls(
            stiffness, 2 / (max_impedance * time_constant_s), min_impedance, max_impedance, solimp[2], inverse_inertia
        )

    def compute_impedance(self, error: Scalar) -> Scalar:
        """Return d, along MuJoCo's default sigmoid: two parabolas that meet at half of `width`."""
        fraction = jnp.minimum(jnp.abs(error) / self.width, 1.0)
        sigmoid = jnp.where(fraction < 0.5, 2 * fraction * fraction, 1 - 2 * (1 - fraction) * (1 - fraction))
        return self.min_impedance + (self.max_impedance - self.min_impedance) * sigmoid

    def compute_compliance(self, impedance: Scalar) -> Scalar:
        """Return the change in the constraint's velocity that a unit impulse leaves uncorrected."""
        return self.inverse_inertia * (1 - impedance) / impedance

    def compute_reference_acceleration(self, error: Scalar, velocity: Scalar, impedance: Scalar) -> Scalar:
        """Return the acceleration that the constraint would enforce if it had no compliance."""
        return -self.damping_per_s * velocity - self.stiffness_per_s2 * impedance * error
