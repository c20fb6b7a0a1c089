"""The specification of a command element, which training, evaluation, the runtime and the viewer all follow."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, Self

type TimeoutBehaviour = Literal["neutral", "hold"]


@dataclass(frozen=True, kw_only=True)
class CommandSpec:
    """One element of the command vector."""

    name: str
    unit: str
    mirror_sign: int
    """The factor, 1 or -1, on the element when left and right are swapped."""
    neutral_value: float | None
    """The value for a robot at rest. None means the midpoint of the trained range."""
    on_timeout: TimeoutBehaviour
    """Whether the runtime ramps the element to its neutral value or holds it when the command source is lost."""

    def get_neutral_value(self, low: float, high: float) -> float:
        """Return the value for a robot at rest, given the trained range."""
        return (low + high) / 2 if self.neutral_value is None else self.neutral_value

    def to_metadata(self) -> dict[str, Any]:
        """Return its entry in the `commands` list of a controller file's metadata."""
        return {
            "name": self.name,
            "unit": self.unit,
            "mirror_sign": self.mirror_sign,
            "neutral_value": self.neutral_value,
            "on_timeout": self.on_timeout,
        }

    @classmethod
    def from_metadata(cls, entry: Mapping[str, Any]) -> Self:
        """Parse the result of `to_metadata`. Keys that a later release added are ignored."""
        neutral_value = entry["neutral_value"]
        if entry["on_timeout"] not in ("neutral", "hold"):
            raise ValueError(f"on_timeout = {entry['on_timeout']!r}: expected 'neutral' or 'hold'.")
        return cls(
            name=entry["name"],
            unit=entry["unit"],
            mirror_sign=int(entry["mirror_sign"]),
            neutral_value=None if neutral_value is None else float(neutral_value),
            on_timeout=entry["on_timeout"],
        )


FORWARD_VELOCITY = CommandSpec(
    name="forward_velocity", unit="m/s", mirror_sign=1, neutral_value=0.0, on_timeout="neutral"
)
SIDEWAYS_VELOCITY = CommandSpec(
    name="sideways_velocity", unit="m/s", mirror_sign=-1, neutral_value=0.0, on_timeout="neutral"
)
YAW_RATE = CommandSpec(name="yaw_rate", unit="rad/s", mirror_sign=-1, neutral_value=0.0, on_timeout="neutral")
HEIGHT = CommandSpec(name="height", unit="m", mirror_sign=1, neutral_value=None, on_timeout="hold")

VELOCITY_COMMANDS = (FORWARD_VELOCITY, SIDEWAYS_VELOCITY, YAW_RATE)
"""The commands that move the robot over the ground, in the heading frame."""
BUILT_IN_COMMANDS = {spec.name: spec for spec in (*VELOCITY_COMMANDS, HEIGHT)}
