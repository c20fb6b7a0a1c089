"""Terrain as arrays, with pure JAX height and ray queries. Query points are world-frame (x, y), shape (..., 2)."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from surefoot.core.arrays import Array
from surefoot.core.pytree import materialise
from surefoot.terrain.generators import BOX_CELL_M

NEAREST_BOX_COUNT = 3
"""The number of boxes listed for each cell. On stairs, they are the tread under a foot and its two neighbours."""

_RAY_MARCH_STEP_M = 0.04
_BISECTION_COUNT = 6


class BoxGrid(NamedTuple):
    """Axis-aligned boxes, with lookup tables over a grid whose cells have sides of `BOX_CELL_M`."""

    top_m: Array
    """The height of the box in each cell, shape (x, y). It is far below the surface in a cell without a box."""
    nearest_indices: Array
    """The indices of the boxes that are nearest to each cell, shape (x, y, `NEAREST_BOX_COUNT`)."""
    centre_m: Array
    """Shape (boxes, 3)."""
    half_size_m: Array
    """Shape (boxes, 3)."""


class _CellLocation(NamedTuple):
    x_index: jax.Array
    y_index: jax.Array
    x_fraction: jax.Array
    """The position within the cell, from 0 to 1."""
    y_fraction: jax.Array


def _locate_cells(points_m: jax.Array, cell_m: Array, cell_counts: tuple[int, ...]) -> _CellLocation:
    """Return the cell that contains each point. A point outside the grid is clamped to its boundary."""
    x, y = materialise([jnp.clip(points_m[..., axis] / cell_m, 0, cell_counts[axis] - 1e-3) for axis in (0, 1)])
    return _CellLocation(x.astype(jnp.int32), y.astype(jnp.int32), x - jnp.floor(x), y - jnp.floor(y))


def _gather_cells(grid: Array, x_index: jax.Array, y_index: jax.Array) -> jax.Array:
    """Return `grid[x_index, y_index]` as a one-dimensional gather without bounds checks."""
    rows = jnp.asarray(grid).reshape(-1, *grid.shape[2:])
    # XLA does not vectorise a loop that has a gather, so the arithmetic on both sides is kept out of it.
    row_index = materialise(x_index * grid.shape[1] + y_index)
    return materialise(rows.at[row_index].get(mode="promise_in_bounds", wrap_negative_indices=False))


class HeightField(NamedTuple):
    """A triangulated surface whose first vertex is at the origin, with optional boxes on it.

    Pass it to compiled functions as an argument. As a constant, its arrays would be embedded in the program.
    """

    surface_m: Array
    """The heights of the grid's vertices, indexed by x and then y."""
    cell_m: Array
    """The distance between adjacent vertices."""
    boxes: BoxGrid | None

    def interpolate_surface(self, points_m: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Return the surface's height, shape (...), and gradient, shape (..., 2), ignoring any boxes.

        Each cell is split into two triangles along the same diagonal as in MuJoCo's height fields.
        """
        x_count, y_count = self.surface_m.shape
        x, y, x_fraction, y_fraction = _locate_cells(points_m, self.cell_m, (x_count - 1, y_count - 1))
        is_below_diagonal = x_fraction > y_fraction
        diagonal_start_m = _gather_cells(self.surface_m, x, y)
        diagonal_end_m = _gather_cells(self.surface_m, x + 1, y + 1)
        third_vertex_m = _gather_cells(self.surface_m, x + is_below_diagonal, y + ~is_below_diagonal)
        rise_x_m = jnp.where(is_below_diagonal, third_vertex_m - diagonal_start_m, diagonal_end_m - third_vertex_m)
        rise_y_m = diagonal_end_m - diagonal_start_m - rise_x_m
        gradient = jnp.stack([rise_x_m, rise_y_m], axis=-1) / self.cell_m
        return diagonal_start_m + x_fraction * rise_x_m + y_fraction * rise_y_m, gradient

    def compute_height_m(self, points_m: jax.Array) -> jax.Array:
        """Return the height of the surface or of a box on it, shape (...)."""
        surface_height_m, _ = self.interpolate_surface(points_m)
        if self.boxes is None:
            return surface_height_m
        cell = _locate_cells(points_m, BOX_CELL_M, self.boxes.top_m.shape)
        return jnp.maximum(surface_height_m, _gather_cells(self.boxes.top_m, cell.x_index, cell.y_index))

    def get_nearest_boxes(self, points_m: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Return the centres and half sizes of the nearest boxes, each of shape (..., `NEAREST_BOX_COUNT`, 3)."""
        assert self.boxes
        cell = _locate_cells(points_m, BOX_CELL_M, self.boxes.top_m.shape)
        box_indices = _gather_cells(self.boxes.nearest_indices, cell.x_index, cell.y_index)
        return jnp.asarray(self.boxes.centre_m)[box_indices], jnp.asarray(self.boxes.half_size_m)[box_indices]

    def cast_rays(self, origin_m: jax.Array, ray_m: jax.Array, max_length_m: float) -> jax.Array:
        """Return the fraction of each ray's length at which it first hits the terrain, or 1 for a miss.

        The ray is marched in fixed steps and the hit is refined by bisection, so it can miss the tip of a corner.

        Args:
            origin_m: The start of each ray in the world frame, shape (..., 3).
            ray_m: The vector from the start to the end of each ray, shape (..., 3).
            max_length_m: The length of the longest ray, which sets the number of steps.
        """

        def is_below_terrain(fractions: Array) -> jax.Array:
            points_m = origin_m[..., None, :] + fractions[..., None] * ray_m[..., None, :]
            return points_m[..., 2] <= self.compute_height_m(points_m[..., :2])

        step_count = int(np.ceil(max_length_m / _RAY_MARCH_STEP_M))
        fractions = (jnp.arange(1, step_count + 1) / step_count).reshape(*[1] * (ray_m.ndim - 1), -1)
        first_hit = jnp.min(jnp.where(is_below_terrain(fractions), fractions, jnp.inf), axis=-1, keepdims=True)

        def bisect_interval(iteration: int, upper_bound: jax.Array) -> jax.Array:
            midpoint = upper_bound - 0.5**iteration / step_count
            return jnp.where(is_below_terrain(midpoint), midpoint, upper_bound)

        upper_bound = jax.lax.fori_loop(1, _BISECTION_COUNT + 1, bisect_interval, jnp.minimum(first_hit, 1.0))
        final_midpoint = upper_bound - 0.5 ** (_BISECTION_COUNT + 1) / step_count
        return jnp.where(first_hit <= 1, final_midpoint, 1.0)[..., 0]


class InclinedPlane(NamedTuple):
    """One plane through the origin for each world, with the queries of `HeightField` for shapes (worlds, ...)."""

    gradient: Array
    """(dz/dx, dz/dy), shape (worlds, 2)."""

    def compute_height_m(self, points_m: jax.Array) -> jax.Array:
        """Return the height of each world's plane at points of shape (worlds, ..., 2)."""
        return jnp.sum(points_m * self.gradient.reshape(-1, *[1] * (points_m.ndim - 2), 2), axis=-1)

    def cast_rays(self, origin_m: jax.Array, ray_m: jax.Array, max_length_m: float) -> jax.Array:
        """Return the exact result of `HeightField.cast_rays`. `max_length_m` is unused."""
        end_m = origin_m + ray_m
        start_clearance_m = origin_m[..., 2] - self.compute_height_m(origin_m[..., :2])
        end_clearance_m = end_m[..., 2] - self.compute_height_m(end_m[..., :2])
        hit_fraction = jnp.clip(start_clearance_m / (start_clearance_m - end_clearance_m), 0, 1)
        return jnp.where(end_clearance_m < 0, hit_fraction, 1.0)


def transform_offsets(position_m: Array, heading_vector: Array, offsets_m: np.ndarray) -> jax.Array:
    """Return the world (x, y) of offsets that are given in each heading frame, shape (..., points, 2).

    Args:
        position_m: The origin of each frame; only x and y are used. Shape (..., 2 or more).
        heading_vector: The unit x axis of each frame, shape (..., 2).
        offsets_m: (x, y) in the heading frame, shape (points, 2).
    """
    x_m, y_m = np.moveaxis(offsets_m.reshape(*[1] * (heading_vector.ndim - 1), -1, 2), -1, 0)
    cos, sin = heading_vector[..., :1], heading_vector[..., 1:]
    world_x_m = position_m[..., :1] + cos * x_m - sin * y_m
    world_y_m = position_m[..., 1:2] + sin * x_m + cos * y_m
    return jnp.stack([world_x_m, world_y_m], axis=-1)
