"""Action terms. Importing this package registers the built-in ones."""

from surefoot.controller.actions import ankle_feedback, gait, interpolation, leg_posture, lqr_feedback, network_output

__all__ = ["ankle_feedback", "gait", "interpolation", "leg_posture", "lqr_feedback", "network_output"]
