"""Reads the robot of an MJCF file through MuJoCo's compiler. Scenery, sensors and options are omitted."""

import re
from pathlib import Path
from xml.etree.ElementTree import Element

import mujoco
import numpy as np
from numpy.polynomial import Polynomial
from scipy.spatial.transform import Rotation

from surefoot.errors import RobotFileError
from surefoot.importer.convex import compute_hull_vertices_m
from surefoot.importer.geometry import IDENTITY_FRAME, Frame, Shape
from surefoot.importer.kinematic_tree import Joint, JointCoupling, Link, LoopClosure, Mechanism
from surefoot.importer.meshes import build_mesh_shape
from surefoot.importer.mjcf_actuators import apply_actuators, find_enabled_actuators
from surefoot.importer.mjcf_compiler import MIN_MASS_KG, compile_mjcf, has_stated_mass
from surefoot.importer.mjcf_ignored import get_name, report_ignored
from surefoot.importer.repair_log import RepairLog

_GEOM, _EQUALITY, _JOINT = mujoco.mjtGeom, mujoco.mjtEq, mujoco.mjtJoint
_STANCE_WORDS = ("stand", "standing", "stance", "home", "default", "nominal", "init", "initial")
_WELD_POINTS_M = 0.05 * np.eye(3)  # three point constraints are equivalent to a weld
_WELD_TORQUE_SCALE_INDEX = 10  # in eq_data


def _rank_keyframe(name: str) -> tuple[bool, int]:
    """Return a sort key: names that are a stance word come first, then names that contain one, then the rest."""
    words = [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+", name.rpartition("/")[2])]
    index = min((_STANCE_WORDS.index(word) for word in words if word in _STANCE_WORDS), default=len(_STANCE_WORDS))
    return len(words) > 1 or index == len(_STANCE_WORDS), index


def _find_floating_base_bodies(model: mujoco.MjModel, base_id: int) -> list[int]:
    """Return `base_id`, and the bodies below it whose joints, under massless parents, only emulate a free joint."""
    body_ids, body_count = [base_id], 1
    while model.body_mass[body_ids[-1]] <= 2 * MIN_MASS_KG:
        child_ids = np.flatnonzero(model.body_parentid == body_ids[-1])
        if len(child_ids) != 1:
            break
        body_ids.append(int(child_ids[0]))
        if model.body_jntnum[body_ids[-1]]:
            body_count = len(body_ids)
    return body_ids[:body_count]


def _compute_reference_pose(model: mujoco.MjModel, base_id: int, repairs: RepairLog) -> mujoco.MjData:
    """Return the kinematics in the base's frame, at the keyframe that is most likely a stance."""
    base_body_ids = _find_floating_base_bodies(model, base_id)
    model.body_pos[base_body_ids], model.body_quat[base_body_ids] = 0, (1, 0, 0, 0)
    data, keyframes = mujoco.MjData(model), [model.key(index) for index in range(model.nkey)]
    keyframes = [keyframe for keyframe in keyframes if keyframe.name or not np.array_equal(keyframe.qpos, model.qpos0)]
    if keyframes:
        stance = min(keyframes, key=lambda keyframe: _rank_keyframe(keyframe.name))
        data.qpos = stance.qpos
        repairs.record("Started the stance search from the keyframe", get_name(stance, "key"))
        for keyframe in keyframes:
            if keyframe is not stance:
                repairs.record_ignored("key", "", get_name(keyframe, "key"))
    for joint in map(model.joint, np.flatnonzero(np.isin(model.jnt_bodyid, base_body_ids))):
        is_free = joint.type[0] == _JOINT.mjJNT_FREE
        data.joint(joint.id).qpos = (0, 0, 0, 1, 0, 0, 0) if is_free else joint.qpos0
        if not is_free:
            repairs.record("Replaced the base's joints by a free joint", get_name(joint, "joint"))
    mujoco.mj_kinematics(model, data)
    return data


def _read_shape(model: mujoco.MjModel, data: mujoco.MjData, geom_id: int, body_name: str) -> Shape | None:
    """Return the geom's shape, or None if it is a plane or a height field."""
    geom = model.geom(geom_id)
    size_m, name = geom.size, geom.name or body_name
    frame = Frame(data.geom_xpos[geom_id].copy(), data.geom_xmat[geom_id].reshape(3, 3).copy())
    match _GEOM(geom.type[0]):
        case _GEOM.mjGEOM_MESH | _GEOM.mjGEOM_SDF:
            mesh = model.mesh(geom.dataid[0])
            vertices_m = model.mesh_vert[mesh.vertadr[0] :][: mesh.vertnum[0]].astype(float)
            return build_mesh_shape(compute_hull_vertices_m(vertices_m), frame, name)
        case _GEOM.mjGEOM_SPHERE:
            return Shape.from_sphere(size_m[0], frame, name)
        case _GEOM.mjGEOM_ELLIPSOID:
            return Shape.from_primitive("sphere", size_m, frame, name)
        case _GEOM.mjGEOM_CYLINDER:
            return Shape.from_primitive("cylinder", size_m[[0, 0, 1]], frame, name)
        case _GEOM.mjGEOM_CAPSULE:
            return Shape.from_primitive("capsule", (size_m[0], size_m[0], size_m[0] + size_m[1]), frame, name)
        case _GEOM.mjGEOM_BOX:
            return Shape.from_primitive("box", size_m, frame, name)
        case _:
            return None


def _read_joint(model: mujoco.MjModel, data: mujoco.MjData, joint_id: int, repairs: RepairLog) -> Joint:
    source = model.joint(joint_id)
    joint = Joint(
        name=get_name(source, "joint"),
        type=_JOINT(source.type[0]).name.removeprefix("mjJNT_").lower(),
        axis=data.xaxis[joint_id].copy(),
        angle_rad=float(data.qpos[source.qposadr[0]]),
        range_rad=(float(source.range[0]), float(source.range[1])) if source.limited[0] else None,
        damping_nm_s=float(source.damping[0]),
        friction_nm=float(source.frictionloss[0]),
        stiffness_nm_rad=float(source.stiffness[0]),
        spring_rest_rad=float(source.qpos_spring[0]),
        rotor_inertia_kg_m2=float(source.armature[0]) or None,
    )
    if joint.type == "hinge":
        apply_actuators(joint, model, joint_id, repairs)
    return joint


def _read_body(
    model: mujoco.MjModel, data: mujoco.MjData, body_id: int, parent: Link | None, repairs: RepairLog
) -> list[Link]:
    """Return a chain with one link for each joint of the body. The last link has the body's name, mass and shapes.

    The root body is always one link: a free joint replaces its joints.
    """
    body, chain = model.body(body_id), []
    name = body.name or f"body{body_id}"
    if parent and body.jntnum[0]:
        for joint_id in range(body.jntadr[0], body.jntadr[0] + body.jntnum[0]):
            origin_m, joint = data.xanchor[joint_id].copy(), _read_joint(model, data, joint_id, repairs)
            parent = Link(
                name=f"{name} {joint_id}", parent=parent, origin_m=origin_m, joint=joint, centre_of_mass_m=origin_m
            )
            chain.append(parent)
    else:
        origin_m = data.xpos[body_id].copy()
        chain.append(Link(name=name, parent=parent, origin_m=origin_m, centre_of_mass_m=origin_m))

    link, visual_shapes = chain[-1], []
    for geom_id in np.flatnonzero(model.geom_bodyid == body_id).tolist():
        if shape := _read_shape(model, data, geom_id, name):
            can_collide = model.geom_contype[geom_id] or model.geom_conaffinity[geom_id]
            (link.shapes if can_collide else visual_shapes).append(shape)
    link.name, link.centre_of_mass_m, link.load_visual_shapes = name, data.xipos[body_id].copy(), visual_shapes.copy
    if body.mass[0] > 2 * MIN_MASS_KG:
        axes = data.ximat[body_id].reshape(3, 3)
        link.mass_kg, link.inertia_kg_m2 = float(body.mass[0]), axes * body.inertia @ axes.T
    return chain


def _read_constraint_frames(
    model: mujoco.MjModel, data: mujoco.MjData, equality_id: int
) -> tuple[list[int], list[Frame]]:
    """Return the ids of the two bodies of a connect or weld equality, and the constrained frame on each."""
    object_ids = [model.eq_obj1id[equality_id], model.eq_obj2id[equality_id]]
    if model.eq_objtype[equality_id] == mujoco.mjtObj.mjOBJ_SITE:
        frames = [Frame(data.site_xpos[site_id], data.site_xmat[site_id].reshape(3, 3)) for site_id in object_ids]
        return list(model.site_bodyid[object_ids]), frames
    parameters = model.eq_data[equality_id]
    if model.eq_type[equality_id] == _EQUALITY.mjEQ_WELD:
        axes = Rotation.from_quat(parameters[6:10], scalar_first=True).as_matrix()
        local_frames = Frame(parameters[3:6], axes), Frame(parameters[:3], IDENTITY_FRAME.axes)
    else:
        local_frames = Frame(parameters[:3], IDENTITY_FRAME.axes), Frame(parameters[3:6], IDENTITY_FRAME.axes)
    body_frames = [Frame(data.xpos[body_id], data.xmat[body_id].reshape(3, 3)) for body_id in object_ids]
    return object_ids, list(map(Frame.compose, body_frames, local_frames, strict=True))


def _read_coupling(model: mujoco.MjModel, equality_id: int) -> JointCoupling:
    """Return a joint equality as a polynomial in absolute angles. MuJoCo's is in offsets from the reference pose."""
    follower_id, leader_id = model.eq_obj1id[equality_id], model.eq_obj2id[equality_id]
    follower_reference_rad, leader_reference_rad = model.qpos0[model.jnt_qposadr[[follower_id, leader_id]]]
    has_leader = leader_id >= 0
    leader_offset_rad = Polynomial([-leader_reference_rad, 1] if has_leader else [0])
    return JointCoupling(
        follower=get_name(model.joint(follower_id), "joint"),
        leader=get_name(model.joint(leader_id), "joint") if has_leader else "",
        polynomial=follower_reference_rad + Polynomial(model.eq_data[equality_id, :5])(leader_offset_rad),
    )


def _add_equalities(
    mechanism: Mechanism, model: mujoco.MjModel, data: mujoco.MjData, body_names: dict[int, str], repairs: RepairLog
) -> None:
    """Add the active equalities as couplings and loop closures. `body_names` has the robot's bodies by id."""
    for equality_id in np.flatnonzero(model.eq_active0).tolist():
        equality_type = _EQUALITY(model.eq_type[equality_id])
        if equality_type == _EQUALITY.mjEQ_JOINT:
            mechanism.couplings.append(_read_coupling(model, equality_id))
        elif equality_type in (_EQUALITY.mjEQ_CONNECT, _EQUALITY.mjEQ_WELD):
            body_ids, frames = _read_constraint_frames(model, data, equality_id)
            if any(body_id not in body_names for body_id in body_ids):
                name = model.equality(equality_id).name or f"equality {equality_id}"
                repairs.record("Removed constraints between the robot and the world", name)
                continue
            link_names = body_names[body_ids[0]], body_names[body_ids[1]]
            is_rigid = equality_type == _EQUALITY.mjEQ_WELD and model.eq_data[equality_id, _WELD_TORQUE_SCALE_INDEX] > 0
            for local_point_m in _WELD_POINTS_M if is_rigid else np.zeros((1, 3)):
                points_m = np.array([frame.transform_points(local_point_m) for frame in frames])
                mechanism.loop_closures.append(LoopClosure(link_names, points_m))


def _reject_tendons(model: mujoco.MjModel) -> None:
    """Raise RobotFileError if a tendon exerts a force."""
    is_active = model.tendon_limited | model.tendon_stiffnesspoly.any(axis=1) | model.tendon_dampingpoly.any(axis=1)
    is_active |= model.tendon_stiffness + model.tendon_damping + model.tendon_frictionloss + model.tendon_armature > 0
    is_tendon_actuator = find_enabled_actuators(model) & (model.actuator_trntype == mujoco.mjtTrn.mjTRN_TENDON)
    is_active[model.actuator_trnid[is_tendon_actuator, 0]] = True
    is_active[model.eq_obj1id[model.eq_active0 & (model.eq_type == _EQUALITY.mjEQ_TENDON)]] = True
    if is_active.any():
        raise RobotFileError(
            f"has the tendon {get_name(model.tendon(int(is_active.argmax())), 'tendon')}, and tendons cannot be "
            "imported. Replace it by a joint spring, a joint actuator or a joint equality."
        )


def read_mjcf(path: Path, root: Element, repairs: RepairLog) -> Mechanism:
    """Return the robot in the MJCF file at `path`: the kinematic tree with the most hinges."""
    spec, model = compile_mjcf(path, root, repairs)
    hinge_body_ids = model.jnt_bodyid[model.jnt_type == _JOINT.mjJNT_HINGE]
    if not len(hinge_body_ids):
        raise RobotFileError("has no joints of type hinge. Pass the file that contains the robot.")
    _reject_tendons(model)
    base_id = int(np.bincount(model.body_rootid[hinge_body_ids]).argmax())
    data = _compute_reference_pose(model, base_id, repairs)

    mechanism = Mechanism(root.get("model", ""), [], is_mass_estimated=not has_stated_mass(spec))
    links_by_body_id: dict[int, Link] = {}
    for body_id in np.flatnonzero(model.body_rootid == base_id).tolist():
        mechanism.links += _read_body(model, data, body_id, links_by_body_id.get(model.body_parentid[body_id]), repairs)
        links_by_body_id[body_id] = mechanism.links[-1]

    scenery = map(model.geom, np.flatnonzero(model.body_rootid[model.geom_bodyid] != base_id))
    repairs.record("Removed the floor and other scenery", *(get_name(geom, "geom") for geom in scenery))
    repairs.record("Replaced actuators by [motors]", *(get_name(actuator, "actuator") for actuator in spec.actuators))
    repairs.record("Used Surefoot's settings for", "gravity", "solver", "contacts", "friction", "sensors")
    if mechanism.is_mass_estimated:
        repairs.record("Used MuJoCo's default density, as the file states no mass", "1000 kg/m³")
    body_names = {body_id: link.name for body_id, link in links_by_body_id.items()}
    _add_equalities(mechanism, model, data, body_names, repairs)
    report_ignored(spec, model, base_id, repairs)
    return mechanism
