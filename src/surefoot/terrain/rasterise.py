"""Rasterises triangles to a grid of heights.

Triangles have shape (triangles, 3 vertices, 3). Their x and y are in grid cells, and their z is in m.
"""

from collections.abc import Iterator
from itertools import chain

import numpy as np

_TOLERANCE = 1e-4
_POINTS_PER_BATCH = 10**6  # bounds the memory use


def _enumerate_points(point_counts: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield batches of (primitive indices, point indices), with `point_counts[i]` pairs for primitive i.

    For example, the counts [2, 3] give the primitive indices [0, 0, 1, 1, 1] and the point indices [0, 1, 0, 1, 2].
    """
    batch_numbers = point_counts.cumsum() // _POINTS_PER_BATCH
    batch_starts = np.flatnonzero(np.diff(batch_numbers)) + 1
    for primitives in np.split(np.arange(len(point_counts)), batch_starts):
        counts = point_counts[primitives]
        first_point_offsets = np.repeat(np.cumsum(counts) - counts, counts)
        yield np.repeat(primitives, counts), np.arange(counts.sum()) - first_point_offsets


def compute_normals(triangles: np.ndarray) -> np.ndarray:
    """Return each triangle's normal, with a length of twice its area, shape (triangles, 3)."""
    return np.cross(triangles[:, 1] - triangles[:, 0], triangles[:, 2] - triangles[:, 0])


def _sample_faces(triangles: np.ndarray) -> Iterator[np.ndarray]:
    """Yield batches of (x, y, z) for the grid points that each triangle covers when it is projected along z."""
    box_start = np.ceil(triangles[..., :2].min(axis=1) - _TOLERANCE).astype(int)
    box_shape = np.floor(triangles[..., :2].max(axis=1) + _TOLERANCE).astype(int) + 1 - box_start
    doubled_areas = compute_normals(triangles)[:, 2]
    point_counts = np.where(np.abs(doubled_areas) > 1e-9, box_shape.prod(axis=1), 0)
    for face, point_index in _enumerate_points(point_counts):
        grid_points = box_start[face] + np.column_stack(np.divmod(point_index, box_shape[face, 1]))
        x, y = (triangles[face, :, :2] - grid_points[:, None]).T
        cross_products = np.roll(x, -1, 0) * np.roll(y, 1, 0) - np.roll(x, 1, 0) * np.roll(y, -1, 0)
        barycentric_weights = cross_products / doubled_areas[face]
        heights_m = np.sum(barycentric_weights * triangles[face, :, 2].T, axis=0)
        is_inside = barycentric_weights.min(axis=0) > -_TOLERANCE
        yield np.column_stack([grid_points, heights_m])[is_inside]


def _sample_walls(walls: np.ndarray, ceiling_m: float) -> Iterator[np.ndarray]:
    """Yield batches of (x, y, z) along the edges of `walls`, and along their intersections with the ceiling.

    A wall is so steep that its projection may contain no grid point.
    """
    edges = np.stack([walls, np.roll(walls, 1, axis=1)], axis=2)
    is_above_ceiling = edges[..., 2] > ceiling_m
    # A triangle that crosses the ceiling has two edges that cross it, so consecutive intersections form a segment.
    start, end = edges[is_above_ceiling[..., 0] != is_above_ceiling[..., 1]].swapaxes(0, 1)
    intersections = start + (end - start) * (ceiling_m - start[:, 2:]) / (end[:, 2:] - start[:, 2:])

    start, end = np.concatenate([edges.reshape(-1, 2, 3), intersections.reshape(-1, 2, 3)]).swapaxes(0, 1)
    interval_counts = 2 * np.ceil(np.abs(end - start)[:, :2].max(axis=1)).astype(int) + 1
    for segment, point_index in _enumerate_points(interval_counts + 1):
        yield start[segment] + (end - start)[segment] * (point_index / interval_counts[segment])[:, None]


def rasterise_triangles(
    triangles: np.ndarray, is_wall: np.ndarray, shape: tuple[int, ...], ceiling_m: float
) -> np.ndarray:
    """Return the greatest height up to `ceiling_m` at each point of a grid of `shape`, or −inf where there is none.

    `is_wall` is a mask of the nearly vertical triangles, whose edges are rasterised as well.
    """
    heights_m = np.full(shape, -np.inf)
    max_indices = np.array(shape)[:, None] - 1
    for points in chain(_sample_faces(triangles), _sample_walls(triangles[is_wall], ceiling_m)):
        x, y, height_m = points[points[:, 2] <= ceiling_m + _TOLERANCE].T
        indices = np.minimum(np.rint([x, y]).astype(int), max_indices)
        np.maximum.at(heights_m, tuple(indices), height_m)
    return heights_m
