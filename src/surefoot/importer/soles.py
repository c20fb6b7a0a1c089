"""Fits a box to the sole of a foot that is on an ankle."""

import numpy as np
from scipy.spatial import ConvexHull

from surefoot.importer.convex import split_hull
from surefoot.importer.geometry import Frame, Shape
from surefoot.importer.limbs import Limb
from surefoot.importer.repair_log import RepairLog

_MIN_DOWNWARD_COSINE = 0.75
_MIN_COPLANAR_COSINE = 0.999
# Fractions of the foot's size.
_SOLE_TOLERANCE = 0.015
_MIN_HALF_THICKNESS, _MAX_HALF_THICKNESS = 0.015, 0.05
_MIN_HALF_WIDTH = 0.02
_MIN_UPPER_SHAPE_HEIGHT = 0.25  # above the sole; any lower part of the foot may touch the ground
# Fractions of the leg's length, for a foot without shapes. The columns of the box's frame are up, left and backward.
_DEFAULT_CENTRE, _DEFAULT_HALF_SIZE = (0.04, 0.0, -0.06), (0.012, 0.05, 0.13)
_UPRIGHT_AXES = np.array([[0.0, 0.0, -1.0], [0.0, 1.0, 0.0], [1.0, 0.0, 0.0]])


def _find_sole_normal(points_m: np.ndarray) -> np.ndarray:
    """Return the upward normal of the hull's largest face that faces the ground, or else the vertical."""
    hull = ConvexHull(points_m, qhull_options="QJ")
    first, second, third = points_m[hull.simplices].swapaxes(0, 1)
    areas_m2 = np.linalg.norm(np.cross(second - first, third - first), axis=1)
    is_downward = -hull.equations[:, 2] > _MIN_DOWNWARD_COSINE
    normals, areas_m2 = -hull.equations[is_downward, :3], areas_m2[is_downward]
    if not len(normals):
        return _UPRIGHT_AXES[:, 0]
    is_coplanar = normals @ normals.T > _MIN_COPLANAR_COSINE
    weights_m2 = areas_m2 * is_coplanar[np.argmax(is_coplanar @ areas_m2)]
    return np.asarray(normals[weights_m2.argmax()])


def fit_sole(leg: Limb, repairs: RepairLog) -> Shape:
    """Return a box with the sole's plane, length and area. Its axes point up, to the left and backward."""
    foot = leg.tip
    if not foot.shapes:
        repairs.record("Estimated soles for feet without shapes; give them collision shapes", foot.name)
        frame = Frame(foot.origin_m + leg.length_m * np.array(_DEFAULT_CENTRE), _UPRIGHT_AXES)
        return Shape.from_primitive("box", leg.length_m * np.array(_DEFAULT_HALF_SIZE), frame, foot.name)

    up = _find_sole_normal(foot.points_m)
    # The foot points along the plane in which the knee bends.
    knee_axis = leg.chain[-1 - leg.ankle_joint_count].movable_joint.axis
    backward = np.cross(up, knee_axis * np.sign(knee_axis[1]))
    backward /= np.linalg.norm(backward)
    axes = np.column_stack([up, np.cross(backward, up), backward])
    points_m = foot.points_m @ axes
    size_m, sole_height_m = np.ptp(points_m, axis=0).max(), points_m[:, 0].min()
    outline_m = points_m[points_m[:, 0] < sole_height_m + _SOLE_TOLERANCE * size_m, 1:]
    if len(outline_m) < 3 or np.ptp(outline_m[:, 1]) < size_m / 2:
        repairs.record("Replaced curved soles by flat ones", foot.name)
        outline_m = points_m[:, 1:]
    length_m = np.ptp(outline_m[:, 1])
    half_thickness_m = np.clip(np.ptp(points_m[:, 0]) / 2, _MIN_HALF_THICKNESS * size_m, _MAX_HALF_THICKNESS * size_m)
    half_width_m = max(ConvexHull(outline_m, qhull_options="QJ").volume / length_m / 2, _MIN_HALF_WIDTH * size_m)
    centre_m = axes @ [sole_height_m + half_thickness_m, *(outline_m.min(axis=0) + outline_m.max(axis=0)) / 2]
    return Shape.from_primitive("box", (half_thickness_m, half_width_m, length_m / 2), Frame(centre_m, axes), foot.name)


def cut_above_sole(shape: Shape, sole: Shape) -> Shape | None:
    """Return the part of a foot's `shape` that is over `_MIN_UPPER_SHAPE_HEIGHT` above `sole`, or None."""
    up, (half_thickness_m, _, half_length_m) = sole.axes[:, 0], sole.half_size_m
    height_m = sole.frame.origin_m @ up - half_thickness_m + _MIN_UPPER_SHAPE_HEIGHT * 2 * half_length_m
    if (shape.points_m @ up).max() < height_m + half_thickness_m / 2:
        return None
    return Shape("mesh", split_hull(shape.points_m, up, height_m)[0], shape.axes, shape.name)
