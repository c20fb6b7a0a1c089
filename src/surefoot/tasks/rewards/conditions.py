"""Conditions without which a reward term has no effect, for the terms of more than one module."""

from surefoot.core.settings import Requires

NEEDS_LEG_MOTORS = Requires(lambda context: context.robot.leg_motor_indices, "{robot} has no leg motors")
NEEDS_UNLOCKED_LEGS = Requires(lambda context: context.controller.hips != "locked", 'controller.hips is "locked"')
