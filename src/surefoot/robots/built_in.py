"""The table of built-in robots."""

from surefoot.robots.anymal import ANYMAL
from surefoot.robots.biped import GENERIC_BIPED
from surefoot.robots.segway import build_segway_robot
from surefoot.robots.sk8o import SK8O

SEGWAY = build_segway_robot(SK8O)
ROBOTS = {robot.name: robot for robot in (ANYMAL, GENERIC_BIPED, SEGWAY, SK8O)}
"""The built-in robots, by the name that a config's `robot` key gives."""
RESERVED_ROBOT_NAMES = ROBOTS.keys() - {GENERIC_BIPED.name}
"""The names that an imported robot cannot have. "biped" is free, as users' stored configs have it."""
