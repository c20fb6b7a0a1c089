"""The `[vision]` config section."""

from typing import Annotated, Literal

from pydantic import Field

from surefoot.core.settings import NonNegative, Range, Requires, Settings

_NEEDS_RAYS = Requires(lambda context: context.active_vision, 'vision.layout is "none"', "Choose another vision.layout")
_NEEDS_GRID = Requires(
    lambda context: context.vision.layout in ("grid", "both"), "vision.layout has no grid", 'Set it to "grid" or "both"'
)
_NEEDS_FAN = Requires(
    lambda context: context.vision.layout in ("fan", "both"), "vision.layout has no fan", 'Set it to "fan" or "both"'
)
_NEEDS_COLUMNS = Requires(lambda context: context.vision.columns > 1, "vision.columns is 1", "Increase vision.columns")


class VisionSettings(Settings):
    """Ray-cast terrain sensors. The rays hit only the terrain, never the robot."""

    layout: Literal["grid", "fan", "both", "none"] = "grid"
    """A "grid" of vertical rays under and ahead of the base (a height scan); a forward "fan"; "both"; or "none"."""
    reading: Annotated[Literal["heights", "fractions"], _NEEDS_RAYS] = "heights"
    """The network observes the "heights" of the hit points, or their distances as "fractions" of the ray length."""
    encoder: Annotated[Literal["mlp", "cnn"], _NEEDS_RAYS] = "mlp"
    """With "cnn", the readings pass through two convolutions before they join the other observations."""
    rows: Annotated[int, _NEEDS_RAYS] = Field(default=15, ge=3, le=64)
    """Number of rows of rays, from near to far."""
    columns: Annotated[int, _NEEDS_RAYS] = Field(default=5, ge=1, le=64)
    """Number of columns of rays, from right to left."""
    ahead_m: Annotated[Range[Annotated[float, Field(ge=-5, le=5)]], _NEEDS_GRID] = (-0.6, 0.8)
    """Forward offsets of the grid's first and last row from the base origin."""
    width_m: Annotated[float, _NEEDS_GRID, _NEEDS_COLUMNS] = Field(default=0.6, gt=0, le=10)
    """Distance between the grid's outer columns."""
    fan_down_deg: Annotated[Range[Annotated[float, Field(ge=-45, le=90)]], _NEEDS_FAN] = (20.0, 80.0)
    """Angles of the fan's highest and lowest row below the body's x axis."""
    fan_width_deg: Annotated[float, _NEEDS_FAN, _NEEDS_COLUMNS] = Field(default=60.0, gt=0, le=180)
    """Angle between the fan's outer columns."""
    noise_m: Annotated[NonNegative, _NEEDS_RAYS] = 0.01
    """Standard deviation of each reading's noise."""
    offset_m: Annotated[NonNegative, _NEEDS_RAYS] = 0.02
    """Maximum bias, which is common to all readings and sampled once for each episode."""
    dropout: Annotated[float, _NEEDS_RAYS] = Field(default=0.02, ge=0, le=0.9)
    """Probability that a reading is missing."""
