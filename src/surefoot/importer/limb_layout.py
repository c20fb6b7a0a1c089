"""Detects a mechanism's legs, wheels and orientation from its geometry, without using any names."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from surefoot.errors import RobotFileError
from surefoot.importer.biped_layout import BipedLegs, find_ankle_bodies, find_biped_legs, find_held_bodies
from surefoot.importer.geometry import Frame
from surefoot.importer.joint_locking import (
    lock_ankles,
    lock_immobile_joints,
    lock_joints,
    lock_non_leg_joints,
    lock_trunk,
    resolve_couplings,
)
from surefoot.importer.joint_ranges import validate_leg_ranges
from surefoot.importer.kinematic_tree import Link, Mechanism, compute_centre_of_mass_m
from surefoot.importer.limb_pairs import MIN_PARALLEL_COSINE, find_legs, find_supporting_pairs
from surefoot.importer.limbs import Limb, LimbLayout, LimbPair, compute_radial_extent_m, estimate_outline_m, find_limbs
from surefoot.importer.morphology_table import MAX_LEG_JOINT_COUNT, describe_supported_robots, is_supported_layout
from surefoot.importer.repair_log import RepairLog

_AXIS_NAMES = "xyz"
_X, _Y, _Z = range(3)

SIGNED_AXES = {
    sign + name: float(f"{sign}1") * vector
    for name, vector in zip(_AXIS_NAMES, np.eye(3), strict=True)
    for sign in "+-"
}
"""The values of `--forward` and `--up`, with their unit vectors."""

_MIN_REPORTED_OFFSET_M = 5e-4
_CASTER_CLEARANCE_TO_WHEEL_RADIUS_RATIO = 0.05


def _describe_rejection(limbs: Sequence[Limb], legs: Sequence[Limb], pairings: Collection[Sequence[LimbPair]]) -> str:
    """Return why none of `pairings`, one for each candidate lateral axis, is a supported layout."""
    if not limbs:
        return "has no joints."
    if len(limbs) == 1:
        return "looks like an arm: it is one chain of joints, with no legs or wheels."
    if (wheel_count := sum(limb.has_wheel for limb in limbs)) > 2:
        return f"has {wheel_count} wheels or rotors, which are not on four legs."
    if len(legs) == 4 and any(len(pairs) == 2 for pairs in pairings):
        return f"has limbs of more than {MAX_LEG_JOINT_COUNT} joints, or wheels on only two of its four legs."
    noun = "legs or arms" if len(legs) == 2 else "legs"
    description = f"has {len(legs)} {noun}, which end in {', '.join(leg.tip.name for leg in legs)}"
    if len(legs) == 4:
        return f"{description}. They do not form two left-right pairs along x, y or z of the base's frame."
    if len(legs) > 2 or any(pairings):
        return f"{description}."
    return "has no pair of legs or wheels that mirror each other along x, y or z."


def _score_lateral_axis(pairs: Sequence[LimbPair], axis: int) -> float:
    """Return a score that is higher if `axis` is y, if knees rotate about it, and if it is not the longest axis."""
    extents_m = np.ptp([limb.root_m for pair in pairs for limb in pair], axis=0)
    is_knee_axis = abs(pairs[0].left.tip.movable_joint.axis[axis]) > MIN_PARALLEL_COSINE
    return 1.5 * (axis == _Y) + float(is_knee_axis) + float(extents_m.argmax() != axis)


def _reject_front_rear_symmetry(pairs: Sequence[LimbPair], lateral_axis: int, asymmetric_axes: Sequence[int]) -> None:
    """Raise RobotFileError if the legs mirror along `lateral_axis` only because the front legs equal the rear legs."""
    knees = [limb.tip.movable_joint for pair in pairs for limb in pair]
    for axis in asymmetric_axes:
        if lateral_axis != _Y and all(abs(knee.axis[axis]) > MIN_PARALLEL_COSINE for knee in knees):
            name = _AXIS_NAMES[axis]
            raise RobotFileError(
                f"has knees that rotate about {name}, but legs that do not mirror each other along {name}. "
                f"Check their origins, masses and limits, or give --forward {name} if that axis points forward."
            )


def _select_lateral_axis(
    limbs: Sequence[Limb], pairings: Mapping[int, Sequence[LimbPair]], immobile_joint_names: Sequence[str]
) -> int:
    """Return the most probable key of `pairings` with a supported layout. Raise RobotFileError if there is none."""
    legs = find_legs(limbs, pairings.values())
    supported_axes = []
    for axis, pairs in pairings.items():
        # Four of a hexapod's legs may mirror each other along some axis, so a layout must include every leg.
        omits_legs = len(legs) > 2 * len(pairs) and not any(pair.left.has_wheel for pair in pairs)
        if is_supported_layout(pairs) and not omits_legs:
            supported_axes.append(axis)
    if not supported_axes:
        cause = _describe_rejection(limbs, legs, pairings.values())
        if immobile_joint_names:
            cause += f" Equal lower and upper limits lock {', '.join(immobile_joint_names)}."
        raise RobotFileError(f"{cause} {describe_supported_robots()}")
    lateral_axis = max(supported_axes, key=lambda axis: _score_lateral_axis(pairings[axis], axis))
    asymmetric_axes = [axis for axis in pairings if axis not in supported_axes]
    _reject_front_rear_symmetry(pairings[lateral_axis], lateral_axis, asymmetric_axes)
    return lateral_axis


def _detect_up_axis(mechanism: Mechanism, pairs: Sequence[LimbPair], lateral_axis: int) -> str:
    """Return the signed axis that points up: "+z", unless the geometry clearly implies another."""
    limbs = [limb for pair in pairs for limb in pair]
    candidate_axes = [axis for axis in (_Z, _Y, _X) if axis != lateral_axis]
    if len(pairs) > 1:  # the limb roots span the horizontal plane
        upward_m = np.mean([limb.root_m - estimate_outline_m(limb.tip).mean(axis=0) for limb in limbs], axis=0)
        up_axis = min(candidate_axes, key=lambda axis: np.ptp([limb.root_m[axis] for limb in limbs]))
    else:
        upward_m = compute_centre_of_mass_m(mechanism.links) - np.mean([limb.tip.origin_m for limb in limbs], axis=0)
        upward_m[lateral_axis] = 0
        preferred_axis, other_axis = candidate_axes
        up_axis = preferred_axis if abs(upward_m[preferred_axis]) >= 0.3 * np.linalg.norm(upward_m) else other_axis
    if limbs[0].is_articulated:
        is_inverted = upward_m[up_axis] < -0.5 * np.linalg.norm(limbs[0].tip.origin_m - limbs[0].root_m)
    else:
        is_inverted = upward_m[up_axis] < 0 and up_axis != _Z
    return ("-" if is_inverted else "+") + _AXIS_NAMES[up_axis]


def _find_pairs_after_locking(mechanism: Mechanism, pairs: Sequence[LimbPair]) -> list[LimbPair]:
    """Return `pairs` in the current mechanism. Locking replaces the `Link` objects, but not the `Joint` objects."""

    def find_limb(limb: Limb) -> Limb:
        joints = [body.joint for body in limb.chain]
        root = next(body for body in mechanism.links if body.joint in joints)
        assert root.parent
        return next(candidate for candidate in find_limbs(mechanism, root.parent) if root in candidate.bodies)

    return [LimbPair(find_limb(left), find_limb(right)) for left, right in pairs]


def _lock_unused_biped_joints(mechanism: Mechanism, legs: BipedLegs, repairs: RepairLog) -> LimbPair:
    """Lock the toes, and the joints outside the legs that no motor holds. Return the legs with their ankles marked."""
    toe_bodies = [body for leg in legs.pair for body in find_ankle_bodies(leg, legs.up_direction)[1]]
    lock_joints(mechanism, toe_bodies, repairs)
    [pair] = _find_pairs_after_locking(mechanism, [legs.pair])
    lock_non_leg_joints(mechanism, pair, repairs, find_held_bodies(mechanism, {*pair.left.bodies, *pair.right.bodies}))
    [pair] = _find_pairs_after_locking(mechanism, [pair])
    for leg in pair:
        leg.ankle_joint_count = len(find_ankle_bodies(leg, legs.up_direction)[0])
    return pair


def _find_supporting_limbs(
    mechanism: Mechanism, lateral_axes: Sequence[int], up_direction: np.ndarray | None, repairs: RepairLog
) -> tuple[list[LimbPair], int, str]:
    """Lock the unused joints. Return the pairs that the robot stands on, the lateral axis and the detected up axis."""
    immobile_joint_names = lock_immobile_joints(mechanism, repairs)
    if legs := find_biped_legs(mechanism, sorted(lateral_axes, key=lambda axis: axis != _Y), up_direction):
        up_axis = max(SIGNED_AXES, key=lambda name: SIGNED_AXES[name] @ legs.up_direction)
        return [_lock_unused_biped_joints(mechanism, legs, repairs)], legs.lateral_axis, up_axis

    lock_ankles(mechanism, repairs)
    lock_trunk(mechanism, repairs)
    limbs = find_limbs(mechanism, mechanism.base)
    pairings = {axis: find_supporting_pairs(limbs, np.eye(3)[axis]) for axis in lateral_axes}
    lateral_axis = _select_lateral_axis(limbs, pairings, immobile_joint_names)
    pairs = pairings[lateral_axis]
    up_axis = _detect_up_axis(mechanism, pairs, lateral_axis)
    lock_non_leg_joints(mechanism, [limb for pair in pairs for limb in pair], repairs)
    return _find_pairs_after_locking(mechanism, pairs), lateral_axis, up_axis


def _centre_base_origin(base: Link, limbs: Sequence[Limb], lateral_axis: int, repairs: RepairLog) -> None:
    """Move the base's origin along `lateral_axis` to the plane of symmetry."""
    origin_m = base.origin_m.copy()
    origin_m[lateral_axis] = np.mean([limb.root_m[lateral_axis] for limb in limbs])
    offset_m = origin_m[lateral_axis] - base.origin_m[lateral_axis]
    if abs(offset_m) > _MIN_REPORTED_OFFSET_M:
        description = f"{_AXIS_NAMES[lateral_axis]} = {offset_m:.4g} m"
        repairs.record("Moved the base's origin to the plane of symmetry", description)
    base.origin_m = origin_m


def _reject_casters(base: Link, wheel: Link) -> None:
    """Raise RobotFileError if a shape of `base`, in front of the axle or behind it, is as low as the wheel."""
    radius_m = compute_radial_extent_m(wheel)
    names = []
    for shape in base.shapes:
        x_m, _, z_m = shape.points_m[shape.points_m[:, 2].argmin()] - wheel.origin_m
        if abs(x_m) > radius_m / 2 and abs(z_m + radius_m) < _CASTER_CLEARANCE_TO_WHEEL_RADIUS_RATIO * radius_m:
            names.append(shape.name)
    if wheel.shapes and names:
        raise RobotFileError(
            f"rests on a caster or skid as well as on its wheels: {', '.join(dict.fromkeys(names))}. "
            f"{describe_supported_robots()}"
        )


def find_limb_layout(
    mechanism: Mechanism, forward_axis: str | None, up_axis: str | None, repairs: RepairLog
) -> LimbLayout:
    """Return the limbs that support the robot. Raise RobotFileError if no supported morphology has their layout.

    `forward_axis` and `up_axis` are keys of `SIGNED_AXES`, or None to detect them. `mechanism` is modified: all other
    joints but a biped's held ones are locked, and its frame has x forward, z up and y = 0 on the plane of symmetry.
    """
    given_axes = [_AXIS_NAMES.index(name[1]) for name in (forward_axis, up_axis) if name]
    lateral_axes = [axis for axis in (_X, _Y, _Z) if axis not in given_axes]
    pairs, lateral_axis, detected_up_axis = _find_supporting_limbs(
        mechanism, lateral_axes, SIGNED_AXES[up_axis] if up_axis else None, repairs
    )
    up_axis = up_axis or detected_up_axis
    if forward_axis is None:
        forward_axis = "+" + next(name for name in _AXIS_NAMES if name not in (_AXIS_NAMES[lateral_axis], up_axis[1]))
    if forward_axis[1] == up_axis[1]:
        raise RobotFileError(
            f"has {up_axis} as its up axis, so {forward_axis} cannot be forward. Give both --forward and --up."
        )
    forward_direction, up_direction = SIGNED_AXES[forward_axis], SIGNED_AXES[up_axis]
    left_direction = np.cross(up_direction, forward_direction)
    if left_direction[lateral_axis] < 0:
        pairs = [LimbPair(left=pair.right, right=pair.left) for pair in pairs]

    pairs = sorted(pairs, key=lambda pair: -pair.left.root_m @ forward_direction)
    wheels = [limb.tip for pair in pairs if pair.left.has_wheel or pair.right.has_wheel for limb in pair]
    limb_bodies = {body for pair in pairs for limb in pair for body in limb.bodies}
    held_bodies = [body for body in mechanism.links[1:] if body not in limb_bodies]
    layout = LimbLayout(pairs, wheels, forward_axis, up_axis, held_bodies)
    resolve_couplings(mechanism, layout.limbs, repairs)
    validate_leg_ranges([body.movable_joint for body in mechanism.links[1:] if body not in wheels], repairs)

    _centre_base_origin(mechanism.base, layout.limbs, lateral_axis, repairs)
    axes = np.column_stack([forward_direction, left_direction, up_direction])
    mechanism.change_frame(Frame(mechanism.base.origin_m, axes))
    if wheels and not layout.limbs[0].is_articulated:
        _reject_casters(mechanism.base, wheels[0])
    return layout
