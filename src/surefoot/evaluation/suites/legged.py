"""The suites of robots that walk. Speed targets are for the built-in robots, and scale with the robot's size."""

from dataclasses import replace
from functools import partial
from typing import override

import numpy as np

from surefoot.controller.settings import GaitSettings
from surefoot.evaluation import diagnoses
from surefoot.evaluation.command_space import CommandSpace
from surefoot.evaluation.estimates import estimate_count, estimate_fall_rate, estimate_mean
from surefoot.evaluation.gait_metrics import detect_lifted_feet, measure_gait, measure_self_collision
from surefoot.evaluation.metric import Metrics, Target, create_metrics
from surefoot.evaluation.reproductions import anymal_report
from surefoot.evaluation.scenarios import Scenario
from surefoot.evaluation.simulation import ClosedLoopSimulation
from surefoot.evaluation.suites.base import FALL_RATE_TARGET, Suite, measure_speed_bands
from surefoot.evaluation.tracking_metrics import TRACKING_START_S, build_error_function, compute_velocity_error
from surefoot.evaluation.trajectories import Trajectories
from surefoot.robots import Robot

_SLOW_SPEED_M_S = 0.1
_SLOW_STREAM_ID = 2
_STOP_STREAM_ID = 3
_ROLLING_STREAM_ID = 4
_BIPED_STANDSTILL_START_S = 3.0  # two seconds after the command, as a biped needs two strides to stop
_MIN_STEPPING_COMMAND = 0.05  # norm of the sideways velocity and the yaw rate, in m/s and rad/s


def _measure_falls(*scenario_results: Trajectories) -> Metrics:
    return create_metrics({"falls": estimate_fall_rate(*scenario_results)}, {"falls": FALL_RATE_TARGET})


def _measure_standstill(robot: Robot, trajectories: Trajectories, start_s: float = TRACKING_START_S) -> Metrics:
    estimates = {
        "still_speed": estimate_mean(trajectories, partial(compute_velocity_error, start_s=start_s)),
        "still_lifts": estimate_count(detect_lifted_feet(trajectories, robot, start_s)),
    }
    targets = {
        "still_speed": Target(diagnoses.STANDSTILL_DRIFT, at_most=0.02 * robot.scale.speed),
        "still_lifts": Target(diagnoses.STANDSTILL_STEPPING, at_most=0),
    }
    return create_metrics(estimates, targets)


class WalkingSuite(Suite):
    """Command steps, a slow walk and a stop."""

    standstill_start_s = TRACKING_START_S

    @override
    def measure(self, trajectories: Trajectories, simulation: ClosedLoopSimulation) -> Metrics:
        speed_scale = self.robot.scale.speed
        slow_speed_m_s = _SLOW_SPEED_M_S * speed_scale
        slow_trajectories = self._simulate(self._build_straight_scenario(_SLOW_STREAM_ID, slow_speed_m_s), simulation)
        stop_trajectories = self._simulate(self._build_stop_scenario(), simulation)

        velocity_target_m_s = 0.08 * speed_scale
        targets = {
            "velocity_error": Target(diagnoses.VELOCITY_ERROR, at_most=velocity_target_m_s),
            "yaw_rate_error": Target(diagnoses.YAW_RATE_ERROR, at_most=0.08),
            "slow_error": Target(diagnoses.SLOW_ERROR, at_most=0.04 * speed_scale),
        }
        metrics = _measure_falls(trajectories, slow_trajectories, stop_trajectories)
        metrics |= create_metrics({"velocity_error": estimate_mean(trajectories, compute_velocity_error)}, targets)
        metrics |= measure_speed_bands(
            trajectories, self.command_ranges["forward_velocity"], compute_velocity_error, velocity_target_m_s
        )
        estimates = {
            "yaw_rate_error": estimate_mean(trajectories, build_error_function("yaw_rate")),
            "slow_error": estimate_mean(slow_trajectories, compute_velocity_error),
        }
        metrics |= create_metrics(estimates, targets, speed=f"{slow_speed_m_s:.2g}")
        return metrics | self._measure_stop(stop_trajectories) | self._measure_gait(trajectories)

    def _measure_stop(self, trajectories: Trajectories) -> Metrics:
        if not (self.gait and self.gait.step_in_place):
            return _measure_standstill(self.robot, trajectories, self.standstill_start_s)
        speed = estimate_mean(trajectories, partial(compute_velocity_error, start_s=self.standstill_start_s))
        target = Target(diagnoses.STANDSTILL_DRIFT, at_most=0.04 * self.robot.scale.speed)
        return create_metrics({"still_speed": speed}, {"still_speed": target})

    def _measure_gait(self, trajectories: Trajectories) -> Metrics:
        return measure_gait(self.robot, self.gait, trajectories)

    def _build_straight_scenario(self, stream_id: int, speed_m_s: float) -> Scenario:
        commands = self.command_space.replace_elements(self.neutral_commands, {"forward_velocity": speed_m_s})
        return Scenario(stream_id, self.neutral_commands, commands)

    def _build_stop_scenario(self) -> Scenario:
        """Return a step to the neutral command, before which every second robot walks."""
        starts_walking = np.arange(self.episode_count)[:, None] % 2 == 1
        initial_commands = np.where(starts_walking, self.initial_commands, self.neutral_commands)
        return Scenario(_STOP_STREAM_ID, initial_commands, self.neutral_commands)


class BipedSuite(WalkingSuite):
    """Averages errors over whole strides, allows more time to stop, and requires that no parts touch each other."""

    standstill_start_s = _BIPED_STANDSTILL_START_S

    @override
    def _simulate(self, scenario: Scenario, simulation: ClosedLoopSimulation) -> Trajectories:
        stride_s = 1 / self.gait.frequency_hz if self.gait else None
        return replace(super()._simulate(scenario, simulation), stride_s=stride_s)

    @override
    def _measure_gait(self, trajectories: Trajectories) -> Metrics:
        self_collision = measure_self_collision(trajectories, Target(diagnoses.SELF_COLLISION, at_most=0))
        return super()._measure_gait(trajectories) | self_collision


class WheeledQuadrupedSuite(WalkingSuite):
    """Adds a straight drive at the fastest forward command. Gait metrics omit the episodes that need no steps."""

    @override
    def measure(self, trajectories: Trajectories, simulation: ClosedLoopSimulation) -> Metrics:
        speed_m_s = max(self.command_ranges["forward_velocity"][::-1], key=abs)
        rolling = self._simulate(self._build_straight_scenario(_ROLLING_STREAM_ID, speed_m_s), simulation)
        metrics = super().measure(trajectories, simulation)
        metrics["falls"] = max(metrics["falls"], _measure_falls(rolling)["falls"], key=lambda falls: falls.value or 0)
        estimates = {"rolling_error": estimate_mean(rolling, compute_velocity_error)}
        targets = {"rolling_error": Target(diagnoses.VELOCITY_ERROR, at_most=0.08 * self.robot.scale.speed)}
        return metrics | create_metrics(estimates, targets, speed=f"{speed_m_s:.2g}")

    @override
    def _measure_gait(self, trajectories: Trajectories) -> Metrics:
        lateral_command = np.hypot(*(trajectories.get_command(name)[-1] for name in ("sideways_velocity", "yaw_rate")))
        is_stepping = lateral_command > _MIN_STEPPING_COMMAND
        return super()._measure_gait(trajectories.select_episodes(is_stepping)) if is_stepping.any() else {}


class StandingSuite(Suite):
    """For a controller that was trained only at zero velocity."""

    @override
    def measure(self, trajectories: Trajectories, simulation: ClosedLoopSimulation) -> Metrics:
        return _measure_falls(trajectories) | _measure_standstill(self.robot, trajectories)


class ConstantVelocitySuite(Suite):
    """For a controller that was trained at one non-zero velocity. It follows the protocol of the ANYmal paper."""

    @property
    @override
    def main_scenario(self) -> Scenario:
        """The command applies from the start, for the paper's episode duration."""
        return replace(super().main_scenario, step_time_s=0, duration_s=anymal_report.EPISODE_DURATION_S)

    @override
    def measure(self, trajectories: Trajectories, simulation: ClosedLoopSimulation) -> Metrics:
        metrics = _measure_falls(trajectories) | anymal_report.measure_speed_and_heading(self.robot, trajectories)
        return metrics | measure_gait(self.robot, self.gait, trajectories)


def create_legged_suite(
    walking_suite_class: type[WalkingSuite],
    robot: Robot,
    command_space: CommandSpace,
    episode_count: int,
    seed: int,
    gait: GaitSettings | None,
) -> Suite:
    """Return the suite that tests only what the ranges of the robot's built-in commands cover."""
    ranges = [command_space.ranges[spec.name] for spec in robot.command_specs]
    if any(low != high for low, high in ranges):
        return walking_suite_class(robot, command_space, episode_count, seed, gait)
    if any(high != 0 for _, high in ranges):
        return ConstantVelocitySuite(robot, command_space, episode_count, seed, gait)
    return StandingSuite(robot, command_space, episode_count, seed, gait)
