"""The command samples and the metrics that the suites of all morphologies have in common."""

from abc import ABC, abstractmethod
from itertools import pairwise

import numpy as np

from surefoot.controller.settings import GaitSettings
from surefoot.evaluation import diagnoses
from surefoot.evaluation.command_space import CommandRanges, CommandSpace
from surefoot.evaluation.estimates import Statistic, estimate_mean
from surefoot.evaluation.metric import Metrics, Target, create_metrics
from surefoot.evaluation.scenarios import Scenario, create_evaluation_rng
from surefoot.evaluation.simulation import ClosedLoopSimulation
from surefoot.evaluation.trajectories import Trajectories
from surefoot.evaluation.verdict import MAX_FALLS_PERCENT
from surefoot.robots import Robot

FALL_RATE_TARGET = Target(diagnoses.FALLS, at_most=MAX_FALLS_PERCENT)

_MAIN_STREAM_ID = 1
_SPEED_BAND_COUNT = 5
_BAND_TARGET_RATIO = 1.5
"""The target of each speed band's error, divided by the target of the mean error."""


class Suite(ABC):
    """The scenarios and targets for one robot. Commands are sampled once, so every controller gets the same ones.

    Attributes:
        initial_commands: Uniform samples of the command ranges, shape (episodes, commands).
        final_commands: A second, independent set of samples.
        neutral_commands: `initial_commands` for a robot at rest.
        clipped_neutral_commands: `neutral_commands` limited to the ranges, which may exclude standing.
    """

    def __init__(
        self, robot: Robot, command_space: CommandSpace, episode_count: int, seed: int, gait: GaitSettings | None
    ) -> None:
        self.robot = robot
        self.command_space = command_space
        self.episode_count = episode_count
        self.seed = seed
        self.gait = gait
        samples = command_space.sample_uniform(create_evaluation_rng(seed), 2, episode_count)
        self.initial_commands, self.final_commands = samples
        self.neutral_commands = command_space.reset_to_neutral(self.initial_commands)
        self.clipped_neutral_commands = command_space.clip(self.neutral_commands)

    @property
    def command_ranges(self) -> CommandRanges:
        """The sampled range of each command element."""
        return self.command_space.ranges

    @property
    def main_scenario(self) -> Scenario:
        """A step from the neutral command to a sampled one."""
        return Scenario(_MAIN_STREAM_ID, self.neutral_commands, self.final_commands)

    def run(self, simulation: ClosedLoopSimulation) -> tuple[Metrics, Trajectories]:
        """Simulate all scenarios. Return the metrics, and the trajectories of the main scenario."""
        trajectories = self._simulate(self.main_scenario, simulation)
        return self.measure(trajectories, simulation), trajectories

    def _simulate(self, scenario: Scenario, simulation: ClosedLoopSimulation) -> Trajectories:
        return simulation.run(scenario, self.seed)

    @abstractmethod
    def measure(self, trajectories: Trajectories, simulation: ClosedLoopSimulation) -> Metrics:
        """Return the metrics of the main scenario's `trajectories`, and of further scenarios run in `simulation`."""


def measure_speed_bands(
    trajectories: Trajectories,
    range_m_s: tuple[float, float],
    compute_error: Statistic,
    mean_target_m_s: float | None,
) -> Metrics:
    """Return the velocity error in equal bands of the commanded forward velocity, and the maximum over bands."""
    if range_m_s[0] == range_m_s[1]:
        return {}
    edges_m_s = np.linspace(*range_m_s, _SPEED_BAND_COUNT + 1).round(9) + 0.0  # adding 0.0 removes a negative zero
    band_indices = np.digitize(trajectories.get_command("forward_velocity")[-1], edges_m_s[1:-1])

    estimates = []
    band_metrics: Metrics = {}
    for index, (low, high) in enumerate(pairwise(edges_m_s)):
        estimate = estimate_mean(trajectories.select_episodes(band_indices == index), compute_error)
        estimates.append(estimate)
        band_metrics |= create_metrics(
            {"velocity_error_band_{band}": estimate}, band=index + 1, low=f"{low:.3g}", high=f"{high:.3g}"
        )

    targets = {}
    if mean_target_m_s is not None:
        targets["worst_band_error"] = Target(diagnoses.SPEED_BAND_ERROR, at_most=_BAND_TARGET_RATIO * mean_target_m_s)
    max_estimate = max(estimates, key=lambda estimate: estimate.value or 0)
    return create_metrics({"worst_band_error": max_estimate}, targets) | band_metrics
