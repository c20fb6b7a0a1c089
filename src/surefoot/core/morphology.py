"""The types of robot, and the capability flags that code tests instead of counting feet or wheels."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self


@dataclass(frozen=True, kw_only=True)
class Morphology:
    """A type of robot. A layer whose behaviour differs by type has one table, keyed by `name`."""

    name: str
    has_gait: bool
    """It moves by stepping, so a gait clock applies."""
    requires_balance: bool
    """It falls without active control, so it must be upright before its controller is armed."""
    wheel_count: int
    has_height_control: bool
    """Its legs set a commanded hip-to-axle distance."""
    is_rigid_body: bool = True
    """False for a reduced model, which has no roll, vertical motion or contact, and whose sensors are its state."""

    @property
    def balances_on_wheels(self) -> bool:
        """Whether it is an inverted pendulum on a left and a right wheel."""
        return self.requires_balance and self.wheel_count > 0

    @property
    def balances_on_feet(self) -> bool:
        """Whether it stays upright by stepping with a left and a right foot."""
        return self.requires_balance and self.has_gait

    def to_metadata(self) -> dict[str, Any]:
        """Return the `morphology` entry of a controller file's metadata."""
        return {
            "name": self.name,
            "has_gait": self.has_gait,
            "requires_balance": self.requires_balance,
            "wheel_count": self.wheel_count,
            "has_height_control": self.has_height_control,
            "is_rigid_body": self.is_rigid_body,
        }

    @classmethod
    def from_metadata(cls, entry: Mapping[str, Any]) -> Self:
        """Parse the result of `to_metadata`. `name` may be one that only a later release defines."""
        return cls(
            name=entry["name"],
            has_gait=bool(entry["has_gait"]),
            requires_balance=bool(entry["requires_balance"]),
            wheel_count=int(entry["wheel_count"]),
            has_height_control=bool(entry["has_height_control"]),
            is_rigid_body=bool(entry["is_rigid_body"]),
        )


QUADRUPED = Morphology(name="quadruped", has_gait=True, requires_balance=False, wheel_count=0, has_height_control=False)
HEXAPOD = Morphology(name="hexapod", has_gait=True, requires_balance=False, wheel_count=0, has_height_control=False)
WHEELED_QUADRUPED = Morphology(
    name="wheeled_quadruped", has_gait=True, requires_balance=False, wheel_count=4, has_height_control=False
)
"""It rolls forward, and steps to move sideways or to turn."""
BIPED = Morphology(name="biped", has_gait=True, requires_balance=True, wheel_count=0, has_height_control=False)
"""Two legs with ankles and soles, with or without arms and a waist."""
POINT_FOOT_BIPED = Morphology(
    name="point_foot_biped", has_gait=True, requires_balance=True, wheel_count=0, has_height_control=False
)
"""Two legs without ankles. It must step in place at zero command."""
WHEELED_BIPED = Morphology(
    name="wheeled_biped", has_gait=False, requires_balance=True, wheel_count=2, has_height_control=True
)
"""Two legs that end in wheels, such as SK8O's. With the legs locked it keeps this name, without height control."""
WHEELED_PENDULUM = Morphology(
    name="wheeled_pendulum", has_gait=False, requires_balance=True, wheel_count=2, has_height_control=False
)
"""A rigid body on two wheels, without legs."""
SEGWAY_MODEL = Morphology(
    name="segway_model",
    has_gait=False,
    requires_balance=True,
    wheel_count=2,
    has_height_control=False,
    is_rigid_body=False,
)
"""The equations of motion of a wheeled inverted pendulum."""

WALKING_MORPHOLOGIES = (QUADRUPED, HEXAPOD, WHEELED_QUADRUPED, BIPED, POINT_FOOT_BIPED)
MORPHOLOGIES = {
    morphology.name: morphology for morphology in (*WALKING_MORPHOLOGIES, WHEELED_BIPED, WHEELED_PENDULUM, SEGWAY_MODEL)
}
