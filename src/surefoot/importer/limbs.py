"""Finds and measures limbs: the subtrees that are attached to one body."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from surefoot.importer.kinematic_tree import Link, Mechanism

_MIN_WHEEL_RANGE_RAD = 3.0
_MIN_WHEEL_ROUNDNESS = 0.9  # minimum over maximum radius
_MAX_WHEEL_ECCENTRICITY = 0.08  # squared radial extent over squared radius of gyration, for a body without shapes
_MAX_LOOP_END_RATIO = 0.8  # a body whose loop closure is beyond this fraction of its radial extent has no free end
_MIN_TIP_LENGTH_RATIO = 0.6  # of the limb's longest branch


def compute_radial_offsets_m(points_m: np.ndarray, body: Link) -> np.ndarray:
    """Return the perpendicular vector from the axis of the body's joint to each point."""
    offsets_m, axis = points_m - body.origin_m, body.movable_joint.axis
    return np.asarray(offsets_m - np.multiply.outer(offsets_m @ axis, axis))


def compute_radial_distances_m(points_m: np.ndarray, body: Link) -> np.ndarray:
    """Return the distance from the axis of the body's joint to each point. `points_m` has shape (points, 3)."""
    return np.asarray(np.linalg.norm(compute_radial_offsets_m(points_m, body), axis=1))


def estimate_outline_m(body: Link) -> np.ndarray:
    """Return points that bound the body, with shape (points, 3).

    Without collision shapes, these are the origins of its merged links. If none of those is further from the joint
    axis than the centre of mass, the body is assumed to extend to twice the offset of its centre of mass.
    """
    if body.shapes:
        return body.points_m
    origins_m = np.array([link.origin_m for link in body.merged_links])
    centre_distance_m = np.linalg.norm(compute_radial_offsets_m(body.centre_of_mass_m, body))
    if compute_radial_distances_m(origins_m, body).max() > centre_distance_m:
        return origins_m
    return (2 * body.centre_of_mass_m - body.origin_m)[None]


def compute_radial_extent_m(body: Link) -> float:
    """Return the maximum distance of the body's outline from the axis of its joint."""
    return float(compute_radial_distances_m(estimate_outline_m(body), body).max())


def compute_chain_length_m(body: Link) -> float:
    """Return the summed distances between consecutive joints, from the limb's first joint to the body's joint."""
    origins_m = [link.origin_m for link in body.chain[1:]]
    return float(np.linalg.norm(np.diff(origins_m, axis=0), axis=1).sum())


def is_wheel(body: Link) -> bool:
    """Return whether the body rotates freely on a hinge, and is circular about the hinge's axis."""
    joint = body.movable_joint
    if joint.type != "hinge" or joint.stiffness_nm_rad:
        return False
    if joint.range_rad and np.ptp(joint.range_rad) < _MIN_WHEEL_RANGE_RAD:
        return False
    if not body.shapes:
        axial_inertia_kg_m2 = joint.axis @ body.inertia_kg_m2 @ joint.axis
        return bool(body.mass_kg * compute_radial_extent_m(body) ** 2 < _MAX_WHEEL_ECCENTRICITY * axial_inertia_kg_m2)
    plane_axes = np.linalg.svd(joint.axis[None])[2][1:]
    angles_rad = np.linspace(0, 2 * np.pi, 16, endpoint=False)
    planar_points_m = compute_radial_offsets_m(body.points_m, body) @ plane_axes.T
    radii_m = (planar_points_m @ [np.cos(angles_rad), np.sin(angles_rad)]).max(axis=0)
    return bool(radii_m.min() > _MIN_WHEEL_ROUNDNESS * radii_m.max())


class LimbType(Enum):
    """The types of limb that define a morphology."""

    LEG = auto()
    LEG_WITH_SOLE = auto()
    WHEELED_LEG = auto()
    WHEEL = auto()
    """A wheel whose position relative to the base no motor controls."""

    @classmethod
    def from_parts(cls, *, has_wheel: bool, has_leg_joints: bool, has_sole: bool = False) -> LimbType:
        """Return the type of a limb. `has_leg_joints` excludes a wheel's joint."""
        if not has_wheel:
            return cls.LEG_WITH_SOLE if has_sole else cls.LEG
        return cls.WHEELED_LEG if has_leg_joints else cls.WHEEL


@dataclass(eq=False)
class Limb:
    """A subtree of the trunk, or several subtrees that loop closures connect."""

    bodies: list[Link]
    tip: Link
    """The body at the distal end: a shank with its foot, a foot on an ankle, or a wheel."""
    ankle_joint_count: int = 0
    """The number of joints between the shank and a tip that has a sole."""

    @property
    def chain(self) -> list[Link]:
        """The limb's bodies from the trunk to the tip."""
        return [body for body in self.tip.chain if body in self.bodies]

    @property
    def root_m(self) -> np.ndarray:
        """The mean position of the joints that attach the limb to the trunk."""
        return np.asarray(np.mean([body.origin_m for body in self.bodies if body.parent not in self.bodies], axis=0))

    @property
    def mass_kg(self) -> float:
        """The total mass of the bodies."""
        return sum(body.mass_kg for body in self.bodies)

    @property
    def length_m(self) -> float:
        """The distance from the first joint to the end of the tip, with the limb fully extended."""
        joint_distances_m = np.linalg.norm(np.diff([body.origin_m for body in self.chain], axis=0), axis=1)
        return float(joint_distances_m.sum()) + compute_radial_extent_m(self.tip)

    @property
    def joint_count(self) -> int:
        """The number of joints between the trunk and the tip, including a wheel's."""
        return len(self.chain)

    @property
    def is_articulated(self) -> bool:
        """Whether the limb has more than one joint in series."""
        return self.joint_count > 1

    @property
    def has_wheel(self) -> bool:
        """Whether the tip is a wheel."""
        return is_wheel(self.tip)


class LimbPair(NamedTuple):
    """Two limbs that are mirror images of each other."""

    left: Limb
    right: Limb


class LimbLayout(NamedTuple):
    """The limbs that support a robot, and its orientation in the file."""

    pairs: list[LimbPair]
    """Ordered from front to rear."""
    wheels: list[Link]
    """The tips that are wheels."""
    forward_axis: str
    """A signed axis of the file's base frame, such as "+x"."""
    up_axis: str
    held_bodies: Sequence[Link] = ()
    """The bodies outside the limbs whose joints a PD loop holds, such as those of a biped's arms and waist."""

    @property
    def limbs(self) -> list[Limb]:
        """All limbs, from front to rear and with left before right."""
        return [limb for pair in self.pairs for limb in pair]


def _group_subtrees(mechanism: Mechanism, parent: Link) -> list[list[Link]]:
    """Return the bodies of each subtree of `parent`. Subtrees that a loop closure connects form one group."""
    bodies = mechanism.links
    groups = [{body for body in bodies if child in body.chain} for child in bodies if child.parent is parent]
    for loop_bodies in mechanism.get_loop_body_pairs():
        if connected_groups := [group for group in groups if group & loop_bodies]:
            groups = [group for group in groups if group not in connected_groups]
            groups.append(set().union(*connected_groups))
    return [[body for body in bodies if body in group] for group in groups]


def _has_free_end(mechanism: Mechanism, body: Link) -> bool:
    """Return whether the body ends at neither a child body nor a loop closure."""
    closure_points_m = [
        closure.points_m[0]
        for closure, loop_bodies in zip(mechanism.loop_closures, mechanism.get_loop_body_pairs(), strict=True)
        if body in loop_bodies
    ]
    if not closure_points_m:
        return all(link.parent is not body for link in mechanism.links)
    distances_m = compute_radial_distances_m(np.array(closure_points_m), body)
    return bool(distances_m.max() < _MAX_LOOP_END_RATIO * compute_radial_extent_m(body))


def _find_tip(mechanism: Mechanism, bodies: list[Link]) -> Link:
    """Return the most distal of `bodies` that has a free end, or the most distal of all if none is long enough."""
    lengths_m = {body: compute_chain_length_m(body) + compute_radial_extent_m(body) for body in bodies}
    min_length_m = _MIN_TIP_LENGTH_RATIO * max(lengths_m.values())
    candidates = [body for body in bodies if _has_free_end(mechanism, body) and lengths_m[body] > min_length_m]
    return max(candidates or bodies, key=lambda body: lengths_m[body])


def find_limbs(mechanism: Mechanism, parent: Link) -> list[Limb]:
    """Return the limbs that are attached to the body `parent`."""
    return [Limb(bodies, _find_tip(mechanism, bodies)) for bodies in _group_subtrees(mechanism, parent)]
