"""Generates a terrain as a grid of tiles, and samples spawn poses on it."""

from collections.abc import Sequence
from dataclasses import dataclass

import jax
import numpy as np

from surefoot.core.arrays import to_float32
from surefoot.errors import TerrainError
from surefoot.terrain.generators import ROUTE_START_X_M, TERRAIN_GENERATORS, TILE_SIZE_M, Tile
from surefoot.terrain.height_field import HeightField, transform_offsets
from surefoot.terrain.loaders import load_height_map
from surefoot.terrain.settings import TerrainSettings
from surefoot.terrain.tiling import merge_tiles

TILE_MARGIN_M = 0.75
"""A robot within this distance of its tile's edge is out of bounds."""

# For each tile, spawn poses are selected from the flattest of the sampled candidates.
_CANDIDATE_COUNT = 1500
_FLAT_CANDIDATE_COUNT = 300
_SPAWN_POSE_COUNT = 100

_LOOKAHEAD_OFFSET_M = np.array([[1.3, 0]])
_FOOT_SAMPLE_OFFSETS_M = 0.07 * np.array([[0, 0], [1, 0], [-1, 0], [0, 1], [0, -1]])
_MAX_RELIEF_TO_STANCE_HEIGHT_RATIO = 0.6


@dataclass(frozen=True, eq=False)
class Terrain:
    """A grid of tiles, with terrain types along x and difficulty levels along y. A terrain file is one tile."""

    height_field: HeightField
    tiles: list[list[Tile]]
    """Indexed by type and then level."""
    tile_size_m: np.ndarray
    is_from_file: bool = False

    @property
    def shape(self) -> tuple[int, int]:
        """The number of types and the number of levels."""
        return len(self.tiles), len(self.tiles[0])

    def compute_tile_origins_m(self) -> np.ndarray:
        """Return the world (x, y) of each tile's corner, shape (types, levels, 2)."""
        return np.asarray(np.moveaxis(np.indices(self.shape), 0, -1) * self.tile_size_m)

    def compute_spawn_poses(
        self, planar_poses: np.ndarray, foot_offsets_m: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Add to each pose the height z of the highest terrain around any foot.

        Args:
            planar_poses: World (x, y, yaw), shape (..., 3).
            foot_offsets_m: The feet in the heading frame, shape (feet, 2 or 3); only x and y are used.

        Returns:
            The spawn poses (x, y, z, yaw), shape (..., 4), and the relief in m, shape (...), which is the difference
            between the highest and the lowest terrain around the feet.
        """
        offsets_m = to_float32((foot_offsets_m[:, None, :2] + _FOOT_SAMPLE_OFFSETS_M).reshape(-1, 2))
        yaw_rad = planar_poses[..., 2]
        heading_vector = np.stack([np.cos(yaw_rad), np.sin(yaw_rad)], axis=-1)

        @jax.jit
        def compute_heights_m(height_field: HeightField, poses: jax.Array, heading_vector: jax.Array) -> jax.Array:
            return height_field.compute_height_m(transform_offsets(poses, heading_vector, offsets_m))

        heights_m = np.asarray(
            compute_heights_m(self.height_field, to_float32(planar_poses), to_float32(heading_vector))
        )
        spawn_poses = np.insert(planar_poses, 2, heights_m.max(axis=-1), axis=-1)
        return to_float32(spawn_poses), np.ptp(heights_m, axis=-1)

    def sample_spawn_poses(
        self, foot_offsets_m: np.ndarray, random_start: bool, rng: np.random.Generator
    ) -> np.ndarray:
        """Return poses (x, y, z, yaw) on locally flat terrain, shape (types, levels, poses, 4).

        On generated terrain, half of them face the steepest ascents, so that training often meets obstacles.

        Args:
            foot_offsets_m: The feet relative to the base in the stance, shape (feet, 3).
            random_start: If false, only y is random: poses are at the start of the tile and face along x.
            rng: The source of the candidate poses.
        """
        candidates = self._sample_planar_poses(random_start, rng)
        if self.is_from_file:
            return self._select_unobstructed_poses(candidates, foot_offsets_m)
        poses, relief_m = self.compute_spawn_poses(candidates, foot_offsets_m)
        flat_poses = _select_smallest(poses, relief_m, _FLAT_CANDIDATE_COUNT)
        lookahead_poses, _ = self.compute_spawn_poses(np.delete(flat_poses, 2, axis=-1), _LOOKAHEAD_OFFSET_M)
        rise_m = lookahead_poses[..., 2] - flat_poses[..., 2]
        half_count = _SPAWN_POSE_COUNT // 2
        return np.concatenate(
            [flat_poses[:, :, :half_count], _select_smallest(flat_poses, -rise_m, half_count)], axis=2
        )

    def _sample_planar_poses(self, random_start: bool, rng: np.random.Generator) -> np.ndarray:
        """Return uniformly distributed (x, y, yaw) within each tile, shape (types, levels, candidates, 3)."""
        inset_m = TILE_MARGIN_M * (1.3 if self.is_from_file else 2)
        length_m, width_m = self.tile_size_m
        if random_start:
            low, high = (inset_m, inset_m, -np.pi), (length_m - inset_m, width_m - inset_m, np.pi)
        else:
            start_x_m = min(ROUTE_START_X_M, inset_m)
            low, high = (start_x_m, inset_m, 0.0), (start_x_m, width_m - inset_m, 0.0)
        poses = rng.uniform(low, high, (*self.shape, _CANDIDATE_COUNT, 3))
        poses[..., :2] += self.compute_tile_origins_m()[:, :, None]
        return poses

    def _select_unobstructed_poses(self, candidates: np.ndarray, foot_offsets_m: np.ndarray) -> np.ndarray:
        """Test the robot's entire footprint, since a terrain file may have a pillar or a wall between the feet."""
        half_size_m = np.abs(foot_offsets_m[:, :2]).max(axis=0)
        normalised_grid = np.indices((9, 5)).reshape(2, -1).T / [4, 2] - 1  # 9 × 5 points in [−1, 1]²
        poses, relief_m = self.compute_spawn_poses(candidates[0, 0], half_size_m * normalised_grid)
        relief_limit_m = _MAX_RELIEF_TO_STANCE_HEIGHT_RATIO * np.abs(foot_offsets_m[:, 2]).max()
        is_unobstructed = relief_m <= min(np.quantile(relief_m, 0.5), relief_limit_m)
        if not is_unobstructed.any():
            raise TerrainError(
                f"terrain.file has no area that is flat enough to spawn on: the height under the robot varies by at "
                f"least {relief_m.min():.2f} m, and the limit is {relief_limit_m:.2f} m. Check the file's scale."
            )
        return np.resize(poses[is_unobstructed], (1, 1, _SPAWN_POSE_COUNT, 4))


def _select_smallest(poses: np.ndarray, sort_keys: np.ndarray, count: int) -> np.ndarray:
    """Return the `count` poses of each tile that have the smallest `sort_keys`, in that order."""
    indices = np.argsort(sort_keys, axis=-1, kind="stable")[..., :count, None]
    return np.take_along_axis(poses, indices, axis=2)


def generate_terrain(
    settings: TerrainSettings, terrain_types: Sequence[str], difficulties: Sequence[float], rng: np.random.Generator
) -> Terrain:
    """Return a terrain with a newly sampled tile for each type and difficulty. Difficulty 1 has the configured sizes.

    If `settings.file` is set, return that file as the only tile, and ignore the other arguments.
    """
    if settings.file:
        surface_m = load_height_map(settings)
        height_field = HeightField(to_float32(surface_m), to_float32(settings.cell_m), boxes=None)
        tile_size_m = settings.cell_m * (np.array(surface_m.shape) - 1)
        return Terrain(jax.device_put(height_field), [[Tile({}, surface_m)]], tile_size_m, is_from_file=True)
    tiles = [
        [TERRAIN_GENERATORS[terrain_type](settings, difficulty, rng) for difficulty in difficulties]
        for terrain_type in terrain_types
    ]
    return Terrain(jax.device_put(merge_tiles(tiles)), tiles, TILE_SIZE_M)
