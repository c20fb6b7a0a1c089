"""Finds the contacts of a group's geoms with flat ground, or with the terrain patches near each foot."""

import operator
from functools import reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from surefoot.core.arrays import Array
from surefoot.core.pytree import materialise
from surefoot.physics.engines.articulated.algebra import (
    IDENTITY,
    ZERO_VECTOR,
    Matrix,
    Scalar,
    Vector,
    add,
    build_quaternion_rotation,
    dot,
    matvec,
    scale,
    subtract,
    transpose,
)
from surefoot.physics.engines.articulated.kinematics import LinkPose
from surefoot.physics.engines.articulated.model import Geom
from surefoot.physics.terrain_patches import PatchGeometry

_BISECTION_STEP_COUNT = 6
_PROJECTION_STEP_COUNT = 2


class Box(NamedTuple):
    """Axis-aligned boxes. Each array has shape (boxes, limbs, worlds)."""

    centre_m: Vector
    half_size_m: Vector


class Ground(NamedTuple):
    """The ground near each limb of a group, in the world frame."""

    plane_point_m: Vector
    plane_normal: Vector
    boxes: Box | None = None


class Contact(NamedTuple):
    """The point at which a geom is nearest to a surface, in the world frame."""

    distance_m: Scalar
    """Negative for penetration."""
    normal: Vector
    """From the surface towards the geom."""
    point_m: Vector
    """On the geom."""


FLAT_GROUND = Ground(ZERO_VECTOR, IDENTITY[2])


def select_ground(patches: PatchGeometry, foot_indices: np.ndarray) -> Ground:
    """Return the patches of the feet with `foot_indices`."""
    foot_count = patches.orientation.shape[1]
    boxes_per_foot = patches.position_m.shape[1] // foot_count - 1

    def select_vectors(values: Array, patch_indices: np.ndarray) -> Vector:
        return list(materialise(values.T[:, patch_indices]))

    plane_rotation = build_quaternion_rotation(select_vectors(patches.orientation, foot_indices))
    plane = Ground(select_vectors(patches.position_m, foot_indices), materialise(transpose(plane_rotation)[2]))
    if patches.half_size_m is None:
        return plane
    indices = foot_count + boxes_per_foot * foot_indices + np.arange(boxes_per_foot)[:, None]
    boxes = Box(select_vectors(patches.position_m, indices), select_vectors(patches.half_size_m, indices))
    return plane._replace(boxes=boxes)


def _collide_with_plane(geom: Geom, centre_m: Vector, axis: Vector, ground: Ground) -> Contact:
    normal = ground.plane_normal
    axial_normal = dot(axis, normal)
    support_m = scale(geom.radius_m, normal)  # from the geom's deepest point to its centre
    if geom.shape == "wheel":
        # The support of an ellipsoid with the shape matrix S is S n / √(nᵀ S n).
        axial = (geom.half_length_m**2 - geom.radius_m**2) * axial_normal
        direction = add(scale(geom.radius_m**2, normal), scale(axial, axis))
        support_m = scale(jax.lax.rsqrt(dot(direction, normal)), direction)
    elif geom.shape == "cylinder":
        radial_normal = subtract(normal, scale(axial_normal, axis))
        support_m = scale(geom.radius_m * jax.lax.rsqrt(dot(radial_normal, radial_normal) + 1e-12), radial_normal)
    if geom.shape in ("capsule", "cylinder"):
        support_m = add(support_m, scale(jnp.sign(axial_normal) * geom.half_length_m, axis))
    point_m = materialise(subtract(centre_m, support_m))
    return Contact(dot(normal, subtract(point_m, ground.plane_point_m)), normal, point_m)


def _clip_to_box(point_m: Vector, box: Box) -> Vector:
    """Return the nearest point of `box` to `point_m`. Both are relative to its centre."""
    return [jnp.clip(value, -half_size, half_size) for value, half_size in zip(point_m, box.half_size_m, strict=True)]


def _find_nearest_point_on_segment(geom: Geom, centre_m: Vector, axis: Vector, box: Box) -> Vector:
    """Return the point of a capsule's axis that is nearest to `box`, by bisection. Points are relative to the box."""

    def halve_interval(_: jax.Array, search: tuple[Scalar, Scalar]) -> tuple[Scalar, Scalar]:
        fraction, step = search
        point_m = add(centre_m, scale(fraction, half_segment_m))
        slope = dot(subtract(point_m, _clip_to_box(point_m, box)), half_segment_m)
        return fraction - jnp.sign(slope) * step, step / 2

    half_segment_m = materialise(scale(geom.half_length_m, axis))
    fraction, _ = jax.lax.fori_loop(0, _BISECTION_STEP_COUNT, halve_interval, (jnp.zeros_like(centre_m[0]), 0.5))
    return add(centre_m, scale(fraction, half_segment_m))


def _find_nearest_point_in_cylinder(
    centre_m: Vector, axis: Vector, radius_m: Scalar, half_length_m: Scalar, box: Box
) -> Vector:
    """Return the point of a cylinder that is nearest to `box`, by alternating projections."""
    point_m = centre_m
    for _ in range(_PROJECTION_STEP_COUNT):
        offset_m = materialise(subtract(_clip_to_box(point_m, box), centre_m))
        axial_m = dot(offset_m, axis)
        radial_m = subtract(offset_m, scale(axial_m, axis))
        radial_factor = jnp.minimum(1.0, radius_m * jax.lax.rsqrt(dot(radial_m, radial_m) + 1e-12))
        offset_m = add(scale(radial_factor, radial_m), scale(jnp.clip(axial_m, -half_length_m, half_length_m), axis))
        point_m = materialise(add(centre_m, offset_m))
    return point_m


def _collide_with_boxes(geom: Geom, centre_m: Vector, axis: Vector, box: Box) -> Contact:
    """Collide the geom's nearest inscribed sphere with each box. Wheels and cylinders have rounded rims here."""
    relative_m, radius_m = materialise(subtract(centre_m, box.centre_m)), geom.radius_m
    if geom.shape == "capsule":
        relative_m = _find_nearest_point_on_segment(geom, relative_m, axis, box)
    elif geom.shape in ("wheel", "cylinder"):
        radius_m = np.minimum(geom.radius_m, geom.half_length_m).astype(np.float32)
        core_size_m = geom.radius_m - radius_m, geom.half_length_m - radius_m
        relative_m = _find_nearest_point_in_cylinder(relative_m, axis, *core_size_m, box)
    # The signed distance of a point from a box. From inside, the nearest face gives the normal.
    excess_m = [jnp.abs(value) - half_size for value, half_size in zip(relative_m, box.half_size_m, strict=True)]
    max_excess_m = reduce(jnp.maximum, excess_m)
    direction = [
        jnp.sign(value) * jnp.where(max_excess_m > 0, jnp.maximum(excess, 0.0), excess >= max_excess_m - 1e-6)
        for value, excess in zip(relative_m, excess_m, strict=True)
    ]
    length = materialise(jnp.sqrt(dot(direction, direction)) + 1e-12)
    normal = materialise(scale(1 / length, direction))
    distance_m = jnp.where(max_excess_m > 0, length, max_excess_m) - radius_m
    return Contact(distance_m, normal, subtract(add(box.centre_m, relative_m), scale(radius_m, normal)))


def _select_contact(condition: Scalar, if_true: Contact, if_false: Contact) -> Contact:
    return jax.tree.map(lambda first, second: jnp.where(condition, first, second), if_true, if_false)


def count_contacts(geom: Geom, has_boxes: bool) -> int:
    """Return the number of contacts that `find_contacts` returns. A round foot can touch a tread and a riser."""
    return 2 if has_boxes and geom.is_foot and geom.shape != "point" else 1


def _find_deepest_vertex_m(geom: Geom, link_pose: LinkPose, base_pose: LinkPose, ground: Ground) -> Vector:
    """Return the vertex of a polytope that is lowest along the normal of the ground's plane, in its link's frame."""
    normal = materialise(
        matvec(transpose(link_pose.rotation), matvec(transpose(base_pose.rotation), ground.plane_normal))
    )
    coordinates_m = [
        np.stack(np.broadcast_arrays(*map(np.atleast_2d, values))) for values in transpose(geom.vertices_m)
    ]
    heights_m = dot([values.astype(np.float32) for values in coordinates_m], [jnp.asarray(x)[None] for x in normal])
    is_deepest = jax.nn.one_hot(jnp.argmin(heights_m, axis=0), len(heights_m), axis=0)
    return materialise([jnp.sum(is_deepest * values, axis=0) for values in coordinates_m])


def find_contacts(geom: Geom, link_pose: LinkPose, base_pose: LinkPose, ground: Ground) -> list[Contact]:
    """Return the deepest contacts of `geom`, in order. `link_pose` is in the base's frame."""
    local_centre_m = geom.centre_m
    if geom.shape == "polytope":
        local_centre_m = _find_deepest_vertex_m(geom, link_pose, base_pose, ground)
    centre_m = materialise(base_pose.transform_point(materialise(link_pose.transform_point(local_centre_m))))
    axis = materialise(matvec(base_pose.rotation, matvec(link_pose.rotation, geom.axis)))
    deepest = second = materialise(_collide_with_plane(geom, centre_m, axis, ground))
    if not ground.boxes:
        return [deepest]
    with jax.numpy_rank_promotion("allow"):  # the boxes have a leading axis
        box_contacts = materialise(_collide_with_boxes(geom, centre_m, axis, ground.boxes))
    for index in range(len(box_contacts.distance_m)):
        candidate = jax.tree.map(operator.itemgetter(index), box_contacts)
        is_deeper = candidate.distance_m < deepest.distance_m
        displaced = _select_contact(is_deeper, deepest, candidate)
        deepest = _select_contact(is_deeper, candidate, deepest)
        second = _select_contact(displaced.distance_m < second.distance_m, displaced, second) if index else displaced
    return materialise([deepest, second][: count_contacts(geom, has_boxes=True)])


def build_contact_frame(normal: Vector) -> Matrix:
    """Return two tangents and `normal`, as rows. They are continuous unless `normal` points straight down."""
    if isinstance(normal[2], float):
        return IDENTITY
    x, y, z = normal
    factor = 1 / jnp.maximum(1 + z, 1e-6)
    return [[1 - x * x * factor, -x * y * factor, -x], [-x * y * factor, 1 - y * y * factor, -y], normal]
