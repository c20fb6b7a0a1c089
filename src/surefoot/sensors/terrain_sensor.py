"""Terrain queries: the true ground under a robot, and the noisy readings of its height scan and rays."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from surefoot.core.arrays import to_float32
from surefoot.core.hyperparameters import Hyperparameters
from surefoot.core.quaternion import rotate_vector, to_heading_frame
from surefoot.core.random import RandomSampler
from surefoot.physics.engine import LocalTerrain, RobotState
from surefoot.robots import Robot
from surefoot.sensors.settings import VisionSettings
from surefoot.terrain.height_field import HeightField, InclinedPlane, transform_offsets

type Ground = HeightField | InclinedPlane

FLAT_GROUND = HeightField(np.zeros((2, 2), np.float32), to_float32(1), None)

# Sample points in the heading frame, in multiples of the stance height.
_BASE_SAMPLE_OFFSETS = to_float32([[x, y] for x in np.linspace(-1.1, 1.1, 7) for y in (-0.5, 0.5)])
_FOOT_SAMPLE_OFFSETS = to_float32([[0, 0], [0.12, 0], [-0.12, 0], [0.24, 0], [-0.24, 0], [0, 0.12], [0, -0.12]])


def attach_local_terrain(robot: Robot, robot_state: RobotState, ground: Ground | None) -> RobotState:
    """Return `robot_state` with the terrain under the base and the feet, or unchanged if `ground` is None."""
    if ground is None:
        return robot_state
    heading_vector = robot_state.heading_vector
    base_offsets_m = robot.stance.height_m * _BASE_SAMPLE_OFFSETS
    base_heights_m = ground.compute_height_m(transform_offsets(robot_state.position_m, heading_vector, base_offsets_m))
    # The offsets are centred and uncorrelated, so the least-squares plane needs only this product.
    heading_frame_gradient = base_heights_m @ (base_offsets_m / np.sum(base_offsets_m**2, axis=0))
    inverse_heading_vector = heading_vector * to_float32([[1, -1]])
    world_gradient = to_heading_frame(inverse_heading_vector, heading_frame_gradient)
    normal = jnp.concatenate([-world_gradient, jnp.ones_like(world_gradient[:, :1])], axis=1)

    foot_offsets_m = robot.stance.height_m * _FOOT_SAMPLE_OFFSETS
    foot_points_m = transform_offsets(robot_state.foot_position_m, heading_vector[:, None], foot_offsets_m)
    foot_heights_m = ground.compute_height_m(foot_points_m)
    local_terrain = LocalTerrain(
        height_under_base_m=base_heights_m.mean(axis=1),
        normal=normal / jnp.linalg.norm(normal, axis=1, keepdims=True),
        height_under_feet_m=foot_heights_m[..., 0],
        obstacle_height_m=foot_heights_m.max(axis=-1) - foot_heights_m[..., 0],
    )
    return robot_state._replace(local_terrain=local_terrain)


class TerrainSensor:
    """The height scan and the rays that a controller file's `metadata` describes, with the noise of `settings`."""

    def __init__(self, metadata: Mapping[str, Any], settings: VisionSettings) -> None:
        self.settings = settings
        self._missing_height = metadata.get("scan_missing", np.nan)
        self._scan_offsets_m = to_float32(metadata.get("scan_points", []))
        rays = to_float32([[*origin, *direction, length] for origin, direction, length in metadata.get("rays", [])])
        self._ray_origin_m, self._ray_direction, self._ray_length_m = np.split(rays.reshape(1, -1, 7), [3, 6], axis=2)
        self.hyperparameter_values: dict[str, Any] = {
            "vision.noise_m": settings.noise_m,
            "vision.offset_m": settings.offset_m,
            "vision.dropout": settings.dropout,
        }
        self._constants = Hyperparameters.from_values(self.hyperparameter_values)

    @property
    def has_rays(self) -> bool:
        """Whether the metadata describes any scan point or ray."""
        return bool(self._scan_offsets_m.size or self._ray_length_m.size)

    def _compute_scan_points_m(self, robot_state: RobotState) -> jax.Array:
        """Return the world-frame (x, y) of each scan point, shape (worlds, points, 2)."""
        return transform_offsets(robot_state.position_m, robot_state.heading_vector, self._scan_offsets_m)

    def _compute_world_rays_m(self, robot_state: RobotState) -> tuple[jax.Array, jax.Array]:
        """Return each ray's origin and the vector to its end, in the world frame, each of shape (worlds, rays, 3)."""
        orientation = robot_state.orientation[:, None]
        origin_m = robot_state.position_m[:, None] + rotate_vector(orientation, self._ray_origin_m)
        return origin_m, rotate_vector(orientation, self._ray_direction) * self._ray_length_m

    def compute_hit_points_m(self, robot_state: RobotState, signals: Mapping[str, jax.Array]) -> jax.Array:
        """Return the world-frame points that `signals` report, shape (worlds, points, 3), with NaN where missing."""
        points_m = [jnp.zeros((len(robot_state.position_m), 0, 3))]
        if self._scan_offsets_m.size:
            scan_m = signals["height_scan"]
            heights_m = jnp.where(scan_m == self._missing_height, np.nan, scan_m + robot_state.position_m[:, 2:])
            points_m.append(jnp.dstack([self._compute_scan_points_m(robot_state), heights_m]))
        if self._ray_length_m.size:
            hit_fraction = signals["ray_fraction"][..., None]
            origin_m, vector_m = self._compute_world_rays_m(robot_state)
            points_m.append(origin_m + vector_m * jnp.where(hit_fraction < 1, hit_fraction, np.nan))
        return jnp.concatenate(points_m, axis=1)

    def read_signals(
        self,
        robot_state: RobotState,
        ground: Ground,
        bias_m: jax.Array,
        sampler: RandomSampler,
        hyperparameters: Hyperparameters | None = None,
    ) -> dict[str, jax.Array]:
        """Return noisy readings of `height_scan` and `ray_fraction`, each only if the metadata describes it.

        `bias_m`, shape (worlds, 1), is added to every distance. If `hyperparameters` is None, the values in
        `hyperparameter_values` are used as constants.
        """
        hyperparameters = hyperparameters or self._constants

        def add_noise_and_dropout(distance_m: jax.Array, missing_value: float) -> jax.Array:
            reading_count = distance_m.shape[1]
            noisy_m = distance_m + bias_m + sampler.sample_normal(reading_count, hyperparameters["vision.noise_m"])
            is_missing = sampler.sample_uniform(reading_count) < hyperparameters["vision.dropout"]
            return jnp.where(is_missing, missing_value, noisy_m)

        signals = {}
        if self._scan_offsets_m.size:
            heights_m = ground.compute_height_m(self._compute_scan_points_m(robot_state))
            relative_heights_m = heights_m - robot_state.position_m[:, 2:]
            signals["height_scan"] = add_noise_and_dropout(relative_heights_m, self._missing_height)
        if self._ray_length_m.size:
            length_m = self._ray_length_m[..., 0]
            origin_m, vector_m = self._compute_world_rays_m(robot_state)
            hit_fraction = ground.cast_rays(origin_m, vector_m, float(length_m.max()))
            noisy_fraction = jnp.clip(add_noise_and_dropout(hit_fraction * length_m, np.inf) / length_m, 0, 1)
            signals["ray_fraction"] = jnp.where(hit_fraction < 1, noisy_fraction, 1.0)
        return signals
