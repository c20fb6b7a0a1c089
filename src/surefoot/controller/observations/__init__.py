"""Observation terms. Importing this package registers the built-in ones."""

from surefoot.controller.observations import (
    capture_point,
    command,
    exteroception,
    gait_clock,
    heading_hold,
    leg_odometry,
    proprioception,
)

__all__ = ["capture_point", "command", "exteroception", "gait_clock", "heading_hold", "leg_odometry", "proprioception"]
