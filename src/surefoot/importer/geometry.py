"""Coordinate frames and convex collision shapes."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation

type ShapeType = Literal["box", "sphere", "cylinder", "capsule", "mesh"]

_AZIMUTHS_RAD, _ELEVATIONS_RAD = np.meshgrid(
    np.linspace(0, 2 * np.pi, 24, endpoint=False), np.linspace(-np.pi / 2, np.pi / 2, 9)
)
_UNIT_SPHERE_POINTS = np.stack(
    [
        np.cos(_ELEVATIONS_RAD) * np.cos(_AZIMUTHS_RAD),
        np.cos(_ELEVATIONS_RAD) * np.sin(_AZIMUTHS_RAD),
        np.sin(_ELEVATIONS_RAD),
    ],
    axis=-1,
).reshape(-1, 3)
_UNIT_CIRCLE_POINTS = np.column_stack(
    [np.cos(_AZIMUTHS_RAD[0]), np.sin(_AZIMUTHS_RAD[0]), np.zeros_like(_AZIMUTHS_RAD[0])]
)
_CUBE_CORNERS = 2.0 * np.indices((2, 2, 2)).reshape(3, -1).T - 1
_Z_AXIS = np.array([0, 0, 1])


class Frame(NamedTuple):
    """The pose of a local frame in its parent frame."""

    origin_m: np.ndarray
    axes: np.ndarray
    """Rotation matrix. Its columns are the local axes."""

    def transform_points(self, local_points_m: ArrayLike) -> np.ndarray:
        """Return points of shape (..., 3) in the parent frame."""
        return np.asarray(self.origin_m + np.asarray(local_points_m) @ self.axes.T)

    def to_local_points(self, points_m: np.ndarray) -> np.ndarray:
        """Return points of the parent frame, of shape (..., 3), in the local frame."""
        return np.asarray((points_m - self.origin_m) @ self.axes)

    def compose(self, child: Frame) -> Frame:
        """Return the pose in the parent frame of `child`, which is given in this frame."""
        return Frame(self.transform_points(child.origin_m), self.axes @ child.axes)


IDENTITY_FRAME = Frame(np.zeros(3), np.eye(3))


@dataclass(eq=False)
class Shape:
    """A convex shape, stored as points on its surface."""

    type: ShapeType
    points_m: np.ndarray
    """Shape (points, 3)."""
    axes: np.ndarray
    """Rotation matrix of the bounding box. The last column is the axis of a cylinder or a capsule."""
    name: str = ""

    @classmethod
    def from_primitive(cls, shape_type: ShapeType, half_size_m: ArrayLike, frame: Frame, name: str = "") -> Shape:
        """Return a primitive whose bounding box has `half_size_m`. A sphere with unequal sizes is an ellipsoid."""
        half_size_m = np.asarray(half_size_m, float)
        match shape_type:
            case "box":
                points_m = _CUBE_CORNERS * half_size_m
            case "sphere":
                points_m = _UNIT_SPHERE_POINTS * half_size_m
            case "cylinder":
                points_m = np.vstack([_UNIT_CIRCLE_POINTS + _Z_AXIS, _UNIT_CIRCLE_POINTS - _Z_AXIS]) * half_size_m
            case "capsule":
                cap_offsets_m = np.sign(_UNIT_SPHERE_POINTS) * _Z_AXIS * (half_size_m[2] - half_size_m[0])
                points_m = _UNIT_SPHERE_POINTS * half_size_m[0] + cap_offsets_m
            case _:
                raise ValueError(f"shape_type is {shape_type!r}; expected box, sphere, cylinder or capsule.")
        return cls(shape_type, frame.transform_points(points_m), frame.axes, name)

    @classmethod
    def from_sphere(cls, radius_m: float, frame: Frame, name: str) -> Shape:
        """Return a sphere that is centred on the origin of `frame`."""
        return cls.from_primitive("sphere", [radius_m] * 3, frame, name)

    @property
    def half_size_m(self) -> np.ndarray:
        """Half the side lengths of the bounding box along `axes`."""
        return np.asarray(np.ptp(self.points_m @ self.axes, axis=0) / 2)

    @property
    def frame(self) -> Frame:
        """The frame at the centre of the bounding box."""
        return Frame(self.axes @ ((self.points_m @ self.axes).min(axis=0) + self.half_size_m), self.axes)


def compute_axes_along(direction: np.ndarray) -> np.ndarray:
    """Return a rotation matrix whose last column is along `direction`."""
    return np.asarray(Rotation.align_vectors(direction, [0, 0, 1])[0].as_matrix())
