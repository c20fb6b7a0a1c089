"""The suites of robots that balance on two wheels."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import ClassVar, override

import numpy as np

from surefoot.evaluation import diagnoses
from surefoot.evaluation.estimates import estimate_fall_rate, estimate_mean
from surefoot.evaluation.metric import Metrics, Target, create_metrics
from surefoot.evaluation.reproductions import sk8o_thesis
from surefoot.evaluation.scenarios import Scenario
from surefoot.evaluation.simulation import ClosedLoopSimulation
from surefoot.evaluation.suites.base import FALL_RATE_TARGET, Suite, measure_speed_bands
from surefoot.evaluation.tracking_metrics import (
    build_error_function,
    build_settled_error_function,
    compute_velocity_error,
    compute_whole_episode_error,
    select_upright_samples,
)
from surefoot.evaluation.trajectories import Trajectories


def compute_torque_jitter_nm(trajectories: Trajectories, motor_indices: Sequence[int]) -> float:
    """Return the mean absolute change between samples of the commanded torque of `motor_indices`."""
    torque_nm = select_upright_samples(trajectories, trajectories.action[..., motor_indices])
    return float(np.abs(np.diff(torque_nm, axis=0)).mean())


class BalancingSuite(Suite):
    """Command steps, with targets on the steady-state errors."""

    targets: ClassVar[Mapping[str, Target]] = {
        "falls": FALL_RATE_TARGET,
        "settled_velocity_error": Target(diagnoses.VELOCITY_ERROR, at_most=0.05),
        "settled_yaw_rate_error": Target(diagnoses.YAW_RATE_ERROR, at_most=0.08),
        "settled_height_error": Target(diagnoses.HEIGHT_ERROR, at_most=0.005),
    }

    @property
    @override
    def main_scenario(self) -> Scenario:
        """The command step, which also records the inputs of the SK8O thesis's scores."""
        return replace(super().main_scenario, recorder=sk8o_thesis.ThesisRecorder(self.robot))

    @override
    def measure(self, trajectories: Trajectories, simulation: ClosedLoopSimulation) -> Metrics:
        compute_settled_velocity_error = build_settled_error_function("forward_velocity")
        estimates = {
            "falls": estimate_fall_rate(trajectories),
            "settled_velocity_error": estimate_mean(trajectories, compute_settled_velocity_error),
        }
        metrics = create_metrics(estimates, self.targets)
        metrics |= measure_speed_bands(
            trajectories,
            self.command_ranges["forward_velocity"],
            compute_settled_velocity_error,
            metrics["settled_velocity_error"].at_most,
        )

        statistics = {"settled_yaw_rate_error": build_settled_error_function("yaw_rate")}
        if self.robot.morphology.has_height_control:
            statistics["settled_height_error"] = build_settled_error_function("height")
        statistics |= {
            "velocity_error": compute_velocity_error,
            "yaw_rate_error": build_error_function("yaw_rate"),
            "whole_episode_error": compute_whole_episode_error,
            "momentary_error": sk8o_thesis.compute_instantaneous_error,
            "jitter": partial(compute_torque_jitter_nm, motor_indices=self.robot.wheel_motor_indices),
        }
        estimates = {key: estimate_mean(trajectories, statistic) for key, statistic in statistics.items()}
        estimates |= sk8o_thesis.estimate_scores(self.robot, self.main_scenario, trajectories)
        return metrics | create_metrics(estimates, self.targets)


class SegwayModelSuite(BalancingSuite):
    """The suite of the Segway model. As in the SK8O thesis, a success rate replaces the error targets."""

    targets: ClassVar[Mapping[str, Target]] = {
        "falls": FALL_RATE_TARGET,
        "success": Target(diagnoses.SUCCESS_RATE, at_least=99),
    }

    @property
    @override
    def main_scenario(self) -> Scenario:
        """The command applies from the start, for the thesis's episode duration."""
        return replace(super().main_scenario, step_time_s=0, duration_s=sk8o_thesis.EPISODE_DURATION_S)
