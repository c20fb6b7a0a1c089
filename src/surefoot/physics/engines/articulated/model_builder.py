"""Builds an `ArticulatedModel` from a compiled MuJoCo scene, and rejects what the engine cannot simulate."""

from collections.abc import Iterator
from typing import Any

import jax
import mujoco
import numpy as np

from surefoot.physics.engine import UnsupportedModelError
from surefoot.physics.engines.articulated.geom_builder import build_geoms
from surefoot.physics.engines.articulated.model import (
    BASE_LINK_INDEX,
    ArticulatedModel,
    Foot,
    JointConstraint,
    JointLimit,
    Limb,
    LimbGroup,
    Link,
    MotorConstants,
    PointConstraint,
)
from surefoot.physics.engines.articulated.reference_pose import BASE_JOINT_ID, ReferencePose
from surefoot.physics.scene import BASE_BODY_ID, WORLD_BODY_ID
from surefoot.robots import Robot

_UNREACHABLE_RANGE_RAD = 4 * np.pi  # a wider range is a placeholder for no limits
_ROUNDING_TOLERANCE = 1e-9


def _list_constrained_joints(pose: ReferencePose, equality_id: int) -> list[int]:
    """Return the two joints that an equality constraint couples, or those of its links. The base counts as a joint."""
    model = pose.model
    object_ids = [model.eq_obj1id[equality_id], model.eq_obj2id[equality_id]]
    equality_type = mujoco.mjtEq(model.eq_type[equality_id])
    if equality_type == mujoco.mjtEq.mjEQ_JOINT and not model.eq_data[equality_id, 2:5].any():
        if set(object_ids) & set(pose.welded_joint_ids):
            raise UnsupportedModelError("a coupling with a held joint")
        return [max(int(joint_id), BASE_JOINT_ID) for joint_id in object_ids]
    if equality_type != mujoco.mjtEq.mjEQ_CONNECT:
        raise UnsupportedModelError("a weld or a nonlinear coupling between joints")
    if model.eq_objtype[equality_id] == mujoco.mjtObj.mjOBJ_SITE:
        object_ids = model.site_bodyid[object_ids]
    return [pose.get_moving_joint(body_id) for body_id in object_ids]


def _partition_joints(pose: ReferencePose) -> list[list[int]]:
    """Return the joint IDs of each limb."""
    moving_joint_ids = [joint_id for joint_id in range(1, pose.model.njnt) if joint_id not in pose.welded_joint_ids]
    limb_labels = {joint_id: pose.get_root_joint(joint_id) for joint_id in moving_joint_ids}
    for equality_id in range(pose.model.neq):
        joint_ids = _list_constrained_joints(pose, equality_id)
        coupled_labels = {limb_labels[joint_id] for joint_id in joint_ids if joint_id != BASE_JOINT_ID}
        limb_labels = {
            joint_id: min(coupled_labels) if label in coupled_labels else label
            for joint_id, label in limb_labels.items()
        }
    return [
        [joint_id for joint_id in limb_labels if limb_labels[joint_id] == label]
        for label in sorted(set(limb_labels.values()))
    ]


class _LimbBuilder:
    """Reads the constants of the limb that has `joint_ids`."""

    def __init__(self, robot: Robot, pose: ReferencePose, joint_ids: list[int]) -> None:
        self._robot, self._pose, self._model, self._joint_ids = robot, pose, pose.model, joint_ids

    def _get_link_index(self, joint_id: int) -> int:
        return BASE_LINK_INDEX if joint_id == BASE_JOINT_ID else self._joint_ids.index(joint_id)

    def _build_motor(self, joint_name: str) -> MotorConstants | None:
        if joint_name not in self._robot.joints:
            return None
        motor = self._robot.motors[self._robot.joints.index(joint_name)]
        return MotorConstants(
            motor.mode,
            motor.kp,
            motor.kd,
            motor.stall_torque_nm,
            motor.no_load_speed_rad_s,
            motor.limit_nm,
            motor.backlash_rad if self._robot.backlash_rad.any() else None,
        )

    def _build_link(self, joint_id: int) -> Link:
        model, joint = self._model, self._model.joint(joint_id)
        if model.jnt_type[joint_id] != mujoco.mjtJoint.mjJNT_HINGE:
            raise UnsupportedModelError(f"the joint {joint.name}, which is not a hinge")
        dof_id, qpos_index, parent_id = joint.dofadr[0], joint.qposadr[0], self._pose.get_parent_joint(joint_id)
        inverse_inertia, limit, dry_friction = model.dof_invweight0[dof_id], None, None
        if model.jnt_limited[joint_id] and np.ptp(joint.range) < _UNREACHABLE_RANGE_RAD:
            soft_constraint = self._pose.build_soft_constraint(
                model.jnt_solref[joint_id], model.jnt_solimp[joint_id], inverse_inertia
            )
            limit = JointLimit(joint.range[0], joint.range[1], soft_constraint)
        if model.dof_frictionloss[dof_id]:
            dry_friction = self._pose.build_soft_constraint(
                model.dof_solref[dof_id], model.dof_solimp[dof_id], inverse_inertia
            )
        return Link(
            parent_index=self._get_link_index(parent_id),
            has_spring=bool(model.jnt_stiffness[joint_id]),
            has_rolling_drag=any(wheel.wheel_joint == joint.name for wheel in self._robot.wheels),
            offset_m=self._pose.to_link_frame(self._pose.data.xanchor[joint_id], parent_id),
            axis=self._pose.data.xaxis[joint_id].tolist(),
            reference_angle_rad=model.qpos0[qpos_index],
            spring_angle_rad=model.qpos_spring[qpos_index],
            armature_kg_m2=model.dof_armature[dof_id],
            motor=self._build_motor(joint.name),
            limit=limit,
            dry_friction=dry_friction,
        )

    def _build_point_constraint(self, equality_id: int, joint_ids: list[int]) -> PointConstraint:
        model, data = self._model, self._pose.data
        object_ids = [model.eq_obj1id[equality_id], model.eq_obj2id[equality_id]]
        if model.eq_objtype[equality_id] == mujoco.mjtObj.mjOBJ_SITE:
            body_ids, points_m = model.site_bodyid[object_ids], data.site_xpos[object_ids]
        else:
            body_ids, anchors_m = object_ids, model.eq_data[equality_id, :6].reshape(2, 3)
            points_m = data.xpos[body_ids] + np.matvec(data.xmat[body_ids].reshape(2, 3, 3), anchors_m)
        inverse_mass = model.body_invweight0[body_ids, 0].sum()
        return PointConstraint(
            link_indices=(self._get_link_index(joint_ids[0]), self._get_link_index(joint_ids[1])),
            points_m=list(map(self._pose.to_link_frame, points_m, joint_ids, strict=True)),
            soft_constraint=self._pose.build_soft_constraint(
                model.eq_solref[equality_id], model.eq_solimp[equality_id], inverse_mass
            ),
        )

    def _build_joint_constraint(self, equality_id: int, joint_ids: list[int]) -> JointConstraint:
        """Convert MuJoCo's form: y − y₀ = a + b (x − x₀), where y₀ and x₀ are the reference angles."""
        model, (offset_rad, ratio) = self._model, self._model.eq_data[equality_id, :2]
        coefficients, inverse_inertia = [0.0] * len(self._joint_ids), 0.0
        for joint_id, coefficient in zip(joint_ids, (1.0, -ratio), strict=True):
            if joint_id != BASE_JOINT_ID:
                coefficients[self._get_link_index(joint_id)] = coefficient
                offset_rad += coefficient * model.qpos0[model.jnt_qposadr[joint_id]]
                inverse_inertia += model.dof_invweight0[model.jnt_dofadr[joint_id]]
        soft_constraint = self._pose.build_soft_constraint(
            model.eq_solref[equality_id], model.eq_solimp[equality_id], inverse_inertia
        )
        return JointConstraint(coefficients, offset_rad, soft_constraint)

    def _build_foot(self) -> Foot | None:
        feet = []
        for geom in (self._model.geom(foot.geom) for foot in self._robot.feet):
            if (joint_id := self._pose.get_moving_joint(geom.bodyid[0])) in self._joint_ids:
                centre_m = self._pose.to_link_frame(self._pose.data.geom_xpos[geom.id], joint_id)
                feet.append(Foot(self._get_link_index(joint_id), centre_m))
        if len(feet) > 1:
            raise UnsupportedModelError("a limb with several feet")
        return feet[0] if feet else None

    def build_limb(self) -> Limb:
        limb = Limb(links=list(map(self._build_link, self._joint_ids)), foot=self._build_foot())
        for geom_id, joint_id in _list_robot_geoms(self._pose):
            if joint_id in self._joint_ids:
                limb.geoms.extend(build_geoms(self._robot, self._pose, geom_id, self._get_link_index(joint_id)))
        for equality_id in range(self._model.neq):
            joint_ids = _list_constrained_joints(self._pose, equality_id)
            if max(joint_ids) not in self._joint_ids:
                continue
            if self._model.eq_type[equality_id] == mujoco.mjtEq.mjEQ_JOINT:
                limb.joint_constraints.append(self._build_joint_constraint(equality_id, joint_ids))
            else:
                limb.point_constraints.append(self._build_point_constraint(equality_id, joint_ids))
        return limb


def _list_robot_geoms(pose: ReferencePose) -> Iterator[tuple[int, int]]:
    """Yield the ID of each geom of the robot, and that of the joint that moves it."""
    for geom_id, body_id in enumerate(pose.model.geom_bodyid):
        if body_id != WORLD_BODY_ID:
            yield geom_id, pose.get_moving_joint(body_id)


def _stack_constants(*values: float) -> Any:
    """Return one float if all limbs have the same value, and otherwise an array of shape (limbs, 1)."""
    array = np.array(values, float)
    nearest_integers = np.round(array) + 0.0  # exact zeros and ones let the algebra skip operations
    array = np.where(np.abs(array - nearest_integers) < _ROUNDING_TOLERANCE, nearest_integers, array)
    return float(array[0]) if np.ptp(array) < _ROUNDING_TOLERANCE else array.astype(np.float32)[:, None]


def _iterate_limbs(robot: Robot, pose: ReferencePose) -> Iterator[tuple[Limb, list[int]]]:
    """Yield each limb with its joint IDs. Each geom of the base is a limb without links."""
    for joint_ids in _partition_joints(pose):
        yield _LimbBuilder(robot, pose, joint_ids).build_limb(), joint_ids
    for geom_id, joint_id in _list_robot_geoms(pose):
        if joint_id == BASE_JOINT_ID:
            for geom in build_geoms(robot, pose, geom_id, BASE_LINK_INDEX):
                yield Limb(geoms=[geom]), []


def build_articulated_model(robot: Robot, pose: ReferencePose) -> ArticulatedModel:
    """Return the model of `robot` in the scene of `pose`, or raise UnsupportedModelError."""
    model = pose.model
    foot_geom_ids = [model.geom(foot.geom).id for foot in robot.feet]
    foot_joint_ids = [pose.get_moving_joint(body_id) for body_id in model.geom_bodyid[foot_geom_ids]]

    def find_nearest_foot(limb: Limb, joint_ids: list[int]) -> int:
        if limb.foot:
            return foot_joint_ids.index(joint_ids[limb.foot.link_index])
        position_m = pose.data.xanchor[joint_ids[0]] if joint_ids else limb.geoms[0].centre_m
        return int(np.linalg.norm((pose.data.geom_xpos[foot_geom_ids] - position_m)[:, :2], axis=1).argmin())

    limbs_by_structure: dict[Any, list[tuple[Limb, list[int]]]] = {}
    for limb, joint_ids in _iterate_limbs(robot, pose):
        limbs_by_structure.setdefault(jax.tree.structure(limb), []).append((limb, joint_ids))

    groups, ordered_joint_ids = [], []
    for members in limbs_by_structure.values():
        limbs, limb_joint_ids = zip(*members, strict=True)
        joint_rows = []
        for link_joint_ids in zip(*limb_joint_ids, strict=True):
            joint_rows.append(slice(len(ordered_joint_ids), len(ordered_joint_ids) + len(limbs)))
            ordered_joint_ids += link_joint_ids
        foot_indices = np.array([find_nearest_foot(*member) for member in members])
        groups.append(LimbGroup(jax.tree.map(_stack_constants, *limbs), joint_rows, foot_indices))

    def find_rows(joint_ids: list[int]) -> np.ndarray:
        return np.array([(ordered_joint_ids + pose.welded_joint_ids).index(joint_id) for joint_id in joint_ids], int)

    return ArticulatedModel(
        timestep_s=float(model.opt.timestep),
        groups=groups,
        joint_order=np.array(ordered_joint_ids) - 1,
        welded_joint_order=np.array(pose.welded_joint_ids, int) - 1,
        welded_angle_rad=pose.data.qpos[model.jnt_qposadr[pose.welded_joint_ids], None],
        motor_rows=find_rows([model.joint(name).id for name in robot.joints]),
        wheel_rows=find_rows([model.joint(wheel.wheel_joint).id for wheel in robot.wheels]),
        foot_rows=find_rows(foot_joint_ids),
        total_mass_kg=float(model.body_subtreemass[BASE_BODY_ID]),
    )
