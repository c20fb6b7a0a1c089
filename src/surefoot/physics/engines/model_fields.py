"""Converts between `DynamicsParameters` and per-world copies of MuJoCo's model fields."""

from collections.abc import Mapping

import mujoco
import numpy as np

from surefoot.core.arrays import Array, to_float32
from surefoot.physics.actuators import DRAG_SATURATION_SPEED_RAD_S, KD, KP, RESISTANCE
from surefoot.physics.initial_state import BASE_DOF_COUNT
from surefoot.physics.parameters import DynamicsParameters
from surefoot.robots import Robot

RANDOMISED_FIELDS = (
    "body_mass",
    "body_inertia",
    "body_ipos",
    "geom_friction",
    "dof_damping",
    "dof_frictionloss",
    "jnt_stiffness",
    "actuator_gainprm",
    "actuator_biasprm",
    "actuator_forcerange",
)
"""The model fields that differ between worlds. These names are also checkpoint keys."""

_GAIN_COLUMNS = {"kp_scale": KP, "kd_scale": KD}

type ModelFields = Mapping[str, np.ndarray]


def scale_motor_fields(fields: ModelFields, scale: np.ndarray) -> None:
    """Multiply each motor's PD gains, stall torque and torque limit by `scale`, shape (worlds, motors), in place."""
    motor_count = scale.shape[1]
    fields["actuator_gainprm"][:, :motor_count, [KP, KD]] *= scale[..., None]
    fields["actuator_gainprm"][:, :motor_count, RESISTANCE] /= scale
    fields["actuator_forcerange"][:, :motor_count] *= scale[..., None]


class ModelFieldConverter:
    """Reads and writes every parameter but gravity, in arrays of `RANDOMISED_FIELDS` with a leading world axis."""

    def __init__(self, robot: Robot, model: mujoco.MjModel) -> None:
        self._model, self._motor_count = model, len(robot.motors)
        self._nominal_limit_nm = to_float32([model.actuator_forcerange[: self._motor_count, 1]])
        foot_geom_ids = np.array([model.geom(foot.geom).id for foot in robot.feet])
        # The parameters that are stored unchanged: the field, and the index into it.
        self._locations = {
            "body_mass_kg": ("body_mass", np.s_[:, 1:]),
            "body_inertia_kg_m2": ("body_inertia", np.s_[:, 1:]),
            "body_centre_of_mass_m": ("body_ipos", np.s_[:, 1:]),
            "foot_friction": ("geom_friction", np.s_[:, foot_geom_ids, 0]),
            "joint_damping_nm_s": ("dof_damping", np.s_[:, BASE_DOF_COUNT:]),
            "joint_friction_nm": ("dof_frictionloss", np.s_[:, BASE_DOF_COUNT:]),
            "joint_stiffness_nm_rad": ("jnt_stiffness", np.s_[:, 1:]),
        }

    def compute_motor_strength(self, fields: Mapping[str, Array]) -> Array:
        """Return each motor's torque limit relative to its nominal one, in float32. Takes NumPy or JAX arrays."""
        return fields["actuator_forcerange"][:, : self._motor_count, 1].astype(np.float32) / self._nominal_limit_nm

    def _compute_unscaled_gains(self, fields: ModelFields, column: int) -> np.ndarray:
        """Return the nominal gains in `column` of `actuator_gainprm`, times the motor strength."""
        return self._model.actuator_gainprm[: self._motor_count, column] * self.compute_motor_strength(fields)

    def _read_gain_scale(self, fields: ModelFields, column: int) -> np.ndarray:
        gains = fields["actuator_gainprm"][:, : self._motor_count, column]
        unscaled_gains = self._compute_unscaled_gains(fields, column)
        return np.divide(gains, unscaled_gains, out=np.zeros_like(gains), where=unscaled_gains != 0)

    def read_parameters(self, fields: ModelFields) -> DynamicsParameters:
        """Return a copy of the parameters in `fields`."""
        return DynamicsParameters(
            **{name: fields[field][index].copy() for name, (field, index) in self._locations.items()},
            **{name: self._read_gain_scale(fields, column) for name, column in _GAIN_COLUMNS.items()},
            motor_strength=self.compute_motor_strength(fields),
            rolling_drag_nm=fields["actuator_forcerange"][:, self._motor_count :, 1].copy(),
        )

    def write_parameters(self, fields: ModelFields, parameters: DynamicsParameters) -> None:
        """Write the parameters that are not None into `fields`."""
        for name, (field, index) in self._locations.items():
            if (values := getattr(parameters, name)) is not None:
                fields[field][index] = values
        if parameters.motor_strength is not None:
            scale_motor_fields(fields, parameters.motor_strength / self.compute_motor_strength(fields))
        for name, column in _GAIN_COLUMNS.items():
            if (scale := getattr(parameters, name)) is not None:
                gains = scale * self._compute_unscaled_gains(fields, column)
                fields["actuator_gainprm"][:, : self._motor_count, column] = gains
        if (drag_nm := parameters.rolling_drag_nm) is not None:
            # The actuators that follow the motors are saturating dampers.
            fields["actuator_biasprm"][:, self._motor_count :, 2] = -drag_nm / DRAG_SATURATION_SPEED_RAD_S
            fields["actuator_forcerange"][:, self._motor_count :] = drag_nm[..., None] * np.array([-1, 1])

    def build_fields(self, parameters: DynamicsParameters, world_count: int) -> dict[str, np.ndarray]:
        """Return new fields for `world_count` worlds, with nominal values where `parameters` has None."""
        fields = {name: getattr(self._model, name)[None].repeat(world_count, axis=0) for name in RANDOMISED_FIELDS}
        self.write_parameters(fields, parameters)
        return fields
