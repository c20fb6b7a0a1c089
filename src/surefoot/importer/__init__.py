"""Converts a URDF or MJCF file into a Surefoot config and a simplified MJCF model.

`robot_import` is the entry point, `pipeline` lists the steps, and `morphology_table` holds all that depends on the
robot's morphology. The message of a `RobotFileError` raised in this package starts with a verb ("has no joints"),
and `import_robot` prefixes it with the file's path.
"""
