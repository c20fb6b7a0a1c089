"""The per-world arrays of the engine. The world axis is the last, and joints are in the order of the limb groups."""

from typing import NamedTuple

import numpy as np

from surefoot.core.arrays import Array
from surefoot.physics.engines.articulated.model import ArticulatedModel
from surefoot.physics.engines.articulated.reference_pose import BASE_JOINT_ID, ReferencePose
from surefoot.physics.parameters import DynamicsParameters

UPPER_TRIANGLE = [(i, j) for i in range(3) for j in range(i, 3)]
"""The order in which the six elements of a rotational inertia are stored."""


class WorldParameters(NamedTuple):
    """The randomised parameters. The inertial ones have a row for each link, and then one for the base."""

    mass_kg: Array
    """(links + 1, worlds)"""
    centre_of_mass_m: Array
    """(3, links + 1, worlds), in each link's frame."""
    inertia_kg_m2: Array
    """(6, links + 1, worlds): about the centre of mass, in each link's frame."""
    damping_nm_s: Array
    """(links, worlds), like the remaining fields."""
    dry_friction_nm: Array
    stiffness_nm_rad: Array
    motor_strength: Array
    rolling_drag_nm: Array
    ground_friction: Array
    kp_scale: Array | None
    """None if the gain is nominal, like `kd_scale`."""
    kd_scale: Array | None


class Motion(NamedTuple):
    """The generalised positions and velocities."""

    position_m: Array
    """(3, worlds): of the base, world frame."""
    orientation: Array
    """(4, worlds): body-to-world quaternion (w, x, y, z)."""
    world_velocity_m_s: Array
    """(3, worlds)"""
    body_angular_velocity_rad_s: Array
    """(3, worlds)"""
    joint_position_rad: Array
    """(links, worlds)"""
    joint_velocity_rad_s: Array
    """(links, worlds)"""


class StepOutputs(NamedTuple):
    """What a substep computes from the state before it."""

    joint_torque_nm: Array
    """(links, worlds)"""
    foot_position_m: Array
    """(3, feet, worlds): centres, world frame."""
    foot_offset_m: Array
    """(3, feet, worlds): centres, body frame."""
    foot_contact: Array
    """(feet, worlds)"""
    non_foot_contact: Array
    """(worlds,), like `base_contact`."""
    base_contact: Array


class PhysicsState(NamedTuple):
    """The complete state of the worlds."""

    motion: Motion
    contact_impulse: Array
    """(3, contacts, worlds): the last solution, in N s and in each contact's frame. It is the solver's warm start."""
    outputs: StepOutputs
    world_acceleration_m_s2: Array
    """(3, worlds): of the base, as the mean over the last control period."""
    parameters: WorldParameters


class ParameterConverter:
    """Converts `DynamicsParameters`, which describe MuJoCo's bodies, to `WorldParameters`, which describe links."""

    def __init__(self, model: ArticulatedModel, pose: ReferencePose) -> None:
        self._model = model
        link_joint_ids = [*(model.joint_order + 1), BASE_JOINT_ID]
        body_joint_ids = [pose.get_moving_joint(body_id) for body_id in range(1, pose.model.nbody)]
        self._membership = np.equal.outer(link_joint_ids, body_joint_ids).astype(np.float32)
        """(links + 1, bodies)"""
        self._body_origin_m = (pose.data.xpos[1:] - pose.data.xanchor[body_joint_ids]).astype(np.float32)
        self._body_rotation = pose.data.xmat[1:].reshape(-1, 3, 3).astype(np.float32)
        axes = pose.data.ximat[1:].reshape(-1, 3, 3)
        self._principal_to_triangle = np.stack(
            [axes[:, i] * axes[:, j] for i, j in UPPER_TRIANGLE], 1, dtype="f4", casting="same_kind"
        )
        """(bodies, 6, 3)"""

    def _merge_bodies(self, parameters: DynamicsParameters) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return each link's mass, centre of mass and inertia."""

        def get_body_values(name: str) -> np.ndarray:
            return np.moveaxis(parameters.get_required(name), 0, -1).astype(np.float32, order="C")

        body_mass_kg = get_body_values("body_mass_kg")
        body_centre_m = self._body_origin_m[..., None] + self._body_rotation @ get_body_values("body_centre_of_mass_m")
        body_centre_m = body_centre_m.swapaxes(0, 1)
        mass_kg = self._membership @ body_mass_kg
        centre_m = self._membership @ (body_mass_kg * body_centre_m) / np.maximum(mass_kg, 1e-12)
        arm_m = body_centre_m - self._membership.T @ centre_m
        arm_squared_m2 = np.sum(arm_m * arm_m, axis=0)
        parallel_axis_m2 = np.stack([(i == j) * arm_squared_m2 - arm_m[i] * arm_m[j] for i, j in UPPER_TRIANGLE])
        central_kg_m2 = (self._principal_to_triangle @ get_body_values("body_inertia_kg_m2")).swapaxes(0, 1)
        return mass_kg, centre_m, self._membership @ (central_kg_m2 + body_mass_kg * parallel_axis_m2)

    def convert_parameters(self, parameters: DynamicsParameters) -> WorldParameters:
        """Return NumPy arrays. `parameters` must have every field but gravity and the gain scales."""
        model = self._model

        def reorder_joints(name: str) -> np.ndarray:
            return parameters.get_required(name).T[model.joint_order].astype(np.float32)

        def scatter_to_rows(name: str, rows: np.ndarray) -> np.ndarray:
            values = parameters.get_required(name)
            by_link = np.zeros((len(model.joint_order) + len(model.welded_joint_order), len(values)), np.float32)
            by_link[rows] = values.T
            return by_link[: len(model.joint_order)]

        return WorldParameters(
            *self._merge_bodies(parameters),
            damping_nm_s=reorder_joints("joint_damping_nm_s"),
            dry_friction_nm=reorder_joints("joint_friction_nm"),
            stiffness_nm_rad=reorder_joints("joint_stiffness_nm_rad"),
            motor_strength=scatter_to_rows("motor_strength", model.motor_rows),
            rolling_drag_nm=scatter_to_rows("rolling_drag_nm", model.wheel_rows),
            ground_friction=scatter_to_rows("foot_friction", model.foot_rows),
            kp_scale=None if parameters.kp_scale is None else scatter_to_rows("kp_scale", model.motor_rows),
            kd_scale=None if parameters.kd_scale is None else scatter_to_rows("kd_scale", model.motor_rows),
        )
