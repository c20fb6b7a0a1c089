"""Reads URDF attributes and records each access, so that all unread content can be reported as ignored."""

from collections.abc import Iterator
from xml.etree.ElementTree import Element

import numpy as np
from scipy.spatial.transform import Rotation

from surefoot.errors import RobotFileError
from surefoot.importer.geometry import Frame
from surefoot.importer.repair_log import RepairLog

_APPEARANCE_TAGS = ("visual", "material", "verbose")
# Labels and XML namespace declarations. They have no effect on the dynamics.
_LABEL_ATTRIBUTES = ("name", "reference", "xmlns", "xsi")
# These are reported without their content, which configures other programs.
_OPAQUE_TAGS = ("plugin", "sensor", "controller", "hardware", "state_interface")
_MAX_REPORTED_DEPTH = 5
_EXPECTED_FORMATS = {1: "a number", 3: "three numbers separated by spaces", 4: "four numbers separated by spaces"}


def _get_label(element: Element) -> str:
    return element.get("name") or element.get("reference") or ""


class UrdfDocument:
    """A parsed URDF file. In each method, `path` is an ElementTree path below `element`; the first match is read."""

    def __init__(self, root: Element, repairs: RepairLog) -> None:
        self.root, self.repairs = root, repairs
        self._parent_labels = {element: _get_label(parent) for parent in root for element in parent.iter()}
        self._read_attributes: dict[Element, set[str]] = {}
        self._skipped: set[Element] = set()
        self.version = self.read_text(root, ".", "version") or "1.0"

    def skip_element(self, element: Element) -> None:
        """Exclude `element` and its descendants from the report: it has no effect, or the caller reports it."""
        self._skipped.add(element)

    def read_text(self, element: Element, path: str, attribute: str) -> str:
        """Return the attribute's value, or "" if it is absent."""
        if (target := element.find(path)) is None:
            return ""
        self._read_attributes.setdefault(target, set()).add(attribute)
        return target.get(attribute, "")

    def read_numbers(self, element: Element, path: str, attribute: str, *default: float) -> np.ndarray:
        """Return as many numbers as `default` has. Only a joint limit may be infinite."""
        text = self.read_text(element, path, attribute)
        if not text.strip():
            return np.array(default, float)
        try:
            values = np.array(text.split(), float)
        except ValueError:
            values = np.zeros(0)
        is_valid = ~np.isnan(values) if path in ("limit", "safety_controller") else np.isfinite(values)
        if len(values) != len(default) or not is_valid.all():
            tag = element.tag if path == "." else path
            raise RobotFileError(
                f'has {attribute}="{text}" in the {tag} of {self._parent_labels[element]}; '
                f"expected {_EXPECTED_FORMATS[len(default)]}, with a decimal point."
            )
        return values

    def read_number(self, element: Element, path: str, attribute: str, default: float = 0.0) -> float:
        """Return one number, or `default` if the attribute is absent."""
        return float(self.read_numbers(element, path, attribute, default)[0])

    def read_frame(self, element: Element, path: str = "origin") -> Frame:
        """Return the pose of an `<origin>`, whose rotation is `rpy` or `quat_xyzw`."""
        position_m, label = self.read_numbers(element, path, "xyz", 0, 0, 0), self._parent_labels[element]
        if not self.read_text(element, path, "quat_xyzw").strip():
            rotation = Rotation.from_euler("xyz", self.read_numbers(element, path, "rpy", 0, 0, 0))
            return Frame(position_m, rotation.as_matrix())
        if self.read_text(element, path, "rpy").strip():
            raise RobotFileError(f"has both rpy and quat_xyzw in an origin of {label}. Remove one of them.")
        quaternion = self.read_numbers(element, path, "quat_xyzw", 0, 0, 0, 1)
        if not np.linalg.norm(quaternion):
            raise RobotFileError(f'has a quat_xyzw of zero length in an origin of {label}. The identity is "0 0 0 1".')
        if self.version == "1.0":
            self.repairs.record('Used quat_xyzw, which ROS ignores unless the file has <robot version="1.1">', label)
        return Frame(position_m, Rotation.from_quat(quaternion).as_matrix())

    def report_unread(self) -> None:
        """Report each element and attribute that was neither read nor skipped, apart from appearance and labels."""
        for element in self.root:
            for path in self._find_unread(element, []):
                self.repairs.record_ignored(element.tag, " ".join(path), _get_label(element))

    def _find_unread(self, element: Element, path: list[str]) -> Iterator[list[str]]:
        """Yield the path of each unread attribute or leaf. `path` has the tags below the top-level element."""
        if element in self._skipped or element.tag in _APPEARANCE_TAGS:
            return
        if element.tag.partition(":")[0] in _OPAQUE_TAGS or len(path) == _MAX_REPORTED_DEPTH:
            yield path
            return
        read_names = self._read_attributes.get(element, set())
        unread_names = [name for name in element.attrib if name not in read_names]
        unread_names = [name for name in unread_names if name.partition(":")[0] not in _LABEL_ATTRIBUTES]
        yield from (path if name == "value" else [*path, name] for name in unread_names)
        is_unreported_leaf = not (read_names or unread_names or len(element))
        is_empty_top_level_element = not (path or element.attrib or (element.text or "").strip())
        if is_unreported_leaf and not is_empty_top_level_element:
            yield path
        for child in element:
            yield from self._find_unread(child, [*path, child.tag])
