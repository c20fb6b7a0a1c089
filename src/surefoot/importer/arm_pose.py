"""Pairs a biped's held joints, and chooses their angles so that the arms hang clear of the legs."""

import itertools
from collections.abc import Iterator, Sequence

import mujoco
import numpy as np

from surefoot.importer.repair_log import RepairLog
from surefoot.importer.stance import MotorPair, StanceProblem
from surefoot.robots.linkage import Linkage

_MIRROR_SIGNS = np.array([1, -1, 1])
_MIN_AXIS_COSINE = 0.7
_LIMIT_MARGIN_RAD = 0.1
_ABDUCTION_ANGLES_RAD = np.arange(0.2, 1.6, 0.1)  # of an arm's centre of mass from the vertical, in the order of trial
_HIP_PITCH_RANGE_RAD, _HIP_ROLL_RANGE_RAD = 0.7, 0.3
# Fractions of the leg's length.
_PAIR_TOLERANCE = 0.03
_MIN_CLEARANCE = 0.05


def pair_held_joints(problem: StanceProblem) -> list[MotorPair]:
    """Return each held joint with its mirror image, or with itself if it has none."""
    linkage, tolerance_m = problem.linkage, _PAIR_TOLERANCE * problem.legs[0].size_m
    data, pairs, unpaired_ids = linkage.set_configuration(problem.reference), [], list(problem.held_joint_ids)

    def is_mirror_image(first_id: int, second_id: int) -> bool:
        chains = [linkage.get_ancestor_joints(linkage.model.jnt_bodyid[index]) for index in (first_id, second_id)]
        distance_m = np.linalg.norm(data.xanchor[first_id] - _MIRROR_SIGNS * data.xanchor[second_id])
        cosine = abs(data.xaxis[first_id] @ (_MIRROR_SIGNS * data.xaxis[second_id]))
        return len(chains[0]) == len(chains[1]) and distance_m < tolerance_m and cosine > _MIN_AXIS_COSINE

    while unpaired_ids:
        joint_id = unpaired_ids.pop(0)
        mirror_id = next((index for index in unpaired_ids if is_mirror_image(joint_id, index)), joint_id)
        if mirror_id != joint_id:
            unpaired_ids.remove(mirror_id)
        right_id, left_id = sorted((joint_id, mirror_id), key=lambda index: data.xanchor[index, 1])
        sign = linkage.compute_mirror_sign(left_id, right_id) or 1
        pairs.append(MotorPair(left_id, right_id, sign, is_wheel=False, is_held=True))
    return pairs


def _list_subtree_geoms(linkage: Linkage, joint_id: int) -> list[int]:
    body_ids = linkage.model.geom_bodyid
    return [index for index, body_id in enumerate(body_ids) if joint_id in linkage.get_ancestor_joints(body_id)]


def _generate_leg_swings(problem: StanceProblem, configuration: np.ndarray) -> Iterator[np.ndarray]:
    """Yield `configuration` with the left hip at the extremes of its pitch and roll in walking."""
    leg, axes = problem.left_legs[0], problem.linkage.set_configuration(configuration).xaxis.copy()
    hip_ids = leg.joint_ids[: leg.joint_ids.index(leg.knee_joint_id)]
    roll_id, pitch_id = (max(hip_ids, key=lambda index: abs(axes[index, axis])) for axis in (0, 1))
    for pitch_sign, roll_sign in itertools.product((-1, 0, 1), repeat=2):
        swing_configuration = configuration.copy()
        swing_configuration[pitch_id] += pitch_sign * _HIP_PITCH_RANGE_RAD
        swing_configuration[roll_id] += roll_sign * _HIP_ROLL_RANGE_RAD
        yield swing_configuration


def _has_leg_clearance(problem: StanceProblem, configuration: np.ndarray, shoulder_id: int) -> bool:
    linkage, leg = problem.linkage, problem.left_legs[0]
    min_distance_m = _MIN_CLEARANCE * leg.size_m
    arm_geom_ids, leg_geom_ids = (_list_subtree_geoms(linkage, index) for index in (shoulder_id, leg.joint_ids[0]))
    for swing_configuration in _generate_leg_swings(problem, configuration):
        data = linkage.set_configuration(swing_configuration)
        for geom_ids in itertools.product(arm_geom_ids, leg_geom_ids):
            if mujoco.mj_geomDistance(linkage.model, data, *geom_ids, min_distance_m, None) < min_distance_m:
                return False
    return True


def _clip_to_limits(linkage: Linkage, configuration: np.ndarray, joint_ids: Sequence[int]) -> np.ndarray:
    lower_rad, upper_rad = linkage.lower_limit_rad[list(joint_ids)], linkage.upper_limit_rad[list(joint_ids)]
    margin_rad = np.minimum(_LIMIT_MARGIN_RAD, (upper_rad - lower_rad) / 4)
    clipped = configuration.copy()
    clipped[list(joint_ids)] = np.clip(configuration[list(joint_ids)], lower_rad + margin_rad, upper_rad - margin_rad)
    return clipped


def choose_arm_pose(
    problem: StanceProblem, pairs: Sequence[MotorPair], configuration: np.ndarray, repairs: RepairLog
) -> np.ndarray:
    """Return `configuration` with the arms at the smallest abduction that clears the swinging legs.

    The other held joints keep their angles, unless those are at a limit.
    """
    linkage = problem.linkage
    configuration = _clip_to_limits(linkage, configuration, problem.held_joint_ids)
    data = linkage.set_configuration(configuration)
    shoulders = [pair for pair in pairs if pair.left != pair.right and abs(data.xaxis[pair.left, 0]) > _MIN_AXIS_COSINE]
    if not shoulders:
        return configuration
    shoulder = max(shoulders, key=lambda pair: linkage.model.body_subtreemass[linkage.model.jnt_bodyid[pair.left]])
    _, y_m, z_m = data.subtree_com[linkage.model.jnt_bodyid[shoulder.left]] - data.xanchor[shoulder.left]
    offsets_rad = np.sign(data.xaxis[shoulder.left, 0]) * (_ABDUCTION_ANGLES_RAD - np.arctan2(y_m, -z_m))
    for offset_rad in offsets_rad:
        candidate = configuration.copy()
        candidate[[shoulder.left, shoulder.right]] += offset_rad, shoulder.mirror_sign * offset_rad
        candidate = _clip_to_limits(linkage, candidate, problem.held_joint_ids)
        if _has_leg_clearance(problem, candidate, shoulder.left):
            return candidate
    name = linkage.model.joint(shoulder.left).name
    repairs.record("Found no angle at which the arms clear the legs; set it in motors.stance_rad", name)
    return configuration
