"""Locks the joints that locomotion does not use, by merging their bodies into their parents."""

import itertools
from collections.abc import Collection, Sequence

import numpy as np

from surefoot.errors import RobotFileError
from surefoot.importer.kinematic_tree import Joint, Link, Mechanism, get_joint_names
from surefoot.importer.limbs import Limb, compute_chain_length_m, compute_radial_extent_m, find_limbs, is_wheel
from surefoot.importer.link_repair import merge_fixed_links
from surefoot.importer.repair_log import RepairLog

_MAX_LOCKED_RANGE_RAD = 1e-3
# The radial extent of a body on an ankle joint, as a fraction of the length of the leg above it.
_MAX_FOOT_SIZE_RATIO, _MAX_SPHERICAL_FOOT_SIZE_RATIO = 0.25, 0.1
_MIN_SPHERE_WIDTH_RADII = 1.8
_MAX_DUMMY_MASS_RATIO = 0.005  # of the base's mass


def _format_position(joint: Joint) -> str:
    unit = {"hinge": "rad", "slide": "m"}.get(joint.type)
    position = round(joint.angle_rad, 3) + 0.0  # the addition turns -0.0 into 0.0
    return f"{joint.name} at {position:g} {unit}" if unit else joint.name


def lock_joints(
    mechanism: Mechanism, bodies: list[Link], repairs: RepairLog, reason: str = "locomotion does not use"
) -> None:
    """Merge `bodies` into their parents at the reference pose, and record each joint with its position."""
    repairs.record(f"Locked joints that {reason}", *(_format_position(body.movable_joint) for body in bodies))
    merge_fixed_links(mechanism, bodies)


def lock_immobile_joints(mechanism: Mechanism, repairs: RepairLog) -> list[str]:
    """Lock the joints whose limits are equal, and those that are coupled to them. Return their names."""
    joints = [body.movable_joint for body in mechanism.links[1:]]
    names = {joint.name for joint in joints if joint.range_rad and np.ptp(joint.range_rad) <= _MAX_LOCKED_RANGE_RAD}
    while followers := {coupling.follower for coupling in mechanism.couplings if coupling.leader in names} - names:
        names |= followers
    bodies = [body for body in mechanism.links[1:] if body.movable_joint.name in names]
    mechanism.couplings = [coupling for coupling in mechanism.couplings if coupling.follower not in names]
    lock_joints(mechanism, bodies, repairs, "have equal lower and upper limits, or follow such a joint")
    return get_joint_names(bodies)


def _is_foot_body(body: Link, base: Link) -> bool:
    """Return whether a leaf body is a small plate, a small sphere or a dummy link, and not a shank or a wheel."""
    radial_extent_m = compute_radial_extent_m(body)
    size_ratio = radial_extent_m / max(compute_chain_length_m(body), 1e-9)
    if size_ratio >= _MAX_FOOT_SIZE_RATIO:
        return False
    if not is_wheel(body):
        return True
    if not body.shapes:
        return body.mass_kg < _MAX_DUMMY_MASS_RATIO * base.mass_kg
    is_sphere = np.ptp(body.points_m @ body.movable_joint.axis) > _MIN_SPHERE_WIDTH_RADII * radial_extent_m
    return bool(is_sphere and size_ratio < _MAX_SPHERICAL_FOOT_SIZE_RATIO)


def lock_ankles(mechanism: Mechanism, repairs: RepairLog) -> None:
    """Merge each small body at the end of a leg into its shank."""
    inner_bodies = {*(body.parent for body in mechanism.links), *itertools.chain(*mechanism.get_loop_body_pairs())}
    leaves = [body for body in mechanism.links if body not in inner_bodies and len(body.chain) > 3]
    lock_joints(mechanism, [body for body in leaves if _is_foot_body(body, mechanism.base)], repairs)


def _is_trunk_body(mechanism: Mechanism, body: Link) -> bool:
    """Return whether the body carries several articulated limbs, or several wheels and nothing else."""
    limbs = find_limbs(mechanism, body)
    articulated_count = sum(len(limb.tip.chain) > len(body.chain) + 1 for limb in limbs)
    return articulated_count > 1 or (len(limbs) > 1 and all(limb.has_wheel for limb in limbs))


def lock_trunk(mechanism: Mechanism, repairs: RepairLog) -> None:
    """Lock each joint that has several limbs below it: a waist, a spine, or an emulated floating base."""
    parents, bodies = [body.parent for body in mechanism.links], mechanism.links[1:]
    trunk_bodies = [body for body in bodies if parents.count(body) > 1 and _is_trunk_body(mechanism, body)]
    ancestors = {ancestor for body in trunk_bodies for ancestor in body.chain}
    lock_joints(mechanism, [body for body in bodies if body in ancestors], repairs)


def _find_required_bodies(mechanism: Mechanism, limb: Limb) -> set[Link]:
    """Return the bodies between the base and the limb's tip, and those that loops or couplings connect to them."""
    bodies = set(limb.chain)
    for loop_body in itertools.chain(*mechanism.get_loop_body_pairs()):
        if loop_body in limb.bodies:
            bodies.update(set(loop_body.chain) & set(limb.bodies))
    joint_names, coupled_names = get_joint_names(bodies), set()
    for coupling in mechanism.couplings:
        if coupling.follower in joint_names:
            coupled_names |= {coupling.follower, coupling.leader}
    for body in limb.bodies:
        if body.movable_joint.name in coupled_names:
            bodies.update(set(body.chain) & set(limb.bodies))
    return bodies


def lock_non_leg_joints(
    mechanism: Mechanism, legs: Sequence[Limb], repairs: RepairLog, held_bodies: Collection[Link] = ()
) -> None:
    """Lock each joint that neither moves the tip of one of `legs` nor is that of one of `held_bodies`.

    Raise RobotFileError if a joint that moves a tip is not a hinge.
    """
    movable_bodies = set(held_bodies)
    for leg in legs:
        bodies = _find_required_bodies(mechanism, leg)
        for body in leg.bodies:
            joint = body.movable_joint
            if body in bodies and joint.type != "hinge":
                raise RobotFileError(
                    f"has the {joint.type} joint {joint.name} in a leg. Use a hinge, or make it fixed."
                )
        # A wheel on a single link cannot change its distance from the hip, so that link is locked too.
        movable_bodies |= {leg.tip} if leg.has_wheel and len(bodies) == 2 else bodies
    lock_joints(mechanism, [body for body in mechanism.links[1:] if body not in movable_bodies], repairs)


def resolve_couplings(mechanism: Mechanism, legs: Sequence[Limb], repairs: RepairLog) -> None:
    """Remove the couplings with joints outside `legs`, and mark the leader of each other coupling as actuated."""
    joints = {body.movable_joint.name: body.movable_joint for leg in legs for body in leg.bodies}
    legs_by_joint = {body.movable_joint: leg for leg in legs for body in leg.bodies}
    for coupling in list(mechanism.couplings):
        follower, leader = joints.get(coupling.follower), joints.get(coupling.leader)
        if not follower or (coupling.leader and not leader):
            mechanism.couplings.remove(coupling)
            description = f"{coupling.follower} to {coupling.leader or 'a constant'}"
            repairs.record("Ignored mimic or equality couplings with a locked or removed joint", description)
        elif leader and legs_by_joint[leader] is not legs_by_joint[follower]:
            raise RobotFileError(
                f"couples {follower.name} to {leader.name}, which is in another leg. Each leg needs separate motors."
            )
        elif leader and leader.is_actuated is not False:
            if follower.is_actuated:
                repairs.record("Ignored the actuators of joints that follow an actuated joint", follower.name)
            follower.is_actuated = False
            leader.is_actuated = True
