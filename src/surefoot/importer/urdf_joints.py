"""Reads a URDF joint: its axis, dynamics and mimic, and its limits from each element that can state them."""

from collections.abc import Mapping, Sequence
from xml.etree.ElementTree import Element

import numpy as np
from numpy.polynomial import Polynomial

from surefoot.errors import RobotFileError
from surefoot.importer.joint_ranges import UNLIMITED, narrow_range, reject_degrees
from surefoot.importer.kinematic_tree import Joint, JointCoupling
from surefoot.importer.urdf_document import UrdfDocument

_JOINT_TYPES = {
    "revolute": "hinge",
    "continuous": "hinge",
    "prismatic": "slide",
    "spherical": "ball",
    "planar": "planar",
}
_MOTION_TAGS = ("axis", "limit", "dynamics", "safety_controller", "calibration", "mimic")
_PYBULLET_UNLIMITED = (0.0, -1.0)


def get_joint_type(element: Element) -> str:
    """Return the joint's `type` attribute in lower case."""
    return element.get("type", "").strip().lower()


def _read_range(document: UrdfDocument, element: Element, joint: Joint) -> None:
    lower, upper = (document.read_number(element, "limit", bound) for bound in ("lower", "upper"))
    is_stated = any(document.read_text(element, "limit", bound).strip() for bound in ("lower", "upper"))
    # The SolidWorks exporter writes zero for all four attributes of a <limit> that the user left empty.
    is_placeholder = not any((lower, upper, joint.limit_nm, joint.speed_rad_s))
    if not is_stated or is_placeholder or (lower, upper) == _PYBULLET_UNLIMITED:
        document.repairs.record("Treated joints with missing or placeholder limits as continuous", joint.name)
    elif lower > upper or lower == np.inf or upper == -np.inf:
        raise RobotFileError(f'limits {joint.name} to lower="{lower:g}" upper="{upper:g}"; expected lower <= upper.')
    else:
        joint.range_rad = lower, upper
    if joint.type == "hinge":
        soft_lower = document.read_number(element, "safety_controller", "soft_lower_limit", -np.inf)
        soft_upper = document.read_number(element, "safety_controller", "soft_upper_limit", np.inf)
        if soft_lower or soft_upper:  # two zeros are URDF's defaults
            narrow_range(joint, (soft_lower, soft_upper), "safety_controller soft limit", document.repairs)


def _read_command_range(document: UrdfDocument, interface: Element, joint_name: str) -> tuple[float, float]:
    bounds = list(UNLIMITED)
    for index, name in enumerate(("min", "max")):
        if (parameter := interface.find(f"param[@name='{name}']")) is None:
            continue
        try:
            bounds[index] = float(parameter.text or "")
        except ValueError:
            continue  # the summary reports this <param> as ignored
        document.skip_element(parameter)
    if not bounds[0] < bounds[1]:
        raise RobotFileError(
            f"gives {joint_name} a ros2_control {interface.get('name')} command of min {bounds[0]:g} and "
            f"max {bounds[1]:g}; expected min < max."
        )
    return bounds[0], bounds[1]


def _read_command_limits(document: UrdfDocument, control: Element, joint: Joint, has_position_limits: bool) -> None:
    """Apply the `min` and `max` of each command interface in `control`, a `<joint>` of `<ros2_control>`."""
    for interface in control.findall("command_interface"):
        name = document.read_text(interface, ".", "name")
        if any(document.read_text(parent, "limits", "enable").lower() == "false" for parent in (control, interface)):
            continue
        if name == "position" and has_position_limits:
            range_rad = _read_command_range(document, interface, joint.name)
            narrow_range(joint, range_rad, "ros2_control position limit", document.repairs)
        elif field := {"velocity": "speed_rad_s", "effort": "limit_nm"}.get(name):
            lower, upper = _read_command_range(document, interface, joint.name)
            limit = min((abs(bound) for bound in (lower, upper) if bound), default=np.inf)
            if limit < (getattr(joint, field) or np.inf):
                setattr(joint, field, limit)
                document.repairs.record(f"Lowered {name} limits to those of ros2_control", f"{joint.name} ({limit:g})")


def _read_joint(document: UrdfDocument, element: Element, controls: Sequence[Element]) -> Joint:
    name, joint_type = element.get("name", ""), get_joint_type(element)
    axis = document.read_numbers(element, "axis", "xyz", 1, 0, 0)
    if joint_type not in _JOINT_TYPES or not np.linalg.norm(axis):
        raise RobotFileError(f"has the joint {name} with no axis, or of the unknown type '{joint_type}'. Correct it.")
    damping, friction = (document.read_number(element, "dynamics", key) for key in ("damping", "friction"))
    if min(damping, friction) < 0:
        document.repairs.record("Used the magnitude of negative damping or friction", name)
    joint = Joint(
        name=name,
        type=_JOINT_TYPES[joint_type],
        axis=axis / np.linalg.norm(axis),
        damping_nm_s=abs(damping),
        friction_nm=abs(friction),
        limit_nm=max(document.read_number(element, "limit", "effort"), 0) or None,
        speed_rad_s=max(document.read_number(element, "limit", "velocity"), 0) or None,
    )
    if joint_type in ("revolute", "prismatic"):
        _read_range(document, element, joint)
    for control in controls:
        if control.get("name") == name and joint.type == "hinge":
            _read_command_limits(document, control, joint, has_position_limits=joint_type == "revolute")
    joint.angle_rad = float(np.clip(0, *(joint.range_rad or UNLIMITED)))
    if joint.type == "hinge" and joint.angle_rad:  # limits in degrees would set a wrong reference pose
        reject_degrees(joint)
    return joint


def read_joints(document: UrdfDocument, elements: Sequence[Element]) -> dict[str, Joint]:
    """Return the movable joints by name, each with its axis in its own frame."""
    joints, controls = {}, document.root.findall("ros2_control/joint")
    for element in elements:
        document.read_text(element, ".", "type")
        if get_joint_type(element) in ("fixed", "floating"):
            for child in element:
                if child.tag in _MOTION_TAGS:
                    document.skip_element(child)
        else:
            joints[element.get("name", "")] = _read_joint(document, element, controls)
    return joints


def read_couplings(
    document: UrdfDocument, elements: Sequence[Element], joints: Mapping[str, Joint]
) -> list[JointCoupling]:
    """Return each `<mimic>`, and set its joint's reference angle from the leader's. A fixed leader's name is ""."""
    names, couplings = [element.get("name") for element in elements], {}
    for element in elements:
        follower = element.get("name", "")
        if follower not in joints or element.find("mimic") is None:
            continue
        leader = document.read_text(element, "mimic", "joint")
        if leader not in names:
            raise RobotFileError(f"has {follower} mimic the joint '{leader}', which is not defined. Correct the name.")
        offset = document.read_number(element, "mimic", "offset")
        multiplier = document.read_number(element, "mimic", "multiplier", 1)
        couplings[follower] = JointCoupling(
            follower, leader if leader in joints else "", Polynomial([offset, multiplier])
        )
    pending = dict(couplings)
    while pending:
        ready = [coupling for coupling in pending.values() if coupling.leader not in pending]
        if not ready:
            raise RobotFileError(
                f"has a cycle of mimic joints: {', '.join(pending)}. Remove the actuated joint's mimic."
            )
        for follower, leader, polynomial in ready:
            joints[follower].angle_rad = float(polynomial(joints[leader].angle_rad if leader else 0.0))
            del pending[follower]
    return list(couplings.values())
