"""Translates `--preset` and `--terrain` into the `preset` key and the `[terrain]` section of the config."""

from pathlib import Path
from typing import NamedTuple

from surefoot.config.presets import presets
from surefoot.config.tables import Table
from surefoot.errors import ConfigError
from surefoot.terrain.settings import DIFFICULTY_KEYS

TERRAIN_NAMES = ("flat", "rough", *DIFFICULTY_KEYS)
"""The values of `--terrain` other than a file's path."""

_WHEELED_TERRAIN_TYPES = {"flat": [], "rough": ["uneven", "slopes"], "uneven": ["uneven"], "slopes": ["slopes"]}
_UNEVENNESS_TO_WHEEL_RADIUS_RATIO = 0.2
_WHEELED_SLOPE_DEG = 4.0


class TaskRequest(NamedTuple):
    """The user's options, and the properties of the robot that a task depends on."""

    terrain: str
    """One of `TERRAIN_NAMES`, or the path of a height map or mesh."""
    preset: str | None
    reference_robot_name: str
    foot_radius_m: float


def _build_terrain_file_table(path: str) -> Table:
    return {"file": str(Path(path).expanduser().absolute())}


def select_walking_task(request: TaskRequest) -> Table:
    """Return the reference robot's preset for the terrain, and the `[terrain]` keys that differ from that preset."""
    terrain = request.terrain
    if terrain == "flat":
        return {"preset": request.preset or request.reference_robot_name}
    if request.preset:
        raise ConfigError(f"--terrain {terrain} selects the preset of a legged robot. Omit --preset {request.preset}.")
    if (terrain_preset := f"{request.reference_robot_name}-{terrain}") in presets() and terrain in TERRAIN_NAMES:
        return {"preset": terrain_preset, "terrain": {}}
    terrain_table = {"kinds": [terrain]} if terrain in TERRAIN_NAMES else _build_terrain_file_table(terrain)
    return {"preset": f"{request.reference_robot_name}-rough", "terrain": terrain_table}


def select_flat_ground_task(request: TaskRequest) -> Table:
    """Return the preset of a morphology that has none for terrain."""
    if request.terrain != "flat":
        raise ConfigError(f"--terrain is {request.terrain}, but this type of robot has a preset only for flat ground.")
    return select_walking_task(request)


def select_wheeled_task(request: TaskRequest) -> Table:
    """Return the preset, and a `[terrain]` section that the wheels can traverse. Steps are rejected."""
    terrain, preset = request.terrain, request.preset or request.reference_robot_name
    if terrain == "flat":
        return {"preset": preset}
    if terrain not in TERRAIN_NAMES:
        return {"preset": preset, "terrain": _build_terrain_file_table(terrain)}
    if terrain not in _WHEELED_TERRAIN_TYPES:
        raise ConfigError(
            f"--terrain is {terrain}, which wheels cannot climb; expected one of {', '.join(_WHEELED_TERRAIN_TYPES)}."
        )
    terrain_types = _WHEELED_TERRAIN_TYPES[terrain]
    difficulties = {
        "uneven": round(_UNEVENNESS_TO_WHEEL_RADIUS_RATIO * request.foot_radius_m, 4),
        "slopes": _WHEELED_SLOPE_DEG,
    }
    difficulty_table = {DIFFICULTY_KEYS[terrain_type]: difficulties[terrain_type] for terrain_type in terrain_types}
    return {"preset": preset, "terrain": {"kinds": terrain_types, **difficulty_table}}
