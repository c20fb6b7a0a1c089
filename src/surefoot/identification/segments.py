"""Splits logs into short segments. An open-loop simulation of a balancing robot diverges over longer ones."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from surefoot.errors import LogError
from surefoot.physics.engines.fixed_base_engine import compute_position_target
from surefoot.robots import Robot
from surefoot.runtime.log import MOTOR_FIELDS, Log
from surefoot.sensors.state_estimation import extract_readings

SAMPLE_COUNT, SAMPLE_PERIOD_S = 15, 0.02
"""The readings of a segment that follow its first one."""
MAX_LATENCY_S = 0.1
"""A segment holds the commands from this long before its start."""

# The first and the last command are extended by this duration, so that every simulated step has a target.
_COMMAND_PADDING_S = 1


class MotorGains(NamedTuple):
    """The parts of a motor command that must be constant during a segment. Each has one element for each motor."""

    kp: np.ndarray
    kd: np.ndarray
    limit_nm: np.ndarray


class Segment(NamedTuple):
    """The readings and the commands of a short interval of a log."""

    start_s: float
    """The log time of the first reading. The other times are relative to it."""
    is_on_stand: bool
    is_upside_down: bool
    time_s: np.ndarray
    """(samples,): of the readings after the first."""
    readings: np.ndarray
    """(1 + samples, n), in the columns of `extract_readings`."""
    gains: MotorGains
    command_time_s: np.ndarray
    """(commands + 1,): the boundaries between commands."""
    target_integrals: np.ndarray
    """(commands + 1, motors): the integral of each position target up to each of those times, in rad s."""

    def compute_mean_targets(self, step_edges_s: np.ndarray) -> np.ndarray:
        """Return the mean targets between consecutive `step_edges_s`, shape (steps, motors).

        Unlike sampled targets, the means are continuous in the latency, which can therefore be fitted.
        """
        integrals = [np.interp(step_edges_s, self.command_time_s, column) for column in self.target_integrals.T]
        return np.asarray(np.diff(np.column_stack(integrals), axis=0) / np.diff(step_edges_s)[:, None])


def _find_sample_ticks(log: Log, interval: slice) -> Iterator[np.ndarray]:
    """Yield the ticks nearest to the sample times of each segment in `interval`, in time order."""
    time_s, ticks = log.time_s[interval], np.arange(interval.start, interval.stop, dtype=float)
    duration_s = SAMPLE_COUNT * SAMPLE_PERIOD_S
    # Segments are aligned with the end of the interval, because the time just before a fault matters most.
    start_times_s = np.arange(time_s[-1] - duration_s, time_s[0] + MAX_LATENCY_S, -duration_s - SAMPLE_PERIOD_S)
    for start_s in start_times_s[::-1]:
        sample_times_s = start_s + SAMPLE_PERIOD_S * np.arange(SAMPLE_COUNT + 1)
        yield np.round(np.interp(sample_times_s, time_s, ticks)).astype(int)


def _split_log(robot: Robot, log: Log, is_on_stand: bool) -> Iterator[Segment]:
    """Yield the segments of `log`, except those with a non-finite reading or a change of gains."""
    readings, gravity_z = extract_readings(log, robot), log.get_columns("gravity", "z")[:, 0]
    commands = {name: log.get_columns(name, robot.joints) for name in MOTOR_FIELDS}
    targets = compute_position_target(commands)
    for interval in log.find_intervals("running", "fallback"):
        for ticks in _find_sample_ticks(log, interval):
            start_s, end_s = log.time_s[ticks[0]], log.time_s[ticks[-1]]
            first_command_tick = max(np.searchsorted(log.time_s, start_s - MAX_LATENCY_S) - 1, interval.start)
            command_ticks = slice(first_command_tick, ticks[-1] + 1)
            has_gain_change = any(np.ptp(commands[name][command_ticks], axis=0).any() for name in MotorGains._fields)
            if has_gain_change or not np.isfinite(readings[ticks]).all():
                continue
            command_time_s = np.append(log.time_s[command_ticks], end_s + _COMMAND_PADDING_S) - start_s
            command_time_s[0] -= _COMMAND_PADDING_S
            integrals = np.cumsum(np.diff(command_time_s)[:, None] * targets[command_ticks], axis=0)
            yield Segment(
                start_s=float(start_s),
                is_on_stand=is_on_stand,
                is_upside_down=bool(gravity_z[ticks[0]] > 0),
                time_s=log.time_s[ticks[1:]] - start_s,
                readings=readings[ticks],
                gains=MotorGains._make(commands[name][first_command_tick] for name in MotorGains._fields),
                command_time_s=command_time_s,
                target_integrals=np.pad(integrals, ((1, 0), (0, 0))),
            )


def split_into_segments(robot: Robot, logs: Sequence[Log], on_stand: bool = False) -> list[Segment]:
    """Return the segments in which a controller drove `robot`, or raise LogError for a log of another robot.

    `on_stand` states that the base was fixed. It applies only to logs whose metadata does not record that.
    """
    segments: list[Segment] = []
    for log in logs:
        if log.metadata.get("robot", robot.name) != robot.name:
            raise LogError(f"{log.path} is a log of {log.metadata['robot']}, not of {robot.name}.")
        segments += _split_log(robot, log, log.metadata.get("on_stand", on_stand))
    return segments
