"""Terrain for training at about the cost of flat ground: each leg collides only with a few geoms near its foot.

The geoms are repositioned at every control step: a plane on the terrain triangle under the foot, and the nearest boxes.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from surefoot.core.arrays import Array, to_float32
from surefoot.robots import Robot
from surefoot.terrain.height_field import NEAREST_BOX_COUNT, HeightField

PATCH_MODEL_FIELDS = ("geom_pos", "geom_quat", "geom_size")
"""The MuJoCo model field for each field of `PatchGeometry`."""

# MuJoCo computes bounding spheres once, so they must enclose the largest box.
_MAX_HALF_SIZE_M = 4.0
# Below the ground, and not the identity: MuJoCo never updates a geom whose compiled pose equals its body's.
_DEFAULT_POSE = {"pos": (0, 0, -10), "quat": (0, 0, 0, 1)}


class PatchGeometry(NamedTuple):
    """The patches of each world, world frame: one plane for each foot, followed by each foot's boxes."""

    position_m: Array
    """(worlds, patches, 3)"""
    orientation: Array
    """(worlds, planes, 4). Boxes are axis-aligned."""
    half_size_m: Array | None = None
    """(worlds, patches, 3). None if the terrain has no boxes."""

    def to_model_fields(self) -> dict[str, Array]:
        """Return the values for the first geoms of a MuJoCo model, by field name."""
        return {name: values for name, values in zip(PATCH_MODEL_FIELDS, self, strict=True) if values is not None}


class TerrainPatches:
    """Adds the patches to a scene as its first geoms, and computes their geometry."""

    def __init__(self, robot: Robot, height_field: HeightField) -> None:
        self._foot_geom_names = [foot.geom for foot in robot.feet]
        self.boxes_per_foot = 0 if height_field.boxes is None else NEAREST_BOX_COUNT

    def add_to_spec(self, spec: mujoco.MjSpec) -> None:
        """Add the geoms. A leg collides with its own patches, and every other body with all the boxes."""
        foot_count = len(self._foot_geom_names)
        plane_bits = [2 << 2 * foot_index for foot_index in range(foot_count)]
        box_bits = [4 << 2 * foot_index for foot_index in range(foot_count)]
        leg_body_names = [_get_leg_body_names(spec.geom(name).parent) for name in self._foot_geom_names]
        for geom in spec.worldbody.first_body().find_all("geom"):
            leg_indices = [index for index, names in enumerate(leg_body_names) if geom.parent.name in names]
            if leg_indices:
                geom.conaffinity |= sum(plane_bits[index] + box_bits[index] for index in leg_indices)
            else:  # a plane approximates the ground only near its foot
                geom.conaffinity |= sum(box_bits)
        patches = [(mujoco.mjtGeom.mjGEOM_PLANE, bit) for bit in plane_bits]
        patches += [(mujoco.mjtGeom.mjGEOM_BOX, bit) for bit in box_bits for _ in range(self.boxes_per_foot)]
        for geom_type, bit in patches:
            size_m = [_MAX_HALF_SIZE_M] * 3
            spec.worldbody.add_geom(type=geom_type, size=size_m, contype=bit, conaffinity=0, **_DEFAULT_POSE)
        # The midphase's bounding volume hierarchy is not updated when the geoms move.
        spec.option.disableflags |= int(mujoco.mjtDisableBit.mjDSBL_MIDPHASE)

    def compute_geometry(self, height_field: HeightField, foot_position_m: jax.Array) -> PatchGeometry:
        """Return the patches for feet at `foot_position_m`, shape (worlds, feet, 3), world frame."""
        points_m = foot_position_m[..., :2]
        height_m, gradient = height_field.interpolate_surface(points_m)
        plane_position_m = jnp.concatenate([points_m, height_m[..., None]], axis=-1)
        # The shortest rotation from the z axis to the surface normal.
        secant = jnp.sqrt(1 + jnp.sum(gradient**2, axis=-1, keepdims=True))
        axis = gradient[..., ::-1] * to_float32([[[1, -1]]])
        quaternion = jnp.concatenate([secant + 1, axis, 0 * secant], axis=-1)
        orientation = quaternion / jnp.linalg.norm(quaternion, axis=-1, keepdims=True)
        if not self.boxes_per_foot:
            return PatchGeometry(plane_position_m, orientation)
        box_centre_m, box_half_size_m = (
            values.reshape(len(points_m), -1, 3) for values in height_field.get_nearest_boxes(points_m)
        )
        return PatchGeometry(
            position_m=jnp.concatenate([plane_position_m, box_centre_m], axis=1),
            orientation=orientation,
            half_size_m=jnp.concatenate([np.ones(plane_position_m.shape, np.float32), box_half_size_m], axis=1),
        )


def _get_leg_body_names(body: mujoco.MjsBody) -> list[str]:
    """Return the names of `body` and its ancestors, without the base."""
    return [] if body.parent.name == "world" else [body.name, *_get_leg_body_names(body.parent)]
