"""Success rates on newly generated terrain, which is built from MuJoCo's boxes and height fields."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np

from surefoot.core.arrays import to_float32
from surefoot.evaluation import diagnoses
from surefoot.evaluation.command_space import CommandSpace
from surefoot.evaluation.estimates import Estimate, estimate_percentage
from surefoot.evaluation.metric import Metrics, Target, create_metrics
from surefoot.evaluation.scenarios import Scenario, create_evaluation_rng
from surefoot.evaluation.simulation import SimulationFactory
from surefoot.evaluation.suites import Suite
from surefoot.physics.engine import RobotState
from surefoot.robots.kinematics import compute_stance_geometry
from surefoot.terrain.generators import TERRAIN_GENERATORS
from surefoot.terrain.layout import TILE_MARGIN_M, Terrain, generate_terrain
from surefoot.terrain.settings import DIFFICULTY_KEYS, TerrainSettings

_FULL_DIFFICULTY_TILE_COUNT = 4
_TILE_DIFFICULTIES = (*[1] * _FULL_DIFFICULTY_TILE_COUNT, 2 / 3, 1 / 3)
"""The suite's episodes are divided among the tiles of difficulty 1. Each easier tile gets as many as one of those."""
_SPEED_RANGE_M_S = (0.5, 0.8)
_MIN_ROUTE_SPEED_M_S = 0.1
_MAX_INITIAL_YAW_RAD = 0.2
_SPAWN_WIDTH_M = 3.0
_STEERING_GAIN = 1.5
_TIMEOUT_FACTOR = 1.5
_TIMEOUT_MARGIN_S = 1.0
_FIRST_STREAM_ID = 100
_MAX_ROUTES_PER_TERRAIN = 2


@dataclass(frozen=True)
class TraversalResult:
    """The outcomes on one route at one difficulty."""

    route: str
    difficulty: float
    """The obstacle size, relative to the configured one."""
    size_label: str | None
    """None for terrain without a route, on which an episode succeeds if the robot does not fall."""
    succeeded: np.ndarray
    had_non_foot_contact: np.ndarray
    """Before the end of the route."""
    qpos: np.ndarray = field(repr=False)
    """Of the first episode, shape (samples, nq)."""
    terrain: Terrain = field(repr=False)
    travel_fraction: float | None = None
    """For terrain without a route, the actual forward travel divided by the commanded."""


class _RouteTest(NamedTuple):
    scenario: Scenario
    goal_x_m: np.ndarray
    """The world x coordinate that each episode must reach before its `timeout_s`."""
    timeout_s: np.ndarray


def _format_obstacle_size(settings: TerrainSettings, terrain_type: str, difficulty: float) -> str:
    if terrain_type == "slopes":
        return f"{difficulty * settings.slope_deg:.2g}°"
    heights_m = np.atleast_1d(getattr(settings, DIFFICULTY_KEYS[terrain_type]))
    return "–".join(f"{100 * difficulty * height_m:.2g}" for height_m in heights_m) + " cm"


def steer_along_x_axis(command_space: CommandSpace, command: np.ndarray, state: RobotState) -> np.ndarray:
    """Return `command` with a yaw rate that turns the robot towards the world's x axis, by proportional feedback."""
    w, x, y, z = state.orientation.T
    yaw_rate_rad_s = -_STEERING_GAIN * 2 * (w * z + x * y)  # 2 (wz + xy) is the sine of the yaw, at zero pitch
    low, high = command_space.ranges["yaw_rate"]
    return command_space.replace_elements(command, {"yaw_rate": np.clip(yaw_rate_rad_s, low, high)})


def _build_route_test(
    suite: Suite, terrain: Terrain, tile_indices: np.ndarray, route: str, stream_id: int
) -> _RouteTest:
    rng, episode_count = create_evaluation_rng(suite.seed, stream_id, 0), len(tile_indices)
    start_x_m, goal_x_m = np.array([terrain.tiles[0][index].routes[route] for index in tile_indices]).T
    tile_centre_y_m = (tile_indices + 0.5) * terrain.tile_size_m[1]
    start_y_m = tile_centre_y_m + rng.uniform(-_SPAWN_WIDTH_M / 2, _SPAWN_WIDTH_M / 2, episode_count)
    start_yaw_rad = rng.uniform(-_MAX_INITIAL_YAW_RAD, _MAX_INITIAL_YAW_RAD, episode_count)
    min_yaw_rate, max_yaw_rate = suite.command_ranges["yaw_rate"]
    if not min_yaw_rate < 0 < max_yaw_rate:  # the robot could not steer out of an initial yaw error
        start_yaw_rad = np.zeros(episode_count)
    spawn_poses, _ = terrain.compute_spawn_poses(
        np.column_stack([start_x_m, start_y_m, start_yaw_rad]), compute_stance_geometry(suite.robot).foot_position_m
    )

    speed_m_s = rng.uniform(*_SPEED_RANGE_M_S, episode_count) * suite.robot.scale.speed
    speed_m_s = np.minimum(speed_m_s, suite.command_ranges["forward_velocity"][1])
    neutral_commands = suite.neutral_commands[np.arange(episode_count) % suite.episode_count]
    command = suite.command_space.replace_elements(neutral_commands, {"forward_velocity": speed_m_s})
    timeout_s = _TIMEOUT_MARGIN_S + _TIMEOUT_FACTOR * (goal_x_m - start_x_m) / speed_m_s

    def is_finished(time_s: float, state: RobotState) -> np.ndarray:
        return np.asarray((state.position_m[:, 0] >= goal_x_m) | (time_s > timeout_s))

    scenario = Scenario(
        stream_id,
        command,
        command,
        duration_s=timeout_s.max(),
        spawn_poses=spawn_poses,
        steer_command=partial(steer_along_x_axis, suite.command_space),
        is_finished=is_finished,
    )
    return _RouteTest(scenario, goal_x_m, timeout_s)


def _run_routes(
    suite: Suite, settings: TerrainSettings, terrain_type: str, build_simulation: SimulationFactory
) -> Iterator[TraversalResult]:
    """Steer along each route of `terrain_type`, and yield a result for each route and difficulty."""
    stream_id = _FIRST_STREAM_ID + _MAX_ROUTES_PER_TERRAIN * list(TERRAIN_GENERATORS).index(terrain_type)
    rng = create_evaluation_rng(suite.seed, stream_id, 1)
    terrain = generate_terrain(settings, [terrain_type], _TILE_DIFFICULTIES, rng)
    full_tile_indices = np.arange(suite.episode_count) % _FULL_DIFFICULTY_TILE_COUNT
    easier_tile_indices = np.repeat(
        np.arange(_FULL_DIFFICULTY_TILE_COUNT, len(_TILE_DIFFICULTIES)),
        math.ceil(suite.episode_count / _FULL_DIFFICULTY_TILE_COUNT),
    )
    tile_indices = np.concatenate([full_tile_indices, easier_tile_indices])
    simulation = build_simulation(len(tile_indices), suite.command_ranges, terrain=terrain)

    for route_index, route in enumerate(terrain.tiles[0][0].routes):
        test = _build_route_test(suite, terrain, tile_indices, route, stream_id + route_index)
        trajectories = simulation.run(test.scenario, suite.seed)
        is_at_goal = trajectories.qpos[..., 0] >= test.goal_x_m
        is_on_tile = trajectories.qpos[..., 1] // terrain.tile_size_m[1] == tile_indices
        is_in_time = trajectories.times_s[:, None] <= test.timeout_s
        has_arrived = np.logical_or.accumulate(is_at_goal & is_on_tile & is_in_time & ~trajectories.fallen)
        had_non_foot_contact = np.any(trajectories.non_foot_contact & ~has_arrived, axis=0)
        for difficulty in sorted(set(_TILE_DIFFICULTIES)):
            mask = np.array(_TILE_DIFFICULTIES)[tile_indices] == difficulty
            yield TraversalResult(
                route=route,
                difficulty=difficulty,
                size_label=_format_obstacle_size(settings, terrain_type, difficulty),
                succeeded=has_arrived[-1, mask],
                had_non_foot_contact=had_non_foot_contact[mask],
                qpos=trajectories.qpos[:, mask.argmax()].copy(),
                terrain=terrain,
            )


def _run_without_route(
    suite: Suite, settings: TerrainSettings, terrain_type: str, build_simulation: SimulationFactory
) -> Iterator[TraversalResult]:
    """Apply the main scenario's commands from sampled spawn poses. An episode counts until it reaches the margin."""
    rng = create_evaluation_rng(suite.seed, _FIRST_STREAM_ID, 1)
    terrain = generate_terrain(settings, [terrain_type], [1], rng)
    spawn_poses = terrain.sample_spawn_poses(compute_stance_geometry(suite.robot).foot_position_m, True, rng)[0, 0]
    spawn_poses = to_float32(np.resize(spawn_poses, (suite.episode_count, 4)))
    scenario = Scenario(_FIRST_STREAM_ID, suite.neutral_commands, suite.final_commands, spawn_poses=spawn_poses)
    simulation = build_simulation(suite.episode_count, suite.command_ranges, terrain=terrain)
    trajectories = simulation.run(scenario, suite.seed)

    half_size_m = terrain.tile_size_m / 2
    is_in_margin = np.any(np.abs(trajectories.qpos[..., :2] - half_size_m) > half_size_m - TILE_MARGIN_M, axis=-1)
    is_counted = ~np.logical_or.accumulate(is_in_margin)
    commanded_m_s = trajectories.get_command("forward_velocity") * (is_counted & ~trajectories.fallen)
    commanded_progress = float(np.sum(commanded_m_s**2))
    actual_progress = float(np.sum(commanded_m_s * trajectories.get_true_value("forward_velocity")))
    yield TraversalResult(
        route=terrain_type,
        difficulty=1,
        size_label=None,
        succeeded=~np.any(trajectories.fallen & is_counted, axis=0),
        had_non_foot_contact=np.any(trajectories.non_foot_contact & is_counted, axis=0),
        qpos=trajectories.qpos[:, 0].copy(),
        terrain=terrain,
        travel_fraction=actual_progress / commanded_progress if commanded_progress else None,
    )


def run_traversals(
    suite: Suite, settings: TerrainSettings, stop_on_touch: bool, build_simulation: SimulationFactory
) -> list[TraversalResult]:
    """Test the controller of `build_simulation` on each terrain type in `settings` other than flat ground.

    With `stop_on_touch`, ground contact of any part but a foot counts as a fall.
    """
    build_simulation = partial(build_simulation, stop_on_touch=stop_on_touch)
    can_move_forward = suite.command_ranges["forward_velocity"][1] >= _MIN_ROUTE_SPEED_M_S
    run_test = _run_routes if can_move_forward and not settings.file else _run_without_route
    results: list[TraversalResult] = []
    for terrain_type in dict.fromkeys(settings.kinds):
        if terrain_type != "flat":
            results += run_test(suite, settings, terrain_type, build_simulation)
    return results


def measure_traversals(results: list[TraversalResult]) -> Metrics:
    """Return the success rates. Only those at the configured obstacle size have targets."""
    metrics: Metrics = {}
    for result in results:
        success_rate = estimate_percentage(result.succeeded)
        if result.difficulty < 1:
            estimates = {"{route}_{difficulty}": success_rate}
        else:
            feet_only_rate = estimate_percentage(result.succeeded & ~result.had_non_foot_contact)
            estimates = {"{route}": success_rate, "{route}_feet_only": feet_only_rate}
        if result.travel_fraction is not None:
            estimates["{route}_travel"] = Estimate(100 * result.travel_fraction)
        targets = {
            "{route}": Target(diagnoses.TERRAIN_TRAVERSAL, at_least=98 if result.route == "steps" else 90),
            "{route}_travel": Target(diagnoses.TERRAIN_TRAVERSAL, at_least=50),
        }
        metrics |= create_metrics(
            estimates,
            targets,
            route=result.route.replace(" ", "_"),
            difficulty=round(100 * result.difficulty),
            terrain=f"{result.route}, {result.size_label}" if result.size_label else result.route,
        )
    return metrics
