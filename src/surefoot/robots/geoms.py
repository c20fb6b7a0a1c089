"""Helpers that add primitive geoms to a MuJoCo model. Positions are in the frame of the geom's body."""

from collections.abc import Sequence
from enum import IntEnum

import mujoco

Vector = Sequence[float]

DARK_RGBA = (0.13, 0.14, 0.16, 1.0)
METAL_RGBA = (0.62, 0.65, 0.69, 1.0)


class GeomGroup(IntEnum):
    """A geom's `group`, which selects the values of `physics.collisions` that use it. Model files store the numbers."""

    DEFAULT = 0
    """Used with "ground" and "all", and with "shanks" if it is a capsule on a body with a foot."""
    DETAILED = 1
    """Used only with "ground" and "all"."""
    NEAR_GROUND = 2
    """Always used: it contacts the ground at a small tilt, which a policy must learn to avoid."""
    SHANK_PROXY = 3
    """Used only with "shanks", instead of the shank's detailed geoms."""


def create_spec(name: str) -> mujoco.MjSpec:
    """Return an empty model with angles in radians, whose geoms add no mass."""
    spec = mujoco.MjSpec()
    spec.modelname = name
    spec.compiler.degree = False
    spec.compiler.inertiafromgeom = mujoco.mjtInertiaFromGeom.mjINERTIAFROMGEOM_FALSE
    return spec


def add_box(body: mujoco.MjsBody, centre_m: Vector, half_size_m: Vector, rgba: Vector) -> None:
    """Add a box that is aligned with the axes of `body`."""
    body.add_geom(type=mujoco.mjtGeom.mjGEOM_BOX, pos=centre_m, size=half_size_m, rgba=rgba)


def add_capsule(body: mujoco.MjsBody, start_m: Vector, end_m: Vector, radius_m: float, rgba: Vector) -> None:
    """Add a capsule whose hemispheres are centred at `start_m` and `end_m`."""
    body.add_geom(type=mujoco.mjtGeom.mjGEOM_CAPSULE, fromto=[*start_m, *end_m], size=[radius_m, 0, 0], rgba=rgba)


def add_cylinder(body: mujoco.MjsBody, start_m: Vector, end_m: Vector, radius_m: float, rgba: Vector) -> None:
    """Add a cylinder whose end faces are centred at `start_m` and `end_m`."""
    body.add_geom(type=mujoco.mjtGeom.mjGEOM_CYLINDER, fromto=[*start_m, *end_m], size=[radius_m, 0, 0], rgba=rgba)
