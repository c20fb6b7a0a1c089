"""The constants of a robot, by group of limbs.

Each hinge joint moves one link. A link's frame has its origin at the joint's anchor, and is aligned with the base's
frame when every joint is at its reference angle. Bodies without a joint are merged into their parent's link, and so
are those on a welded joint, at its stance angle.
"""

from dataclasses import dataclass, field
from typing import Literal

import jax
import numpy as np

from surefoot.core.arrays import Array
from surefoot.physics.engines.articulated.algebra import Scalar, Vector
from surefoot.physics.engines.articulated.soft_constraint import SoftConstraint

type GeomShape = Literal["point", "sphere", "wheel", "capsule", "cylinder", "polytope"]
"""A wheel is an ellipsoid of revolution, which is thin along its axis."""

BASE_LINK_INDEX = -1
_STATIC = {"static": True}  # limbs form a group only if these fields are equal


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class MotorConstants:
    """A motor at its nominal strength."""

    mode: str = field(metadata=_STATIC)
    kp: Scalar
    kd: Scalar
    stall_torque_nm: Scalar
    no_load_speed_rad_s: Scalar
    limit_nm: Scalar
    backlash_rad: Scalar | None


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class JointLimit:
    """A joint's range."""

    lower_rad: Scalar
    upper_rad: Scalar
    soft_constraint: SoftConstraint


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Link:
    """A link and the hinge that moves it."""

    parent_index: int = field(metadata=_STATIC)
    """In the limb's links, or `BASE_LINK_INDEX`."""
    has_spring: bool = field(metadata=_STATIC)
    has_rolling_drag: bool = field(metadata=_STATIC)
    offset_m: Vector
    """The anchor, in the parent's frame."""
    axis: Vector
    reference_angle_rad: Scalar
    spring_angle_rad: Scalar
    armature_kg_m2: Scalar
    motor: MotorConstants | None
    limit: JointLimit | None
    dry_friction: SoftConstraint | None


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Geom:
    """A shape that collides with the ground."""

    link_index: int = field(metadata=_STATIC)
    shape: GeomShape = field(metadata=_STATIC)
    is_foot: bool = field(metadata=_STATIC)
    centre_m: Vector
    """In the link's frame, like `axis`."""
    axis: Vector
    radius_m: Scalar
    half_length_m: Scalar
    vertices_m: list[Vector]
    """Of a polytope."""
    margin_m: Scalar
    friction: Scalar
    """A foot's is randomised instead."""
    soft_constraint: SoftConstraint


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Foot:
    """The point whose position is reported for a foot."""

    link_index: int = field(metadata=_STATIC)
    centre_m: Vector
    """In the link's frame."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class PointConstraint:
    """Closes a kinematic loop, by holding a point of one link on a point of another."""

    link_indices: tuple[int, int] = field(metadata=_STATIC)
    points_m: list[Vector]
    """Each in its link's frame."""
    soft_constraint: SoftConstraint


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class JointConstraint:
    """Holds the inner product of `coefficients` and the limb's joint angles at `offset_rad`."""

    coefficients: Vector
    offset_rad: Scalar
    soft_constraint: SoftConstraint


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Limb:
    """The subtree of one joint on the base, together with any links that a constraint couples to it.

    In a group, each number is a Python float if all its limbs agree, and otherwise has shape (limbs, 1).
    """

    links: list[Link] = field(default_factory=list)
    """Parents come before their children. A limb without links holds one geom of the base."""
    foot: Foot | None = None
    geoms: list[Geom] = field(default_factory=list)
    point_constraints: list[PointConstraint] = field(default_factory=list)
    joint_constraints: list[JointConstraint] = field(default_factory=list)

    def list_ancestors(self, link_index: int) -> list[int]:
        """Return `link_index`, followed by the indices of the links between it and the base."""
        if link_index == BASE_LINK_INDEX:
            return []
        return [link_index, *self.list_ancestors(self.links[link_index].parent_index)]


@dataclass(frozen=True)
class LimbGroup:
    """Limbs with the same structure."""

    limb: Limb
    joint_rows: list[slice]
    """For each link, its rows in the engine's joint arrays: one for each limb."""
    foot_indices: np.ndarray
    """For each limb, the index in `Robot.feet` of its foot, or else of the nearest foot, whose terrain it touches."""


@dataclass(frozen=True)
class ArticulatedModel:
    """A robot on the ground."""

    timestep_s: float
    groups: list[LimbGroup]
    joint_order: np.ndarray
    """For each row of the engine's joint arrays, the joint's index among the MuJoCo model's hinges."""
    welded_joint_order: np.ndarray
    """The same for the welded joints, whose rows would follow those arrays."""
    welded_angle_rad: np.ndarray
    """(welded joints, 1)"""
    motor_rows: np.ndarray
    """For each motor, its row in those arrays or among the welded joints."""
    wheel_rows: np.ndarray
    foot_rows: np.ndarray
    """For each foot, the row of its link's joint."""
    total_mass_kg: float
    """The nominal mass, which converts a push to a force."""

    def append_welded_rows(self, values: Array, welded_values: np.ndarray | float) -> Array:
        """Return `values`, shape (links, worlds), followed by a constant row for each welded joint."""
        if not len(self.welded_joint_order):
            return values
        xp, shape = values.__array_namespace__(), (len(self.welded_joint_order), values.shape[1])
        return xp.concat([values, xp.broadcast_to(np.asarray(welded_values, np.float32), shape)])
