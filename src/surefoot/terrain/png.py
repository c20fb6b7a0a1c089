"""Decodes a PNG height map to grey levels, at the file's full bit depth."""

import struct
from pathlib import Path

import numpy as np
from PIL import Image

from surefoot.errors import TerrainError

_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_HEADER = struct.Struct(">8s8xII")  # the signature, then the IHDR chunk's width and height
_MAX_CHANNEL_DIFFERENCE = 8 / 255
# Pillow keeps only the high bytes of a 16-bit image with several channels. For each such raw mode, this gives
# the raw mode that decodes the low bytes, and the channels in which they then lie.
_LOW_BYTE_LAYOUTS = {
    "RGB;16B": ("RGB;16L", [0, 1, 2]),
    "RGBA;16B": ("RGBA;16L", [0, 1, 2, 3]),
    "LA;16B": ("RGBA", [1, 1, 1, 3]),
}


def read_png_size(path: Path) -> tuple[int, int]:
    """Return the width and height in pixels. Raise `TerrainError` if the content is not PNG, whatever the suffix."""
    with path.open("rb") as file:
        header = file.read(_HEADER.size)
    if not header.startswith(_SIGNATURE):
        raise TerrainError(
            f"{path} is not a PNG file: it is corrupt, or is another format that was renamed. "
            "Save it as a grey PNG, or as a .npy array of heights in metres."
        )
    _, width, height = _HEADER.unpack(header)
    return width, height


def _decode_low_bytes(path: Path, raw_mode: str) -> np.ndarray:
    low_byte_mode, channels = _LOW_BYTE_LAYOUTS[raw_mode]
    with Image.open(path, formats=["PNG"]) as image:
        image.tile = [image.tile[0]._replace(args=low_byte_mode)]
        return np.asarray(image)[..., channels]


def _decode_channels(path: Path) -> tuple[np.ndarray, bool]:
    """Return the colour channels from 0 to 1, shape (rows, columns, 1 or 3), and whether every pixel is opaque."""
    with Image.open(path, formats=["PNG"]) as image:
        if getattr(image, "n_frames", 1) > 1:
            raise TerrainError(f"{path} is an animated PNG. Save one frame as the height map.")
        raw_mode, transparent_value = str(image.tile[0].args), image.info.get("transparency")
        if ";16" not in raw_mode:
            samples = np.asarray(image.convert("RGBA"))
            return samples[..., :3] / 255, bool((samples[..., 3] == 255).all())
        samples = np.atleast_3d(np.asarray(image, np.uint16))
    if raw_mode in _LOW_BYTE_LAYOUTS:
        samples = samples << 8 | _decode_low_bytes(path, raw_mode)
    colours, alpha = samples[..., :3], samples[..., 3:]
    has_transparent_value = transparent_value is not None and (colours == transparent_value).all(axis=-1).any()
    return colours / 65535, bool((alpha == 65535).all() and not has_transparent_value)


def read_grey_levels(path: Path) -> np.ndarray:
    """Return each pixel's level, from 0 for black to 1 for white, shape (rows, columns)."""
    colours, is_opaque = _decode_channels(path)
    # The tolerance of 1e-9 absorbs the rounding of a difference of exactly 8 levels.
    if not is_opaque or np.abs(colours - colours[..., :1]).max() > _MAX_CHANNEL_DIFFERENCE + 1e-9:
        raise TerrainError(f"{path} has coloured or transparent pixels. Save it as an opaque greyscale PNG.")
    return colours[..., colours.shape[-1] // 2]  # the only channel, or green
