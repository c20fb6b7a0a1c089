"""Builds the simplified MJCF model of a mechanism: bodies, hinges, collision geoms and equality constraints."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

import mujoco
import numpy as np
from numpy.polynomial import Polynomial
from scipy.spatial.transform import Rotation

from surefoot.importer.geometry import Shape
from surefoot.importer.kinematic_tree import Link, Mechanism
from surefoot.robots.geoms import DARK_RGBA, METAL_RGBA, GeomGroup, create_spec

_GEOM, _EQUALITY, _OBJECT = mujoco.mjtGeom, mujoco.mjtEq, mujoco.mjtObj
_BASE_RGBA = (0.2, 0.55, 0.5, 1.0)
# MuJoCo scales a constraint's stiffness by the mass of its links, which may be only a few grams.
_STIFF_CONSTRAINT: dict[str, Any] = {"solref": (0.004, 1), "solimp": (0.9995, 0.9995, 0.001, 0.5, 2)}
_COUPLING_COEFFICIENT_COUNT = 5
_SELF_CONTACT_MARGIN_M = 0.004
_MIN_HALF_SIZE_M = 1e-4


def _to_quaternion(axes: np.ndarray) -> np.ndarray:
    """Return the (w, x, y, z) quaternion of orthonormal `axes`, which are negated if they are left-handed."""
    return np.asarray(Rotation.from_matrix(axes * np.linalg.det(axes)).as_quat(scalar_first=True))


def _add_geom(spec: mujoco.MjSpec, link: Link, shape: Shape, **attributes: Any) -> None:
    body = spec.body(link.name)
    if shape.type == "mesh":
        vertices_m = (shape.points_m - link.origin_m).round(5)
        mesh = spec.add_mesh(name=f"hull{len(spec.meshes)}", uservert=vertices_m.ravel())
        body.add_geom(type=_GEOM.mjGEOM_MESH, meshname=mesh.name, **attributes)
        return
    x, y, z = np.maximum(shape.half_size_m, _MIN_HALF_SIZE_M)
    geom_type, size_m = {
        "box": (_GEOM.mjGEOM_BOX, (x, y, z)),
        "cylinder": (_GEOM.mjGEOM_CYLINDER, (x, z, 0)),
        "capsule": (_GEOM.mjGEOM_CAPSULE, (x, max(z - x, _MIN_HALF_SIZE_M), 0)),
        "sphere": (_GEOM.mjGEOM_SPHERE if y > x / 2 else _GEOM.mjGEOM_ELLIPSOID, (x, y, z)),
    }[shape.type]
    position_m = shape.frame.origin_m - link.origin_m
    body.add_geom(type=geom_type, size=size_m, pos=position_m.round(9), quat=_to_quaternion(shape.axes), **attributes)


def _add_body(parent: mujoco.MjsBody, link: Link) -> None:
    moments_kg_m2, axes = np.linalg.eigh(link.inertia_kg_m2)
    body = parent.add_body(
        name=link.name,
        pos=(link.origin_m - link.parent.origin_m if link.parent else np.zeros(3)).round(9),
        mass=link.mass_kg,
        ipos=(link.centre_of_mass_m - link.origin_m).round(9),
        iquat=_to_quaternion(axes),
        inertia=moments_kg_m2,
        explicitinertial=True,
    )
    if joint := link.joint:
        body.add_joint(
            name=joint.name,
            axis=joint.axis.round(9),
            ref=joint.angle_rad,
            range=joint.range_rad or (0, 0),
            damping=joint.damping_nm_s,
            frictionloss=joint.friction_nm,
            stiffness=joint.stiffness_nm_rad,
            springref=joint.spring_rest_rad,
            armature=joint.rotor_inertia_kg_m2 or 0,
        )
    else:
        body.add_freejoint()


def _add_loop_closures(spec: mujoco.MjSpec, mechanism: Mechanism) -> None:
    for index, closure in enumerate(mechanism.loop_closures):
        bodies, site_names = list(map(mechanism.get_body, closure.link_names)), (f"pin {index}a", f"pin {index}b")
        if bodies[0] is bodies[1]:
            continue
        for body, site_name, point_m in zip(bodies, site_names, closure.points_m, strict=True):
            spec.body(body.name).add_site(name=site_name, pos=point_m - body.origin_m)
        spec.add_equality(
            type=_EQUALITY.mjEQ_CONNECT,
            objtype=_OBJECT.mjOBJ_SITE,
            name1=site_names[0],
            name2=site_names[1],
            **_STIFF_CONSTRAINT,
        )


def _add_couplings(spec: mujoco.MjSpec, mechanism: Mechanism) -> None:
    references_rad = {link.movable_joint.name: link.movable_joint.angle_rad for link in mechanism.links[1:]}
    for follower, leader, polynomial in mechanism.couplings:
        if follower not in references_rad:
            continue
        leader = leader if leader in references_rad else ""
        # MuJoCo's polynomial relates the offsets of both joints from their reference angles.
        coefficients = (polynomial(Polynomial([references_rad.get(leader, 0), 1])) - references_rad[follower]).coef
        equality = spec.add_equality(
            type=_EQUALITY.mjEQ_JOINT, objtype=_OBJECT.mjOBJ_JOINT, name1=follower, name2=leader, **_STIFF_CONSTRAINT
        )
        padding = 0, _COUPLING_COEFFICIENT_COUNT - len(coefficients)
        equality.data[:_COUPLING_COEFFICIENT_COUNT] = np.pad(coefficients, padding)


def build_spec(mechanism: Mechanism, feet: Mapping[Link, Shape], shank_proxies: Mapping[Link, Shape]) -> mujoco.MjSpec:
    """Return the model. Each body's frame is at its joint, and parallel to the base's frame in the reference pose."""
    spec = create_spec(mechanism.name)
    for link in mechanism.links:
        _add_body(spec.body(link.parent.name) if link.parent else spec.worldbody, link)
        for shape in link.shapes:
            _add_geom(spec, link, shape, group=GeomGroup.DETAILED, rgba=METAL_RGBA if link.parent else _BASE_RGBA)
        if proxy := shank_proxies.get(link):
            _add_geom(spec, link, proxy, group=GeomGroup.SHANK_PROXY, contype=0, conaffinity=0)
        if foot := feet.get(link):
            _add_geom(spec, link, foot, name=foot.name, rgba=DARK_RGBA)
    _add_loop_closures(spec, mechanism)
    _add_couplings(spec, mechanism)
    return spec


def exclude_overlapping_bodies(spec: mujoco.MjSpec, configurations: Iterable[np.ndarray]) -> list[str]:
    """Disable collisions between the bodies that touch in any of `configurations`, and return each pair as text.

    Convex hulls overlap where one real part fits inside another.
    """
    model = spec.compile()
    model.geom_margin[:] = _SELF_CONTACT_MARGIN_M
    model.opt.disableflags = int(mujoco.mjtDisableBit.mjDSBL_MIDPHASE)
    data, name_pairs = mujoco.MjData(model), set()
    for configuration in configurations:
        data.qpos[7:] = configuration[1:]
        mujoco.mj_fwdPosition(model, data)
        for geom_ids in data.contact.geom:
            name_pairs.add(tuple(model.body(body_id).name for body_id in sorted(model.geom_bodyid[geom_ids])))
    for first_name, second_name in sorted(name_pairs):
        spec.add_exclude(bodyname1=first_name, bodyname2=second_name)
    return [" with ".join(pair) for pair in sorted(name_pairs)]


def enable_ground_collisions(spec: mujoco.MjSpec, geom_ids: Collection[int]) -> list[str]:
    """Make these geoms collide with the ground in training too, and return the names of their bodies."""
    spec.compile()  # assigns the geoms' ids
    geoms = [geom for geom in spec.geoms if geom.id in geom_ids]
    for geom in geoms:
        geom.group = GeomGroup.NEAR_GROUND
    return [geom.parent.name for geom in geoms]
