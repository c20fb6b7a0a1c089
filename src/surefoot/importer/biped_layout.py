"""Recognises a biped by its geometry: its two legs, their ankles, and the other joints that its motors must hold."""

import itertools
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from surefoot.importer.kinematic_tree import Link, Mechanism
from surefoot.importer.limb_pairs import MIN_PARALLEL_COSINE, find_mirrored_pairs, is_same_design
from surefoot.importer.limbs import Limb, LimbPair, estimate_outline_m, find_limbs

_MIN_LEG_JOINT_COUNT = 3
_MIN_VERTICAL_COSINE = 0.75  # of the line from a hip to its foot
_MIN_SIMILAR_MASS_RATIO = 0.7
# Fractions of the leg's height.
_MIN_GROUND_CLEARANCE = 0.3  # of every body outside the legs
_MAX_ANKLE_HEIGHT = 0.22
_MIN_SOLE_LENGTH = 0.12


class BipedLegs(NamedTuple):
    """The legs of a biped, in the file's base frame."""

    pair: LimbPair
    """Its left leg is on the positive side of `lateral_axis`."""
    lateral_axis: int
    up_direction: np.ndarray
    """A signed unit axis."""


def _list_limbs(mechanism: Mechanism) -> list[list[Limb]]:
    """Return the limbs of each body that has several."""
    parents = [body.parent for body in mechanism.links]
    return [find_limbs(mechanism, body) for body in mechanism.links if parents.count(body) > 1]


def _compute_min_height_m(body: Link, up_direction: np.ndarray) -> float:
    return float((estimate_outline_m(body) @ up_direction).min())


def _find_up_direction(pair: LimbPair, lateral_axis: int) -> np.ndarray | None:
    """Return the signed axis from the feet to the hips, or None if the legs are along no axis."""
    upward_m = np.mean([limb.root_m - estimate_outline_m(limb.tip).mean(axis=0) for limb in pair], axis=0)
    axis = int(np.abs(upward_m).argmax())
    if axis == lateral_axis or abs(upward_m[axis]) < _MIN_VERTICAL_COSINE * np.linalg.norm(upward_m):
        return None
    return np.asarray(np.sign(upward_m[axis]) * np.eye(3)[axis])


def _is_wheel_pair(pair: LimbPair, lateral_axis: int) -> bool:
    return pair.left.has_wheel and abs(pair.left.tip.movable_joint.axis[lateral_axis]) > MIN_PARALLEL_COSINE


def _is_only_support(mechanism: Mechanism, limbs: Sequence[Limb], pair: LimbPair, up_direction: np.ndarray) -> bool:
    """Return whether `pair` alone reaches the ground, and none of `limbs` could be a further, folded leg."""
    leg, hip_height_m = pair.left, pair.left.root_m @ up_direction
    ground_height_m = _compute_min_height_m(leg.tip, up_direction)
    min_height_m = ground_height_m + _MIN_GROUND_CLEARANCE * (hip_height_m - ground_height_m)
    leg_bodies = {*pair.left.bodies, *pair.right.bodies}
    for limb in limbs:
        is_similar = len(limb.bodies) == len(leg.bodies) and limb.mass_kg > _MIN_SIMILAR_MASS_RATIO * leg.mass_kg
        is_at_hip_height = limb.root_m @ up_direction < hip_height_m + _MIN_GROUND_CLEARANCE * leg.length_m
        if leg_bodies.isdisjoint(limb.bodies) and (is_same_design(limb, leg) or (is_similar and is_at_hip_height)):
            return False
    other_bodies = [body for body in mechanism.links[1:] if body not in leg_bodies]
    return all(_compute_min_height_m(body, up_direction) > min_height_m for body in other_bodies)


def find_biped_legs(
    mechanism: Mechanism, lateral_axes: Sequence[int], stated_up_direction: np.ndarray | None
) -> BipedLegs | None:
    """Return the heaviest mirrored pair of limbs if it is the only ground contact, and otherwise None.

    `lateral_axes` are the candidates, in the order of preference.
    """
    limbs_by_body = _list_limbs(mechanism)
    all_limbs = list(itertools.chain(*limbs_by_body))
    for lateral_axis in lateral_axes:
        pairs = [pair for limbs in limbs_by_body for pair in find_mirrored_pairs(limbs, np.eye(3)[lateral_axis])]
        if any(_is_wheel_pair(pair, lateral_axis) for pair in pairs):
            return None
        pair = max(pairs, key=lambda pair: pair.left.mass_kg, default=None)
        if not pair or pair.left.joint_count < _MIN_LEG_JOINT_COUNT or pair.left.has_wheel:
            continue
        is_planar = all(abs(body.movable_joint.axis[lateral_axis]) > MIN_PARALLEL_COSINE for body in pair.left.chain)
        up_direction = _find_up_direction(pair, lateral_axis)
        if up_direction is None or (stated_up_direction is not None and up_direction @ stated_up_direction < 1):
            continue
        if not is_planar and _is_only_support(mechanism, all_limbs, pair, up_direction):
            return BipedLegs(pair, lateral_axis, up_direction)
    return None


def find_ankle_bodies(leg: Limb, up_direction: np.ndarray) -> tuple[list[Link], list[Link]]:
    """Return the bodies on a leg's ankle joints, and those below them that must be locked.

    Toes are locked, and so are the ankles of a foot that is too small to transmit a torque.
    """
    ground_height_m = _compute_min_height_m(leg.tip, up_direction)
    leg_height_m = leg.root_m @ up_direction - ground_height_m
    max_height_m = ground_height_m + _MAX_ANKLE_HEIGHT * leg_height_m
    bodies = [body for body in leg.chain[_MIN_LEG_JOINT_COUNT:] if body.origin_m @ up_direction < max_height_m]
    if not bodies:
        return [], []
    points_m = np.vstack([body.points_m for body in bodies])
    if len(points_m) and np.ptp(points_m, axis=0)[up_direction == 0].max() < _MIN_SOLE_LENGTH * leg_height_m:
        return [], bodies
    # A second joint that is parallel to the first is a toe's.
    has_second_axis = (
        len(bodies) > 1 and abs(bodies[0].movable_joint.axis @ bodies[1].movable_joint.axis) < MIN_PARALLEL_COSINE
    )
    ankle_joint_count = 2 if has_second_axis else 1
    return bodies[:ankle_joint_count], bodies[ankle_joint_count:]


def find_held_bodies(mechanism: Mechanism, leg_bodies: Collection[Link]) -> list[Link]:
    """Return the bodies outside the legs that are on a hinge with its own motor, in no loop or coupling."""
    loop_bodies = set()
    for bodies in mechanism.get_loop_body_pairs():
        chains = [set(body.chain) for body in bodies]
        loop_bodies |= set.union(*chains) - set.intersection(*chains)
    follower_names = {coupling.follower for coupling in mechanism.couplings}
    return [
        body
        for body in mechanism.links[1:]
        if body not in leg_bodies
        and body not in loop_bodies
        and body.movable_joint.type == "hinge"
        and body.movable_joint.is_actuated is not False
        and body.movable_joint.name not in follower_names
    ]
