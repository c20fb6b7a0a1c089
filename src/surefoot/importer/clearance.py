"""Measures how far a posed robot's collision shapes are above the ground that its feet or wheels stand on."""

import itertools
from collections.abc import Sequence

import mujoco
import numpy as np

from surefoot.robots.geoms import GeomGroup
from surefoot.robots.linkage import Linkage

_GEOM = mujoco.mjtGeom


def _compute_extents_m(model: mujoco.MjModel, geom_id: int, directions: np.ndarray) -> np.ndarray:
    """Return the geom's support function for unit `directions` in its own frame, of shape (directions, 3)."""
    size_m, (x, y, z) = model.geom_size[geom_id], np.abs(directions.T)
    match _GEOM(model.geom_type[geom_id]):
        case _GEOM.mjGEOM_BOX:
            return np.asarray(np.abs(directions) @ size_m)
        case _GEOM.mjGEOM_CYLINDER:
            return np.asarray(np.hypot(x, y) * size_m[0] + z * size_m[1])
        case _GEOM.mjGEOM_CAPSULE:
            return np.asarray(size_m[0] + z * size_m[1])
        case _GEOM.mjGEOM_ELLIPSOID:
            return np.asarray(np.linalg.norm(directions * size_m, axis=1))
        case _GEOM.mjGEOM_MESH:
            mesh = model.mesh(model.geom_dataid[geom_id])
            vertices_m = model.mesh_vert[mesh.vertadr[0] :][: mesh.vertnum[0]]
            return np.asarray((vertices_m @ directions.T).max(axis=0))
        case _:
            return np.full(len(directions), size_m[0])


def compute_clearances_m(linkage: Linkage, foot_geom_ids: Sequence[int], tilt_rad: float = 0.0) -> np.ndarray:
    """Return the height of each geom's lowest point, with shape (9, geoms), in the current configuration.

    The rows are the combinations of a roll and a pitch of `-tilt_rad`, 0 and `tilt_rad`, with the lowest foot on
    the ground. Feet, and geoms that evaluation does not use, have an infinite clearance.
    """
    model, data = linkage.model, linkage.data
    slopes = np.tan([-tilt_rad, 0, tilt_rad])
    downward = np.array([(x, y, -1) for x, y in itertools.product(slopes, repeat=2)])
    downward /= np.linalg.norm(downward, axis=1, keepdims=True)
    depths_m = downward @ data.geom_xpos.T
    for geom_id, rotation in enumerate(data.geom_xmat.reshape(-1, 3, 3)):
        depths_m[:, geom_id] += _compute_extents_m(model, geom_id, downward @ rotation)
    clearances_m = depths_m[:, foot_geom_ids].max(axis=1, keepdims=True) - depths_m
    clearances_m[:, foot_geom_ids] = np.inf
    clearances_m[:, model.geom_group == GeomGroup.SHANK_PROXY] = np.inf
    return np.asarray(clearances_m)


def get_lowest_body_name(linkage: Linkage, clearances_m: np.ndarray) -> str:
    """Return the name of the body whose geom has the minimum of `clearances_m`, of shape (tilts, geoms)."""
    return str(linkage.model.body(linkage.model.geom_bodyid[clearances_m.min(axis=0).argmin()]).name)
