"""Compares a log with its controller file and with the model, to find where the robot first deviated."""

import os
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from surefoot.evaluation.controller_under_test import (
    ControllerUnderTest,
    load_controller_under_test,
    load_deployable_controller,
)
from surefoot.identification.multiple_shooting import SegmentSimulator
from surefoot.identification.parameters import select_parameters
from surefoot.identification.replay import ControllerReplay, replay_controller
from surefoot.identification.segments import split_into_segments
from surefoot.identification.solver import Solver
from surefoot.robots import Robot
from surefoot.runtime.csv_log import read_log
from surefoot.runtime.log import Log
from surefoot.training.builders import load_rigid_body_config
from surefoot.training.run_directory import Run

_SEGMENTS_PER_BATCH = 400
# The Levenberg damping of each solver iteration.
# A legged robot's contact states are only estimated, so its initial states need more iterations.
_WHEELED_DAMPING_SCHEDULE, _LEGGED_DAMPING_SCHEDULE = (1e3, 10), (1e3, 10, 10, 10, 10, 10)
# A segment deviates if its error exceeds both of these multiples: of the sensor noise, and of the median error.
_NOISE_THRESHOLD_RATIO, _MEDIAN_THRESHOLD_RATIO = 3.0, 3.0
_ACTION_TOLERANCE = 1e-3


class ModelComparison(NamedTuple):
    """The measured and the simulated readings of each segment of a log."""

    channels: list[tuple[str, str]]
    """The name and the unit of each channel."""
    time_s: np.ndarray
    """(segments, samples)"""
    measured: np.ndarray
    """(segments, samples, channels)"""
    simulated: np.ndarray
    """(segments, samples, channels)"""
    normalised_error: np.ndarray
    """(segments, channels): the RMS error, in standard deviations of the nominal sensor noise."""
    requires_consecutive_errors: bool
    """A deviation needs two consecutive segments above the threshold, as a wrong contact estimate can cause one."""

    @property
    def median_error(self) -> float:
        """The median, over segments, of the largest normalised error of any channel."""
        return float(np.median(self.normalised_error.max(axis=1)))

    @property
    def threshold(self) -> float:
        """The normalised error above which a segment deviates from the model."""
        return max(_NOISE_THRESHOLD_RATIO, _MEDIAN_THRESHOLD_RATIO * self.median_error)

    @property
    def first_deviation(self) -> tuple[float, str] | None:
        """The time in s of the first segment that deviates, and its channel with the largest error; or None."""
        deviates = self.normalised_error.max(axis=1) > self.threshold
        if self.requires_consecutive_errors:
            deviates = deviates & np.append(deviates[1:], True)
        if not deviates.any():
            return None
        segment_index = deviates.argmax()
        channel_name, _ = self.channels[self.normalised_error[segment_index].argmax()]
        return float(self.time_s[segment_index, 0]), channel_name

    def format_findings(self) -> list[str]:
        """Return sentences on the overall error and the first deviation."""
        findings = []
        if self.median_error > _NOISE_THRESHOLD_RATIO:
            channel_name, _ = self.channels[np.median(self.normalised_error, axis=0).argmax()]
            findings.append(
                f"Throughout the log, the model's error in {channel_name} is {self.median_error:.0f} times the "
                "sensor noise. Try `identify`."
            )
        if self.first_deviation:
            time_s, channel_name = self.first_deviation
            findings.append(
                f"The robot first deviated from the model at {time_s:.2f} s, with the largest error in {channel_name}."
            )
        return findings or ["The robot never deviated from the model."]


def _compare_with_model(robot: Robot, log: Log) -> ModelComparison | None:
    """Simulate `log` with only the latency, the drag and the IMU biases fitted. Returns None if it has no segment."""
    parameters = [parameter for parameter in select_parameters(robot) if parameter.is_always_fitted]
    segments, has_gait = split_into_segments(robot, [log]), robot.morphology.has_gait
    if not segments:
        return None
    batches = []
    for start in range(0, len(segments), _SEGMENTS_PER_BATCH):
        batch = segments[start : start + _SEGMENTS_PER_BATCH]
        simulator = SegmentSimulator(robot, batch, parameters)
        solution = Solver(simulator, parameters, np.ones(len(batch), bool)).fit_parameters(
            np.ones(len(parameters), bool),
            _LEGGED_DAMPING_SCHEDULE if has_gait else _WHEELED_DAMPING_SCHEDULE,
            estimate_noise=False,
        )
        rms_error = np.sqrt(np.mean((solution.simulated - simulator.measured) ** 2, axis=1))
        batches.append((simulator.time_s, simulator.measured, solution.simulated, rms_error / simulator.noise_std))
    time_s, measured, simulated, normalised_error = map(np.concatenate, zip(*batches, strict=True))
    return ModelComparison(
        simulator.channels, time_s, measured, simulated, normalised_error, requires_consecutive_errors=has_gait
    )


@dataclass(frozen=True)
class LogAnalysis:
    """A log, replayed through its controller file and through the model."""

    controller_under_test: ControllerUnderTest
    log: Log
    controller_replay: ControllerReplay
    model_comparison: ModelComparison | None
    """None if the controller did not run for a complete segment."""

    @property
    def events(self) -> list[tuple[float, str, str]]:
        """The time in s, the new state and the fault, if any, of each change in the runtime's state."""
        log = self.log
        change_ticks = np.flatnonzero(np.r_[True, log.state[1:] != log.state[:-1]])
        return [
            (float(log.time_s[tick]), str(log.state[tick]), log.fault[tick] if log.fault else "")
            for tick in change_ticks
        ]

    @property
    def findings(self) -> list[str]:
        """Sentences on the faults, the replayed actions and the comparison with the model."""
        findings = []
        if self.log.is_truncated:
            findings.append("The log is truncated, such as by a power failure. Its complete records were read.")
        for time_s, state, fault in self.events:
            if fault not in ("", "exit"):
                findings.append(f"At {time_s:.2f} s a guard led to {state}: {fault}.")
        action_error = self.controller_replay.action_error
        if not np.isfinite(action_error).any():
            return [*findings, "The controller never ran."]
        if (is_mismatch := action_error > _ACTION_TOLERANCE).any():
            time_s = self.log.time_s[is_mismatch.argmax()]
            findings.append(f"From {time_s:.2f} s, the controller file does not reproduce the logged actions.")
        else:
            findings.append(
                f"The controller file reproduces the logged actions to within {np.nanmax(action_error):.1g}."
            )
        if not self.model_comparison:
            return [*findings, "The controller ran too briefly for a comparison with the model."]
        return findings + self.model_comparison.format_findings()


def analyse_log(run: Run, path: str | os.PathLike[str]) -> LogAnalysis:
    """Analyse the log at `path`, which the controller of `run` drove.

    A run on the Segway model is compared with the rigid-body robot that the model approximates.
    """
    robot_name = load_rigid_body_config(run.config).robot
    controller = load_controller_under_test(run, robot_name)
    log = read_log(path, controller.file.metadata)
    if log.metadata.get("controller_sha256") != getattr(controller.file, "sha256", None):
        controller = load_deployable_controller(run, robot_name)
    return LogAnalysis(
        controller, log, replay_controller(controller.file, log), _compare_with_model(controller.robot, log)
    )
