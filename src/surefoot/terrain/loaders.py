"""Loads a height map or a mesh file as a grid of heights."""

import io
from pathlib import Path

import numpy as np

from surefoot.errors import TerrainError
from surefoot.terrain.rasterise import compute_normals, rasterise_triangles
from surefoot.terrain.settings import TerrainSettings

MAX_FILE_BYTES = 200 * 10**6
MAX_SAMPLES_PER_SIDE = 2048
MIN_SIDE_M = 3.0
MAX_RELIEF_M = 100.0
"""The limit on the difference between the highest and the lowest point."""

_MAX_WALL_NORMAL_Z = 0.3  # a face whose unit normal has a smaller z component is a wall
_MESH_SUFFIXES = (".obj", ".stl", ".ply", ".glb")


def load_height_map(settings: TerrainSettings) -> np.ndarray:
    """Return the heights in m of `settings.file` above its lowest point, indexed by x and then y.

    In an image or an array, x increases to the right and y increases upwards. Raises TerrainError for an invalid file.
    """
    path, suffix = Path(str(settings.file)), settings.file_suffix
    readers = {".png": _read_png, ".npy": _read_npy} | dict.fromkeys(_MESH_SUFFIXES, _read_mesh)
    if suffix not in readers:
        raise TerrainError(f"{path}: expected a height map (.png, .npy) or a mesh ({', '.join(_MESH_SUFFIXES)}).")
    _validate_file_size(path)
    try:
        heights_m = readers[suffix](path, settings)
    except TerrainError:
        raise
    except Exception as error:  # the errors of Pillow, NumPy and trimesh have no narrower common base
        raise TerrainError(f"{path} is corrupt, or is not a {suffix} file: {error}") from error

    if not np.isfinite(heights_m).all():
        raise TerrainError(f"{path} has heights that are NaN or infinite. Replace them with finite values.")
    relief_m = np.ptp(heights_m)
    if relief_m > MAX_RELIEF_M:
        raise TerrainError(
            f"{path} has a height range of {relief_m:.0f} m, and the limit is {MAX_RELIEF_M:.0f} m. Is it in metres?"
        )
    return np.asarray(heights_m - heights_m.min())


def _validate_file_size(path: Path) -> None:
    if not path.is_file():
        raise TerrainError(f"There is no terrain file {path}.")
    byte_count = path.stat().st_size
    if not byte_count:
        raise TerrainError(f"{path} is empty.")
    if byte_count > MAX_FILE_BYTES:
        raise TerrainError(f"{path} has {byte_count / 1e6:.0f} MB, and the limit is {MAX_FILE_BYTES / 1e6:.0f} MB.")


def _validate_grid_shape(path: Path, shape: tuple[int, ...], cell_m: float) -> None:
    description = f"{path} has {shape[0]} × {shape[1]} samples, {cell_m} m apart (terrain.cell_m)"
    if max(shape) > MAX_SAMPLES_PER_SIDE:
        raise TerrainError(
            f"{description}, and the limit is {MAX_SAMPLES_PER_SIDE} on each side. "
            "Crop or downsample it; a mesh must be in metres."
        )
    if (min(shape) - 1) * cell_m < MIN_SIDE_M:
        raise TerrainError(f"{description}; expected at least {MIN_SIDE_M:g} m on each side.")


def _convert_image_to_grid(image: np.ndarray) -> np.ndarray:
    """Reindex from (row from the top, column) to (x, y)."""
    return image[::-1].T


def _read_png(path: Path, settings: TerrainSettings) -> np.ndarray:
    from surefoot.terrain.png import read_grey_levels, read_png_size

    _validate_grid_shape(path, read_png_size(path), settings.cell_m)  # before any pixel is decoded
    return np.asarray(_convert_image_to_grid(read_grey_levels(path)) * settings.white_m)


def _read_npy(path: Path, settings: TerrainSettings) -> np.ndarray:
    array = np.lib.format.open_memmap(path, mode="r").squeeze()
    if array.ndim != 2 or array.dtype.kind not in "fiu":
        raise TerrainError(
            f"{path} has shape {array.shape} and dtype {array.dtype}; expected a 2D array of heights in metres."
        )
    _validate_grid_shape(path, array.shape[::-1], settings.cell_m)
    return _convert_image_to_grid(np.asarray(array, float))


def _read_triangles_m(path: Path, settings: TerrainSettings) -> np.ndarray:
    """Return the mesh's triangles with z up, shape (triangles, 3 vertices, 3)."""
    import trimesh

    suffix, content = settings.file_suffix, path.read_bytes()
    if suffix == ".obj":  # trimesh drops a vertex that follows a byte-order mark, and does not parse tabs
        content = content.decode("utf-8-sig", "replace").expandtabs(1).encode()
    mesh = trimesh.load_mesh(io.BytesIO(content), suffix.removeprefix("."), process=False, skip_materials=True)
    triangles_m = np.asarray(mesh.triangles)
    if not len(triangles_m):
        raise TerrainError(
            f"{path} has no triangles. It is corrupt, is not a {suffix} file, or is a point cloud that needs meshing."
        )
    if not np.isfinite(triangles_m).all():
        raise TerrainError(f"{path} has vertices that are NaN or infinite.")
    default_up_axis = "y" if suffix == ".glb" else "z"
    if (settings.mesh_up or default_up_axis) == "y":
        return triangles_m[..., [0, 2, 1]] * [1, -1, 1]
    return triangles_m


def _read_mesh(path: Path, settings: TerrainSettings) -> np.ndarray:
    """Return the highest surface below `ceiling_m` at each sample. A hole is filled with the nearest height."""
    import scipy.ndimage

    triangles_m = _read_triangles_m(path, settings)
    projected_areas = np.abs(compute_normals(triangles_m))  # twice the area of each face, as seen along x, y and z
    if not settings.mesh_up and projected_areas[:, 1].sum() > projected_areas[:, 2].sum():
        raise TerrainError(f'{path} appears to be rotated onto its side. Set terrain.mesh_up to "y" or "z".')
    is_wall = projected_areas[:, 2] < _MAX_WALL_NORMAL_Z * np.linalg.norm(projected_areas, axis=1)

    triangles_m = triangles_m - triangles_m.min(axis=(0, 1))
    extent_m = triangles_m[..., :2].max(axis=(0, 1))
    shape = tuple((extent_m / settings.cell_m + 1e-4).astype(int) + 1)
    _validate_grid_shape(path, shape, settings.cell_m)
    grid_triangles = triangles_m / [settings.cell_m, settings.cell_m, 1]
    heights_m = rasterise_triangles(grid_triangles, is_wall, shape, settings.ceiling_m)

    is_hole = np.isinf(heights_m)
    if is_hole.all():
        raise TerrainError(
            f"{path} has no surface within terrain.ceiling_m = {settings.ceiling_m:g} of its lowest point. "
            "Check terrain.mesh_up."
        )
    nearest_indices = scipy.ndimage.distance_transform_edt(is_hole, return_distances=False, return_indices=True)
    return np.asarray(heights_m[tuple(nearest_indices)])
