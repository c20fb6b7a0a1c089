"""Loading of height maps and meshes, and the errors for invalid files."""

import itertools
import shutil
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
import trimesh
from PIL import Image

import surefoot
from surefoot.errors import ConfigError, TerrainError
from surefoot.robots import ROBOTS
from surefoot.robots.kinematics import compute_stance_geometry
from surefoot.terrain import loaders
from surefoot.terrain.layout import generate_terrain
from surefoot.terrain.loaders import load_height_map
from surefoot.terrain.settings import TerrainSettings

from helpers import TINY_OVERRIDES

# A floor of 5 m × 4 m, with a plateau that is 20 cm high in the top left corner of the image.
PLATEAU_IMAGE = np.zeros((81, 101))
PLATEAU_IMAGE[:21, :41] = 1
PLATEAU_HEIGHTS_M = np.zeros((101, 81))
PLATEAU_HEIGHTS_M[:41, 60:] = 0.2
Z_UP_TO_Y_UP = trimesh.transformations.rotation_matrix(-np.pi / 2, [1, 0, 0])


def load_heights_m(path, **settings):
    return load_height_map(TerrainSettings(file=str(path), **settings))


def build_room_mesh():
    """Return the floor and the plateau as a mesh that also has a ceiling, and is offset from the origin."""
    boxes = [[(0, 0, -0.1), (5, 4, 0)], [(0, 3, 0), (2, 4, 0.2)], [(0, 0, 2.5), (5, 4, 2.6)]]
    return trimesh.util.concatenate([trimesh.creation.box(bounds=np.add(box, [7, -20, 3])) for box in boxes])


@pytest.mark.parametrize("mode", ["L", "RGB", "RGBA", "LA", "P", "1", "I;16"])
def test_png_heights_are_independent_of_colour_mode(tmp_path, mode):
    image = Image.fromarray(np.uint16(65535 * PLATEAU_IMAGE) if mode == "I;16" else np.uint8(255 * PLATEAU_IMAGE))
    image.convert(mode).save(tmp_path / "Map.PNG")
    np.testing.assert_allclose(load_heights_m(tmp_path / "Map.PNG"), PLATEAU_HEIGHTS_M, atol=1e-9)


def write_png(path, samples, bit_depth, transparent_value=()):
    """Encode `samples`, shape (rows, columns, channels), by the PNG specification: Pillow cannot write every depth."""

    def encode_chunk(chunk_type, data):
        return struct.pack(">I", len(data)) + chunk_type + data + struct.pack(">I", zlib.crc32(chunk_type + data))

    row_count, column_count, channel_count = samples.shape
    colour_type = {1: 0, 2: 4, 3: 2, 4: 6}[channel_count]
    bits = samples[..., None] >> np.arange(bit_depth)[::-1] & 1
    rows = np.packbits(bits.reshape(row_count, -1), axis=1)
    filtered_rows = np.diff(rows, axis=0, prepend=np.zeros_like(rows[:1]))  # filter type 2
    chunks = [encode_chunk(b"IHDR", struct.pack(">IIBBxxx", column_count, row_count, bit_depth, colour_type))]
    if transparent_value:
        chunks.append(encode_chunk(b"tRNS", np.array(transparent_value, ">u2").tobytes()))
    chunks.append(encode_chunk(b"IDAT", zlib.compress(np.insert(filtered_rows, 0, 2, axis=1).tobytes())))
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(chunks) + encode_chunk(b"IEND", b""))


@pytest.mark.parametrize(
    ("bit_depth", "channels"),
    [(1, "L"), (2, "L"), (4, "L"), *itertools.product((8, 16), ("L", "LA", "RGB", "RGBA"))],
)
def test_png_is_decoded_at_full_bit_depth(tmp_path, bit_depth, channels):
    white = 2**bit_depth - 1
    levels = np.random.default_rng(0).integers(0, white + 1, (81, 101))
    levels[0, 0] = 0
    samples = np.dstack([np.full_like(levels, white) if channel == "A" else levels for channel in channels])
    write_png(tmp_path / "map.png", samples, bit_depth)
    np.testing.assert_allclose(
        load_heights_m(tmp_path / "map.png", white_m=2.0), 2.0 * levels[::-1].T / white, atol=1e-12
    )


@pytest.mark.parametrize("bit_depth", [1, 2, 4, 8, 16])
def test_png_with_transparent_grey_level_is_rejected(tmp_path, bit_depth):
    write_png(tmp_path / "map.png", PLATEAU_IMAGE.astype(int)[..., None], bit_depth, transparent_value=(1,))
    with pytest.raises(TerrainError, match="transparent pixels"):
        load_heights_m(tmp_path / "map.png")


def test_tiff_with_png_suffix_is_rejected():
    with pytest.raises(TerrainError, match="is not a PNG file"):
        load_heights_m(Path(__file__).parents[1] / "inputs/float-tiff-named.png")


@pytest.mark.parametrize("content", ["png", "tiff", "jpeg", "bmp", "npy", "npz", "obj", "stl", "ply", "glb"])
def test_file_with_suffix_of_another_format_is_rejected(tmp_path, content):
    source = tmp_path / f"source.{content}"
    if content in ("npy", "npz"):
        (np.save if content == "npy" else np.savez)(source, PLATEAU_IMAGE)
    elif content in ("obj", "stl", "ply", "glb"):
        build_room_mesh().export(source)
    else:
        Image.fromarray(np.uint8(255 * PLATEAU_IMAGE)).save(source)
    for suffix in {"png", "npy", "obj", "stl", "ply", "glb"} - {content}:
        with pytest.raises(TerrainError, match=f"(?i)is not a .?{suffix} file"):
            load_heights_m(shutil.copy(source, tmp_path / f"map.{suffix}"))


def test_npy_array_is_in_metres_with_image_orientation(tmp_path):
    np.save(tmp_path / "map.npy", np.asfortranarray(12 + 0.2 * PLATEAU_IMAGE[..., None]).astype(">f8"))
    np.testing.assert_allclose(load_heights_m(tmp_path / "map.npy"), PLATEAU_HEIGHTS_M, atol=1e-9)


@pytest.mark.parametrize("suffix", ["obj", "stl", "ply", "glb"])
def test_mesh_above_ceiling_is_ignored(tmp_path, suffix):
    mesh = build_room_mesh()
    if suffix == "glb":
        mesh.apply_transform(Z_UP_TO_Y_UP)
    mesh.export(tmp_path / f"room.{suffix}")
    np.testing.assert_allclose(load_heights_m(tmp_path / f"room.{suffix}"), PLATEAU_HEIGHTS_M, atol=1e-5)


@pytest.mark.parametrize(
    ("prefix", "separator", "newline"), [(b"\xef\xbb\xbf", " ", "\r\n"), (b"# caf\xe9\n", "\t", "\n")]
)
def test_obj_accepts_encoding_and_whitespace_variants(tmp_path, prefix, separator, newline):
    ramp = "v 0 0 0\nv 4 0 0\nv 4 4 0.4\nv 0 4 0.4\nf 1 2 3 4"
    (tmp_path / "ramp.obj").write_bytes(prefix + ramp.replace(" ", separator).replace("\n", newline).encode())
    np.testing.assert_allclose(load_heights_m(tmp_path / "ramp.obj"), 0.005 * np.indices((81, 81))[1], atol=1e-9)


def test_thin_wall_and_pillar_are_rasterised_and_excluded_from_spawn_poses(tmp_path):
    wall = trimesh.Trimesh([(3.02, 0, 0), (3.02, 4, 0), (3.02, 4, 1), (3.02, 0, 1)], [(0, 1, 2), (0, 2, 3)])
    boxes = [trimesh.creation.box(bounds=box) for box in ([(0, 0, -0.1), (6, 4, 0)], [(4.4, 2, 0), (4.5, 2.1, 2.4)])]
    trimesh.util.concatenate([wall, *boxes]).export(tmp_path / "room.obj")
    heights_m = load_heights_m(tmp_path / "room.obj")
    np.testing.assert_allclose(heights_m[60], 1.0)
    np.testing.assert_allclose(heights_m[88, 40:43], 1.4)  # cut at ceiling_m = 1.5 above the floor's underside
    assert np.count_nonzero(heights_m > 1e-6) == 81 + 8

    rng = np.random.default_rng(0)
    foot_offsets_m = compute_stance_geometry(ROBOTS["anymal"]).foot_position_m
    terrain = generate_terrain(TerrainSettings(file=str(tmp_path / "room.obj")), ["file"], [1], rng)
    x_m, y_m, z_m, _ = terrain.sample_spawn_poses(foot_offsets_m, random_start=True, rng=rng)[0, 0].T
    assert np.abs(x_m - 3).min() > 0.25
    assert np.hypot(x_m - 4.45, y_m - 2.05).min() > 0.3
    assert z_m.max() < 0.01


def test_inclined_mesh_is_interpolated_and_holes_are_filled(tmp_path):
    corners = [(0, 0, 0), (4, 0, 0.4), (4, 4, 0.8), (0, 4, 0.4)]
    mesh = trimesh.Trimesh(corners, [(0, 1, 2), (0, 3, 2)]).subdivide().subdivide().subdivide().subdivide()
    mesh.update_faces(np.linalg.norm(mesh.triangles_center[:, :2] - 2, axis=1) > 0.2)
    mesh.export(tmp_path / "scan.ply")
    error_m = np.abs(load_heights_m(tmp_path / "scan.ply") - 0.005 * np.indices((81, 81)).sum(axis=0))
    assert np.mean(error_m < 1e-6) > 0.98
    assert 0 < error_m.max() < 0.04


@pytest.mark.parametrize(
    ("name", "write_file", "message"),
    [
        ("map.png", lambda path: None, "no terrain file"),
        ("map.jpg", lambda path: path.write_bytes(b"x"), r"\.png, \.npy"),
        *[(f"map.{suffix}", lambda path: path.write_bytes(b""), "is empty") for suffix in ("png", "npy", "obj")],
        *[
            (f"map.{suffix}", lambda path: path.write_bytes(b"junk" * 50), "corrupt")
            for suffix in ("png", "npy", "stl", "glb")
        ],
        ("map.png", lambda path: Image.new("L", (2049, 100)).save(path), "limit is 2048"),
        ("map.png", lambda path: Image.new("L", (32, 32)).save(path), "at least 3 m"),
        ("map.png", lambda path: Image.new("RGB", (99, 99), "red").save(path), "coloured"),
        ("map.npy", lambda path: np.save(path, np.zeros((0, 0))), "at least 3 m"),
        ("map.npy", lambda path: np.save(path, np.zeros((99, 99, 3))), "2D array"),
        ("map.npy", lambda path: np.save(path, np.full((99, 99), np.nan)), "NaN"),
        ("map.npy", lambda path: np.save(path, 200 * PLATEAU_IMAGE), "Is it in metres"),
        ("map.npy", lambda path: np.save(path, np.array([print], object)), "corrupt"),
        ("map.ply", lambda path: trimesh.PointCloud(build_room_mesh().vertices).export(path), "point cloud"),
        ("map.obj", lambda path: build_room_mesh().apply_transform(Z_UP_TO_Y_UP).export(path), "terrain.mesh_up"),
        ("map.npy", lambda path: np.save(path, np.indices((99, 99))[0] % 2), "no area that is flat enough"),
        ("map.stl", lambda path: build_room_mesh().apply_scale(1000).export(path), "must be in metres"),
    ],
)
def test_invalid_file_raises_before_run_directory_is_created(tmp_path, name, write_file, message):
    write_file(tmp_path / name)
    with pytest.raises(TerrainError, match=message):
        surefoot.train("anymal", {"terrain.file": tmp_path / name}, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_file_above_size_limit_is_rejected(tmp_path):
    with (tmp_path / "map.obj").open("wb") as file:
        file.truncate(loaders.MAX_FILE_BYTES + 1)
    with pytest.raises(TerrainError, match="limit is 200 MB"):
        load_heights_m(tmp_path / "map.obj")


def test_file_cannot_be_combined_with_other_terrain_types():
    assert surefoot.load_config("anymal-rough", ["terrain.file=map.png"]).terrain.kinds == ("file",)
    with pytest.raises(ConfigError, match="cannot be combined with other types"):
        surefoot.load_config("anymal", ["terrain.file=map.png", 'terrain.kinds=["stairs"]'])


def test_run_resumes_from_its_copy_of_terrain_file(tmp_path):
    (tmp_path / "source").mkdir()
    np.save(tmp_path / "source/map.npy", 0.05 * PLATEAU_IMAGE)
    (tmp_path / "source/custom.toml").write_text('preset = "anymal-rough"\nterrain.file = "map.npy"\n')
    surefoot.train(tmp_path / "source/custom.toml", TINY_OVERRIDES, out=tmp_path / "run")
    shutil.rmtree(tmp_path / "source")
    moved_directory = (tmp_path / "run").rename(tmp_path / "moved")
    expected_controller = (moved_directory / "controller.onnx").read_bytes()
    surefoot.Run(moved_directory).list_checkpoints()[-1].unlink()
    assert surefoot.resume(moved_directory).controller_path.read_bytes() == expected_controller
    assert surefoot.evaluate(moved_directory, episodes=4, seed=0).figures["file"].value >= 50
