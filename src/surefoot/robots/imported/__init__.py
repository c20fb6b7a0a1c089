"""Robots that a config's `[model]` and `[motors]` sections describe. Invalid settings raise `ValueError`."""

from surefoot.robots.imported.builder import ROBOT_NAME_PATTERN, build_imported_robot

__all__ = ["ROBOT_NAME_PATTERN", "build_imported_robot"]
