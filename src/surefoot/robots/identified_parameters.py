"""The identified parameters of one physical robot, which override the nominal values in its specification."""

from collections.abc import Iterator
from typing import Annotated

import mujoco
from pydantic import Field

from surefoot.core.settings import NEEDS_WHEELS, NonNegative, Settings
from surefoot.errors import format_unknown_name

_Positive = Annotated[float, Field(gt=0)]

BODY_PARAMETERS = ("mass_kg", "inertia_factor", "com_x_m", "com_y_m", "com_z_m")
JOINT_PARAMETERS = ("spring_nm_rad", "damping_nm_s", "friction_nm")
MOTOR_PARAMETERS = ("motor_strength", "zero_rad")


class IdentifiedParameters(Settings):
    """The result of `surefoot identify`. Domain randomisation in training and evaluation is centred on it."""

    latency_s: float | None = Field(default=None, ge=0, le=0.4)
    """The delay from a sensor reading until the resulting action reaches the motors."""
    rolling_drag_nm: Annotated[NonNegative | None, NEEDS_WHEELS] = None
    """The rolling resistance torque on each wheel."""
    mass_kg: dict[str, _Positive] = Field(default_factory=dict)
    """The mass, by body name."""
    inertia_factor: dict[str, _Positive] = Field(default_factory=dict)
    """A factor on the inertia about the centre of mass, by body name."""
    com_x_m: dict[str, float] = Field(default_factory=dict)
    """The x coordinate of the centre of mass in the body's frame, by body name."""
    com_y_m: dict[str, float] = Field(default_factory=dict)
    """The y coordinate of the centre of mass in the body's frame, by body name."""
    com_z_m: dict[str, float] = Field(default_factory=dict)
    """The z coordinate of the centre of mass in the body's frame, by body name."""
    spring_nm_rad: dict[str, NonNegative] = Field(default_factory=dict)
    """The spring stiffness, by joint name."""
    damping_nm_s: dict[str, NonNegative] = Field(default_factory=dict)
    """The viscous damping, by joint name."""
    friction_nm: dict[str, NonNegative] = Field(default_factory=dict)
    """The dry friction torque, by joint name."""
    motor_strength: dict[str, _Positive] = Field(default_factory=dict)
    """The ratio of delivered to commanded torque, by actuated joint name."""
    zero_rad: dict[str, float] = Field(default_factory=dict)
    """The encoder's reading at a joint angle of zero, by actuated joint name."""

    def find_validation_errors(self, spec: mujoco.MjSpec, motor_joints: tuple[str, ...]) -> Iterator[str]:
        """Yield a message for each body or joint name that is not in `spec`, or not in `motor_joints` for a motor."""
        body_names = [body.name for body in spec.bodies[1:] if body.name]
        joint_names = [joint.name for joint in spec.joints[1:] if joint.name]
        for keys, element_type, valid_names in (
            (BODY_PARAMETERS, "body", body_names),
            (JOINT_PARAMETERS, "joint", joint_names),
            (MOTOR_PARAMETERS, "motor", motor_joints),
        ):
            for key in keys:
                for name in getattr(self, key):
                    if name not in valid_names:
                        yield f"fitted.{key}: {format_unknown_name(element_type, name, valid_names)}"

    def apply_to_spec(self, spec: mujoco.MjSpec) -> mujoco.MjSpec:
        """Write the body and joint parameters into `spec`, and return it."""
        for name, mass_kg in self.mass_kg.items():
            spec.body(name).mass = mass_kg
        for name, factor in self.inertia_factor.items():
            spec.body(name).inertia *= factor
            spec.body(name).fullinertia *= factor
        for axis, coordinates_m in enumerate((self.com_x_m, self.com_y_m, self.com_z_m)):
            for name, coordinate_m in coordinates_m.items():
                spec.body(name).ipos[axis] = coordinate_m
        for name, stiffness_nm_rad in self.spring_nm_rad.items():
            spec.joint(name).stiffness[0] = stiffness_nm_rad
        for name, damping_nm_s in self.damping_nm_s.items():
            spec.joint(name).damping[0] = damping_nm_s
        for name, friction_nm in self.friction_nm.items():
            spec.joint(name).frictionloss = friction_nm
        return spec
