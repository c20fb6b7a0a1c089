"""Loads an MJCF file with MuJoCo, within the size limits and without the assets that the import does not need."""

import contextlib
import math
import warnings
from collections.abc import Generator, Sequence
from pathlib import Path, PureWindowsPath
from xml.etree.ElementTree import Element

import mujoco
import numpy as np

from surefoot.errors import RobotFileError
from surefoot.importer.kinematic_tree import validate_link_count
from surefoot.importer.meshes import MAX_MESH_BYTES, MeshLoader
from surefoot.importer.repair_log import RepairLog
from surefoot.importer.xml_file import parse_xml, validate_file_size
from surefoot.physics.engines.mujoco_engine import disable_mujoco_logging

MIN_MASS_KG = 1e-9

_MIN_INERTIA_KG_M2, _DEFAULT_DENSITY_KG_M3 = 1e-14, 1000


@contextlib.contextmanager
def _translate_errors() -> Generator[None]:
    """Suppress MuJoCo's warnings, and raise its errors as RobotFileError."""
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except (ValueError, mujoco.FatalError) as error:
        raise RobotFileError(f"does not load in MuJoCo: {' '.join(str(error).split())}") from None


class _SourceFiles:
    """Follows `<include>` and `<model>`, to count links before MuJoCo expands them."""

    def __init__(self, path: Path, root: Element) -> None:
        self.model_directories = [path.parent]
        """The directories of the main file and of each attached model. Mesh paths are relative to them."""
        self._open_files = [path.resolve()]
        self._file_link_counts: dict[Path, int] = {}
        validate_link_count(self._count_file_links(root, path.parent))

    def _count_file_links(self, root: Element, directory: Path) -> int:
        validate_link_count(len(list(root.iter("body"))))
        try:
            return self._count_links(root, directory)
        except RecursionError:
            raise RobotFileError("nests its elements too deeply. Keep only the robot's moving parts.") from None

    def _count_referenced_links(self, file: Path, directory: Path) -> int:
        if file in self._open_files:
            raise RobotFileError(f"includes or attaches {file.name} within itself. Remove that reference.")
        if file not in self._file_link_counts:
            validate_file_size(file)
            try:
                root = parse_xml(file)
            except RobotFileError:
                return 0  # MuJoCo's parser is more lenient, and reports what it rejects
            self._open_files.append(file)
            self._file_link_counts[file] = self._count_file_links(root, directory)
            self._open_files.pop()
        return self._file_link_counts[file]

    def _count_links(self, element: Element, directory: Path) -> int:
        """Return a lower bound: an attachment, or a copy without bodies, counts as one link."""
        if element.tag in ("include", "model") and (file := directory / element.get("file", "")).is_file():
            if element.tag == "include":
                return self._count_referenced_links(file.resolve(), directory)
            if file.parent not in self.model_directories:
                self.model_directories.append(file.parent)
            validate_link_count(self._count_referenced_links(file.resolve(), file.parent))
            return 0
        link_count = int(element.tag in ("body", "attach"))
        for child in element:
            link_count += self._count_links(child, directory)
        if element.tag not in ("replicate", "composite", "flexcomp"):
            return link_count
        copy_counts = [int(count) for count in element.get("count", "").split() if count.isdecimal()]
        return max(link_count, 1) * math.prod(copy_counts)


def _is_loadable(file: Path, content_type: str) -> bool:
    """Return whether MuJoCo decodes this mesh file."""
    if not file.is_file() or file.stat().st_size > MAX_MESH_BYTES:
        return False
    probe = mujoco.MjSpec()
    probe.add_mesh(
        name="probe",
        file=str(file.absolute()),
        content_type=content_type,
        inertia=mujoco.mjtMeshInertia.mjMESH_INERTIA_SHELL,
    )
    try:
        with _translate_errors():
            probe.compile()
    except RobotFileError:
        return False
    return True


def _contributes_mass(geom: mujoco.MjsGeom) -> bool:
    body, mode = geom.parent, mujoco.mjtInertiaFromGeom(geom.parent.compiler.inertiafromgeom)
    first_group, last_group = body.compiler.inertiagrouprange
    is_automatic = mode == mode.mjINERTIAFROMGEOM_AUTO and not body.explicitinertial
    is_inferred = mode == mode.mjINERTIAFROMGEOM_TRUE or is_automatic
    has_mass = geom.density > 0 if math.isnan(geom.mass) else geom.mass > 0
    return body.name != "world" and is_inferred and has_mass and first_group <= geom.group <= last_group


def _replace_unloadable_meshes(spec: mujoco.MjSpec, directories: Sequence[Path], repairs: RepairLog) -> None:
    """Substitute the convex hull for each mesh that MuJoCo cannot load, or delete it if no reader can."""
    for mesh in list(spec.meshes):
        if not mesh.file:
            continue
        file = Path(mesh.compiler.meshdir, PureWindowsPath(mesh.file).name if spec.strippath else mesh.file)
        mesh_directories = [directory for directory in directories if (directory / file).is_file()]
        if any(_is_loadable(directory / file, mesh.content_type) for directory in mesh_directories):
            continue
        mesh.name = mesh.name or file.stem
        geoms = [geom for geom in spec.geoms if geom.meshname == mesh.name]
        dependent_body_names = [geom.parent.name or "a body" for geom in geoms if _contributes_mass(geom)]
        mesh_loader = MeshLoader((mesh_directories or directories)[0], repairs)
        if (points_m := mesh_loader.load_hull_m(mesh.file if "://" in mesh.file else file.as_posix())) is not None:
            mesh.file, mesh.uservert = "", points_m.ravel()
            repairs.record(
                "Computed inertia from the convex hull of a mesh that MuJoCo cannot load", *dependent_body_names
            )
            continue
        if dependent_body_names:
            raise RobotFileError(
                f"takes the mass of {dependent_body_names[0]} from {file}, which is missing, unreadable or too large."
            )
        for element in (*geoms, *(site for site in spec.sites if site.meshname == mesh.name), mesh):
            spec.delete(element)


def _delete_unused_elements(spec: mujoco.MjSpec, repairs: RepairLog) -> None:
    """Delete the elements that have no use in the import, and that may refer to missing files or geoms."""
    paired_names = {name for pair in spec.pairs for name in (pair.geomname1, pair.geomname2)}
    for geom in spec.geoms:
        if geom.name in paired_names and not (geom.contype or geom.conaffinity):
            geom.contype = geom.conaffinity = 1  # a <pair> makes it a collision shape
    for pair in spec.pairs:
        repairs.record_ignored("contact", "pair parameters", f"{pair.geomname1} with {pair.geomname2}")
    for sensor in spec.sensors:
        repairs.record_ignored("sensor", "", sensor.name)
    height_fields = [geom for geom in spec.geoms if geom.hfieldname]
    for geom in height_fields:
        repairs.record_ignored("geom", "hfield", geom.name or geom.hfieldname)
    for material in spec.materials:
        material.textures = [""] * len(material.textures)
    for light in spec.lights:
        light.texture = ""
    for element in (*spec.tuples, *spec.sensors, *spec.pairs, *height_fields, *spec.hfields, *spec.textures):
        spec.delete(element)
    for skin in spec.skins:
        spec.delete(skin)


def _defer_inertia_checks(spec: mujoco.MjSpec) -> None:
    """Let invalid inertias compile, as zero. `repair_links` replaces and reports them, as for URDF."""
    for body in spec.bodies:
        compiler = body.compiler
        compiler.boundmass = max(compiler.boundmass, MIN_MASS_KG)
        compiler.boundinertia = max(compiler.boundinertia, _MIN_INERTIA_KG_M2)
        if math.isnan(body.fullinertia[0]):
            moments_kg_m2, min_moment_kg_m2 = body.inertia, 0.0
        else:
            tensor_kg_m2 = body.fullinertia[[[0, 3, 4], [3, 1, 5], [4, 5, 2]]]
            moments_kg_m2, min_moment_kg_m2 = np.linalg.eigvalsh(tensor_kg_m2), _MIN_INERTIA_KG_M2
        violates_triangle_inequality = 2 * max(moments_kg_m2) > sum(moments_kg_m2) and not compiler.balanceinertia
        if violates_triangle_inequality or min(moments_kg_m2) < min_moment_kg_m2:
            body.fullinertia[0], body.inertia = np.nan, np.zeros(3)


def has_stated_mass(spec: mujoco.MjSpec) -> bool:
    """Return whether the file states any mass or density, and does not rely on MuJoCo's default density alone."""
    return (
        spec.compiler.settotalmass > 0
        or any(body.explicitinertial for body in spec.bodies)
        or any(geom.mass > 0 or geom.density not in (0, _DEFAULT_DENSITY_KG_M3) for geom in spec.geoms)
    )


def compile_mjcf(path: Path, root: Element, repairs: RepairLog) -> tuple[mujoco.MjSpec, mujoco.MjModel]:
    """Return the specification and the compiled model of the file at `path`, whose parsed root element is `root`."""
    sources = _SourceFiles(path, root)
    disable_mujoco_logging()
    with _translate_errors():
        # MuJoCo selects the parser by the suffix, and reads only .xml as MJCF.
        xml_path = path.with_suffix(".xml")
        spec = mujoco.MjSpec.from_file(str(xml_path), {xml_path.name: path.read_bytes()})
    validate_link_count(len(spec.bodies))
    _delete_unused_elements(spec, repairs)
    _replace_unloadable_meshes(spec, sources.model_directories, repairs)
    _defer_inertia_checks(spec)
    spec.compiler.fusestatic = spec.compiler.discardvisual = False
    with _translate_errors():
        return spec, spec.compile()
