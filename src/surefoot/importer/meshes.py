"""Resolves the mesh paths of a robot file, and reads the convex hull of each mesh."""

import logging
import os
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import numpy as np

from surefoot.importer.convex import compute_hull_vertices_m
from surefoot.importer.geometry import Frame, Shape
from surefoot.importer.repair_log import RepairLog

MAX_MESH_BYTES = 100 * 10**6

_PACKAGE_PREFIX = re.compile(r"(?:file://)?(?:package://|model://|\$\(find +([^)]*)\))")
_MAX_PRINCIPAL_VOLUME_RATIO = 0.8


def _get_path_variable(name: str) -> list[Path]:
    return [Path(entry) for entry in os.environ.get(name, "").split(os.pathsep)]


def list_package_roots(directory: Path) -> list[Path]:
    """Return the directories that may contain a ROS package that a file in `directory` refers to."""
    share_directories = [path / "share" for path in _get_path_variable("AMENT_PREFIX_PATH")]
    return [directory, *directory.parents, *_get_path_variable("ROS_PACKAGE_PATH"), *share_directories]


def _generate_candidate_paths(uri: str, directory: Path) -> Iterator[Path]:
    """Yield the paths at which ROS would find the mesh, then paths near `directory` that end like `uri`."""
    uri = uri.strip().replace("\\", "/")
    if prefix := _PACKAGE_PREFIX.match(uri):
        uri = (prefix[1] or "") + uri[prefix.end() :]
        yield from (root / uri for root in list_package_roots(directory))
    uri = uri.removeprefix("file://")
    yield directory / uri
    # The package directory may have been renamed, or the path may be from another machine.
    parts = PurePosixPath(uri).parts
    for start_index in range(len(parts)):
        trailing_parts, roots = parts[start_index:], [directory, directory.parent]
        if len(trailing_parts) > 1:
            roots.append(directory.parent.parent)
        for root in roots:
            yield root.joinpath(*trailing_parts)
            yield root.joinpath("meshes", *trailing_parts)


def _find_mesh_file(uri: str, directory: Path) -> Path | None:
    """Return the first candidate path that exists, with its suffix in any case."""
    paths = (
        path.parent / (path.stem + suffix)
        for path in _generate_candidate_paths(uri, directory.resolve())
        for suffix in (path.suffix, path.suffix.lower(), path.suffix.upper())
    )
    return next((path for path in paths if os.path.isfile(path)), None)  # noqa: PTH113 - accepts invalid paths


def build_mesh_shape(local_points_m: np.ndarray, frame: Frame, name: str) -> Shape:
    """Return a mesh shape with the axes of `frame`, or with its principal axes if their bounding box is smaller."""
    points_m = frame.transform_points(local_points_m)
    principal_axes = np.linalg.eigh(np.cov(points_m.T))[1]
    frame_aligned = Shape("mesh", points_m, frame.axes, name)
    principal_aligned = Shape("mesh", points_m, principal_axes * np.linalg.det(principal_axes), name)
    if principal_aligned.half_size_m.prod() < _MAX_PRINCIPAL_VOLUME_RATIO * frame_aligned.half_size_m.prod():
        return principal_aligned
    return frame_aligned


class MeshLoader:
    """Loads and caches the convex hulls of the meshes that a robot file in `directory` refers to."""

    def __init__(self, directory: Path, repairs: RepairLog) -> None:
        self._directory, self._repairs = directory, repairs
        self._hulls_m: dict[str, np.ndarray | None] = {}

    def load_hull_m(self, uri: str) -> np.ndarray | None:
        """Return the hull's vertices with shape (vertices, 3). If the mesh is unusable, record why and return None."""
        if uri not in self._hulls_m:
            self._hulls_m[uri] = self._read_hull_m(uri)
        return self._hulls_m[uri]

    def _read_hull_m(self, uri: str) -> np.ndarray | None:
        import trimesh

        logging.getLogger("trimesh").setLevel(logging.CRITICAL)  # it warns about missing textures, which are unused
        path = _find_mesh_file(uri, self._directory)
        if not path or path.stat().st_size > MAX_MESH_BYTES:
            cause = f"over {MAX_MESH_BYTES / 1e6:.0f} MB" if path else "not found"
            self._repairs.record(f"Skipped meshes that are {cause}", uri)
            return None
        try:
            scene = trimesh.load_scene(path, process=False, skip_materials=True)
            if path.suffix.lower() == ".dae" and scene.units:
                scene = scene.convert_units("meters")
            vertices_m = np.vstack([geometry.vertices for geometry in scene.dump()])
            if path.suffix.lower() in (".glb", ".gltf"):  # glTF is y-up, and RViz rotates it to z-up
                vertices_m = vertices_m[:, [0, 2, 1]] * [1, -1, 1]
            return compute_hull_vertices_m(vertices_m)
        except Exception:  # the errors of trimesh's readers have no narrower base class
            self._repairs.record("Skipped meshes that cannot be read", uri)
            return None
