"""A linear model of the gaps between a robot's left and right legs, for training without self-collision."""

import itertools
from typing import NamedTuple

import mujoco
import numpy as np

from surefoot.robots.geoms import GeomGroup
from surefoot.robots.kinematics import build_stance_linkage
from surefoot.robots.linkage import Linkage
from surefoot.robots.spec import Foot, Robot

_MIN_GAP_M = 0.005  # the importer disables collisions between bodies that are closer
_MIN_LATERAL_COSINE = 0.8
_USABLE_GAP_FRACTION = 0.6
_MIN_SENSITIVITY_RATIO = 0.05  # of the largest for the same gap
_HELD_AMPLITUDE_RAD = 0.05


type _Gap = tuple[tuple[int, ...], tuple[float, np.ndarray]]
"""Two body ids, and the distance between two points on them with those points, shape (2, 3)."""


class LegGaps(NamedTuple):
    """For each pair of bodies that are side by side, the distance between their nearest points.

    Two soles also have a gap at their toes and one at their heels, which their yaw angles change.
    """

    stance_gap_m: np.ndarray
    """Shape (pairs,)."""
    gap_m_per_rad: np.ndarray
    """Shape (motors, pairs)."""


def _list_sole_corner_gaps(linkage: Linkage, left_foot: Foot) -> list[_Gap]:
    """Return the gaps between the inner corners of a sole and those of its mirror image, in the stance."""
    if not (sole := left_foot.sole):
        return []
    names, gaps = (left_foot.geom, left_foot.mirror_geom), []
    body_ids = tuple(linkage.model.geom(name).bodyid[0] for name in names)
    centres_m = np.array([linkage.data.geom(name).xpos for name in names])
    for x_m in (sole.half_length_m, -sole.half_length_m):
        points_m = centres_m + np.array([[x_m, -sole.half_width_m, 0], [x_m, sole.half_width_m, 0]])
        gaps.append((body_ids, (float(np.linalg.norm(points_m[0] - points_m[1])), points_m)))
    return gaps


def compute_leg_gaps(robot: Robot) -> LegGaps:
    """Return the gaps between the bodies of mirrored legs, linearised about the stance."""
    linkage, foot_geom_ids, motor_joint_ids = build_stance_linkage(robot)
    model, data, nearest_points_m = linkage.model, linkage.data, {}
    corner_gaps: list[_Gap] = []
    foot_names = [foot.geom for foot in robot.feet]
    chains = [set(linkage.get_ancestor_joints(body_id)) for body_id in model.geom_bodyid[foot_geom_ids]]
    geom_joint_ids = np.where(model.geom_group == GeomGroup.SHANK_PROXY, -1, model.body_jntadr[model.geom_bodyid])
    for foot, chain in zip(robot.feet, chains, strict=True):
        if data.geom(foot.geom).xpos[1] < 0:
            continue
        mirror_chain = chains[foot_names.index(foot.mirror_geom)]
        left_ids, right_ids = (
            np.flatnonzero(np.isin(geom_joint_ids, list(joint_ids)))
            for joint_ids in (chain - mirror_chain, mirror_chain - chain)
        )
        for geom_ids in itertools.product(left_ids, right_ids):
            points_m, body_ids = np.zeros(6), tuple(model.geom_bodyid[list(geom_ids)])
            gap_m = mujoco.mj_geomDistance(model, data, *geom_ids, robot.stance.height_m, points_m)
            is_lateral = points_m[1] - points_m[4] > _MIN_LATERAL_COSINE * gap_m > _MIN_LATERAL_COSINE * _MIN_GAP_M
            if is_lateral and gap_m < nearest_points_m.get(body_ids, (np.inf,))[0]:
                nearest_points_m[body_ids] = gap_m, points_m.reshape(2, 3)
        corner_gaps += _list_sole_corner_gaps(linkage, foot)

    all_gaps = [*nearest_points_m.items(), *corner_gaps]
    gaps = LegGaps(np.zeros(len(all_gaps)), np.zeros((len(motor_joint_ids), len(all_gaps))))
    motor_jacobian = linkage.compute_motor_jacobian(motor_joint_ids)
    for index, (body_ids, (gap_m, points_m)) in enumerate(all_gaps):
        jacobians = np.zeros((2, 3, model.nv))
        for jacobian, point_m, body_id in zip(jacobians, points_m, body_ids, strict=True):
            mujoco.mj_jac(model, data, jacobian, None, point_m, body_id)
        direction = (points_m[0] - points_m[1]) / gap_m
        gaps.stance_gap_m[index] = gap_m
        gaps.gap_m_per_rad[:, index] = direction @ (jacobians[0] - jacobians[1]) @ motor_jacobian
    return gaps


def compute_max_amplitudes_rad(robot: Robot) -> dict[str, float]:
    """Return offsets from the stance within which a biped's joints may move independently without self-collision.

    A joint that is omitted has no such limit, and neither has any joint of another type of robot.
    """
    if not robot.morphology.balances_on_feet:
        return {}
    gaps = compute_leg_gaps(robot)
    sensitivities = np.abs(gaps.gap_m_per_rad)
    gap_amplitudes_rad = _USABLE_GAP_FRACTION * gaps.stance_gap_m / sensitivities.sum(axis=0)
    affects_gap = sensitivities > _MIN_SENSITIVITY_RATIO * sensitivities.max(axis=0)
    amplitudes_rad = np.where(affects_gap, gap_amplitudes_rad, np.inf).min(axis=1, initial=np.inf)
    amplitudes_rad[[motor.is_held for motor in robot.motors]] = _HELD_AMPLITUDE_RAD
    return {joint: value for joint, value in zip(robot.joints, amplitudes_rad.tolist(), strict=True) if value < np.inf}
