"""Writes a compiled MuJoCo robot as a URDF for PyBullet. `BulletEngine` adds the loops, springs and motors."""

from pathlib import Path
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import mujoco
import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation

from surefoot.errors import SurefootError
from surefoot.physics.scene import BASE_BODY_ID

ROTOR_GEAR_RATIO = 10.0
"""Bullet has no armature, so each rotor is a separate link that is geared to its joint with this ratio."""

_GEOM = mujoco.mjtGeom
_WHEEL_THICKNESS_M = 0.002
# For auxiliary links. Bullet treats a link with zero mass as static.
_NEGLIGIBLE_MASS_KG, _NEGLIGIBLE_INERTIA_KG_M2 = 1e-4, 1e-8
_ORIGIN, _IDENTITY = (0, 0, 0), (1, 0, 0, 0)


def to_rotation(orientation: ArrayLike) -> Rotation:
    """Convert quaternions in MuJoCo's order, (w, x, y, z)."""
    return Rotation.from_quat(orientation, scalar_first=True)


def _compute_link_origins_m(model: mujoco.MjModel) -> np.ndarray:
    """Return each link's origin in its body's frame. A URDF requires it to lie on the joint."""
    has_one_hinge = (model.body_jntnum == 1) & (model.jnt_type[model.body_jntadr] == mujoco.mjtJoint.mjJNT_HINGE)
    for body_id in range(BASE_BODY_ID + 1, model.nbody):
        if model.body_jntnum[body_id] and not has_one_hinge[body_id]:
            name = model.body(body_id).name
            raise SurefootError(f"For PyBullet, the body '{name}' must have one hinge joint or no joint.")
    return np.asarray(model.jnt_pos[model.body_jntadr] * has_one_hinge[:, None])


def _add_element(parent: Element, tag: str, **attributes: Any) -> Element:
    formatted = {name: " ".join(map(str, np.ravel(values))) for name, values in attributes.items()}
    return ElementTree.SubElement(parent, tag, formatted)


def _add_origin(parent: Element, position_m: ArrayLike, orientation: ArrayLike) -> None:
    euler_angles_rad = to_rotation(orientation).as_euler("xyz", suppress_warnings=True)
    _add_element(parent, "origin", xyz=position_m, rpy=euler_angles_rad)


def _add_link(
    robot: Element,
    name: str,
    mass_kg: float,
    inertia_kg_m2: ArrayLike,
    centre_of_mass_m: ArrayLike = _ORIGIN,
    principal_axes: ArrayLike = _IDENTITY,
) -> Element:
    link = _add_element(robot, "link", name=name)
    inertial = _add_element(link, "inertial")
    _add_origin(inertial, centre_of_mass_m, principal_axes)
    _add_element(inertial, "mass", value=mass_kg)
    ixx, iyy, izz = np.broadcast_to(inertia_kg_m2, 3)
    _add_element(inertial, "inertia", ixx=ixx, iyy=iyy, izz=izz, ixy=0, ixz=0, iyz=0)
    return link


def _add_joint(
    robot: Element, joint_type: str, parent: str, child: str, position_m: ArrayLike, orientation: ArrayLike = _IDENTITY
) -> Element:
    joint = _add_element(robot, "joint", name=child, type=joint_type)
    _add_element(joint, "parent", link=parent)
    _add_element(joint, "child", link=child)
    _add_origin(joint, position_m, orientation)
    return joint


def _add_collision(link: Element, geom: Any, position_m: ArrayLike) -> None:
    collision = _add_element(link, "collision")
    geometry = _add_element(collision, "geometry")
    size_m, geom_type, orientation = geom.size, _GEOM(geom.type[0]), geom.quat
    if geom_type == _GEOM.mjGEOM_BOX:
        _add_element(geometry, "box", size=2 * size_m)
    elif geom_type == _GEOM.mjGEOM_SPHERE:
        _add_element(geometry, "sphere", radius=size_m[0])
    elif geom_type in (_GEOM.mjGEOM_CAPSULE, _GEOM.mjGEOM_CYLINDER):
        tag = "capsule" if geom_type == _GEOM.mjGEOM_CAPSULE else "cylinder"
        _add_element(geometry, tag, radius=size_m[0], length=2 * size_m[1])
    elif geom_type == _GEOM.mjGEOM_ELLIPSOID:  # a wheel, which a thin disc approximates
        z_to_axle, _ = Rotation.align_vectors(np.eye(3)[size_m.argmin()], [0, 0, 1])
        orientation = (to_rotation(orientation) * z_to_axle).as_quat(scalar_first=True)
        _add_element(geometry, "cylinder", radius=size_m.max(), length=_WHEEL_THICKNESS_M)
    elif geom_type == _GEOM.mjGEOM_MESH:
        _add_element(geometry, "mesh", filename=f"mesh{geom.dataid[0]}.obj")
    else:
        raise SurefootError(
            f"For PyBullet, the geom '{geom.name}' must be a box, sphere, capsule, cylinder or mesh; "
            f"it is {geom_type.name}."
        )
    _add_origin(collision, position_m, orientation)


def _add_parent_joint(robot: Element, model: mujoco.MjModel, body_id: int, link_origins_m: np.ndarray) -> None:
    """Connect a body to its parent, and add a rotor link if its joint has an armature."""
    body, name = model.body(body_id), f"body{body_id}"
    parent_id = body.parentid[0]
    parent_name = f"body{parent_id}"
    position_m = body.pos + to_rotation(body.quat).apply(link_origins_m[body_id]) - link_origins_m[parent_id]
    if not body.jntnum[0]:
        _add_joint(robot, "fixed", parent_name, name, position_m, body.quat)
        return
    hinge = model.joint(body.jntadr[0])
    joint = _add_joint(robot, "revolute" if hinge.limited else "continuous", parent_name, name, position_m, body.quat)
    _add_element(joint, "axis", xyz=hinge.axis)
    if hinge.limited:
        lower_rad, upper_rad = hinge.range - hinge.qpos0
        _add_element(joint, "limit", lower=lower_rad, upper=upper_rad, effort=0, velocity=0)
    if hinge.armature:
        _add_link(robot, f"rotor{body_id}", _NEGLIGIBLE_MASS_KG, hinge.armature / ROTOR_GEAR_RATIO**2)
        rotor_joint = _add_joint(robot, "continuous", parent_name, f"rotor{body_id}", position_m, body.quat)
        _add_element(rotor_joint, "axis", xyz=hinge.axis)


def write_meshes(model: mujoco.MjModel, directory: Path) -> None:
    """Write the OBJ files that the result of `build_urdf` refers to, when it is saved in `directory`."""
    for mesh in map(model.mesh, range(model.nmesh)):
        vertices_m = model.mesh_vert[mesh.vertadr[0] :][: mesh.vertnum[0]]
        faces = model.mesh_face[mesh.faceadr[0] :][: mesh.facenum[0]]
        with (directory / f"mesh{mesh.id}.obj").open("w", encoding="ascii") as file:
            np.savetxt(file, vertices_m, "v %.9g %.9g %.9g")
            np.savetxt(file, faces + 1, "f %d %d %d")


def build_urdf(model: mujoco.MjModel, foot_geom_ids: np.ndarray) -> bytes:
    """Return the URDF of the robot in `model`.

    Links are named `bodyN` and `rotorN` by body ID, and `footN` by geom ID. Each joint has its child link's name.
    """
    robot, link_origins_m = Element("robot", name="robot"), _compute_link_origins_m(model)
    for body_id in range(BASE_BODY_ID, model.nbody):
        body, name, origin_m = model.body(body_id), f"body{body_id}", link_origins_m[body_id]
        link = _add_link(robot, name, body.mass[0], body.inertia, body.ipos - origin_m, body.iquat)
        for geom in map(model.geom, np.flatnonzero(model.geom_bodyid == body_id)):
            if geom.id in foot_geom_ids:  # Bullet's friction and contacts are per link
                foot_link = _add_link(robot, f"foot{geom.id}", _NEGLIGIBLE_MASS_KG, _NEGLIGIBLE_INERTIA_KG_M2)
                _add_collision(foot_link, geom, _ORIGIN)
                _add_joint(robot, "fixed", name, f"foot{geom.id}", geom.pos - origin_m)
            elif geom.contype[0] or geom.conaffinity[0]:
                _add_collision(link, geom, geom.pos - origin_m)
        if body_id != BASE_BODY_ID:
            _add_parent_joint(robot, model, body_id, link_origins_m)
    ElementTree.indent(robot)  # PyBullet's reader splits long lines at arbitrary positions
    return ElementTree.tostring(robot)
