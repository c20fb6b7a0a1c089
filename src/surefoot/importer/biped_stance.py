"""The stance and the workspace of a biped: bent knees, horizontal soles, and the feet under the centre of mass."""

from functools import partial

import numpy as np

from surefoot.errors import RobotFileError
from surefoot.importer.arm_pose import choose_arm_pose, pair_held_joints
from surefoot.importer.knees import FORWARD, Knee, choose_knee_directions
from surefoot.importer.leg_kinematics import Leg, ResidualFunction
from surefoot.importer.repair_log import RepairLog
from surefoot.importer.stance import MotorPair, Stance, StanceProblem, Workspace, mirror_leg

# Fractions of the largest depth of a foot below its hip.
_SOLE_DEPTH, _POINT_FOOT_DEPTH = 0.955, 0.86
_MAX_HALF_TRACK, _MIN_HALF_GAP = 0.22, 0.13  # between the feet's centres, and between their inner edges

_LOW_PRIORITY_WEIGHT = 0.03
_LIMIT_MARGIN_RAD = 0.1
_KNEE_SEED_COUNT = 12
_MAX_STANCE_ERROR = 0.02
_CENTRING_ITERATIONS = 3
_JOINT_OFFSET_RAD = 0.12


def _compute_residuals(leg: Leg, target_m: np.ndarray, weights: np.ndarray, _configuration: np.ndarray) -> np.ndarray:
    """Return the weighted error of the foot's position in leg lengths, and the tilt and yaw of any sole."""
    position_errors = weights * (leg.foot_m - target_m) / leg.size_m
    if not leg.has_sole:
        return np.asarray(position_errors)
    return np.hstack([position_errors, leg.sole_axes[:, 0] - [0, 0, 1], leg.sole_axes[:, 2] - [-1, 0, 0]])


def _build_residual_function(leg: Leg, target_m: np.ndarray, depth_weight: float = 1.0) -> ResidualFunction:
    # A leg without ankle roll cannot move its sole sideways and keep it horizontal.
    return partial(_compute_residuals, leg, target_m, np.array([1.0, _LOW_PRIORITY_WEIGHT, depth_weight]))


def _choose_foot_position_m(problem: StanceProblem) -> tuple[np.ndarray, float]:
    """Return the left foot's position below its hip, and its largest depth below the hip."""
    linkage, [leg] = problem.linkage, problem.left_legs
    linkage.set_configuration(problem.reference)
    target_m = np.array([leg.hip_m[0], leg.foot_m[1], leg.hip_m[2] - 1.2 * leg.size_m])
    leg.solve_nearest(problem.reference, _build_residual_function(leg, target_m, _LOW_PRIORITY_WEIGHT), margin_rad=0.0)
    max_depth_m = float(leg.hip_m[2] - leg.foot_m[2])
    half_width_m = linkage.model.geom_size[leg.foot_geom_id, :2].max()
    target_m[1] = max(min(target_m[1], _MAX_HALF_TRACK * max_depth_m), half_width_m + _MIN_HALF_GAP * max_depth_m)
    target_m[2] = leg.hip_m[2] - (_SOLE_DEPTH if leg.has_sole else _POINT_FOOT_DEPTH) * max_depth_m
    return target_m, max_depth_m


def _bend_knee(problem: StanceProblem, target_m: np.ndarray, repairs: RepairLog) -> tuple[np.ndarray, bool]:
    """Return a configuration with the left foot at `target_m`, and whether the knee's direction is an estimate."""
    linkage, [leg] = problem.linkage, problem.left_legs
    compute_residuals, configurations = _build_residual_function(leg, target_m), {}
    for solution in leg.find_solutions(problem.reference, compute_residuals, _LIMIT_MARGIN_RAD, _KNEE_SEED_COUNT):
        linkage.set_configuration(solution.configuration)
        configurations.setdefault(leg.compute_knee_direction(), solution.configuration)
    linkage.set_configuration(problem.reference)
    knee = Knee(linkage.model.geom(leg.foot_geom_id).name, set(configurations) - {0}, leg.compute_knee_direction())
    [direction] = choose_knee_directions([knee], problem.knees)
    is_estimated = problem.knees is None and not knee.get_stated_direction()
    if is_estimated and leg.has_sole:
        direction = FORWARD
    if is_estimated:
        repairs.record(
            f"Assumed that knees point {'forward' if direction == FORWARD else 'backward'}, "
            "as their limits allow both directions (--knees sets it)",
            linkage.model.joint(leg.knee_joint_id).name,
        )
    return configurations.get(direction, next(iter(configurations.values()))), is_estimated


def _position_feet(
    problem: StanceProblem, configuration: np.ndarray, target_m: np.ndarray
) -> tuple[np.ndarray, list[MotorPair]]:
    linkage, (left, right) = problem.linkage, problem.legs
    configuration, error = left.solve_nearest(
        configuration, _build_residual_function(left, target_m), _LIMIT_MARGIN_RAD
    )
    if error > _MAX_STANCE_ERROR:
        raise RobotFileError(
            f"has no pose within its joint limits that puts {linkage.model.geom(left.foot_geom_id).name} on the ground "
            "under its centre of mass. Check the limits, and --up."
        )
    return mirror_leg(linkage, left, right, configuration)


def find_biped_stance(problem: StanceProblem, repairs: RepairLog) -> Stance:
    """Return the stance with a horizontal base, and set the linkage to it."""
    linkage, held_pairs = problem.linkage, pair_held_joints(problem)
    target_m, max_depth_m = _choose_foot_position_m(problem)
    configuration, is_knee_estimated = _bend_knee(problem, target_m, repairs)
    configuration, leg_pairs = _position_feet(problem, configuration, target_m)
    configuration = choose_arm_pose(problem, held_pairs, configuration, repairs)
    for _ in range(_CENTRING_ITERATIONS):
        target_m[0] = linkage.set_configuration(configuration).subtree_com[1, 0]
        configuration, leg_pairs = _position_feet(problem, configuration, target_m)
    hip_height_m = problem.hip_centre_m[2] + linkage.compute_pose(configuration, problem.foot_geom_ids).height_m
    return Stance(
        configuration=configuration,
        motor_pairs=leg_pairs + held_pairs,
        hip_height_m=hip_height_m,
        characteristic_length_m=hip_height_m,
        max_leg_length_m=max_depth_m,
        estimated_joint_ids=problem.left_legs[0].joint_ids if is_knee_estimated else [],
    )


def find_biped_workspace(
    problem: StanceProblem, stance: Stance, _limit_nm: np.ndarray, _repairs: RepairLog
) -> Workspace:
    """Return the stance, and a small offset from it of each motor alone. The legs would touch if both hips adducted."""
    linkage, configurations = problem.linkage, [stance.configuration]
    motor_ids = {joint_id for pair in stance.motor_pairs for joint_id in (pair.left, pair.right)}
    linkage.set_configuration(stance.configuration)
    passive_ids = [joint_id for joint_id in linkage.find_movable_joints([]) if joint_id not in motor_ids]
    for joint_id in sorted(motor_ids):
        for offset_rad in (-_JOINT_OFFSET_RAD, _JOINT_OFFSET_RAD):
            configuration = stance.configuration.copy()
            configuration[joint_id] += offset_rad
            configurations.append(linkage.solve_configuration(configuration, passive_ids))
    return Workspace(stance.configuration, configurations)
