"""Converts MuJoCo's geoms to the shapes that the engine collides with the ground."""

import itertools
from dataclasses import replace

import mujoco
import numpy as np

from surefoot.physics.engine import UnsupportedModelError
from surefoot.physics.engines.articulated.model import BASE_LINK_INDEX, Geom, GeomShape
from surefoot.physics.engines.articulated.reference_pose import ReferencePose
from surefoot.robots import Robot
from surefoot.robots.kinematics import compute_pose_qpos

_GEOM = mujoco.mjtGeom
_CORNER_SIGNS = np.array(list(itertools.product((-1, 1), repeat=3)))
_SOLE_CORNER_COUNT = 4


def _get_shape(pose: ReferencePose, geom_id: int) -> tuple[GeomShape, int, float, float]:
    """Return the geom's shape, the index of its axis of symmetry, its radius and its half length."""
    geom_type, size_m = _GEOM(pose.model.geom_type[geom_id]), pose.model.geom_size[geom_id]
    if geom_type == _GEOM.mjGEOM_SPHERE:
        return "sphere", 2, size_m[0], 0.0
    if geom_type == _GEOM.mjGEOM_CAPSULE:
        return "capsule", 2, size_m[0], size_m[1]
    if geom_type == _GEOM.mjGEOM_CYLINDER:
        return "cylinder", 2, size_m[0], size_m[1]
    if geom_type == _GEOM.mjGEOM_ELLIPSOID and np.median(size_m) == size_m.max():
        return "wheel", int(size_m.argmin()), size_m.max(), size_m.min()
    if geom_type in (_GEOM.mjGEOM_BOX, _GEOM.mjGEOM_MESH):
        return "polytope", 2, 0.0, 0.0
    type_name, body = geom_type.name.removeprefix("mjGEOM_").lower(), pose.model.body(pose.model.geom_bodyid[geom_id])
    raise UnsupportedModelError(f"the {type_name} collision shape of {body.name}")


def _get_local_vertices_m(model: mujoco.MjModel, geom_id: int) -> np.ndarray:
    """Return the vertices of a box or a mesh, in the geom's frame."""
    if model.geom_type[geom_id] == _GEOM.mjGEOM_BOX:
        return _CORNER_SIGNS * model.geom_size[geom_id]
    mesh = model.mesh(model.geom_dataid[geom_id])
    return model.mesh_vert[mesh.vertadr[0] : mesh.vertadr[0] + mesh.vertnum[0]]


def _find_sole_corner_indices(robot: Robot, model: mujoco.MjModel, geom_id: int) -> np.ndarray:
    """Return the corners of a box that are lowest in the robot's stance."""
    data = mujoco.MjData(model)
    data.qpos[:] = compute_pose_qpos(model, robot.stance)
    mujoco.mj_kinematics(model, data)
    heights_m = _get_local_vertices_m(model, geom_id) @ data.geom_xmat[geom_id].reshape(3, 3)[2]
    return np.sort(np.argsort(heights_m)[:_SOLE_CORNER_COUNT])


def build_geoms(robot: Robot, pose: ReferencePose, geom_id: int, link_index: int) -> list[Geom]:
    """Return the geoms that represent one of MuJoCo's, on the link `link_index`.

    Most shapes have one contact with a plane. A sole, and a box or a capsule on the base, can rest on several points,
    and so become one point or sphere for each.
    """
    model, source = pose.model, pose.model.geom(geom_id)
    if source.condim[0] != 3:
        raise UnsupportedModelError("torsional or rolling friction")
    joint_id, rotation = pose.get_moving_joint(source.bodyid[0]), pose.data.geom_xmat[geom_id].reshape(3, 3)
    shape, axis_index, radius_m, half_length_m = _get_shape(pose, geom_id)

    def to_link_frame(local_point_m: np.ndarray) -> list[float]:
        return pose.to_link_frame(pose.data.geom_xpos[geom_id] + rotation @ local_point_m, joint_id)

    vertices_m = _get_local_vertices_m(model, geom_id) if shape == "polytope" else np.zeros((0, 3))
    geom = Geom(
        link_index=link_index,
        shape=shape,
        is_foot=any(foot.geom == source.name for foot in robot.feet),
        centre_m=to_link_frame(np.zeros(3)),
        axis=rotation[:, axis_index].tolist(),
        radius_m=radius_m,
        half_length_m=half_length_m,
        vertices_m=list(map(to_link_frame, vertices_m)),
        margin_m=source.margin[0],
        friction=max(source.friction[0], model.geom_friction[0, 0]),  # MuJoCo's rule; geom 0 is the ground
        soft_constraint=pose.build_soft_constraint(
            source.solref, source.solimp, model.body_invweight0[source.bodyid[0], 0]
        ),
    )
    is_box, is_on_base = source.type[0] == _GEOM.mjGEOM_BOX, link_index == BASE_LINK_INDEX
    if is_box and geom.is_foot:
        sphere_centres_m = vertices_m[_find_sole_corner_indices(robot, model, geom_id)]
    elif is_box and is_on_base:
        sphere_centres_m = vertices_m
    elif shape == "capsule" and is_on_base:
        sphere_centres_m = np.outer([-half_length_m, half_length_m], [0, 0, 1])
    else:
        return [geom]
    sphere = replace(geom, shape="point" if is_box else "sphere", half_length_m=0.0, vertices_m=[])
    return [replace(sphere, centre_m=to_link_frame(centre_m)) for centre_m in sphere_centres_m]
