"""Operations on convex hulls, each given as an array of points with shape (points, 3)."""

import numpy as np
from scipy.spatial import ConvexHull, HalfspaceIntersection

_PADDING_M = 1e-4  # gives a flat mesh a volume, and absorbs the rounding of the written vertices
_MAX_FACE_COUNT = 100


def _compute_hull(points_m: np.ndarray) -> ConvexHull:
    return ConvexHull(points_m, qhull_options="QJ")  # perturbs the input, so coplanar points are accepted


def compute_hull_vertices_m(points_m: np.ndarray) -> np.ndarray:
    """Return the points that are vertices of the convex hull."""
    return np.asarray(points_m[_compute_hull(points_m).vertices])


def compute_distances_outside_m(points_m: np.ndarray, hull_points_m: np.ndarray) -> np.ndarray:
    """Return each point's largest signed distance to a face plane of the hull. It is negative inside the hull."""
    planes = _compute_hull(hull_points_m).equations
    return np.asarray((points_m @ planes[:, :3].T + planes[:, 3]).max(axis=1))


def split_hull(points_m: np.ndarray, normal: np.ndarray, offset_m: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the points of the hull's parts above and below the plane `point @ normal == offset_m`."""
    heights_m = points_m @ normal - offset_m
    triangles = _compute_hull(points_m).simplices
    starts, ends = triangles.ravel(), np.roll(triangles, 1, axis=1).ravel()
    is_crossing = (heights_m[starts] > 0) != (heights_m[ends] > 0)
    starts, ends = starts[is_crossing], ends[is_crossing]
    fractions = heights_m[starts] / (heights_m[starts] - heights_m[ends])
    section_m = points_m[starts] + fractions[:, None] * (points_m[ends] - points_m[starts])
    return np.vstack([points_m[heights_m > 0], section_m]), np.vstack([points_m[heights_m <= 0], section_m])


def enclose_hull(points_m: np.ndarray, axes: np.ndarray, tolerance_m: float) -> np.ndarray:
    """Return the vertices of a polytope with few faces that contains the hull.

    It starts as the bounding box along the columns of `axes`. The hull's face plane that cuts off the most distant
    vertex is added until no vertex is more than `tolerance_m` outside.
    """
    hull_planes = _compute_hull(points_m).equations
    normals = np.vstack([axes.T, -axes.T])
    for _ in range(_MAX_FACE_COUNT):
        offsets_m = (points_m @ normals.T).max(axis=0) + _PADDING_M
        halfspaces = np.column_stack([normals, -offsets_m])
        vertices_m = HalfspaceIntersection(halfspaces, points_m.mean(axis=0), qhull_options="QJ").intersections
        distances_m = vertices_m @ hull_planes[:, :3].T + hull_planes[:, 3]
        if distances_m.max() < tolerance_m + 2 * _PADDING_M:
            break
        normals = np.vstack([normals, hull_planes[distances_m.max(axis=0).argmax(), :3]])
    return np.unique(vertices_m.round(5), axis=0)
