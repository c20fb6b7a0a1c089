"""The [requirements] section: the user's pass criteria for evaluation."""

from typing import Annotated

from pydantic import Field

from surefoot.core.settings import Settings

_Magnitude = Annotated[float, Field(gt=0)] | None
_Percent = Annotated[float, Field(ge=0, le=100)] | None


class Requirements(Settings):
    """Criteria that `surefoot eval` checks. Training does not read them, so they may be edited at any time."""

    push_m_s: _Magnitude = None
    """The push that the robot must survive, as impulse divided by mass."""
    latency_s: _Magnitude = None
    """The latency that it must survive."""
    latency_jitter_s: _Magnitude = None
    """The maximum random variation of the latency that it must survive."""
    dropped_percent: _Percent = None
    """The percentage of dropped sensor readings that it must survive."""
    payload_kg: _Magnitude = None
    """The payload that it must carry."""
    centre_of_mass_m: _Magnitude = None
    """The horizontal offset of the base's centre of mass that it must survive."""
    tilt_bias_rad: _Magnitude = None
    """The attitude measurement bias that it must survive."""
    gyro_bias_rad_s: _Magnitude = None
    """The gyro bias that it must survive."""
    slope_deg: _Magnitude = None
    """The slope that it must survive."""
    step_m_s: _Magnitude = None
    """The step in the forward velocity command that it must follow."""
    friction: _Magnitude = None
    """The lowest ground friction coefficient that it must survive."""
    motor_strength_percent: _Percent = None
    """The lowest percentage of the nominal motor torque that it must survive."""
    falls_percent: _Percent = None
    """The maximum percentage of episodes that end in a fall."""
    self_collision_percent: _Percent = None
    """The maximum percentage of episodes with a self-collision."""
    rms_torque_percent: _Percent = None
    """The maximum RMS torque of any motor, as a percentage of its limit."""
    saturation_percent: _Percent = None
    """The maximum percentage of the time for which any motor is saturated."""
    torque_jitter_percent: _Percent = None
    """The maximum mean torque change of any motor in 20 ms, as a percentage of its limit."""
    upright_minutes: Annotated[float, Field(gt=0, le=10)] | None = None
    """The minimum time without a fall in the ten-minute endurance test."""

    @property
    def specified_values(self) -> dict[str, float]:
        """The requirements that are set, by key."""
        return self.model_dump(exclude_none=True)
