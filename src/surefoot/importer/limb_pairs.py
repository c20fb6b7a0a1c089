"""Groups limbs into mirrored pairs, and selects the pairs that support the robot."""

import itertools
from collections.abc import Iterable, Sequence

import numpy as np

from surefoot.importer.limbs import Limb, LimbPair, compute_radial_extent_m

MIN_PARALLEL_COSINE = 0.9

_MAX_ROOT_OFFSET_RATIO = 0.05  # offset between two limb roots across the lateral axis, over their offset along it
_MAX_PAIR_MASS_RATIO = 2.0
_MIN_WHEEL_RADIUS_RATIO = 0.7  # of the largest wheel; smaller ones are motor rotors
_MIN_LEG_MASS_RATIO = 0.5  # of the heaviest leg
_SAME_DESIGN_TOLERANCE = 0.1  # relative, in mass and in length


def find_mirrored_pairs(limbs: Sequence[Limb], left_direction: np.ndarray) -> list[LimbPair]:
    """Return the pairs of similar limbs whose roots differ only along `left_direction`, heaviest first."""
    pairs = []
    for left, right in itertools.permutations(limbs, 2):
        offset_m = left.root_m - right.root_m
        misalignment_m = np.linalg.norm(np.cross(offset_m, left_direction))
        is_aligned = misalignment_m < _MAX_ROOT_OFFSET_RATIO * (offset_m @ left_direction)
        has_similar_mass = max(left.mass_kg, right.mass_kg) <= _MAX_PAIR_MASS_RATIO * min(left.mass_kg, right.mass_kg)
        if is_aligned and has_similar_mass and len(left.bodies) == len(right.bodies):
            pairs.append(LimbPair(left, right))
    return sorted(pairs, key=lambda pair: -pair.left.mass_kg)


def find_supporting_pairs(limbs: Sequence[Limb], left_direction: np.ndarray) -> list[LimbPair]:
    """Return the pairs that the robot stands on if the unit vector `left_direction` points to its left.

    The order of preference is: legs with wheels, several pairs of legs, wheels on the base, one pair of legs.
    """
    wheel_pairs, leg_pairs = [], []
    for pair in find_mirrored_pairs(limbs, left_direction):
        if pair.left.has_wheel and abs(pair.left.tip.movable_joint.axis @ left_direction) > MIN_PARALLEL_COSINE:
            wheel_pairs.append(pair)
        elif pair.left.is_articulated:
            leg_pairs.append(pair)
    max_radius_m = max((compute_radial_extent_m(pair.left.tip) for pair in wheel_pairs), default=0)
    min_radius_m = _MIN_WHEEL_RADIUS_RATIO * max_radius_m
    wheel_pairs = [pair for pair in wheel_pairs if compute_radial_extent_m(pair.left.tip) >= min_radius_m]
    leg_pairs = [pair for pair in leg_pairs if pair.left.mass_kg >= _MIN_LEG_MASS_RATIO * leg_pairs[0].left.mass_kg]
    if wheeled_leg_pairs := [pair for pair in wheel_pairs if pair.left.is_articulated]:
        return wheeled_leg_pairs
    if len(leg_pairs) > 1:
        return leg_pairs
    return wheel_pairs or leg_pairs


def is_same_design(first: Limb, second: Limb) -> bool:
    """Return whether two limbs have as many bodies, and about the same mass and length."""
    dimensions = [(limb.mass_kg, limb.length_m) for limb in (first, second)]
    return len(first.bodies) == len(second.bodies) and np.allclose(*dimensions, rtol=_SAME_DESIGN_TOLERANCE)


def find_legs(limbs: Sequence[Limb], pairings: Iterable[Sequence[LimbPair]]) -> list[Limb]:
    """Return the limbs of the largest of `pairings`, and each unpaired limb of the same design.

    If there is no pair, return the largest set of articulated limbs that have one design.
    """
    paired_limbs = max(({limb for pair in pairs for limb in pair} for pairs in pairings), key=len)
    if paired_limbs:
        return [limb for limb in limbs if any(is_same_design(limb, leg) for leg in paired_limbs)]
    articulated_limbs = [limb for limb in limbs if limb.is_articulated]
    groups = ([other for other in articulated_limbs if is_same_design(limb, other)] for limb in articulated_limbs)
    return max(groups, key=len, default=[])
