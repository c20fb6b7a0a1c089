"""Reads URDF. MuJoCo's URDF reader rejects many published files, and discards their speed limits."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from xml.etree.ElementTree import Element

from scipy.spatial.transform import Rotation

from surefoot.errors import RobotFileError
from surefoot.importer.geometry import IDENTITY_FRAME, Frame, Shape
from surefoot.importer.kinematic_tree import Joint, Link, Mechanism, validate_link_count
from surefoot.importer.meshes import MeshLoader, build_mesh_shape
from surefoot.importer.repair_log import RepairLog
from surefoot.importer.urdf_document import UrdfDocument
from surefoot.importer.urdf_joints import get_joint_type, read_couplings, read_joints

_SUPPORTED_VERSIONS = ("1.0", "1.1", "1.2")
# The world-fixed frames of ROS's REP 105, and other common names for them.
_WORLD_LINK_NAMES = ("world", "earth", "map", "odom", "ground", "floor")


def _read_shape(
    document: UrdfDocument, geometry: Element, frame: Frame, mesh_loader: MeshLoader, name: str
) -> Shape | None:
    """Return the shape of a child of `<geometry>`, or None if its type is unknown or its mesh is unavailable."""
    shape_type = geometry.tag
    if shape_type == "mesh":
        unit_scale = [1] if len(geometry.get("scale", "").split()) == 1 else [1, 1, 1]
        scale = document.read_numbers(geometry, ".", "scale", *unit_scale)
        points_m = mesh_loader.load_hull_m(document.read_text(geometry, ".", "filename"))
        return None if points_m is None else build_mesh_shape(points_m * scale, frame, name)
    if shape_type == "box":
        return Shape.from_primitive(shape_type, document.read_numbers(geometry, ".", "size", 0, 0, 0) / 2, frame, name)
    if shape_type not in ("sphere", "cylinder", "capsule"):
        return None
    radius_m = document.read_number(geometry, ".", "radius")
    half_length_m = 0.0 if shape_type == "sphere" else document.read_number(geometry, ".", "length") / 2
    cap_height_m = 0.0 if shape_type == "cylinder" else radius_m
    return Shape.from_primitive(shape_type, (radius_m, radius_m, half_length_m + cap_height_m), frame, name)


def _read_shapes(document: UrdfDocument, link: Element, tag: str, frame: Frame, mesh_loader: MeshLoader) -> list[Shape]:
    shapes, name = [], link.get("name", "")
    for element in link.findall(tag):
        shape_frame = frame.compose(document.read_frame(element))
        for geometry in element.findall("geometry/*"):
            shape = _read_shape(document, geometry, shape_frame, mesh_loader, name)
            if shape and shape.half_size_m.max() > 0:
                shapes.append(shape)
            elif shape and tag == "collision":
                document.repairs.record_ignored(geometry.tag, "with no size", name)
    return shapes


def _read_link(
    document: UrdfDocument,
    element: Element,
    parent: Link | None,
    joint: Joint | None,
    frame: Frame,
    mesh_loader: MeshLoader,
) -> Link:
    inertial_frame = frame.compose(document.read_frame(element, "inertial/origin"))
    inertia_kg_m2 = [
        [document.read_number(element, "inertial/inertia", f"i{min(row, column)}{max(row, column)}") for row in "xyz"]
        for column in "xyz"
    ]
    return Link(
        name=document.read_text(element, ".", "name"),
        parent=parent,
        origin_m=frame.origin_m,
        joint=joint,
        mass_kg=document.read_number(element, "inertial/mass", "value"),
        centre_of_mass_m=inertial_frame.origin_m,
        inertia_kg_m2=inertial_frame.axes @ inertia_kg_m2 @ inertial_frame.axes.T,
        shapes=_read_shapes(document, element, "collision", frame, mesh_loader),
        load_visual_shapes=partial(_read_shapes, document, element, "visual", frame, mesh_loader),
    )


def _get_link_name(joint: Element, tag: str) -> str:
    return next((element.get("link", "") for element in joint.findall(tag)), "")


def _validate_tree(links: Sequence[Element], joints: Sequence[Element]) -> str:
    """Return the name of the root link. Raise RobotFileError unless the joints form one tree."""
    names = [link.get("name", "") for link in links]
    children = [_get_link_name(joint, "child") for joint in joints]
    for tag, element_names in (("link", names), ("joint", [joint.get("name", "") for joint in joints])):
        for name, count in Counter(element_names).items():
            if count > 1 or not name:
                raise RobotFileError(f"has a {tag} whose name '{name}' is empty or duplicated. Use unique names.")
    for joint in joints:
        if missing := {_get_link_name(joint, "parent"), _get_link_name(joint, "child")} - {*names, "world"}:
            raise RobotFileError(
                f"connects {joint.get('name')} to the link '{min(missing)}', which is not defined. Add or rename it."
            )
    for name, count in Counter(children).items():
        if count > 1:
            raise RobotFileError(f"gives {name} two parents. URDF cannot express a kinematic loop; use MJCF.")
    if not joints:
        raise RobotFileError("has no joints. Pass the file that contains the complete robot.")
    roots = {_get_link_name(joint, "parent") for joint in joints} - set(children)
    if len(roots) != 1:
        root_names = f" ({', '.join(sorted(roots))})" if roots else ""
        raise RobotFileError(f"has {len(roots)} root links{root_names}; expected one tree of links and joints.")
    return roots.pop()


def _find_base(document: UrdfDocument, root: str, links: Mapping[str, Element], joints: Sequence[Element]) -> str:
    """Return the name of the robot's root link, below the joints that only position the robot in a scene."""

    def is_massless(name: str) -> bool:
        return not document.read_number(links[name], "inertial/mass", "value")

    child_joints: dict[str, list[Element]] = {name: [] for name in links}
    for joint in joints:
        child_joints[_get_link_name(joint, "parent")].append(joint)

    # A floating joint, or a fixed joint on a world link, starts a separate subtree.
    # The robot is the subtree with the most movable joints.
    movable_counts, pending = Counter({root: 0}), [(root, root)]
    while pending:
        name, subtree_root = pending.pop()
        for joint in child_joints[name]:
            child, joint_type = _get_link_name(joint, "child"), get_joint_type(joint)
            is_world = name.lower() in _WORLD_LINK_NAMES and (is_massless(name) or len(child_joints[name]) == 1)
            is_separate = joint_type == "floating" or (joint_type == "fixed" and is_world)
            child_root = child if is_separate else subtree_root
            movable_counts[child_root] += joint_type not in ("fixed", "floating")
            pending.append((child, child_root))
    base = name = movable_counts.most_common(1)[0][0]

    # Movable joints between massless links above the trunk emulate a floating joint.
    while is_massless(name) and len(child_joints[name]) == 1:
        joint = child_joints[name][0]
        name = _get_link_name(joint, "child")
        if get_joint_type(joint) != "fixed":
            base = name
    return base


def _apply_joint_position(joint: Joint, frame: Frame) -> Frame:
    """Return the child link's frame at the joint's reference position. `joint.axis` is in the base's frame."""
    if joint.type == "slide":
        return frame._replace(origin_m=frame.origin_m + joint.angle_rad * joint.axis)
    return frame._replace(axes=Rotation.from_rotvec(joint.angle_rad * joint.axis).as_matrix() @ frame.axes)


def read_urdf(path: Path, root: Element, repairs: RepairLog) -> Mechanism:
    """Return the robot in the URDF file at `path`, whose parsed root element is `root`."""
    link_elements, joint_elements = root.findall("link"), root.findall("joint")
    validate_link_count(max(len(link_elements), len(joint_elements)))
    document, mesh_loader = UrdfDocument(root, repairs), MeshLoader(path.parent, repairs)
    if document.version not in _SUPPORTED_VERSIONS:
        repairs.record(f"Read an unknown URDF version as {_SUPPORTED_VERSIONS[-1]}", document.version)
    links = {"world": Element("link", name="world")} | {link.get("name", ""): link for link in link_elements}
    base = _find_base(document, _validate_tree(link_elements, joint_elements), links, joint_elements)
    joints = read_joints(document, joint_elements)
    mechanism = Mechanism(root.get("name", ""), [], couplings=read_couplings(document, joint_elements, joints))

    unused_elements = {*link_elements, *joint_elements}
    pending: list[tuple[str, Link | None, Joint | None, Frame]] = [(base, None, None, IDENTITY_FRAME)]
    while pending:
        name, parent, joint, frame = pending.pop()
        link = _read_link(document, links[name], parent, joint, frame, mesh_loader)
        mechanism.links.append(link)
        unused_elements.discard(links[name])
        for element in reversed(joint_elements):
            if _get_link_name(element, "parent") != name or get_joint_type(element) == "floating":
                continue
            unused_elements.remove(element)
            document.read_text(element, "parent", "link")
            child_frame = frame.compose(document.read_frame(element))
            if joint := joints.get(element.get("name", "")):
                joint.axis = child_frame.axes @ joint.axis
                child_frame = _apply_joint_position(joint, child_frame)
            pending.append((document.read_text(element, "child", "link"), link, joint, child_frame))

    for element in (*link_elements, *joint_elements):
        if element in unused_elements:
            document.skip_element(element)
            repairs.record("Removed links and joints that are not part of the robot", element.get("name", ""))
    document.report_unread()
    return mechanism
