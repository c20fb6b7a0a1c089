"""Robot specifications, their kinematics, and the built-in robots."""

from surefoot.robots.anymal import ANYMAL
from surefoot.robots.built_in import ROBOTS, SEGWAY
from surefoot.robots.sk8o import SK8O
from surefoot.robots.spec import Foot, Motor, Pose, Robot, WheelLegs

__all__ = ["ANYMAL", "ROBOTS", "SEGWAY", "SK8O", "Foot", "Motor", "Pose", "Robot", "WheelLegs"]
