"""Builds the collision shapes other than feet and wheels. They contain the file's shapes, so no contact is missed."""

from collections.abc import Collection, Mapping

import numpy as np

from surefoot.importer.convex import compute_distances_outside_m, enclose_hull, split_hull
from surefoot.importer.feet import compute_shank_direction, compute_sole_radius_m, compute_tread_range_m
from surefoot.importer.geometry import IDENTITY_FRAME, Frame, Shape, compute_axes_along
from surefoot.importer.kinematic_tree import Link, Mechanism
from surefoot.importer.limbs import compute_radial_distances_m, compute_radial_offsets_m
from surefoot.importer.repair_log import RepairLog
from surefoot.importer.soles import cut_above_sole

# Fractions of the robot's extent.
_MIN_CAPSULE_LENGTH_FRACTION = 0.02
_HULL_TOLERANCE_FRACTION = 0.002

_ELLIPSOID_SCALE = 1.03  # the sampled points of an ellipsoid span a polytope that is smaller by up to this factor
_MIN_CUT_HEIGHT_RADII, _MAX_CUT_HEIGHT_RADII = 0.7, 1.5  # above the foot's centre
_FOOT_TOLERANCE_RADII = 0.02
_TYRE_START_RADII = 0.8


def _build_capsule(start_m: np.ndarray, end_m: np.ndarray, radius_m: float) -> Shape:
    half_size_m = radius_m, radius_m, radius_m + np.linalg.norm(end_m - start_m) / 2
    frame = Frame((start_m + end_m) / 2, compute_axes_along(end_m - start_m))
    return Shape.from_primitive("capsule", half_size_m, frame)


def _estimate_shapes(mechanism: Mechanism, body: Link) -> list[Shape]:
    """Return a box sized by its inertia for the base, and a capsule to each child's joint for any other body."""
    if body is mechanism.base:
        moments_kg_m2, axes = np.linalg.eigh(body.inertia_kg_m2)
        second_moments_kg_m2 = np.maximum(moments_kg_m2.sum() - 2 * moments_kg_m2, moments_kg_m2[0] / 20)
        half_size_m = np.sqrt(1.5 * second_moments_kg_m2 / body.mass_kg)
        frame = Frame(body.centre_of_mass_m, axes * np.linalg.det(axes))
        return [Shape.from_primitive("box", 0.7 * half_size_m, frame)]
    capsules = []
    for child in (link for link in mechanism.links if link.parent is body):
        length_m = float(np.linalg.norm(child.origin_m - body.origin_m))
        if length_m > _MIN_CAPSULE_LENGTH_FRACTION * mechanism.extent_m:
            capsules.append(_build_capsule(body.origin_m, child.origin_m, 0.04 * length_m))
    return capsules


def build_shank_proxy(foot: Shape, shank: Link) -> Shape:
    """Return one capsule that approximates the shank: it follows the longest shape, and ends above the foot."""
    centre_m, radius_m = foot.frame.origin_m, foot.half_size_m[0]
    start_m = centre_m - compute_radial_offsets_m(centre_m, shank)
    longest = max(shank.shapes, key=lambda shape: shape.half_size_m.max(), default=None)
    if longest and longest.half_size_m.max() > 0.3 * np.linalg.norm(start_m - centre_m):
        half_axis_m = np.eye(3)[longest.half_size_m.argmax()] * (longest.half_size_m.max() - radius_m / 2)
        ends_m = longest.frame.transform_points([-half_axis_m, half_axis_m])
        start_m = ends_m[np.linalg.norm(ends_m - centre_m, axis=1).argmax()]
    end_m = centre_m + _MAX_CUT_HEIGHT_RADII * radius_m * (start_m - centre_m) / np.linalg.norm(start_m - centre_m)
    return _build_capsule(start_m, end_m, radius_m / 2)


def _sample_surface_m(shape: Shape) -> np.ndarray:
    """Return the shape's points, with the circles at which a capsule's cylinder meets its caps."""
    if shape.type != "capsule":
        return shape.points_m
    cylinder = Shape.from_primitive("cylinder", shape.half_size_m - [0, 0, shape.half_size_m[0]], shape.frame)
    return np.vstack([shape.points_m, cylinder.points_m])


def _cut_at_foot(shape: Shape, foot: Shape, shank: Link) -> Shape | None:
    """Return a shank's shape without the part that the foot replaces, or None if nothing remains.

    A simulated foot penetrates the ground, so a shape that extends to its sole would count as a non-foot contact.
    If the sole is round, the convex hull of the result and the foot contains the shape, so that flat ground cannot
    touch the removed part first. Otherwise the entire end of the shank counts as the foot.
    """
    centre_m, radius_m, direction = foot.frame.origin_m, foot.half_size_m[0], compute_shank_direction(foot, shank)
    points_m, tolerance_m = _sample_surface_m(shape), _FOOT_TOLERANCE_RADII * radius_m

    def is_outside_foot(points_m: np.ndarray) -> np.ndarray:
        return np.asarray(np.linalg.norm(points_m - centre_m, axis=1) > radius_m + tolerance_m)

    if not is_outside_foot(points_m).any():
        return None
    retained_m, removed_m = split_hull(points_m, direction, centre_m @ direction + _MIN_CUT_HEIGHT_RADII * radius_m)
    if not len(removed_m):
        return shape
    if is_outside_foot(removed_m).any():
        retained_m, removed_m = split_hull(points_m, direction, centre_m @ direction + _MAX_CUT_HEIGHT_RADII * radius_m)
        if compute_sole_radius_m(foot, shank) > radius_m + tolerance_m:
            return Shape("mesh", retained_m, shape.axes, shape.name) if len(retained_m) else None
        distances_m = compute_distances_outside_m(removed_m, np.vstack([retained_m, foot.points_m]))
        protruding_m = removed_m[is_outside_foot(removed_m) & (distances_m > tolerance_m)]
        if not len(retained_m):  # the protruding points alone may not span a volume
            retained_m = centre_m + tolerance_m * (foot.points_m - centre_m) / radius_m
        retained_m = np.vstack([retained_m, protruding_m])
    return Shape("mesh", retained_m, shape.axes, shape.name)


def _find_hub_shapes(wheel: Shape, body: Link) -> list[Shape]:
    """Return shapes that contain the parts of a wheel's body that protrude sideways from its tyre."""
    if not body.shapes:
        return []
    axle, radius_m = body.movable_joint.axis, wheel.half_size_m[0]
    radii_m, axial_m = compute_radial_distances_m(body.points_m, body), body.points_m @ axle
    tread_offsets_m = axial_m - np.clip(axial_m, *compute_tread_range_m(body))
    # A sidewall or a rim lies inside a sphere that is tangent to the edge of the tread; a long hub does not.
    is_tyre = (radii_m > _TYRE_START_RADII * radius_m) & (np.hypot(radii_m, tread_offsets_m) < 1.01 * radius_m)
    tyre_axial_m = axial_m[is_tyre]
    hubs = []
    for shape in body.shapes:
        radii_m, axial_m = compute_radial_distances_m(shape.points_m, body), shape.points_m @ axle
        is_protruding = (axial_m < tyre_axial_m.min() - 1e-6) | (axial_m > tyre_axial_m.max() + 1e-6)
        if not is_protruding.any():
            continue
        hub_radius_m = radii_m[is_protruding].max()
        if radii_m.max() <= hub_radius_m + 1e-6:
            hubs.append(shape)
        else:  # the shape may include the tyre, so a cylinder replaces it
            centre_m = body.origin_m + ((axial_m.min() + axial_m.max()) / 2 - body.origin_m @ axle) * axle
            half_size_m = hub_radius_m, hub_radius_m, np.ptp(axial_m) / 2
            hubs.append(Shape.from_primitive("cylinder", half_size_m, Frame(centre_m, compute_axes_along(axle))))
    return hubs


def _enclose_shape(shape: Shape, tolerance_m: float) -> Shape:
    """Return a box, sphere, cylinder or capsule unchanged, and any other shape as a polytope that contains it."""
    if shape.type == "sphere" and not np.allclose(shape.half_size_m, shape.half_size_m[0]):
        points_m = Shape.from_primitive("sphere", _ELLIPSOID_SCALE * shape.half_size_m, shape.frame).points_m
    elif shape.type == "mesh":
        points_m = shape.points_m
    else:
        return shape
    return Shape("mesh", enclose_hull(points_m, shape.axes, tolerance_m), IDENTITY_FRAME.axes, shape.name)


def replace_shapes(
    mechanism: Mechanism, feet: Mapping[Link, Shape], wheel_bodies: Collection[Link], repairs: RepairLog
) -> None:
    """Replace each body's shapes by those that evaluation uses in addition to `feet`, which includes the wheels."""
    for body in mechanism.links:
        if body not in feet:
            shapes = body.shapes or _estimate_shapes(mechanism, body)
        elif body in wheel_bodies:
            shapes = _find_hub_shapes(feet[body], body)
        elif feet[body].type == "box":
            shapes = [part for shape in body.shapes if (part := cut_above_sole(shape, feet[body]))]
        else:
            remainders = (_cut_at_foot(shape, feet[body], body) for shape in body.shapes)
            shapes = [shape for shape in remainders if shape] or [build_shank_proxy(feet[body], body)]
        if shapes and not body.shapes:
            repairs.record("Estimated collision shapes for bodies that have none", body.name)
        body.shapes = [_enclose_shape(shape, _HULL_TOLERANCE_FRACTION * mechanism.extent_m) for shape in shapes]
