"""The geometry of a controller's height scan and range rays."""

from typing import Any

import numpy as np

from surefoot.controller.networks.architecture import ImageShape
from surefoot.core.arrays import to_float32
from surefoot.core.symmetry import Mirror
from surefoot.robots import Robot
from surefoot.robots.kinematics import compute_stance_geometry
from surefoot.sensors.settings import VisionSettings

SCAN_MISSING = 1000.0
"""The value of a `height_scan` element for which there is no reading."""

# Ray lengths, as multiples of the robot's stance height.
_GRID_RAY_LENGTH, _FAN_RAY_LENGTH = 2.5, 4.0


def _compute_centred_offsets(width: float, count: int) -> np.ndarray:
    """Return `count` evenly spaced values that span `width` and are symmetric about zero."""
    return np.linspace(-width / 2, width / 2, count) if count > 1 else np.zeros(1)


def _build_grid(row_values: np.ndarray, column_values: np.ndarray) -> np.ndarray:
    """Return every (row value, column value) pair in row-major order, shape (rows * columns, 2)."""
    return np.stack(np.meshgrid(row_values, column_values, indexing="ij"), axis=-1).reshape(-1, 2)


def _compute_fan_directions(settings: VisionSettings) -> list[np.ndarray]:
    """Return the x, y and z components of the fan's unit vectors in the body frame, from near to far."""
    depression_deg = np.linspace(*settings.fan_down_deg, settings.rows)[::-1]
    azimuth_deg = _compute_centred_offsets(settings.fan_width_deg, settings.columns)
    depression_rad, azimuth_rad = np.radians(_build_grid(depression_deg, azimuth_deg)).T
    horizontal = np.cos(depression_rad)
    return [horizontal * np.cos(azimuth_rad), horizontal * np.sin(azimuth_rad), -np.sin(depression_rad)]


def _to_rounded_list(values: np.ndarray) -> list[Any]:
    return values.astype(float).round(6).tolist()


class RayLayout:
    """The scan points and rays that `settings` describe for `robot`.

    A grid with `reading = "heights"` gives the input `height_scan`. Any other grid, and a fan, give `ray_fraction`.
    """

    def __init__(self, settings: VisionSettings, robot: Robot) -> None:
        self.settings = settings
        rows, columns, height_m = settings.rows, settings.columns, robot.stance.height_m
        has_grid, has_fan = settings.layout != "fan", settings.layout != "grid"
        grid_m = _build_grid(np.linspace(*settings.ahead_m, rows), _compute_centred_offsets(settings.width_m, columns))

        rays = [np.zeros((0, 7))]  # each row holds an origin, a direction and a length
        if has_grid and settings.reading == "fractions":
            rays.append(np.column_stack(np.broadcast_arrays(*grid_m.T, 0, 0, 0, -1, _GRID_RAY_LENGTH * height_m)))
        if has_fan:
            front_m = compute_stance_geometry(robot).foot_position_m[:, 0].max()
            directions = _compute_fan_directions(settings)
            rays.append(np.column_stack(np.broadcast_arrays(front_m, 0, 0, *directions, _FAN_RAY_LENGTH * height_m)))

        self.scan_points_m = to_float32(grid_m if has_grid and settings.reading == "heights" else grid_m[:0])
        """Offsets from the base origin in the heading frame, shape (points, 2)."""
        self.ray_origins_m, self.ray_directions, lengths_m = np.split(to_float32(np.vstack(rays)), [3, 6], axis=1)
        """In the body frame, shape (rays, 3)."""
        self.ray_lengths_m = lengths_m.T
        """Shape (1, rays)."""
        self.image_shape = ImageShape(rows, columns, channels=2 if has_grid and has_fan else 1)

        sizes = {"height_scan": len(self.scan_points_m), "ray_fraction": len(self.ray_origins_m)}
        self.inputs = {name: tuple(map(str, range(size))) for name, size in sizes.items() if size}
        """The element names of each of its inputs in the controller file."""
        self.input_mirrors = {
            name: Mirror.from_image(len(elements) // columns, columns, Mirror.from_signs(1))
            for name, elements in self.inputs.items()
        }

    @property
    def metadata(self) -> dict[str, Any]:
        """The layout's entries in the metadata of the controller file."""
        metadata: dict[str, Any] = {}
        if len(self.scan_points_m):
            metadata |= {"scan_points": _to_rounded_list(self.scan_points_m), "scan_missing": SCAN_MISSING}
        if len(self.ray_origins_m):
            fields = map(_to_rounded_list, (self.ray_origins_m, self.ray_directions, self.ray_lengths_m[0]))
            metadata["rays"] = list(zip(*fields, strict=True))
        return metadata
