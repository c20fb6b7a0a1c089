"""The robot files of `documented_program`, under the names that it imports. That program does not change."""

import robot_fixtures

WALKER_KG = robot_fixtures.QUADRUPED_MASS_KG
five_bar_mjcf = robot_fixtures.build_five_bar_mjcf
walker_urdf = robot_fixtures.build_quadruped_urdf
