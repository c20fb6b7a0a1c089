"""The stance and the workspace of a robot that is statically stable on its feet."""

import numpy as np

from surefoot.errors import RobotFileError
from surefoot.importer.clearance import compute_clearances_m, get_lowest_body_name
from surefoot.importer.repair_log import RepairLog
from surefoot.importer.sprawling_stance import find_sprawling_stance, is_sprawling
from surefoot.importer.stance import Stance, StanceProblem, Workspace, solve_stance

_MIN_EXTENSIONS = (0.0, 0.84, 0.9)  # fractions of the maximum leg length, tried in this order
_MIN_BODY_CLEARANCE_RATIO = 0.15  # of the hip height; gravity and the gait lower the base by about this much
_JOINT_OFFSET_RAD = 0.12


def find_static_stance(problem: StanceProblem, repairs: RepairLog) -> Stance:
    """Return the lowest stance that keeps all bodies clear of the ground, or else the one with the most clearance."""
    if problem.knees is None and is_sprawling(problem):
        return find_sprawling_stance(problem)
    linkage, foot_geom_ids = problem.linkage, problem.foot_geom_ids
    is_on_shank = np.isin(linkage.model.geom_bodyid, linkage.model.geom_bodyid[foot_geom_ids])
    stances, margins_m = [], []
    for min_extension in _MIN_EXTENSIONS:
        try:
            stance = solve_stance(problem, repairs, is_statically_stable=True, min_extension=min_extension)
        except RobotFileError:
            if not stances:
                raise
            break
        required_clearances_m = np.where(is_on_shank, 0, _MIN_BODY_CLEARANCE_RATIO * stance.hip_height_m)
        stances.append(stance)
        margins_m.append(compute_clearances_m(linkage, foot_geom_ids) - required_clearances_m)
        if margins_m[-1].min() > 0:
            break
    best_index = int(np.argmax([margin_m.min() for margin_m in margins_m]))
    if best_index > 0:
        repairs.record("Raised the stance to keep shapes off the ground", get_lowest_body_name(linkage, margins_m[0]))
    return stances[best_index]


def find_static_workspace(
    problem: StanceProblem, stance: Stance, _limit_nm: np.ndarray, _repairs: RepairLog
) -> Workspace:
    """Return the stance, and a small offset from it in each direction of each motor pair."""
    linkage, configurations = problem.linkage, [stance.configuration]
    motor_ids = [joint_id for pair in stance.motor_pairs for joint_id in (pair.left, pair.right)]
    linkage.set_configuration(stance.configuration)
    for pair in stance.motor_pairs:
        for offset_rad in (-_JOINT_OFFSET_RAD, _JOINT_OFFSET_RAD):
            configuration = stance.configuration.copy()
            configuration[[pair.left, pair.right]] += offset_rad, pair.mirror_sign * offset_rad
            passive_ids = [joint_id for joint_id in linkage.find_movable_joints([]) if joint_id not in motor_ids]
            configurations.append(linkage.solve_configuration(configuration, passive_ids))
    return Workspace(stance.configuration, configurations)
