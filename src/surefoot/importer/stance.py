"""Solves for a standing pose in which the right legs mirror the left legs.

A configuration is that of a `Linkage`: the base's pitch, then the angle of each hinge, indexed by joint id.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from surefoot.errors import RobotFileError
from surefoot.importer.knees import FORWARD, Knee, choose_knee_directions
from surefoot.importer.leg_kinematics import Leg
from surefoot.importer.limbs import LimbLayout
from surefoot.importer.repair_log import RepairLog
from surefoot.robots.linkage import Linkage

# Fractions of a leg's maximum length.
_DEFAULT_EXTENSION = 0.78
_MIN_REFERENCE_EXTENSION, _MAX_REFERENCE_EXTENSION = 0.55, 0.9
# Fractions of a leg's length in the stance.
_MAX_FORWARD_OFFSET = 0.2
_MIN_HALF_WIDTH = 0.45  # narrower robots fell over sideways

_MAX_REFERENCE_LEG_ANGLE_RAD = 0.15
_LIMIT_MARGIN_RAD = 0.12
_KNEE_SEED_COUNT = 16
_MAX_STANCE_ERROR, _MAX_MIRROR_ERROR = 0.01, 0.05  # in leg lengths
_MIRROR_SNAP_TOLERANCE_RAD = 0.02


@dataclass(frozen=True)
class MotorPair:
    """The joint ids of a left motor and of its mirror image."""

    left: int
    right: int
    mirror_sign: int
    """In a mirrored motion, the right joint's velocity is this times the left joint's."""
    is_wheel: bool
    is_held: bool = False
    """Only a held joint can be its own mirror image, in which case `left` equals `right`."""


@dataclass(frozen=True)
class StanceProblem:
    """The inputs of the stance search."""

    linkage: Linkage
    legs: list[Leg]
    """From front to rear, with left before right."""
    reference: np.ndarray
    """The file's reference configuration, with its loops closed."""
    knees: str | None
    """A key of `KNEE_DIRECTIONS`, or None to follow the file."""
    held_joint_ids: list[int]

    @property
    def left_legs(self) -> list[Leg]:
        """The left leg of each pair."""
        return self.legs[::2]

    @property
    def right_legs(self) -> list[Leg]:
        """The right leg of each pair."""
        return self.legs[1::2]

    @property
    def foot_geom_ids(self) -> list[int]:
        """The foot or wheel of each leg."""
        return [leg.foot_geom_id for leg in self.legs]

    @property
    def hip_centre_m(self) -> np.ndarray:
        """The mean position of the hips in the base's frame."""
        return np.asarray(np.mean([leg.hip_m for leg in self.legs], axis=0))


@dataclass(frozen=True, kw_only=True)
class Stance:
    """A mirrored standing pose."""

    configuration: np.ndarray
    motor_pairs: list[MotorPair]
    hip_height_m: float
    """Above the ground."""
    characteristic_length_m: float
    """The height that scales the estimated motor limits and gains."""
    max_leg_length_m: float
    estimated_joint_ids: list[int]
    """The joints of the left legs whose knee direction the file does not determine."""


class Workspace(NamedTuple):
    """The configurations that a robot reaches in normal operation."""

    nominal_configuration: np.ndarray
    configurations: list[np.ndarray]
    """Samples in which no two bodies may collide."""
    leg_length_range_m: tuple[float, float] | None = None
    """None without height control."""
    ground_collision_geom_ids: frozenset[int] = frozenset()
    """The geoms other than feet that must collide with the ground in training."""


def build_stance_problem(
    linkage: Linkage, layout: LimbLayout, foot_geom_ids: Sequence[int], knees: str | None, repairs: RepairLog
) -> StanceProblem:
    """Close the loops and identify each leg's motors. `foot_geom_ids` is in the order of `layout.limbs`."""
    reference = linkage.solve_configuration(np.array([0, *linkage.model.qpos0[7:]]), linkage.find_movable_joints([]))
    if not linkage.is_closed:
        raise RobotFileError("has kinematic loops that cannot close. Check the anchors of its equality constraints.")
    legs = [
        Leg(linkage, limb, geom_id, limb.tip in layout.wheels, repairs)
        for limb, geom_id in zip(layout.limbs, foot_geom_ids, strict=True)
    ]
    held_joint_ids = [linkage.model.joint(body.movable_joint.name).id for body in layout.held_bodies]
    return StanceProblem(linkage, legs, reference, knees, held_joint_ids)


def _choose_leg_lengths_m(problem: StanceProblem, min_extension: float) -> tuple[np.ndarray, np.ndarray]:
    """Return each left leg's length in the stance, and its maximum length."""
    legs, linkage = problem.left_legs, problem.linkage
    linkage.set_configuration(problem.reference)
    reference_lengths_m, reference_angles_rad = np.transpose([leg.compute_length_and_angle() for leg in legs])
    max_lengths_m = np.array([leg.compute_max_length_m(problem.reference) for leg in legs]) + 1e-9
    extensions = reference_lengths_m / max_lengths_m
    is_reference_a_stance = (
        np.all(extensions > _MIN_REFERENCE_EXTENSION)
        and np.all(extensions < _MAX_REFERENCE_EXTENSION)
        and np.all(np.abs(reference_angles_rad) < _MAX_REFERENCE_LEG_ANGLE_RAD)
    )
    lengths_m = reference_lengths_m if is_reference_a_stance else _DEFAULT_EXTENSION * max_lengths_m
    lengths_m = np.maximum(lengths_m, min_extension * max_lengths_m)
    # Shorten the longer legs until all soles are at one height.
    offsets_m = np.array(
        [leg.hip_m[2] - problem.hip_centre_m[2] - linkage.model.geom_size[leg.foot_geom_id, 0] for leg in legs]
    )
    return np.min(lengths_m - offsets_m) + offsets_m, max_lengths_m


def _bend_knees(problem: StanceProblem, lengths_m: np.ndarray) -> tuple[np.ndarray, dict[Leg, int]]:
    """Return a configuration with the left legs at `lengths_m`, and the knee directions that are estimates."""
    linkage, legs, reference = problem.linkage, problem.left_legs, problem.reference
    knees, configurations_by_leg = [], {}
    for leg, length_m in zip(legs, lengths_m, strict=True):
        compute_residuals = partial(leg.compute_stance_residuals, length_m=length_m)
        configurations_by_direction = configurations_by_leg[leg] = {}
        for solution in leg.find_solutions(reference, compute_residuals, _LIMIT_MARGIN_RAD, _KNEE_SEED_COUNT):
            linkage.set_configuration(solution.configuration)
            configurations_by_direction.setdefault(leg.compute_knee_direction(), solution.configuration)
        linkage.set_configuration(reference)
        foot_name = linkage.model.geom(leg.foot_geom_id).name
        knees.append(Knee(foot_name, set(configurations_by_direction) - {0}, leg.compute_knee_direction()))

    configuration, estimated_directions = reference.copy(), {}
    for leg, knee, direction in zip(legs, knees, choose_knee_directions(knees, problem.knees), strict=True):
        if direction not in knee.allowed_directions:
            direction = 0
        configuration[leg.joint_ids] = configurations_by_leg[leg][direction][leg.joint_ids]
        if problem.knees is None and knee.allowed_directions and not knee.get_stated_direction():
            estimated_directions[leg] = direction
    return configuration, estimated_directions


def mirror_leg(
    linkage: Linkage, left: Leg, right: Leg, configuration: np.ndarray
) -> tuple[np.ndarray, list[MotorPair]]:
    """Return `configuration` with the `right` leg as the mirror image of `left`, and the pairs of their motors."""
    compute_residuals = partial(right.compute_mirror_residuals, other=left)
    configuration, error = right.solve_nearest(configuration, compute_residuals, margin_rad=0.0)
    left_indices, right_indices = (list(map(leg.joint_ids.index, leg.motor_ids)) for leg in (left, right))
    if error > _MAX_MIRROR_ERROR or left_indices != right_indices:
        names = " and ".join(linkage.model.joint(leg.tip_joint_id).name for leg in (left, right))
        raise RobotFileError(f"has legs that do not mirror each other: {names}. Check their origins and limits.")
    motor_pairs = []
    for left_id, right_id in zip(left.motor_ids, right.motor_ids, strict=True):
        sign = linkage.compute_mirror_sign(left_id, right_id)
        motor_pairs.append(MotorPair(left_id, right_id, sign, left.is_wheel_joint(left_id)))
        if left.is_wheel_joint(left_id):
            configuration[[left_id, right_id]] = 0
        elif abs(configuration[right_id] - sign * configuration[left_id]) < _MIRROR_SNAP_TOLERANCE_RAD:
            configuration[right_id] = sign * configuration[left_id]
    return configuration, motor_pairs


def solve_leg_pair(
    linkage: Linkage,
    left: Leg,
    right: Leg,
    configuration: np.ndarray,
    compute_residuals: Callable[[np.ndarray], np.ndarray],
    *,
    max_error: float,
    joint_label: str,
) -> tuple[np.ndarray, list[MotorPair]]:
    """Minimise the residuals of `left`, and return the result of `mirror_leg` for that configuration.

    Raise RobotFileError if the residual exceeds `max_error`. `joint_label` names the joint above the foot's target.
    """
    configuration, error = left.solve_nearest(configuration, compute_residuals, _LIMIT_MARGIN_RAD)
    if error > max_error:
        raise RobotFileError(
            f"has no pose within its joint limits that puts {linkage.model.geom(left.foot_geom_id).name} under "
            f"its {joint_label}. Check the limits, and --up."
        )
    return mirror_leg(linkage, left, right, configuration)


def _position_feet(
    problem: StanceProblem,
    configuration: np.ndarray,
    lengths_m: np.ndarray,
    *,
    forward_offset_m: float = 0.0,
    min_half_width_m: float = -np.inf,
    max_error: float = np.inf,
) -> tuple[np.ndarray, list[MotorPair]]:
    """Return a mirrored configuration with each foot below its hip, and all motor pairs.

    The feet are `forward_offset_m` in front of the hips. Legs with at least three motors are abducted to
    `min_half_width_m`. Raise RobotFileError if a left leg's residual exceeds `max_error`.
    """
    linkage, motor_pairs = problem.linkage, []
    for left, right, length_m in zip(problem.left_legs, problem.right_legs, lengths_m, strict=True):
        linkage.set_configuration(configuration)
        needs_abduction = len(left.motor_ids) > 2 and left.foot_m[1] < min_half_width_m
        compute_residuals = partial(
            left.compute_stance_residuals,
            length_m=length_m,
            forward_offset_m=forward_offset_m,
            foot_y_m=min_half_width_m if needs_abduction else None,
        )
        configuration, leg_motor_pairs = solve_leg_pair(
            linkage, left, right, configuration, compute_residuals, max_error=max_error, joint_label="hip"
        )
        motor_pairs += leg_motor_pairs
    return configuration, motor_pairs


def _centre_feet(
    problem: StanceProblem, configuration: np.ndarray, lengths_m: np.ndarray
) -> tuple[np.ndarray, list[MotorPair]]:
    """Return the result of `_position_feet` with the feet around the centre of mass, and at the minimum width."""
    centre_of_mass_x_m = problem.linkage.set_configuration(configuration).subtree_com[1, 0]
    max_offset_m = _MAX_FORWARD_OFFSET * lengths_m[0]
    return _position_feet(
        problem,
        configuration,
        lengths_m,
        forward_offset_m=float(np.clip(centre_of_mass_x_m - problem.hip_centre_m[0], -max_offset_m, max_offset_m)),
        min_half_width_m=_MIN_HALF_WIDTH * float(lengths_m.mean()),
    )


def solve_stance(
    problem: StanceProblem, repairs: RepairLog, *, is_statically_stable: bool, min_extension: float = 0.0
) -> Stance:
    """Return a stance with a horizontal base, and set the linkage to it.

    Args:
        problem: The legs, and the reference configuration from which the search starts.
        repairs: Receives any estimated knee direction.
        is_statically_stable: Whether the feet must surround the centre of mass. If not, they are placed
            approximately below the hips, and the caller must balance the result.
        min_extension: The minimum length of a leg, as a fraction of its maximum length.
    """
    linkage = problem.linkage
    lengths_m, max_lengths_m = _choose_leg_lengths_m(problem, min_extension)
    configuration, estimated_directions = _bend_knees(problem, lengths_m)
    if is_statically_stable:
        configuration, _ = _position_feet(problem, configuration, lengths_m, max_error=_MAX_STANCE_ERROR)
        configuration, motor_pairs = _centre_feet(problem, configuration, lengths_m)
    else:
        configuration, motor_pairs = _position_feet(problem, configuration, lengths_m)
    if estimated_directions:
        direction_name = "forward" if next(iter(estimated_directions.values())) == FORWARD else "backward"
        repairs.record(
            f"Assumed that knees point {direction_name}, as their limits allow both directions (--knees sets it)",
            *(linkage.model.joint(leg.knee_joint_id).name for leg in estimated_directions),
        )
    hip_height_m = problem.hip_centre_m[2] + linkage.compute_pose(configuration, problem.foot_geom_ids).height_m
    return Stance(
        configuration=configuration,
        motor_pairs=motor_pairs,
        hip_height_m=hip_height_m,
        characteristic_length_m=hip_height_m,
        max_leg_length_m=float(max_lengths_m.min()),
        estimated_joint_ids=[joint_id for leg in estimated_directions for joint_id in leg.joint_ids],
    )
