"""Spatial inertias and their products, about the base origin and in base coordinates (Featherstone, 2008)."""

from collections.abc import Callable
from typing import NamedTuple

from surefoot.core.pytree import materialise
from surefoot.physics.engines.articulated.algebra import (
    Matrix,
    Scalar,
    Vector,
    add,
    build_skew,
    build_symmetric,
    cross,
    dot,
    matvec,
    multiply,
    scale,
    subtract,
)


class SpatialInertia(NamedTuple):
    """The inertia of a rigid body, or of several."""

    mass_kg: Scalar
    first_moment_kg_m: Vector
    rotational_kg_m2: Matrix

    @classmethod
    def from_centre_of_mass(
        cls, mass_kg: Scalar, centre_m: Vector, compute_central_inertia: Callable[[int, int], Scalar]
    ) -> SpatialInertia:
        """Apply the parallel-axis theorem. `compute_central_inertia(i, j)` is an element about `centre_m`."""
        moment = scale(mass_kg, centre_m)

        def compute_element(i: int, j: int) -> Scalar:
            diagonal = dot(moment, centre_m) if i == j else 0.0
            return add(compute_central_inertia(i, j), subtract(diagonal, multiply(moment[i], centre_m[j])))

        return cls(mass_kg, moment, build_symmetric(3, compute_element))

    def add_inertia(self, other: SpatialInertia) -> SpatialInertia:
        """Return the inertia of both bodies together."""
        return SpatialInertia(*add(list(self), list(other)))

    def compute_momentum(self, motion: Vector) -> Vector:
        """Return the product with a spatial velocity or acceleration."""
        angular, linear = motion[:3], motion[3:]
        angular_momentum = add(matvec(self.rotational_kg_m2, angular), cross(self.first_moment_kg_m, linear))
        return [*angular_momentum, *subtract(scale(self.mass_kg, linear), cross(self.first_moment_kg_m, angular))]

    def get_element(self, i: int, j: int) -> Scalar:
        """Return element (i, j), for i ≤ j, of the 6 × 6 matrix."""
        if j < 3:
            return self.rotational_kg_m2[i][j]
        if i < 3:
            return build_skew(self.first_moment_kg_m)[i][j - 3]
        return self.mass_kg if i == j else 0.0


def cross_motions(velocity: Vector, motion: Vector) -> Vector:
    """Return the rate of change of a spatial `motion` that is fixed in a body with this `velocity`."""
    linear = add(cross(velocity[:3], motion[3:]), cross(velocity[3:], motion[:3]))
    return [*cross(velocity[:3], motion[:3]), *linear]


def compute_bias_force(inertia: SpatialInertia, velocity: Vector, acceleration: Vector) -> Vector:
    """Return the spatial force that gives a body with this `velocity` this `acceleration`."""
    momentum = materialise(inertia.compute_momentum(velocity))
    torque = add(cross(velocity[:3], momentum[:3]), cross(velocity[3:], momentum[3:]))
    return add(inertia.compute_momentum(acceleration), [*torque, *cross(velocity[:3], momentum[3:])])


def compute_point_motion(motion: Vector, point_m: Vector) -> Vector:
    """Return the linear part of a spatial `motion` at `point_m`."""
    return add(motion[3:], cross(motion[:3], point_m))
