"""SK8O, the wheeled biped of the Czech Technical University in Prague."""

from surefoot.robots.sk8o.linkage import forward_kinematics, inverse_kinematics
from surefoot.robots.sk8o.model import balanced_pose
from surefoot.robots.sk8o.robot import SK8O

__all__ = ["SK8O", "balanced_pose", "forward_kinematics", "inverse_kinematics"]
