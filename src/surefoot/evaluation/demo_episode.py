"""One scripted episode that is recorded at every controller call, for reports and explanations."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import jax
import numpy as np

from surefoot.config.schema import Config
from surefoot.core.arrays import Array
from surefoot.evaluation.compiled_hardware import Signals
from surefoot.evaluation.controller_under_test import ControllerUnderTest
from surefoot.evaluation.perturbations import Perturbation
from surefoot.evaluation.scenarios import Scenario, build_cyclic_schedule, create_evaluation_rng
from surefoot.evaluation.simulation import ClosedLoopSimulation, Rollout
from surefoot.evaluation.terrain_traversal import steer_along_x_axis
from surefoot.evaluation.trajectories import Trajectories
from surefoot.physics.engine import RobotState
from surefoot.robots import Robot
from surefoot.robots.kinematics import compute_stance_geometry
from surefoot.terrain.generators import ROUTE_START_X_M
from surefoot.terrain.layout import Terrain, generate_terrain
from surefoot.terrain.settings import TerrainSettings

PUSH_TIME_S = 10.5
DEMO_PUSH_M_S = 0.2

_PUSH_DIRECTION = np.array([[0.8, 0.6]])
_STREAM_ID = 30
_HOLD_S = 2.0
_RAMP_S = 0.4
# The command of each segment, as the argument of `CommandSpace.interpolate`.
_MANOEUVRE_SCHEDULE: tuple[dict[str, float], ...] = (
    {},
    {"forward_velocity": 0.8},
    {"forward_velocity": 0.6, "yaw_rate": 0.6, "height": -0.6},
    {"forward_velocity": 0.3, "sideways_velocity": -0.7, "yaw_rate": -0.4, "height": 0.7},
    {},
    {},
)
_ROUTE_SCHEDULE: tuple[dict[str, float], ...] = (*[{"forward_velocity": 0.7}] * 5, {})


def generate_demo_terrain(
    settings: TerrainSettings, terrain_type: str, robot: Robot, seed: int
) -> tuple[Terrain, np.ndarray]:
    """Return one tile of `terrain_type`, and a spawn pose on it as (x, y, z, yaw), shape (1, 4)."""
    rng = create_evaluation_rng(seed, _STREAM_ID, 1)
    foot_positions_m = compute_stance_geometry(robot).foot_position_m
    terrain = generate_terrain(settings, [terrain_type], [1], rng)
    if terrain.is_from_file:
        return terrain, terrain.sample_spawn_poses(foot_positions_m, True, rng)[0, 0, :1]
    planar_pose = np.array([[ROUTE_START_X_M, terrain.tile_size_m[1] / 2, 0]])
    spawn_poses, _ = terrain.compute_spawn_poses(planar_pose, foot_positions_m)
    return terrain, spawn_poses


class ControllerTrace(NamedTuple):
    """The inputs and results of each controller call. Arrays have shape (calls, ...)."""

    inputs: Signals
    memory: Array
    """Before the call."""
    action: Array
    delayed_targets: Array
    """The motor targets after their latency, shape (calls, substeps, motors)."""
    truth: RobotState
    """The ground-truth state at the end of the call's control period."""
    foot_force_n: Array
    """None if the engine does not compute contact forces."""


@dataclass(frozen=True)
class DemoEpisode:
    """A recorded episode, and what is needed to simulate it again."""

    controller_under_test: ControllerUnderTest
    build_simulation: Callable[[int], ClosedLoopSimulation]
    """Takes an episode count, and returns a simulation on the same terrain."""
    simulation: ClosedLoopSimulation
    scenario: Scenario
    seed: int
    terrain: Terrain | None
    trajectories: Trajectories
    trace: ControllerTrace

    @property
    def tick_times_s(self) -> np.ndarray:
        """The time of each entry of `trace`."""
        return self.controller_under_test.file.period_s * np.arange(len(self.trace.action))

    @property
    def fall_time_s(self) -> float | None:
        """The time of the first sample after a fall, or None."""
        fallen = self.trajectories.fallen[:, 0]
        return float(self.trajectories.times_s[fallen.argmax()]) if fallen.any() else None


def _build_scenario(
    controller_under_test: ControllerUnderTest, spawn_poses: np.ndarray | None, follows_route: bool
) -> Scenario:
    command_space = controller_under_test.command_space
    schedule = _ROUTE_SCHEDULE if follows_route else _MANOEUVRE_SCHEDULE
    commands = np.array([[command_space.interpolate(fractions)] for fractions in schedule])
    return Scenario(
        _STREAM_ID,
        commands[0],
        commands[0],
        step_time_s=PUSH_TIME_S,
        duration_s=_HOLD_S * len(commands),
        perturbation=Perturbation(push_m_s=DEMO_PUSH_M_S * _PUSH_DIRECTION),
        command_schedule=build_cyclic_schedule(commands, _HOLD_S, _RAMP_S),
        spawn_poses=spawn_poses,
        steer_command=partial(steer_along_x_axis, command_space) if follows_route else None,
    )


def record_demo_episode(controller_under_test: ControllerUnderTest, config: Config, seed: int) -> DemoEpisode:
    """Simulate a robot that moves forward, turns, stops and is pushed.

    If `config` has terrain, the episode is on its first type other than flat ground, and follows the route there.
    """
    terrain, spawn_poses = None, None
    if config.terrain and (terrain_types := [name for name in config.terrain.kinds if name != "flat"]):
        terrain, spawn_poses = generate_demo_terrain(
            config.terrain, terrain_types[0], controller_under_test.robot, seed
        )
    scenario = _build_scenario(controller_under_test, spawn_poses, terrain is not None and not terrain.is_from_file)
    build_simulation = partial(
        controller_under_test.build_simulation,
        command_ranges=controller_under_test.command_ranges,
        terrain=terrain,
        stop_on_touch=config.episode.stop_on_touch or terrain is None,
    )
    simulation = build_simulation(1)
    has_contact_forces = "contact_forces" in simulation.engine.capabilities
    calls = []

    def record_call(rollout: Rollout) -> None:
        call = ControllerTrace(
            inputs=rollout.inputs,
            memory=rollout.previous_memory,
            action=rollout.action,
            delayed_targets=rollout.control_input.motor_targets,
            truth=rollout.truth,
            foot_force_n=simulation.engine.get_contact_forces(0)[None] if has_contact_forces else None,
        )
        calls.append(call)

    trajectories = simulation.run(scenario, seed, record_call)
    trace = jax.tree.map(lambda *leaves: np.concatenate(leaves), *calls)
    return DemoEpisode(
        controller_under_test, build_simulation, simulation, scenario, seed, terrain, trajectories, trace
    )
