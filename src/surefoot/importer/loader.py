"""Detects whether a robot file is URDF or MJCF, and calls the reader for that format."""

import itertools
import re
from collections.abc import Mapping
from pathlib import Path
from xml.etree.ElementTree import Element

from surefoot.errors import RobotFileError
from surefoot.importer.kinematic_tree import Mechanism
from surefoot.importer.mjcf import read_mjcf
from surefoot.importer.repair_log import RepairLog
from surefoot.importer.urdf import read_urdf
from surefoot.importer.xacro_file import expand_xacro
from surefoot.importer.xml_file import parse_xml, validate_file_size

_READERS_BY_ROOT_TAG = {"robot": read_urdf, "mujoco": read_mjcf}
_XACRO_EXPRESSION = re.compile(r"\$\{|\$\((?!find )")  # the mesh loader resolves $(find package) without xacro


def _has_xacro_macros(root: Element) -> bool:
    if any(element.tag.startswith("xacro:") for element in root.iter()):
        return True
    elements = (element for parent in (*root.iter("link"), *root.iter("joint")) for element in parent.iter())
    return any(_XACRO_EXPRESSION.search(value) for element in elements for value in element.attrib.values())


def _rename_world_link(mechanism: Mechanism, repairs: RepairLog) -> None:
    """Rename a link called "world", as MuJoCo reserves that name."""
    used_names = {link.name for link in mechanism.links}
    for link in mechanism.links:
        if link.name == "world":
            candidates = (f"world_link{index or ''}" for index in itertools.count())
            link.name = next(name for name in candidates if name not in used_names)
            repairs.record("Renamed the link 'world'", link.name)


def read_mechanism(path: Path, repairs: RepairLog, xacro_arguments: Mapping[str, str] | None = None) -> Mechanism:
    """Return the robot in the URDF, xacro or MJCF file at `path`. Raise RobotFileError for any other content."""
    if not path.is_file():
        raise RobotFileError("is not a file. Give the path of the robot's URDF or MJCF file.")
    validate_file_size(path)
    root = parse_xml(path)
    if _has_xacro_macros(root):
        root = expand_xacro(path, xacro_arguments or {})
    elif xacro_arguments:
        raise RobotFileError(f"has no xacro macros, so the arguments {', '.join(xacro_arguments)} have no effect.")
    if root.tag not in _READERS_BY_ROOT_TAG:
        raise RobotFileError(f"has the root element <{root.tag}>. Convert it to URDF (<robot>) or MJCF (<mujoco>).")
    mechanism = _READERS_BY_ROOT_TAG[root.tag](path, root, repairs)
    _rename_world_link(mechanism, repairs)
    return mechanism
