"""Selects the time step to explain, from the demo episode or from a log."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from surefoot.core.arrays import Array
from surefoot.errors import ConfigError
from surefoot.evaluation.demo_episode import PUSH_TIME_S, DemoEpisode
from surefoot.explanations.controller_function import ControllerFunction
from surefoot.identification.log_analysis import LogAnalysis

_TIME_BEFORE_FALL_S = 0.8
_TIME_AFTER_PUSH_S = 0.06
_MAX_TIME_MISMATCH_S = 0.7  # the duration of the longest observation history


class TimeStep(NamedTuple):
    """The first call of one control period."""

    call_index: int
    time_s: float
    sample: np.ndarray
    """The input of a `ControllerFunction` that reproduces this period's action, shape (columns,)."""


def extract_sample(
    function: ControllerFunction, inputs: Mapping[str, Array], memory: np.ndarray, call_index: int
) -> np.ndarray:
    """Return the sample for the period that starts at `call_index`, given the inputs and memory of every call."""
    stop = call_index + function.ticks_per_period
    start = stop - function.call_count
    return np.concatenate([function.concatenate_inputs(inputs)[start:stop].ravel(), memory[start]])


def _find_nearest_call(
    function: ControllerFunction, tick_times_s: np.ndarray, intervals: Sequence[slice], at_s: float
) -> int:
    """Return the call nearest to `at_s` that starts a period, and whose sample lies within one of `intervals`."""
    tick_count = function.ticks_per_period
    candidates: list[int] = []
    for interval in intervals:
        candidates += range(
            interval.start + function.call_count - tick_count, interval.stop - tick_count + 1, tick_count
        )
    if not candidates:
        raise ConfigError(f"The controller never ran for the {function.call_count} calls that an explanation needs.")
    call_index = candidates[np.abs(tick_times_s[candidates] - at_s).argmin()]
    if not abs(tick_times_s[call_index] - at_s) <= _MAX_TIME_MISMATCH_S:  # also true for NaN
        spans = [f"from {tick_times_s[span.start]:.2f} to {tick_times_s[span.stop - 1]:.2f} s" for span in intervals]
        raise ConfigError(
            f"at = {at_s}: expected a time within the episode. The robot was upright and controlled {', '.join(spans)}."
        )
    return call_index


def select_demo_time_step(episode: DemoEpisode, function: ControllerFunction, at_s: float | None) -> TimeStep:
    """Return the time step nearest to `at_s`. The default is shortly before a fall, or else just after the push."""
    fall_time_s, tick_times_s = episode.fall_time_s, episode.tick_times_s
    if at_s is None:
        at_s = max(fall_time_s - _TIME_BEFORE_FALL_S, 0) if fall_time_s else PUSH_TIME_S + _TIME_AFTER_PUSH_S
    upright_call_count = int(np.searchsorted(tick_times_s, fall_time_s or np.inf))
    interval = slice(0, max(upright_call_count, function.call_count))
    call_index = _find_nearest_call(function, tick_times_s, [interval], at_s)
    sample = extract_sample(function, episode.trace.inputs, episode.trace.memory, call_index)
    return TimeStep(call_index, float(tick_times_s[call_index]), sample)


def select_logged_time_step(analysis: LogAnalysis, function: ControllerFunction, at_s: float | None) -> TimeStep:
    """Return the time step nearest to `at_s`.

    The default is where the robot first deviated from the model, or else shortly before the controller stopped.
    """
    log, comparison = analysis.log, analysis.model_comparison
    inputs, memory, action_difference = analysis.controller_replay
    intervals = [span for span in log.find_intervals("running") if np.isfinite(action_difference[span.start])]
    if at_s is None and comparison and comparison.first_deviation:
        at_s = comparison.first_deviation[0]
    elif at_s is None and intervals:
        at_s = max(log.time_s[intervals[-1].stop - 1] - _TIME_BEFORE_FALL_S, log.time_s[intervals[-1].start])
    call_index = _find_nearest_call(function, log.time_s, intervals, at_s or 0.0)
    return TimeStep(call_index, float(log.time_s[call_index]), extract_sample(function, inputs, memory, call_index))
