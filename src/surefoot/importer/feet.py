"""Fits the shapes that are meant to touch the ground: a sphere or a sole for each foot, or a disc for a wheel."""

from collections.abc import Mapping

import numpy as np

from surefoot.errors import RobotFileError
from surefoot.importer.geometry import IDENTITY_FRAME, Frame, Shape, compute_axes_along
from surefoot.importer.kinematic_tree import Link
from surefoot.importer.limbs import (
    LimbLayout,
    compute_radial_distances_m,
    compute_radial_extent_m,
    compute_radial_offsets_m,
    estimate_outline_m,
)
from surefoot.importer.repair_log import RepairLog
from surefoot.importer.soles import fit_sole

# Ratios to the shank's length.
_MIN_FOOT_RADIUS_RATIO, _DEFAULT_FOOT_RADIUS_RATIO, _MAX_FOOT_RADIUS_RATIO = 0.04, 0.08, 0.2
_MIN_END_SHAPE_EXTENT_RATIO = 0.96
_TIP_LENGTH_RATIO = 0.1

_MAX_FOOT_GROWTH_RATIO = 1.1  # a larger sphere would lengthen the leg noticeably
_SOLE_START_RADII = 0.1  # distance from the foot's centre, away from the knee
_DISC_HALF_WIDTH_RADII = 0.225
_TREAD_START_RADII = 0.97
_MAX_WHEEL_RADIUS_RATIO = 1.1


def compute_shank_direction(foot: Shape, shank: Link) -> np.ndarray:
    """Return the unit vector from the foot's centre to the knee's axis."""
    offset_m = compute_radial_offsets_m(foot.frame.origin_m, shank)
    return np.asarray(-offset_m / np.linalg.norm(offset_m))


def compute_sole_radius_m(foot: Shape, shank: Link) -> float:
    """Return the radius at which the foot contains the points of the shank's shapes that are distal to its centre."""
    radius_m, offsets_m = foot.half_size_m[0], shank.points_m - foot.frame.origin_m
    is_sole = offsets_m @ compute_shank_direction(foot, shank) < -_SOLE_START_RADII * radius_m
    return float(np.linalg.norm(offsets_m[is_sole], axis=1).max(initial=radius_m))


def compute_tread_range_m(body: Link) -> tuple[float, float]:
    """Return where the outermost part of a wheel's shapes starts and ends along its axle."""
    radii_m = compute_radial_distances_m(body.points_m, body)
    axial_m = body.points_m[radii_m > _TREAD_START_RADII * radii_m.max()] @ body.movable_joint.axis
    return float(axial_m.min()), float(axial_m.max())


def _build_default_foot(shank: Link) -> Shape:
    """Return a sphere of the default radius at the distal end of a shank that has no shapes."""
    points_m = estimate_outline_m(shank)
    distances_m = compute_radial_distances_m(points_m, shank)
    end_index = int(distances_m.argmax())
    name = shank.merged_links[end_index].name if len(points_m) > 1 else shank.name
    frame = IDENTITY_FRAME._replace(origin_m=points_m[end_index])
    return Shape.from_sphere(_DEFAULT_FOOT_RADIUS_RATIO * distances_m.max(), frame, name)


def _build_tangent_foot(shank: Link) -> Shape:
    """Return the sphere at the distal end of the shank, or else a sphere that is tangent to that end."""
    length_m = compute_radial_extent_m(shank)
    min_radius_m, max_radius_m = _MIN_FOOT_RADIUS_RATIO * length_m, _MAX_FOOT_RADIUS_RATIO * length_m
    end_shapes = [
        shape
        for shape in shank.shapes
        if compute_radial_distances_m(shape.points_m, shank).max() > _MIN_END_SHAPE_EXTENT_RATIO * length_m
    ]
    end_shape = min(end_shapes, key=lambda shape: (shape.type != "sphere", shape.half_size_m.max()))
    if end_shape.type == "sphere":
        return Shape.from_sphere(max(end_shape.half_size_m.min(), min_radius_m / 2), end_shape.frame, end_shape.name)

    is_tip = compute_radial_distances_m(end_shape.points_m, shank) > (1 - _TIP_LENGTH_RATIO) * length_m
    tip_points_m, knee_axis = end_shape.points_m[is_tip], shank.movable_joint.axis
    distal_axis = compute_radial_offsets_m(tip_points_m.mean(axis=0), shank)
    distal_axis /= np.linalg.norm(distal_axis)
    tip = Shape("mesh", tip_points_m, np.column_stack([knee_axis, np.cross(distal_axis, knee_axis), distal_axis]))
    radius_m = np.clip(tip.half_size_m[1], min_radius_m, max_radius_m)
    centre_m = tip.frame.transform_points([0, 0, tip.half_size_m[2] - radius_m])
    return Shape.from_sphere(radius_m, IDENTITY_FRAME._replace(origin_m=centre_m), end_shape.name)


def _fit_foot(shank: Link, repairs: RepairLog) -> Shape:
    """Return a sphere that contains a round sole, or is tangent to any other sole."""
    foot = _build_tangent_foot(shank) if shank.shapes else _build_default_foot(shank)
    radius_m = compute_sole_radius_m(foot, shank)
    if radius_m > _MAX_FOOT_GROWTH_RATIO * foot.half_size_m[0]:
        repairs.record("Replaced feet that are not round by spheres tangent to their soles", shank.name)
        return foot
    return Shape.from_sphere(radius_m, foot.frame, foot.name)


def _fit_wheel(body: Link, repairs: RepairLog) -> Shape:
    """Return a thin ellipsoid at the middle of the tread, with its second axis along the axle."""
    axle = body.movable_joint.axis
    if body.shapes:
        radius_m, axial_m = compute_radial_extent_m(body), np.mean(compute_tread_range_m(body))
    else:  # assume a uniform disc
        radius_m, axial_m = np.sqrt(2 * axle @ body.inertia_kg_m2 @ axle / body.mass_kg), body.centre_of_mass_m @ axle
    frame = Frame(body.origin_m + (axial_m - body.origin_m @ axle) * axle, compute_axes_along(axle)[:, [1, 2, 0]])
    wheel = Shape.from_primitive("sphere", radius_m * np.array([1, _DISC_HALF_WIDTH_RADII, 1]), frame, body.name)
    if body.shapes and np.ptp(compute_tread_range_m(body)) > wheel.half_size_m[0]:
        repairs.record("Replaced tyres that are wider than their radius by thin centred discs", body.name)
    return wheel


def _validate_wheel_radii(wheels: Mapping[Link, Shape]) -> None:
    radii_m = {body.name: wheel.half_size_m[0] for body, wheel in wheels.items()}
    if radii_m and max(radii_m.values()) > _MAX_WHEEL_RADIUS_RATIO * min(radii_m.values()):
        description = " and ".join(f"{name} {radius_m:.3g} m" for name, radius_m in radii_m.items())
        raise RobotFileError(f"has wheels of different radii: {description}. Correct their collision shapes.")


def fit_feet(layout: LimbLayout, repairs: RepairLog) -> dict[Link, Shape]:
    """Return a uniquely named foot or wheel for the tip of each limb, in the order of `layout.limbs`."""
    feet = {}
    for limb in layout.limbs:
        fit_shape = _fit_wheel if limb.tip in layout.wheels else _fit_foot
        feet[limb.tip] = fit_sole(limb, repairs) if limb.ankle_joint_count else fit_shape(limb.tip, repairs)
    _validate_wheel_radii({body: feet[body] for body in layout.wheels})
    names = {foot.name for foot in feet.values()}
    if len(names) < len(feet) or "ground" in names:  # the scene has a geom named "ground"
        for tip, foot in feet.items():
            foot.name = f"{tip.name}_foot"
    return feet
