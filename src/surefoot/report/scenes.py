"""Describes a robot and its terrain as JSON, for the 3D view in the browser."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import mujoco
import numpy as np

from surefoot.core.command_spec import CommandSpec
from surefoot.physics.scene import build_scene
from surefoot.physics.settings import PhysicsSettings
from surefoot.report.charts import encode_array
from surefoot.robots import Robot
from surefoot.terrain.layout import Terrain

_MAX_HEIGHT_FIELD_SIDE = 500  # a user's height map may have millions of cells


def get_robot_size_m(robot: Robot) -> float:
    """Return the robot's approximate overall height, which sets the camera's distance."""
    if not robot.morphology.is_rigid_body:  # its base origin is on the axle
        assert robot.segway
        return 1.5 * float(robot.segway.pendulum_length_m)
    return 1.5 * float(robot.stance.height_m)


def build_display_model(robot: Robot, terrain: Terrain | None) -> mujoco.MjModel:
    """Return a model with all the shapes of `robot` and `terrain`."""
    return build_scene(robot, PhysicsSettings(collisions="all"), terrain).compile()


def _describe_geom(model: mujoco.MjModel, geom_id: int) -> dict[str, Any]:
    geom = model.geom(geom_id)
    shape = {"kind": mujoco.mjtGeom(geom.type[0]).name.removeprefix("mjGEOM_").lower(), "body": int(geom.bodyid[0])}
    shape |= {name: getattr(geom, name).tolist() for name in ("size", "pos", "quat", "rgba")}
    if shape["kind"] == "hfield":
        height_field = model.hfield(geom.dataid[0])
        stride = math.ceil(max(height_field.data.shape) / _MAX_HEIGHT_FIELD_SIDE)
        heights = height_field.data[::stride, ::stride]
        shape |= {"size": height_field.size.tolist(), "grid": heights.shape, "heights": encode_array(heights)}
    if shape["kind"] == "mesh":
        mesh = model.mesh(geom.dataid[0])
        faces = model.mesh_face[mesh.faceadr[0] :][: mesh.facenum[0]]
        shape["triangles"] = encode_array(model.mesh_vert[mesh.vertadr[0] + faces])
    return shape


class Scene:
    """A robot on its terrain. `description` is the argument of `Scene.load` in scene.js."""

    def __init__(self, robot: Robot, terrain: Terrain | None) -> None:
        self._model = build_display_model(robot, terrain)
        self._data = mujoco.MjData(self._model)
        self.description = {
            "shapes": [_describe_geom(self._model, geom_id) for geom_id in range(self._model.ngeom)],
            "bodies": self._model.nbody,
            "size": get_robot_size_m(robot),
        }

    def compute_body_poses(self, qpos: np.ndarray) -> np.ndarray:
        """Return each body's position and quaternion in the world frame, with shape (bodies, 7)."""
        self._data.qpos = qpos
        mujoco.mj_kinematics(self._model, self._data)
        return np.hstack([self._data.xpos, self._data.xquat])


def build_gauges(
    command_specs: Sequence[CommandSpec], command_ranges: Mapping[str, tuple[float, float]]
) -> list[dict[str, Any]]:
    """Return the label, unit and range of each command's gauge."""
    return [
        {"name": spec.name.replace("_", " "), "unit": spec.unit, "range": command_ranges[spec.name]}
        for spec in command_specs
    ]
