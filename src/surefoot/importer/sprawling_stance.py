"""The stance of a robot whose legs swing about a vertical first joint."""

from functools import partial

import numpy as np

from surefoot.importer.leg_kinematics import Leg
from surefoot.importer.stance import Stance, StanceProblem, solve_leg_pair

_MIN_VERTICAL_COSINE = 0.9
_MIN_MOTOR_COUNT = 3
_MIN_KNEE_OFFSET, _MAX_STANCE_ERROR = 0.2, 0.1  # in leg lengths
_DEPTH_TO_SHANK_RATIO = 0.95  # the thigh is then nearly horizontal, which maximises the vertical Jacobian
_SHANK_TILT_WEIGHT = 0.2


def is_sprawling(problem: StanceProblem) -> bool:
    """Return whether every leg has a vertical first joint, at least two more, and a knee outboard of the first."""
    data = problem.linkage.set_configuration(problem.reference)
    for leg in problem.legs:
        first_joint, knee = data.joint(leg.joint_ids[0]), data.joint(leg.knee_joint_id)
        is_outboard = abs(knee.xanchor[1] - first_joint.xanchor[1]) > _MIN_KNEE_OFFSET * leg.size_m
        if len(leg.motor_ids) < _MIN_MOTOR_COUNT or abs(first_joint.xaxis[2]) < _MIN_VERTICAL_COSINE or not is_outboard:
            return False
    return True


def _compute_shank_m(problem: StanceProblem, leg: Leg) -> np.ndarray:
    """Return the perpendicular vector from the knee's axis to the foot."""
    knee = problem.linkage.data.joint(leg.knee_joint_id)
    offset_m = leg.foot_m - knee.xanchor
    return np.asarray(offset_m - (offset_m @ knee.xaxis) * knee.xaxis)


def _compute_residuals(problem: StanceProblem, leg: Leg, foot_z_m: float, configuration: np.ndarray) -> np.ndarray:
    """Return residuals that vanish with the foot at `foot_z_m`, a vertical shank, and the first joint unchanged."""
    shank_m, first_id = _compute_shank_m(problem, leg), leg.joint_ids[0]
    shank_tilt = shank_m / np.linalg.norm(shank_m) - [0, 0, -1]
    height_error, yaw_rad = (
        (leg.foot_m[2] - foot_z_m) / leg.size_m,
        configuration[first_id] - problem.reference[first_id],
    )
    return np.hstack([height_error, _SHANK_TILT_WEIGHT * shank_tilt, yaw_rad])


def find_sprawling_stance(problem: StanceProblem) -> Stance:
    """Return the stance with vertical shanks, and each leg in the direction that the file gives it."""
    linkage, configuration, motor_pairs = problem.linkage, problem.reference, []
    linkage.set_configuration(configuration)
    shank_length_m = min(float(np.linalg.norm(_compute_shank_m(problem, leg))) for leg in problem.legs)
    foot_z_m = problem.hip_centre_m[2] - _DEPTH_TO_SHANK_RATIO * shank_length_m
    for left, right in zip(problem.left_legs, problem.right_legs, strict=True):
        compute_residuals = partial(_compute_residuals, problem, left, foot_z_m)
        configuration, leg_motor_pairs = solve_leg_pair(
            linkage, left, right, configuration, compute_residuals, max_error=_MAX_STANCE_ERROR, joint_label="knee"
        )
        motor_pairs += leg_motor_pairs
    hip_height_m = problem.hip_centre_m[2] + linkage.compute_pose(configuration, problem.foot_geom_ids).height_m
    return Stance(
        configuration=configuration,
        motor_pairs=motor_pairs,
        hip_height_m=hip_height_m,
        characteristic_length_m=hip_height_m,
        max_leg_length_m=min(leg.size_m for leg in problem.legs),
        estimated_joint_ids=[],
    )
