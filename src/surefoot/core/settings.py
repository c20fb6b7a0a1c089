"""The base of every config section. Each package declares its own section beside the code that reads it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, Strict


class Settings(BaseModel):
    """Immutable, with no unknown keys. A field's docstring is its comment in `surefoot show`."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, strict=True, allow_inf_nan=False, use_attribute_docstrings=True
    )


@dataclass(frozen=True)
class Requires:
    """A condition without which a setting has no effect. It goes in the field's `Annotated` metadata.

    `predicate` takes a `config.applicability.ConfigContext`. `cause` and `remedy` complete the error for a change to
    the setting while the predicate is false, and `{robot}` in them stands for the robot's name.
    """

    predicate: Callable[[Any], object]
    cause: str
    remedy: str = ""


def require_signal(name: str, remedy: str) -> Requires:
    """Return the condition that the controller reads the sensor signal `name`."""
    return Requires(lambda context: name in context.signals, f"the controller does not read `{name}`", remedy)


NEEDS_JOINT_POSITION = require_signal("joint_position", 'Set controller.observation = "sensors"')
NEEDS_JOINT_VELOCITY = require_signal("joint_velocity", 'Set motors.type = "pd"')
NEEDS_LEARNER = Requires(
    lambda context: context.trains_network, 'training.learner is "lqr", which has no network', "Choose another learner"
)
NEEDS_POSITION_MOTORS = Requires(
    lambda context: context.robot.is_position_controlled.any(), "every motor of {robot} takes a torque in this config"
)
NEEDS_WHEELS = Requires(lambda context: context.robot.morphology.wheel_count, "{robot} has no wheels")
NEEDS_SOLES = Requires(lambda context: context.robot.soles, "{robot} has no soles")
NEEDS_ODOMETRY = Requires(lambda context: context.gait.odometry, "gait.odometry is false", "Set gait.odometry = true")
NEEDS_RIGID_BODY = Requires(
    lambda context: context.robot.morphology.is_rigid_body, "the Segway model has no roll, vertical motion or contact"
)
NEEDS_LEG_LENGTH = Requires(
    lambda context: context.robot.morphology.has_height_control,
    '{robot} has no wheel legs, or controller.hips is "locked"',
)


def _validate_range(bounds: tuple[float, float]) -> tuple[float, float]:
    if bounds[0] > bounds[1]:
        raise ValueError("a range is [low, high], with low at most high")
    return bounds


def _convert_integral_float(value: object) -> object:
    return int(value) if isinstance(value, float) and value.is_integer() else value


# Not strict, so that TOML's arrays become tuples.
type Range[Bound] = Annotated[tuple[Bound, Bound], Strict(False), AfterValidator(_validate_range)]
LayerWidths = Annotated[
    tuple[Annotated[int, Field(ge=2, le=2048, multiple_of=2)], ...], Strict(False), Field(min_length=1, max_length=8)
]
Count = Annotated[int, BeforeValidator(_convert_integral_float)]
"""An integer that may be written as a float, such as 2e6."""
NonNegative = Annotated[float, Field(ge=0)]
Probability = Annotated[float, Field(ge=0, le=1)]
