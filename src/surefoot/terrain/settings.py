"""The `[terrain]` config section."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, Strict, model_validator

from surefoot.core.settings import Range, Requires, Settings

TerrainType = Literal["flat", "uneven", "steps", "stairs", "slopes", "blocks", "file"]
Height = Annotated[float, Field(gt=0, le=0.5)]

DIFFICULTY_KEYS = {
    "uneven": "uneven_m",
    "steps": "step_m",
    "stairs": "stair_m",
    "slopes": "slope_deg",
    "blocks": "block_m",
}
"""The setting that the difficulty scales, for each terrain type that has one."""


def _require_terrain_type(terrain_type: TerrainType) -> Requires:
    return Requires(
        lambda context: terrain_type in context.terrain.kinds, f'terrain.kinds has no "{terrain_type}"', "Add it there"
    )


_NEEDS_LEVELS = Requires(
    lambda context: DIFFICULTY_KEYS.keys() & context.terrain.kinds,
    "flat ground and a terrain file have no difficulty levels",
)
_NEEDS_FILE = Requires(lambda context: context.terrain.file, "terrain.file is not set", "Set terrain.file")
_NEEDS_PNG = Requires(lambda context: context.terrain.file_suffix == ".png", "terrain.file is not a PNG file")
_NEEDS_MESH = Requires(
    lambda context: context.terrain.file_suffix not in (".png", ".npy"), "terrain.file is not a mesh"
)


class TerrainSettings(Settings):
    """The terrain. Heights and slopes are the target difficulty, at which evaluation tests the robot."""

    kinds: Annotated[tuple[TerrainType, ...], Strict(False), Field(min_length=1, max_length=12)] = ("uneven",)
    """The terrain types: any of "flat", "uneven", "steps", "stairs", "slopes" and "blocks", or only "file".
    The worlds are divided equally among the entries, so a type that is listed twice gets twice as many."""
    uneven_m: Annotated[Height, _require_terrain_type("uneven")] = 0.1
    """The peak-to-peak height of uneven ground, which has a random height every 25 cm."""
    step_m: Annotated[Range[Height], _require_terrain_type("steps")] = (0.05, 0.1)
    """The heights of the first and the last of five separate steps."""
    stair_m: Annotated[Height, _require_terrain_type("stairs")] = 0.15
    """The rise of each stair."""
    slope_deg: Annotated[float, _require_terrain_type("slopes")] = Field(default=20.0, gt=0, le=35)
    """The angle of the ascending and descending ramps."""
    block_m: Annotated[Height, _require_terrain_type("blocks")] = 0.12
    """The height of the randomly placed blocks."""
    reserve: Annotated[float, _NEEDS_LEVELS] = Field(default=0.2, ge=0, le=1)
    """The highest training level exceeds the target difficulty by this fraction."""
    curriculum: Annotated[bool, _NEEDS_LEVELS] = True
    """Start each world at a low level, and adapt it to the performance. If false, sample the level of each episode."""
    random_start: bool = True
    """Spawn at any flat position, with a random heading. If false, spawn at the start of the tile, facing along x."""
    file: str | None = None
    """A height map (PNG, NPY) or a mesh (OBJ, STL, PLY, GLB). A run stores a copy."""
    cell_m: Annotated[float, _NEEDS_FILE] = Field(default=0.05, ge=0.01, le=1)
    """For a file: the distance between a height map's pixels, or the resolution at which a mesh is sampled."""
    white_m: Annotated[float, _NEEDS_FILE, _NEEDS_PNG] = Field(default=0.2, gt=0, le=100)
    """For a PNG file: the height of a white pixel above a black one."""
    mesh_up: Annotated[Literal["z", "y"] | None, _NEEDS_FILE, _NEEDS_MESH] = None
    """For a mesh: the axis that points up. The default is y for a GLB file, and z for other formats."""
    ceiling_m: Annotated[float, _NEEDS_FILE, _NEEDS_MESH] = Field(default=1.5, gt=0)
    """For a mesh: geometry that is more than this above its lowest point is ignored."""

    @property
    def file_suffix(self) -> str:
        """The extension of `file` in lower case, with its dot."""
        return Path(self.file or "").suffix.lower()

    @model_validator(mode="before")
    @classmethod
    def _set_default_kinds_for_file(cls, table: object) -> object:
        if isinstance(table, dict) and table.get("file"):
            return {"kinds": ["file"]} | table
        return table

    @model_validator(mode="after")
    def _validate_file_kinds(self) -> Self:
        if self.file and self.kinds != ("file",):
            raise ValueError(
                f'kinds = {list(self.kinds)}: a file cannot be combined with other types; expected kinds = ["file"].'
            )
        if "file" in self.kinds and not self.file:
            raise ValueError('kinds contains "file", so the key file must be set.')
        return self
