"""The terrain curriculum: the difficulty level and the spawn pose of each world's episodes."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from surefoot.core.arrays import Array, to_float32
from surefoot.core.pytree import select_by_mask
from surefoot.core.random import RandomSampler
from surefoot.physics.engine import RobotState
from surefoot.terrain.height_field import HeightField
from surefoot.terrain.layout import TILE_MARGIN_M, Terrain

LEVEL_COUNT = 10

# Thresholds on the ratio of actual to commanded progress in an episode.
_PROMOTION_RATIO = 0.8
_DEMOTION_RATIO = 0.6
# Below this commanded progress, the ratio is too noisy to change the level.
_MIN_COMMANDED_PROGRESS_M2_S = 0.3


class TerrainData(NamedTuple):
    """The arrays of a terrain that traced functions read."""

    ground: HeightField
    spawn_poses: Array
    """Initial (x, y, z, yaw) in the world frame, shape (terrain types, levels, poses, 4)."""


class CurriculumState(NamedTuple):
    """Each world's level, and its progress in the current episode."""

    level: Array
    spawn_pose: Array
    """The (x, y, z, yaw) at which this episode started, or at which the next will start once it has ended."""
    commanded_progress_m2_s: Array
    """The time integral of the squared commanded velocity."""
    actual_progress_m2_s: Array
    """The time integral of the dot product of the true and the commanded velocity."""


class Curriculum:
    """Assigns worlds to the tiles of `terrain`.

    With `adaptive`, a world moves up or down a level after each episode according to its progress. Otherwise levels
    are uniformly random. Each world keeps one terrain type, unless there are fewer worlds than types.
    """

    def __init__(self, terrain: Terrain, adaptive: bool) -> None:
        self._type_count, self.level_count = terrain.shape
        self._is_adaptive = adaptive
        self._tile_size_m = to_float32([terrain.tile_size_m])

    def create_initial_state(self, terrain_data: TerrainData, sampler: RandomSampler) -> CurriculumState:
        """Return a random level and spawn pose for each world. An adaptive curriculum starts in the lowest third."""
        level_limit = self.level_count / 3 if self._is_adaptive else self.level_count
        level = sampler.sample_uniform(1, 0, level_limit)[:, 0].astype(jnp.int32)
        return self._start_episode(terrain_data, level, sampler)

    def _start_episode(self, terrain_data: TerrainData, level: jax.Array, sampler: RandomSampler) -> CurriculumState:
        """Return the state with a random spawn pose at `level`, and no progress."""
        world_count, pose_count = len(level), terrain_data.spawn_poses.shape[2]
        fractional_part, pose_index = jnp.modf(sampler.sample_uniform(1, 0, pose_count)[:, 0])
        if world_count >= self._type_count:
            type_index = np.arange(world_count) % self._type_count
        else:
            type_index = (fractional_part * self._type_count).astype(int)
        spawn_pose = jnp.asarray(terrain_data.spawn_poses)[type_index, level, pose_index.astype(jnp.int32)]
        return CurriculumState(level, spawn_pose, jnp.zeros(world_count), jnp.zeros(world_count))

    def has_left_tile(self, state: CurriculumState, robot_state: RobotState) -> jax.Array:
        """Return whether the base is within `TILE_MARGIN_M` of its tile's edge or outside it, shape (worlds,)."""
        tile_centre_m = (state.spawn_pose[:, :2] // self._tile_size_m + 0.5) * self._tile_size_m
        offset_m = robot_state.position_m[:, :2] - tile_centre_m
        return jnp.any(jnp.abs(offset_m) > self._tile_size_m / 2 - TILE_MARGIN_M, axis=1)

    def update_state(
        self,
        state: CurriculumState,
        terrain_data: TerrainData,
        commanded_progress_m2_s: jax.Array,
        actual_progress_m2_s: jax.Array,
        fell: jax.Array,
        has_ended: jax.Array,
        sampler: RandomSampler,
    ) -> CurriculumState:
        """Add one step's progress, and choose the next level and spawn pose in the worlds where `has_ended` is set."""
        commanded = state.commanded_progress_m2_s + commanded_progress_m2_s
        actual = state.actual_progress_m2_s + actual_progress_m2_s
        is_significant = commanded > _MIN_COMMANDED_PROGRESS_M2_S
        is_demoted = fell | (is_significant & (actual < _DEMOTION_RATIO * commanded))
        is_promoted = is_significant & (actual > _PROMOTION_RATIO * commanded)
        level = jnp.maximum(state.level + jnp.where(is_demoted, -1, is_promoted), 0)

        # A world that passes the highest level restarts at a random one, so that training still covers the lower ones.
        random_fraction = sampler.sample_uniform(1)[:, 0] ** (0.5 if self._is_adaptive else 1)
        random_level = (self.level_count * random_fraction).astype(jnp.int32)
        level = jnp.where(self._is_adaptive & (level < self.level_count), level, random_level)

        next_episode = self._start_episode(terrain_data, jnp.minimum(level, self.level_count - 1), sampler)
        same_episode = state._replace(commanded_progress_m2_s=commanded, actual_progress_m2_s=actual)
        return select_by_mask(has_ended, next_episode, same_episode)
