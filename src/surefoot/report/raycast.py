"""Renders a MuJoCo scene by ray casting, so that no OpenGL is needed."""

import mujoco
import numpy as np

_FIELD_OF_VIEW_RAD = 0.5
_LIGHT_DIRECTION = np.array([0.35, -0.45, 0.82])  # towards the light, world frame
_LIGHT_DISTANCE_M = 50.0
_TILE_SIZE_M = 0.25
_UP = np.array([0.0, 0.0, 1.0])


def _cast_rays(
    model: mujoco.MjModel, data: mujoco.MjData, origin_m: np.ndarray, directions: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the geom ID (−1 for a miss), the distance and the surface normal of each ray's hit."""
    count = len(directions)
    geom_ids, distance_m, normals = np.empty(count, np.int32), np.empty(count), np.empty(3 * count)
    mujoco.mj_multiRay(
        model, data, origin_m, directions.ravel(), None, True, -1, geom_ids, distance_m, normals, count, mujoco.mjMAXVAL
    )
    return geom_ids, distance_m, normals.reshape(count, 3)


def _normalise(vectors: np.ndarray) -> np.ndarray:
    return np.asarray(vectors / np.linalg.norm(vectors, axis=-1, keepdims=True))


def _compute_camera_rays(view_direction: np.ndarray, side_px: int) -> np.ndarray:
    """Return a unit direction for each pixel, row by row from the top, with shape (side_px², 3)."""
    right = _normalise(np.cross(view_direction, _UP))
    up = np.cross(right, view_direction)
    offsets = np.tan(_FIELD_OF_VIEW_RAD / 2) * np.linspace(-1, 1, side_px)
    return _normalise(view_direction + offsets[None, :, None] * right - offsets[:, None, None] * up).reshape(-1, 3)


def render_image(
    model: mujoco.MjModel,
    qpos: np.ndarray,
    robot_size_m: float,
    side_px: int,
    ground_height_m: float = 0.0,
    camera_forward_ratio: float = 0.6,
    heading: tuple[float, float] | None = None,
) -> np.ndarray:
    """Return a square RGB image, with values from 0 to 1, of the robot at `qpos` from its right side.

    `camera_forward_ratio` is the camera's forward offset divided by its lateral offset. `heading` is the (x, y)
    direction that counts as forward, and by default is the base's.
    """
    data = mujoco.MjData(model)
    data.qpos = qpos
    mujoco.mj_forward(model, data)
    forward = _normalise(np.append(heading or data.xmat[1][[0, 3]], 0))
    target_m = np.array([*qpos[:2], ground_height_m + 0.45 * robot_size_m])
    camera_m = target_m + 3.5 * robot_size_m * _normalise(
        camera_forward_ratio * forward + np.cross(forward, _UP) + 0.35 * _UP
    )
    rays = _compute_camera_rays(_normalise(target_m - camera_m), side_px)
    geom_ids, distance_m, normals = _cast_rays(model, data, camera_m, rays)
    points_m = camera_m + distance_m[:, None] * rays

    light_m = target_m + _LIGHT_DISTANCE_M * _LIGHT_DIRECTION
    _, light_range_m, _ = _cast_rays(model, data, light_m, _normalise(points_m - light_m))
    is_lit = light_range_m > np.linalg.norm(points_m - light_m, axis=1) - 0.01
    diffuse = is_lit * np.maximum(normals @ _LIGHT_DIRECTION, 0)

    headlight = np.abs(np.sum(normals * rays, axis=1))
    robot_colour = model.geom_rgba[geom_ids, :3] * (0.45 + 0.25 * headlight + 0.5 * diffuse)[:, None]

    checker = np.floor(points_m[:, :2] / _TILE_SIZE_M + 1e-3).sum(axis=1) % 2
    ground_light = 0.5 + 0.22 * normals[:, 2] + 0.28 * np.minimum(diffuse / _LIGHT_DIRECTION[2], 1.1)
    ground_colour = ((0.9 + 0.05 * checker) * ground_light)[:, None] * [0.98, 0.99, 1.0]

    is_ground = model.geom_bodyid[geom_ids] == 0
    fog = np.where(geom_ids < 0, 1, np.clip(distance_m / robot_size_m / 6 - 0.7, 0, 1) * is_ground)[:, None]
    colour = fog + (1 - fog) * np.where(is_ground[:, None], ground_colour, robot_colour)
    return np.asarray(np.clip(colour, 0, 1).reshape(side_px, side_px, 3))
