"""The `[model]` and `[motors]` config sections, which `surefoot import` writes."""

import math
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, Strict, model_validator

from surefoot.core.settings import (
    NEEDS_JOINT_POSITION,
    NEEDS_JOINT_VELOCITY,
    NEEDS_POSITION_MOTORS,
    NonNegative,
    Range,
    Requires,
    Settings,
)


def _wrap_scalar(value: object) -> object:
    return [value] if isinstance(value, int | float) else value


_Positive = Annotated[float, Field(gt=0, le=1e6)]
_Names = Annotated[tuple[str, ...], Strict(False), Field(min_length=1)]
type _Row[Value] = Annotated[tuple[Value, ...], Strict(False), BeforeValidator(_wrap_scalar)]


def _require_no_gain_override(gain_name: str) -> Requires:
    return Requires(
        lambda context: getattr(context.controller, gain_name) is None,
        f"controller.{gain_name} replaces it",
        f"Remove controller.{gain_name}",
    )


def _require_leg_motors(gain_name: str) -> Requires:
    return Requires(
        lambda context: context.robot.leg_motor_indices or not any(getattr(context.motors, gain_name)),
        "{robot} has only wheel motors, which are torque-controlled",
        "Set it to 0",
    )


class ModelSettings(Settings):
    """The rigid-body model of an imported robot."""

    file: str
    """The MJCF file that `surefoot import` wrote. A run stores a copy."""
    xml: str = Field(repr=False)
    """The content of that file, which the config loader fills in."""
    # None is omitted from dumps, so that a config without the key matches the dump that its checkpoints store.
    morphology: str | None = Field(default=None, exclude_if=lambda name: name is None)
    """The type of robot: "quadruped", "hexapod", "wheeled_quadruped", "biped", "point_foot_biped", "wheeled_biped" or
    "wheeled_pendulum". If omitted, four `feet` mean a quadruped, and two mean one of the last two types."""
    mass_kg: _Positive
    """The measured total mass. Any difference from the file's total is added to the base."""
    feet: _Names
    """The geoms that contact the ground: spheres, wheels, or boxes whose x axis is normal to the sole."""
    foot_radius_m: _Row[_Positive]
    """The radius of each foot or wheel, or one value for all. For a sole, half its thickness."""
    leg_length_m: Range[_Positive] | None = None
    """For a wheeled biped: the minimum and maximum distance from hip to axle."""


class MotorSettings(Settings):
    """One column for each left–right pair of motors; a single number applies to all. Values are at the joint."""

    type: Literal["pd", "servo"] = Field(default="pd", exclude_if=lambda name: name == "pd")
    """A "pd" driver takes a position, a velocity, a torque and gains, and measures the velocity. A hobby "servo" takes
    only a position, and measures only that; `kp` and `kd` then describe its internal loop."""
    left: _Names
    """The left joint of each pair."""
    right: _Names
    """The right joint of each pair. A joint without a counterpart, such as a waist's, is in both rows."""
    held: _Row[bool] | None = Field(default=None, exclude_if=lambda row: row is None)
    """Whether the PD loop holds the joint at its stance angle, and the policy does not move it. By default, no."""
    mirror_sign: _Row[Literal[1, -1]]
    """In a mirrored motion, the right joint's rotation is this factor times the left joint's."""
    stance_rad: _Row[float]
    """The angles of the left joints in the default standing pose."""
    right_stance_rad: _Row[float] | None = None
    """The angles of the right joints, if their zero positions are not the mirror image of the left ones."""
    limit_nm: _Row[_Positive]
    """The maximum torque."""
    speed_rad_s: _Row[_Positive]
    """The no-load speed. The available torque decreases linearly above half of it, and for a servo from rest."""
    rotor_inertia_kg_m2: _Row[NonNegative]
    """The armature: the rotor's inertia times the gear ratio squared."""
    kp: Annotated[_Row[NonNegative], _require_no_gain_override("kp"), _require_leg_motors("kp")]
    """The proportional gain of the motor driver, in N m/rad. Wheels ignore it."""
    kd: Annotated[_Row[NonNegative], _require_no_gain_override("kd"), _require_leg_motors("kd")]
    """The derivative gain of the motor driver, in N m s/rad. The wheels of a balancing robot ignore it."""
    action_scale: _Row[_Positive]
    """The target for one unit of network output: in rad, or for a wheel in rad/s, or in N m if the robot balances."""
    position_step_rad: Annotated[_Row[_Positive], NEEDS_JOINT_POSITION] = (2 * math.pi / 2**14,)
    """The encoder's position resolution."""
    velocity_step_rad_s: Annotated[_Row[_Positive], NEEDS_JOINT_VELOCITY] = (0.02,)
    """The encoder's velocity resolution."""
    backlash_rad: Annotated[_Row[Annotated[float, Field(ge=0, le=0.5)]] | None, NEEDS_POSITION_MOTORS] = Field(
        default=None, exclude_if=lambda row: row is None
    )
    """The total angle by which a position-controlled joint turns freely around its target. By default, none."""
    delay_s: float = Field(default=0.0, ge=0, le=0.2, exclude_if=lambda delay_s: delay_s == 0)
    """The time until a motor responds to a command. It is added to the latency, unless fitted.latency_s is set."""

    @model_validator(mode="after")
    def _validate_columns(self) -> Self:
        pair_count = len(self.left)
        for key, row in self:
            valid_lengths = (pair_count,) if key == "right" else (1, pair_count)
            if isinstance(row, tuple) and len(row) not in valid_lengths:
                raise ValueError(f"{key} has {len(row)} values; expected one for each of the {pair_count} pairs.")
        joints = [joint for pair in zip(self.left, self.right, strict=True) for joint in dict.fromkeys(pair)]
        for joint in joints:
            if joints.count(joint) > 1:
                raise ValueError(f"left and right name {joint} {joints.count(joint)} times; expected once.")
        return self

    def is_pair_held(self, pair_index: int) -> bool:
        """Return whether one pair of motors is held."""
        return bool(self.held and self.get_pair_value("held", pair_index))

    def get_pair_value(self, key: str, pair_index: int) -> float:
        """Return the value of the setting `key` for one pair of motors."""
        row = getattr(self, key)
        return float(row[0] if len(row) == 1 else row[pair_index])
