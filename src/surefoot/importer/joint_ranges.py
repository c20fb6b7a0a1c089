"""Combines the position limits that a file states for a joint, and validates their units."""

from collections.abc import Sequence

import numpy as np

from surefoot.errors import RobotFileError
from surefoot.importer.kinematic_tree import Joint
from surefoot.importer.repair_log import RepairLog

UNLIMITED = (-np.inf, np.inf)

# Published files use up to two revolutions, in radians, for a joint without position limits.
_MAX_RADIANS, _MAX_DEGREES = 4.01 * np.pi, 360.0


def narrow_range(joint: Joint, range_rad: tuple[float, float], source: str, repairs: RepairLog) -> None:
    """Intersect the joint's range with `range_rad`. `source` names the element that states it."""
    lower_rad, upper_rad = joint.range_rad or UNLIMITED
    narrowed_rad = max(lower_rad, range_rad[0]), min(upper_rad, range_rad[1])
    if narrowed_rad[0] > narrowed_rad[1]:
        raise RobotFileError(
            f"gives {joint.name} a {source} of {range_rad[0]:g} to {range_rad[1]:g} rad, which has no angle in common "
            f"with its range of {lower_rad:g} to {upper_rad:g} rad. Correct one of them."
        )
    if not np.allclose(narrowed_rad, (lower_rad, upper_rad), atol=1e-9):
        joint.range_rad = narrowed_rad
        repairs.record(
            f"Narrowed joint ranges to the {source}", f"{joint.name} ({narrowed_rad[0]:g} to {narrowed_rad[1]:g} rad)"
        )


def reject_degrees(joint: Joint) -> None:
    """Raise RobotFileError if a limit is too large for radians, and plausible in degrees."""
    lower, upper = joint.range_rad or (0, 0)
    if _MAX_RADIANS < max(abs(lower), abs(upper)) <= _MAX_DEGREES:
        raise RobotFileError(
            f"limits {joint.name} to {lower:g} to {upper:g} rad, which looks like degrees. "
            f"Use radians: {np.radians(lower):.4g} to {np.radians(upper):.4g}."
        )


def validate_leg_ranges(joints: Sequence[Joint], repairs: RepairLog) -> None:
    """Reject limits in the wrong unit, and remove placeholder limits. `joints` excludes wheels."""
    limited_joints = [(joint, joint.range_rad) for joint in joints if joint.range_rad]
    for joint, (lower_rad, upper_rad) in limited_joints:
        reject_degrees(joint)
        if lower_rad < -_MAX_DEGREES and upper_rad > _MAX_DEGREES:
            joint.range_rad = None
            repairs.record("Treated joints with missing or placeholder limits as continuous", joint.name)
        elif upper_rad - lower_rad > _MAX_DEGREES:
            is_lower_stated = abs(lower_rad) < abs(upper_rad)
            lower_rad = lower_rad if is_lower_stated else upper_rad - 2 * np.pi
            joint.range_rad = lower_rad, lower_rad + 2 * np.pi
            repairs.record("Limited joints with only one limit to one revolution", joint.name)
        elif max(-lower_rad, upper_rad) > _MAX_RADIANS / 2:
            repairs.record(
                "Read limits of over one revolution as radians; correct them if they are degrees", joint.name
            )
    if limited_joints and all(
        np.degrees(np.abs(range_rad)).max() < _MAX_RADIANS / 2 for _, range_rad in limited_joints
    ):
        joint, range_rad = limited_joints[0]
        lower_deg, upper_deg = np.degrees(range_rad)
        raise RobotFileError(
            f"limits every leg joint to a few degrees, {joint.name} to {lower_deg:.3g} to {upper_deg:.3g}. "
            'If the numbers are radians, an MJCF file needs <compiler angle="radian"/>.'
        )
