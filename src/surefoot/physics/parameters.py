"""The physical parameters of simulated robots, independent of any engine."""

from typing import NamedTuple

import numpy as np


class DynamicsParameters(NamedTuple):
    """Physical parameters for each world.

    Bodies are those of the robot's model in its order, so the base has index 0. Joints are all of its joints, passive
    ones included, without the base's free joint. `Engine.get_parameters` gives None for a parameter that the engine
    does not model, and `Engine.set_parameters` leaves a parameter that is None unchanged.
    """

    body_mass_kg: np.ndarray | None = None
    """(worlds, bodies)"""
    body_inertia_kg_m2: np.ndarray | None = None
    """(worlds, bodies, 3): principal moments about the centre of mass."""
    body_centre_of_mass_m: np.ndarray | None = None
    """(worlds, bodies, 3), in each body's frame."""
    foot_friction: np.ndarray | None = None
    """(worlds, feet): the coefficient of sliding friction against the ground."""
    joint_damping_nm_s: np.ndarray | None = None
    """(worlds, joints)"""
    joint_friction_nm: np.ndarray | None = None
    """(worlds, joints): dry friction."""
    joint_stiffness_nm_rad: np.ndarray | None = None
    """(worlds, joints): of passive springs."""
    motor_strength: np.ndarray | None = None
    """(worlds, motors): the ratio of delivered to commanded torque. It also scales the torque limits."""
    kp_scale: np.ndarray | None = None
    """(worlds, motors): the ratio of the driver's proportional gain to the nominal one, apart from `motor_strength`.

    It reads as 0 for a motor without that gain.
    """
    kd_scale: np.ndarray | None = None
    """(worlds, motors): the same for the derivative gain."""
    rolling_drag_nm: np.ndarray | None = None
    """(worlds, wheels): the maximum torque with which the ground resists rolling."""
    gravity_m_s2: np.ndarray | None = None
    """(worlds, 3), world frame."""

    @property
    def specified_names(self) -> list[str]:
        """The names of the fields that are not None."""
        return [name for name, values in zip(self._fields, self, strict=True) if values is not None]

    def get_required(self, name: str) -> np.ndarray:
        """Return the field `name`, or raise NotImplementedError if it is None because the engine does not model it."""
        values: np.ndarray | None = getattr(self, name)
        if values is None:
            raise NotImplementedError(f"The engine does not model {name}, only {', '.join(self.specified_names)}.")
        return values
