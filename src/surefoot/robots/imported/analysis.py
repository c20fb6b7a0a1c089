"""Derives the feet, stance, scale and reduced models of an imported robot, with one function for each leg type."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import mujoco
import numpy as np

from surefoot.core.constants import GRAVITY_M_S2
from surefoot.robots.imported.balance_solver import BalanceSolver
from surefoot.robots.imported.settings import ModelSettings
from surefoot.robots.linkage import Linkage
from surefoot.robots.segway_dynamics import SegwayParameters
from surefoot.robots.spec import Foot, Motor, Pose, Robot, Scale, Sole, WheelLegs

_REFERENCE_WHEEL_LOAD_NM = 8.0  # load times radius, at which the default rolling drag is up to 7.5 % of the load
_MAX_SOLE_TILT_RAD = 0.15


@dataclass(frozen=True, kw_only=True, eq=False)
class AnalysisInput:
    """The parts of an imported robot that do not depend on its morphology."""

    settings: ModelSettings
    motors: tuple[Motor, ...]
    linkage: Linkage
    """Set to `configuration`."""
    configuration: np.ndarray
    """The joint angles of `motors.stance_rad`, with zero pitch."""
    reference_robot: Robot
    """The built-in robot that the scale is relative to."""

    @property
    def foot_geom_ids(self) -> list[int]:
        """The geom ids of `model.feet`."""
        return [self.linkage.model.geom(name).id for name in self.settings.feet]


@dataclass(frozen=True, kw_only=True)
class AnalysisResult:
    """The fields of `Robot` whose derivation depends on the morphology."""

    feet: tuple[Foot, ...]
    stance: Pose
    initial_poses: tuple[Pose, ...]
    scale: Scale
    wheel_legs: WheelLegs | None = None
    segway: SegwayParameters | None = None


def _build_sole(linkage: Linkage, geom_id: int, motors: Sequence[Motor]) -> Sole:
    model = linkage.model
    tilt_rad = np.arccos(np.clip(linkage.data.geom_xmat[geom_id, 6], -1, 1))
    if tilt_rad > _MAX_SOLE_TILT_RAD:
        raise ValueError(
            f"motors.stance_rad tilts the sole {model.geom(geom_id).name} by {tilt_rad:.2g} rad; "
            f"expected at most {_MAX_SOLE_TILT_RAD:g}."
        )
    jacobian = linkage.compute_spatial_jacobians([geom_id], [model.joint(motor.joint).id for motor in motors])[0]
    _, half_width_m, half_length_m = model.geom_size[geom_id].tolist()
    rotations = {motor.joint: (x, y, z) for motor, (x, y, z) in zip(motors, jacobian[3:].T.tolist(), strict=True)}
    return Sole(half_length_m=half_length_m, half_width_m=half_width_m, rotation_per_rad=rotations)


def _build_foot(imported: AnalysisInput, geom_id: int, mirror_geom_id: int) -> Foot:
    """Return the foot, sole or wheel that the geom's type represents. The linkage must be in the stance."""
    linkage, model = imported.linkage, imported.linkage.model
    foot = Foot(
        geom=model.geom(geom_id).name,
        radius_m=float(model.geom_size[geom_id, 0]),
        mirror_geom=model.geom(mirror_geom_id).name,
    )
    if model.geom_type[geom_id] == mujoco.mjtGeom.mjGEOM_BOX:
        return replace(foot, sole=_build_sole(linkage, geom_id, imported.motors))
    if model.geom_type[geom_id] == mujoco.mjtGeom.mjGEOM_ELLIPSOID:
        joint_id = model.body_jntadr[model.geom_bodyid[geom_id]]
        wheel_sign = int(np.sign(linkage.data.xaxis[joint_id, 1]))
        return replace(foot, wheel_joint=model.joint(joint_id).name, wheel_sign=wheel_sign)
    return foot


def _build_walking_result(imported: AnalysisInput, stance: Pose, hip_height_m: float) -> AnalysisResult:
    """Pair each foot with the one that is nearest to its reflection, and scale by `hip_height_m`."""
    linkage, foot_geom_ids = imported.linkage, imported.foot_geom_ids
    foot_positions_m = linkage.data.geom_xpos[foot_geom_ids]
    reflected_positions_m = foot_positions_m * [1, -1, 1]
    mirror_indices = np.linalg.norm(reflected_positions_m[:, None] - foot_positions_m, axis=2).argmin(axis=1)
    feet = tuple(
        _build_foot(imported, geom_id, foot_geom_ids[mirror_index])
        for geom_id, mirror_index in zip(foot_geom_ids, mirror_indices, strict=True)
    )
    scale = Scale(length=hip_height_m / imported.reference_robot.stance.height_m)
    if feet[0].wheel_joint:
        wheel_load_nm = GRAVITY_M_S2 * linkage.model.body_subtreemass[1] / len(feet) * feet[0].radius_m
        scale = replace(scale, torque=float(wheel_load_nm / _REFERENCE_WHEEL_LOAD_NM))
    return AnalysisResult(feet=feet, stance=stance, initial_poses=(stance,), scale=scale)


def analyse_statically_stable_robot(imported: AnalysisInput) -> AnalysisResult:
    """Pitch the base until all feet touch flat ground, and scale by the mean height of the legs' first joints."""
    linkage, foot_geom_ids = imported.linkage, imported.foot_geom_ids
    model, data = linkage.model, linkage.data

    def compute_sole_height_differences_m(configuration: np.ndarray) -> np.ndarray:
        return np.diff(data.geom_xpos[foot_geom_ids, 2] - model.geom_size[foot_geom_ids, 0])

    configuration = linkage.solve_configuration(imported.configuration, [0], compute_sole_height_differences_m)
    stance = linkage.compute_pose(configuration, foot_geom_ids)
    hip_joint_ids = [linkage.get_ancestor_joints(body_id)[0] for body_id in model.geom_bodyid[foot_geom_ids]]
    hip_height_m = stance.height_m + float(data.xanchor[hip_joint_ids, 2].mean())
    occupied_quadrants = {(x_m > 0, y_m > 0) for x_m, y_m, _ in data.geom_xpos[foot_geom_ids]}
    if min(hip_height_m, stance.height_m) <= 0 or len(occupied_quadrants) < 4:
        raise ValueError("motors.stance_rad must put a foot under each corner of the base.")
    return _build_walking_result(imported, stance, hip_height_m)


def analyse_biped(imported: AnalysisInput) -> AnalysisResult:
    """Keep the base horizontal, and scale by the height of the hips' pitch joints."""
    linkage, foot_geom_ids = imported.linkage, imported.foot_geom_ids
    stance = linkage.compute_pose(imported.configuration, foot_geom_ids)
    chain, other_chain = (linkage.get_ancestor_joints(body_id) for body_id in linkage.model.geom_bodyid[foot_geom_ids])
    hip_position_m = linkage.compute_hip_position_m([joint_id for joint_id in chain if joint_id not in other_chain])
    hip_height_m = stance.height_m + float(hip_position_m[2])
    if min(hip_height_m, stance.height_m) <= 0 or linkage.data.geom_xpos[foot_geom_ids, 1].prod() >= 0:
        raise ValueError("motors.stance_rad must put a foot under each side of the base.")
    return _build_walking_result(imported, stance, hip_height_m)


def _find_joint_pairs(linkage: Linkage, motors: Sequence[Motor]) -> list[tuple[int, int, int]]:
    """Return (left joint id, right joint id, mirror sign) for each pair among `motors`."""
    pairs = []
    for motor in motors:
        joint, mirror_joint = linkage.data.joint(motor.joint), linkage.data.joint(motor.mirror_joint)
        if joint.xanchor[1] > mirror_joint.xanchor[1]:
            pairs.append((joint.id, mirror_joint.id, motor.mirror_sign))
    return pairs


def _compute_balancing_scale(segway: SegwayParameters, wheel_limit_nm: float, reference_robot: Robot) -> Scale:
    """Scale lengths by the centre-of-mass height, and torques by the smaller of the traction and motor ratios."""
    reference = reference_robot.segway
    assert reference
    height_m = segway.pendulum_length_m + segway.wheel_radius_m
    reference_height_m = reference.pendulum_length_m + reference.wheel_radius_m
    traction_kg_m = segway.pendulum_mass_kg * segway.wheel_radius_m
    reference_traction_kg_m = reference.pendulum_mass_kg * reference.wheel_radius_m
    reference_limit_nm = reference_robot.motors[reference_robot.wheel_motor_indices[0]].limit_nm
    return Scale(
        length=height_m / reference_height_m,
        torque=min(traction_kg_m / reference_traction_kg_m, wheel_limit_nm / reference_limit_nm),
    )


def analyse_balancing_robot(imported: AnalysisInput) -> AnalysisResult:
    """Solve the balanced stance of a robot on two wheels, and fit its Segway model and any leg kinematics."""
    linkage, length_range_m = imported.linkage, imported.settings.leg_length_m
    wheel_geom_ids = sorted(imported.foot_geom_ids, key=lambda geom_id: -linkage.data.geom_xpos[geom_id, 1])
    left_wheel = _build_foot(imported, *wheel_geom_ids)
    right_wheel = _build_foot(imported, *reversed(wheel_geom_ids))
    wheel_joints = (left_wheel.wheel_joint, right_wheel.wheel_joint)
    leg_pairs = _find_joint_pairs(linkage, [motor for motor in imported.motors if motor.joint not in wheel_joints])
    if leg_pairs and not length_range_m:
        raise ValueError("[motors] drives leg joints, so model.leg_length_m is required.")
    if length_range_m and not leg_pairs:
        raise ValueError(f"model.leg_length_m = {list(length_range_m)} is set, but [motors] drives no leg joints.")

    solver = BalanceSolver(linkage, wheel_geom_ids, leg_pairs, imported.configuration)
    stance = solver.solve_balanced_configuration(solver.initial_length_m, imported.configuration)
    if stance is None:
        raise ValueError("No configuration near motors.stance_rad has the centre of mass over the wheel axle.")
    wheel_legs, configurations = None, [stance]
    if length_range_m:
        wheel_legs, configurations = solver.fit_wheel_legs(stance, length_range_m)

    wheel_motor = next(motor for motor in imported.motors if motor.joint == left_wheel.wheel_joint)
    segway = solver.compute_segway_parameters(stance, wheel_motor.rotor_inertia_kg_m2)
    return AnalysisResult(
        feet=(left_wheel, right_wheel),
        stance=linkage.compute_pose(stance, wheel_geom_ids),
        initial_poses=tuple(linkage.compute_pose(configuration, wheel_geom_ids) for configuration in configurations),
        scale=_compute_balancing_scale(segway, wheel_motor.limit_nm, imported.reference_robot),
        wheel_legs=wheel_legs,
        segway=segway,
    )
