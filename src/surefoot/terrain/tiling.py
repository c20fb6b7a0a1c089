"""Merges a grid of generated tiles into one height field."""

import numpy as np

from surefoot.core.arrays import to_float32
from surefoot.terrain.generators import BOX_CELL_M, SURFACE_CELL_M, TILE_SIZE_M, Tile
from surefoot.terrain.height_field import NEAREST_BOX_COUNT, BoxGrid, HeightField

_BOX_DEPTH_M = 0.3  # boxes extend below the surface, so that the contact normal of a low box still points up
_NO_BOX_HEIGHT_M = -1e3


def _concatenate_grids(grids: list[np.ndarray], level_count: int) -> np.ndarray:
    """Join the tiles' grids, which are listed row by row, with `level_count` of them along y."""
    rows = [np.hstack(grids[start : start + level_count]) for start in range(0, len(grids), level_count)]
    return np.concatenate(rows)


def _build_box_tables(boxes_m: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return one tile's `BoxGrid.top_m` and `BoxGrid.nearest_indices`. An index is −1 if there are too few boxes."""
    x_count, y_count = (round(size_m / BOX_CELL_M) for size_m in TILE_SIZE_M)
    cell_x_m = BOX_CELL_M * (np.arange(x_count, dtype=np.float32)[:, None] + 0.5)
    cell_y_m = BOX_CELL_M * (np.arange(y_count, dtype=np.float32)[:, None] + 0.5)
    min_x_m, max_x_m, min_y_m, max_y_m, box_top_m = to_float32(boxes_m.T)
    offset_x_m = np.clip(cell_x_m, min_x_m, max_x_m) - cell_x_m
    offset_y_m = np.clip(cell_y_m, min_y_m, max_y_m) - cell_y_m
    squared_distance_m2 = offset_x_m[:, None] ** 2 + offset_y_m**2  # shape (x, y, boxes)

    top_m = np.full((x_count, y_count), _NO_BOX_HEIGHT_M, np.float32)
    nearest_indices = np.full((x_count, y_count, NEAREST_BOX_COUNT), -1, np.int32)
    for rank in range(min(NEAREST_BOX_COUNT, len(boxes_m))):
        box_index = squared_distance_m2.argmin(axis=2, keepdims=True)
        nearest_indices[..., rank] = box_index[..., 0]
        is_inside = np.take_along_axis(squared_distance_m2, box_index, axis=2)[..., 0] == 0
        top_m = np.where(is_inside, box_top_m[box_index[..., 0]], top_m)
        np.put_along_axis(squared_distance_m2, box_index, np.inf, axis=2)
    return top_m, nearest_indices


def _build_box_grid(tiles: list[list[Tile]]) -> BoxGrid | None:
    """Return the boxes of all tiles in the world frame, or None if there are none."""
    if not any(len(tile.boxes_m) for row in tiles for tile in row):
        return None
    # Box 0 is a placeholder far below the surface, for the tiles that have too few boxes.
    min_corners_m = [np.array([[0, 0, _NO_BOX_HEIGHT_M]])]
    max_corners_m = [np.array([[1, 1, _NO_BOX_HEIGHT_M + 1]])]
    box_count = 1
    top_grids_m, index_grids = [], []
    for type_index, row in enumerate(tiles):
        for level, tile in enumerate(row):
            top_m, local_indices = _build_box_tables(tile.boxes_m)
            top_grids_m.append(top_m)
            index_grids.append(np.where(local_indices < 0, 0, local_indices + box_count))
            origin_m = TILE_SIZE_M * (type_index, level)
            min_corners_m.append(np.insert(origin_m + tile.boxes_m[:, [0, 2]], 2, -_BOX_DEPTH_M, axis=1))
            max_corners_m.append(np.column_stack([origin_m + tile.boxes_m[:, [1, 3]], tile.boxes_m[:, 4]]))
            box_count += len(tile.boxes_m)

    min_corner_m, max_corner_m = np.concatenate(min_corners_m), np.concatenate(max_corners_m)
    level_count = len(tiles[0])
    return BoxGrid(
        top_m=_concatenate_grids(top_grids_m, level_count),
        nearest_indices=_concatenate_grids(index_grids, level_count),
        centre_m=to_float32(max_corner_m + min_corner_m) / 2,
        half_size_m=to_float32(max_corner_m - min_corner_m) / 2,
    )


def merge_tiles(tiles: list[list[Tile]]) -> HeightField:
    """Return the height field in which `tiles[i][j]` has its corner at `TILE_SIZE_M * (i, j)`."""
    surface_m = _concatenate_grids([tile.surface_m for row in tiles for tile in row], len(tiles[0]))
    # A tile omits the vertices on its far edges, which belong to the next tile.
    surface_m = np.pad(surface_m, (0, 1), "edge")
    return HeightField(to_float32(surface_m), to_float32(SURFACE_CELL_M), _build_box_grid(tiles))
