"""Procedural terrain generators. Each samples one tile, which a robot traverses along x."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from surefoot.terrain.settings import TerrainSettings

TILE_SIZE_M = np.array([14.0, 6.0])
SURFACE_CELL_M = 0.25
BOX_CELL_M = 0.05
"""The edges of boxes lie on multiples of this length, so that a grid represents their heights exactly."""
ROUTE_START_X_M = 1.25
"""The x at which a tile's first route starts. The ground there is flat."""

_OBSTACLE_START_X_M = 2.25
_LANDING_LENGTH_M = 2.0
_APPROACH_LENGTH_M = 1.0  # from the start of a route to its staircase or ramp
_GOAL_CLEARANCE_M = 0.8  # from the end of the last obstacle to the goal
_OPEN_ROUTE_LENGTH_M = 5.0
_RAMP_LENGTH_M = 2.0
_STEP_COUNT = 5
_RISERS_PER_STAIRCASE = 6
_BLOCK_SPACING_M = 0.9
_SURFACE_SHAPE = tuple(np.round(TILE_SIZE_M / SURFACE_CELL_M).astype(int))


class Route(NamedTuple):
    """A straight traversal of a tile, which evaluation scores."""

    start_x_m: float
    goal_x_m: float
    """The x that the base must reach."""


@dataclass(frozen=True, eq=False)
class Tile:
    """One rectangle of terrain, in coordinates relative to its corner."""

    routes: dict[str, Route]
    """By name, which is also the name of the route's evaluation metric."""
    surface_m: np.ndarray = field(default_factory=lambda: np.zeros(_SURFACE_SHAPE))
    """The heights of the grid's vertices, indexed by x and then y."""
    boxes_m: np.ndarray = field(default_factory=lambda: np.zeros((0, 5)))
    """Rows of (min x, max x, min y, max y, top z). Boxes stand on a flat surface, and do not overlap."""


type TerrainGenerator = Callable[[TerrainSettings, float, np.random.Generator], Tile]
"""Takes the settings, a difficulty and a random generator. The difficulty is a factor on the configured heights."""


class _Platform(NamedTuple):
    """A box that spans the width of the tile."""

    start_x_m: float
    end_x_m: float
    height_m: float


def _sample_length_m(rng: np.random.Generator, min_m: float, max_m: float) -> float:
    """Sample a multiple of `BOX_CELL_M` uniformly from the closed range."""
    return BOX_CELL_M * int(rng.integers(round(min_m / BOX_CELL_M), round(max_m / BOX_CELL_M) + 1))


def _convert_platforms_to_boxes(platforms: list[_Platform]) -> np.ndarray:
    """Return rows for `Tile.boxes_m`, clipped to the tile's length."""
    length_m, width_m = TILE_SIZE_M
    return np.array(
        [
            (platform.start_x_m, min(platform.end_x_m, length_m), 0, width_m, platform.height_m)
            for platform in platforms
            if platform.start_x_m < length_m
        ]
    )


def generate_flat_tile(settings: TerrainSettings, difficulty: float, rng: np.random.Generator) -> Tile:
    """Return flat ground, whatever the difficulty."""
    return Tile({"flat": Route(ROUTE_START_X_M, ROUTE_START_X_M + _OPEN_ROUTE_LENGTH_M)})


def generate_uneven_tile(settings: TerrainSettings, difficulty: float, rng: np.random.Generator) -> Tile:
    """Return a surface whose vertex heights are independent and uniformly distributed."""
    surface_m = difficulty * settings.uneven_m * rng.uniform(-0.5, 0.5, _SURFACE_SHAPE)
    surface_m[: round(_OBSTACLE_START_X_M / SURFACE_CELL_M)] = 0
    return Tile({"uneven": Route(ROUTE_START_X_M, _OBSTACLE_START_X_M + _OPEN_ROUTE_LENGTH_M)}, surface_m)


def generate_steps_tile(settings: TerrainSettings, difficulty: float, rng: np.random.Generator) -> Tile:
    """Return five separate steps of increasing height, with random lengths and gaps."""
    platforms = []
    start_x_m = _OBSTACLE_START_X_M
    for height_m in np.linspace(*settings.step_m, _STEP_COUNT):
        end_x_m = start_x_m + _sample_length_m(rng, 0.2, 0.7)
        platforms.append(_Platform(start_x_m, end_x_m, difficulty * height_m))
        start_x_m = end_x_m + _sample_length_m(rng, 0.7, 1.4)
    route = Route(ROUTE_START_X_M, platforms[-1].end_x_m + _GOAL_CLEARANCE_M)
    return Tile({"steps": route}, boxes_m=_convert_platforms_to_boxes(platforms))


def generate_stairs_tile(settings: TerrainSettings, difficulty: float, rng: np.random.Generator) -> Tile:
    """Return staircases that alternately ascend and descend, with landings between them and random tread depths."""
    platforms, routes = [], []
    x_m = _OBSTACLE_START_X_M
    for is_ascending in (True, False, True, False):
        tread_depth_m = _sample_length_m(rng, 0.25, 0.35)
        route_start_x_m = x_m - _APPROACH_LENGTH_M
        for riser_count in sorted(range(1, _RISERS_PER_STAIRCASE), reverse=not is_ascending):
            platforms.append(_Platform(x_m, x_m + tread_depth_m, riser_count * difficulty * settings.stair_m))
            x_m += tread_depth_m
        routes.append(Route(route_start_x_m, x_m + _GOAL_CLEARANCE_M))
        if is_ascending:
            landing_height_m = _RISERS_PER_STAIRCASE * difficulty * settings.stair_m
            platforms.append(_Platform(x_m, x_m + _LANDING_LENGTH_M, landing_height_m))
        x_m += _LANDING_LENGTH_M
    return Tile({"stairs up": routes[0], "stairs down": routes[1]}, boxes_m=_convert_platforms_to_boxes(platforms))


def generate_slopes_tile(settings: TerrainSettings, difficulty: float, rng: np.random.Generator) -> Tile:
    """Return ramps that alternately ascend and descend, with landings between them. The difficulty scales the angle."""
    ramp_height_m = _RAMP_LENGTH_M * np.tan(np.radians(difficulty * settings.slope_deg))
    knots_x_m = _OBSTACLE_START_X_M + np.cumsum([0, *[_RAMP_LENGTH_M, _LANDING_LENGTH_M] * 3])
    knots_z_m = ramp_height_m * np.array([0, 1, 1, 0, 0, 1, 1])
    x_count, y_count = _SURFACE_SHAPE
    profile_m = np.interp(SURFACE_CELL_M * np.arange(x_count), knots_x_m, knots_z_m)
    routes = {
        "slope up": Route(knots_x_m[0] - _APPROACH_LENGTH_M, knots_x_m[1] + _GOAL_CLEARANCE_M),
        "slope down": Route(knots_x_m[2] - _APPROACH_LENGTH_M, knots_x_m[3] + _GOAL_CLEARANCE_M),
    }
    return Tile(routes, np.repeat(profile_m[:, None], y_count, axis=1))


def generate_blocks_tile(settings: TerrainSettings, difficulty: float, rng: np.random.Generator) -> Tile:
    """Return one block of random length, width and position in each cell of a square grid."""

    def sample_interval_m(cell_start_m: float) -> tuple[float, float]:
        size_m = _sample_length_m(rng, 0.3, 0.8)
        start_m = cell_start_m + _sample_length_m(rng, 0, _BLOCK_SPACING_M - size_m)
        return start_m, start_m + size_m

    length_m, width_m = TILE_SIZE_M
    boxes_m = [
        (*sample_interval_m(x_m), *sample_interval_m(y_m), difficulty * settings.block_m)
        for x_m in np.arange(_OBSTACLE_START_X_M, length_m - _BLOCK_SPACING_M, _BLOCK_SPACING_M)
        for y_m in np.arange(0.3, width_m - _BLOCK_SPACING_M, _BLOCK_SPACING_M)
    ]
    route = Route(ROUTE_START_X_M, _OBSTACLE_START_X_M + _OPEN_ROUTE_LENGTH_M)
    return Tile({"blocks": route}, boxes_m=np.array(boxes_m))


TERRAIN_GENERATORS: dict[str, TerrainGenerator] = {
    "flat": generate_flat_tile,
    "uneven": generate_uneven_tile,
    "steps": generate_steps_tile,
    "stairs": generate_stairs_tile,
    "slopes": generate_slopes_tile,
    "blocks": generate_blocks_tile,
}
"""Keyed by the values of `terrain.kinds`. An entry's index seeds its evaluation episodes, so only append entries."""
